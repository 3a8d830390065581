//! Spheres and capsules against each other. Each contact is that of two balls on their axes.

use costate::prelude::*;

use super::{solid::Solid, touch::Touch};
use crate::spatial::Vector3;

/// Below this sine of their angle, two capsules count as parallel.
const PARALLEL: f64 = 1e-4;

/// The contact of a ball of `a` and one of `b`, at these offsets from their origins. If the centres
/// coincide, the normal is along `fallback`, or along x if that is zero.
fn balls<T: Real>(
    (a, in_a): (&Solid<T>, Vector3<T>),
    (b, in_b): (&Solid<T>, Vector3<T>),
    fallback: Vector3<T>,
) -> Touch<T> {
    let radii = a.size[0] + b.size[0];
    let between = b.pose.position - a.pose.position + in_b - in_a;
    let coincide = between.norm_squared().le((radii * (64.0 * T::epsilon().as_f64())).squared());
    let fallback = select(fallback.norm_squared().lt(1e-30), Vector3::unit(0), fallback);
    let direction: Vector3<T> = select(coincide, fallback, between);
    let normal = direction * (1.0 / direction.norm_squared().sqrt());
    let length = select::<T>(coincide, 1.0, between.norm_squared()).sqrt();
    let distance = select::<T>(coincide, between.dot(normal), length) - radii;
    Touch::on_second(b.pose.position + in_b - normal * b.size[0], normal, distance)
}

pub fn spheres<T: Real>(a: &Solid<T>, b: &Solid<T>) -> Touch<T> {
    balls((a, Vector::zero()), (b, Vector::zero()), Vector::zero())
}

pub fn sphere_capsule<T: Real>(sphere: &Solid<T>, capsule: &Solid<T>) -> Touch<T> {
    let (axis, half) = (capsule.axis(), capsule.size[1]);
    let along = axis.dot(sphere.pose.position - capsule.pose.position).clamp(-half, half);
    balls((sphere, Vector::zero()), (capsule, axis * along), Vector3::unit(2).cross(axis))
}

/// The contact at the nearest points of the axes. Parallel capsules have one at each end of their overlap.
pub fn capsules<T: Real>(a: &Solid<T>, b: &Solid<T>) -> [Touch<T>; 2] {
    let (axis_a, axis_b, half_a, half_b) = (a.axis(), b.axis(), a.size[1], b.size[1]);
    let between = b.pose.position - a.pose.position;
    let (cosine, across) = (axis_a.dot(axis_b), axis_a.cross(axis_b));
    let nearest_to = |along_b: Expr<T>| {
        let projected = between.dot(axis_a) + cosine * along_b;
        let along_a = projected.clamp(-half_a, half_a);
        let projected_back = (cosine * along_a - between.dot(axis_b)).clamp(-half_b, half_b);
        let along_b = select::<T>(projected.abs().gt(half_a), projected_back, along_b);
        balls((a, axis_a * along_a), (b, axis_b * along_b), across)
    };
    // One less the square of the cosine would have no digits left in `f32`.
    let are_parallel = across.norm_squared().lt(PARALLEL * PARALLEL);
    let sine_squared = select::<T>(are_parallel, 1.0, across.norm_squared());
    let crossing = (between.cross(axis_a).dot(across) / sine_squared).clamp(-half_b, half_b);
    [nearest_to(select(are_parallel, -half_b, crossing)), nearest_to(half_b).only_if(are_parallel)]
}
