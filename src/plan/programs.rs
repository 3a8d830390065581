//! The programs that a step has on the device for its derivatives.

use std::{rc::Rc, sync::Arc};

use crate::{
    engine::{Operand, Program},
    fields::{Lease, StorageId, StorageKey},
    ir::{Layout, Op, Task},
};

/// Keeping a smaller storage costs less than another launch.
pub(super) const LEAST_RECOMPUTED_BYTES: usize = 1 << 20;
const MOST_RECOMPUTED_STATEMENTS: usize = 100;

pub struct SweepPrograms {
    pub forward: Program,
    pub backward: Option<Program>,
    /// The output that later adjoints recompute, in place of keeping it.
    pub recomputed: Option<StorageKey>,
    /// The storages in which the forward program leaves values for the backward one. Each launch has its own.
    pub logs: Vec<StorageId>,
    pub growing_log: Option<GrowingLog>,
}

/// What a step has for a sweep of many derivatives at once.
#[derive(Clone)]
pub enum Batched {
    /// It writes the derivatives alone.
    Program(Rc<Program>),
    /// The step touches no derivative.
    Unneeded,
    Impossible,
}

/// A log whose size depends on the data.
pub struct GrowingLog {
    pub layout: Arc<Layout>,
    /// Where the forward program says how large it should have been.
    pub demand: (StorageId, Arc<Layout>),
}

pub struct AnalysisProgram {
    pub program: Program,
    /// The number of the argument that a question goes in.
    pub question: usize,
    pub verdict: StorageKey,
    pub(super) _leases: Vec<Lease>,
}

impl SweepPrograms {
    pub fn is_log(&self, storage: StorageId) -> bool {
        self.logs.contains(&storage)
    }
}

pub(super) fn is_cheap(task: &Task) -> bool {
    task.body.size() <= MOST_RECOMPUTED_STATEMENTS && !task.body.any(|stmt| stmt.op == Op::Loop)
}

/// The storage that `forward` fills, if it is worth recomputing from what `backward` keeps.
pub(super) fn recomputable_output(forward: &Program, backward: &Program) -> Option<StorageKey> {
    let (outputs, inputs): (Vec<_>, Vec<_>) =
        forward.operands.iter().partition(|operand| operand.footprint.writes);
    let is_kept = |input: &&Operand| backward.operands.iter().any(|kept| kept.key == input.key);
    // An input that it replaces, as when a clear has been fused with it, is written again and dropped.
    let is_input = |output: &&Operand| inputs.iter().any(|input| input.key == output.key);
    let fills_all = outputs.iter().all(|output| output.footprint.replaces);
    match Vec::from_iter(outputs.into_iter().filter(|output| !is_input(output)))[..] {
        [output] if fills_all && output.bytes >= LEAST_RECOMPUTED_BYTES => {
            inputs.iter().all(is_kept).then_some(output.key)
        }
        _ => None,
    }
}
