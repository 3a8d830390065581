//! What a task does to each of its slots, as far as the keeping of old versions is concerned.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{AccessKind, Axis, Bound, ComponentSet, Op, Stmt, Task, Value};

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
    let constant = |index: Value| constants(task).find(|&(value, _)| value == index).map(|c| c.1);
    slice_of(task, stmt, slot, constant).is_some_and(|slice| slices_like(task, slot, &slice) == 1)
}

/// For each axis of a slot, a fixed coordinate, or `None` for all of them.
type Slice = Vec<Option<i32>>;

fn constants(task: &Task) -> impl Iterator<Item = (Value, i64)> {
    task.body.stmts.iter().filter_map(|stmt| match stmt.op {
        Op::Const(constant) if constant.ty.is_integer() => Some((stmt.result(), constant.to_i64())),
        _ => None,
    })
}

/// The slice of which a write at the top of the task's body reaches every cell once, if there is one.
fn slice_of(
    task: &Task,
    stmt: &Stmt,
    slot: usize,
    constant: impl Fn(Value) -> Option<i64>,
) -> Option<Slice> {
    let mut free: Vec<_> = task.body.params.iter().zip(&task.domain).collect();
    let axes = stmt.indices().iter().zip(task.layout(slot).axes()).map(|(index, extent)| {
        let Range { start, end } = extent.coordinates();
        let whole = Axis { start: Bound::Const(start), end: Bound::Const(end) };
        if let Some(at) = free.iter().position(|&axis| axis == (index, &whole)) {
            free.remove(at);
            return Some(None);
        }
        let fixed = i32::try_from(constant(*index)?).ok()?;
        (start..end).contains(&fixed).then_some(Some(fixed))
    });
    axes.collect::<Option<Slice>>().filter(|_| free.is_empty())
}

/// How many slices with the same fixed axes make up the slot.
fn slices_like(task: &Task, slot: usize, slice: &Slice) -> usize {
    let fixed = task.layout(slot).axes().iter().zip(slice).filter(|(_, at)| at.is_some());
    fixed.map(|(extent, _)| extent.len).product()
}

/// Whether stores are the only writes to the slot, and are sure to reach all of it. They may take a slice
/// each, as those of an unrolled loop do.
fn stores_everything(task: &Task, slot: usize) -> bool {
    let constants = FxHashMap::from_iter(constants(task));
    let mut stored = FxHashMap::<_, FxHashSet<Slice>>::default();
    let mut covered = ComponentSet::EMPTY;
    for stmt in &task.body.stmts {
        if let Op::Store(component) = stmt.op
            && component.slot == slot
            && let Some(slice) = slice_of(task, stmt, slot, |index| constants.get(&index).copied())
        {
            let (wanted, fixed) =
                (slices_like(task, slot, &slice), slice.iter().map(Option::is_some));
            let slices = stored.entry((component.index, Vec::from_iter(fixed))).or_default();
            if slices.insert(slice) && slices.len() == wanted {
                covered.insert(component.index);
            }
        }
    }
    let accumulates = |stmt: &Stmt| {
        stmt.op.written().is_some_and(|c| c.slot == slot) && !matches!(stmt.op, Op::Store(_))
    };
    covered == (0..task.layout(slot).types().len()).collect() && !task.body.any(accumulates)
}
