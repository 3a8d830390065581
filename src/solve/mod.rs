//! Linear and non-linear solves, which a tape differentiates implicitly.
//!
//! A [`Solver`] finds the `x` for which an [`Operator`] gives `b`, or zero. The operator is any
//! fixed sequence of launches, or a [`SparseMatrix`] that kernels have assembled.

#[cfg(feature = "direct")]
mod direct;
mod krylov;
mod newton;
mod operator;
mod solver;
mod space;
mod sparse;
mod system;
mod workspace;

pub use operator::{Operator, Preconditioned, Unknown};
pub use solver::Solver;
pub use sparse::SparseMatrix;
