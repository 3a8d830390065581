//! Plain arithmetic whose intermediate results could leave the range that its result is in.

use super::format::two_to;
use crate::{
    ir::{Binary, Unary},
    lower::formula::{FormulaOperand, Num},
};

/// The root of the sum of the squares. Only where that sum has overflowed, or may have lost digits
/// to underflow, is it computed again from scaled entries.
pub fn norm<'b>(entries: &[Num<'b>]) -> Num<'b> {
    let sum_of_squares = |entries: &[Num<'b>]| {
        entries[1..].iter().fold(entries[0] * entries[0], |sum, &entry| entry.fma(entry, sum))
    };
    let (sum, format) = (sum_of_squares(entries), entries[0].format());
    let rescaled = || {
        let (is_small, exponent) = (sum.lt(1.0), format.bias * 25 / 32);
        let [scale, inverse] =
            [exponent, -exponent].map(|k| is_small.select(two_to(k), two_to(-k)));
        let scaled = Vec::from_iter(entries.iter().map(|&entry| entry * scale));
        // As IEEE 754 has it for `hypot`, an infinite entry counts even beside a NaN.
        let overrule =
            |sum, entry: &Num<'b>| entry.abs().eq(f64::INFINITY).select(entry.abs(), sum);
        [entries.iter().fold(sum_of_squares(&scaled), overrule), inverse]
    };
    let is_safe = sum.gt(two_to(format.fraction_bits + 2 - format.bias)) & sum.lt(f64::INFINITY);
    let [sum, unit] = is_safe.unary(Unary::Not).branch(rescaled, [sum, 1.0.beside(sum)]);
    sum.sqrt() * unit
}

/// In the order that `ir::eval` explains. The top bit of an exponent is set from two upwards. Nothing but two
/// products depends on `c`, so the adjoints of a quotient by several inputs share all the rest.
pub fn triple_product<'b>(multiply: Binary, [a, b, c]: [Num<'b>; 3]) -> Num<'b> {
    let on_one_side = ((a.bits() ^ b.bits()) & (1 << (a.format().width() - 2))).eq(0);
    let (first, last) = (on_one_side.select(a, a.binary(multiply, b)), on_one_side.select(b, 1.0));
    first.binary(multiply, c).binary(multiply, last)
}
