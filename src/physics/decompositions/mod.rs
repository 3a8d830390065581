//! Decompositions of small matrices: Cholesky and LU of any size; polar, singular value and
//! eigenvalue of 2×2 and 3×3.

mod elimination;
mod factors;
mod jacobi;
mod maps;
mod rotation;

pub use elimination::{Cholesky, Lu, cholesky, lu};
pub use factors::{Svd, SymmetricEigen, svd, symmetric_eigen};
pub use maps::{map_eigenvalues, map_singular_values};
pub use rotation::{Polar, polar};

use crate::{Expr, Matrix, Real};

type Square<T, const N: usize> = Matrix<T, N, N>;

/// Each pair of axes, the lesser first.
fn planes<const N: usize>() -> impl Iterator<Item = (usize, usize)> {
    const { assert!(N == 2 || N == 3, "decompositions are of 2×2 and 3×3 matrices") };
    (0..N).flat_map(|p| (p + 1..N).map(move |q| (p, q)))
}

fn epsilon<T: Real>() -> f64 {
    T::epsilon().as_f64()
}

/// Whether dividing by `gap`, which has the rounding errors of a matrix of this `size`, would lose
/// half the digits. A NaN is no tie: it is reported as what it is.
fn is_tie<T: Real>(gap: Expr<T>, size: Expr<T>) -> Expr<bool> {
    gap.abs().le(epsilon::<T>().sqrt() * size)
}

fn largest_entry<T: Real, const N: usize>(matrix: Square<T, N>) -> Expr<T> {
    let entries = (0..N).flat_map(|row| matrix.row(row).entries());
    entries.fold(Expr::zero(), |largest, entry| largest.max(entry.abs()))
}

fn symmetric_part<T: Real, const N: usize>(matrix: Square<T, N>) -> Square<T, N> {
    mirror_upper(Matrix::from_fn(|p, q| {
        if p < q { 0.5 * matrix[(p, q)] + 0.5 * matrix[(q, p)] } else { matrix[(p, q)] }
    }))
}

/// The symmetric matrix with this upper triangle. What gave the lower one becomes dead code.
fn mirror_upper<T: Real, const N: usize>(matrix: Square<T, N>) -> Square<T, N> {
    Matrix::from_fn(|row, column| matrix[(row.min(column), row.max(column))])
}
