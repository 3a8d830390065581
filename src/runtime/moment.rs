//! Tells whether anything that a rollout could read has changed.

use super::{Guarded, Runtime};
use crate::{engine::State, error::Result};

/// All fields and the random numbers, at one time. It copies nothing until a field is written.
pub struct Moment {
    state: Guarded<State>,
    random_state: u64,
}

impl Runtime {
    /// The present one.
    pub(crate) fn moment(&self) -> Result<Moment> {
        let session = self.session()?;
        Ok(Moment { state: self.guard(session.state.clone()), random_state: session.random_state })
    }

    /// Whether a field or the random numbers have changed. It may be true after a write that changed no value.
    pub(crate) fn has_changed_since(&self, moment: &Moment) -> Result<bool> {
        let session = self.session()?;
        Ok(session.random_state != moment.random_state
            || !session.state.is(&*moment.state.hold()?))
    }
}
