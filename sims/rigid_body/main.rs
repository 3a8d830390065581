//! Aims and drives rigid bodies, so that one of them reaches a target.

fn main() -> std::process::ExitCode {
    costate_sims::common::main::<costate_sims::rigid_body::Mechanism>()
}
