//! The constructs of a kernel that take several values, for lists of any length and any types.

use super::{DynExpr, ScalarType};
use crate::{
    dsl::{
        Expr, Real,
        call::call_of_terms,
        derivative::{gradient_of_terms, rule_of_terms},
        recorder::{Recorder, RegionId, RegionKind, Term, apply, recorder},
        report::{assert_terms, print_terms},
    },
    ir::{Op, Unary, Value, Values},
};

fn terms(values: &[DynExpr]) -> Vec<Term> {
    values.iter().map(|value| value.term).collect()
}

/// The terms must have the types of `like`.
fn typed_like(like: &[DynExpr], terms: &[Term]) -> Vec<DynExpr> {
    like.iter().zip(terms).map(|(like, &term)| DynExpr { term, ty: like.ty }).collect()
}

/// Records two arms, as [`if_else`](crate::if_else) does. Only then does `join` choose the values that leave
/// them: pairs of one type, with a value of each arm. An arm that breaks or continues a loop is refused.
#[track_caller]
pub fn branch(
    condition: Expr<bool>,
    then: impl FnOnce(),
    otherwise: impl FnOnce(),
    join: impl FnOnce() -> Vec<[DynExpr; 2]>,
) -> Vec<DynExpr> {
    let (condition, line) = recorder(|r| (r.value(condition.term), r.builder.source));
    let open = || {
        recorder(|recorder| {
            recorder.builder.open();
            recorder.enter(RegionKind::Branch);
        })
    };
    let close = || {
        recorder(|recorder| {
            let region = recorder.region();
            if recorder.leave() {
                recorder.refuse("an arm of `branch` cannot leave a loop; use `when`");
            }
            (region, recorder.builder.close(Values::new(), Values::new()))
        })
    };
    let (_, _, mut then) = (open(), then(), close());
    let (_, _, mut otherwise) = (open(), otherwise(), close());
    let pairs = join();
    recorder(|recorder| {
        recorder.builder.source = line;
        for [a, b] in &pairs {
            if a.ty != b.ty {
                recorder.refuse(format!("one arm gives {}, and the other {}", a.ty, b.ty));
            }
            then.1.yields.push(leaving(recorder, then.0, a.term));
            otherwise.1.yields.push(leaving(recorder, otherwise.0, b.term));
        }
        let results = recorder.builder.branch(condition, then.1, otherwise.1);
        let result =
            |(value, [a, _]): (Value, [DynExpr; 2])| DynExpr { term: recorder.term(value), ..a };
        results.into_iter().zip(pairs).map(result).collect()
    })
}

/// The value of a term at the end of an arm that has been closed.
fn leaving(recorder: &mut Recorder, arm: RegionId, term: Term) -> Value {
    match term {
        Term::Value { value, region } if region == arm => value,
        _ => recorder.value(term),
    }
}

/// As [`call`](crate::call).
#[track_caller]
pub fn call(input: &[DynExpr], function: impl FnOnce(&[DynExpr]) -> Vec<DynExpr>) -> Vec<DynExpr> {
    let mut output = Vec::new();
    let results = call_of_terms(&terms(input), |parameters| {
        output = function(&typed_like(input, parameters));
        terms(&output)
    });
    typed_like(&output, &results)
}

/// As [`gradient`](crate::gradient).
#[track_caller]
pub fn gradient(input: &[DynExpr], energy: impl FnOnce(&[DynExpr]) -> DynExpr) -> Vec<DynExpr> {
    let energy = |parameters: &[Term]| energy(&typed_like(input, parameters)).term;
    typed_like(input, &gradient_of_terms(&terms(input), energy))
}

/// As [`custom_rule`](crate::custom_rule). `tangent` takes the output and the change of the input.
#[track_caller]
pub fn custom_rule(
    input: &[DynExpr],
    value: impl FnOnce(&[DynExpr]) -> Vec<DynExpr>,
    tangent: impl FnOnce(&[DynExpr], &[DynExpr]) -> Vec<DynExpr>,
) -> Vec<DynExpr> {
    let held = |&DynExpr { term, ty }: &DynExpr| match ty.is_float() {
        true => DynExpr { term: apply(Op::Unary(Unary::StopGradient), &[term], ty.ir()), ty },
        false => DynExpr { term, ty },
    };
    let output = value(&Vec::from_iter(input.iter().map(held)));
    let results = rule_of_terms(&terms(input), &terms(&output), |results, changes| {
        terms(&tangent(&typed_like(&output, results), &typed_like(input, changes)))
    });
    typed_like(&output, &results)
}

/// As [`Vector::norm`](crate::Vector::norm).
#[track_caller]
pub fn norm<T: Real>(entries: &[Expr<T>]) -> Expr<T> {
    let terms = Vec::from_iter(entries.iter().map(|entry| entry.term));
    Expr::new(apply(Op::Norm, &terms, ScalarType::of::<T>().ir()))
}

/// As [`print`](crate::print()), with a `{}` for each scalar.
#[track_caller]
pub fn print(text: &str, values: &[DynExpr]) {
    print_terms(text, &vec!["{}".into(); values.len()], &terms(values));
}

/// As [`assert`](crate::assert()), with a `{}` for each scalar.
#[track_caller]
pub fn assert(condition: Expr<bool>, message: &str, values: &[DynExpr]) {
    assert_terms(condition, message, &vec!["{}".into(); values.len()], &terms(values));
}
