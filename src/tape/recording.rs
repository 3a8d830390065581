//! Collects the actions of a rollout, and works out which components depend on the parameters.
//!
//! Actions wait until a result is read or the recording ends, so that activity and checkpoints are
//! decided for as much of the rollout as possible at once. A component that is active anywhere in
//! that part is active in all of it: each task is then compiled once, not once for every step in
//! which the parameters' influence spreads.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Sweep;
use crate::{
    compile::Mode,
    engine::{Engine, State},
    error::{Error, Result},
    fields::StorageId,
    ir::{ComponentSet, MAX_COMPONENTS, Source},
    plan::{Action, Components, Plan, Reroller, RolledPlan, Step, Use},
};

/// What has been run of a recording.
pub struct Rollout {
    /// Its steps have been derived for what is active.
    pub plan: RolledPlan,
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
}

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
        let sweep = Sweep::new(Mode::REVERSE, initial, budget);
        let rollout = Rollout {
            plan: RolledPlan::default(),
            sweep,
            steps: Vec::new(),
            active: parameters,
            written: Components::default(),
            folded: Components::default(),
            first_rule: None,
        };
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
        recording.enter_waiting().map(|()| recording.rollout.plan)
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
        self.rollout.active.get(&storage).copied().unwrap_or_default()
    }

    /// Runs the waiting actions on `state`. `is_last` if no more will follow.
    pub fn flush(&mut self, engine: &mut Engine, state: &mut State, is_last: bool) -> Result<()> {
        if self.failure.is_none() {
            let outcome = self.enter_waiting().and_then(|()| {
                self.check_rules(engine)?;
                self.rollout.sweep.extend(engine, state, &self.rollout.plan, false, is_last)
            });
            self.failure = engine.synchronise().and(outcome).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub fn into_rollout(self) -> Rollout {
        self.rollout
    }

    fn enter_waiting(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting).finish();
        let (mut steps, mut numbers) = (Vec::<Rc<Step>>::new(), FxHashMap::default());
        for action in waiting.bodies() {
            if let Action::Launch(step, _) = action {
                numbers.entry(Rc::as_ptr(step)).or_insert_with(|| {
                    steps.push(step.clone());
                    steps.len() - 1
                });
            }
        }
        let derived = loop {
            let (mut derived, mut grew) = (Vec::new(), false);
            for step in &steps {
                let before: Vec<_> =
                    step.storages.iter().map(|&storage| self.active(storage)).collect();
                let found = step.derive(&before)?;
                grew |= found.active != before;
                self.rollout
                    .active
                    .extend(step.storages.iter().copied().zip(found.active.iter().copied()));
                derived.push(found);
            }
            if !grew {
                break derived;
            }
        };

        let written = &mut self.rollout.written;
        for (&storage, &writes) in
            steps.iter().flat_map(|step| step.storages.iter().zip(&step.writes))
        {
            let all = written.entry(storage).or_default();
            *all = all.union(writes);
        }
        let active = &self.rollout.active;
        let is_active =
            |storage| active.get(&storage).is_some_and(|&set| set != ComponentSet::EMPTY);
        for mut each in waiting.into_loops() {
            for action in &mut each.body {
                match action {
                    Action::Launch(step, _) => *step = derived[numbers[&Rc::as_ptr(step)]].clone(),
                    Action::Assign(storage, _) => _ = written.insert(*storage, ComponentSet::ALL),
                    Action::Invert(equation) if !is_active(equation.residual) => {
                        *action = Action::Assign(equation.residual, None)
                    }
                    _ => {}
                }
            }
            self.rollout.plan.push(each);
        }
        let known = &mut self.rollout.steps;
        known.retain(|step| !numbers.contains_key(&Rc::as_ptr(step)));
        known.append(&mut steps);
        Ok(())
    }
}
