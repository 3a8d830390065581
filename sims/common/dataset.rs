//! Data that one rollout cannot cover, and that training may take in phases or in samples.

use std::io::Write;

/// The data of a simulation whose loss is a sum over batches, each of which takes a rollout.
pub trait Dataset {
    /// What the data are, in a line or two, to be shown before training begins.
    fn summary(&self) -> String;

    /// The iterations of each phase but the last, which has no end. Each phase has a loss of its own,
    /// and the optimiser starts it afresh.
    fn phases(&self) -> Vec<usize>;

    /// Whether each iteration sees another part of the data, so that no two losses compare.
    fn is_sampled(&self) -> bool;

    /// Makes the loss that of a phase, over the data that this iteration draws with this seed.
    fn select(&self, phase: usize, iteration: usize, seed: u64);

    /// How many batches the loss is the sum of, in every iteration.
    fn batches(&self) -> usize;

    /// Puts one of the selected batches on the device, for the rollouts that follow.
    fn load(&self, batch: usize) -> costate::Result<()>;

    /// Writes what the present parameters predict for all the data, as a `.npy` file, with one in
    /// `every` so many of its frames.
    fn export(&self, every: usize, file: &mut dyn Write) -> anyhow::Result<()>;
}
