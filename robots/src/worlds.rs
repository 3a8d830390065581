//! A batch of worlds, each with its own state.

use std::sync::{Arc, OnceLock};

use costate::{Owner, prelude::*};

use crate::{
    Model, Parameter,
    batch::Batch,
    forward::{Equations, Forward, Inputs},
    integrate::Stepper,
    transition::{Lineariser, Transition},
};

/// Which derivatives a batch has. The default is the true first derivative by the state, the
/// controls and the applied forces.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The parameters that get a field, so that they can differ by world and be differentiated by.
    /// All others are constants of the kernels, which is faster.
    pub varying: Vec<Parameter>,
    /// A distance in metres from which derivatives see a contact before it begins. They are then those
    /// of a softer model, and not true ones. The motion itself does not change.
    pub smoothing: Option<f64>,
    /// Whether `Tape::hvp` works. Otherwise it is refused, and steps and gradients are faster.
    pub second_derivatives: bool,
}

/// Copies of a model that are stepped together.
///
/// The fields have MuJoCo's names and meanings, with a row for each world. They are ordinary fields,
/// for the host and for your own kernels, and are freed when the batch is dropped.
pub struct Worlds<T: Real> {
    /// The positions: `[worlds, model.qpos0().len()]`.
    pub qpos: Field<T>,
    /// The velocities: `[worlds, dofs]`.
    pub qvel: Field<T>,
    /// The activations: `[worlds, model.activations()]`.
    pub act: Field<T>,
    /// The controls: `[worlds, actuators]`.
    pub ctrl: Field<T>,
    /// A force on each degree of freedom: `[worlds, dofs]`.
    pub qfrc_applied: Field<T>,
    /// A force and then a torque on each body's centre of mass, along the world's axes: `[worlds, bodies]`.
    pub xfrc_applied: Field<Vector<T, 6>>,
    /// The time in seconds: `[worlds]`.
    pub time: Field<T>,
    /// The last accelerations, from which the solver starts: `[worlds, dofs]`. They affect only the last digits.
    pub qacc_warmstart: Field<T>,
    pub(crate) forward: Arc<Forward<T>>,
    stepper: Stepper<T>,
    lineariser: OnceLock<Lineariser<T>>,
    pub(crate) owner: Owner,
}

impl<T: Real> Worlds<T> {
    /// So many worlds, at rest in the positions of the model's file.
    pub fn new(rt: &Runtime, model: &Model, worlds: usize) -> Result<Self> {
        Self::with(rt, model, worlds, &Settings::default())
    }

    /// As [`new`](Self::new), with other settings.
    pub fn with(rt: &Runtime, model: &Model, worlds: usize, settings: &Settings) -> Result<Self> {
        check(model, worlds, settings).map_err(Error::InvalidArgument)?;
        let mut owner = Owner::new(rt);
        let mut field = |name, shape: &[usize]| Ok::<_, Error>(owner.adopt(rt.field(name, shape)?));
        let inputs = Inputs {
            qpos: field("qpos", &[worlds, model.qpos0.len()])?,
            qvel: field("qvel", &[worlds, model.dofs.len()])?,
            act: field("act", &[worlds, model.activations()])?,
            ctrl: field("ctrl", &[worlds, model.actuators.len()])?,
            qfrc_applied: field("qfrc_applied", &[worlds, model.dofs.len()])?,
            time: field("time", &[worlds])?,
            qacc_warmstart: field("qacc_warmstart", &[worlds, model.dofs.len()])?,
            xfrc_applied: owner.adopt(rt.field("xfrc_applied", [worlds, model.bodies.len()])?),
        };
        let batch = Batch { worlds };
        let model = model.calibrated::<T>(rt)?;
        let equations = Equations::new(&mut owner, model, settings.clone(), batch, inputs)?;
        let forward = Arc::new(Forward::new(&mut owner, equations)?);
        let (stepper, lineariser) = (Stepper::new(&mut owner, &forward)?, OnceLock::new());
        let Inputs { qpos, qvel, act, ctrl, qfrc_applied, xfrc_applied, time, qacc_warmstart } =
            inputs;
        let worlds = Self {
            qpos,
            qvel,
            act,
            ctrl,
            qfrc_applied,
            xfrc_applied,
            time,
            qacc_warmstart,
            forward,
            stepper,
            lineariser,
            owner,
        };
        worlds.reset(None)?;
        Ok(worlds)
    }

    /// The model that the worlds are copies of. Its actuators have the peak forces, length ranges and
    /// dampers that their file leaves to be derived.
    pub fn model(&self) -> &Model {
        &self.forward.equations.model
    }

    /// The number of worlds.
    pub fn count(&self) -> usize {
        self.forward.equations.batch.worlds
    }

    /// The field of a parameter that [`Settings::varying`] lists. It starts with the model's values.
    pub fn parameter(&self, parameter: Parameter) -> Result<Field<T>> {
        self.forward.equations.parameters.field(parameter).ok_or_else(|| {
            Error::InvalidArgument(format!(
                "`{parameter:?}` is a constant in these worlds; list it in `Settings::varying`"
            ))
        })
    }

    /// Queues one time step of all worlds.
    pub fn step(&self) -> Result<()> {
        self.advance(1)
    }

    /// Queues several time steps under the same controls. Where inertias vary, that is faster than
    /// taking them one by one.
    pub fn advance(&self, steps: usize) -> Result<()> {
        let Self { forward, stepper, owner, .. } = self;
        forward.equations.update_weights()?;
        let smoothing = forward.equations.settings.smoothing;
        (0..steps).try_for_each(|_| stepper.step(|| forward.run(&owner.rt, smoothing)))
    }

    /// Puts all worlds into a keyframe, or without one at rest in the positions of the file.
    pub fn reset(&self, keyframe: Option<usize>) -> Result<()> {
        if let Some(number) = keyframe.filter(|&number| number >= self.model().keyframes.len()) {
            return Err(Error::InvalidArgument(format!("the model has no keyframe {number}")));
        }
        let reset = || parallel(self.count(), |world| self.reset_world(world, keyframe));
        self.owner.rt.kernel("robot: reset", reset)?.launch(())
    }

    /// Inside a kernel: resets one world as [`reset`](Self::reset) does, and clears its applied forces.
    /// The launch fails if the model has no such keyframe.
    pub fn reset_world(&self, world: Expr<i32>, keyframe: Option<usize>) {
        let model = self.model();
        let key = keyframe.and_then(|number| model.keyframes.get(number));
        if let (Some(number), None) = (keyframe, key) {
            assert(false.into(), &format!("the model has no keyframe {number}"), ());
        }
        let set = |field: Field<T>, len: usize, values: Option<&Vec<f64>>| {
            (0..len).for_each(|k| field.set((world, k), values.map_or(0.0, |values| values[k])));
        };
        set(self.qpos, model.qpos0.len(), Some(key.map_or(&model.qpos0, |key| &key.qpos)));
        set(self.qvel, model.dofs.len(), key.map(|key| &key.qvel));
        set(self.act, model.activations(), key.map(|key| &key.act));
        set(self.ctrl, model.actuators.len(), key.map(|key| &key.ctrl));
        set(self.qfrc_applied, model.dofs.len(), None);
        set(self.qacc_warmstart, model.dofs.len(), None);
        (0..model.bodies.len()).for_each(|body| self.xfrc_applied.set((world, body), [0.0; 6]));
        self.time.set(world, key.map_or(0.0, |key| key.time));
    }

    /// The derivatives of the next `steps` steps of each world, which it does not take.
    pub fn linearise(&self, steps: usize) -> Result<Transition<T>> {
        let lineariser = match self.lineariser.get() {
            Some(lineariser) => lineariser,
            None => {
                let made = Lineariser::new(self)?;
                self.lineariser.get_or_init(|| made)
            }
        };
        lineariser.run(self, steps)
    }
}

fn check(model: &Model, worlds: usize, settings: &Settings) -> Result<(), String> {
    let options = &model.options;
    let positive = [("timestep", options.timestep), ("impratio", options.impratio)];
    for (name, value) in positive.into_iter().chain(settings.smoothing.map(|x| ("smoothing", x))) {
        if !(value > 0.0 && value.is_finite()) {
            return Err(format!("`{name}` must be positive and finite, but is {value}"));
        }
    }
    let medium = [options.density, options.viscosity];
    if !options.gravity.iter().chain(&options.wind).chain(&medium).all(|x| x.is_finite()) {
        return Err("the gravity, the wind, the density and the viscosity must be finite".into());
    }
    if settings.smoothing.is_some() && settings.second_derivatives {
        return Err("smoothed contacts have no second derivatives; choose one of the two".into());
    }
    if worlds == 0 { Err("a batch needs at least one world".into()) } else { Ok(()) }
}
