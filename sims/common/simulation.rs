//! What a simulation gives to the shared command line.

use std::rc::Rc;

use costate::prelude::*;
use ndarray::{Array1, ArrayD};

use super::picture::{Chart, Point, Shape, Stage};
use super::{Algorithm, Dataset, Observed, Parameter, Source, Training};

/// A task, as a scene file describes it. Equal scenes give equal losses.
pub trait Scene: PartialEq + Sized {
    /// The binary's name.
    const NAME: &str;
    /// The first line of its help.
    const ABOUT: &str;
    /// The name and the TOML of each scene in the binary. The first is the default.
    const BUNDLED: &[(&str, &str)];
    /// The name and the contents of each file in the binary. A scene calls one `"bundled:NAME"`.
    const FILES: &[(&str, &[u8])] = &[];
    /// Whether it can train on several perturbed copies at once.
    const BATCHES: bool = false;

    /// Reads and checks a scene, with all the files that it names.
    fn parse(source: &Source) -> anyhow::Result<(Self, Training)>;

    /// The part of a `batch` that one rank builds: the copies from `first` on, whose loss is their
    /// share of the whole batch's. Only a scene that [`BATCHES`](Self::BATCHES) has several ranks.
    fn part(self, _first: usize, _batch: usize) -> Self {
        self
    }

    /// Makes the scene's fields and kernels. `copies` is 1 unless the scene [`BATCHES`](Self::BATCHES).
    fn build<T: Real>(
        &self,
        rt: &Runtime,
        copies: usize,
    ) -> costate::Result<Box<dyn Simulation<T>>>;
}

/// A scene on a device. Runs use `f32`, and the tests of gradients `f64`.
///
/// A kernel that sees the state blow up says so with an `assert`. A line search then takes a shorter
/// step, and anything else ends with the advice of [`remedy`](Self::remedy).
pub trait Simulation<T: Real> {
    /// What training changes.
    fn parameters(&self) -> Vec<Parameter<T>>;

    /// What training lowers.
    fn loss(&self) -> Field<T>;

    /// Runs from the initial state to the loss, showing `watch` each state by its number of
    /// steps, from 0 to [`steps`](Self::steps). It starts by resetting all of its state.
    fn rollout(&self, watch: &mut dyn FnMut(usize) -> costate::Result<()>) -> costate::Result<()>;

    /// The number of steps in a rollout.
    fn steps(&self) -> usize;

    /// The scene's time step, and the longest that is stable by a cautious estimate.
    fn time_steps(&self) -> (f64, f64);

    /// What to change in a scene whose rollout has blown up.
    fn remedy(&self) -> String {
        let (present, stable) = self.time_steps();
        let shorter = stable.min(present / 2.0);
        let unit = 10f64.powf(shorter.log10().floor());
        let shorter = ((shorter / unit + 1e-9).floor() * unit) as f32;
        let steps = (self.steps() as f64 * present / f64::from(shorter)).round();
        format!(
            "Its time step of {present} is probably too long: try time_step = {shorter}, with \
             steps = {steps} to cover the same time"
        )
    }

    /// What a loss means, in a few words.
    fn describe(&self, loss: f64) -> String;

    /// Where the shapes stand.
    fn stage(&self) -> Stage;

    /// A picture of the present state. On a [`Stage::Solid`] it is also what ParaView gets.
    fn shapes(&self, rt: &Runtime) -> costate::Result<Vec<Shape>>;

    /// The point that the camera follows, in the present state.
    fn focus(&self, _rt: &Runtime) -> costate::Result<Point> {
        Ok([0.0; 3])
    }

    /// How many of a rollout's first steps the animation shows.
    fn filmed_steps(&self) -> usize {
        self.steps()
    }

    /// The present state as a frame of `trajectory.npy`, such as `rt.read(positions)`. Where there
    /// are observations, it is what they observe.
    fn state(&self, rt: &Runtime) -> costate::Result<ArrayD<T>>;

    /// The observations that the loss is about, if any. They are filled in before the first use.
    fn observed(&self) -> Option<&Observed<T>> {
        None
    }

    /// The data that the loss is about, if a rollout covers only the batch of them that is loaded.
    fn dataset(&self) -> Option<&dyn Dataset> {
        None
    }

    /// The simulation's own way to train, if it has one.
    fn algorithm(
        self: Rc<Self>,
        _training: Training,
    ) -> costate::Result<Option<Box<dyn Algorithm<T>>>> {
        Ok(None)
    }

    /// Charts of the rollout that has just ended, by the name of the PNG that they are a row of.
    fn figures(&self, _rt: &Runtime) -> costate::Result<Vec<(&'static str, Vec<Chart>)>> {
        Ok(Vec::new())
    }

    /// Further files about the rollout of the best weights, which has just ended, with their names.
    fn files(&self) -> anyhow::Result<Vec<(&'static str, Vec<u8>)>> {
        Ok(Vec::new())
    }
}

impl<T: Real> dyn Simulation<T> {
    /// How many rollouts the loss is the sum of.
    pub fn batches(&self) -> usize {
        self.dataset().map_or(1, Dataset::batches)
    }

    /// Runs one of those rollouts.
    pub fn run_batch(
        &self,
        batch: usize,
        watch: &mut dyn FnMut(usize) -> costate::Result<()>,
    ) -> costate::Result<()> {
        self.dataset().map_or(Ok(()), |dataset| dataset.load(batch))?;
        self.rollout(watch)
    }
}

/// A scene on a device, with its observations in place and its parameters at their starting values.
pub fn assemble<T: Real>(
    scene: &impl Scene,
    rt: &Runtime,
    copies: usize,
    seed: u64,
) -> costate::Result<Box<dyn Simulation<T>>> {
    let simulation = scene.build(rt, copies)?;
    simulation.observed().map_or(Ok(()), |observed| observed.fill(rt, &*simulation))?;
    let parameters = simulation.parameters();
    let mut starts = parameters.iter().zip(Parameter::draw(&parameters, seed));
    starts.try_for_each(|(parameter, start)| rt.write(parameter.field, &start))?;
    Ok(simulation)
}

/// A field with one axis, from the scalars of its elements in order.
pub fn table<E: Element>(
    rt: &Runtime,
    name: &str,
    scalars: impl IntoIterator<Item = E::Scalar>,
) -> costate::Result<Field<E>> {
    let scalars = Array1::from_iter(scalars);
    let field = rt.field(name, [scalars.len() / E::SHAPE.iter().product::<usize>()])?;
    let shaped = scalars.into_shape_with_order(rt.shape(&field)?);
    rt.write(field, &shaped.map_err(|error| Error::InvalidArgument(format!("{name}: {error}")))?)?;
    Ok(field)
}
