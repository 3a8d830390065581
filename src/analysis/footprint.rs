//! What a task does to each of its slots, as far as the keeping of old versions is concerned.

use std::ops::Range;

use crate::ir::{AccessKind, Axis, Bound, ComponentSet, Constant, Op, Stmt, Task, Type, Value};

#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    /// Some of the slot is loaded, or the domain's bounds are in it.
    pub reads: bool,
    pub writes: bool,
    /// None of its old contents are used or left: all of it is stored to, or it is a log.
    pub replaces: bool,
}

/// The footprint of each slot.
pub fn footprints(task: &Task) -> Vec<Footprint> {
    let mut footprints = vec![Footprint::default(); task.slots.len()];

    task.bound_cells().for_each(|cell| footprints[cell.slot].reads = true);
    task.body.walk(&mut |stmt| {
        let Some((component, touch)) = stmt.op.access() else { return };
        if touch == AccessKind::Load {
            footprints[component.slot].reads = true;
        } else {
            footprints[component.slot].writes = true;
        }
    });
    for (slot, footprint) in footprints.iter_mut().enumerate().filter(|(_, found)| found.writes) {
        footprint.replaces =
            !footprint.reads && (task.slots[slot].is_log || stores_everything(task, slot));
    }
    footprints
}

/// Whether a write at the top of the task's body reaches every cell of `slot`, once.
pub fn covers(task: &Task, stmt: &Stmt, slot: usize) -> bool {
    let zero = Op::Const(Constant::from_i64(Type::I32, 0));
    let is_zero =
        |index: Value| task.body.stmts.iter().any(|stmt| stmt.op == zero && stmt.result() == index);
    let mut free: Vec<_> = task.body.params.iter().zip(&task.domain).collect();
    let all_axes = stmt.indices().iter().zip(task.layout(slot).axes()).all(|(index, extent)| {
        let Range { start, end } = extent.coordinates();
        let whole = Axis { start: Bound::Const(start), end: Bound::Const(end) };
        let found = free.iter().position(|&axis| axis == (index, &whole));
        found.map(|at| free.remove(at)).is_some() || (start..end) == (0..1) && is_zero(*index)
    });
    all_axes && free.is_empty()
}

/// Whether stores are the only writes to the slot, and are sure to reach all of it.
fn stores_everything(task: &Task, slot: usize) -> bool {
    let (layout, covers) = (task.layout(slot), |stmt| covers(task, stmt, slot));
    let covered: ComponentSet = (task.body.stmts.iter())
        .filter_map(|stmt| match stmt.op {
            Op::Store(component) if component.slot == slot && covers(stmt) => Some(component.index),
            _ => None,
        })
        .collect();
    let accumulates = |stmt: &Stmt| {
        stmt.op.written().is_some_and(|c| c.slot == slot) && !matches!(stmt.op, Op::Store(_))
    };
    covered == (0..layout.types().len()).collect() && !task.body.any(accumulates)
}
