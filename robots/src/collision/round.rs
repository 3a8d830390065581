//! Spheres and capsules against each other. Each contact is that of two balls on their axes.

use costate::prelude::*;

use super::{segments::Segments, solid::Solid, touch::Touch};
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
    let between = b.pose.position - a.pose.position;
    let axes =
        Segments { between, directions: [a.axis(), b.axis()], halves: [a.size[1], b.size[1]] };
    let touch = |along_b| {
        let [in_a, in_b] = axes.nearest_from(along_b);
        balls((a, in_a), (b, in_b), axes.across())
    };
    let are_parallel = axes.across().norm_squared().lt(PARALLEL * PARALLEL);
    let first = select(are_parallel, -b.size[1], axes.crossing(are_parallel));
    [touch(first), touch(b.size[1]).only_if(are_parallel)]
}
