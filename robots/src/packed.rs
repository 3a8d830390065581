//! A symmetric matrix in a working field, with the factors of [`Symmetric`] found by loops.
//!
//! Unrolled, the factors of a dense matrix lengthen a kernel with the cube of its size. These loops do not lengthen it
//! at all, and they skip the rows that are zero as they run, such as those of bodies that could touch but do not.

use costate::prelude::*;

use crate::{
    batch::Rows,
    spatial::is_zero,
    symmetric::{Symmetric, dot, inverse_pivot},
};

/// The lower triangle, by rows.
#[derive(Clone, Copy)]
pub struct Packed<T> {
    pub entries: Rows<T>,
    pub size: usize,
}

/// The entries of a lower triangle.
pub fn packed_len(size: usize) -> usize {
    size * (size + 1) / 2
}

impl<T: Real> Packed<T> {
    fn row(self, row: impl Into<Expr<i32>>) -> Rows<T> {
        let row = row.into();
        self.entries.skip((row * (row + 1)) >> 1)
    }

    pub fn set(self, matrix: &Symmetric<Expr<T>>) {
        repeat(packed_len(self.size), |k| self.entries.set(k, 0.0));
        for row in 0..self.size {
            for column in (0..=row).filter(|&column| !is_zero(matrix.at(row, column))) {
                self.row(row).set(column, matrix.at(row, column));
            }
        }
    }

    /// Adds `leftᵀ * right`, which is symmetric.
    pub fn add_product(self, left: &[Vec<Expr<T>>], right: &[Vec<Expr<T>>]) {
        let [left, right] = [left, right].map(|rows| Vec::from_iter(rows.iter().map(|r| array(r))));
        let column = |of: &[LocalArray<T>], k| Vec::from_iter(of.iter().map(|row| row.at(k)));
        repeat(self.size, |row| {
            let (factors, sums) = (column(&left, row), self.row(row));
            let counts = factors.iter().fold(Expr::from(false), |any, factor| any | factor.ne(0.0));
            when(counts, || {
                repeat(row + 1, |k| sums.set(k, sums.at(k) + dot(&factors, &column(&right, k))));
            });
        });
    }

    /// Replaces the matrix with its factors.
    pub fn factor(self) {
        let diagonal = local_array::<T>(self.size, 0.0);
        repeat(self.size, |k| diagonal.set(k, self.row(k).at(k)));
        downwards(self.size, |last| {
            let own = self.row(last);
            let reciprocal = inverse_pivot(own.at(last), diagonal.at(last));
            downwards(last, |row| {
                let (multiplier, other) = (own.at(row) * reciprocal, self.row(row));
                when(multiplier.ne(0.0), || {
                    repeat(row + 1, |k| other.set(k, other.at(k) - multiplier * own.at(k)));
                });
                own.set(row, multiplier);
            });
            own.set(last, reciprocal);
        });
    }

    /// Once it holds its factors: solves in the rows `x`, which it overwrites.
    pub fn solve(self, right: &[Expr<T>], x: Rows<T>) -> Vec<Expr<T>> {
        x.write(right);
        downwards(self.size, |last| {
            let (row, known) = (self.row(last), x.at(last));
            repeat(last, |k| x.set(k, x.at(k) - row.at(k) * known));
        });
        repeat(self.size, |last| {
            let row = self.row(last);
            let sum = var::<T>(x.at(last) * row.at(last));
            repeat(last, |k| sum.add(-row.at(k) * x.at(k)));
            x.set(last, sum.get());
        });
        x.read(self.size)
    }
}

/// From `end - 1` to zero.
fn downwards(end: impl Into<Expr<i32>>, body: impl Fn(Expr<i32>)) {
    let end = end.into();
    repeat(end, |passes| body(end - 1 - passes));
}

fn array<T: Real>(values: &[Expr<T>]) -> LocalArray<T> {
    let array = local_array::<T>(values.len(), 0.0);
    values.iter().enumerate().for_each(|(k, &value)| array.set(k, value));
    array
}
