//! Reads the survey of a map from its scene file, and paints its speeds.

use anyhow::Result;
use ndarray::{Array2, Ix2};
use serde::Deserialize;
use toml::Spanned;

use crate::common::numbers::{Coordinates, Count, NonNegative, Positive, Steps};
use crate::common::{ObservationTable, Observations, Source, Training, resample};
use crate::wave::grid::{Boundary, Grid};

/// The most cells, with the border, in the grids of all sources.
const MAX_CELLS: usize = 1 << 27;
const MAX_RECEIVERS: usize = 100_000;
const MAX_PATCHES: usize = 1000;
/// With fewer cells in the peak's wavelength, the grid's error would pass for a change of speed.
const MIN_CELLS_IN_A_WAVE: f64 = 5.0;

/// A medium of unknown speeds, the sources and receivers in it, and what those have heard.
#[derive(Clone, Debug, PartialEq)]
pub struct Survey {
    pub(super) world: World,
    pub(super) guess: Array2<f64>,
    pub(super) truth: Option<Array2<f64>>,
    pub(super) bounds: [f64; 2],
    pub(super) smoothing: f64,
    pub(super) frequency: f64,
    pub(super) sources: Vec<[f64; 2]>,
    pub(super) receivers: Vec<[f64; 2]>,
    pub(super) observations: Observations,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct World {
    cells: Spanned<Vec<Count<4, 4096>>>,
    pub spacing: Positive,
    pub time_step: Spanned<Positive>,
    pub steps: Steps,
    pub border: Count<0, 256>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    world: World,
    speed: Speed,
    survey: Layout,
    observations: Spanned<ObservationTable>,
    training: Training,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Speed {
    bounds: Spanned<Coordinates<2>>,
    guess: Spanned<Map>,
    truth: Option<Spanned<Map>>,
    #[serde(default)]
    smoothing: NonNegative,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { background = 2000 }")]
struct Map {
    background: Option<Positive>,
    file: Option<Spanned<String>>,
    #[serde(default)]
    masks: Vec<Mask>,
    #[serde(default)]
    discs: Vec<Disc>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Mask {
    file: Spanned<String>,
    speed: Positive,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Disc {
    centre: Coordinates<2>,
    radius: Positive,
    speed: Positive,
}

type Place = Spanned<Coordinates<2>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Layout {
    frequency: Spanned<Positive>,
    sources: Spanned<Vec<Place>>,
    #[serde(default)]
    receivers: Vec<Place>,
    #[serde(default)]
    receiver_lines: Vec<Line>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    from: Place,
    to: Place,
    count: Spanned<Count<2, MAX_RECEIVERS>>,
}

pub fn parse(source: &Source) -> Result<(Survey, Training)> {
    let File { world, speed, survey, observations, training } = source.parse()?;
    let found = world.cells.as_ref().len();
    if found != 2 {
        return Err(source.error(&world.cells, format!("expected 2 numbers, found {found}")));
    }
    let [sources, receivers] = survey.places(source, &world)?;
    if world.grid().cells().saturating_mul(sources.len()) > MAX_CELLS {
        let message = format!("the grids of all sources may have {MAX_CELLS} cells");
        return Err(source.error(&world.cells, message));
    }

    let bounds @ [least, most] = speed.bounds.as_ref().0;
    if least <= 0.0 || least >= most {
        return Err(source.error(&speed.bounds, "expected a positive speed, then a greater one"));
    }
    let longest = world.grid().longest_step(most);
    if world.time_step.as_ref().0 > longest {
        let message = format!("at the speed {most} a step may be {:.3e} at most", 0.999 * longest);
        return Err(source.error(&world.time_step, message));
    }
    let guess = paint(source, &speed.guess, &world, bounds)?;
    let truth = speed.truth.map(|truth| paint(source, &truth, &world, bounds)).transpose()?;
    let slowest = guess.iter().chain(truth.iter().flatten()).copied().fold(most, f64::min);
    let (frequency, highest) =
        (survey.frequency.as_ref().0, slowest / world.spacing.0 / MIN_CELLS_IN_A_WAVE);
    if frequency > highest {
        let message = format!("at the speed {slowest}, these cells resolve up to {highest:.3e}");
        return Err(source.error(&survey.frequency, message));
    }

    let frame = [sources.len(), receivers.len()];
    let observations =
        Observations::load(source, &observations, world.steps.0, &frame, truth.is_some())?;
    let smoothing = speed.smoothing.0;
    let survey = Survey {
        world,
        guess,
        truth,
        bounds,
        smoothing,
        frequency,
        sources,
        receivers,
        observations,
    };
    Ok((survey, training))
}

impl World {
    /// The cells of the map.
    pub fn cells(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.cells.as_ref()[axis].0)
    }

    /// The lengths of the map's sides.
    pub fn size(&self) -> [f64; 2] {
        self.cells().map(|cells| cells as f64 * self.spacing.0)
    }

    pub fn grid(&self) -> Grid {
        let boundaries = vec![[Boundary::Sponge(self.border.0); 2]; 2];
        Grid { shape: self.cells().into(), spacing: vec![self.spacing.0; 2], boundaries }
    }
}

impl Layout {
    /// Those of the sources, and those of the receivers.
    fn places(&self, source: &Source, world: &World) -> Result<[Vec<[f64; 2]>; 2]> {
        let [width, height] = world.size();
        let check = |place: &Place| match place.as_ref().0 {
            // The size is a product of decimals, and its edge should count as inside.
            [x, y] if x.min(y) >= 0.0 && (x / width).max(y / height) <= 1.0 + 1e-9 => Ok([x, y]),
            _ => Err(source.error(place, format!("this is outside the map, {width} by {height}"))),
        };
        let sources = self.sources.as_ref().iter().map(check).collect::<Result<Vec<_>>>()?;
        let mut receivers = self.receivers.iter().map(check).collect::<Result<Vec<_>>>()?;
        for Line { from, to, count } in &self.receiver_lines {
            let (from, to, gaps) = (check(from)?, check(to)?, count.as_ref().0 - 1);
            if receivers.len() + gaps >= MAX_RECEIVERS {
                return Err(source.error(count, format!("more than {MAX_RECEIVERS} receivers")));
            }
            let along = |k| [0, 1].map(|a| from[a] + (to[a] - from[a]) * k as f64 / gaps as f64);
            receivers.extend((0..=gaps).map(along));
        }
        if sources.is_empty() || receivers.is_empty() {
            return Err(source.error(&self.sources, "a survey needs a source and a receiver"));
        }
        Ok([sources, receivers])
    }
}

fn paint(
    source: &Source,
    map: &Spanned<Map>,
    world: &World,
    [least, most]: [f64; 2],
) -> Result<Array2<f64>> {
    let (Map { background, file, masks, discs }, cells) = (map.as_ref(), world.cells());
    if masks.len() + discs.len() > MAX_PATCHES {
        return Err(source.error(map, format!("more than {MAX_PATCHES} masks and discs")));
    }
    let mut speeds = match (background, file) {
        (Some(speed), None) => Array2::from_elem(cells, speed.0),
        (None, Some(file)) => source.array(file, &cells.map(Some))?.into_dimensionality::<Ix2>()?,
        _ => return Err(source.error(map, "a map has either a `background` or a `file`")),
    };
    let blend = |old: &mut f64, new: Positive, cover: f64| {
        *old = if cover >= 1.0 - 1e-9 { new.0 } else { *old + cover * (new.0 - *old) };
    };
    for Mask { file, speed } in masks {
        let cover = resample(&source.mask(file)?, cells);
        speeds.zip_mut_with(&cover, |old, &cover| blend(old, *speed, cover));
    }
    for Disc { centre, radius, speed } in discs {
        let (centre, radius) = (centre.0.map(|x| x / world.spacing.0), radius.0 / world.spacing.0);
        let span = |a: usize| {
            (centre[a] - radius - 1.0) as usize..cells[a].min((centre[a] + radius + 1.0) as usize)
        };
        for (i, j) in span(0).flat_map(|i| span(1).map(move |j| (i, j))) {
            let distance = (i as f64 + 0.5 - centre[0]).hypot(j as f64 + 0.5 - centre[1]);
            blend(&mut speeds[[i, j]], *speed, (radius - distance + 0.5).max(0.0));
        }
    }
    if let Some((cell, speed)) = speeds.indexed_iter().find(|(_, s)| !(least..=most).contains(*s)) {
        let message = format!("cell {cell:?} has the speed {speed}, which is outside the bounds");
        return Err(source.error(map, message));
    }
    Ok(speeds)
}
