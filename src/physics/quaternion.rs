//! Rotations in three dimensions.

use std::ops::Mul;

use crate::{Expr, Matrix, Real, Vector, select, vector};

/// Below this square of an angle, a series stands in for a quotient that would be 0 / 0.
const SMALL: f64 = 0.01;

/// A rotation, as a quaternion of unit length. Every function has true derivatives at the identity.
///
/// A field holds one as a `Vector<T, 4>` in the order `w, x, y, z`: see `to_vector` and `From`.
///
/// ```
/// # use costate::{physics::Quaternion, prelude::*};
/// fn turn(attitude: Field<Vector<f32, 4>>, spin: Field<Vec3>, dt: f64) {
///     parallel_over(attitude, |body| {
///         let step = Quaternion::from_rotation_vector(dt * spin.at(body));
///         attitude.set(body, (step * attitude.at(body).into()).normalized().to_vector());
///     });
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Quaternion<T> {
    /// The real part: the cosine of half the angle.
    pub w: Expr<T>,
    /// The imaginary part: the axis times the sine of half the angle.
    pub xyz: Vector<T, 3>,
}

impl<T: Real> Quaternion<T> {
    /// No rotation.
    pub fn identity() -> Self {
        Self { w: 1.0.into(), xyz: Vector::zero() }
    }

    /// The rotation about `turn` by its length in radians: the exponential map.
    #[track_caller]
    pub fn from_rotation_vector(turn: Vector<T, 3>) -> Self {
        let square = 0.25 * turn.norm_squared();
        let small = square.lt(SMALL);
        let half = select::<T>(small, 1.0, square).sqrt();
        // Each term of the cosine's series, or of the sine's over its angle, from the one before.
        let series = |odd: usize| {
            (1..=6).rev().fold(Expr::<T>::from(1.0), |rest, k| {
                1.0 - rest * square * (1.0 / ((2 * k + odd - 1) * (2 * k + odd)) as f64)
            })
        };
        let sinc = select::<T>(small, series(1), half.sin() / half);
        Self { w: select::<T>(small, series(0), half.cos()), xyz: 0.5 * sinc * turn }
    }

    /// The axis times the angle, which is at most π: the logarithm.
    #[track_caller]
    pub fn rotation_vector(self) -> Vector<T, 3> {
        let (cosine, square) = (self.w.abs(), self.xyz.norm_squared());
        let small = square.lt(SMALL * cosine.squared());
        let (sine, secant) =
            (select::<T>(small, 1.0, square).sqrt(), 1.0 / select::<T>(small, cosine, 1.0));
        let series = (0..9).rev().fold(Expr::<T>::zero(), |rest, k| {
            1.0 / f64::from(2 * k + 1) - rest * square * secant.squared()
        });
        let ratio = select::<T>(small, series * secant, sine.atan2(cosine) / sine);
        select::<T>(self.w.lt(0.0), -2.0, 2.0) * ratio * self.xyz
    }

    /// The quaternion of a rotation matrix, of either sign.
    #[track_caller]
    pub fn from_matrix(m: Matrix<T, 3, 3>) -> Self {
        // This is four times the quaternion's outer product with itself. Its row with the largest
        // diagonal entry is far from zero.
        let products = Matrix::<T, 4, 4>::from_fn(|row, column| match (row, column) {
            (0, 0) => 1.0 + m.trace(),
            (0, k) | (k, 0) => m[((k + 1) % 3, k % 3)] - m[(k % 3, (k + 1) % 3)],
            (k, l) if k == l => 1.0 + 2.0 * m[(k - 1, k - 1)] - m.trace(),
            (k, l) => m[(k - 1, l - 1)] + m[(l - 1, k - 1)],
        });
        let (mut best, mut largest) = (products.row(0), products[(0, 0)]);
        for k in 1..4 {
            best = select(products[(k, k)].gt(largest), products.row(k), best);
            largest = largest.max(products[(k, k)]);
        }
        best.normalized().into()
    }

    /// The rotation matrix.
    #[track_caller]
    pub fn matrix(self) -> Matrix<T, 3, 3> {
        Matrix::from_columns([0, 1, 2].map(|axis| self.rotate(Vector::unit(axis))))
    }

    /// The rotated vector.
    #[track_caller]
    pub fn rotate(self, vector: Vector<T, 3>) -> Vector<T, 3> {
        let twice = 2.0 * self.xyz.cross(vector);
        vector + self.w * twice + self.xyz.cross(twice)
    }

    /// The opposite rotation: the conjugate.
    #[track_caller]
    pub fn inverse(self) -> Self {
        Self { w: self.w, xyz: -self.xyz }
    }

    /// Scaled to unit length, which rounding loses over many products.
    #[track_caller]
    pub fn normalized(self) -> Self {
        self.to_vector().normalized().into()
    }

    /// The rotation that lies `part` of the shorter way to `other`.
    #[track_caller]
    pub fn slerp(self, other: Self, part: impl Into<Expr<T>>) -> Self {
        self * Self::from_rotation_vector((self.inverse() * other).rotation_vector() * part)
    }

    /// `w, x, y, z`, as a field holds them.
    pub fn to_vector(self) -> Vector<T, 4> {
        vector([self.w, self.xyz.x(), self.xyz.y(), self.xyz.z()])
    }
}

impl<T: Real> From<Vector<T, 4>> for Quaternion<T> {
    fn from(entries: Vector<T, 4>) -> Self {
        let [w, xyz @ ..] = entries.entries();
        Self { w, xyz: vector(xyz) }
    }
}

/// `a * b` rotates by `b`, and then by `a`.
impl<T: Real> Mul for Quaternion<T> {
    type Output = Self;

    #[track_caller]
    fn mul(self, other: Self) -> Self {
        Self {
            w: self.w * other.w - self.xyz.dot(other.xyz),
            xyz: self.w * other.xyz + other.w * self.xyz + self.xyz.cross(other.xyz),
        }
    }
}
