//! What a task does to each of its slots, as far as the keeping of old versions is concerned.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Axis, Bound, ComponentSet, Constant, Op, Stmt, Task, Touch, Type, Value, eval};

#[derive(Clone, Debug, Default)]
pub struct Footprint {
    /// Some of the slot is loaded, or the domain's bounds are in it.
    pub reads: bool,
    pub writes: bool,
    /// All of the slot is stored to, and none of its old contents are used.
    pub replaces: bool,
    /// Present if the arguments alone decide which rows of the first axis are written.
    pub rows: Option<Rows>,
}

/// The footprint of each slot.
pub fn footprints(task: &Task) -> Vec<Footprint> {
    let mut footprints = vec![Footprint::default(); task.slots.len()];
    let mut written_rows = vec![Vec::new(); task.slots.len()];
    task.bound_cells().for_each(|cell| footprints[cell.slot].reads = true);
    task.body.walk(&mut |stmt| {
        let Some((component, touch)) = stmt.op.access() else { return };
        if touch == Touch::Load {
            footprints[component.slot].reads = true;
        } else {
            footprints[component.slot].writes = true;
            written_rows[component.slot].extend(stmt.indices().first());
        }
    });
    for (slot, footprint) in footprints.iter_mut().enumerate().filter(|(_, found)| found.writes) {
        footprint.replaces = !footprint.reads && stores_everything(task, slot);
        footprint.rows = Rows::of(task, &written_rows[slot]);
    }
    footprints
}

/// Whether stores are the only writes to the slot, and are sure to reach all of it.
fn stores_everything(task: &Task, slot: usize) -> bool {
    let layout = task.layout(slot);
    let zeros: Vec<Value> = (task.body.stmts.iter())
        .filter(|stmt| stmt.op == Op::Const(Constant::from_i64(Type::I32, 0)))
        .map(Stmt::result)
        .collect();
    let covers = |stmt: &Stmt| {
        let mut free: Vec<_> = task.body.params.iter().zip(&task.domain).collect();
        let all_axes = stmt.indices().iter().zip(layout.axes()).all(|(index, extent)| {
            let Range { start, end } = extent.coordinates();
            let whole = Axis { start: Bound::Const(start), end: Bound::Const(end) };
            let found = free.iter().position(|&axis| axis == (index, &whole));
            found.map(|at| free.remove(at)).is_some()
                || (start..end) == (0..1) && zeros.contains(index)
        });
        all_axes && free.is_empty()
    };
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

/// The arithmetic that leads from the arguments to the rows.
#[derive(Clone, Debug)]
pub struct Rows {
    steps: Vec<(Stmt, Type)>,
    rows: Vec<Value>,
}

impl Rows {
    fn of(task: &Task, rows: &[Value]) -> Option<Self> {
        let mut stmts = Vec::new();
        task.body.walk(&mut |stmt| stmts.push(stmt));
        let mut wanted: FxHashSet<Value> = rows.iter().copied().collect();
        let mut steps = Vec::new();
        for stmt in stmts.into_iter().rev().filter(|stmt| stmt.op.is_arithmetic()) {
            if wanted.remove(&stmt.result()) {
                wanted.extend(stmt.operands.iter().copied());
                steps.insert(0, (stmt.clone(), task.ty(stmt.result())));
            }
        }
        (wanted.is_empty() && !rows.is_empty()).then(|| Self { steps, rows: rows.to_vec() })
    }

    /// The first and the last row written; `None` if finding them divides by zero.
    pub fn evaluate(&self, arguments: &[u64]) -> Option<[i64; 2]> {
        let mut values = FxHashMap::<Value, Constant>::default();
        for (stmt, ty) in &self.steps {
            let operands: Vec<_> = stmt.operands.iter().map(|operand| values[operand]).collect();
            let value = match stmt.op {
                Op::Argument(index) => Constant { ty: *ty, bits: arguments[index] },
                _ => eval::evaluate(&stmt.op, &operands, *ty)?,
            };
            values.insert(stmt.result(), value);
        }
        let rows = self.rows.iter().map(|row| values[row].to_i64());
        Some([rows.clone().min()?, rows.max()?])
    }
}
