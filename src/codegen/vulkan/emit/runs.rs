//! Combines the terms of neighbouring lanes, before they go to memory.

use crate::{
    codegen::vulkan::spirv::{Val, Writer},
    ir::{Binary, Type},
};

/// In place of the cell of an invocation that has nothing to add. No cell is next to it.
pub const NO_CELL: i64 = 1 << 31;

/// The lanes of a subgroup, in runs of adjacent ones that have the same key.
#[derive(Clone, Copy)]
pub struct Runs<'a> {
    w: &'a Writer<'a>,
    pub key: Val,
    /// The first lane of this one's run.
    first: Val,
    /// The most lanes that any has before it in its run.
    longest: Option<Val>,
    /// The last lane of a run writes for all of it.
    pub is_last: Val,
    /// The key of the run before is one less.
    takes: Val,
    /// The lane is the last of its run, and the key of the next is one more.
    pub gives: Val,
}

/// The runs that the rows of one group have in common.
#[derive(Clone, Copy)]
pub struct Shared<'a> {
    pub runs: Runs<'a>,
    /// The distance of the row whose first cell is their key.
    pub origin: i64,
    /// The checks that had been made by then. After another, more lanes may be off.
    pub checks: usize,
}

impl<'a> Runs<'a> {
    /// Unless keys `can_repeat`, each lane is a run of its own.
    pub fn new(w: &'a Writer, key: Val, can_repeat: bool) -> Self {
        let (lane, last) = (w.lane(), i64::from(w.lanes()) - 1);
        let key_at = |lane: Val, step: i64| {
            let other = w.binary_with(Binary::Add, lane, step);
            let exists = w.binary_with(Binary::Le, other, last);
            let found = w.shuffle(key, w.binary_with(Binary::And, other, last));
            move |distance: i64| {
                w.and(
                    exists,
                    w.binary(Binary::Eq, found, w.binary_with(Binary::Add, key, distance)),
                )
            }
        };
        let next_is = key_at(lane, 1);
        let (mut first, mut longest, mut is_last) = (lane, None, w.bool(true));
        if can_repeat {
            first = w.last_lane_with(w.not(key_at(lane, -1)(0)));
            longest = Some(w.greatest_of_lanes(w.binary(Binary::Sub, lane, first)));
            is_last = w.not(next_is(0));
        }
        Self { w, key, first, longest, is_last, takes: key_at(first, -1)(-1), gives: next_is(1) }
    }

    /// Gives the last lane of each run the sums of all, in as many steps as the longest run needs.
    pub fn gather(&self, terms: &mut [Val]) {
        let (w, Some(longest)) = (self.w, self.longest) else { return };
        let sums: Vec<_> = terms.iter().map(|&term| w.local(term)).collect();
        let reach = |step| w.binary(Binary::Shl, w.word(1), step);
        let goes_on = |step| w.binary(Binary::Le, reach(step), longest);
        w.repeat_briefly(goes_on, |step| {
            let mut terms: Vec<_> = sums.iter().map(|&sum| w.get(sum)).collect();
            self.add_from(reach(step), &mut terms);
            sums.iter().zip(terms).for_each(|(&sum, term)| w.set(sum, term));
        });
        terms.iter_mut().zip(sums).for_each(|(term, sum)| *term = w.get(sum));
    }

    /// The same without a branch, for runs of at most `len` lanes.
    pub fn gather_within(&self, len: usize, terms: &mut [Val]) {
        let reaches = (0..self.w.lanes().ilog2()).map(|step| 1 << step);
        for reach in reaches.take_while(|&reach| (reach as usize) < len) {
            self.add_from(self.w.word(reach), terms);
        }
    }

    /// One step of a segmented scan.
    fn add_from(&self, reach: Val, terms: &mut [Val]) {
        let (w, lane) = (self.w, self.w.lane());
        let is_in_run = w.binary(Binary::Le, w.add(self.first, reach), lane);
        let own = terms.to_vec();
        self.add_where(is_in_run, w.binary(Binary::Sub, lane, reach), &own, terms);
    }

    /// `cells` has the terms for cells in a row. Where the next run's row starts one cell on, hands
    /// it those of all but the first.
    pub fn hand_on(&self, cells: &mut [Val], components: usize) {
        let previous = self.w.binary_with(Binary::Sub, self.first, 1);
        for start in (components..cells.len()).step_by(components).rev() {
            let (lower, higher) = cells.split_at_mut(start);
            self.add_where(self.takes, previous, higher, &mut lower[start - components..]);
        }
    }

    /// Where `condition` holds, adds the `terms` of another `lane` to this one's `sums`.
    fn add_where(&self, condition: Val, lane: Val, terms: &[Val], sums: &mut [Val]) {
        let w = self.w;
        let lane = w.binary(Binary::And, lane, w.int(Type::U32, i64::from(w.lanes()) - 1));
        for (sum, &term) in sums.iter_mut().zip(terms) {
            *sum = w.select(condition, w.add(*sum, w.shuffle(term, lane)), *sum);
        }
    }
}
