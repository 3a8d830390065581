//! The private route. A thread adds in place where it owns the cells, and else to its copy of the
//! slot. It tracks the cells that it writes there, so that only those are merged.

use std::mem::offset_of;

use inkwell::{IntPredicate, values::InstructionOpcode::*};

use super::{VectorEmitter, WriteKind};
use crate::{
    codegen::{
        cpu::{
            private::{CopyView, is_tracked},
            strategy::WriteRoute,
        },
        llvm::{Local, Val},
    },
    ir::{Reduction, Type},
};

const ENDS: [Reduction; 2] = [Reduction::Min, Reduction::Max];

/// What the generated code holds of a `CopyView`.
pub struct CopyState<'ctx> {
    start: Val<'ctx>,
    owned: [Val<'ctx>; 2],
    /// The least and the greatest cell of each lane.
    touched: [Local<'ctx>; 2],
}

impl<'ctx> VectorEmitter<'_, 'ctx> {
    fn copy_field(&self, number: usize, offset: usize) -> Val<'ctx> {
        let bytes = number * size_of::<CopyView>() + offset;
        self.e.offset_by(self.e.function.get_params()[3], bytes as i64)
    }

    pub(in super::super) fn open_copy(&self, number: usize) -> CopyState<'ctx> {
        let (e, ty) = (&self.e, self.offset_type(self.strategy.private_slots[number]));
        let field = |ty, offset| e.load(ty, self.copy_field(number, offset), 8);
        let owned = [0, 8].map(|side| offset_of!(CopyView, owned) + side);
        let none = |how| e.constants(vec![e.identity(how, ty); self.strategy.lanes]);
        CopyState {
            start: field(e.pointer_type(), offset_of!(CopyView, start)),
            owned: owned.map(|offset| field(e.scalar_type(Type::I64), offset)),
            touched: ENDS.map(|how| e.local(none(how))),
        }
    }

    /// Chooses the buffer for writes to the cells from `margins[0]` to `margins[1]` after `cells`.
    /// Those are one `i64`, or a vector of the slot's offset type.
    pub(super) fn aim(
        &self,
        target: WriteKind<'ctx>,
        cells: Val<'ctx>,
        margins: [i64; 2],
    ) -> WriteKind<'ctx> {
        let number = self.strategy.private_slots.binary_search(&target.slot);
        let (Ok(number), WriteRoute::Private) = (number, target.route) else { return target };
        let (e, copy, ty) = (&self.e, &self.copies[number], self.offset_type(target.slot));
        if !is_tracked(self.layout(target)) {
            return WriteKind { buffer: copy.start, ..target };
        }
        let is_vector = e.lanes(cells).is_some();
        let is_beyond = |side: usize, predicate| {
            let limit = e.op(Sub, copy.owned[side], e.int(Type::I64, margins[side]));
            let limit = if is_vector { self.in_every_lane(target.slot, limit) } else { limit };
            e.compare(predicate, cells, limit)
        };
        let strays = e.op(Or, is_beyond(0, IntPredicate::SLT), is_beyond(1, IntPredicate::SGT));
        let strays = if is_vector { self.any(strays) } else { strays };
        let after = e.begin_if(strays);
        let cells = if is_vector { cells } else { self.in_every_lane(target.slot, cells) };
        for ((end, margin), how) in copy.touched.into_iter().zip(margins).zip(ENDS) {
            let reached = e.op(Add, cells, self.splat(e.int(ty, margin)));
            e.set(end, e.binary(how.operation(), ty, e.get(end), reached));
        }
        e.fall_into(after);
        WriteKind { buffer: e.select(strays, copy.start, target.buffer), ..target }
    }

    pub(in super::super) fn report_touched(&self) {
        let (e, slots) = (&self.e, self.strategy.private_slots.iter().enumerate());
        for (number, &slot) in
            slots.filter(|(_, slot)| is_tracked(self.strategy.task.layout(**slot)))
        {
            let ty = self.offset_type(slot);
            for (side, how) in ENDS.into_iter().enumerate() {
                let new = self.reduce(how, ty, e.get(self.copies[number].touched[side]));
                let field = self.copy_field(number, offset_of!(CopyView, touched) + 8 * side);
                let (old, new) =
                    (e.load(e.scalar_type(Type::I64), field, 8), e.cast(new, ty, Type::I64));
                e.store(field, e.binary(how.operation(), Type::I64, old, new), 8);
            }
        }
    }
}
