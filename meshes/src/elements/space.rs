//! The nodes of a mesh's elements.

use std::sync::{Mutex, PoisonError};

use costate::ndarray::{ArrayD, Axis};
use costate::{IntoValue, Owner, prelude::*};
use nalgebra::Vector3;
use rustc_hash::FxHashMap;

use super::Region;
use crate::cell::CellKey;
use crate::error::ensure;
use crate::tables::{indices, points};
use crate::{CellKind, Mesh};

const HIGHEST_QUADRATURE: usize = 20;

/// The most that the spacing of the floats at the nodes may be, as a share of a typical cell.
const MOST_DISTORTION: f64 = 0.005;

/// Lagrange elements of degree 1 or 2 on a mesh, in a space of `D` dimensions.
///
/// The first nodes are the vertices of the mesh, in their order. Degree 2 adds one for each edge,
/// quadrilateral and hexahedron. The elements are isoparametric, so they are curved if the mesh came from a
/// file of the second order, or if those nodes are moved.
///
/// It owns its [`positions`](Self::positions) and the tables of its regions, so keep it while those are in use.
#[derive(Debug)]
pub struct FunctionSpace<T: Real, const D: usize> {
    owner: Mutex<Owner>,
    rt: Runtime,
    mesh: Mesh,
    degree: usize,
    nodes: Vec<[f64; 3]>,
    /// The node in the middle of each edge, quadrilateral and hexahedron.
    middles: FxHashMap<CellKey, usize>,
    positions: Field<Vector<T, D>>,
    /// The vertices that no cell uses, such as the centre of a circle in a Gmsh file.
    strays: Option<Field<i32>>,
}

impl<T: Real, const D: usize> FunctionSpace<T, D> {
    /// The cells may have fewer than `D` dimensions, as a curved surface has. Coordinates past the first
    /// `D` must be the same for all vertices.
    pub fn new(rt: &Runtime, mesh: &Mesh, degree: usize) -> Result<Self> {
        let (kind, vertices) = (mesh.kind(), mesh.vertices());
        ensure!(matches!(degree, 1 | 2), "elements have the degree 1 or 2, not {degree}");
        ensure!(mesh.cells().len() > 0, "the mesh has no cells");
        let fits = vertices.iter().all(|vertex| vertex.get(D..) == vertices[0].get(D..));
        ensure!(fits, "the mesh does not lie in the space of its first {D} coordinates");
        mesh.check_cells(|number| format!("cell {number}"))?;
        ensure!(
            distance_in_cells(mesh, D) * T::epsilon().as_f64() < MOST_DISTORTION,
            "the mesh is so far from the origin that rounding its positions would distort its cells; \
             move it with `mapped`, or use `f64`"
        );

        let (mut nodes, mut middles) = (vertices.to_vec(), FxHashMap::default());
        let parts = kind.nodes(degree).split_off(kind.corners());
        for cell in mesh.cells() {
            for part in &parts {
                middles.entry(CellKey::of_part(cell, part)).or_insert_with(|| {
                    nodes.push(middle(mesh, cell, part));
                    nodes.len() - 1
                });
            }
        }

        let (mut owner, used) = (Owner::new(rt), mesh.used_vertices());
        let positions = owner.adopt(points(rt, "nodes", &nodes)?);
        let strays = Vec::from_iter((0..vertices.len()).filter(|k| used.binary_search(k).is_err()));
        let strays = match strays.is_empty() {
            true => None,
            false => Some(owner.adopt(indices(rt, "stray nodes", &strays)?)),
        };
        // A curve or a surface in a larger space keeps the side that its corners give it.
        let mesh = if kind.dimension() == D { mesh.oriented() } else { mesh.clone() };
        let (owner, rt) = (Mutex::new(owner), rt.clone());
        Ok(Self { owner, rt, mesh, degree, nodes, middles, positions, strays })
    }

    /// Where the nodes were when the space was made.
    pub fn nodes(&self) -> &[[f64; 3]] {
        &self.nodes
    }

    /// Where the nodes are. Every integral reads this, so as a parameter it gives derivatives by the shape.
    pub fn positions(&self) -> Field<Vector<T, D>> {
        self.positions
    }

    /// A new field with an element for each node.
    pub fn field<E: Element>(&self, name: &str) -> Result<Field<E>> {
        self.rt.field(name, [self.nodes.len()])
    }

    /// The values of such a field at the vertices, as [`Mesh::write_vtk`] takes them.
    #[track_caller]
    pub fn read_at_vertices<E: Element>(&self, field: Field<E>) -> Result<ArrayD<E::Scalar>> {
        self.check_shape(field)?;
        let vertices = ..self.mesh.vertices().len();
        Ok(self.rt.read(field)?.slice_axis(Axis(0), vertices.into()).to_owned())
    }

    /// The nodes on a part of the mesh, such as a group or its boundary, in rising order.
    pub fn nodes_on(&self, part: &Mesh) -> Result<Vec<usize>> {
        let mut nodes = self.cell_nodes(part)?;
        nodes.sort_unstable();
        nodes.dedup();
        Ok(nodes)
    }

    /// Sets a field at the nodes on a part of the mesh, as for the mask or the values of fixed unknowns.
    #[track_caller]
    pub fn fill_on<E: Element>(
        &self,
        part: &Mesh,
        field: Field<E>,
        value: impl IntoValue<E> + Copy,
    ) -> Result<()> {
        self.check_shape(field)?;
        let (nodes, mut owner) = (self.nodes_on(part)?, Owner::new(&self.rt));
        let listed: Field<i32> = owner.adopt(indices(&self.rt, "nodes of a part", &nodes)?);
        let fill = || parallel(nodes.len(), |k| field.set(listed.at(k), value));
        self.rt.kernel("fill on a part", fill)?.launch(())
    }

    /// The cells of a part of the mesh, to integrate over: the mesh itself, a group, or some of its
    /// faces, edges or points. The quadrature is exact for the product of two shape functions.
    pub fn region(&self, part: &Mesh) -> Result<Region<T, D>> {
        self.region_with_quadrature(part, 2 * self.degree)
    }

    /// As [`region`](Self::region), with a quadrature that is exact for polynomials of `degree`, up to 20.
    /// Linear triangles and tetrahedra need only 0 for a density of the gradient alone.
    pub fn region_with_quadrature(&self, part: &Mesh, degree: usize) -> Result<Region<T, D>> {
        ensure!(degree <= HIGHEST_QUADRATURE, "a quadrature of degree {degree} is too high");
        let cells = self.cell_nodes(part)?;
        let mut owner = self.owner.lock().unwrap_or_else(PoisonError::into_inner);
        let element = (part.kind(), self.degree);
        let mut region =
            Region::new(&mut owner, element, degree, cells, self.positions, self.strays)?;
        if D == 1 && part.kind() == CellKind::Point {
            region.end_normals =
                Some(owner.adopt(points(&self.rt, "normals", &self.end_normals(part))?));
        }
        Ok(region)
    }

    /// For each of some points on a line, the direction away from the first cell that has it.
    fn end_normals(&self, ends: &Mesh) -> Vec<[f64; 3]> {
        let away = |(end, cells): (usize, &[usize])| {
            [(ends.centre(end)[0] - self.mesh.centre(cells[0])[0]).signum(), 0.0, 0.0]
        };
        ends.incidence(&self.mesh).rows().enumerate().map(away).collect()
    }

    /// The nodes of each cell of a part in turn. Each is oriented as the first cell of the mesh that has
    /// it would have it, so a face on the boundary faces outwards.
    fn cell_nodes(&self, part: &Mesh) -> Result<Vec<usize>> {
        ensure!(part.cells().len() > 0, "the part of the mesh has no cells");
        ensure!(
            part.vertices().len() == self.mesh.vertices().len(),
            "the part is not on the vertices of the space's mesh"
        );
        let key = |cell: &[usize]| CellKey::new(cell.iter().copied());
        let mut owners: FxHashMap<_, _> = part.cells().map(|cell| (key(cell), None)).collect();
        for (cell, corners) in self.mesh.all_parts(part.kind()) {
            if let Some(owner) = owners.get_mut(&CellKey::of_part(cell, corners)) {
                owner.get_or_insert((cell, corners));
            }
        }

        let (layout, mut nodes) = (part.kind().nodes(self.degree), Vec::new());
        for (number, vertices) in part.cells().enumerate() {
            let Some((cell, corners)) = owners[&key(vertices)] else {
                let reason = format!(
                    "cell {number} of the part is no cell, face, edge or vertex of the space's mesh"
                );
                return Err(Error::InvalidArgument(reason));
            };
            nodes.extend(layout.iter().map(|&amid| match amid {
                &[corner] => cell[corners[corner]],
                _ => self.middles[&CellKey::new(amid.iter().map(|&corner| cell[corners[corner]]))],
            }));
        }
        Ok(nodes)
    }

    fn check_shape<E: Element>(&self, field: Field<E>) -> Result<()> {
        let (shape, nodes) = (self.rt.shape(&field)?, self.nodes.len());
        ensure!(
            shape == [&[nodes], E::SHAPE].concat(),
            "a field has the shape {shape:?}, and the space has {nodes} nodes"
        );
        Ok(())
    }
}

/// The node in the middle of a `part` of a cell. A file of serendipity elements has only those of the edges. A face
/// or a cell then bulges as their shape functions say, since a flat one would cost an order of accuracy.
fn middle(mesh: &Mesh, cell: &[usize], part: &[usize]) -> [f64; 3] {
    let given = |part| mesh.middles.get(&CellKey::of_part(cell, part)).copied();
    let straight = |part: &[usize]| Vector3::from(mesh.mean(part.iter().map(|&k| cell[k])));
    given(part).unwrap_or_else(|| {
        let edges = mesh.kind().edges().iter().filter(|edge| edge.iter().all(|k| part.contains(k)));
        let bulges = edges.filter_map(|edge| Some(Vector3::from(given(edge)?) - straight(edge)));
        (straight(part) + bulges.sum::<Vector3<f64>>() * 2.0 / part.len() as f64).into()
    })
}

/// For the median cell, the largest of its first `axes` coordinates over its size.
fn distance_in_cells(mesh: &Mesh, axes: usize) -> f64 {
    let ratio = |cell: &[usize]| {
        let first = mesh.position(cell[0]);
        let size = cell.iter().map(|&k| (mesh.position(k) - first).norm()).fold(0.0, f64::max);
        if size > 0.0 { first.rows(0, axes).amax() / size } else { 0.0 }
    };
    let mut ratios = Vec::from_iter(mesh.cells().map(ratio));
    let middle = ratios.len() / 2;
    *ratios.select_nth_unstable_by(middle, f64::total_cmp).1
}
