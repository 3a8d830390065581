//! MuJoCo's soft constraints: their rows, the solver, and the derivative of its solution.
//!
//! The acceleration `qacc` minimises a convex cost. Each constraint adds a term that depends on its
//! *error*: its acceleration `J * qacc`, less a reference acceleration that would restore it. The
//! term is smooth within each of a few *zones*, such as sticking, sliding and separating.

mod contacts;
mod hessian;
mod implicit;
mod law;
mod newton;
mod pairs;
mod records;
mod rows;
mod softness;

pub use contacts::{Contacts, WorldContacts};
pub use implicit::{ImplicitDerivative, row_forces};
pub use newton::Solver;
pub use rows::{Row, joint_space_rows};
