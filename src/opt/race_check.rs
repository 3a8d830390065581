//! Checks for races in parallel, if the task's own writes do not decide which elements it visits.
//!
//! A *race check* is a task that runs the same iterations first, and only writes each iteration's number
//! to the stamp tables. Where several iterations write one entry, any one of them wins. The task itself
//! then fails if the table of a conflicting access has a number other than its own.
//!
//! ```text
//! parallel i:     =>   parallel i: stamps[p[i]] = i
//!   y[p[i]] = v        parallel i:
//!                        assert stamps[p[i]] == i
//!                        y[p[i]] = v
//! ```
//!
//! No race is missed: if two iterations visit one element, at least one of them finds the other's number.
//! The stamping stays inside the task until that is loaded, so the passes in between rewrite it too.

use rustc_hash::FxHashSet;

use super::{serialise::start_and_len, slice, suspects::Suspects};
use crate::{
    analysis::{Accesses, WriteIndependence},
    ir::{
        Axis, Binary, Builder, Constant, Op, Reduction, SerialCause, Stmt, Task, Type, Value,
        Values, rewrite,
    },
};

/// No iteration has this number.
const NOBODY: f64 = 0.0;

const SELF_ADDRESSED: &str = "whether or where it makes this access depends on a field that it writes, \
                              so its races are checked in order";

/// If it cannot, the task is as it was.
pub(super) fn check_in_parallel(task: &mut Task, suspects: &Suspects) -> Result<(), SerialCause> {
    let accesses = Accesses::of(task);
    let mut known = WriteIndependence::of(task, &accesses).despite_races(task, &accesses);
    // The derivative of a minimum may yet make the task serial, and then no helper draws its tickets.
    let may_become_serial = task.body.any(|stmt| {
        matches!(stmt.op, Op::Accumulate(_, Reduction::Min | Reduction::Max))
            && task.ty(stmt.value()).is_float()
    });
    let mut of_counter = None;
    match known.with_tickets(task, &accesses) {
        Ok((with_tickets, _)) if !may_become_serial => known = with_tickets,
        other => of_counter = other.err(),
    }
    let unknown = suspects.numbers().filter(|&number| !known.accesses[number]).min();
    if let Some(access) = accesses.groups().flatten().find(|access| Some(access.number) == unknown)
    {
        return Err(of_counter.unwrap_or(SerialCause { at: access.source, reason: SELF_ADDRESSED }));
    }
    let is_small = task.domain.len() == 1 || task.known_iterations().is_some_and(|n| n < 1 << 31);
    let ty = if is_small { Type::I32 } else { Type::I64 };
    let stamp_tables = suspects.add_stamp_tables(task, ty);
    for slot in stamp_tables.iter().map(|table| table.slot).chain(suspects.slots.iter().copied()) {
        task.slots[slot].is_race_free = true;
    }
    let axes: Vec<_> = task.body.params.iter().copied().zip(task.domain.clone()).collect();
    let slots = task.slots.clone();
    suspects.rewrite(task, |b, stmt, site| {
        let Some(site) = site else { return b.push(stmt) };
        let (at, me) = (stmt.indices(), linear_iteration_id(b, &axes, ty));
        // An index out of bounds is left for the access to report, with the name of its field.
        let is_inside = b.is_inside(at, slots[stamp_tables[site].slot].layout.axes());
        b.when(is_inside, |b| {
            b.write(Op::Store(stamp_tables[site]), at, me);
            for rival in suspects.rivals(site) {
                let visitor = b.load(stamp_tables[rival], at, ty);
                let is_own = b.binary(Binary::Eq, visitor, me);
                let is_none = b.binary_with(Binary::Eq, visitor, NOBODY);
                let is_alone = b.binary(Binary::Or, is_own, is_none);
                b.assert(is_alone, suspects.failure(site, rival), at);
            }
        });
        b.push(stmt)
    });
    Ok(())
}

/// The tasks to run ahead of this one, from which their work is taken out. The stamp tables that
/// they write may start with arbitrary contents: the first wipes what is read and may not be stamped.
pub fn take_race_checks(task: &mut Task) -> Vec<Task> {
    let is_stamp_table: Vec<_> =
        task.slots.iter().map(|s| s.bookkeeping && s.is_race_free).collect();
    let is_stamp = |stmt: &Stmt| matches!(stmt.op, Op::Store(to) if is_stamp_table[to.slot]);
    let is_look = |stmt: &Stmt| matches!(stmt.op, Op::Load(from) if is_stamp_table[from.slot]);
    if !task.body.any(is_stamp) || !task.body.any(is_look) {
        return Vec::new();
    }
    let stamped = looks_at_own_stamps(task);
    let race_check = |wipes: bool| {
        let insert = |b: &mut Builder, stmt: &Stmt| match stmt.op {
            Op::Store(_) if is_stamp(stmt) && !wipes => drop(b.push(stmt.clone())),
            Op::Load(table) if is_look(stmt) && wipes && !stamped.contains(&stmt.result()) => {
                let nobody = b.number(NOBODY, stmt.result());
                b.write(Op::Store(table), stmt.indices(), nobody);
            }
            _ => {}
        };
        slice(task, insert, |_| ())
    };
    let mut race_checks = vec![race_check(true), race_check(false)];
    race_checks.retain(|race_check| !race_check.body.written().is_empty());
    rewrite(task, |b, stmt| if is_stamp(&stmt) { Values::new() } else { b.push(stmt) });
    race_checks
}

/// The loads of elements that their own block stores to.
fn looks_at_own_stamps(task: &Task) -> FxHashSet<Value> {
    let (mut blocks, mut found) = (vec![&task.body], FxHashSet::default());
    task.body.walk(&mut |stmt| blocks.extend(&stmt.blocks));
    for block in blocks {
        let mut stored = FxHashSet::default();
        for stmt in &block.stmts {
            match stmt.op {
                Op::Store(to) => _ = stored.insert((to, stmt.indices())),
                Op::Load(from) if stored.contains(&(from, stmt.indices())) => {
                    found.insert(stmt.result());
                }
                _ => {}
            }
        }
    }
    found
}

/// That of the iteration, from one on.
fn linear_iteration_id(b: &mut Builder, axes: &[(Value, Axis)], ty: Type) -> Value {
    let mut number = b.constant(Constant::from_i64(ty, 0));
    for &(index, axis) in axes {
        let (start, len) = start_and_len(b, axis);
        let [position, len] = [b.binary(Binary::Sub, index, start), len].map(|x| b.cast(x, ty));
        let before = b.binary(Binary::Mul, number, len);
        number = b.binary(Binary::Add, before, position);
    }
    b.binary_with(Binary::Add, number, 1)
}
