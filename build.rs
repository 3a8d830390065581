//! Lets the feature `llvm-19` stand for `cpu` and `cuda`.
//!
//! Those two must build alone, so they choose LLVM 22. A build has one LLVM, and one feature cannot
//! turn another's choice off, so `llvm-19` cannot name them in the manifest.

use std::env::var_os;

fn main() {
    println!("cargo::rerun-if-env-changed=CARGO_FEATURE_LLVM_19");
    if var_os("CARGO_FEATURE_LLVM_19").is_some() {
        for feature in ["llvm", "cpu", "cuda"] {
            println!("cargo::rustc-cfg=feature=\"{feature}\"");
        }
    }
}
