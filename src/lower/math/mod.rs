//! Replaces the elementary functions by plain arithmetic, so that all compiled back ends share one
//! implementation, which also vectorises.
//!
//! Sampled over the whole range, results are within 5 ulp, and most within 2.5. They are Rust's for
//! zeros, infinities and NaN. That rests on `Fma` rounding once. The `f32` code uses no 64-bit type.
//!
//! ```text
//! y = sin(x)   =>   k, r = the multiple of π/2 nearest to x, and the rest; y = ±polynomial(r)
//! ```

mod circular;
mod compact;
mod error_function;
mod exponential;
mod floats;
mod format;
mod halves;
mod hyperbolic;
mod scaled;
mod shared;
#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;

use self::circular::Reduced;
pub use self::{
    compact::{decode, encode},
    halves::expand_halves,
    shared::share_math,
};
use crate::{
    ir::{Binary, Block, Op, Task, Unary, Value, Values, rewrite},
    lower::formula::{Formulas, Num},
};

/// Replaces each elementary function in `task` with arithmetic. Value numbering should follow.
pub fn expand_math(task: &mut Task) {
    let mut reducers = FxHashMap::default();
    find_reducers(&task.body, &mut FxHashMap::default(), &mut reducers);
    let (mut reductions, mut constants) = (FxHashMap::default(), FxHashMap::default());

    rewrite(task, |builder, stmt| {
        if let Op::Const(constant) = stmt.op {
            constants.insert(stmt.result(), constant.to_f64());
        }
        let (Op::Unary(_) | Op::Binary(_) | Op::TripleProduct(_) | Op::Norm) = stmt.op else {
            return builder.push(stmt);
        };
        let ty = builder.ty(stmt.result());
        let formulas = Formulas::new(builder, ty);
        let operand = |position: usize| formulas.num(stmt.operands[position]);
        let mut reduced = || {
            let reduction = reductions.entry(reducers[&stmt.result()]).or_insert_with(|| {
                let Reduced { quarters, remainder } = Reduced::new(operand(0));
                (quarters.value, remainder.value)
            });
            Reduced { quarters: formulas.num(reduction.0), remainder: formulas.num(reduction.1) }
        };
        let result = match stmt.op {
            Op::Unary(Unary::Exp) => exponential::exp(operand(0)),
            Op::Unary(Unary::Log) => exponential::log(operand(0)),
            Op::Unary(Unary::Expm1) => exponential::exp_m1(operand(0)),
            Op::Unary(Unary::Log1p) => exponential::ln_1p(operand(0)),
            Op::Unary(Unary::Cbrt) => exponential::cbrt(operand(0)),
            Op::Unary(Unary::Sigmoid) => exponential::sigmoid(operand(0)),
            Op::Unary(Unary::Softplus) => exponential::softplus(operand(0)),
            Op::Unary(Unary::Sinh) => hyperbolic::sinh(operand(0)),
            Op::Unary(Unary::Cosh) => hyperbolic::cosh(operand(0)),
            Op::Unary(Unary::Tanh) => hyperbolic::tanh(operand(0)),
            Op::Unary(Unary::SechSquared) => hyperbolic::sech_squared(operand(0)),
            Op::Unary(Unary::Asinh) => hyperbolic::asinh(operand(0)),
            Op::Unary(Unary::Acosh) => hyperbolic::acosh(operand(0)),
            Op::Unary(Unary::Atanh) => hyperbolic::atanh(operand(0)),
            Op::Unary(Unary::Erf) => error_function::erf(operand(0)),
            Op::Unary(Unary::Erfc) => error_function::erfc(operand(0)),
            Op::Norm => scaled::norm(&Vec::from_iter((0..stmt.operands.len()).map(operand))),
            Op::TripleProduct(multiply) => scaled::triple_product(multiply, [0, 1, 2].map(operand)),
            Op::Binary(Binary::Pow) => {
                let halves = constants.get(&stmt.operands[1]).map(|exponent| 2.0 * exponent);
                match halves.filter(|halves| halves.fract() == 0.0 && (1.0..=6.0).contains(halves))
                {
                    Some(halves) => small_power(operand(0), halves as usize),
                    None => exponential::pow(operand(0), operand(1)),
                }
            }
            Op::Unary(Unary::Sin) => reduced().sin(),
            Op::Unary(Unary::Cos) => reduced().cos(),
            Op::Unary(Unary::Tan) => reduced().tan(),
            Op::Unary(Unary::Asin) => circular::asin(operand(0)),
            Op::Unary(Unary::Acos) => circular::acos(operand(0)),
            Op::Binary(Binary::Atan2) => circular::atan2(operand(0), operand(1)),
            _ => return builder.push(stmt),
        };
        Values::from_slice(&[result.value])
    });
}

/// `x` to the power `halves / 2`. Exponents such as 0.5 and 1.5 are the usual ones, and take a tenth
/// of the operations this way.
fn small_power(x: Num<'_>, halves: usize) -> Num<'_> {
    let has_root = halves % 2 == 1;
    // Unlike their roots, such powers of -0 and of -∞ are those of 0 and of ∞.
    let is_extreme = x.eq(0.0).binary(Binary::Or, x.eq(f64::NEG_INFINITY));
    let x = if has_root { is_extreme.select(x.abs(), x) } else { x };
    let root = has_root.then(|| x.sqrt());
    let factors = root.into_iter().chain(std::iter::repeat_n(x, halves / 2));
    factors.reduce(|product, factor| product * factor).unwrap_or(x)
}

/// Maps each sine, cosine and tangent to the first one in scope with the same angle, whose
/// reduction it shares. Value numbering would not merge those, as they hold a branch.
fn find_reducers(
    block: &Block,
    first_by_angle: &mut FxHashMap<Value, Value>,
    reducers: &mut FxHashMap<Value, Value>,
) {
    for stmt in &block.stmts {
        if let Op::Unary(Unary::Sin | Unary::Cos | Unary::Tan) = stmt.op {
            let first = first_by_angle.entry(stmt.operands[0]).or_insert(stmt.result());
            reducers.insert(stmt.result(), *first);
        }
        for inner in &stmt.blocks {
            find_reducers(inner, first_by_angle, reducers);
        }
    }
    for stmt in &block.stmts {
        if stmt.results.first().is_some_and(|result| reducers.get(result) == Some(result)) {
            first_by_angle.remove(&stmt.operands[0]);
        }
    }
}
