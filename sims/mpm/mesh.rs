//! Finds the places of a lattice that lie inside a mesh.

use anyhow::{Result, ensure};
use costate_meshes::Mesh;
use ndarray::{Array3, Axis};

type Triangle = [[f64; 3]; 3];

/// The most pairs of a triangle and a ray that may be tried.
const MAX_TRIALS: usize = 1 << 30;
/// Moves the rays by a small, irregular part of their spacing, off the edges of tidy meshes.
const NUDGE: [f64; 2] = [1.3713e-6, 2.9183e-6];

/// Which of `counts` places in a box of `size` are inside the mesh. It is scaled evenly until it
/// just fits the box, and stands in the middle of the box's floor.
pub fn inside(mesh: &Mesh, size: [f64; 3], counts: [usize; 3]) -> Result<Array3<bool>> {
    let corners = |cell: &[usize]| [0, 1, 2].map(|k| mesh.vertices()[cell[k]]);
    let mut triangles = Vec::from_iter(mesh.triangles().cells().map(corners));
    let along = |k: usize| triangles.iter().flatten().map(move |corner| corner[k]);
    let low = [0, 1, 2].map(|k| along(k).fold(f64::MAX, f64::min));
    let extent = [0, 1, 2].map(|k| along(k).fold(f64::MIN, f64::max) - low[k]);
    ensure!(extent.iter().all(|&length| length > 0.0), "it is flat, and has no inside");
    ensure!(extent.iter().all(|length| length.is_normal()), "its size is {extent:?}");
    let scale = (0..3).map(|k| size[k] / extent[k]).fold(f64::MAX, f64::min);
    for corner in triangles.iter_mut().flatten() {
        *corner = std::array::from_fn(|k| {
            let margin = if k == 1 { 0.0 } else { 0.5 * (size[k] - scale * extent[k]) };
            (margin + scale * (corner[k] - low[k])) / size[k] * counts[k] as f64 - 0.5
        });
    }

    let mut windings = crossings(&triangles, counts)?;
    windings.accumulate_axis_inplace(Axis(2), |before, here| *here += before);
    let (within, beyond) = windings.view().split_at(Axis(2), counts[2]);
    ensure!(
        beyond.iter().all(|&winding| winding == 0),
        "its surface has a hole, or faces that are turned inside out"
    );
    Ok(within.mapv(|winding| winding != 0))
}

/// Casts a ray along z through each row of the lattice. An entry counts the faces that the ray has
/// entered since the place before, less those that it has left, with one more entry past the end.
/// The signs let parts overlap.
fn crossings(triangles: &[Triangle], counts: [usize; 3]) -> Result<Array3<i32>> {
    let rays = |triangle: &Triangle| {
        [0, 1].map(|k| {
            let [a, b, c] = triangle.map(|corner| corner[k] - NUDGE[k]);
            a.min(b).min(c).ceil() as usize..(a.max(b).max(c).ceil() as usize).min(counts[k])
        })
    };
    let trials: usize = triangles.iter().map(rays).map(|[xs, ys]| xs.len() * ys.len()).sum();
    ensure!(trials <= MAX_TRIALS, "it has too many large faces for so fine a grid");

    let mut crossings = Array3::zeros([counts[0], counts[1], counts[2] + 1]);
    for triangle in triangles {
        let [xs, ys] = rays(triangle);
        for (i, j) in xs.flat_map(|i| ys.clone().map(move |j| (i, j))) {
            let seen = triangle.map(|[x, y, _]| [x - NUDGE[0] - i as f64, y - NUDGE[1] - j as f64]);
            let areas = [0, 1, 2].map(|k| {
                let (a, b) = (seen[(k + 1) % 3], seen[(k + 2) % 3]);
                a[0] * b[1] - a[1] * b[0]
            });
            let total: f64 = areas.iter().sum();
            if areas.iter().all(|area| area * total > 0.0) {
                let z = (0..3).map(|k| areas[k] * triangle[k][2]).sum::<f64>() / total;
                crossings[[i, j, (z.ceil() as usize).min(counts[2])]] += total.signum() as i32;
            }
        }
    }
    Ok(crossings)
}
