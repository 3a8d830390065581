//! Forward modelling: from a velocity model to the traces of a batch of shots.

use std::rc::Rc;

use costate::DeviceKind;
use costate::prelude::*;
use ndarray::{Array3, ArrayView3, Ix3, s};

use super::bands::Band;
use super::scene::Survey;
use crate::common::Parameter;
use crate::wave::points::Points;
use crate::wave::propagator::{Propagator, Settings};
use crate::wave::wavelet::upsample;

/// The cells that a batch should have, unless the scene gives its size. A GPU needs that many to be
/// busy, and on a CPU more would only leave the cache.
const CELLS_ON_A_GPU: usize = 1 << 21;
const CELLS_ON_A_CPU: usize = 1 << 18;

pub struct Modeller<T: Real> {
    pub rt: Runtime,
    pub survey: Rc<Survey>,
    /// How many shots propagate at once.
    pub batch: usize,
    pub velocity: Parameter<T>,
    pub propagator: Propagator<T>,
    /// By shot of the batch, receiver and time.
    pub traces: Field<T>,
    fixed: Option<Field<bool>>,
    sources: Points<T>,
    receivers: Points<T>,
    listen: Kernel<(Field<T>, Expr<i32>)>,
}

impl<T: Real> Modeller<T> {
    pub fn new(rt: &Runtime, survey: Rc<Survey>) -> Result<Self> {
        let (model, batch) = (&survey.model, batch_size(rt, &survey));
        let (grid, [least, fastest]) = (&model.space.grid, model.bounds);
        let velocity = Parameter::<T>::starting_at(rt, "velocity", (*model.start).clone())?
            .within(least..=fastest)
            .with_truth(model.truth.as_deref().cloned());
        let fixed = model.fixed.as_deref().map(|cells| {
            let fixed = rt.field("fixed", cells.shape())?;
            rt.write(fixed, cells).map(|()| fixed)
        });
        let fixed = fixed.transpose()?;

        let sources = Points::new(rt, "sources", grid, &survey.sources, batch)?;
        let receivers = Points::<T>::new(rt, "receivers", grid, &survey.receivers, batch)?;
        let frequencies = survey.bands.iter().map(|&(band, _)| survey.signatures.frequency(band));
        let settings = Settings {
            grid,
            shots: batch,
            time_step: survey.time_step(),
            steps: survey.steps(),
            fastest,
            frequency: frequencies.fold(f64::MAX, f64::min),
        };
        let at = |cell: &[Expr<i32>]| held(velocity.field, fixed, cell);
        let propagator = Propagator::new(rt, &settings, &sources, at)?;

        let traces = rt.field::<T>("traces", [batch, receivers.count, survey.samples])?;
        let listen = rt.kernel("listen", |u: Field<T>, sample: Expr<i32>| {
            parallel([batch, receivers.count], |[shot, receiver]| {
                traces.set((shot, receiver, sample), receivers.sample(u, shot, receiver));
            });
        })?;
        let rt = rt.clone();
        Ok(Self {
            rt,
            survey,
            batch,
            velocity,
            propagator,
            traces,
            fixed,
            sources,
            receivers,
            listen,
        })
    }

    /// In a kernel: the velocity of a cell, which has no derivative if the cell is fixed.
    pub fn velocity_at(&self, cell: &[Expr<i32>]) -> Expr<T> {
        held(self.velocity.field, self.fixed, cell)
    }

    /// Makes these shots the batch, with their wavelets filtered and scaled. If they are too few to
    /// fill it, the others are silent.
    pub fn load(&self, shots: &[usize], band: Band, scale: f64) -> Result<()> {
        let Self { rt, survey, .. } = self;
        self.sources.write(rt, &survey.sources, shots)?;
        self.receivers.write(rt, &survey.receivers, shots)?;
        // A wavelet is the right-hand side of ∇²u − ü / v² = f.
        let factor = -scale * survey.model.space.grid.spacing[0].powi(2);
        let mut strengths = Array3::zeros([self.batch, self.sources.count, survey.steps()]);
        for (mut row, &shot) in strengths.outer_iter_mut().zip(shots) {
            for (source, mut steps) in row.outer_iter_mut().enumerate() {
                let wavelet = upsample(&survey.signatures.of(shot, source, band), survey.substeps);
                steps.iter_mut().zip(wavelet).for_each(|(strength, f)| *strength = factor * f);
            }
        }
        self.propagator.set_strengths(rt, &strengths)
    }

    /// Fills the traces of the batch.
    pub fn run(&self, watch: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
        let substeps = self.survey.substeps;
        self.propagator.run(|step, pressure| {
            if step.is_multiple_of(substeps) {
                self.listen.launch((pressure, (step / substeps) as i32))?;
            }
            watch(step)
        })
    }

    pub fn read_traces(&self) -> Result<Array3<f32>> {
        let traces = self.rt.read(self.traces)?.mapv(|value| value.as_f64() as f32);
        Ok(traces.into_dimensionality::<Ix3>().expect("the field has three axes"))
    }

    /// Shows `visit` the unfiltered traces of all shots, a batch at a time, and the number of the first.
    pub fn model_all<E: From<Error>>(
        &self,
        mut visit: impl FnMut(usize, ArrayView3<f32>) -> Result<(), E>,
    ) -> Result<(), E> {
        for shots in Vec::from_iter(0..self.survey.shots()).chunks(self.batch) {
            self.load(shots, Band::default(), 1.0)?;
            self.run(&mut |_| Ok(()))?;
            visit(shots[0], self.read_traces()?.slice(s![..shots.len(), .., ..]))?;
        }
        Ok(())
    }
}

fn held<T: Real>(velocity: Field<T>, fixed: Option<Field<bool>>, cell: &[Expr<i32>]) -> Expr<T> {
    let value = velocity.at(cell);
    fixed.map_or(value, |fixed| select(fixed.at(cell), stop_gradient(value), value))
}

/// The size of the fewest equal batches that hold the shots of an iteration.
fn batch_size(rt: &Runtime, survey: &Survey) -> usize {
    let most = survey.shots_per_batch.unwrap_or_else(|| {
        let is_gpu =
            |info: &costate::DeviceInfo| info.device == rt.device() && info.kind == DeviceKind::Gpu;
        let cells = if Device::list().iter().any(is_gpu) { CELLS_ON_A_GPU } else { CELLS_ON_A_CPU };
        (cells / survey.model.space.grid.cells()).clamp(1, survey.largest_batch())
    });
    survey.shots_per_iteration.div_ceil(survey.shots_per_iteration.div_ceil(most))
}
