//! A batch of worlds as the tasks use it: by control steps, whole states and named quantities.

use costate::prelude::*;
use costate_robots::{Parameter, Sensors, Settings, Worlds};
use ndarray::{ArrayD, Axis};

use super::quantity::{DataArray, Derived, Quantity};
use super::setup::Setup;

/// The numbers of one world, inside a kernel.
pub type Row<T> = Vec<Expr<T>>;

pub struct Robots<T: Real> {
    pub rt: Runtime,
    pub setup: Setup,
    pub count: usize,
    pub worlds: Worlds<T>,
    pub sensors: Sensors<T>,
    /// Puts all worlds at the start.
    pub reset: Kernel,
}

impl<T: Real> Robots<T> {
    pub fn new(rt: &Runtime, setup: &Setup, count: usize, varying: Vec<Parameter>) -> Result<Self> {
        let settings = Settings { varying, smoothing: setup.smoothing, ..Settings::default() };
        let worlds = Worlds::with(rt, &setup.model, count, &settings)?;
        let sensors = Sensors::new(&worlds)?;
        let reset =
            rt.kernel("reset", || parallel(count, |k| worlds.reset_world(k, setup.keyframe)))?;
        Ok(Self { rt: rt.clone(), setup: setup.clone(), count, worlds, sensors, reset })
    }

    /// Takes one control step.
    pub fn advance(&self) -> Result<()> {
        self.worlds.advance(self.setup.substeps)
    }

    /// Computes what follows from the present state.
    pub fn derive(&self, what: Derived) -> Result<()> {
        match what {
            Derived::Nothing => Ok(()),
            Derived::Poses => self.sensors.update_poses(),
            Derived::Sensors => self.sensors.update(),
        }
    }

    /// The state of the first world, on the host.
    pub fn first_state(&self) -> Result<ArrayD<T>> {
        let mut state = Vec::new();
        for (field, _) in self.state_fields() {
            state.extend(self.rt.read(field)?.index_axis(Axis(0), 0));
        }
        Ok(ndarray::Array1::from(state).into_dyn())
    }

    /// In a kernel: a world's `qpos`, `qvel` and `act`, one after another.
    pub fn state(&self, world: Expr<i32>) -> Row<T> {
        self.state_fields().into_iter().flat_map(|(field, size)| row(field, world, size)).collect()
    }

    /// In a kernel: sets what [`state`](Self::state) gives.
    pub fn set_state(&self, world: Expr<i32>, mut state: &[Expr<T>]) {
        for (field, size) in self.state_fields() {
            set_row(field, world, state[..size].iter().copied());
            state = &state[size..];
        }
    }

    /// A state after a change in tangent coordinates.
    pub fn displaced(&self, state: &[Expr<T>], by: &[Expr<T>]) -> Row<T> {
        let model = &self.setup.model;
        let (qpos, rest) = state.split_at(model.qpos0().len());
        let (turn, change) = by.split_at(model.dofs().len());
        let rest = rest.iter().zip(change).map(|(&value, &change)| value + change);
        model.displaced(qpos, turn).into_iter().chain(rest).collect()
    }

    /// The change in tangent coordinates from one state to another. Either may end early.
    pub fn difference(&self, from: &[Expr<T>], to: &[Expr<T>]) -> Row<T> {
        let model = &self.setup.model;
        let [from, to] = [from, to].map(|state| state.split_at(model.qpos0().len()));
        let rest = from.1.iter().zip(to.1).map(|(&from, &to)| to - from);
        model.difference(from.0, to.0).into_iter().chain(rest).collect()
    }

    /// In a kernel: the entries of a quantity, once what it needs has been derived.
    pub fn read(&self, quantity: &Quantity, world: Expr<i32>) -> Row<T> {
        let (worlds, sensors) = (&self.worlds, &self.sensors);
        let entry = |k: usize| match quantity.array {
            DataArray::Qpos => flat(worlds.qpos, world, k),
            DataArray::Qvel => flat(worlds.qvel, world, k),
            DataArray::Act => flat(worlds.act, world, k),
            DataArray::Ctrl => flat(worlds.ctrl, world, k),
            DataArray::Xpos => flat(sensors.xpos, world, k),
            DataArray::Xquat => flat(sensors.xquat, world, k),
            DataArray::Xipos => flat(sensors.xipos, world, k),
            DataArray::GeomXpos => flat(sensors.geom_xpos, world, k),
            DataArray::SiteXpos => flat(sensors.site_xpos, world, k),
            DataArray::Sensordata => flat(sensors.sensordata, world, k),
            DataArray::Cinert => flat(sensors.cinert, world, k),
            DataArray::Cvel => flat(sensors.cvel, world, k),
            DataArray::QfrcActuator => flat(sensors.qfrc_actuator, world, k),
            DataArray::CfrcExt => flat(sensors.cfrc_ext, world, k),
        };
        let clipped = |value: Expr<T>| quantity.clip.map_or(value, |most| value.clamp(-most, most));
        quantity.entries.clone().map(entry).map(clipped).collect()
    }

    fn state_fields(&self) -> [(Field<T>, usize); 3] {
        let (worlds, model) = (&self.worlds, &self.setup.model);
        [
            (worlds.qpos, model.qpos0().len()),
            (worlds.qvel, model.dofs().len()),
            (worlds.act, model.activations()),
        ]
    }
}

/// The result of a trial that may go too far, which is then no error.
pub fn unless_blown_up<R>(result: Result<R>) -> Result<Option<R>> {
    result.map(Some).or_else(|error| if error.is_blow_up() { Ok(None) } else { Err(error) })
}

/// Entry `k` of a world's row, counting the scalars of its elements.
fn flat<E: Element>(field: Field<E>, world: Expr<i32>, k: usize) -> Expr<E::Scalar> {
    let width: usize = E::SHAPE.iter().product();
    field.component(k % width).at((world, k / width))
}

/// In a kernel: the first `size` entries of a row of a matrix.
pub fn row<T: Real>(field: Field<T>, at: Expr<i32>, size: usize) -> Row<T> {
    (0..size).map(|k| field.at((at, k))).collect()
}

/// In a kernel: sets the first entries of a row of a matrix.
pub fn set_row<T: Real>(field: Field<T>, at: Expr<i32>, values: impl IntoIterator<Item = Expr<T>>) {
    values.into_iter().enumerate().for_each(|(k, value)| field.set((at, k), value));
}
