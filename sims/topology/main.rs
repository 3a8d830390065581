//! Designs the stiffest part that a volume of material allows.

fn main() -> std::process::ExitCode {
    costate_sims::common::main::<costate_sims::topology::DesignProblem>()
}
