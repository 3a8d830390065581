//! Numbers the marked entries of a table in their order, in parallel. A replay therefore gives every
//! cell the block that it had in the recording, on any device.

use super::{
    BoundTask,
    addresses::{Addresses, OwnCell, quotient, remainder},
};
use crate::{
    fields::{MARKED, Node, Part, Placement, Registry, StorageId, TALLY_RADIX},
    ir::{Binary, Op, Reduction, Source, Value, Values},
};

pub fn clear_marks(registry: &Registry, pointer: &Node, at: Source) -> BoundTask {
    Addresses::upkeep(registry, at, |this| {
        let (params, entry) = this.visit(Placement::entries(pointer));
        let zero = this.b.int(0);
        this.store(pointer.part(Part::Marks), 0, &entry.indices, zero);
        let number = this.entry_number(&entry);
        let first_tally = quotient(&mut this.b, number, TALLY_RADIX);
        let in_group = remainder(&mut this.b, number, TALLY_RADIX);
        let leads_group = this.b.binary_with(Binary::Eq, in_group, 0);
        this.when(leads_group, |this| {
            let tallies = pointer.part(Part::Tallies);
            let indices = this.unflatten(tallies, first_tally);
            (0..this.levels(pointer)).for_each(|level| this.store(tallies, level, &indices, zero));
        });
        let is_first = this.b.binary_with(Binary::Eq, number, 0);
        this.when(is_first, |this| this.store(pointer.part(Part::Counts), MARKED, &[], zero));
        params
    })
}

/// Leaves marks on just the entries that `chosen` picks, given the entry's mark and its block, and
/// counts them. It follows `clear_marks`.
pub fn count_marks(
    registry: &Registry,
    pointer: &Node,
    at: Source,
    chosen: impl FnOnce(&mut Addresses, Value, Value) -> Value,
) -> BoundTask {
    Addresses::upkeep(registry, at, |this| {
        let (params, entry) = this.visit(Placement::entries(pointer));
        let [mark, block] =
            [Part::Marks, Part::Table].map(|part| this.load(pointer.part(part), 0, &entry.indices));
        let is_chosen = chosen(this, mark, block);
        let mark = this.b.cast(is_chosen, this.b.ty(mark));
        this.store(pointer.part(Part::Marks), 0, &entry.indices, mark);
        this.when(is_chosen, |this| {
            let (mut group, tallies) = (this.entry_number(&entry), pointer.part(Part::Tallies));
            for level in 0..this.levels(pointer) {
                group = quotient(&mut this.b, group, TALLY_RADIX);
                let indices = this.unflatten(tallies, group);
                this.add(tallies, level, &indices, mark);
            }
            this.add(pointer.part(Part::Counts), MARKED, &[], mark);
        });
        params
    })
}

/// Runs `each` for every marked entry, with the number of those before it.
pub fn for_each_marked(
    registry: &Registry,
    pointer: &Node,
    at: Source,
    each: impl FnOnce(&mut Addresses, &OwnCell, Value),
) -> BoundTask {
    Addresses::upkeep(registry, at, |this| {
        let (params, entry) = this.visit(Placement::entries(pointer));
        let (marks, tallies) = (pointer.part(Part::Marks), pointer.part(Part::Tallies));
        let mark = this.load(marks, 0, &entry.indices);
        let is_marked = this.b.binary_with(Binary::Ne, mark, 0);
        this.when(is_marked, |this| {
            let (mut rank, mut number) = (this.b.int(0), this.entry_number(&entry));
            let levels = (0..this.levels(pointer)).map(|level| (tallies, level));
            for (counts, level) in [(marks, 0)].into_iter().chain(levels) {
                let earlier = remainder(&mut this.b, number, TALLY_RADIX);
                let first = this.b.binary(Binary::Sub, number, earlier);
                let pass = this.b.open_loop(&[rank]);
                let sibling = this.b.binary(Binary::Add, first, pass[0]);
                let indices = this.unflatten(counts, sibling);
                let count = this.load(counts, level, &indices);
                let sum = this.b.binary(Binary::Add, pass[1], count);
                rank = this.b.close_loop(earlier, &[rank], pass, &[sum])[0];
                number = quotient(&mut this.b, number, TALLY_RADIX);
            }
            each(this, &entry, rank);
        });
        params
    })
}

impl Addresses<'_> {
    fn levels(&self, pointer: &Node) -> usize {
        self.registry.buffer_layout(pointer.part(Part::Tallies)).types().len()
    }

    fn add(&mut self, storage: StorageId, index: usize, indices: &[Value], amount: Value) {
        let component = self.component(storage, index);
        self.b.write(Op::Accumulate(component, Reduction::Add), indices, amount);
    }

    /// Counted from the first entry of block one.
    fn entry_number(&mut self, entry: &OwnCell) -> Value {
        let (b, mut number) = (&mut self.b, None);
        for (axis, &index) in entry.placement.axes().iter().zip(&entry.indices) {
            number = Some(match number {
                None => b.binary_with(Binary::Sub, index, u8::from(entry.placement.pool.is_some())),
                Some(outer) => {
                    let earlier = b.binary_with(Binary::Mul, outer, axis.len as f64);
                    b.binary(Binary::Add, earlier, index)
                }
            });
        }
        number.unwrap_or_else(|| b.int(0))
    }

    /// The inverse of `entry_number`, for the marks or the tallies.
    fn unflatten(&mut self, storage: StorageId, mut number: Value) -> Values {
        let mut indices = Values::new();
        for (axis, extent) in self.registry.buffer_layout(storage).axes().iter().enumerate().rev() {
            let index = match axis {
                0 => {
                    let is_pool = self.registry.capacity(storage).is_some();
                    self.b.binary_with(Binary::Add, number, u8::from(is_pool))
                }
                _ => remainder(&mut self.b, number, extent.len),
            };
            indices.insert(0, index);
            number = quotient(&mut self.b, number, extent.len);
        }
        indices
    }
}
