//! The parts of meshes, and their relations.

use approx::assert_relative_eq;
use costate::prelude::*;
use costate_meshes::{CellKind::*, Mesh};

use crate::support::{assert_refused, enclosed_volume, runtime};

#[test]
fn the_parts_of_a_box_satisfy_eulers_formula() {
    for kind in [Triangle, Quadrilateral, Tetrahedron, Hexahedron] {
        let axes = kind.dimension();
        let mesh = Mesh::grid(kind, &[2, 3, 4][..axes], &[1.0, 2.0, 3.0][..axes]).unwrap();
        let (vertices, cells) = (mesh.vertices().len(), mesh.cells().len());
        let (edges, facets) = (mesh.edges().cells().len(), mesh.facets().cells().len());
        match axes {
            2 => assert_eq!(vertices + cells, edges + 1),
            _ => assert_eq!(vertices + facets, edges + cells + 1),
        }
        let sides = mesh.facets().incidence(&mesh);
        let outer = sides.rows().filter(|cells| cells.len() == 1).count();
        assert_eq!(outer, mesh.boundary().cells().len());
        assert_eq!(mesh.boundary().boundary().cells().len(), 0);
        assert_eq!(
            Mesh::new(
                kind,
                mesh.vertices().into(),
                Vec::from_iter(mesh.cells().flatten().copied())
            )
            .unwrap(),
            mesh
        );
    }
}

#[test]
fn a_boundary_faces_outwards_however_the_cells_are_oriented() {
    for kind in [Tetrahedron, Hexahedron] {
        let mesh = Mesh::grid(kind, &[2, 1, 2], &[1.0, 2.0, 3.0]).unwrap();
        assert_relative_eq!(enclosed_volume(&mesh), 6.0, epsilon = 1e-12);
        let mirrored = mesh.mapped(|[x, y, z]| [-x, y, z]).unwrap();
        assert_relative_eq!(enclosed_volume(&mirrored), 6.0, epsilon = 1e-12);
        let half = mesh.within(|[x, ..]| x < 0.6).compacted();
        assert_eq!(half.vertices().len(), 12);
        assert_relative_eq!(enclosed_volume(&half), 3.0, epsilon = 1e-12);
    }
}

#[test]
fn bad_cells_are_refused_with_their_place() {
    let square = vec![[0., 0., 0.], [1., 0., 0.], [1., 1., 0.], [0., 1., 0.]];
    for (kind, corners, complaint) in [
        (Triangle, &[0, 1, 2, 0, 2, 4][..], "cell 1: there is no vertex 4"),
        (Triangle, &[0, 1, 2, 0], "4 corners do not make cells of 3"),
        (Triangle, &[0, 1, 2, 0, 2, 2], "cell 1: the cell at [0.66"),
        (Quadrilateral, &[0, 1, 3, 2], "is folded over itself"),
        (Tetrahedron, &[0, 1, 2, 3], "has no volume"),
    ] {
        assert_refused(Mesh::new(kind, square.clone(), corners.into()), complaint);
    }
    assert_refused(Mesh::new(Point, vec![[f64::NAN; 3]], vec![0]), "vertex 0");
    assert_refused(Mesh::grid(Hexahedron, &[1 << 20; 3], &[1.0; 3]), "too large");
    assert_refused(Mesh::grid(Hexahedron, &[2, 2], &[1.0; 2]), "needs 3 counts");
    let tiny = square.iter().map(|vertex| vertex.map(|x| 1.0 + 1e-9 * x)).collect();
    assert!(Mesh::new(Quadrilateral, tiny, vec![0, 1, 2, 3]).is_ok());
}

#[test]
fn kernels_loop_over_relations() -> Result<()> {
    let (rt, mesh) = (runtime(), Mesh::grid(Triangle, &[2, 2], &[2.0, 2.0])?);
    let x = mesh.positions::<f64, 2>(&rt, "x")?;
    let (corners, neighbours) = (mesh.corners(), mesh.neighbours());
    assert_eq!(neighbours.row(4), [0, 1, 3, 5, 7, 8]);
    let cells = corners.transposed().upload(&rt, "cells")?;
    let corners = corners.upload(&rt, "corners")?;
    let area = rt.field::<f64>("area", [9])?;
    let measure = rt.kernel("measure", || {
        parallel(9, |vertex| {
            cells.for_each(vertex, |cell| {
                let [a, b, c] = [0, 1, 2].map(|k| x.at(corners.at(cell, k)));
                area.add(vertex, 0.5 * (b - a).cross(c - a));
            });
        });
    })?;
    measure.launch(())?;
    assert_eq!(rt.read(area)?.as_slice().unwrap(), [1., 1.5, 0.5, 1.5, 3., 1.5, 0.5, 1.5, 1.]);

    let overrun = rt.kernel("overrun", || area.set(corners.at(0.into(), 3), 0.0))?;
    assert_refused(overrun.launch(()).and_then(|()| rt.synchronise()), "has no entry 3");
    Ok(())
}
