//! Geoms as the colliders see them.

use std::ops::Range;

use costate::prelude::*;

use super::hull::Hulls;
use crate::{
    Model,
    model::Shape,
    spatial::{Pose, Vector3, scaled},
};

/// A geom at its place in the world.
#[derive(Clone, Copy)]
pub struct Solid<'a, T: Real> {
    pub shape: Shape,
    pub pose: Pose<T>,
    pub size: Vector3<T>,
    /// The number of its mesh. One loop serves all meshes, so that in `shape` is not read.
    pub mesh: Expr<i32>,
    pub hulls: &'a Hulls<T>,
}

impl<T: Real> Solid<'_, T> {
    /// The normal of a plane, or the axis of a capsule or a cylinder.
    pub fn axis(&self) -> Vector3<T> {
        self.pose.rotation.column(2)
    }

    /// The point that lies furthest in a direction, from the geom's origin. Both are along the world's axes.
    pub fn support(&self, direction: Vector3<T>) -> Vector3<T> {
        let (local, size) = (self.pose.rotation.transpose() * direction, self.size);
        let unit = |along: Vector3<T>| {
            let square = along.norm_squared();
            along * (1.0 / select::<T>(square.gt(0.0), square, 1.0).sqrt())
        };
        let end = Vector::unit(2) * (size[1] * side(local.z()));
        let furthest = match self.shape {
            Shape::Plane => unreachable!("planes have a collider for every shape"),
            Shape::Sphere => return unit(direction) * size[0],
            Shape::Capsule => return self.pose.rotation * end + unit(direction) * size[0],
            Shape::Ellipsoid => scaled(unit(scaled(local, size)), size),
            Shape::Cylinder => end + unit(vector([local.x(), local.y(), Expr::zero()])) * size[0],
            Shape::Box => scaled(local.map(side), size),
            Shape::Mesh(_) => self.hulls.support(self.mesh, local),
        };
        self.pose.rotation * furthest
    }
}

/// 1 for a positive value, and -1 for any other.
pub fn side<T: Real>(value: Expr<T>) -> Expr<T> {
    select::<T>(value.gt(0.0), 1.0, -1.0)
}

/// The candidate with the greatest score, and that score. The first wins a tie.
pub fn greatest<T: Real, E: Element>(
    candidates: impl IntoIterator<Item = (Expr<T>, E::Value)>,
) -> (Expr<T>, E::Value) {
    let better = |(most, best): (Expr<T>, E::Value), (score, candidate): (Expr<T>, E::Value)| {
        let wins = score.gt(most);
        (select::<T>(wins, score, most), select::<E>(wins, candidate, best))
    };
    candidates.into_iter().reduce(better).expect("there is a candidate")
}

/// The radius of a sphere about a geom's origin that holds the geom.
pub fn bounding_radius<T: Real>(model: &Model, shape: Shape, size: Vector3<T>) -> Expr<T> {
    match shape {
        Shape::Plane => f64::INFINITY.into(),
        Shape::Sphere => size[0],
        Shape::Capsule => size[0] + size[1],
        Shape::Ellipsoid => size[0].max(size[1]).max(size[2]),
        Shape::Cylinder => size[0].hypot(size[1]),
        Shape::Box => size.norm(),
        Shape::Mesh(mesh) => {
            let radius = |&[x, y, z]: &[f64; 3]| x.hypot(y).hypot(z);
            model.meshes[mesh].vertices.iter().map(radius).fold(0.0, f64::max).into()
        }
    }
}

/// The columns of a geom's rotation that the colliders read.
pub fn used_axes(shape: Shape) -> Range<usize> {
    match shape {
        Shape::Sphere => 0..0,
        Shape::Plane | Shape::Capsule => 2..3,
        Shape::Ellipsoid | Shape::Cylinder | Shape::Box | Shape::Mesh(_) => 0..3,
    }
}
