//! Accumulates into cells that iterations share, with as few trips to memory as it can.

use super::{
    Shader,
    access::distance_of,
    runs::{NO_CELL, Runs, Shared},
    transpose::Combined,
};
use crate::{
    codegen::{
        groups::{CellWrite, StencilWrite},
        vulkan::{routes::Route, spirv::Val},
    },
    ir::{Arrangement, Binary, Component, Layout, Reduction, Type, Value},
};

/// The most cells in a row. Their terms wait in registers, and then in the workgroup's memory.
const MAX_ROW: usize = 4;
/// The most of one cell that an instruction adds to.
const CHUNK_BYTES: usize = 16;

/// Cells of a group that are written together. They follow each other in memory, and have the same
/// components.
pub struct Row<'g> {
    pub group: &'g StencilWrite<Route>,
    /// That of the group in its block.
    pub number: usize,
    pub cells: Vec<&'g CellWrite>,
    distance: i64,
}

impl<'g> Row<'g> {
    pub fn all_of(number: usize, group: &'g StencilWrite<Route>, layout: &Layout) -> Vec<Self> {
        let distance = |cell: &CellWrite| distance_of(&cell.place, layout);
        let mut cells: Vec<_> = group.cells.iter().map(|cell| (distance(cell), cell)).collect();
        cells.sort_by_key(|&(distance, _)| distance);
        let rows = cells.chunk_by(|(at, cell), (next_at, next)| {
            group.kind == Route::Lanes
                && at + 1 == *next_at
                && cell.values.keys().eq(next.values.keys())
        });
        let row = |cells: &[(i64, &'g CellWrite)]| Self {
            group,
            number,
            cells: cells.iter().map(|&(_, cell)| cell).collect(),
            distance: cells[0].0,
        };
        rows.flat_map(|cells| cells.chunks(MAX_ROW)).map(row).collect()
    }

    /// The position in its block of the last of its writes.
    pub fn last(&self) -> usize {
        self.cells.iter().map(|cell| cell.last).max().unwrap_or_default()
    }
}

impl<'a> Shader<'a> {
    /// Combines `terms` with the cell that is `distance` past `cell`, each indivisibly.
    pub(super) fn accumulate(
        &self,
        how: Reduction,
        cell: Val,
        distance: i64,
        terms: &[(Component, Val)],
    ) {
        let w = self.w;
        for &(component, term) in terms {
            let layout = self.plan.task.layout(component.slot);
            let stride = layout.stride(component.index) as i64;
            let Some(&copy) = self.copies.get(&component.slot) else {
                w.atomic(how, self.address(component, cell).plus(distance * stride), term);
                continue;
            };
            let (size, offset) = (term.ty.size() as i64, layout.offset(component.index) as i64);
            let number = w.binary_with(Binary::Mul, cell, stride / size);
            let number = w.binary_with(Binary::Add, number, (offset + distance * stride) / size);
            w.add_to_shared(w.element(copy, number), term);
        }
    }

    /// The lanes that are in one row of the domain share the cell.
    pub(super) fn add_along_axis(&self, cell: Val, terms: &[(Component, Val)]) {
        let (w, is_on) = (self.w, self.is_on());
        let runs = self.along_axis.expect("each tile finds its runs, if a route needs them");
        let own = |&(_, term): &(Component, Val)| w.select(is_on, term, w.int(term.ty, 0));
        let mut sums: Vec<_> = terms.iter().map(own).collect();
        let len = self.plan.task.domain.last().and_then(|axis| axis.known_len());
        runs.gather_within(len.unwrap_or(usize::MAX), &mut sums);
        let sums: Vec<_> = terms.iter().map(|term| term.0).zip(sums).collect();
        w.when(w.and(runs.is_last, is_on), || self.accumulate(Reduction::Add, cell, 0, &sums));
    }

    /// Sums the terms of lanes that have the same cell or overlapping rows. The first cell of the
    /// row is at `indices`.
    pub(super) fn add_across_lanes(
        &mut self,
        row: &Row,
        indices: &[Value],
        shared: &mut Option<Shared<'a>>,
    ) {
        let (w, slot, checks) = (self.w, row.group.slot, self.reporter.sites());
        shared.take_if(|shared| shared.checks != checks);
        let &mut Shared { runs, origin, .. } = shared.get_or_insert_with(|| {
            let along_lanes = self.plan.task.body.params.last();
            let can_repeat =
                along_lanes.is_none_or(|index| !row.cells[0].place.bases.contains(index));
            let key = w.select(self.is_on(), self.cell(slot, indices), w.int(Type::U32, NO_CELL));
            Shared { runs: Runs::new(w, key, can_repeat), origin: row.distance, checks }
        });
        let components: Vec<_> =
            row.cells[0].values.keys().map(|&index| Component { slot, index }).collect();
        let values = row.cells.iter().flat_map(|cell| cell.values.values());
        let mut sums: Vec<_> = values.map(|&value| self.get(value)).collect();
        runs.gather(&mut sums);
        runs.hand_on(&mut sums, components.len());

        let is_due = w.and(runs.is_last, self.is_on());
        let is_due = [is_due, w.and(is_due, w.not(runs.gives))];
        let layout = self.plan.task.layout(slot);
        let is_vector = layout.arrangement() == Arrangement::Interleaved
            && row.group.ty.size() == 4
            && !self.copies.contains_key(&slot);
        let chunk_of = |component: &Component| layout.offset(component.index) / CHUNK_BYTES;
        let mut done = 0;
        for chunk in components.chunk_by(|a, b| chunk_of(a) == chunk_of(b)) {
            let terms =
                |sums: &[Val]| chunk.iter().copied().zip(sums[done..].iter().copied()).collect();
            let terms = sums.chunks(components.len()).map(terms).collect();
            done += chunk.len();
            let combined =
                Combined { key: runs.key, distance: row.distance - origin, terms, is_due };
            if !(is_vector && chunk.len() > 1 && self.add_transposed(&combined)) {
                combined.for_each_due(w, |cell, terms| {
                    self.accumulate(Reduction::Add, runs.key, combined.distance + cell, terms);
                });
            }
        }
    }
}
