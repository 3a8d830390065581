//! Makes the statements that follow a possible `break_loop` or `continue_loop` depend on its not having been
//! taken.
//!
//! A few such *stretches* are nested, so that analyses see the values of each in the next. Many are put side by
//! side, since the adjoint of a nest takes quadratic time, and passes recurse through it.
//!
//! ```text
//! if alive { a = f(); if alive { g(a) } }   or   a = if alive { yield f() } else { yield 0 }
//!                                                if alive { g(a) }
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Binary, Block, Builder, Constant, Op, Stmt, Value, ValueMap, Values, Variable};

const MAX_NESTED_STRETCHES: usize = 12;

/// The open stretches of a region, each in an open block of the builder.
#[derive(Clone, Copy)]
pub struct Stretches {
    /// They run while this is true.
    alive: Variable,
    count: usize,
    /// The variables from this number on are declared in them.
    first_own: Variable,
}

impl Stretches {
    pub fn new(b: &Builder, alive: Variable) -> Self {
        Self { alive, count: 0, first_own: Variable(b.types().len() as u32) }
    }

    pub fn open(&mut self, b: &mut Builder) {
        self.count += 1;
        b.open();
    }

    pub fn close(self, b: &mut Builder) {
        let close = |b: &mut Builder| b.close(Values::new(), Values::new());
        if self.count > MAX_NESTED_STRETCHES {
            let mut stretches = Vec::from_iter((0..self.count).map(|_| close(b).stmts));
            stretches.reverse();
            return self.put_side_by_side(b, stretches);
        }
        for _ in 0..self.count {
            let (stretch, is_alive) = (close(b), b.get(self.alive));
            b.branch(is_alive, stretch, Block::default());
        }
    }

    fn put_side_by_side(self, b: &mut Builder, stretches: Vec<Vec<Stmt>>) {
        let mut last_users = FxHashMap::default();
        for (number, stretch) in stretches.iter().enumerate() {
            last_users.extend(stretch.iter().flat_map(Stmt::inputs).map(|value| (value, number)));
        }
        let (mut map, mut declared) = (ValueMap::default(), FxHashSet::default());
        for (number, stretch) in stretches.into_iter().enumerate() {
            let (ahead, stmts) = split_off_indices(b, stretch);
            b.inline(&Block { stmts: ahead, ..Block::default() }, &mut map, |_| true);
            for stmt in &stmts {
                if let Op::Set(variable) = stmt.op
                    && variable >= self.first_own
                    && declared.insert(variable)
                {
                    let zero = zero_like(b, stmt.value());
                    b.set(variable, zero);
                }
            }
            let results = stmts.iter().flat_map(|stmt| stmt.results.iter().copied());
            let yields: Values = results.filter(|v| last_users.get(v) > Some(&number)).collect();
            let zeros = yields.iter().map(|&like| zero_like(b, like)).collect();
            let stretch = Block { params: Values::new(), stmts, yields };

            b.open();
            let yields = b.inline(&stretch, &mut map, |_| true);
            let (then, is_alive) = (b.close(Values::new(), yields), b.get(self.alive));
            let results = b.branch(is_alive, then, Block { yields: zeros, ..Block::default() });
            map.bind(&stretch.yields, &results);
        }
    }
}

/// Splits off the arithmetic on integers that can run ahead of the stretch. As results of a branch, indices
/// would be opaque to the proofs of bounds and of the absence of races.
fn split_off_indices(b: &Builder, stretch: Vec<Stmt>) -> (Vec<Stmt>, Vec<Stmt>) {
    let mut inner = FxHashSet::default();
    stretch.into_iter().partition(|stmt| {
        let moves = stmt.op.is_arithmetic()
            && b.ty(stmt.result()).is_integer()
            && !matches!(stmt.op, Op::Binary(Binary::Div | Binary::Rem))
            && !stmt.operands.iter().any(|operand| inner.contains(operand));
        inner.extend(stmt.results.iter().copied().filter(|_| !moves));
        moves
    })
}

fn zero_like(b: &mut Builder, like: Value) -> Value {
    b.constant(Constant { ty: b.ty(like), bits: 0 })
}
