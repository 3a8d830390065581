//! Derivatives inside kernels, and the user's say in how a function is differentiated.

use super::{
    Aggregate, Expr, Real,
    aggregate::{assemble, terms},
    recorder::{Recorder, RegionKind, Term, apply, locate, recorder},
};
use crate::ir::{Block, Failure, Op, Unary, Value, Values};

/// The same value, which every derivative treats as a constant.
#[track_caller]
pub fn stop_gradient<A: Aggregate>(value: A) -> A {
    locate();
    let scalars = terms(value);
    assemble(|k, ty| match ty.is_float() {
        true => apply(Op::Unary(Unary::StopGradient), &[scalars[k]], ty),
        false => scalars[k],
    })
}

/// The gradient of `energy` at `input`, computed in the kernel: a force or a stress from its
/// potential. The result can itself be differentiated.
///
/// `energy` may branch, loop and read fields; all but its argument is held fixed.
///
/// ```
/// # use costate::prelude::*;
/// fn gravity(offset: Vec3) -> Vec3 {
///     -gradient(offset, |offset| -1.0 / offset.norm())
/// }
/// ```
#[track_caller]
pub fn gradient<A: Aggregate, T: Real>(input: A, energy: impl Fn(A) -> Expr<T>) -> A {
    let results = gradient_of_terms(&terms(input), |input| energy(assemble(|k, _| input[k])).term);
    assemble(|k, _| results[k])
}

#[track_caller]
pub(super) fn gradient_of_terms(input: &[Term], energy: impl FnOnce(&[Term]) -> Term) -> Vec<Term> {
    let inputs = recorder(|recorder| floats(recorder, input));
    let block = function_of(&inputs, |input| vec![energy(input)]);
    recorder(|recorder| {
        require_floats(recorder, &block.yields);
        let results = recorder.builder.fresh_like(&inputs);
        let results = recorder.builder.nest(Op::Gradient, &inputs, vec![block], results);
        recorder.terms(&results)
    })
}

/// `value(input)`, differentiated by a rule in place of its operations.
///
/// `tangent(input, output, d_input)` gives the change of the output, and must be linear in
/// `d_input`; the kernel is refused otherwise. Reverse mode transposes it and second derivatives
/// differentiate it, so one rule serves all three. `value` may depend on the parameters through
/// `input` only; a derivative is refused otherwise.
///
/// ```
/// # use costate::prelude::*;
/// /// Rounds, and lets the gradient pass straight through.
/// fn quantise(x: Expr<f32>) -> Expr<f32> {
///     custom_rule(x, |x| x.round(), |_x, _rounded, dx| dx)
/// }
/// ```
#[track_caller]
pub fn custom_rule<A: Aggregate, B: Aggregate>(
    input: A,
    value: impl Fn(A) -> B,
    tangent: impl Fn(A, B, A) -> B,
) -> B {
    let output = value(stop_gradient(input));
    let results = rule_of_terms(&terms(input), &terms(output), |output, d_input| {
        terms(tangent(input, assemble(|k, _| output[k]), assemble(|k, _| d_input[k])))
    });
    assemble(|k, _| results[k])
}

/// Gives `output` the derivative `tangent(output, d_input)`.
#[track_caller]
pub(super) fn rule_of_terms(
    input: &[Term],
    output: &[Term],
    tangent: impl FnOnce(&[Term], &[Term]) -> Vec<Term>,
) -> Vec<Term> {
    let (inputs, values, output, results) = recorder(|recorder| {
        let (inputs, values) = (floats(recorder, input), floats(recorder, output));
        let results = recorder.builder.fresh_like(&values);
        (inputs, values, recorder.terms(&results), results)
    });
    let rule = function_of(&inputs, |d_input| tangent(&output, d_input));
    recorder(|recorder| {
        let ty = |&value| recorder.builder.ty(value);
        if !rule.yields.iter().map(ty).eq(values.iter().map(ty)) {
            recorder.refuse("the tangent of a rule must have the types of its output");
        }
        recorder.builder.nest(Op::Custom, &[&values[..], &inputs].concat(), vec![rule], results);
    });
    output
}

/// In the tangent of a [`custom_rule`]: makes the derivative an error, which gives `reason`,
/// wherever the condition does not hold.
#[track_caller]
pub fn refuse_derivative_unless(condition: Expr<bool>, reason: &'static str) {
    recorder(|recorder| {
        let condition = recorder.value(condition.term);
        recorder.builder.assert(condition, Failure::Singular(reason), &[]);
    });
}

fn floats(recorder: &mut Recorder, terms: &[Term]) -> Values {
    let values = recorder.values(terms);
    require_floats(recorder, &values);
    values
}

fn require_floats(recorder: &mut Recorder, values: &[Value]) {
    if !values.iter().all(|&value| recorder.builder.ty(value).is_float()) {
        recorder.refuse("only floats have derivatives; let the closure capture other values");
    }
}

/// Records `function` as a block whose parameters have the types of `inputs`.
#[track_caller]
pub(super) fn function_of(inputs: &[Value], function: impl FnOnce(&[Term]) -> Vec<Term>) -> Block {
    let (argument, params) = recorder(|recorder| {
        recorder.builder.open();
        recorder.enter(RegionKind::Pure);
        let params = recorder.builder.fresh_like(inputs);
        (recorder.terms(&params), params)
    });
    let result = function(&argument);
    recorder(|recorder| {
        let yields = recorder.values(&result);
        recorder.leave();
        recorder.builder.close(params, yields)
    })
}
