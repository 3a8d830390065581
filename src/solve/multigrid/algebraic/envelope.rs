//! The direct solver of the coarsest level: `L D Lᵀ` factors within the envelope of the matrix, on the host.
//!
//! The envelope of a row reaches from its first entry to the diagonal, and holds all the fill of the factors.

use ndarray::{aview_mut1, aview1};

use crate::solve::pattern::Pattern;

pub struct Envelope {
    /// For each scalar, its row in the factors.
    places: Vec<usize>,
    /// Where each of those rows starts among the entries left of the diagonal, and where the last ends.
    starts: Vec<usize>,
}

pub struct EnvelopeFactors {
    lower: Vec<f64>,
    /// Zero for an empty row.
    inverse_pivots: Vec<f64>,
}

impl Envelope {
    /// For blocks of `width` rows, in their own order or in the reverse Cuthill–McKee order, whichever is cheaper.
    pub fn new(pattern: &Pattern, width: usize) -> Self {
        let reversed = pattern.traverse().order.into_iter().rev().collect();
        let [own, other] = [Vec::from_iter(0..pattern.rows()), reversed]
            .map(|order| Self::in_order(pattern, width, &order));
        if own.products() <= other.products() { own } else { other }
    }

    fn in_order(pattern: &Pattern, width: usize, order: &[usize]) -> Self {
        let (mut ranks, mut starts) = (vec![0; order.len()], vec![0]);
        order.iter().enumerate().for_each(|(rank, &node)| ranks[node] = rank);
        for &node in order {
            let first = pattern.row(node).iter().fold(ranks[node], |first, &j| first.min(ranks[j]));
            for scalar in 0..width {
                starts.push(starts[starts.len() - 1] + (ranks[node] - first) * width + scalar);
            }
        }
        let places = ranks.iter().flat_map(|rank| rank * width..(rank + 1) * width).collect();
        Self { places, starts }
    }

    /// About the number of products that a factorisation takes.
    pub fn products(&self) -> f64 {
        self.starts.windows(2).map(|ends| 0.5 * ((ends[1] - ends[0]) as f64).powi(2)).sum()
    }

    fn first_column(&self, row: usize) -> usize {
        row - (self.starts[row + 1] - self.starts[row])
    }

    /// The factors of a symmetric matrix with these entries. Each pivot gets the sign of its diagonal entry, and at
    /// least the share `least_pivot` of its size, so a matrix that is singular has definite factors too.
    pub fn factorise(
        &self,
        entries: impl Iterator<Item = ([usize; 2], f64)>,
        least_pivot: f64,
    ) -> EnvelopeFactors {
        let rows = self.places.len();
        let (mut lower, mut diagonal) = (vec![0.0; self.starts[rows]], vec![0.0; rows]);
        for (indices, value) in entries {
            match indices.map(|scalar| self.places[scalar]) {
                [row, column] if row == column => diagonal[row] = value,
                [row, column] if row > column => {
                    lower[self.starts[row + 1] - (row - column)] = value
                }
                _ => {}
            }
        }
        let mut inverse_pivots = vec![0.0; rows];
        for (row, &entry) in diagonal.iter().enumerate() {
            let (earlier, own) = lower[..self.starts[row + 1]].split_at_mut(self.starts[row]);
            let (first, mut pivot) = (self.first_column(row), entry);
            for column in first..row {
                let (k, end) = (column - first, self.starts[column + 1]);
                let shared = k.min(end - self.starts[column]);
                own[k] -= aview1(&own[k - shared..k]).dot(&aview1(&earlier[end - shared..end]));
            }
            for (value, inverse) in own.iter_mut().zip(&inverse_pivots[first..]) {
                pivot -= *value * (*value * inverse);
                *value *= inverse;
            }
            if entry != 0.0 {
                inverse_pivots[row] = entry.signum() / pivot.abs().max(least_pivot * entry.abs());
            }
        }
        EnvelopeFactors { lower, inverse_pivots }
    }

    pub fn solve(&self, factors: &EnvelopeFactors, right_side: &[f64]) -> Vec<f64> {
        let mut x = vec![0.0; self.places.len()];
        self.places.iter().zip(right_side).for_each(|(&place, &value)| x[place] = value);
        let lower = |row: usize| aview1(&factors.lower[self.starts[row]..self.starts[row + 1]]);
        for row in 0..x.len() {
            x[row] -= lower(row).dot(&aview1(&x[self.first_column(row)..row]));
        }
        x.iter_mut().zip(&factors.inverse_pivots).for_each(|(x, inverse)| *x *= inverse);
        for row in (0..x.len()).rev() {
            let value = x[row];
            aview_mut1(&mut x[self.first_column(row)..row]).scaled_add(-value, &lower(row));
        }
        self.places.iter().map(|&place| x[place]).collect()
    }
}
