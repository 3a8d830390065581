//! A recorded motion that a simulation should match: from a file, or from its own true values.

use std::sync::Arc;

use costate::{Indices, prelude::*};
use ndarray::{ArrayD, Axis};
use rand::SeedableRng;
use rand_distr::{Distribution, StandardNormal};
use rand_pcg::Pcg64;
use serde::Deserialize;
use toml::Spanned;

use super::numbers::{Count, NonNegative, Steps};
use super::{Parameter, Simulation, Source};

const MAX_NUMBERS: usize = 1 << 27;

/// The `[observations]` table of a scene. Read it as a `Spanned<ObservationTable>`, and give that to
/// [`Observations::load`].
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ObservationTable {
    file: Option<Spanned<String>>,
    every: Option<Spanned<Steps>>,
    #[serde(default)]
    noise: NonNegative,
    seed: Option<Count<0, 1_000_000_000>>,
}

/// What a scene has observed: a frame at the start, and one after every so many steps.
#[derive(Clone, Debug, PartialEq)]
pub struct Observations {
    every: usize,
    frames: usize,
    /// Without it, a rollout at the true values stands in.
    recording: Option<Arc<ArrayD<f32>>>,
    noise: f64,
    seed: u64,
}

impl Observations {
    /// Reads and checks the observations of a rollout of `steps`, each frame of which has the shape
    /// `frame`. A scene that names no file must know the truth of every parameter: `has_truth`.
    pub fn load(
        source: &Source,
        table: &Spanned<ObservationTable>,
        steps: usize,
        frame: &[usize],
        has_truth: bool,
    ) -> anyhow::Result<Self> {
        let ObservationTable { file, every, noise, seed } = table.as_ref();
        if let Some(every) = every.as_ref().filter(|every| every.as_ref().0 > steps) {
            return Err(source.error(every, format!("a rollout has only {steps} steps")));
        }
        let every = every.as_ref().map_or(1, |every| every.as_ref().0);
        let frames = steps / every + 1;
        if frame.iter().fold(frames, |count, &length| count.saturating_mul(length)) > MAX_NUMBERS {
            let message = format!("there may be {MAX_NUMBERS} observed numbers: raise `every`");
            return Err(source.error(table, message));
        }
        if file.is_none() && !has_truth {
            let message = "name a `file` of observations, or give every `truth` to make them from";
            return Err(source.error(table, message));
        }
        if let Some(file) = file.as_ref().filter(|_| noise.0 > 0.0) {
            let message = "`noise` would be added to the `file` of observations: remove it";
            return Err(source.error(file, message));
        }
        let shape: Vec<_> = [&frames].into_iter().chain(frame).copied().map(Some).collect();
        let recording = file.as_ref().map(|file| source.array(file, &shape)).transpose()?;
        let recording = recording.map(|array| Arc::new(array.mapv(|value| value as f32)));
        Ok(Self { every, frames, recording, noise: noise.0, seed: seed.map_or(0, |s| s.0 as u64) })
    }

    /// Adds normal noise, in proportion to how far the recording departs from its first frame.
    fn disturb<T: Real>(&self, recording: &mut ArrayD<T>) {
        let motion = &*recording - &recording.index_axis(Axis(0), 0);
        let squares: f64 = motion.iter().map(|change| change.as_f64().powi(2)).sum();
        let deviation = self.noise * (squares / motion.len() as f64).sqrt();
        let mut random = Pcg64::seed_from_u64(self.seed);
        for value in recording {
            let sample: f64 = StandardNormal.sample(&mut random);
            *value += T::of(deviation * sample);
        }
    }
}

/// [`Observations`] on a device, and the kernel that holds a field against them.
///
/// A rollout sets its loss to zero, and calls [`compare`](Self::compare) wherever it calls `watch`.
/// The loss then gains the mean squared difference over all frames. [`Simulation::observed`] must
/// give this value, and [`Simulation::state`] the watched field.
pub struct Observed<T: Real> {
    observations: Observations,
    recording: Field<T>,
    compare: Kernel<Expr<i32>>,
}

impl<T: Real> Observed<T> {
    /// Observes a field of scalars or vectors, whose coordinates start at zero.
    pub fn new<E: Element<Scalar = T>>(
        rt: &Runtime,
        observations: &Observations,
        watched: Field<E>,
        loss: Field<T>,
    ) -> Result<Self> {
        let shape = [vec![observations.frames], rt.shape(&watched)?].concat();
        let (axes, count) = (shape.len() - 1 - E::SHAPE.len(), shape.iter().product::<usize>());
        let recording = rt.field::<T>("observations", &shape)?;
        let compare = rt.kernel("compare", |frame: Expr<i32>| {
            parallel_over(watched, |cell| {
                let square = |k: usize| {
                    let entry = E::SHAPE.first().map(|_| Expr::from(k as i32));
                    let place = [frame].into_iter().chain((0..axes).map(|axis| cell[axis]));
                    let seen = recording.at(Place(place.chain(entry).collect()));
                    (watched.component(k).at(cell) - seen).squared()
                };
                let entries = 0..E::SHAPE.iter().product();
                loss.add((), entries.fold(Expr::<T>::zero(), |sum, k| sum + square(k)) / count);
            });
        })?;
        Ok(Self { observations: observations.clone(), recording, compare })
    }

    /// Adds to the loss, if the state after this number of steps was observed.
    pub fn compare(&self, step: usize) -> Result<()> {
        match step.is_multiple_of(self.every()) {
            true => self.compare.launch((step / self.every()) as i32),
            false => Ok(()),
        }
    }

    /// The steps from one frame to the next.
    pub fn every(&self) -> usize {
        self.observations.every
    }

    /// Puts the observations on the device.
    pub(super) fn fill(&self, rt: &Runtime, simulation: &dyn Simulation<T>) -> Result<()> {
        let mut recording = match &self.observations.recording {
            Some(recording) => recording.mapv(|value| T::of(value.into())),
            None => self.record(rt, simulation)?,
        };
        self.observations.disturb(&mut recording);
        rt.write(self.recording, &recording)
    }

    fn record(&self, rt: &Runtime, simulation: &dyn Simulation<T>) -> Result<ArrayD<T>> {
        let parameters = simulation.parameters();
        let truths = Parameter::truths(&parameters).ok_or_else(|| {
            Error::InvalidArgument(
                "observations need a file, or the truth of every parameter".into(),
            )
        })?;
        parameters.iter().zip(truths).try_for_each(|(p, truth)| rt.write(p.field, &truth))?;
        let mut recording = ArrayD::zeros(rt.shape(&self.recording)?);
        simulation.rollout(&mut |step| {
            if step.is_multiple_of(self.every()) {
                recording
                    .index_axis_mut(Axis(0), step / self.every())
                    .assign(&simulation.state(rt)?);
            }
            Ok(())
        })?;
        Ok(recording)
    }
}

/// Indices whose number is not known when Rust compiles.
struct Place(Vec<Expr<i32>>);

impl Indices for Place {
    fn indices(self) -> Vec<Expr<i32>> {
        self.0
    }
}
