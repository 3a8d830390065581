//! Reads a sheet from its scene file, and weaves its springs.

use anyhow::Result;
use ndarray::{Array2, Ix2};
use serde::Deserialize;
use toml::Spanned;

use crate::common::numbers::{Coordinates, Count, NonNegative, Positive, Steps};
use crate::common::{ObservationTable, Observations, Source, Training, Unknown};

const MAX_SIDE: usize = 1024;

/// A rectangle of cloth whose material is unknown, and a recording of its motion.
#[derive(Clone, Debug, PartialEq)]
pub struct Sheet {
    pub(super) world: World,
    /// Particle `[i, j]` has the number `i * particles[1] + j`.
    pub(super) particles: [usize; 2],
    pub(super) start: Array2<f64>,
    pub(super) is_pinned: Vec<bool>,
    pub(super) springs: Vec<Spring>,
    pub(super) mass: f64,
    pub(super) drag: f64,
    pub(super) material: Material,
    pub(super) observations: Observations,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Spring {
    pub ends: [usize; 2],
    pub rest: f64,
    /// Its share of the material's stiffness and damping.
    pub weight: f64,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct World {
    pub time_step: Positive,
    pub steps: Steps,
    pub gravity: Coordinates<3>,
    pub newton_steps: Count<1, 100>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Material {
    pub stiffness: Unknown,
    pub damping: Unknown,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    world: World,
    cloth: Cloth,
    material: Material,
    observations: Spanned<ObservationTable>,
    training: Training,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cloth {
    particles: Spanned<Vec<Count<1, MAX_SIDE>>>,
    size: Spanned<Coordinates<2>>,
    mass: Positive,
    #[serde(default)]
    pins: Vec<Spanned<Vec<Count<0, MAX_SIDE>>>>,
    start: Option<Spanned<String>>,
    #[serde(default)]
    shear: NonNegative,
    #[serde(default)]
    bend: NonNegative,
    #[serde(default)]
    drag: NonNegative,
}

pub fn parse(source: &Source) -> Result<(Sheet, Training)> {
    let File { world, cloth, material, observations, training } = source.parse()?;
    let (particles, size) = (source.counts(&cloth.particles)?, cloth.size.as_ref().0);
    let count = particles[0] * particles[1];
    if count < 2 {
        return Err(source.error(&cloth.particles, "a cloth needs two particles or more"));
    }
    if (0..2).any(|axis| particles[axis] > 1 && size[axis] < 1e-9) {
        return Err(source.error(&cloth.size, "expected a positive width and depth"));
    }
    let mut is_pinned = vec![false; count];
    for pin in &cloth.pins {
        let [i, j] = source.counts(pin)?;
        if i >= particles[0] || j >= particles[1] {
            let last = particles.map(|count| count - 1);
            return Err(source.error(pin, format!("the particles go from [0, 0] to {last:?}")));
        }
        is_pinned[i * particles[1] + j] = true;
    }

    let spacing = [0, 1].map(|axis| size[axis] / (particles[axis] - 1).max(1) as f64);
    let springs = weave(particles, spacing, &cloth);
    let start = match &cloth.start {
        Some(file) => read_start(source, file, count, &springs)?,
        None => Array2::from_shape_fn([count, 3], |(number, axis)| {
            let [i, j] = [number / particles[1], number % particles[1]].map(|k| k as f64);
            [i * spacing[0], 0.0, j * spacing[1]][axis]
        }),
    };
    let has_truth = material.stiffness.truth.and(material.damping.truth).is_some();
    let observations =
        Observations::load(source, &observations, world.steps.0, &[count, 3], has_truth)?;
    let (mass, drag) = (cloth.mass.0 / count as f64, cloth.drag.0);
    let sheet =
        Sheet { world, particles, start, is_pinned, springs, mass, drag, material, observations };
    Ok((sheet, training))
}

fn weave([columns, rows]: [usize; 2], spacing: [f64; 2], cloth: &Cloth) -> Vec<Spring> {
    let (shear, bend) = (cloth.shear.0, cloth.bend.0);
    let kinds =
        [(1, 0, 1.0), (0, 1, 1.0), (1, 1, shear), (1, -1, shear), (2, 0, bend), (0, 2, bend)];
    let mut springs = Vec::new();
    for (across, along, weight) in kinds.into_iter().filter(|&(.., weight)| weight > 0.0) {
        let rest = (across as f64 * spacing[0]).hypot(along as f64 * spacing[1]);
        for (i, j) in (across..columns).flat_map(|i| (0..rows).map(move |j| (i, j))) {
            if let Some(other) = j.checked_add_signed(along).filter(|&other| other < rows) {
                springs.push(Spring {
                    ends: [(i - across) * rows + j, i * rows + other],
                    rest,
                    weight,
                });
            }
        }
    }
    springs
}

fn read_start(
    source: &Source,
    file: &Spanned<String>,
    count: usize,
    springs: &[Spring],
) -> Result<Array2<f64>> {
    let start = source.array(file, &[Some(count), Some(3)])?.into_dimensionality::<Ix2>()?;
    match springs.iter().find(|Spring { ends: [a, b], .. }| start.row(*a) == start.row(*b)) {
        Some(Spring { ends: [a, b], .. }) => {
            Err(source.error(file, format!("particles {a} and {b} start at the same place")))
        }
        None => Ok(start),
    }
}
