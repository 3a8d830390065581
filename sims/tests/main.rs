//! The simulations' tests, in one binary.

mod bad_input;
mod checks;
mod files;
mod gradients;
mod physics;
mod runs;
mod support;
mod wave;
