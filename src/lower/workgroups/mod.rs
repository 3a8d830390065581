//! Lowers the operations of workgroups, as far as that is the same on all devices. `gpu::shared` takes them
//! further for a device that has workgroups itself; on any other, `phases` removes them.

mod exchanges;
mod phases;
mod races;

pub use self::{
    exchanges::{expand_exchanges, shuffle_through_arrays},
    phases::run_in_phases,
    races::check_shared_races,
};
use crate::ir::{Scratch, Task};

/// Gives new shared arrays, whose numbers no array of the task has.
fn new_arrays(task: &Task) -> impl FnMut(u32) -> Scratch + use<> {
    let mut next = task.body.array_ids();
    move |len| {
        next += 1;
        Scratch { id: next - 1, len, is_shared: true }
    }
}
