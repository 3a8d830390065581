//! The one table of partial derivatives. Each is a linear map that is its own transpose, so forward
//! mode applies it to a tangent and reverse mode to an adjoint.
//!
//! No rule overflows or underflows unless the derivative that it is given, or the one that it gives,
//! is out of range. So a partial that could itself be out of range is kept as two factors.

use std::f64::consts::FRAC_2_SQRT_PI;

use crate::ir::{Binary, Builder, Failure, Op, Type, Unary, Value};

#[derive(Clone, Copy)]
pub enum Partial {
    Zero,
    /// Also the partial of a cast between floats.
    Identity,
    Negate,
    Scale(Factor),
    /// A factor that leaves a zero as it is, even where it is infinite.
    Steep(Factor),
    /// Passes where the condition holds. It selects, so that a NaN does not get through.
    Gate(Value),
    /// Passes this share where the condition holds.
    Share {
        condition: Value,
        share: Value,
    },
}

#[derive(Clone, Copy)]
pub enum Factor {
    Whole(Value),
    /// The product of the two, which is not formed if it could overflow or underflow.
    Split(Value, Value),
}

impl Factor {
    fn times(self, b: &mut Builder, x: Value, multiply: Binary) -> Value {
        match self {
            Self::Whole(factor) => b.binary(multiply, x, factor),
            Self::Split(first, second) => {
                b.emit(Op::TripleProduct(multiply), &[x, first, second], b.ty(x))
            }
        }
    }
}

/// How tangents and adjoints are multiplied by partials.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Products {
    Plain,
    /// Every partial is treated as steep, and a partial of zero gives zero, so the NaN of a value
    /// that nothing uses does no harm. It may also drop the limit in a product of zero and infinity.
    Guarded,
    /// A zero stays zero, but an infinity stays too. For tangents that is exact: one that is zero
    /// stands for no change at all. The result cannot be differentiated again.
    Strict,
}

impl Partial {
    /// The image of `x`, in type `ty`; `None` stands for zero.
    pub fn apply(self, b: &mut Builder, x: Value, ty: Type, products: Products) -> Option<Value> {
        Some(match self {
            Self::Zero => return None,
            Self::Identity => b.cast(x, ty),
            Self::Negate => b.unary(Unary::Neg, x),
            Self::Scale(factor) if products == Products::Plain => factor.times(b, x, Binary::Mul),
            Self::Scale(factor) if products == Products::Strict => {
                let (product, is_nonzero) =
                    (factor.times(b, x, Binary::Mul), b.binary_with(Binary::Ne, x, 0));
                return Self::Gate(is_nonzero).apply(b, product, ty, products);
            }
            Self::Scale(factor) | Self::Steep(factor) => factor.times(b, x, Binary::MulOrZero),
            Self::Gate(condition) => {
                let zero = b.number(0.0, x);
                b.select(condition, x, zero)
            }
            Self::Share { condition, share } => {
                let part = b.binary(Binary::Mul, x, share);
                return Self::Gate(condition).apply(b, part, ty, products);
            }
        })
    }
}

/// Whether the derivative of a float operation is zero wherever it exists.
pub fn is_flat(op: &Op) -> bool {
    matches!(
        op,
        Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round | Unary::StopGradient) | Op::Share(..)
    )
}

/// The partial of `y = op(x)` with respect to `x[k]`.
pub fn partial(
    b: &mut Builder,
    op: &Op,
    x: &[Value],
    y: Value,
    k: usize,
    is_norm: bool,
) -> Partial {
    match (op, k) {
        _ if is_norm => Partial::Steep(Factor::Whole(over(b, 0.5, y))),
        (&Op::Unary(op), _) => unary(b, op, x[0], y),
        (&Op::Binary(op), _) => binary(b, op, [x[0], x[1]], y, k),
        (Op::Fma, 0 | 1) => scale(x[1 - k]),
        (&Op::TripleProduct(multiply), _) => {
            product(multiply, Factor::Split(x[(k + 1) % 3], x[(k + 2) % 3]))
        }
        (Op::Norm, _) => {
            let reciprocal = over(b, 1.0, y);
            scale(b.binary(Binary::MulOrZero, x[k], reciprocal))
        }
        (Op::Fma | Op::Cast, _) => Partial::Identity,
        (Op::Quantise(format), _) => format.steps().map_or(Partial::Identity, |steps| {
            // Rounding passes the derivative, and saturation does not.
            let error = b.binary(Binary::Sub, x[0], y);
            let error = b.unary(Unary::Abs, error);
            Partial::Gate(b.binary_with(Binary::Le, error, steps.step))
        }),
        (Op::Select, 1) => Partial::Gate(x[0]),
        (Op::Select, 2) => Partial::Gate(b.unary(Unary::Not, x[0])),
        _ => unreachable!("operand {k} of {op:?} is never active"),
    }
}

fn scale(factor: Value) -> Partial {
    Partial::Scale(Factor::Whole(factor))
}

/// The partial of a product that multiplies with `Mul` or `MulOrZero`.
pub fn product(multiply: Binary, factor: Factor) -> Partial {
    if multiply == Binary::MulOrZero { Partial::Steep(factor) } else { Partial::Scale(factor) }
}

fn unary(b: &mut Builder, op: Unary, x: Value, y: Value) -> Partial {
    let one = b.number(1.0, x);
    scale(match op {
        Unary::Neg => return Partial::Negate,
        // The slope from the right. With a slope of zero, `|x|²` would have no curvature at zero.
        Unary::Abs => {
            let (negative, minus_one) = (b.binary_with(Binary::Lt, x, 0), b.number(-1.0, x));
            b.select(negative, minus_one, one)
        }
        Unary::Sqrt => over(b, 0.5, y),
        Unary::Cbrt => {
            let square = b.binary(Binary::Mul, y, y);
            over(b, 1.0 / 3.0, square)
        }
        Unary::Opaque => one,
        Unary::Exp => y,
        Unary::Expm1 => b.unary(Unary::Exp, x),
        Unary::Log => over(b, 1.0, x),
        Unary::Log1p => {
            let sum = b.binary(Binary::Add, x, one);
            over(b, 1.0, sum)
        }
        Unary::Sin => b.unary(Unary::Cos, x),
        Unary::Cos => {
            let sine = b.unary(Unary::Sin, x);
            b.unary(Unary::Neg, sine)
        }
        Unary::Tan => b.fma(y, y, one),
        Unary::Asin | Unary::Acos => {
            let square = one_minus_square(b, x);
            let root = b.unary(Unary::Sqrt, square);
            over(b, if op == Unary::Asin { 1.0 } else { -1.0 }, root)
        }
        Unary::Sinh => b.unary(Unary::Cosh, x),
        Unary::Cosh => b.unary(Unary::Sinh, x),
        Unary::Tanh => b.unary(Unary::SechSquared, x),
        Unary::SechSquared => {
            let tanh = b.unary(Unary::Tanh, x);
            let twice = b.binary_with(Binary::Mul, tanh, -2);
            b.binary(Binary::Mul, twice, y)
        }
        Unary::Asinh => {
            let root = b.emit(Op::Norm, &[x, one], b.ty(x));
            over(b, 1.0, root)
        }
        Unary::Acosh => {
            let [below, above] = [Binary::Sub, Binary::Add].map(|shift| {
                let shifted = b.binary(shift, x, one);
                b.unary(Unary::Sqrt, shifted)
            });
            let root = b.binary(Binary::Mul, below, above);
            over(b, 1.0, root)
        }
        Unary::Atanh => {
            let square = one_minus_square(b, x);
            over(b, 1.0, square)
        }
        Unary::Erf | Unary::Erfc => {
            let minus_x = b.unary(Unary::Neg, x);
            let exponent = b.binary(Binary::Mul, minus_x, x);
            let gaussian = b.unary(Unary::Exp, exponent);
            let sign = if op == Unary::Erf { 1.0 } else { -1.0 };
            b.binary_with(Binary::Mul, gaussian, sign * FRAC_2_SQRT_PI)
        }
        Unary::Sigmoid => {
            let half = b.binary_with(Binary::Mul, x, 0.5);
            let bump = b.unary(Unary::SechSquared, half);
            b.binary_with(Binary::Mul, bump, 0.25)
        }
        Unary::Softplus => b.unary(Unary::Sigmoid, x),
        Unary::Floor | Unary::Ceil | Unary::Round | Unary::StopGradient => return Partial::Zero,
        Unary::Not | Unary::TrailingZeros | Unary::FromHalf | Unary::ToHalf => {
            unreachable!("{op:?} gives no float")
        }
    })
}

fn binary(b: &mut Builder, op: Binary, x: [Value; 2], y: Value, k: usize) -> Partial {
    use Partial::*;
    match (op, k) {
        (Binary::Add, _) | (Binary::Sub, 0) => Identity,
        (Binary::Sub, _) => Negate,
        (Binary::Mul | Binary::MulOrZero, _) => product(op, Factor::Whole(x[1 - k])),
        (Binary::Div, 0) => scale(over(b, 1.0, x[1])),
        (Binary::Div, _) => Scale(Factor::Split(b.unary(Unary::Neg, y), over(b, 1.0, x[1]))),
        (Binary::Min | Binary::Max, _) => {
            let (is_tie, [half, one]) =
                (b.binary(Binary::Eq, x[0], x[1]), [0.5, 1.0].map(|share| b.number(share, y)));
            Share { condition: b.binary(Binary::Eq, y, x[k]), share: b.select(is_tie, half, one) }
        }
        (Binary::AtMost | Binary::AtLeast, 0) => Gate(b.binary(Binary::Eq, y, x[0])),
        (Binary::AtMost | Binary::AtLeast, _) => Gate(b.binary(Binary::Ne, y, x[0])),
        (Binary::Pow, 0) => power_by_base(b, x),
        (Binary::Pow, _) => power_by_exponent(b, x, y),
        (Binary::Atan2, _) => {
            let radius = b.emit(Op::Norm, &x, b.ty(y));
            let reciprocal = over(b, 1.0, radius);
            let along = if k == 0 { x[1] } else { b.unary(Unary::Neg, x[0]) };
            Scale(Factor::Split(b.binary(Binary::Mul, along, reciprocal), reciprocal))
        }
        _ => unreachable!("{op:?} gives no float"),
    }
}

/// `c x^(c - 1)`. For a negative `c` that power is further from one than `x^c` is, and so it is
/// split into `x^c` and `c / x`.
fn power_by_base(b: &mut Builder, [x, c]: [Value; 2]) -> Partial {
    // The derivatives of a whole power end with `0 x^-1`, which must be zero at zero too.
    let [x_is_zero, c_is_zero] = [x, c].map(|operand| b.binary_with(Binary::Eq, operand, 0));
    let is_constant = b.binary(Binary::And, x_is_zero, c_is_zero);
    let is_negative = b.binary_with(Binary::Lt, c, 0);
    let keeps_exponent = b.binary(Binary::Or, is_negative, is_constant);
    let (lower, one) = (b.binary_with(Binary::Sub, c, 1), b.number(1.0, x));
    let (exponent, divisor) = (b.select(keeps_exponent, c, lower), b.select(is_negative, x, one));
    let power = b.binary(Binary::Pow, x, exponent);
    Partial::Scale(Factor::Split(power, b.binary(Binary::Div, c, divisor)))
}

/// `x^c ln x`, which for a positive `c` tends to zero at `x = 0`.
fn power_by_exponent(b: &mut Builder, [x, c]: [Value; 2], y: Value) -> Partial {
    let [zero, one] = [0.0, 1.0].map(|number| b.number(number, x));
    let (x_is_zero, is_positive) = (b.binary(Binary::Eq, x, zero), b.binary(Binary::Lt, zero, c));
    let vanishes = b.binary(Binary::And, x_is_zero, is_positive);
    let argument = b.select(vanishes, one, x);
    let log = b.unary(Unary::Log, argument);
    let slope = b.binary(Binary::Mul, y, log);

    // Up to `c = 1` it leaves zero with an infinite slope, and a root stands in for that.
    let is_low = b.binary(Binary::Le, c, one);
    let is_steep = b.binary(Binary::And, vanishes, is_low);
    let radicand = b.select(is_steep, x, one);
    let root = b.unary(Unary::Sqrt, radicand);
    scale(b.select(is_steep, root, slope))
}

/// A first derivative may take `0 * ∞` for zero, but the limit that this hides is part of the
/// second, which is therefore refused. `factors` are those of a product by `MulOrZero`.
pub fn refuse_zero_times_infinity(b: &mut Builder, factors: &[Value]) {
    let [mut has_zero, mut has_infinity] = [b.bool(false); 2];
    for &factor in factors {
        let size = b.unary(Unary::Abs, factor);
        for (found, extreme) in [(&mut has_zero, 0.0), (&mut has_infinity, f64::INFINITY)] {
            let is_extreme = b.binary_with(Binary::Eq, size, extreme);
            *found = b.binary(Binary::Or, *found, is_extreme);
        }
    }
    let is_indeterminate = b.binary(Binary::And, has_zero, has_infinity);
    let is_determinate = b.unary(Unary::Not, is_indeterminate);
    let reason = "the slope here is infinite, as that of a root or a norm at zero is, so a second \
                  derivative cannot be found; use `norm_squared`, skip the point with `when`, or \
                  add a small constant under the root";
    b.assert(is_determinate, Failure::Singular(reason), &[]);
}

pub fn over(b: &mut Builder, numerator: f64, denominator: Value) -> Value {
    let numerator = b.number(numerator, denominator);
    b.binary(Binary::Div, numerator, denominator)
}

fn one_minus_square(b: &mut Builder, x: Value) -> Value {
    let (minus_x, one) = (b.unary(Unary::Neg, x), b.number(1.0, x));
    b.fma(minus_x, x, one)
}
