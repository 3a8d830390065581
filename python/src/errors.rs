//! Turns the library's errors into exceptions, and carries exceptions through the library's closures.

use std::cell::RefCell;

use costate::{Error, Source};
use pyo3::{exceptions::PyKeyboardInterrupt, prelude::*};

/// The library's advice names Rust's calls. These are Python's.
const WORDING: [(&str, &str); 7] = [
    ("use `repeat` if", "use `costate.serial` if"),
    ("use `repeat`,", "use `costate.serial`,"),
    ("`.t()`", "`.T`"),
    (".permuted_axes(", ".transpose("),
    ("`Tape::hvp`", "`Tape.hvp`"),
    ("`Solver::", "`Solver."),
    ("`as_standard_layout`", "`numpy.ascontiguousarray`"),
];

thread_local! {
    /// What a callback or a signal handler has raised, while the library unwinds with `Error::Interrupted`.
    static PENDING: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// The library's error, kept in its exception. A minimiser tells by it whether a rollout has blown up.
#[pyclass(frozen, module = "costate._native")]
pub struct Cause(Error);

pub fn exception(class: &str, message: String) -> PyErr {
    Python::attach(|py| {
        let instance =
            py.import("costate.errors").and_then(|all| all.call_method1(class, (message,)));
        instance.map_or_else(|error| error, PyErr::from_value)
    })
}

pub fn argument_error(message: impl Into<String>) -> PyErr {
    exception("ArgumentError", message.into())
}

fn class_and_line(error: &Error) -> (&'static str, Option<Source>) {
    match *error {
        Error::InvalidKernel { at, .. } => ("KernelError", Some(at)),
        Error::InvalidField { .. } => ("FieldError", None),
        Error::ForeignField { at, .. } | Error::FreedField { at, .. } => ("FieldError", Some(at)),
        Error::InvalidArgument(_) => ("ArgumentError", None),
        Error::ShapeMismatch { .. } => ("ShapeError", None),
        Error::RuntimeInUse => ("RuntimeInUseError", None),
        Error::OutOfBounds { at, .. } => ("OutOfBoundsError", Some(at)),
        Error::DivisionByZero { at, .. } => ("DivisionByZeroError", Some(at)),
        Error::AssertionFailed { at, .. } => ("AssertionFailedError", Some(at)),
        Error::Race { ref at, .. } => ("RaceError", Some(at[1])),
        Error::NotDifferentiable { at, .. } | Error::ReadCutsDerivative { at, .. } => {
            ("NotDifferentiableError", Some(at))
        }
        Error::ReplayDiverged { .. } => ("NotDifferentiableError", None),
        Error::NotFinite { ref origin, .. } => {
            ("NotFiniteError", origin.as_ref().map(|(_, at)| *at))
        }
        Error::NotConverged { at, .. } | Error::NotSymmetric { at, .. } => {
            ("SolverError", Some(at))
        }
        Error::BudgetTooSmall { .. } | Error::OutOfMemory { .. } => ("OutOfMemoryError", None),
        Error::GraphFile { .. } | Error::WeightsFile { .. } | Error::Io { .. } => {
            ("FileError", None)
        }
        Error::DeviceUnavailable { .. }
        | Error::DriverTooOld { .. }
        | Error::DeviceLost(_)
        | Error::DeviceFailed(_) => ("DeviceError", None),
        _ => ("Error", None),
    }
}

fn to_exception(error: Error) -> PyErr {
    if error == Error::Interrupted {
        return take_pending().unwrap_or_else(|| PyKeyboardInterrupt::new_err(()));
    }
    let (class, line) = class_and_line(&error);
    let reword = |text: String, (rust, python): &(&str, &str)| text.replace(rust, python);
    let raised = exception(class, WORDING.iter().fold(error.to_string(), reword));
    Python::attach(|py| {
        let value = raised.value(py);
        let place = line.map(|at| (at.file, at.line));
        let noted = value.setattr("place", place).and(value.setattr("_cause", Cause(error)));
        noted.err().unwrap_or_else(|| raised.clone_ref(py))
    })
}

pub trait Raise<T> {
    fn raise(self) -> PyResult<T>;
}

impl<T> Raise<T> for costate::Result<T> {
    #[inline]
    fn raise(self) -> PyResult<T> {
        self.map_err(to_exception)
    }
}

/// The error with which a closure hands an exception to the library. `raise` gives the exception back.
pub fn to_error(py: Python, raised: PyErr) -> Error {
    let cause = raised.value(py).getattr("_cause").ok();
    if let Some(cause) = cause.as_ref().and_then(|cause| cause.cast::<Cause>().ok()) {
        return cause.get().0.clone();
    }
    drop(PENDING.replace(Some(raised)));
    Error::Interrupted
}

pub fn is_pending() -> bool {
    PENDING.with_borrow(Option::is_some)
}

pub fn take_pending() -> Option<PyErr> {
    PENDING.take()
}

/// Keeps the first exception of the callbacks in a kernel, whose closures can return none.
#[derive(Default)]
pub struct FirstFailure(RefCell<Option<PyErr>>);

impl FirstFailure {
    /// Does nothing after a failure.
    pub fn run<R>(&self, callback: impl FnOnce() -> PyResult<R>) -> Option<R> {
        if self.0.borrow().is_some() {
            return None;
        }
        callback().map_err(|raised| self.0.replace(Some(raised))).ok()
    }

    pub fn finish<R>(self, result: R) -> PyResult<R> {
        self.0.into_inner().map_or(Ok(result), Err)
    }
}
