//! Cholesky and LU factors of small matrices, and the solves that use them.
//!
//! Both come from Gaussian elimination, unrolled, on a matrix that is scaled by powers of two. A
//! solve is differentiated through its equation, as `dx = A⁻¹ (db − dA x)`, with the same factors.
//! The elimination itself is differentiated only for derivatives of that, so every order is right.

use super::{Square, epsilon, symmetric_part};
use crate::{Expr, Matrix, Real, Vector, assert, custom_rule, select, stop_gradient};

/// The factors of a square matrix, from [`lu`].
#[derive(Clone, Copy, Debug)]
pub struct Lu<T, const N: usize>(Elimination<T, N>);

/// Factorises a matrix of any size, with partial pivoting. Its rows and columns may have any scales.
///
/// ```
/// # use costate::{physics::lu, prelude::*};
/// /// One step of Newton's method.
/// fn improve(x: Vector<f32, 6>, residual: Vector<f32, 6>, slope: Matrix<f32, 6, 6>) -> Vector<f32, 6> {
///     x - lu(slope).solve(residual)
/// }
/// ```
#[track_caller]
pub fn lu<T: Real, const N: usize>(matrix: Matrix<T, N, N>) -> Lu<T, N> {
    let normalising =
        |entries: Vector<T, N>| stop_gradient(entries).map(Expr::abs).sum().normalising_factor();
    let row_scales = Vector::from_fn(|row| normalising(matrix.row(row)));
    let scaled = scale_rows(matrix, row_scales);
    let column_scales = Vector::from_fn(|column| normalising(scaled.column(column)));
    let mut factors = Elimination::begin(matrix, row_scales, column_scales);
    for k in 0..N {
        let size = |row: usize| stop_gradient(factors.triangles[(row, k)]).abs();
        let (mut pivot, mut largest) = (Expr::<i32>::from(k), size(k));
        for row in k + 1..N {
            pivot = select::<i32>(size(row).gt(largest), row, pivot);
            largest = largest.max(size(row));
        }
        factors.pivots[k] = pivot;
        exchange_rows(&mut factors.triangles, k, pivot);
        factors.eliminate_column(k, false);
    }
    Lu(factors)
}

impl<T: Real, const N: usize> Lu<T, N> {
    /// Whether the matrix is within rounding errors of a singular one, or is not finite.
    #[track_caller]
    pub fn is_singular(&self) -> Expr<bool> {
        !self.0.is_well_conditioned()
    }

    /// The `x` with `matrix * x = b`. The launch fails if the matrix [is singular](Self::is_singular).
    #[track_caller]
    pub fn solve(&self, b: Vector<T, N>) -> Vector<T, N> {
        self.solve_columns(Matrix::from_columns([b])).column(0)
    }

    /// Solves for each column of `b`. The identity gives the inverse.
    #[track_caller]
    pub fn solve_columns<const C: usize>(&self, b: Matrix<T, N, C>) -> Matrix<T, N, C> {
        let message = "`lu` cannot solve: the matrix is singular, to within its rounding errors, or \
                       is not finite; test `is_singular` first, or use `f64` if it is only \
                       ill-conditioned";
        assert(!self.is_singular(), message, ());
        self.0.solve(b)
    }
}

/// The factors of a symmetric, positive definite matrix, from [`cholesky`].
#[derive(Clone, Copy, Debug)]
pub struct Cholesky<T, const N: usize>(Elimination<T, N>);

/// Factorises the symmetric part of a matrix of any size, with less work than [`lu`]. Its rows and
/// columns may have any scales.
///
/// ```
/// # use costate::{physics::cholesky, prelude::*};
/// fn acceleration(mass: Matrix<f32, 7, 7>, torque: Vector<f32, 7>) -> Vector<f32, 7> {
///     cholesky(mass).solve(torque)
/// }
/// ```
#[track_caller]
pub fn cholesky<T: Real, const N: usize>(matrix: Matrix<T, N, N>) -> Cholesky<T, N> {
    let scales = stop_gradient(matrix.diagonal()).map(|a| a.abs().sqrt().normalising_factor());
    let mut factors = Elimination::begin(symmetric_part(matrix), scales, scales);
    for k in 0..N {
        factors.eliminate_column(k, true);
    }
    Cholesky(factors)
}

impl<T: Real, const N: usize> Cholesky<T, N> {
    /// Whether the matrix is finite, and positive definite by more than its rounding errors.
    #[track_caller]
    pub fn is_definite(&self) -> Expr<bool> {
        self.0.triangles.diagonal().map(|pivot| pivot.gt(0.0)).all() & self.0.is_well_conditioned()
    }

    /// The `x` with `matrix * x = b`. The launch fails unless the matrix
    /// [is definite](Self::is_definite).
    #[track_caller]
    pub fn solve(&self, b: Vector<T, N>) -> Vector<T, N> {
        self.solve_columns(Matrix::from_columns([b])).column(0)
    }

    /// Solves for each column of `b`. The identity gives the inverse.
    #[track_caller]
    pub fn solve_columns<const C: usize>(&self, b: Matrix<T, N, C>) -> Matrix<T, N, C> {
        self.require_definite();
        self.0.solve(b)
    }

    /// The lower triangular `L` with `L * L.transpose() = matrix`. The launch fails unless the matrix
    /// [is definite](Self::is_definite).
    #[track_caller]
    pub fn lower(&self) -> Matrix<T, N, N> {
        self.require_definite();
        let Elimination { triangles, row_scales, .. } = self.0;
        let roots = triangles.diagonal().map(Expr::sqrt);
        let scaled = Matrix::from_fn(|row, column| match row.cmp(&column) {
            std::cmp::Ordering::Less => Expr::zero(),
            std::cmp::Ordering::Equal => roots[column],
            std::cmp::Ordering::Greater => triangles[(row, column)] * roots[column],
        });
        scale_rows(scaled, row_scales.map(|scale| 1.0 / scale))
    }

    #[track_caller]
    fn require_definite(&self) {
        let message = "`cholesky` needs a positive definite matrix, and this one is indefinite, or \
                       singular to within its rounding errors, or not finite; test `is_definite` \
                       first, or use `lu` for an indefinite one";
        assert(self.is_definite(), message, ());
    }
}

/// `L U` is the matrix with its rows and columns scaled, and then its rows exchanged.
#[derive(Clone, Copy, Debug)]
struct Elimination<T, const N: usize> {
    matrix: Square<T, N>,
    row_scales: Vector<T, N>,
    column_scales: Vector<T, N>,
    /// Step `k` exchanges row `k` with this one.
    pivots: [Expr<i32>; N],
    /// `U` on and above the diagonal, and `L` below it. The diagonal of `L` is all ones.
    triangles: Square<T, N>,
    /// Of the diagonal of `U`.
    reciprocals: Vector<T, N>,
}

impl<T: Real, const N: usize> Elimination<T, N> {
    fn begin(matrix: Square<T, N>, row_scales: Vector<T, N>, column_scales: Vector<T, N>) -> Self {
        let triangles = Matrix::from_fn(|i, j| matrix[(i, j)] * row_scales[i] * column_scales[j]);
        let (pivots, reciprocals) = (std::array::from_fn(Expr::from), Vector::zero());
        Self { matrix, row_scales, column_scales, pivots, triangles, reciprocals }
    }

    /// What is left of a symmetric matrix stays symmetric, so only its upper triangle is updated.
    fn eliminate_column(&mut self, k: usize, is_symmetric: bool) {
        let m = &mut self.triangles;
        self.reciprocals[k] = 1.0 / m[(k, k)];
        for row in k + 1..N {
            let (entry, first) =
                if is_symmetric { (m[(k, row)], row) } else { (m[(row, k)], k + 1) };
            m[(row, k)] = entry * self.reciprocals[k];
            for column in first..N {
                m[(row, column)] = m[(row, column)] - m[(row, k)] * m[(k, column)];
            }
        }
    }

    #[track_caller]
    fn solve<const C: usize>(&self, b: Matrix<T, N, C>) -> Matrix<T, N, C> {
        let x = stop_gradient(self.substitute(b));
        custom_rule(
            (self.matrix, b),
            |_| x,
            |_, x, (d_matrix, d_b)| self.substitute(d_b - d_matrix * x),
        )
    }

    fn substitute<const C: usize>(&self, b: Matrix<T, N, C>) -> Matrix<T, N, C> {
        let mut b = scale_rows(b, self.row_scales);
        for (k, &pivot) in self.pivots.iter().enumerate() {
            exchange_rows(&mut b, k, pivot);
        }
        let columns = std::array::from_fn(|column| {
            let y = self.solve_lower(|row, _| b[(row, column)]);
            self.solve_upper(|row, _| y[row])
        });
        scale_rows(Matrix::from_columns(columns), self.column_scales)
    }

    /// Solves with `L`. `entry(row, known)` gives the right-hand side, from which `known` is then taken.
    fn solve_lower(&self, entry: impl Fn(usize, Expr<T>) -> Expr<T>) -> Vector<T, N> {
        let mut x = Vector::<T, N>::zero();
        for row in 0..N {
            let known = (0..row).map(|k| self.triangles[(row, k)] * x[k]).sum();
            x[row] = entry(row, known) - known;
        }
        x
    }

    /// As `solve_lower`, with `U`.
    fn solve_upper(&self, entry: impl Fn(usize, Expr<T>) -> Expr<T>) -> Vector<T, N> {
        let mut x = Vector::<T, N>::zero();
        for row in (0..N).rev() {
            let known = (row + 1..N).map(|k| self.triangles[(row, k)] * x[k]).sum();
            x[row] = (entry(row, known) - known) * self.reciprocals[row];
        }
        x
    }

    /// Whether the rounding errors of the factors change a solution by less than an eighth.
    ///
    /// The size of a pivot does not tell, since it depends on the units. So this takes a step of the
    /// power method on `|A⁻¹| |L| |U|`, whose spectral radius is the condition number in the best
    /// units. As in LINPACK's estimate, each sign on a right-hand side is chosen for growth.
    fn is_well_conditioned(&self) -> Expr<bool> {
        let against = |known: Expr<T>, size: Expr<T>| select::<T>(known.gt(0.0), -size, size);
        let sizes = self.triangles.map(Expr::abs);
        let upper_times = |x: Vector<T, N>| {
            Vector::<T, N>::from_fn(|row| (row..N).map(|k| sizes[(row, k)] * x[k].abs()).sum())
        };
        let first = upper_times(self.solve_upper(|_, known| against(known, 1.0.into())));
        let errors = Vector::<T, N>::from_fn(|row| {
            (0..row).fold(first[row], |sum, k| sum + sizes[(row, k)] * first[k])
        });
        let halfway = self.solve_lower(|row, known| against(known, errors[row]));
        let second = upper_times(self.solve_upper(|row, _| halfway[row]));
        // An infinity or a NaN in the factors reaches both sums, and fails the comparison.
        (second.sum() * (8.0 * epsilon::<T>())).lt(first.sum())
    }
}

fn scale_rows<T: Real, const R: usize, const C: usize>(
    matrix: Matrix<T, R, C>,
    scales: Vector<T, R>,
) -> Matrix<T, R, C> {
    Matrix::from_fn(|row, column| matrix[(row, column)] * scales[row])
}

/// Exchanges row `k` with row `other`, which is not above it.
fn exchange_rows<T: Real, const R: usize, const C: usize>(
    matrix: &mut Matrix<T, R, C>,
    k: usize,
    other: Expr<i32>,
) {
    let displaced = matrix.row(k);
    for row in k + 1..R {
        let is_other = other.eq(row);
        for column in 0..C {
            matrix[(k, column)] = select::<T>(is_other, matrix[(row, column)], matrix[(k, column)]);
            matrix[(row, column)] = select::<T>(is_other, displaced[column], matrix[(row, column)]);
        }
    }
}
