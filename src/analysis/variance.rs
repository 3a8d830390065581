//! Uniformity analysis: what can make a value differ between iterations, or between the passes of a loop.
//!
//! Each user asks its own question of it. The race analysis wants the values that stay the same throughout
//! a launch, the CPU those that are the same in all lanes of a vector, and a GPU the branches that all
//! threads take alike.

use rustc_hash::FxHashSet;

use crate::ir::{Block, Component, MAX_RANK, Op, Stmt, Task, Value};

/// A bit for each axis of the domain whose index a value depends on, and the two bits below.
type Causes = u16;
const AXES: Causes = (1 << MAX_RANK) - 1;
/// It can change from one pass of an inner loop to the next.
const PASS: Causes = 1 << MAX_RANK;
/// It comes out of a branch, a loop or memory that the task writes, so no formula of the indices gives it.
const OPAQUE: Causes = PASS << 1;

/// How often a value changes during a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variance {
    Never,
    /// With the iteration of the parallel loop.
    PerIteration,
    /// With the passes of an inner loop too.
    PerPass,
}

pub struct Variances {
    causes: Vec<Causes>,
    written: FxHashSet<Component>,
    /// In a task with workgroups, that of the threads.
    last_axis: Causes,
    /// A loop carries a value whose causes have grown since its body was visited.
    is_stale: bool,
}

impl Variances {
    pub fn of(task: &Task) -> Self {
        Self::given(task, (0..).map(|axis| 1 << axis))
    }

    /// Of a function, whose arguments vary along the first axis or not at all.
    pub fn of_function(function: &Task, varies: &[bool]) -> Self {
        Self::given(function, varies.iter().map(|&varies| varies.into()))
    }

    fn given(task: &Task, of_params: impl Iterator<Item = Causes>) -> Self {
        let (causes, written) = (vec![0; task.types.len()], task.body.written());
        let mut this =
            Self { causes, written, last_axis: 1 << task.domain.len() >> 1, is_stale: true };
        for (param, causes) in task.body.params.iter().zip(of_params) {
            this.causes[param.index()] = causes;
        }
        while std::mem::take(&mut this.is_stale) {
            this.block(&task.body, OPAQUE);
        }
        this
    }

    pub fn get(&self, value: Value) -> Variance {
        match self.causes[value.index()] {
            0 => Variance::Never,
            causes if causes & PASS == 0 => Variance::PerIteration,
            _ => Variance::PerPass,
        }
    }

    /// Whether iterations that differ only along `axis`, and run side by side, can differ in the value.
    pub fn varies_along(&self, axis: usize, value: Value) -> bool {
        self.causes[value.index()] & 1 << axis != 0
    }

    /// Whether all iterations take the same way through an `If` or a `Loop`, once they have reached it.
    pub fn is_uniform(&self, stmt: &Stmt) -> bool {
        self.deciding(stmt) & (AXES | OPAQUE) == 0
    }

    /// Whether iterations that differ only along `axis` can take different ways through an `If` or a `Loop`.
    pub fn diverges_along(&self, axis: usize, stmt: &Stmt) -> bool {
        self.deciding(stmt) & 1 << axis != 0
    }

    fn union(&self, values: &[Value]) -> Causes {
        values.iter().fold(0, |all, value| all | self.causes[value.index()])
    }

    /// The causes of what decides the way through an `If` or a `Loop`.
    fn deciding(&self, stmt: &Stmt) -> Causes {
        let again = if stmt.op == Op::Loop { &stmt.blocks[0].yields[..1] } else { &[] };
        self.union(&stmt.operands[..1]) | self.union(again)
    }

    /// `unknown` has the causes of a value of this block that no formula gives.
    fn block(&mut self, block: &Block, unknown: Causes) {
        for stmt in &block.stmts {
            let inherited = self.union(&stmt.operands);
            let causes = match stmt.op {
                Op::If | Op::Loop => {
                    self.control_flow(stmt, unknown);
                    continue;
                }
                Op::Load(component) if !self.written.contains(&component) => inherited,
                Op::Recall(array) if array.is_shared => {
                    inherited | unknown | AXES & !self.last_axis
                }
                Op::Recall(_) | Op::Exchange(_) => unknown | AXES,
                Op::Call(_) => inherited,
                ref op if op.is_arithmetic() => inherited,
                _ => inherited | unknown,
            };
            let params = stmt.blocks.iter().flat_map(|nested| &nested.params);
            stmt.results.iter().chain(params).for_each(|value| self.causes[value.index()] = causes);
            stmt.blocks.iter().for_each(|nested| self.block(nested, unknown));
        }
    }

    fn control_flow(&mut self, stmt: &Stmt, unknown: Causes) {
        let is_loop = stmt.op == Op::Loop;
        if is_loop {
            let params = &stmt.blocks[0].params;
            self.causes[params[0].index()] = PASS;
            for (param, initial) in params.iter().zip(&stmt.operands).skip(1) {
                self.causes[param.index()] |= self.causes[initial.index()] | PASS | OPAQUE;
            }
        }
        let inner = if is_loop { unknown | PASS } else { unknown };
        stmt.blocks.iter().for_each(|nested| self.block(nested, inner));

        let deciding = self.deciding(stmt);
        for (k, result) in stmt.results.iter().enumerate() {
            let position = k + usize::from(is_loop);
            let yielded =
                stmt.blocks.iter().map(|block| self.causes[block.yields[position].index()]);
            let mut axes = yielded.fold(deciding, |all, causes| all | causes) & AXES;
            if is_loop {
                let carried = &mut self.causes[stmt.blocks[0].params[position].index()];
                self.is_stale |= axes & !*carried != 0;
                *carried |= axes;
                axes = *carried & AXES;
            }
            self.causes[result.index()] = axes | unknown;
        }
    }
}
