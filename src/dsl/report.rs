//! Printing and asserting in kernels.

use super::{
    Aggregate, Expr,
    aggregate::terms,
    recorder::{Recorder, Term, recorder},
};
use crate::ir::{Failure, Op};

/// Prints a line, in which each `{}` stands for one of `values`: `()`, one value, or a tuple.
///
/// Lines appear when the queue of launches is run, and not again when a tape replays them.
#[track_caller]
pub fn print<A: Aggregate>(text: &str, values: A) {
    print_terms(text, &A::patterns(), &terms(values));
}

#[track_caller]
pub(super) fn print_terms(text: &str, patterns: &[String], values: &[Term]) {
    recorder(|recorder| {
        recorder.permit_effect();
        let (text, values) = (expand(recorder, text, patterns), recorder.values(values));
        recorder.builder.effect(Op::Print(text.into()), &values);
    });
}

/// Ends the launch with an error unless the condition holds. The message is as for [`print()`].
#[track_caller]
pub fn assert<A: Aggregate>(condition: Expr<bool>, message: &str, values: A) {
    assert_terms(condition, message, &A::patterns(), &terms(values));
}

#[track_caller]
pub(super) fn assert_terms(
    condition: Expr<bool>,
    message: &str,
    patterns: &[String],
    values: &[Term],
) {
    recorder(|recorder| {
        let (message, values) = (expand(recorder, message, patterns), recorder.values(values));
        let condition = recorder.value(condition.term);
        recorder.builder.assert(condition, Failure::Message(message), &values);
    });
}

/// Gives the text one `{}` for each scalar.
fn expand(recorder: &mut Recorder, text: &str, patterns: &[String]) -> String {
    let gaps = text.matches("{}").count();
    if gaps != patterns.len() {
        recorder.refuse(format!("the text has {gaps} `{{}}`, for {} values", patterns.len()));
    }
    let fillings = patterns.iter().map(String::as_str).chain([""]);
    text.split("{}").zip(fillings).flat_map(|(piece, filling)| [piece, filling]).collect()
}
