//! Soft bodies and liquid in two or three dimensions. Training finds a rhythm of muscles that carries
//! them forward, or the constants that explain a recorded motion.

mod grid;
mod mesh;
mod muscles;
mod parts;
mod physics;
mod scene;
mod substances;

use costate::prelude::*;

use crate::common::picture::{Colour, Shape, Stage};
use crate::common::{Observed, Parameter, Scene, Simulation, Source, Training};
use grid::WALL;
use parts::Kind;
use physics::Continuum;
pub use scene::Setup;

const WATER: Colour = Colour([0x5f, 0xb4, 0xe6]);
/// In 3D, the light on the faces towards each axis.
const LIGHT: [f32; 3] = [0.68, 1.0, 0.84];

/// A scene in as many dimensions as its file says.
#[derive(Clone, Debug, PartialEq)]
pub enum AnySetup {
    /// In two dimensions.
    Flat(Setup<2>),
    /// In three.
    Solid(Setup<3>),
}

impl Scene for AnySetup {
    const NAME: &str = "mpm";
    const ABOUT: &str =
        "Trains a soft robot, or finds a material's constants, by the material point method";
    const BUNDLED: &[(&str, &str)] = &[
        ("walker", include_str!("scenes/walker.toml")),
        ("crawler", include_str!("scenes/crawler.toml")),
        ("identify", include_str!("scenes/identify.toml")),
        ("splash", include_str!("scenes/splash.toml")),
    ];
    const FILES: &[(&str, &[u8])] = &[("wheel.png", include_bytes!("scenes/wheel.png"))];

    fn parse(source: &Source) -> anyhow::Result<(Self, Training)> {
        match scene::dimensions(source)? {
            2 => scene::parse(source).map(|(setup, training)| (Self::Flat(setup), training)),
            _ => scene::parse(source).map(|(setup, training)| (Self::Solid(setup), training)),
        }
    }

    fn build<T: Real>(&self, rt: &Runtime, _: usize) -> Result<Box<dyn Simulation<T>>> {
        Ok(match self {
            Self::Flat(setup) => Box::new(Motion::new(rt, setup)?),
            Self::Solid(setup) => Box::new(Motion::new(rt, setup)?),
        })
    }
}

struct Motion<T: Real, const D: usize> {
    setup: Setup<D>,
    continuum: Continuum<T, D>,
    observed: Option<Observed<T>>,
}

impl<T: Real, const D: usize> Motion<T, D> {
    fn new(rt: &Runtime, setup: &Setup<D>) -> Result<Self> {
        let continuum @ Continuum { x, loss, .. } = Continuum::new(rt, setup)?;
        let observed = setup.observations.as_ref().map(|seen| Observed::new(rt, seen, x, loss));
        Ok(Self { setup: setup.clone(), continuum, observed: observed.transpose()? })
    }
}

impl<T: Real, const D: usize> Simulation<T> for Motion<T, D> {
    fn rollout(&self, watch: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
        let mut show = |step| {
            self.observed.iter().try_for_each(|observed| observed.compare(step))?;
            watch(step)
        };
        self.continuum.reset.launch(())?;
        for step in 0..self.steps() {
            show(step)?;
            self.continuum.advance(step as f64 * self.setup.world.time_step.0)?;
        }
        show(self.steps())?;
        if self.observed.is_some() { Ok(()) } else { self.continuum.reward_progress.launch(()) }
    }

    fn parameters(&self) -> Vec<Parameter<T>> {
        self.continuum.parameters.clone()
    }

    fn loss(&self) -> Field<T> {
        self.continuum.loss
    }

    fn observed(&self) -> Option<&Observed<T>> {
        self.observed.as_ref()
    }

    fn steps(&self) -> usize {
        self.setup.world.steps.0
    }

    fn time_steps(&self) -> (f64, f64) {
        // Sound should cross no more than half a cell in a step.
        let Setup { world, solids, liquid, muscles, .. } = &self.setup;
        let strength = muscles.as_ref().map_or(0.0, |muscles| muscles.strength.0);
        let in_solid = solids.iter().map(|(_, solid)| solid.sound().hypot(strength.sqrt()));
        let in_liquid = liquid.map_or(0.0, |liquid| liquid.sound(world.dx()));
        (world.time_step.0, 0.5 * world.dx() / in_solid.fold(in_liquid, f64::max))
    }

    fn describe(&self, loss: f64) -> String {
        if self.observed.is_some() {
            return format!(
                "the particles are {:.1e} from the recording",
                (D as f64 * loss).sqrt()
            );
        }
        let total: f64 = self.setup.runners().map(|x| x[0]).sum();
        let start = total / self.setup.runners().count() as f64;
        format!("the centre goes from x = {start:.4} to x = {:.4}", -loss)
    }

    fn stage(&self) -> Stage {
        let ground = ((WALL as f64 - 0.5) * self.setup.world.dx()) as f32;
        if D == 3 { Stage::Solid { ground } } else { Stage::Side { ground } }
    }

    fn state(&self, rt: &Runtime) -> Result<ndarray::ArrayD<T>> {
        rt.read(self.continuum.x)
    }

    fn shapes(&self, rt: &Runtime) -> Result<Vec<Shape>> {
        let x = rt.read(self.continuum.x)?;
        let activation = self.continuum.rhythm.as_ref().map(|rhythm| rt.read(rhythm.activation));
        let activation = activation.transpose()?;
        let looks = self.setup.numbered_parts().flat_map(|(part, muscle)| {
            let colour = match (part.kind, &activation) {
                (Kind::Muscle, Some(all)) => Colour::muscle(all[[muscle]].as_f64() as f32),
                (Kind::Liquid, _) => WATER,
                _ => Colour::PASSIVE,
            };
            // Wide enough to leave no gaps where the material is stretched.
            let radius = if part.kind == Kind::Liquid { 1.3 } else { 0.85 } * part.spacing as f32;
            let light = |facing: usize| if D == 3 { LIGHT[facing] } else { 1.0 };
            part.particles.iter().map(move |particle| (radius, colour.lit(light(particle.facing))))
        });
        let dots = looks.zip(x.outer_iter()).map(|((radius, colour), x)| {
            let at = std::array::from_fn(|k| x.get([k]).map_or(0.0, |x| x.as_f64() as f32));
            Shape::Dot { at, radius, colour }
        });
        Ok(dots.collect())
    }
}
