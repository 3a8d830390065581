//! Runs actions without waiting, at each one that activates cells, to see whether a pool must grow.
//!
//! Pools seldom grow, so the actions are run as if none had to, on a copy of the state. If one is too small
//! after all, the task that hands out its blocks fails a bounds check. The attempt is then thrown away, and
//! the caller runs the actions again with the waits.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Action, Executor, Step};
use crate::{
    analysis::Ranges,
    engine::{Engine, State},
    error::Result,
    fields::StorageId,
    ir::{ComponentSet, Op},
};

/// An attempt waits twice itself.
const FEWEST_WAITS: usize = 4;
/// A GPU copies about this many bytes in the time that a wait costs it.
const BYTES_PER_WAIT: usize = 16 << 20;
/// After a failure fields may hold anything, so a loop that they steer must have a limit below this.
const MOST_PASSES: i128 = 1 << 20;
/// No more actions than this are held back.
const MOST_POSTPONED: usize = 1 << 10;

impl Step {
    fn makes_host_wait(&self, engine: &Engine) -> bool {
        self.written.is_none()
            && self.storages.iter().zip(&self.writes).any(|(&storage, &writes)| {
                writes != ComponentSet::EMPTY && engine.registry.demanded(storage).is_some()
            })
    }

    /// Whether a launch in an attempt that fails leaves no trace, and is sure to end.
    fn can_be_attempted(&self) -> bool {
        *self.can_be_attempted.get_or_init(|| {
            let ranges = Ranges::of(&self.task);
            !self.task.body.any(|stmt| match stmt.op {
                Op::Loop => ranges.get(stmt.operands[0]).high > MOST_PASSES,
                ref op => matches!(op, Op::Print(_)),
            })
        })
    }
}

/// Those that [`Engine::attempt`] would spare the actions, each of which comes so many times; zero if it is not
/// to be tried.
pub fn waits_to_spare<'a>(
    engine: &Engine,
    actions: impl Iterator<Item = (&'a Action, usize)>,
) -> usize {
    if !engine.are_pools_settled() {
        return 0;
    }
    let (mut steps, mut waits) = (FxHashMap::default(), 0);
    for (action, count) in actions {
        match action {
            Action::Launch(step, _) => {
                let judge = || (step, step.makes_host_wait(engine));
                waits += count * usize::from(steps.entry(Rc::as_ptr(step)).or_insert_with(judge).1);
            }
            Action::Assign(..) => {}
            _ => return 0,
        }
    }
    let can_be_attempted = |(step, _): &(&Rc<Step>, _)| step.can_be_attempted();
    if waits >= FEWEST_WAITS && steps.values().all(can_be_attempted) { waits } else { 0 }
}

/// Actions outside a recording that are held back, so that many of them can be attempted at once.
#[derive(Default)]
pub struct Postponed(Vec<Action>);

impl Postponed {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Performs the action, now or later.
    #[inline]
    pub fn perform(
        &mut self,
        engine: &mut Engine,
        state: &mut State,
        action: Action,
    ) -> Result<()> {
        // Where a launch costs less than a copy, so does a wait.
        let starts = |step: &Step| {
            step.makes_host_wait(engine) && !engine.queue.backend.prefers_recomputing()
        };
        if self.is_empty()
            && !(engine.are_pools_settled()
                && matches!(&action, Action::Launch(step, _) if starts(step)))
        {
            return Executor { engine, state, is_replay: false }.run(&[action]);
        }
        engine.note_launch();
        self.0.push(action);
        if self.0.len() >= MOST_POSTPONED {
            self.flush(engine, state);
        }
        Ok(())
    }

    /// Queues all that has been held back. The next wait reports an error in that.
    pub fn flush(&mut self, engine: &mut Engine, state: &mut State) {
        let run = |engine: &mut Engine, state: &mut State, actions: &[Action]| {
            Executor { engine, state, is_replay: false }.run(actions)
        };
        // The actions stay until the attempt has ended, since its first wait may call a printer that panics.
        let waits = waits_to_spare(engine, self.0.iter().map(|action| (action, 1)));
        if waits > 0 && bytes_to_copy(state, &self.0) <= waits * BYTES_PER_WAIT {
            let mut copy = state.clone();
            if engine.attempt(|engine| run(engine, &mut copy, &self.0)) {
                *state = copy;
                return self.0.clear();
            }
        }
        if let Err(error) = run(engine, state, &std::mem::take(&mut self.0)) {
            engine.report_later(error);
        }
    }
}

/// Those of the storages that the actions write, whose old contents an attempt has to keep.
fn bytes_to_copy(state: &State, actions: &[Action]) -> usize {
    let (mut steps, mut written) = (FxHashSet::default(), FxHashSet::<StorageId>::default());
    for action in actions {
        if let Action::Launch(step, _) = action
            && steps.insert(Rc::as_ptr(step))
        {
            let slots = step.storages.iter().zip(&step.writes);
            written.extend(slots.filter(|(_, set)| **set != ComponentSet::EMPTY).map(|(s, _)| s));
        }
    }
    written.into_iter().filter_map(|storage| Some(state.get(storage.primal())?.bytes())).sum()
}
