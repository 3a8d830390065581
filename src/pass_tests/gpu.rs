//! The passes of the GPU lowering. Some need what an earlier one has decided, and so run after it.

use super::{check, nests::on_threads};
use crate::{
    ir::Task,
    lower::{self, gpu::*},
    opt,
};

fn card() -> Capabilities {
    Capabilities::of_cuda(CellAtomics::Vector)
}

/// A device that rounds no operation correctly but those that Vulkan demands.
fn inexact() -> Capabilities {
    let rounding = Rounding { fma: false, division: false, root: false };
    Capabilities { f32: Floats { rounding, ..card().f32 }, ..card() }
}

fn route(task: &mut Task) {
    let sharing = opt::serialise_if_ordered(task);
    route_accumulates(task, &sharing, &card());
}

fn with_addresses(task: &mut Task, device: &Capabilities) -> Geometry {
    route(task);
    let mut geometry = Geometry::of(task, device);
    lower_accesses(task, &mut geometry, device);
    geometry
}

fn with_threads(task: &mut Task, device: &Capabilities) -> Geometry {
    let geometry = with_addresses(task, device);
    distribute_iterations(task, &geometry, device);
    geometry
}

fn tidy(task: &mut Task) {
    opt::remove_variables(task);
    opt::simplify_integers(task);
}

tests! {
    gpu_sum_uniform_adds => |task| on_threads(task, sum_uniform_adds);
    gpu_lower_workgroups => |task| on_threads(task, |task, threads| lower_workgroups(task, threads, &card()));
    gpu_route_accumulates => route;
    gpu_tile_contraction => |task| tile_contraction(task, &card());
    gpu_preload => preload;
    gpu_multiply_by_reciprocals => |task| multiply_by_reciprocals(task, &card());
    gpu_split_fmas => |task| split_fmas(task, &inexact());
    gpu_correct_rounding => |task| {
        correct_rounding(task, &inexact());
        tidy(task);
    };
    gpu_clamp_indices => |task| {
        lower::insert_checks(task, |_| true);
        clamp_indices(task);
        tidy(task);
    };
    gpu_unroll_loops => |task| {
        unroll_loops(task, &card());
        tidy(task);
    };
    gpu_held_writes => |task| {
        with_addresses(task, &card());
        tidy(task);
    };
    gpu_runs => |task| {
        with_addresses(task, &card());
        tidy(task);
    };
    gpu_place_checkpoints => |task| {
        let geometry = Geometry::of(task, &Capabilities { private_bytes: 0, ..card() });
        place_checkpoints(task, geometry.checkpoints.as_ref());
        tidy(task);
    };
    gpu_log_reports => |task| {
        lower::insert_checks(task, |_| true);
        log_reports(task);
        tidy(task);
    };
    gpu_distribute_iterations => |task| {
        with_threads(task, &card());
        tidy(task);
    };
    gpu_sum_in_registers => |task| {
        let mut geometry = with_threads(task, &card());
        sum_in_registers(task, &mut geometry, &card());
        tidy(task);
    };
    gpu_sum_in_workgroup_memory => |task| {
        let geometry = with_threads(task, &Capabilities { lanes: None, ..card() });
        sum_in_workgroup_memory(task, &geometry);
        tidy(task);
    };
    gpu_detect_cut_loops => |task| {
        detect_cut_loops(task, &Capabilities { caps_control_flow: true, ..card() });
        tidy(task);
    };
}
