//! Steers smoke into a picture.

fn main() -> std::process::ExitCode {
    costate_sims::common::main::<costate_sims::smoke::Chamber>()
}
