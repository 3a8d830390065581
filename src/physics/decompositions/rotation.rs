//! The polar decomposition, whose rotation has derivatives of every order at repeated values.

use super::{
    Square, is_tie,
    jacobi::{self, Rotation},
    largest_entry, mirror_upper, planes,
};
use crate::{Expr, Matrix, Real, custom_rule, refuse_derivative_unless, stop_gradient};

const NO_NEAREST_ROTATION: &str = "the rotation of `polar` jumps here, as the two least singular \
    values sum to zero: the matrix is crushed to a line or a point, or is a mirror image that two \
    rotations fit equally well";

/// A matrix as `rotation * stretch`, from [`polar`].
#[derive(Clone, Copy, Debug)]
pub struct Polar<T, const N: usize> {
    /// The rotation nearest to the matrix. It is never a reflection.
    pub rotation: Matrix<T, N, N>,
    /// Symmetric, with one negative eigenvalue if the matrix is inverted.
    pub stretch: Matrix<T, N, N>,
}

/// The polar decomposition of a 2×2 or 3×3 matrix, of any scale, rank and orientation.
///
/// Derivatives of every order are true, at the identity and at other repeated singular values too.
/// They are refused only where no one rotation is nearest: where the two least of the signed
/// singular values of [`svd`](super::svd) sum to zero.
///
/// ```
/// # use costate::{physics::polar, prelude::*};
/// /// The first Piola-Kirchhoff stress of a corotated material.
/// fn stress(deformation: Mat3, mu: f64) -> Mat3 {
///     2.0 * mu * (deformation - polar(deformation).rotation)
/// }
/// ```
#[track_caller]
pub fn polar<T: Real, const N: usize>(matrix: Matrix<T, N, N>) -> Polar<T, N> {
    let (nearest, jumps) = nearest_rotation(stop_gradient(matrix));
    let rotation = custom_rule(
        matrix,
        |_| nearest,
        |matrix, rotation, change| {
            refuse_derivative_unless(!jumps, NO_NEAREST_ROTATION);
            let inverse = rotation.transpose();
            rotation * spin(mirror_upper(inverse * matrix), inverse * change)
        },
    );
    Polar { rotation, stretch: mirror_upper(rotation.transpose() * matrix) }
}

/// Also says whether another rotation is as near.
fn nearest_rotation<T: Real, const N: usize>(matrix: Square<T, N>) -> (Square<T, N>, Expr<bool>) {
    if N == 2 {
        let (m, _) = jacobi::normalise(matrix);
        let (x, y) = (m[(0, 0)] + m[(1, 1)], m[(1, 0)] - m[(0, 1)]);
        let rotation = Rotation::towards((0, 1), x, y).of_columns(Matrix::identity());
        (rotation, is_tie(x.abs() + y.abs(), largest_entry(m)))
    } else {
        let (u, values, v) = jacobi::singular(matrix);
        (u * v.transpose(), is_tie(values[N - 2] + values[N - 1], values[0]))
    }
}

/// The antisymmetric `Ω` with `Ω stretch + stretch Ω = change - changeᵀ`. It has one unknown for
/// each plane, and needs no singular vectors, so it can be differentiated where they cannot.
fn spin<T: Real, const N: usize>(stretch: Square<T, N>, change: Square<T, N>) -> Square<T, N> {
    let generator = |(p, q)| {
        let mut generator = Square::<T, N>::zero();
        (generator[(p, q)], generator[(q, p)]) = (1.into(), (-1).into());
        generator
    };
    let equation = |(p, q)| {
        let response = |plane| (generator(plane) * stretch + stretch * generator(plane))[(p, q)];
        planes::<N>().map(response).chain([change[(p, q)] - change[(q, p)]]).collect()
    };
    let rates = solve_positive_definite(planes::<N>().map(equation).collect());
    planes::<N>().zip(rates).map(|(plane, rate)| generator(plane) * rate).sum()
}

/// Gaussian elimination, which needs no pivoting here. Each row ends with its right-hand side.
fn solve_positive_definite<T: Real>(mut rows: Vec<Vec<Expr<T>>>) -> Vec<Expr<T>> {
    let Some(mut pivot_row) = rows.pop() else { return Vec::new() };
    let last = rows.len();
    let reciprocal = 1.0 / pivot_row.remove(last);
    for row in &mut rows {
        let factor = row.remove(last) * reciprocal;
        row.iter_mut().zip(&pivot_row).for_each(|(entry, &pivot)| *entry -= factor * pivot);
    }
    let mut solution = solve_positive_definite(rows);
    let known: Expr<T> = solution.iter().zip(&pivot_row).map(|(&x, &entry)| x * entry).sum();
    solution.push((pivot_row[last] - known) * reciprocal);
    solution
}
