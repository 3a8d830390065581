//! Gives blocks to the cells of a pointer node, and takes them back.

use super::{
    BoundTask,
    addresses::Addresses,
    ranking::{clear_marks, count_marks, for_each_marked},
};
use crate::{
    fields::{HIGH, MARKED, Node, Part, Registry, VACANT},
    ir::{Binary, Source, Unary, Value, Values},
};

/// Gives a block to each marked cell that has none: first the vacant ones, then new ones.
pub fn allocate(registry: &Registry, pointer: &Node, at: Source) -> [BoundTask; 3] {
    let (counts, demanded) = (pointer.part(Part::Counts), pointer.part(Part::Demand));
    let count = count_marks(registry, pointer, at, |this, mark, block| {
        let is_marked = this.b.binary_with(Binary::Ne, mark, 0);
        let is_missing = this.b.binary_with(Binary::Eq, block, 0);
        // A launch that ran out of memory in a later pool has left blocks that it never activated.
        let is_active = this.load(pointer.part(Part::Active), 0, &[block]);
        let is_in_order = this.b.binary(Binary::Or, is_missing, is_active);
        let is_left_over = this.b.unary(Unary::Not, is_in_order);
        this.when(is_left_over, |this| {
            let is_unwanted = this.b.unary(Unary::Not, is_marked);
            this.store(pointer.part(Part::Doomed), 0, &[block], is_unwanted);
        });
        this.b.binary(Binary::And, is_marked, is_missing)
    });
    // If the pool cannot grow, the launch ends here, with the counts as they were.
    let demand = serial(registry, pointer, at, |this, [high, vacant, marked]| {
        let reused = this.b.binary(Binary::Min, vacant, marked);
        let added = this.b.binary(Binary::Sub, marked, reused);
        let high = this.b.binary(Binary::Add, high, added);
        for (count, value) in [(HIGH, high), (VACANT, vacant), (MARKED, marked)] {
            this.store(demanded, count, &[], value);
        }
    });
    let assign = for_each_marked(registry, pointer, at, |this, entry, rank| {
        let [high, vacant, marked] = [HIGH, VACANT, MARKED].map(|k| this.load(demanded, k, &[]));
        let height = this.b.binary(Binary::Sub, vacant, rank);
        let is_new = this.b.binary_with(Binary::Le, height, 0);
        let top = this.b.binary_with(Binary::Max, height, 0);
        let reused = this.load(pointer.part(Part::Vacant), 0, &[top]);
        let later = this.b.binary(Binary::Sub, marked, rank);
        let before = this.b.binary(Binary::Sub, high, later);
        let new = this.b.binary_with(Binary::Add, before, 1);
        let block = this.b.select(is_new, new, reused);
        this.store(pointer.part(Part::Table), 0, &entry.indices, block);
        for (axis, &position) in entry.position.iter().enumerate() {
            this.store(pointer.part(Part::Origins), axis, &[block], position);
        }
        let is_first = this.b.binary_with(Binary::Eq, rank, 0);
        this.when(is_first, |this| {
            let left = this.b.binary(Binary::Sub, vacant, marked);
            let left = this.b.binary_with(Binary::Max, left, 0);
            this.store(counts, HIGH, &[], high);
            this.store(counts, VACANT, &[], left);
        });
    });
    [count, demand, assign]
}

/// Takes back the blocks of the inactive cells, which hold nothing but zeros by now.
pub fn release(registry: &Registry, pointer: &Node, at: Source) -> [BoundTask; 4] {
    let counts = pointer.part(Part::Counts);
    let count = count_marks(registry, pointer, at, |this, _, block| {
        let is_present = this.b.binary_with(Binary::Ne, block, 0);
        let is_active = this.load(pointer.part(Part::Active), 0, &[block]);
        let is_inactive = this.b.unary(Unary::Not, is_active);
        this.b.binary(Binary::And, is_present, is_inactive)
    });
    let push = for_each_marked(registry, pointer, at, |this, entry, rank| {
        let block = this.load(pointer.part(Part::Table), 0, &entry.indices);
        let vacant = this.load(counts, VACANT, &[]);
        let below = this.b.binary(Binary::Add, vacant, rank);
        let (height, none) = (this.b.binary_with(Binary::Add, below, 1), this.b.int(0));
        let no = this.b.bool(false);
        this.store(pointer.part(Part::Doomed), 0, &[block], no);
        this.store(pointer.part(Part::Vacant), 0, &[height], block);
        this.store(pointer.part(Part::Table), 0, &entry.indices, none);
    });
    let settle = serial(registry, pointer, at, |this, [_, vacant, marked]| {
        let vacant = this.b.binary(Binary::Add, vacant, marked);
        this.store(counts, VACANT, &[], vacant);
    });
    [clear_marks(registry, pointer, at), count, push, settle]
}

/// A task that is given the counts.
fn serial(
    registry: &Registry,
    pointer: &Node,
    at: Source,
    build: impl FnOnce(&mut Addresses, [Value; 3]),
) -> BoundTask {
    Addresses::upkeep(registry, at, |this| {
        let counts = pointer.part(Part::Counts);
        let values = [HIGH, VACANT, MARKED].map(|count| this.load(counts, count, &[]));
        build(this, values);
        Values::new()
    })
}
