//! Random parallel loops that take slots from counters, or keep minima and maxima, against the interpreter.

use costate::prelude::*;
use proptest::{prelude::*, sample::select as one_of};

use crate::{
    nests::{Fields, Results, assert_near, results},
    support::*,
};

const MOST_PASSES: usize = 3;
const MOST_AMOUNT: usize = 3;

/// Which element of the counter an iteration updates.
#[derive(Clone, Copy, Debug)]
enum Bin {
    First,
    Row,
    Column,
    Own,
    /// One of so many, by the contents of `a`.
    Loaded(usize),
}

/// What an iteration does with its term and its slot.
#[derive(Clone, Copy, Debug)]
enum Update {
    /// Where all iterations share one bin, it sets the slot. Elsewhere it adds.
    Write,
    /// The slot picks an element of `w`.
    Read,
    /// The slot picks the bin of a second counter.
    CountAgain,
    Minimum,
    /// A third of the terms tie.
    Maximum,
}

#[derive(Clone, Debug)]
struct Counting {
    lens: [usize; 2],
    start: i32,
    bin: Bin,
    is_guarded: bool,
    passes: usize,
    /// Whether the contents of `a` set the passes of the inner loop, and the amounts that it counts.
    has_loaded_passes: bool,
    has_loaded_amounts: bool,
    update: Update,
}

impl Counting {
    fn any() -> impl Strategy<Value = Self> {
        let len = || one_of(&[1, 2, 7, 32, 33, 130, 1025, 4100][..]);
        let is_shared = |lens: &[usize; 2]| (2000..10_000).contains(&(lens[0] * lens[1]));
        let lens = [len(), len()].prop_filter("enough for several threads", is_shared);
        let bins = [Bin::First, Bin::Row, Bin::Column, Bin::Own, Bin::Loaded(5), Bin::Loaded(700)];
        let updates =
            [Update::Write, Update::Read, Update::CountAgain, Update::Minimum, Update::Maximum];
        let kinds = (one_of(bins.to_vec()), one_of(updates.to_vec()));
        (lens, -2..3, kinds, 1..=MOST_PASSES, any::<[bool; 3]>()).prop_map(
            |(lens, start, (bin, update), passes, flags)| {
                let [is_guarded, has_loaded_passes, has_loaded_amounts] = flags;
                Self {
                    lens,
                    start,
                    bin,
                    is_guarded,
                    passes,
                    has_loaded_passes,
                    has_loaded_amounts,
                    update,
                }
            },
        )
    }

    fn iterations(&self) -> usize {
        self.lens[0] * self.lens[1]
    }

    fn slots(&self) -> usize {
        match self.update {
            Update::Minimum | Update::Maximum => 61,
            _ => self.iterations() * MOST_PASSES * MOST_AMOUNT,
        }
    }

    fn record(&self, fields: Fields, counters: [Field<i32>; 2]) {
        parallel(self.lens.map(|len| self.start..self.start + len as i32), |indices| {
            let [row, column] = indices.map(|index| index - self.start);
            let own = fields.a.at((row, column));
            let draw = |count: usize| (1e4 * own.abs()).cast::<i32>() % count;
            let bin = match self.bin {
                Bin::First => 0.into(),
                Bin::Row => row,
                Bin::Column => column,
                Bin::Own => row * self.lens[1] + column,
                Bin::Loaded(bins) => draw(bins),
            };
            let passes = if self.has_loaded_passes {
                draw(self.passes + 1)
            } else {
                (self.passes as i32).into()
            };
            let amount = if self.has_loaded_amounts { draw(MOST_AMOUNT) + 1 } else { 1.into() };
            when(if self.is_guarded { own.gt(-0.3) } else { true.into() }, || {
                repeat(passes, |pass| {
                    let slot = 37 * bin + counters[0].fetch_add(bin, amount);
                    self.update(fields, counters[1], slot, own + pass.cast::<f32>());
                });
            });
        });
    }

    fn update(
        &self,
        Fields { w, y, .. }: Fields,
        again: Field<i32>,
        slot: Expr<i32>,
        own: Expr<f32>,
    ) {
        let (place, weight) = (slot % self.slots(), w.at(slot % w.range(0).end));
        let term = (own + 2.0) * (weight + 2.0);
        match (self.update, self.bin) {
            (Update::Write, Bin::First) => y.set(slot, term),
            (Update::Write, _) => y.add(place, term),
            (Update::Read, _) => y.add(0, term / self.iterations()),
            (Update::CountAgain, _) => y.add(again.fetch_add(slot % 3, 1), term),
            (Update::Minimum, _) => y.atomic_min(place, -term),
            (Update::Maximum, _) => y.atomic_max(place, own.min(0.5) * (w.at(0) + 2.0)),
        }
    }

    fn results(&self, rt: &Runtime) -> Result<Results> {
        let counters = [rt.field("counts", [self.iterations()])?, rt.field("again", [3])?];
        results(rt, [&self.lens, &[53], &[self.slots()]], &|fields| self.record(fields, counters))
    }
}

conformance! {
    fn random_counters_agree_with_the_interpreter(rt: &Runtime) -> Result<()> {
        let cases = if rt.device() == Device::interpreter() { 1 } else { setting("COSTATE_COUNTERS", 3) };
        for_all(cases, Counting::any(), |counting| {
            let expected = counting.results(&Runtime::new(Device::interpreter())?)?;
            assert_near(&counting.results(rt)?, &expected, 1e-4);
            Ok(())
        });
        Ok(())
    }
}
