//! Makes the kinks that meet in one expression agree on a side.
//!
//! At its kink, `min` or `max` has the mean of its two slopes, while `abs` and `clamp` have that of
//! one side. Either rule gives a smooth function its true slope, but a mixture does not: at zero,
//! `max(x, 0) + ln(1 + exp(-|x|))` would get the slope 0 in place of 1/2. So where they meet, all take
//! the side of the first `abs` or `clamp`, and derivatives of every order are those of that side.
//!
//! The mean is right for first derivatives only: applied twice, it gives `max(x, 0)² + min(x, 0)²` the
//! curvature 1 in place of 2. So for a second derivative, any two kinks that meet take one side.
//!
//! If kinks that must agree lie on both sides of a call, the task's calls are inlined.
//!
//! ```text
//! max(0, x) - abs(x)   =>   at_least(x, 0) - abs(x)     // both take the slope from x > 0
//! max(x, 0) * min(x, 0)   =>   at_least(x, 0) * at_most(0, x)     // for a second derivative
//! ```

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    ir::{Binary, Block, Op, Stmt, Task, Unary, Value, Values, rewrite, with_callees},
    opt::{clean_up, inline_calls},
};

/// How many operations deep the argument of a kink is expanded.
const MAX_DEPTH: usize = 4;

pub fn align_ties(task: &mut Task) {
    align(task, false);
}

pub fn align_ties_to_second_order(task: &mut Task) {
    align(task, true);
}

fn align(task: &mut Task, is_second_order: bool) {
    with_callees(task, |code| _ = align_within(code, is_second_order));
    let can_disagree = |stmt: &Stmt| match stmt.op {
        Op::Binary(Binary::Min | Binary::Max) => is_second_order,
        ref op => {
            matches!(op, Op::Unary(Unary::Abs) | Op::Binary(Binary::AtLeast | Binary::AtMost))
        }
    };
    if task.body.any(|stmt| matches!(stmt.op, Op::Call(_))) && task.body.reaches(can_disagree) {
        let mut inlined = task.clone();
        inline_calls(&mut inlined, |_| true);
        clean_up(&mut inlined);
        if align_within(&mut inlined, is_second_order) {
            *task = inlined;
        }
    }
}

/// Leaves the functions that are called alone, and says whether any kinks disagreed.
fn align_within(task: &mut Task, is_second_order: bool) -> bool {
    let kinks = kinks_in(task);
    let rules = kinks.iter().map(|(&result, kink)| {
        let rule = match kink.side {
            Some(side) => TieRule::Side(side),
            None => TieRule::Mean(is_second_order.then_some(result)),
        };
        (result, (kink.place, rule))
    });
    let mixed = mixed_places(task, &rules.collect());
    if mixed.is_empty() {
        return false;
    }
    let mut sides = FxHashMap::default();
    for kink in kinks.values().filter(|kink| mixed.contains(&kink.place)) {
        if let Some(side) = kink.side {
            sides.entry(kink.place).or_insert(side);
        }
    }
    mixed.iter().for_each(|&place| _ = sides.entry(place).or_insert(true));
    rewrite(task, |builder, stmt| {
        let kink = stmt.results.first().and_then(|result| kinks.get(result));
        let Some(is_positive) = kink.and_then(|kink| Some(*sides.get(&kink.place)? == kink.rises))
        else {
            return builder.push(stmt);
        };
        let (op, operands) = match (&stmt.op, &stmt.operands[..], is_positive) {
            (Op::Unary(_), &[x], false) => (stmt.op.clone(), vec![builder.unary(Unary::Neg, x)]),
            (Op::Binary(Binary::Max), &[a, b], true)
            | (Op::Binary(Binary::Max), &[b, a], false) => {
                (Op::Binary(Binary::AtLeast), vec![a, b])
            }
            (Op::Binary(Binary::Min), &[a, b], false)
            | (Op::Binary(Binary::Min), &[b, a], true) => (Op::Binary(Binary::AtMost), vec![a, b]),
            _ => return builder.push(stmt),
        };
        builder.push(Stmt { op, operands: Values::from_vec(operands), ..stmt })
    });
    true
}

/// An operation that has a kink where its argument is zero. That of `min` or `max` is `a - b`.
#[derive(Clone, Copy)]
struct Kink {
    /// Kinks whose arguments are multiples of each other have the same number.
    place: usize,
    /// Whether the argument is positive above that place.
    rises: bool,
    /// Whether it has the slope from above. `None` for the mean.
    side: Option<bool>,
}

/// By result.
fn kinks_in(task: &Task) -> BTreeMap<Value, Kink> {
    let (mut definitions, mut places) = (Definitions::default(), FxHashMap::default());
    let mut kinks = BTreeMap::new();
    task.body.walk(&mut |stmt| {
        if !stmt.op.is_arithmetic() || !task.ty(stmt.result()).is_float() {
            return;
        }
        definitions.0.insert(stmt.result(), (stmt.op.clone(), stmt.operands.clone()));
        let takes_positive = match stmt.op {
            Op::Unary(Unary::Abs) | Op::Binary(Binary::AtLeast) => Some(true),
            Op::Binary(Binary::AtMost) => Some(false),
            Op::Binary(Binary::Min | Binary::Max) => None,
            _ => return,
        };
        let mut argument = Polynomial::new();
        for (&operand, sign) in stmt.operands.iter().zip([1.0, -1.0]) {
            definitions.expand(&mut argument, sign, operand, MAX_DEPTH);
        }
        argument.retain(|_, coefficient| *coefficient != 0.0);
        let Some(&leading) = argument.values().next_back() else { return };
        let monic = argument.into_iter().map(|(term, c)| (term, ((c / leading) as f32).to_bits()));
        let (count, rises) = (places.len(), leading > 0.0);
        let place = *places.entry(Vec::from_iter(monic)).or_insert(count);
        let side = takes_positive.map(|takes_positive| takes_positive == rises);
        kinks.insert(stmt.result(), Kink { place, rises, side });
    });
    kinks
}

/// Kinks may meet if they have the same rule.
#[derive(Clone, Copy, PartialEq)]
enum TieRule {
    Side(bool),
    /// With its result, if it may meet no other kink.
    Mean(Option<Value>),
}

/// The places at which one value depends on kinks with different rules. `kinks` has the place and the
/// rule of each.
fn mixed_places(task: &Task, kinks: &BTreeMap<Value, (usize, TieRule)>) -> FxHashSet<usize> {
    let mut first_rules = FxHashMap::default();
    let disputed: FxHashSet<_> = (kinks.values())
        .filter(|&&(place, rule)| *first_rules.entry(place).or_insert(rule) != rule)
        .map(|&(place, _)| place)
        .collect();
    let mut mixed = FxHashSet::default();
    if disputed.is_empty() {
        return mixed;
    }
    let mut upstream = FxHashMap::<Value, BTreeMap<usize, TieRule>>::default();
    each_float(task, &task.body, &mut |result, inputs| {
        let own = kinks.get(&result).filter(|(place, _)| disputed.contains(place));
        let mut sides = BTreeMap::from_iter(own.copied());
        for (&place, &side) in inputs.iter().filter_map(|input| upstream.get(input)).flatten() {
            if !mixed.contains(&place) && *sides.entry(place).or_insert(side) != side {
                mixed.insert(place);
            }
        }
        upstream.insert(result, sides);
    });
    mixed
}

/// Visits each float that a statement gives, with the values that it may come from, and after them.
fn each_float(task: &Task, block: &Block, visit: &mut impl FnMut(Value, &[Value])) {
    for stmt in &block.stmts {
        let mut inputs = stmt.operands.clone();
        for nested in &stmt.blocks {
            each_float(task, nested, visit);
            inputs.extend_from_slice(&nested.yields);
        }
        let floats = stmt.results.iter().filter(|&&result| task.ty(result).is_float());
        floats.for_each(|&result| visit(result, &inputs));
    }
}

/// The coefficient of each product of values, whose factors are sorted.
type Polynomial = BTreeMap<Values, f64>;

/// Of the floats that arithmetic gives.
#[derive(Default)]
struct Definitions(FxHashMap<Value, (Op, Values)>);

impl Definitions {
    fn number(&self, value: Value) -> Option<f64> {
        let (Op::Const(constant), _) = self.0.get(&value)? else { return None };
        Some(constant.to_f64())
    }

    /// Adds `scale * value` to `sum`.
    fn expand(&self, sum: &mut Polynomial, scale: f64, value: Value, depth: usize) {
        let definition =
            self.0.get(&value).filter(|(op, _)| depth > 0 || matches!(op, Op::Const(_)));
        let below = depth.saturating_sub(1);
        match definition.map(|(op, operands)| (op, &operands[..])) {
            Some((Op::Const(x), _)) => *sum.entry(Values::new()).or_default() += scale * x.to_f64(),
            Some((Op::Unary(Unary::Neg), &[a])) => self.expand(sum, -scale, a, below),
            Some((&Op::Binary(op @ (Binary::Add | Binary::Sub)), &[a, b])) => {
                self.expand(sum, scale, a, below);
                self.expand(sum, if op == Binary::Add { scale } else { -scale }, b, below);
            }
            Some((Op::Binary(Binary::Mul) | Op::Fma, &[a, b, ref addend @ ..])) => {
                self.expand_product(sum, scale, [a, b], below);
                addend.iter().for_each(|&c| self.expand(sum, scale, c, below));
            }
            Some((Op::Binary(Binary::Div), &[a, b])) if let Some(divisor) = self.number(b) => {
                self.expand(sum, scale / divisor, a, below)
            }
            _ => *sum.entry(Values::from_slice(&[value])).or_default() += scale,
        }
    }

    fn expand_product(&self, sum: &mut Polynomial, scale: f64, [a, b]: [Value; 2], depth: usize) {
        match (self.number(a), self.number(b)) {
            (Some(factor), _) => self.expand(sum, scale * factor, b, depth),
            (_, Some(factor)) => self.expand(sum, scale * factor, a, depth),
            _ => *sum.entry(Values::from_slice(&[a.min(b), a.max(b)])).or_default() += scale,
        }
    }
}
