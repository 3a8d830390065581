//! The builder API: Rust code that runs once and records a kernel.

/// Calls a macro with the members of a tuple, each a type and a name, for each rank of a field.
macro_rules! for_tuples_of_axes {
    ($implement:ident) => {
        $implement! {
            (A a)
            (A a B b)
            (A a B b C c)
            (A a B b C c D d)
            (A a B b C c D d E e)
            (A a B b C c D d E e F f)
            (A a B b C c D d E e F f G g)
            (A a B b C c D d E e F f G g H h)
        }
    };
}

mod aggregate;
mod call;
mod control;
mod conversions;
mod derivative;
pub mod dynamic;
mod elements;
mod expr;
mod field;
mod field_part;
mod jumps;
mod linearity;
mod local;
mod matrix;
mod operators;
mod precondition;
mod random;
mod recorder;
mod report;
mod scalar;
mod signature;
mod sparse;
mod structs;
mod vector;
mod workgroup;

pub use aggregate::{Aggregate, AnyElement, DynElement, Element, IntoValue, select};
pub use call::call;
pub use control::{
    Cell, Domain, Span, break_loop, continue_loop, if_else, parallel, parallel_over, repeat,
    repeat_while, span, when,
};
pub use conversions::Mint;
pub use derivative::{custom_rule, gradient, refuse_derivative_unless, stop_gradient};
pub use expr::Expr;
pub(crate) use field::SealedField;
pub use field::{AnyField, Field, Indices};
pub use field_part::FieldPart;
pub use linearity::{Degree, degrees_after, first_nonlinear_rule};
pub use local::{LocalArray, Var, local_array, var};
pub use matrix::{Mat2, Mat3, Matrix};
pub use precondition::precondition;
pub use random::{random, random_normal};
pub use recorder::{Draft, KEY_ARGUMENTS, SlotSource, record, refuse_host_call};
pub use report::{assert, print};
pub use scalar::{Integer, Number, Real, Scalar};
pub use signature::{Argument, Given, KernelBody, Supplied};
pub use structs::{Member, Structure};
pub use vector::{Vec2, Vec3, Vector, vector};
pub use workgroup::{SharedArray, Workgroup, workgroups};
