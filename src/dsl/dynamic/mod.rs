//! Expressions, fields and constructs whose types are values, checked as a kernel is recorded.

mod constructs;
mod field;
mod parameters;
mod scalar;

pub use constructs::{assert, branch, call, custom_rule, gradient, norm, print};
pub use field::{DynField, ElementType};
pub use parameters::{Input, ParameterType};
pub use scalar::{DynExpr, ScalarType};

pub use super::control::parallel_axes;
