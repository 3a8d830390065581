//! Computes the decompositions by plane rotations, with no thought of derivatives.

use super::{Square, epsilon, largest_entry, mirror_upper, planes};
use crate::{Expr, Matrix, Real, Vector, break_loop, repeat, select, var, when};

/// Convergence is quadratic and takes about four sweeps: only a NaN gets this far.
const MAX_SWEEPS: i32 = 12;

/// The rotations `u` and `v` and the values for which a matrix is `u diag(values) vᵀ`.
pub type Factors<T, const N: usize> = (Square<T, N>, Vector<T, N>, Square<T, N>);

/// Of a symmetric matrix, so that `u` is `v`. The values descend.
pub fn eigen<T: Real, const N: usize>(matrix: Square<T, N>) -> Factors<T, N> {
    let (matrix, scale) = normalise(matrix);
    let rotate = |matrix: Square<T, N>, rotation: Rotation<T>, tangent: Expr<T>| {
        let (p, q) = rotation.plane;
        let mut rotated = rotation.of_rows(rotation.of_columns(matrix));
        // These have shorter forms, which also round less.
        rotated[(p, p)] = matrix[(p, p)] + tangent * matrix[(p, q)];
        rotated[(q, q)] = matrix[(q, q)] - tangent * matrix[(p, q)];
        rotated[(p, q)] = Expr::zero();
        mirror_upper(rotated)
    };
    let (diagonal, vectors) = diagonalise(matrix, mirror_upper, rotate);
    let (values, [vectors]) = sort(diagonal.diagonal(), [vectors]);
    (vectors, values * scale, vectors)
}

/// The values descend in magnitude, and the last has the sign of the determinant.
///
/// The matrix's own columns are rotated until they are orthogonal (Hestenes' method): rotating
/// its Gram matrix instead would lose the small values.
pub fn singular<T: Real, const N: usize>(matrix: Square<T, N>) -> Factors<T, N> {
    let (matrix, scale) = normalise(matrix);
    let gram = |columns: Square<T, N>| columns.transpose() * columns;
    let (columns, v) = diagonalise(matrix, gram, |columns, turn, _| turn.of_columns(columns));
    let (squares, [mut triangle, v]) = sort(gram(columns).diagonal(), [columns, v]);

    // Unlike dividing each column by its length, this gives a rotation at any rank.
    let mut u = Matrix::identity();
    for (p, q) in planes::<N>() {
        let rotation = Rotation::towards((p, q), triangle[(p, p)], triangle[(q, p)]);
        (triangle, u) = (rotation.of_rows(triangle), rotation.of_columns(u));
    }
    let mut values = squares.map(Expr::sqrt) * scale;
    let inverted = triangle[(N - 1, N - 1)].lt(0.0);
    values[N - 1] = select(inverted, -values[N - 1], values[N - 1]);
    (u, values, v)
}

/// A multiple of the matrix whose squares stay in range, and the factor that restores it.
pub fn normalise<T: Real, const N: usize>(matrix: Square<T, N>) -> (Square<T, N>, Expr<T>) {
    let least = T::min_positive_value().as_f64();
    let scale = largest_entry(matrix).clamp(least, 1.0 / least);
    (matrix * (1.0 / scale), scale)
}

/// Rotates a normalised matrix until `symmetric` of it is diagonal, and gives it with the product
/// of the rotations. `rotate` is also told the tangent of the angle.
fn diagonalise<T: Real, const N: usize>(
    matrix: Square<T, N>,
    symmetric: impl Fn(Square<T, N>) -> Square<T, N>,
    rotate: impl Fn(Square<T, N>, Rotation<T>, Expr<T>) -> Square<T, N>,
) -> (Square<T, N>, Square<T, N>) {
    // Measured against its own diagonal, so that small values keep their digits where they can.
    let is_negligible = |m: Square<T, N>, (p, q)| {
        let bound = (m[(p, p)] * m[(q, q)]).abs() * (2.0 * epsilon::<T>()).powi(2);
        m[(p, q)].squared().le(bound + epsilon::<T>().powi(4))
    };
    let (matrix, product) = (var(matrix), var(Square::<T, N>::identity()));
    repeat(MAX_SWEEPS, |_| {
        let start = symmetric(matrix.get());
        let done = planes::<N>().fold(Expr::from(true), |all, at| all & is_negligible(start, at));
        when(done, break_loop);
        for plane @ (p, q) in planes::<N>() {
            let m = symmetric(matrix.get());
            // Of the two angles that clear the entry, the one within 45°.
            let (half_gap, coupling) = (0.5 * (m[(p, p)] - m[(q, q)]), m[plane]);
            let radius = (half_gap.squared() + coupling.squared()).sqrt();
            let tangent = coupling / (half_gap + select(half_gap.lt(0.0), -radius, radius));
            let tangent = select(is_negligible(m, plane), Expr::<T>::zero(), tangent);
            let cos = 1.0 / (1.0 + tangent.squared()).sqrt();
            let rotation = Rotation { plane, cos, sin: tangent * cos };
            matrix.set(rotate(matrix.get(), rotation, tangent));
            product.set(rotation.of_columns(product.get()));
        }
    });
    (matrix.get(), product.get())
}

/// Puts the keys in descending order, and the columns with them. An exchange negates one column,
/// so that a rotation stays one.
fn sort<T: Real, const N: usize, const COUNT: usize>(
    mut keys: Vector<T, N>,
    mut matrices: [Square<T, N>; COUNT],
) -> (Vector<T, N>, [Square<T, N>; COUNT]) {
    for (p, q) in planes::<N>() {
        let exchange = keys[p].lt(keys[q]);
        let pick = |exchanged: Expr<T>, kept: Expr<T>| select(exchange, exchanged, kept);
        (keys[p], keys[q]) = (pick(keys[q], keys[p]), pick(keys[p], keys[q]));
        matrices = matrices.map(|m| mix_columns(m, (p, q), |a, b| (pick(b, a), pick(-a, b))));
    }
    (keys, matrices)
}

fn mix_columns<T: Real, const N: usize>(
    mut matrix: Square<T, N>,
    (p, q): (usize, usize),
    mix: impl Fn(Expr<T>, Expr<T>) -> (Expr<T>, Expr<T>),
) -> Square<T, N> {
    for row in 0..N {
        (matrix[(row, p)], matrix[(row, q)]) = mix(matrix[(row, p)], matrix[(row, q)]);
    }
    matrix
}

/// A rotation that turns the first axis of its plane towards the second.
#[derive(Clone, Copy)]
pub struct Rotation<T> {
    plane: (usize, usize),
    cos: Expr<T>,
    sin: Expr<T>,
}

impl<T: Real> Rotation<T> {
    /// Turns the first axis to the direction `(x, y)`, or not at all if that is too short to tell.
    pub fn towards(plane: (usize, usize), x: Expr<T>, y: Expr<T>) -> Self {
        let square = x.squared() + y.squared();
        let vanishes = square.lt(T::min_positive_value().as_f64() / epsilon::<T>());
        let unit = |part: Expr<T>, fallback: f64| {
            select(vanishes, Expr::<T>::from(fallback), part * (1.0 / square.sqrt()))
        };
        Self { plane, cos: unit(x, 1.0), sin: unit(y, 0.0) }
    }

    /// The matrix times the rotation.
    pub fn of_columns<const N: usize>(self, matrix: Square<T, N>) -> Square<T, N> {
        let Self { plane, cos, sin } = self;
        mix_columns(matrix, plane, |a, b| (cos * a + sin * b, cos * b - sin * a))
    }

    /// The inverse of the rotation times the matrix.
    fn of_rows<const N: usize>(self, matrix: Square<T, N>) -> Square<T, N> {
        self.of_columns(matrix.transpose()).transpose()
    }
}
