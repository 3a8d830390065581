//! The drag of the medium on each body, which it takes for a box of the body's mass and inertia.

use std::f64::consts::PI;

use costate::prelude::*;

use crate::{
    Parameter,
    motion::{Forces, Motion},
    spatial::{Spatial, Vector3},
};

/// A body with less mass has no size, and a box's moments differ by at least this much.
const NEGLIGIBLE: f64 = 1e-15;

pub fn add_forces<T: Real>(motion: &Motion<T>, forces: &mut Forces<T>) {
    let (model, options) = (motion.model, &motion.model.options);
    if options.density == 0.0 && options.viscosity == 0.0 {
        return;
    }
    let is_dragged = |&body: &usize| {
        model.bodies[body].last_dof.is_some() && model.bodies[body].mass >= NEGLIGIBLE
    };
    for body in (0..model.bodies.len()).filter(is_dragged) {
        let frame = motion.kinematics.inertial_frame(body);
        let to_local = |motion: Spatial<T>| rotated(motion, frame.rotation.transpose());
        let mut velocity = motion.velocities[body].motion_about(frame.position);
        velocity.linear -= vector(options.wind);
        let velocity = to_local(velocity).entries();

        let (viscous, quadratic) = coefficients(motion, body);
        let drag = |k: usize| quadratic[k] * velocity[k].abs();
        let force = Spatial::from_fn(|k| -(viscous[k] + drag(k)) * velocity[k]);
        forces.on_bodies[body] += rotated(force, frame.rotation).force_about(-frame.position);

        let jacobian = motion.kinematics.jacobian(body, frame.position);
        let columns = Vec::from_iter(jacobian.into_iter().map(|column| to_local(column).entries()));
        for k in 0..6 {
            let row = Vec::from_iter(columns.iter().map(|column| column[k]));
            forces.add_damping(model, viscous[k] + 2.0 * drag(k), &row);
        }
    }
}

fn rotated<T: Real>(vector: Spatial<T>, rotation: Matrix<T, 3, 3>) -> Spatial<T> {
    Spatial { angular: rotation * vector.angular, linear: rotation * vector.linear }
}

/// The factors of the speed and of its square in the drag, about and along each principal axis.
fn coefficients<T: Real>(motion: &Motion<T>, body: usize) -> ([Expr<T>; 6], [Expr<T>; 6]) {
    let (density, viscosity) = (motion.model.options.density, motion.model.options.viscosity);
    let mass = motion.parameters.scalar(Parameter::BodyMass, body);
    let moments = motion.parameters.vector(Parameter::BodyInertia, body);
    let others = |of: Vector3<T>, k: usize| (of[(k + 1) % 3], of[(k + 2) % 3]);
    let half_size = Vector::from_fn(|k| {
        let (second, third) = others(moments, k);
        (1.5 * (second + third - moments[k]).clamp(NEGLIGIBLE, f64::INFINITY) / mass).sqrt()
    });
    let radius = half_size.sum() / 3.0;
    let viscous = Spatial {
        angular: Vector::splat(8.0 * PI * viscosity * radius.powi(3)),
        linear: Vector::splat(6.0 * PI * viscosity * radius),
    };
    let quadratic = Spatial::from_fn(|k| {
        let (width, height) = others(half_size, k);
        match k < 3 {
            true => 0.5 * density * half_size[k] * (width.powi(4) + height.powi(4)),
            false => 2.0 * density * width * height,
        }
    });
    (viscous.entries(), quadratic.entries())
}
