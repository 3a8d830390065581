//! The passes over nests of loops, and those over workgroups.

use super::{check, floats};
use crate::{
    ad::{self, Products},
    ir::{Task, Threads},
    lower::{self, Processor, Temporaries},
};

const CPU: Processor = Processor::Cpu { vector_registers: 16 };
const GPU: Processor = Processor::Gpu { sums_lanes: false };

/// The tasks that a pass gives, and then what it leaves of the task.
fn with_others(
    mut task: Task,
    pass: impl FnOnce(&mut Task, &mut Temporaries) -> Vec<Task>,
) -> Vec<Task> {
    let new = &mut Temporaries::after(&task);
    pass(&mut task, new).into_iter().chain([task]).collect()
}

pub(super) fn on_threads(task: &mut Task, pass: impl FnOnce(&mut Task, Threads)) {
    let threads = Threads::of(task).unwrap();
    pass(task, threads);
}

tests! {
    share_long_extrema => |task| ad::share_long_extrema(task, &floats(task));
    log_long_sums -> |task| ad::log_values(&task, None).map(|log| vec![log.writer, log.reader]).unwrap();
    gather_adds -> |task| with_others(task, |task, new| lower::gather_adds(task, CPU, new));
    gather_adds_of_convolution -> |task| with_others(task, |task, new| lower::gather_adds(task, CPU, new));
    gather_stencil => |task| lower::gather_stencil(task, CPU);
    gather_stencil_beside_border => |task| {
        lower::separate_for_gather(task, GPU);
        lower::gather_stencil(task, GPU);
    };
    pack_panels -> |task| with_others(task, lower::pack_panels);
    transpose_operands -> |task| with_others(task, |task, new| lower::transpose_operands(task, CPU, new));
    split_nests -> |task| with_others(task, |task, new| lower::split_nests(task, CPU, new));
    split_gather => |task| lower::split_gather(task, GPU);
    unroll_and_jam -> |task| with_others(task, |task, _| Vec::from_iter(lower::unroll_and_jam(task, 8)));
    unroll_short_loops => |task| lower::unroll_short_loops(task, true);
    hoist_loads => lower::hoist_loads;
    lead_with_long_axis => lower::lead_with_long_axis;

    adjoint_of_workgroup -> |task| vec![ad::adjoint_of(&task, &floats(&task), Products::Plain).unwrap()];
    check_shared_races => |task| on_threads(task, lower::check_shared_races);
    check_shared_races_proved => |task| on_threads(task, lower::check_shared_races);
    expand_exchanges => |task| on_threads(task, lower::expand_exchanges);
    shuffle_through_arrays => |task| on_threads(task, lower::shuffle_through_arrays);
    run_in_phases => |task| on_threads(task, lower::run_in_phases);
}
