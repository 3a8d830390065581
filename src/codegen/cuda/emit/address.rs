//! Splits addresses into a part that varies and a constant, so that neighbours are recognised.

use inkwell::values::InstructionOpcode::*;
use smallvec::SmallVec;

use super::task::Function;
use crate::{
    codegen::llvm::Val,
    ir::{Component, Type, Value},
};

/// The widest access, in bytes.
pub const VECTOR_BYTES: usize = 16;

/// What the accesses to a cell, and to the cells at constant distances from it, have in common.
#[derive(Clone, PartialEq, Eq)]
pub struct Root<'ctx> {
    pub slot: usize,
    pub stride: usize,
    /// For each axis, the part of the index that is no constant.
    pub bases: SmallVec<[Option<Val<'ctx>>; 4]>,
}

#[derive(Clone)]
pub struct Address<'ctx> {
    pub root: Root<'ctx>,
    /// In bytes, from the root.
    pub displacement: i64,
}

impl<'ctx> Function<'_, 'ctx> {
    pub fn address(&self, component: Component, indices: &[Value]) -> Address<'ctx> {
        let layout = self.plan.task.layout(component.slot);
        let stride = layout.stride(component.index);
        let (mut bases, mut displacement) =
            (SmallVec::new(), layout.offset(component.index) as i64);
        for (axis, (&index, extent)) in indices.iter().zip(layout.axes()).enumerate() {
            let constant = self.value(index).into_int_value().get_sign_extended_constant();
            let (base, offset) = self.offsets.split(index);
            let steps = constant.map_or(offset.into(), |index| index - i64::from(extent.start));
            bases.push(constant.is_none().then(|| self.value(base)));
            // It can wrap only for an index that fails its check.
            let bytes = steps.wrapping_mul((layout.cells_per_step(axis) * stride) as i64);
            displacement = displacement.wrapping_add(bytes);
        }
        Address { root: Root { slot: component.slot, stride, bases }, displacement }
    }

    /// The bytes from the start of the buffer to the root, as an `i64`.
    pub fn offset_of(&self, root: &Root<'ctx>) -> Val<'ctx> {
        let (g, layout) = (self.g, self.plan.task.layout(root.slot));
        let terms = root.bases.iter().enumerate().filter_map(|(axis, &base)| {
            let position = g.op(Sub, base?, g.i32(layout.axes()[axis].start.into()));
            let step = g.i64((layout.cells_per_step(axis) * root.stride) as i64);
            Some(g.op(Mul, g.cast(position, Type::I32, Type::I64), step))
        });
        terms.reduce(|sum, term| g.op(Add, sum, term)).unwrap_or_else(|| g.i64(0))
    }

    /// A power of two, up to `VECTOR_BYTES`, that is sure to divide an address.
    pub fn alignment(&self, root: &Root<'ctx>, displacement: i64) -> usize {
        let layout = self.plan.task.layout(root.slot);
        let varying = (0..root.bases.len()).filter(|&axis| root.bases[axis].is_some());
        let steps = varying.map(|axis| layout.cells_per_step(axis) * root.stride);
        1 << steps
            .fold(VECTOR_BYTES | displacement as usize, |all, step| all | step)
            .trailing_zeros()
    }

    pub fn load(&mut self, component: Component, indices: &[Value]) -> Val<'ctx> {
        let (g, ty) = (self.g, self.plan.task.component_type(component));
        let address = self.address(component, indices);
        self.settle(component, &address, None);
        let Address { root, displacement } = &address;
        let start = g.offset(self.buffers[root.slot], self.offset_of(root));
        let load = |ty, at| g.load(ty, g.offset_by(start, at), self.alignment(root, at));

        // LLVM joins adjacent loads, but not three with the padding after them.
        let is_wanted = |index| self.plan.loads.contains(&Component { index, ..component });
        let is_triple = self.plan.task.layout(root.slot).types() == [ty; 3];
        let value = if is_triple && root.stride == VECTOR_BYTES && (0..3).all(is_wanted) {
            let cell = displacement.wrapping_sub(4 * component.index as i64);
            g.extract(
                load(g.vector_type(g.memory_type(ty), 4), cell),
                g.i32(component.index as i64),
            )
        } else {
            load(g.memory_type(ty), *displacement)
        };
        g.loaded(value, ty)
    }
}
