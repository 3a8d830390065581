//! Splits the passes of a long nest among more iterations: in *blocks*, when there are too few iterations to
//! fill the device, and among *lanes*, when adjacent passes use adjacent memory and adjacent iterations do not.
//! A first task leaves a partial result for each such chunk, and the original task combines them.
//!
//! ```text
//! parallel i:                       parallel i, lane in 0..32:
//!   s = loop k in 0..320 from b:      t[i, lane] = loop p in 0..10 from 0: + a[i, 32 p + lane]
//!     + a[i, k]                  =>  parallel i:
//!   y[i] = f(s)                       y[i] = f(loop lane in 0..32 from b: + t[i, lane])
//! ```

use std::{cell::Cell, ptr};

use super::{Processor, Temporaries};
use crate::{
    analysis::{Accesses, Nests, ReductionNest, SHORT_SUM, Weights, cost_of},
    ir::{
        Arrangement, Axis, Binary, Block, Builder, Component, ComponentSet, Copier, Extent,
        Failure, Layout, MAX_COMPONENTS, MAX_RANK, Op, Stmt, Task, Type, Value, ValueMap, Values,
        rewrite,
    },
    opt::clean_up,
};

const LANES: usize = 32;
/// The threads that a GPU runs at once.
const GPU_THREADS: usize = 1 << 18;
/// The results of a contraction that one of them computes, at most.
const TILE_PER_THREAD: usize = 16;
/// The parts that the work of a CPU should come in, and the instructions that make it worth sharing.
const CPU_PARTS: usize = 64;
const CPU_WORK: usize = 1 << 18;
/// The passes of a contraction whose operands stay in a core's cache.
const CACHED_PASSES: usize = 256;
/// A core prefetches along this many rows at once, if they lie at least so many cells apart.
const STREAMS: usize = 32;
const FAR_STRIDE: usize = 512;
/// The instructions of one thread that take as long as one more launch.
const LAUNCH_COST: usize = 1000;
/// Those that make a chunk worth a thread.
const CHUNK_COST: usize = 400;
/// What an access costs whose lanes lie apart, in instructions.
const SCATTERED_COST: usize = 16;
/// The most partial results that blocks may leave.
const MAX_PARTIALS: usize = 1 << 24;

/// Gives the tasks that must run before what is left of `task`.
pub fn split_nests(task: &mut Task, processor: Processor, new: &mut Temporaries) -> Vec<Task> {
    // Short chunks are as accurate as a compensated sum needs to be.
    if let Some(mut plain) = without_compensation(task) {
        let before = split_all(&mut plain, processor, Purpose::Accuracy, new);
        if !before.iter().chain([&plain]).any(has_long_sum) {
            *task = plain;
            return before;
        }
    }
    split_all(task, processor, Purpose::Speed, new)
}

/// Splits a task from `gather_adds`. Each chunk adds its own sums, so it needs no second task.
pub fn split_gather(task: &mut Task, processor: Processor) {
    let split = Nests::of(task).and_then(|nests| {
        let nest = nests
            .reduction_nests()
            .find(|nest| is_only_added(task, &nest.outermost.stmt.results))?;
        let chunks = Chunks::choose(&nests, &nest, processor, Purpose::Gather)?;
        Some(Splitter { nests: &nests, nest: &nest, chunks: &chunks }.in_chunks(task.clone(), None))
    });
    if let Some(split) = split {
        *task = split;
    }
}

/// Whether the values are used for nothing but terms. A gather may have other loops, which give its indices.
fn is_only_added(task: &Task, values: &[Value]) -> bool {
    !task.body.any(|stmt| {
        let used = if let Op::Accumulate(..) = stmt.op { stmt.indices() } else { &stmt.operands };
        used.iter()
            .chain(stmt.blocks.iter().flat_map(|block| &block.yields))
            .any(|value| values.contains(value))
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Speed,
    /// Speed, but no chunk may be a long sum.
    Accuracy,
    /// As `Accuracy`, for chunks that add their results themselves.
    Gather,
}

fn split_all(
    task: &mut Task,
    processor: Processor,
    purpose: Purpose,
    new: &mut Temporaries,
) -> Vec<Task> {
    let mut before = Vec::new();
    while let Some([chunks, rest]) = Nests::of(task).and_then(|nests| {
        nests.reduction_nests().find_map(|nest| split(&nests, &nest, processor, purpose, new))
    }) {
        before.push(chunks);
        *task = rest;
    }
    before
}

fn split(
    nests: &Nests,
    nest: &ReductionNest,
    processor: Processor,
    purpose: Purpose,
    new: &mut Temporaries,
) -> Option<[Task; 2]> {
    let (task, stmt) = (nests.task, nest.outermost.stmt);
    let chunks = Chunks::choose(nests, nest, processor, purpose)?;
    if stmt.results.len() > MAX_COMPONENTS
        || !nests.may_reorder(nest)
        || !nests.can_run_first(nest.outermost)
        || !has_independent_passes(nests, nest)
    {
        return None;
    }
    let splitter = Splitter { nests, nest, chunks: &chunks };
    let types = Vec::from_iter(stmt.results.iter().map(|&result| task.ty(result)));
    let slot =
        new.add(Layout::new(chunks.domain(nests), types, Arrangement::Planar), nests.is_adjoint());
    let mut base = new.empty_part_of(task);
    let rest = splitter.combining(base.clone(), slot);
    base.mark_race_free();
    base.slots.iter_mut().for_each(|slot| slot.sole_stores = ComponentSet::EMPTY);
    let first = splitter.in_chunks(base, Some(slot));
    // Each chunk computes anew what comes before the nest.
    let work = |task: &Task| {
        let cost = cost_of(task, Weights { access: 1, unknown_passes: 16 });
        cost.saturating_mul(task.known_iterations().unwrap_or(1) as u64)
    };
    (work(&first) / 4 <= work(task)).then_some([first, rest])
}

/// Whether no pass writes what another uses, as the analysis of races finds if each is an iteration.
fn has_independent_passes(nests: &Nests, nest: &ReductionNest) -> bool {
    let written = nest.outermost.stmt.blocks[0].written();
    if written.is_empty() {
        return true;
    }
    let mut task = Task { slots: nests.task.slots.clone(), ..Task::default() };
    task.mark_race_free();
    for Component { slot, .. } in written {
        (task.slots[slot].is_race_free, task.slots[slot].sole_stores) =
            (false, ComponentSet::EMPTY);
    }
    let all =
        Vec::from_iter(nests.members(nests.domain() | nest.loops).map(|axis| nests.axes[axis]));
    let after = Cell::new(false);
    let edit = |c: &mut Copier, stmt: &Stmt| {
        if nests.is_loop_of(stmt, nest.loops) {
            let is_outermost = !after.replace(true);
            c.flatten(stmt);
            after.set(!is_outermost);
            // This keeps the loads that only the results need.
            c.b.effect(Op::Print("".into()), &c.map.all(&stmt.results));
        } else if after.get() {
            c.copy(stmt);
        } else {
            c.copy_if_pure(stmt);
        }
    };
    let mut b = Builder::new(nests.task.types.clone());
    Copier::new(&mut b, ValueMap::default(), &edit).statements(&nests.task.body);
    task.domain = all.iter().map(|axis| Axis::over(axis.extent)).collect();
    b.finish(&mut task, all.iter().map(|axis| axis.index).collect());
    clean_up(&mut task);
    all.len() <= MAX_RANK && Accesses::of(&task).possible_races().next().is_none()
}

/// How a nest is split.
struct Chunks {
    /// For each loop, outermost first: its blocks, and the passes that are left in a chunk.
    loops: Vec<[usize; 2]>,
    /// Those of the innermost loop.
    lanes: usize,
}

impl Chunks {
    /// `None` if the nest is better left as it is.
    fn choose(
        nests: &Nests,
        nest: &ReductionNest,
        processor: Processor,
        purpose: Purpose,
    ) -> Option<Self> {
        let (iterations, passes) = (nests.size(nests.domain()), nests.size(nest.loops));
        let (cost, is_gather) = (nest.innermost.blocks[0].size(), purpose == Purpose::Gather);
        let is_contraction = nests.contraction(nest).is_some();
        let is_tiled = is_contraction && matches!(processor, Processor::Gpu { .. });
        let lanes = if is_tiled { 1 } else { choose_lanes(nests, nest, processor, is_gather) };
        let serial = passes.div_ceil(lanes);

        let mut blocks = match processor {
            Processor::Gpu { .. } => {
                let (threads, least_passes) = match (is_tiled, is_gather) {
                    (true, true) => (GPU_THREADS * TILE_PER_THREAD, 64),
                    (true, false) => (GPU_THREADS, 128),
                    (false, _) => (GPU_THREADS, (CHUNK_COST / cost.max(1)).clamp(4, 16)),
                };
                // Each block adds a term to the result, or leaves one for another task.
                let most =
                    if is_gather { SHORT_SUM / 4 } else { 2 * serial.isqrt() }.max(serial / 128);
                (threads / iterations.saturating_mul(lanes)).min(serial / least_passes).min(most)
            }
            Processor::Cpu { .. } => {
                let for_cache = match is_gather && iterations <= CPU_WORK && lanes == 1 {
                    true if has_far_stride(nests, nest) => serial / STREAMS,
                    true if is_contraction => serial / CACHED_PASSES,
                    _ => 1,
                };
                let parts = if lanes == 1 { iterations.div_ceil(LANES) } else { iterations };
                let is_shared = iterations.saturating_mul(passes).saturating_mul(cost) >= CPU_WORK;
                let for_threads =
                    if is_shared && parts < CPU_PARTS / 4 { CPU_PARTS / parts.max(1) } else { 1 };
                for_cache.min(SHORT_SUM).max(for_threads.min(serial / 16))
            }
        }
        .max(1);
        if !is_gather && (serial - serial / blocks).saturating_mul(cost) < LAUNCH_COST {
            blocks = 1;
        }
        if purpose != Purpose::Speed && serial > SHORT_SUM {
            blocks = blocks.max(serial.div_ceil(SHORT_SUM / 2));
        }

        let (mut loops, innermost) = (Vec::new(), nests.members(nest.loops).next_back()?);
        for axis in nests.members(nest.loops) {
            let len =
                nests.axes[axis].extent.len.div_ceil(if axis == innermost { lanes } else { 1 });
            let wanted = blocks.min(len);
            let own = (wanted..wanted + wanted.div_ceil(2)).find(|&own| len.is_multiple_of(own));
            let passes = len.div_ceil(own.unwrap_or(wanted));
            loops.push([len.div_ceil(passes), passes]);
            blocks = blocks.div_ceil(len.div_ceil(passes));
        }
        let chunks = Self { loops, lanes };
        let has_room = is_gather
            || chunks.blocks() == 1
            || chunks.blocks().saturating_mul(iterations) <= MAX_PARTIALS;
        let is_worth_it = chunks.blocks() * lanes > 1 && iterations > 0;
        (is_worth_it && has_room && chunks.domain(nests).len() <= MAX_RANK).then_some(chunks)
    }

    fn blocks(&self) -> usize {
        self.loops.iter().map(|&[blocks, _]| blocks).product()
    }

    /// The blocks, the task's own axes and the lanes. One block, or one lane, needs no axis.
    fn domain(&self, nests: &Nests) -> Vec<Extent> {
        let axis = |len| (len > 1).then_some(Extent { start: 0, len });
        let own = nests.members(nests.domain()).map(|axis| nests.axes[axis].extent);
        axis(self.blocks()).into_iter().chain(own).chain(axis(self.lanes)).collect()
    }
}

/// Whether successive passes of the innermost loop use different pages of memory.
fn has_far_stride(nests: &Nests, nest: &ReductionNest) -> bool {
    let innermost = nests.members(nest.loops).next_back();
    nest.innermost.any(|stmt| innermost.is_some_and(|axis| nests.stride(stmt, axis) >= FAR_STRIDE))
}

fn choose_lanes(
    nests: &Nests,
    nest: &ReductionNest,
    processor: Processor,
    is_gather: bool,
) -> usize {
    let cost_along = |axis: Option<usize>| {
        let mut cost = nest.innermost.blocks[0].size();
        nest.innermost.walk(&mut |stmt| {
            cost += match axis.map_or(0, |axis| nests.stride(stmt, axis)) {
                near @ ..=1 => near,
                _ => SCATTERED_COST,
            }
        });
        cost
    };
    let [last, innermost] =
        [nests.domain(), nest.loops].map(|axes| nests.members(axes).next_back());
    let [row, len] =
        [last, innermost].map(|axis| axis.map_or(1, |axis| nests.axes[axis].extent.len));
    let idle = match processor {
        Processor::Cpu { .. } => LANES / 2 / row.clamp(1, LANES / 2),
        Processor::Gpu { .. } => LANES / nests.size(nests.domain()).clamp(1, LANES),
    };
    let has_short_prologue = || {
        let prologue = nests.slice(&nest.outermost.inputs(), |_, _| false);
        prologue.size() <= nest.innermost.blocks[0].size()
            && !prologue.any(|stmt| stmt.op == Op::Loop)
    };
    let lanes = match len {
        _ if len < LANES / 2 || 2 * cost_along(innermost) >= idle * cost_along(last) => return 1,
        _ if nest.reductions.is_empty() && has_short_prologue() => return len,
        _ => LANES.min(len.next_power_of_two()),
    };
    // The lanes' results are combined one by one.
    if nests.size(nest.loops) >= if is_gather { 2 * lanes } else { 4 * lanes } { lanes } else { 1 }
}

struct Splitter<'s, 'n, 'a> {
    nests: &'s Nests<'a>,
    nest: &'s ReductionNest<'n, 'a>,
    chunks: &'s Chunks,
}

impl Splitter<'_, '_, '_> {
    /// Fills `task` with an iteration for each chunk. That stores its results in `partials`, or with no such
    /// slot goes on as the original does.
    fn in_chunks(&self, mut task: Task, partials: Option<usize>) -> Task {
        let Self { nests, nest, chunks } = *self;
        let (mut b, mut indices) =
            (Builder::new(nests.task.types.clone()), nests.task.body.params.clone());
        b.source = nest.outermost.stmt.source;
        let mut index = |len| if len > 1 { b.fresh(Type::I32) } else { b.int(0) };
        let (block, lane) = (index(chunks.blocks()), index(chunks.lanes));
        indices.insert_many(0, (chunks.blocks() > 1).then_some(block));
        indices.extend((chunks.lanes > 1).then_some(lane));
        let blocks =
            b.coordinates(block, &Vec::from_iter(chunks.loops.iter().map(|&[blocks, _]| blocks)));

        let (depth, has_run) = (Cell::new(0), Cell::new(false));
        let edit = |c: &mut Copier, stmt: &Stmt| {
            let Some(axis) =
                nests.axis_of_loop(stmt).filter(|_| nests.is_loop_of(stmt, nest.loops))
            else {
                // A check that the user made ahead of the nest may be what keeps its indices in bounds.
                let is_users_check =
                    matches!(&stmt.op, Op::Assert(why) if matches!(**why, Failure::Message(_)));
                let is_kept =
                    partials.is_none() || depth.get() > 0 || is_users_check && !has_run.get();
                return if is_kept { c.copy(stmt) } else { c.copy_if_pure(stmt) };
            };
            let level = depth.replace(depth.get() + 1);
            let mut initial = c.map.all(&stmt.operands[1..]);
            for (value, how) in initial.iter_mut().zip(&nest.reductions).filter(|_| level == 0) {
                *value = c.b.constant(how.identity(c.b.ty(*value)));
            }
            let lanes =
                if ptr::eq(stmt, nest.innermost) { (chunks.lanes, lane) } else { (1, c.b.int(0)) };
            let passes = (chunks.loops[level][1], nests.axes[axis].extent.len);
            let results = run_chunk(c, &stmt.blocks[0], &initial, blocks[level], lanes, passes);
            c.map.bind(&stmt.results, &results);
            depth.set(level);
            has_run.set(true);
            if let Some(slot) = partials.filter(|_| level == 0) {
                for (index, result) in results.into_iter().enumerate() {
                    c.b.write(Op::Store(Component { slot, index }), &indices, result);
                }
            }
        };
        Copier::new(&mut b, ValueMap::default(), &edit).statements(&nests.task.body);
        task.domain = chunks.domain(nests).into_iter().map(Axis::over).collect();
        b.finish(&mut task, indices);
        clean_up(&mut task);
        task
    }

    /// Fills `task` with the original, in which the nest only combines the partial results.
    fn combining(&self, mut task: Task, partials: usize) -> Task {
        let Self { nests, nest, chunks } = *self;
        let own = &nests.task.body.params;
        let edit = |c: &mut Copier, stmt: &Stmt| {
            if !ptr::eq(stmt, nest.outermost.stmt) {
                return c.copy(stmt);
            }
            let (mut carried, mut open, mut indices) =
                (c.map.all(&stmt.operands[1..]), Vec::new(), own.clone());
            for (len, is_lanes) in [(chunks.blocks(), false), (chunks.lanes, true)]
                .into_iter()
                .filter(|(len, _)| *len > 1)
            {
                let params = c.b.open_loop(&carried);
                indices.insert(if is_lanes { indices.len() } else { 0 }, params[0]);
                open.push((len, std::mem::replace(&mut carried, params[1..].into()), params));
            }
            for (index, (value, how)) in carried.iter_mut().zip(&nest.reductions).enumerate() {
                let partial =
                    c.b.load(Component { slot: partials, index }, &indices, c.b.ty(*value));
                *value = c.b.binary(how.operation(), *value, partial);
            }
            for (len, initial, params) in open.into_iter().rev() {
                carried = c.b.close_counted_loop(len, &initial, params, &carried);
            }
            c.map.bind(&stmt.results, &carried);
        };
        let mut b = Builder::new(nests.task.types.clone());
        Copier::new(&mut b, ValueMap::default(), &edit).statements(&nests.task.body);
        task.domain = nests.task.domain.clone();
        b.finish(&mut task, own.clone());
        clean_up(&mut task);
        task
    }
}

/// Appends one chunk's `passes` of a loop of `len`, and gives its results.
fn run_chunk(
    c: &mut Copier,
    body: &Block,
    initial: &[Value],
    block: Value,
    (lanes, lane): (usize, Value),
    (passes, len): (usize, usize),
) -> Values {
    let params = match passes {
        1 => [&[c.b.int(0)], initial].concat().into(),
        _ => c.b.open_loop(initial),
    };
    let first = c.b.binary_with(Binary::Mul, block, passes as f64);
    let row = c.b.binary(Binary::Add, first, params[0]);
    let row = c.b.binary_with(Binary::Mul, row, lanes as f64);
    let counter = c.b.binary(Binary::Add, row, lane);
    // The last chunk may reach past the end, and past the largest `i32`.
    let is_real = c.b.is_inside(&[counter], &[Extent { start: 0, len }]);
    c.map.bind(&body.params, &[&[counter], &params[1..]].concat());
    c.b.open();
    let next = c.statements(body)[1..].into();
    let then = c.b.close(Values::new(), next);
    let next = c.b.branch(is_real, then, Block { yields: params[1..].into(), ..Block::default() });
    if passes == 1 {
        return next;
    }
    c.b.close_counted_loop(passes, initial, params, &next)
}

fn has_long_sum(task: &Task) -> bool {
    let Some(nests) = Nests::of(task) else { return false };
    let is_long = |stmt: &Stmt| {
        nests.axis_of_loop(stmt).is_some_and(|axis| nests.size(1 << axis) > SHORT_SUM)
    };
    nests.placed.iter().any(|placed| !placed.stmt.results.is_empty() && is_long(placed.stmt))
}

/// The task with plain sums in place of those that `ad::summation` has compensated, if it has any in a
/// loop that might be split.
fn without_compensation(task: &Task) -> Option<Task> {
    let nests = Nests::of(task)?;
    let operands = |value, op| {
        let stmt = nests.definition(value).filter(|stmt| stmt.op == Op::Binary(op))?;
        Some([stmt.operands[0], stmt.operands[1]])
    };
    let is_correction = |body: &Block, lost: Value| {
        let [gained, term] = operands(lost, Binary::Sub)?;
        let [next, sum] = operands(gained, Binary::Sub)?;
        let is_carried = body.params.iter().zip(&body.yields).any(|pair| pair == (&sum, &next));
        // A compensated sum of values, and not of derivatives, is the user's own.
        let is_derivative = nests.loads_from(term, |binding| binding.adjoint || binding.dual);
        Some(is_carried && operands(next, Binary::Add)? == [sum, term] && is_derivative)
    };
    let loops =
        nests.placed.iter().filter(|placed| placed.loops == 0 && placed.stmt.op == Op::Loop);
    let bodies = loops.map(|placed| &placed.stmt.blocks[0]);
    let corrections = Vec::from_iter(bodies.flat_map(|body| {
        let carried = body.params.iter().zip(&body.yields);
        carried
            .filter(|&(_, &lost)| is_correction(body, lost) == Some(true))
            .map(|(&param, _)| param)
    }));
    if corrections.is_empty() {
        return None;
    }
    let mut plain = task.clone();
    rewrite(&mut plain, |b, mut stmt| {
        for body in &mut stmt.blocks {
            let carried = body.params.iter().zip(&mut body.yields);
            carried
                .filter(|(param, _)| corrections.contains(param))
                .for_each(|(param, next)| *next = *param);
        }
        b.push(stmt)
    });
    clean_up(&mut plain);
    Some(plain)
}
