//! Gives the partials of a statement: by its operands, or else by values further back.
//!
//! The derivative of an intermediate value can be out of range where those of its neighbours are
//! not. In `y = m / r³`, the adjoint of `r³` underflows long before that of `r`, and in `m * r⁻³` so
//! does the tangent of `r⁻³`. Neither is formed here. The gradient of `ln r³` is preaccumulated over
//! the expression of the denominator, which stays in range as `1 / r` does, and `y` gets the partial
//! `-y · 3 / r` by `r` itself.
//!
//! A power of a norm goes straight to the vector's entries in the same way, because it is smooth at
//! the zero vector and the norm is not.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Products,
    activity::Activity,
    norms::norms_in,
    rules::{Factor, Partial, over, partial, product, refuse_zero_times_infinity},
};
use crate::ir::{Binary, Block, Builder, Failure, Op, Stmt, Unary, Value, ValueMap, Values};

/// How many operations deep an expression is followed.
const MAX_DEPTH: usize = 6;
/// Each input of a denominator costs a triple product, so one with more is followed less deeply.
const MAX_INPUTS: usize = 4;
const LOST_QUOTIENT: &str = "a denominator has overflowed here, so its quotient was taken for zero; \
    divide by one factor at a time, or use larger units or `f64`";

pub struct Partials<'a> {
    activity: &'a Activity,
    norms: FxHashSet<Value>,
    /// Of the active values that arithmetic gives.
    definitions: FxHashMap<Value, Definition>,
    /// How many of those are quotients, by their denominator.
    divisions: FxHashMap<Value, usize>,
}

struct Definition {
    op: Op,
    operands: Values,
    block: usize,
    /// Later statements have greater positions.
    position: usize,
}

/// The factors above a fraction's line, and those below it. Signs are left out.
#[derive(Default)]
struct Fraction {
    above: Vec<Value>,
    below: Vec<Value>,
}

/// The part of a denominator's expression that is preaccumulated.
#[derive(Default)]
struct Subexpression {
    /// By position.
    results: BTreeMap<usize, Value>,
    /// Whether it grows faster or slower than its inputs do.
    is_nonlinear: bool,
    is_exponential: bool,
}

impl<'a> Partials<'a> {
    pub fn new(code: &Block, activity: &'a Activity) -> Self {
        let (mut definitions, mut blocks, mut block) = (FxHashMap::default(), vec![code], 0);
        while let Some(&Block { stmts, .. }) = blocks.get(block).as_ref() {
            for (position, stmt) in stmts.iter().enumerate() {
                blocks.extend(&stmt.blocks);
                if stmt.op.is_arithmetic() && activity.value(stmt.result()) {
                    let (op, operands) = (stmt.op.clone(), stmt.operands.clone());
                    definitions.insert(stmt.result(), Definition { op, operands, block, position });
                }
            }
            block += 1;
        }
        let mut divisions = FxHashMap::default();
        for quotient in definitions.values().filter(|made| made.op == Op::Binary(Binary::Div)) {
            *divisions.entry(quotient.operands[1]).or_default() += 1;
        }
        Self { activity, norms: norms_in(code), definitions, divisions }
    }

    /// The active values that the derivative of an arithmetic statement comes from, each with its
    /// partial. `primal` maps the code's values to those that the builder has.
    pub fn of(&self, b: &mut Builder, stmt: &Stmt, primal: &ValueMap) -> Vec<(Value, Partial)> {
        let Some(&Definition { block, .. }) = self.definitions.get(&stmt.result()) else {
            return Vec::new();
        };
        let scope = BlockScope { code: self, block, primal };
        let (x, y) = (primal.all(&stmt.operands), primal.get(stmt.result()));
        let (multiply, factors) = match stmt.op {
            Op::Binary(multiply @ (Binary::Mul | Binary::MulOrZero))
            | Op::TripleProduct(multiply) => (multiply, &stmt.operands[..]),
            Op::Fma => (Binary::Mul, &stmt.operands[..2]),
            _ => (Binary::Mul, &[][..]),
        };
        if multiply == Binary::MulOrZero {
            refuse_zero_times_infinity(b, &x);
        }

        let (mut partials, mut first_operand) = (Vec::new(), 0);
        if let Some((norm, degree)) = scope.power_of_norm(factors, MAX_DEPTH) {
            partials = scope.by_entries(b, norm, degree);
            first_operand = factors.len();
        }
        for (k, &operand) in stmt.operands.iter().enumerate().skip(first_operand) {
            if !self.activity.value(operand) {
                continue;
            }
            let mut fraction = Fraction::default();
            if stmt.op == Op::Binary(Binary::Div) && k == 1 {
                fraction = Fraction { above: vec![stmt.operands[0]], below: vec![operand] };
            } else if k < factors.len() && scope.collect_fraction(operand, &mut fraction, MAX_DEPTH)
            {
                fraction
                    .above
                    .extend(factors.iter().enumerate().filter(|&(j, _)| j != k).map(|(_, &x)| x));
            } else {
                let is_norm = self.norms.contains(&stmt.result());
                partials.push((operand, partial(b, &stmt.op, &x, y, k, is_norm)));
                continue;
            }
            let quotient = match stmt.op {
                Op::Fma => b.binary(Binary::Mul, x[0], x[1]),
                // The slopes need the reciprocal anyway, and with it a vector's entries need no division each.
                Op::Binary(Binary::Div) if self.divisions[&operand] > 1 => {
                    let reciprocal = over(b, 1.0, x[1]);
                    b.binary(Binary::Mul, x[0], reciprocal)
                }
                _ => y,
            };
            let negated = b.unary(Unary::Neg, quotient);
            let above = primal.all(&fraction.above);
            let numerator =
                above[1..].iter().fold(above[0], |all, &x| b.binary(Binary::Mul, all, x));
            let mut slopes = BTreeMap::new();
            for denominator in fraction.below {
                for (input, slope) in scope.gradient_of_log(b, numerator, denominator) {
                    add_slope(b, &mut slopes, input, slope);
                }
            }
            for (input, slope) in slopes {
                partials.push((input, product(multiply, Factor::Split(negated, slope))));
            }
        }
        partials
    }
}

fn add_slope(b: &mut Builder, slopes: &mut BTreeMap<Value, Value>, input: Value, term: Value) {
    slopes.entry(input).and_modify(|sum| *sum = b.binary(Binary::Add, *sum, term)).or_insert(term);
}

/// Whether the numerator leaves next to nothing over a denominator that has overflowed.
pub fn is_modest(b: &mut Builder, numerator: Value) -> Value {
    let size = b.unary(Unary::Abs, numerator);
    b.binary_with(Binary::Le, size, 1e7)
}

/// One block. An expression is never followed out of it, since reverse mode carries out of a block
/// the adjoints of just those values that the block uses.
struct BlockScope<'a> {
    code: &'a Partials<'a>,
    block: usize,
    primal: &'a ValueMap,
}

impl BlockScope<'_> {
    fn definition(&self, value: Value) -> Option<&Definition> {
        self.code.definitions.get(&value).filter(|definition| definition.block == self.block)
    }

    fn is_active(&self, value: Value) -> bool {
        self.code.activity.value(value)
    }

    /// Whether the value is a product of constants over denominators, as `gm * (1 / r)³` is. If so, it
    /// has been multiplied into `fraction`.
    fn collect_fraction(&self, value: Value, fraction: &mut Fraction, depth: usize) -> bool {
        if !self.is_active(value) {
            fraction.above.push(value);
            return true;
        }
        match self.definition(value).map(|definition| (&definition.op, &definition.operands[..])) {
            Some((Op::Binary(Binary::Div), &[above, below])) if !self.is_active(above) => {
                fraction.above.push(above);
                fraction.below.push(below);
                true
            }
            Some((Op::Binary(Binary::Mul) | Op::Unary(Unary::Neg), factors)) if depth > 0 => {
                factors.iter().all(|&factor| self.collect_fraction(factor, fraction, depth - 1))
            }
            _ => false,
        }
    }

    /// The norm and the degree, if the product of `factors` is a power of one norm.
    fn power_of_norm(&self, factors: &[Value], depth: usize) -> Option<(Value, usize)> {
        let mut powers = factors.iter().map(|&factor| {
            let Definition { op, operands, .. } = self.definition(factor)?;
            match op {
                Op::Norm => Some((factor, 1)),
                Op::Binary(Binary::Mul) => self.power_of_norm(operands, depth.checked_sub(1)?),
                _ => None,
            }
        });
        let first = powers.next()??;
        powers.try_fold(first, |(norm, total), power| {
            power.filter(|power| power.0 == norm).map(|(_, degree)| (norm, total + degree))
        })
    }

    /// The partials `degree |x|^(degree - 2) x` of a power of a norm.
    fn by_entries(&self, b: &mut Builder, norm: Value, degree: usize) -> Vec<(Value, Partial)> {
        let (length, coefficient) = (self.primal.get(norm), b.number(degree as f64, norm));
        let power = (2..degree).fold(coefficient, |power, _| b.binary(Binary::Mul, power, length));
        let entries = self.code.definitions[&norm].operands.iter();
        (entries.filter(|&&entry| self.is_active(entry)))
            .map(|&entry| {
                let slope = b.binary(Binary::Mul, self.primal.get(entry), power);
                (entry, Partial::Scale(Factor::Whole(slope)))
            })
            .collect()
    }

    /// The slopes of the logarithm of `denominator`, by the inputs of its expression.
    fn gradient_of_log(
        &self,
        b: &mut Builder,
        numerator: Value,
        denominator: Value,
    ) -> BTreeMap<Value, Value> {
        let expression = ((1..=MAX_DEPTH).rev())
            .map(|depth| self.expression(denominator, true, depth))
            .find(|expression| self.count_inputs(expression) <= MAX_INPUTS)
            .unwrap_or_default();
        let value = self.primal.get(denominator);
        let mut slopes = BTreeMap::from([(denominator, over(b, 1.0, value))]);
        if expression.results.is_empty() {
            return slopes;
        }

        let size = b.unary(Unary::Abs, value);
        let mut has_overflowed = b.binary_with(Binary::Eq, size, f64::INFINITY);
        for &result in expression.results.values().rev() {
            let Definition { op, operands, .. } = &self.code.definitions[&result];
            let (x, y) = (self.primal.all(operands), self.primal.get(result));
            let slope = slopes.remove(&result).expect("a later statement uses each result");
            for (k, &operand) in operands.iter().enumerate().filter(|(_, x)| self.is_active(**x)) {
                let partial = partial(b, op, &x, y, k, self.code.norms.contains(&result));
                if let Some(term) = partial.apply(b, slope, b.ty(y), Products::Plain) {
                    add_slope(b, &mut slopes, operand, term);
                }
            }
            // A negative power of zero is infinite too, but there the quotient can have a slope.
            if *op == Op::Binary(Binary::Pow) {
                let is_no_pole = b.binary_with(Binary::Ne, x[0], 0);
                has_overflowed = b.binary(Binary::And, has_overflowed, is_no_pole);
            }
        }
        // Where the denominator has overflowed, the quotient is zero and stays so. That is right for
        // a saturated logistic function, but a power may have hidden a quotient that is in range.
        if !expression.is_exponential {
            let is_modest = is_modest(b, numerator);
            let is_in_range = b.unary(Unary::Not, has_overflowed);
            let holds = b.binary(Binary::Or, is_in_range, is_modest);
            b.assert(holds, Failure::Singular(LOST_QUOTIENT), &[]);
        }
        let zero = b.number(0.0, value);
        slopes.values_mut().for_each(|slope| *slope = b.select(has_overflowed, zero, *slope));
        slopes
    }

    /// The operations that give `value`, down to the inputs in which it is no longer nonlinear.
    /// `is_factor` says that the denominator is zero if the value is.
    fn expression(&self, value: Value, is_factor: bool, depth: usize) -> Subexpression {
        let mut found = Subexpression::default();
        let Some(Definition { op, operands, position, .. }) = self.definition(value) else {
            return found;
        };
        let is_product = || operands[..2].iter().all(|&factor| self.is_active(factor));
        let (is_nonlinear, has_factors, depth_below) = match op {
            _ if depth == 0 => return found,
            Op::Binary(Binary::Mul) => (is_product(), is_factor, depth - 1),
            Op::Unary(Unary::Neg) => (false, is_factor, depth - 1),
            Op::Fma => (is_product(), false, depth - 1),
            Op::Binary(Binary::Add | Binary::Sub) => (false, false, depth - 1),
            Op::Unary(Unary::Exp | Unary::Expm1 | Unary::Sinh | Unary::Cosh) => {
                found.is_exponential = true;
                (true, false, 0)
            }
            Op::Unary(Unary::Sqrt) | Op::Binary(Binary::Pow) if is_factor => {
                (true, false, depth - 1)
            }
            // Its slope can be infinite at zero, and a zero slope further back would hide that.
            Op::Binary(Binary::Pow) => (true, false, 0),
            _ => return found,
        };
        found.is_nonlinear = is_nonlinear;
        for &operand in operands {
            let below = self.expression(operand, has_factors, depth_below);
            found.results.extend(below.results);
            found.is_nonlinear |= below.is_nonlinear;
            found.is_exponential |= below.is_exponential;
        }
        if !found.is_nonlinear && !has_factors {
            return Subexpression::default();
        }
        found.results.insert(*position, value);
        found
    }

    fn count_inputs(&self, expression: &Subexpression) -> usize {
        let results: FxHashSet<_> = expression.results.values().collect();
        let operands = results.iter().flat_map(|result| &self.code.definitions[result].operands);
        let inputs = operands.filter(|value| self.is_active(**value) && !results.contains(value));
        inputs.collect::<FxHashSet<_>>().len()
    }
}
