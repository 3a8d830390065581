//! Finds how a task's accesses to each slot follow the rows of its domain, which threads share out.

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

/// One entry for each slot that the given accesses of the task go to.
pub fn rows_of<'a>(task: &Task, accesses: impl Iterator<Item = &'a Stmt>) -> Vec<SlotRows> {
    let (offsets, mut all) = (Offsets::of(task), vec![None::<SlotRows>; task.slots.len()]);
    for (stmt, (component, touch)) in accesses.filter_map(|stmt| Some((stmt, stmt.op.access()?))) {
        let window = stmt.indices().iter().enumerate().find_map(|(axis, &index)| {
            let (base, offset) = offsets.split(index);
            (task.body.params.first() == Some(&base))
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
