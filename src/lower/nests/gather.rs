//! Turns adds that many iterations or passes make to one element into a sum in a loop, by interchanging the
//! loops around them. The axes that the element depends on become the domain of a new task, and the others
//! its inner loops. So the adjoint of a matrix product becomes two matrix products.
//!
//! ```text
//! parallel i, j:                   parallel i, j: t[i, j] = dy[i, j] * f(z[i, j])
//!   g = dy[i, j] * f(z[i, j])      parallel i, k: da[i, k] += sum over j of t[i, j] * w[k, j]
//!   loop k:                   =>   parallel k, j: dw[k, j] += sum over i of t[i, j] * a[i, k]
//!     da[i, k] += g * w[k, j]
//!     dw[k, j] += g * a[i, k]
//! ```
//!
//! An index that is the sum of two axes, as in a convolution, takes the place of the longer of them. So
//! does one that also wraps around.
//!
//! ```text
//! parallel y: loop k: dx[y + k] += f(y, k)   =>   parallel t: dx[t] += sum over k of f(t - k, k), if t - k is a y
//! ```

use std::{cmp::Reverse, collections::BTreeMap, ptr};

use rustc_hash::FxHashSet;

use super::{Processor, Temporaries};
use crate::{
    analysis::{AxisSet, LEAST_NEST_WORK, Nests, Offsets, Placed, Slice},
    ir::{
        Arrangement, Axis, Binary, Builder, Component, ComponentSet, Copier, Extent, Layout,
        MAX_RANK, Op, Reduction, Stmt, Task, Value, ValueMap, Values,
    },
    opt::{clean_up, remove_variables},
};

/// Fewer terms for an element are not worth a loop.
const LEAST_TERMS: usize = 8;
/// On a GPU, this many are worth a temporary that holds them all.
const CROWDED: usize = 256;
/// The statements that may be computed a second time to spare one shared add, and one atomic on a GPU.
const COST_OF_ADD: usize = 16;
const COST_OF_ATOMIC: usize = 128;

/// Gives the tasks that must run after what is left of `task`.
pub fn gather_adds(task: &mut Task, processor: Processor, new: &mut Temporaries) -> Vec<Task> {
    let Some(nests) = Nests::of_any(task) else { return Vec::new() };
    let groups = choose_groups(&nests, processor);
    if groups.is_empty() {
        return Vec::new();
    }
    let mut handed_over = BTreeMap::new();
    let extents = Vec::from_iter(nests.members(nests.domain()).map(|axis| nests.axes[axis].extent));
    for &value in groups.iter().flat_map(|group| &group.slice.cut) {
        handed_over.entry(value).or_insert_with(|| {
            let layout = Layout::new(extents.clone(), vec![task.ty(value)], Arrangement::Planar);
            Component {
                slot: new.add(layout, nests.loads_from(value, |binding| binding.adjoint)),
                index: 0,
            }
        });
    }
    let base = new.empty_part_of(task);
    let gatherer = Gatherer { nests: &nests, base, handed_over };
    let gathers = groups.iter().map(|group| gatherer.gather(group)).collect();
    *task = gatherer.remainder(&groups);
    gathers
}

/// The index `sum = long + factor * short + offset`, where `long` and `short` are axes.
#[derive(Clone, Copy, PartialEq)]
struct Shift {
    sum: Value,
    long: usize,
    short: usize,
    factor: i32,
    offset: i32,
    /// If present, `sum` is the remainder by this.
    period: Option<i32>,
    /// The values of `sum`.
    extent: Extent,
}

/// The loops of a new task.
#[derive(Clone, PartialEq)]
struct Interchange {
    outer: AxisSet,
    inner: AxisSet,
    shifts: Vec<Shift>,
    /// A branch around the adds changes with the inner loops. Their sums are then added outside all branches.
    is_unguarded: bool,
}

/// The adds that go to one new task.
struct Group<'n, 'a> {
    loops: Interchange,
    adds: Vec<&'n Placed<'a>>,
    /// Asserts and other adds that move along as they are, so that the loops which they stood in can go.
    companions: Vec<&'n Placed<'a>>,
    /// It is cut at the values that the first task hands over.
    slice: Slice<'a>,
}

fn choose_groups<'n, 'a>(nests: &'n Nests<'a>, processor: Processor) -> Vec<Group<'n, 'a>> {
    let (offsets, mut groups) = (Offsets::of(nests.task), Vec::<Group>::new());
    for add in &nests.placed {
        let Some(loops) = interchange_for(nests, &offsets, add) else { continue };
        match groups.iter_mut().find(|group| group.loops == loops) {
            Some(group) => group.adds.push(add),
            None => groups.push(Group {
                loops,
                adds: vec![add],
                companions: Vec::new(),
                slice: Slice::default(),
            }),
        }
    }
    let writes = nests.accesses.groups().flatten().filter(|access| access.writes()).count();
    let takes_all = writes == groups.iter().map(|group| group.adds.len()).sum();
    let largest_field = nests.task.slots.iter().map(|slot| slot.layout.cells()).max().unwrap_or(0);
    let is_gpu = matches!(processor, Processor::Gpu { .. });
    groups.retain_mut(|group| {
        let in_loops = group.adds[0].loops;
        let recomputes_all = takes_all && in_loops == 0;
        let Some(slice) = slice_of(nests, &group.adds, recomputes_all) else { return false };
        let is_crowded = is_gpu && nests.size(group.loops.inner) >= CROWDED;
        let is_summed = is_summed_by_lanes(nests, processor, group.adds[0]);
        let pays = slice.size()
            <= if is_gpu && !is_summed { COST_OF_ATOMIC } else { COST_OF_ADD } * group.adds.len()
            && (in_loops != 0 || takes_all || is_crowded)
            && (slice.cut.is_empty() || nests.size(nests.domain()) <= 4 * largest_field);
        group.slice = slice;
        pays
    });

    let gathered = Vec::from_iter(groups.iter().flat_map(|group| group.adds.clone()));
    let mut others = Vec::from_iter(
        nests
            .placed
            .iter()
            .filter(|placed| position(gathered.iter().copied(), placed.stmt).is_none()),
    );
    // A shift leaves out the passes whose index is outside the field, and a companion must run in all.
    for group in groups.iter_mut().filter(|group| group.loops.shifts.is_empty()) {
        let in_loops = group.adds[0].loops;
        let recomputes_all = takes_all && in_loops == 0;
        let can_move = |other: &mut &Placed| {
            let is_wanted = match other.stmt.op {
                Op::Assert(_) => in_loops != 0 || takes_all,
                Op::Accumulate(_, Reduction::Add) => {
                    group.loops.outer == nests.domain()
                        && is_summed_by_lanes(nests, processor, other)
                        && nests.can_wait(other)
                }
                _ => false,
            };
            is_wanted
                && other.loops == in_loops
                && slice_of(nests, &[other], recomputes_all).is_some()
        };
        group.companions = others.extract_if(.., can_move).collect();
        let moved = [&group.adds[..], &group.companions].concat();
        group.slice = slice_of(nests, &moved, recomputes_all).expect("each of them has a slice");
    }
    groups
}

/// Whether all lanes make the add together, to one element, on a processor for which that is cheap.
fn is_summed_by_lanes(nests: &Nests, processor: Processor, add: &Placed) -> bool {
    processor == Processor::Gpu { sums_lanes: true } && nests.is_uniform(add)
}

/// `None` unless the statement is an add that gets many terms for each element, and can be moved.
fn interchange_for(nests: &Nests, offsets: &Offsets, add: &Placed) -> Option<Interchange> {
    let (all, stmt) = (nests.domain() | add.loops, add.stmt);
    let Op::Accumulate(to, Reduction::Add) = stmt.op else { return None };
    if nests.size(all) < LEAST_NEST_WORK {
        return None;
    }
    // The forward task has checked the indices of an adjoint, so a cell outside it gets no term.
    let is_harmless = nests.task.slots[to.slot].binding.adjoint || nests.is_in_bounds(stmt);
    let runs_unguarded = is_harmless && nests.is_speculatable(stmt.indices());
    let (mut outer, mut shifts) = (0, Vec::new());
    for (k, &index) in stmt.indices().iter().enumerate() {
        let shift = shift_of(nests, offsets, stmt, k).filter(|_| runs_unguarded);
        outer |= shift.map_or(nests.dependence(&[index]), |shift| 1 << shift.long);
        shifts.extend(shift);
    }
    let guarded = add.guards.iter().fold(0, |all, guard| all | nests.dependence(&[guard.0]));
    outer |= if runs_unguarded { 0 } else { guarded };
    let inner = all & !outer;
    let is_unguarded = guarded & inner != 0 || !shifts.is_empty();
    // The back ends keep the terms for a single element in a register anyway.
    let pays =
        (1..MAX_RANK as u32 - 1).contains(&outer.count_ones()) && nests.size(inner) >= LEAST_TERMS;
    (pays && nests.can_wait(add)).then_some(Interchange { outer, inner, shifts, is_unguarded })
}

fn shift_of(nests: &Nests, offsets: &Offsets, add: &Stmt, k: usize) -> Option<Shift> {
    let ((sum, offset), ranges) = (offsets.split(add.indices()[k]), nests.accesses.ranges());
    let scaled = |value| match nests.definition(value) {
        None => Some((nests.axis_of(value)?, 1)),
        Some(Stmt { op: Op::Binary(Binary::Mul), operands, .. }) => {
            Some((nests.axis_of(operands[0])?, ranges.get(operands[1]).single()? as i32))
        }
        _ => None,
    };
    let wrapped = wrapped(nests, sum);
    let (plain, inner_offset) = wrapped.map_or((sum, 0), |(dividend, _)| offsets.split(dividend));
    let (made, period) = (nests.definition(plain)?, wrapped.map(|(_, period)| period));
    let (a, b, sign) = match (&made.op, &made.operands[..]) {
        (Op::Binary(Binary::Add), &[a, b]) => (scaled(a)?, scaled(b)?, 1),
        (Op::Binary(Binary::Sub), &[a, b]) => (scaled(a)?, scaled(b)?, -1),
        _ => return None,
    };
    let (len, mut terms) =
        (|axis: usize| nests.axes[axis].extent.len, [a, (b.0, b.1.checked_mul(sign)?)]);
    terms.sort_by_key(|&(axis, _)| Reverse(len(axis)));
    let [(long, 1), (short, factor)] = terms else { return None };

    let (range, (to, _)) = (ranges.get(sum), add.op.access()?);
    let inside = nests.task.layout(to.slot).axes()[k].coordinates();
    let start = range.low.max((inside.start - offset).into());
    let end = (range.high + 1).min((inside.end - offset).into());
    let extent = Extent { start: start as i32, len: usize::try_from(end - start).ok()? };
    let mut others = add.indices().iter().enumerate().filter(|&(j, _)| j != k);
    let is_alone =
        others.all(|(_, &index)| nests.dependence(&[index]) & (1 << long | 1 << short) == 0);
    let pays = long != short
        && period.is_none_or(|period| len(long) <= period as usize)
        && (1..=2 * len(long)).contains(&extent.len);
    (is_alone && pays).then_some(Shift {
        sum,
        long,
        short,
        factor,
        offset: inner_offset,
        period,
        extent,
    })
}

/// The dividend and the divisor, if the value is a remainder that is never negative.
fn wrapped(nests: &Nests, value: Value) -> Option<(Value, i32)> {
    let (stmt, ranges) = (nests.definition(value)?, nests.accesses.ranges());
    let &[dividend, by] = &stmt.operands[..] else { return None };
    let by = ranges.get(by).single().filter(|by| (1..1 << 28).contains(by))? as i32;
    match stmt.op {
        _ if ranges.get(dividend).magnitude() >= 1 << 28 => None,
        Op::Binary(Binary::And) if (by as u32 + 1).is_power_of_two() => Some((dividend, by + 1)),
        Op::Binary(Binary::Rem) if ranges.get(dividend).low >= 0 => Some((dividend, by)),
        _ => None,
    }
}

/// What the statements need, if another task can compute that later. Outside the loops, it repeats only what
/// is about as cheap as loading a temporary, unless it `recomputes_all`.
fn slice_of<'a>(nests: &Nests<'a>, moved: &[&Placed], recomputes_all: bool) -> Option<Slice<'a>> {
    let is_unrepeatable =
        |stmt: &Stmt| matches!(stmt.op, Op::Load(_)) && !nests.is_repeatable(stmt);
    // A temporary is written only within the branches, and an index may be needed outside them.
    let adds = moved.iter().map(|placed| placed.stmt).filter(|stmt| stmt.op.access().is_some());
    let indices = adds.map(Stmt::indices).filter(|indices| nests.is_speculatable(indices));
    let of_indices = nests.slice(&Vec::from_iter(indices.flatten().copied()), |_, _| false).stmts;
    let of_indices = FxHashSet::from_iter(of_indices.into_iter().map(ptr::from_ref));
    let is_handed_over = |value, stmt: &Stmt| match stmt.op {
        _ if nests.is_in_loop(value) || of_indices.contains(&ptr::from_ref(stmt)) => false,
        Op::Load(_) => is_unrepeatable(stmt),
        Op::Loop => true,
        _ => !recomputes_all && nests.task.ty(value).is_float() && nests.dependence(&[value]) != 0,
    };
    let inputs = Vec::from_iter(moved.iter().flat_map(|placed| placed.inputs()));
    let slice = nests.slice(&inputs, is_handed_over);
    (!slice.is_carried && !slice.any(is_unrepeatable)).then_some(slice)
}

struct Gatherer<'n, 'a> {
    nests: &'n Nests<'a>,
    /// It has the slots of all the tasks.
    base: Task,
    handed_over: BTreeMap<Value, Component>,
}

impl Gatherer<'_, '_> {
    fn remainder(&self, groups: &[Group]) -> Task {
        let task = self.nests.task;
        let moved = Vec::from_iter(
            groups.iter().flat_map(|group| group.adds.iter().chain(&group.companions)),
        );
        let edit = |c: &mut Copier, stmt: &Stmt| {
            if position(moved.iter().copied().copied(), stmt).is_none() {
                c.copy(stmt);
            }
            for (&result, &to) in
                stmt.results.iter().filter_map(|r| Some((r, self.handed_over.get(r)?)))
            {
                c.b.write(Op::Store(to), &task.body.params, c.map.get(result));
            }
        };
        let mut b = Builder::new(task.types.clone());
        Copier::new(&mut b, ValueMap::default(), &edit).statements(&task.body);
        let mut remainder = Task { domain: task.domain.clone(), ..self.base.clone() };
        b.finish(&mut remainder, task.body.params.clone());
        clean_up(&mut remainder);
        remainder
    }

    fn gather(&self, group: &Group) -> Task {
        let (nests, loops) = (self.nests, &group.loops);
        let (mut task, mut b) = (self.base.clone(), Builder::new(nests.task.types.clone()));
        // It loads nothing that the launch writes, and it only adds.
        task.mark_race_free();
        task.slots.iter_mut().for_each(|slot| slot.sole_stores = ComponentSet::EMPTY);
        b.source = group.adds[0].stmt.source;
        // Adjacent lanes, and successive passes, take adjacent elements.
        let by_stride = |axes, accesses: &[&Stmt]| {
            let mut axes = Vec::from_iter(nests.members(axes));
            axes.sort_by_key(|&axis| {
                Reverse(
                    accesses
                        .iter()
                        .map(|access| nests.stride(access, axis))
                        .fold(0, usize::saturating_add),
                )
            });
            axes
        };

        let (mut map, mut indices) = (ValueMap::default(), Values::new());
        for axis in by_stride(loops.outer, &[group.adds[0].stmt]) {
            let own = nests.axes[axis];
            let shift = loops.shifts.iter().find(|shift| shift.long == axis);
            let (index, extent) =
                shift.map_or((own.index, own.extent), |shift| (shift.sum, shift.extent));
            indices.push(b.fresh(b.ty(index)));
            map.bind(&[index], &indices[indices.len() - 1..]);
            task.domain.push(Axis::over(extent));
        }
        let sums = Vec::from_iter(group.adds.iter().map(|add| {
            let (sum, zero) = (b.variable(b.ty(add.stmt.value())), b.number(0.0, add.stmt.value()));
            b.set(sum, zero);
            sum
        }));

        let mut open = Vec::new();
        for axis in by_stride(loops.inner, &group.slice.stmts) {
            let (own, params) = (nests.axes[axis], b.open_loop(&[]));
            map.bind(&[own.index], &[b.binary_with(Binary::Add, params[0], own.extent.start)]);
            open.push((own.extent.len, params));
        }
        let is_real = self.undo_shifts(&mut b, &mut map, loops);
        let sum_terms =
            |c: &mut Copier, stmt: &Stmt| match position(group.adds.iter().copied(), stmt) {
                Some(k) => {
                    let sum = c.b.get(sums[k]);
                    let sum = c.b.binary(Binary::Add, sum, c.map.get(stmt.value()));
                    c.b.set(sums[k], sum);
                }
                None if position(group.companions.iter().copied(), stmt).is_some() => c.copy(stmt),
                None => self.recompute(c, stmt, group),
            };
        b.when(is_real, |b| {
            _ = Copier::new(b, map.clone(), &sum_terms).statements(&nests.task.body)
        });
        for (len, params) in open.into_iter().rev() {
            b.close_counted_loop(len, &[], params, &[]);
        }

        // The indices depend on no inner axis, so any point of those gives them.
        for axis in nests.members(loops.inner).chain(loops.shifts.iter().map(|shift| shift.long)) {
            map.bind(&[nests.axes[axis].index], &[b.int(nests.axes[axis].extent.start)]);
        }
        let add_sums = |c: &mut Copier, stmt: &Stmt| match (
            position(group.adds.iter().copied(), stmt),
            &stmt.op,
        ) {
            (Some(k), &Op::Accumulate(to, _)) => {
                let (indices, sum) = (c.map.all(stmt.indices()), c.b.get(sums[k]));
                let axes = if loops.is_unguarded { task.layout(to.slot).axes() } else { &[] };
                let is_inside = c.b.is_inside(&indices, axes);
                c.b.when(is_inside, |b| b.write(stmt.op.clone(), &indices, sum));
            }
            (_, Op::If)
                if loops.is_unguarded
                    && stmt.any(|inner| position(group.adds.iter().copied(), inner).is_some()) =>
            {
                c.flatten(stmt);
            }
            _ => self.recompute(c, stmt, group),
        };
        Copier::new(&mut b, map, &add_sums).statements(&nests.task.body);
        b.finish(&mut task, indices);
        remove_variables(&mut task);
        clean_up(&mut task);
        task
    }

    /// Binds the index of each shift's long axis, and says whether all are inside their axes.
    fn undo_shifts(&self, b: &mut Builder, map: &mut ValueMap, loops: &Interchange) -> Value {
        let (axes, mut indices, mut extents) = (&self.nests.axes, Values::new(), Vec::new());
        for shift in &loops.shifts {
            let distance =
                b.binary_with(Binary::Mul, map.get(axes[shift.short].index), shift.factor);
            let index = b.binary(Binary::Sub, map.get(shift.sum), distance);
            let mut index = b.binary_with(Binary::Sub, index, shift.offset);
            if let Some(period) = shift.period {
                // It is the one index of the long axis that has this remainder.
                let start = axes[shift.long].extent.start;
                let position =
                    b.binary_with(Binary::Add, index, (1 << 30) / period * period - start);
                let position = b.binary_with(Binary::Rem, position, period);
                index = b.binary_with(Binary::Add, position, start);
            }
            map.bind(&[axes[shift.long].index], &[index]);
            indices.push(index);
            extents.push(axes[shift.long].extent);
        }
        b.is_inside(&indices, &extents)
    }

    /// Appends what gives the results of a statement that is not moved.
    fn recompute(&self, c: &mut Copier, stmt: &Stmt, group: &Group) {
        if self.nests.is_loop_of(stmt, group.adds[0].loops) {
            c.flatten(stmt);
        } else if !group.loops.shifts.iter().any(|shift| stmt.results.contains(&shift.sum)) {
            c.copy_if_pure(stmt);
        }
        for &result in stmt.results.iter().filter(|r| group.slice.cut.binary_search(r).is_ok()) {
            let indices = c.map.all(&self.nests.task.body.params);
            let value = c.b.load(self.handed_over[&result], &indices, c.b.ty(result));
            c.map.bind(&[result], &[value]);
        }
    }
}

fn position<'n, 'a: 'n>(
    mut among: impl Iterator<Item = &'n Placed<'a>>,
    stmt: &Stmt,
) -> Option<usize> {
    among.position(|placed| ptr::eq(placed.stmt, stmt))
}
