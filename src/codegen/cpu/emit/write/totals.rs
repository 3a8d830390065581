//! Writes in which all lanes go to one element.

use super::{VectorEmitter, WriteKind};
use crate::{
    codegen::{
        cpu::groups::CellWrite,
        llvm::{Local, Val},
    },
    ir::{AccessKind, Reduction, Type},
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
    pub(super) fn write_one(
        &mut self,
        target: WriteKind<'ctx>,
        cell: &CellWrite,
        number: Val<'ctx>,
        is_fixed: bool,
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
            let terms = self.vector(value);
            let terms = self
                .mask
                .map_or(terms, |mask| e.select(mask, terms, self.splat(e.identity(how, ty))));
            if !is_fixed {
                self.combine(target, address, self.reduce(how, ty, terms));
                continue;
            }
            let wide = widened(how, ty);
            let sums = e.local(e.constants(vec![e.identity(how, wide); self.strategy.lanes]));
            let total =
                LaneTotal { sums, address: e.local(e.pointer_type().const_zero()), how, target };
            e.set(sums, e.binary(how.operation(), wide, e.get(sums), e.cast(terms, ty, wide)));
            e.set(total.address, address);
            self.totals.push(total);
        }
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
        let (e, half) = (&self.e, self.e.lanes(terms).unwrap_or(0) / 2);
        if half == 0 {
            return e.extract(terms, e.int(Type::I32, 0));
        }
        let [low, high] = [0, half].map(|first| e.shuffle(terms, terms, first..first + half));
        self.reduce(how, ty, e.binary(how.operation(), ty, low, high))
    }
}

/// A sum of millions of `f32` terms keeps its accuracy in `f64`.
fn widened(how: Reduction, ty: Type) -> Type {
    if (how, ty) == (Reduction::Add, Type::F32) { Type::F64 } else { ty }
}
