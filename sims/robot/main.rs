//! Trains a robot's policy, optimises its trajectory, or fits its model to a recording.

fn main() -> std::process::ExitCode {
    costate_sims::common::main::<costate_sims::robot::Task>()
}
