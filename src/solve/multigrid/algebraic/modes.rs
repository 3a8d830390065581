//! The near-null space of a level, and the tentative prolongator that reproduces it.

use ndarray::{Array2, Array3, ArrayViewMut2, Axis, s};

use crate::solve::pattern::Pattern;

/// A mode that loses all but this share of its length to the earlier ones depends on them.
const DEPENDENT: f64 = 1e-10;

/// The blocks of the tentative prolongator with this `pattern`, which are the `modes` made orthonormal on each
/// aggregate; and the modes of the coarser level, which are their coordinates in that basis. Modes are indexed by
/// node, scalar and mode.
pub fn tentative(modes: &Array3<f64>, pattern: &Pattern) -> (Array3<f64>, Array3<f64>) {
    let nodes = Vec::from_iter((0..pattern.rows()).filter(|&node| !pattern.row(node).is_empty()));
    let aggregates = pattern.columns.iter().max().map_or(0, |last| last + 1);
    let entries = pattern.columns.iter().enumerate().map(|(entry, &aggregate)| [aggregate, entry]);
    let mut blocks = modes.select(Axis(0), &nodes);
    let coarse = orthonormalise(&mut blocks, &Pattern::from_entries(aggregates, entries));
    (blocks, coarse)
}

/// For each row of a prolongator with this `pattern`, the `coarse` modes of its columns, made orthonormal.
pub fn row_bases(coarse: &Array3<f64>, pattern: &Pattern) -> Array3<f64> {
    let entries =
        Pattern { starts: pattern.starts.clone(), columns: (0..pattern.columns.len()).collect() };
    let mut blocks = coarse.select(Axis(0), &pattern.columns);
    orthonormalise(&mut blocks, &entries);
    blocks
}

/// Makes the columns of each group of `blocks` orthonormal, and gives their coordinates in that basis.
fn orthonormalise(blocks: &mut Array3<f64>, groups: &Pattern) -> Array3<f64> {
    let (_, width, count) = blocks.dim();
    let mut coordinates = Array3::zeros((groups.rows(), count, count));
    for (group, triangle) in coordinates.outer_iter_mut().enumerate() {
        let members = groups.row(group);
        let index = |mode: usize, k: usize| [members[k / width], k % width, mode];
        let shape = (count, members.len() * width);
        let mut basis = Array2::from_shape_fn(shape, |(mode, k)| blocks[index(mode, k)]);
        gram_schmidt(&mut basis, triangle);
        basis.indexed_iter().for_each(|((mode, k), &value)| blocks[index(mode, k)] = value);
    }
    coordinates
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
