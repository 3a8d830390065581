//! The programs that a step has on the device for its derivatives.

use std::{rc::Rc, sync::Arc};

use crate::{
    engine::{Operand, Program},
    fields::{Lease, StorageId, StorageKey},
    ir::{Layout, Op, Task},
};

/// Keeping a smaller storage costs less than another launch.
const LEAST_RECOMPUTED_BYTES: usize = 1 << 20;
const MOST_RECOMPUTED_STATEMENTS: usize = 100;

pub struct SweepPrograms {
    pub forward: Program,
    pub backward: Option<Program>,
    /// The output that later adjoints recompute, in place of keeping it.
    pub recomputed: Option<StorageKey>,
    pub log: Option<LoadLog>,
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

/// Where the forward program keeps what the backward one cannot load again.
pub struct LoadLog {
    pub storage: StorageId,
    pub layout: Arc<Layout>,
    /// Where it says how large the log should have been.
    pub demand: Option<(StorageId, Arc<Layout>)>,
}

pub struct AnalysisProgram {
    pub program: Program,
    /// The number of the argument that a question goes in.
    pub question: usize,
    pub verdict: StorageKey,
    pub(super) _leases: Vec<Lease>,
}

impl LoadLog {
    pub fn owns(&self, storage: StorageId) -> bool {
        storage == self.storage
            || self.demand.as_ref().is_some_and(|(demand, _)| storage == *demand)
    }
}

impl SweepPrograms {
    pub fn is_log(&self, storage: StorageId) -> bool {
        self.log.as_ref().is_some_and(|log| log.storage == storage)
    }
}

pub(super) fn is_cheap(task: &Task) -> bool {
    task.body.size() <= MOST_RECOMPUTED_STATEMENTS && !task.body.any(|stmt| stmt.op == Op::Loop)
}

/// The storage that `forward` fills, if it is worth recomputing from what `backward` keeps.
pub(super) fn recomputable_output(forward: &Program, backward: &Program) -> Option<StorageKey> {
    let (outputs, inputs): (Vec<_>, Vec<_>) =
        forward.operands.iter().partition(|operand| operand.footprint.writes);
    let is_kept = |input: &&Operand| {
        !input.is_replaced && backward.operands.iter().any(|kept| kept.key == input.key)
    };
    match outputs[..] {
        [output] if output.footprint.replaces && output.bytes >= LEAST_RECOMPUTED_BYTES => {
            inputs.iter().all(is_kept).then_some(output.key)
        }
        _ => None,
    }
}
