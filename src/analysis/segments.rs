//! Cuts a long block into *segments*, each of which a back end compiles as a function of its own.
//!
//! Scheduling and register allocation take quadratic time or worse in the length of a function, in LLVM and
//! in NVIDIA's assembler. With functions of a bounded length, a kernel compiles in linear time.

use std::ops::Range;

use crate::ir::{Block, Op, Stmt};

/// The weight above which a block is long. It is twice that of the adjoints of a 3D material point method.
pub const LONG_ON_CPU: usize = 8000;
/// A GPU pays more for the values that pass between segments, and its code has more statements.
pub const LONG_ON_GPU: usize = 24_000;
/// A segment has this fraction of the weight at which a block is long.
const SEGMENTS_AT_LIMIT: usize = 8;

/// Consecutive statements of a block.
pub struct BlockPart {
    pub positions: Range<usize>,
    pub is_segment: bool,
}

fn is_long(block: &Block, limit: usize) -> bool {
    weight_of_block(block) > limit
}

/// All the statements of the block, in order. One with a long block is in no segment, since that block has
/// segments of its own.
pub fn parts_of(block: &Block, limit: usize) -> Vec<BlockPart> {
    if !is_long(block, limit) {
        return vec![BlockPart { positions: 0..block.stmts.len(), is_segment: false }];
    }
    let (mut parts, mut weight) = (Vec::<BlockPart>::new(), 0);
    for (position, stmt) in block.stmts.iter().enumerate() {
        let is_segment = !stmt.blocks.iter().any(|nested| is_long(nested, limit));
        match parts.last_mut() {
            Some(last) if last.is_segment && is_segment && weight < limit / SEGMENTS_AT_LIMIT => {
                last.positions.end += 1;
            }
            _ => {
                parts.push(BlockPart { positions: position..position + 1, is_segment });
                weight = 0;
            }
        }
        weight += weight_of(stmt);
    }
    parts
}

/// Roughly, the time that a statement takes to compile, where an addition has the weight one.
fn weight_of(stmt: &Stmt) -> usize {
    let own = match stmt.op {
        Op::Const(_) | Op::Argument(_) => 0,
        Op::Call(_) => 10 + 2 * (stmt.operands.len() + stmt.results.len()),
        ref op if op.is_arithmetic() => 1,
        _ => 10,
    };
    own + stmt.blocks.iter().map(weight_of_block).sum::<usize>()
}

fn weight_of_block(block: &Block) -> usize {
    block.stmts.iter().map(weight_of).sum()
}
