//! The one table of partial derivatives. Each is a linear map that is its own transpose, so forward
//! mode applies it to a tangent and reverse mode to an adjoint.

use crate::ir::{Binary, Builder, Failure, Op, Type, Unary, Value};

#[derive(Clone, Copy)]
pub enum Partial {
    Zero,
    /// Also the partial of a cast between floats.
    Identity,
    Negate,
    Scale(Value),
    /// A factor that leaves a zero as it is, even where it is infinite.
    Steep(Value),
    /// Passes where the condition holds. It selects, so that a NaN does not get through.
    Gate(Value),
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
            Self::Scale(factor) if products == Products::Plain => b.binary(Binary::Mul, x, factor),
            Self::Scale(factor) if products == Products::Strict => {
                let (product, is_nonzero) =
                    (b.binary(Binary::Mul, x, factor), b.binary_with(Binary::Ne, x, 0));
                return Self::Gate(is_nonzero).apply(b, product, ty, products);
            }
            Self::Scale(factor) | Self::Steep(factor) => b.binary(Binary::MulOrZero, x, factor),
            Self::Gate(condition) => {
                let zero = b.number(0.0, x);
                b.select(condition, x, zero)
            }
        })
    }
}

/// Whether the derivative of a float operation is zero wherever it exists.
pub fn is_flat(op: &Op) -> bool {
    matches!(op, Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round | Unary::StopGradient))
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
        _ if is_norm => Partial::Steep(over(b, 0.5, y)),
        (&Op::Unary(op), _) => unary(b, op, x[0], y),
        (&Op::Binary(op), _) => binary(b, op, [x[0], x[1]], y, k),
        (Op::Fma, 0 | 1) => Partial::Scale(x[1 - k]),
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

fn unary(b: &mut Builder, op: Unary, x: Value, y: Value) -> Partial {
    use Partial::*;
    let one = b.number(1.0, x);
    match op {
        Unary::Neg => Negate,
        Unary::Abs => {
            let (negative, minus_one) = (b.binary_with(Binary::Lt, x, 0), b.number(-1.0, x));
            Scale(b.select(negative, minus_one, one))
        }
        Unary::Sqrt => Scale(over(b, 0.5, y)),
        Unary::Exp => Scale(y),
        Unary::Log => Scale(over(b, 1.0, x)),
        Unary::Sin => Scale(b.unary(Unary::Cos, x)),
        Unary::Cos => {
            let sine = b.unary(Unary::Sin, x);
            Scale(b.unary(Unary::Neg, sine))
        }
        Unary::Tan => Scale(b.fma(y, y, one)),
        Unary::Tanh => Scale(one_minus_square(b, y)),
        Unary::Asin | Unary::Acos => {
            let square = one_minus_square(b, x);
            let root = b.unary(Unary::Sqrt, square);
            Scale(over(b, if op == Unary::Asin { 1.0 } else { -1.0 }, root))
        }
        Unary::Floor | Unary::Ceil | Unary::Round | Unary::StopGradient => Zero,
        Unary::Not | Unary::TrailingZeros => unreachable!("{op:?} gives no float"),
    }
}

fn binary(b: &mut Builder, op: Binary, x: [Value; 2], y: Value, k: usize) -> Partial {
    use Partial::*;
    match (op, k) {
        (Binary::Add, _) | (Binary::Sub, 0) => Identity,
        (Binary::Sub, _) => Negate,
        (Binary::Mul, _) => Scale(x[1 - k]),
        (Binary::MulOrZero, _) => {
            refuse_zero_times_infinity(b, x);
            Steep(x[1 - k])
        }
        (Binary::Div, 0) => Scale(over(b, 1.0, x[1])),
        (Binary::Div, _) => {
            let (minus_y, reciprocal) = (b.unary(Unary::Neg, y), over(b, 1.0, x[1]));
            Scale(b.binary(Binary::Mul, minus_y, reciprocal))
        }
        (Binary::Min | Binary::Max, 0) => Gate(b.binary(Binary::Eq, y, x[0])),
        (Binary::Min | Binary::Max, _) => Gate(b.binary(Binary::Ne, y, x[0])),
        (Binary::Pow, 0) => {
            let lower = b.binary_with(Binary::Sub, x[1], 1);
            let power = b.binary(Binary::Pow, x[0], lower);
            Scale(b.binary(Binary::MulOrZero, power, x[1]))
        }
        (Binary::Pow, _) => {
            let log = b.unary(Unary::Log, x[0]);
            Scale(b.binary(Binary::MulOrZero, y, log))
        }
        (Binary::Atan2, _) => {
            let square = b.binary(Binary::Mul, x[0], x[0]);
            let radius_squared = b.fma(x[1], x[1], square);
            let inverse = over(b, if k == 0 { 1.0 } else { -1.0 }, radius_squared);
            Scale(b.binary(Binary::Mul, x[1 - k], inverse))
        }
        _ => unreachable!("{op:?} gives no float"),
    }
}

/// A first derivative may take `0 * ∞` for zero, but the limit that this hides is part of the
/// second: the squared norm of a zero vector would get a Hessian of zero.
fn refuse_zero_times_infinity(b: &mut Builder, x: [Value; 2]) {
    let product = b.binary(Binary::Mul, x[0], x[1]);
    let mut is_determinate = b.binary(Binary::Eq, product, product);
    for factor in x {
        let is_nan = b.binary(Binary::Ne, factor, factor);
        is_determinate = b.binary(Binary::Or, is_determinate, is_nan);
    }
    let reason = "the slope here is infinite, as that of a root or a norm at zero is, so a second \
                  derivative cannot be found; use `norm_squared`, skip the point with `when`, or \
                  add a small constant under the root";
    b.assert(is_determinate, Failure::Singular(reason), &[]);
}

fn over(b: &mut Builder, numerator: f64, denominator: Value) -> Value {
    let numerator = b.number(numerator, denominator);
    b.binary(Binary::Div, numerator, denominator)
}

fn one_minus_square(b: &mut Builder, x: Value) -> Value {
    let (minus_x, one) = (b.unary(Unary::Neg, x), b.number(1.0, x));
    b.fma(minus_x, x, one)
}
