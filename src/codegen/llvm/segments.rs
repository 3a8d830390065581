//! Cuts a long block of the IR into *segments*, which `outline` turns into functions of their own.
//!
//! Scheduling and register allocation take quadratic time or worse in the length of a function, both in
//! LLVM and in NVIDIA's assembler. With functions of a bounded length, a kernel compiles in linear time.

use inkwell::{basic_block::BasicBlock, values::FunctionValue};

use super::Emitter;
use crate::ir::{Block, Op, Stmt};

/// The names of a segment's first basic block, and of the one after its last. LLVM appends a number.
const START: &str = "segment";
const END: &str = "rest";

/// A segment has this fraction of the weight at which a block is cut up.
const SEGMENTS_AT_LIMIT: usize = 8;

/// Marks the segments of a sequence of statements, while an emitter translates them.
pub struct Segmenter {
    /// A block is long if it has more than this weight.
    limit: usize,
    is_long: bool,
    /// That of the open segment.
    weight: Option<usize>,
}

impl Segmenter {
    pub fn of(block: &Block, limit: usize) -> Self {
        Self::of_weight(weight_of_block(block), limit)
    }

    /// For code that stands for no block of the IR.
    pub fn of_weight(weight: usize, limit: usize) -> Self {
        Self { limit, is_long: weight > limit, weight: None }
    }

    /// Comes before the code of each statement, and says whether a segment has ended there. A
    /// statement with a long block is in no segment, since that block has segments of its own.
    pub fn before(&mut self, e: &Emitter, stmt: &Stmt) -> bool {
        if !self.is_long {
            return false;
        }
        if stmt.blocks.iter().any(|block| weight_of_block(block) > self.limit) {
            return self.end(e);
        }
        self.before_weight(e, weight_of(stmt))
    }

    pub fn before_weight(&mut self, e: &Emitter, weight: usize) -> bool {
        let has_ended = self.weight >= Some(self.limit / SEGMENTS_AT_LIMIT) && self.end(e);
        if self.is_long {
            *self.weight.get_or_insert_with(|| {
                e.fall_into(e.context.append_basic_block(e.function, START));
                0
            }) += weight;
        }
        has_ended
    }

    /// Ends the open segment, and says whether there was one.
    pub fn end(&mut self, e: &Emitter) -> bool {
        let is_open = self.weight.take().is_some();
        if is_open {
            e.fall_into(e.context.append_basic_block(e.function, END));
        }
        is_open
    }
}

/// The basic blocks of each segment. An emitter appends each block as it makes it, so they are adjacent.
pub fn segments_of(function: FunctionValue) -> Vec<Vec<BasicBlock>> {
    let is_named =
        |block: &BasicBlock, name: &str| block.get_name().to_bytes().starts_with(name.as_bytes());
    let blocks = function.get_basic_blocks();
    let starts = (0..blocks.len()).filter(|&k| is_named(&blocks[k], START));
    starts
        .map(|k| blocks[k..].iter().copied().take_while(|block| !is_named(block, END)).collect())
        .collect()
}

/// Roughly, the time that a statement takes to compile, where an addition has the weight one.
fn weight_of(stmt: &Stmt) -> usize {
    let own = match stmt.op {
        Op::Const(_) | Op::Argument(_) => 0,
        ref op if op.is_arithmetic() => 1,
        _ => 10,
    };
    own + stmt.blocks.iter().map(weight_of_block).sum::<usize>()
}

fn weight_of_block(block: &Block) -> usize {
    block.stmts.iter().map(weight_of).sum()
}
