//! Runs each workgroup as one iteration. The code between two barriers, a *phase*, becomes a loop over the
//! threads. A value that a later phase needs waits in an array with an element for each thread, unless it is an
//! index that is quick to compute again.
//!
//! ```text
//! parallel g, t in 0..32:        parallel g:
//!   v = x[g, t]; a[t] = v          loop t: v = x[g, t]; a[t] = v; kept[t] = v
//!   barrier                 =>     loop t: y[g, t] = kept[t] + a[31 - t]
//!   y[g, t] = v + a[31 - t]
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    ir::{
        Binary, Block, Builder, Op, Scratch, Stmt, Task, Threads, Type, Value, ValueMap, Values,
        rewrite,
    },
    opt::simplify_integers,
};

/// The most statements that are repeated to get one value again.
const MAX_REPEATED: usize = 32;

/// The task has no exchanges.
pub fn run_in_phases(task: &mut Task, threads: Threads) {
    make_arrays_private(task, threads);
    let body = std::mem::take(&mut task.body);
    let indices = Values::from_slice(&body.params[..body.params.len() - 1]);
    let mut pass = Phases {
        b: Builder::new(std::mem::take(&mut task.types)),
        threads,
        of_group: indices.iter().copied().collect(),
        repeated: FxHashMap::default(),
        kept: FxHashMap::default(),
    };
    pass.block(&body, &[], &[]);
    pass.b.finish(task, indices);
    task.domain.pop();
    task.mark_race_free();
    simplify_integers(task);
}

/// Makes each shared array the iteration's own, and gives each thread a part of each private one.
fn make_arrays_private(task: &mut Task, threads: Threads) {
    let mut ids = FxHashMap::default();
    rewrite(task, |b, mut stmt| {
        let Some(array) = stmt.op.array_mut() else { return b.push(stmt) };
        let id = *ids.entry(*array).or_insert_with(|| b.fresh(Type::I32).0);
        if !array.is_shared {
            let first = b.binary_with(Binary::Mul, threads.index, array.len);
            stmt.operands[0] = b.binary(Binary::Add, first, stmt.operands[0]);
            array.len *= threads.count as u32;
        }
        *array = Scratch { id, len: array.len, is_shared: false };
        if let Op::Combine(array, how) = stmt.op {
            let old = b.emit(Op::Recall(array), &stmt.operands[..1], b.ty(stmt.value()));
            (stmt.op, stmt.operands[1]) =
                (Op::Stash(array), b.binary(how.operation(), old, stmt.value()));
        }
        b.push(stmt)
    });
}

struct Phases<'a> {
    b: Builder,
    threads: Threads,
    /// The indices of the workgroup, and the counters of the loops with barriers.
    of_group: FxHashSet<Value>,
    /// The statements that each phase repeats, with what that costs.
    repeated: FxHashMap<Value, (&'a Stmt, usize)>,
    kept: FxHashMap<Value, Scratch>,
}

impl<'a> Phases<'a> {
    /// Appends the phases of a block, and last one that keeps the values `from` as those `to`.
    fn block(&mut self, block: &'a Block, from: &[Value], to: &[Value]) {
        let mut rest = &block.stmts[..];
        while let Some(end) = rest.iter().position(|stmt| stmt.any(|inner| inner.op == Op::Barrier))
        {
            let stmt = &rest[end];
            match stmt.op {
                Op::Loop => {
                    self.phase(&rest[..end], &stmt.operands[1..], &stmt.blocks[0].params[1..]);
                    self.repeat(stmt);
                }
                _ => {
                    self.phase(&rest[..end], &[], &[]);
                    self.branch(stmt);
                }
            }
            rest = &rest[end + 1..];
        }
        self.phase(rest, from, to);
    }

    fn phase(&mut self, stmts: &'a [Stmt], from: &[Value], to: &[Value]) {
        let (params, mut map) = (self.b.open_loop(&[]), ValueMap::default());
        let thread = params[0];
        for stmt in stmts {
            let cost = |operand: &Value| match self.repeated.get(operand) {
                _ if self.of_group.contains(operand) || *operand == self.threads.index => Some(0),
                found => found.map(|&(_, cost)| cost),
            };
            let is_cheap = stmt.op.is_arithmetic()
                && (stmt.operands.is_empty() || !self.b.ty(stmt.result()).is_float());
            let cost = stmt
                .operands
                .iter()
                .map(cost)
                .sum::<Option<usize>>()
                .filter(|&cost| is_cheap && cost < MAX_REPEATED);
            stmt.inputs().for_each(|input| _ = self.fetch(input, thread, &mut map));
            self.b.copy(stmt, &mut map, |_| true);
            match cost {
                Some(cost) => _ = self.repeated.insert(stmt.result(), (stmt, cost + 1)),
                // What no phase reads is dead code.
                None => stmt
                    .results
                    .iter()
                    .for_each(|&result| self.keep(result, thread, map.get(result))),
            }
        }
        let values =
            Values::from_iter(from.iter().map(|&value| self.fetch(value, thread, &mut map)));
        to.iter().zip(values).for_each(|(&name, value)| self.keep(name, thread, value));
        self.b.close_counted_loop(self.threads.count, &[], params, &[]);
    }

    fn keep(&mut self, name: Value, thread: Value, value: Value) {
        let new = || Scratch {
            id: self.b.fresh(Type::I32).0,
            len: self.threads.count as u32,
            is_shared: false,
        };
        let array = *self.kept.entry(name).or_insert_with(new);
        self.b.effect(Op::Stash(array), &[thread, value]);
    }

    /// What a thread has for a value of the original.
    fn fetch(&mut self, value: Value, thread: Value, map: &mut ValueMap) -> Value {
        if map.get(value) != value || self.of_group.contains(&value) {
            return map.get(value);
        }
        if value == self.threads.index {
            map.bind(&[value], &[thread]);
        } else if let Some(&(stmt, _)) = self.repeated.get(&value) {
            stmt.operands.iter().for_each(|&operand| _ = self.fetch(operand, thread, map));
            self.b.copy(stmt, map, |_| true);
        } else {
            let recalled = self.b.emit(Op::Recall(self.kept[&value]), &[thread], self.b.ty(value));
            map.bind(&[value], &[recalled]);
        }
        map.get(value)
    }

    /// A value that all threads agree on.
    fn fetch_common(&mut self, value: Value) -> Value {
        let first = self.b.int(0);
        self.fetch(value, first, &mut ValueMap::default())
    }

    /// Appends nothing for a barrier itself.
    fn branch(&mut self, stmt: &'a Stmt) {
        let Some(&condition) = stmt.operands.first() else { return };
        let condition = self.fetch_common(condition);
        let [then, otherwise] = [0, 1].map(|arm| {
            self.b.open();
            self.block(&stmt.blocks[arm], &stmt.blocks[arm].yields, &stmt.results);
            self.b.close(Values::new(), Values::new())
        });
        self.b.branch(condition, then, otherwise);
    }

    /// What the loop carries has been kept under the names of its parameters.
    fn repeat(&mut self, stmt: &'a Stmt) {
        let (body, limit, again) =
            (&stmt.blocks[0], self.fetch_common(stmt.operands[0]), self.b.fresh(Type::Bool));
        self.of_group.insert(body.params[0]);
        self.b.open();
        self.block(body, &body.yields, &[&[again], &body.params[1..]].concat());
        let is_repeated = self.repeated.contains_key(&body.yields[0]);
        let again = self.fetch_common(if is_repeated { body.yields[0] } else { again });
        let passes = self.b.close(body.params[..1].into(), Values::from_slice(&[again]));
        self.b.nest(Op::Loop, &[limit], vec![passes], Values::new());
        for (&result, param) in stmt.results.iter().zip(&body.params[1..]) {
            self.kept.insert(result, self.kept[param]);
        }
    }
}
