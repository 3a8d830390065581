//! Works out the tickets of a list of updates, each of which has a *key*: the row-major number of the
//! counter's element.
//!
//! A device with few threads gives each a block of the list, and a copy of the counter that starts where
//! the blocks before it end. With many threads those copies would be too large. The list
//! is then put in the order of its keys by a stable radix sort, and one prefix sum serves all elements.
//! In a short list it is quicker for each update to look at all those before it.

use std::sync::Arc;

use super::scan::Helpers;
use crate::{
    analysis::Ranges,
    ir::{Binary, Component, Layout, Op, Reduction, Stmt, Type},
    lower::{
        formula::{Formulas, Num},
        helpers::{Array, extents, for_each},
    },
};

/// A pass of the sort handles at most this many bits of the keys.
const DIGIT_BITS: u32 = 7;
/// The keys that an iteration compares one with. All lanes load the same key, and none waits for a counter.
const TILE: usize = 128;
/// A list is short if it has no more pairs of places than this for each thread of the device.
const PAIRS_PER_THREAD: usize = 1 << 12;

pub(super) struct Updates {
    counter: Array,
    layout: Arc<Layout>,
    len: usize,
    /// The number of the counter's cells stands for no update.
    keys: Array,
    amounts: Amounts,
}

#[derive(Clone, Copy)]
enum Amounts {
    Equal(i64),
    Listed(Array),
}

impl Updates {
    /// An empty list with at least `len` places.
    pub fn new(helpers: &mut Helpers, counter: Component, len: usize) -> Self {
        let (task, mut known) = (&mut *helpers.task, Vec::new());
        let (ranges, len) = (Ranges::of(task), len.next_multiple_of(TILE));
        task.body.walk(&mut |stmt| {
            let is_update = stmt.op.written() == Some(counter);
            known.extend(is_update.then(|| ranges.get(stmt.value()).single()));
        });
        known.dedup();
        let (layout, counter) = (task.layout(counter.slot).clone(), Array::of(task, counter));
        let amounts = match known[..] {
            [Some(amount)] => Amounts::Equal(amount as i64),
            _ => Amounts::Listed(Array::temporary(task, &[len], counter.ty)),
        };
        let keys = Array::temporary(task, &[len], Type::I32);
        helpers.add(&[len], |f, at| keys.set(f, at, f.int(Type::I32, layout.cells() as i64)));
        Self { counter, layout, len, keys, amounts }
    }

    /// Lists the update that `stmt` makes. An index out of bounds is left for the task to report.
    pub fn enter<'b>(&self, f: &'b Formulas<'b>, place: Num<'b>, stmt: &Stmt) {
        let is_inside = f.num(f.build(|b| b.is_inside(stmt.indices(), self.layout.axes())));
        let axes = stmt.indices().iter().zip(self.layout.axes());
        let key = axes.fold(f.int(Type::I32, 0), |key, (&index, axis)| {
            key * axis.len as i64 + (f.num(index) - i64::from(axis.start))
        });
        self.keys.set(f, &[place], is_inside.select(key, self.layout.cells() as i64));
        if let Amounts::Listed(amounts) = self.amounts {
            amounts.set(f, &[place], f.num(stmt.value()));
        }
    }

    /// A temporary with the ticket of each place.
    pub fn tickets(&self, helpers: &mut Helpers) -> Array {
        let tickets = Array::temporary(helpers.task, &[self.len], self.counter.ty);
        if helpers.has_few_threads() {
            self.count_in_copies(helpers, tickets);
        } else if self.len.saturating_mul(self.len) <= PAIRS_PER_THREAD * helpers.threads {
            self.count_in_pairs(helpers, tickets);
        } else {
            self.count_in_order_of_keys(helpers, tickets);
        }
        tickets
    }

    fn amount<'b>(&self, f: &'b Formulas<'b>, place: Num<'b>) -> Num<'b> {
        match self.amounts {
            Amounts::Equal(amount) => f.int(self.counter.ty, amount),
            Amounts::Listed(amounts) => amounts.at(f, &[place]),
        }
    }

    /// What the element with this key holds before the launch.
    fn initial<'b>(&self, f: &'b Formulas<'b>, key: Num<'b>) -> Num<'b> {
        let (mut rest, mut indices) = (key, Vec::new());
        for (k, axis) in self.layout.axes().iter().enumerate().rev() {
            let len = axis.len.max(1) as i64;
            let position = if k == 0 { rest } else { rest.binary(Binary::Rem, len) };
            indices.insert(0, position + i64::from(axis.start));
            rest = rest / len;
        }
        self.counter.at(f, &indices)
    }

    fn count_in_copies(&self, helpers: &mut Helpers, tickets: Array) {
        let (cells, ty) = (self.layout.cells(), self.counter.ty);
        // The copies together are no longer than the list, unless there is just one.
        let blocks = helpers.blocks(self.len, cells);
        // Each copy starts on a cache line of its own.
        let row = (cells + 1).next_multiple_of(16);
        let copies = Array::temporary(helpers.task, &[blocks.count, row], ty);
        if blocks.count > 1 {
            helpers.add(&[blocks.count, row], |f, at| copies.set(f, at, f.int(ty, 0)));
            helpers.add(&[blocks.count], |f, at| {
                blocks.each(f, at[0], |place| {
                    copies.advance(f, &[at[0], self.keys.at(f, &[place])], self.amount(f, place));
                });
            });
        }
        if cells > self.len {
            helpers.add(&[1], |f, at| {
                blocks.each(f, at[0], |place| {
                    let key = self.keys.at(f, &[place]);
                    f.when(key.lt(cells as i64), || {
                        copies.set(f, &[at[0], key], self.initial(f, key))
                    });
                });
            });
        } else {
            helpers.add(&[cells], |f, at| {
                let sum = f.variable(self.initial(f, at[0]));
                for_each(f, [0, blocks.count as i64].map(|end| f.int(Type::I32, end)), |block| {
                    let (before, own) = (f.get(sum), copies.at(f, &[block, at[0]]));
                    copies.set(f, &[block, at[0]], before);
                    f.set(sum, before + own);
                });
            });
        }
        helpers.add(&[blocks.count], |f, at| {
            blocks.each(f, at[0], |place| {
                let element = [at[0], self.keys.at(f, &[place])];
                tickets.set(f, &[place], copies.advance(f, &element, self.amount(f, place)));
            });
        });
    }

    fn count_in_pairs(&self, helpers: &mut Helpers, tickets: Array) {
        let (cells, ty) = (self.layout.cells() as i64, self.counter.ty);
        helpers.add(&[self.len], |f, at| {
            let key = self.keys.at(f, at);
            f.when(key.lt(cells), || tickets.set(f, at, self.initial(f, key)));
        });
        helpers.add(&[self.len / TILE, self.len], |f, at| {
            let (first, place) = (at[0] * TILE as i64, at[1]);
            let (key, sum) = (self.keys.at(f, &[place]), f.variable(f.int(ty, 0)));
            let count = key
                .lt(cells)
                .select((place - first).binary(Binary::Min, TILE as i64), f.int(Type::I32, 0));
            for_each(f, [first, count], |earlier| {
                let is_same = self.keys.at(f, &[earlier]).eq(key);
                f.set(sum, f.get(sum) + is_same.select(self.amount(f, earlier), f.int(ty, 0)));
            });
            f.when(f.get(sum).ne(0), || {
                f.effect(Op::Accumulate(tickets.component, Reduction::Add), &[place, f.get(sum)]);
            });
        });
    }

    fn count_in_order_of_keys(&self, helpers: &mut Helpers, tickets: Array) {
        let (cells, ty) = (self.layout.cells(), self.counter.ty);
        let [keys, places] = self.sorted(helpers);
        let sums = match self.amounts {
            Amounts::Equal(amount) => Amounts::Equal(amount),
            Amounts::Listed(_) => {
                let sums = Array::temporary(helpers.task, &[self.len], ty);
                helpers.add(&[self.len], |f, at| sums.set(f, at, self.amount(f, places.at(f, at))));
                helpers.scan(sums, self.len, |f| f.int(ty, 0));
                Amounts::Listed(sums)
            }
        };
        fn sum_before<'b>(f: &'b Formulas<'b>, sums: Amounts, ty: Type, rank: Num<'b>) -> Num<'b> {
            match sums {
                Amounts::Equal(amount) => rank.cast(ty) * amount,
                Amounts::Listed(sums) => sums.at(f, &[rank]),
            }
        }
        // By key, what turns the sum over all keys into a ticket.
        let offsets = Array::temporary(helpers.task, &[cells], ty);
        helpers.add(&[self.len], |f, at| {
            let (rank, key) = (at[0], keys.at(f, at));
            let previous = keys.at(f, &[(rank - 1).binary(Binary::Max, 0)]);
            f.when((rank.eq(0) | previous.ne(key)) & key.lt(cells as i64), || {
                offsets.set(f, &[key], self.initial(f, key) - sum_before(f, sums, ty, rank));
            });
        });
        helpers.add(&[self.len], |f, at| {
            let key = keys.at(f, at);
            f.when(key.lt(cells as i64), || {
                let ticket = offsets.at(f, &[key]) + sum_before(f, sums, ty, at[0]);
                tickets.set(f, &[places.at(f, at)], ticket);
            });
        });
    }

    /// The keys in ascending order, and the place that each has in the list.
    fn sorted(&self, helpers: &mut Helpers) -> [Array; 2] {
        let bits = self.layout.cells().max(1).ilog2() + 1;
        let passes = bits.div_ceil(DIGIT_BITS);
        let width = bits.div_ceil(passes);
        let (digits, tiles) = (1 << width, self.len / TILE);
        // By digit and then by tile: the place in the output of the first such key.
        let starts = Array::temporary(helpers.task, &[digits * tiles], Type::I32);
        let lists = [(); 2]
            .map(|()| Array::temporaries(helpers.task, extents(&[self.len]), [Type::I32; 2]));
        let (mut keys, mut places) = (self.keys, None::<Array>);
        for (pass, to) in (0..passes).zip(lists.iter().cycle()) {
            let digit = Digit { keys, shift: pass * width, width };
            helpers.add(&[tiles, digits], |f, at| {
                let whole = [at[0] * TILE as i64, f.int(Type::I32, TILE as i64)];
                starts.set(f, &[at[1] * tiles as i64 + at[0]], digit.count(f, at[1], whole));
            });
            helpers.scan(starts, digits * tiles, |f| f.int(Type::I32, 0));
            helpers.add(&[tiles, TILE], |f, at| {
                let first = at[0] * TILE as i64;
                let (place, own) = (first + at[1], digit.at(f, first + at[1]));
                let start = starts.at(f, &[own * tiles as i64 + at[0]]);
                let rank = [start + digit.count(f, own, [first, at[1]])];
                to[0].set(f, &rank, keys.at(f, &[place]));
                to[1].set(f, &rank, places.map_or(place, |places| places.at(f, &[place])));
            });
            (keys, places) = (to[0], Some(to[1]));
        }
        lists[(passes as usize - 1) % 2]
    }
}

/// The bits of the keys that one pass of the sort looks at.
#[derive(Clone, Copy)]
struct Digit {
    keys: Array,
    shift: u32,
    width: u32,
}

impl Digit {
    fn at<'b>(self, f: &'b Formulas<'b>, place: Num<'b>) -> Num<'b> {
        (self.keys.at(f, &[place]) >> i64::from(self.shift)) & ((1 << self.width) - 1)
    }

    /// How many keys have this value of the digit, among so many from a first one on.
    fn count<'b>(self, f: &'b Formulas<'b>, value: Num<'b>, span: [Num<'b>; 2]) -> Num<'b> {
        let (count, shift) = (f.variable(f.int(Type::I32, 0)), i64::from(self.shift));
        let (wanted, mask) = (value << shift, ((1 << self.width) - 1) << shift);
        for_each(f, span, |place| {
            let matches = (self.keys.at(f, &[place]) & mask).eq(wanted);
            f.set(count, f.get(count) + matches.cast(Type::I32));
        });
        f.get(count)
    }
}
