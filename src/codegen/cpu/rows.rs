//! Finds how a task's accesses to each slot follow the *rows* of its domain: the indices along the axis
//! that threads share out.

use crate::{
    analysis::Offsets,
    ir::{AccessKind, Stmt, Task},
};

/// Row `i` of the domain reaches the coordinates from `i + offsets[0]` to `i + offsets[1]` of an axis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RowWindow {
    pub axis: usize,
    pub offsets: [i32; 2],
}

#[derive(Clone, Copy)]
pub struct SlotRows {
    pub slot: usize,
    pub writes: bool,
    /// `None` if any row can reach any cell.
    pub window: Option<RowWindow>,
}

impl SlotRows {
    /// The bytes of the slot that lie in one row, if they follow the rows.
    pub fn bytes(&self, task: &Task) -> Option<usize> {
        let layout = task.layout(self.slot);
        layout.bytes().checked_div(layout.axes()[self.window?.axis].len)
    }
}

/// The first axis that is long enough for `threads` threads to get even shares, if any is.
pub fn long_axis(task: &Task, lanes: usize, threads: usize) -> Option<usize> {
    task.domain.iter().enumerate().position(|(axis, ends)| {
        let Some(len) = ends.known_len() else { return axis == 0 };
        // Short pieces of the last axis would share their cache lines.
        let least = if axis + 1 == task.domain.len() { 32 * lanes } else { 4 };
        len >= least * threads || axis == 0 && len.is_multiple_of(threads)
    })
}

/// One entry for each slot that the given accesses of the task go to.
pub fn rows_of<'a>(
    task: &Task,
    divided: usize,
    accesses: impl Iterator<Item = &'a Stmt>,
) -> Vec<SlotRows> {
    let (offsets, mut all) = (Offsets::of(task), vec![None::<SlotRows>; task.slots.len()]);
    for (stmt, (component, touch)) in accesses.filter_map(|stmt| Some((stmt, stmt.op.access()?))) {
        let window = stmt.indices().iter().enumerate().find_map(|(axis, &index)| {
            let (base, offset) = offsets.split(index);
            (task.body.params.get(divided) == Some(&base))
                .then_some(RowWindow { axis, offsets: [offset; 2] })
        });
        let slot = component.slot;
        let rows = all[slot].get_or_insert(SlotRows { slot, writes: false, window });
        rows.writes |= touch != AccessKind::Load;
        rows.window = rows.window.zip(window).filter(|(a, b)| a.axis == b.axis).map(|(a, b)| {
            let offsets = [a.offsets[0].min(b.offsets[0]), a.offsets[1].max(b.offsets[1])];
            RowWindow { offsets, ..a }
        });
    }
    all.into_iter().flatten().collect()
}
