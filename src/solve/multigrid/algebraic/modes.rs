//! The near-null space of a level, and the tentative prolongator that reproduces it.

use ndarray::{Array2, Array3, ArrayViewMut2, s};

use crate::solve::pattern::Pattern;

/// A mode that loses all but this share of its length to the earlier ones depends on them.
const DEPENDENT: f64 = 1e-10;

/// Makes the `modes` orthonormal on each aggregate, and gives their coordinates in that basis, which are the modes
/// of the coarser level. Both are indexed by node, scalar and mode. `members` has the nodes of each aggregate.
pub fn orthonormalise(modes: &mut Array3<f64>, members: &Pattern) -> Array3<f64> {
    let (_, width, count) = modes.dim();
    let mut coarse = Array3::zeros((members.rows(), count, count));
    for (aggregate, triangle) in coarse.outer_iter_mut().enumerate() {
        let nodes = members.row(aggregate);
        let index = |mode: usize, k: usize| [nodes[k / width], k % width, mode];
        let shape = (count, nodes.len() * width);
        let mut basis = Array2::from_shape_fn(shape, |(mode, k)| modes[index(mode, k)]);
        gram_schmidt(&mut basis, triangle);
        basis.indexed_iter().for_each(|((mode, k), &value)| modes[index(mode, k)] = value);
    }
    coarse
}

/// The QR factors, with the columns of Q as the rows of `basis`. A row that depends on the earlier ones becomes zero.
fn gram_schmidt(basis: &mut Array2<f64>, mut triangle: ArrayViewMut2<f64>) {
    for mode in 0..basis.nrows() {
        let (earlier, mut own) = basis.multi_slice_mut((s![..mode, ..], s![mode, ..]));
        let original = own.dot(&own).sqrt();
        // The second pass takes out the rounding of the first.
        for other in (0..mode).chain(0..mode) {
            let part = own.dot(&earlier.row(other));
            own.scaled_add(-part, &earlier.row(other));
            triangle[[other, mode]] += part;
        }
        let length = own.dot(&own).sqrt();
        if length > DEPENDENT * original {
            own /= length;
            triangle[[mode, mode]] = length;
        } else {
            own.fill(0.0);
        }
    }
}
