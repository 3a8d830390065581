//! The forces on bodies that do not pass through their joints: MuJoCo's `cfrc_ext`.

use costate::{physics::Quaternion, prelude::*};

use super::contacts::ContactSums;
use crate::{
    Parameter,
    actuation::Actuation,
    batch::World,
    constraint::{joint_space_rows, row_forces},
    forward::Forward,
    inertia::InverseWeights,
    model::{EqualityKind, Transmission},
    motion::{Forces, Motion},
    spatial::{Spatial, Vector3},
    symmetric::add_scaled,
    tendon,
};

/// The force on each body, about the origin of its tree. That on the world is zero.
pub fn external_forces<T: Real>(
    forward: &Forward<T>,
    contacts: &ContactSums<T>,
    world: World,
    motion: &Motion<T>,
    actuation: &Actuation<T>,
) -> Vec<Spatial<T>> {
    let (model, kinematics) = (motion.model, &motion.kinematics);
    let applied = forward.equations.inputs.applied(model, world).on_bodies;
    let mut forces = Vec::from_iter(applied.into_iter().enumerate().map(|(body, applied)| {
        applied.force_about(-kinematics.inertial_frame(body).position)
            + contacts.on_body(world, body).force_about(-kinematics.frames[body].pose.position)
    }));
    let of_rows = row_forces(&forward.equations, &forward.solver, world, forward.qacc);
    add_equalities(motion, &of_rows, &mut forces);
    for (tendon, push) in tendon_pushes(motion, actuation, &of_rows).into_iter().enumerate() {
        tendon::add_body_forces(kinematics, tendon, push, &mut forces);
    }
    forces[0] = Spatial::zero();
    forces
}

/// Adds the forces of connects and welds. The rows of the equalities come first in `of_rows`.
fn add_equalities<T: Real>(motion: &Motion<T>, mut of_rows: &[Expr<T>], forces: &mut [Spatial<T>]) {
    let frames = &motion.kinematics.frames;
    for equality in &motion.model.equalities {
        let three_from = |first: usize| Vector3::from_fn(|k| of_rows[first + k]);
        let (rows, bodies, anchors, torque) = match equality.kind {
            EqualityKind::Connect { bodies, anchors } => (3, bodies, anchors, Vector::zero()),
            EqualityKind::Weld { bodies, frames: welded, torquescale } => {
                // The rows are the vector part of `second⁻¹ ω first`, so this is the transpose.
                let [first, second] = [0, 1]
                    .map(|side| frames[bodies[side]].quaternion * vector(welded[side].quat).into());
                let rows = Quaternion { w: Expr::zero(), xyz: three_from(3) * (0.5 * torquescale) };
                (6, bodies, welded.map(|frame| frame.pos), (second * rows * first.inverse()).xyz)
            }
            EqualityKind::Joint { .. } | EqualityKind::Tendon { .. } => {
                of_rows = &of_rows[1..];
                continue;
            }
        };
        for ((body, anchor), sign) in bodies.into_iter().zip(anchors).zip([1.0, -1.0]) {
            let mut force =
                Spatial::force_at(three_from(0), frames[body].pose.apply(vector(anchor)));
            force.angular += torque;
            forces[body] += force * sign.into();
        }
        of_rows = &of_rows[rows..];
    }
}

/// The force that tends to lengthen each tendon, from its spring, damper, actuators and constraints.
fn tendon_pushes<T: Real>(
    motion: &Motion<T>,
    actuation: &Actuation<T>,
    of_rows: &[Expr<T>],
) -> Vec<Expr<T>> {
    let (model, dofs) = (motion.model, motion.model.dofs.len());
    let tensions = tendon::add_forces(motion, &mut Forces::zero(model));
    let mut pushes = Vec::from_iter(tensions.into_iter().map(|tension| -tension));
    for (number, (actuator, output)) in model.actuators.iter().zip(&actuation.outputs).enumerate() {
        if let Transmission::Tendon(tendon) = actuator.transmission {
            pushes[tendon] +=
                motion.parameters.scalar(Parameter::ActuatorGear, number) * output.force;
        }
    }
    // With one more column for each tendon's own length, the rows show their shares in each tendon.
    let mut widened = Motion::new(motion.parameters, motion.state.clone());
    for (number, length) in widened.tendons.iter_mut().enumerate() {
        length.jacobian.extend((0..pushes.len()).map(|k| Expr::from(i32::from(k == number))));
    }
    let rows = joint_space_rows(&widened, &InverseWeights::new(motion.parameters));
    for (row, &force) in rows.iter().zip(of_rows) {
        add_scaled(&mut pushes, force, &row.jacobian[dofs..]);
    }
    pushes
}
