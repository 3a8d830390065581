//! Runs actions forwards, keeping what fits in the budget, and then backwards, replaying the rest.

use std::ops::Range;

use super::{
    divergence::Comparer,
    estimate::MemoryEstimate,
    planner::{CheckpointPlacement, place_checkpoints},
    run::{ForwardRun, Stop},
    store::{Store, run_tangents},
};
use crate::{
    compile::Mode,
    engine::{Compensation, Engine, State},
    error::{Error, Result},
    plan::{Action, RolledPlan, waits_to_spare},
};

/// Below this no budget is needed, and the device is not asked for its free memory.
const ALWAYS_AFFORDABLE: usize = 32 << 20;

/// What a tape stored and replayed, from [`Tape::stats`](crate::Tape::stats).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TapeStats {
    /// The tasks that were recorded.
    pub launches: usize,
    /// The tasks that were run again from a checkpoint. Tasks that run fused count as one.
    pub replayed_launches: usize,
    /// The most checkpoints held at once, that of the initial state included.
    pub checkpoints: usize,
    /// The most bytes reserved at once, for checkpoints and for the versions that adjoints read.
    pub stored_bytes: usize,
    /// The bytes that a sweep without any replay would need.
    pub bytes_without_replay: usize,
}

pub struct Sweep {
    mode: Mode,
    /// In bytes; `None` for half of the free memory, until that is needed.
    budget: Option<usize>,
    estimate: MemoryEstimate,
    /// Each with the number of the action that it precedes. The first is the initial state.
    checkpoints: Vec<(usize, State)>,
    kept: Store,
    /// The actions between checkpoints, once they are placed without knowing the length.
    spacing: Option<usize>,
    /// A replay may differ from the recording, so the checkpoint at its end is held and compared.
    compares_replays: bool,
    stats: TapeStats,
}

impl Sweep {
    pub fn new(mode: Mode, initial: State, budget: Option<usize>) -> Self {
        Self {
            mode,
            budget,
            estimate: MemoryEstimate::default(),
            checkpoints: vec![(0, initial)],
            kept: Store::default(),
            spacing: None,
            compares_replays: false,
            stats: TapeStats::default(),
        }
    }

    pub fn initial(&self) -> &State {
        &self.checkpoints[0].1
    }

    pub fn budget(&self) -> Option<usize> {
        self.budget
    }

    /// Leaves the budget to a sweep in another `mode`, if that needs one and both might not fit.
    pub fn make_room(&mut self, mode: Mode) {
        let is_tight =
            self.budget.is_some_and(|budget| self.stats().bytes_without_replay > budget / 3);
        if mode.adjoints && is_tight {
            self.rewind();
        }
    }

    /// Lets go of all but the initial state.
    fn rewind(&mut self) {
        self.checkpoints.truncate(1);
        self.forget_kept(self.estimate.costs.len());
    }

    pub fn stats(&self) -> TapeStats {
        let bytes_without_replay = self.estimate.total + self.reserved(1);
        TapeStats { bytes_without_replay, ..self.stats }
    }

    /// Moves `state` through the actions that the sweep has not seen yet.
    pub fn extend(
        &mut self,
        engine: &mut Engine,
        state: &mut State,
        plan: &RolledPlan,
        is_replay: bool,
        is_last: bool,
    ) -> Result<()> {
        if self.estimate.costs.len() == 0 && waits_to_spare(engine, plan.counted(0..plan.len())) > 0
        {
            let mut sweep = Self::new(self.mode, self.initial().clone(), self.budget);
            let mut end = state.clone();
            if engine.attempt(|engine| sweep.run_new(engine, &mut end, plan, is_replay, is_last)) {
                (*self, *state) = (sweep, end);
                return Ok(());
            }
        }
        self.run_new(engine, state, plan, is_replay, is_last)
    }

    fn run_new(
        &mut self,
        engine: &mut Engine,
        state: &mut State,
        plan: &RolledPlan,
        is_replay: bool,
        is_last: bool,
    ) -> Result<()> {
        self.compares_replays = !engine.queue.backend.is_repeatable();
        let mut run = ForwardRun {
            engine,
            state,
            plan,
            replayed_below: if is_replay { usize::MAX } else { 0 },
        };
        let mut start = self.estimate.costs.len();
        if !self.mode.adjoints {
            return run_tangents(&mut run, self.mode).map_err(Stop::into_error);
        }
        loop {
            match self.run_within_budget(&mut run, start, is_last) {
                // The costs were too low, those of earlier actions too, when they are replayed.
                Err(Stop::LogGrew(position)) => {
                    (start, self.estimate) = (position, MemoryEstimate::default());
                    run.replayed_below = position + 1;
                }
                outcome => return outcome.map_err(Stop::into_error),
            }
        }
    }

    /// Runs the actions from `start` on.
    fn run_within_budget(
        &mut self,
        run: &mut ForwardRun,
        start: usize,
        is_last: bool,
    ) -> Result<(), Stop> {
        // All are loaded before any runs, so that the back end can compile them side by side.
        for (action, _) in run.plan.counted(self.estimate.costs.len()..run.plan.len()) {
            if let Action::Launch(step, _) = action {
                step.load_sweep(run.engine, self.mode)?;
            }
        }
        self.estimate.extend(run.plan, self.mode);
        let new = start..run.plan.len();
        let cost = self.estimate.costs.sum(self.kept.positions.start.min(start)..new.end);
        let wanted = self.reserved(self.checkpoints.len()) + cost;
        if wanted > ALWAYS_AFFORDABLE && self.budget.is_none() {
            self.budget = Some(run.engine.queue.default_budget());
        }
        let budget = self.budget.unwrap_or(usize::MAX);
        let minimum = self.reserved(1) + self.estimate.least_budget();
        if budget < minimum && is_last {
            Err(Error::BudgetTooSmall { budget, minimum }.into())
        } else if budget < minimum {
            // The error waits for the end of the rollout, where the true minimum is known.
            self.run(run, new, false)
        } else if wanted <= budget && self.spacing.is_none() {
            self.run(run, new, true)
        } else if start == 0 {
            self.run_planned(run, new)
        } else {
            self.run_open_ended(run, new, budget)
        }
    }

    /// Takes `adjoints` from after the last action to before the first.
    pub fn reverse(
        &mut self,
        engine: &mut Engine,
        plan: &RolledPlan,
        adjoints: &mut State,
    ) -> Result<()> {
        let outcome = self.backward(engine, plan, adjoints);
        // If everything was kept it stays, for another gradient. Else the next starts afresh.
        if !self.has_kept_all(plan) {
            self.rewind();
        }
        outcome
    }

    pub fn has_kept_all(&self, plan: &RolledPlan) -> bool {
        self.kept.positions == (0..plan.len())
    }

    /// As `reverse` for the adjoints of `width` seeds, if it has kept all and the actions can be batched.
    pub fn reverse_batch(
        &self,
        engine: &mut Engine,
        plan: &RolledPlan,
        adjoints: &mut State,
        width: usize,
    ) -> Result<()> {
        let mut compensation = Compensation::default();
        self.kept.reverse((plan, Some(width)), engine, adjoints, &mut compensation)?;
        compensation.finish(engine, adjoints)
    }

    fn backward(
        &mut self,
        engine: &mut Engine,
        plan: &RolledPlan,
        adjoints: &mut State,
    ) -> Result<()> {
        let (mut comparer, mut compensation) = (Comparer::default(), Compensation::default());
        loop {
            self.kept.reverse((plan, None), engine, adjoints, &mut compensation)?;
            let end = self.kept.positions.start;
            if end == 0 {
                return compensation.finish(engine, adjoints);
            }
            self.forget_kept(end);
            let later =
                self.checkpoints.split_off(self.checkpoints.partition_point(|&(at, _)| at < end));
            let recorded = later.into_iter().find(|&(at, _)| at == end && self.compares_replays);
            let state = self.replay(engine, plan, end)?;
            if let Some((_, recorded)) = recorded {
                comparer.check(engine, self.estimate.written(), [&recorded, &state], adjoints)?;
            }
        }
    }

    /// Runs the actions from the last checkpoint up to `end` again, and gives the state there.
    fn replay(&mut self, engine: &mut Engine, plan: &RolledPlan, end: usize) -> Result<State> {
        let (count, mut state) = (self.checkpoints.len(), State::default());
        let start = self.checkpoints[count - 1].0;
        self.stats.replayed_launches += end - start;
        let mut run = |engine: &mut Engine| {
            // An attempt that has failed may have left some.
            self.checkpoints.truncate(count);
            self.forget_kept(end);
            state = self.checkpoints[count - 1].1.clone();
            let mut run =
                ForwardRun { engine, state: &mut state, plan, replayed_below: usize::MAX };
            self.run_planned(&mut run, start..end).map_err(Stop::into_error)
        };
        if waits_to_spare(engine, plan.counted(start..end)) == 0 || !engine.attempt(&mut run) {
            run(engine)?;
        }
        Ok(state)
    }

    /// The bytes of this many checkpoints, and of the state that a replay works on.
    fn reserved(&self, checkpoints: usize) -> usize {
        (checkpoints + 1 + usize::from(self.compares_replays)) * self.estimate.state
    }

    fn forget_kept(&mut self, position: usize) {
        self.kept = Store::empty_at(position);
    }

    /// Runs a range that starts at the last checkpoint.
    fn run_planned(&mut self, run: &mut ForwardRun, range: Range<usize>) -> Result<(), Stop> {
        let room =
            self.budget.unwrap_or(usize::MAX).saturating_sub(self.reserved(self.checkpoints.len()));
        let (costs, state) = (&self.estimate.costs, self.estimate.state);
        let placement = match costs.sum(range.clone()) <= room {
            true => CheckpointPlacement { checkpoints: Vec::new(), keep_from: range.start },
            false => place_checkpoints(range.clone(), &|position| costs.get(position), state, room),
        };
        let mut position = range.start;
        for next in placement.checkpoints {
            self.run(run, std::mem::replace(&mut position, next)..next, false)?;
            self.checkpoints.push((next, run.state.clone()));
        }
        self.run(run, position..placement.keep_from, false)?;
        self.run(run, placement.keep_from..range.end, true)
    }

    /// More may follow, so checkpoints are spaced evenly, and thinned whenever they are too many.
    fn run_open_ended(
        &mut self,
        run: &mut ForwardRun,
        range: Range<usize>,
        budget: usize,
    ) -> Result<(), Stop> {
        let spare = budget.saturating_sub(self.reserved(1) + self.estimate.budget_for_halving());
        let most = 1 + spare / self.estimate.state.max(1) / 2;
        let mut position = range.start;
        while position < range.end {
            let spacing = self.spacing.get_or_insert(1 + range.start / most);
            if position >= self.checkpoints[self.checkpoints.len() - 1].0.saturating_add(*spacing) {
                self.checkpoints.push((position, run.state.clone()));
            }
            while self.checkpoints.len() > most {
                let mut numbers = 0..;
                self.checkpoints.retain(|_| numbers.next().is_some_and(|number| number % 2 == 0));
                *spacing = spacing.saturating_mul(2);
            }
            let due = self.checkpoints[self.checkpoints.len() - 1].0.saturating_add(*spacing);
            let next = due.clamp(position + 1, range.end);
            self.run(run, std::mem::replace(&mut position, next)..next, false)?;
        }
        Ok(())
    }

    fn run(&mut self, run: &mut ForwardRun, range: Range<usize>, keep: bool) -> Result<(), Stop> {
        if !keep {
            self.forget_kept(range.start);
        }
        self.kept.run_to(run, range.end, self.mode, keep)?;
        self.stats.checkpoints = self.stats.checkpoints.max(self.checkpoints.len());
        let stored = self.reserved(self.checkpoints.len())
            + self.estimate.costs.sum(self.kept.positions.clone());
        self.stats.stored_bytes = self.stats.stored_bytes.max(stored);
        Ok(())
    }
}
