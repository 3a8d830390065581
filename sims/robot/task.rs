//! What differs between the tasks, and the simulation that is made of one.

use std::rc::Rc;

use costate::prelude::*;
use ndarray::ArrayD;

use super::drawing;
use super::robots::Robots;
use crate::common::picture::{Point, Shape, Stage};
use crate::common::{Algorithm, Parameter, Simulation, Training};

/// A task on a device. But for the first, its methods are those of a [`Simulation`].
pub trait RobotTask<T: Real> {
    /// The batch whose first world is drawn and exported.
    fn shown(&self) -> &Robots<T>;
    fn parameters(&self) -> Vec<Parameter<T>>;
    fn loss(&self) -> Field<T>;
    /// The number of control steps in a rollout.
    fn steps(&self) -> usize;
    fn rollout(&self, watch: &mut dyn FnMut(usize) -> Result<()>) -> Result<()>;
    fn describe(&self, loss: f64) -> String;
    fn algorithm(&self, training: Training) -> Result<Box<dyn Algorithm<T>>>;
}

pub struct RobotSimulation<T>(pub Box<dyn RobotTask<T>>);

impl<T: Real> Simulation<T> for RobotSimulation<T> {
    fn parameters(&self) -> Vec<Parameter<T>> {
        self.0.parameters()
    }

    fn loss(&self) -> Field<T> {
        self.0.loss()
    }

    fn rollout(&self, watch: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
        self.0.rollout(watch)
    }

    fn steps(&self) -> usize {
        self.0.steps()
    }

    fn time_steps(&self) -> (f64, f64) {
        let present = self.0.shown().setup.model.options.timestep;
        (present, present / 2.0)
    }

    fn remedy(&self) -> String {
        let (present, shorter) = self.time_steps();
        let substeps = 2 * self.0.shown().setup.substeps;
        format!(
            "If that is an instability, its time step of {present} is too long: in [world], try \
             time_step = {shorter} with substeps = {substeps}"
        )
    }

    fn describe(&self, loss: f64) -> String {
        self.0.describe(loss)
    }

    fn stage(&self) -> Stage {
        drawing::stage(&self.0.shown().setup.model)
    }

    fn shapes(&self, _rt: &Runtime) -> Result<Vec<Shape>> {
        drawing::shapes(self.0.shown())
    }

    fn focus(&self, _rt: &Runtime) -> Result<Point> {
        drawing::focus(self.0.shown())
    }

    fn filmed_steps(&self) -> usize {
        drawing::filmed_steps(&self.0.shown().setup, self.steps())
    }

    fn state(&self, _rt: &Runtime) -> Result<ArrayD<T>> {
        self.0.shown().first_state()
    }

    fn algorithm(self: Rc<Self>, training: Training) -> Result<Option<Box<dyn Algorithm<T>>>> {
        self.0.algorithm(training).map(Some)
    }
}
