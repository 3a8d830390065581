//! Keeps a derivative accurate when it is summed over many launches.
//!
//! Each step of a rollout adds a little to the adjoint of a parameter. Once that adjoint is large,
//! most of each new term is lost to rounding. So a sweep counts the roundings, and after some
//! thousand it moves the sum to a second buffer, the *total*. The field goes on from the rounding
//! error of that move, which is nearly zero. The total is added back before anything reads the field.
//!
//! The moves depend only on the order of the launches, so they are the same under every budget.

use std::{ops::RangeInclusive, rc::Rc};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Engine, Invocation, Operand, Phase, Program, State, Version};
use crate::{
    analysis::{SHORT_SUM, Sums},
    error::Result,
    fields::{StorageId, StorageKey},
    ir::{Axis, Binary, Builder, Component, ComponentSet, Op, Task, Type, Values},
};

/// A sum is moved to its total after this many roundings.
const MOST_ROUNDINGS: usize = 2 * SHORT_SUM;
/// A launch counts as at least this many, so that a move comes every thousand launches or so.
const LEAST_ROUNDINGS: usize = 8;
/// A move touches every scalar. It waits for this many terms for each, so that it costs little.
const TERMS_PER_SCALAR: usize = 32;
/// Scattered terms cost more, and may crowd into one element. For them a move waits only for one term
/// for so many scalars, and for so many launches.
const SCALARS_PER_IRREGULAR_TERM: usize = 4;
const LEAST_LAUNCHES: usize = 16;

/// The sums that are under way in one sweep.
#[derive(Default)]
pub struct Compensation(FxHashMap<StorageKey, SmallVec<[Sum; 1]>>);

/// Some components of one derivative, which launches add to together.
struct Sum {
    components: ComponentSet,
    since_move: Counts,
    total: Option<(Version, Rc<Program>)>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    launches: usize,
    roundings: usize,
    terms: usize,
    irregular_terms: usize,
}

impl Counts {
    fn call_for_move(&self, operand: &Operand) -> bool {
        let scalars = operand.bytes / Type::F32.size();
        self.roundings > MOST_ROUNDINGS
            && (self.terms / TERMS_PER_SCALAR >= scalars
                || self.launches >= MOST_ROUNDINGS
                || self.launches >= LEAST_LAUNCHES
                    && self.irregular_terms >= scalars / SCALARS_PER_IRREGULAR_TERM)
    }

    fn add(&mut self, sums: &Sums, launches: usize) {
        let add = |count: &mut usize, each: usize| {
            *count = count.saturating_add(each.saturating_mul(launches))
        };
        add(&mut self.launches, 1);
        add(&mut self.roundings, sums.roundings.max(LEAST_ROUNDINGS));
        add(&mut self.terms, sums.terms);
        add(&mut self.irregular_terms, sums.irregular_terms);
    }
}

impl Compensation {
    /// Readies the derivatives in `state` for a launch of `program`.
    #[inline]
    pub fn prepare(
        &mut self,
        engine: &mut Engine,
        state: &mut State,
        program: &Program,
    ) -> Result<()> {
        for operand in program.operands.iter().filter(|o| o.key.adjoint || o.key.dual) {
            let (key, found) = (operand.key, &operand.sums);
            let sums = self.0.entry(key).or_default();
            for sum in sums.iter_mut().filter(|sum| sum.components.intersects(found.observed)) {
                sum.finish(engine, state, key)?;
            }
            if found.added != ComponentSet::EMPTY {
                let k = sums.iter().position(|sum| sum.components == found.added);
                let k = k.unwrap_or_else(|| {
                    sums.push(Sum {
                        components: found.added,
                        since_move: Counts::default(),
                        total: None,
                    });
                    sums.len() - 1
                });
                sums[k].count(engine, state, operand)?;
            }
        }
        Ok(())
    }

    /// After a pass over the `programs`, counts as many more as need no [preparation](Self::prepare), if
    /// their number is among the `wanted`. Gives that number.
    pub fn skip<'a>(
        &mut self,
        programs: impl Iterator<Item = &'a Program> + Clone,
        wanted: RangeInclusive<usize>,
    ) -> Option<usize> {
        let (mut passes, mut growing) = (wanted.clone().next_back()?, Vec::new());
        for (&key, sums) in &mut self.0 {
            let operands = programs.clone().flat_map(|program| &program.operands);
            let operands = Vec::from_iter(operands.filter(|operand| operand.key == key));
            for sum in sums {
                if operands.iter().any(|operand| sum.components.intersects(operand.sums.observed)) {
                    sum.ends_unmoved(&operands).then_some(())?;
                    continue;
                }
                let adding = operands.iter().filter(|operand| operand.sums.added == sum.components);
                let adding = Vec::from_iter(adding.copied());
                let is_due = |passes| {
                    let mut counts = sum.since_move;
                    adding.iter().for_each(|operand| counts.add(&operand.sums, passes));
                    adding.iter().any(|operand| counts.call_for_move(operand))
                };
                // The greatest number that is not due, one bit after another.
                let bits = (0..=passes.checked_ilog2()?).rev();
                passes = bits.fold(0, |known, bit| match known | 1 << bit {
                    more if more <= passes && !is_due(more) => more,
                    _ => known,
                });
                growing.push((sum, adding));
            }
        }
        wanted.contains(&passes).then_some(())?;
        for (sum, adding) in growing {
            adding.iter().for_each(|operand| sum.since_move.add(&operand.sums, passes));
        }
        Some(passes)
    }

    /// Completes the derivatives of one storage, which the host is about to read or replace.
    pub fn finish_storage(
        &mut self,
        engine: &mut Engine,
        state: &mut State,
        storage: StorageId,
    ) -> Result<()> {
        for (key, mut sums) in self.0.extract_if(|key, _| key.storage == storage) {
            sums.iter_mut().try_for_each(|sum| sum.finish(engine, state, key))?;
        }
        Ok(())
    }

    /// Completes all derivatives.
    pub fn finish(self, engine: &mut Engine, state: &mut State) -> Result<()> {
        for (key, mut sums) in self.0 {
            sums.iter_mut().try_for_each(|sum| sum.finish(engine, state, key))?;
        }
        Ok(())
    }
}

impl Sum {
    /// Whether a sum that is read in each pass over these operands is never moved in between.
    fn ends_unmoved(&self, operands: &[&Operand]) -> bool {
        let mut counts = self.since_move;
        self.total.is_none()
            && operands.iter().all(|operand| {
                if self.components.intersects(operand.sums.observed) {
                    counts = Counts::default();
                }
                let adds = operand.sums.added == self.components;
                let is_moved = adds && counts.call_for_move(operand);
                counts.add(&operand.sums, usize::from(adds));
                !is_moved
            })
    }

    /// Takes note of a launch that will add to `operand`, and first moves the sum if that is due.
    #[inline]
    fn count(&mut self, engine: &mut Engine, state: &mut State, operand: &Operand) -> Result<()> {
        if self.since_move.call_for_move(operand) {
            let mover = mover_of(engine, operand)?;
            let total = self.total.take().map(|(total, _)| total);
            let [total, error] = two_sum(engine, &mover, [total, state.take(operand.key)])?;
            state.set(operand.key, error);
            (self.since_move, self.total) = (Counts::default(), total.map(|total| (total, mover)));
        }
        self.since_move.add(&operand.sums, 1);
        Ok(())
    }

    #[inline]
    fn finish(&mut self, engine: &mut Engine, state: &mut State, key: StorageKey) -> Result<()> {
        self.since_move = Counts::default();
        let Some((total, mover)) = self.total.take() else { return Ok(()) };
        let [sum, _] = two_sum(engine, &mover, [state.take(key), Some(total)])?;
        state.set(key, sum);
        Ok(())
    }
}

/// Leaves the sum of the two in the first, and its rounding error in the second. Components that
/// `mover` was not made for stay as they are in both.
#[cold]
fn two_sum(
    engine: &mut Engine,
    mover: &Program,
    versions: [Option<Version>; 2],
) -> Result<[Option<Version>; 2]> {
    let (mut state, keys) = (State::default(), [0, 1].map(|k| mover.operands[k].key));
    keys.into_iter().zip(versions).for_each(|(key, version)| state.set(key, version));
    engine.run(&mut state, mover, Invocation::new(&[]))?;
    Ok(keys.map(|key| state.take(key)))
}

#[cold]
fn mover_of(engine: &mut Engine, operand: &Operand) -> Result<Rc<Program>> {
    if let Some(mover) = operand.mover.get() {
        return Ok(mover.clone());
    }
    let (mut task, mut b) = (Task::default(), Builder::new(Vec::new()));
    let layout = operand.present_layout().into_owned();
    let first = task.add_slot(layout.clone());
    let slots = [first, task.add_mirror(first, |binding| binding.adjoint = true)];
    task.domain = layout.axes().iter().copied().map(Axis::over).collect();
    let indices: Values = task.domain.iter().map(|_| b.fresh(Type::I32)).collect();
    for index in (0..layout.types().len()).filter(|&index| operand.sums.added.contains(index)) {
        let components = slots.map(|slot| Component { slot, index });
        let [x, y] = components.map(|component| b.load(component, &indices, Type::F32));
        // Knuth's TwoSum, which is exact whichever of the two is larger.
        let sum = b.binary(Binary::Add, x, y);
        let y_part = b.binary(Binary::Sub, sum, x);
        let x_part = b.binary(Binary::Sub, sum, y_part);
        let errors = [b.binary(Binary::Sub, x, x_part), b.binary(Binary::Sub, y, y_part)];
        let error = b.binary(Binary::Add, errors[0], errors[1]);
        for (component, value) in components.into_iter().zip([sum, error]) {
            b.write(Op::Store(component), &indices, value);
        }
    }
    b.finish(&mut task, indices);
    let mover = engine.load(&"sum".into(), Phase::Adjoint, task, &[operand.key.storage])?;
    Ok(operand.mover.get_or_init(|| mover.into()).clone())
}
