//! The parts of a mesh, as meshes on the same vertices, and the relations between meshes.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::cell::{CellKey, CellKind};
use crate::{Mesh, Relation};

impl Mesh {
    /// Each edge once, in the order in which the cells first meet them.
    pub fn edges(&self) -> Self {
        self.distinct_parts(CellKind::Line)
    }

    /// Each face of a solid mesh once, or each edge of a surface.
    pub fn facets(&self) -> Self {
        self.oriented().distinct_parts(self.kind.facets().0)
    }

    /// The facets that belong to only one cell. The faces of a solid face outwards, and the edges of a
    /// plane mesh have it on their left.
    pub fn boundary(&self) -> Self {
        let (oriented, (kind, _)) = (self.oriented(), self.kind.facets());
        let mut uses = FxHashMap::<CellKey, u32>::default();
        for (cell, part) in oriented.all_parts(kind) {
            *uses.entry(CellKey::of_part(cell, part)).or_default() += 1;
        }
        oriented.select_parts(kind, |key| uses[&key] == 1 && kind != self.kind)
    }

    /// The surface as triangles: the boundary of a solid, and two triangles for each quadrilateral.
    /// Points and lines have none.
    pub fn triangles(&self) -> Self {
        let corners = match self.kind {
            CellKind::Point | CellKind::Line => Vec::new(),
            CellKind::Triangle => self.corners.clone(),
            CellKind::Quadrilateral => self.cells().flat_map(|cell| self.halves(cell)).collect(),
            CellKind::Tetrahedron | CellKind::Hexahedron => return self.boundary().triangles(),
        };
        self.with_cells(CellKind::Triangle, corners)
    }

    /// The two triangles of a quadrilateral, cut along a diagonal that lies inside it.
    pub(crate) fn halves(&self, cell: &[usize]) -> [usize; 6] {
        let [b, c, d] = [1, 2, 3].map(|k| self.position(cell[k]) - self.position(cell[0]));
        let is_inside = b.cross(&c).dot(&c.cross(&d)) > 0.0;
        (if is_inside { [0, 1, 2, 0, 2, 3] } else { [0, 1, 3, 1, 2, 3] }).map(|k| cell[k])
    }

    /// The vertices of each cell. Its [transpose](Relation::transposed) gives the cells of each vertex.
    pub fn corners(&self) -> Relation {
        Relation::from_rows(self.cells().map(|cell| cell.iter().copied()), self.vertices.len())
    }

    /// For each vertex, the others that share an edge with it, in rising order.
    pub fn neighbours(&self) -> Relation {
        let edges = self.edges();
        let of_vertex = edges.corners().transposed();
        let rows = of_vertex.rows().enumerate().map(|(vertex, row)| {
            let other = |&edge: &usize| edges.cell(edge).iter().sum::<usize>() - vertex;
            let mut others = Vec::from_iter(row.iter().map(other));
            others.sort_unstable();
            others
        });
        Relation::from_rows(rows, self.vertices.len())
    }

    /// For each of its cells, the cells of `other` that are part of it, equal it or contain it. The two
    /// meshes number their vertices alike.
    ///
    /// `mesh.incidence(&mesh.edges())` has the edges of each cell, `edges.incidence(&mesh)` the cells
    /// around each edge, and `group.incidence(&mesh)` the number in the mesh of each cell of a group.
    pub fn incidence(&self, other: &Self) -> Relation {
        if other.kind.dimension() > self.kind.dimension() {
            return other.incidence(self).transposed();
        }
        let keys = other.cells().map(|cell| CellKey::new(cell.iter().copied()));
        let numbers: FxHashMap<CellKey, usize> = keys.zip(0..).collect();
        let (numbers, parts) = (&numbers, self.kind.parts(other.kind));
        let rows = self.cells().map(|cell| {
            parts.iter().filter_map(move |part| numbers.get(&CellKey::of_part(cell, part)).copied())
        });
        Relation::from_rows(rows, other.cells().len())
    }

    pub(crate) fn all_parts(&self, kind: CellKind) -> impl Iterator<Item = (&[usize], &[usize])> {
        let parts = self.kind.parts(kind);
        self.cells().flat_map(move |cell| parts.iter().map(move |&part| (cell, part)))
    }

    fn select_parts(&self, kind: CellKind, mut keep: impl FnMut(CellKey) -> bool) -> Self {
        let kept = self.all_parts(kind).filter(|(cell, part)| keep(CellKey::of_part(cell, part)));
        self.with_cells(kind, kept.flat_map(|(cell, part)| part.iter().map(|&k| cell[k])).collect())
    }

    fn distinct_parts(&self, kind: CellKind) -> Self {
        let mut seen = FxHashSet::default();
        self.select_parts(kind, |key| seen.insert(key))
    }
}
