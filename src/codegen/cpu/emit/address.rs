//! Turns indices into cell numbers and addresses.

use inkwell::{
    IntPredicate,
    values::{BasicValue, InstructionOpcode::*},
};

use super::VectorEmitter;
use crate::{
    analysis::StencilPoint,
    codegen::{cpu::strategy::Class, llvm::Val},
    ir::{Constant, Layout, Type, Value},
};

/// Wider cells are gathered one by one, even if they are consecutive. It also bounds how far a load
/// reaches past the cells of the lanes that are on; see `memory::GUARD_BYTES`.
const MAX_CONSECUTIVE_SCALARS: usize = 16;

/// The most scalars from the cell of one lane to that of the next, for vectors to serve in place of a gather.
const MAX_STRIDED_SCALARS: usize = 8;

/// Past this, a task works on a stencil, whose cells gain more by sharing their lanes' addresses.
const MAX_TRIED_CELLS: usize = 8;

/// The row-major numbers of the cells that the lanes access.
#[derive(Clone, Copy)]
pub enum Cells<'ctx> {
    Same(Val<'ctx>),
    /// That of the first lane.
    Consecutive(Val<'ctx>),
    /// Lane `k` has the cell `first + k * step + skipped`, where `skipped` is less than `step`.
    Strided {
        first: Val<'ctx>,
        step: usize,
        skipped: usize,
    },
    /// Lanes that are off repeat one that is on.
    Scattered(Val<'ctx>),
}

/// They pass through the stack, since a load is cheaper than an extraction; it is volatile so that
/// LLVM leaves it one.
#[derive(Clone, Copy)]
pub struct LaneOffsets<'ctx> {
    stack: Val<'ctx>,
    ty: Type,
}

/// The cells from the bases of a place to its element.
pub fn displacement(layout: &Layout, place: &StencilPoint) -> i64 {
    let steps = place.offsets.iter().enumerate();
    steps.map(|(axis, &offset)| i64::from(offset) * layout.cells_per_step(axis) as i64).sum()
}

impl<'ctx> VectorEmitter<'_, 'ctx> {
    /// The narrowest type that holds the byte offsets of a slot.
    pub(super) fn offset_type(&self, slot: usize) -> Type {
        if self.strategy.task.layout(slot).bytes() < 1 << 30 { Type::I32 } else { Type::I64 }
    }

    /// The cells of `place` itself. Addresses of its neighbours are constants away.
    pub(super) fn cells(&self, slot: usize, place: &StencilPoint, ty: Type) -> Cells<'ctx> {
        let (layout, e) = (self.strategy.task.layout(slot), &self.e);
        let mut moving = (0..place.bases.len())
            .filter(|&axis| self.strategy.class(place.bases[axis]) != Class::Uniform);
        let scalars_per_cell =
            (0..layout.types().len()).map(|c| layout.stride(c)).max().unwrap_or(0) / ty.size();
        let is_consecutive = |axis: usize| {
            self.strategy.class(place.bases[axis]) == Class::Consecutive
                && layout.cells_per_step(axis) == 1
                && scalars_per_cell <= MAX_CONSECUTIVE_SCALARS
        };
        let step_along = |axis: usize| {
            let step = *self.strategy.steps.get(&place.bases[axis])?;
            let suits = axis + 1 == place.bases.len()
                && step <= MAX_STRIDED_SCALARS / scalars_per_cell.max(1)
                && !layout.is_external()
                && !self.shares_accesses;
            suits.then_some(step)
        };
        let scalar = || self.cell_number(slot, place, Type::I64, |base| self.raw(base));
        match (moving.next(), moving.next()) {
            (None, _) => Cells::Same(scalar()),
            (Some(axis), None) if is_consecutive(axis) => Cells::Consecutive(scalar()),
            (Some(axis), None) if let Some(step) = step_along(axis) => {
                let first_lane = |base| e.extract(self.vector(base), e.int(Type::I32, 0));
                let skipped = place.offsets[axis].rem_euclid(step as i32);
                let own = self.cell_number(slot, place, Type::I64, first_lane);
                let first = e.op(Sub, own, e.int(Type::I64, skipped.into()));
                Cells::Strided { first, step, skipped: skipped as usize }
            }
            _ => self.scattered_cells_of(slot, place),
        }
    }

    /// The cell of each lane, whatever their pattern.
    pub(super) fn scattered_cells_of(&self, slot: usize, place: &StencilPoint) -> Cells<'ctx> {
        let cells = self.cell_number(slot, place, self.offset_type(slot), |base| self.vector(base));
        Cells::Scattered(self.mask.map_or(cells, |mask| {
            self.e.select(
                mask,
                cells,
                self.splat(self.e.extract(cells, self.lowest(self.bits(mask)))),
            )
        }))
    }

    pub(super) fn cell_number(
        &self,
        slot: usize,
        place: &StencilPoint,
        ty: Type,
        base: impl Fn(Value) -> Val<'ctx>,
    ) -> Val<'ctx> {
        let (layout, e) = (self.strategy.task.layout(slot), &self.e);
        let terms = layout.axes().iter().enumerate().map(|(axis, extent)| {
            let base = base(place.bases[axis]);
            let number = |ty, value: i64| e.constant_like(Constant::from_i64(ty, value), base);
            let shift = i64::from(place.offsets[axis]) - i64::from(extent.start);
            // In 64 bits the cells of a stencil are constants away from each other. The sum is the same there unless
            // it has wrapped, which no index near zero has.
            let position = match ty == Type::I64
                && extent.start.unsigned_abs() as usize + extent.len <= 1 << 30
            {
                true => e.op(Add, e.cast(base, Type::I32, ty), number(ty, shift)),
                false => e.cast(e.op(Add, base, number(Type::I32, shift)), Type::I32, ty),
            };
            e.op(Mul, position, number(ty, layout.cells_per_step(axis) as i64))
        });
        terms.reduce(|sum, term| e.op(Add, sum, term)).unwrap_or_else(|| e.int(ty, 0))
    }

    /// Whether to look, at run time, for scattered cells that lie side by side. The indices of a mesh
    /// or of a slow flow mostly do.
    pub(super) fn tries_adjacency(&self, stride: usize, ty: Type) -> bool {
        self.is_small
            && self.irregular_cells <= MAX_TRIED_CELLS
            && self.mask.is_none()
            && stride <= 4 * ty.size()
    }

    /// Emits `adjacent`, given the first cell, for when `cells` are consecutive, else `scattered`.
    pub(super) fn by_adjacency(
        &self,
        slot: usize,
        cells: Val<'ctx>,
        adjacent: impl FnOnce(Val<'ctx>),
        scattered: impl FnOnce(),
    ) {
        self.by_pattern(slot, cells, Some(self.lane_numbers()), adjacent, scattered);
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

    /// Emits `same`, given the cell, for when all lanes have one, else `scattered`.
    pub(super) fn by_sameness(
        &self,
        slot: usize,
        cells: Val<'ctx>,
        same: impl FnOnce(Val<'ctx>),
        scattered: impl FnOnce(),
    ) {
        self.by_pattern(slot, cells, None, same, scattered);
    }

    /// Emits `matches` for when `cells` are the first plus `steps`, else `scattered`.
    fn by_pattern(
        &self,
        slot: usize,
        cells: Val<'ctx>,
        steps: Option<Val<'ctx>>,
        matches: impl FnOnce(Val<'ctx>),
        scattered: impl FnOnce(),
    ) {
        let (e, ty) = (&self.e, self.offset_type(slot));
        let first = e.extract(cells, e.int(Type::I32, 0));
        let all = self.splat(first);
        let expected = steps.map_or(all, |steps| e.op(Add, all, e.cast(steps, Type::I32, ty)));
        let (together, after) =
            (e.begin_if(self.any(e.compare(IntPredicate::NE, cells, expected))), e.block());
        scattered();
        e.leave(after, together);
        matches(e.cast(first, ty, Type::I64));
        e.fall_into(after);
    }

    /// The bytes from the start of an array to each lane's cell.
    pub(super) fn offsets_of(&self, slot: usize, cells: Val<'ctx>, stride: usize) -> Val<'ctx> {
        let stride = Constant::from_i64(self.offset_type(slot), stride as i64);
        self.e.op(Mul, cells, self.e.constant_like(stride, cells))
    }

    pub(super) fn lane_offsets(
        &self,
        slot: usize,
        cells: Val<'ctx>,
        stride: usize,
    ) -> LaneOffsets<'ctx> {
        self.stacked_offsets(slot, self.offsets_of(slot, cells, stride))
    }

    pub(super) fn stacked_offsets(&self, slot: usize, offsets: Val<'ctx>) -> LaneOffsets<'ctx> {
        let ty = self.offset_type(slot);
        LaneOffsets { stack: self.on_stack(&[offsets], ty.size()), ty }
    }

    /// The address of a lane's cell, in an array that starts at `start`.
    pub(super) fn lane_address(
        &self,
        start: Val<'ctx>,
        LaneOffsets { stack, ty }: LaneOffsets<'ctx>,
        lane: Val<'ctx>,
    ) -> Val<'ctx> {
        let e = &self.e;
        let address = e.offset(stack, e.op(Mul, lane, e.int(Type::I32, ty.size() as i64)));
        let offset = e.load(e.scalar_type(ty), address, ty.size());
        offset.as_instruction_value().and_then(|load| load.set_volatile(true).ok());
        e.offset(start, offset)
    }

    /// Stores vectors, whose scalars have `size` bytes, side by side on the stack.
    pub(super) fn on_stack(&self, vectors: &[Val<'ctx>], size: usize) -> Val<'ctx> {
        let (e, stack) = (&self.e, self.e.array(vectors[0].get_type(), vectors.len()));
        for (k, &vector) in vectors.iter().enumerate() {
            e.store(e.offset_by(stack, (k * self.strategy.lanes * size) as i64), vector, size);
        }
        stack
    }
}
