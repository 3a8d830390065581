//! What a simulation gives to the shared command line.

use costate::prelude::*;
use ndarray::{Array1, ArrayD};
use rand::SeedableRng;
use rand_distr::{Distribution, StandardNormal};
use rand_pcg::Pcg64;

use super::picture::{Shape, Stage};
use super::{Source, Training};

/// A task, as a scene file describes it. Equal scenes give equal losses.
pub trait Scene: PartialEq + Sized {
    /// The binary's name.
    const NAME: &str;
    /// The first line of its help.
    const ABOUT: &str;
    /// The name and the TOML of each scene in the binary. The first is the default.
    const BUNDLED: &[(&str, &str)];
    /// Whether it can train on several perturbed copies at once.
    const BATCHES: bool = false;

    /// Reads and checks a scene.
    fn parse(source: &Source) -> anyhow::Result<(Self, Training)>;

    /// Makes the scene's fields and kernels. `copies` is 1 unless the scene [`BATCHES`](Self::BATCHES).
    fn build<T: Real>(
        &self,
        rt: &Runtime,
        copies: usize,
    ) -> costate::Result<Box<dyn Simulation<T>>>;
}

/// A scene on a device. A kernel that sees the state blow up says so with an `assert`.
pub trait Simulation<T: Real> {
    /// What training changes.
    fn parameters(&self) -> Vec<Parameter<T>>;

    /// What training lowers.
    fn loss(&self) -> Field<T>;

    /// Runs from the initial state to the loss, showing `watch` each state by its number of
    /// steps.
    fn rollout(&self, watch: &mut dyn FnMut(usize) -> costate::Result<()>) -> costate::Result<()>;

    /// The number of steps in a rollout.
    fn steps(&self) -> usize;

    /// The scene's time step, and the longest that is stable by a cautious estimate.
    fn time_steps(&self) -> (f64, f64);

    /// What a loss means, in a few words.
    fn describe(&self, loss: f64) -> String;

    /// Where the shapes stand.
    fn stage(&self) -> Stage;

    /// A picture of the present state.
    fn shapes(&self, rt: &Runtime) -> costate::Result<Vec<Shape>>;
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

/// A field that training changes.
#[derive(Clone)]
pub struct Parameter<T> {
    /// Its name in `weights.npz`.
    pub name: &'static str,
    /// The field.
    pub field: Field<T>,
    shape: Vec<usize>,
    deviation: f64,
}

impl<T: Real> Parameter<T> {
    /// A parameter whose entries start normally distributed around zero.
    pub fn new<const N: usize>(
        rt: &Runtime,
        name: &'static str,
        shape: [usize; N],
        deviation: f64,
    ) -> costate::Result<Self> {
        Ok(Self { name, field: rt.field(name, shape)?, shape: shape.into(), deviation })
    }

    /// The starting values of some parameters, which are the same on every machine and device.
    pub fn draw(parameters: &[Self], seed: u64) -> Vec<ArrayD<T>> {
        let mut random = Pcg64::seed_from_u64(seed);
        let draw = |Self { shape, deviation, .. }: &Self| {
            ArrayD::from_shape_simple_fn(&shape[..], || {
                let sample: f64 = StandardNormal.sample(&mut random);
                T::of(deviation * sample)
            })
        };
        parameters.iter().map(draw).collect()
    }
}
