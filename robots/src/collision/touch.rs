//! A candidate contact, and its frame.

use costate::prelude::*;

use crate::spatial::{Matrix3, Vector3};

/// A candidate contact.
#[derive(Clone, Copy, Debug)]
pub struct Touch<T> {
    /// Negative where the geoms overlap.
    pub distance: Expr<T>,
    pub point: Vector3<T>,
    /// The rows are the normal and two tangents. The tangents orient a pyramidal friction cone.
    pub frame: Matrix3<T>,
    pub exists: Expr<bool>,
}

impl<T: Real> Touch<T> {
    /// The first tangent leans towards the world's y axis, or towards z if the normal is within 60° of y.
    pub fn new(point: Vector3<T>, normal: Vector3<T>, distance: Expr<T>) -> Self {
        let towards = select(normal.y().abs().lt(0.5), Vector3::unit(1), Vector3::unit(2));
        Self { distance, point, frame: frame(normal, normal.cross(towards)), exists: true.into() }
    }

    /// The contact whose point on the second geom is `surface`.
    pub fn on_second(surface: Vector3<T>, normal: Vector3<T>, distance: Expr<T>) -> Self {
        Self::new(surface - normal * (0.5 * distance), normal, distance)
    }

    pub fn only_if(self, condition: Expr<bool>) -> Self {
        Self { exists: self.exists & condition, ..self }
    }
}

/// The frame whose second tangent is along `across`, which is perpendicular to the normal and not zero.
pub fn frame<T: Real>(normal: Vector3<T>, across: Vector3<T>) -> Matrix3<T> {
    let across = across * (1.0 / across.norm_squared().sqrt());
    Matrix::from_columns([normal, across.cross(normal), across]).transpose()
}
