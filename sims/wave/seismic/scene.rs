//! Reads a seismic survey from its scene file, and checks its parts against one another.

use anyhow::Result;
use ndarray::Array2;
use serde::Deserialize;
use toml::Spanned;

use super::bands::{Band, BandTable};
use super::data::{Data, DataTable};
use super::geometry::{self, PointTable};
use super::model::{BoundaryTable, MAX_CELLS, Model, ModelTable};
use super::signature::{Signatures, WaveletTable};
use crate::common::numbers::{Count, NonNegative};
use crate::common::{Source, Training};
use crate::wave::points::Point;

const MAX_STEPS: usize = 200_000;
const MAX_BANDS: usize = 100;
/// With fewer cells in a wavelength of the mean frequency, the grid's dispersion would pass for a
/// change of velocity.
const MIN_CELLS_IN_A_WAVE: f64 = 4.0;

/// A model of the ground, the shots that were fired in it, and how to invert their traces.
#[derive(Clone, Debug, PartialEq)]
pub struct Survey {
    pub(super) model: Model,
    /// By shot, and then by number.
    pub(super) sources: Array2<Option<Point>>,
    pub(super) receivers: Array2<Option<Point>>,
    pub(super) signatures: Signatures,
    pub(super) data: Data,
    /// The time from one sample to the next, and the steps that the propagator takes in it.
    pub(super) dt: f64,
    pub(super) substeps: usize,
    pub(super) samples: usize,
    /// Each with its iterations. There is at least one, and the last has no end.
    pub(super) bands: Vec<(Band, usize)>,
    pub(super) shots_per_iteration: usize,
    pub(super) shots_per_batch: Option<usize>,
    pub(super) fits_amplitude: bool,
    pub(super) smoothing: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    model: ModelTable,
    #[serde(default)]
    boundaries: BoundaryTable,
    survey: SurveyTable,
    data: Spanned<DataTable>,
    #[serde(default)]
    inversion: InversionTable,
    training: Training,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SurveyTable {
    wavelet: Spanned<WaveletTable>,
    sources: Spanned<PointTable>,
    receivers: Spanned<PointTable>,
}

type Shots = Spanned<Count<1, 1_000_000>>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct InversionTable {
    #[serde(default)]
    bands: Vec<Spanned<BandTable>>,
    shots_per_iteration: Option<Shots>,
    shots_per_batch: Option<Shots>,
    #[serde(default)]
    fit_amplitude: bool,
    #[serde(default)]
    smoothing: NonNegative,
}

pub fn parse(source: &Source) -> Result<(Survey, Training)> {
    let File { model, boundaries, survey: tables, data, inversion, mut training } =
        source.parse()?;
    let model = model.read(source, &boundaries)?;
    let sources = geometry::sources(source, &tables.sources, &model.space)?;
    let receivers = geometry::receivers(source, &tables.receivers, &model.space, &sources)?;
    let (shots, dt, samples) =
        (sources.nrows(), &data.as_ref().dt, data.as_ref().samples.as_ref().0);

    let (fastest, interval) = (model.bounds[1], dt.as_ref().0);
    let substeps = (interval / model.space.grid.longest_step(fastest)).ceil() as usize;
    let steps = substeps.saturating_mul(samples - 1);
    if steps > MAX_STEPS {
        let message = format!(
            "at the velocity {fastest} a trace takes {steps} steps, and the limit is {MAX_STEPS}. \
             Is `dt` in seconds, and are the spacing and the velocities in the same unit of length?"
        );
        return Err(source.error(dt, message));
    }
    if sources.ncols().saturating_mul(steps) > MAX_CELLS {
        let message = format!("the sources of a shot may have {MAX_CELLS} steps together");
        return Err(source.error(&tables.sources, message));
    }
    let shape = [shots, sources.ncols(), samples];
    let signatures = Signatures::read(source, &tables.wavelet, shape, interval)?;

    let bands = inversion.bands(source, interval, &mut training)?;
    let survey = Survey {
        shots_per_iteration: inversion.shots_per_iteration(source, shots, &training)?,
        shots_per_batch: inversion.shots_per_batch.as_ref().map(|shots| shots.as_ref().0),
        data: Data::read(source, &data, &receivers, model.truth.is_some())?,
        fits_amplitude: inversion.fit_amplitude,
        smoothing: inversion.smoothing.0,
        dt: interval,
        model,
        sources,
        receivers,
        signatures,
        substeps,
        samples,
        bands,
    };

    let most = survey.largest_batch();
    if let Some(batch) = &inversion.shots_per_batch
        && batch.as_ref().0.min(survey.shots_per_iteration) > most
    {
        return Err(source.error(batch, format!("at most {most} of these shots fit in a batch")));
    }
    for (number, &(band, _)) in survey.bands.iter().enumerate() {
        let cells = survey.cells_in_a_wave(band);
        if cells < MIN_CELLS_IN_A_WAVE {
            let message = format!(
                "{band}, the wavelet's mean frequency is {:.1} Hz, and its slowest wave has {cells:.1} \
                 cells, but needs {MIN_CELLS_IN_A_WAVE}. Refine the grid, or give the bands a lower `high`",
                survey.signatures.frequency(band)
            );
            return Err(match inversion.bands.get(number) {
                Some(band) => source.error(band, message),
                None => source.error(&tables.wavelet, message),
            });
        }
    }
    Ok((survey, training))
}

impl InversionTable {
    /// The bands, whose iterations become those of the training.
    fn bands(
        &self,
        source: &Source,
        dt: f64,
        training: &mut Training,
    ) -> Result<Vec<(Band, usize)>> {
        let Some(first) = self.bands.first() else { return Ok(vec![(Band::default(), 1)]) };
        if self.bands.len() > MAX_BANDS {
            return Err(source.error(first, format!("more than {MAX_BANDS} bands")));
        }
        if training.iterations.is_some() {
            let message = "the bands give the iterations: remove `iterations` from [training]";
            return Err(source.error(first, message));
        }
        let read = |table| Ok((Band::read(source, table, dt)?, table.get_ref().iterations.0));
        let bands = self.bands.iter().map(read).collect::<Result<Vec<_>>>()?;
        training.iterations = Some(bands.iter().map(|&(_, iterations)| iterations).sum());
        Ok(bands)
    }

    fn shots_per_iteration(
        &self,
        source: &Source,
        shots: usize,
        training: &Training,
    ) -> Result<usize> {
        match self.shots_per_iteration.as_ref().filter(|some| some.as_ref().0 < shots) {
            Some(some) if training.searches() => {
                let message = "a line search needs the same shots in every iteration. Use \"adam\", \
                               or save memory with `shots_per_batch`";
                Err(source.error(some, message))
            }
            some => Ok(some.map_or(shots, |some| some.as_ref().0)),
        }
    }
}

impl Survey {
    pub(super) fn shots(&self) -> usize {
        self.sources.nrows()
    }

    pub(super) fn steps(&self) -> usize {
        (self.samples - 1) * self.substeps
    }

    pub(super) fn time_step(&self) -> f64 {
        self.dt / self.substeps as f64
    }

    /// The most shots that may propagate at once.
    pub(super) fn largest_batch(&self) -> usize {
        MAX_CELLS / self.model.space.grid.cells().max(self.sources.ncols() * self.steps())
    }

    /// The cells in a wavelength of a band's mean frequency, where the model is slowest.
    pub(super) fn cells_in_a_wave(&self, band: Band) -> f64 {
        let Model { space, start, truth, .. } = &self.model;
        let models = [start].into_iter().chain(truth);
        let slowest = models.fold(f64::MAX, |slowest, model| model.fold(slowest, |a, b| b.min(a)));
        let coarsest = space.grid.spacing.iter().copied().fold(0.0, f64::max);
        slowest / self.signatures.frequency(band) / coarsest
    }
}
