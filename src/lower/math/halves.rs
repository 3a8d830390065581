//! Converts 16-bit floats by integer arithmetic, for a device that has no instruction for it. No
//! subnormal `f32` is used, since a device may take that for zero.
//!
//! ```text
//! y = fromhalf x   =>   y = ((x & 0x7fff) << 13) + the change of bias, with the sign of x,
//!                       unless x is subnormal or not finite
//! ```

use super::compact::drop_bits;
use crate::{
    ir::{Binary, Op, Task, Type, Unary, Values, rewrite},
    lower::formula::{Formulas, Num},
};

const INFINITY: i64 = 0x7f80_0000;
const MAGNITUDE: i64 = 0x7fff_ffff;
/// The bias of the exponent of an `f32` less that of a half, in its place in the former.
const REBIAS: i64 = (127 - 15) << 23;
const HALF_INFINITY: i64 = 0x7c00;
const HALF_SIGN: i64 = 0x8000;
const LEAST_NORMAL_HALF: f64 = 1.0 / (1 << 14) as f64;

pub fn expand_halves(task: &mut Task) {
    rewrite(task, |builder, stmt| {
        let Op::Unary(op @ (Unary::FromHalf | Unary::ToHalf)) = stmt.op else {
            return builder.push(stmt);
        };
        let formulas = Formulas::new(builder, Type::F32);
        let bits = formulas.num(stmt.operands[0]);
        let result = if op == Unary::ToHalf { to_half(bits) } else { from_half(bits) };
        Values::from_slice(&[result.value])
    });
}

fn to_half(bits: Num<'_>) -> Num<'_> {
    let size = bits & MAGNITUDE;
    let normal = drop_bits(size - REBIAS, 13).binary(Binary::Min, HALF_INFINITY);
    // The last place of a float near one half is that of a subnormal half.
    let subnormal = (size.as_float() + 0.5).bits() - i64::from(0.5f32.to_bits());
    let finite = size.as_float().lt(LEAST_NORMAL_HALF).select(subnormal, normal);
    size.gt(INFINITY).select(0x7e00, finite) | ((bits >> 16) & HALF_SIGN)
}

fn from_half(code: Num<'_>) -> Num<'_> {
    let size = code & (HALF_SIGN - 1);
    let normal = size.lt(HALF_INFINITY).select((size << 13) + REBIAS, (size << 13) | INFINITY);
    let subnormal = (size.cast(Type::F32) * (LEAST_NORMAL_HALF / 1024.0)).bits();
    size.lt(1024).select(subnormal, normal) | ((code & HALF_SIGN) << 16)
}
