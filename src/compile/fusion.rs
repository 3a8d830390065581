//! Several tasks become one kernel for a GPU, which runs many of their launches.

use super::{
    device::{GpuKernel, compile_for_gpu},
    pipeline::{Stage, run_passes},
};
use crate::{
    ir::{Task, Threads},
    lower::gpu::{BlockShape, Capabilities, Geometry, Period, SequenceShape},
};

/// What the host must know of one task of a sequence.
pub struct SequencePart {
    /// By slot.
    pub bytes: Vec<usize>,
    /// Roughly, the instructions that one thread runs in a launch.
    pub cost: u64,
}

/// The task as the last stage would get it; `None` if it has workgroups of its own.
pub fn plain_for_fusion(task: &Task) -> Option<Task> {
    let mut plain = Threads::of(task).is_none().then(|| task.clone())?;
    run_passes(&mut plain, Stage::Plain { sharing: &mut Vec::new() }).ok().map(|()| plain)
}

/// `None` if the device refuses it.
pub fn compile_blocked(
    period: &Period,
    shape: BlockShape,
    device: &Capabilities,
) -> Option<GpuKernel> {
    let mut task = Task::default();
    run_passes(&mut task, Stage::TemporalBlocking { period, shape }).ok()?;
    compile_for_gpu(task, device).ok()
}

/// Gives `None` if the device has too little workgroup memory for them all. It fails with the number of a task
/// that must be launched alone.
pub fn compile_sequence(
    tasks: &[&Task],
    shape: SequenceShape,
    device: &Capabilities,
) -> Result<Option<(GpuKernel, Vec<SequencePart>)>, usize> {
    // The tasks take turns in the same memory, but only with arrays of one type.
    let (mut within, mut compiled) = (device.within(shape), None);
    for room in [within.workgroup_bytes, within.workgroup_bytes * 2 / 3, within.workgroup_bytes / 3]
    {
        within.workgroup_bytes = room;
        compiled = join(tasks, shape, [device, &within])?;
        if compiled.is_some() {
            break;
        }
    }
    Ok(compiled)
}

fn join(
    tasks: &[&Task],
    shape: SequenceShape,
    [device, within]: [&Capabilities; 2],
) -> Result<Option<(GpuKernel, Vec<SequencePart>)>, usize> {
    let mut sites = Vec::new();
    let (mut lowered, mut parts) = (Vec::new(), Vec::new());
    for (number, &task) in tasks.iter().enumerate() {
        let (mut task, mut sharing, mut geometry) = (task.clone(), Vec::new(), Geometry::default());
        run_passes(&mut task, Stage::Plain { sharing: &mut sharing }).map_err(|_| number)?;
        let bytes = task.slots.iter().map(|slot| slot.layout.bytes()).collect();
        let stage = Stage::Gpu {
            device: within,
            sharing: &sharing,
            geometry: &mut geometry,
            sites: &mut sites,
        };
        run_passes(&mut task, stage).map_err(|_| number)?;
        let iterations =
            geometry.iterations.filter(|_| geometry.checkpoints.is_none()).ok_or(number)?;
        let cost =
            geometry.cost.saturating_mul(iterations.div_ceil(shape.group_size as usize) as u64);
        parts.push(SequencePart { bytes, cost });
        lowered.push((task, geometry));
    }
    let (mut task, mut arrays) = (Task::default(), Vec::new());
    let stage = Stage::Sequence { tasks: &lowered, shape, device, arrays: &mut arrays };
    run_passes(&mut task, stage).expect("joining refuses nothing");
    let bytes: usize = arrays.iter().map(|array| array.bytes().next_multiple_of(16)).sum();
    let geometry = Geometry::of_sequence(shape, arrays, device.most_cost_of_sequence());
    let kernel = GpuKernel { task, geometry, sites, is_written: Vec::new() };
    Ok((bytes <= device.workgroup_bytes).then_some((kernel, parts)))
}

/// Fused kernels of each kind, for a check of the emitter that runs nothing: a sequence of the shortest task, and
/// the first stencil that is worth blocking in time if each launch has the same buffers.
#[cfg(feature = "cuda")]
pub fn samples_of_fusion(tasks: &[&Task], device: &Capabilities) -> Vec<GpuKernel> {
    use crate::lower::gpu::{EarlierUse, PeriodLaunch, Spread, Stencil};

    let plain = Vec::from_iter(tasks.iter().filter_map(|task| plain_for_fusion(task)));
    let shortest = Vec::from_iter(plain.iter().min_by_key(|task| task.body.size()));
    let sequence = compile_sequence(&shortest, device.shape_of_sequence(Spread::OneGroup), device);
    let blocked = plain.iter().find_map(|task| {
        let stencil = &Stencil::of(task)
            .filter(|_| !task.body.any(|s| matches!(s.op, crate::ir::Op::Argument(_))))?;
        let same =
            |slot| (!stencil.is_replaced(slot)).then_some(EarlierUse { launches_ago: 1, slot });
        let earlier = &Vec::from_iter((0..task.slots.len()).map(same));
        let launches = [PeriodLaunch { stencil, earlier, arguments: 0 }];
        let period = Period::of(&launches)?;
        compile_blocked(&period, BlockShape::choose(&period, device)?, device)
    });
    sequence.ok().flatten().map(|(kernel, _)| kernel).into_iter().chain(blocked).collect()
}
