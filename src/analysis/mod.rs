//! Analyses of a task. None of them changes it.

mod access;
mod affine;
mod cost;
mod footprint;
mod long_sums;
mod nests;
mod offsets;
mod range;
mod regions;
mod segments;
mod shared_races;
mod sharing;
mod terms;
mod variance;
mod window;
mod workgroups;
mod write_independence;
mod written;

pub use access::{Access, Accesses};
pub use affine::{Form, Forms, gcd};
#[cfg(feature = "cpu")]
pub use cost::cost_with;
pub use cost::{Weights, cost_of, known_passes};
pub use footprint::{Footprint, covers, footprints};
pub use long_sums::{Summation, Sums, sums_of};
pub use nests::{
    AxisSet, Contraction, LEAST_NEST_WORK, Nests, Placed, ReductionNest, Slice, is_running_sum,
    partial_results,
};
pub use offsets::{Offsets, StencilPoint};
pub use range::{Interval, Ranges};
pub use regions::{ProvedIndices, Region, Regions};
pub use segments::{BlockPart, LONG_ON_CPU, LONG_ON_GPU, parts_of};
pub use shared_races::{SharedRaces, THREAD_BITS};
pub use sharing::{Sharing, sharing_of};
pub use terms::SHORT_SUM;
pub use variance::{Variance, Variances};
pub use workgroups::{check_still_parallel, check_workgroups};
pub use write_independence::WriteIndependence;
pub use written::Written;
