//! Forward dynamics: the launches that take the state of each world to its acceleration.

use costate::{Owner, prelude::*};

use crate::{
    Model, Settings,
    batch::{Batch, Output, OutputBuilder, Stored, World},
    constraint::{Contacts, ImplicitDerivative, Solver, WorldContacts},
    dynamics::{Applied, Dynamics},
    inertia::InverseWeights,
    motion::{Motion, State},
    parameters::{ParameterFields, Parameters},
    spatial::Spatial,
};

/// The fields that the user sets.
#[derive(Clone, Copy)]
pub struct Inputs<T> {
    pub qpos: Field<T>,
    pub qvel: Field<T>,
    pub act: Field<T>,
    pub ctrl: Field<T>,
    pub qfrc_applied: Field<T>,
    pub xfrc_applied: Field<Vector<T, 6>>,
    pub time: Field<T>,
    pub qacc_warmstart: Field<T>,
}

impl<T: Real> Inputs<T> {
    pub fn state(&self, model: &Model, world: World) -> State<T> {
        State {
            qpos: world.read(self.qpos, model.qpos0.len()),
            qvel: world.read(self.qvel, model.dofs.len()),
            act: world.read(self.act, model.activations()),
            ctrl: world.read(self.ctrl, model.actuators.len()),
        }
    }

    pub fn applied(&self, model: &Model, world: World) -> Applied<T> {
        let on_body = |body: usize| {
            let force_and_torque = self.xfrc_applied.at((world.number, body));
            Spatial::from_fn(|k| force_and_torque[(k + 3) % 6])
        };
        let on_bodies = (0..model.bodies.len()).map(on_body).collect();
        Applied { on_dofs: world.read(self.qfrc_applied, model.dofs.len()), on_bodies }
    }
}

/// The equations of motion of all worlds, in working fields.
pub struct Equations<T: Real> {
    pub model: Model,
    pub settings: Settings,
    pub batch: Batch,
    pub inputs: Inputs<T>,
    pub parameters: ParameterFields<T>,
    pub contacts: Contacts<T>,
    weigh: Kernel<Field<T>>,
    weights: Output<T, InverseWeights<Stored<T>>>,
    assemble: Kernel<Field<T>>,
    pub dynamics: Output<T, Dynamics<Stored<T>>>,
}

impl<T: Real> Equations<T> {
    pub fn new(
        owner: &mut Owner,
        model: Model,
        settings: Settings,
        batch: Batch,
        inputs: Inputs<T>,
    ) -> Result<Self> {
        let parameters = ParameterFields::new(owner, &model, batch.worlds, &settings.varying)?;
        let contacts = Contacts::new(owner, &model, batch)?;
        let of_world = |world: World| Parameters::of_world(&model, &parameters, world.number);

        let output = OutputBuilder::new(0);
        let weigh = owner.rt.kernel("robot: inverse weights", |stored: Field<T>| {
            batch.for_each(|world| {
                let weights = InverseWeights::new(of_world(world));
                output.write(world.rows(stored), |writer| weights.map(|x| writer.store(x)));
            });
        })?;
        let weights: Output<T, _> = output.finish(owner, batch, "inverse weights")?;

        let output = OutputBuilder::new(contacts.rows());
        let assemble = owner.rt.kernel("robot: dynamics", |stored: Field<T>| {
            batch.for_each(|world| {
                let motion = Motion::new(of_world(world), inputs.state(&model, world));
                let weights = weights.layout.map(|x| world.rows(weights.field).load(x));
                contacts.store(&motion, &weights, world.rows(stored));
                let dynamics = Dynamics::new(&motion, &inputs.applied(&model, world), &weights);
                output.write(world.rows(stored), |writer| dynamics.map(|x| writer.store(x)));
            });
        })?;
        let dynamics = output.finish(owner, batch, "equations of motion")?;
        Ok(Self {
            model,
            settings,
            batch,
            inputs,
            parameters,
            contacts,
            weigh,
            weights,
            assemble,
            dynamics,
        })
    }

    /// Updates what depends on the parameters alone. That is nothing unless one of inertia varies.
    pub fn update_weights(&self) -> Result<()> {
        if self.weights.rows == 0 { Ok(()) } else { self.weigh.launch(self.weights.field) }
    }

    pub fn parameters_of(&self, world: World) -> Parameters<'_, T> {
        Parameters::of_world(&self.model, &self.parameters, world.number)
    }

    pub fn dynamics_of(&self, world: World) -> Dynamics<Expr<T>> {
        self.dynamics.layout.map(|stored| world.rows(self.dynamics.field).load(stored))
    }

    pub fn contacts_of(&self, world: World, reach: Expr<T>) -> WorldContacts<'_, T> {
        let reach = self.settings.smoothing.map(|_| reach);
        self.contacts.of_world(self.parameters_of(world), world, self.dynamics.field, reach)
    }
}

pub struct Forward<T: Real> {
    pub equations: Equations<T>,
    pub solver: Solver<T>,
    pub derivative: ImplicitDerivative<T>,
    /// The solver's last solution, and that with smoothed contacts. Neither has a derivative.
    solution: Field<T>,
    smoothed_solution: Field<T>,
    /// The solution with its derivatives.
    pub qacc: Field<T>,
}

impl<T: Real> Forward<T> {
    pub fn new(owner: &mut Owner, equations: Equations<T>) -> Result<Self> {
        let solver = Solver::new(owner, &equations)?;
        let derivative = ImplicitDerivative::new(owner, &equations, &solver)?;
        let mut field = |name| equations.batch.field(owner, name, equations.model.dofs.len());
        let (solution, smoothed_solution) = (field("solution")?, field("smoothed solution")?);
        let qacc = field("qacc")?;
        Ok(Self { equations, solver, derivative, solution, smoothed_solution, qacc })
    }

    /// Sets `qacc`. With `smoothing`, its derivatives are those of contacts that reach so far.
    pub fn run(&self, rt: &Runtime, smoothing: Option<f64>) -> Result<()> {
        let Self { equations, solver, derivative, solution, qacc, .. } = self;
        equations.assemble.launch(equations.dynamics.field)?;
        if !rt.is_recording()? {
            return solver.solve(rt, *qacc, 0.0);
        }
        solver.solve(rt, *solution, 0.0)?;
        if let Some(reach) = smoothing {
            solver.solve(rt, self.smoothed_solution, reach)?;
            return derivative.correct([self.smoothed_solution, *solution, *qacc], reach);
        }
        derivative.correct([*solution, *solution, *qacc], 0.0)?;
        if equations.settings.second_derivatives {
            derivative.correct([*qacc; 3], 0.0)?;
        }
        Ok(())
    }
}
