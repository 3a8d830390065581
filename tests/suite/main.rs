//! The conformance suite: every test runs on every back end.
//!
//! Names single out what a device may lack, for `--skip`. Tests in `f64` have `f64` in their names,
//! or are in `gradient_cases`, `rules`, `solvers`, `tapes` or `rollouts`. Those that need sums to
//! repeat bit for bit are `budgets` and `repeated_runs_agree`, and the one very long loop is
//! `a_million_passes`.

#[macro_use]
mod harness;

mod blow_ups;
mod budgets;
mod builder;
mod calls;
mod compact;
mod control_flow;
mod decompositions;
mod derivatives_on_device;
mod devices;
mod fields;
#[cfg(any(feature = "cuda", feature = "vulkan"))]
mod fused_launches;
mod gradient_cases;
mod graphs;
mod indices;
mod interop;
mod kept_values;
mod launches;
mod limits;
mod listings;
mod long_kernels;
mod long_runs;
mod long_sums;
mod loop_forms;
mod loops;
// Other processors are tested under an emulator, which ignores limits on memory.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod memory;
mod minimisers;
mod misplaced_launches;
mod moving_asymptotes;
mod neighbours;
mod nests;
mod operations;
mod optimisers;
mod ordered;
mod physics;
mod races;
mod random;
mod random_counters;
mod random_nests;
mod random_programs;
mod random_stencils;
mod refusals;
mod rollouts;
mod rules;
mod scatter;
#[cfg(feature = "cpu")]
mod scheduling;
mod singular_points;
mod solvers;
mod solves_in_graphs;
mod stencils;
mod stored;
mod support;
mod tapes;
mod threads;
mod trees;
#[cfg(feature = "vulkan")]
mod vulkan;
mod workgroups;
mod workloads;
