//! Finds the loops that carry nothing but sums, minima and maxima. Their terms can be taken in any order.

use rustc_hash::FxHashSet;

use super::{AxisSet, LEAST_NEST_WORK, Nests, Placed};
use crate::ir::{Binary, Block, Op, Reduction, Stmt, Value};

/// The passes from which a nest is long.
const LONG: usize = 512;
const LONG_IN_LARGE_LAUNCH: usize = 32;
/// The same for a *tight* nest, which has at most so many statements for each result.
const LONG_IF_ALSO_TIGHT: usize = 8;
const TIGHT: usize = 8;
/// A loop is bound by the latency of its additions if it has so many passes, of so few statements and sums.
const LEAST_LATENCY_BOUND_PASSES: usize = 16;
const MAX_LATENCY_BOUND_STATEMENTS: usize = 12;
const MAX_LATENCY_BOUND_SUMS: usize = 3;

/// A nest of counted loops, of which only the innermost computes terms or writes.
pub struct ReductionNest<'n, 'a> {
    pub outermost: &'n Placed<'a>,
    pub loops: AxisSet,
    pub innermost: &'a Stmt,
    /// For each result.
    pub reductions: Vec<Reduction>,
}

impl<'a> Nests<'a> {
    /// The long reduction nests that no loop encloses.
    pub fn reduction_nests(&self) -> impl Iterator<Item = ReductionNest<'_, 'a>> {
        self.nests_where(Self::is_long)
    }

    /// The single loops, outside any other, that do little but add a term to a float in each pass.
    pub fn latency_bound_sums(&self) -> impl Iterator<Item = ReductionNest<'_, 'a>> {
        self.nests_where(|this, loops, innermost| {
            // A load that cannot be repeated is logged, and the task must sum alike with and without its log.
            let is_plain = |stmt: &Stmt| match stmt.op {
                Op::Load(_) => this.is_repeatable(stmt),
                Op::Loop | Op::Recall(_) => false,
                _ => !stmt.op.has_effect(),
            };
            let body = &innermost.blocks[0];
            loops.is_power_of_two()
                && this.size(loops) >= LEAST_LATENCY_BOUND_PASSES
                && body.size() <= MAX_LATENCY_BOUND_STATEMENTS
                && innermost.results.len() <= MAX_LATENCY_BOUND_SUMS
                && innermost.results.iter().any(|&sum| this.task.ty(sum).is_float())
                && !body.any(|stmt| !is_plain(stmt))
        })
        .filter(|nest| nest.reductions.iter().all(|&how| how == Reduction::Add))
    }

    /// The nests whose results an adjoint takes from the log, since a device may reorder their terms.
    pub fn logged_nests(&self) -> impl Iterator<Item = ReductionNest<'_, 'a>> {
        self.reduction_nests().chain(self.latency_bound_sums())
    }

    /// `test` gets the axes of a nest and its innermost loop.
    fn nests_where(
        &self,
        test: fn(&Self, AxisSet, &Stmt) -> bool,
    ) -> impl Iterator<Item = ReductionNest<'_, 'a>> {
        self.placed.iter().filter_map(move |outermost| self.reduction_nest(outermost, test))
    }

    fn is_long(&self, loops: AxisSet, innermost: &Stmt) -> bool {
        let is_large = self.size(loops | self.domain()) >= LEAST_NEST_WORK / self.copies;
        let is_tight = innermost.blocks[0].size() <= TIGHT * innermost.results.len();
        let long = match (is_large, is_tight) {
            (false, _) => LONG,
            (true, false) => LONG_IN_LARGE_LAUNCH,
            (true, true) => LONG_IF_ALSO_TIGHT,
        };
        self.size(loops) >= long
    }

    pub fn longest_nest(&self) -> Option<ReductionNest<'_, 'a>> {
        self.reduction_nests().max_by_key(|nest| self.size(nest.loops))
    }

    /// Whether the order of a nest's terms may change. An adjoint must recompute values to the bit, so there
    /// only that of derivatives may.
    pub fn may_reorder(&self, nest: &ReductionNest) -> bool {
        let mut sums = nest.outermost.stmt.blocks[0].yields[1..].iter();
        match self.is_adjoint() {
            true => sums.all(|&sum| self.loads_from(sum, |binding| binding.adjoint)),
            false => !self.task.keeps_sum_order || sums.len() == 0,
        }
    }

    fn reduction_nest<'n>(
        &self,
        outermost: &'n Placed<'a>,
        test: fn(&Self, AxisSet, &Stmt) -> bool,
    ) -> Option<ReductionNest<'n, 'a>> {
        let mut innermost = outermost.stmt;
        let mut loops = 1 << self.axis_of_loop(innermost).filter(|_| outermost.loops == 0)?;
        while let Some((inner, axis)) = self.only_work_in(innermost, loops) {
            (innermost, loops) = (inner, loops | 1 << axis);
        }
        let is_ordered = |stmt: &Stmt| {
            matches!(stmt.op, Op::Print(_) | Op::FetchAdd(_))
                || stmt.op.array_access().is_some_and(|(array, _)| !array.is_shared)
        };
        if !test(self, loops, innermost) || outermost.stmt.any(is_ordered) {
            return None;
        }
        let body = &outermost.stmt.blocks[0];
        let reduction = |k| {
            let mut kinds = [Reduction::Add, Reduction::Min, Reduction::Max].into_iter();
            kinds.find(|&how| is_running(body, k, how))
        };
        let reductions = (1..body.params.len()).map(reduction).collect::<Option<_>>()?;
        Some(ReductionNest { outermost, loops, innermost, reductions })
    }

    /// The counted loop that makes all the terms and the writes of `outer`, and its axis.
    fn only_work_in(&self, outer: &Stmt, loops: AxisSet) -> Option<(&'a Stmt, usize)> {
        let is_work =
            |placed: &&Placed| placed.loops == loops && !matches!(placed.stmt.op, Op::Assert(_));
        let [only] = self.placed.iter().filter(is_work).collect::<Vec<_>>()[..] else {
            return None;
        };
        let (inner, body) = (only.stmt, &outer.blocks[0]);
        let writes = |outer: &Stmt| {
            let mut count = 0;
            outer.walk(&mut |stmt| count += usize::from(stmt.op.written().is_some()));
            count
        };
        let is_only = body.yields[1..].iter().all(|&next| self.changes_only_in(inner, next))
            && writes(outer) == writes(inner);
        Some((inner, self.axis_of_loop(inner).filter(|_| is_only)?))
    }

    /// Whether `next` is a parameter, or what `inner` makes of one.
    fn changes_only_in(&self, inner: &Stmt, next: Value) -> bool {
        let Some(stmt) = self.definition(next) else { return true };
        let k = stmt.results.iter().position(|&result| result == next).unwrap_or_default();
        match stmt.op {
            Op::If => stmt.blocks.iter().all(|arm| self.changes_only_in(inner, arm.yields[k])),
            _ => std::ptr::eq(stmt, inner) && self.changes_only_in(inner, stmt.operands[k + 1]),
        }
    }
}

/// Whether the body of a loop only adds terms to its `k`th parameter, and uses it for nothing else.
pub fn is_running_sum(body: &Block, k: usize) -> bool {
    is_running(body, k, Reduction::Add)
}

/// The values that the `k`th parameter of a loop's body passes through, as its terms are combined with it.
pub fn partial_results(body: &Block, k: usize, how: Reduction) -> FxHashSet<Value> {
    let mut partial = FxHashSet::from_iter([body.params[k]]);
    only_combines(body, how, &mut partial);
    for stmt in &body.stmts {
        nested_partial_results(stmt, how, &mut partial);
    }
    partial
}

fn nested_partial_results(stmt: &Stmt, how: Reduction, partial: &mut FxHashSet<Value>) {
    match stmt.operands.iter().position(|operand| partial.contains(operand)) {
        Some(k) if stmt.op == Op::Loop => partial.extend(partial_results(&stmt.blocks[0], k, how)),
        _ => stmt
            .blocks
            .iter()
            .flat_map(|arm| &arm.stmts)
            .for_each(|inner| nested_partial_results(inner, how, partial)),
    }
}

fn is_running(body: &Block, k: usize, how: Reduction) -> bool {
    let mut partial = FxHashSet::from_iter([body.params[k]]);
    only_combines(body, how, &mut partial)
        && body.yields.iter().enumerate().all(|(j, next)| partial.contains(next) == (j == k))
}

/// Extends `partial` by the values that combine one of them with a term. Says whether that is their only use.
fn only_combines(block: &Block, how: Reduction, partial: &mut FxHashSet<Value>) -> bool {
    let marks = |partial: &FxHashSet<Value>, values: &[Value]| -> Vec<bool> {
        values.iter().map(|value| partial.contains(value)).collect()
    };
    for stmt in &block.stmts {
        let operands = marks(partial, &stmt.operands);
        let results = match (&stmt.op, &operands[..], &stmt.blocks[..]) {
            _ if !stmt.inputs().any(|input| partial.contains(&input)) => continue,
            (Op::Binary(op), [true, false] | [false, true], _) if op.plain() == how.operation() => {
                vec![true]
            }
            (Op::Binary(Binary::Sub), [true, false], _) | (Op::Fma, [false, false, true], _)
                if how == Reduction::Add =>
            {
                vec![true]
            }
            (Op::Select, [false, true, true], _) => vec![true],
            (Op::If, [false], [then, otherwise]) => {
                if !only_combines(then, how, partial)
                    || !only_combines(otherwise, how, partial)
                    || marks(partial, &then.yields) != marks(partial, &otherwise.yields)
                {
                    return false;
                }
                marks(partial, &then.yields)
            }
            (Op::Loop, [false, ..], [body]) => {
                if stmt.captures().iter().any(|capture| partial.contains(capture))
                    || (0..operands.len()).any(|k| operands[k] && !is_running(body, k, how))
                {
                    return false;
                }
                operands[1..].to_vec()
            }
            _ => return false,
        };
        let results = stmt.results.iter().zip(results);
        partial.extend(results.filter_map(|(&result, is_partial)| is_partial.then_some(result)));
    }
    true
}
