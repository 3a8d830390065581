//! Optimisers that run on the device, and a check of gradients against finite differences.

mod check;
mod descent;

pub use check::{GradientCheck, check_gradient};
pub use descent::{Adam, GradientDescent, Optimiser, Parameter};
