//! Multiple shooting: the recording is cut into short segments, and each is simulated in a world of its
//! own, from a state that is estimated along with the constants.
//!
//! One long simulation would part from the recording at the first contact that it mistimes. Starting
//! from the recorded states themselves would let their noise, which stiff contacts magnify, bias the
//! constants.

use std::rc::Rc;

use costate::prelude::*;
use ndarray::ArrayD;

use super::recording::Recording;
use super::scene::FitScene;
use super::segments::Segments;
use crate::common::Parameter;
use crate::robot::robots::{Robots, Row, row, set_row};

/// Added to each segment's mean squared residual, so that a perfect fit has a logarithm.
const LEAST_ERROR: f64 = 1e-10;

pub struct Shooting<T: Real> {
    pub scene: FitScene,
    pub recording: Rc<Recording>,
    /// A world for each segment.
    pub robots: Robots<T>,
    pub logarithms: Vec<Parameter<T>>,
    /// The change from the recorded state at the start of each segment to the estimated one.
    pub corrections: Parameter<T>,
    /// For each segment, a change of its correction and then of the logarithms. It stays zero.
    pub variables: Field<T>,
    /// Simulated less recorded, in units of the spreads: segments × frames × coordinates.
    pub residuals: Field<T>,
    /// The mean square of each segment's residuals.
    pub errors: Field<T>,
    /// The geometric mean of those. It is the likelihood for a level of noise that differs by segment,
    /// so a segment that the model cannot explain has little weight.
    pub loss: Field<T>,
    /// After a run: sets the corrections so that each segment starts where the one before it ended.
    pub join: Kernel,
    /// The recorded state at the start of each segment.
    starts: Field<T>,
    place: Kernel,
    compare: Kernel<Expr<i32>>,
    measure: Kernel,
}

impl<T: Real> Shooting<T> {
    pub fn new(
        rt: &Runtime,
        scene: &FitScene,
        recording: Rc<Recording>,
        logarithms: Vec<Parameter<T>>,
    ) -> Result<Self> {
        let &FitScene { ref setup, segment: length, .. } = scene;
        let (tangent, spreads) = (setup.tangent_size(), recording.spreads(&setup.model));
        let count = recording.trials() * (recording.steps() / length);
        let robots = Robots::<T>::new(rt, setup, count, scene.varying())?;
        let segments = Segments::new(&robots, &recording, length)?;
        let (starts, numbers) = (segments.starts, (length + 1) * spreads.len());

        let zeros = ArrayD::zeros(vec![count, tangent]);
        let corrections = Parameter::<T>::starting_at(rt, "start_corrections", zeros.clone())?;
        let corrections = corrections.with_truth(Some(zeros)).unreported();
        let variables =
            rt.field::<T>("changes of the segments", [count, tangent + logarithms.len()])?;
        let residuals = rt.field::<T>("residuals", [count, length + 1, spreads.len()])?;
        let (errors, loss) = (rt.field::<T>("errors", [count])?, rt.field::<T>("loss", [])?);
        let place = rt.kernel("place segments", || {
            parallel(count, |segment| {
                let mut changes = row(variables, segment, tangent + logarithms.len());
                let constants =
                    scene.constants.iter().zip(&logarithms).zip(changes.split_off(tangent));
                for ((constant, logarithm), change) in constants {
                    constant.impose(&robots, segment, (logarithm.field.at(()) + change).exp());
                }
                let corrected = row(corrections.field, segment, tangent).into_iter().zip(changes);
                let change =
                    Row::from_iter(corrected.map(|(correction, change)| correction + change));
                let start = row(starts, segment, setup.state_size());
                robots.worlds.reset_world(segment, None);
                robots.set_state(segment, &robots.displaced(&start, &change));
                errors.set(segment, LEAST_ERROR);
            });
        })?;
        let compare = rt.kernel("compare with the recording", |frame: Expr<i32>| {
            parallel(count, |segment| {
                let misses =
                    robots.difference(&segments.state(segment, frame), &robots.state(segment));
                let scaled = Row::from_iter(
                    misses.into_iter().zip(&spreads).map(|(miss, &unit)| miss / unit),
                );
                scaled
                    .iter()
                    .enumerate()
                    .for_each(|(k, &miss)| residuals.set((segment, frame, k), miss));
                errors
                    .add(segment, scaled.into_iter().map(Expr::squared).sum::<Expr<T>>() / numbers);
                when(frame.lt(length as i32), || {
                    let controls =
                        (0..setup.controls()).map(|k| segments.ctrl.at((segment, frame, k)));
                    set_row(robots.worlds.ctrl, segment, controls);
                });
            });
        })?;
        let join = rt.kernel("join segments", || {
            parallel(1..count, |segment| {
                when((segment % segments.in_a_trial).ne(0), || {
                    let start = row(starts, segment, setup.state_size());
                    let correction = robots.difference(&start, &robots.state(segment - 1));
                    set_row(corrections.field, segment, correction);
                });
            });
        })?;
        let measure = rt.kernel("measure", || {
            loss.set((), 0.0);
            parallel(count, |segment| loss.add((), errors.at(segment).ln() / count));
            loss.set((), loss.at(()).exp());
        })?;
        Ok(Self {
            scene: scene.clone(),
            recording: recording.clone(),
            robots,
            logarithms: logarithms.clone(),
            corrections: corrections.clone(),
            variables,
            residuals,
            errors,
            loss,
            join,
            starts,
            place,
            compare,
            measure,
        })
    }

    /// Simulates all segments, and sets the residuals, the errors and the loss.
    pub fn run(&self) -> Result<()> {
        self.place.launch(())?;
        for frame in 0..self.scene.segment {
            self.compare.launch(frame as i32)?;
            self.robots.advance()?;
        }
        self.compare.launch(self.scene.segment as i32)?;
        self.measure.launch(())
    }

    /// In a kernel: the estimated state at the start of the first trial.
    pub fn first_start(&self) -> Row<T> {
        let setup = &self.scene.setup;
        let correction = row(self.corrections.field, 0.into(), setup.tangent_size());
        self.robots.displaced(&row(self.starts, 0.into(), setup.state_size()), &correction)
    }
}
