//! The exponential, the logarithm, and the functions made from them.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::{
    format::two_to,
    num::{Num, Operand},
};
use crate::ir::{Constant, Type};

pub fn exp(x: Num) -> Num {
    exp_of_sum(x, None)
}

/// `exp(x + rest)`, for a `rest` within the rounding error of `x`.
fn exp_of_sum<'b>(x: Num<'b>, rest: Option<Num<'b>>) -> Num<'b> {
    let format = x.format();
    // Past this, the result has overflowed or is less than half the least denormal.
    let limit = (format.bias + format.fraction_bits + 2) as f64 * LN_2;
    let bounded = x.at_most(limit).at_least(-limit);

    // x = k ln 2 + r. The low bits of `rounded` hold k and a bias for each of two factors.
    let rounder = format.rounder() + 2.0 * format.bias as f64;
    let rounded = bounded.fma(LOG2_E, rounder);
    let k = rounded - rounder;
    let r = k.fma(-format.ln_2_rest, k.fma(-LN_2, bounded));
    let r = rest.map_or(r, |rest| r + bounded.eq(x).select(rest, 0.0));
    let exp_r = r.polynomial(format.exp).fma(r, 1.0).fma(r, 1.0);

    // 2^k may be out of range where the result is not, so it is applied in halves.
    let half = rounded.bits() >> 1;
    let power_of_two = |biased: Num<'b>| (biased << format.fraction_bits).as_float();
    exp_r * power_of_two(half) * power_of_two(rounded.bits() - half)
}

/// By the addition formula, from `|x| = k ln √2 + r` and `tanh(k ln √2) = (2^k - 1) / (2^k + 1)`.
pub fn tanh(x: Num) -> Num {
    let format = x.format();
    let saturated = (format.fraction_bits + 4) as f64 * LN_2 / 2.0;
    let a = x.abs().at_most(saturated);
    let rounder = format.rounder() + format.bias as f64;
    let rounded = a.fma(2.0 * LOG2_E, rounder);
    let r = (rounded - rounder).fma(-LN_2 / 2.0, a);
    let square = r * r;
    let tanh_r = (r * square).fma(square.polynomial(format.tanh), r);
    let power = (rounded.bits() << format.fraction_bits).as_float();
    let (below, above) = (power - 1.0, power + 1.0);
    (above.fma(tanh_r, below) / below.fma(tanh_r, above)).flip_sign(x.bits())
}

/// A positive number as `2^exponent (1 + f)` with `1 + f` in `[√½, √2)`, and `s = f / (2 + f)`,
/// for which `ln(1 + f) = 2 atanh s`.
struct Factored<'b> {
    exponent: Num<'b>,
    f: Num<'b>,
    s: Num<'b>,
}

fn factor(x: Num) -> Factored {
    let format = x.format();
    let shift = format.fraction_bits;
    let denormal = x.lt(two_to(1 - format.bias));
    let bits = denormal.select(x * two_to(shift), x).bits();
    let exponent = (bits - Constant::from_f64(format.float, FRAC_1_SQRT_2).bits as i64) >> shift;
    let f = (bits - (exponent << shift)).as_float() - 1.0;
    // Few vector units convert from 64-bit integers.
    let exponent = if format.word == Type::I32 { exponent } else { exponent.cast(Type::I32) };
    let exponent = exponent.cast(format.float) - denormal.select(shift as f64, 0.0);
    Factored { exponent, f, s: f / (f + 2.0) }
}

/// `ordinary` for a positive, finite `x`, and else the logarithm of `x`.
fn with_log_limits<'b>(x: Num<'b>, ordinary: Num<'b>) -> Num<'b> {
    let not_positive = x.eq(0.0).select(f64::NEG_INFINITY, f64::NAN);
    x.gt(0.0).select(x.lt(f64::INFINITY).select(ordinary, x), not_positive)
}

pub fn log(x: Num) -> Num {
    let format = x.format();
    let Factored { exponent, f, s } = factor(x);
    // As 2 s = f - s f, the rounding error of s touches only the smaller term.
    let square = s * s;
    let correction = square.fma(square.polynomial(format.log), -f);
    let log_fraction = s.fma(correction, exponent.fma(format.ln_2_rest, f));
    with_log_limits(x, exponent.fma(LN_2, log_fraction))
}

/// The logarithm and its rounding error, which `pow` would otherwise magnify hundreds of times.
fn log_with_rest(x: Num) -> (Num, Num) {
    const TWO_THIRDS: f64 = 2.0 / 3.0;
    let format = x.format();
    let Factored { exponent, f, s } = factor(x);
    let (twice, square) = (s + s, s * s);
    let cube = square * s;
    let cube_rest = s.fma(s, -square).fma(s, square.fma(s, -cube));

    // The remainder of the division that gave s, times a series for its effect, 1 / (1 + s).
    let remainder = (-s).fma(f, f - twice);
    let slope = 1.0.beside(s) - s;
    let rest = remainder * slope.fma(square.fma(square, square), slope);

    let higher_terms = square.fma(square.polynomial(format.log_tail), format.two_thirds_rest);
    let rest = cube_rest.fma(TWO_THIRDS, exponent.fma(format.ln_2_rest, rest));
    let fraction = cube.fma(TWO_THIRDS, twice);
    let rest = rest + cube.fma(TWO_THIRDS, twice - fraction);
    let whole = exponent.fma(LN_2, fraction);
    let rest = cube.fma(higher_terms, rest + (exponent.fma(LN_2, -whole) + fraction));
    let sum = whole + rest;
    (with_log_limits(x, sum), (whole - sum) + rest)
}

pub fn pow<'b>(x: Num<'b>, y: Num<'b>) -> Num<'b> {
    let (log, log_rest) = log_with_rest(x.abs());
    let product = y * log;
    let magnitude = exp_of_sum(product, Some(y.fma(log_rest, y.fma(log, -product))));
    let magnitude = (y.eq(0.0) | x.abs().eq(1.0)).select(1.0, magnitude);

    let half = y * 0.5;
    let odd = half.round().ne(half);
    let whole_power = odd.select(magnitude.flip_sign(x.bits()), magnitude);
    let no_root = x.lt(0.0) & x.gt(f64::NEG_INFINITY);
    y.round().eq(y).select(whole_power, no_root.select(f64::NAN, magnitude))
}
