//! The term of the loss that favours a smooth model.

use costate::prelude::*;
use ndarray::ArrayRefD;

use super::grid::parallel_box;

/// In a kernel: adds `weight` times the mean over the cells of the squared steps to their next
/// neighbours, as shares of the mean of the starting model.
pub fn add_roughness<T: Real>(
    loss: Field<T>,
    weight: f64,
    start: &ArrayRefD<f64>,
    velocity: impl Fn(&[Expr<i32>]) -> Expr<T>,
) {
    if weight == 0.0 {
        return;
    }
    let (shape, typical) = (start.shape(), start.sum() / start.len() as f64);
    parallel_box(shape.iter().map(|&cells| 0..cells), |cell| {
        let jump = |axis: usize| {
            let mut next = cell.to_vec();
            next[axis] = (next[axis] + 1).min(shape[axis] - 1);
            ((velocity(&next) - velocity(cell)) / typical).squared()
        };
        let roughness = (1..shape.len()).fold(jump(0), |sum, axis| sum + jump(axis));
        loss.add((), weight / start.len() as f64 * roughness);
    });
}
