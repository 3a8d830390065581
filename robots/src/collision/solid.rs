//! Geoms as the colliders see them.

use std::ops::Range;

use costate::{Owner, ndarray::Array2, prelude::*};

use crate::{
    Model,
    model::Shape,
    spatial::{Pose, Vector3},
};

/// A geom at its place in the world.
#[derive(Clone, Copy)]
pub struct Solid<'a, T: Real> {
    pub shape: Shape,
    pub pose: Pose<T>,
    pub size: Vector3<T>,
    pub hulls: &'a Hulls<T>,
}

impl<T: Real> Solid<'_, T> {
    /// The normal of a plane, or the axis of a capsule or a cylinder.
    pub fn axis(&self) -> Vector3<T> {
        self.pose.rotation.column(2)
    }
}

/// The convex hulls of a model's meshes.
#[derive(Debug, Default)]
pub struct Hulls<T: Real> {
    vertices: Vec<Field<Vector3<T>>>,
}

impl<T: Real> Hulls<T> {
    pub fn new(owner: &mut Owner, model: &Model) -> Result<Self> {
        let mut vertices = Vec::new();
        for mesh in &model.meshes {
            let count = mesh.vertices.len();
            let field = owner.adopt(owner.rt.field("hull_vertices", [count])?);
            let values = Array2::from_shape_fn((count, 3), |(at, k)| T::of(mesh.vertices[at][k]));
            owner.rt.write(field, &values)?;
            vertices.push(field);
        }
        Ok(Self { vertices })
    }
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
