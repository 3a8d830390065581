//! Finds the stiffness and the damping of a cloth.

fn main() -> std::process::ExitCode {
    costate_sims::common::main::<costate_sims::cloth::Sheet>()
}
