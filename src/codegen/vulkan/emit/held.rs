//! Holds writes back for as long as that cannot be noticed.
//!
//! The loads after them then need not wait. Above all, a store that follows on the heels of a load
//! of the same address, as when an adjoint is taken and zeroed, makes a kernel three times as
//! slow on NVIDIA's cards.

use std::collections::BTreeMap;

use super::{Shader, runs::Shared, scatter::Row};
use crate::{
    codegen::vulkan::routes::Route,
    ir::{Block, Failure, Op, Stmt},
};

/// The values that may wait at once. Each takes a register.
const MAX_WAITING: usize = 24;

/// The writes of one block that are due, but not yet made.
pub struct Held<'a, 'g> {
    block: &'g Block,
    /// By slot, in order.
    rows: BTreeMap<usize, Vec<Row<'g>>>,
    /// By the number of a group.
    runs: Vec<Option<Shared<'a>>>,
}

impl<'g> Held<'_, 'g> {
    pub fn new(block: &'g Block, groups: usize) -> Self {
        Self { block, rows: BTreeMap::new(), runs: vec![None; groups] }
    }
}

impl<'a> Shader<'a> {
    pub(super) fn hold<'g>(&mut self, held: &mut Held<'a, 'g>, row: Row<'g>) {
        held.rows.entry(row.group.slot).or_default().push(row);
        let waiting = held.rows.iter().map(|(&slot, rows)| (self.registers(rows), slot));
        if waiting.clone().map(|(registers, _)| registers).sum::<usize>() >= MAX_WAITING
            && let Some((_, fullest)) = waiting.max()
        {
            self.release(held, fullest);
        }
    }

    /// Makes the writes that must precede `stmt`, which is none itself.
    pub(super) fn settle(&mut self, held: &mut Held<'a, '_>, stmt: &Stmt) {
        stmt.walk(&mut |inner| match &inner.op {
            // Here a user could tell that the writes ahead of a failure had been dropped.
            Op::Assert(failure)
                if self.plan.task.domain.is_empty() || matches!(**failure, Failure::Message(_)) =>
            {
                self.release_all(held);
            }
            op => op
                .access()
                .into_iter()
                .for_each(|(component, _)| self.release(held, component.slot)),
        });
    }

    /// Constants come last, since nothing else keeps their stores apart from the loads.
    pub(super) fn release_all(&mut self, held: &mut Held<'a, '_>) {
        let mut slots: Vec<_> = held.rows.keys().copied().collect();
        slots
            .sort_by_key(|slot| (self.registers(&held.rows[slot]) == 0, held.rows[slot][0].last()));
        slots.into_iter().for_each(|slot| self.release(held, slot));
    }

    fn release(&mut self, held: &mut Held<'a, '_>, slot: usize) {
        for row in held.rows.remove(&slot).unwrap_or_default() {
            let (cell, indices) = (row.cells[0], held.block.stmts[row.cells[0].last].indices());
            match row.group.kind {
                Route::Lanes => self.add_across_lanes(&row, indices, &mut held.runs[row.number]),
                _ => self.write(row.group, cell, indices),
            }
        }
    }

    fn registers(&self, rows: &[Row]) -> usize {
        let values = rows.iter().flat_map(|row| &row.cells).flat_map(|cell| cell.values.values());
        values.filter(|value| !self.constants.contains(value)).count()
    }
}
