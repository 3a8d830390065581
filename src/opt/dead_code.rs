//! Removes the statements, branch results and loop-carried values that no effect depends on. An effect is
//! a write to memory, an assert or a print.
//!
//! ```text
//! a = sin x                                        =>   b = if p { yield 1 } else { yield 2 }
//! b, c = if p { yield 1, a } else { yield 2, a }        y[i] = b
//! y[i] = b
//! ```

use rustc_hash::FxHashSet;

use crate::ir::{Block, Op, Reduction, Scratch, Stmt, Task, Value, Values};

pub fn remove_dead_statements(task: &mut Task) {
    remove_dead_code(&mut task.body);
}

/// Keeps what the block's effects and yields need.
pub fn remove_dead_code(block: &mut Block) {
    let mut live = Liveness::default();
    live.values.extend(block.yields.iter().copied());
    // A loop's body can make its own earlier statements live, so marking is repeated.
    loop {
        let before = live.values.len() + live.arrays.len();
        live.mark_block(block);
        if live.values.len() + live.arrays.len() == before {
            break;
        }
    }
    live.sweep(block);
}

#[derive(Default)]
struct Liveness {
    values: FxHashSet<Value>,
    arrays: FxHashSet<Scratch>,
}

impl Liveness {
    /// Says whether any statement of the block is needed.
    fn mark_block(&mut self, block: &Block) -> bool {
        block.stmts.iter().rev().fold(false, |any, stmt| self.mark(stmt) | any)
    }

    fn mark(&mut self, stmt: &Stmt) -> bool {
        let used: Vec<_> = (0..stmt.results.len()).filter(|&k| self.has(stmt.results[k])).collect();
        let mut needed = !used.is_empty() || self.has_live_effect(stmt);
        match (&stmt.op, stmt.blocks.as_slice()) {
            (Op::If, arms) => {
                for arm in arms {
                    self.values.extend(used.iter().map(|&k| arm.yields[k]));
                    needed |= self.mark_block(arm);
                }
                self.values.extend(needed.then_some(stmt.operands[0]));
            }
            (Op::Loop, [body]) => {
                for k in 0..stmt.results.len() {
                    if self.has(stmt.results[k]) || self.has(body.params[k + 1]) {
                        self.values.extend([stmt.operands[k + 1], body.yields[k + 1]]);
                        self.values.insert(body.params[k + 1]);
                    }
                }
                needed |= self.mark_block(body);
                if needed {
                    self.values.extend([stmt.operands[0], body.yields[0]]);
                }
            }
            (op, blocks) => {
                if *op == Op::Parallel {
                    needed |= self.mark_block(&blocks[0]);
                } else if needed && let [function] = blocks {
                    self.values.extend(function.yields.iter().copied());
                    self.mark_block(function);
                }
                if needed {
                    self.values.extend(stmt.operands.iter().copied());
                }
                if needed && let Op::Recall(array) = op {
                    self.arrays.insert(*array);
                }
            }
        }
        needed
    }

    fn has(&self, value: Value) -> bool {
        self.values.contains(&value)
    }

    fn has_live_effect(&self, stmt: &Stmt) -> bool {
        match stmt.op {
            Op::Stash(array) | Op::Combine(array, _) => self.arrays.contains(&array),
            Op::Barrier => self.arrays.iter().any(|array| array.is_shared),
            _ => stmt.op.has_effect(),
        }
    }

    fn sweep(&self, block: &mut Block) {
        block.stmts.retain_mut(|stmt| {
            let used = stmt.results.iter().any(|&result| self.has(result));
            stmt.blocks.iter_mut().for_each(|nested| self.sweep(nested));
            match stmt.op {
                Op::If => {
                    let kept: Vec<_> =
                        stmt.results.iter().map(|&result| self.has(result)).collect();
                    keep(&mut stmt.results, 0, &kept);
                    stmt.blocks.iter_mut().for_each(|arm| keep(&mut arm.yields, 0, &kept));
                }
                Op::Loop => {
                    let body = &mut stmt.blocks[0];
                    let kept: Vec<_> =
                        body.params[1..].iter().map(|&param| self.has(param)).collect();
                    keep(&mut stmt.results, 0, &kept);
                    for values in [&mut stmt.operands, &mut body.params, &mut body.yields] {
                        keep(values, 1, &kept);
                    }
                }
                Op::FetchAdd(component) if !used => {
                    stmt.op = Op::Accumulate(component, Reduction::Add);
                    stmt.results.clear();
                }
                _ => {}
            }
            let runs_blocks = matches!(stmt.op, Op::If | Op::Loop | Op::Parallel);
            let holds_work = stmt.blocks.iter().any(|nested| !nested.stmts.is_empty());
            used || self.has_live_effect(stmt) || runs_blocks && holds_work
        });
    }
}

/// Keeps the first `skip` values, and of the others those that `kept` marks.
fn keep(values: &mut Values, skip: usize, kept: &[bool]) {
    let mut marks = std::iter::repeat_n(&true, skip).chain(kept);
    values.retain(|_| marks.next().is_some_and(|&mark| mark));
}
