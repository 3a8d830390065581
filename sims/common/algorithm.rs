//! A simulation's own way to train, where a general optimiser would not suit its problem.

use costate::prelude::*;

/// Takes the place of the optimiser that `[training]` names.
pub trait Algorithm<T: Real> {
    /// Does the iteration after `done` others, which changes the simulation's parameters. It gives
    /// their loss afterwards, or an estimate of it, unless no step lowers the loss.
    fn iterate(&mut self, done: usize, seed: u64) -> Result<Option<T>>;

    /// All that one iteration leaves to the next beside the parameters, by its name in a checkpoint.
    fn memory(&self) -> Vec<(String, Field<T>)> {
        Vec::new()
    }

    /// Whether it may raise the loss to meet a constraint. The latest parameters then count as the best.
    fn is_constrained(&self) -> bool {
        false
    }
}
