//! The narrow phase: where two geoms touch.
//!
//! Each collider gives a fixed number of candidate contacts, at the places and with
//! the frames that MuJoCo gives them. A contact lies midway between the two surfaces, and its normal
//! points from the first geom to the second.

mod boxes;
mod hull;
mod plane;
mod polygons;
mod round;
mod round_box;
mod segments;
mod separation;
mod solid;
mod touch;

use costate::prelude::*;

pub use self::{
    hull::Hulls,
    separation::are_apart,
    solid::{Solid, bounding_radius, used_axes},
    touch::Touch,
};
use crate::model::Shape;

/// The candidate contacts of two solids with `a.shape <= b.shape`, if there is a collider for them.
/// Those that exist and are nearer than the pair's margin are contacts.
pub fn touches<T: Real>(a: &Solid<T>, b: &Solid<T>) -> Option<Vec<Touch<T>>> {
    Some(match (a.shape, b.shape) {
        (Shape::Plane, Shape::Sphere) => vec![plane::sphere(a, b)],
        (Shape::Plane, Shape::Capsule) => plane::capsule(a, b).into(),
        (Shape::Plane, Shape::Ellipsoid) => vec![plane::ellipsoid(a, b)],
        (Shape::Plane, Shape::Cylinder) => plane::cylinder(a, b).into(),
        (Shape::Plane, Shape::Box) => plane::cuboid(a, b).into(),
        (Shape::Plane, Shape::Mesh(_)) => plane::mesh(a, b).into(),
        (Shape::Sphere, Shape::Sphere) => vec![round::spheres(a, b)],
        (Shape::Sphere, Shape::Capsule) => vec![round::sphere_capsule(a, b)],
        (Shape::Sphere, Shape::Cylinder) => vec![round_box::sphere_cylinder(a, b)],
        (Shape::Sphere, Shape::Box) => vec![round_box::sphere_box(a, b)],
        (Shape::Capsule, Shape::Capsule) => round::capsules(a, b).into(),
        (Shape::Capsule, Shape::Box) => round_box::capsule_box(a, b).into(),
        (Shape::Box, Shape::Box) => boxes::boxes(a, b).into(),
        _ => return None,
    })
}
