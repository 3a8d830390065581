//! Turns indices into cell numbers and addresses.

use inkwell::values::InstructionOpcode::*;

use super::Function;
use crate::{
    codegen::{cpu::plan::Class, groups::Place, llvm::Val},
    ir::{Constant, Layout, Type, Value},
};

/// Wider cells are gathered one by one, even if they are consecutive. It also bounds how far a load
/// reaches past the cells of the lanes that are on; see `memory::GUARD_BYTES`.
const MAX_CONSECUTIVE_SCALARS: usize = 16;

/// The row-major numbers of the cells that the lanes access.
#[derive(Clone, Copy)]
pub enum Cells<'ctx> {
    Same(Val<'ctx>),
    /// That of the first lane.
    Consecutive(Val<'ctx>),
    /// Lanes that are off repeat one that is on.
    Scattered(Val<'ctx>),
}

/// The cells from the bases of a place to its element.
pub fn displacement(layout: &Layout, place: &Place) -> i64 {
    let steps = place.offsets.iter().enumerate();
    steps.map(|(axis, &offset)| i64::from(offset) * layout.cells_per_step(axis) as i64).sum()
}

impl<'ctx> Function<'_, 'ctx> {
    /// The narrowest type that holds the byte offsets of a slot.
    pub(super) fn offset_type(&self, slot: usize) -> Type {
        if self.plan.task.layout(slot).bytes() < 1 << 30 { Type::I32 } else { Type::I64 }
    }

    /// The cells of `place` itself. Addresses of its neighbours are constants away.
    pub(super) fn cells(&self, slot: usize, place: &Place, ty: Type) -> Cells<'ctx> {
        let (layout, e) = (self.plan.task.layout(slot), &self.e);
        let mut moving = (0..place.bases.len())
            .filter(|&axis| self.plan.class(place.bases[axis]) != Class::Uniform);
        let scalars_per_cell =
            (0..layout.types().len()).map(|c| layout.stride(c)).max().unwrap_or(0) / ty.size();
        let is_consecutive = |axis: usize| {
            self.plan.class(place.bases[axis]) == Class::Consecutive
                && layout.cells_per_step(axis) == 1
                && scalars_per_cell <= MAX_CONSECUTIVE_SCALARS
        };
        let scalar = || self.cell_number(slot, place, Type::I64, |base| self.raw(base));
        match (moving.next(), moving.next()) {
            (None, _) => Cells::Same(scalar()),
            (Some(axis), None) if is_consecutive(axis) => Cells::Consecutive(scalar()),
            _ => {
                let cells =
                    self.cell_number(slot, place, self.offset_type(slot), |base| self.vector(base));
                Cells::Scattered(self.mask.map_or(cells, |mask| {
                    e.select(
                        mask,
                        cells,
                        self.splat(e.extract(cells, self.lowest(self.bits(mask)))),
                    )
                }))
            }
        }
    }

    fn cell_number(
        &self,
        slot: usize,
        place: &Place,
        ty: Type,
        base: impl Fn(Value) -> Val<'ctx>,
    ) -> Val<'ctx> {
        let (layout, e) = (self.plan.task.layout(slot), &self.e);
        let terms = layout.axes().iter().enumerate().map(|(axis, extent)| {
            let base = base(place.bases[axis]);
            let number = |ty, value: i64| e.constant_like(Constant::from_i64(ty, value), base);
            let position = e.op(
                Add,
                base,
                number(Type::I32, i64::from(place.offsets[axis]) - i64::from(extent.start)),
            );
            e.op(
                Mul,
                e.cast(position, Type::I32, ty),
                number(ty, layout.cells_per_step(axis) as i64),
            )
        });
        terms.reduce(|sum, term| e.op(Add, sum, term)).unwrap_or_else(|| e.int(ty, 0))
    }

    /// The address of the cell with a scalar number, in an array that starts at `start`.
    pub(super) fn cell_address(
        &self,
        start: Val<'ctx>,
        cell: Val<'ctx>,
        stride: usize,
    ) -> Val<'ctx> {
        self.e.offset(start, self.e.op(Mul, cell, self.e.int(Type::I64, stride as i64)))
    }

    /// The bytes from the start of an array to each of these cells.
    pub(super) fn byte_offsets(&self, slot: usize, cells: Val<'ctx>, stride: usize) -> Val<'ctx> {
        let stride = Constant::from_i64(self.offset_type(slot), stride as i64);
        self.e.op(Mul, cells, self.e.constant_like(stride, cells))
    }
}
