//! Linear and non-linear solves, which a tape differentiates implicitly.
//!
//! A [`Solver`] finds the `x` for which an [`Operator`] gives `b`, or zero. The operator is any
//! fixed sequence of launches, or a [`SparseMatrix`] that kernels have assembled. An [`Assembly`] is one
//! that is made of element energies, whose sum the solver can minimise.
//!
//! `settings` turns a call into a `system`, which is one equation, and `method` turns that into linear
//! problems, by way of `newton` and `descent` if it is not linear. `measure` finds the sizes of the operator's
//! rows; `krylov` (with `multigrid`), `minimal_residual` and `direct` propose corrections; `refine` applies them
//! until the estimated error is small; and `rounding` estimates the error that no correction can remove.

mod assembly;
mod components;
mod descent;
#[cfg(feature = "direct")]
mod direct;
mod fixed;
mod krylov;
mod linear;
mod measure;
mod method;
mod minimal_residual;
mod multigrid;
mod newton;
mod operator;
mod pattern;
mod problem;
mod recurrences;
mod reductions;
mod refine;
mod report;
mod rounding;
mod saved;
mod scales;
mod settings;
mod solver;
mod space;
mod sparse;
mod system;
mod unknowns;
mod workings;
mod workspace;

pub use assembly::{Assembly, Term};
pub use operator::{Operator, Preconditioned, Unknown};
pub use report::Report;
pub use solver::Solver;
pub use sparse::SparseMatrix;
pub(crate) use {
    saved::{SavedSettings, SharedBySolves},
    settings::Settings,
};
