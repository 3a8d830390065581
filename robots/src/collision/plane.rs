//! Geoms against a plane.

use costate::prelude::*;

use super::{
    solid::{Solid, side},
    touch::{Touch, frame},
};
use crate::spatial::Vector3;

/// Whether an axis counts as upright, given its cross product with the normal.
fn is_upright<T: Real>(across: Vector3<T>) -> Expr<bool> {
    let least_sine = f64::max(2e-6, 1e3 * T::epsilon().as_f64());
    across.norm_squared().lt(least_sine.powi(2))
}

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
    let across = |direction| plane.axis().cross(direction);
    let or = |first: Vector3<T>, second| select::<Vector3<T>>(is_upright(first), second, first);
    let upright = or(across(Vector::unit(0)), across(Vector::unit(1)));
    let frame = frame(plane.axis(), or(across(capsule.axis()), upright));
    let end = capsule.axis() * capsule.size[1];
    [end, -end].map(|end| Touch { frame, ..ball(plane, capsule, end, capsule.size[0]) })
}

pub fn ellipsoid<T: Real>(plane: &Solid<T>, ellipsoid: &Solid<T>) -> Touch<T> {
    point(plane, ellipsoid, ellipsoid.support(-plane.axis()))
}

/// The lowest point of each rim, and two more that make an equilateral triangle on the lower rim.
pub fn cylinder<T: Real>(plane: &Solid<T>, cylinder: &Solid<T>) -> [Touch<T>; 4] {
    let (normal, axis) = (plane.axis(), cylinder.axis());
    let down = axis * -side(normal.dot(axis));
    let across = normal.cross(axis);
    let outwards: Vector3<T> =
        select(is_upright(across), cylinder.pose.rotation.column(0), across.cross(axis));
    let radial = outwards * (cylinder.size[0] / outwards.norm_squared().sqrt());
    let (cap, sideways) = (down * cylinder.size[1], radial.cross(axis) * 0.75_f64.sqrt());
    let opposite = cap - radial * 0.5;
    [cap + radial, radial - cap, opposite + sideways, opposite - sideways]
        .map(|offset| point(plane, cylinder, offset))
}

/// The lower end of each of the four diagonals.
pub fn cuboid<T: Real>(plane: &Solid<T>, cuboid: &Solid<T>) -> [Touch<T>; 4] {
    let [x, y, z] = [0, 1, 2].map(|k| cuboid.pose.rotation.column(k) * cuboid.size[k]);
    [z + x + y, z + x - y, z - x + y, z - x - y]
        .map(|corner| point(plane, cuboid, corner * -side(plane.axis().dot(corner))))
}

/// The lowest vertex, and up to three more of the face at it that looks down the most.
pub fn mesh<T: Real>(plane: &Solid<T>, mesh: &Solid<T>) -> [Touch<T>; 4] {
    let down = mesh.pose.rotation.transpose() * -plane.axis();
    (mesh.hulls.patch(mesh.mesh, down))
        .map(|(vertex, exists)| point(plane, mesh, mesh.pose.rotation * vertex).only_if(exists))
}
