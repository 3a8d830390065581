//! A task becomes a list of tasks with temporaries. That is the one way in which helpers attach to a launch.
//!
//! A temporary is a buffer that lives for one run of the list, and starts with arbitrary contents. Race
//! checks stamp their iterations into one, and a long sum is made in another. Each slot that a pass adds
//! to the task here is a temporary too, of any layout.

use super::pipeline::{Stage, run_passes};
use crate::{
    ir::{ComponentSet, Refusal, Task},
    lower::{Reach, Widened},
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
}

/// `long_sums` has the components of each slot that must be summed in `f64`.
pub fn compile_program(
    mut task: Task,
    long_sums: &[ComponentSet],
) -> Result<Vec<ListedTask>, Refusal> {
    use BufferRef::*;
    let (mut race_checks, mut widened) = Default::default();
    let operands = task.slots.len();
    let stage = Stage::Helpers { long_sums, race_checks: &mut race_checks, widened: &mut widened };
    run_passes(&mut task, stage)?;

    let buffer = |slot| if slot < operands { Operand(slot) } else { Temporary(slot) };
    let mut buffers: Vec<_> = (0..task.slots.len()).map(buffer).collect();
    for stamped in race_checks.iter().flat_map(|race_check| race_check.body.written()) {
        buffers[stamped.slot] = Temporary(stamped.slot);
    }
    let check = |task| ListedTask { task, buffers: buffers.clone(), reach: None };
    let (mut list, mut after) = (Vec::from_iter(race_checks.into_iter().map(check)), Vec::new());
    for Widened { slot, copy_in, copy_back, reach } in widened {
        let (own, wide) = (Operand(slot), Temporary(slot));
        buffers[slot] = wide;
        list.push(ListedTask { task: copy_in, buffers: vec![own, wide], reach: reach.clone() });
        after.push(ListedTask { task: copy_back, buffers: vec![wide, own], reach });
    }
    list.push(ListedTask { task, buffers, reach: None });
    list.append(&mut after);

    for ListedTask { task, buffers, .. } in &mut list {
        let mut kept_slots = Vec::new();
        run_passes(task, Stage::Launch { kept_slots: &mut kept_slots })?;
        *buffers = kept_slots.into_iter().map(|slot| buffers[slot]).collect();
    }
    Ok(list)
}
