//! Every pass, in order, from a kernel that is bound to fields to what an emitter translates.
//!
//! The passes come in stages, since each stage needs something that is learnt later than the last: the
//! fields of a launch, the parameters of a recording, the derivative that is asked for, the device. Whoever
//! learns it runs that stage and keeps the result. Values alone skip the stages of derivatives.

use super::mode::{Analysis, Mode};
#[cfg(feature = "compiler")]
use crate::analysis::Sharing;
use crate::{
    ad::*,
    analysis::{check_still_parallel, check_workgroups},
    fields::{Lease, Registry, StorageId},
    ir::{ComponentSet, Refusal, Slot, Task, Threads, after_pass, pass, with_callees},
    lower::*,
    opt::*,
    structure::{expand_structure, lower_tree_accesses, lower_tree_loop},
};
#[cfg(any(feature = "cuda", feature = "vulkan"))]
use crate::{analysis::sharing_of, lower::gpu::*};

/// A stage, with what it needs to know. It leaves its further results where it has a `&mut`.
pub enum Stage<'a> {
    /// The code of each distinct function of a kernel is readied for calls.
    Function,
    /// A whole kernel becomes tasks.
    Kernel { storages: &'a mut Vec<StorageId>, registry: &'a Registry, tasks: &'a mut Vec<Task> },
    /// A task is optimised, and gets plain arrays in the place of trees.
    Task {
        storages: &'a mut Vec<StorageId>,
        leases: &'a mut Vec<Lease>,
        registry: &'a mut Registry,
        is_detached: bool,
    },
    /// It may take in `later` tasks with the same slots, and lose its stores to those that are `unread`.
    Fusion { later: &'a [Task], unread: &'a [usize] },
    /// It is readied for derivatives. `active` has the components of each slot that depend on the parameters.
    Activity { active: &'a [ComponentSet] },
    /// The values that are cheaper to keep than what they come from are `saved`, and what its adjoint cannot load
    /// again is logged.
    Log { saved: &'a [SavedValue], capacity: Option<&'a [usize]>, logged: &'a mut Option<Logged> },
    /// It becomes the forward or the backward task of a sweep. No adjoint holds the slots that are `in_place`.
    Sweep {
        mode: Mode,
        active: &'a [ComponentSet],
        writes_active: bool,
        is_adjoint: bool,
        in_place: &'a [usize],
        processor: Option<Processor>,
    },
    /// That may then be made to take `width` seeds at once, if it can.
    Batch { width: usize, is_batched: &'a mut bool },
    /// Or else it gets an analysis. `question` is the number of the argument that this may use.
    Analysis {
        analysis: Analysis,
        active: &'a [ComponentSet],
        storages: &'a [StorageId],
        question: usize,
    },
    /// Its nests of loops are restructured, which may give several tasks. All have the same slots.
    Nests { processor: Processor, parts: &'a mut Vec<Task> },
    /// Helper tasks are split off, to run before and after it.
    Helpers {
        long_sums: &'a [ComponentSet],
        threads: usize,
        room: Room,
        around: &'a mut [Vec<Helper>; 2],
        race_checks: &'a mut Vec<Task>,
        widened: &'a mut Vec<Widened>,
    },
    /// Each of those tasks gets the slots that a launch binds.
    Launch { kept_slots: &'a mut Vec<usize> },
    /// For a launch of its own on a GPU, each thread gets more loads to wait for at once. Fused launches do
    /// without that, and so see each task as it was written.
    #[cfg(any(feature = "cuda", feature = "vulkan"))]
    Streams,
    /// Its workgroups, if it has any, become loops.
    Phases,
    /// Or else they become those of a GPU, if that can run them.
    #[cfg(any(feature = "cuda", feature = "vulkan"))]
    Workgroups { device: &'a Capabilities },
    /// On the CPU, gathers and scatters become vector accesses where they can. That changes the number of accesses,
    /// so it comes before their sharing is found.
    #[cfg(feature = "cpu")]
    Vectors,
    /// What every compiled back end needs.
    #[cfg(feature = "compiler")]
    Plain { sharing: &'a mut Vec<Sharing> },
    #[cfg(feature = "cpu")]
    Cpu { vector_bits: usize, converts_halves: bool, lanes: &'a mut Lanes },
    #[cfg(any(feature = "cuda", feature = "vulkan"))]
    Gpu {
        device: &'a Capabilities,
        sharing: &'a [Sharing],
        geometry: &'a mut Geometry,
        sites: &'a mut Vec<ReportSite>,
    },
    /// It becomes the task that runs several periods of launches on a GPU, and then goes through the last stages.
    #[cfg(any(feature = "cuda", feature = "vulkan"))]
    TemporalBlocking { period: &'a Period<'a>, shape: BlockShape },
    /// It becomes the sequence of `tasks`, which have been through the last stage for that.
    #[cfg(any(feature = "cuda", feature = "vulkan"))]
    Sequence {
        tasks: &'a [(Task, Geometry)],
        shape: SequenceShape,
        device: &'a Capabilities,
        arrays: &'a mut Vec<crate::ir::WorkgroupArray>,
    },
}

pub fn run_passes(task: &mut Task, stage: Stage) -> Result<(), Refusal> {
    match stage {
        Stage::Function => {
            pass!(clean_up(task));
            pass!(align_ties(task));
            pass!(expand_gradients(task))?;
        }
        Stage::Kernel { storages, registry, tasks } => {
            pass!(extract_functions(task, |code| run_passes(code, Stage::Function)))?;
            pass!(expand_structure(task, storages, registry))?;
            pass!(clean_up(task));
            pass!(align_ties(task));
            pass!(expand_gradients(task))?;
            pass!(clean_up(task));
            *tasks = split_into_tasks(std::mem::take(task));
            tasks.iter().for_each(|task| after_pass("split_into_tasks", task));
        }
        Stage::Task { storages, leases, registry, is_detached } => {
            check_workgroups(task)?;
            if is_detached {
                pass!(detach_loads(task));
            }
            pass!(delinearise(task));
            // The cells of a tree may lie in another order than that of its rows.
            let is_row_major = storages.iter().all(|&storage| registry.node(storage).is_none());
            if is_row_major {
                pass!(collapse_loops(task));
            }
            pass!(unroll_stencils(task));
            if is_row_major {
                pass!(interchange_axes(task));
            }
            pass!(quantise_writes(task));
            pass!(expand_private_counters(task));
            pass!(optimise(task));
            pass!(pad_triangular_loops(task));
            pass!(hoist_rule_loads(task));
            let tree_loop = pass!(lower_tree_loop(task, storages, registry));
            pass!(note_distinct_tickets(task));
            pass!(guard_races(task));
            registry.lease_up_to(task.slots.len(), storages, leases);
            if let Some(tree_loop) = tree_loop {
                pass!(lower_tree_accesses(task, storages, registry, tree_loop));
            }
        }
        Stage::Fusion { later, unread } => {
            later.iter().for_each(|next| pass!(fuse_tasks(task, next)));
            pass!(remove_stores(task, unread));
            pass!(optimise(task));
            pass!(hoist_rule_loads(task));
        }
        Stage::Activity { active } => {
            pass!(align_ties(task));
            pass!(share_long_extrema(task, active));
            pass!(replay_best_passes(task, active));
            pass!(fix_order(task, active));
        }
        Stage::Log { saved, capacity, logged } => {
            if !saved.is_empty() {
                pass!(save_values(task, saved));
            }
            *logged = log_values(task, capacity);
            let both = logged.iter().flat_map(|logged| [&logged.writer, &logged.reader]);
            both.for_each(|task| after_pass("log_values", task));
        }
        Stage::Sweep { mode, active, writes_active, is_adjoint, in_place, processor } => {
            if mode.adjoints && mode.tangents {
                pass!(align_ties_to_second_order(task));
            }
            if is_adjoint {
                pass!(task = adjoint_of(task, active, mode.products)?);
            }
            if mode.tangents && writes_active {
                // These tangents are not differentiated again.
                let is_guarded = mode.products == Products::Guarded;
                let products = if is_guarded { Products::Strict } else { mode.products };
                pass!(task = with_tangents(task, &active_in(task, active), products)?);
            }
            if mode.ignores_singular_points {
                pass!(ignore_singular_points(task));
            }
            let active = active_in(task, active);
            if mode.traced {
                pass!(inline_calls(task, |_| true));
                pass!(trace_non_finite(task, &active));
            }
            if mode.adjoints && !is_adjoint {
                let origins = Vec::from_iter(task.slots.iter().map(|slot| slot.binding.origin));
                pass!(separate_outputs(task, |slot| !in_place.contains(&origins[slot])));
            } else if mode.products == Products::Plain {
                // A plain sweep is the first to be tried. The others follow a search for NaNs.
                pass!(watch_for_nan(task, &active));
            }
            if is_adjoint && let Some(processor) = processor {
                pass!(separate_for_gather(task, processor));
            }
        }
        Stage::Batch { width, is_batched } => *is_batched = pass!(batch_derivatives(task, width)),
        Stage::Analysis { analysis, active, storages, question } => match analysis {
            Analysis::Blame { watches_all } => {
                let all = vec![ComponentSet::ALL; task.slots.len()];
                pass!(task = with_blame(task, if watches_all { &all } else { active }, question));
            }
            Analysis::Dependence { with_tangents: is_second_order } => {
                pass!(inline_calls(task, |_| true));
                if is_second_order {
                    pass!(task = with_tangents(task, active, Products::Guarded)?);
                }
                pass!(task = with_dependence(task, &active_in(task, active)));
            }
            Analysis::Overwrites(storage, components) => {
                let of_slot = |&own| if own == storage { components } else { ComponentSet::EMPTY };
                pass!(task = with_overwrites(task, &Vec::from_iter(storages.iter().map(of_slot))));
            }
        },
        Stage::Nests { processor, parts } => {
            let (new, may_unroll_sums) = (&mut Temporaries::after(task), may_unroll_sums(task));
            pass!(gather_stencil(task, processor));
            let gathers = pass!(gather_adds(task, processor, new));
            let tasks = [std::mem::take(task)].into_iter().chain(gathers);
            for (number, mut task) in tasks.enumerate() {
                if let Processor::Cpu { .. } = processor {
                    parts.extend(pass!(pack_panels(&mut task, new)));
                }
                parts.extend(pass!(transpose_operands(&mut task, processor, new)));
                match number {
                    0 => parts.extend(pass!(split_nests(&mut task, processor, new))),
                    _ => pass!(split_gather(&mut task, processor)),
                }
                parts.push(task);
            }
            for mut part in std::mem::take(parts) {
                part.slots = new.slots_for(&part);
                pass!(hoist_loads(&mut part));
                if let Processor::Cpu { vector_registers } = processor {
                    parts.extend(pass!(unroll_and_jam(&mut part, vector_registers)));
                    pass!(lead_with_long_axis(&mut part));
                    pass!(unroll_short_loops(&mut part, may_unroll_sums));
                }
                parts.push(part);
            }
        }
        Stage::Helpers { long_sums, threads, room, around, race_checks, widened } => {
            check_still_parallel(task)?;
            // An adjoint races only where its task does.
            if let Some(threads) =
                Threads::of(task).filter(|_| !task.slots.iter().any(|slot| slot.binding.adjoint))
            {
                pass!(check_shared_races(task, threads));
            }
            let tickets = pass!(take_tickets(task, threads, room))?;
            let [before, after] = pass!(take_extrema(task));
            *around = [tickets.into_iter().chain(before).collect(), after];
            *race_checks = pass!(take_race_checks(task));
            *widened = pass!(widen_sums(task, long_sums));
        }
        Stage::Launch { kept_slots } => {
            *kept_slots = pass!(remove_unused_slots(task));
            pass!(flatten_tiles(task));
        }
        #[cfg(any(feature = "cuda", feature = "vulkan"))]
        Stage::Streams => {
            pass!(speculate_interior(task));
            pass!(coarsen_in_one_launch(task));
        }
        Stage::Phases => {
            let Some(threads) = Threads::of(task) else { return Ok(()) };
            pass!(expand_exchanges(task, threads));
            pass!(shuffle_through_arrays(task, threads));
            pass!(run_in_phases(task, threads));
        }
        #[cfg(any(feature = "cuda", feature = "vulkan"))]
        Stage::Workgroups { device } => {
            let Some(threads) = Threads::of(task) else { return Ok(()) };
            let has_own_shuffles = has_own_shuffles(threads, device);
            if has_own_shuffles {
                pass!(sum_uniform_adds(task, threads));
            }
            pass!(expand_exchanges(task, threads));
            if !has_own_shuffles {
                pass!(shuffle_through_arrays(task, threads));
            }
            if can_run_workgroups(task, threads, device) && sharing_of(task).is_some() {
                pass!(lower_workgroups(task, threads, device));
            }
        }
        #[cfg(feature = "cpu")]
        Stage::Vectors => pass!(unswitch_accesses(task)),
        #[cfg(feature = "compiler")]
        Stage::Plain { sharing } => {
            with_callees(task, |code| pass!(strip_derivative_rules(code)));
            if has_compact_formats(task) {
                // Here an index that is out of bounds is still that of the user's field.
                pass!(insert_checks(task, |layout| layout.packing().is_some()));
                pass!(lower_to_units(task));
                pass!(remove_dead_statements(task));
            }
            *sharing = pass!(serialise_if_ordered(task));
        }
        #[cfg(feature = "cpu")]
        Stage::Cpu { vector_bits, converts_halves, lanes } => {
            if !converts_halves {
                pass!(expand_halves(task));
            }
            pass!(insert_checks(task, |_| true));
            with_callees(task, |code| pass!(share_math(code)));
            with_callees(task, |code| {
                pass!(expand_math(code));
                pass!(remove_dead_statements(code));
            });
            *lanes = pass!(fill_lanes(task, vector_bits));
        }
        #[cfg(any(feature = "cuda", feature = "vulkan"))]
        Stage::Gpu { device, sharing, geometry, sites } => {
            let sharing = pass!(restrict_to_members(task, sharing, device));
            let most_iterations = most_iterations(task);
            pass!(route_accumulates(task, &sharing, device));
            pass!(tile_contraction(task, device));
            pass!(preload(task));
            check_support(task, device)?;
            pass!(inline_large_checkpoints(task, device.private_bytes));
            pass!(insert_checks(task, |_| true));
            pass!(clamp_indices(task));
            if !device.converts_halves {
                pass!(expand_halves(task));
            }
            with_callees(task, |code| pass!(share_math(code)));
            with_callees(task, |code| {
                pass!(split_fmas(code, device));
                pass!(multiply_by_reciprocals(code, device));
                pass!(expand_math(code));
                pass!(simplify_integers(code));
                pass!(unroll_loops(code, device));
                pass!(correct_rounding(code, device));
                pass!(simplify_integers(code));
            });
            *geometry = Geometry::of(task, most_iterations, device);
            pass!(lower_accesses(task, geometry, device));
            pass!(place_checkpoints(task, geometry.checkpoints.as_ref()));
            pass!(log_reports(task, sites));
            pass!(distribute_iterations(task, geometry, device));
            pass!(sum_in_registers(task, geometry, device));
            pass!(sum_in_workgroup_memory(task, geometry));
            pass!(detect_cut_loops(task, device));
            pass!(remove_variables(task));
            pass!(simplify_integers(task));
        }
        #[cfg(any(feature = "cuda", feature = "vulkan"))]
        Stage::TemporalBlocking { period, shape } => {
            pass!(block_in_time(task, period, shape));
            pass!(remove_variables(task));
            pass!(simplify_integers(task));
        }
        #[cfg(any(feature = "cuda", feature = "vulkan"))]
        Stage::Sequence { tasks, shape, device, arrays } => {
            *arrays = pass!(join_in_sequence(task, tasks, shape, device));
            pass!(detect_cut_loops(task, device));
            pass!(remove_variables(task));
            pass!(simplify_integers(task));
        }
    }
    Ok(())
}

/// The active components of each slot of a task that was derived from one with these.
fn active_in(task: &Task, active: &[ComponentSet]) -> Vec<ComponentSet> {
    // A log has no set of its own, and any of its floats can be active.
    let of = |slot: &Slot| active.get(slot.binding.origin).copied();
    task.slots.iter().map(|slot| of(slot).unwrap_or(slot.layout.floats())).collect()
}
