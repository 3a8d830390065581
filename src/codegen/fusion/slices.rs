//! Fusion takes different buffers to be different memory. That fails where an allocation goes back to the pool
//! in the middle of a batch, and is then cut into other slices.

use rustc_hash::FxHashMap;

use super::summary::LoadedTasks;
use crate::{
    analysis::gcd,
    codegen::{Batch, BufferId, Command},
};

/// Whether any two buffers that the commands use are sure to be the same, or else to share no byte.
pub fn are_disjoint(batch: &Batch, tasks: &LoadedTasks) -> bool {
    let is_sliced = |command: &Command| match *command {
        Command::Copy { from, to, .. } => from.0.offset > 0 || to.0.offset > 0,
        Command::Clear { buffer, .. } => buffer.offset > 0,
        _ => false,
    };
    if batch.buffers.iter().all(|buffer| buffer.offset == 0)
        && !batch.commands.iter().any(is_sliced)
    {
        return true;
    }
    // By allocation: a number that divides the offset of each slice, and the most bytes that are used of one.
    let mut all = FxHashMap::<usize, (usize, usize)>::default();
    let mut note = |buffer: BufferId, bytes: usize| {
        let (pitch, longest) = all.entry(buffer.allocation).or_default();
        if !buffer.offset.is_multiple_of(*pitch) {
            *pitch = gcd(*pitch as i128, buffer.offset as i128) as usize;
        }
        *longest = bytes.max(*longest);
    };
    for command in &batch.commands {
        match *command {
            Command::Launch(ref launch) => {
                let slots = tasks.get(launch.program).task.slots.iter();
                let buffers = batch.buffers[launch.buffers.clone()].iter().zip(slots);
                buffers.for_each(|(&buffer, slot)| note(buffer, slot.layout.bytes()));
            }
            Command::Copy { from, to, bytes } => {
                [from, to].into_iter().for_each(|(buffer, start)| note(buffer, start + bytes));
            }
            Command::Clear { buffer, bytes } => note(buffer, bytes),
            // No fused launch spans an upload.
            Command::Upload { .. } => {}
        }
    }
    all.into_values().all(|(pitch, longest)| pitch == 0 || longest <= pitch)
}
