//! Trains a soft robot to walk.

fn main() -> std::process::ExitCode {
    costate_sims::common::main::<costate_sims::mpm::AnyRobot>()
}
