//! Waveform inversion: finds the speed of sound in each cell of a map from what receivers heard.

mod physics;
mod scene;

use std::cell::Cell;
use std::f64::consts::PI;

use costate::prelude::*;
use ndarray::ArrayD;

use crate::common::picture::{Colour, Shape, Stage};
use crate::common::{Observed, Parameter, Scene, Simulation, Source, Training};
use physics::Medium;
pub use scene::Survey;

/// When a source's pulse peaks, in its periods. Before the start it is below 10⁻⁵ of that peak.
const DELAY: f64 = 1.25;
/// The pressure that is drawn darkest. In two dimensions it does not depend on the units.
const LOUD: f32 = 0.08;

impl Scene for Survey {
    const NAME: &str = "wave";
    const ABOUT: &str = "Recovers a map of wave speeds from receiver traces";
    const BUNDLED: &[(&str, &str)] = &[("inclusions", include_str!("scenes/inclusions.toml"))];

    fn parse(source: &Source) -> anyhow::Result<(Self, Training)> {
        scene::parse(source)
    }

    fn build<T: Real>(&self, rt: &Runtime, _: usize) -> Result<Box<dyn Simulation<T>>> {
        let medium = Medium::new(rt, self)?;
        Ok(Box::new(Inversion { survey: self.clone(), step: Cell::new(0), medium }))
    }
}

struct Inversion<T: Real> {
    survey: Survey,
    medium: Medium<T>,
    step: Cell<usize>,
}

/// Ricker's wavelet, at a time counted in its periods.
fn pulse(periods: f64) -> f64 {
    let square = (PI * (periods - DELAY)).powi(2);
    (1.0 - 2.0 * square) * (-square).exp()
}

impl<T: Real> Simulation<T> for Inversion<T> {
    fn rollout(&self, watch: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
        let Medium { levels, observed, reset, advance, listen, .. } = &self.medium;
        let periods_in_a_step = self.survey.frequency * self.time_steps().0;
        reset.launch(())?;
        for step in 0..=self.steps() {
            let (present, other) = (levels[step % 2], levels[(step + 1) % 2]);
            self.step.set(step);
            listen.launch(present)?;
            observed.compare(step)?;
            watch(step)?;
            if step < self.steps() {
                advance.launch((other, present, pulse(step as f64 * periods_in_a_step)))?;
            }
        }
        Ok(())
    }

    fn parameters(&self) -> Vec<Parameter<T>> {
        vec![self.medium.speed.clone()]
    }

    fn loss(&self) -> Field<T> {
        self.medium.loss
    }

    fn steps(&self) -> usize {
        self.survey.world.steps.0
    }

    fn time_steps(&self) -> (f64, f64) {
        let Survey { world, bounds, .. } = &self.survey;
        (world.time_step.as_ref().0, world.longest_step(bounds[1]))
    }

    fn describe(&self, loss: f64) -> String {
        let bound = if self.survey.smoothing > 0.0 { "at most " } else { "" };
        format!("the traces are off by {bound}{:.2e} (root mean square)", loss.sqrt())
    }

    fn state(&self, rt: &Runtime) -> Result<ArrayD<T>> {
        rt.read(self.medium.traces)
    }

    fn observed(&self) -> Option<&Observed<T>> {
        Some(&self.medium.observed)
    }

    fn stage(&self) -> Stage {
        Stage::Plan
    }

    /// The map, red where it is faster than the guess's mean, under the first source's wave.
    fn shapes(&self, rt: &Runtime) -> Result<Vec<Shape>> {
        let Survey { world, guess, truth, sources, receivers, .. } = &self.survey;
        let speed = rt.read(self.medium.speed.field)?.mapv(T::as_f64);
        let pressure = rt.read(self.medium.levels[self.step.get() % 2])?;
        let mean = guess.sum() / guess.len() as f64;
        let scale = truth.as_ref().map_or(speed.view(), |truth| truth.view().into_dyn());
        let reach = scale.fold(1e-3 * mean, |reach, speed| (speed - mean).abs().max(reach));

        let (size, margin) = (world.size().map(|side| side as f32), world.margin());
        let map = Shape::grid([[0.0; 2], size], world.cells(), |(i, j)| {
            let loudness = pressure[[0, i + margin, j + margin]].as_f64() as f32 / LOUD;
            // Faint ripples would change every pixel of every frame.
            let shade = (8.0 * loudness.abs().min(0.75)).floor() / 8.0;
            Colour::signed(((speed[[i, j]] - mean) / reach) as f32).mix(Colour::INK, shade)
        });
        let dot = |&[x, y]: &[f64; 2], radius: f32, colour| Shape::Dot {
            at: [x as f32, y as f32, 0.0],
            radius: radius * size[0].max(size[1]),
            colour,
        };
        let receivers = receivers.iter().map(|place| dot(place, 0.007, Colour::INK));
        let sources = sources.iter().map(|place| dot(place, 0.014, Colour::MARKER));
        Ok([map].into_iter().chain(receivers).chain(sources).collect())
    }
}
