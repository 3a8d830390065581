//! A radix sort, from the lowest byte of the keys to the highest.
//!
//! A pass cuts the list into tiles, and counts the keys of each tile by their digit. The running sum of those
//! counts, digit by digit, says where each tile's keys with that digit go. On a CPU a thread then moves the
//! keys of its tile in order; on a GPU a workgroup ranks them by votes, and sorts them in its own memory,
//! so that adjacent lanes write to adjacent places.

use super::{LANES, Scan, ScratchTree, nth};
use crate::{ir::Type, prelude::*};

const DIGIT_BITS: i32 = 8;
const DIGITS: usize = 1 << DIGIT_BITS;
/// A workgroup has a thread for each digit.
const SUBGROUPS: usize = DIGITS / LANES;
/// Each thread takes at most this many items, which leaves the workgroup room for all of its tile.
const MOST_ROUNDS: usize = 8;
/// The threads take several items each only if that leaves this many workgroups.
const FEWEST_GROUPS: usize = 256;
/// A shorter tile is not worth a thread of a CPU.
const SHORTEST_RUN: usize = 1 << 13;

/// One word of a key, whose bits are in the order of the keys, and the coordinate that the key came from.
type Item = Vector<i32, 2>;

/// Sorts fields of one axis, in ascending order. Equal keys keep their order, and NaNs come last.
///
/// ```
/// # use costate::{ndarray::array, prelude::*, primitives::Sort};
/// # let rt = Runtime::new(Device::interpreter())?;
/// let (keys, order) = (rt.field::<f32>("keys", [4])?, rt.field::<i32>("order", [4])?);
/// rt.write(keys, &array![2.5, -1.0, 2.5, 0.0])?;
/// Sort::new(&rt, 4)?.sort(keys, order)?;
/// assert_eq!(rt.read(keys)?, array![-1.0, 0.0, 2.5, 2.5].into_dyn());
/// assert_eq!(rt.read(order)?, array![1, 3, 0, 2].into_dyn());
/// # Ok::<(), costate::Error>(())
/// ```
#[derive(Debug)]
pub struct Sort<K: Number> {
    workspace: ScratchTree,
    /// Each pass goes from one to the other.
    items: [Field<Item>; 2],
    starts: Field<i32>,
    scan: Scan<i32>,
    /// For each word of the keys, from the lowest on: puts it into the first of the `items`.
    fetch_words: Vec<Kernel<Field<K>>>,
    /// These two take the shift that gives the digit.
    count: Kernel<(Field<Item>, Expr<i32>)>,
    distribute: Kernel<([Field<Item>; 2], Expr<i32>)>,
    finish: Kernel<Field<i32>>,
    rearrange: Kernel<Field<K>>,
}

/// How the list is cut. Items that sort last fill up the last tile.
#[derive(Clone, Copy)]
struct Tiles {
    count: usize,
    size: usize,
    /// By digit and then by tile: the number of such items, and then the place of the first in the output.
    starts: Field<i32>,
}

impl<K: Number> Sort<K> {
    /// For fields of `len` elements. It works in one more field of keys and four of indices.
    pub fn new(rt: &Runtime, len: usize) -> Result<Self> {
        let machine = rt.session()?.engine.queue.backend.machine();
        let has_workgroups = machine.is_gpu();
        let size = match has_workgroups {
            true => DIGITS * (len / (DIGITS * FEWEST_GROUPS)).clamp(1, MOST_ROUNDS),
            false => len.div_ceil((len / SHORTEST_RUN).clamp(1, machine.threads)).max(1),
        };
        let count = len.div_ceil(size).max(1);
        let (unsorted, items, starts, next) = rt.declare_tree(|root| {
            let items = [(); 2].map(|()| root.dense([count * size]).place::<Item>("sort"));
            let starts = root.dense([DIGITS * count]).place("sort");
            let next = (!has_workgroups).then(|| root.dense([count, DIGITS]).place("sort"));
            (root.dense([len]).place::<K>("sort"), items, starts, next)
        })?;
        let (workspace, tiles) =
            (ScratchTree::new(rt, len, unsorted), Tiles { count, size, starts });
        workspace.vouch_for_stores(&[&items[0], &items[1], &starts])?;

        let fetch_word = |word: usize| {
            rt.kernel("sort", |keys: Field<K>| {
                parallel(count * size, |i| {
                    let origin = if word == 0 { nth(keys, i) } else { items[0].at(i).y() };
                    let is_key = (origin - keys.range(0).start).lt(len as i32);
                    let bits =
                        if_else(is_key, || ordered_word(keys.at(origin), word), || Expr::from(-1));
                    items[0].set(i, [bits, origin]);
                });
            })
        };
        let fetch_words = (0..size_of::<K>() / 4).map(fetch_word).collect::<Result<_>>()?;
        let count = rt.kernel("sort", |from: Field<Item>, shift: Expr<i32>| match next {
            Some(next) => tiles.count_in_turn(from, shift, next),
            None => tiles.count_together(from, shift),
        })?;
        let distribute =
            rt.kernel("sort", |items: [Field<Item>; 2], shift: Expr<i32>| match next {
                Some(next) => tiles.distribute_in_turn(items, shift, next),
                None => tiles.distribute_together(items, shift),
            })?;
        let finish = rt.kernel("sort", |order: Field<i32>| {
            parallel(len, |i| order.set(nth(order, i), items[0].at(i).y()));
        })?;
        let rearrange = rt.kernel("sort", |given: Field<K>| {
            parallel(len, |i| unsorted.set(i, given.at(nth(given, i))));
            let first = given.range(0).start;
            parallel(len, |i| given.set(first + i, unsorted.at(items[0].at(i).y() - first)));
        })?;
        let scan = Scan::new(rt, DIGITS * tiles.count)?;
        Ok(Self {
            workspace,
            items,
            starts,
            scan,
            fetch_words,
            count,
            distribute,
            finish,
            rearrange,
        })
    }

    /// Fills `order` with the coordinates of the least key, of the next, and so on. A kernel that
    /// reads `payload.at(order.at(i))` then finds any payload sorted.
    #[track_caller]
    pub fn order(&self, keys: Field<K>, order: Field<i32>) -> Result<()> {
        let _hold = self.workspace.owner.rt.hold()?;
        self.sort_items(keys, order)?;
        self.finish.launch(order)
    }

    /// As [`order`](Self::order), and rearranges the keys too. Their derivatives move with them.
    #[track_caller]
    pub fn sort(&self, keys: Field<K>, order: Field<i32>) -> Result<()> {
        let _hold = self.workspace.owner.rt.hold()?;
        self.sort_items(keys, order)?;
        self.rearrange.launch(keys)?;
        self.finish.launch(order)
    }

    /// Leaves the result in the first of the `items`.
    #[track_caller]
    fn sort_items(&self, keys: Field<K>, order: Field<i32>) -> Result<()> {
        self.workspace.check(&keys)?;
        self.workspace.check(&order)?;
        let mut items = self.items;
        for fetch_word in &self.fetch_words {
            self.workspace.owner.rt.run_detached(|| fetch_word.launch(keys))?;
            for shift in (0..32).step_by(DIGIT_BITS as usize) {
                self.count.launch((items[0], shift))?;
                self.scan.exclusive(self.starts, self.starts)?;
                self.distribute.launch((items, shift))?;
                items.reverse();
            }
        }
        Ok(())
    }
}

/// A word of an unsigned number that is in the same order as the keys, from the lowest word on.
fn ordered_word<K: Number>(key: Expr<K>, word: usize) -> Expr<i32> {
    let wide = |number: Expr<i64>| match word {
        0 => number.cast(),
        _ => (number >> 32).cast::<i32>() ^ i32::MIN,
    };
    match K::TYPE {
        Type::F32 => {
            let (bits, infinity) = (key.bitcast::<i32>(), f32::INFINITY.to_bits() as i32);
            let size = (bits & i32::MAX).min(infinity + 1);
            select::<i32>(bits.lt(0) & size.le(infinity), -size, size) ^ i32::MIN
        }
        Type::F64 => {
            let (bits, infinity) = (key.bitcast::<i64>(), f64::INFINITY.to_bits() as i64);
            let size = (bits & i64::MAX).min(infinity + 1);
            wide(select::<i64>(bits.lt(0i64) & size.le(infinity), -size, size))
        }
        Type::I64 => wide(key.cast()),
        Type::U32 => key.cast(),
        _ => key.cast::<i32>() ^ i32::MIN,
    }
}

fn digit_of(item: Item, shift: Expr<i32>) -> Expr<i32> {
    (item.x() >> shift) & (DIGITS as i32 - 1)
}

fn count_ones(bits: Expr<u32>) -> Expr<i32> {
    let pairs = bits - ((bits >> 1u32) & 0x5555_5555u32);
    let nibbles = (pairs & 0x3333_3333u32) + ((pairs >> 2u32) & 0x3333_3333u32);
    let bytes = (nibbles + (nibbles >> 4u32)) & 0x0f0f_0f0fu32;
    ((bytes * 0x0101_0101u32) >> 24u32).cast()
}

impl Tiles {
    fn entry(self, tile: Expr<i32>, digit: Expr<i32>) -> Expr<i32> {
        digit * self.count as i32 + tile
    }

    /// `counts` has a row for each tile.
    fn count_in_turn(self, from: Field<Item>, shift: Expr<i32>, counts: Field<i32>) {
        parallel(self.count, |tile| {
            repeat(DIGITS, |digit| counts.set((tile, digit), 0));
            repeat(self.size, |k| {
                counts.add((tile, digit_of(from.at(tile * self.size as i32 + k), shift)), 1);
            });
            repeat(DIGITS, |digit| {
                self.starts.set(self.entry(tile, digit), counts.at((tile, digit)))
            });
        });
    }

    /// `next` has a row for each tile.
    fn distribute_in_turn(self, [from, to]: [Field<Item>; 2], shift: Expr<i32>, next: Field<i32>) {
        parallel(self.count, |tile| {
            repeat(DIGITS, |digit| {
                next.set((tile, digit), self.starts.at(self.entry(tile, digit)))
            });
            repeat(self.size, |k| {
                let item = from.at(tile * self.size as i32 + k);
                to.set(next.fetch_add((tile, digit_of(item, shift)), 1), item);
            });
        });
    }

    /// The items of one thread. Each subgroup has a run of the tile, and takes an item for each lane in a round.
    fn own_items(self, from: Field<Item>, tile: Expr<i32>, group: Workgroup) -> Vec<Item> {
        let rounds = (self.size / DIGITS) as i32;
        let first = tile * self.size as i32 + (group.thread() - group.lane()) * rounds;
        (0..rounds).map(|round| from.at(first + group.lane() + round * LANES as i32)).collect()
    }

    fn count_together(self, from: Field<Item>, shift: Expr<i32>) {
        workgroups(self.count, DIGITS, |tile, group| {
            let (items, counts) = (self.own_items(from, tile, group), group.array::<i32>([DIGITS]));
            items.into_iter().for_each(|item| counts.add(digit_of(item, shift), 1));
            group.barrier();
            self.starts.set(self.entry(tile, group.thread()), counts.at(group.thread()));
        });
    }

    fn distribute_together(self, [from, to]: [Field<Item>; 2], shift: Expr<i32>) {
        workgroups(self.count, DIGITS, |tile, group| {
            let (items, thread) = (self.own_items(from, tile, group), group.thread());
            let start = self.starts.at(self.entry(tile, thread));
            let (subgroup, lane) = (thread / LANES as i32, group.lane().cast::<u32>());
            // By subgroup and digit: the items so far, and in the end the place of the first in the sorted tile.
            let counts = group.array::<i32>([SUBGROUPS, DIGITS]);
            let (totals, sorted) =
                (group.array::<i32>([SUBGROUPS]), group.array::<Item>([self.size]));
            // By digit: the places in the output less those in the sorted tile.
            let distances = group.array::<i32>([DIGITS]);
            let rank_in_subgroup = |&item: &Item| {
                let digit = digit_of(item, shift);
                let peers = (0..DIGIT_BITS).fold(Expr::from(u32::MAX), |peers, bit| {
                    let is_set = (digit & (1 << bit)).ne(0);
                    let votes = group.ballot(is_set);
                    peers & select::<u32>(is_set, votes, !votes)
                });
                let earlier = count_ones(peers & !(Expr::from(u32::MAX) << lane));
                let before = counts.at((subgroup, digit));
                group.barrier();
                when((peers >> lane).eq(1u32), || counts.add((subgroup, digit), earlier + 1));
                group.barrier();
                before + earlier
            };
            let ranks = Vec::from_iter(items.iter().map(rank_in_subgroup));

            let own_counts = Vec::from_iter((0..SUBGROUPS).map(|k| counts.at((k as i32, thread))));
            let total = own_counts.iter().fold(Expr::<i32>::zero(), |sum, &count| sum + count);
            let up_to = group.subgroup_scan::<i32>(total);
            when(group.lane().eq(LANES as i32 - 1), || totals.set(subgroup, up_to));
            group.barrier();
            let earlier = |k: i32| select::<i32>(subgroup.gt(k), totals.at(k), 0);
            let mut first = (0..SUBGROUPS as i32).fold(up_to - total, |sum, k| sum + earlier(k));
            distances.set(thread, start - first);
            for (k, count) in own_counts.into_iter().enumerate() {
                counts.set((k as i32, thread), first);
                first += count;
            }
            group.barrier();

            // Each place gets one item. Adding it to the zero there needs no check for races, as setting it would.
            for (item, rank) in items.into_iter().zip(ranks) {
                sorted.add(counts.at((subgroup, digit_of(item, shift))) + rank, item);
            }
            group.barrier();
            for place in (0..self.size).step_by(DIGITS).map(|first| thread + first as i32) {
                let item = sorted.at(place);
                to.set(distances.at(digit_of(item, shift)) + place, item);
            }
        });
    }
}
