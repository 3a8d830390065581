//! Exchanges between the lanes of a subgroup, built from the two that every device has: a ballot and the
//! shuffle of a word.

use super::{capabilities::Capabilities, location::words_of};
use crate::{
    ir::{Constant, GpuOp, Input, Op, Reduction, Stmt, Type},
    lower::formula::{Formulas, Num},
};

pub fn input<'b>(f: &'b Formulas<'b>, which: Input) -> Num<'b> {
    let ty = match which {
        Input::Prints => Type::Bool,
        Input::SliceStart | Input::SliceEnd => Type::I64,
        _ => Type::U32,
    };
    f.emit(GpuOp::Input(which), &[], ty)
}

/// Whether the statement counts on all lanes of the subgroup being there.
pub fn needs_all_lanes(stmt: &Stmt, device: &Capabilities) -> bool {
    stmt.any(|inner| match inner.op {
        Op::Gpu(GpuOp::SubgroupBarrier | GpuOp::WorkgroupBarrier) => true,
        Op::Gpu(GpuOp::Ballot) => !device.exchanges_in_branches,
        _ => false,
    })
}

#[derive(Clone, Copy)]
pub struct Subgroup<'b> {
    pub f: &'b Formulas<'b>,
    pub size: u32,
    pub lane: Num<'b>,
    /// The mask of the lanes that take part in each exchange.
    members: Num<'b>,
}

impl<'b> Subgroup<'b> {
    /// The lanes that happen to be here together. The device must have subgroups.
    pub fn of_active_lanes(f: &'b Formulas<'b>, device: &Capabilities) -> Self {
        let members = f.emit(GpuOp::ActiveLanes, &[], device.mask);
        Self { members, ..Self::whole(f, device) }
    }

    /// For a place that every thread of the workgroup comes to.
    pub fn whole(f: &'b Formulas<'b>, device: &Capabilities) -> Self {
        let size = device.lanes.expect("the device has subgroups");
        let members = f.constant(Constant { ty: device.mask, bits: u64::MAX >> (64 - size) });
        Self { f, size, lane: input(f, Input::Lane), members }
    }

    pub fn ballot(self, condition: Num<'b>) -> Num<'b> {
        self.f.emit(GpuOp::Ballot, &[self.members, condition], self.members.ty())
    }

    pub fn any(self, condition: Num<'b>) -> Num<'b> {
        self.f.emit(GpuOp::Any, &[self.members, condition], Type::Bool)
    }

    /// The mask, shifted so that this lane's bit is the lowest.
    pub fn seen_from_here(self, mask: Num<'b>) -> Num<'b> {
        mask >> self.lane.cast(mask.ty())
    }

    /// The mask of the lanes with a lower number.
    pub fn below(self) -> Num<'b> {
        (self.f.int(self.members.ty(), 1) << self.lane.cast(self.members.ty())) - 1
    }

    pub fn above(self) -> Num<'b> {
        self.f.int(self.members.ty(), -2) << self.lane.cast(self.members.ty())
    }

    /// What another lane has for `value`. The number of the lane is taken modulo the size.
    pub fn shuffle(self, value: Num<'b>, lane: Num<'b>) -> Num<'b> {
        let lane = lane & (i64::from(self.size) - 1);
        let shuffle = |word| self.f.emit(GpuOp::Shuffle, &[self.members, word, lane], Type::U32);
        match words_of(value).into_iter().map(shuffle).collect::<Vec<_>>()[..] {
            [low, high] => (high.cast(Type::I64) << 32 | low.cast(Type::I64)).bitcast(value.ty()),
            ref words => words[0].bitcast(value.ty()),
        }
    }

    /// Gives every lane the combination of the values of all, by a butterfly.
    pub fn reduce(self, how: Reduction, value: Num<'b>) -> Num<'b> {
        let step = |own: Num<'b>, bit| {
            own.binary(how.operation(), self.shuffle(own, self.lane ^ (1i64 << bit)))
        };
        (0..self.size.ilog2()).fold(value, step)
    }

    /// Gives the first lane the combination of all lanes for each of the values. In each step of the butterfly two
    /// values become one, of which the lanes on one side keep the first and the others the second. That takes
    /// two shuffles a value, and not one a step.
    pub fn reduce_to_first(self, how: Reduction, mut values: Vec<Num<'b>>) -> Vec<Num<'b>> {
        let (count, size) = (values.len(), self.size as usize);
        for distance in (0..self.size.ilog2()).map(|bit| 1i64 << bit) {
            let keeps_first = (self.lane & distance).eq(0);
            let step = |pair: &[Num<'b>]| {
                let (kept, given) = match *pair {
                    [a, b] => (keeps_first.select(a, b), keeps_first.select(b, a)),
                    _ => (pair[0], pair[0]),
                };
                kept.binary(how.operation(), self.shuffle(given, self.lane ^ distance))
            };
            values = values.chunks(2).map(step).collect();
        }
        let fetch = |k: usize| match k % size {
            0 => values[k / size],
            lane => self.shuffle(values[k / size], self.f.int(Type::U32, lane as i64)),
        };
        (0..count).map(fetch).collect()
    }

    /// The number of lanes in a mask.
    pub fn count(self, mask: Num<'b>) -> Num<'b> {
        let counts = words_of(mask).into_iter();
        let counts = counts.map(|word| self.f.emit(GpuOp::CountOnes, &[word], Type::U32));
        counts.fold(self.f.int(Type::U32, 0), |sum, count| sum + count)
    }

    /// The first lane in a mask; at least the size if there is none.
    pub fn first(self, mask: Num<'b>) -> Num<'b> {
        self.count(!mask & (mask - 1))
    }

    /// The last lane in a mask that is not empty.
    pub fn last(self, mask: Num<'b>) -> Num<'b> {
        let highest = |word| self.f.emit(GpuOp::HighestBit, &[word], Type::U32);
        match words_of(mask)[..] {
            [low, high] => high.ne(0).select(highest(high) + 32, highest(low)),
            ref words => highest(words[0]),
        }
    }
}
