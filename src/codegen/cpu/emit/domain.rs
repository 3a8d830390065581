//! The loops over a thread's share of the domain. Along the last axis there can be three: for the vectors of the
//! interior, for other whole vectors, and with a mask for what is left.

use inkwell::{IntPredicate::*, values::InstructionOpcode::*};

use super::VectorEmitter;
use crate::{
    codegen::{
        cpu::interior::Interior,
        llvm::{Local, Val},
    },
    ir::{Bound, Type},
};

impl<'a, 'ctx> VectorEmitter<'a, 'ctx> {
    /// This thread's start and end along an axis, as `i64`.
    fn ends(&self, axis: usize) -> [Val<'ctx>; 2] {
        let (e, ends) = (&self.e, self.strategy.task.domain[axis]);
        [(0, ends.start), (1, ends.end)].map(|(side, bound)| match bound {
            Bound::Const(known) if axis != self.strategy.axis => e.int(Type::I64, known.into()),
            _ => {
                let address = e.offset_by(e.function.get_params()[2], 8 * axis as i64 + 4 * side);
                e.cast(e.load(e.scalar_type(Type::I32), address, 4), Type::I32, Type::I64)
            }
        })
    }

    /// Emits the loops over the axes from `axis` on.
    pub(super) fn iterate(&mut self, axis: usize) {
        let (strategy, e) = (self.strategy, &self.e);
        let Some(ends) = strategy.task.domain.get(axis) else {
            (self.accesses_seen, self.loaded) = Default::default();
            return self.block(&strategy.task.body);
        };
        let ([start, end], step) = (self.ends(axis), self.step(axis));
        let (counter, whole) =
            (e.local_from(start), e.op(Sub, end, e.int(Type::I64, step as i64 - 1)));
        // An axis is divided only into whole vectors.
        let has_tail = ends.known_len().is_none_or(|len| len % step != 0) && step > 1;
        let masks_from = has_tail.then_some(end);
        if let Some(interior) =
            strategy.interior.as_ref().filter(|_| axis + 1 == strategy.task.domain.len())
        {
            let head = e.fall_into(e.block());
            self.count_interior(interior, counter, whole);
            let after = self.e.begin_if(self.e.compare(SLT, self.e.get(counter), end));
            self.advance(axis, counter, masks_from);
            return self.e.leave(head, after);
        }
        let is_peeled = self.is_small && ends.known_len().is_none_or(|len| len > step);
        if !has_tail || is_peeled {
            self.count(axis, counter, whole, None);
        }
        if has_tail {
            self.count(axis, counter, end, masks_from);
        }
    }

    fn step(&self, axis: usize) -> usize {
        if axis + 1 == self.strategy.task.domain.len() { self.strategy.lanes } else { 1 }
    }

    /// If the next vector lies in the interior, goes on to the last that does and that starts below `end`.
    fn count_interior(&mut self, interior: &'a Interior, counter: Local<'ctx>, end: Val<'ctx>) {
        let (e, last) = (&self.e, interior.bounds.len() - 1);
        let int = |value: i32| e.int(Type::I64, value.into());
        let row = interior.bounds[last].coordinates();
        let mut is_inside = e.compare(SGE, e.get(counter), int(row.start));
        for (&index, extent) in self.strategy.task.body.params.iter().zip(&interior.bounds[..last])
        {
            let position =
                e.op(Sub, e.cast(self.raw(index), Type::I32, Type::I64), int(extent.start));
            is_inside = e.op(And, is_inside, e.compare(ULT, position, int(extent.len as i32)));
        }
        let end = e.intrinsic("llvm.smin", &[end, int(row.end - self.strategy.lanes as i32 + 1)]);
        let after = e.begin_if(is_inside);
        self.decided = Some(&interior.decided);
        self.count(last, counter, end, None);
        self.decided = None;
        self.e.fall_into(after);
    }

    /// Emits a loop while `counter` is below `end`.
    fn count(
        &mut self,
        axis: usize,
        counter: Local<'ctx>,
        end: Val<'ctx>,
        masks_from: Option<Val<'ctx>>,
    ) {
        let head = self.e.fall_into(self.e.block());
        let after = self.e.begin_if(self.e.compare(SLT, self.e.get(counter), end));
        self.advance(axis, counter, masks_from);
        self.e.leave(head, after);
    }

    /// Emits one row or one vector, whose lanes are off from the index `masks_from` on.
    fn advance(&mut self, axis: usize, counter: Local<'ctx>, masks_from: Option<Val<'ctx>>) {
        let (e, index) = (&self.e, self.e.get(counter));
        let step = e.int(Type::I64, self.step(axis) as i64);
        e.set(counter, e.op(Add, index, step));
        if axis == self.strategy.axis && axis + 1 == self.strategy.task.domain.len() {
            self.iterations_left =
                Some(e.op(Sub, e.op(Sub, self.ends(axis)[1], index), e.int(Type::I64, 1)));
        }
        if let Some(end) = masks_from {
            let left = e.intrinsic("llvm.smin", &[e.op(Sub, end, index), step]);
            let left = self.splat(e.cast(left, Type::I64, Type::I32));
            self.mask = Some(e.compare(SLT, self.lane_numbers(), left));
        }
        self.define(self.strategy.task.body.params[axis], self.e.cast(index, Type::I64, Type::I32));
        self.iterate(axis + 1);
        self.mask = None;
    }
}
