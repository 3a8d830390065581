//! Gathers from a row so short that two registers hold it. One permutation then does for all lanes.

use inkwell::values::InstructionOpcode::*;

use super::VectorEmitter;
use crate::{
    analysis::StencilPoint,
    codegen::{cpu::strategy::Class, llvm::Val},
    ir::{Component, Type},
};

/// The words in a register of AVX-512, which alone has such a permutation.
const WORDS: usize = 16;
/// Of a cell. Wider ones take longer to take apart than to gather.
const MAX_WORDS_IN_CELL: usize = 4;

impl<'ctx> VectorEmitter<'_, 'ctx> {
    /// `None` unless the lanes differ only along the last axis of the slot, and that is short.
    pub(super) fn look_up(&self, component: Component, place: &StencilPoint) -> Option<Val<'ctx>> {
        let (e, task, lanes) = (&self.e, &self.strategy.task, self.strategy.lanes);
        let (layout, ty) = (task.layout(component.slot), task.component_type(component));
        let ((&index, outer), extent) = (place.bases.split_last()?, layout.axes().last()?);
        let suits = self.target.vector_bits == 32 * WORDS
            && lanes.is_multiple_of(WORDS)
            && ty.size() == 4
            && layout.stride(component.index) <= 4 * MAX_WORDS_IN_CELL
            && extent.len <= 2 * WORDS
            && !layout.is_external()
            && !self.shares_accesses
            && self.strategy.class(index) == Class::Varying
            && outer.iter().all(|&base| self.strategy.class(base) == Class::Uniform);
        if !suits {
            return None;
        }
        let mut first = place.clone();
        let offset = std::mem::replace(&mut first.offsets[outer.len()], extent.start);
        let base = |base| if base == index { e.int(Type::I32, 0) } else { self.raw(base) };
        let row = self.cell_number(component.slot, &first, Type::I64, base);
        let [low, high] = self.table(component, row, extent.len);

        let shift = e.int(Type::I32, offset.wrapping_sub(extent.start).into());
        let picks = e.op(Add, self.raw(index), self.splat(shift));
        let pick = |first| {
            let picks = e.shuffle(picks, picks, first..first + WORDS);
            let call = e.call("llvm.x86.avx512.vpermi2var.d.512", &[], &[low, picks, high]);
            call.try_as_basic_value().unwrap_basic()
        };
        let found = self.concatenate(&Vec::from_iter((0..lanes).step_by(WORDS).map(pick)));
        Some(e.convert(BitCast, found, e.vector_type(e.memory_type(ty), lanes)))
    }

    /// The component of `len` cells from `first` on, in two registers.
    fn table(
        &self,
        Component { slot, index }: Component,
        first: Val<'ctx>,
        len: usize,
    ) -> [Val<'ctx>; 2] {
        let (e, layout, lanes) = (&self.e, self.strategy.task.layout(slot), self.strategy.lanes);
        let (offset, stride) = (layout.offset(index), layout.stride(index));
        let array = e.offset_by(self.buffers[slot], (offset - offset % stride) as i64);
        let start = self.cell_address(array, first, stride);
        let load = |cell: usize| {
            let start = e.offset_by(start, (cell * stride) as i64);
            let vectors = self.load_vectors(slot, start, Type::I32, stride / 4, None);
            self.deinterleave(&vectors, offset % stride / 4)
        };
        let words = self.concatenate(&Vec::from_iter((0..len.max(1)).step_by(lanes).map(load)));
        [0, WORDS].map(|first| e.shuffle(words, words, first..first + WORDS))
    }
}
