//! Gives the solver's solution its derivatives, by the implicit function theorem.
//!
//! The solution makes the residual `r = M qacc - force - Jᵀ f` zero. Ordinary kernels compute `r` with the
//! solution held constant, and then take one more Newton step, `qacc - H⁻¹ r`, with the solver's factors. The step
//! is zero, but its derivative is that of the solution. After a second such step, so is the second derivative.

use costate::{Owner, prelude::*};

use super::newton::Solver;
use crate::{
    batch::World,
    forward::Equations,
    kinematics::{body_motions, joint_forces},
    spatial::Spatial,
    symmetric::add_scaled,
};

const FIRST_ORDER_ONLY: &str =
    "these worlds have first derivatives only; set `Settings::second_derivatives`";

pub struct ImplicitDerivative<T> {
    /// What `qacc` adds to the acceleration of each link.
    accelerations: Field<T>,
    contact_forces: Kernel<(Field<T>, Expr<T>)>,
    correct: Kernel<[Field<T>; 3]>,
}

impl<T: Real> ImplicitDerivative<T> {
    pub fn new(owner: &mut Owner, equations: &Equations<T>, solver: &Solver<T>) -> Result<Self> {
        let Equations { model, batch, contacts, settings, .. } = equations;
        let (links, dofs) = (contacts.link_bodies(model), model.dofs.len());
        let accelerations = batch.field(owner, "accelerations of the links", 6 * links.len())?;
        let forces = batch.field(owner, "contact forces on the links", 6 * links.len())?;

        let name = "robot: contact forces";
        let contact_forces = owner.rt.kernel(name, |qacc: Field<T>, reach: Expr<T>| {
            batch.for_each(|world| {
                let axes = equations.dynamics_of(world).spatial_axes();
                let motions = body_motions(model, &axes, &world.rows(qacc).read(dofs));
                for (link, &body) in links.iter().enumerate() {
                    world.rows(accelerations).skip(6 * link).write(&motions[body].entries());
                    world.rows(forces).skip(6 * link).write(&Spatial::zero().entries());
                }
            });
            batch.for_each(|world| {
                let contacts = equations.contacts_of(world, reach);
                contacts.for_each_pair(|pair| {
                    let acceleration = |link| of_link(world, accelerations, link);
                    pair.for_each_force(acceleration, |contact, force| {
                        for (link, sign) in pair.moving_links() {
                            let force = force.force_about(contacts.origin(link) - contact.point);
                            world.rows(forces).skip(link * 6).add(&(force * sign.into()).entries());
                        }
                    });
                });
            });
        })?;

        let correct = owner.rt.kernel("robot: residual", |[at, from, to]: [Field<T>; 3]| {
            batch.for_each(|world| {
                let (dynamics, qacc) = (equations.dynamics_of(world), world.rows(at).read(dofs));
                let mut on_bodies = vec![Spatial::zero(); model.bodies.len()];
                for (link, &body) in links.iter().enumerate() {
                    on_bodies[body] = of_link(world, forces, link.into());
                }
                let mut residual = dynamics.unbalanced_force(&qacc);
                let of_contacts = joint_forces(model, &dynamics.spatial_axes(), &on_bodies);
                add_scaled(&mut residual, (-1.0).into(), &of_contacts);
                for (row, force) in
                    dynamics.rows.iter().zip(row_forces(equations, solver, world, at))
                {
                    add_scaled(&mut residual, -force, &row.jacobian);
                }

                let vanishing = |&entry| vanishing(entry, settings.second_derivatives);
                let step = solver.divide(world, &Vec::from_iter(residual.iter().map(vanishing)));
                let mut qacc = world.rows(from).read(dofs);
                add_scaled(&mut qacc, (-1.0).into(), &step);
                world.rows(to).write(&qacc);
            });
        })?;
        Ok(Self { accelerations, contact_forces, correct })
    }

    /// Sets `to` to the value of `from`, and adds the derivative of the Newton step at `at`.
    pub fn correct(&self, [at, from, to]: [Field<T>; 3], reach: f64) -> Result<()> {
        self.contact_forces.launch((at, reach))?;
        self.correct.launch([at, from, to])
    }

    /// Makes [`acceleration`](Self::acceleration) that of `qacc`, with its derivatives.
    pub fn update_accelerations(&self, qacc: Field<T>) -> Result<()> {
        self.contact_forces.launch((qacc, 0.0))
    }

    /// What `qacc` adds to the acceleration of a link.
    pub fn acceleration(&self, world: World, link: Expr<i32>) -> Spatial<T> {
        of_link(world, self.accelerations, link)
    }
}

/// The force of each constraint that is not a contact, at the acceleration in `qacc`.
pub fn row_forces<T: Real>(
    equations: &Equations<T>,
    solver: &Solver<T>,
    world: World,
    qacc: Field<T>,
) -> Vec<Expr<T>> {
    let (rows, stored) =
        (equations.dynamics_of(world).rows, world.rows(solver.linearisation.field));
    let qacc = world.rows(qacc).read(equations.model.dofs.len());
    let zones = solver.linearisation.layout.zones.iter().map(|&zone| stored.load(zone).cast());
    rows.iter()
        .zip(zones)
        .map(|(row, zone)| row.law.respond(zone, &[row.error(&qacc)]).force[0])
        .collect()
}

fn of_link<T: Real>(world: World, field: Field<T>, link: Expr<i32>) -> Spatial<T> {
    Spatial::from_fn(|k| world.rows(field).at(link * 6 + k))
}

/// Zero, with the derivatives of `residual`. After a single Newton step the second would be wrong, and is refused.
fn vanishing<T: Real>(residual: Expr<T>, has_second_derivative: bool) -> Expr<T> {
    let refusing = |_, _, change: Expr<T>| {
        refuse_derivative_unless(false.into(), FIRST_ORDER_ONLY);
        change
    };
    let slope = |residual| match has_second_derivative {
        true => Expr::from(1.0),
        false => custom_rule(residual, |_| Expr::from(1.0), refusing),
    };
    custom_rule(residual, |_| Expr::zero(), |residual, _, change| slope(residual) * change)
}
