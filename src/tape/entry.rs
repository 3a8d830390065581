//! The entries of a tape, and how one is run forwards.

use std::rc::Rc;

use super::{
    Arguments, Mode,
    kept::Kept,
    passes::{Advance, Derived},
    recipe::Recipes,
};
use crate::{
    engine::{Call, Engine, State, Version},
    error::{Error, Result},
    fields::StorageId,
};

pub enum Entry {
    Launch(Rc<Derived>, Arguments),
    Assign(StorageId, Option<Version>),
}

/// Why a run ended early.
pub enum Stop {
    Failed(Error),
    /// The entry at this position needs more memory than was planned, and has not been run.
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

pub struct Run<'a> {
    pub engine: &'a mut Engine,
    pub state: &'a mut State,
    pub entries: &'a [Entry],
    /// The entries before this one have been run before.
    pub replayed_below: usize,
}

impl Run<'_> {
    /// With `recipes`, those of the kept entries before it, the entry is kept too.
    pub fn advance(
        &mut self,
        position: usize,
        mode: Mode,
        recipes: Option<&mut Recipes>,
    ) -> Result<Option<Kept>, Stop> {
        let (derived, arguments) = match &self.entries[position] {
            Entry::Launch(derived, arguments) => (derived, arguments),
            Entry::Assign(storage, version) => {
                self.state.set(storage.primal(), version.clone());
                self.state.remove_derivatives(*storage);
                recipes.into_iter().for_each(|recipes| recipes.forget(storage.primal()));
                return Ok(None);
            }
        };
        let call = Call { is_replay: position < self.replayed_below, ..Call::new(arguments) };
        let kept = loop {
            let growths = self.engine.growths;
            match derived.advance(self.engine, self.state, mode, call, recipes.as_deref())? {
                // A task that states the demand for a pool can be run twice.
                _ if self.engine.growths > growths && !call.is_replay => {
                    return Err(Stop::LogGrew(position));
                }
                Advance::Done(kept) => break kept,
                Advance::LogGrew if !call.is_replay => return Err(Stop::LogGrew(position)),
                Advance::LogGrew => {}
            }
        };
        Ok(recipes.map(|recipes| {
            recipes.note(&kept.passes, arguments, self.state);
            kept
        }))
    }
}
