//! Writes the task that takes [overlapping tiles](super) through several periods. Each thread holds a *strip* of
//! adjacent cells of one column in registers. Other neighbours pass through workgroup memory.
//!
//! ```text
//! for each step:                          parallel tile, thread:
//!   parallel i, j:                          a, b = strips of u and v
//!     v[i, j] += u[i - 1, j] + u[i, j + 1]  for each step:
//!   swap u, v                         =>      shared = a; barrier
//!                                             b[k] += a[k - 1] + shared[k, column + 1]; barrier
//!                                             swap a, b
//!                                           store the owned cells of a and b
//! ```
//!
//! Where most tiles lie far from the edges of the grid, they get a copy of the code without guards or clamps.

use rustc_hash::FxHashMap;

use super::{
    iteration::Iteration,
    roles::{Period, PeriodLaunch, TileSource},
    shape::{BlockShape, len_of},
    view::{Strip, TileView, clamp, map_strip},
};
use crate::{
    analysis::Interval,
    ir::{Axis, Binary, Builder, Extent, GpuOp, Op, Task, Type, Values, Variable},
    lower::formula::{Formulas, Num},
};

/// Fills `task`, which gets no slots. [`Period`] lists its arguments.
pub fn block_in_time(task: &mut Task, period: &Period, shape: BlockShape) {
    let mut builder = Builder::new(Vec::new());
    let indices = Values::from_iter([Type::I32; 2].map(|ty| builder.fresh(ty)));
    let f = &Formulas::of_integers(&mut builder);
    let (tile, thread) = (indices[0], indices[1]);
    let lens = Vec::from_iter(period.batch().iter().copied().map(len_of).chain(shape.tiles));
    let place =
        Vec::from_iter(f.build(|b| b.coordinates(tile, &lens)).into_iter().map(|at| f.num(at)));
    let (members, tile) = place.split_at(lens.len() - 2);
    let members =
        Vec::from_iter(members.iter().zip(period.batch()).map(|(&at, axis)| at + axis.low as i64));
    let corner = [0, 1].map(|side| {
        tile[side] * shape.owned(side) as i64
            + (period.grid(side).low as i64 - shape.halo[side] as i64)
    });
    let (thread, columns) = (f.num(thread), shape.sides[1] as i64);
    let local = [thread / columns * shape.strip as i64, thread.binary(Binary::Rem, columns)];
    let run = |corner, is_interior| {
        TileView { f, period, shape, members: &members, corner, local, is_interior }.run(thread)
    };

    let corners = [0, 1].map(|side| interior_corners(period, shape, side));
    if shape.splits_interior && corners.iter().all(|all| all.low <= all.high) {
        // The clamps let the analysis of ranges remove the task's own guards.
        let inside = [0, 1].map(|side| clamp(corner[side], corners[side]));
        let is_interior = inside[0].eq(corner[0]) & inside[1].eq(corner[1]);
        f.when(is_interior, || run(inside, true));
        f.when(!is_interior, || run(corner, false));
    } else {
        run(corner, false);
    }
    task.domain = [shape.groups(period), shape.threads()]
        .map(|len| Axis::over(Extent { start: 0, len }))
        .into();
    builder.finish(task, indices);
}

/// The corners along a side of the tiles that lie well inside each domain and field, and meet no clamp.
fn interior_corners(period: &Period, shape: BlockShape, side: usize) -> Interval {
    let extents =
        period.operands.iter().filter(|own| own.on_grid.is_some()).map(|own| own.extent(side));
    let clamps = period.launches.iter().flat_map(|launch| launch.stencil.unclamped(side));
    let (mut low, mut high) = (i128::MIN, i128::MAX);
    for interval in period.domains(side).chain(extents).chain(clamps) {
        (low, high) = (low.max(interval.low), high.min(interval.high));
    }
    let margin = 2 * period.radius(side) as i128;
    Interval { low: low + margin, high: high + 1 - margin - shape.sides[side] as i128 }
}

impl<'b> TileView<'_, 'b> {
    fn run(&self, thread: Num<'b>) {
        let (f, period) = (self.f, self.period);
        let address = |number: usize| f.emit(Op::Argument(number), &[], Type::I64);
        let variables = |strip: Strip<Num<'b>>| map_strip(&strip, |value| f.variable(value));
        let zeros = |operand: usize| {
            variables(self.strip_of(&period.operands[operand], |ty, _, _| f.int(ty, 0)))
        };
        let load =
            |operand: usize, address| variables(self.load(&period.operands[operand], address));
        let carried =
            period.carried.iter().enumerate().map(|(k, tile)| load(tile.to, address(1 + 2 * k)));
        let carried = Vec::from_iter(carried);
        let mut loaded = FxHashMap::default();
        for (number, operand) in period.operands.iter().enumerate() {
            if [TileSource::Fetched, TileSource::Constant(number)].contains(&operand.source) {
                loaded.insert(number, load(number, address(period.header_words() + operand.word)));
            }
        }
        let constants =
            loaded.iter().filter(|(own, _)| period.operands[**own].source != TileSource::Fetched);
        constants.for_each(|(&operand, strip)| self.share(operand, strip));

        let count = f.emit(Op::Argument(0), &[], Type::I32);
        self.fill_table(thread, count);
        f.effect(GpuOp::WorkgroupBarrier, &[]);
        f.count(count, |number| {
            let next = (number + 1).binary(Binary::Min, count - 1);
            let copy = |strip: &Strip<Variable>| variables(map_strip(strip, |own| f.get(own)));
            let mut strips = Vec::<Strip<Variable>>::new();
            for (own, operand) in period.operands.iter().enumerate() {
                strips.push(match operand.source {
                    TileSource::Memory => Vec::new(),
                    TileSource::New => zeros(own),
                    TileSource::Fetched => {
                        let present = copy(&loaded[&own]);
                        self.assign(
                            &loaded[&own],
                            self.load(operand, self.word(next, operand.word)),
                        );
                        present
                    }
                    TileSource::Constant(first) => loaded[&first].clone(),
                    TileSource::Operand(from) => {
                        match period.carried.iter().position(|tile| tile.to == own) {
                            Some(k) => copy(&carried[k]),
                            None => strips[from].clone(),
                        }
                    }
                });
            }
            (0..period.launches.len()).for_each(|launch| self.launch(launch, number, &strips));
            for (tile, strip) in period.carried.iter().zip(&carried) {
                self.assign(strip, map_strip(&strips[tile.from], |own| f.get(own)));
            }
        });
        for (k, tile) in period.carried.iter().enumerate() {
            self.store(&period.operands[tile.from], address(2 + 2 * k), &carried[k]);
        }
    }

    /// Runs one launch of the period with this number on the strips, which are by operand.
    fn launch(&self, launch: usize, period: Num<'b>, strips: &[Strip<Variable>]) {
        let (f, all) = (self.f, &self.period.operands);
        let PeriodLaunch { stencil, arguments, .. } = self.period.launches[launch];
        let first = all.partition_point(|operand| operand.launch < launch);
        for own in first..first + stencil.uses.len() {
            if !matches!(all[own].source, TileSource::Constant(_)) {
                self.share(own, &strips[own]);
            }
        }
        let words =
            (0..stencil.uses.len() + arguments).map(|k| self.word(period, all[first].word + k));
        let words = &Vec::from_iter(words);
        let has_neighbours = stencil.uses.iter().flatten().any(|used| used.radius != [0; 2]);
        let barrier = || has_neighbours.then(|| f.effect(GpuOp::WorkgroupBarrier, &[]));
        barrier();
        for cell in 0..self.shape.strip {
            Iteration { tile: self, stencil, first, strips, words, cell }.run();
        }
        for own in (first..first + stencil.uses.len()).filter(|&own| all[own].is_stored()) {
            self.store(&all[own], words[own - first], &strips[own]);
        }
        barrier();
    }
}
