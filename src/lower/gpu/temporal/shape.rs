//! Chooses the tile of a blocked task, and the periods of one launch, by an estimate of the time in cycles.

use super::roles::{Period, TileSource};
use crate::{analysis::Interval, lower::gpu::capabilities::Capabilities};

const LAUNCH_CYCLES: f64 = 4000.0;
/// Those for the barriers of one launch of the period.
const BARRIER_CYCLES: f64 = 100.0;
/// What one processor does in a cycle.
const INSTRUCTIONS_PER_CYCLE: f64 = 100.0;
const BYTES_PER_CYCLE: f64 = 12.0;
/// The share of a stencil's instructions that are left without its guards and its indices.
const SHARE_IN_INTERIOR: f64 = 0.5;
/// The instructions that loading or storing a word of a tile takes.
const COST_OF_WORD: f64 = 4.0;
/// The bytes of tiles that a thread has registers for.
const MAX_HELD_BYTES: usize = 4 * 80;
/// The instructions of one period, for all the cells of a thread. More would take long to compile.
const MAX_CODE: u64 = 1400;
/// With fewer cells for each processor, a launch takes as long as the tiles at the edge do. Only a driver in
/// software then gets code for the interior, so that small tests reach it.
const LARGE_SHARE: usize = 1 << 12;
/// Blocking is used where the estimate gives it at most this share of the time.
const LEAST_GAIN: f64 = 0.75;

/// The arrays have the rows first, and then the columns.
#[derive(Clone, Copy, Debug)]
pub struct BlockShape {
    /// The most that one launch can run.
    pub periods: usize,
    /// The cells of a tile, with its halo.
    pub(super) sides: [usize; 2],
    pub(super) halo: [usize; 2],
    /// The rows that a thread holds, of one column.
    pub(super) strip: usize,
    pub(super) tiles: [usize; 2],
    /// The tiles in the interior get code of their own.
    pub(super) splits_interior: bool,
}

impl BlockShape {
    /// `None` if separate launches are about as quick.
    pub fn choose(period: &Period, device: &Capabilities) -> Option<Self> {
        let mut shapes = Vec::new();
        let most_threads =
            if device.is_software { 128 } else { 512 }.min(device.max_group_size as usize);
        for periods in [2, 4, 8, 16] {
            for columns in [32, 64, 128] {
                for strip in [1, 2, 3, 4, 6, 8, 12, 14, 16] {
                    let threads =
                        [128, 256, 512].into_iter().filter(|&threads| threads <= most_threads);
                    let sides = threads.map(|threads| [threads / columns * strip, columns]);
                    shapes.extend(
                        sides.filter_map(|sides| Self::new(period, device, periods, sides, strip)),
                    );
                }
            }
        }
        let cycles = |shape: &Self| shape.cycles_per_period(period, device);
        let fitting = shapes.into_iter().filter(|shape| shape.fits(period, device));
        let best = fitting.min_by(|a, b| cycles(a).total_cmp(&cycles(b)))?;
        (cycles(&best) <= LEAST_GAIN * separate_cycles(period, device)).then_some(best)
    }

    fn new(
        period: &Period,
        device: &Capabilities,
        periods: usize,
        sides: [usize; 2],
        strip: usize,
    ) -> Option<Self> {
        let halo = [0, 1].map(|side| periods * period.radius(side));
        let mut this = Self { periods, sides, halo, strip, tiles: [0; 2], splits_interior: false };
        (0..2).all(|side| sides[side] > 2 * halo[side]).then_some(())?;
        this.tiles = [0, 1].map(|side| len_of(period.grid(side)).div_ceil(this.owned(side)));
        let is_large = cells(period) >= LARGE_SHARE * device.processors as usize;
        this.splits_interior =
            this.tiles.iter().all(|&tiles| tiles >= 3) && (is_large || device.is_software);
        Some(this)
    }

    pub(super) fn owned(&self, side: usize) -> usize {
        self.sides[side] - 2 * self.halo[side]
    }

    pub(super) fn threads(&self) -> usize {
        self.sides[0] / self.strip * self.sides[1]
    }

    pub(super) fn groups(&self, period: &Period) -> usize {
        members(period) * self.tiles[0] * self.tiles[1]
    }

    /// The elements before and after a tile in workgroup memory, which its outermost cells load as neighbours.
    pub(super) fn padding(&self, period: &Period) -> usize {
        period.radius(0) * self.sides[1] + period.radius(1)
    }

    pub(super) fn array_len(&self, period: &Period) -> usize {
        self.sides[0] * self.sides[1] + 2 * self.padding(period)
    }

    fn fits(&self, period: &Period, device: &Capabilities) -> bool {
        let array_bytes = |[operand, component]: [usize; 2]| {
            let ty = period.operands[operand].layout.types()[component];
            (self.array_len(period) * ty.size()).next_multiple_of(16)
        };
        let Traffic { once, fetched, .. } = Traffic::of(period);
        period.shared_components().into_iter().map(array_bytes).sum::<usize>()
            + (8 * self.periods * period.words).next_multiple_of(16)
            <= device.workgroup_bytes
            && self.strip * (once[0] + 2 * fetched) <= MAX_HELD_BYTES
            && self.strip as u64 * cost(period) <= MAX_CODE
            && self.groups(period) * self.threads() < 1 << 30
    }

    fn cycles_per_period(&self, period: &Period, device: &Capabilities) -> f64 {
        let Traffic { once: [loaded, stored], each_period, .. } = Traffic::of(period);
        let (periods, once) = (self.periods as f64, (loaded + stored) as f64);
        let cells = (self.sides[0] * self.sides[1]) as f64;
        let cost = cost(period) as f64 * if self.splits_interior { SHARE_IN_INTERIOR } else { 1.0 };
        let work = cells * (periods * cost + COST_OF_WORD * once / 4.0) / INSTRUCTIONS_PER_CYCLE;
        let bytes = (self.owned(0) * self.owned(1)) as f64 * (once + periods * each_period as f64);
        let turns = self.groups(period).div_ceil(device.processors as usize) as f64;
        // A processor with room for two workgroups has one compute while the other waits for memory.
        let hidden = if turns > 1.0 && self.threads() <= 256 {
            0.6 * work.min(bytes / BYTES_PER_CYCLE)
        } else {
            0.0
        };
        // Each thread takes its cells one after another.
        let latency =
            periods * (period.launches.len() as f64 * BARRIER_CYCLES + self.strip as f64 * cost);
        let tile = work + bytes / BYTES_PER_CYCLE - hidden + latency / turns.min(4.0);
        (LAUNCH_CYCLES + turns * tile) / periods
    }
}

/// The bytes that a blocked task moves for each cell.
#[derive(Default)]
struct Traffic {
    /// Those that it loads before the first period, and those that it stores after the last.
    once: [usize; 2],
    each_period: usize,
    /// The loads among those.
    fetched: usize,
}

impl Traffic {
    fn of(period: &Period) -> Self {
        let mut this = Self::default();
        let carried = period.carried.iter().map(|tile| period.operands[tile.from].cell_bytes());
        this.once = [carried.sum(); 2];
        for (number, operand) in period.operands.iter().enumerate() {
            let bytes_if = |holds: bool| usize::from(holds) * operand.cell_bytes();
            this.once[0] += bytes_if(operand.source == TileSource::Constant(number));
            this.fetched += bytes_if(operand.source == TileSource::Fetched);
            this.each_period +=
                bytes_if(operand.source == TileSource::Fetched || operand.is_output);
        }
        this
    }
}

/// The cycles of a period whose launches run one by one.
fn separate_cycles(period: &Period, device: &Capabilities) -> f64 {
    let bytes = period.operands.iter().filter_map(|operand| {
        let used = operand.on_grid?;
        Some(operand.cell_bytes() * (usize::from(!used.is_replaced) + usize::from(used.is_written)))
    });
    let cell = (bytes.sum::<usize>() as f64 / BYTES_PER_CYCLE)
        .max(cost(period) as f64 / INSTRUCTIONS_PER_CYCLE);
    period.launches.len() as f64 * LAUNCH_CYCLES
        + cells(period) as f64 * cell / f64::from(device.processors)
}

fn cost(period: &Period) -> u64 {
    period.launches.iter().map(|launch| launch.stencil.cost).sum()
}

fn cells(period: &Period) -> usize {
    members(period) * len_of(period.grid(0)) * len_of(period.grid(1))
}

fn members(period: &Period) -> usize {
    period.batch().iter().copied().map(len_of).product()
}

pub fn len_of(interval: Interval) -> usize {
    (interval.high - interval.low + 1) as usize
}
