//! Smoke in a closed box, and the wind that blows it into a picture.

mod physics;
mod pressure;
mod scene;

use costate::prelude::*;
use ndarray::{Array3, ArrayD};

use crate::common::picture::{Colour, Shape, Stage};
use crate::common::{Parameter, Scene, Simulation, Source, Training};
use physics::Air;
pub use scene::Chamber;

/// With more, faint wisps would change every pixel of every frame.
const SHADES: f32 = 16.0;

impl Scene for Chamber {
    const NAME: &str = "smoke";
    const ABOUT: &str = "Finds the wind that blows smoke into a picture";
    const BUNDLED: &[(&str, &str)] = &[("lambda", include_str!("scenes/lambda.toml"))];
    const FILES: &[(&str, &[u8])] = &[("lambda.png", include_bytes!("scenes/lambda.png"))];

    fn parse(source: &Source) -> anyhow::Result<(Self, Training)> {
        scene::parse(source)
    }

    fn build<T: Real>(&self, rt: &Runtime, _: usize) -> Result<Box<dyn Simulation<T>>> {
        Ok(Box::new(Steering { chamber: self.clone(), air: Air::new(rt, self)? }))
    }
}

struct Steering<T: Real> {
    chamber: Chamber,
    air: Air<T>,
}

impl<T: Real> Simulation<T> for Steering<T> {
    fn rollout(&self, watch: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
        let Air { reset, blow, projection, carry, measure, .. } = &self.air;
        let keyframes_in_a_step = (self.chamber.knots[0] - 1) as f64 / self.steps() as f64;
        reset.launch(())?;
        for step in 0..self.steps() {
            watch(step)?;
            blow.launch((step as f64 + 0.5) * keyframes_in_a_step)?;
            projection.apply()?;
            carry.launch(())?;
        }
        watch(self.steps())?;
        measure.launch(())
    }

    fn parameters(&self) -> Vec<Parameter<T>> {
        self.air.forces.to_vec()
    }

    fn loss(&self) -> Field<T> {
        self.air.loss
    }

    fn steps(&self) -> usize {
        self.chamber.steps
    }

    fn time_steps(&self) -> (f64, f64) {
        (self.chamber.time_step, f64::INFINITY)
    }

    fn describe(&self, loss: f64) -> String {
        let bound = if self.chamber.effort > 0.0 { "at most " } else { "" };
        format!("the smoke is off by {bound}{:.3} (root mean square)", loss.sqrt())
    }

    /// For each cell the density, and the velocity through its left face and through its lower one.
    fn state(&self, rt: &Runtime) -> Result<ArrayD<T>> {
        let Chamber { cells: [width, height], time_step, .. } = self.chamber;
        let ([u, v], speed) = (self.air.velocity, T::of((time_step * height as f64).recip()));
        let parts = [rt.read(self.air.density)?, rt.read(u)? * speed, rt.read(v)? * speed];
        Ok(Array3::from_shape_fn([width, height, 3], |(i, j, k)| parts[k][[i, j]]).into_dyn())
    }

    fn stage(&self) -> Stage {
        Stage::Plan
    }

    /// The smoke, over a faint print of its target.
    fn shapes(&self, rt: &Runtime) -> Result<Vec<Shape>> {
        let (Chamber { cells, target, .. }, density) = (&self.chamber, rt.read(self.air.density)?);
        let size = [cells[0] as f32 / cells[1] as f32, 1.0];
        Ok(vec![Shape::grid([[0.0; 2], size], *cells, |(i, j)| {
            let shade = (density[[i, j]].as_f64() as f32 * SHADES).round() / SHADES;
            let is_printed = shade == 0.0 && target[[i, j]] > 0.5;
            Colour::heat(shade).mix(Colour::PASSIVE, if is_printed { 0.15 } else { 0.0 })
        })])
    }
}
