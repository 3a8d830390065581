//! The numbers of actuators that MuJoCo's compiler derives from the dynamics of the model.

use costate::{ndarray::Array1, prelude::*};

use crate::{
    Model, Worlds,
    actuation::transmission,
    coordinates::constants,
    inertia::inertia_matrix,
    model::{Actuator, Bias, Gain, Integrator},
    motion::{Motion, State},
    parameters::Parameters,
    symmetric::{Factors, dot},
};

// The search for a muscle's range pushes it one way from `qpos0`, and notes where it comes to rest.
// These are the defaults of MJCF's `lengthrange` element.
const SEARCH_TIMESTEP: f64 = 0.01;
const SEARCH_ACCELERATION: f64 = 20.0;
/// The time in which the velocities are damped by a factor of e.
const SEARCH_TIME_CONSTANT: f64 = 1.0;
const SETTLING_STEPS: usize = 800;
const WATCHED_STEPS: usize = 201;
/// By this share of its range, a muscle at rest may still move.
const SETTLED: f64 = 0.05;

const NEGLIGIBLE: f64 = 1e-15;

impl Model {
    /// A copy in which muscles have peak forces and length ranges, and servos have dampers in place of
    /// damping ratios. Ranges are found by simulation on `rt`, with the precision of `T`.
    pub(crate) fn calibrated<T: Real>(&self, rt: &Runtime) -> Result<Self> {
        let mut model = self.clone();
        let (motion, inertia) = at_rest::<f64>(self, constants(&self.qpos0));
        for (number, actuator) in model.actuators.iter_mut().enumerate() {
            let arms = transmission::length(&motion, number).jacobian;
            let known = |value: Expr<f64>| value.constant().expect("the positions are constants");
            let acceleration = || known(acceleration(&inertia, &arms)).max(NEGLIGIBLE);
            let (gain, bias) = (&mut actuator.gainprm, &mut actuator.biasprm);
            if actuator.gaintype == Gain::Muscle && gain[2] < 0.0 {
                gain[2] = gain[3] / acceleration();
            }
            if actuator.biastype == Bias::Muscle && bias[2] < 0.0 {
                bias[2] = bias[3] / acceleration();
            }
            if actuator.biastype == Bias::Affine && gain[0] == -bias[1] && bias[2] > 0.0 {
                let inverse_mass = known(inertia.inverse_form(&arms));
                let mass = if inverse_mass > NEGLIGIBLE { 1.0 / inverse_mass } else { 0.0 };
                bias[2] *= -2.0 * (gain[0] * mass).sqrt();
            }
        }

        let lacks_range = |&number: &usize| {
            let Actuator { gaintype, biastype, lengthrange, .. } = self.actuators[number];
            lengthrange.is_none() && (gaintype == Gain::Muscle || biastype == Bias::Muscle)
        };
        let muscles = Vec::from_iter((0..self.actuators.len()).filter(lacks_range));
        if !muscles.is_empty() {
            let [least, most] = search::<T>(rt, self, &muscles)?;
            for (k, &muscle) in muscles.iter().enumerate() {
                let (actuator, range) =
                    (&mut model.actuators[muscle], [least[2 * k], most[2 * k + 1]]);
                let has_settled =
                    |world: usize| most[world] - least[world] < SETTLED * (range[1] - range[0]);
                if !(has_settled(2 * k) && has_settled(2 * k + 1)) {
                    return Err(Error::InvalidArgument(format!(
                        "{}: the muscle's length has no bounds; give it a `lengthrange`, or limit its joints",
                        actuator.location
                    )));
                }
                actuator.lengthrange = Some(range);
            }
        }
        Ok(model)
    }
}

/// The model at rest in these positions, and the factors of its inertia.
fn at_rest<T: Real>(model: &Model, qpos: Vec<Expr<T>>) -> (Motion<'_, T>, Factors<Expr<T>>) {
    let qvel = vec![Expr::zero(); model.dofs.len()];
    let state = State { qpos, qvel, act: Vec::new(), ctrl: Vec::new() };
    let motion = Motion::new(Parameters::nominal(model), state);
    let inertia = inertia_matrix(&motion.kinematics, &motion.kinematics.inertias()).factor();
    (motion, inertia)
}

/// The norm of the `qacc` that a generalised force causes.
fn acceleration<T: Real>(inertia: &Factors<Expr<T>>, force: &[Expr<T>]) -> Expr<T> {
    let qacc = inertia.solve(force);
    dot(&qacc, &qacc).sqrt()
}

/// Shortens each muscle in one world, and lengthens it in the next. Gives the least and the greatest
/// length in each world once it should have settled.
fn search<T: Real>(rt: &Runtime, model: &Model, muscles: &[usize]) -> Result<[Array1<f64>; 2]> {
    let mut worlds = Worlds::<T>::new(rt, &without_forces(model), 2 * muscles.len())?;
    let count = worlds.count();
    let least = worlds.owner.adopt(rt.field::<T>("least lengths", [count])?);
    let most = worlds.owner.adopt(rt.field::<T>("greatest lengths", [count])?);
    let push = rt.kernel("robot: push muscles", |is_watched: Expr<bool>| {
        worlds.forward.equations.batch.for_each(|world| {
            let (motion, inertia) = at_rest(model, world.read(worlds.qpos, model.qpos0.len()));
            let (mut length, mut arms) = (Expr::zero(), vec![Expr::zero(); model.dofs.len()]);
            for (k, &muscle) in muscles.iter().enumerate() {
                let (is_pushed, own) =
                    ((world.number / 2).eq(k), transmission::length(&motion, muscle));
                length = select(is_pushed, own.value, length);
                for (arm, own) in arms.iter_mut().zip(own.jacobian) {
                    *arm = select(is_pushed, own, *arm);
                }
            }
            let sign = select::<T>((world.number % 2).eq(0), -1.0, 1.0);
            let force = sign * SEARCH_ACCELERATION / acceleration(&inertia, &arms).max(NEGLIGIBLE);
            let decay = (-SEARCH_TIMESTEP / SEARCH_TIME_CONSTANT).exp();
            for (dof, arm) in arms.into_iter().enumerate() {
                let at = (world.number, dof);
                worlds.qfrc_applied.set(at, force * arm);
                worlds.qvel.set(at, decay * worlds.qvel.at(at));
            }
            least.set(
                world.number,
                select::<T>(is_watched, length.min(least.at(world.number)), length),
            );
            most.set(
                world.number,
                select::<T>(is_watched, length.max(most.at(world.number)), length),
            );
        });
    })?;
    for step in 0..SETTLING_STEPS + WATCHED_STEPS {
        push.launch(step > SETTLING_STEPS)?;
        worlds.step()?;
    }
    let read =
        |field| Ok::<_, Error>(rt.read(field)?.iter().map(|length: &T| length.as_f64()).collect());
    Ok([read(least)?, read(most)?])
}

/// The model with only its inertia, its limits and its equalities.
fn without_forces(model: &Model) -> Model {
    let mut model = model.clone();
    let options = &mut model.options;
    (options.gravity, options.density, options.viscosity) = ([0.0; 3], 0.0, 0.0);
    options.timestep = SEARCH_TIMESTEP;
    if options.integrator == Integrator::Rk4 {
        options.integrator = Integrator::Euler;
    }
    model.pairs.clear();
    model.actuators.clear();
    model.joints.iter_mut().for_each(|joint| joint.stiffness = 0.0);
    model.dofs.iter_mut().for_each(|dof| (dof.damping, dof.frictionloss) = (0.0, 0.0));
    for tendon in &mut model.tendons {
        (tendon.stiffness, tendon.damping, tendon.frictionloss) = (0.0, 0.0, 0.0);
    }
    model
}
