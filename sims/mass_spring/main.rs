//! Trains a spring robot to walk.

fn main() -> std::process::ExitCode {
    costate_sims::common::main::<costate_sims::mass_spring::Robot>()
}
