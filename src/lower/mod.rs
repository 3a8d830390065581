//! Lowering: passes from IR to IR that replace what a back end would otherwise have to implement.

#[cfg(feature = "compiler")]
mod checks;
mod extrema;
#[cfg_attr(
    not(any(feature = "cuda", feature = "vulkan")),
    allow(dead_code, reason = "GPUs use all of it")
)]
mod formula;
#[cfg(any(feature = "cuda", feature = "vulkan"))]
pub mod gpu;
mod helpers;
#[cfg(feature = "cpu")]
mod lanes;
#[cfg(feature = "compiler")]
mod math;
mod nests;
#[cfg(feature = "compiler")]
mod plain;
mod slots;
mod tickets;
mod tiles;
#[cfg(feature = "compiler")]
mod units;
#[cfg(feature = "cpu")]
mod unswitch;
mod widen;
mod workgroups;

#[cfg(feature = "compiler")]
pub use self::{
    checks::insert_checks,
    math::{expand_halves, expand_math, share_math},
    plain::strip_derivative_rules,
    units::{has_compact_formats, lower_to_units},
};
pub use self::{
    extrema::take_extrema,
    helpers::{Helper, Reach},
    nests::{
        Processor, Temporaries, can_regroup_iterations, can_restructure, coarsen_threads,
        gather_adds, gather_stencil, hoist_loads, lead_with_long_axis, may_unroll_sums,
        pack_panels, separate_for_gather, speculate_interior, split_gather, split_nests,
        transpose_operands, unroll_and_jam, unroll_short_loops,
    },
    slots::remove_unused_slots,
    tickets::{Room, take_tickets},
    tiles::flatten_tiles,
    widen::{Widened, widen_sums},
    workgroups::{check_shared_races, expand_exchanges, run_in_phases, shuffle_through_arrays},
};
#[cfg(feature = "cpu")]
pub use self::{
    lanes::{Lanes, fill_lanes},
    unswitch::unswitch_accesses,
};
