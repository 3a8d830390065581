//! Finds the winners of a differentiated `atomic_min` or `atomic_max`, in parallel. All the terms that equal
//! the result share its derivative evenly, and so does the element's old value if it is among them.
//!
//! Three helpers run ahead of the task: they start from the old contents, reduce the terms, and count the
//! ties. A fourth carries out `Op::Rescale`, before a task that adds to tangents and after one that reads
//! adjoints.
//!
//! ```text
//! parallel i:                   parallel j: old[j] = best[j] = m[j]; ties[j] = 0
//!   w = share max m[k], v       parallel i: atomic_max(best[k], v)
//!   rescale max dm[k]      =>   parallel i: if v == best[k] { ties[k] += 1 }
//!   dm[k] += w * dv             parallel j: dm[j] *= share(j, old[j])
//!                               parallel i: dm[k] += share(k, v) * dv
//!
//! share(k, v) = if v == best[k] { 1 / (ties[k] + (old[k] == best[k])) } else { 0 }
//! ```

use super::{
    formula::{Formulas, Num},
    helpers::{Array, Helper, Reach, helper_task, nums},
};
use crate::{
    ir::{Component, Op, Reduction, Source, Stmt, Task, Type, Values, rewrite},
    opt::{simplify_integers, slice},
};

/// The helpers to run before the task and after it.
pub fn take_extrema(task: &mut Task) -> [Vec<Helper>; 2] {
    let mut found = Vec::new();
    task.body.walk(&mut |stmt| {
        if let Op::Share(of, how) = stmt.op
            && !found.iter().any(|&(other, other_how, _)| (other, other_how) == (of, how))
        {
            found.push((of, how, stmt.source));
        }
    });
    if found.is_empty() {
        return Default::default();
    }
    let all: Vec<_> = found.into_iter().map(|found| Extremum::new(task, found)).collect();
    let (mut before, mut after) = (Vec::new(), Vec::new());
    for same_slot in grouped_by_slot(&all) {
        before.push(sweep(task, &same_slot, |extremum, f, at| extremum.start(f, at)));
    }
    for count in [false, true] {
        let replace = |b: &mut _, stmt: &Stmt| {
            let Some(extremum) = all.iter().find(|extremum| extremum.is_asked_by(stmt)) else {
                return;
            };
            let f = &Formulas::of_integers(b);
            let (at, term) = (nums(f, stmt.indices()), f.num(stmt.value()));
            // An index out of bounds is left for the task to report, with the name of its field.
            let axes = task.layout(extremum.of.component.slot).axes();
            let is_inside = f.num(f.build(|b| b.is_inside(stmt.indices(), axes)));
            f.when(is_inside, || extremum.enter(f, &at, term, count));
        };
        before.push(slice(task, replace, |_| ()).into());
    }
    for same_slot in grouped_by_slot(&all) {
        let updates = |stmt: &Stmt| stmt.op.written() == Some(same_slot[0].of.component);
        let list = if task.body.any(updates) { &mut before } else { &mut after };
        list.push(sweep(task, &same_slot, |extremum, f, at| extremum.rescale(f, at)));
    }

    rewrite(task, |b, stmt| match all.iter().find(|extremum| extremum.is_asked_by(&stmt)) {
        Some(extremum) => {
            let f = &Formulas::of_integers(b);
            let share = extremum.share(f, &nums(f, stmt.indices()), f.num(stmt.value()));
            Values::from_slice(&[share.value])
        }
        None if matches!(stmt.op, Op::Rescale(..)) => Values::new(),
        None => b.push(stmt),
    });
    simplify_integers(task);
    [before, after]
}

/// The minima or the maxima that a task takes in one component.
struct Extremum {
    of: Array,
    how: Reduction,
    source: Source,
    /// The derivatives of the component that are rescaled.
    targets: Vec<Array>,
    old: Array,
    best: Array,
    ties: Array,
}

impl Extremum {
    fn new(task: &mut Task, (of, how, source): (Component, Reduction, Source)) -> Self {
        let mut targets = Vec::<Array>::new();
        task.body.walk(&mut |stmt| {
            if let Op::Rescale(target, own) = stmt.op
                && (task.slots[target.slot].binding.origin, target.index, own)
                    == (of.slot, of.index, how)
                && targets.iter().all(|known| known.component != target)
            {
                targets.push(Array::of(task, target));
            }
        });
        let (axes, of) = (task.layout(of.slot).axes().to_vec(), Array::of(task, of));
        let [old, best, ties] =
            [of.ty, of.ty, Type::I32].map(|ty| Array::temporaries(task, axes.clone(), [ty])[0]);
        Self { of, how, source, targets, old, best, ties }
    }

    fn is_asked_by(&self, stmt: &Stmt) -> bool {
        stmt.op == Op::Share(self.of.component, self.how)
    }

    fn start<'b>(&self, f: &'b Formulas<'b>, at: &[Num<'b>]) {
        let old = self.of.at(f, at);
        self.old.set(f, at, old);
        self.best.set(f, at, old);
        self.ties.set(f, at, f.int(Type::I32, 0));
    }

    /// Lets a term compete, or once all have, counts it if it has won.
    fn enter<'b>(&self, f: &'b Formulas<'b>, at: &[Num<'b>], term: Num<'b>, counts: bool) {
        let accumulate = |to: Array, how, value| {
            f.effect(Op::Accumulate(to.component, how), &[at, &[value]].concat());
        };
        if counts {
            let wins = term.eq(self.best.at(f, at));
            f.when(wins, || accumulate(self.ties, Reduction::Add, f.int(Type::I32, 1)));
        } else {
            accumulate(self.best, self.how, term);
        }
    }

    fn share<'b>(&self, f: &'b Formulas<'b>, at: &[Num<'b>], term: Num<'b>) -> Num<'b> {
        let [best, zero, one] = [self.best.at(f, at), f.int(term.ty(), 0), f.int(term.ty(), 1)];
        let winners = self.ties.at(f, at) + self.old.at(f, at).eq(best).cast(Type::I32);
        term.eq(best).select(one / winners.cast(term.ty()), zero)
    }

    fn rescale<'b>(&self, f: &'b Formulas<'b>, at: &[Num<'b>]) {
        let share = self.share(f, at, self.old.at(f, at));
        f.when(self.ties.at(f, at).ne(0), || {
            for target in &self.targets {
                // The shadows of an analysis are integers, which are kept whole or dropped.
                let old = target.at(f, at);
                let kept = if target.ty.is_float() { old * share } else { old };
                target.set(f, at, share.eq(f.int(share.ty(), 0)).select(f.int(target.ty, 0), kept));
            }
        });
    }
}

fn grouped_by_slot(all: &[Extremum]) -> Vec<Vec<&Extremum>> {
    let mut sorted = Vec::from_iter(all);
    sorted.sort_by_key(|extremum| extremum.of.component.slot);
    sorted.chunk_by(|a, b| a.of.component.slot == b.of.component.slot).map(Vec::from).collect()
}

/// A helper that visits each cell of the slot that the task can reach.
fn sweep(
    task: &Task,
    same_slot: &[&Extremum],
    visit: impl for<'b> Fn(&Extremum, &'b Formulas<'b>, &[Num<'b>]),
) -> Helper {
    let (domain, reach) = Reach::of(task, same_slot[0].of.component.slot);
    let task = helper_task(task, domain, same_slot[0].source, |f, at| {
        same_slot.iter().for_each(|extremum| visit(extremum, f, at));
    });
    Helper { task, reach, demand: None }
}
