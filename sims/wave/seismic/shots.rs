//! Which shots and which band an iteration fits, and how they come onto the device.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::sync::Arc;

use costate::prelude::*;
use ndarray::{Array2, Array3, Axis, Zip, s};
use ndarray_npy::WritableElement;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64;

use super::bands::Band;
use super::misfit::Misfit;
use super::modeller::Modeller;
use super::scene::Survey;
use crate::common::{Dataset, Npy};

pub struct Shots<T: Real> {
    pub modeller: Modeller<T>,
    pub misfit: Misfit<T>,
    /// By shot, receiver and time.
    recorded: Arc<Array3<f32>>,
    phase: Cell<usize>,
    selected: RefCell<Vec<usize>>,
    /// The live traces of the selected shots.
    live_traces: Cell<usize>,
    /// Kept, since a GPU takes less time to propagate a shot than the host takes to filter it.
    filtered: RefCell<Option<Filtered<T>>>,
}

/// The recorded traces within a band, in units of their root mean square. The loss is then a share of
/// their energy, whatever they were recorded in.
struct Filtered<T> {
    band: Band,
    unit: f64,
    traces: Array3<T>,
}

impl<T: Real> Shots<T> {
    pub fn new(modeller: Modeller<T>) -> Result<Self> {
        let survey = modeller.survey.clone();
        let recorded = match &survey.data.recorded {
            Some(recorded) => recorded.clone(),
            None => Arc::new(synthesise(&modeller)?),
        };
        let shots = Self {
            misfit: Misfit::new(&modeller, survey.shots_per_iteration.div_ceil(modeller.batch))?,
            phase: Cell::new(0),
            selected: RefCell::default(),
            live_traces: Cell::new(0),
            filtered: RefCell::default(),
            modeller,
            recorded,
        };
        shots.select(0, 0, 0);
        Ok(shots)
    }

    pub fn survey(&self) -> &Survey {
        &self.modeller.survey
    }

    pub fn band(&self) -> Band {
        self.survey().bands[self.phase.get()].0
    }

    /// The number of the first shot of the first batch.
    pub fn first(&self) -> usize {
        self.selected.borrow()[0]
    }

    fn filter(&self, band: Band) -> Result<Filtered<T>> {
        let Survey { data, dt, samples, .. } = self.survey();
        let (filter, mut squares) = (band.filter(*dt), 0.0);
        let mut traces = Array3::zeros(self.recorded.dim());
        let lanes = Zip::from(traces.lanes_mut(Axis(2))).and(self.recorded.lanes(Axis(2)));
        lanes.and(&data.live).for_each(|trace, recorded, &is_live| {
            if is_live {
                for (sample, value) in trace.into_iter().zip(filter.apply(recorded)) {
                    (*sample, squares) = (T::of(value), squares + value * value);
                }
            }
        });
        let unit = (squares / (data.live_traces() * samples) as f64).sqrt();
        if !T::of(unit).is_normal() {
            let message =
                format!("{band}, the live traces are zero: no wave arrives in their time");
            return Err(Error::InvalidArgument(message));
        }
        traces /= T::of(unit);
        Ok(Filtered { band, unit, traces })
    }
}

/// The traces of the true model, with the scene's noise.
fn synthesise<T: Real>(modeller: &Modeller<T>) -> Result<Array3<f32>> {
    let Modeller { rt, survey, velocity, .. } = modeller;
    let truth = survey.model.truth.as_ref().expect("a scene with no file has been checked for it");
    rt.write(velocity.field, &truth.mapv(T::of))?;
    let mut all = Array3::zeros([survey.shots(), survey.receivers.ncols(), survey.samples]);
    modeller.model_all::<Error>(|first, traces| {
        all.slice_mut(s![first..first + traces.dim().0, .., ..]).assign(&traces);
        Ok(())
    })?;
    survey.data.disturb(&mut all);
    Ok(all)
}

impl<T: Real> Dataset for Shots<T> {
    fn summary(&self) -> String {
        let survey @ Survey { data, samples, bands, .. } = self.survey();
        let (shots, receivers) = data.live.dim();
        let cells = bands.iter().map(|&(band, _)| survey.cells_in_a_wave(band));
        format!(
            "Shots: {shots}, in batches of {}. Receivers: {receivers}. Dead traces: {}. Samples: \
             {samples}. Time steps: {}, of {:.3} ms. Cells in the shortest mean wavelength: {:.1}.",
            self.modeller.batch,
            data.live.len() - data.live_traces(),
            survey.steps(),
            1e3 * survey.time_step(),
            cells.fold(f64::MAX, f64::min),
        )
    }

    fn phases(&self) -> Vec<usize> {
        let bands = &self.survey().bands;
        bands[..bands.len() - 1].iter().map(|&(_, iterations)| iterations).collect()
    }

    fn is_sampled(&self) -> bool {
        self.survey().shots_per_iteration < self.survey().shots()
    }

    /// Each epoch deals the shots out anew, so none comes twice before nearly all have come once.
    fn select(&self, phase: usize, iteration: usize, seed: u64) {
        let (all, count) = (self.survey().shots(), self.survey().shots_per_iteration);
        let (epoch, turn) = (iteration / (all / count), iteration % (all / count));
        let mut shots = Vec::from_iter(0..all);
        shots.shuffle(&mut Pcg64::seed_from_u64(seed.rotate_left(32) ^ epoch as u64));
        let mut shots = shots[turn * count..][..count].to_vec();
        shots.sort_unstable();
        // The pictures are of the first, and one from the middle of the line shows the most.
        shots.rotate_left(count / 2);
        let live = shots.iter().flat_map(|&shot| self.survey().data.live.row(shot));
        self.live_traces.set(live.filter(|&&is_live| is_live).count());
        self.selected.replace(shots);
        self.phase.set(phase);
    }

    fn batches(&self) -> usize {
        self.survey().shots_per_iteration.div_ceil(self.modeller.batch)
    }

    fn load(&self, batch: usize) -> Result<()> {
        let Modeller { rt, survey, batch: size, .. } = &self.modeller;
        let (selected, band) = (self.selected.borrow(), self.band());
        let shots = &selected[batch * size..selected.len().min((batch + 1) * size)];
        let mut kept = self.filtered.borrow_mut();
        let current = kept.take().filter(|filtered| filtered.band == band);
        let filtered = kept.insert(current.map_or_else(|| self.filter(band), Ok)?);

        // A wavelet whose amplitude is fitted may be in any unit.
        let unit_source = survey.signatures.peak * survey.model.space.grid.spacing[0].powi(2);
        let unit = if survey.fits_amplitude { unit_source } else { filtered.unit };
        self.modeller.load(shots, band, unit.recip())?;

        let weight = T::of(((self.live_traces.get() * survey.samples) as f64).recip());
        let mut observed = Array3::zeros([*size, survey.receivers.ncols(), survey.samples]);
        let mut weights = Array2::zeros([*size, survey.receivers.ncols()]);
        for (row, &shot) in shots.iter().enumerate() {
            observed.slice_mut(s![row, .., ..]).assign(&filtered.traces.slice(s![shot, .., ..]));
            let live = survey.data.live.row(shot);
            weights
                .row_mut(row)
                .assign(&live.mapv(|is_live| if is_live { weight } else { T::zero() }));
        }
        rt.write(self.misfit.observed, &observed)?;
        rt.write(self.misfit.weights, &weights)
    }

    fn export(&self, every: usize, file: &mut dyn Write) -> anyhow::Result<()> {
        let Survey { receivers, samples, .. } = self.survey();
        Npy::write_header(file, [receivers.shape(), &[samples.div_ceil(every)]].concat())?;
        self.modeller.model_all(|_, traces| {
            let kept = traces.slice(s![.., .., ..;every]);
            Ok(f32::write_slice(&Vec::from_iter(kept.iter().copied()), &mut *file)?)
        })
    }
}
