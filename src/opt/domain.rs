//! Gives a task's domain the axes of the fields that it indexes. Later passes then see a stencil or a product
//! of matrices however its loops were written. The iterations keep their row-major order, if anything can tell it.
//!
//! ```text
//! parallel p in 0..6400: y[p / 80, p % 80] = ..         =>   parallel i in 0..80, j in 0..80: y[i, j] = ..
//! parallel i: loop k in 0..78: y[i, k + 1] = ..         =>   parallel i, j in 1..79: y[i, j] = ..
//! parallel j, i: y[i, j] = ..                           =>   parallel i, j: y[i, j] = ..
//! ```

use rustc_hash::FxHashMap;

use super::clean_up;
use crate::{
    analysis::{Accesses, Nests, Offsets, ProvedIndices, Ranges},
    ir::{
        Axis, Binary, Bound, Builder, ComponentSet, Copier, Extent, MAX_RANK, Op, Stmt, Task, Type,
        Value, ValueMap, Values, prepend,
    },
};

/// A shorter last axis would leave lanes idle.
const LEAST_ROW: usize = 32;
/// The passes that restructure nests add axes of their own.
const MOST_AXES: usize = MAX_RANK - 3;

/// Splits each axis whose index is divided by a constant to give the indices of a field.
pub fn delinearise(task: &mut Task) {
    if task.body.any(|stmt| stmt.op.needs_workgroup() || matches!(stmt.op, Op::Structure(..))) {
        return;
    }
    while task.domain.len() < MOST_AXES
        && let Some((axis, row)) = (0..task.domain.len()).find_map(|k| Some((k, row_of(task, k)?)))
    {
        let (flat, len) = (task.body.params[axis], task.domain[axis].known_len().unwrap_or(0));
        let axes = [len / row, row].map(|len| Axis::over(Extent { start: 0, len }));
        let mut indices = Values::new();
        prepend(task, |b| {
            indices.extend([b.fresh(Type::I32), b.fresh(Type::I32)]);
            let first = b.binary_with(Binary::Mul, indices[0], row as f64);
            let (add, result) = (Op::Binary(Binary::Add), Values::from_slice(&[flat]));
            b.nest(add, &[first, indices[1]], Vec::new(), result);
        });
        task.domain.splice(axis..=axis, axes);
        task.body.params.remove(axis);
        task.body.params.insert_many(axis, indices);
        clean_up(task);
    }
}

/// The greatest number by which an index of the domain is divided on its way into an access, if that cuts its axis
/// into whole rows.
fn row_of(task: &Task, axis: usize) -> Option<usize> {
    let (flat, len) = (task.body.params[axis], task.domain[axis].known_len()?);
    let divides = |stmt: &Stmt| {
        matches!(stmt.op, Op::Binary(Binary::Div | Binary::Rem | Binary::Shr | Binary::And))
            && stmt.operands[0] == flat
    };
    if task.domain[axis].start != Bound::Const(0) || !task.body.any(divides) {
        return None;
    }
    let (ranges, offsets) = (Ranges::of(task), Offsets::of(task));
    let divisor = |stmt: &Stmt| {
        let by = usize::try_from(ranges.get(stmt.operands[1]).single()?).ok()?;
        let row = match stmt.op {
            Op::Binary(Binary::Shr) => 1 << (by & 31),
            Op::Binary(Binary::And) => Some(by + 1).filter(|row| row.is_power_of_two())?,
            _ => by,
        };
        ((LEAST_ROW..len).contains(&row) && len.is_multiple_of(row)).then_some(row)
    };
    let (mut rows, mut longest, mut writes_flat) = (FxHashMap::default(), None, false);
    task.body.walk(&mut |stmt| {
        let row_in =
            |values: &[Value]| values.iter().filter_map(|own| rows.get(own).copied()).max();
        if stmt.op.access().is_some() {
            longest = longest.max(row_in(stmt.indices()));
            let is_flat = |&index: &Value| offsets.split(index).0 == flat;
            writes_flat |= stmt.op.written().is_some() && stmt.indices().iter().any(is_flat);
        } else if stmt.op.is_arithmetic() && task.ty(stmt.result()) == Type::I32 {
            let row = if divides(stmt) { divisor(stmt) } else { row_in(&stmt.operands) };
            rows.extend(row.map(|row| (stmt.result(), row)));
        }
    });
    // A write at the whole index lets a tape keep the old buffer with no copy. Only a loop outweighs that.
    longest.filter(|_| !writes_flat || task.body.any(|stmt| stmt.op == Op::Loop))
}

/// Makes axes of the loops that a task ends with, if their passes write along rows and are independent.
pub fn collapse_loops(task: &mut Task) {
    let mut loops = Vec::new();
    let mut block = &task.body;
    while let Some((last, prologue)) = block.stmts.split_last()
        && last.op == Op::Loop
        && last.results.is_empty()
        && prologue.iter().all(|stmt| stmt.op.is_arithmetic() || matches!(stmt.op, Op::Load(_)))
        && prologue.iter().filter(|stmt| !is_constant(stmt)).count() <= last.blocks[0].size()
        && (1..MOST_AXES).contains(&(task.domain.len() + loops.len()))
    {
        loops.push(last);
        block = &last.blocks[0];
    }
    let is_plain = |stmt: &Stmt| match stmt.op {
        // A compact sum is rounded once if iterations share it, and else after each term.
        Op::Accumulate(to, _) if task.format(to).is_some() => false,
        // What a slot vouches for holds between iterations, and not between passes.
        Op::Store(to) | Op::Accumulate(to, _) => {
            task.slots[to.slot].sole_stores == ComponentSet::EMPTY
        }
        Op::Load(_) | Op::If | Op::Loop | Op::Custom | Op::Call(_) | Op::Assert(_) => true,
        ref op => op.is_arithmetic(),
    };
    if task.domain.is_empty() || loops.is_empty() || task.body.any(|stmt| !is_plain(stmt)) {
        return;
    }
    let Some(nests) = Nests::of(task) else { return };
    if let Some(whole) =
        (1..=loops.len()).rev().find_map(|depth| collapsed(&nests, &loops[..depth]))
    {
        *task = whole;
    }
}

fn is_constant(stmt: &Stmt) -> bool {
    matches!(stmt.op, Op::Const(_))
}

fn collapsed(nests: &Nests, loops: &[&Stmt]) -> Option<Task> {
    let axes = loops.iter().map(|stmt| Some(nests.axes[nests.axis_of_loop(stmt)?]));
    let (task, axes) = (nests.task, axes.collect::<Option<Vec<_>>>()?);
    let (offsets, accesses) = (Offsets::of(task), &nests.accesses);
    let mut writes =
        accesses.groups().flatten().filter(|own| own.writes() && !accesses.is_fixed(own));
    let along_rows = |indices: &[Value]| {
        let place = offsets.place(&indices[indices.len().checked_sub(axes.len())?..]);
        place.bases.iter().eq(axes.iter().map(|axis| &axis.index)).then_some(place.offsets)
    };
    let starts = along_rows(&writes.next()?.indices)?;
    let last = axes.last()?.extent.len;
    if last < LEAST_ROW || !writes.all(|write| along_rows(&write.indices).is_some()) {
        return None;
    }

    let (mut whole, mut b) = (task.clone(), Builder::new(task.types.clone()));
    let (mut indices, mut map) = (task.body.params.clone(), ValueMap::default());
    for (axis, start) in axes.iter().zip(starts) {
        let index = b.fresh(Type::I32);
        map.bind(&[axis.index], &[b.binary_with(Binary::Add, index, -start)]);
        indices.push(index);
        start.checked_add(axis.extent.len as i32)?;
        whole.domain.push(Axis::over(Extent { start, ..axis.extent }));
    }
    let edit = |c: &mut Copier, stmt: &Stmt| {
        if loops.iter().any(|&own| std::ptr::eq(own, stmt)) {
            c.flatten(stmt)
        } else {
            c.copy(stmt)
        }
    };
    Copier::new(&mut b, map, &edit).statements(&task.body);
    b.finish(&mut whole, indices);
    clean_up(&mut whole);
    let has_races = Accesses::of(&whole).possible_races().next().is_some();
    (!has_races).then_some(whole)
}

/// Puts the axes of the domain in the order of the first write's indices, if more accesses then go along rows.
pub fn interchange_axes(task: &mut Task) {
    if task.domain.len() < 2 {
        return;
    }
    let (offsets, params, mut accesses) = (Offsets::of(task), &task.body.params, Vec::new());
    task.body.walk(&mut |stmt| accesses.extend(stmt.op.access().map(|_| stmt)));
    let axis_of = |index: &Value| params.iter().position(|&own| own == offsets.split(*index).0);
    let order_of = |write: &&Stmt| {
        let order = Vec::from_iter(write.indices().iter().filter_map(axis_of));
        let has_all =
            order.len() == params.len() && (0..params.len()).all(|axis| order.contains(&axis));
        (write.op.written().is_some() && has_all).then_some(order)
    };
    let Some(order) = accesses.iter().find_map(order_of).filter(|order| !order.is_sorted()) else {
        return;
    };
    let along = |axis| {
        accesses.iter().filter(|own| own.indices().last().and_then(axis_of) == Some(axis)).count()
    };
    let (old, new) = (order.len() - 1, order[order.len() - 1]);
    let has_row = task.domain[new].known_len().is_none_or(|len| len >= LEAST_ROW);
    if has_row && along(new) > along(old) && !can_tell_order(task) {
        task.body.params = order.iter().map(|&axis| params[axis]).collect();
        task.domain = order.iter().map(|&axis| task.domain[axis]).collect();
    }
}

/// Counters and prints follow the order of the iterations, and the first iteration to fail is the one reported.
fn can_tell_order(task: &Task) -> bool {
    let (accesses, proved) = (Accesses::of(task), ProvedIndices::of(task));
    let can_tell = |stmt: &Stmt| match stmt.op {
        Op::Load(of) | Op::Store(of) | Op::Accumulate(of, _) => {
            let mut indices = stmt.indices().iter().zip(task.layout(of.slot).axes());
            !indices.all(|(&index, &extent)| proved.is_within(index, extent))
        }
        Op::If | Op::Loop | Op::Custom | Op::Call(_) => false,
        ref op => !op.is_arithmetic() && !op.refuses_derivative(),
    };
    task.body.any(can_tell) || accesses.possible_races().next().is_some()
}
