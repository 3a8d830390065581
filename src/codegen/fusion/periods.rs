//! Finds the runs of launches of stencils that repeat, with their buffers handed on in the same way each time.

use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::summary::Summaries;
use crate::{
    codegen::{Batch, Command, Launch, ProgramId},
    lower::gpu::{EarlierUse, SMALL_LAUNCH, Stencil},
};

/// A shorter run is not worth compiling a kernel for.
const SHORTEST_RUN: usize = 24;
const LONGEST_PERIOD: usize = 6;

/// What is the same in each period, for one of its launches.
#[derive(Clone, PartialEq)]
pub struct LaunchPattern {
    pub program: ProgramId,
    pub earlier: Vec<Option<EarlierUse>>,
    pub arguments: usize,
}

pub struct PeriodicRun {
    /// They are whole periods.
    pub commands: Range<usize>,
    pub pattern: Vec<LaunchPattern>,
}

/// Consecutive launches of stencils.
pub struct StencilRun<'a> {
    /// The number of the first in its batch.
    start: usize,
    launches: Vec<&'a Launch>,
    /// For each slot of each launch.
    history: Vec<SmallVec<[History; 6]>>,
}

/// What has happened to a buffer before a launch.
#[derive(Clone, Copy)]
struct History {
    /// `None` too if this launch replaces the contents.
    last_use: Option<EarlierUse>,
    /// The number of the last launch to write it, this one included.
    last_write: Option<usize>,
}

impl<'a> StencilRun<'a> {
    /// Those that are long enough. Small launches are left to a sequence.
    pub fn all_in(batch: &'a Batch, summaries: &Summaries) -> Vec<Self> {
        let stencil = |command: &'a Command| {
            let Command::Launch(launch) = command else { return None };
            let summary =
                summaries.get(&launch.program).filter(|own| own.iterations > SMALL_LAUNCH)?;
            Some((launch, summary.stencil.as_ref()?))
        };
        let stencils = Vec::from_iter(batch.commands.iter().map(stencil));
        let (mut runs, mut start) = (Vec::new(), 0);
        for commands in stencils.split(Option::is_none) {
            if commands.len() >= SHORTEST_RUN {
                runs.push(Self::new(batch, start, commands.iter().flatten().copied()));
            }
            start += commands.len() + 1;
        }
        runs
    }

    fn new<'s>(
        batch: &Batch,
        start: usize,
        all: impl Iterator<Item = (&'a Launch, &'s Stencil)>,
    ) -> Self {
        let most = batch.commands.len() - start;
        let (launches, history) = (Vec::with_capacity(most), Vec::with_capacity(most));
        let mut this = Self { start, launches, history };
        let mut known = FxHashMap::with_capacity_and_hasher(2 * most, FxBuildHasher);
        for (number, (launch, stencil)) in all.enumerate() {
            let buffers = batch.buffers[launch.buffers.clone()].iter().enumerate();
            this.history.push(SmallVec::from_iter(buffers.map(|(slot, buffer)| {
                let (last_use, last_write) = known.entry(buffer).or_insert((None, None));
                *last_write = stencil.is_written(slot).then_some(number).or(*last_write);
                let as_earlier =
                    |(launch, slot)| EarlierUse { launches_ago: number - launch, slot };
                let last_use =
                    last_use.replace((number, slot)).filter(|_| !stencil.is_replaced(slot));
                History { last_use: last_use.map(as_earlier), last_write: *last_write }
            })));
            this.launches.push(launch);
        }
        this
    }

    /// Its parts that repeat, in ascending order. Where a period may start with any of its launches, one that
    /// `is_known` is preferred.
    pub fn periodic_parts(&self, is_known: impl Fn(&[LaunchPattern]) -> bool) -> Vec<PeriodicRun> {
        let (mut parts, mut first) = (Vec::new(), 0);
        while first + SHORTEST_RUN <= self.launches.len() {
            let Some(found) = (1..=LONGEST_PERIOD).find_map(|len| self.repeating(first, len))
            else {
                first += 1;
                continue;
            };
            let len = found.pattern.len();
            let shifted = (first + 1..first + len).filter_map(|first| self.repeating(first, len));
            let known = shifted
                .take_while(|_| !is_known(&found.pattern))
                .find(|own| is_known(&own.pattern));
            let part = known.unwrap_or(found);
            first = part.commands.end - self.start;
            parts.push(part);
        }
        parts
    }

    /// The longest run from the launch `first` on that has a period of `len` launches, if that is long enough.
    fn repeating(&self, first: usize, len: usize) -> Option<PeriodicRun> {
        // In the second period, each buffer shows where it came from.
        let near = |history: &History| history.last_use.filter(|last| last.launches_ago <= len);
        let model = |number: usize| first + len + (number - first) % len;
        (first + 2 * len <= self.launches.len()).then_some(())?;
        let repeats = |&number: &usize| {
            let (own, like) = (self.launches[number], self.launches[model(number)]);
            let is_in_run = |last: &EarlierUse| last.launches_ago <= number - first;
            let agrees = |(own, like): (&History, &History)| {
                // A buffer that comes back after more than a period must not have changed meanwhile.
                let is_far = own.last_use.filter(is_in_run).is_some() && near(own).is_none();
                near(own).filter(is_in_run) == near(like).filter(is_in_run)
                    && !(is_far && own.last_write >= Some(first))
            };
            own.program == like.program
                && own.arguments.len() == like.arguments.len()
                && self.history[number].iter().zip(&self.history[model(number)]).all(agrees)
        };
        let count = (first..self.launches.len()).take_while(repeats).count() / len * len;
        let pattern = (first + len..first + 2 * len).map(|number| LaunchPattern {
            program: self.launches[number].program,
            earlier: self.history[number].iter().map(near).collect(),
            arguments: self.launches[number].arguments.len(),
        });
        let start = self.start + first;
        (count >= SHORTEST_RUN)
            .then(|| PeriodicRun { commands: start..start + count, pattern: pattern.collect() })
    }
}
