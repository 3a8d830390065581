//! Gives each choice of a selected index an access of its own, where the lanes then reach adjacent cells. Two
//! masked vector accesses cost a processor far less than a gather or a scatter.
//!
//! ```text
//! parallel b, k:                                      parallel b, k:
//!   v = x[select(c, n, b), select(c, k - 7, k + 1)]  =>   v = if c { x[n, k - 7] } else { x[b, k + 1] }
//! ```

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Offsets, Variances},
    ir::{Builder, Op, Stmt, Task, Value, Values, rewrite},
};

/// An access becomes at most eight.
const MOST_DEPTH: usize = 3;

pub fn unswitch_accesses(task: &mut Task) {
    let Some(&lane) = task.body.params.last() else { return };
    let mut selects = FxHashMap::default();
    task.body.walk(&mut |stmt| {
        if let (Op::Select, &[condition, then, otherwise]) = (&stmt.op, &stmt.operands[..]) {
            selects.insert(stmt.result(), (condition, [then, otherwise]));
        }
    });
    let is_selected = |stmt: &Stmt| {
        stmt.op.access().is_some() && stmt.indices().last().is_some_and(|i| selects.contains_key(i))
    };
    if !task.body.any(is_selected) {
        return;
    }
    let (offsets, variances, axis) =
        (Offsets::of(task), Variances::of(task), task.domain.len() - 1);
    let is_consecutive = |indices: &[Value]| {
        indices.split_last().is_some_and(|(&last, others)| {
            offsets.split(last).0 == lane
                && !others.iter().any(|&i| variances.varies_along(axis, i))
        })
    };
    let choices = Choices { selects: &selects, is_consecutive: &is_consecutive };
    rewrite(task, |b, stmt| match is_selected(&stmt) && choices.pay(stmt.indices(), MOST_DEPTH) {
        true => choices.emit(b, &stmt, stmt.indices(), stmt.results.clone()),
        false => b.push(stmt),
    });
}

struct Choices<'a> {
    /// By result: the condition, and what is chosen if it holds and if not.
    selects: &'a FxHashMap<Value, (Value, [Value; 2])>,
    is_consecutive: &'a dyn Fn(&[Value]) -> bool,
}

impl Choices<'_> {
    /// The condition that selects the last index, and all indices if it holds and if not.
    fn split(&self, indices: &[Value]) -> Option<(Value, [Values; 2])> {
        let &(condition, _) = self.selects.get(indices.last()?)?;
        let chosen = |arm: usize, index: &Value| match self.selects.get(index) {
            Some((own, choices)) if *own == condition => choices[arm],
            _ => *index,
        };
        Some((condition, [0, 1].map(|arm| indices.iter().map(|i| chosen(arm, i)).collect())))
    }

    fn pay(&self, indices: &[Value], depth: usize) -> bool {
        match self.split(indices) {
            Some((_, arms)) => depth > 0 && arms.iter().all(|arm| self.pay(arm, depth - 1)),
            None => (self.is_consecutive)(indices),
        }
    }

    /// The outermost branch defines the access's own `results`, which the analyses know.
    fn emit(&self, b: &mut Builder, access: &Stmt, indices: &[Value], results: Values) -> Values {
        let Some((condition, arms)) = self.split(indices) else {
            let operands = [indices, &access.operands[indices.len()..]].concat();
            return b.nest(access.op.clone(), &operands, Vec::new(), results);
        };
        let arms = arms.map(|indices| {
            b.open();
            let own = b.fresh_like(&results);
            let own = self.emit(b, access, &indices, own);
            b.close(Values::new(), own)
        });
        b.nest(Op::If, &[condition], arms.into(), results)
    }
}
