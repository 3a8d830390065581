//! Prefetches the rows that a loop streams through. A tape comes from memory and goes there, and the
//! hardware follows only so many streams, each only to the end of a page.

use rustc_hash::FxHashMap;

use super::{VectorEmitter, address::displacement};
use crate::{
    analysis::{Offsets, StencilPoint, footprints},
    codegen::{
        cpu::strategy::{Class, CpuStrategy},
        llvm::Val,
    },
    ir::{Layout, Op, Type},
};

/// A smaller slot is likely to be in a cache.
const LEAST_BYTES: usize = 16 << 10;
/// About as many as run while a line comes from memory.
const INSTRUCTIONS_AHEAD: usize = 6000;
const MAX_VECTORS_AHEAD: usize = 64;
/// A body that does nothing but stream through cells of so few bytes in all waits for memory alone. It keeps
/// `BYTES_AHEAD` under way, which the first level of the cache holds.
const THIN_CELL_BYTES: usize = 32;
const BYTES_AHEAD: usize = 16 << 10;
/// The stores of a shorter body fill the memory's queues without help.
const LEAST_COST_FOR_STORES: usize = 100;

/// By slot, the place that is furthest ahead.
pub type Streams = FxHashMap<usize, StencilPoint>;

/// A slot that is updated in place is left out. It is in a cache if anything is, and past the end of
/// a thread's rows a prefetch would take lines from the thread that is writing them.
pub fn streams_of(strategy: &CpuStrategy, offsets: &Offsets) -> Streams {
    let (task, mut streams) = (&strategy.task, Streams::default());
    let footprints = footprints(task);
    for stmt in task.body.stmts.iter().filter(|stmt| stmt.op != Op::Loop) {
        stmt.walk(&mut |stmt| {
            let slot = match stmt.op {
                Op::Load(component) if !footprints[component.slot].writes => component.slot,
                Op::Store(component)
                    if !footprints[component.slot].reads
                        && strategy.cost >= LEAST_COST_FOR_STORES =>
                {
                    component.slot
                }
                _ => return,
            };
            let (layout, place) = (task.layout(slot), offsets.place(stmt.indices()));
            let is_stream = layout.bytes() >= LEAST_BYTES
                && place
                    .bases
                    .last()
                    .is_some_and(|&last| strategy.class(last) == Class::Consecutive);
            let is_behind = |found| displacement(layout, found) < displacement(layout, &place);
            if is_stream && streams.get(&slot).is_none_or(is_behind) {
                streams.insert(slot, place);
            }
        });
    }
    streams
}

impl<'ctx> VectorEmitter<'_, 'ctx> {
    /// For an access to consecutive cells of `stride` bytes, from `start` on.
    pub(super) fn prefetch(
        &self,
        slot: usize,
        place: &StencilPoint,
        start: Val<'ctx>,
        stride: usize,
    ) {
        if self.streams.get(&slot) != Some(place) {
            return;
        }
        let (e, bytes) = (&self.e, self.strategy.lanes * stride);
        let (ahead, level) = self.distance_and_level();
        let ahead = e.int(Type::I64, ahead as i64);
        // The cells past those of this thread are in another's cache, and should stay there.
        let ahead =
            self.iterations_left.map_or(ahead, |left| e.intrinsic("llvm.smin", &[ahead, left]));
        let start = self.cell_address(start, ahead, stride);
        let [read, level, data] = [0, level, 1].map(|hint| e.int(Type::I32, hint));
        for line in (0..bytes).step_by(Layout::ALIGNMENT) {
            let address = e.offset_by(start, line as i64);
            e.call("llvm.prefetch", &[e.pointer_type()], &[address, read, level, data]);
        }
    }

    /// How many cells ahead to prefetch, and LLVM's number for the cache to fill.
    fn distance_and_level(&self) -> (usize, i64) {
        const FIRST: i64 = 3;
        const SECOND: i64 = 2;
        let CpuStrategy { task, lanes, cost, .. } = self.strategy;
        let layouts = self.streams.keys().map(|&slot| task.layout(slot));
        let bytes: usize = layouts.map(|layout| layout.bytes() / layout.cells()).sum();
        let only_streams = self.scattered_cells == 0 && !task.body.any(|stmt| stmt.op == Op::Loop);
        if only_streams && bytes <= THIN_CELL_BYTES {
            return ((BYTES_AHEAD / bytes).next_multiple_of(*lanes), FIRST);
        }
        // Many arrays that lie a power of two apart would evict each other from the first level.
        ((INSTRUCTIONS_AHEAD / cost.max(&1)).clamp(1, MAX_VECTORS_AHEAD) * lanes, SECOND)
    }
}
