//! A robot of masses and springs, whose muscles a neural network learns to drive.

mod controller;
mod physics;
mod scene;

use costate::prelude::*;
use ndarray::{ArrayD, Axis};

use crate::common::picture::{Colour, Shape, Stage};
use crate::common::{Parameter, Scene, Simulation, Source, Training};
use controller::Network;
use physics::Body;
pub use scene::Robot;

/// The most masses, springs and hidden units in all the copies of a batch.
const MAX_PARTS: usize = 1 << 25;

impl Scene for Robot {
    const NAME: &str = "mass_spring";
    const ABOUT: &str = "Trains a neural network to walk a robot of masses and springs";
    const BUNDLED: &[(&str, &str)] = &[
        ("giraffe", include_str!("scenes/giraffe.toml")),
        ("horse", include_str!("scenes/horse.toml")),
        ("caterpillar", include_str!("scenes/caterpillar.toml")),
    ];
    const BATCHES: bool = true;

    fn parse(source: &Source) -> anyhow::Result<(Self, Training)> {
        scene::parse(source)
    }

    fn part(self, first: usize, batch: usize) -> Self {
        Self { part: Some((first, batch)), ..self }
    }

    fn build<T: Real>(
        &self,
        rt: &Runtime,
        copies: usize,
    ) -> costate::Result<Box<dyn Simulation<T>>> {
        let most = MAX_PARTS / (self.masses.len() + self.springs.len() + self.controller.hidden.0);
        if copies > most {
            return Err(Error::InvalidArgument(format!(
                "a batch of this robot may have {most} copies"
            )));
        }
        let body = Body::new(rt, self, copies)?;
        let network = Network::new(rt, self, &body)?;
        Ok(Box::new(Walk { robot: self.clone(), body, network }))
    }
}

struct Walk<T: Real> {
    robot: Robot,
    body: Body<T>,
    network: Network<T>,
}

impl<T: Real> Simulation<T> for Walk<T> {
    fn rollout(&self, watch: &mut dyn FnMut(usize) -> costate::Result<()>) -> costate::Result<()> {
        self.body.reset.launch(())?;
        for step in 0..self.steps() {
            watch(step)?;
            self.network.think.launch(step as f64 * self.robot.world.time_step.0)?;
            self.body.advance.launch(())?;
        }
        watch(self.steps())?;
        self.body.measure.launch(())
    }

    fn parameters(&self) -> Vec<Parameter<T>> {
        self.network.parameters.clone()
    }

    fn loss(&self) -> Field<T> {
        self.body.loss
    }

    fn steps(&self) -> usize {
        self.robot.world.steps.0
    }

    fn time_steps(&self) -> (f64, f64) {
        // No vibration is faster than √(2k), where k is the most stiffness that meets at one mass.
        let mut stiffness = vec![0.0; self.robot.masses.len()];
        for spring in &self.robot.springs {
            spring.ends.iter().for_each(|&end| stiffness[end] += spring.stiffness);
        }
        let fastest = (2.0 * stiffness.into_iter().fold(0.0, f64::max)).sqrt();
        (self.robot.world.time_step.0, 2.0 / fastest)
    }

    fn describe(&self, loss: f64) -> String {
        let start = self.robot.masses[self.robot.leader][0];
        let average = if self.robot.batch(self.body.copies) > 1 { " on average" } else { "" };
        format!("the leader goes from x = {start:.4} to x = {:.4}{average}", -loss)
    }

    fn stage(&self) -> Stage {
        Stage::Side { ground: self.robot.world.ground.0 as f32 }
    }

    fn state(&self, rt: &Runtime) -> costate::Result<ArrayD<T>> {
        Ok(rt.read(self.body.x)?.index_axis_move(Axis(0), 0))
    }

    /// Shows the first copy, which is not perturbed.
    fn shapes(&self, rt: &Runtime) -> costate::Result<Vec<Shape>> {
        let (x, activation) = (rt.read(self.body.x)?, rt.read(self.body.activation)?);
        let place = |mass: usize, layer: f32| {
            [x[[0, mass, 0]].as_f64() as f32, x[[0, mass, 1]].as_f64() as f32, layer]
        };
        let size = self.robot.pitch as f32;
        let springs = self.robot.springs.iter().zip(&activation).map(|(spring, activation)| {
            let (layer, width, colour) = match spring.actuation > 0.0 {
                true => (1.0, 0.2, Colour::muscle(activation.as_f64() as f32)),
                false => (0.0, 0.06, Colour::PASSIVE),
            };
            let [from, to] = spring.ends.map(|end| place(end, layer));
            Shape::Line { from, to, width: width * size, colour }
        });
        let masses = (0..self.robot.masses.len()).map(|mass| {
            let (radius, colour) =
                if mass == self.robot.leader { (0.16, Colour::MARKER) } else { (0.1, Colour::INK) };
            Shape::Dot { at: place(mass, 2.0), radius: radius * size, colour }
        });
        Ok(springs.chain(masses).collect())
    }
}
