//! Combines the terms of adjacent lanes before they go to memory. Neighbouring particles mostly add to the
//! same cells, and atomics on one address take turns.
//!
//! A *run* is a sequence of adjacent lanes with the same key, which is the base of their address.
//!
//! ```text
//! lane   0    1    2    3    4
//! key    7    7    7    8    2
//! term   a    b    c    d    e    =>   lane 0 adds a + b + c, lane 3 adds d, and lane 4 adds e
//! ```

use std::{collections::BTreeMap, iter::zip};

use super::subgroup::Subgroup;
use crate::{
    ir::{Binary, Reduction, Type},
    lower::formula::Num,
};

/// Values for the addresses around one base, by their displacements.
pub type Scalars<'b> = BTreeMap<i64, Num<'b>>;

pub struct Runs<'b> {
    pub lanes: Subgroup<'b>,
    how: Reduction,
    key: Num<'b>,
    /// The first lane of a run writes for all of it.
    pub is_first: Num<'b>,
}

impl<'b> Runs<'b> {
    /// Each live lane is a run of its own. The key is an integer.
    pub fn new(lanes: Subgroup<'b>, how: Reduction, key: Num<'b>, is_live: Num<'b>) -> Self {
        Self { lanes, how, key, is_first: is_live }
    }

    /// Joins the lanes into runs. Gives the number of those after this one in its run.
    fn join(&mut self) -> Num<'b> {
        let (lanes, is_live) = (self.lanes, self.is_first);
        let has_neighbour = (lanes.seen_from_here(lanes.ballot(is_live) << 1) & 1).ne(0);
        let follows =
            is_live & has_neighbour & self.key.eq(lanes.shuffle(self.key, lanes.lane - 1));
        self.is_first = is_live & !follows;
        // An `i64` shifts its sign in, which is no lane.
        lanes.first(!lanes.seen_from_here(lanes.ballot(follows) >> 1 & i64::MAX))
    }

    /// As [`gather`], but quicker where the whole subgroup is one run.
    pub fn gather_one_run(&mut self, terms: &mut Scalars<'b>) {
        let (lanes, f) = (self.lanes, self.lanes.f);
        let follows = self.is_first & self.key.eq(lanes.shuffle(self.key, f.int(Type::U32, 0)));
        let is_one_run = lanes.count(lanes.ballot(follows)).eq(i64::from(lanes.size));
        let (is_first, sums) = (
            f.variable(lanes.lane.eq(0)),
            Vec::from_iter(terms.values().map(|&term| f.variable(term))),
        );
        f.when(is_one_run, || {
            let totals = lanes.reduce_to_first(self.how, terms.values().copied().collect());
            zip(&sums, totals).for_each(|(&sum, total)| f.set(sum, total));
        });
        f.when(!is_one_run, || {
            gather(&mut [(&mut *self, &mut *terms)]);
            sums.iter().zip(terms.values()).for_each(|(&sum, &term)| f.set(sum, term));
            f.set(is_first, self.is_first);
        });
        self.is_first = f.get(is_first);
        terms.values_mut().zip(sums).for_each(|(term, sum)| *term = f.get(sum));
    }

    /// Where the next run's key is `step` more, their stencils overlap: hands it the terms that they
    /// have in common. Takes those out of `terms`, and gives them with whether they are still due.
    pub fn hand_on(&self, terms: &mut Scalars<'b>, step: i64) -> (Scalars<'b>, Num<'b>) {
        let lanes = self.lanes;
        let firsts = lanes.ballot(self.is_first);
        let (earlier, later) = (firsts & lanes.below(), firsts & lanes.above());
        let previous = lanes.last(earlier);
        let is_next = (self.key - lanes.shuffle(self.key, previous)).eq(step);
        let takes = self.is_first & earlier.ne(0) & is_next;
        let keeps = (lanes.ballot(takes) & later & -later).eq(0);

        let mut common = Scalars::new();
        for at in Vec::from_iter(terms.keys().rev().copied()) {
            let Some(&lower) = terms.get(&(at - step)) else { continue };
            let term = terms.remove(&at).expect("only higher terms have been taken");
            terms.insert(at - step, self.combine(takes, lower, lanes.shuffle(term, previous)));
            common.insert(at, term);
        }
        (common, self.is_first & keeps)
    }

    fn combine(&self, condition: Num<'b>, own: Num<'b>, other: Num<'b>) -> Num<'b> {
        condition.select(own.binary(self.how.operation(), other), own)
    }
}

/// Joins the lanes into runs for each group of terms, and gives the first lane of a run the terms of all. It is a
/// segmented reduction, in as many steps as the longest run needs. The groups share those steps, and so wait for
/// their shuffles together.
pub fn gather<'b>(groups: &mut [(&mut Runs<'b>, &mut Scalars<'b>)]) {
    let rests = Vec::from_iter(groups.iter_mut().map(|(runs, _)| runs.join()));
    let Some(longest) = rests.iter().copied().reduce(|a, b| a.binary(Binary::Max, b)) else {
        return;
    };
    let lanes = groups[0].0.lanes;
    let (f, mut sums) = (lanes.f, Vec::new());
    for ((runs, terms), rest) in zip(groups, rests) {
        sums.extend(terms.values_mut().map(|term| (f.variable(*term), term, &**runs, rest)));
    }
    let reach = f.variable(f.int(Type::U32, 1));
    f.repeat(lanes.any(longest.ne(0)), || {
        let distance = f.get(reach);
        for &(sum, _, runs, rest) in &sums {
            let own = f.get(sum);
            let other = lanes.shuffle(own, lanes.lane + distance);
            f.set(sum, runs.combine(!rest.lt(distance), own, other));
        }
        f.set(reach, distance * 2);
        lanes.any(!longest.lt(f.get(reach)))
    });
    sums.into_iter().for_each(|(sum, term, ..)| *term = f.get(sum));
}
