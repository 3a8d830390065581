//! Finds out whether the singular points that a rollout meets matter to its result.
//!
//! A rule refuses at a singular point whatever its value is used for, since a derivative of zero
//! there proves nothing: it may be one factor of `0 * ∞`. This analysis looks at the structure
//! instead. A value is a constant, [`MOVING`] with the parameters, or [`SINGULAR`] if it moves and
//! has passed a singular point. An arm that is not taken and a constant factor of zero pass nothing.
//!
//! The singular points of a second derivative are those of the task with its tangents.
//!
//! ```text
//! y = a + b   =>   y = a + b; y_shadow = max(a_shadow, b_shadow)
//! ```
//!
//! If no output turns out to depend on a singular point, [`ignore_singular_points`] removes the refusals.
//!
//! ```text
//! assert c else singular   =>   (nothing)
//! ```

use rustc_hash::FxHashMap;

use super::{
    partials::is_modest,
    rules::is_flat,
    shadow::{ShadowAnalysis, Shadows, with_shadows},
};
use crate::{
    ir::{
        AccessKind, Binary, Block, Builder, Component, ComponentSet, Op, Reduction, Stmt, Task,
        Unary, Value, ValueMap, Values, rewrite,
    },
    opt::clean_up,
};

pub const MOVING: i32 = 1;
pub const SINGULAR: i32 = 2;

/// The task with the analysis in it, for the `active` components.
pub fn with_dependence(task: &Task, active: &[ComponentSet]) -> Task {
    let written = task.body.written();
    let (mut loads, mut quotients) = (FxHashMap::default(), FxHashMap::default());
    task.body.walk(&mut |stmt| match stmt.op {
        Op::Load(from) if !written.contains(&from) => {
            loads.insert(stmt.result(), (from, stmt.indices()));
        }
        Op::Binary(Binary::Div) => {
            quotients.insert(stmt.result(), [stmt.operands[0], stmt.operands[1]]);
        }
        _ => {}
    });
    let has_shares = task.body.any(|stmt| matches!(stmt.op, Op::Share(..)));
    with_shadows(task, &mut Dependence { active, loads, quotients, has_shares })
}

/// Lets a task go on at singular points, once they are known not to matter.
pub fn ignore_singular_points(task: &mut Task) {
    rewrite(
        task,
        |b, stmt| if stmt.op.refuses_derivative() { Values::new() } else { b.push(stmt) },
    );
    clean_up(task);
}

struct Dependence<'a> {
    active: &'a [ComponentSet],
    /// Those of the components that the task does not change.
    loads: FxHashMap<Value, (Component, &'a [Value])>,
    quotients: FxHashMap<Value, [Value; 2]>,
    /// The task has its tangents, and so asks for the share of each term of a minimum or a maximum.
    has_shares: bool,
}

impl ShadowAnalysis for Dependence<'_> {
    fn operation(&mut self, s: &mut Shadows, stmt: &Stmt) {
        if stmt.op.refuses_derivative() {
            return;
        }
        s.builder.push(stmt.clone());
        match (&stmt.op, stmt.op.access()) {
            (_, Some((of, _))) if !self.active[of.slot].contains(of.index) => {}
            (&Op::Share(of, how), _) => compete(s, stmt, (of, how), stmt.result()),
            (&Op::Rescale(of, how), _) => s.rescale(of, how, stmt.indices()),
            (&Op::Accumulate(_, how), _) if how != Reduction::Add && self.has_shares => {}
            (&Op::Accumulate(of, how), _) if how != Reduction::Add => {
                let ty = s.builder.ty(stmt.value());
                let share = s.builder.emit(Op::Share(of, how), &stmt.operands, ty);
                compete(s, stmt, (of, how), share);
            }
            (_, Some((from, AccessKind::Load))) => {
                let shadow = s.load(from, stmt.indices());
                s.set(stmt.result(), shadow);
            }
            (_, Some((to, _))) => {
                let shadow = s.of(stmt.value());
                s.write(stmt, to, shadow);
            }
            (Op::Custom, _) => {
                let (rule, inputs) = (&stmt.blocks[0], &stmt.operands[stmt.results.len()..]);
                let (shadows, holds) = (s.of_each(inputs), rule_holds(&mut s.builder, rule));
                let shadow = s.greatest(&shadows);
                let shadow = singular_unless(&mut s.builder, holds, shadow);
                stmt.results.iter().for_each(|&result| s.set(result, shadow));
            }
            (op, _)
                if op.is_arithmetic() && !is_flat(op) && s.builder.ty(stmt.result()).is_float() =>
            {
                let shadow = self.arithmetic(s, stmt);
                s.set(stmt.result(), shadow);
            }
            _ => {}
        }
    }
}

impl Dependence<'_> {
    fn arithmetic(&self, s: &mut Shadows, stmt: &Stmt) -> Value {
        let (x, mut shadows) = (&stmt.operands, s.of_each(&stmt.operands));
        let (is_absorbed, concerned) = s.absorption(stmt);
        shadows[..concerned].iter_mut().for_each(|shadow| *shadow = s.unless(is_absorbed, *shadow));
        match stmt.op {
            Op::Select => return s.builder.select(x[0], shadows[1], shadows[2]),
            Op::Binary(op) if matches!(op.plain(), Binary::Min | Binary::Max) => {
                for (shadow, &operand) in shadows.iter_mut().zip(x) {
                    let has_lost = s.builder.binary(Binary::Ne, operand, stmt.result());
                    *shadow = s.unless(has_lost, *shadow);
                }
            }
            _ => {}
        }
        let shadow = s.greatest(&shadows);
        match stmt.op {
            Op::Binary(Binary::Sub) => {
                let is_zero = self.are_one_element(&mut s.builder, x[0], x[1]);
                s.unless(is_zero, shadow)
            }
            Op::Binary(Binary::MulOrZero) | Op::TripleProduct(Binary::MulOrZero) => {
                x.iter().fold(shadow, |shadow, &factor| {
                    singular_if_infinite(&mut s.builder, factor, shadow)
                })
            }
            Op::Binary(Binary::Div) => with_lost_quotient(s, shadow, &x[..1], x[1]),
            Op::Binary(Binary::Mul) | Op::Fma | Op::TripleProduct(_) => {
                let factors = if stmt.op == Op::Fma { &x[..2] } else { &x[..] };
                (0..factors.len()).fold(shadow, |shadow, k| {
                    let Some(&[numerator, denominator]) = self.quotients.get(&factors[k]) else {
                        return shadow;
                    };
                    let above = [&factors[..k], &[numerator], &factors[k + 1..]].concat();
                    with_lost_quotient(s, shadow, &above, denominator)
                })
            }
            _ => shadow,
        }
    }

    /// Whether both were loaded from the same place, as the positions in a pair of a particle with
    /// itself are.
    fn are_one_element(&self, b: &mut Builder, x: Value, y: Value) -> Value {
        let mut is_same = b.bool(true);
        match (self.loads.get(&x), self.loads.get(&y)) {
            _ if x == y => {}
            (Some((from, at)), Some((other, other_at))) if from == other => {
                for (&index, &other) in at.iter().zip(*other_at) {
                    let is_equal = b.binary(Binary::Eq, index, other);
                    is_same = b.binary(Binary::And, is_same, is_equal);
                }
            }
            _ => is_same = b.bool(false),
        }
        is_same
    }
}

/// A minimum or a maximum depends on its winners alone.
fn compete(s: &mut Shadows, stmt: &Stmt, (of, how): (Component, Reduction), share: Value) {
    let (shadow, has_lost) = (s.of(stmt.value()), s.builder.binary_with(Binary::Eq, share, 0));
    let shadow = s.unless(has_lost, shadow);
    s.rescale(of, how, stmt.indices());
    s.raise(of, stmt.indices(), shadow);
}

/// The shadow of a result, at a point that is singular unless `is_regular`.
fn singular_unless(b: &mut Builder, is_regular: Value, shadow: Value) -> Value {
    let is_constant = b.binary_with(Binary::Eq, shadow, 0);
    let (is_harmless, singular) = (b.binary(Binary::Or, is_regular, is_constant), b.int(SINGULAR));
    b.select(is_harmless, shadow, singular)
}

/// A denominator that has overflowed may have lost a quotient that is in range.
fn with_lost_quotient(
    s: &mut Shadows,
    shadow: Value,
    above: &[Value],
    denominator: Value,
) -> Value {
    let (below, b) = (s.of(denominator), &mut s.builder);
    let numerator =
        above[1..].iter().fold(above[0], |product, &x| b.binary(Binary::Mul, product, x));
    let (is_modest, lost) = (is_modest(b, numerator), singular_if_infinite(b, denominator, below));
    let lost = s.unless(is_modest, lost);
    let is_lost = s.builder.binary_with(Binary::Eq, lost, SINGULAR);
    s.builder.select(is_lost, lost, shadow)
}

fn singular_if_infinite(b: &mut Builder, value: Value, shadow: Value) -> Value {
    let size = b.unary(Unary::Abs, value);
    let is_bounded = b.binary_with(Binary::Ne, size, f64::INFINITY);
    singular_unless(b, is_bounded, shadow)
}

/// Whether a rule would refuse nothing here.
fn rule_holds(b: &mut Builder, rule: &Block) -> Value {
    let zeros: Values = rule.params.iter().map(|&param| b.number(0.0, param)).collect();
    let mut map = ValueMap::default();
    map.bind(&rule.params, &zeros);
    b.open();
    b.inline(rule, &mut map, |stmt| !stmt.op.has_effect() || stmt.op.refuses_derivative());
    let (copy, so_far) = (b.close(Values::new(), Values::new()), b.bool(true));
    collect_conditions(b, copy.stmts, so_far)
}

/// Appends the statements, and gives whether `so_far` and the conditions of all their asserts hold.
fn collect_conditions(b: &mut Builder, stmts: Vec<Stmt>, mut so_far: Value) -> Value {
    for mut stmt in stmts {
        if stmt.op.refuses_derivative() {
            so_far = b.binary(Binary::And, so_far, stmt.operands[0]);
            continue;
        }
        if matches!(stmt.op, Op::If | Op::Loop) {
            let mut within = so_far;
            if stmt.op == Op::Loop {
                within = b.fresh_like(&[so_far])[0];
                stmt.operands.push(so_far);
                stmt.blocks[0].params.push(within);
            }
            for block in &mut stmt.blocks {
                b.open();
                block.yields.push(collect_conditions(b, std::mem::take(&mut block.stmts), within));
                block.stmts = b.close(Values::new(), Values::new()).stmts;
            }
            so_far = b.fresh_like(&[so_far])[0];
            stmt.results.push(so_far);
        }
        b.push(stmt);
    }
    so_far
}
