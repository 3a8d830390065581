//! The stage that runs once for each number of seeds that a sweep takes at once.

use super::pipeline::{Stage, run_passes};
use crate::ir::{Refusal, Task};

/// A task of a sweep for `width` seeds, if there can be one.
pub fn batched(mut task: Task, width: usize) -> Result<Option<Task>, Refusal> {
    let mut is_batched = false;
    run_passes(&mut task, Stage::Batch { width, is_batched: &mut is_batched })?;
    Ok(is_batched.then_some(task))
}
