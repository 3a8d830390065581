//! The benchmark cases, as `benches/peers/cases.py` defines them, on the public API.

mod cloth;
mod mpm;
mod robot;
mod wave;

use costate::{
    ndarray::{Array2, ArrayD},
    prelude::*,
};

use self::mpm::Grid::{Dense, Sparse};

/// A loss, and the rollout that computes it from the initial state.
pub struct Workload<T> {
    rt: Runtime,
    parameters: Vec<Parameter<T>>,
    pub loss: Field<T>,
    rollout: Box<dyn Fn() -> Result<()>>,
}

/// A field of scalars, and the place of each in the peers' flat list.
struct Parameter<T> {
    field: Field<T>,
    places: Vec<usize>,
}

impl<T: Real> Parameter<T> {
    /// One for each scalar of an element. `place` maps from the order of the field's ndarray.
    fn all<E: Element<Scalar = T>>(
        rt: &Runtime,
        field: Field<E>,
        place: impl Fn(usize) -> usize,
    ) -> Result<Vec<Self>> {
        let (total, each) = (rt.shape(&field)?.iter().product(), E::SHAPE.iter().product());
        let places = |component| (component..total).step_by(each).map(&place).collect();
        Ok((0..each).map(|k| Self { field: field.component(k), places: places(k) }).collect())
    }

    fn probe(&self) -> impl Iterator<Item = f64> {
        self.places.iter().map(|place| noise(700 + place))
    }
}

/// What is compared with the reference.
#[derive(Debug, serde::Deserialize, serde::Serialize)]
pub struct Summary {
    pub loss: f64,
    pub grad_norm: f64,
    pub grad_probe: f64,
}

impl<T: Real> Workload<T> {
    /// The case `name`. `size` is the side of its lattice, or its batch; with `None`, here and for
    /// `steps`, it has its own.
    pub fn new(
        rt: &Runtime,
        name: &str,
        size: Option<usize>,
        steps: Option<usize>,
    ) -> Result<Self> {
        let (size, steps) = (|own| size.unwrap_or(own), |own| steps.unwrap_or(own));
        match name {
            "mpm2d" => mpm::build::<T, 2>(rt, size(80), Dense(120), steps(1024)),
            "mpm3d" => mpm::build::<T, 3>(rt, size(32), Dense(64), steps(64)),
            "mpm3d-sparse" => mpm::build::<T, 3>(rt, size(32), Sparse(64), steps(64)),
            "cloth" => cloth::build(rt, size(128), steps(256)),
            "robot" => robot::build(rt, size(1), steps(512)),
            "wave" => wave::build(rt, size(256), steps(512)),
            "mpm3d-large" => mpm::build::<T, 3>(rt, size(100), Dense(128), steps(64)),
            "mpm3d-sparse-large" => mpm::build::<T, 3>(rt, size(100), Sparse(128), steps(64)),
            "cloth-large" => cloth::build(rt, size(1024), steps(128)),
            "robot-large" => robot::build(rt, size(4096), steps(512)),
            "wave-large" => wave::build(rt, size(4096), steps(128)),
            "mpm2d-tiny" => mpm::build::<T, 2>(rt, size(8), Dense(16), steps(64)),
            "mpm3d-tiny" => mpm::build::<T, 3>(rt, size(4), Dense(16), steps(48)),
            "mpm3d-sparse-tiny" => mpm::build::<T, 3>(rt, size(4), Sparse(16), steps(48)),
            "cloth-tiny" => cloth::build(rt, size(6), steps(32)),
            "robot-tiny" => robot::build(rt, size(3), steps(48)),
            "wave-tiny" => wave::build(rt, size(13), steps(24)),
            _ => Err(Error::InvalidArgument(format!("there is no case `{name}`"))),
        }
    }

    fn of(
        rt: &Runtime,
        parameters: Vec<Parameter<T>>,
        loss: Field<T>,
        rollout: impl Fn() -> Result<()> + 'static,
    ) -> Result<Self> {
        Ok(Self { rt: rt.clone(), parameters, loss, rollout: Box::new(rollout) })
    }

    pub fn record(&self) -> Result<Tape> {
        let parameters: Vec<_> = self.parameters.iter().map(|parameter| parameter.field).collect();
        self.rt.record(&[&parameters], &self.rollout)
    }

    /// The timed part: resets the state, runs both sweeps, and waits for the device.
    pub fn evaluate(&self) -> Result<Derivative> {
        let gradient = self.record()?.gradient(self.loss)?;
        self.rt.synchronise().map(|()| gradient)
    }

    pub fn summarise(&self, gradient: &Derivative) -> Result<Summary> {
        let (mut squares, mut grad_probe) = (0.0, 0.0);
        for parameter in &self.parameters {
            for (slope, probe) in gradient.read(parameter.field)?.iter().zip(parameter.probe()) {
                squares += slope.as_f64().powi(2);
                grad_probe += slope.as_f64() * probe;
            }
        }
        Ok(Summary {
            loss: self.rt.get(self.loss, ())?.as_f64(),
            grad_norm: squares.sqrt(),
            grad_probe,
        })
    }

    /// `Summary::grad_probe`, by forward mode.
    pub fn slope_along_probe(&self) -> Result<f64> {
        let mut direction = Seed::default();
        for parameter in &self.parameters {
            let values = ArrayD::from_shape_vec(
                self.rt.shape(&parameter.field)?,
                parameter.probe().map(T::of).collect(),
            );
            direction =
                direction.and(parameter.field, &values.expect("there is a place for each cell"));
        }
        Ok(self.record()?.jvp(&direction, &[&self.loss])?.read(self.loss)?.sum().as_f64())
    }
}

/// Repeatable values in `[-1, 1]`.
fn noise(index: usize) -> f64 {
    let n = index % 1009;
    2.0 * ((7 * n * n + 13 * n + 5) % 1009) as f64 / 1008.0 - 1.0
}

/// A field whose ndarray has `value(k)` as its scalar number `k`.
fn field_from<E: Element<Scalar: Real>>(
    rt: &Runtime,
    field: Field<E>,
    value: impl Fn(usize) -> f64,
) -> Result<Field<E>> {
    let mut numbers = 0..;
    let next = || E::Scalar::of(value(numbers.next().unwrap_or_default()));
    rt.write(field, &ArrayD::from_shape_simple_fn(rt.shape(&field)?, next)).map(|()| field)
}

/// The springs along both axes and both diagonals of a lattice, one direction after another.
struct Springs {
    ends: Field<Vector<i32, 2>>,
    /// In units of the lattice's pitch.
    lengths: Vec<f64>,
}

impl Springs {
    fn of_lattice(rt: &Runtime, rows: usize, columns: usize) -> Result<Self> {
        let (mut pairs, mut lengths) = (Vec::new(), Vec::new());
        for [down, across, from, to] in
            [[0, 1, 0, 1], [1, 0, 0, columns], [1, 1, 0, columns + 1], [1, 1, 1, columns]]
        {
            for corner in
                (0..rows - down).flat_map(|i| (0..columns - across).map(move |j| i * columns + j))
            {
                pairs.push([corner + from, corner + to].map(|mass| mass as i32));
                lengths.push(((down + across) as f64).sqrt());
            }
        }
        let ends = rt.field("ends", [pairs.len()])?;
        rt.write(ends, &Array2::from(pairs))?;
        Ok(Self { ends, lengths })
    }
}
