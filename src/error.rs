//! Everything that can go wrong, each with its cause and, where there is one, the way out.

use std::{io, ops::Range, path::PathBuf};

use crate::ir::{Refusal, Source};

/// The result of every call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The runtime stays usable after any of these but `DeviceLost`, and a
/// `DeviceFailed` that reports the reset of a Vulkan device.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what the variant and its fields mean")]
pub enum Error {
    #[error("kernel `{kernel}` at {at}: {reason}")]
    InvalidKernel { kernel: String, at: Source, reason: String },

    #[error("field `{field}`: {reason}")]
    InvalidField { field: String, reason: String },

    #[error("{0}")]
    InvalidArgument(String),

    #[error(
        "field `{field}` has the shape {expected:?}, but the array has {found:?}{}",
        describe_transposition(.expected, .found)
    )]
    ShapeMismatch { field: String, expected: Vec<usize>, found: Vec<usize> },

    #[error(
        "field `{field}`, used{} at {at}, belongs to another runtime; \
         make it here, and carry its contents over with `read` and `write`",
        describe_user(.kernel)
    )]
    ForeignField { kernel: Option<String>, field: String, at: Source },

    #[error(
        "field `{field}`, used{} at {at}, has been freed, either by `free` or when the \
         derivative, optimiser, solver or graph that owned it was dropped; keep it until its last use",
        describe_user(.kernel)
    )]
    FreedField { kernel: Option<String>, field: String, at: Source },

    #[error(
        "the runtime is in use: another thread is inside one of its closures, such as that of `record`, \
         or the call comes from its own `on_print`; wait for that to end, or use a second runtime"
    )]
    RuntimeInUse,

    #[error(
        "kernel `{kernel}` at {at}: index {index} is outside {range:?}, \
         the range of axis {axis} of field `{field}`"
    )]
    OutOfBounds {
        kernel: String,
        field: String,
        at: Source,
        axis: usize,
        index: i32,
        range: Range<i32>,
    },

    #[error("kernel `{kernel}` at {at}: an integer is divided by zero")]
    DivisionByZero { kernel: String, at: Source },

    #[error("kernel `{kernel}` at {at}: {message}")]
    AssertionFailed { kernel: String, at: Source, message: String },

    #[error(
        "kernel `{kernel}`: iterations of one parallel loop race for element {element:?} of field \
         `{field}`, {conflict}; {way_out}"
    )]
    Race {
        kernel: String,
        field: String,
        element: Vec<i32>,
        /// The lines of the two accesses.
        at: Box<[Source; 2]>,
        conflict: String,
        way_out: &'static str,
    },

    #[error("kernel `{kernel}` at {at} cannot be differentiated: {reason}")]
    NotDifferentiable { kernel: String, at: Source, reason: String },

    #[error("{}", describe_not_finite(.field, .origin, .culprit.as_deref()))]
    NotFinite {
        field: String,
        /// The kernel and the line that first gave an infinity or a NaN, if one did.
        origin: Option<(String, Source)>,
        /// Present if the rollout itself went wrong, and not just its derivative.
        culprit: Option<Box<Culprit>>,
    },

    #[error(
        "field `{field}` depends on the parameters, so reading it at {at}, inside a recording, \
         would cut its derivative; compute with it in a kernel, or read it inside `detached` if no \
         derivative should flow through the value"
    )]
    ReadCutsDerivative { field: String, at: Source },

    #[error(
        "the {solve} for field `{field}` at {at} does not converge: after {iterations} iterations \
         its relative residual is {residual:.1e}, and its estimated error {error:.1e}; {advice}"
    )]
    NotConverged {
        field: String,
        at: Source,
        /// Which solve: that of the value, or one for a derivative.
        solve: &'static str,
        iterations: usize,
        residual: f64,
        /// Relative to the solution; infinite if there is no estimate.
        error: f64,
        advice: &'static str,
    },

    #[error(
        "conjugate gradients for field `{field}` at {at} need a symmetric linear operator, and this \
         one differs from its transpose by {asymmetry:.1e} of its size; if you fix an unknown, zero \
         the rest of both its row and its column; or use `Solver::bicgstab` or `Solver::direct`"
    )]
    NotSymmetric { field: String, at: Source, asymmetry: f64 },

    #[error(
        "a memory budget of {budget} bytes is too small: this rollout needs at least {minimum}"
    )]
    BudgetTooSmall { budget: usize, minimum: usize },

    #[error(
        "a replay from a checkpoint ends with other values in field `{field}` than the recording \
         had: the rollout amplifies this device's rounding; raise the memory budget until nothing \
         is replayed, shorten the rollout, or use the CPU, which repeats exactly"
    )]
    ReplayDiverged { field: String },

    #[error("rank {rank} has left the job")]
    RankLeft { rank: usize },

    #[error("graph file {}: {reason}", .path.display())]
    GraphFile { path: PathBuf, reason: String },

    #[error("file of weights {}: {reason}", .path.display())]
    WeightsFile { path: PathBuf, reason: String },

    #[error("memory has no room for {bytes} more bytes, on the device or on the host")]
    OutOfMemory { bytes: usize },

    #[error("device `{device}` is not available: {reason}")]
    DeviceUnavailable { device: String, reason: String },

    #[error("device `{device}` needs a driver for {needed} or later, and this one is for {found}")]
    DriverTooOld { device: String, found: String, needed: String },

    #[error("the device was lost, with all that it held: {0}")]
    DeviceLost(String),

    #[error("the device failed: {0}")]
    DeviceFailed(String),

    #[error("the work was interrupted; what its launches wrote is incomplete")]
    Interrupted,
    /// What `?` makes of an [`io::Error`], which itself can be neither cloned nor compared.
    #[error("{message}")]
    Io { kind: io::ErrorKind, message: String },
}

/// The first infinity or NaN that a result depends on, in [`Error::NotFinite`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Culprit {
    /// Which launch of the kernel made it, or read it from the data, counted from zero.
    pub launch: usize,
    /// The field and the coordinates that first held it, if any did.
    pub element: Option<(String, Vec<i32>)>,
    /// No kernel computed it: it was in a field from the start, or the host wrote or passed it.
    pub is_data: bool,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io { kind: error.kind(), message: error.to_string() }
    }
}

impl Error {
    /// Whether the values in the fields may be to blame, rather than the program or the device. A line search
    /// tries a shorter step after such an error.
    pub fn is_blow_up(&self) -> bool {
        matches!(
            self,
            Self::AssertionFailed { .. }
                | Self::OutOfBounds { .. }
                | Self::DivisionByZero { .. }
                | Self::NotFinite { .. }
                | Self::NotConverged { .. }
        )
    }

    pub(crate) fn refused(kernel: &str, Refusal { at, reason, is_of_derivative }: Refusal) -> Self {
        let (kernel, reason) = (kernel.into(), reason.into());
        match is_of_derivative {
            true => Self::NotDifferentiable { kernel, at, reason },
            false => Self::InvalidKernel { kernel, at, reason },
        }
    }

    /// Says which kernel used the field that is missing.
    pub(crate) fn in_kernel(mut self, name: &str) -> Self {
        if let Self::ForeignField { kernel, .. } | Self::FreedField { kernel, .. } = &mut self {
            *kernel = Some(name.into());
        }
        self
    }
}

// From this size on, clippy warns of every function of a user's that returns a `Result`.
const _: () = assert!(size_of::<Error>() < 128);

fn describe_transposition(expected: &[usize], found: &[usize]) -> String {
    let mut order = Vec::new();
    for length in expected {
        order
            .extend((0..found.len()).find(|axis| found[*axis] == *length && !order.contains(axis)));
    }
    if expected.iter().eq(found.iter().rev()) {
        "; it fits when transposed, with `.t()`".into()
    } else if order.len() == expected.len().max(found.len()) {
        format!("; it fits when transposed, with `.permuted_axes({order:?})`")
    } else {
        String::new()
    }
}

fn describe_user(kernel: &Option<String>) -> String {
    kernel.as_ref().map_or_else(String::new, |kernel| format!(" by kernel `{kernel}`"))
}

fn describe_not_finite(
    field: &str,
    origin: &Option<(String, Source)>,
    culprit: Option<&Culprit>,
) -> String {
    const ADVICE: &str =
        "keep that operation away from its singular point, or check that the simulation is stable";
    let place = origin.as_ref().map(|(kernel, at)| format!("kernel `{kernel}` at {at}"));
    let Some(Culprit { launch, element, is_data }) = culprit else {
        let cause =
            place.map(|place| format!(": it first becomes infinite or NaN in {place}; {ADVICE}"));
        return format!(
            "the derivative of field `{field}` is not finite{}",
            cause.unwrap_or_default()
        );
    };
    let element = element.as_ref().map_or("a value".into(), |(field, coordinates)| {
        format!("element {coordinates:?} of field `{field}`")
    });
    let step = place.map(|place| format!("step {launch} (its launches count from 0) of {place}"));
    let cause = match (is_data, step) {
        (false, Some(step)) => format!("first becomes infinite or NaN in {step}; {ADVICE}"),
        (_, Some(step)) => format!(
            "came in with the data as an infinity or a NaN, and is used in {step}; mend the data, \
             or skip such elements with `is_finite`"
        ),
        (_, None) => "came in with the data as an infinity or a NaN".into(),
    };
    format!("field `{field}`, or state that it depends on, is not finite: {element} {cause}")
}
