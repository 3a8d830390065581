//! Finds what does not depend on the task's own writes: which accesses it makes, where, and with what.
//!
//! A helper task can work that out before this one runs. The parallel race check relies on it, and so do
//! the parallel forms of `fetch_add` and of a differentiated minimum.
//!
//! A *ticket* is the value that a `fetch_add` gives. Once all the updates of a counter are known, so are
//! its tickets, and those may in turn decide the updates of another counter.

use rustc_hash::FxHashSet;

use super::{Access, Accesses};
use crate::ir::{
    AccessKind, Block, Component, Op, Reduction, Scratch, SerialCause, Source, Stmt, Task, Value,
};

const FLOAT_COUNTER: &str =
    "iterations `fetch_add` to one float, whose rounding depends on their order";
const MIXED_COUNTER: &str = "the field of this counter is also read or written in another way";
const UNKNOWN_COUNT: &str =
    "whether, where or how much it counts depends on what the loop has fetched or written";

#[derive(Clone, Default)]
pub struct WriteIndependence {
    /// The numbers of the accesses whose results a helper cannot get.
    opaque: FxHashSet<usize>,
    unknown: FxHashSet<Value>,
    unknown_arrays: FxHashSet<Scratch>,
    /// For each access, in program order: it is known whether it is made, and where.
    pub accesses: Vec<bool>,
    /// The same, and the value that it writes is known too.
    pub updates: Vec<bool>,
    /// The conditions of the asserts whose outcome is not known.
    pub lost_asserts: FxHashSet<Value>,
}

impl WriteIndependence {
    /// Of a task that has no races, or fails if it has. No ticket is known.
    pub fn of(task: &Task, accesses: &Accesses) -> Self {
        let mut found = Self::default();
        for group in accesses.groups() {
            let writes: Vec<_> = group.iter().filter(|access| access.writes()).collect();
            let is_opaque = |access: &&Access| match access.touch {
                AccessKind::Load => writes.iter().any(|write| write.can_precede(access)),
                touch => touch == AccessKind::FetchAdd,
            };
            found.opaque.extend(group.iter().filter(is_opaque).map(|access| access.number));
        }
        found.solve(task)
    }

    /// The same, for a task in which a load may see what another iteration has written.
    pub fn despite_races(mut self, task: &Task, accesses: &Accesses) -> Self {
        self.opaque.extend(accesses.possible_races().flat_map(|(a, b)| [a.number, b.number]));
        self.solve(task)
    }

    /// The same with all tickets known, and the counters in an order in which that can be achieved.
    pub fn with_tickets(
        &self,
        task: &Task,
        accesses: &Accesses,
    ) -> Result<(Self, Vec<Component>), SerialCause> {
        let fetch_of = |group: &[Access]| -> Option<Source> {
            Some(group.iter().find(|access| access.touch == AccessKind::FetchAdd)?.source)
        };
        let mut waiting = Vec::new();
        for (group, at) in accesses.groups().filter_map(|group| Some((group, fetch_of(group)?))) {
            let adds = |access: &Access| {
                matches!(
                    access.touch,
                    AccessKind::FetchAdd | AccessKind::Accumulate(Reduction::Add)
                )
            };
            if task.component_type(group[0].component).is_float() {
                return Err(SerialCause { at, reason: FLOAT_COUNTER });
            } else if !group.iter().all(adds) {
                return Err(SerialCause { at, reason: MIXED_COUNTER });
            }
            waiting.push((group, at));
        }
        let (mut found, mut counters) = (self.clone(), Vec::new());
        while let Some(&(_, at)) = waiting.first() {
            let is_known = |(group, _): &(&[Access], _)| {
                group.iter().all(|access| found.updates[access.number])
            };
            let next = waiting.iter().position(is_known);
            let (group, _) = waiting.remove(next.ok_or(SerialCause { at, reason: UNKNOWN_COUNT })?);
            group.iter().for_each(|access| _ = found.opaque.remove(&access.number));
            counters.push(group[0].component);
            found = found.solve(task);
        }
        Ok((found, counters))
    }

    fn solve(self, task: &Task) -> Self {
        let mut found = Self { opaque: self.opaque, ..Self::default() };
        loop {
            let before = found.unknown.len() + found.unknown_arrays.len();
            found.accesses.clear();
            found.updates.clear();
            found.block(&task.body, true);
            if found.unknown.len() + found.unknown_arrays.len() == before {
                return found;
            }
        }
    }

    fn knows(&self, values: &[Value]) -> bool {
        values.iter().all(|value| !self.unknown.contains(value))
    }

    /// `is_due` says that it is known whether, and how often, the block runs.
    fn block(&mut self, block: &Block, is_due: bool) {
        block.stmts.iter().for_each(|stmt| self.stmt(stmt, is_due));
    }

    fn stmt(&mut self, stmt: &Stmt, is_due: bool) {
        let mut is_known = self.knows(&stmt.operands);
        match (&stmt.op, &stmt.blocks[..]) {
            (Op::If, arms) => arms.iter().for_each(|arm| self.flow(&arm.yields, &stmt.results)),
            (Op::Loop, [body]) => {
                self.flow(&stmt.operands, &body.params);
                self.flow(&body.yields, &body.params);
                self.flow(&body.params[1..], &stmt.results);
                is_known = self.knows(&body.params[..1]);
            }
            (Op::Assert(_), _) if !is_due || !is_known => {
                self.lost_asserts.insert(stmt.operands[0]);
            }
            (Op::Recall(array), _) => is_known &= !self.unknown_arrays.contains(array),
            (op, _) if !(is_due && is_known) && op.written_array().is_some() => {
                self.unknown_arrays.extend(op.written_array());
            }
            (op, _) if op.access().is_some() => {
                self.updates.push(is_due && is_known);
                is_known &= !self.opaque.contains(&self.accesses.len());
                self.accesses.push(is_due && self.knows(stmt.indices()));
            }
            _ => {}
        }
        stmt.blocks.iter().for_each(|block| self.block(block, is_due && is_known));
        self.unknown.extend(stmt.results.iter().filter(|_| !is_known));
    }

    fn flow(&mut self, from: &[Value], to: &[Value]) {
        for (from, &to) in from.iter().zip(to) {
            if self.unknown.contains(from) {
                self.unknown.insert(to);
            }
        }
    }
}
