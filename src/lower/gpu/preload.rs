//! Starts the loads of a task with branches together, ahead of all that uses them. A thread then waits for memory
//! once, and not once in each branch. A load that stands in a branch on the indices is made under a copy of it.
//!
//! ```text
//! a = u[i]                                    a = u[i]
//! if i < 8 { z[i] = f(z[i], a) }        =>    old = if i < 8 { z[i] } else { 0 }
//! y[i] = a * k[i]                             c = k[i]
//!                                             if i < 8 { z[i] = f(old, a) }
//!                                             y[i] = a * c
//! ```
//!
//! The loads of a branch with two long arms stay in their arm, and start together there.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    analysis::{Accesses, ProvedIndices, Ranges},
    ir::{
        AccessKind, Binary, Block, Builder, Constant, GpuOp, Op, Stmt, Task, Value, ValueMap,
        Values, Variable,
    },
    opt::{remove_variables, simplify_integers},
};

/// Each load that is under way takes a register.
const MAX_LOADS: usize = 48;
/// An arm with more loads than this is long.
const FEW_LOADS: usize = 2;
/// A longer task has work enough to hide its waits, and no registers to spare.
const MAX_STATEMENTS: usize = 1500;

pub fn preload(task: &mut Task) {
    let is_plain = |stmt: &Stmt| match stmt.op {
        Op::Gpu(ref op) => matches!(op, GpuOp::Routed(..)),
        ref op => *op != Op::Loop && !op.needs_workgroup(),
    };
    if task.domain.is_empty()
        || task.body.size() > MAX_STATEMENTS
        || task.body.any(|stmt| !is_plain(stmt))
        || !task
            .body
            .any(|stmt| stmt.op == Op::If && stmt.blocks.iter().any(|arm| loads_in(arm) > 0))
    {
        return;
    }
    let (ranges, movable, moved) = (Ranges::of(task), movable_loads(task), FxHashMap::default());
    let mut pass = Preloader { b: Builder::new(task.types.clone()), ranges, movable, moved };
    pass.block(&task.body);
    let indices = task.body.params.clone();
    pass.b.finish(task, indices);
    remove_variables(task);
    simplify_integers(task);
}

/// The results of the loads that cannot fail, and cannot see a write of their own iteration.
fn movable_loads(task: &Task) -> FxHashSet<Value> {
    let (accesses, proved, mut results) = (Accesses::of(task), ProvedIndices::of(task), Vec::new());
    task.body
        .walk(&mut |stmt| results.extend(stmt.op.access().map(|_| stmt.results.first().copied())));
    let movable = accesses.groups().flatten().filter(|load| {
        let slot = &task.slots[load.component.slot];
        let mut writes = accesses.near(load).filter(|other| other.writes());
        load.touch == AccessKind::Load
            && !slot.bookkeeping
            && load
                .indices
                .iter()
                .zip(slot.layout.axes())
                .all(|(&i, &axis)| proved.is_within(i, axis))
            && !writes.any(|write| write.can_precede(load) && accesses.can_coincide(write, load))
    });
    movable.filter_map(|load| results[load.number]).collect()
}

fn loads_in(block: &Block) -> usize {
    let mut count = 0;
    block.walk(&mut |stmt| count += usize::from(matches!(stmt.op, Op::Load(_))));
    count
}

struct Preloader {
    b: Builder,
    ranges: Ranges,
    movable: FxHashSet<Value>,
    /// The variable that holds the result of each load that has been moved.
    moved: FxHashMap<Value, Variable>,
}

/// The statements that are copied to the start of a block.
#[derive(Default)]
struct Prologue {
    map: ValueMap,
    /// The values of the block that it does not have.
    missing: FxHashSet<Value>,
    variables: Vec<Variable>,
}

impl Preloader {
    fn block(&mut self, block: &Block) {
        let mut prologue = Prologue::default();
        let early = self.early_part(block, &mut prologue);
        for variable in prologue.variables {
            let zero = self.b.constant(Constant { ty: self.b.ty(Value(variable.0)), bits: 0 });
            self.b.set(variable, zero);
        }
        early.stmts.into_iter().for_each(|stmt| drop(self.b.push(stmt)));
        for stmt in &block.stmts {
            let (mut copy, moved) =
                (stmt.clone(), stmt.results.first().and_then(|x| self.moved.get(x)));
            if let Some(&variable) = moved {
                (copy.op, copy.operands) = (Op::Get(variable), Values::new());
            }
            for (new, arm) in copy.blocks.iter_mut().zip(&stmt.blocks) {
                self.b.open();
                self.block(arm);
                *new = self.b.close(Values::new(), arm.yields.clone());
            }
            self.b.push(copy);
        }
    }

    /// A copy of the loads that can start early, with their indices and their branches.
    fn early_part(&mut self, block: &Block, prologue: &mut Prologue) -> Block {
        self.b.open();
        for stmt in &block.stmts {
            self.b.source = stmt.source;
            let is_ready = !stmt.operands.iter().any(|operand| prologue.missing.contains(operand));
            match stmt.op {
                _ if !is_ready => {}
                Op::Load(_)
                    if prologue.variables.len() < MAX_LOADS
                        && self.movable.remove(&stmt.result()) =>
                {
                    self.b.copy(stmt, &mut prologue.map, |_| true);
                    let variable = self.b.variable(self.b.ty(stmt.result()));
                    self.b.set(variable, prologue.map.get(stmt.result()));
                    self.moved.insert(stmt.result(), variable);
                    prologue.variables.push(variable);
                }
                Op::If if stmt.blocks.iter().any(|arm| loads_in(arm) <= FEW_LOADS) => {
                    let arms =
                        stmt.blocks.iter().map(|arm| self.early_part(arm, prologue)).collect();
                    self.b.nest(Op::If, &[prologue.map.get(stmt.operands[0])], arms, Values::new());
                }
                Op::Binary(Binary::Div | Binary::Rem)
                    if self.ranges.get(stmt.operands[1]).contains(0) => {}
                ref op if op.is_arithmetic() && !self.b.ty(stmt.result()).is_float() => {
                    self.b.copy(stmt, &mut prologue.map, |_| true);
                    continue;
                }
                _ => {}
            }
            prologue.missing.extend(stmt.results.iter().copied());
        }
        self.b.close(Values::new(), Values::new())
    }
}
