//! Symmetric matrices over the degrees of freedom, and their factors.
//!
//! Entries that are constant zeros cost nothing. Elimination runs from the last row to the first, that is
//! from the leaves to the root, which creates no new entries in the inertia matrix of a tree.

use costate::prelude::*;

use crate::spatial::is_zero;

/// The lower triangle, by rows.
#[derive(Clone, Debug)]
pub struct Symmetric<V>(Vec<Vec<V>>);

impl<V: Copy> Symmetric<V> {
    pub fn from_fn(size: usize, mut entry: impl FnMut(usize, usize) -> V) -> Self {
        let row = |row| (0..=row).map(|column| entry(row, column)).collect();
        Self((0..size).map(row).collect())
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn at(&self, row: usize, column: usize) -> V {
        self.0[row.max(column)][row.min(column)]
    }

    pub fn at_mut(&mut self, row: usize, column: usize) -> &mut V {
        &mut self.0[row.max(column)][row.min(column)]
    }

    pub fn map<W: Copy>(&self, mut function: impl FnMut(V) -> W) -> Symmetric<W> {
        Symmetric::from_fn(self.size(), |row, column| function(self.at(row, column)))
    }
}

impl<T: Real> Symmetric<Expr<T>> {
    pub fn zero(size: usize) -> Self {
        Self::from_fn(size, |_, _| Expr::zero())
    }

    /// Adds `weight * vector * vectorᵀ`.
    pub fn add_outer(&mut self, weight: Expr<T>, vector: &[Expr<T>]) {
        self.add_product(&Vec::from_iter(vector.iter().map(|&entry| weight * entry)), vector);
    }

    /// Adds the lower triangle of `left * rightᵀ`: one term of a sum that is symmetric.
    pub fn add_product(&mut self, left: &[Expr<T>], right: &[Expr<T>]) {
        for (row, &factor) in self.0.iter_mut().zip(left).filter(|(_, factor)| !is_zero(**factor)) {
            add_scaled(row, factor, right);
        }
    }

    pub fn times(&self, vector: &[Expr<T>]) -> Vec<Expr<T>> {
        let row = |row| (0..self.size()).map(|column| self.at(row, column) * vector[column]).sum();
        (0..self.size()).map(row).collect()
    }

    /// The factors of `Lᵀ D L`, for a positive definite matrix.
    pub fn factor(&self) -> Factors<Expr<T>> {
        let mut rows = self.0.clone();
        for last in (0..rows.len()).rev() {
            let reciprocal = inverse_pivot(rows[last][last], self.0[last][last]);
            let used = Vec::from_iter((0..last).filter(|&k| !is_zero(rows[last][k])));
            for (count, &row) in used.iter().enumerate().rev() {
                let multiplier = rows[last][row] * reciprocal;
                for &column in &used[..=count] {
                    let term = multiplier * rows[last][column];
                    rows[row][column] -= term;
                }
                rows[last][row] = multiplier;
            }
            rows[last][last] = reciprocal;
        }
        Factors(Self(rows))
    }
}

/// Rounding can take the pivot of a very stiff system to zero or below, so it gets a floor.
pub fn inverse_pivot<T: Real>(pivot: Expr<T>, diagonal: Expr<T>) -> Expr<T> {
    1.0 / pivot.clamp(stop_gradient(diagonal * T::epsilon()), f64::INFINITY)
}

/// `L` below the diagonal, and the reciprocals of `D` on it.
#[derive(Clone, Debug)]
pub struct Factors<V>(pub Symmetric<V>);

impl<V: Copy> Factors<V> {
    pub fn map<W: Copy>(&self, function: impl FnMut(V) -> W) -> Factors<W> {
        Factors(self.0.map(function))
    }
}

impl<T: Real> Factors<Expr<T>> {
    pub fn solve(&self, right: &[Expr<T>]) -> Vec<Expr<T>> {
        let (rows, mut x) = (&self.0.0, self.eliminate(right));
        for row in 0..x.len() {
            x[row] = (0..row).fold(x[row] * rows[row][row], |sum, k| sum - rows[row][k] * x[k]);
        }
        x
    }

    /// `vᵀ A⁻¹ v`.
    pub fn inverse_form(&self, vector: &[Expr<T>]) -> Expr<T> {
        let eliminated = self.eliminate(vector).into_iter().enumerate();
        eliminated.map(|(k, entry)| entry.squared() * self.0.at(k, k)).sum()
    }

    /// `L⁻ᵀ v`.
    fn eliminate(&self, vector: &[Expr<T>]) -> Vec<Expr<T>> {
        let mut x = vector.to_vec();
        for (last, row) in self.0.0.iter().enumerate().rev() {
            let known = x[last];
            for k in (0..last).filter(|&k| !is_zero(row[k]) && !is_zero(known)) {
                x[k] -= row[k] * known;
            }
        }
        x
    }
}

pub fn dot<T: Real>(a: &[Expr<T>], b: &[Expr<T>]) -> Expr<T> {
    a.iter().zip(b).map(|(&a, &b)| a * b).sum()
}

/// Adds `factor * vector` to `sum`.
pub fn add_scaled<T: Real>(sum: &mut [Expr<T>], factor: Expr<T>, vector: &[Expr<T>]) {
    for (sum, &entry) in sum.iter_mut().zip(vector).filter(|(_, entry)| !is_zero(**entry)) {
        *sum += factor * entry;
    }
}
