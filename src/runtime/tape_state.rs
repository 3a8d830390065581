//! What a tape holds of its runtime's session. The sweeps and the refusals work on this.

use std::{cell::RefCell, rc::Rc};

use super::{Runtime, later_launches::LaterLaunches, leftovers::Leftovers, located::Located};
use crate::{engine::State, tape::Rollout};

pub struct TapeState {
    pub runtime: Runtime,
    pub parameters: Vec<Located>,
    pub origin: Origin,
    /// Its place among the recordings of the runtime.
    pub number: u64,
    pub leftovers: Leftovers,
    /// The fields when the recording ended.
    pub end: State,
    pub later_launches: Rc<RefCell<LaterLaunches>>,
    pub rollout: RefCell<Rollout>,
}

/// What a recording starts from, beside the contents of the fields.
#[derive(Clone, Copy)]
pub struct Origin {
    /// The number of storages that existed.
    pub storages: usize,
    pub random_state: u64,
}
