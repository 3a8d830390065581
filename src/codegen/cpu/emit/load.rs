//! Loads. Cells are read whole and transposed, which beats the hardware's gathers. No load is
//! masked: buffers have guard bytes, and scattered lanes that are off repeat one that is on. Only
//! an external field, which has no such bytes, is read exactly.

use rustc_hash::FxHashMap;

use super::{
    VectorEmitter,
    address::{Cells, displacement},
};
use crate::{
    analysis::StencilPoint,
    codegen::llvm::{Emitter, Val},
    ir::{Binary, Component, Stmt, Type, Value, Values},
};

/// What the open blocks have read, so that the other components of a cell come free.
#[derive(Clone, Default)]
pub struct LoadedCells<'ctx> {
    /// The cells' vectors if they are consecutive, else those of their scalars. By slot, place, type
    /// and the byte of the first cell that they start at.
    vectors: FxHashMap<(usize, StencilPoint, Type, usize), Vec<Val<'ctx>>>,
    /// By slot, bases and stride: a place, and each lane's address of it.
    addresses: FxHashMap<(usize, Values, usize), (StencilPoint, Vec<Val<'ctx>>)>,
}

impl LoadedCells<'_> {
    /// For when lanes are switched off: the neighbours of their cells may lie outside the buffer.
    pub fn forget_addresses(&mut self) {
        self.addresses.clear();
    }

    pub fn forget(&mut self, slot: usize) {
        self.vectors.retain(|key, _| key.0 != slot);
    }
}

/// LLVM 19 takes an alignment after the address of a masked access. Later versions take it as an
/// attribute, and without it assume none.
pub fn masked_arguments<'ctx>(
    e: &Emitter<'_, 'ctx>,
    up_to_address: &[Val<'ctx>],
    rest: &[Val<'ctx>],
) -> Vec<Val<'ctx>> {
    let alignment = cfg!(feature = "llvm-19").then(|| e.int(Type::I32, 1));
    [up_to_address, alignment.as_slice(), rest].concat()
}

impl<'ctx> VectorEmitter<'_, 'ctx> {
    pub(super) fn load(&mut self, component: Component, indices: &[Value]) -> Val<'ctx> {
        let (slot, place) = (component.slot, self.offsets.place(indices));
        let (layout, ty) =
            (self.strategy.task.layout(slot), self.strategy.task.component_type(component));
        let (offset, stride, size) =
            (layout.offset(component.index), layout.stride(component.index), ty.size());
        let position = offset % stride / size;
        if let Some(value) = self.look_up(component, &place) {
            return self.e.loaded(value, ty);
        }
        let value = match self.cells(slot, &place, ty) {
            Cells::Same(cell) => {
                self.e.load(self.e.memory_type(ty), self.scalar_address(component, cell), size)
            }
            Cells::Consecutive(first) => {
                let start = offset - position * size;
                let vectors = self.remember((slot, place.clone(), ty, start), |this| {
                    let start = this.cell_address(
                        this.e.offset_by(this.buffers[slot], start as i64),
                        first,
                        stride,
                    );
                    this.prefetch(slot, &place, start, stride);
                    this.load_vectors(slot, start, ty, stride / size, this.mask)
                });
                self.deinterleave(&vectors, position)
            }
            Cells::Strided { first, step, skipped } => {
                let (start, mut window) = (offset - position * size, place);
                *window.offsets.last_mut().expect("strided cells have an index") -= skipped as i32;
                let vectors = self.remember((slot, window, ty, start), |this| {
                    let array = this.e.offset_by(this.buffers[slot], start as i64);
                    let start = this.cell_address(array, first, stride);
                    this.load_vectors(slot, start, ty, step * stride / size, None)
                });
                self.deinterleave(&vectors, skipped * stride / size + position)
            }
            Cells::Scattered(cells) if self.shares_accesses => {
                let start = self.e.offset_by(self.buffers[slot], offset as i64);
                self.gather_by_call((slot, ty), start, (cells, stride))
            }
            Cells::Scattered(cells) if self.tries_adjacency(stride, ty) => {
                let start = offset - position * size;
                let key = (slot, place, ty, start);
                self.remember(key, |this| this.load_or_gather(slot, cells, ty, start, stride))
                    [position]
            }
            Cells::Scattered(cells)
                if !self.stencils.contains_key(&(slot, place.bases.clone())) =>
            {
                let start = offset - position % 4 * size;
                let key = (slot, place, ty, start);
                self.remember(key, |this| this.gather_alone(slot, cells, ty, start, stride))
                    [position % 4]
            }
            Cells::Scattered(cells) => self.gather_in_stencil(component, place, cells),
        };
        self.e.loaded(value, ty)
    }

    /// A gather takes four scalars. If a cell has fewer, it takes the next cells along the last axis too.
    fn gather_in_stencil(
        &mut self,
        component: Component,
        place: StencilPoint,
        cells: Val<'ctx>,
    ) -> Val<'ctx> {
        let (slot, ty) = (component.slot, self.strategy.task.component_type(component));
        let (layout, size) = (self.strategy.task.layout(slot), ty.size());
        let (offset, stride) = (layout.offset(component.index), layout.stride(component.index));
        let position = offset % stride / size % 4;
        let (start, mut first) = (offset - position * size, place.clone());
        let [least, greatest] = self.stencils[&(slot, place.bases.clone())];
        let is_joined = stride <= 2 * size && least < greatest && !layout.is_external();
        let together = if is_joined { 4 * size / stride } else { 1 };
        let last = first.offsets.last_mut().expect("scattered cells have an index");
        let skipped = (*last - least) as usize % together;
        *last -= skipped as i32;
        let count = if is_joined { 4 } else { self.gathered(slot, start, stride, ty) };
        let wanted = skipped * stride / size + position;
        let key = (slot, first, ty, start);
        // Another kind of load may have left only the scalars of the first cell.
        if self.loaded.vectors.get(&key).is_some_and(|vectors| vectors.len() <= wanted) {
            self.loaded.vectors.remove(&key);
        }
        self.remember(key, |this| {
            let start = start as i64 - (skipped * stride) as i64;
            let addresses = this.lane_addresses(slot, &place, cells, stride, start);
            this.gather(|lane| addresses[lane], ty, count)
        })[wanted]
    }

    /// Only serial tasks have these.
    pub(super) fn fetch_add(&mut self, component: Component, stmt: &Stmt) -> Val<'ctx> {
        let (ty, place) =
            (self.strategy.task.component_type(component), self.offsets.place(stmt.indices()));
        let Cells::Same(cell) = self.cells(component.slot, &place, ty) else {
            unreachable!("a serial task has one lane")
        };
        let (e, address) = (&self.e, self.scalar_address(component, cell));
        let old = e.load(e.scalar_type(ty), address, ty.size());
        e.store(address, e.binary(Binary::Add, ty, old, self.raw(stmt.value())), ty.size());
        old
    }

    fn scalar_address(&self, component: Component, cell: Val<'ctx>) -> Val<'ctx> {
        let layout = self.strategy.task.layout(component.slot);
        let start =
            self.e.offset_by(self.buffers[component.slot], layout.offset(component.index) as i64);
        self.cell_address(start, cell, layout.stride(component.index))
    }

    /// Consecutive cells of `count` scalars, of which those outside `mask` may lie outside the slot.
    pub(super) fn load_vectors(
        &self,
        slot: usize,
        start: Val<'ctx>,
        ty: Type,
        count: usize,
        mask: Option<Val<'ctx>>,
    ) -> Vec<Val<'ctx>> {
        let (e, lanes) = (&self.e, self.strategy.lanes);
        let vector = e.vector_type(e.memory_type(ty), lanes);
        let load = |number: usize| {
            let address = e.offset_by(start, (number * lanes * ty.size()) as i64);
            let Some(mask) = mask.filter(|_| self.strategy.task.layout(slot).is_external()) else {
                return e.load(vector, address, ty.size());
            };
            let wanted = e.shuffle(mask, mask, (number * lanes..).take(lanes).map(|k| k / count));
            let arguments = masked_arguments(e, &[address], &[wanted, vector.const_zero()]);
            let call = e.call("llvm.masked.load", &[vector, e.pointer_type()], &arguments);
            call.try_as_basic_value().unwrap_basic()
        };
        (0..count).map(load).collect()
    }

    /// The scalars that a gather takes at byte `start` of each cell: four, even past the cell's end.
    fn gathered(&self, slot: usize, start: usize, stride: usize, ty: Type) -> usize {
        let is_exact = stride == ty.size() || self.strategy.task.layout(slot).is_external();
        if is_exact { ((stride - start % stride) / ty.size()).min(4) } else { 4 }
    }

    fn remember(
        &mut self,
        key: (usize, StencilPoint, Type, usize),
        load: impl FnOnce(&mut Self) -> Vec<Val<'ctx>>,
    ) -> Vec<Val<'ctx>> {
        if let Some(vectors) = self.loaded.vectors.get(&key) {
            return vectors.clone();
        }
        let vectors = load(self);
        self.loaded.vectors.insert(key, vectors.clone());
        vectors
    }

    /// The cells of a stencil share the lanes' addresses of the first of them.
    fn lane_addresses(
        &mut self,
        slot: usize,
        place: &StencilPoint,
        cells: Val<'ctx>,
        stride: usize,
        start: i64,
    ) -> Vec<Val<'ctx>> {
        let key = (slot, place.bases.clone(), stride);
        if !self.loaded.addresses.contains_key(&key) {
            let address = self.addresses_of(slot, cells, 0, stride);
            let addresses = (0..self.strategy.lanes).map(address).collect();
            self.loaded.addresses.insert(key.clone(), (place.clone(), addresses));
        }
        let ((first, addresses), layout) =
            (&self.loaded.addresses[&key], self.strategy.task.layout(slot));
        let bytes =
            (displacement(layout, place) - displacement(layout, first)) * stride as i64 + start;
        addresses.iter().map(|&address| self.e.offset_by(address, bytes)).collect()
    }

    /// Gives each lane's address of byte `start` of its cell.
    fn addresses_of(
        &self,
        slot: usize,
        cells: Val<'ctx>,
        start: usize,
        stride: usize,
    ) -> impl Fn(usize) -> Val<'ctx> {
        let start = self.e.offset_by(self.buffers[slot], start as i64);
        let offsets = self.lane_offsets(slot, cells, stride);
        move |lane| self.lane_address(start, offsets, self.e.int(Type::I32, lane as i64))
    }

    /// Gathers cells that are part of no stencil, so that their addresses need no registers. The
    /// lanes often find one entry in a table of integers.
    fn gather_alone(
        &self,
        slot: usize,
        cells: Val<'ctx>,
        ty: Type,
        start: usize,
        stride: usize,
    ) -> Vec<Val<'ctx>> {
        let (e, is_whole) = (&self.e, stride > ty.size());
        let gather = || {
            self.gather(
                self.addresses_of(slot, cells, start, stride),
                ty,
                self.gathered(slot, start, stride, ty),
            )
        };
        if is_whole || ty.is_float() {
            return gather();
        }
        let (scalar, array) = (e.memory_type(ty), e.offset_by(self.buffers[slot], start as i64));
        let entries = e.local(e.vector_type(scalar, self.strategy.lanes).const_zero());
        let same = |cell| {
            let entry = e.load(scalar, self.cell_address(array, cell, stride), ty.size());
            e.set(entries, self.splat(entry));
        };
        self.by_sameness(slot, cells, same, || e.set(entries, gather()[0]));
        vec![e.get(entries)]
    }

    /// Every scalar of cells that have at most four.
    fn load_or_gather(
        &self,
        slot: usize,
        cells: Val<'ctx>,
        ty: Type,
        start: usize,
        stride: usize,
    ) -> Vec<Val<'ctx>> {
        let (e, count) = (&self.e, stride / ty.size());
        let array = e.offset_by(self.buffers[slot], start as i64);
        let none = e.vector_type(e.memory_type(ty), self.strategy.lanes).const_zero();
        let scalars: Vec<_> = (0..count).map(|_| e.local(none)).collect();
        let adjacent = |first| {
            let vectors =
                self.load_vectors(slot, self.cell_address(array, first, stride), ty, count, None);
            (0..count).for_each(|k| e.set(scalars[k], self.deinterleave(&vectors, k)));
        };
        self.by_adjacency(slot, cells, adjacent, || {
            let address = self.addresses_of(slot, cells, start, stride);
            scalars
                .iter()
                .zip(self.gather(address, ty, self.gathered(slot, start, stride, ty)))
                .for_each(|(&local, value)| e.set(local, value));
        });
        scalars.into_iter().map(|local| e.get(local)).collect()
    }

    /// The `count` scalars, up to four, that start at each lane's address.
    fn gather(
        &self,
        address: impl Fn(usize) -> Val<'ctx>,
        ty: Type,
        count: usize,
    ) -> Vec<Val<'ctx>> {
        let (e, scalar) = (&self.e, self.e.memory_type(ty));
        let load = |unit, first, step| {
            Vec::from_iter(
                (first..self.strategy.lanes)
                    .step_by(step)
                    .map(|lane| e.load(unit, address(lane), ty.size())),
            )
        };
        if count == 1 {
            return vec![e.pack(&load(scalar, 0, 1))];
        }
        let widen = |part| if count == 4 { part } else { e.shuffle(part, part, 0..4) };
        let every_fourth = |first| {
            self.concatenate(&Vec::from_iter(
                load(e.vector_type(scalar, count), first, 4).into_iter().map(widen),
            ))
        };
        self.transpose([0, 1, 2, 3].map(every_fourth)).into()
    }
}
