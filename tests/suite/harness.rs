//! Instantiates tests for each back end.

use proptest::test_runner::{Config, RngSeed};

/// Turns each `fn name(rt: &Runtime) -> Result<()>` into a module with a test for each back end.
macro_rules! conformance {
    ($($(#[$attribute:meta])* fn $name:ident($rt:ident: &Runtime) -> Result<()> $body:block)*) => {$(
        $(#[$attribute])*
        fn $name($rt: &costate::Runtime) -> costate::Result<()> $body

        mod $name {
            on_devices! {
                $name:
                interpreter = costate::Device::interpreter();
                #[cfg(feature = "vulkan")]
                vulkan = costate::Device::vulkan(0);
                #[cfg(feature = "cpu")]
                cpu = costate::Device::cpu();
                // Another vector width, and more threads than most test machines have cores.
                #[cfg(feature = "cpu")]
                cpu_narrow = costate::Device::cpu_with(Some(3), Some(256));
                #[cfg(feature = "cuda")]
                #[ignore = "needs an NVIDIA GPU: make test-cuda"]
                cuda = costate::Device::cuda(0);
            }

            #[cfg(feature = "cuda")]
            #[test]
            #[ignore = "needs ptxas: make test-ptx"]
            fn ptx() {
                let rt = costate::Runtime::new(costate::Device::interpreter()).unwrap();
                super::$name(&rt).unwrap_or_else(|error| panic!("{error}"));
                crate::harness::assemble(&rt, 90);
            }
        }
    )*};
}

macro_rules! on_devices {
    ($test:ident: $($(#[$attribute:meta])* $name:ident = $device:expr;)*) => {$(
        $(#[$attribute])*
        #[test]
        fn $name() {
            let outcome = costate::Runtime::new($device).and_then(|rt| super::$test(&rt));
            outcome.unwrap_or_else(|error| panic!("{error}"));
        }
    )*};
}

/// Checks that `ptxas` accepts the PTX of all that `rt` has run. `PTXAS` may give its path.
#[cfg(feature = "cuda")]
pub fn assemble(rt: &costate::Runtime, capability: u32) {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("kernels.ptx");
    std::fs::write(&source, rt.ptx(capability).unwrap()).unwrap();
    let output = std::process::Command::new(std::env::var_os("PTXAS").unwrap_or("ptxas".into()))
        .args(["--opt-level=0", &format!("--gpu-name=sm_{capability}"), "--output-file"])
        .args([folder.path().join("kernels.cubin"), source])
        .output()
        .expect("ptxas is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// The settings of a property test that tries the same `cases` on every run. `COSTATE_SEED` picks others.
pub fn seeded(cases: u32) -> Config {
    let rng_seed = RngSeed::Fixed(crate::support::setting("COSTATE_SEED", 1).into());
    Config { cases, rng_seed, failure_persistence: None, ..Config::default() }
}
