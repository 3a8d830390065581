//! Functions that are not inlined.

use super::{
    Aggregate,
    aggregate::{assemble, terms},
    derivative::function_of,
    recorder::{Term, recorder},
};
use crate::ir::Op;

/// `function(input)`, as a call and not inlined. All calls that record the same code share one copy of it,
/// which is differentiated and compiled once. That keeps a long kernel quick to compile.
///
/// `function` may branch, loop, assert and call others, and may use the values around it. It may not use
/// fields, set variables from outside it, print, or draw random numbers. A Rust number that it captures is part
/// of its code, so pass those that differ between calls in `input`.
///
/// ```
/// # use costate::prelude::*;
/// /// The position and the heading at the end of a link.
/// fn link((position, heading, angle): (Vec2, Expr<f32>, Expr<f32>)) -> (Vec2, Expr<f32>) {
///     let heading = heading + angle;
///     (position + vector([heading.cos(), heading.sin()]), heading)
/// }
///
/// fn tip(angles: Field<f32>) -> Vec2 {
///     let step = |(position, heading), k| call((position, heading, angles.at(k)), link);
///     (0..100).fold((Vec2::zero(), Expr::zero()), step).0
/// }
/// ```
#[track_caller]
pub fn call<A: Aggregate, B: Aggregate>(input: A, function: impl Fn(A) -> B) -> B {
    let results = call_of_terms(&terms(input), |input| terms(function(assemble(|k, _| input[k]))));
    assemble(|k, _| results[k])
}

#[track_caller]
pub(super) fn call_of_terms(
    input: &[Term],
    function: impl FnOnce(&[Term]) -> Vec<Term>,
) -> Vec<Term> {
    let (arguments, line) = recorder(|recorder| (recorder.values(input), recorder.builder.source));
    let block = function_of(&arguments, function);
    recorder(|recorder| {
        let results = recorder.builder.fresh_like(&block.yields);
        recorder.builder.source = line;
        let results = recorder.builder.nest(Op::Outline, &arguments, vec![block], results);
        recorder.terms(&results)
    })
}
