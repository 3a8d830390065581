//! Geoms against a plane.

use costate::prelude::*;

use super::{
    solid::Solid,
    touch::{Touch, frame},
};
use crate::spatial::Vector3;

/// The contact of the point at `offset` from the origin of `solid`.
fn point<T: Real>(plane: &Solid<T>, solid: &Solid<T>, offset: Vector3<T>) -> Touch<T> {
    ball(plane, solid, offset, Expr::zero())
}

/// The contact of a ball about the point at `offset` from the origin of `solid`.
fn ball<T: Real>(
    plane: &Solid<T>,
    solid: &Solid<T>,
    offset: Vector3<T>,
    radius: Expr<T>,
) -> Touch<T> {
    let normal = plane.axis();
    let height = normal.dot(solid.pose.position - plane.pose.position) - radius;
    let surface = solid.pose.position + offset - normal * radius;
    Touch::on_second(surface, normal, height + normal.dot(offset))
}

pub fn sphere<T: Real>(plane: &Solid<T>, sphere: &Solid<T>) -> Touch<T> {
    ball(plane, sphere, Vector::zero(), sphere.size[0])
}

/// The contacts of the two ends. Their first tangent lies under the axis, or under the world's x or y
/// axis if the capsule stands upright.
pub fn capsule<T: Real>(plane: &Solid<T>, capsule: &Solid<T>) -> [Touch<T>; 2] {
    let least_sine = f64::max(2e-6, 1e3 * T::epsilon().as_f64());
    let across = |direction| plane.axis().cross(direction);
    let or = |first: Vector3<T>, second| {
        select::<Vector3<T>>(first.norm_squared().lt(least_sine.powi(2)), second, first)
    };
    let upright = or(across(Vector::unit(0)), across(Vector::unit(1)));
    let frame = frame(plane.axis(), or(across(capsule.axis()), upright));
    let end = capsule.axis() * capsule.size[1];
    [end, -end].map(|end| Touch { frame, ..ball(plane, capsule, end, capsule.size[0]) })
}
