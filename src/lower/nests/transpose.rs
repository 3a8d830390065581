//! Copies a field that a long nest reads many times, and across its rows, so that adjacent lanes find adjacent
//! elements.
//!
//! ```text
//! parallel i, k:                       parallel j, k: t[j, k] = w[k, j]
//!   loop j: + g[i, j] * w[k, j]   =>   parallel i, k: loop j: + g[i, j] * t[j, k]
//! ```

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Processor, Temporaries};
use crate::{
    analysis::Nests,
    ir::{Arrangement, Axis, Builder, Component, Layout, Op, Stmt, Task, Type, Values, rewrite},
};

/// A copy pays if each of its elements is loaded this often, and its rows fill some lanes.
const LEAST_REUSE: usize = 8;
const LEAST_ROW: usize = 8;

/// Gives the tasks that must run before `task`.
pub fn transpose_operands(
    task: &mut Task,
    processor: Processor,
    new: &mut Temporaries,
) -> Vec<Task> {
    let Some(nests) = Nests::of(task) else { return Vec::new() };
    let (written, mut axes) = (task.body.written(), FxHashMap::default());
    // A GPU transposes the operands of a contraction as it stages them.
    let is_staged =
        |nest: &_| matches!(processor, Processor::Gpu { .. }) && nests.contraction(nest).is_some();
    for nest in nests.reduction_nests().filter(|nest| !is_staged(nest)) {
        let loads = nests.size(nests.domain() | nest.loops);
        nest.innermost.walk(&mut |stmt| match stmt.op {
            Op::Load(from)
                if !written.contains(&from)
                    && task.format(from).is_none()
                    && task.layout(from.slot).cells() <= loads / LEAST_REUSE =>
            {
                axes.extend(axis_of_lanes(&nests, stmt).map(|axis| (stmt.result(), axis)));
            }
            _ => {}
        });
    }
    if axes.is_empty() {
        return Vec::new();
    }

    let (slots, mut copies) = (task.slots.clone(), BTreeMap::new());
    rewrite(task, |b, mut stmt| {
        if let Op::Load(from) = &mut stmt.op
            && let Some(&axis) = axes.get(&stmt.results[0])
        {
            let (to, _) = *copies.entry((*from, axis)).or_insert_with(|| {
                let mut extents = slots[from.slot].layout.axes().to_vec();
                extents[axis..].rotate_left(1);
                let layout = Layout::new(extents, vec![b.ty(stmt.results[0])], Arrangement::Planar);
                (
                    Component { slot: new.add(layout, slots[from.slot].binding.adjoint), index: 0 },
                    stmt.source,
                )
            });
            *from = to;
            stmt.operands[axis..].rotate_left(1);
        }
        b.push(stmt)
    });
    task.slots = new.slots_for(task);
    let copy = |((from, axis), (to, source)): ((Component, usize), (Component, _))| {
        let domain = Vec::from_iter(task.layout(to.slot).axes().iter().copied().map(Axis::over));
        let mut b = Builder::new(Vec::new());
        b.source = source;
        let indices = Values::from_iter(domain.iter().map(|_| b.fresh(Type::I32)));
        let mut original = indices.clone();
        original[axis..].rotate_right(1);
        let value = b.load(from, &original, task.component_type(from));
        b.write(Op::Store(to), &indices, value);
        let mut copy = Task { domain, slots: task.slots.clone(), ..Task::default() };
        b.finish(&mut copy, indices);
        copy
    };
    copies.into_iter().map(copy).collect()
}

/// The axis of its field along which a load moves with the lanes, unless that is the last already.
fn axis_of_lanes(nests: &Nests, load: &Stmt) -> Option<usize> {
    let lanes = nests.members(nests.domain()).next_back()?;
    let moves = |k: &usize| nests.dependence(&[load.operands[*k]]) >> lanes & 1 == 1;
    let [axis] = (0..load.operands.len()).filter(moves).collect::<Vec<_>>()[..] else {
        return None;
    };
    let step = nests.task.layout(load.op.access()?.0.slot).cells_per_step(axis);
    // A failed check would name an axis of the copy. An adjoint repeats loads that have passed theirs.
    let cannot_fail = nests.is_in_bounds(load) || nests.is_adjoint();
    let pays = step > 1 && nests.stride(load, lanes) == step && nests.size(1 << lanes) >= LEAST_ROW;
    (pays && cannot_fail).then_some(axis)
}
