//! Lets the user end long work between two launches.
//!
//! The user is asked after each batch. Where the host itself runs a batch, that could take minutes, so
//! batches are then cut to the length that the last one shows to take a tenth of a second.

use std::time::Duration;

use crate::error::{Error, Result};

const BATCH_TIME: Duration = Duration::from_millis(100);
/// The length of a batch of which nothing is known yet.
const FIRST_BATCH_LENGTH: usize = 16;

pub struct Interruption {
    is_wanted: Box<dyn FnMut() -> bool>,
    /// A batch has been submitted since the user last said no.
    is_due: bool,
    host_runs_batches: bool,
    batch_length: usize,
}

impl Interruption {
    pub fn new(is_wanted: Box<dyn FnMut() -> bool>, host_runs_batches: bool) -> Self {
        Self { is_wanted, is_due: false, host_runs_batches, batch_length: FIRST_BATCH_LENGTH }
    }

    /// Whether a batch of so many commands should be submitted now.
    #[inline]
    pub fn limits(&self, commands: usize) -> bool {
        self.host_runs_batches && commands >= self.batch_length
    }

    pub fn note_batch(&mut self, commands: usize, took: Duration) {
        let fitting = commands as f64 * BATCH_TIME.div_duration_f64(took);
        (self.is_due, self.batch_length) = (true, FIRST_BATCH_LENGTH.max(fitting as usize));
    }

    /// After a wait, the launches may be of quite another size.
    pub fn forget_batches(&mut self) {
        self.batch_length = FIRST_BATCH_LENGTH;
    }

    #[inline]
    pub fn check(&mut self) -> Result<()> {
        self.is_due = self.is_due && (self.is_wanted)();
        if self.is_due { Err(Error::Interrupted) } else { Ok(()) }
    }
}
