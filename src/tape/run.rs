//! Takes one action of a tape forwards, keeping what its adjoint reads, or backwards.

use super::{
    kept::{Kept, launch_forward},
    recipe::Recipes,
};
use crate::{
    compile::Mode,
    engine::{Compensation, Engine, Invocation, State},
    error::{Error, Result},
    plan::{Action, Batched, Executor, RolledPlan, Step},
};

/// Why a run ended early.
pub enum Stop {
    Failed(Error),
    /// The action at this position needs more memory than was planned, and has not been run.
    LogGrew(usize),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Stop {
    pub fn into_error(self) -> Error {
        match self {
            Self::Failed(error) => error,
            Self::LogGrew(_) => unreachable!("a replay grows its logs and goes on"),
        }
    }
}

pub struct ForwardRun<'a> {
    pub engine: &'a mut Engine,
    pub state: &'a mut State,
    pub plan: &'a RolledPlan,
    /// The actions before this one have been run before.
    pub replayed_below: usize,
}

impl ForwardRun<'_> {
    /// With `recipes`, those of the kept actions before it, the action is kept too.
    pub fn advance(
        &mut self,
        position: usize,
        mode: Mode,
        mut recipes: Option<&mut Recipes>,
    ) -> Result<Option<Kept>, Stop> {
        let (action, is_replay) = (&*self.plan.get(position), position < self.replayed_below);
        let mut kept = None;
        let mut launch = |engine: &mut Engine, state: &mut State, step: &Step, call: Invocation| loop {
            let growths = engine.growths;
            match launch_forward(step, engine, state, mode, call, recipes.as_deref_mut())? {
                // A task that states the demand for a pool can be run twice.
                _ if engine.growths > growths && !is_replay => break Err(Stop::LogGrew(position)),
                Some(launch) => {
                    kept = Some(launch);
                    break Ok(());
                }
                None if !is_replay => break Err(Stop::LogGrew(position)),
                None => {}
            }
        };
        Executor { engine: self.engine, state: self.state, is_replay }
            .perform(action, &mut launch)?;

        let Some(recipes) = recipes else { return Ok(None) };
        if let Some(kept) = kept {
            return Ok(Some(Kept::Launch(kept)));
        }
        action.handled_by_host().inspect(|storage| recipes.forget(storage.primal()));
        let Action::Invert(equation) = action else { return Ok(None) };
        Ok(Some(Kept::Coefficients(self.state.only(equation.kept()))))
    }
}

/// Takes `adjoints` from after the action to before it. With a `width`, they are those of so many seeds.
pub fn run_backward(
    action: &Action,
    width: Option<usize>,
    engine: &mut Engine,
    kept: Option<&Kept>,
    adjoints: &mut State,
    compensation: &mut Compensation,
) -> Result<()> {
    if let Some(storage) = action.handled_by_host() {
        compensation.finish_storage(engine, adjoints, storage)?;
    }
    match (action, kept) {
        (Action::Launch(step, arguments), Some(Kept::Launch(kept))) => {
            let batched = match width.map(|width| step.load_batched(engine, Mode::REVERSE, width)) {
                None => None,
                Some(Ok(Batched::Program(program))) => Some(program),
                Some(other) => return other.map(drop),
            };
            kept.backward(batched.as_deref(), engine, adjoints, compensation, arguments)?
        }
        (Action::Invert(equation), Some(Kept::Coefficients(kept))) => {
            equation.invert(engine, kept, adjoints, true)?
        }
        (&Action::Assign(storage, _), _) => adjoints.remove_derivatives(storage),
        (Action::Solve(equation), _) => adjoints.remove_derivatives(equation.unknown),
        _ => {}
    }
    Ok(())
}
