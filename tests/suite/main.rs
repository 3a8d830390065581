//! The conformance suite: every test runs on every back end.

#[macro_use]
mod harness;

mod decompositions;
mod gradient_cases;
mod random_programs;
mod rollouts;
mod support;
mod workloads;
