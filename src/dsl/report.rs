//! Printing and asserting in kernels.

use super::{
    Aggregate, Expr,
    aggregate::terms,
    recorder::{Recorder, recorder},
};
use crate::ir::{Failure, Op};

/// Prints a line, in which each `{}` stands for one of `values`: `()`, one value, or a tuple.
///
/// Lines appear when the queue of launches is run, and not again when a tape replays them.
#[track_caller]
pub fn print<A: Aggregate>(text: &str, values: A) {
    recorder(|recorder| {
        recorder.permit_effect();
        let (text, values) = (expand::<A>(recorder, text), recorder.values(&terms(values)));
        recorder.builder.effect(Op::Print(text.into()), &values);
    });
}

/// Ends the launch with an error unless the condition holds. The message is as for [`print()`].
#[track_caller]
pub fn assert<A: Aggregate>(condition: Expr<bool>, message: &str, values: A) {
    recorder(|recorder| {
        let (message, values) = (expand::<A>(recorder, message), recorder.values(&terms(values)));
        let condition = recorder.value(condition.term);
        recorder.builder.assert(condition, Failure::Message(message), &values);
    });
}

/// Gives the text one `{}` for each scalar.
fn expand<A: Aggregate>(recorder: &mut Recorder, text: &str) -> String {
    let (patterns, gaps) = (A::patterns(), text.matches("{}").count());
    if gaps != patterns.len() {
        recorder.refuse(format!("the text has {gaps} `{{}}`, for {} values", patterns.len()));
    }
    let fillings = patterns.iter().map(String::as_str).chain([""]);
    text.split("{}").zip(fillings).flat_map(|(piece, filling)| [piece, filling]).collect()
}
