//! Compensated sums, for the derivatives that a long loop inside a kernel adds up in `f32`.
//!
//! ```text
//! sum = sum + term     becomes     y = term - lost
//!                                  next = sum + y
//!                                  lost = (next - sum) - y
//!                                  sum = next
//! ```
//!
//! This is Kahan's method, whose error does not grow with the number of terms. No pass and no back
//! end reassociates floats, so nothing folds the correction away.

use rustc_hash::FxHashSet;

use crate::{
    analysis::SHORT_SUM,
    ir::{Binary, Block, Builder, Op, Value},
};

/// The limits in `code` that make a loop too short to need compensation.
pub fn short_limits(code: &Block) -> FxHashSet<Value> {
    let mut limits = FxHashSet::default();
    code.walk(&mut |stmt| match stmt.op {
        Op::Const(limit) if limit.to_i64() <= SHORT_SUM as i64 => _ = limits.insert(stmt.result()),
        _ => {}
    });
    limits
}

/// Adds `term` to a sum and what it has lost so far, and gives the new pair.
pub fn add_compensated(b: &mut Builder, [sum, lost]: [Value; 2], term: Value) -> [Value; 2] {
    let corrected = b.binary(Binary::Sub, term, lost);
    let next = b.binary(Binary::Add, sum, corrected);
    let gained = b.binary(Binary::Sub, next, sum);
    [next, b.binary(Binary::Sub, gained, corrected)]
}
