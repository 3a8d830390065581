//! Turns a parallel task into nested loops that run its iterations in row-major order, for tasks whose
//! result or checks depend on that order.
//!
//! ```text
//! parallel i in 0..2, j in 1..4: body   =>   serial:
//!                                              loop i in 0..2:
//!                                                loop j in 1..4: body
//! ```

use super::has_fetches;
use crate::{
    analysis::{Accesses, Sharing, WriteIndependence, sharing_of},
    ir::{Axis, Binary, Builder, Op, SerialCause, Task, Value, ValueMap, Values},
};

const UNPROVED: &str =
    "it is not proved that iterations which write here leave each other's elements alone";

/// Makes a task serial unless its iterations can run in any order, and gives each access's sharing.
pub fn serialise_if_ordered(task: &mut Task) -> Vec<Sharing> {
    // Helpers have taken each `fetch_add` whose tickets can be known ahead.
    let is_ordered = !task.domain.is_empty() && has_fetches(task);
    sharing_of(task).filter(|_| !is_ordered).unwrap_or_else(|| {
        let accesses = Accesses::of(task);
        let of_counter = WriteIndependence::of(task, &accesses).with_tickets(task, &accesses).err();
        let raced = accesses.possible_races().map(|(_, access)| access);
        let mut culprits = raced.chain(accesses.groups().flatten().filter(|a| a.writes()));
        let at = culprits.next().expect("only a task that writes is ordered").source;
        drop(culprits);
        serialise(task, of_counter.unwrap_or(SerialCause { at, reason: UNPROVED }));
        sharing_of(task).expect("a serial task has no races")
    })
}

pub fn serialise(task: &mut Task, cause: SerialCause) {
    if !task.domain.is_empty() {
        task.serial_cause = Some(cause);
    }
    loop_over_axes(task, 0);
}

/// Turns the axes of the domain from `first` on into loops.
pub fn loop_over_axes(task: &mut Task, first: usize) {
    let mut builder = Builder::new(std::mem::take(&mut task.types));
    let body = std::mem::take(&mut task.body);
    if let Some(stmt) = body.stmts.first() {
        builder.source = stmt.source;
    }
    let mut loops = Vec::new();
    for (axis, &index) in task.domain.split_off(first).into_iter().zip(&body.params[first..]) {
        let (start, len) = start_and_len(&mut builder, axis);
        let params = builder.open_loop(&[]);
        let add = Op::Binary(Binary::Add);
        builder.nest(add, &[params[0], start], Vec::new(), Values::from_slice(&[index]));
        loops.push((len, params));
    }
    builder.inline(&body, &mut ValueMap::default(), |_| true);
    for (len, params) in loops.into_iter().rev() {
        builder.close_loop(len, &[], params, &[]);
    }
    builder.finish(task, body.params[..first].into());
}

pub fn start_and_len(builder: &mut Builder, axis: Axis) -> (Value, Value) {
    let (start, end) = (builder.bound(axis.start), builder.bound(axis.end));
    let end = builder.binary(Binary::Max, end, start);
    (start, builder.binary(Binary::Sub, end, start))
}
