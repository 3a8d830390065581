//! Estimates the instructions that one iteration of a task takes.

use super::range::Ranges;
use crate::ir::{Block, Op, Stmt, Task};

/// What the estimate assumes of a device. Any other operation counts as one instruction.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Weights {
    /// The instructions that a load or a write counts as.
    pub access: u64,
    /// The passes that a loop of unknown length is taken to make.
    pub unknown_passes: u64,
}

pub fn cost_of(task: &Task, weights: Weights) -> u64 {
    cost_with(task, weights, &|_| 0)
}

/// The same where some accesses cost more than others, by what `surcharge` gives.
pub fn cost_with(task: &Task, weights: Weights, surcharge: &dyn Fn(&Stmt) -> u64) -> u64 {
    cost_of_block(&task.body, &Ranges::of(task), weights, surcharge)
}

/// The most passes of a loop, if its limit is a constant.
pub fn known_passes(stmt: &Stmt, ranges: &Ranges) -> Option<u64> {
    let limit = ranges.get(stmt.operands[0]).single().filter(|&limit| limit < i32::MAX.into());
    limit.map(|limit| limit.max(0) as u64)
}

fn cost_of_block(
    block: &Block,
    ranges: &Ranges,
    weights: Weights,
    surcharge: &dyn Fn(&Stmt) -> u64,
) -> u64 {
    let cost = |stmt: &Stmt| {
        let nested =
            stmt.blocks.iter().map(|nested| cost_of_block(nested, ranges, weights, surcharge));
        let once = nested.fold(1, u64::saturating_add);
        match stmt.op {
            Op::Const(_) | Op::Argument(_) => 0,
            Op::Call(ref callee) => callee.memoised(weights, |_| cost_of(callee, weights)),
            Op::Loop => {
                once.saturating_mul(known_passes(stmt, ranges).unwrap_or(weights.unknown_passes))
            }
            _ if stmt.op.access().is_some() => weights.access + surcharge(stmt),
            _ => once,
        }
    };
    block.stmts.iter().map(cost).fold(0, u64::saturating_add)
}
