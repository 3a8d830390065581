//! Writes in which all lanes go to one element.

use super::{Group, VectorEmitter, WriteKind};
use crate::{
    codegen::{
        cpu::{emit::address::Cells, groups::CellWrite, strategy::WriteRoute},
        llvm::{Local, Val},
    },
    ir::{AccessKind, Reduction, Type, Value},
};

/// With more totals than this, the code that adds them to memory is cut into segments.
const TOTALS_IN_SEGMENT: usize = 128;

/// The terms of an accumulate to a fixed element, combined lane by lane until the thread ends.
pub struct LaneTotal<'ctx> {
    sums: Local<'ctx>,
    /// Null until a term comes.
    address: Local<'ctx>,
    how: Reduction,
    target: WriteKind<'ctx>,
}

impl<'ctx> VectorEmitter<'_, 'ctx> {
    /// For a store, or for an accumulate to an element that is fixed for the launch.
    pub(super) fn write_one(
        &mut self,
        target: WriteKind<'ctx>,
        cell: &CellWrite,
        number: Val<'ctx>,
    ) {
        let target = self.aim(target, number, [0, 0]);
        for (&component, &value) in &cell.values {
            let (e, ty) = (&self.e, target.ty);
            let start = e.offset_by(target.buffer, self.layout(target).offset(component) as i64);
            let address = self.cell_address(start, number, target.stride);
            let AccessKind::Accumulate(how) = target.touch else {
                self.combine(target, address, e.stored(self.raw(value), ty));
                continue;
            };
            let (terms, wide) = (self.terms(how, value), widened(how, ty));
            let sums = e.local(e.constants(vec![e.identity(how, wide); self.strategy.lanes]));
            let total =
                LaneTotal { sums, address: e.local(e.pointer_type().const_zero()), how, target };
            e.set(sums, e.binary(how.operation(), wide, e.get(sums), e.cast(terms, ty, wide)));
            e.set(total.address, address);
            self.totals.push(total);
        }
    }

    /// For a group of accumulates whose elements change from one vector to the next. Up to four adjacent scalars
    /// share the shuffles that combine their lanes.
    pub(super) fn accumulate_at_once(&self, target: WriteKind<'ctx>, group: &Group) {
        let (e, layout, size) = (&self.e, self.layout(target), target.ty.size() as i64);
        let first = self.cells(target.slot, &group.cells[0].place, target.ty);
        let (Cells::Same(first), AccessKind::Accumulate(how)) = (first, target.touch) else {
            unreachable!("the writes of a group are of one kind, to cells with the same bases")
        };
        let (margins, mut scalars) = (self.margins(group), Vec::new());
        for cell in &group.cells {
            let bytes = |component| {
                layout.offset(component) as i64 + self.step_to(group, cell) * target.stride as i64
            };
            scalars
                .extend(cell.values.iter().map(|(&component, &value)| (bytes(component), value)));
        }
        scalars.sort_unstable();
        let target = self.aim(target, first, margins);
        let cell = self.cell_address(target.buffer, first, target.stride);
        let is_joined = target.route != WriteRoute::Atomic && self.strategy.lanes >= 4;
        let runs = scalars.chunk_by(|a, b| is_joined && a.0 + size == b.0);
        for run in runs.flat_map(|run| run.chunks(4)) {
            let terms = Vec::from_iter(run.iter().map(|&(_, value)| self.terms(how, value)));
            let sums = match terms[..] {
                [only] => self.reduce(how, target.ty, only),
                _ => self.reduce_together(how, target.ty, &terms),
            };
            self.combine(target, e.offset_by(cell, run[0].0), sums);
        }
    }

    /// Lanes that are off give a term that changes nothing.
    fn terms(&self, how: Reduction, value: Value) -> Val<'ctx> {
        let (terms, none) =
            (self.vector(value), self.e.identity(how, self.strategy.task.ty(value)));
        self.mask.map_or(terms, |mask| self.e.select(mask, terms, self.splat(none)))
    }

    pub(in super::super) fn flush_totals(&self) {
        if self.totals.len() <= TOTALS_IN_SEGMENT {
            return self.flush(&self.totals);
        }
        for totals in self.totals.chunks(TOTALS_IN_SEGMENT) {
            self.e.start_segment();
            self.flush(totals);
            self.e.end_segment();
        }
    }

    fn flush(&self, totals: &[LaneTotal<'ctx>]) {
        let e = &self.e;
        for &LaneTotal { sums, address, how, target } in totals {
            let (address, wide) = (e.get(address), widened(how, target.ty));
            let after = e.begin_if(e.differ(address, e.pointer_type().const_zero()));
            self.combine(
                target,
                address,
                e.cast(self.reduce(how, wide, e.get(sums)), wide, target.ty),
            );
            e.fall_into(after);
        }
    }

    /// Combines the lanes, as a tree.
    pub(super) fn reduce(&self, how: Reduction, ty: Type, terms: Val<'ctx>) -> Val<'ctx> {
        self.e.extract(self.halve(how, ty, terms, 1), self.e.int(Type::I32, 0))
    }

    /// The same for up to four vectors, with a lane of the result for each.
    fn reduce_together(&self, how: Reduction, ty: Type, vectors: &[Val<'ctx>]) -> Val<'ctx> {
        let e = &self.e;
        let lanes = (self.target.vector_bits / 8 / ty.size()).clamp(4, self.strategy.lanes);
        let vectors =
            Vec::from_iter(vectors.iter().map(|&terms| self.halve(how, ty, terms, lanes)));
        let [a, b, c, d] = [0, 1, 2, 3].map(|k| vectors[k % vectors.len()]);
        let merge = |x, y, picks: [[usize; 4]; 2]| {
            let [low, high] = picks.map(|picks| self.mix(x, y, picks));
            e.binary(how.operation(), ty, low, high)
        };
        let [x, y] = [(a, b), (c, d)].map(|(x, y)| merge(x, y, [[0, 4, 1, 5], [2, 6, 3, 7]]));
        let sums = self.halve(how, ty, merge(x, y, [[0, 1, 4, 5], [2, 3, 6, 7]]), 4);
        e.shuffle(sums, sums, 0..vectors.len())
    }

    /// Combines the halves of a vector until it has so many `lanes`.
    fn halve(&self, how: Reduction, ty: Type, terms: Val<'ctx>, lanes: usize) -> Val<'ctx> {
        let (e, half) = (&self.e, self.e.lanes(terms).unwrap_or(0) / 2);
        if half < lanes {
            return terms;
        }
        let [low, high] = [0, half].map(|first| e.shuffle(terms, terms, first..first + half));
        self.halve(how, ty, e.binary(how.operation(), ty, low, high), lanes)
    }
}

/// A sum of millions of `f32` terms keeps its accuracy in `f64`.
fn widened(how: Reduction, ty: Type) -> Type {
    if (how, ty) == (Reduction::Add, Type::F32) { Type::F64 } else { ty }
}
