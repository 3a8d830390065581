//! Trains a soft robot, or finds the constants of a material.

fn main() -> std::process::ExitCode {
    costate_sims::common::main::<costate_sims::mpm::AnySetup>()
}
