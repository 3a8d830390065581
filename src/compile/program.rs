//! A task becomes a list of tasks with temporaries. That is the one way in which helpers attach to a launch.
//!
//! A temporary is a buffer that lives for one run of the list, and starts with arbitrary contents. Race
//! checks stamp their iterations into one, and a long sum is made in another. Each slot that a pass adds
//! to the task here is a temporary too, of any layout.

use super::pipeline::{Stage, run_passes};
use crate::{
    analysis::{Summation, Sums, sharing_of, sums_of},
    ir::{ComponentSet, Refusal, SerialCause, Task},
    lower::{Helper, Processor, Reach, Room, Widened, can_restructure},
};

/// A buffer, by a slot of the task that the list was made of.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum BufferRef {
    /// That of the slot's storage.
    Operand(usize),
    /// A temporary that stands in for it, or for a slot that the task did not have at first.
    Temporary(usize),
}

impl BufferRef {
    pub fn slot(self) -> usize {
        let (Self::Operand(slot) | Self::Temporary(slot)) = self;
        slot
    }
}

pub struct ListedTask {
    pub task: Task,
    /// By its own slots.
    pub buffers: Vec<BufferRef>,
    /// If present, it gives the task's arguments. Otherwise those are the launch's own.
    pub reach: Option<Reach>,
    /// The temporary in which it leaves the [`Room`] that the later tasks need.
    pub demand: Option<BufferRef>,
}

/// What a list of tasks is made for.
#[derive(Clone, Copy)]
pub struct Machine {
    /// `None` for the interpreter, which runs loops as they were written.
    pub processor: Option<Processor>,
    /// Roughly, the threads that it runs at once.
    pub threads: usize,
    pub summation: Summation,
    /// Its hardware exchanges values among the lanes of a whole subgroup.
    pub has_subgroups: bool,
}

impl Machine {
    #[cfg(feature = "cpu")]
    pub fn cpu(threads: usize, vector_registers: usize) -> Self {
        let summation = Summation { in_registers: true, in_f64: true, by_lanes: false };
        Self {
            processor: Some(Processor::Cpu { vector_registers }),
            threads,
            summation,
            has_subgroups: false,
        }
    }

    #[cfg(any(feature = "cuda", feature = "vulkan"))]
    pub fn gpu(device: &crate::lower::gpu::Capabilities, sums_lanes: bool) -> Self {
        let summation =
            Summation { in_registers: true, in_f64: device.adds_f64(), by_lanes: sums_lanes };
        let has_subgroups =
            device.lanes.is_some_and(|lanes| lanes as usize >= crate::ir::SUBGROUP_SIZE);
        Self {
            processor: Some(Processor::Gpu { sums_lanes }),
            threads: 1 << 16,
            summation,
            has_subgroups,
        }
    }

    pub fn is_gpu(self) -> bool {
        matches!(self.processor, Some(Processor::Gpu { .. }))
    }
}

/// Also gives what the whole list does to the sums in each slot of the task.
pub fn compile_program(
    task: &Task,
    machine: Machine,
    room: Room,
) -> Result<(Vec<ListedTask>, Vec<Sums>), Refusal> {
    let (mut list, mut all_sums) = (Vec::new(), vec![Sums::default(); task.slots.len()]);
    for part in restructured(task, machine.processor)? {
        let sums = sums_of(&part, machine.summation)?;
        all_sums.iter_mut().zip(&sums).for_each(|(all, own)| *all = all.followed_by(*own));
        let long_sums = Vec::from_iter(sums.iter().map(|sums| sums.widened));
        list.extend(with_helpers(part, task.slots.len(), &long_sums, (machine.threads, room))?);
    }
    Ok((list, all_sums))
}

fn restructured(task: &Task, processor: Option<Processor>) -> Result<Vec<Task>, Refusal> {
    let mut parts = Vec::new();
    if let Some(processor) = processor.filter(|_| can_restructure(task)) {
        run_passes(&mut task.clone(), Stage::Nests { processor, parts: &mut parts })?;
        parts.retain(|part| part.body.any(|stmt| stmt.op.has_effect()));
    }
    // The passes count on iterations that run in any order, and nothing is gained unless the parts' do too.
    let is_changed = parts.iter().any(|part| part.body != task.body);
    let is_better = is_changed && parts.iter().chain([task]).all(|part| sharing_of(part).is_some());
    Ok(if is_better { parts } else { vec![task.clone()] })
}

/// The task's first slots are the `operands`. `long_sums` has the components of each slot that must be summed
/// in `f64`.
fn with_helpers(
    mut task: Task,
    operands: usize,
    long_sums: &[ComponentSet],
    (threads, room): (usize, Room),
) -> Result<Vec<ListedTask>, Refusal> {
    use BufferRef::*;
    let (mut around, mut race_checks, mut widened) = Default::default();
    let stage = Stage::Helpers {
        long_sums,
        threads,
        room,
        around: &mut around,
        race_checks: &mut race_checks,
        widened: &mut widened,
    };
    run_passes(&mut task, stage)?;

    let buffer = |slot| if slot < operands { Operand(slot) } else { Temporary(slot) };
    let mut buffers: Vec<_> = (0..task.slots.len()).map(buffer).collect();
    for stamped in race_checks.iter().flat_map(|race_check| race_check.body.written()) {
        buffers[stamped.slot] = Temporary(stamped.slot);
    }
    let listed = |Helper { task, reach, demand }| ListedTask {
        task,
        buffers: buffers.clone(),
        reach,
        demand: demand.map(Temporary),
    };
    let [mut list, mut last] =
        around.map(|helpers| Vec::from_iter(helpers.into_iter().map(listed)));
    list.extend(race_checks.into_iter().map(|task| listed(task.into())));
    let mut after = Vec::new();
    for Widened { slot, copy_in, copy_back, reach } in widened {
        let (own, wide) = (Operand(slot), Temporary(slot));
        let copy = |task, buffers| ListedTask { task, buffers, reach: reach.clone(), demand: None };
        buffers[slot] = wide;
        list.push(copy(copy_in, vec![own, wide]));
        after.push(copy(copy_back, vec![wide, own]));
    }
    list.push(ListedTask { task, buffers, reach: None, demand: None });
    list.append(&mut after);
    list.append(&mut last);

    for ListedTask { task, buffers, .. } in &mut list {
        let mut kept_slots = Vec::new();
        run_passes(task, Stage::Launch { kept_slots: &mut kept_slots })?;
        *buffers = kept_slots.into_iter().map(|slot| buffers[slot]).collect();
    }
    Ok(list)
}

/// Why a listed task that was written as a parallel loop will run on one thread, if it will.
pub fn serial_cause(task: &Task) -> Option<SerialCause> {
    #[cfg(feature = "compiler")]
    if !task.domain.is_empty() {
        let mut plain = task.clone();
        run_passes(&mut plain, Stage::Plain { sharing: &mut Vec::new() }).ok()?;
        return plain.serial_cause;
    }
    task.serial_cause
}
