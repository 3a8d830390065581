//! Singular values, eigenvalues and their vectors, with derivatives that are refused at ties.

use std::array;

use super::{
    Square, is_tie,
    jacobi::{self, Factors},
    planes, symmetric_part,
};
use crate::{Aggregate, Expr, Matrix, Real, Vector, custom_rule, refuse_derivative_unless};

const TIED_SINGULAR_VALUE: &str = "a repeated singular value and its vectors have no derivative; \
    `polar` and `map_singular_values` have one there, and `stop_gradient` asks for none";
const TIED_EIGENVALUE: &str = "a repeated eigenvalue and its vector have no derivative; \
    `map_eigenvalues` has one there, and `stop_gradient` asks for none";

/// A matrix as `u * Matrix::from_diagonal(values) * v.transpose()`, from [`svd`].
#[derive(Clone, Copy, Debug)]
pub struct Svd<T, const N: usize> {
    /// A rotation, whose columns are the left singular vectors.
    pub u: Matrix<T, N, N>,
    /// In descending order of magnitude. The last is negative if the matrix is inverted.
    pub values: Vector<T, N>,
    /// A rotation, whose columns are the right singular vectors.
    pub v: Matrix<T, N, N>,
}

/// The singular value decomposition of a 2×2 or 3×3 matrix, of any scale, rank and orientation.
///
/// Where two values are equal in magnitude (to half the digits of the largest), they and their
/// vectors have no derivative, and asking for one is an error. A body at rest is such a case:
/// write its material with [`polar`](super::polar) or
/// [`map_singular_values`](super::map_singular_values).
///
/// ```
/// # use costate::{physics::svd, prelude::*};
/// fn greatest_stretch(deformation: Mat3) -> Expr<f32> {
///     svd(deformation).values[0]
/// }
/// ```
#[track_caller]
pub fn svd<T: Real, const N: usize>(matrix: Matrix<T, N, N>) -> Svd<T, N> {
    let kind = Spectrum::Singular;
    let (u, values, v) = kind.refusing_ties(kind.factors(matrix), TIED_SINGULAR_VALUE);
    Svd { u, values, v }
}

/// A matrix as `vectors * Matrix::from_diagonal(values) * vectors.transpose()`, from
/// [`symmetric_eigen`].
#[derive(Clone, Copy, Debug)]
pub struct SymmetricEigen<T, const N: usize> {
    /// The eigenvalues, in descending order.
    pub values: Vector<T, N>,
    /// A rotation, whose columns are the eigenvectors.
    pub vectors: Matrix<T, N, N>,
}

/// The eigendecomposition of the symmetric part of a 2×2 or 3×3 matrix, of any scale and rank.
///
/// Where two values are equal (to half the digits of the largest), they and their vectors have no
/// derivative, and asking for one is an error: use [`map_eigenvalues`](super::map_eigenvalues).
///
/// ```
/// # use costate::{physics::symmetric_eigen, prelude::*};
/// fn direction_of_greatest_tension(stress: Mat3) -> Vec3 {
///     symmetric_eigen(stress).vectors.column(0)
/// }
/// ```
#[track_caller]
pub fn symmetric_eigen<T: Real, const N: usize>(matrix: Matrix<T, N, N>) -> SymmetricEigen<T, N> {
    let kind = Spectrum::Eigen;
    let (vectors, values, _) =
        kind.refusing_ties(kind.factors(symmetric_part(matrix)), TIED_EIGENVALUE);
    SymmetricEigen { values, vectors }
}

/// Which values are meant. The eigenproblem is the singular one with no antisymmetric changes.
#[derive(Clone, Copy, PartialEq)]
pub enum Spectrum {
    Eigen,
    Singular,
}

impl Spectrum {
    /// The derivatives of these factors mean nothing at a tie, unless a sum makes up for that.
    /// Second derivatives are refused there.
    #[track_caller]
    pub fn factors<T: Real, const N: usize>(self, matrix: Square<T, N>) -> Factors<T, N> {
        let value = if self == Self::Eigen { jacobi::eigen } else { jacobi::singular };
        custom_rule(matrix, value, |_, factors @ (_, values, _), change| {
            let (u, _, v) = self.refusing_ties(factors, self.second_order_tie());
            let change = u.transpose() * change * v;
            let (mut u_spin, mut v_spin) = (Square::<T, N>::zero(), Square::<T, N>::zero());
            for (p, q) in planes::<N>() {
                let (even, odd) = self.split(change, (p, q));
                let together = even * (1.0 / (values[q] - values[p]));
                let apart = odd.map_or(Expr::zero(), |odd| odd * (1.0 / (values[p] + values[q])));
                (u_spin[(p, q)], u_spin[(q, p)]) = (together + apart, -(together + apart));
                (v_spin[(p, q)], v_spin[(q, p)]) = (together - apart, -(together - apart));
            }
            (u * u_spin, change.diagonal(), v * v_spin)
        })
    }

    /// The symmetric part of an entry of a change, and the antisymmetric part if it can have one.
    pub fn split<T: Real, const N: usize>(
        self,
        change: Square<T, N>,
        (p, q): (usize, usize),
    ) -> (Expr<T>, Option<Expr<T>>) {
        let (upper, lower) = (change[(p, q)], change[(q, p)]);
        match self {
            Self::Eigen => (upper, None),
            Self::Singular => (0.5 * (upper + lower), Some(0.5 * (upper - lower))),
        }
    }

    /// The same factors. Each value and vector refuses on its own, so one that is not tied, or not
    /// used, stands in nobody's way.
    #[track_caller]
    pub fn refusing_ties<T: Real, const N: usize>(
        self,
        (u, values, v): Factors<T, N>,
        reason: &'static str,
    ) -> Factors<T, N> {
        let keys = if self == Self::Eigen { values } else { values.map(Expr::abs) };
        let mut tied = [Expr::from(false); N];
        for (p, q) in planes::<N>() {
            let tie = is_tie(keys[p] - keys[q], largest(values));
            (tied[p], tied[q]) = (tied[p] | tie, tied[q] | tie);
        }
        let columns = |vectors: Square<T, N>| {
            Matrix::from_columns(array::from_fn(|k| refusing(vectors.column(k), tied[k], reason)))
        };
        (columns(u), Vector::from_fn(|k| refusing(values[k], tied[k], reason)), columns(v))
    }

    pub fn second_order_tie(self) -> &'static str {
        match self {
            Self::Eigen => {
                "a second derivative through eigenvalues needs them well apart; at a tie, write \
                 the first derivative with `map_eigenvalues`, and differentiate that once"
            }
            Self::Singular => {
                "a second derivative through singular values needs them well apart; at a tie, use \
                 `polar`, or write the first derivative with `map_singular_values`, and \
                 differentiate that once"
            }
        }
    }
}

/// The greatest magnitude among sorted values.
pub fn largest<T: Real, const N: usize>(values: Vector<T, N>) -> Expr<T> {
    values[0].abs().max(values[N - 1].abs())
}

/// The same value, whose derivative is an error where `condition` holds.
#[track_caller]
pub fn refusing<A: Aggregate>(value: A, condition: Expr<bool>, reason: &'static str) -> A {
    custom_rule(
        value,
        |value| value,
        |_, _, change| {
            refuse_derivative_unless(!condition, reason);
            change
        },
    )
}
