//! One world that plays a whole trial: to show it, or to simulate a recording.

use std::f64::consts::TAU;

use costate::prelude::*;
use ndarray::{Array3, ArrayView2, Axis, s};
use rand::SeedableRng;
use rand_distr::{Distribution, StandardNormal, StandardUniform};
use rand_pcg::Pcg64;

use super::recording::{Recording, deviations};
use super::scene::FitScene;
use crate::common::Parameter;
use crate::robot::robots::Robots;

/// Random controls are the sum of waves of about these frequencies, in Hz.
const FREQUENCIES: [f64; 3] = [0.7, 1.7, 3.1];

pub struct Player<T: Real> {
    pub robots: Robots<T>,
    /// The logarithms of the unknown constants.
    pub logarithms: Vec<Parameter<T>>,
    /// Puts the robot at the start, with the present constants.
    pub cue: Kernel,
}

impl<T: Real> Player<T> {
    pub fn new(rt: &Runtime, scene: &FitScene) -> Result<Self> {
        let robots = Robots::<T>::new(rt, &scene.setup, 1, scene.varying())?;
        let logarithms = (scene.constants.iter())
            .map(|constant| Parameter::<T>::logarithm(rt, &constant.name, &constant.unknown))
            .collect::<Result<Vec<_>>>()?;
        let cue = rt.kernel("cue", || {
            robots.worlds.reset_world(0.into(), scene.setup.keyframe);
            for (constant, logarithm) in scene.constants.iter().zip(&logarithms) {
                constant.impose(&robots, 0.into(), logarithm.field.at(()).exp());
            }
        })?;
        Ok(Self { robots, logarithms, cue })
    }

    /// Applies controls, of steps × actuators, from the present state on.
    pub fn play(
        &self,
        ctrl: ArrayView2<f64>,
        watch: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        for (step, controls) in ctrl.axis_chunks_iter(Axis(0), 1).enumerate() {
            watch(step)?;
            self.robots.rt.write(self.robots.worlds.ctrl, &controls.mapv(T::of))?;
            self.robots.advance()?;
        }
        watch(ctrl.nrows())
    }

    /// One trial with the true constants. Each entry gets normal noise, of `noise` times its deviation.
    pub fn record(
        &self,
        scene: &FitScene,
        steps: usize,
        noise: f64,
        seed: u64,
    ) -> Result<Recording> {
        let (setup, mut random) = (&scene.setup, Pcg64::seed_from_u64(seed));
        let mut ctrl = Array3::zeros((1, steps, setup.controls()));
        for (mut series, [low, high]) in ctrl.axis_iter_mut(Axis(2)).zip(setup.control_ranges(1.0))
        {
            series.fill(0.5 * (low + high));
            for frequency in FREQUENCIES {
                let [phase, detuning]: [f64; 2] = StandardUniform.sample(&mut random);
                let advance = frequency * (0.8 + 0.4 * detuning) * setup.interval();
                for (step, control) in series.iter_mut().enumerate() {
                    let wave = (TAU * (phase + advance * step as f64)).sin();
                    *control += 0.5 * (high - low) * wave / FREQUENCIES.len() as f64;
                }
            }
        }

        for (constant, logarithm) in scene.constants.iter().zip(&self.logarithms) {
            let truth = constant.unknown.truth.unwrap_or(constant.unknown.guess);
            self.robots.rt.fill(logarithm.field, T::of(truth.ln()))?;
        }
        self.cue.launch(())?;
        let mut states = Array3::zeros((1, steps + 1, setup.state_size()));
        self.play(ctrl.index_axis(Axis(0), 0), &mut |step| {
            let state = self.robots.first_state()?.mapv(T::as_f64);
            states.slice_mut(s![0, step, ..]).assign(&state);
            Ok(())
        })?;

        let deviations = deviations(states.view());
        for ((_, _, entry), value) in states.indexed_iter_mut() {
            let sample: f64 = StandardNormal.sample(&mut random);
            *value += noise * deviations[entry] * sample;
        }
        let (qpos, rest) = states.view().split_at(Axis(2), setup.model.qpos0().len());
        let qvel = rest.slice(s![.., .., ..setup.model.dofs().len()]).to_owned();
        Ok(Recording::new(&setup.model, qpos.to_owned(), Some(qvel), ctrl))
    }
}
