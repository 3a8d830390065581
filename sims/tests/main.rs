//! The simulations' tests, in one binary.

mod bad_input;
mod gradients;
mod physics;
mod runs;
mod support;
