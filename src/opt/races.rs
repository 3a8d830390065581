//! Adds run-time checks for the races that static analysis could not rule out.
//!
//! Each suspect access gets a *stamp table*, with an entry for each element of its field. An iteration
//! writes its own number there, and fails if the table of a conflicting access has another's.
//!
//! ```text
//! y[p[i]] = v   =>   stamps[p[i]] = i
//!                    assert stamps[p[i]] == i
//!                    y[p[i]] = v
//! ```
//!
//! `race_check` does this in parallel where the task's own writes do not decide its indices. Otherwise the
//! task runs on one thread, and each entry keeps its first stamp. Those stamps grow from launch to launch,
//! so the tables need no clearing.

use super::{
    clean_up,
    race_check::check_in_parallel,
    remove_variables,
    serialise::{serialise, start_and_len},
    suspects::{Suspects, add_stamp_table},
};
use crate::ir::{Binary, Builder, Op, SerialCause, Task, Type, Value, Variable, prepend};

/// Leaves a task alone if it is proved free of races.
pub fn guard_races(task: &mut Task) {
    let suspects = Suspects::of(task);
    if suspects.is_empty() {
        return;
    }
    if let Err(cause) = check_in_parallel(task, &suspects) {
        check_in_order(task, &suspects, cause);
    }
    clean_up(task);
}

fn check_in_order(task: &mut Task, suspects: &Suspects, cause: SerialCause) {
    let stamp_tables = suspects.add_stamp_tables(task, Type::I64);
    let (clock, domain) = (add_stamp_table(task, Vec::new(), Type::I64), task.domain.clone());
    let [launch, me] = [(); 2].map(|()| {
        task.types.push(Type::I64);
        Variable(task.types.len() as u32 - 1)
    });
    suspects.rewrite(task, |b, stmt, site| {
        let Some(site) = site else { return b.push(stmt) };
        // The access comes first, so that an index out of bounds is reported for its own field.
        let results = b.push(stmt.clone());
        let [launch, me] = [launch, me].map(|variable| b.get(variable));
        let first_visitor = |b: &mut Builder, site: usize| -> Value {
            let stamp = b.load(stamp_tables[site], stmt.indices(), Type::I64);
            let is_stale = b.binary(Binary::Le, stamp, launch);
            b.select(is_stale, me, stamp)
        };
        for rival in suspects.rivals(site) {
            let visitor = first_visitor(b, rival);
            let is_alone = b.binary(Binary::Eq, visitor, me);
            b.assert(is_alone, suspects.failure(site, rival), stmt.indices());
        }
        let visitor = first_visitor(b, site);
        b.write(Op::Store(stamp_tables[site]), stmt.indices(), visitor);
        results
    });
    prepend(task, |builder| {
        let previous = builder.get(me);
        let next = builder.binary_with(Binary::Add, previous, 1);
        builder.set(me, next);
    });
    serialise(task, cause);
    prepend(task, |builder| {
        let now = builder.load(clock, &[], Type::I64);
        let mut iterations = builder.number(1.0, now);
        for &axis in &domain {
            let len = start_and_len(builder, axis).1;
            let len = builder.cast(len, Type::I64);
            iterations = builder.binary(Binary::Mul, iterations, len);
        }
        let end = builder.binary(Binary::Add, now, iterations);
        builder.write(Op::Store(clock), &[], end);
        builder.set(launch, now);
        builder.set(me, now);
    });
    remove_variables(task);
}
