//! Cuts one axis of a domain into runs of whole vectors, and buffers into matching shares. A cut
//! depends on the task, its domain and the number of threads alone, so that results repeat bit for bit.

use std::ops::Range;

use super::strategy::CpuStrategy;
use crate::ir::Layout;

/// The instructions that make a part worth handing to another thread. A smaller part gains a little where cores share
/// a cache, and takes several times as long where they do not.
const GRAIN: usize = 20_000;
/// The same for a task that adds to private copies of arrays, whose lines then pass between cores.
const PRIVATE_GRAIN: usize = 50_000;
/// The same for the bytes of a copy or a clear.
const GRAIN_BYTES: usize = 96 << 10;
/// Whatever is shared at all has parts as short as this. Cheap and costly loops over one field are
/// then cut alike, and its rows stay in the same cores' caches.
const VECTORS_IN_PART: usize = 32;

/// `units` units of length `step`, from `start` on, to be shared evenly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cuts {
    pub start: i64,
    pub step: i64,
    pub units: usize,
}

impl Cuts {
    /// For the bytes of a copy or a clear, with the number of its parts.
    pub fn of_bytes(bytes: usize, threads: usize) -> (Self, usize) {
        let units = bytes.div_ceil(Layout::ALIGNMENT);
        let parts = if bytes < 2 * GRAIN_BYTES { 1 } else { threads.min(units / VECTORS_IN_PART) };
        (Self { start: 0, step: Layout::ALIGNMENT as i64, units }, parts)
    }

    /// For the cells of a slot, as a loop over it is likely to be cut.
    pub fn of_cells(layout: &Layout, parts: usize) -> Self {
        let mut rows = (0..layout.axes().len()).map(|axis| layout.cells_per_step(axis));
        let step = rows.find(|&row| row > 1 && layout.cells() >= parts * row).unwrap_or(16);
        Self { start: 0, step: step as i64, units: layout.cells().div_ceil(step) }
    }

    /// Where share `k` of `shares` starts.
    #[inline]
    pub fn at(&self, k: usize, shares: usize) -> i64 {
        self.start + self.step * (self.units * k / shares) as i64
    }

    /// Share `k` of `shares`, for cuts that start at zero and end at `len` or less than a unit past it.
    pub fn share(&self, k: usize, shares: usize, len: usize) -> Range<usize> {
        let [start, end] = [k, k + 1].map(|k| len.min(self.at(k, shares) as usize));
        start..end
    }
}

#[derive(Clone, Copy)]
pub struct Division {
    pub parts: usize,
    /// The runs of each part. With two, neighbouring runs never run together, so that stencils can
    /// add to each other's rows.
    pub phases: usize,
    /// Of the rows.
    pub cuts: Cuts,
}

impl Division {
    /// `None` if the domain is empty.
    #[inline]
    pub fn of(strategy: &CpuStrategy, bounds: &[[i32; 2]], threads: usize) -> Option<Self> {
        let (mut vectors, mut cuts) = (1usize, Cuts { start: 0, step: 1, units: 1 });
        for (axis, &[start, end]) in bounds.iter().enumerate().rev() {
            let len =
                usize::try_from(i64::from(end) - i64::from(start)).ok().filter(|&len| len > 0)?;
            let step = if axis + 1 == bounds.len() { strategy.lanes } else { 1 };
            let units = (len + step - 1) >> step.trailing_zeros();
            if axis == strategy.axis {
                cuts = Cuts { start: start.into(), step: step as i64, units };
            }
            vectors = vectors.saturating_mul(units);
        }
        let work = vectors.saturating_mul(strategy.cost);
        let is_array = |&slot: &usize| strategy.task.layout(slot).bytes() > Layout::ALIGNMENT;
        let grain = if strategy.private_slots.iter().any(is_array) { PRIVATE_GRAIN } else { GRAIN };
        if work < 2 * grain {
            return Some(Self { parts: 1, phases: 1, cuts });
        }
        let units_per_part = (2 * strategy.reach.div_ceil(cuts.step as usize)).max(1);
        let wanted = (work / grain).max(vectors / VECTORS_IN_PART);
        let parts = wanted.min(threads).min(cuts.units / units_per_part).max(1);
        Some(Self { parts, phases: if strategy.reach > 0 && parts > 1 { 2 } else { 1 }, cuts })
    }

    /// The rows that a part has in a phase, of an axis that ends at `end`.
    #[inline]
    pub fn rows(&self, end: i32, part: usize, phase: usize) -> [i32; 2] {
        let (run, runs) = (part * self.phases + phase, self.parts * self.phases);
        [run, run + 1].map(|run| self.cuts.at(run, runs).min(end.into()) as i32)
    }
}
