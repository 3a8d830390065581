//! One simulation under one optimiser: its iterations, and the state that a checkpoint keeps.

use anyhow::{Error, Result, anyhow};
use costate::optim::{self, Adam, GradientDescent, Optimiser};
use costate::{AnyField, Field, Runtime};
use ndarray::arr0;
use serde::Deserialize;

use super::arrays::{self, Arrays};
use super::numbers::Positive;
use super::{Parameter, Simulation};

/// The `[training]` table of a scene.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Training {
    #[serde(alias = "optimizer")]
    optimiser: Method,
    rate: Positive,
    /// The norm that a larger gradient is scaled down to.
    clip: Option<Positive>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Method {
    Adam,
    GradientDescent,
}

enum Stepper {
    Adam(Adam<f32>),
    Descent(GradientDescent<f32>),
}

pub struct Trainer {
    pub rt: Runtime,
    pub simulation: Box<dyn Simulation<f32>>,
    parameters: Vec<Parameter<f32>>,
    stepper: Stepper,
}

impl Trainer {
    pub fn new(
        rt: Runtime,
        simulation: Box<dyn Simulation<f32>>,
        training: Training,
    ) -> Result<Self> {
        let parameters = simulation.parameters();
        let fields: Vec<_> =
            parameters.iter().map(|p| &p.field as &dyn optim::Parameter<_>).collect();
        let (rate, clip) = (training.rate.0, training.clip.map(|clip| clip.0));
        let stepper = match training.optimiser {
            Method::Adam => {
                let mut adam = Adam::new(&rt, &fields, rate)?;
                adam.clip = clip;
                Stepper::Adam(adam)
            }
            Method::GradientDescent => {
                let mut descent = GradientDescent::new(&rt, &fields, rate)?;
                descent.clip = clip;
                Stepper::Descent(descent)
            }
        };
        Ok(Self { rt, simulation, parameters, stepper })
    }

    /// Takes one step down the gradient, and gives the loss before it.
    pub fn iterate(&mut self) -> Result<f32> {
        self.try_iterate().map_err(|error| self.explain(error))
    }

    fn try_iterate(&mut self) -> costate::Result<f32> {
        let fields: Vec<_> = self.parameters.iter().map(|p| &p.field as &dyn AnyField).collect();
        let tape = self.rt.record(&fields, || self.simulation.rollout(&mut |_| Ok(())))?;
        let gradient = tape.gradient(self.simulation.loss())?;
        match &mut self.stepper {
            Stepper::Adam(adam) => adam.step(&gradient)?,
            Stepper::Descent(descent) => descent.step(&gradient)?,
        }
        self.rt.get(self.simulation.loss(), ())
    }

    /// Runs a rollout with these weights, and gives its loss.
    pub fn play(
        &self,
        weights: &Arrays,
        watch: &mut dyn FnMut(usize) -> costate::Result<()>,
    ) -> Result<f32> {
        self.set_weights(weights)?;
        let loss =
            self.simulation.rollout(watch).and_then(|()| self.rt.get(self.simulation.loss(), ()));
        loss.map_err(|error| self.explain(error))
    }

    /// Turns the signs of an unstable simulation into advice.
    fn explain(&self, error: costate::Error) -> Error {
        let symptom = match error {
            costate::Error::AssertionFailed { message, .. } => message,
            costate::Error::OutOfBounds { .. } => "something left the grid".into(),
            costate::Error::NotFinite { .. } => "its gradient is not finite".into(),
            other => return other.into(),
        };
        let (present, stable) = self.simulation.time_steps();
        let shorter = stable.min(present / 2.0);
        let unit = 10f64.powf(shorter.log10().floor());
        let shorter = ((shorter / unit + 1e-9).floor() * unit) as f32;
        let steps = (self.simulation.steps() as f64 * present / f64::from(shorter)).round();
        anyhow!(
            "the simulation blew up: {symptom}. Its time step of {present} is probably too long: \
             try time_step = {shorter}, with steps = {steps} to cover the same time"
        )
    }

    pub fn untrained(&self, seed: u64) -> Arrays {
        let names = self.parameters.iter().map(|parameter| parameter.name.into());
        names.zip(Parameter::draw(&self.parameters, seed)).collect()
    }

    pub fn weights(&self) -> Result<Arrays> {
        self.read(self.weight_fields())
    }

    pub fn set_weights(&self, weights: &Arrays) -> Result<()> {
        arrays::check(weights, &self.weights()?)?;
        self.write(self.weight_fields(), weights)
    }

    /// What the optimiser remembers of earlier iterations.
    pub fn memory(&self) -> Result<Arrays> {
        let mut memory = self.read(self.moment_fields())?;
        if let Stepper::Adam(adam) = &self.stepper {
            memory.insert("steps".into(), arr0(adam.steps as f32).into_dyn());
        }
        Ok(memory)
    }

    /// Restores a memory, unless it is of another kind of optimiser.
    pub fn set_memory(&mut self, memory: &Arrays) -> Result<()> {
        let fresh = self.memory()?;
        if let (Stepper::Adam(adam), Some(steps)) = (&mut self.stepper, memory.get("steps")) {
            arrays::check(memory, &fresh)?;
            adam.steps = steps.sum() as u32;
            self.write(self.moment_fields(), memory)?;
        }
        Ok(())
    }

    fn weight_fields(&self) -> Vec<(String, Field<f32>)> {
        self.parameters.iter().map(|parameter| (parameter.name.into(), parameter.field)).collect()
    }

    fn moment_fields(&self) -> Vec<(String, Field<f32>)> {
        let Stepper::Adam(adam) = &self.stepper else { return Vec::new() };
        let names = self.parameters.iter().flat_map(|parameter| {
            ["mean", "mean_square"].map(|moment| format!("{moment}/{}", parameter.name))
        });
        names.zip(adam.moments().iter().copied()).collect()
    }

    fn read(&self, fields: Vec<(String, Field<f32>)>) -> Result<Arrays> {
        fields.into_iter().map(|(name, field)| Ok((name, self.rt.read(field)?))).collect()
    }

    fn write(&self, fields: Vec<(String, Field<f32>)>, arrays: &Arrays) -> Result<()> {
        Ok(fields.into_iter().try_for_each(|(name, field)| self.rt.write(field, &arrays[&name]))?)
    }
}
