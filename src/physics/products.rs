//! Products of matrices that are fields.

use std::ops::Range;

use crate::prelude::*;

/// A field as a factor of a matrix product: itself, or what [`transposed`] makes of it.
#[derive(Clone, Copy, Debug)]
pub struct Factor<T> {
    field: Field<T>,
    is_transposed: bool,
}

impl<T> From<Field<T>> for Factor<T> {
    fn from(field: Field<T>) -> Self {
        Self { field, is_transposed: false }
    }
}

/// The field with its last two axes exchanged, as a factor of a product. Nothing is copied.
pub fn transposed<T>(field: Field<T>) -> Factor<T> {
    Factor { field, is_transposed: true }
}

impl<T: Real> Factor<T> {
    /// Turns one item for each axis of the factor into one for each axis of the field, and back.
    fn reorder<I, const N: usize>(self, mut items: [I; N]) -> [I; N] {
        if self.is_transposed {
            items.swap(N - 2, N - 1);
        }
        items
    }

    fn ranges<const N: usize>(self) -> [Range<Expr<i32>>; N] {
        self.reorder(std::array::from_fn(|axis| self.field.range(axis)))
    }

    #[track_caller]
    fn at<const N: usize>(self, indices: [Expr<i32>; N]) -> Expr<T> {
        self.field.at(self.reorder(indices))
    }
}

/// Records a parallel loop that multiplies `left`, of rows × terms, by `right`, of terms × columns.
/// It sets each element of `output` to `activation(sum, [row, column])`.
///
/// ```
/// # use costate::{physics::{matmul, transposed}, prelude::*};
/// /// The scores of attention, in which no token sees a later one.
/// fn score(queries: Field<f32>, keys: Field<f32>, scores: Field<f32>) {
///     matmul(queries, transposed(keys), scores, |dot, [i, j]| select::<f32>(j.le(i), dot, -1e9));
/// }
/// ```
#[track_caller]
pub fn matmul<T: Real>(
    left: impl Into<Factor<T>>,
    right: impl Into<Factor<T>>,
    output: Field<T>,
    activation: impl Fn(Expr<T>, [Expr<i32>; 2]) -> Expr<T>,
) {
    multiply(left.into(), right.into(), output, activation);
}

/// As [`matmul`], for each index of a first axis that all three fields have.
#[track_caller]
pub fn batched_matmul<T: Real>(
    left: impl Into<Factor<T>>,
    right: impl Into<Factor<T>>,
    output: Field<T>,
    activation: impl Fn(Expr<T>, [Expr<i32>; 3]) -> Expr<T>,
) {
    multiply(left.into(), right.into(), output, activation);
}

/// The last two of the `N` axes are those of the matrices.
#[track_caller]
fn multiply<T: Real, const N: usize>(
    left: Factor<T>,
    right: Factor<T>,
    output: Field<T>,
    activation: impl Fn(Expr<T>, [Expr<i32>; N]) -> Expr<T>,
) {
    let (rows, columns) = (N - 2, N - 1);
    let (of_left, of_right) = (left.ranges::<N>(), right.ranges::<N>());
    let of_output = Factor::from(output).ranges::<N>();
    for batch in 0..rows {
        require_same("the batches of a product's factors", &of_left[batch], &of_right[batch]);
        require_same("the batches of a product and its output", &of_left[batch], &of_output[batch]);
    }
    let inner = "the columns of a product's left factor and the rows of its right one";
    require_same(inner, &of_left[columns], &of_right[rows]);
    require_same("the rows of a product and its output", &of_left[rows], &of_output[rows]);
    let outer = "the columns of a product and its output";
    require_same(outer, &of_right[columns], &of_output[columns]);

    parallel(of_output, |at| {
        let sum = var::<T>(0.0);
        repeat(of_left[columns].clone(), |term| {
            let (mut in_left, mut in_right) = (at, at);
            (in_left[columns], in_right[rows]) = (term, term);
            sum.add(left.at(in_left) * right.at(in_right));
        });
        output.set(at, activation(sum.get(), at));
    });
}

/// Fails the launch unless two axes have the same coordinates. Shapes are constants once a kernel
/// has its fields, so a check that holds costs nothing.
#[track_caller]
pub(super) fn require_same(what: &str, first: &Range<Expr<i32>>, second: &Range<Expr<i32>>) {
    assert(
        first.start.eq(second.start) & first.end.eq(second.end),
        &format!("{what} do not agree: they are {{}}..{{}} and {{}}..{{}}"),
        (first.start, first.end, second.start, second.end),
    );
}
