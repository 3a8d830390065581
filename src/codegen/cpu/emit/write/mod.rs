//! Stores and accumulates. They wait until a cell, or a whole stencil, is complete, and then go by
//! where the lanes' cells are: at one address, side by side, or scattered.

mod consecutive;
mod copies;
mod scatter;
mod totals;

use rustc_hash::FxHashMap;

pub use self::{consecutive::Carry, copies::CopyState, totals::LaneTotal};
use super::{
    VectorEmitter,
    address::{Cells, displacement},
};
use crate::{
    codegen::{
        cpu::{
            groups::{CellWrite, StencilWrite},
            strategy::{Class, Delay, WriteRoute},
        },
        llvm::Val,
    },
    ir::{AccessKind, Arrangement, Layout, Type},
};

pub type Group = StencilWrite<Option<(WriteRoute, Delay)>>;

/// The writes of one block.
pub struct Writes<'a, 'ctx> {
    groups: &'a [Group],
    /// The group and the cell that the write at a position completes.
    completed: FxHashMap<usize, (usize, usize)>,
    /// By group.
    staged: Vec<Vec<scatter::Piece<'ctx>>>,
    /// The scattered adds that may wait. They do until the end of the block: LLVM would else move all
    /// that only later statements use to after their loop, and spill its operands.
    waiting: Vec<scatter::Scatter<'ctx>>,
}

impl<'a> Writes<'a, '_> {
    pub fn new(groups: &'a [Group]) -> Self {
        let cells = groups.iter().enumerate().flat_map(|(group, found)| {
            found.cells.iter().enumerate().map(move |(cell, write)| (write.last, (group, cell)))
        });
        Self {
            groups,
            completed: cells.collect(),
            staged: vec![Vec::new(); groups.len()],
            waiting: Vec::new(),
        }
    }
}

/// What a group of writes does, and to which buffer.
#[derive(Clone, Copy)]
struct WriteKind<'ctx> {
    slot: usize,
    /// On the private route, `VectorEmitter::aim` may put the thread's copy here.
    buffer: Val<'ctx>,
    touch: AccessKind,
    ty: Type,
    route: WriteRoute,
    /// The bytes from one cell to the next.
    stride: usize,
}

/// The scalars of a cell that lie side by side from byte `start`; `None` where none is written.
#[derive(Clone)]
struct CellScalars<'ctx> {
    start: usize,
    values: Vec<Option<Val<'ctx>>>,
}

impl<'ctx> VectorEmitter<'_, 'ctx> {
    pub(super) fn write(&mut self, writes: &mut Writes<'_, 'ctx>, position: usize) {
        let Some(&(number, cell)) = writes.completed.get(&position) else { return };
        let group = &writes.groups[number];
        let (cell, (route, delay)) = (&group.cells[cell], group.kind.expect("a write has a route"));
        let (slot, layout) = (group.slot, self.strategy.task.layout(group.slot));
        let target = WriteKind {
            slot,
            buffer: self.buffers[slot],
            touch: group.touch,
            ty: group.ty,
            route,
            stride: cell.values.keys().next().map_or(0, |&component| layout.stride(component)),
        };
        let (cells, is_last) = (self.written_cells(target, group, cell), position == group.last());
        let waits_for_last = match cells {
            Cells::Same(_) => group.touch != AccessKind::Store && delay != Delay::Sum,
            Cells::Consecutive(_) => false,
            Cells::Strided { .. } => true,
            Cells::Scattered(_) => !self.shares_accesses,
        };
        if is_last || !waits_for_last {
            self.loaded.forget(slot);
        }
        match cells {
            Cells::Same(number) if !waits_for_last => self.write_one(target, cell, number),
            Cells::Same(_) | Cells::Strided { .. } if !is_last => {}
            Cells::Same(_) => self.accumulate_at_once(target, group),
            Cells::Strided { .. } => self.write_strided(target, group),
            Cells::Consecutive(_) => {
                self.write_consecutive(target, group, cell, delay == Delay::Any)
            }
            Cells::Scattered(cells) if self.shares_accesses => {
                self.scatter_by_call(target, cell, cells)
            }
            Cells::Scattered(_) => {
                match self.write_scattered(target, group, cell, &mut writes.staged[number], is_last)
                {
                    Some(rest) if delay == Delay::Any => writes.waiting.push(rest),
                    Some(rest) => self.scatter(&[rest]),
                    None => {}
                }
            }
        }
    }

    pub(super) fn end_writes(&mut self, writes: Writes<'_, 'ctx>) {
        if !writes.waiting.is_empty() {
            self.scatter(&writes.waiting);
        }
    }

    /// Counts as scattered what has to be written lane by lane.
    fn written_cells(
        &self,
        target: WriteKind<'ctx>,
        group: &Group,
        cell: &CellWrite,
    ) -> Cells<'ctx> {
        let varies = |cell: &CellWrite| {
            cell.values.values().any(|&value| self.strategy.class(value) != Class::Uniform)
        };
        match self.cells(target.slot, &cell.place, target.ty) {
            Cells::Same(cell)
                if target.touch == AccessKind::Store && group.cells.iter().any(varies) =>
            {
                Cells::Scattered(self.in_every_lane(target.slot, cell))
            }
            Cells::Consecutive(_) | Cells::Strided { .. } if target.route == WriteRoute::Atomic => {
                self.scattered_cells_of(target.slot, &cell.place)
            }
            cells => cells,
        }
    }

    /// The cells from the first of a group to another.
    fn step_to(&self, group: &Group, cell: &CellWrite) -> i64 {
        let layout = self.strategy.task.layout(group.slot);
        displacement(layout, &cell.place) - displacement(layout, &group.cells[0].place)
    }

    /// The least and the greatest number of cells from the first of a group to another.
    fn margins(&self, group: &Group) -> [i64; 2] {
        [i64::min, i64::max]
            .map(|end| group.cells.iter().map(|cell| self.step_to(group, cell)).fold(0, end))
    }

    fn in_every_lane(&self, slot: usize, cell: Val<'ctx>) -> Val<'ctx> {
        self.splat(self.e.cast(cell, Type::I64, self.offset_type(slot)))
    }

    fn layout(&self, target: WriteKind<'ctx>) -> &Layout {
        self.strategy.task.layout(target.slot)
    }

    /// Padding counts as written, with zeros, so that a padded cell is one full vector.
    fn rows(&self, target: WriteKind<'ctx>, cell: &CellWrite) -> Vec<CellScalars<'ctx>> {
        let (layout, size) = (self.layout(target), target.ty.size());
        let value = |value| Some(self.e.stored(self.vector(value), target.ty));
        if layout.arrangement() == Arrangement::Planar {
            let row = |(&component, &v)| CellScalars {
                start: layout.offset(component),
                values: vec![value(v)],
            };
            return cell.values.iter().map(row).collect();
        }
        let mut values = vec![None; target.stride / size];
        for (&component, &written) in &cell.values {
            values[layout.offset(component) / size] = value(written);
        }
        let last = layout.types().len() - 1;
        let padding = (layout.offset(last) + layout.types()[last].size()).div_ceil(size);
        if values[..padding].iter().all(Option::is_some) {
            values[padding..].fill(Some(self.zeros(target.ty)));
        }
        vec![CellScalars { start: 0, values }]
    }

    fn zeros(&self, ty: Type) -> Val<'ctx> {
        self.splat(self.e.memory_type(ty).const_zero())
    }

    /// Writes a scalar, or a few adjacent ones.
    fn combine(
        &self,
        WriteKind { touch, ty, route, .. }: WriteKind<'ctx>,
        address: Val<'ctx>,
        value: Val<'ctx>,
    ) {
        let e = &self.e;
        match touch {
            AccessKind::Accumulate(how) if route == WriteRoute::Atomic => {
                _ = e.atomic(how, ty, address, value)
            }
            AccessKind::Accumulate(how) => {
                let old = e.load(value.get_type(), address, ty.size());
                e.store(address, e.binary(how.operation(), ty, old, value), ty.size());
            }
            _ => e.store(address, value, ty.size()),
        }
    }
}
