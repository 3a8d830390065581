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
    let mut geometry = Geometry::of(task, None, device);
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

/// A card that gives each workgroup 8 of 1000 members.
fn restrict(task: &mut Task) {
    let shape = card().shape_of_sequence(card().spread_of_members(1000));
    let sharing = opt::serialise_if_ordered(task);
    restrict_to_members(task, &sharing, &card().within(shape));
    tidy(task);
}

tests! {
    gpu_coarsen_in_one_launch => coarsen_in_one_launch;
    gpu_restrict_to_members => restrict;
    gpu_restrict_sum_to_members => restrict;
    gpu_join_in_sequence => |task| {
        let shape = card().shape_of_sequence(Spread::OneGroup);
        let geometry = with_threads(task, &card().within(shape));
        tidy(task);
        let lowered = [(std::mem::take(task), geometry)];
        join_in_sequence(task, &lowered, shape, &card());
        tidy(task);
    };
    gpu_block_in_time => |task| {
        let stencil = &Stencil::of(&std::mem::take(task)).unwrap();
        let earlier = &[1, 0].map(|slot| Some(EarlierUse { launches_ago: 1, slot }));
        let launches = [PeriodLaunch { stencil, earlier, arguments: 0 }];
        let period = Period::of(&launches).unwrap();
        block_in_time(task, &period, BlockShape::choose(&period, &card()).unwrap());
        tidy(task);
    };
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
        let geometry = Geometry::of(task, None, &Capabilities { private_bytes: 0, ..card() });
        place_checkpoints(task, geometry.checkpoints.as_ref());
        tidy(task);
    };
    gpu_log_reports => |task| {
        lower::insert_checks(task, |_| true);
        log_reports(task, &mut Vec::new());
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
