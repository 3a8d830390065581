//! The integrators: semi-implicit Euler, `implicitfast`, and the classical Runge-Kutta method.

use costate::{Owner, prelude::*};

use crate::{
    Model, actuation,
    batch::World,
    forward::{Equations, Forward},
    inertia::is_simple,
    kinematics::sum_below_dofs,
    model::{Integrator, JointKind},
    motion::{Motion, State},
    parameters::Parameter,
    spatial::{Inertia, is_zero},
    symmetric::{Symmetric, add_scaled},
};

/// The part of the forces' derivative by `qvel`, negated, that a step treats implicitly.
pub struct ImplicitTerms<V> {
    damping: Symmetric<V>,
    /// For each free body with no joint below it: its first degree of freedom, and the columns of
    /// its three rotations for the centrifugal and gyroscopic forces. These are not symmetric.
    gyroscopic: Vec<(usize, [[V; 6]; 3])>,
}

impl<V: Copy> ImplicitTerms<V> {
    pub fn map<W: Copy>(&self, function: &mut impl FnMut(V) -> W) -> ImplicitTerms<W> {
        let damping = self.damping.map(&mut *function);
        let block = |&(first, columns): &(usize, [[V; 6]; 3])| {
            (first, columns.map(|column| column.map(&mut *function)))
        };
        ImplicitTerms { damping, gyroscopic: self.gyroscopic.iter().map(block).collect() }
    }
}

impl<T: Real> ImplicitTerms<Expr<T>> {
    pub fn new(motion: &Motion<T>, inertias: &[Inertia<T>], all: &Symmetric<Expr<T>>) -> Self {
        let (model, dofs) = (motion.model, motion.model.dofs.len());
        let mut terms = Self { damping: Symmetric::zero(dofs), gyroscopic: Vec::new() };
        match model.options.integrator {
            Integrator::Euler if model.options.eulerdamp => {
                for dof in 0..dofs {
                    let damping = motion.parameters.scalar(Parameter::DofDamping, dof);
                    *terms.damping.at_mut(dof, dof) = damping;
                }
            }
            Integrator::ImplicitFast => {
                for dof in 0..dofs {
                    // MuJoCo keeps the entries that it stores of the inertia matrix.
                    let joint = &model.joints[model.dofs[dof].joint];
                    let is_diagonal = joint.kind != JointKind::Free && is_simple(model, joint.body);
                    for above in model.dofs_from(Some(dof)).filter(|&k| k == dof || !is_diagonal) {
                        *terms.damping.at_mut(dof, above) = all.at(dof, above);
                    }
                }
                terms.gyroscopic = gyroscopic_terms(motion, inertias);
            }
            Integrator::Euler | Integrator::Rk4 => {}
        }
        terms
    }

    /// The acceleration of a step of length `h`: `(M + h D)⁻¹ M qacc`.
    fn apply(&self, inertia: &Symmetric<Expr<T>>, qacc: &[Expr<T>], h: f64) -> Vec<Expr<T>> {
        let damping = self.damping.map(|entry| entry * h);
        let sum = Symmetric::from_fn(qacc.len(), |a, b| inertia.at(a, b) + damping.at(a, b));
        // Solving for the small change keeps the digits of `qacc`, and costs nothing without damping.
        let (mut result, force) = (qacc.to_vec(), damping.times(qacc));
        if !force.iter().all(|&entry| is_zero(entry)) {
            add_scaled(&mut result, (-1.0).into(), &sum.factor().solve(&force));
        }
        for &(first, columns) in &self.gyroscopic {
            let block =
                |of: &Symmetric<_>| Matrix::<T, 6, 6>::from_fn(|a, b| of.at(first + a, first + b));
            let turning =
                |a, b: usize| b.checked_sub(3).map_or(Expr::zero(), |b| columns[b][a] * h);
            let terms = block(&damping) + Matrix::from_fn(turning);
            let own = Vector::from_fn(|k| qacc[first + k]);
            let change = costate::physics::lu(block(inertia) + terms).solve(terms * own);
            result[first..first + 6].copy_from_slice(&(own - change).entries());
        }
        result
    }
}

fn gyroscopic_terms<T: Real>(
    motion: &Motion<T>,
    inertias: &[Inertia<T>],
) -> Vec<(usize, [[Expr<T>; 6]; 3])> {
    let model = motion.model;
    let composites = sum_below_dofs(model, inertias, Inertia::zero());
    let is_leaf = |last: usize| model.dofs.iter().all(|dof| dof.parent != Some(last));
    let free = model.joints.iter().filter(|joint| joint.kind == JointKind::Free);
    let terms = free.filter(|joint| is_leaf(joint.dofs.end - 1)).map(|joint| {
        let Inertia { first_moment, rotational, .. } = composites[joint.dofs.end - 1];
        let rotation = motion.kinematics.frames[joint.body].pose.rotation;
        let spin = motion.velocities[joint.body].angular;
        // The force is `ω × (ω × first_moment)`, and the torque `ω × (rotational ω)`.
        let column = |axis| {
            let turn = rotation.column(axis);
            let force = turn.cross(spin.cross(first_moment)) + spin.cross(turn.cross(first_moment));
            let torque = turn.cross(rotational * spin) + spin.cross(rotational * turn);
            let torque = rotation.transpose() * torque;
            std::array::from_fn(|k| if k < 3 { force[k] } else { torque[k - 3] })
        };
        (joint.dofs.start, [0, 1, 2].map(column))
    });
    terms.collect()
}

/// The launches that follow the forward dynamics.
pub enum Stepper<T> {
    SingleStep(Kernel<()>),
    RungeKutta {
        begin: Kernel<()>,
        /// Adds the present rates to the sum with one weight, and goes a share of the step along them.
        stage: Kernel<(Expr<T>, Expr<T>)>,
        end: Kernel<()>,
    },
}

/// The weight of each of the first three stages, and the share of the step at which the next lies.
const STAGES: [(f64, f64); 3] = [(1.0 / 6.0, 0.5), (1.0 / 3.0, 0.5), (1.0 / 3.0, 1.0)];
const LAST_WEIGHT: f64 = 1.0 / 6.0;

impl<T: Real> Stepper<T> {
    pub fn new(owner: &mut Owner, forward: &Forward<T>) -> Result<Self> {
        let Equations { model, batch, inputs, .. } = &forward.equations;
        if model.options.integrator == Integrator::Rk4 {
            return Self::runge_kutta(owner, forward);
        }
        let h = model.options.timestep;
        let step = owner.rt.kernel("robot: integrate", || {
            batch.for_each(|world| {
                let (state, dynamics) =
                    (inputs.state(model, world), forward.equations.dynamics_of(world));
                let qacc = world.rows(forward.qacc).read(model.dofs.len());
                let qacc = dynamics.implicit.apply(&dynamics.inertia, &qacc, h);
                let mut qvel = state.qvel.clone();
                add_scaled(&mut qvel, h.into(), &qacc);
                finish_step(forward, world, &state, &[qvel, qacc, dynamics.act_dot].concat());
            });
        })?;
        Ok(Self::SingleStep(step))
    }

    fn runge_kutta(owner: &mut Owner, forward: &Forward<T>) -> Result<Self> {
        let Equations { model, batch, inputs, .. } = &forward.equations;
        let (nq, nv, na) = (model.qpos0.len(), model.dofs.len(), model.activations());
        let start = batch.field(owner, "state at the start of the step", nq + nv + na)?;
        let sum = batch.field(owner, "sum of the stages", 2 * nv + na)?;
        let start_of = |world: World| {
            let rows = world.rows(start);
            let (qvel, act) = (rows.skip(nq).read(nv), rows.skip(nq + nv).read(na));
            State { qpos: rows.read(nq), qvel, act, ctrl: Vec::new() }
        };
        // The present rates of change, and the sum with them in it.
        let add_rates = |world: World, weight: Expr<T>| {
            let act_dot = forward.equations.dynamics_of(world).act_dot;
            let State { qpos, qvel, .. } = inputs.state(model, world);
            let speeds = model.rate_of_difference([&start_of(world).qpos, &qpos], &qvel);
            let rates = [speeds, world.rows(forward.qacc).read(nv), act_dot];
            let (rates, mut total) = (rates.concat(), world.rows(sum).read(2 * nv + na));
            add_scaled(&mut total, weight, &rates);
            (rates, total)
        };

        let begin = owner.rt.kernel("robot: begin a step", || {
            batch.for_each(|world| {
                let State { qpos, qvel, act, .. } = inputs.state(model, world);
                world.rows(start).write(&[qpos, qvel, act].concat());
                world.rows(sum).write(&vec![Expr::zero(); 2 * nv + na]);
            });
        })?;
        let stage = owner.rt.kernel("robot: stage", |weight: Expr<T>, share: Expr<T>| {
            batch.for_each(|world| {
                let ((rates, total), start) = (add_rates(world, weight), start_of(world));
                world.rows(sum).write(&total);
                let state = advanced(model, &start, &rates, share * model.options.timestep);
                write_state(forward, world, &state);
            });
        })?;
        let end = owner.rt.kernel("robot: integrate", || {
            batch.for_each(|world| {
                finish_step(
                    forward,
                    world,
                    &start_of(world),
                    &add_rates(world, LAST_WEIGHT.into()).1,
                );
            });
        })?;
        Ok(Self::RungeKutta { begin, stage, end })
    }

    /// One time step, in which `forward` launches the forward dynamics.
    pub fn step(&self, forward: impl Fn() -> Result<()>) -> Result<()> {
        match self {
            Self::SingleStep(integrate) => forward().and_then(|()| integrate.launch(())),
            Self::RungeKutta { begin, stage, end } => {
                begin.launch(())?;
                for weight_and_share in STAGES {
                    forward()?;
                    stage.launch(weight_and_share)?;
                }
                forward().and_then(|()| end.launch(()))
            }
        }
    }
}

/// The state after `time` at constant rates: those of the positions, the velocities and the activations.
pub fn advanced<T: Real>(
    model: &Model,
    from: &State<T>,
    rates: &[Expr<T>],
    time: Expr<T>,
) -> State<T> {
    let (mut state, dofs) = (from.clone(), model.dofs.len());
    let displacement = Vec::from_iter(rates[..dofs].iter().map(|&speed| speed * time));
    state.qpos = model.displaced(&from.qpos, &displacement);
    add_scaled(&mut state.qvel, time, &rates[dofs..]);
    add_scaled(&mut state.act, time, &rates[2 * dofs..]);
    state
}

fn finish_step<T: Real>(forward: &Forward<T>, world: World, from: &State<T>, rates: &[Expr<T>]) {
    let Equations { model, inputs, .. } = &forward.equations;
    let mut state = advanced(model, from, rates, model.options.timestep.into());
    if !from.act.is_empty() {
        let motion = Motion::new(forward.equations.parameters_of(world), from.clone());
        state.act = actuation::next_activations(&motion, &rates[2 * model.dofs.len()..]);
    }
    write_state(forward, world, &state);
    inputs.time.add(world.number, model.options.timestep);
}

pub fn write_state<T: Real>(forward: &Forward<T>, world: World, state: &State<T>) {
    let inputs = &forward.equations.inputs;
    world.write(inputs.qpos, &state.qpos);
    world.write(inputs.qvel, &state.qvel);
    world.write(inputs.act, &state.act);
}
