//! Regular meshes of a box.

use crate::error::{Result, ensure};
use crate::mesh::MOST_INDICES;
use crate::{CellKind, Mesh};

/// The simplices around a box's diagonal, by the corners of a hexahedron. Those of adjacent boxes fit.
const TETRAHEDRA: &[usize] =
    &[0, 1, 2, 6, 0, 2, 3, 6, 0, 3, 7, 6, 0, 7, 4, 6, 0, 4, 5, 6, 0, 5, 1, 6];

impl Mesh {
    /// Fills the box from the origin to `size` with `counts` smaller boxes along its axes, of which
    /// there is one for each dimension of `kind`. Vertices and boxes are in row-major order. A box is
    /// cut into two triangles or six tetrahedra.
    pub fn grid(kind: CellKind, counts: &[usize], size: &[f64]) -> Result<Self> {
        let axes = kind.dimension();
        ensure!(
            counts.len() == axes && size.len() == axes,
            "a grid of the kind {kind:?} needs {axes} counts and {axes} lengths"
        );
        ensure!(
            !counts.contains(&0) && size.iter().all(|&length| length > 0.0 && length.is_finite()),
            "a grid needs positive counts and lengths, not {counts:?} and {size:?}"
        );
        let pattern = match kind {
            CellKind::Triangle => &[0, 1, 2, 0, 2, 3],
            CellKind::Tetrahedron => TETRAHEDRA,
            _ => kind.parts(kind)[0],
        };
        let room = counts.iter().fold(pattern.len() as f64, |room, &count| room * count as f64);
        ensure!(room <= MOST_INDICES as f64, "a grid of {counts:?} boxes is too large");

        let boxes = [0, 1, 2].map(|axis| counts.get(axis).copied().unwrap_or(1));
        let planes = [0, 1, 2].map(|axis| counts.get(axis).map_or(1, |count| count + 1));
        let position = |at: [usize; 3]| {
            [0, 1, 2].map(|k| size.get(k).map_or(0.0, |l| l * (at[k] as f64 / boxes[k] as f64)))
        };
        let corner = |at: [usize; 3], corner: usize| {
            let step = CellKind::Hexahedron.reference()[corner];
            (0..3).fold(0, |number, axis| number * planes[axis] + at[axis] + step[axis] as usize)
        };
        let corners = row_major(boxes).flat_map(|at| pattern.iter().map(move |&k| corner(at, k)));
        Ok(Self::unchecked(kind, row_major(planes).map(position).collect(), corners.collect()))
    }
}

fn row_major([a, b, c]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..a * b * c).map(move |number| [number / (b * c), number / c % b, number % c])
}
