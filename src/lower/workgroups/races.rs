//! Checks at run time for the races in shared arrays that `analysis::shared_races` could not rule out.
//!
//! Each suspect access adds its thread and its *site* to the stamp of its element. At the next barrier the
//! threads go through the stamps, and fail at one that has two threads and two sites that conflict.
//!
//! ```text
//! a[k] = v    =>   stamps[k] |= thread, site
//! barrier          a[k] = v
//!                  barrier
//!                  for each own k: assert stamps[k] shows no race; stamps[k] = 0
//!                  barrier
//! ```

use rustc_hash::FxHashMap;

use super::new_arrays;
use crate::{
    analysis::{SharedRaces, THREAD_BITS},
    ir::{
        AccessKind, Binary, Builder, Constant, Failure, MAX_THREADS, Op, Reduction, Scratch,
        Source, Task, Threads, Type, Value, append, prepend, rewrite,
    },
};

const SITE_SHIFT: u32 = 2 * THREAD_BITS;
/// A stamp has room for three more, which stand for all later sites of their kind.
const MAX_SITES: usize = (u32::BITS - SITE_SHIFT) as usize - 3;

#[derive(Clone, Copy, PartialEq)]
struct SharedSite {
    touch: AccessKind,
    /// What it stores, if that is a constant.
    constant: Option<Constant>,
    source: Source,
}

impl SharedSite {
    fn commutes_with(self, other: Self) -> bool {
        self.touch == other.touch
            && (self.touch != AccessKind::Store
                || self.constant.is_some() && self.constant == other.constant)
    }
}

struct Stamps {
    of: Scratch,
    array: Scratch,
    sites: Vec<SharedSite>,
}

pub fn check_shared_races(task: &mut Task, threads: Threads) {
    let races = SharedRaces::of(task, threads);
    let (mut new_array, mut all) = (new_arrays(task), Vec::<Stamps>::new());
    let (mut constants, mut numbers, mut bits) = (FxHashMap::default(), 0.., FxHashMap::default());
    task.body.walk(&mut |stmt| {
        if let Op::Const(constant) = stmt.op {
            constants.insert(stmt.result(), constant);
        }
        let number = SharedRaces::is_numbered(&stmt.op).then(|| numbers.next()).flatten();
        let Some((number, (of, touch))) =
            number.filter(|n| races.accesses.contains(n)).zip(stmt.op.array_access())
        else {
            return;
        };
        let table = all.iter().position(|stamps| stamps.of == of).unwrap_or_else(|| {
            all.push(Stamps { of, array: new_array(of.len), sites: Vec::new() });
            all.len() - 1
        });
        let constant = constants.get(&stmt.value()).copied().filter(|_| touch == AccessKind::Store);
        let site = all[table].number_of(SharedSite { touch, constant, source: stmt.source });
        bits.insert(number, (all[table].array, 1u32 << SITE_SHIFT << site));
    });
    if all.is_empty() {
        return;
    }

    let check_all = |b: &mut Builder| {
        all.iter().for_each(|stamps| stamps.check(b, threads));
        b.effect(Op::Barrier, &[]);
    };
    let mut numbers = 0..;
    rewrite(task, |b, stmt| {
        let Some(number) = SharedRaces::is_numbered(&stmt.op).then(|| numbers.next()).flatten()
        else {
            return b.push(stmt);
        };
        if let Some(&(array, site)) = bits.get(&number) {
            // The complement is the largest number less this one, so the stamp is linear in the thread.
            let (thread, last) = (b.cast(threads.index, Type::U32), MAX_THREADS as u32 - 1);
            let less = b.binary_with(Binary::Mul, thread, last);
            let most = b.number((site | last << THREAD_BITS).into(), less);
            let stamp = b.binary(Binary::Sub, most, less);
            b.effect(Op::Combine(array, Reduction::Or), &[stmt.operands[0], stamp]);
        }
        let results = b.push(stmt);
        if races.barriers.contains(&number) {
            check_all(b);
        }
        results
    });
    if races.barriers.contains(&numbers.start) {
        append(task, |b| {
            b.effect(Op::Barrier, &[]);
            check_all(b);
        });
    }
    prepend(task, |b| {
        let zero = b.constant(Constant::from_i64(Type::U32, 0));
        threads.fill(b, &Vec::from_iter(all.iter().map(|stamps| (stamps.array, zero))));
    });
}

impl Stamps {
    fn number_of(&mut self, mut site: SharedSite) -> usize {
        let mut known = self.sites.iter().position(|&known| known == site);
        if known.is_none() && self.sites.len() >= MAX_SITES {
            site.constant = None;
            known = self
                .sites
                .iter()
                .rposition(|known| (known.touch, known.constant) == (site.touch, None));
        }
        known.unwrap_or_else(|| {
            self.sites.push(site);
            self.sites.len() - 1
        })
    }

    fn check(&self, b: &mut Builder, threads: Threads) {
        threads.share_out(b, self.array.len, |b, position| {
            let stamp = b.emit(Op::Recall(self.array), &[position], Type::U32);
            let (zero, complements) =
                (b.number(0.0, stamp), b.binary_with(Binary::Shr, stamp, THREAD_BITS));
            b.effect(Op::Stash(self.array), &[position, zero]);
            let both = b.binary(Binary::And, stamp, complements);
            let differences = b.binary_with(Binary::And, both, MAX_THREADS as u32 - 1);
            let has_two_threads = b.binary(Binary::Ne, differences, zero);
            b.when(has_two_threads, |b| self.check_sites(b, stamp, position));
        });
    }

    /// Pairs of different sites come first, since a lone store beside others' loads also meets itself.
    fn check_sites(&self, b: &mut Builder, stamp: Value, position: Value) {
        let count = self.sites.len();
        let pairs =
            (0..count).flat_map(|k| (0..k).map(move |j| [j, k])).chain((0..count).map(|k| [k, k]));
        for [j, k] in pairs.filter(|&[j, k]| !self.sites[j].commutes_with(self.sites[k])) {
            let (other, this, pair) =
                (self.sites[j], self.sites[k], (1u32 << j | 1 << k) << SITE_SHIFT);
            b.source = this.source;
            let found = b.binary_with(Binary::And, stamp, pair);
            let is_absent = b.binary_with(Binary::Ne, found, pair);
            let failure = Failure::SharedRace {
                this: this.touch,
                other: other.touch,
                other_source: other.source,
            };
            b.assert(is_absent, failure, &[position]);
        }
    }
}
