//! Runs the arm of a branch for the interior of a domain in every iteration, with its indices clamped. A
//! thread of a GPU can then start all its loads before it waits for one, and needs no bounds checks for them.
//!
//! ```text
//! parallel i in 0..n:                          parallel i in 0..n:
//!   a = if i > 0 { f(x[i - 1]) } else { 0 }  =>    t = f(x[max(i - 1, 0)])
//!                                                  a = if i > 0 { t } else { 0 }
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    analysis::{Interval, Offsets, Ranges},
    ir::{Binary, Block, Builder, Component, Extent, Op, Stmt, Task, Type, Unary, Value, Values},
    opt::simplify_integers,
};

/// An arm is run for all iterations only if at least this share of them take it anyway.
const LEAST_SHARE: f64 = 0.75;
/// A longer task is not coarsened, so its loads start just as early without clamps (`gpu::preload`).
const MAX_STATEMENTS: usize = 200;
/// Conditions can share their parts, so without a limit a walk of them could take very long.
const MAX_DEPTH: usize = 12;

pub fn speculate_interior(task: &mut Task) {
    if task.domain.is_empty()
        || task.body.size() > MAX_STATEMENTS
        || task.known_iterations().is_none_or(|count| count == 0)
    {
        return;
    }
    let (mut definitions, mut shared) = (FxHashMap::default(), FxHashSet::default());
    task.body.walk(&mut |stmt| {
        definitions.extend(stmt.op.is_arithmetic().then(|| (stmt.result(), stmt)));
        let is_own_store = matches!(stmt.op, Op::Store(_)) && *stmt.indices() == *task.body.params;
        shared.extend(stmt.op.written().filter(|_| !is_own_store));
    });
    let mut pass = Speculator {
        b: Builder::new(task.types.clone()),
        task,
        ranges: Ranges::of(task),
        offsets: Offsets::of(task),
        definitions,
        written: task.body.written(),
        shared,
        has_changed: false,
    };
    let whole = Vec::from_iter(task.domain.iter().copied().map(Interval::of_axis));
    pass.statements(&task.body, &whole, None);
    if pass.has_changed {
        let (builder, params) = (pass.b, task.body.params.clone());
        builder.finish(task, params);
        simplify_integers(task);
    }
}

struct Speculator<'a> {
    b: Builder,
    task: &'a Task,
    ranges: Ranges,
    offsets: Offsets,
    definitions: FxHashMap<Value, &'a Stmt>,
    written: FxHashSet<Component>,
    /// Those of them that an iteration does more to than to store its own cell.
    shared: FxHashSet<Component>,
    has_changed: bool,
}

impl Speculator<'_> {
    /// The block was written for the iterations in `window`. If it now runs for others too, `is_idle` is
    /// true in those.
    fn statements(&mut self, block: &Block, window: &[Interval], is_idle: Option<Value>) {
        for stmt in &block.stmts {
            self.b.source = stmt.source;
            let mut copy = stmt.clone();
            match (&stmt.op, is_idle) {
                (Op::If, _) => copy.blocks = self.arms(stmt, window, is_idle),
                (Op::Load(from), Some(_)) => {
                    let axes = self.task.layout(from.slot).axes();
                    for (index, extent) in copy.operands.iter_mut().zip(axes) {
                        let above = self.b.binary_with(Binary::Max, *index, extent.start);
                        *index =
                            self.b.binary_with(Binary::Min, above, extent.coordinates().end - 1);
                    }
                }
                (Op::Assert(_), Some(is_idle)) => {
                    copy.operands[0] = self.b.binary(Binary::Or, stmt.operands[0], is_idle);
                }
                _ => {}
            }
            self.b.push(copy);
        }
    }

    /// Appends the arm for the interior, if the branch has one, and gives what is left of both.
    fn arms(&mut self, stmt: &Stmt, window: &[Interval], is_idle: Option<Value>) -> Vec<Block> {
        let (condition, mut arms) = (stmt.operands[0], Vec::new());
        for (arm, holds) in stmt.blocks.iter().zip([true, false]) {
            let mut own = window.to_vec();
            if self.narrow(&mut own, (condition, holds), 0).is_some() && self.is_worth(arm, &own) {
                let skips = if holds { self.b.unary(Unary::Not, condition) } else { condition };
                let is_idle =
                    is_idle.map_or(skips, |outer| self.b.binary(Binary::Or, outer, skips));
                self.statements(arm, &own, Some(is_idle));
                self.has_changed = true;
                arms.push(Block { yields: arm.yields.clone(), ..Block::default() });
            } else {
                self.b.open();
                self.statements(arm, window, is_idle);
                arms.push(self.b.close(Values::new(), arm.yields.clone()));
            }
        }
        self.b.source = stmt.source;
        arms
    }

    /// Leaves just the iterations in which `condition` has the value `holds`; `None` if those are no box.
    fn narrow(
        &self,
        window: &mut [Interval],
        (condition, holds): (Value, bool),
        depth: usize,
    ) -> Option<()> {
        let stmt = self.definitions.get(&condition).filter(|_| depth < MAX_DEPTH)?;
        let (lesser, greater, gap) = match (&stmt.op, &stmt.operands[..], holds) {
            (Op::Const(constant), ..) => return (constant.is_true() == holds).then_some(()),
            (Op::Unary(Unary::Not), &[inner], _) => {
                return self.narrow(window, (inner, !holds), depth + 1);
            }
            (Op::Binary(Binary::And), parts, true) | (Op::Binary(Binary::Or), parts, false) => {
                return parts
                    .iter()
                    .try_for_each(|&part| self.narrow(window, (part, holds), depth + 1));
            }
            (Op::Binary(Binary::Ne), &[index, end], true)
            | (Op::Binary(Binary::Eq), &[index, end], false) => {
                let ((axis, offset), end) = (self.axis_of(index)?, self.ranges.get(end).single()?);
                let Interval { low, high } = &mut window[axis];
                match end - offset {
                    at if at == *low => *low += 1,
                    at if at == *high => *high -= 1,
                    _ => return None,
                }
                return Some(());
            }
            (Op::Binary(Binary::Lt), &[a, b], true) | (Op::Binary(Binary::Le), &[b, a], false) => {
                (a, b, 1)
            }
            (Op::Binary(Binary::Le), &[a, b], true) | (Op::Binary(Binary::Lt), &[b, a], false) => {
                (a, b, 0)
            }
            _ => return None,
        };
        if let Some(((axis, offset), end)) =
            self.axis_of(lesser).zip(self.ranges.get(greater).single())
        {
            window[axis].high = window[axis].high.min(end - gap - offset);
        } else {
            let ((axis, offset), start) =
                (self.axis_of(greater)?, self.ranges.get(lesser).single()?);
            window[axis].low = window[axis].low.max(start + gap - offset);
        }
        Some(())
    }

    /// The axis whose index this is, and the constant that is added to it.
    fn axis_of(&self, index: Value) -> Option<(usize, i128)> {
        let (base, offset) = self.offsets.split(index);
        let axis = self.task.body.params.iter().position(|&param| param == base)?;
        // A sum that may wrap has no bounds.
        (self.ranges.get(index) != Interval::ANY).then_some((axis, offset.into()))
    }

    /// Whether the arm for the iterations in `window` should, and safely can, run for all.
    fn is_worth(&self, arm: &Block, window: &[Interval]) -> bool {
        let kept = window.iter().map(|range| (range.high + 1 - range.low).max(0) as f64);
        let share =
            kept.product::<f64>() / self.task.known_iterations().unwrap_or(usize::MAX) as f64;
        let is_harmless = |stmt: &Stmt| match stmt.op {
            Op::Load(from) => {
                let axes = self.task.layout(from.slot).axes();
                let is_own =
                    *stmt.indices() == *self.task.body.params && !self.shared.contains(&from);
                (is_own || !self.written.contains(&from))
                    && stmt
                        .indices()
                        .iter()
                        .zip(axes)
                        .all(|(&i, &axis)| self.is_within(i, axis, window))
            }
            Op::Binary(Binary::Div | Binary::Rem) => match self.task.ty(stmt.result()) {
                Type::F32 | Type::F64 => true,
                _ => !self.ranges.get(stmt.operands[1]).contains(0),
            },
            Op::If | Op::Assert(_) => true,
            ref op => op.is_arithmetic(),
        };
        share >= LEAST_SHARE
            && arm.any(|stmt| matches!(stmt.op, Op::Load(_)))
            && !arm.any(|stmt| !is_harmless(stmt))
    }

    fn is_within(&self, index: Value, extent: Extent, window: &[Interval]) -> bool {
        let (all, range) = match self.axis_of(index) {
            Some((axis, offset)) => (extent.coordinates(), window[axis] + Interval::point(offset)),
            None => return self.ranges.is_within(index, extent),
        };
        range.low >= all.start.into() && range.high < all.end.into()
    }
}
