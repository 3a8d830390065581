//! Contact of the particles with obstacles that stand still.
//!
//! At the start of a time step, each particle gets the plane that touches the obstacles at its closest point.
//! The step is implicit in a penalty against that plane, so even a fast particle meets a thin obstacle.

use costate::physics::SignedDistance;
use costate::prelude::*;
use costate_meshes::{Bvh, Mesh};

use super::scene::Contact;

/// Friction is viscous below the speed at which a particle slides this many thicknesses in a step.
const SLIP: f64 = 0.01;
/// Nearer than this many thicknesses, the way to the closest point is mostly rounding error.
const TOUCHING: f64 = 1e-3;

pub struct Obstacles<T: Real> {
    bvh: Bvh<T>,
    contact: Contact,
    time_step: f64,
    /// The particles' distances from their planes at the start of the step, and those planes' normals.
    distance: Field<T>,
    normal: Field<Vector<T, 3>>,
}

impl<T: Real> Obstacles<T> {
    pub fn new(
        rt: &Runtime,
        (mesh, contact): &(Mesh, Contact),
        count: usize,
        time_step: f64,
    ) -> Result<Self> {
        let bvh = Bvh::new(rt, mesh, mesh.positions(rt, "obstacles")?)?;
        let (distance, normal) = (rt.field("distance", [count])?, rt.field("normal", [count])?);
        Ok(Self { bvh, contact: *contact, time_step, distance, normal })
    }

    /// In a kernel: finds the plane of a particle at `x`. `last` is its velocity in the step before, if any.
    ///
    /// An obstacle may be a sheet, with no inside. So a particle is behind one if it has gone through its
    /// last plane or through a triangle, and the way to the closest point leads back through that.
    pub fn find_plane(&self, particle: Expr<i32>, x: Vector<T, 3>, last: Option<Vector<T, 3>>) {
        let closest = self.bvh.closest_point(x, f64::INFINITY);
        let touches = closest.distance.lt(TOUCHING * self.contact.thickness.0);
        let away = select(touches, closest.normal, x - closest.position).normalized();
        let is_behind = last.map_or(false.into(), |velocity| {
            let plane = self.plane_after(particle, velocity);
            let (has_crossed, facing) = self.crossing(particle, x, velocity);
            (touches | plane.distance.lt(0.0)) & away.dot(plane.normal).lt(0.0)
                | has_crossed & away.dot(facing).lt(0.0)
        });
        let normal = select(is_behind, -away, away);
        self.distance.set(particle, normal.dot(x - closest.position));
        self.normal.set(particle, normal);
    }

    /// Whether a particle that was clear of the obstacles has gone through a triangle on its way to `x`, and the
    /// normal on the side that it came from. In a corner that triangle need not be the one that gave its plane.
    fn crossing(
        &self,
        particle: Expr<i32>,
        x: Vector<T, 3>,
        velocity: Vector<T, 3>,
    ) -> (Expr<bool>, Vector<T, 3>) {
        let (step, clearance) = (self.time_step * velocity, self.distance.at(particle));
        let may_cross =
            clearance.gt(TOUCHING * self.contact.thickness.0) & step.norm().gt(clearance);
        let (direction, reach) =
            (select(may_cross, step, Vector::unit(0)), select::<T>(may_cross, step.norm(), 0.0));
        let hit = self.bvh.cast_ray(x - step, direction, reach);
        (hit.found, -hit.normal.dot(step).sign() * hit.normal)
    }

    fn plane_after(&self, particle: Expr<i32>, velocity: Vector<T, 3>) -> SignedDistance<T, 3> {
        let normal = self.normal.at(particle);
        let distance = self.distance.at(particle) + self.time_step * normal.dot(velocity);
        SignedDistance { distance, normal }
    }

    /// In a kernel: the force at the end of a step with this velocity, and a definite matrix close to minus
    /// its slope by the velocity.
    ///
    /// The push grows with the square of the depth over the first thickness, and linearly beyond. Its slope is
    /// then continuous, and so is the result of a fixed number of Newton's steps.
    pub fn force(
        &self,
        particle: Expr<i32>,
        velocity: Vector<T, 3>,
    ) -> (Vector<T, 3>, Matrix<T, 3, 3>) {
        let Contact { thickness, stiffness, friction } = self.contact;
        let (h, thickness) = (self.time_step, thickness.0);
        let SignedDistance { distance, normal } = self.plane_after(particle, velocity);
        let depth = thickness - distance;
        let engaged = (depth / thickness).clamp(0.0, 1.0);
        let push = stiffness.0 * engaged * (depth - 0.5 * thickness * engaged);

        let sliding = velocity - velocity.dot(normal) * normal;
        let viscosity =
            friction.0 * push / (sliding.norm_squared() + (SLIP * thickness / h).powi(2)).sqrt();
        let slope = normal.outer(normal) * (h * stiffness.0 * engaged - viscosity)
            + Matrix::<T, 3, 3>::identity() * viscosity;
        (push * normal - viscosity * sliding, slope)
    }
}
