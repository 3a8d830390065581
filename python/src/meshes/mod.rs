//! The class `Mesh`.

mod bvh;
mod elements;

use std::{collections::BTreeMap, path::PathBuf};

pub use bvh::Bvh;
use costate::ndarray::{Array2, ArrayD, aview2};
use costate_meshes::{self as meshes, CellKind, MeshError, Relation};
pub use elements::{FunctionSpace, QuadraturePoint, Region, Sample};
use numpy::{IntoPyArray, PyArray1, PyArray2, ToPyArray};
use pyo3::prelude::*;

use crate::{
    arrays::rounded,
    errors::{FirstFailure, argument_error, exception},
};

const KINDS: [(&str, CellKind); 6] = [
    ("point", CellKind::Point),
    ("line", CellKind::Line),
    ("triangle", CellKind::Triangle),
    ("quadrilateral", CellKind::Quadrilateral),
    ("tetrahedron", CellKind::Tetrahedron),
    ("hexahedron", CellKind::Hexahedron),
];

/// The start of each row and one past the last, and the entries of all rows.
type Rows<'py> = (Bound<'py, PyArray1<i32>>, Bound<'py, PyArray1<i32>>);

fn kind_named(name: &str) -> PyResult<CellKind> {
    let refusal = || {
        argument_error(format!("the kind {name:?} is none of {:?}", KINDS.map(|(name, _)| name)))
    };
    KINDS.iter().find(|(known, _)| *known == name).map(|&(_, kind)| kind).ok_or_else(refusal)
}

fn points_of(given: &Bound<PyAny>) -> PyResult<Vec<[f64; 3]>> {
    let points = rounded::<f64>(given)?;
    let points = points.as_array();
    if !matches!(points.shape(), [_, 1..=3]) {
        return Err(exception(
            "ShapeError",
            "each vertex is a row of up to three coordinates".into(),
        ));
    }
    Ok(points
        .rows()
        .into_iter()
        .map(|row| std::array::from_fn(|axis| row.get(axis).copied().unwrap_or(0.0)))
        .collect())
}

fn rows_of<'py>(py: Python<'py>, relation: &Relation) -> Rows<'py> {
    let ends = relation.rows().scan(0, |end, row| {
        *end += row.len() as i32;
        Some(*end)
    });
    let entries = Vec::from_iter(relation.rows().flatten().map(|&entry| entry as i32));
    (Vec::from_iter([0].into_iter().chain(ends)).into_pyarray(py), entries.into_pyarray(py))
}

/// Vertices in space, and cells of one kind between them. `cells` has a row of vertex numbers for each.
///
/// A relation comes as compressed rows: `starts, entries`, where row `k` is `entries[starts[k]:starts[k + 1]]`.
#[pyclass(frozen, module = "costate.meshes")]
pub struct Mesh(pub meshes::Mesh);

impl Mesh {
    fn of(class: &str, made: Result<meshes::Mesh, MeshError>) -> PyResult<Self> {
        made.map(Self).map_err(|error| exception(class, error.to_string()))
    }
}

#[pymethods]
impl Mesh {
    #[new]
    fn new(
        py: Python,
        kind: &str,
        vertices: &Bound<PyAny>,
        cells: &Bound<PyAny>,
    ) -> PyResult<Self> {
        let (kind, vertices, cells) =
            (kind_named(kind)?, points_of(vertices)?, rounded::<i64>(cells)?);
        let cells = cells.as_array();
        let corners: Option<Vec<_>> = cells.iter().map(|&corner| corner.try_into().ok()).collect();
        let corners =
            corners.filter(|_| matches!(cells.shape(), [_, count] if *count == kind.corners()));
        let refusal = || {
            argument_error(format!(
                "each cell is a row of {} vertex numbers, from 0 on",
                kind.corners()
            ))
        };
        let corners = corners.ok_or_else(refusal)?;
        Self::of("ArgumentError", py.detach(|| meshes::Mesh::new(kind, vertices, corners)))
    }

    /// Reads an OBJ, STL, PLY or Gmsh file.
    #[staticmethod]
    fn read(py: Python, path: PathBuf) -> PyResult<Self> {
        Self::of("FileError", py.detach(|| meshes::Mesh::read(path)))
    }

    /// As `read`, from the contents of such a file.
    #[staticmethod]
    fn parse(py: Python, contents: &[u8]) -> PyResult<Self> {
        Self::of("FileError", py.detach(|| meshes::Mesh::parse(contents)))
    }

    /// A surface of triangles from polygons, which may be concave.
    #[staticmethod]
    fn surface(py: Python, vertices: &Bound<PyAny>, faces: Vec<Vec<usize>>) -> PyResult<Self> {
        let vertices = points_of(vertices)?;
        Self::of("ArgumentError", py.detach(|| meshes::Mesh::surface(vertices, faces)))
    }

    /// Fills the box from the origin to `size` with `counts` smaller boxes, each cut into cells.
    #[staticmethod]
    fn grid(py: Python, kind: &str, counts: Vec<usize>, size: Vec<f64>) -> PyResult<Self> {
        let kind = kind_named(kind)?;
        Self::of("ArgumentError", py.detach(|| meshes::Mesh::grid(kind, &counts, &size)))
    }

    /// The shape of its cells, such as "triangle".
    #[getter]
    fn kind(&self) -> &'static str {
        KINDS.iter().find(|(_, kind)| *kind == self.0.kind()).map_or("", |(name, _)| name)
    }

    /// A row of three coordinates for each, including those that no cell uses.
    #[getter]
    fn vertices<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray2<f64>> {
        aview2(self.0.vertices()).to_pyarray(py)
    }

    /// A row of vertex numbers for each.
    #[getter]
    fn cells<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray2<i32>> {
        let shape = (self.0.cells().len(), self.0.kind().corners());
        Array2::from_shape_fn(shape, |(cell, corner)| self.0.cell(cell)[corner] as i32)
            .into_pyarray(py)
    }

    /// The names of the physical groups of a Gmsh file.
    #[getter]
    fn groups(&self) -> Vec<&str> {
        self.0.groups().collect()
    }

    /// The cells of a physical group, on the same vertices.
    fn group(&self, name: &str) -> PyResult<Self> {
        Self::of("ArgumentError", self.0.group(name))
    }

    /// The cells for which `keep` is true, on the same vertices.
    fn filter(&self, keep: &Bound<PyAny>) -> PyResult<Self> {
        let keep = Vec::from_iter(rounded::<bool>(keep)?.as_array().iter().copied());
        if keep.len() != self.0.cells().len() {
            return Err(exception("ShapeError", "`keep` has a boolean for each cell".into()));
        }
        Ok(Self(self.0.filter(|cell| keep[cell])))
    }

    /// The cells at all of whose vertices `contains(x, y, z)` is true, on the same vertices.
    fn within(&self, contains: &Bound<PyAny>) -> PyResult<Self> {
        let failure = FirstFailure::default();
        let test = |[x, y, z]: [f64; 3]| failure.run(|| contains.call1((x, y, z))?.is_truthy());
        let part = self.0.within(|vertex| test(vertex).unwrap_or(false));
        failure.finish(Self(part))
    }

    /// The same cells and groups, with each vertex at the three coordinates that `map(x, y, z)` gives.
    fn mapped(&self, map: &Bound<PyAny>) -> PyResult<Self> {
        let failure = FirstFailure::default();
        let moved = |[x, y, z]: [f64; 3]| failure.run(|| map.call1((x, y, z))?.extract());
        let mesh = self.0.mapped(|vertex| moved(vertex).unwrap_or(vertex));
        Self::of("ArgumentError", failure.finish(mesh)?)
    }

    /// The same cells, without groups and without the vertices that no cell uses.
    fn compacted(&self) -> Self {
        Self(self.0.compacted())
    }

    /// Each edge once.
    fn edges(&self, py: Python) -> Self {
        Self(py.detach(|| self.0.edges()))
    }

    /// Each face of a solid once, or each edge of a surface.
    fn facets(&self, py: Python) -> Self {
        Self(py.detach(|| self.0.facets()))
    }

    /// The facets that belong to only one cell. Those of a solid face outwards.
    fn boundary(&self, py: Python) -> Self {
        Self(py.detach(|| self.0.boundary()))
    }

    /// The surface as triangles.
    fn triangles(&self, py: Python) -> Self {
        Self(py.detach(|| self.0.triangles()))
    }

    /// For each vertex, the others that share an edge with it.
    fn neighbours<'py>(&self, py: Python<'py>) -> Rows<'py> {
        rows_of(py, &py.detach(|| self.0.neighbours()))
    }

    /// For each vertex, the cells that it is a corner of.
    fn cells_of_vertices<'py>(&self, py: Python<'py>) -> Rows<'py> {
        rows_of(py, &py.detach(|| self.0.corners().transposed()))
    }

    /// For each of its cells, the cells of `other` that are part of it, equal it or contain it.
    fn incidence<'py>(&self, py: Python<'py>, other: &Self) -> Rows<'py> {
        rows_of(py, &py.detach(|| self.0.incidence(&other.0)))
    }

    /// Writes a file for ParaView, with named arrays whose first axis counts the vertices or the cells.
    #[pyo3(signature = (path, by_vertex = BTreeMap::new(), by_cell = BTreeMap::new()))]
    fn write_vtk(
        &self,
        path: PathBuf,
        by_vertex: BTreeMap<String, Bound<PyAny>>,
        by_cell: BTreeMap<String, Bound<PyAny>>,
    ) -> PyResult<()> {
        let owned =
            |arrays: BTreeMap<String, Bound<PyAny>>| -> PyResult<Vec<(String, ArrayD<f64>)>> {
                arrays
                    .into_iter()
                    .map(|(name, array)| Ok((name, rounded::<f64>(&array)?.as_array().to_owned())))
                    .collect()
            };
        let all = [owned(by_vertex)?, owned(by_cell)?];
        let [by_vertex, by_cell] = all.each_ref().map(|arrays| {
            Vec::from_iter(arrays.iter().map(|(name, array)| (&**name, array.view())))
        });
        self.0
            .write_vtk(path, &by_vertex, &by_cell)
            .map_err(|error| exception("FileError", error.to_string()))
    }

    fn __repr__(&self) -> String {
        format!(
            "<Mesh of {} vertices and {} cells of the kind {}>",
            self.0.vertices().len(),
            self.0.cells().len(),
            self.kind()
        )
    }
}
