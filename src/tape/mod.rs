//! Records a rollout, keeps or replays the versions that its adjoints read, and sweeps it.

mod divergence;
mod entry;
mod kept;
mod ledger;
mod passes;
mod planner;
mod recipe;
mod recording;
mod step;
mod sweep;

use std::rc::Rc;

use smallvec::SmallVec;

pub use passes::Mode;
pub use recording::{Components, Recording, Rollout};
pub use step::Step;
pub use sweep::{Sweep, TapeStats};

use crate::{
    engine::{Call, Engine, State, Version},
    error::Result,
    fields::StorageId,
};

pub type Arguments = SmallVec<[u64; 4]>;

/// A change to the fields, whether inside a recording or not.
pub enum Action {
    Launch(Rc<Step>, Arguments),
    /// New contents, which depend on no parameter; `None` stands for zeros.
    Assign(StorageId, Option<Version>),
}

impl Action {
    /// Queues the action, with no thought of derivatives.
    pub fn perform(self, engine: &mut Engine, state: &mut State) -> Result<()> {
        match self {
            Self::Launch(step, arguments) => {
                let program = step.program(engine)?;
                engine.run(state, program, Call::new(&arguments))
            }
            Self::Assign(storage, version) => {
                state.set(storage.primal(), version);
                Ok(())
            }
        }
    }
}
