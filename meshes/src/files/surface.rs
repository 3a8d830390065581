//! Cuts polygons into triangles.

use earcut::{Earcut, utils3d::project3d_to_2d};
use nalgebra::Vector3;

use crate::error::{Result, ensure};
use crate::mesh::{check_indices, check_vertices};
use crate::{CellKind, Mesh};

/// Triangles cover a polygon if their vector areas sum to its own within this share.
const GAP: f64 = 1e-6;

impl Mesh {
    /// A surface of triangles from polygons, each a list of three or more vertices counted from zero.
    /// They may be concave.
    ///
    /// Scans and exports from CAD often have triangles without area, so this accepts them, unlike
    /// [`new`](Self::new). One that names a vertex twice is left out. One whose corners lie on a line
    /// is kept, since it closes a seam; queries accept it, and finite elements refuse it.
    pub fn surface(
        vertices: Vec<[f64; 3]>,
        faces: impl IntoIterator<Item: AsRef<[usize]>>,
    ) -> Result<Self> {
        check_vertices(&vertices)?;
        let mut corners = Vec::new();
        for (number, face) in faces.into_iter().enumerate() {
            let face = face.as_ref();
            (check_size(face).and_then(|()| check_indices(face, vertices.len())))
                .map_err(|error| error.at(format!("face {number}")))?;
            let has_three = |[a, b, c]: &[usize; 3]| a != b && b != c && c != a;
            corners.extend(triangulate(face, &vertices).into_iter().filter(has_three).flatten());
        }
        ensure!(!corners.is_empty(), "it has no faces: expected an OBJ, STL, PLY or Gmsh mesh");
        Ok(Self::unchecked(CellKind::Triangle, vertices, corners))
    }
}

pub fn check_size(face: &[usize]) -> Result<()> {
    ensure!(face.len() >= 3, "a face needs 3 corners, and this has {}", face.len());
    Ok(())
}

/// A fan from the first corner if all of its triangles face the polygon's way, and else ears.
fn triangulate(face: &[usize], vertices: &[[f64; 3]]) -> Vec<[usize; 3]> {
    let fan = Vec::from_iter(face[1..].windows(2).map(|edge| [face[0], edge[0], edge[1]]));
    let area = |triangle: &[usize; 3]| {
        let [a, b, c] = triangle.map(|vertex| Vector3::from(vertices[vertex]));
        (b - a).cross(&(c - a))
    };
    let normal: Vector3<f64> = fan.iter().map(area).sum();
    if fan.len() == 1 || fan.iter().all(|triangle| area(triangle).dot(&normal) > 0.0) {
        return fan;
    }

    // The projection has an absolute threshold for the area, so it gets a polygon of unit area.
    let (origin, scale) = (Vector3::from(vertices[face[0]]), normal.norm().sqrt());
    let scaled = face.iter().map(|&k| ((Vector3::from(vertices[k]) - origin) / scale).into());
    let (mut flat, mut ears) = (Vec::new(), Vec::<u32>::new());
    if !(scale.is_normal() && project3d_to_2d(&Vec::from_iter(scaled), face.len(), &mut flat)) {
        return fan;
    }
    Earcut::new().earcut(flat, &[], &mut ears);
    let upright = |[a, b, c]: [usize; 3]| match area(&[a, b, c]).dot(&normal) < 0.0 {
        true => [a, c, b],
        false => [a, b, c],
    };
    let ears =
        Vec::from_iter(ears.as_chunks().0.iter().map(|ear| upright(ear.map(|k| face[k as usize]))));
    // The ears of a polygon that crosses itself leave a gap in the surface, which the fan never does.
    let gap = ears.iter().map(area).sum::<Vector3<f64>>() - normal;
    if gap.norm() <= GAP * normal.norm() { ears } else { fan }
}
