//! Full-waveform inversion: finds the velocity in each cell of a model from what receivers heard.
//!
//! There are two kinds of scene, whose arrays differ in their order and in their names, so that one
//! is never taken for the other. Both run on the same `propagator`.

mod grid;
mod map;
mod pml;
mod points;
mod propagator;
mod roughness;
mod seismic;
mod wavelet;

use costate::prelude::*;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::common::{Scene, Simulation, Source, Training};

/// A medium of unknown velocities, the sources and receivers in it, and what those have heard.
#[derive(Clone, Debug, PartialEq)]
pub enum Survey {
    /// A section or a volume of the ground, indexed `[z, x]` or `[z, y, x]`.
    Seismic(Box<seismic::Survey>),
    /// A plane that is seen from above, indexed `[x, y]`.
    Map(Box<map::Survey>),
}

/// The tables that only a map has.
#[derive(Deserialize)]
struct MapTables {
    world: Option<IgnoredAny>,
    speed: Option<IgnoredAny>,
}

impl Scene for Survey {
    const NAME: &str = "wave";
    const ABOUT: &str = "Full-waveform inversion: recovers a velocity model from receiver traces";
    const BUNDLED: &[(&str, &str)] = &[
        ("inclusions", include_str!("scenes/inclusions.toml")),
        ("marine", include_str!("scenes/marine.toml")),
        ("cube", include_str!("scenes/cube.toml")),
    ];

    fn parse(source: &Source) -> anyhow::Result<(Self, Training)> {
        let MapTables { world, speed } = source.parse()?;
        match world.or(speed) {
            Some(_) => map::parse(source).map(|(map, training)| (Self::Map(map.into()), training)),
            None => seismic::parse(source)
                .map(|(survey, training)| (Self::Seismic(survey.into()), training)),
        }
    }

    fn build<T: Real>(&self, rt: &Runtime, _: usize) -> Result<Box<dyn Simulation<T>>> {
        Ok(match self {
            Self::Seismic(survey) => Box::new(seismic::Inversion::new(rt, survey)?),
            Self::Map(survey) => Box::new(map::Inversion::new(rt, survey)?),
        })
    }
}
