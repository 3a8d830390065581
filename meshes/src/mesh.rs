//! A mesh on the host, and the checks of its cells.

use std::sync::Arc;

use costate::{Field, Real, Runtime, Vector};
use nalgebra::{Matrix3, Vector3};
use rustc_hash::FxHashMap;

use crate::basis::shape_functions;
use crate::cell::{CellKey, CellKind};
use crate::error::{MeshError, Result, ensure};
use crate::tables::points;

/// Kernels count in `i32`.
pub(crate) const MOST_INDICES: usize = i32::MAX as usize;
/// A cell is flat if its measure is below this part of the product of its sides.
const FLAT: f64 = 1e-12;

/// Vertices in space, and cells of one kind between them. A plane mesh has z = 0.
///
/// ```
/// # use costate_meshes::{CellKind, Mesh};
/// let square = vec![[0., 0., 0.], [1., 0., 0.], [1., 1., 0.], [0., 1., 0.]];
/// let mesh = Mesh::new(CellKind::Triangle, square, vec![0, 1, 2, 0, 2, 3])?;
/// assert_eq!((mesh.edges().cells().len(), mesh.boundary().cells().len()), (5, 4));
/// # Ok::<(), costate_meshes::MeshError>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Mesh {
    pub(crate) kind: CellKind,
    pub(crate) corners: Vec<usize>,
    pub(crate) vertices: Arc<Vec<[f64; 3]>>,
    /// The middles of curved edges, faces and cells, from a file of the second order.
    pub(crate) middles: Arc<FxHashMap<CellKey, [f64; 3]>>,
    pub(crate) groups: Vec<PhysicalGroup>,
}

/// Cells that a file has named.
#[derive(Clone, PartialEq)]
pub(crate) struct PhysicalGroup {
    /// The file's name for it, if it has one, and then its dimension and tag, as in `surface 3`.
    pub names: Vec<String>,
    pub kind: CellKind,
    pub corners: Vec<usize>,
}

impl Mesh {
    /// `corners` lists the vertices of each cell in turn, counted from zero. A cell may have either
    /// orientation. An index out of range, and a cell that is flat or folded over itself, are refused.
    pub fn new(kind: CellKind, vertices: Vec<[f64; 3]>, corners: Vec<usize>) -> Result<Self> {
        let (count, each) = (corners.len(), kind.corners());
        ensure!(count.is_multiple_of(each), "{count} corners do not make cells of {each} each");
        check_vertices(&vertices)?;
        for (number, cell) in corners.chunks(each).enumerate() {
            check_indices(cell, vertices.len()).map_err(|e| e.at(format!("cell {number}")))?;
        }
        let mesh = Self::unchecked(kind, vertices, corners);
        mesh.check_cells(|number| format!("cell {number}")).map(|()| mesh)
    }

    pub(crate) fn unchecked(kind: CellKind, vertices: Vec<[f64; 3]>, corners: Vec<usize>) -> Self {
        Self { kind, corners, vertices: vertices.into(), middles: Arc::default(), groups: vec![] }
    }

    /// Other cells on the same vertices.
    pub(crate) fn with_cells(&self, kind: CellKind, corners: Vec<usize>) -> Self {
        let (vertices, middles) = (self.vertices.clone(), self.middles.clone());
        Self { kind, corners, vertices, middles, groups: vec![] }
    }

    /// The shape of its cells.
    pub fn kind(&self) -> CellKind {
        self.kind
    }

    /// The positions of all vertices, including those that no cell uses.
    pub fn vertices(&self) -> &[[f64; 3]] {
        &self.vertices
    }

    /// A new field of the positions of the vertices. With `D` = 2 it leaves z out.
    pub fn positions<T: Real, const D: usize>(
        &self,
        rt: &Runtime,
        name: &str,
    ) -> costate::Result<Field<Vector<T, D>>> {
        points(rt, name, self.vertices())
    }

    /// The vertices of each cell.
    pub fn cells(&self) -> std::slice::ChunksExact<'_, usize> {
        self.corners.chunks_exact(self.kind.corners())
    }

    /// The vertices of one cell.
    ///
    /// # Panics
    ///
    /// If there is no such cell, as a slice does.
    pub fn cell(&self, number: usize) -> &[usize] {
        &self.corners[number * self.kind.corners()..][..self.kind.corners()]
    }

    /// The mean of a cell's vertices. It panics as [`cell`](Self::cell) does.
    pub fn centre(&self, number: usize) -> [f64; 3] {
        self.mean(self.cell(number).iter().copied())
    }

    pub(crate) fn mean(&self, vertices: impl Iterator<Item = usize>) -> [f64; 3] {
        let add = |(sum, count), vertex| (sum + self.position(vertex), count + 1.0);
        let (sum, count) = vertices.fold((Vector3::zeros(), 0.0), add);
        (sum / count).into()
    }

    pub(crate) fn position(&self, vertex: usize) -> Vector3<f64> {
        self.vertices[vertex].into()
    }

    /// The names of the physical groups of a Gmsh file. A group without a name is called by its
    /// dimension and its tag: `point 1`, `curve 1`, `surface 1` or `volume 1`.
    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().map(|group| &*group.names[0])
    }

    /// The cells of a physical group, on the same vertices. Any group can also be called by its
    /// dimension and its tag. Of two groups with one name, this is the one of higher dimension.
    pub fn group(&self, name: &str) -> Result<Self> {
        match self.groups.iter().rfind(|group| group.names.iter().any(|known| known == name)) {
            Some(group) => Ok(self.with_cells(group.kind, group.corners.clone())),
            None => {
                let known = self.groups().map(String::from).collect();
                Err(MeshError::NoSuchGroup { name: name.into(), known })
            }
        }
    }

    /// The cells whose numbers `keep` accepts, on the same vertices.
    pub fn filter(&self, mut keep: impl FnMut(usize) -> bool) -> Self {
        let kept = self.cells().enumerate().filter(|&(number, _)| keep(number));
        self.with_cells(self.kind, kept.flat_map(|(_, cell)| cell).copied().collect())
    }

    /// The cells all of whose vertices lie at places that `contains` accepts.
    pub fn within(&self, contains: impl Fn([f64; 3]) -> bool) -> Self {
        self.filter(|cell| self.cell(cell).iter().all(|&vertex| contains(self.vertices[vertex])))
    }

    /// The same cells and groups with each vertex moved, as by a change of units.
    pub fn mapped(&self, map: impl Fn([f64; 3]) -> [f64; 3]) -> Result<Self> {
        let vertices = Vec::from_iter(self.vertices.iter().map(|&vertex| map(vertex)));
        check_vertices(&vertices)?;
        let middles = self.middles.iter().map(|(&key, &middle)| (key, map(middle))).collect();
        Ok(Self { vertices: vertices.into(), middles: Arc::new(middles), ..self.clone() })
    }

    /// The same cells, without groups and without the vertices that no cell uses.
    pub fn compacted(&self) -> Self {
        let used = self.used_vertices();
        let mut numbers = vec![None; self.vertices.len()];
        used.iter().enumerate().for_each(|(new, &old)| numbers[old] = Some(new));
        let vertices = used.iter().map(|&old| self.vertices[old]).collect();
        let corners = self.corners.iter().filter_map(|&old| numbers[old]).collect();
        let middles = self.middles.iter().filter_map(|(key, &middle)| {
            let renumbered = key.vertices().map(|old| numbers[old]).collect::<Option<Vec<_>>>()?;
            Some((CellKey::new(renumbered), middle))
        });
        let middles = Arc::new(middles.collect());
        Self { middles, ..Self::unchecked(self.kind, vertices, corners) }
    }

    /// The numbers of the vertices that its cells use, in rising order.
    pub fn used_vertices(&self) -> Vec<usize> {
        let mut is_used = vec![false; self.vertices.len()];
        self.corners.iter().for_each(|&vertex| is_used[vertex] = true);
        (0..is_used.len()).filter(|&vertex| is_used[vertex]).collect()
    }

    /// Whether all vertices have the same z.
    pub(crate) fn is_plane(&self) -> bool {
        self.vertices.iter().all(|vertex| vertex[2] == self.vertices[0][2])
    }

    /// The same cells, with a positive volume if they are solids and anticlockwise if they lie in a
    /// plane mesh. Other cells have no orientation to prefer.
    pub(crate) fn oriented(&self) -> Self {
        let mut oriented = self.with_cells(self.kind, self.corners.clone());
        if self.kind.dimension() == 3 || (self.kind.dimension() == 2 && self.is_plane()) {
            let gradients = &gradients_inside(self.kind)[0];
            for (old, new) in self.cells().zip(oriented.corners.chunks_mut(self.kind.corners())) {
                if self.relative_measure(old, gradients).z < 0.0 {
                    new.iter_mut()
                        .zip(self.kind.mirrored())
                        .for_each(|(to, &from)| *to = old[from]);
                }
            }
        }
        oriented
    }

    /// Refuses the first cell that is flat or folded, at the `place` that its number stands for.
    pub(crate) fn check_cells(&self, place: impl Fn(usize) -> String) -> Result<()> {
        let samples = gradients_inside(self.kind);
        for (number, cell) in self.cells().enumerate() {
            let first = self.relative_measure(cell, &samples[0]);
            let agrees =
                |gradients: &Vec<_>| self.relative_measure(cell, gradients).dot(&first) > 0.0;
            let fault = match (first.norm() > FLAT, self.kind.dimension()) {
                (true, _) if samples[1..].iter().all(agrees) => continue,
                (true, _) => "is folded over itself; check the order of its corners",
                (false, 1) => "has no length",
                (false, 2) => "has no area",
                (false, _) => "has no volume",
            };
            let reason = format!("the cell at {:?} {fault}", self.centre(number));
            return Err(MeshError::new(reason).at(place(number)));
        }
        Ok(())
    }

    /// The direction of a line, the normal of a face, or a solid's signed volume along z, at the point
    /// where the shape functions have these gradients. It has unit length where the sides meet at right
    /// angles, and none or NaN where they are dependent.
    fn relative_measure(&self, cell: &[usize], gradients: &[Vector3<f64>]) -> Vector3<f64> {
        let arm = |vertex| self.position(vertex) - self.position(cell[0]);
        let terms =
            cell.iter().zip(gradients).map(|(&vertex, slope)| arm(vertex) * slope.transpose());
        let jacobian: Matrix3<f64> = terms.sum();
        let side = |axis| jacobian.column(axis).normalize();
        match self.kind.dimension() {
            0 => Vector3::z(),
            1 => side(0),
            2 => side(0).cross(&side(1)),
            _ => Vector3::z() * side(0).cross(&side(1)).dot(&side(2)),
        }
    }
}

/// The gradients of the linear shape functions at each Gauss point; those of a simplex are constant.
fn gradients_inside(kind: CellKind) -> Vec<Vec<Vector3<f64>>> {
    let corners = &kind.reference()[..if kind.is_simplex() { 1 } else { kind.corners() }];
    let points = corners.iter().map(|corner| corner.map(|x| 0.5 + (x - 0.5) / 3f64.sqrt()));
    points.map(|at| shape_functions(kind, 1, at).iter().map(|f| f.gradient).collect()).collect()
}

pub(crate) fn check_position(position: [f64; 3]) -> Result<[f64; 3]> {
    for coordinate in position {
        ensure!(coordinate.is_finite(), "a vertex has the coordinate {coordinate}");
    }
    Ok(position)
}

pub(crate) fn check_vertices(vertices: &[[f64; 3]]) -> Result<()> {
    ensure!(vertices.len() <= MOST_INDICES, "a mesh may have {MOST_INDICES} vertices at most");
    for (number, &vertex) in vertices.iter().enumerate() {
        check_position(vertex).map_err(|error| error.at(format!("vertex {number}")))?;
    }
    Ok(())
}

pub(crate) fn check_indices(cell: &[usize], count: usize) -> Result<()> {
    for &vertex in cell {
        ensure!(vertex < count, "there is no vertex {vertex}, as {count} are counted from 0");
    }
    Ok(())
}

impl std::fmt::Debug for Mesh {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Mesh")
            .field("kind", &self.kind)
            .field("vertices", &self.vertices.len())
            .field("cells", &self.cells().len())
            .field("groups", &Vec::from_iter(self.groups()))
            .finish()
    }
}
