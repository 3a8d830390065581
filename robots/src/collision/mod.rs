//! The narrow phase: where two geoms touch.
//!
//! Each collider gives a fixed number of candidate contacts, with no branches, at the places and with
//! the frames that MuJoCo gives them. A contact lies midway between the two surfaces, and its normal
//! points from the first geom to the second.

mod plane;
mod round;
mod solid;
mod touch;

use costate::prelude::*;

pub use self::{
    solid::{Hulls, Solid, bounding_radius, used_axes},
    touch::Touch,
};
use crate::model::Shape;

/// The candidate contacts of two solids with `a.shape <= b.shape`, if there is a collider for them.
/// Those that exist and are nearer than `margin` are contacts.
pub fn touches<T: Real>(a: &Solid<T>, b: &Solid<T>, _margin: Expr<T>) -> Option<Vec<Touch<T>>> {
    Some(match (a.shape, b.shape) {
        (Shape::Plane, Shape::Sphere) => vec![plane::sphere(a, b)],
        (Shape::Plane, Shape::Capsule) => plane::capsule(a, b).into(),
        (Shape::Sphere, Shape::Sphere) => vec![round::spheres(a, b)],
        (Shape::Sphere, Shape::Capsule) => vec![round::sphere_capsule(a, b)],
        (Shape::Capsule, Shape::Capsule) => round::capsules(a, b).into(),
        _ => return None,
    })
}

/// Holds only if two solids that have no collider are more than `margin` apart.
pub fn are_apart<T: Real>(_a: &Solid<T>, _b: &Solid<T>, _margin: Expr<T>) -> Expr<bool> {
    false.into()
}
