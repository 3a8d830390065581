//! Moves the loads that are the same in every pass ahead of a long nest. A back end could not do that where
//! the nest also writes.
//!
//! ```text
//! loop j: dx[j] += x[j] * g[i]   =>   v = g[i]; loop j: dx[j] += x[j] * v
//! ```

use std::ptr;

use crate::{
    analysis::Nests,
    ir::{Copier, Op, Stmt, Task, edited},
    opt::simplify_integers,
};

pub fn hoist_loads(task: &mut Task) {
    let Some(nests) = Nests::of(task) else { return };
    let mut hoisted = Vec::new();
    for nest in nests.reduction_nests() {
        let (outermost, outside) = (nest.outermost.stmt, nest.outermost.stmt.captures());
        let is_invariant = |stmt: &&Stmt| {
            matches!(stmt.op, Op::Load(_))
                && stmt.operands.iter().all(|index| outside.contains(index))
                && nests.is_speculatable(&stmt.results)
        };
        outermost.walk(&mut |stmt| {
            hoisted.extend(Some(stmt).filter(is_invariant).map(|load| (outermost, load)))
        });
    }
    if hoisted.is_empty() {
        return;
    }
    let edit = |c: &mut Copier, stmt: &Stmt| {
        hoisted.iter().filter(|(nest, _)| ptr::eq(*nest, stmt)).for_each(|(_, load)| c.copy(load));
        if !hoisted.iter().any(|(_, load)| ptr::eq(*load, stmt)) {
            c.copy(stmt);
        }
    };
    *task = edited(task, &edit);
    simplify_integers(task);
}
