//! What a run has found, in words.

use std::io::{Write, stderr};

use ndarray::ArrayD;

use super::Parameter;
use super::arrays::Arrays;

/// A parameter with more entries is too long to print.
const MAX_PRINTED: usize = 6;

/// Prints a line on standard error.
///
/// Unlike `eprintln!`, it does not panic when the terminal has gone: the run must still be saved.
pub fn note(message: &str) {
    writeln!(stderr(), "{message}").ok();
}

/// A number with at least four significant digits.
pub fn figure(value: f64) -> String {
    if value == 0.0 || (0.1..1e6).contains(&value.abs()) {
        format!("{value:.4}")
    } else {
        format!("{value:.3e}")
    }
}

/// A line about a parameter that is short, or whose truth is known.
pub fn finding(
    parameter: &Parameter<f32>,
    start: Option<&Arrays>,
    best: &Arrays,
) -> Option<String> {
    if !parameter.is_reported {
        return None;
    }
    let physical = |value: f64| if parameter.logarithm_of.is_some() { value.exp() } else { value };
    let values = |all: &Arrays| all[&parameter.name].mapv(|value| physical(value.into()));
    let (start, found) = (start.map(values), values(best));
    let truth = parameter.truth.as_ref().map(|truth| truth.mapv(physical));
    let name = parameter.logarithm_of.as_ref().unwrap_or(&parameter.name);

    let error = |values: &ArrayD<f64>, truth: &ArrayD<f64>| {
        format!("{:.3}%", 100.0 * ((values - truth).pow2().sum() / truth.pow2().sum()).sqrt())
    };
    let list = |values: &ArrayD<f64>| {
        let figures = values.iter().map(|&value| figure(value)).collect::<Vec<_>>().join(", ");
        if values.len() == 1 { figures } else { format!("[{figures}]") }
    };
    let is_at_bound = best[&parameter.name].iter().any(|&value| {
        [parameter.bounds.start(), parameter.bounds.end()].iter().any(|&&end| value == end as f32)
    });
    let bound = if is_at_bound { " (at a bound)" } else { "" };
    Some(match (found.len() <= MAX_PRINTED, truth) {
        (false, None) => return None,
        (true, None) => format!("Found {name} = {}{bound}", list(&found)),
        (true, Some(truth)) => format!(
            "Found {name} = {}{bound}; the truth is {}, so the error is {}",
            list(&found),
            list(&truth),
            error(&found, &truth)
        ),
        (false, Some(truth)) => {
            let before =
                start.map(|start| format!(", from {} at the start", error(&start, &truth)));
            let (after, before) = (error(&found, &truth), before.unwrap_or_default());
            format!("Found {name}; against the truth the error is {after}{before}")
        }
    })
}
