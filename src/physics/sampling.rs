//! Reads a field between its elements, as a texture.

use std::{
    iter::Sum,
    ops::{Mul, Range},
};

use crate::{Element, Expr, Field, Real, Vector, assert, select};

/// What [`sample`] finds past the ends of an axis.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Edge {
    /// The value at the nearest end.
    Clamp,
    /// The field again: the first element follows the last.
    Wrap,
    /// The field in a mirror that stands half a cell past the end.
    Mirror,
    /// Elements of zero, so the value fades over one cell.
    Zero,
    /// Nothing: the launch fails.
    Refuse,
}

impl<const D: usize> From<Edge> for [Edge; D] {
    fn from(edge: Edge) -> Self {
        [edge; D]
    }
}

/// Interpolates a field of `D` axes linearly along each: bilinearly in 2D, trilinearly in 3D.
///
/// `position` is in the field's own coordinates, so at whole numbers the result is `field.at(..)`,
/// whatever the field's offset. `edges` is one [`Edge`], or an array with one for each axis.
/// Derivatives reach the field and the position. At a whole number the slope is that of the cell
/// above it, except at the last element of an axis that is clamped or refused.
///
/// ```
/// # use costate::{physics::{Edge, sample}, prelude::*};
/// /// Semi-Lagrangian advection, with the velocity in cells a step.
/// fn advect(from: Field<f32>, velocity: Field<Vec2>, to: Field<f32>) {
///     parallel_over(to, |cell| {
///         let origin = cell.coordinates().cast() - velocity.at(cell);
///         to.set(cell, sample(from, origin, Edge::Clamp));
///     });
/// }
/// ```
#[track_caller]
pub fn sample<T: Real, E, const D: usize>(
    field: Field<E>,
    position: Vector<T, D>,
    edges: impl Into<[Edge; D]>,
) -> E::Value
where
    E: Element<Value: Mul<Expr<T>, Output = E::Value> + Sum>,
{
    // Plain loops, since a closure would report errors at its own line and not at the caller's.
    let (mut axes, mut terms) = (Vec::new(), Vec::new());
    for (axis, edge) in edges.into().into_iter().enumerate() {
        axes.push(edge.taps(position[axis], field.range(axis)));
    }
    for corner in 0..1usize << D {
        let tap = |axis: usize| axes[axis][corner >> (D - 1 - axis) & 1];
        let weight = Vector::<T, D>::from_fn(|axis| tap(axis).1).product();
        terms.push(field.at(Vector::<i32, D>::from_fn(|axis| tap(axis).0)) * weight);
    }
    terms.into_iter().sum()
}

impl Edge {
    /// The two indices that `x` lies between, each with its weight. A NaN reaches the weights.
    #[track_caller]
    fn taps<T: Real>(self, x: Expr<T>, range: Range<Expr<i32>>) -> [(Expr<i32>, Expr<T>); 2] {
        let (first, last, len) = (range.start, range.end - 1, range.end - range.start);
        let (low, high) = (first.cast::<T>(), last.cast::<T>());
        let limited = |low: Expr<T>, high: Expr<T>| {
            select::<T>(x.lt(low), low, select::<T>(x.gt(high), high, x))
        };
        match self {
            Self::Clamp | Self::Refuse => {
                if self == Self::Refuse {
                    let message = "a field is sampled at {}, outside {} to {}";
                    assert(x.ge(low) & x.le(high), message, (x, first, last));
                }
                let x = limited(low, high);
                let below = x.floor().cast::<i32>().min(last - 1).max(first);
                let part = x - below.cast::<T>();
                [(below, 1.0 - part), ((below + 1).min(last), part)]
            }
            Self::Zero => {
                let x = limited(low - 2.0, high + 2.0);
                let (below, part) = (x.floor().cast::<i32>(), x - x.floor());
                [(below, 1.0 - part), (below + 1, part)].map(|(index, weight)| {
                    let inside = index.ge(first) & index.le(last);
                    (index.clamp(first, last), weight * inside.cast::<T>())
                })
            }
            Self::Wrap | Self::Mirror => {
                assert(!x.abs().ge(1 << 30), "a field is sampled at {}, past 2^30", x);
                let period = if self == Self::Wrap { len } else { 2 * len };
                let below = (x.floor().cast::<i32>() - first).rem_euclid(period);
                let (above, part) =
                    (select::<i32>(below.eq(period - 1), 0, below + 1), x - x.floor());
                // An index that is wrapped is never past the mirror.
                let folded = |index: Expr<i32>| first + index.min(2 * len - 1 - index);
                [(folded(below), 1.0 - part), (folded(above), part)]
            }
        }
    }
}
