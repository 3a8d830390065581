//! The classes `Model`, `Worlds` and `Sensors`.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use costate::{
    Real,
    dynamic::{DynField, ScalarType},
};
use costate_robots::{self as robots, Parameter, Settings};
use numpy::IntoPyArray;
use pyo3::{exceptions::PyAttributeError, prelude::*};

use crate::{
    constructs::{note_type, require_tracing},
    dtype::DType,
    errors::{Raise, argument_error, exception},
    expr::Expr,
    field::Field,
    host::{Host, Keeper, keep},
    runtime::Runtime,
};

/// By MuJoCo's names.
const PARAMETERS: [(&str, Parameter); 16] = [
    ("body_mass", Parameter::BodyMass),
    ("body_inertia", Parameter::BodyInertia),
    ("body_ipos", Parameter::BodyCentreOfMass),
    ("body_pos", Parameter::BodyPosition),
    ("jnt_stiffness", Parameter::JointStiffness),
    ("dof_armature", Parameter::DofArmature),
    ("dof_damping", Parameter::DofDamping),
    ("dof_frictionloss", Parameter::DofFrictionLoss),
    ("geom_size", Parameter::GeomSize),
    ("geom_friction", Parameter::GeomFriction),
    ("tendon_stiffness", Parameter::TendonStiffness),
    ("tendon_damping", Parameter::TendonDamping),
    ("actuator_gear", Parameter::ActuatorGear),
    ("actuator_gainprm", Parameter::ActuatorGain),
    ("actuator_biasprm", Parameter::ActuatorBias),
    ("gravity", Parameter::Gravity),
];

fn parameter_named(name: &str) -> PyResult<Parameter> {
    PARAMETERS.iter().find(|(known, _)| *known == name).map(|&(_, parameter)| parameter).ok_or_else(
        || {
            argument_error(format!(
                "{name:?} cannot vary; these can: {:?}",
                PARAMETERS.map(|(name, _)| name)
            ))
        },
    )
}

/// A robot and its surroundings. Its elements are numbered as MuJoCo numbers them, and its lists hold their names.
#[pyclass(frozen, module = "costate.robots")]
pub struct Model(robots::Model);

impl Model {
    fn of(read: Result<robots::Model, robots::Error>, timestep: Option<f64>) -> PyResult<Self> {
        let mut model = read.map_err(|error| exception("FileError", error.to_string()))?;
        model.options.timestep = timestep.unwrap_or(model.options.timestep);
        Ok(Self(model))
    }
}

macro_rules! names {
    ($elements:expr) => {
        $elements.iter().map(|element| &*element.name).collect()
    };
}

#[pymethods]
impl Model {
    /// Reads an MJCF or URDF file. `timestep` takes the place of the file's.
    #[staticmethod]
    #[pyo3(signature = (path, *, timestep = None))]
    fn load(py: Python, path: PathBuf, timestep: Option<f64>) -> PyResult<Self> {
        Self::of(py.detach(|| robots::Model::load(path)), timestep)
    }

    /// As `load`, from the text of such a file.
    #[staticmethod]
    #[pyo3(signature = (text, *, timestep = None))]
    fn parse(py: Python, text: &str, timestep: Option<f64>) -> PyResult<Self> {
        Self::of(py.detach(|| robots::Model::parse(text)), timestep)
    }

    /// In seconds.
    #[getter]
    fn timestep(&self) -> f64 {
        self.0.options.timestep
    }

    /// The positions in which the file places the bodies.
    #[getter]
    fn qpos0<'py>(&self, py: Python<'py>) -> Bound<'py, PyAny> {
        self.0.qpos0().to_vec().into_pyarray(py).into_any()
    }

    /// The least and the greatest control of each actuator, which may be infinite.
    #[getter]
    fn ctrlrange(&self) -> Vec<[f64; 2]> {
        let range = |actuator: &robots::model::Actuator| {
            actuator.ctrlrange.unwrap_or([f64::NEG_INFINITY, f64::INFINITY])
        };
        self.0.actuators().iter().map(range).collect()
    }

    /// The first is the world.
    #[getter]
    fn bodies(&self) -> Vec<&str> {
        names!(self.0.bodies())
    }

    /// In the order of their bodies.
    #[getter]
    fn joints(&self) -> Vec<&str> {
        names!(self.0.joints())
    }

    /// Those that never collide included.
    #[getter]
    fn geoms(&self) -> Vec<&str> {
        names!(self.0.geoms())
    }

    /// The marked places on bodies.
    #[getter]
    fn sites(&self) -> Vec<&str> {
        names!(self.0.sites())
    }

    /// One for each entry of `ctrl`.
    #[getter]
    fn actuators(&self) -> Vec<&str> {
        names!(self.0.actuators())
    }

    /// In the order of their readings in `sensordata`.
    #[getter]
    fn sensors(&self) -> Vec<&str> {
        names!(self.0.sensors())
    }

    /// The states that `Worlds.reset` can take.
    #[getter]
    fn keyframes(&self) -> Vec<&str> {
        names!(self.0.keyframes())
    }

    fn __repr__(&self) -> String {
        let [bodies, dofs, actuators] =
            [self.0.bodies().len(), self.0.dofs().len(), self.0.actuators().len()];
        format!("<Model of {bodies} bodies, {dofs} degrees of freedom and {actuators} actuators>")
    }
}

/// One of the library's generic types, whose fields are attributes in Python.
struct WithFields {
    host: Arc<Host>,
    ty: ScalarType,
    inner: Keeper,
    fields: BTreeMap<String, Py<Field>>,
}

/// The named fields of a struct.
macro_rules! fields {
    ($owner:expr; $($name:ident)*) => { vec![$((stringify!($name), DynField::from($owner.$name))),*] };
}

impl WithFields {
    fn new(
        py: Python,
        host: &Arc<Host>,
        ty: ScalarType,
        handles: Vec<(&str, DynField)>,
        inner: Keeper,
    ) -> PyResult<Self> {
        let field = |(name, handle)| {
            Ok((
                String::from(name),
                Py::new(py, Field::new(py, host, name, handle, inner.clone())?)?,
            ))
        };
        Ok(Self {
            host: host.clone(),
            ty,
            fields: handles.into_iter().map(field).collect::<PyResult<_>>()?,
            inner,
        })
    }

    fn get<T: 'static>(&self) -> &T {
        keep(&self.inner);
        self.inner.downcast_ref().expect("it was made for these scalars")
    }

    fn field(&self, name: &str) -> PyResult<&Py<Field>> {
        let names = || Vec::from_iter(self.fields.keys());
        self.fields.get(name).ok_or_else(|| {
            PyAttributeError::new_err(format!("no field {name:?}; there are {:?}", names()))
        })
    }
}

/// So many copies of a model, which are stepped together.
///
/// The fields `qpos`, `qvel`, `act`, `ctrl`, `qfrc_applied`, `xfrc_applied`, `time` and `qacc_warmstart` have
/// MuJoCo's meanings, with a row for each world. Each constant of the model that `varying` names, such as
/// "body_mass", is such a field too. `smoothing` is a distance from which derivatives see a contact before it begins.
#[pyclass(frozen, module = "costate.robots")]
pub struct Worlds {
    state: WithFields,
    /// The model that they are copies of.
    #[pyo3(get)]
    model: Py<Model>,
    count: usize,
}

impl Worlds {
    fn typed<T: Real>(&self) -> &robots::Worlds<T> {
        self.state.get()
    }
}

#[pymethods]
impl Worlds {
    #[new]
    #[pyo3(signature = (runtime, model, count, dtype = None, *, varying = Vec::new(), smoothing = None, second_derivatives = false))]
    fn new(
        runtime: &Runtime,
        model: Bound<Model>,
        count: usize,
        dtype: Option<&Bound<PyAny>>,
        varying: Vec<String>,
        smoothing: Option<f64>,
        second_derivatives: bool,
    ) -> PyResult<Self> {
        let (py, host, ty, source) =
            (model.py(), &runtime.0, DType::float_or_default(dtype)?, &model.get().0);
        let parameters =
            varying.iter().map(|name| parameter_named(name)).collect::<PyResult<_>>()?;
        let settings = Settings { varying: parameters, smoothing, second_derivatives };
        let (handles, inner): (_, Keeper) = by_float!(ty, T => {
            let worlds = host.run(py, |rt| robots::Worlds::<T>::with(rt, source, count, &settings))?;
            let mut handles = fields!(worlds; qpos qvel act ctrl qfrc_applied xfrc_applied time qacc_warmstart);
            for (name, &parameter) in varying.iter().zip(&settings.varying) {
                handles.push((name, worlds.parameter(parameter).raise()?.into()));
            }
            (handles, Arc::new(worlds))
        });
        Ok(Self {
            state: WithFields::new(py, host, ty, handles, inner)?,
            model: model.unbind(),
            count,
        })
    }

    /// Queues time steps of all worlds, under the same controls.
    #[pyo3(signature = (steps = 1))]
    fn step(&self, py: Python, steps: usize) -> PyResult<()> {
        by_float!(self.state.ty, T => self.state.host.run(py, |_| self.typed::<T>().advance(steps)))
    }

    /// Puts all worlds into a keyframe, or without one at rest in the positions of the file.
    #[pyo3(signature = (keyframe = None))]
    fn reset(&self, py: Python, keyframe: Option<usize>) -> PyResult<()> {
        by_float!(self.state.ty, T => self.state.host.run(py, |_| self.typed::<T>().reset(keyframe)))
    }

    /// In a kernel: resets one world.
    #[pyo3(signature = (world, keyframe = None))]
    fn reset_world(&self, world: Expr, keyframe: Option<usize>) -> PyResult<()> {
        note_type(self.state.ty);
        let world = require_tracing().and(world.scalar::<i32>())?;
        by_float!(self.state.ty, T => self.typed::<T>().reset_world(world, keyframe));
        Ok(())
    }

    /// The derivatives of each world's state after `steps` steps, which it does not take: by the state, and by the
    /// controls.
    #[pyo3(signature = (steps = 1))]
    fn linearise<'py>(
        &self,
        py: Python<'py>,
        steps: usize,
    ) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
        by_float!(self.state.ty, T => {
            let found = self.state.host.run(py, |_| self.typed::<T>().linearise(steps))?;
            Ok((found.a.into_pyarray(py).into_any(), found.b.into_pyarray(py).into_any()))
        })
    }

    fn __getattr__(&self, name: &str) -> PyResult<&Py<Field>> {
        self.state.field(name)
    }

    fn __len__(&self) -> usize {
        self.count
    }

    fn __repr__(&self) -> String {
        format!("<{} Worlds of {} on {}>", self.count, self.state.ty, self.state.host.rt.device())
    }
}

/// What follows from the state of some worlds, in fields with MuJoCo's names.
///
/// `update_poses` sets `xpos`, `xquat`, `xipos`, `geom_xpos`, `geom_xmat`, `site_xpos` and `site_xmat`. `update`
/// also sets `sensordata`, `cinert`, `cvel`, `cfrc_ext` and `qfrc_actuator`.
#[pyclass(frozen, module = "costate.robots")]
pub struct Sensors {
    readings: WithFields,
    worlds: Py<Worlds>,
}

impl Sensors {
    fn typed<T: Real>(&self) -> &robots::Sensors<T> {
        keep(&self.worlds.get().state.inner);
        self.readings.get()
    }
}

#[pymethods]
impl Sensors {
    #[new]
    fn new(py: Python, worlds: Py<Worlds>) -> PyResult<Self> {
        let WithFields { host, ty, .. } = &worlds.get().state;
        let (handles, inner): (_, Keeper) = by_float!(*ty, T => {
            let sensors = host.run(py, |_| robots::Sensors::new(worlds.get().typed::<T>()))?;
            let poses = fields!(sensors; xpos xquat xipos geom_xpos geom_xmat site_xpos site_xmat);
            ([poses, fields!(sensors; sensordata cinert cvel cfrc_ext qfrc_actuator)].concat(), Arc::new(sensors))
        });
        Ok(Self { readings: WithFields::new(py, host, *ty, handles, inner)?, worlds })
    }

    /// Queues the computation of the positions and the orientations alone.
    fn update_poses(&self, py: Python) -> PyResult<()> {
        by_float!(self.readings.ty, T => self.readings.host.run(py, |_| self.typed::<T>().update_poses()))
    }

    /// Queues the computation of all its fields.
    fn update(&self, py: Python) -> PyResult<()> {
        by_float!(self.readings.ty, T => self.readings.host.run(py, |_| self.typed::<T>().update()))
    }

    fn __getattr__(&self, name: &str) -> PyResult<&Py<Field>> {
        self.readings.field(name)
    }
}
