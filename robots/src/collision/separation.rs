//! Shows that two convex solids are apart, by the algorithm of Gilbert, Johnson and Keerthi.
//!
//! It looks for the point of their Minkowski difference that is nearest to the origin. Only a plane that
//! separates them counts as proof, so rounding or a slow search can never hide a contact.

use costate::prelude::*;

use super::solid::{Solid, greatest};
use crate::{
    model::Shape,
    spatial::{Matrix3, Vector3},
};

const MOST_STEPS: usize = 48;

/// Holds only if two solids, of which neither is a plane, are more than `margin` apart.
pub fn are_apart<T: Real>(a: &Solid<T>, b: &Solid<T>, margin: Expr<T>) -> Expr<bool> {
    // The search is quicker on a point or a segment than on the round solid about it.
    let mut margin = margin;
    let [a, b] = [*a, *b].map(|mut solid| {
        if matches!(solid.shape, Shape::Sphere | Shape::Capsule) {
            margin += std::mem::replace(&mut solid.size[0], Expr::zero());
        }
        solid
    });
    let between = b.pose.position - a.pose.position;
    let nearest = var::<Vector3<T>>(between);
    let triangle = var::<Matrix3<T>>(Matrix::from_columns([between; 3]));
    let is_proven = var::<bool>(false);
    repeat(MOST_STEPS, |_| {
        let direction = nearest.get();
        let new = between + b.support(-direction) - a.support(direction);
        is_proven.set(new.dot(direction).gt(margin * direction.norm()));
        when(is_proven.get(), break_loop);

        // The next nearest point lies on a triangle of the new point and two of the old ones.
        let candidate = |k: usize| {
            let [second, third] = [k, (k + 1) % 3].map(|k| triangle.get().column(k));
            let point = nearest_on_triangle(new, second, third);
            (-point.norm_squared(), Matrix::from_columns([new, second, third, point]))
        };
        let (_, best) = greatest::<T, Matrix<T, 3, 4>>((0..3).map(candidate));
        triangle.set(Matrix::from_fn(|row, column| best[(row, column)]));
        nearest.set(best.column(3));
    });
    is_proven.get()
}

/// The point of a triangle nearest to the origin, unless that is on the side opposite to `apex`.
fn nearest_on_triangle<T: Real>(
    apex: Vector3<T>,
    second: Vector3<T>,
    third: Vector3<T>,
) -> Vector3<T> {
    let (u, v) = (second - apex, third - apex);
    let quotient = |above: Expr<T>, below: Expr<T>| above / below.max(T::min_positive_value());
    let on_side = |side: Vector3<T>| {
        apex + side * quotient(-apex.dot(side), side.norm_squared()).clamp(0.0, 1.0)
    };
    let normal = u.cross(v);
    let [s, t] =
        [v.cross(apex), apex.cross(u)].map(|it| quotient(it.dot(normal), normal.norm_squared()));
    let is_within = s.gt(0.0) & t.gt(0.0) & (s + t).lt(1.0);
    let points = [on_side(u), on_side(v), select(is_within, apex + u * s + v * t, apex)];
    greatest::<T, Vector3<T>>(points.map(|point| (-point.norm_squared(), point))).1
}
