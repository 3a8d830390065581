//! One simulation under one optimiser: its weights, its iterations and its replays.

use std::rc::Rc;

use anyhow::{Context, Error, Result, anyhow, ensure};
use costate::Runtime;
use costate::optim::Ranks;

use super::arrays::{self, Arrays};
use super::checkpoint::Checkpoint;
use super::stepper::Stepper;
use super::{Dataset, Parameter, Simulation, Training};

pub struct Trainer {
    pub rt: Runtime,
    pub ranks: Ranks,
    pub simulation: Rc<dyn Simulation<f32>>,
    pub parameters: Vec<Parameter<f32>>,
    pub stepper: Stepper,
    /// How many iterations the scene asks for.
    pub iterations: usize,
    /// A phase in which no step lowers the loss any further.
    settled_phase: Option<usize>,
}

impl Trainer {
    pub fn new(
        rt: Runtime,
        ranks: Ranks,
        simulation: Box<dyn Simulation<f32>>,
        training: Training,
    ) -> Result<Self> {
        let (parameters, simulation) = (simulation.parameters(), Rc::from(simulation));
        let stepper = Stepper::new(&rt, &ranks, Rc::clone(&simulation), training)?;
        let iterations = training.length();
        let trainer =
            Self { rt, ranks, simulation, parameters, stepper, iterations, settled_phase: None };
        if let Some(observed) = trainer.simulation.observed() {
            (observed.fill(&trainer.rt, &*trainer.simulation))
                .map_err(|error| trainer.explain(error))
                .context("cannot make the observations from the true values")?;
        }
        Ok(trainer)
    }

    /// Does the iteration after `done` others. It gives a loss, unless no step lowers that, and the
    /// weights that have it; or the latest weights, if the data are sampled.
    pub fn iterate(&mut self, done: usize, seed: u64) -> Result<Option<(f32, Arrays)>> {
        let (before, starts) = (self.weights()?, self.phase_starts());
        let phase = self.phase_of(done);
        if let Some(dataset) = self.simulation.dataset() {
            dataset.select(phase, done, seed);
        }
        if phase > 0 && done == starts[phase] {
            self.stepper.start_afresh()?;
        }
        let mut loss = None;
        if self.settled_phase != Some(phase) {
            loss = self.stepper.iterate(done, seed).map_err(|error| self.explain(error))?;
        }
        // A phase keeps its length, so that the number of an iteration tells which it belongs to.
        if loss.is_none() && phase + 1 < starts.len() {
            (self.settled_phase, loss) = (Some(phase), self.stepper.present_loss());
        }
        let Some(loss) = loss else { return Ok(None) };
        ensure!(loss.is_finite(), "the loss is {loss}");
        let gives_latest = self.stepper.measures_after() || self.is_sampled();
        Ok(Some((loss, if gives_latest { self.weights()? } else { before })))
    }

    /// The phase of the iteration after `done` others.
    pub fn phase_of(&self, done: usize) -> usize {
        self.phase_starts().partition_point(|&start| start <= done) - 1
    }

    /// The first iteration whose loss compares with that of the one after `done` others.
    pub fn first_comparable(&self, done: usize) -> usize {
        if self.is_sampled() { done } else { self.phase_starts()[self.phase_of(done)] }
    }

    fn phase_starts(&self) -> Vec<usize> {
        let lengths = self.simulation.dataset().map_or(Vec::new(), Dataset::phases);
        lengths.into_iter().fold(vec![0], |mut starts, length| {
            starts.push(starts[starts.len() - 1] + length);
            starts
        })
    }

    fn is_sampled(&self) -> bool {
        self.simulation.dataset().is_some_and(Dataset::is_sampled)
    }

    /// The loss of these weights over all batches.
    pub fn measure(&self, weights: &Arrays) -> Result<f32> {
        self.set_weights(weights)?;
        let loss = |batch| {
            self.simulation.run_batch(batch, &mut |_| Ok(()))?;
            self.rt.get(self.simulation.loss(), ())
        };
        let sum: costate::Result<f32> = (0..self.simulation.batches()).map(loss).sum();
        sum.map_err(|error| self.explain(error))
    }

    /// Runs a rollout of the first batch with these weights, and gives this rank's share of its loss.
    pub fn play(
        &self,
        weights: &Arrays,
        mut watch: impl FnMut(usize) -> Result<()>,
    ) -> Result<f32> {
        self.set_weights(weights)?;
        // A rollout passes on the library's errors only, so one such as a full disk waits here.
        let mut failure = None;
        let outcome = self.simulation.run_batch(0, &mut |step| {
            watch(step).map_err(|error| {
                error.downcast().unwrap_or_else(|other| {
                    costate::Error::InvalidArgument(failure.insert(other).to_string())
                })
            })
        });
        let loss = outcome.and_then(|()| self.rt.get(self.simulation.loss(), ()));
        loss.map_err(|error| failure.unwrap_or_else(|| self.explain(error)))
    }

    /// Turns the signs of an unstable simulation into advice.
    fn explain(&self, error: costate::Error) -> Error {
        let symptom = match error {
            costate::Error::AssertionFailed { message, .. } => message,
            costate::Error::OutOfBounds { .. } => "something left the grid".into(),
            costate::Error::NotFinite { culprit: None, .. } => "its gradient is not finite".into(),
            costate::Error::NotFinite { culprit: Some(ref culprit), .. } if !culprit.is_data => {
                "its state is not finite".into()
            }
            other => return other.into(),
        };
        anyhow!("the simulation blew up: {symptom}. {}", self.simulation.remedy())
    }

    pub fn untrained(&self, seed: u64) -> Arrays {
        self.names().zip(Parameter::draw(&self.parameters, seed)).collect()
    }

    /// The weights that training should find, if the scene knows them.
    pub fn truth(&self) -> Option<Arrays> {
        Some(self.names().zip(Parameter::truths(&self.parameters)?).collect())
    }

    pub fn weights(&self) -> Result<Arrays> {
        self.parameters.iter().map(|p| Ok((p.name.clone(), self.rt.read(p.field)?))).collect()
    }

    pub fn set_weights(&self, weights: &Arrays) -> Result<()> {
        arrays::check(weights, &self.weights()?)?;
        Ok(self.parameters.iter().try_for_each(|p| self.rt.write(p.field, &weights[&p.name]))?)
    }

    /// Takes up the weights and the optimiser's memory where a checkpoint left them.
    pub fn restore(&mut self, state: &Checkpoint) -> Result<()> {
        self.set_weights(&state.next)?;
        for weights in state.start.iter().chain([&state.best]) {
            arrays::check(weights, &state.next)?;
        }
        self.stepper.set_memory(&state.optimiser)
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.parameters.iter().map(|parameter| parameter.name.clone())
    }
}
