//! The grid of a wavefield: the model's cells, and the cells that each boundary adds around them.

use std::ops::Range;

use costate::prelude::*;

/// The weights of a second derivative, from the centre outwards.
pub const CURVATURE: [f64; 3] = [-2.5, 4.0 / 3.0, -1.0 / 12.0];
/// The cells at each edge of the grid that stay at rest.
pub const RIM: usize = CURVATURE.len() - 1;
/// The most cells that a wave may cross in a step, among squares: √(3/8) for this stencil.
const MAX_COURANT: f64 = 0.612;

/// What lies beyond one side of the model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Boundary {
    /// A perfectly matched layer of so many cells.
    Pml(usize),
    /// So many cells that drag the waves to rest.
    Sponge(usize),
    /// A free surface, on which the pressure is zero, so many cells beyond the model's outermost.
    Free(usize),
}

/// The lists have an entry for each of two or three axes.
#[derive(Clone, Debug, PartialEq)]
pub struct Grid {
    /// The cells of the model.
    pub shape: Vec<usize>,
    pub spacing: Vec<f64>,
    /// Before the first cell, and after the last.
    pub boundaries: Vec<[Boundary; 2]>,
}

impl Boundary {
    pub fn is_free(self) -> bool {
        matches!(self, Self::Free(_))
    }

    /// The cells between the model and the grid's edge.
    fn margin(self) -> usize {
        match self {
            Self::Pml(width) | Self::Sponge(width) => width + RIM,
            // The surface itself is a part of the rim.
            Self::Free(gap) => gap + RIM - 1,
        }
    }
}

impl Grid {
    pub fn axes(&self) -> Range<usize> {
        0..self.shape.len()
    }

    /// Where the model lies in the whole grid.
    pub fn model(&self, axis: usize) -> Range<usize> {
        let first = self.boundaries[axis][0].margin();
        first..first + self.shape[axis]
    }

    /// The cells of the whole grid.
    pub fn padded(&self) -> Vec<usize> {
        self.axes().map(|axis| self.model(axis).end + self.boundaries[axis][1].margin()).collect()
    }

    /// Their number.
    pub fn cells(&self) -> usize {
        self.padded().into_iter().fold(1, usize::saturating_mul)
    }

    /// The cells that move.
    pub fn interior(&self, axis: usize) -> Range<usize> {
        RIM..self.padded()[axis] - RIM
    }

    /// How many cells an index of the whole grid lies beyond each side of the model.
    pub fn depths(&self, axis: usize, index: usize) -> [usize; 2] {
        let Range { start, end } = self.model(axis);
        [start.saturating_sub(index), (index + 1).saturating_sub(end)]
    }

    /// The weight of the differences along an axis, where that of the first axis is 1.
    pub fn weight(&self, axis: usize) -> f64 {
        (self.spacing[0] / self.spacing[axis]).powi(2)
    }

    /// The most cells of the first axis that a wave may cross in a step.
    pub fn max_courant(&self) -> f64 {
        MAX_COURANT / (0.5 * self.axes().map(|axis| self.weight(axis)).sum::<f64>()).sqrt()
    }

    /// The longest stable time step at a velocity.
    pub fn longest_step(&self, velocity: f64) -> f64 {
        self.max_courant() * self.spacing[0] / velocity
    }
}

/// A parallel loop over a box of two to four axes.
pub fn parallel_box(ranges: impl IntoIterator<Item = Range<usize>>, body: impl Fn(&[Expr<i32>])) {
    let ranges: Vec<_> = ranges.into_iter().collect();
    let range = |axis: usize| ranges[axis].clone();
    match ranges.len() {
        2 => parallel([0, 1].map(range), |cell| body(&cell)),
        3 => parallel([0, 1, 2].map(range), |cell| body(&cell)),
        _ => parallel([0, 1, 2, 3].map(range), |cell| body(&cell)),
    }
}

/// A wavefield's value so many cells along an axis of the grid. Its first index counts the shots.
pub fn beside<T: Real>(field: Field<T>, cell: &[Expr<i32>], axis: usize, by: i32) -> Expr<T> {
    let mut cell = cell.to_vec();
    cell[1 + axis] += by;
    field.at(&cell[..])
}
