//! The simulations' tests, in one binary.

mod bad_input;
mod checks;
mod cloth;
mod files;
mod gradients;
mod mpm;
mod physics;
mod rigid_body;
mod robot;
mod runs;
mod seismic;
mod seismic_files;
#[cfg(unix)]
mod signals;
mod smoke;
mod stored;
mod support;
mod topology;
mod wave;
