//! A map of wave speeds, seen from above, whose sources all propagate at once.

mod scene;

use costate::prelude::*;
use ndarray::{Array2, Array3, ArrayD, Axis, Ix2};

use super::points::Points;
use super::propagator::{Propagator, Settings};
use super::roughness::add_roughness;
use super::wavelet::ricker;
use crate::common::picture::{Chart, Colour, Scale, Shape, Stage};
use crate::common::{Observed, Parameter, Simulation};
pub use scene::{Survey, parse};

/// When a source's pulse peaks, in its periods. Before the start it is below 10⁻⁵ of that peak.
const DELAY: f64 = 1.25;
/// The pixels of the longer side of the map, and the fewest of the shorter.
const PIXELS: (f64, usize) = (240.0, 100);

pub struct Inversion<T: Real> {
    survey: Survey,
    speed: Parameter<T>,
    propagator: Propagator<T>,
    /// The pressure, by source and receiver.
    traces: Field<T>,
    loss: Field<T>,
    observed: Observed<T>,
    start_loss: Kernel,
    listen: Kernel<Field<T>>,
}

impl<T: Real> Inversion<T> {
    pub fn new(rt: &Runtime, survey: &Survey) -> Result<Self> {
        let Survey { world, bounds: [least, most], frequency, .. } = survey;
        let (grid, guess) = (world.grid(), survey.guess.clone().into_dyn());
        let (shots, listeners) = (survey.sources.len(), survey.receivers.len());
        let (time_step, steps) = (world.time_step.as_ref().0, world.steps.0);
        let speed = Parameter::<T>::starting_at(rt, "speed", guess.clone())?
            .within(*least..=*most)
            .with_truth(survey.truth.clone().map(Array2::into_dyn));

        // The map's corner is the origin, and a cell's value lies at its centre.
        let points = |name, places: &[[f64; 2]], rows: usize| -> Result<_> {
            let index = |x: f64| x / world.spacing.0 - 0.5;
            let layout = Array2::from_shape_fn([rows, places.len() / rows], |(row, k)| {
                let [x, y] = places[row + k];
                Some([index(x), index(y), 0.0])
            });
            let points = Points::<T>::new(rt, name, &grid, &layout, rows)?;
            points.write(rt, &layout, &Vec::from_iter(0..rows)).map(|()| points)
        };
        let sources = points("sources", &survey.sources, shots)?;
        let receivers = points("receivers", &survey.receivers, 1)?;

        let settings = Settings {
            grid: &grid,
            shots,
            time_step,
            steps,
            fastest: *most,
            frequency: *frequency,
        };
        let propagator = Propagator::new(rt, &settings, &sources, |cell| speed.field.at(cell))?;
        let pulse = |(_, _, step)| ricker(step as f64 * time_step * frequency - DELAY);
        propagator.set_strengths(rt, &Array3::from_shape_fn([shots, 1, steps], pulse))?;

        let (traces, loss) = (rt.field::<T>("traces", [shots, listeners])?, rt.field("loss", [])?);
        let start_loss = rt.kernel("start loss", || {
            loss.set((), 0.0);
            add_roughness(loss, survey.smoothing, &guess, |cell| speed.field.at(cell));
        })?;
        let listen = rt.kernel("listen", |u: Field<T>| {
            parallel([shots, listeners], |[s, r]| traces.set((s, r), receivers.sample(u, s, r)));
        })?;
        let observed = Observed::new(rt, &survey.observations, traces, loss)?;
        let survey = survey.clone();
        Ok(Self { survey, speed, propagator, traces, loss, observed, start_loss, listen })
    }

    fn plot(&self) -> [usize; 2] {
        let size = self.survey.world.size();
        size.map(|side| PIXELS.1.max((PIXELS.0 * side / size[0].max(size[1])) as usize))
    }
}

impl<T: Real> Simulation<T> for Inversion<T> {
    fn rollout(&self, watch: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
        self.start_loss.launch(())?;
        self.propagator.run(|step, pressure| {
            self.listen.launch(pressure)?;
            self.observed.compare(step)?;
            watch(step)
        })
    }

    fn parameters(&self) -> Vec<Parameter<T>> {
        vec![self.speed.clone()]
    }

    fn loss(&self) -> Field<T> {
        self.loss
    }

    fn steps(&self) -> usize {
        self.propagator.steps
    }

    fn time_steps(&self) -> (f64, f64) {
        let Survey { world, bounds, .. } = &self.survey;
        (world.time_step.as_ref().0, world.grid().longest_step(bounds[1]))
    }

    fn describe(&self, loss: f64) -> String {
        let bound = if self.survey.smoothing > 0.0 { "at most " } else { "" };
        format!("the traces are off by {bound}{:.2e} (root mean square)", loss.sqrt())
    }

    fn state(&self, rt: &Runtime) -> Result<ArrayD<T>> {
        rt.read(self.traces)
    }

    fn observed(&self) -> Option<&Observed<T>> {
        Some(&self.observed)
    }

    fn stage(&self) -> Stage {
        Stage::Paper { size: Chart::size(self.plot()) }
    }

    /// The map, red where it is faster than the guess's mean, under the first source's wave.
    fn shapes(&self, rt: &Runtime) -> Result<Vec<Shape>> {
        let Survey { world, guess, truth, sources, receivers, .. } = &self.survey;
        let speed = rt.read(self.speed.field)?.mapv(T::as_f64);
        let mean = guess.sum() / guess.len() as f64;
        let scale = truth.as_ref().map_or(speed.view(), |truth| truth.view().into_dyn());
        let reach = scale.fold(1e-3 * mean, |reach, speed| (speed - mean).abs().max(reach));
        let upright = |map: ArrayD<f32>| {
            let mut rows = map.into_dimensionality::<Ix2>().expect("a map is flat").reversed_axes();
            rows.invert_axis(Axis(0));
            rows
        };
        let receivers = receivers.iter().map(|&place| (place, 1.7, Colour::INK));
        let sources = sources.iter().map(|&place| (place, 3.4, Colour::MARKER));
        let [width, height] = world.size();
        Ok(vec![Shape::Chart(Box::new(Chart {
            title: String::new(),
            plot: self.plot(),
            axes: [Scale::new("x", [0.0, width]), Scale::new("y", [0.0, height])],
            bar: Scale::new("speed", [mean - reach, mean + reach]),
            palette: Colour::diverging,
            values: upright(speed.mapv(|speed| speed as f32)),
            overlay: Some((Colour::INK, upright(self.propagator.loudness(rt)?))),
            marks: receivers.chain(sources).collect(),
        }))])
    }
}
