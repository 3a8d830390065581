//! The nearest points of two line segments.

use costate::prelude::*;

use crate::spatial::Vector3;

pub struct Segments<T> {
    /// From the middle of the first to that of the second.
    pub between: Vector3<T>,
    /// Unit vectors.
    pub directions: [Vector3<T>; 2],
    /// Half the length of each.
    pub halves: [Expr<T>; 2],
}

impl<T: Real> Segments<T> {
    /// The common normal, times the sine of their angle.
    pub fn across(&self) -> Vector3<T> {
        self.directions[0].cross(self.directions[1])
    }

    /// Where along the second the line of the first is nearest. It is arbitrary if they are parallel.
    pub fn crossing(&self, are_parallel: Expr<bool>) -> Expr<T> {
        // One less the square of the cosine would have no digits left in `f32`.
        let sine_squared = select::<T>(are_parallel, 1.0, self.across().norm_squared());
        let along = self.between.cross(self.directions[0]).dot(self.across()) / sine_squared;
        along.clamp(-self.halves[1], self.halves[1])
    }

    /// Projects a place on the second onto the first, and back if it falls beyond an end. Gives both
    /// points from their segments' middles. From the crossing, these are the nearest points.
    pub fn nearest_from(&self, along_second: Expr<T>) -> [Vector3<T>; 2] {
        let Self { between, directions: [first, second], halves: [half, other_half] } = *self;
        let cosine = first.dot(second);
        let projected = between.dot(first) + cosine * along_second;
        let along_first = projected.clamp(-half, half);
        let back = (cosine * along_first - between.dot(second)).clamp(-other_half, other_half);
        [first * along_first, second * select::<T>(projected.abs().gt(half), back, along_second)]
    }
}
