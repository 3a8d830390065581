//! Chooses the shape of the tile of a contraction's results that each workgroup computes.

use super::{capabilities::Capabilities, geometry::SPARE_BYTES};
use crate::analysis::{Contraction, Nests};

const THREADS: usize = 256;
/// The workgroups that a large device runs side by side, each on a processor of its own.
const PROCESSORS: usize = 128;
/// The words of its sums that a thread has registers for.
const MAX_SUM_WORDS: usize = 64;
const MAX_PER_THREAD: usize = 8;
/// The scalars of each operand that a thread stages for one step, at most.
const STAGED_PER_THREAD: usize = 4;
const MAX_DEPTH: usize = 32;
/// The instructions that staging a scalar takes, beside those that compute it.
const STAGING_COST: usize = 6;
/// The scalars after each staged row. They put the rows in different banks, and keep vectors aligned.
pub const PADDING: usize = 4;

/// The arrays have the rows first, and then the columns. All numbers are powers of two.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub threads: [usize; 2],
    pub per_thread: [usize; 2],
    /// The passes that are staged at once.
    pub depth: usize,
}

impl Tiling {
    /// `None` if no tile fits the device.
    pub fn choose(nests: &Nests, contraction: &Contraction, device: &Capabilities) -> Option<Self> {
        let (threads, processors) = match device.sequence {
            Some(shape) => (shape.group_size as usize, 1),
            None => (THREADS.min(device.max_group_size as usize), PROCESSORS),
        };
        let sums = contraction.nest.reductions.len();
        let lens = contraction.axes.map(|axes| nests.size(axes));
        let (size, passes) = (contraction.ty.size(), nests.size(contraction.nest.loops));
        let batch = nests.size(nests.domain() & !contraction.axes[0] & !contraction.axes[1]);
        let operands = contraction.operands.each_ref().map(Vec::len);
        let staging = contraction.operands.each_ref().map(|operands| {
            STAGING_COST * operands.len() + nests.slice(operands, |_, _| false).size()
        });

        let shapes = powers_of_two(threads).flat_map(|columns| {
            let per_thread = powers_of_two(MAX_PER_THREAD)
                .flat_map(|m| powers_of_two(MAX_PER_THREAD).map(move |n| [m, n]));
            per_thread.map(move |per_thread| Self {
                threads: [threads / columns, columns],
                per_thread,
                depth: 0,
            })
        });
        let with_depth = |shape: Self| {
            let deepest = STAGED_PER_THREAD * threads / shape.side(0).max(shape.side(1));
            let depths = powers_of_two(deepest.clamp(4, MAX_DEPTH).min(passes.next_power_of_two()));
            depths.rev().map(|depth| Self { depth, ..shape }).find(|tiling| {
                let staged: usize = (0..2).map(|side| operands[side] * tiling.staged(side)).sum();
                (staged + sums * tiling.exchanged()) * size + SPARE_BYTES <= device.workgroup_bytes
            })
        };
        let fits = |shape: &Self| {
            sums * shape.per_thread[0] * shape.per_thread[1] * size / 4 <= MAX_SUM_WORDS
                && shape.side(0).max(shape.side(1)) <= threads
        };
        let time = |tiling: &Self| {
            let groups =
                batch * lens[0].div_ceil(tiling.side(0)) * lens[1].div_ceil(tiling.side(1));
            let products = contraction.products.len() * tiling.per_thread[0] * tiling.per_thread[1];
            let side = |side: usize| {
                // A read of workgroup memory takes as long as four products, whatever its width.
                let reads = 4 * operands[side] * (tiling.per_thread[side] * size).div_ceil(16);
                reads * threads + staging[side] * tiling.side(side)
            };
            // Each step waits for memory and for a barrier.
            let pass = products * threads + side(0) + side(1) + 32 * threads / tiling.depth;
            groups.div_ceil(processors) * pass
        };
        let fits_i32 = nests.size(nests.domain()).max(passes) < 1 << 30;
        shapes.filter(fits).filter_map(with_depth).min_by_key(time).filter(|_| fits_i32)
    }

    pub fn group_size(self) -> usize {
        self.threads[0] * self.threads[1]
    }

    /// The rows or the columns of a tile.
    pub fn side(self, side: usize) -> usize {
        self.threads[side] * self.per_thread[side]
    }

    /// The length of the array for one operand, which holds two steps.
    pub fn staged(self, side: usize) -> usize {
        2 * self.depth * (self.side(side) + PADDING)
    }

    /// The length of the array through which the threads hand over one row each of a sum.
    pub fn exchanged(self) -> usize {
        self.threads[0] * self.side(1)
    }
}

fn powers_of_two(most: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..=most.ilog2()).map(|exponent| 1 << exponent)
}
