//! What the indices prove of a `fetch_add`: that its counter is the iteration's own, or that the elements
//! which its tickets name are.
//!
//! ```text
//! parallel i:                       parallel i:
//!   k = fetch_add(n[i], 1)     =>     k = n[i]; n[i] = k + 1
//!   y[fetch_add(m[], 1)] = v          y[fetch_add(m[], 1)] = v     // needs no race check
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    analysis::{Access, Accesses, Offsets, Variance, Variances},
    ir::{AccessKind, Binary, Component, Op, Reduction, Stmt, Task, Type, Value, Values, rewrite},
};

pub fn has_fetches(task: &Task) -> bool {
    task.body.any(|stmt| matches!(stmt.op, Op::FetchAdd(_)))
}

/// Updates by loads and stores each counter that iterations do not share.
pub fn expand_private_counters(task: &mut Task) {
    if task.domain.is_empty() || !has_fetches(task) {
        return;
    }
    let accesses = Accesses::of(task);
    let is_private = |group: &&[Access]| {
        group.iter().any(|access| access.touch == AccessKind::FetchAdd)
            && task.format(group[0].component).is_none()
            && group.iter().all(|access| accesses.is_exclusive(access))
    };
    let private: FxHashSet<_> =
        accesses.groups().filter(is_private).map(|group| group[0].component).collect();
    rewrite(task, |b, stmt| match stmt.op {
        Op::FetchAdd(counter) if private.contains(&counter) => {
            let old = b.load(counter, stmt.indices(), b.ty(stmt.value()));
            let new = b.binary(Binary::Add, old, stmt.value());
            b.write(Op::Store(counter), stmt.indices(), new);
            Values::from_slice(&[old])
        }
        _ => b.push(stmt),
    });
}

/// Marks the components that are accessed only at tickets which no other iteration can draw.
pub fn note_distinct_tickets(task: &mut Task) {
    if task.domain.is_empty() || !has_fetches(task) {
        return;
    }
    let (accesses, mut proof) = (Accesses::of(task), TicketProof::new(task));
    task.body.walk(&mut |stmt| {
        let Some(component) = stmt.op.written() else { return };
        let adds = matches!(stmt.op, Op::FetchAdd(_) | Op::Accumulate(_, Reduction::Add));
        let least = accesses.ranges().get(stmt.value()).low;
        if !adds || least < 0 || task.component_type(component) != Type::I32 {
            proof.may_fall.insert(component);
        } else if let [ticket] = stmt.results[..] {
            proof.fetches.insert(ticket, (component, stmt, least));
        }
    });
    let stored = accesses.groups().filter(|group| {
        group.iter().any(|access| access.touch == AccessKind::Store)
            && (0..group[0].indices.len()).any(|axis| proof.separates(group, axis).is_some())
    });
    for Component { slot, index } in Vec::from_iter(stored.map(|group| group[0].component)) {
        task.slots[slot].sole_stores.insert(index);
    }
}

struct TicketProof<'a> {
    /// By ticket: the counter, the statement, and the least that it adds.
    fetches: FxHashMap<Value, (Component, &'a Stmt, i128)>,
    /// The components that may give a ticket twice.
    may_fall: FxHashSet<Component>,
    offsets: Offsets,
    variances: Variances,
}

impl TicketProof<'_> {
    fn new(task: &Task) -> Self {
        let (fetches, may_fall) = Default::default();
        Self { fetches, may_fall, offsets: Offsets::of(task), variances: Variances::of(task) }
    }

    /// Present if the index of each access along `axis` lies in a range that its iteration has drawn, and
    /// the other indices tell from which element of the counter.
    fn separates(&self, group: &[Access], axis: usize) -> Option<()> {
        let mut drawn = Vec::new();
        for access in group {
            let (ticket, offset) = self.offsets.split(access.indices[axis]);
            drawn.push((access, i128::from(offset), *self.fetches.get(&ticket)?));
        }
        let (start, (counter, first, _)) = (drawn.iter().map(|d| d.1).min()?, drawn[0].2);
        let is_drawn = |&(_, offset, (own, _, amount))| own == counter && offset - start < amount;
        let is_told = |(k, &index): (usize, &Value)| {
            let mut pairs = drawn.iter().map(|(access, _, fetch)| (access, fetch.1.operands[k]));
            let is_repeated_on =
                |other: usize| pairs.clone().all(|(access, index)| access.indices[other] == index);
            (0..group[0].indices.len()).any(is_repeated_on)
                || self.variances.get(index) == Variance::Never && pairs.all(|(_, i)| i == index)
        };
        (!self.may_fall.contains(&counter)
            && drawn.iter().all(is_drawn)
            && first.indices().iter().enumerate().all(is_told))
        .then_some(())
    }
}
