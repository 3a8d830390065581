//! Restructures nests of loops to suit a processor. One task may become several, with temporaries.
//!
//! These passes change the order of the terms in a sum. An adjoint takes the results of such a sum from the
//! log (`ad::log`), so it still sees the values that the forward task saw.

mod coarsen;
mod gather;
mod gather_stencil;
mod hoist;
mod jam;
mod panels;
mod speculate;
mod split;
mod transpose;
mod unroll;

pub use self::{
    coarsen::coarsen_threads,
    gather::gather_adds,
    gather_stencil::{gather_stencil, separate_for_gather},
    hoist::hoist_loads,
    jam::unroll_and_jam,
    panels::{lead_with_long_axis, pack_panels},
    speculate::speculate_interior,
    split::{split_gather, split_nests},
    transpose::transpose_operands,
    unroll::{may_unroll_sums, unroll_short_loops},
};
use crate::ir::{Layout, Op, Slot, Stmt, Task};

/// Whether a task has nothing that ties its helpers, or its rounding, to its being one task.
pub fn can_restructure(task: &Task) -> bool {
    let rounds =
        |stmt: &Stmt| matches!(stmt.op, Op::Accumulate(to, _) if task.format(to).is_some());
    can_regroup_iterations(task) && !task.body.any(rounds)
}

/// Whether the iterations of a task can be shared among threads in another way, each of them as a whole.
pub fn can_regroup_iterations(task: &Task) -> bool {
    let is_tied = |slot: &Slot| {
        slot.bookkeeping || slot.layout.packing().is_some_and(|packing| packing.rows.is_some())
    };
    !task.body.any(|stmt| {
        matches!(stmt.op, Op::FetchAdd(_) | Op::Share(..))
            || stmt.op.needs_workgroup()
            || stmt.op.written().is_some_and(|to| is_tied(&task.slots[to.slot]))
    })
}

/// What the shape of a task should suit.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "each back end is one of them")]
pub enum Processor {
    Cpu {
        vector_registers: usize,
    },
    /// With `sums_lanes`, the lanes that add to one element make one term together, in any branch or loop.
    Gpu {
        sums_lanes: bool,
    },
}

/// The slots of a task, and after them the temporaries of all the tasks that it becomes.
pub struct Temporaries(Task);

impl Temporaries {
    pub fn after(task: &Task) -> Self {
        Self(Task { slots: task.slots.clone(), ..Task::default() })
    }

    fn add(&mut self, layout: Layout, holds_adjoints: bool) -> usize {
        let slot = self.0.add_slot(layout.into());
        self.0.slots[slot].binding.adjoint = holds_adjoints;
        slot
    }

    /// A task with no domain and no body yet, to take over some of the work of `task`.
    fn empty_part_of(&self, task: &Task) -> Task {
        let (slots, keeps_sum_order) = (self.slots_for(task), task.keeps_sum_order);
        Task { slots, keeps_sum_order, ..Task::default() }
    }

    /// Those of the task, and the temporaries that it does not have yet.
    pub fn slots_for(&self, task: &Task) -> Vec<Slot> {
        [&task.slots, &self.0.slots[task.slots.len()..]].concat()
    }
}
