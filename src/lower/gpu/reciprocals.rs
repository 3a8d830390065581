//! Divides by a constant with its reciprocal and one step of Newton's method. That rounds correctly unless the
//! step's residual underflows. A GPU's own division takes twice the instructions, and for a dividend of zero, of
//! which the field of a wave is full, it calls a subroutine.
//!
//! ```text
//! q = x / 12   =>   rough = x * (1 / 12)
//!                   q = fma(fma(rough, -12, x), 1 / 12, rough), or `rough` if that is a NaN
//! ```

use rustc_hash::FxHashMap;

use super::capabilities::Capabilities;
use crate::ir::{Binary, Op, Task, Values, rewrite};

/// The sizes of the divisors for which the residual underflows only near the end of the range.
const MODEST: std::ops::Range<f64> = 1e-9..1e9;

pub fn multiply_by_reciprocals(task: &mut Task, device: &Capabilities) {
    let mut divisors = FxHashMap::default();
    rewrite(task, |b, stmt| match (&stmt.op, &stmt.operands[..]) {
        (&Op::Const(constant), _) if constant.ty.is_float() => {
            let is_exact = device.floats(constant.ty).rounding.fma
                && MODEST.contains(&constant.to_f64().abs());
            divisors.extend(is_exact.then(|| (stmt.result(), constant.to_f64())));
            b.push(stmt)
        }
        (Op::Binary(Binary::Div), &[x, y]) if divisors.contains_key(&y) => {
            let [reciprocal, negated] = [1.0 / divisors[&y], -divisors[&y]].map(|c| b.number(c, x));
            let rough = b.binary(Binary::Mul, x, reciprocal);
            let residual = b.fma(rough, negated, x);
            let better = b.fma(residual, reciprocal, rough);
            let is_number = b.binary(Binary::Eq, better, better);
            Values::from_slice(&[b.select(is_number, better, rough)])
        }
        _ => b.push(stmt),
    });
}
