//! Makes a task of a sweep work on many directions or weights at once. Each derivative gets a last axis that
//! counts them, and so does the domain. The lanes of a processor then share the values, which stay as they
//! are. The task no longer writes values; in a forward sweep, an ordinary launch after it does.
//!
//! ```text
//! parallel i:                         parallel i, k:
//!   y[i] = sin(x[i])             =>     dy[i, k] = cos(x[i]) * dx[i, k]
//!   dy[i] = cos(x[i]) * dx[i]
//! ```

use std::sync::Arc;

use crate::{
    analysis::{Access, Accesses},
    ir::{
        Arrangement, Axis, Extent, Layout, MAX_RANK, Op, Slot, Stmt, Task, Type, Value, Values,
        rewrite,
    },
    opt::remove_dead_statements,
};

/// The layout of `width` derivatives that have this one each.
pub fn batched_layout(layout: &Layout, width: usize) -> Arc<Layout> {
    let axes = [layout.axes(), &[Extent { start: 0, len: width }]].concat();
    Layout::new(axes, layout.types().into(), layout.arrangement()).into()
}

pub fn is_derivative(slot: &Slot) -> bool {
    slot.binding.adjoint || slot.binding.dual
}

/// Says whether it could.
pub fn batch_derivatives(task: &mut Task, width: usize) -> bool {
    if !can_batch(task) {
        return false;
    }
    let (member, slots) = (Value(task.types.len() as u32), task.slots.clone());
    task.types.push(Type::I32);
    task.body.params.push(member);
    task.domain.push(Axis::over(Extent { start: 0, len: width }));
    for slot in task.slots.iter_mut().filter(|slot| is_derivative(slot)) {
        slot.layout = batched_layout(&slot.layout, width);
    }
    rewrite(task, |builder, mut stmt| match stmt.op.access() {
        Some((component, _)) if is_derivative(&slots[component.slot]) => {
            stmt.operands.insert(stmt.indices().len(), member);
            builder.push(stmt)
        }
        _ if stmt.op.written().is_some() || matches!(stmt.op, Op::Print(_)) => Values::new(),
        _ => builder.push(stmt),
    });
    remove_dead_statements(task);
    true
}

fn can_batch(task: &Task) -> bool {
    let has_room = |slot: &Slot| {
        slot.layout.axes().len() < MAX_RANK && slot.layout.arrangement() != Arrangement::Tiled
    };
    let is_ordinary = |stmt: &Stmt| match stmt.op {
        Op::Load(component) | Op::Store(component) | Op::Accumulate(component, _) => {
            !task.slots[component.slot].bookkeeping
        }
        Op::Stash(array) | Op::Recall(array) => !array.is_shared,
        Op::If | Op::Loop | Op::Custom | Op::Assert(_) | Op::Print(_) => true,
        ref op => op.is_arithmetic(),
    };
    let accesses = Accesses::of(task);
    let reads_own_write = |group: &[Access]| {
        let sees = |write: &Access, load: &Access| {
            write.can_precede(load) && accesses.can_coincide(write, load)
        };
        let mut writes = group.iter().filter(|access| access.writes());
        !is_derivative(&task.slots[group[0].component.slot])
            && writes.any(|write| group.iter().any(|load| !load.writes() && sees(write, load)))
    };
    task.domain.len() < MAX_RANK
        && task.slots.iter().filter(|slot| is_derivative(slot)).all(has_room)
        && !task.body.any(|stmt| !is_ordinary(stmt))
        && !accesses.groups().any(reads_own_write)
}
