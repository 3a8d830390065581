//! The operations, each with the operands, blocks and results that it takes.
//!
//! Saved graphs spell what derives `Serialize`, here and in the types, by its name.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Constant, Exchange, Extent, Format, Function, GpuOp, Source, Type};

/// One scalar of every cell of a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Component {
    pub slot: usize,
    pub index: usize,
}

/// A mutable local, which `opt::remove_variables` turns into SSA values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Variable(pub u32);

/// An array that lasts for one iteration, such as that in which the reverse pass keeps loop checkpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scratch {
    pub id: u32,
    pub len: u32,
    /// The threads of a workgroup have one between them.
    pub is_shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(strum::VariantArray))]
pub enum Unary {
    Neg,
    Not,
    Abs,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Tanh,
    Log1p,
    Expm1,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Erfc,
    Cbrt,
    Sigmoid,
    Softplus,
    /// The slope of `Tanh`. As `1 - tanh²` it would lose all its digits in saturation.
    SechSquared,
    TrailingZeros,
    /// From the bits of a 16-bit float to those of an `f32`. Both are held in an `i32`.
    FromHalf,
    /// The way back, to nearest and with ties to even. The upper bits of the result are zero.
    ToHalf,
    /// The identity, with a derivative of zero.
    StopGradient,
    /// The identity, which no pass looks through before derivatives have been taken.
    #[serde(skip)]
    Opaque,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(strum::VariantArray))]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// A product that is zero if either factor is, whatever the other holds.
    MulOrZero,
    Div,
    Rem,
    /// A NaN operand is ignored, here and in `Max`. At a tie, the operands share the derivative.
    #[serde(rename = "EvenMin")]
    Min,
    #[serde(rename = "EvenMax")]
    Max,
    /// As `Min`, but at a tie the first operand has all of the derivative; likewise `AtLeast` and
    /// `Max`. Saved graphs have always meant this by the names `Min` and `Max`.
    #[serde(rename = "Min")]
    AtMost,
    #[serde(rename = "Max")]
    AtLeast,
    Pow,
    Atan2,
    And,
    Or,
    Xor,
    /// The count is taken modulo the width, here and in `Shr`.
    Shl,
    Shr,
    Eq,
    Ne,
    Lt,
    Le,
}

impl Binary {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le)
    }

    /// The operation that gives the same value, for code that does not care about derivatives.
    pub fn plain(self) -> Self {
        match self {
            Self::AtMost => Self::Min,
            Self::AtLeast => Self::Max,
            other => other,
        }
    }
}

/// How `Op::Accumulate` combines a value with memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(strum::VariantArray))]
pub enum Reduction {
    Add,
    Min,
    Max,
    /// Of the bits of 32-bit integers, as is `Or`.
    #[serde(skip)]
    And,
    #[serde(skip)]
    Or,
}

impl Reduction {
    pub fn operation(self) -> Binary {
        match self {
            Self::Add => Binary::Add,
            Self::Min => Binary::Min,
            Self::Max => Binary::Max,
            Self::And => Binary::And,
            Self::Or => Binary::Or,
        }
    }

    /// The value that leaves any other alone.
    pub fn identity(self, ty: Type) -> Constant {
        match self {
            Self::Add | Self::Or => Constant::from_f64(ty, -0.0),
            Self::And => Constant::from_i64(ty, -1),
            _ if ty.is_float() => Constant::from_f64(ty, f64::NAN),
            Self::Min => Constant::from_f64(ty, f64::INFINITY),
            Self::Max => Constant::from_f64(ty, f64::NEG_INFINITY),
        }
    }
}

/// What a failed `Op::Assert` means. The operands after its condition fill in the details.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Failure {
    /// A message in which each `{}` stands for an operand.
    Message(String),
    /// The operand is the index.
    OutOfBounds {
        component: Component,
        axis: usize,
    },
    /// The same, for a field whose slot has other axes by now.
    Outside {
        field: String,
        axis: usize,
        extent: Extent,
    },
    DivisionByZero,
    /// The operands are the indices of the element that two iterations met at.
    Race {
        component: Component,
        this: AccessKind,
        other: AccessKind,
        other_source: Source,
    },
    /// The operand is the position in a shared array at which two threads met.
    SharedRace {
        this: AccessKind,
        other: AccessKind,
        other_source: Source,
    },
    /// The derivative asked for does not exist here, for this reason.
    Singular(&'static str),
    /// The operand says which of these lines gave an infinity or a NaN.
    NotFinite(Vec<Source>),
}

/// What a memory operation does to its element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccessKind {
    Load,
    Store,
    Accumulate(Reduction),
    FetchAdd,
}

/// What `Op::Structure` does at its cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(strum::VariantArray))]
pub enum StructureOp {
    /// It opens the body of a parallel loop that is to run for the active cells only.
    Visit,
    Activate,
    Deactivate,
    /// It has no indices, and says that a deactivation has changed the component.
    Clear,
    IsActive,
    /// These two take the indices of a list. `Append` lengthens it, and gives the new last index.
    Length,
    Append,
}

/// Comments give the operands; `indices` stands for one `i32` for each axis of the slot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Const(Constant),
    /// A scalar given at launch.
    Argument(usize),
    Unary(Unary),
    Binary(Binary),
    /// `a, b, c`: `a * b + c` with one rounding.
    Fma,
    /// `a, b, c`: their product, in an order that overflows or underflows only if the result does.
    /// It multiplies with the given operation, which is `Mul` or `MulOrZero`.
    TripleProduct(Binary),
    /// `entries...`: the Euclidean length, also where the squares would overflow or underflow.
    Norm,
    /// `condition, then, otherwise`.
    Select,
    /// To the type of the result, as Rust's `as` does.
    Cast,
    /// The same bits, in the type of the result.
    Bitcast,
    /// What a scalar that was stored in this format is loaded as.
    Quantise(Format),

    /// `indices`.
    Load(Component),
    /// `indices, value`.
    Store(Component),
    /// `indices, value`. Iterations may accumulate into one element.
    Accumulate(Component, Reduction),
    /// `indices, value`: adds, and gives what the element held before.
    FetchAdd(Component),
    /// `position, value`.
    Stash(Scratch),
    /// `position`.
    Recall(Scratch),
    /// `position, value`: an accumulate into a shared array.
    Combine(Scratch, Reduction),
    /// Waits for all threads of the workgroup, and then sees what they wrote to shared arrays.
    Barrier,
    Exchange(Exchange),

    /// `condition`. Two blocks; the one that runs yields the results.
    If,
    /// `limit, initial...`. The block takes `counter, carried...` and yields `again, carried...`.
    /// The counter starts at zero, and the loop ends at `limit` or once `again` is false.
    Loop,
    /// `values..., inputs...`: the results are the values, and their derivative is the block, a
    /// linear map from the inputs' tangents to the results'. It may use the results.
    Custom,

    /// `arguments...`.
    Call(Arc<Function>),

    /// `condition, details...`. A failure ends the launch.
    Assert(Arc<Failure>),
    /// `values...`, one for each `{}`.
    Print(Arc<str>),

    Gpu(GpuOp),

    // The rest are gone before a task reaches a back end.
    Get(Variable),
    /// `value`. The first `Set` declares the variable, for the rest of its block.
    Set(Variable),
    /// `start, end` for each axis. The block takes the indices.
    Parallel,
    /// The first coordinate of a field argument along an axis, or the one past its last.
    Edge {
        slot: usize,
        axis: usize,
        upper: bool,
    },
    /// `indices`.
    Structure(Component, StructureOp),
    /// `inputs...`. The block maps them to one value; the results are its gradient.
    Gradient,
    /// `arguments...`. The block maps them to the results, and becomes the function of a `Call`.
    Outline,
    /// `indices, value`: a load whose value was logged, because it cannot be repeated.
    Logged(Component),
    /// `computed, logged`: a result whose value was logged, so that its statement need not be repeated.
    LoggedResult,
    /// `indices, term`: the share that a term of the launch's minimum or maximum has in its derivative.
    /// A task asks once for each of its terms. Those that equal the result share evenly.
    Share(Component, Reduction),
    /// `indices, zero`: multiplies a derivative by the share of its element's old value. That happens
    /// once in a launch, however many iterations ask for it.
    Rescale(Component, Reduction),
}

impl From<GpuOp> for Op {
    fn from(op: GpuOp) -> Self {
        Self::Gpu(op)
    }
}

impl Op {
    /// The memory that the operation touches, and how.
    pub fn access(&self) -> Option<(Component, AccessKind)> {
        match *self {
            Self::Load(component) | Self::Logged(component) | Self::Share(component, _) => {
                Some((component, AccessKind::Load))
            }
            Self::Store(component) | Self::Rescale(component, _) => {
                Some((component, AccessKind::Store))
            }
            Self::Accumulate(component, how) | Self::Gpu(GpuOp::Routed(component, how, _)) => {
                Some((component, AccessKind::Accumulate(how)))
            }
            Self::FetchAdd(component) => Some((component, AccessKind::FetchAdd)),
            _ => None,
        }
    }

    pub fn component_mut(&mut self) -> Option<&mut Component> {
        match self {
            Self::Load(component)
            | Self::Logged(component)
            | Self::Share(component, _)
            | Self::Rescale(component, _)
            | Self::Store(component)
            | Self::Accumulate(component, _)
            | Self::Structure(component, _)
            | Self::FetchAdd(component) => Some(component),
            _ => None,
        }
    }

    /// The component that the operation changes.
    pub fn written(&self) -> Option<Component> {
        match (self, self.access()) {
            (&Self::Structure(component, StructureOp::Clear), _) => Some(component),
            (_, Some((component, touch))) if touch != AccessKind::Load => Some(component),
            _ => None,
        }
    }

    /// Whether the operation itself, leaving its blocks aside, can be seen from outside the task.
    pub fn has_effect(&self) -> bool {
        match self {
            Self::Assert(_) | Self::Print(_) | Self::Share(..) => true,
            Self::Gpu(GpuOp::Write(_) | GpuOp::Atomic(..) | GpuOp::Total(..)) => true,
            Self::Gpu(GpuOp::SubgroupBarrier | GpuOp::WorkgroupBarrier) => true,
            Self::Structure(_, verb) => {
                !matches!(verb, StructureOp::IsActive | StructureOp::Length)
            }
            _ => self.written().is_some(),
        }
    }

    /// Whether it is the assert by which a derivative rule refuses a singular point.
    pub fn refuses_derivative(&self) -> bool {
        matches!(self, Self::Assert(failure) if matches!(**failure, Failure::Singular(_)))
    }

    /// Whether the result is a function of the operands alone.
    pub fn is_arithmetic(&self) -> bool {
        matches!(
            self,
            Self::Const(_)
                | Self::Argument(_)
                | Self::Unary(_)
                | Self::Binary(_)
                | Self::Fma
                | Self::TripleProduct(_)
                | Self::Norm
                | Self::Select
                | Self::Cast
                | Self::Bitcast
                | Self::Quantise(_)
                | Self::Gpu(GpuOp::Input(_) | GpuOp::CountOnes | GpuOp::HighestBit)
        )
    }
}
