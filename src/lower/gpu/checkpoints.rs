//! Places the arrays in which an adjoint keeps the checkpoints of its loops.
//!
//! A driver reserves a kernel's local memory for every thread that the card could hold, however few
//! the launch has. So checkpoints beyond a small size go to a workspace: one buffer that all launches
//! share, and whose size limits how many threads take turns at the iterations.
//!
//! The threads' arrays are interleaved, so that adjacent threads touch adjacent bytes. Of `threads`
//! threads, number `t` finds element `k` of an array at `(offset + k * size) * threads + t * size`.
//!
//! ```text
//! stash a[k], x   =>   stash a[min(k, len - 1)], x                                 in private memory
//!                 or   write workspace[min(k, len - 1) * threads + thread], x
//! ```

use rustc_hash::FxHashMap;

use super::{
    location::{as_stored, stored_type},
    subgroup::input,
};
use crate::{
    ir::{Binary, GpuOp, Input, Op, Space, Task, Type, Values, rewrite},
    lower::formula::Formulas,
    opt::inline_calls,
};

/// A workspace is no larger than this, or than a share of the device's memory if that is more.
const LEAST_LIMIT: usize = 128 << 20;
const SHARE_OF_DEVICE: usize = 64;

/// Where the arrays of one thread lie in the workspace.
pub struct CheckpointLayout {
    /// By the id of an array.
    offsets: FxHashMap<u32, usize>,
    bytes_per_thread: usize,
}

impl CheckpointLayout {
    /// `None` if the task's checkpoints fit in `local_bytes` for each thread.
    pub fn of(task: &Task, local_bytes: usize) -> Option<Self> {
        let (mut offsets, mut bytes_per_thread) = (FxHashMap::default(), 0);
        task.body.walk(&mut |stmt| {
            let (array, element) = match stmt.op {
                Op::Stash(array) => (array, stmt.value()),
                Op::Recall(array) => (array, stmt.result()),
                _ => return,
            };
            offsets.entry(array.id).or_insert_with(|| {
                let offset = bytes_per_thread;
                bytes_per_thread +=
                    (array.len as usize * task.ty(element).size()).next_multiple_of(8);
                offset
            });
        });
        (bytes_per_thread > local_bytes).then_some(Self { offsets, bytes_per_thread })
    }

    pub fn bytes(&self, threads: usize) -> usize {
        self.bytes_per_thread * threads
    }

    /// How many groups of threads may run at once, on a device with this much memory.
    pub fn most_groups(&self, group_size: usize, device_bytes: usize) -> usize {
        (LEAST_LIMIT.max(device_bytes / SHARE_OF_DEVICE) / self.bytes(group_size)).max(1)
    }
}

/// Only a task has a workspace, so the functions whose checkpoints need one become part of it.
pub fn inline_large_checkpoints(task: &mut Task, local_bytes: usize) {
    let needs_workspace = |code: &Task| CheckpointLayout::of(code, local_bytes).is_some();
    inline_calls(task, |callee| {
        needs_workspace(callee) || callee.body.callees().iter().any(|inner| needs_workspace(inner))
    });
}

pub fn place_checkpoints(task: &mut Task, layout: Option<&CheckpointLayout>) {
    rewrite(task, |b, mut stmt| {
        let (Op::Stash(array) | Op::Recall(array)) = stmt.op else { return b.push(stmt) };
        let f = &Formulas::of_integers(b);
        // A thread that is not live may hold any position.
        let position = f.num(stmt.operands[0]).cast(Type::U32);
        let position = position.binary(Binary::Min, i64::from(array.len) - 1);
        let Some(layout) = layout else {
            stmt.operands[0] = position.cast(Type::I32).value;
            return f.build(|b| b.push(stmt));
        };
        let element = f.num(stmt.results.first().copied().unwrap_or(stmt.value()));
        let [thread, threads] = [Input::Thread, Input::Threads].map(|which| input(f, which));
        let offset = threads.cast(Type::I64) * layout.offsets[&array.id] as i64
            + (position * threads + thread).cast(Type::I64) * element.ty().size() as i64;
        if stmt.results.is_empty() {
            f.effect(GpuOp::Write(Space::Workspace.at(0)), &[offset, as_stored(element)]);
            return Values::new();
        }
        let read = GpuOp::Read(Space::Workspace.at(0));
        let value = f.emit(read, &[offset], stored_type(element.ty())).cast(element.ty());
        Values::from_slice(&[value.value])
    });
}
