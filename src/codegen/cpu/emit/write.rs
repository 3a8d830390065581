//! Stores and accumulates, a cell at a time. Scattered cells are transposed onto the stack as they
//! are computed; one loop over the lanes then writes a whole stencil, four scalars at once.

use inkwell::{IntPredicate, values::InstructionOpcode::*};
use rustc_hash::FxHashMap;

use super::{
    Function,
    address::{Cells, displacement},
};
use crate::{
    codegen::{
        cpu::plan::{Class, Route},
        groups::{CellWrite, StencilWrite},
        llvm::{Local, Val, built},
    },
    ir::{Arrangement, Binary, Constant, Layout, Reduction, Touch, Type},
};

type Group = StencilWrite<Option<(Route, bool)>>;

/// The writes of one block.
pub struct Writes<'a, 'ctx> {
    groups: &'a [Group],
    /// The group and the cell that the write at a position completes.
    completed: FxHashMap<usize, (usize, usize)>,
    /// By group.
    staged: Vec<Vec<Piece<'ctx>>>,
}

impl<'a> Writes<'a, '_> {
    pub fn new(groups: &'a [Group]) -> Self {
        let cells = groups.iter().enumerate().flat_map(|(group, found)| {
            found.cells.iter().enumerate().map(move |(cell, write)| (write.last, (group, cell)))
        });
        Self { groups, completed: cells.collect(), staged: vec![Vec::new(); groups.len()] }
    }
}

/// Up to four adjacent scalars for each lane, waiting on the stack.
#[derive(Clone, Copy)]
struct Piece<'ctx> {
    stack: Val<'ctx>,
    width: usize,
    /// From the start of the buffer, for the lane whose first cell is number zero.
    bytes: i64,
}

/// The terms of an accumulate to a fixed element, combined lane by lane until the thread ends.
pub struct Total<'ctx> {
    sums: Local<'ctx>,
    /// Null until a term comes.
    address: Local<'ctx>,
    target: Target,
}

#[derive(Clone, Copy)]
struct Target {
    touch: Touch,
    ty: Type,
    route: Route,
}

/// The scalars of a cell that lie side by side from byte `start`; `None` where none is written.
struct Row<'ctx> {
    start: usize,
    values: Vec<Option<Val<'ctx>>>,
}

impl<'ctx> Function<'_, 'ctx> {
    pub(super) fn write(&mut self, writes: &mut Writes<'_, 'ctx>, position: usize) {
        let Some(&(number, cell)) = writes.completed.get(&position) else { return };
        let group = &writes.groups[number];
        let (cell, (route, is_fixed)) =
            (&group.cells[cell], group.kind.expect("a write has a route"));
        let (slot, target) = (group.slot, Target { touch: group.touch, ty: group.ty, route });
        let (layout, buffer) = (self.plan.task.layout(slot), self.destination(slot, route));
        let varies = |cell: &CellWrite| {
            cell.values.values().any(|&value| self.plan.class(value) != Class::Uniform)
        };
        let stores_varying = target.touch == Touch::Store && group.cells.iter().any(varies);
        let cells_of =
            |this: &Self, cell: &CellWrite| match this.cells(slot, &cell.place, target.ty) {
                Cells::Same(cell) if stores_varying => {
                    Cells::Scattered(this.splat(this.narrow(slot, cell)))
                }
                Cells::Consecutive(first) if route == Route::Atomic => {
                    let lanes = this.e.cast(this.lane_numbers(), Type::I32, this.offset_type(slot));
                    Cells::Scattered(this.e.op(Add, this.splat(this.narrow(slot, first)), lanes))
                }
                cells => cells,
            };
        self.loaded.forget(slot);
        let stride = cell.values.keys().next().map_or(0, |&component| layout.stride(component));
        match cells_of(self, cell) {
            Cells::Same(number) => {
                self.touch(slot, route, self.splat(self.narrow(slot, number)), [0, 0]);
                for (&component, &value) in &cell.values {
                    let address = self.cell_address(
                        self.e.offset_by(buffer, layout.offset(component) as i64),
                        number,
                        stride,
                    );
                    match target.touch {
                        Touch::Accumulate(how) if is_fixed => {
                            self.add_to_total(target, how, address, self.vector(value))
                        }
                        Touch::Accumulate(how) => {
                            let term = self.reduce(
                                how,
                                target.ty,
                                self.on_lanes(how, target.ty, self.vector(value)),
                            );
                            self.combine(target, address, term);
                        }
                        _ => {
                            self.combine(target, address, self.e.stored(self.raw(value), target.ty))
                        }
                    }
                }
            }
            Cells::Consecutive(first) => {
                self.touch(
                    slot,
                    route,
                    self.splat(self.narrow(slot, first)),
                    [0, self.plan.lanes as i64 - 1],
                );
                for row in self.rows(layout, cell, target.ty) {
                    let start = self.cell_address(
                        self.e.offset_by(buffer, row.start as i64),
                        first,
                        stride,
                    );
                    self.write_consecutive(target, start, &row);
                }
            }
            Cells::Scattered(_) => {
                let from_first = |cell: &CellWrite| {
                    displacement(layout, &cell.place) - displacement(layout, &group.cells[0].place)
                };
                for row in self.rows(layout, cell, target.ty) {
                    writes.staged[number].extend(self.stage(
                        target,
                        &row,
                        from_first(cell) * stride as i64,
                    ));
                }
                if position == group.last()
                    && let Cells::Scattered(cells) = cells_of(self, &group.cells[0])
                {
                    let displacements = group.cells.iter().map(from_first);
                    self.touch(
                        slot,
                        route,
                        cells,
                        [displacements.clone().fold(0, i64::min), displacements.fold(0, i64::max)],
                    );
                    self.scatter(
                        target,
                        buffer,
                        self.byte_offsets(slot, cells, stride),
                        &writes.staged[number],
                    );
                }
            }
        }
    }

    fn destination(&self, slot: usize, route: Route) -> Val<'ctx> {
        let private = self.private_number(slot, route);
        self.buffers[private.map_or(slot, |number| self.plan.task.slots.len() + number)]
    }

    fn private_number(&self, slot: usize, route: Route) -> Option<usize> {
        self.plan.private_slots.binary_search(&slot).ok().filter(|_| route == Route::Private)
    }

    fn narrow(&self, slot: usize, cell: Val<'ctx>) -> Val<'ctx> {
        self.e.cast(cell, Type::I64, self.offset_type(slot))
    }

    /// Padding counts as written, with zeros, so that a padded cell is one full vector.
    fn rows(&self, layout: &Layout, cell: &CellWrite, ty: Type) -> Vec<Row<'ctx>> {
        let value = |value| Some(self.e.stored(self.vector(value), ty));
        if layout.arrangement() == Arrangement::Planar {
            let row =
                |(&component, &v)| Row { start: layout.offset(component), values: vec![value(v)] };
            return cell.values.iter().map(row).collect();
        }
        let mut values = vec![None; layout.stride(0) / ty.size()];
        for (&component, &written) in &cell.values {
            values[layout.offset(component) / ty.size()] = value(written);
        }
        let last = layout.types().len() - 1;
        let padding = (layout.offset(last) + layout.types()[last].size()).div_ceil(ty.size());
        if values[..padding].iter().all(Option::is_some) {
            values[padding..].fill(Some(self.splat(self.e.memory_type(ty).const_zero())));
        }
        vec![Row { start: 0, values }]
    }

    fn write_consecutive(&self, target: Target, start: Val<'ctx>, row: &Row<'ctx>) {
        let (e, lanes, stride, size) =
            (&self.e, self.plan.lanes, row.values.len(), target.ty.size());
        let zero = self.splat(e.memory_type(target.ty).const_zero());
        let mut vectors =
            self.interleave(&Vec::from_iter(row.values.iter().map(|value| value.unwrap_or(zero))));
        if let Touch::Accumulate(how) = target.touch {
            for (new, old) in vectors.iter_mut().zip(self.load_vectors(start, target.ty, stride)) {
                *new = e.binary(how.operation(), target.ty, old, *new);
            }
        }
        let store = |mask: Option<Val<'ctx>>| {
            for (number, &vector) in vectors.iter().enumerate() {
                let (scalars, address) = (
                    number * lanes..(number + 1) * lanes,
                    e.offset_by(start, (number * lanes * size) as i64),
                );
                if mask.is_none() && row.values.iter().all(Option::is_some) {
                    e.store(address, vector, size);
                    continue;
                }
                let wanted = e.constants(
                    scalars
                        .clone()
                        .map(|k| e.constant(Constant::bool(row.values[k % stride].is_some()))),
                );
                let wanted = mask.map_or(wanted, |mask| {
                    e.op(And, wanted, e.shuffle(mask, mask, scalars.map(|k| k / stride)))
                });
                e.call(
                    "llvm.masked.store",
                    &[vector.get_type(), e.pointer_type()],
                    &[vector, address, wanted],
                );
            }
        };
        let Some(mask) = self.mask.filter(|_| stride > 1 || !self.target.has_cheap_masks) else {
            return store(self.mask);
        };
        let is_full =
            e.compare(IntPredicate::EQ, self.bits(mask), e.int(Type::I32, (1 << lanes) - 1));
        let (partial, after) = (e.begin_if(e.likely(is_full)), e.block());
        store(None);
        e.leave(after, partial);
        store(Some(mask));
        e.fall_into(after);
    }

    fn stage(&self, target: Target, row: &Row<'ctx>, cell_bytes: i64) -> Vec<Piece<'ctx>> {
        let (e, size, mut pieces, mut position) = (&self.e, target.ty.size(), Vec::new(), 0);
        let widest = if target.route == Route::Atomic { 1 } else { 4 };
        for run in row
            .values
            .chunk_by(|a, b| a.is_some() == b.is_some())
            .flat_map(|run| run.chunks(widest))
        {
            let bytes = cell_bytes + (row.start + position * size) as i64;
            position += run.len();
            let Some(first) = run[0] else { continue };
            let vectors = match run.len() {
                1 => vec![first],
                _ => self
                    .transpose([0, 1, 2, 3].map(|k| run.get(k).copied().flatten().unwrap_or(first)))
                    .into(),
            };
            let stack = e.array(first.get_type(), vectors.len());
            for (k, &vector) in vectors.iter().enumerate() {
                e.store(e.offset_by(stack, (k * self.plan.lanes * size) as i64), vector, size);
            }
            pieces.push(Piece { stack, width: run.len(), bytes });
        }
        pieces
    }

    fn scatter(
        &self,
        target: Target,
        buffer: Val<'ctx>,
        offsets: Val<'ctx>,
        pieces: &[Piece<'ctx>],
    ) {
        let (e, size, scalar) = (&self.e, target.ty.size(), self.e.memory_type(target.ty));
        let int = |value: usize| e.int(Type::I32, value as i64);
        let offset_type = offsets.into_vector_value().get_type().get_element_type();
        let offset_size = offset_type.into_int_type().get_bit_width() as usize / 8;
        let stacked_offsets = e.array(offsets.get_type(), 1);
        e.store(stacked_offsets, offsets, offset_size);
        self.for_each_lane(|lane| {
            let offset = e.load(
                offset_type,
                e.offset(stacked_offsets, e.op(Mul, lane, int(offset_size))),
                offset_size,
            );
            let cell = e.offset(buffer, offset);
            let in_transposed = e.op(
                Add,
                e.op(Mul, e.op(And, lane, int(3)), int(self.plan.lanes)),
                e.op(And, lane, int(!3)),
            );
            for piece in pieces {
                let (first, ty) = if piece.width == 1 {
                    (lane, scalar)
                } else {
                    (in_transposed, e.vector_type(scalar, piece.width))
                };
                let value = e.load(ty, e.offset(piece.stack, e.op(Mul, first, int(size))), size);
                self.combine(target, e.offset_by(cell, piece.bytes), value);
            }
        });
    }

    fn combine(&self, Target { touch, ty, route }: Target, address: Val<'ctx>, value: Val<'ctx>) {
        let e = &self.e;
        match touch {
            Touch::Accumulate(how) if route == Route::Atomic => {
                _ = e.atomic(how, ty, address, value)
            }
            Touch::Accumulate(how) => {
                let old = e.load(value.get_type(), address, ty.size());
                e.store(address, e.binary(how.operation(), ty, old, value), ty.size());
            }
            _ => e.store(address, value, ty.size()),
        }
    }

    /// The terms, with the identity in the lanes that are off.
    fn on_lanes(&self, how: Reduction, ty: Type, terms: Val<'ctx>) -> Val<'ctx> {
        self.mask
            .map_or(terms, |mask| self.e.select(mask, terms, self.splat(self.e.identity(how, ty))))
    }

    fn reduce(&self, how: Reduction, ty: Type, terms: Val<'ctx>) -> Val<'ctx> {
        let (e, half) = (&self.e, self.e.lanes(terms).unwrap_or(0) / 2);
        if half == 0 {
            return e.extract(terms, e.int(Type::I32, 0));
        }
        let [low, high] = [0, half].map(|first| e.shuffle(terms, terms, first..first + half));
        self.reduce(how, ty, e.binary(how.operation(), ty, low, high))
    }

    fn add_to_total(
        &mut self,
        target: Target,
        how: Reduction,
        address: Val<'ctx>,
        terms: Val<'ctx>,
    ) {
        let (e, wide) = (&self.e, widened(target.ty));
        let total = Total {
            sums: e.local(e.constants(vec![e.identity(how, wide); self.plan.lanes])),
            address: e.local(e.pointer_type().const_zero()),
            target,
        };
        let terms = e.cast(self.on_lanes(how, target.ty, terms), target.ty, wide);
        e.set(total.sums, e.binary(how.operation(), wide, e.get(total.sums), terms));
        e.set(total.address, address);
        self.totals.push(total);
    }

    pub(super) fn flush_totals(&self) {
        let e = &self.e;
        for &Total { sums, address, target } in &self.totals {
            let (Touch::Accumulate(how), wide) = (target.touch, widened(target.ty)) else {
                continue;
            };
            let address = e.get(address);
            let after = e.begin_if(
                built(e.builder.build_is_not_null(address.into_pointer_value(), "")).into(),
            );
            self.combine(
                target,
                address,
                e.cast(self.reduce(how, wide, e.get(sums)), wide, target.ty),
            );
            e.fall_into(after);
        }
    }

    pub(super) fn untouched(&self, slot: usize) -> [Local<'ctx>; 2] {
        let identity = |how| vec![self.e.identity(how, self.offset_type(slot)); self.plan.lanes];
        [Reduction::Min, Reduction::Max].map(|how| self.e.local(self.e.constants(identity(how))))
    }

    /// Notes that a private copy is written from `margins[0]` to `margins[1]` cells after `cells`.
    fn touch(&self, slot: usize, route: Route, cells: Val<'ctx>, margins: [i64; 2]) {
        let Some(number) = self.private_number(slot, route) else { return };
        let (e, ty) = (&self.e, self.offset_type(slot));
        for ((end, margin), op) in
            self.touched[number].into_iter().zip(margins).zip([Binary::Min, Binary::Max])
        {
            e.set(
                end,
                e.binary(op, ty, e.get(end), e.op(Add, cells, self.splat(e.int(ty, margin)))),
            );
        }
    }

    pub(super) fn report_touched(&self) {
        let (e, out) = (&self.e, self.e.function.get_params()[3]);
        for (number, (&slot, ends)) in (0..).zip(self.plan.private_slots.iter().zip(&self.touched))
        {
            let ty = self.offset_type(slot);
            for (side, how) in [Reduction::Min, Reduction::Max].into_iter().enumerate() {
                let end = e.cast(self.reduce(how, ty, e.get(ends[side])), ty, Type::I64);
                e.store(e.offset_by(out, 16 * number + 8 * side as i64), end, 8);
            }
        }
    }
}

/// Millions of `f32` terms keep their accuracy in `f64`.
fn widened(ty: Type) -> Type {
    if ty == Type::F32 { Type::F64 } else { ty }
}
