//! Collects the actions of a rollout, and works out which components depend on the parameters.
//!
//! Actions wait until a result is read or the recording ends, so that activity and checkpoints are
//! decided for as much of the rollout as possible at once. A component that is active anywhere in
//! that part is active in all of it: each task is then compiled once, not once for every step in
//! which the parameters' influence spreads.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::Rollout;
use crate::{
    engine::{Engine, State},
    error::{Error, Result},
    fields::StorageId,
    ir::{ComponentSet, MAX_COMPONENTS, Source},
    plan::{Action, Components, Plan, Reroller, RolledPlan, Step, Use},
};

/// What the launches that a custom rule stands for may read of what depends on the parameters.
pub struct RuleInputs {
    pub at: Source,
    /// The rule's inputs, and what its launches have written so far.
    pub allowed: Components,
}

/// A read, by a launch under a rule, of something that the rule does not declare.
#[derive(PartialEq, Eq, Hash)]
struct Undeclared {
    kernel: Rc<str>,
    at: Source,
    storage: StorageId,
    components: ComponentSet,
}

pub struct Recording {
    rollout: Rollout,
    waiting: Reroller,
    undeclared: FxHashSet<Undeclared>,
    /// A rollout that failed has no derivative, even if its closure goes on.
    failure: Option<Error>,
}

impl Recording {
    pub fn new(parameters: Components, initial: State, budget: Option<usize>) -> Self {
        let rollout = Rollout::new(parameters, initial, budget);
        Self {
            rollout,
            waiting: Reroller::default(),
            undeclared: FxHashSet::default(),
            failure: None,
        }
    }

    /// The plan as a tape with these parameters would have it.
    pub(super) fn derived_plan(plan: &Plan, parameters: Components) -> Result<RolledPlan> {
        let mut recording = Self::new(parameters, State::default(), None);
        plan.0.iter().for_each(|action| recording.waiting.push(action.clone()));
        recording.enter_waiting(None).map(|()| recording.rollout.plan)
    }

    /// `rule` is present if the action belongs to the value of a custom rule.
    #[inline]
    pub fn push(&mut self, action: Action, rule: Option<&mut RuleInputs>) {
        if let Some(rule) = rule {
            for Use { storage, reads, writes } in action.uses() {
                let allowed = rule.allowed.entry(storage).or_default();
                let (kernel, components) = (action.name(), reads.without(*allowed));
                self.undeclared.insert(Undeclared { kernel, at: rule.at, storage, components });
                *allowed = allowed.union(writes);
            }
        }
        self.waiting.push(action);
    }

    /// As `push` outside any rule.
    #[inline]
    pub fn push_launch(&mut self, step: &Rc<Step>, arguments: &[u64]) {
        self.waiting.push_launch(step, arguments);
    }

    /// Notes writes that a kernel has, and its tasks do not.
    pub fn note_folded(&mut self, writes: &Components) {
        for (&storage, &components) in writes {
            let all = self.rollout.folded.entry(storage).or_default();
            *all = all.union(components);
        }
    }

    pub fn note_rule(&mut self, at: Source) {
        self.rollout.first_rule.get_or_insert(at);
    }

    fn check_rules(&mut self, engine: &Engine) -> Result<()> {
        std::mem::take(&mut self.undeclared).into_iter().try_for_each(|read| {
            let active = self.active(read.storage);
            let is_missed = |&c: &usize| read.components.contains(c) && active.contains(c);
            (0..MAX_COMPONENTS).find(is_missed).map_or(Ok(()), |component| {
                let reason = format!(
                    "it reads field `{}`, which depends on the parameters, under a custom rule that \
                     does not list that field among its inputs",
                    engine.registry.name(read.storage, component)
                );
                Err(Error::NotDifferentiable { kernel: read.kernel.to_string(), at: read.at, reason })
            })
        })
    }

    /// The components of a storage that the actions flushed so far have made active.
    pub fn active(&self, storage: StorageId) -> ComponentSet {
        self.rollout.active_in(storage)
    }

    /// Runs the waiting actions on `state`. `is_last` if no more will follow.
    pub fn flush(&mut self, engine: &mut Engine, state: &mut State, is_last: bool) -> Result<()> {
        if self.failure.is_none() {
            let entered = self.enter_waiting(Some(engine)).and_then(|()| self.check_rules(engine));
            self.failure = match entered {
                Ok(()) => self.rollout.catch_up(engine, state, is_last).err(),
                refused => engine.synchronise().and(refused).err(),
            };
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub fn into_rollout(self) -> Rollout {
        self.rollout
    }

    /// Given an engine, it also fuses launches.
    fn enter_waiting(&mut self, engine: Option<&mut Engine>) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting).finish();
        let (mut steps, mut seen) = (Vec::<Rc<Step>>::new(), FxHashSet::default());
        for action in waiting.bodies() {
            if let Action::Launch(step, _) = action {
                steps.extend(seen.insert(Rc::as_ptr(step)).then(|| step.clone()));
            }
        }
        loop {
            let mut grew = false;
            for step in &steps {
                let found = self.rollout.derive(step)?;
                for (&storage, &active) in step.storages.iter().zip(&found.active) {
                    grew |=
                        self.rollout.active.insert(storage, active).unwrap_or_default() != active;
                }
            }
            if !grew {
                break;
            }
        }

        let written = &mut self.rollout.written;
        for (&storage, &writes) in
            steps.iter().flat_map(|step| step.storages.iter().zip(&step.writes))
        {
            let all = written.entry(storage).or_default();
            *all = all.union(writes);
        }
        for action in waiting.bodies() {
            if let Action::Assign(storage, _) = action {
                written.insert(*storage, ComponentSet::ALL);
            }
        }
        self.rollout.append(waiting, engine)?;
        let known = &mut self.rollout.steps;
        known.retain(|step| !seen.contains(&Rc::as_ptr(step)));
        known.append(&mut steps);
        Ok(())
    }
}
