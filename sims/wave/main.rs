//! Recovers a map of wave speeds from receiver traces.

fn main() -> std::process::ExitCode {
    costate_sims::common::main::<costate_sims::wave::Survey>()
}
