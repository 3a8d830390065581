//! Writes to scattered cells. They are transposed as they are computed, and then written lane by
//! lane, up to four scalars at once: a few from registers, a large stencil in a loop from the stack.

use inkwell::values::InstructionOpcode::*;

use super::{CellScalars, Group, VectorEmitter, WriteKind};
use crate::{
    codegen::{
        cpu::{
            emit::{
                address::{Cells, LaneOffsets},
                subroutines::SharedAccess,
            },
            groups::CellWrite,
            strategy::WriteRoute,
        },
        llvm::Val,
    },
    ir::{AccessKind, Type},
};

/// For more cells, a loop over the lanes is as fast as straight code, and far quicker to compile.
const MAX_UNROLLED_CELLS: usize = 2;

/// Up to four adjacent scalars for each lane.
#[derive(Clone)]
pub struct Piece<'ctx> {
    /// One vector for a single scalar, else the four that `transpose` gives.
    vectors: Vec<Val<'ctx>>,
    /// Where they also wait, unless the scatter is unrolled.
    stack: Option<Val<'ctx>>,
    width: usize,
    /// From the address of the first cell of the stencil.
    bytes: i64,
}

/// The writes of one group, on the stack.
pub struct Scatter<'ctx> {
    target: WriteKind<'ctx>,
    /// What `aim` needs, unless that has been done.
    reach: Option<(Val<'ctx>, [i64; 2])>,
    offsets: LaneOffsets<'ctx>,
    pieces: Vec<Piece<'ctx>>,
}

impl<'ctx> VectorEmitter<'_, 'ctx> {
    /// After the last cell of a group, it may give what is left to `scatter`.
    pub(super) fn write_scattered(
        &self,
        target: WriteKind<'ctx>,
        group: &Group,
        cell: &CellWrite,
        staged: &mut Vec<Piece<'ctx>>,
        is_last: bool,
    ) -> Option<Scatter<'ctx>> {
        let step = |cell: &CellWrite| self.step_to(group, cell);
        let stage = |cell, is_unrolled| {
            let rows = self.rows(target, cell).into_iter();
            rows.flat_map(move |row| self.stage(target, &row, step(cell), is_unrolled))
        };
        let is_unrolled =
            self.is_small && self.mask.is_none() && group.cells.len() <= MAX_UNROLLED_CELLS;
        if !is_unrolled {
            staged.extend(stage(cell, false));
        }
        if !is_last {
            return None;
        }
        let Cells::Scattered(cells) = self.written_cells(target, group, &group.cells[0]) else {
            unreachable!("the cells of a group have the same bases")
        };
        let margins = self.margins(group);
        if !is_unrolled {
            let (offsets, pieces) =
                (self.lane_offsets(target.slot, cells, target.stride), std::mem::take(staged));
            return Some(Scatter { target, reach: Some((cells, margins)), offsets, pieces });
        }
        let target = self.aim(target, cells, margins);
        let unrolled = || {
            let pieces: Vec<_> = group.cells.iter().flat_map(|cell| stage(cell, true)).collect();
            self.scatter_unrolled(target, cells, &pieces);
        };
        if target.route == WriteRoute::Atomic || !self.tries_adjacency(target.stride, target.ty) {
            unrolled();
            return None;
        }
        let adjacent = |first| {
            for (cell, row) in group
                .cells
                .iter()
                .flat_map(|cell| self.rows(target, cell).into_iter().map(move |row| (cell, row)))
            {
                let start = self
                    .e
                    .offset_by(target.buffer, row.start as i64 + step(cell) * target.stride as i64);
                self.write_vectors(
                    target,
                    self.cell_address(start, first, target.stride),
                    &row.values,
                    None,
                );
            }
        };
        self.by_adjacency(target.slot, cells, adjacent, unrolled);
        None
    }

    /// Writes each scalar of the cell through a subroutine.
    pub(super) fn scatter_by_call(
        &mut self,
        target: WriteKind<'ctx>,
        cell: &CellWrite,
        cells: Val<'ctx>,
    ) {
        let WriteKind { slot, touch, route, ty, .. } = target;
        let access = SharedAccess { touch, route, ty, offset_type: self.offset_type(slot) };
        let target = self.aim(target, cells, [0, 0]);
        let offsets = self.offsets_of(slot, cells, target.stride);
        for (&component, &value) in &cell.values {
            let start =
                self.e.offset_by(target.buffer, self.layout(target).offset(component) as i64);
            let arguments =
                [start, offsets, self.e.stored(self.vector(value), ty), self.full_mask()];
            self.call_shared(access, &arguments, |this, own| {
                this.mask = Some(own[3]);
                let values = this.on_stack(&own[2..3], ty.size());
                let piece = Piece { vectors: Vec::new(), stack: Some(values), width: 1, bytes: 0 };
                let (target, offsets) =
                    (WriteKind { buffer: own[0], ..target }, this.stacked_offsets(slot, own[1]));
                this.scatter(&[Scatter { target, reach: None, offsets, pieces: vec![piece] }]);
                Vec::new()
            });
        }
    }

    /// Cuts up the row of the cell that lies `cells` after the first of its stencil.
    fn stage(
        &self,
        target: WriteKind<'ctx>,
        row: &CellScalars<'ctx>,
        cells: i64,
        is_unrolled: bool,
    ) -> Vec<Piece<'ctx>> {
        let (size, mut pieces, mut position) = (target.ty.size(), Vec::new(), 0);
        let widest = if target.route == WriteRoute::Atomic { 1 } else { 4 };
        let runs = row.values.chunk_by(|a, b| a.is_some() == b.is_some());
        for run in runs.flat_map(|run| run.chunks(widest)) {
            let bytes = cells * target.stride as i64 + (row.start + position * size) as i64;
            position += run.len();
            let Some(first) = run[0] else { continue };
            let vectors = match run.len() {
                1 => vec![first],
                _ => self
                    .transpose([0, 1, 2, 3].map(|k| run.get(k).copied().flatten().unwrap_or(first)))
                    .into(),
            };
            let stack = (!is_unrolled).then(|| self.on_stack(&vectors, size));
            pieces.push(Piece { vectors, stack, width: run.len(), bytes });
        }
        pieces
    }

    fn scatter_unrolled(&self, target: WriteKind<'ctx>, cells: Val<'ctx>, pieces: &[Piece<'ctx>]) {
        let (e, offsets) = (&self.e, self.lane_offsets(target.slot, cells, target.stride));
        for lane in 0..self.strategy.lanes {
            let number = e.int(Type::I32, lane as i64);
            let cell = self.lane_address(target.buffer, offsets, number);
            for Piece { vectors, width, bytes, .. } in pieces {
                let value = match vectors[..] {
                    [only] => e.extract(only, number),
                    _ => e.shuffle(vectors[lane % 4], vectors[0], (lane / 4 * 4..).take(*width)),
                };
                self.combine(target, e.offset_by(cell, *bytes), value);
            }
        }
    }

    /// Writes several groups in one loop over the lanes.
    pub(super) fn scatter(&self, groups: &[Scatter<'ctx>]) {
        let e = &self.e;
        let int = |value: usize| e.int(Type::I32, value as i64);
        let aim = |&Scatter { target, reach, .. }: &Scatter<'ctx>| {
            reach.map_or(target, |(cells, margins)| self.aim(target, cells, margins))
        };
        let targets: Vec<_> = groups.iter().map(aim).collect();
        let only_adds = groups.iter().all(|group| group.target.touch != AccessKind::Store);
        self.for_each_lane(|turn| {
            // Adjacent lanes often add to the same cells, and each would wait for the one before. So
            // the two halves of the vector take turns.
            let lane = match only_adds && self.mask.is_none() {
                true => {
                    let half = e.op(Mul, e.op(And, turn, int(1)), int(self.strategy.lanes / 2));
                    e.op(Add, half, e.op(LShr, turn, int(1)))
                }
                false => turn,
            };
            let vector = e.op(Mul, e.op(And, lane, int(3)), int(self.strategy.lanes));
            let in_transposed = e.op(Add, vector, e.op(And, lane, int(!3)));
            for (&target, &Scatter { offsets, ref pieces, .. }) in targets.iter().zip(groups) {
                let (size, scalar) = (target.ty.size(), e.memory_type(target.ty));
                let cell = self.lane_address(target.buffer, offsets, lane);
                for (piece, stack) in pieces.iter().filter_map(|piece| Some((piece, piece.stack?)))
                {
                    let (first, ty) = match piece.width {
                        1 => (lane, scalar),
                        width => (in_transposed, e.vector_type(scalar, width)),
                    };
                    let value = e.load(ty, e.offset(stack, e.op(Mul, first, int(size))), size);
                    self.combine(target, e.offset_by(cell, piece.bytes), value);
                }
            }
        });
    }
}
