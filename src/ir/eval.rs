//! The meaning of each arithmetic operation. The interpreter and constant folding both use it,
//! and the back ends are tested against it.

use super::{Binary, Constant, Op, Type, Unary};

/// The result, of type `ty`, of an operation on constants; `None` if it is no function of them.
pub fn evaluate(op: &Op, operands: &[Constant], ty: Type) -> Option<Constant> {
    Some(match (op, operands) {
        (&Op::Const(constant), []) => constant,
        (&Op::Unary(op), &[a]) => unary(op, a),
        (&Op::Binary(op), &[a, b]) => binary(op, a, b)?,
        (Op::Fma, &[a, b, c]) => {
            let [a, b, c] = [a, b, c].map(Constant::to_f64);
            let narrow = || (a as f32).mul_add(b as f32, c as f32).into();
            Constant::from_f64(ty, if ty == Type::F32 { narrow() } else { a.mul_add(b, c) })
        }
        (&Op::TripleProduct(multiply), &[a, b, c]) => {
            // Two factors on opposite sides of one have a product between them. If they are on the
            // same side, the first partial product lies between `c` and the result.
            let is_small = |x: Constant| x.to_f64().abs() < 2.0;
            let [second, last] = if is_small(a) == is_small(b) { [c, b] } else { [b, c] };
            binary(multiply, binary(multiply, a, second)?, last)?
        }
        (Op::Norm, entries) => {
            Constant::from_f64(ty, entries.iter().map(|x| x.to_f64()).fold(0.0, libm::hypot))
        }
        (Op::Select, &[condition, a, b]) => *if condition.is_true() { &a } else { &b },
        (Op::Cast, &[a]) if a.ty.is_float() => Constant::from_f64(ty, a.to_f64()),
        (Op::Cast, &[a]) => Constant::from_i64(ty, a.to_i64()),
        (Op::Bitcast, &[a]) => Constant { ty, bits: a.bits },
        (Op::Quantise(format), &[a]) => format.decode(format.encode(a), ty),
        _ => return None,
    })
}

// An `f32` operation is computed in `f64` and rounded, which is exact for the basic operations.

fn unary(op: Unary, a: Constant) -> Constant {
    let (x, n) = (a.to_f64(), a.to_i64());
    let float = |value| Constant::from_f64(a.ty, value);
    let integer = |value| Constant::from_i64(a.ty, value);
    match op {
        Unary::Neg if a.ty.is_float() => float(-x),
        Unary::Neg => integer(n.wrapping_neg()),
        Unary::Abs if a.ty.is_float() => float(x.abs()),
        Unary::Abs => integer(n.wrapping_abs()),
        Unary::Not if a.ty == Type::Bool => Constant::bool(!a.is_true()),
        Unary::Not => integer(!n),
        Unary::Floor => float(x.floor()),
        Unary::Ceil => float(x.ceil()),
        Unary::Round => float(x.round_ties_even()),
        Unary::Sqrt => float(x.sqrt()),
        Unary::Exp => float(x.exp()),
        Unary::Log => float(x.ln()),
        Unary::Sin => float(x.sin()),
        Unary::Cos => float(x.cos()),
        Unary::Tan => float(x.tan()),
        Unary::Asin => float(x.asin()),
        Unary::Acos => float(x.acos()),
        Unary::Tanh => float(x.tanh()),
        Unary::Log1p => float(x.ln_1p()),
        Unary::Expm1 => float(x.exp_m1()),
        Unary::Sinh => float(x.sinh()),
        Unary::Cosh => float(x.cosh()),
        // The standard library's inverse hyperbolic functions lose digits or overflow at the ends.
        Unary::Asinh => float(libm::asinh(x)),
        Unary::Acosh => float(if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
        Unary::Atanh => float(libm::atanh(x)),
        Unary::Erf => float(libm::erf(x)),
        Unary::Erfc => float(libm::erfc(x)),
        Unary::Cbrt => float(libm::cbrt(x)),
        Unary::Sigmoid => float(x.min(0.0).exp() / (1.0 + (-x.abs()).exp())),
        Unary::Softplus => float(x.max(0.0) + (-x.abs()).exp().ln_1p()),
        Unary::SechSquared => float(x.cosh().recip().powi(2)),
        Unary::TrailingZeros => integer(i64::from(n.trailing_zeros()).min(width(a.ty))),
        Unary::FromHalf => integer(half::f16::from_bits(n as u16).to_f32().to_bits().into()),
        Unary::ToHalf => integer(half::f16::from_f32(f32::from_bits(n as u32)).to_bits().into()),
        Unary::StopGradient | Unary::Opaque => a,
    }
}

/// `None` for an integer division by zero.
pub fn binary(op: Binary, a: Constant, b: Constant) -> Option<Constant> {
    if a.ty.is_float() {
        Some(float_binary(op.plain(), a.ty, a.to_f64(), b.to_f64()))
    } else {
        integer_binary(op.plain(), a.ty, a.to_i64(), b.to_i64())
    }
}

fn compare<T: PartialOrd>(op: Binary, a: T, b: T) -> Constant {
    Constant::bool(match op {
        Binary::Eq => a == b,
        Binary::Ne => a != b,
        Binary::Lt => a < b,
        Binary::Le => a <= b,
        _ => unreachable!("the verifier admits no {op:?} on this type"),
    })
}

fn float_binary(op: Binary, ty: Type, a: f64, b: f64) -> Constant {
    let value = match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::MulOrZero if a == 0.0 || b == 0.0 => 0.0,
        Binary::Mul | Binary::MulOrZero => a * b,
        Binary::Div => a / b,
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::Pow => a.powf(b),
        Binary::Atan2 => a.atan2(b),
        _ => return compare(op, a, b),
    };
    Constant::from_f64(ty, value)
}

fn integer_binary(op: Binary, ty: Type, a: i64, b: i64) -> Option<Constant> {
    let value = match op {
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div | Binary::Rem if b == 0 => return None,
        Binary::Div => a.wrapping_div(b),
        Binary::Rem => a.wrapping_rem(b),
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Shl => a << (b & (width(ty) - 1)),
        Binary::Shr => a >> (b & (width(ty) - 1)),
        _ => return Some(compare(op, a, b)),
    };
    Some(Constant::from_i64(ty, value))
}

fn width(ty: Type) -> i64 {
    8 * ty.size() as i64
}
