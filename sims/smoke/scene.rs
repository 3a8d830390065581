//! Reads a chamber from its scene file, and paints its smoke.

use anyhow::Result;
use ndarray::{Array2, s};
use serde::Deserialize;
use toml::Spanned;

use crate::common::numbers::{Coordinates, Count, NonNegative, Number, Positive, Steps};
use crate::common::{Source, Training, resample};

const MAX_FORCES: usize = 1 << 24;

/// A closed box of air, the smoke in it, and the picture that the smoke should become.
#[derive(Clone, Debug, PartialEq)]
pub struct Chamber {
    pub(super) cells: [usize; 2],
    pub(super) time_step: f64,
    pub(super) steps: usize,
    pub(super) buoyancy: f64,
    pub(super) tolerance: f64,
    pub(super) start: Array2<f64>,
    pub(super) target: Array2<f64>,
    /// In time, and along each axis.
    pub(super) knots: [usize; 3],
    pub(super) effort: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    world: World,
    smoke: Smoke,
    wind: Wind,
    training: Training,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct World {
    cells: Spanned<Vec<Count<4, 1024>>>,
    time_step: Positive,
    steps: Steps,
    #[serde(default)]
    buoyancy: Number,
    tolerance: Option<Spanned<Positive>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Smoke {
    start: Spanned<Start>,
    target: Spanned<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { centre = [0.5, 0.3] }")]
struct Start {
    #[serde(alias = "center")]
    centre: Option<Coordinates<2>>,
    radius: Option<Positive>,
    picture: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wind {
    knots: Spanned<Vec<Count<2, 1025>>>,
    keyframes: Count<1, 10_000>,
    #[serde(default)]
    effort: NonNegative,
}

pub fn parse(source: &Source) -> Result<(Chamber, Training)> {
    let File { world, smoke, wind, training } = source.parse()?;
    let (cells, [across, up]) = (source.counts(&world.cells)?, source.counts(&wind.knots)?);
    if 2 * across * up * wind.keyframes.0 > MAX_FORCES {
        let message = format!("all keyframes together may have {} knots", MAX_FORCES / 2);
        return Err(source.error(&wind.knots, message));
    }
    if let Some(tolerance) = world.tolerance.as_ref().filter(|given| given.as_ref().0 > 0.1) {
        return Err(source.error(tolerance, "expected 0.1 at most"));
    }

    let target = fit(&source.mask(&smoke.target)?, cells);
    let start = match smoke.start.as_ref() {
        Start { centre: None, radius: None, picture: Some(file) } => {
            fit(&source.mask(file)?, cells)
        }
        Start { centre: Some(centre), radius, picture: None } => {
            let (height, matching) =
                (cells[1] as f64, (target.sum() / std::f64::consts::PI).sqrt());
            disc(centre.0.map(|x| x * height), radius.map_or(matching, |r| r.0 * height), cells)
        }
        _ => {
            return Err(
                source.error(&smoke.start, "the smoke has either a `centre` or a `picture`")
            );
        }
    };
    if start.sum() == 0.0 {
        let message =
            format!("this is outside the box, {} by 1", cells[0] as f64 / cells[1] as f64);
        return Err(source.error(&smoke.start, message));
    }
    let chamber = Chamber {
        cells,
        time_step: world.time_step.0,
        steps: world.steps.0,
        buoyancy: world.buoyancy.0,
        tolerance: world.tolerance.map_or(1e-4, |given| given.as_ref().0),
        start,
        target,
        knots: [wind.keyframes.0, across, up],
        effort: wind.effort.0,
    };
    Ok((chamber, training))
}

/// A picture in the middle of the grid, as large as it can be without being distorted.
fn fit(picture: &Array2<f64>, cells: [usize; 2]) -> Array2<f64> {
    let pixels = [picture.nrows(), picture.ncols()].map(|length| length as f64);
    let scale = (cells[0] as f64 / pixels[0]).min(cells[1] as f64 / pixels[1]);
    let size = [0, 1].map(|axis| ((pixels[axis] * scale).round() as usize).clamp(1, cells[axis]));
    let [across, up] = [0, 1].map(|a| (cells[a] - size[a]) / 2..(cells[a] + size[a]) / 2);
    let mut grid = Array2::zeros(cells);
    grid.slice_mut(s![across, up]).assign(&resample(picture, size));
    grid
}

/// Its centre and radius are in cells.
fn disc([x, y]: [f64; 2], radius: f64, cells: [usize; 2]) -> Array2<f64> {
    Array2::from_shape_fn(cells, |(i, j)| {
        (radius.max(0.5) + 0.5 - (i as f64 + 0.5 - x).hypot(j as f64 + 0.5 - y)).clamp(0.0, 1.0)
    })
}
