//! Decides which `f32` sums of a task are too long to be added up plainly.
//!
//! Within a launch, such a sum is widened to `f64` (`lower::widen`). From one launch to the next,
//! a derivative is compensated (`engine::compensation`).

use rustc_hash::FxHashSet;

use super::{
    Nests, Placed,
    terms::{Add, Indexing, SHORT_SUM, adds_in},
};
use crate::ir::{AccessKind, Component, ComponentSet, Op, Reduction, Refusal, SUBGROUP_SIZE, Task};

const NEEDS_F64: &str = "its derivative here is a sum of so many terms that `f32` would lose it, and \
                         this device cannot add in `f64`; use another device, or smaller launches";

/// The compiled back ends add the terms for a fixed element in a register of each thread, and then
/// add the threads' sums. That stays accurate up to this many terms, and this many such elements.
const MOST_FIXED_TERMS: usize = 1 << 24;
const MOST_FIXED_SUMS: usize = 32;
/// The lanes of a GPU add their terms as a tree, so each group of them makes one term in memory.
const LANES: usize = SUBGROUP_SIZE;
/// The longest sum for a derivative that a device without `f64` is trusted with.
const MOST_TERMS_IN_F32: usize = 1 << 18;

/// What a launch does to the `f32` components of one slot.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    /// The components that it only adds to.
    pub added: ComponentSet,
    /// The components that it loads, or writes in another way.
    pub observed: ComponentSet,
    /// Those of `added` that are summed in `f64`.
    pub widened: ComponentSet,
    /// Roughly, how often an element of `added` is rounded at most.
    pub roundings: usize,
    /// Roughly, the terms for all elements together.
    pub terms: usize,
    /// Those of them whose elements depend on data, and so may all be one element.
    pub irregular_terms: usize,
}

impl Sums {
    /// Those of two tasks that one launch runs.
    pub fn followed_by(self, next: Self) -> Self {
        let observed = self.observed.union(next.observed);
        Self {
            added: self.added.union(next.added).without(observed),
            observed,
            widened: self.widened.union(next.widened),
            roundings: self.roundings.saturating_add(next.roundings),
            terms: self.terms.saturating_add(next.terms),
            irregular_terms: self.irregular_terms.saturating_add(next.irregular_terms),
        }
    }
}

/// How a device adds.
#[derive(Clone, Copy)]
pub struct Summation {
    /// Each thread first adds up its own terms for an element that all iterations add to.
    pub in_registers: bool,
    /// Iterations can add to the same `f64`.
    pub in_f64: bool,
    /// Lanes that add to one element make one term together, in any branch or loop.
    pub by_lanes: bool,
}

/// The sums of each slot. One that the device cannot make accurate is refused.
pub fn sums_of(task: &Task, device: Summation) -> Result<Vec<Sums>, Refusal> {
    let mut slots = vec![Sums::default(); task.slots.len()];
    let mut rescaled = Vec::new();
    task.body.walk(&mut |stmt| match stmt.op.access() {
        Some((component, _)) if matches!(stmt.op, Op::Rescale(..)) => rescaled.push(component),
        None | Some((_, AccessKind::Accumulate(Reduction::Add))) => {}
        Some((Component { slot, index }, _)) => slots[slot].observed.insert(index),
    });
    let mut adds = adds_in(task);
    if let Some(nests) = device.by_lanes.then(|| Nests::of(task)).flatten() {
        let is_add = |placed: &&Placed| matches!(placed.stmt.op, Op::Accumulate(_, Reduction::Add));
        let uniform = nests.placed.iter().filter(is_add).filter(|add| nests.is_uniform(add));
        let uniform = FxHashSet::from_iter(uniform.map(|add| std::ptr::from_ref(add.stmt)));
        for add in adds
            .iter_mut()
            .filter(|add| add.indexing == Indexing::Regular && uniform.contains(&add.stmt))
        {
            add.iterations = add.iterations.div_ceil(LANES);
        }
    }
    adds.retain(|add| !slots[add.component.slot].observed.contains(add.component.index));
    adds.sort_by_key(|add| add.component);
    let is_fixed = |add: &Add| add.indexing == Indexing::Fixed;
    let has_registers =
        device.in_registers && adds.iter().filter(|add| is_fixed(add)).count() <= MOST_FIXED_SUMS;

    for group in adds.chunk_by(|a, b| a.component == b.component) {
        let Component { slot, index } = group[0].component;
        let (sums, binding) = (&mut slots[slot], task.slots[slot].binding);
        let in_registers = has_registers && group.iter().all(is_fixed);
        let is_long = |add: &&Add| match in_registers {
            true => add.terms() > MOST_FIXED_TERMS || add.passes > SHORT_SUM,
            false => add.is_long(group.len()),
        };
        let mut long = group.iter().filter(is_long).peekable();
        let is_widened = long.peek().is_some() && device.in_f64;
        if !is_widened
            && (binding.adjoint || binding.dual)
            && let Some(add) = long.find(|add| add.least_per_element() > MOST_TERMS_IN_F32)
        {
            return Err(Refusal::not_differentiable(add.source, NEEDS_F64));
        }
        let roundings = |add: &Add| match add.most_per_element() {
            _ if is_widened => 1,
            terms if in_registers && add.iterations > 1 => (terms / LANES).min(SHORT_SUM / 2),
            terms => terms,
        };
        sums.added.insert(index);
        sums.widened = sums.widened.union(is_widened.then_some(index).into_iter().collect());
        sums.roundings = group.iter().map(roundings).fold(sums.roundings, usize::max);
        let irregular =
            group.iter().filter(|add| add.indexing == Indexing::Irregular && !is_widened);
        sums.irregular_terms =
            irregular.map(Add::terms).fold(sums.irregular_terms, usize::saturating_add);
        sums.terms = group.iter().map(Add::terms).fold(sums.terms, usize::saturating_add);
    }
    // Their sums can be widened, since a helper rescales them first. They cannot be compensated.
    for Component { slot, index } in rescaled {
        slots[slot].observed.insert(index);
        slots[slot].added = slots[slot].added.without(slots[slot].observed);
    }
    Ok(slots)
}
