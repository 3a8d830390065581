//! Lowers a task to the program that each thread of a GPU runs. CUDA and Vulkan share all of it, and differ
//! only in their [`Capabilities`]. `compile::pipeline` has the order of the passes.
//!
//! The terms are Vulkan's. A launch has *workgroups* (CUDA's blocks), whose threads share some fast memory.
//! A workgroup consists of *subgroups* (warps), whose threads run together, are called *lanes*, and can
//! exchange values without touching memory.
//!
//! A failed check does not make its thread leave, since other lanes may be about to exchange values with it.
//! The thread stops being *live* instead: it goes on to the end of its iteration, and writes nothing more.

mod accesses;
mod atomics;
mod capabilities;
mod checkpoints;
mod clamp;
mod coarsen;
mod copies;
mod geometry;
mod location;
pub mod log;
mod members;
mod preload;
mod reciprocals;
mod reports;
mod restrict;
mod rounding;
mod routes;
mod runs;
mod sequence;
mod shape;
mod shared;
mod subgroup;
mod support;
mod temporal;
mod threads;
mod tile;
mod tiling;
mod totals;
mod transpose;
mod unroll;

pub use self::{
    accesses::lower_accesses,
    capabilities::{Capabilities, CellAtomics, Floats, Rounding},
    checkpoints::{inline_large_checkpoints, place_checkpoints},
    clamp::clamp_indices,
    coarsen::coarsen_in_one_launch,
    copies::sum_in_workgroup_memory,
    geometry::{Geometry, SMALL_LAUNCH, most_iterations},
    members::{BufferUse, Members, Partition},
    preload::preload,
    reciprocals::multiply_by_reciprocals,
    reports::{ReportSite, detect_cut_loops, log_reports},
    restrict::restrict_to_members,
    rounding::{correct_rounding, split_fmas},
    routes::route_accumulates,
    sequence::{RecordHead, join_in_sequence},
    shape::{SequenceShape, Spread},
    shared::{can_run_workgroups, has_own_shuffles, lower_workgroups, sum_uniform_adds},
    support::check_support,
    temporal::{
        BlockShape, BlockedSlot, CarriedTile, EarlierUse, Period, PeriodLaunch, Stencil,
        block_in_time,
    },
    threads::distribute_iterations,
    tile::tile_contraction,
    totals::sum_in_registers,
    unroll::unroll_loops,
};
