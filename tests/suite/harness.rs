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
                #[cfg(feature = "cpu")]
                cpu = costate::Device::cpu();
                // Another vector width, and more threads than most test machines have cores.
                #[cfg(feature = "cpu")]
                cpu_narrow = costate::Device::cpu_with(Some(3), Some(256));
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

/// The settings of a property test that tries the same `cases` on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
