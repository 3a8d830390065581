//! What has been run of a recording: its plan as it was written, and as it is swept.

use std::rc::Rc;

use smallvec::SmallVec;

use super::{Sweep, TapeStats};
use crate::{
    compile::Mode,
    engine::{Engine, State},
    error::{Error, Result},
    fields::StorageId,
    ir::{ComponentSet, Source},
    plan::{Action, Components, Executor, LaunchCounts, Loop, RolledPlan, Step},
};

pub struct Rollout {
    /// Its steps have been derived for what is active.
    pub plan: RolledPlan,
    /// The same with launches fused, if any are.
    pub fused: Option<RolledPlan>,
    /// It runs the fused plan, if there is one.
    pub sweep: Sweep,
    /// Each once.
    pub steps: Vec<Rc<Step>>,
    /// What depends on the parameters.
    pub active: Components,
    pub written: Components,
    /// What its kernels write as the user wrote them, but no longer once they are folded.
    pub folded: Components,
    /// The line of a custom rule for a group of launches, if there is one.
    pub first_rule: Option<Source>,
    /// Of the plan, and of the fused one.
    counts: [LaunchCounts; 2],
}

impl Rollout {
    pub(super) fn new(parameters: Components, initial: State, budget: Option<usize>) -> Self {
        let sweep = Sweep::new(Mode::REVERSE, initial, budget);
        let (plan, fused, steps, written, folded, first_rule, counts) = Default::default();
        Self { plan, fused, sweep, steps, active: parameters, written, folded, first_rule, counts }
    }

    /// The plan that its `sweep` runs.
    pub fn swept(&self) -> &RolledPlan {
        self.fused.as_ref().unwrap_or(&self.plan)
    }

    pub fn stats(&self) -> TapeStats {
        TapeStats { launches: self.plan.len(), ..self.sweep.stats() }
    }

    pub fn active_in(&self, storage: StorageId) -> ComponentSet {
        self.active.get(&storage).copied().unwrap_or_default()
    }

    /// The step as it is differentiated, for what is known to be active.
    pub(super) fn derive(&self, step: &Step) -> Result<Rc<Step>> {
        let active = step.storages.iter().map(|&storage| self.active_in(storage));
        step.derive(&SmallVec::<[_; 16]>::from_iter(active))
    }

    fn derived(&self, mut written: Loop) -> Result<Loop> {
        for action in &mut written.body {
            match action {
                Action::Launch(step, _) => *step = self.derive(step)?,
                Action::Invert(equation)
                    if self.active_in(equation.residual) == ComponentSet::EMPTY =>
                {
                    *action = Action::Assign(equation.residual, None)
                }
                _ => {}
            }
        }
        Ok(written)
    }

    /// Adds actions whose activity has been spread. Given an engine, it also fuses launches.
    pub(super) fn append(
        &mut self,
        actions: RolledPlan,
        engine: Option<&mut Engine>,
    ) -> Result<()> {
        let (is_counted, mut engine) = (actions.counted_loops(), engine);
        let (mut whole, mut fused, mut is_fused) = (Vec::new(), Vec::new(), self.fused.is_some());
        for (written, is_counted) in actions.into_loops().zip(is_counted) {
            // A refusal is left for the launches as they were written, which can name its kernel.
            let parts = engine.as_mut().filter(|_| !is_counted).and_then(|engine| {
                let parts = written.fused(engine).ok()??;
                parts.into_iter().map(|part| self.derived(part).ok()).collect::<Option<Vec<_>>>()
            });
            is_fused |= parts.is_some();
            fused.push(parts);
            whole.push(self.derived(written)?);
        }
        if is_fused {
            let or_whole = |(parts, whole): (Option<Vec<_>>, &Loop)| {
                parts.unwrap_or_else(|| vec![whole.clone()])
            };
            let mut loops = Vec::from_iter(fused.into_iter().zip(&whole).flat_map(or_whole));
            let plan = self.fused.get_or_insert_with(|| {
                self.counts[1] = self.counts[0].clone();
                self.plan.clone()
            });
            self.counts[1].keep_least(&mut loops)?;
            loops.into_iter().for_each(|each| plan.push(each));
        }
        self.counts[0].keep_least(&mut whole)?;
        whole.into_iter().for_each(|each| self.plan.push(each));
        Ok(())
    }

    /// Moves `state` through the actions that have not been run yet, and waits for them.
    pub(super) fn catch_up(
        &mut self,
        engine: &mut Engine,
        state: &mut State,
        is_last: bool,
    ) -> Result<()> {
        let Some(fused) = &self.fused else {
            let outcome = self.sweep.extend(engine, state, &self.plan, false, is_last);
            return engine.synchronise().and(outcome);
        };
        // The failure of a launch from before the recording must not be taken for one of these.
        engine.synchronise()?;
        let outcome = self.sweep.extend(engine, state, fused, false, is_last);
        match engine.synchronise().and(outcome) {
            // Only the plan as it was written knows which launch fails first.
            Err(
                fault @ (Error::OutOfBounds { .. }
                | Error::AssertionFailed { .. }
                | Error::DivisionByZero { .. }
                | Error::Race { .. }),
            ) => {
                let mut again = self.sweep.initial().clone();
                let outcome = self.plan.iter().try_for_each(|action| {
                    Executor { engine, state: &mut again, is_replay: true }
                        .run(std::slice::from_ref(&action))
                });
                engine.synchronise().and(outcome).and(Err(fault))
            }
            outcome => outcome,
        }
    }
}
