//! The iterations in which each block runs, as far as branches on the indices decide that.
//!
//! A condition that is a formula of one index is evaluated on intervals of that index, which are halved until
//! each gives one answer. So `max(8 - i, i - 91) > 0` is known to hold in `0..8` and in `92..`.

use std::cell::RefCell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::range::{Interval, Ranges};
use crate::ir::{Binary, Block, Builder, Extent, Op, Stmt, Task, Type, Unary, Value};

/// A formula with more operations than this, written as a tree, is not evaluated.
const MAX_OPERATIONS: usize = 64;
/// The most intervals on which one formula is evaluated. What is undecided by then is taken to be possible.
const MAX_TRIALS: usize = 256;
/// Conditions can share their parts, so without a limit a walk of them could take very long.
const MAX_DEPTH: usize = 10;

/// The iterations whose index along each axis lies in one of its intervals. Those ascend, and have gaps between them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Region(pub Vec<Vec<Interval>>);

impl Region {
    fn of_domain(task: &Task) -> Self {
        Self(task.domain.iter().map(|&axis| vec![Interval::of_axis(axis)]).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().any(Vec::is_empty)
    }

    pub fn iterations(&self) -> usize {
        let along = |runs: &Vec<Interval>| runs.iter().map(|run| run.extent().len).sum();
        self.0.iter().map(along).fold(1, usize::saturating_mul)
    }

    /// The least region that holds both.
    pub fn join(&self, other: &Self) -> Self {
        if self.is_empty() || other.is_empty() {
            return if self.is_empty() { other } else { self }.clone();
        }
        Self(self.0.iter().zip(&other.0).map(|(a, b)| merged([&a[..], b].concat())).collect())
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| common(a, b)).collect())
    }

    /// The largest part of this box that lies beside `other` along one axis. It may be empty.
    pub fn largest_box_outside(&self, other: &Self) -> Self {
        if self.intersection(other).is_empty() {
            return self.clone();
        }
        let parts = other.0.iter().enumerate().flat_map(|(axis, runs)| {
            let lows = [Interval::ANY.low].into_iter().chain(runs.iter().map(|run| run.high + 1));
            let highs = runs.iter().map(|run| run.low - 1).chain([Interval::ANY.high]);
            lows.zip(highs).map(move |(low, high)| {
                let mut part = self.clone();
                part.0[axis] = common(&self.0[axis], &[Interval { low, high }]);
                part
            })
        });
        parts.max_by_key(Self::iterations).expect("it has an axis")
    }

    /// With all gaps filled but the widest along each axis. It is not empty.
    pub fn with_one_gap(&self) -> Self {
        let around_widest_gap = |runs: &Vec<Interval>| {
            let whole = runs[0].hull(runs[runs.len() - 1]);
            match runs.windows(2).max_by_key(|pair| pair[1].low - pair[0].high) {
                Some([before, after]) => {
                    vec![
                        Interval { high: before.high, ..whole },
                        Interval { low: after.low, ..whole },
                    ]
                }
                _ => vec![whole],
            }
        };
        Self(self.0.iter().map(around_widest_gap).collect())
    }

    /// Appends the test of whether it holds the iteration with these indices.
    pub fn emit_contains(&self, b: &mut Builder, indices: &[Value]) -> Value {
        let mut all = b.is_inside(indices, &self.bounds());
        for (&index, runs) in indices.iter().zip(&self.0) {
            for pair in runs.windows(2) {
                let gap = Interval { low: pair[0].high + 1, high: pair[1].low - 1 };
                let is_in_gap = b.is_inside(&[index], &[gap.extent()]);
                let is_beside_gap = b.unary(Unary::Not, is_in_gap);
                all = b.binary(Binary::And, all, is_beside_gap);
            }
        }
        all
    }

    /// The least box that holds it. It is not empty.
    pub fn hull(&self) -> Self {
        Self(self.0.iter().map(|runs| vec![runs[0].hull(runs[runs.len() - 1])]).collect())
    }

    /// The axes of its hull.
    pub fn bounds(&self) -> Vec<Extent> {
        self.hull().0.iter().map(|runs| runs[0].extent()).collect()
    }
}

fn common(a: &[Interval], b: &[Interval]) -> Vec<Interval> {
    a.iter().flat_map(|a| b.iter().filter_map(|&b| a.intersection(b))).collect()
}

fn merged(mut runs: Vec<Interval>) -> Vec<Interval> {
    runs.sort_unstable_by_key(|run| run.low);
    runs.dedup_by(|next, run| {
        let touches = next.low <= run.high + 1;
        if touches {
            *run = run.hull(*next);
        }
        touches
    });
    runs
}

/// Integer arithmetic on constants and on the index of at most one axis.
#[derive(Clone, Copy)]
struct IndexFormula {
    axis: Option<usize>,
    operations: usize,
}

pub struct Regions<'a> {
    task: &'a Task,
    domain: Region,
    definitions: FxHashMap<Value, &'a Stmt>,
    formulas: FxHashMap<Value, IndexFormula>,
    /// The indices at which a condition can have a value.
    solutions: RefCell<FxHashMap<(Value, bool), Vec<Interval>>>,
}

impl<'a> Regions<'a> {
    pub fn of(task: &'a Task) -> Self {
        let indices = task.body.params.iter().zip(0..task.domain.len());
        let indices = indices.map(|(&i, k)| (i, IndexFormula { axis: Some(k), operations: 0 }));
        let (mut formulas, mut definitions) = (FxHashMap::from_iter(indices), FxHashMap::default());
        task.body.walk(&mut |stmt| {
            if !stmt.op.is_arithmetic() || !matches!(task.ty(stmt.result()), Type::I32 | Type::Bool)
            {
                return;
            }
            definitions.insert(stmt.result(), stmt);
            let alone = IndexFormula { axis: None, operations: 1 };
            let formula = stmt.operands.iter().try_fold(alone, |all, operand| {
                let own: &IndexFormula = formulas.get(operand)?;
                let operations = all.operations + own.operations;
                let is_of_one_axis = all.axis.zip(own.axis).is_none_or(|(a, b)| a == b);
                (is_of_one_axis && operations <= MAX_OPERATIONS)
                    .then_some(IndexFormula { axis: all.axis.or(own.axis), operations })
            });
            let is_known = matches!(stmt.op, Op::Const(_)) || !stmt.operands.is_empty();
            formulas.extend(formula.filter(|_| is_known).map(|formula| (stmt.result(), formula)));
        });
        let (domain, solutions) = (Region::of_domain(task), Default::default());
        Self { task, domain, definitions, formulas, solutions }
    }

    pub fn domain(&self) -> &Region {
        &self.domain
    }

    /// Visits every statement of a block that runs in `region`, with a region outside which it never runs.
    pub fn walk<'b>(
        &self,
        block: &'b Block,
        region: &Region,
        visit: &mut impl FnMut(&'b Stmt, &Region),
    ) {
        for stmt in &block.stmts {
            visit(stmt, region);
            for (number, nested) in stmt.blocks.iter().enumerate() {
                self.walk(nested, &self.of_nested(stmt, number, region), visit);
            }
        }
    }

    /// Along each axis, the longest stretch that neither an edge of `bounds` nor a branch on the indices divides. Each
    /// block is shifted by so many iterations along each axis.
    pub fn interior<'b>(
        &self,
        blocks: impl IntoIterator<Item = (&'b Block, &'b [i32])>,
        bounds: &[Extent],
    ) -> Vec<Extent> {
        let whole = bounds.iter().map(|axis| axis.coordinates());
        let mut edges = Vec::from_iter(whole.map(|axis| vec![axis.start, axis.end]));
        for (block, shift) in blocks {
            self.walk(block, &self.domain, &mut |_, region| {
                for ((edges, runs), by) in edges.iter_mut().zip(&region.0).zip(shift) {
                    let own = runs.iter().flat_map(|run| [run.low, run.high + 1]);
                    edges.extend(own.map(|at| at as i32 + by));
                }
            });
        }
        let longest = |mut edges: Vec<i32>| {
            edges.sort_unstable();
            let between =
                |ends: &[i32]| Extent { start: ends[0], len: ends[1].abs_diff(ends[0]) as usize };
            edges
                .windows(2)
                .map(between)
                .max_by_key(|part| part.len)
                .expect("an axis has two edges")
        };
        edges.into_iter().map(longest).collect()
    }

    /// That of a block of a statement that runs in `region`.
    pub fn of_nested(&self, stmt: &Stmt, block: usize, region: &Region) -> Region {
        match stmt.op {
            Op::If => self.narrow(region, (stmt.operands[0], block == 0), 0),
            _ => region.clone(),
        }
    }

    /// The value that a condition has throughout the region, if that is known.
    pub fn decide(&self, condition: Value, region: &Region) -> Option<bool> {
        [true, false]
            .into_iter()
            .find(|&holds| self.narrow(region, (condition, !holds), 0).is_empty())
    }

    /// Whether `index` is sure to be a coordinate of `extent` throughout the region.
    fn is_within(&self, index: Value, extent: Extent, region: &Region) -> bool {
        let Some(axis) = self.formulas.get(&index).and_then(|formula| formula.axis) else {
            return false;
        };
        let inside = extent.coordinates();
        let is_inside = |at: Interval| at.low >= inside.start.into() && at.high < inside.end.into();
        self.solve(index, &region.0[axis], |at| is_inside(at).then_some(false)).is_empty()
    }

    /// The part of `region` in which `condition` can have the value `holds`.
    fn narrow(&self, region: &Region, (condition, holds): (Value, bool), depth: usize) -> Region {
        let mut narrowed = region.clone();
        if let Some(axis) = self.formulas.get(&condition).and_then(|formula| formula.axis) {
            let mut solutions = self.solutions.borrow_mut();
            let solution = solutions.entry((condition, holds)).or_insert_with(|| {
                let truth = |at: Interval| at.single().map(|bit| (bit != 0) == holds);
                self.solve(condition, &self.domain.0[axis], truth)
            });
            narrowed.0[axis] = common(&region.0[axis], solution);
            return narrowed;
        }
        let Some(stmt) = self.definitions.get(&condition).filter(|_| depth < MAX_DEPTH) else {
            return narrowed;
        };
        let part = |region: &Region, part| self.narrow(region, (part, holds), depth + 1);
        match (&stmt.op, &stmt.operands[..], holds) {
            (Op::Unary(Unary::Not), &[a], _) => self.narrow(region, (a, !holds), depth + 1),
            (Op::Binary(Binary::And), &[a, b], true) | (Op::Binary(Binary::Or), &[a, b], false) => {
                part(&part(region, a), b)
            }
            (Op::Binary(Binary::And | Binary::Or), &[a, b], _) => {
                part(region, a).join(&part(region, b))
            }
            _ => narrowed,
        }
    }

    /// The indices among `runs` at which a formula may pass a test. `test` decides that for all the values in an
    /// interval, or else gives `None`.
    fn solve(
        &self,
        formula: Value,
        runs: &[Interval],
        test: impl Fn(Interval) -> Option<bool>,
    ) -> Vec<Interval> {
        let (mut open, mut passed, mut trials) = (runs.to_vec(), Vec::new(), 0);
        while let Some(run) = open.pop() {
            trials += 1;
            match test(self.evaluate(formula, run)) {
                Some(false) => {}
                None if run.low < run.high && trials < MAX_TRIALS => {
                    let middle = (run.low + run.high) >> 1;
                    open.extend([
                        Interval { high: middle, ..run },
                        Interval { low: middle + 1, ..run },
                    ]);
                }
                _ => passed.push(run),
            }
        }
        merged(passed)
    }

    /// A condition gives zero for false and one for true.
    fn evaluate(&self, formula: Value, index: Interval) -> Interval {
        use Binary::*;
        let Some(stmt) = self.definitions.get(&formula) else { return index };
        let operands = Vec::from_iter(stmt.operands.iter().map(|&x| self.evaluate(x, index)));
        let truth = |must: bool, can: bool| Interval { low: must.into(), high: can.into() };
        let not = |a: Interval| truth(a.high == 0, a.low == 0);
        let is_equal =
            |a: Interval, b| truth(a == b && a.low == a.high, a.intersection(b).is_some());
        match (&stmt.op, &operands[..]) {
            (Op::Binary(Lt), &[a, b]) => truth(a.high < b.low, a.low < b.high),
            (Op::Binary(Le), &[a, b]) => truth(a.high <= b.low, a.low <= b.high),
            (Op::Binary(Eq), &[a, b]) => is_equal(a, b),
            (Op::Binary(Ne), &[a, b]) => not(is_equal(a, b)),
            (op, _) if self.task.ty(formula) == Type::I32 => Interval::of_result(op, &operands),
            (Op::Const(constant), _) => truth(constant.is_true(), constant.is_true()),
            (Op::Unary(Unary::Not), &[a]) => not(a),
            (Op::Binary(And), &[a, b]) => Interval { low: a.low & b.low, high: a.high & b.high },
            (Op::Binary(Or), &[a, b]) => Interval { low: a.low | b.low, high: a.high | b.high },
            _ => truth(false, true),
        }
    }
}

/// The indices that are proved to be in bounds wherever the task uses them.
pub struct ProvedIndices(FxHashSet<(Value, Extent)>);

impl ProvedIndices {
    pub fn of(task: &Task) -> Self {
        let (ranges, regions, mut unproved) =
            (Ranges::of(task), Regions::of(task), FxHashSet::default());
        regions.walk(&task.body, regions.domain(), &mut |stmt, region| {
            let axes = stmt.op.access().map(|(component, _)| task.layout(component.slot).axes());
            for (&index, &extent) in stmt.operands.iter().zip(axes.unwrap_or_default()) {
                let is_proved = ranges.is_within(index, extent)
                    || region != regions.domain() && regions.is_within(index, extent, region);
                unproved.extend((!is_proved).then_some((index, extent)));
            }
        });
        Self(unproved)
    }

    /// An access of the task has this index, on an axis with this extent.
    pub fn is_within(&self, index: Value, extent: Extent) -> bool {
        !self.0.contains(&(index, extent))
    }
}
