//! Collects helper tasks, and has them compute prefix sums in temporaries.
//!
//! A scan sums blocks of its array, then blocks of those totals, and so on. Last, each of the first blocks
//! adds up what precedes it at every level, and goes through its own elements again.

use crate::{
    ir::{Axis, Source, Task, Type},
    lower::{
        formula::{Formulas, Num},
        helpers::{Array, Helper, extents, for_each, helper_task},
    },
};

/// The totals that make one of the next level, and the fewest elements in a block.
const RADIX: usize = 32;
/// On a device with no more threads than this, one of them does as much in a long run as in a short one.
const FEW_THREADS: usize = 1 << 10;
/// There, a shorter run is not worth a thread of its own.
const SHORTEST_RUN: usize = 1 << 13;

pub(super) struct Helpers<'a> {
    /// It gets a slot for each temporary.
    pub task: &'a mut Task,
    pub list: Vec<Helper>,
    /// Those that the device runs at once.
    pub threads: usize,
    pub source: Source,
}

/// A cut of an array into blocks of consecutive elements.
#[derive(Clone, Copy)]
pub(super) struct Blocks {
    len: usize,
    pub size: usize,
    pub count: usize,
}

impl Blocks {
    pub fn new(len: usize, size: usize) -> Self {
        let size = size.min(len).max(1);
        Self { len, size, count: len.div_ceil(size).max(1) }
    }

    /// A serial loop over the positions in a block.
    pub fn each<'b>(self, f: &'b Formulas<'b>, block: Num<'b>, body: impl FnOnce(Num<'b>)) {
        // With a constant length, a back end can tell how much work an iteration is.
        let span = [block * self.size as i64, f.int(Type::I32, self.size as i64)];
        for_each(f, span, |position| f.when(position.lt(self.len as i64), || body(position)));
    }
}

impl Helpers<'_> {
    /// A helper with an iteration for each index of an array of this shape.
    pub fn add(
        &mut self,
        shape: &[usize],
        body: impl for<'b> FnOnce(&'b Formulas<'b>, &[Num<'b>]),
    ) {
        let domain = extents(shape).into_iter().map(Axis::over).collect();
        self.list.push(helper_task(self.task, domain, self.source, body).into());
    }

    pub fn has_few_threads(&self) -> bool {
        self.threads <= FEW_THREADS
    }

    /// A block for each thread, unless those would be shorter than `least`.
    pub fn blocks(&self, len: usize, least: usize) -> Blocks {
        let shortest = if self.has_few_threads() { SHORTEST_RUN } else { RADIX };
        Blocks::new(len, len.div_ceil(self.threads).max(least).max(shortest))
    }

    /// Replaces each of the `len` elements by `start` plus the sum of those before it.
    pub fn scan(
        &mut self,
        array: Array,
        len: usize,
        start: impl for<'b> FnOnce(&'b Formulas<'b>) -> Num<'b>,
    ) {
        let first = self.blocks(len, 1);
        let (mut levels, mut below, mut blocks) = (Vec::new(), array, first);
        while blocks.count > 1 {
            let totals = Array::temporary(self.task, &[blocks.count], array.ty);
            self.add(&[blocks.count], |f, at| {
                let sum = f.variable(f.int(array.ty, 0));
                blocks.each(f, at[0], |k| f.set(sum, f.get(sum) + below.at(f, &[k])));
                totals.set(f, at, f.get(sum));
            });
            levels.push(totals);
            // The last level may be twice as long, which saves a launch.
            let size = if blocks.count <= 2 * RADIX { 2 * RADIX } else { RADIX };
            (below, blocks) = (totals, Blocks::new(blocks.count, size));
        }
        self.add(&[first.count], |f, at| {
            let (sum, mut number) = (f.variable(start(f)), at[0]);
            for (level, totals) in levels.iter().enumerate() {
                let is_last = level + 1 == levels.len();
                let earlier = if is_last { number } else { number & (RADIX as i64 - 1) };
                for_each(f, [number - earlier, earlier], |k| {
                    f.set(sum, f.get(sum) + totals.at(f, &[k]));
                });
                number = number >> i64::from(RADIX.ilog2());
            }
            first.each(f, at[0], |k| {
                let (before, own) = (f.get(sum), array.at(f, &[k]));
                array.set(f, &[k], before);
                f.set(sum, before + own);
            });
        });
    }
}
