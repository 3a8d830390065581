//! A soft robot in two or three dimensions, whose muscles learn a rhythm that carries it forward.

mod physics;
mod scene;

use costate::prelude::*;

use crate::common::picture::{Colour, Shape, Stage};
use crate::common::{Parameter, Scene, Simulation, Source, Training};
use physics::Body;
pub use scene::Robot;
use scene::{Block, WALL};

/// A soft robot in as many dimensions as its scene file says.
#[derive(Clone, Debug, PartialEq)]
pub enum AnyRobot {
    /// In two dimensions.
    Flat(Robot<2>),
    /// In three.
    Solid(Robot<3>),
}

impl Scene for AnyRobot {
    const NAME: &str = "mpm";
    const ABOUT: &str = "Trains a soft robot to walk, by the material point method";
    const BUNDLED: &[(&str, &str)] = &[
        ("walker", include_str!("scenes/walker.toml")),
        ("crawler", include_str!("scenes/crawler.toml")),
    ];

    fn parse(source: &Source) -> anyhow::Result<(Self, Training)> {
        match scene::dimensions(source)? {
            2 => scene::parse(source).map(|(robot, training)| (Self::Flat(robot), training)),
            _ => scene::parse(source).map(|(robot, training)| (Self::Solid(robot), training)),
        }
    }

    fn build<T: Real>(&self, rt: &Runtime, _: usize) -> costate::Result<Box<dyn Simulation<T>>> {
        Ok(match self {
            Self::Flat(robot) => {
                Box::new(Walk { body: Body::new(rt, robot)?, robot: robot.clone() })
            }
            Self::Solid(robot) => {
                Box::new(Walk { body: Body::new(rt, robot)?, robot: robot.clone() })
            }
        })
    }
}

struct Walk<T: Real, const D: usize> {
    robot: Robot<D>,
    body: Body<T, D>,
}

impl<T: Real, const D: usize> Walk<T, D> {
    fn dx(&self) -> f64 {
        1.0 / self.robot.world.grid.as_ref().0 as f64
    }
}

impl<T: Real, const D: usize> Simulation<T> for Walk<T, D> {
    fn rollout(&self, watch: &mut dyn FnMut(usize) -> costate::Result<()>) -> costate::Result<()> {
        self.body.reset.launch(())?;
        for step in 0..self.steps() {
            watch(step)?;
            self.body.actuate.launch(step as f64 * self.robot.world.time_step.0)?;
            self.body.advance.launch(())?;
        }
        watch(self.steps())?;
        self.body.measure.launch(())
    }

    fn parameters(&self) -> Vec<Parameter<T>> {
        self.body.parameters.clone()
    }

    fn loss(&self) -> Field<T> {
        self.body.loss
    }

    fn steps(&self) -> usize {
        self.robot.world.steps.0
    }

    fn time_steps(&self) -> (f64, f64) {
        // Sound should cross no more than half a cell in a step.
        let Robot { world, material, muscles, .. } = &self.robot;
        let sound = (material.lambda.0 + 2.0 * material.mu.0 + muscles.strength.0).sqrt();
        (world.time_step.0, 0.5 * self.dx() / sound)
    }

    fn describe(&self, loss: f64) -> String {
        let total: f64 = self.robot.blocks.iter().flat_map(Block::particles).map(|x| x[0]).sum();
        let start = total / self.robot.particle_count() as f64;
        format!("the centre goes from x = {start:.4} to x = {:.4}", -loss)
    }

    fn stage(&self) -> Stage {
        let ground = ((WALL as f64 - 0.5) * self.dx()) as f32;
        if D == 3 { Stage::Solid { ground } } else { Stage::Side { ground } }
    }

    fn state(&self, rt: &Runtime) -> costate::Result<ndarray::ArrayD<T>> {
        rt.read(self.body.x)
    }

    fn shapes(&self, rt: &Runtime) -> costate::Result<Vec<Shape>> {
        let (x, activation) = (rt.read(self.body.x)?, rt.read(self.body.activation)?);
        let particles = self.robot.blocks.iter().flat_map(|block| {
            let colour = (block.muscle)
                .map_or(Colour::PASSIVE, |m| Colour::muscle(activation[[m]].as_f64() as f32));
            // Wide enough to leave no gaps where the material is stretched.
            let radius = 0.85 * block.spacing().into_iter().fold(0.0, f64::max) as f32;
            block.lattice().map(move |place| (radius, colour.lit(light(block, place))))
        });
        let dots = particles.zip(x.outer_iter()).map(|((radius, colour), x)| {
            let at = std::array::from_fn(|k| x.get([k]).map_or(0.0, |x| x.as_f64() as f32));
            Shape::Dot { at, radius, colour }
        });
        Ok(dots.collect())
    }
}

/// The light on a particle: in 3D, that on the nearest face of its box that the camera sees.
fn light<const D: usize>(block: &Block<D>, place: [usize; D]) -> f32 {
    let nearest = (0..D).min_by_key(|&k| block.counts[k] - place[k]);
    nearest.filter(|_| D == 3).map_or(1.0, |axis| [0.68, 1.0, 0.84][axis])
}
