//! The reference cells: their corners, edges and faces, in the order that Gmsh gives them.

/// The shape of a cell. Its corners are in the order of VTK and Gmsh.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CellKind {
    /// One vertex.
    Point,
    /// Two ends.
    Line,
    /// Three corners.
    Triangle,
    /// Four corners, in order around it.
    Quadrilateral,
    /// Four corners.
    Tetrahedron,
    /// The corners of one face in order around it, and then the corner across from each of them.
    Hexahedron,
}

/// Parts of a cell, each as the numbers of its corners within the cell.
pub(crate) type Parts = &'static [&'static [usize]];

const CORNERS: Parts = &[&[0], &[1], &[2], &[3], &[4], &[5], &[6], &[7]];
const SIMPLEX: [[f64; 3]; 4] = [[0., 0., 0.], [1., 0., 0.], [0., 1., 0.], [0., 0., 1.]];
#[rustfmt::skip]
const CUBE: [[f64; 3]; 8] = [
    [0., 0., 0.], [1., 0., 0.], [1., 1., 0.], [0., 1., 0.],
    [0., 0., 1.], [1., 0., 1.], [1., 1., 1.], [0., 1., 1.],
];

impl CellKind {
    /// How many corners it has.
    pub fn corners(self) -> usize {
        if self.is_simplex() { self.dimension() + 1 } else { 1 << self.dimension() }
    }

    /// From 0 for a point to 3 for a solid.
    pub fn dimension(self) -> usize {
        match self {
            Self::Point => 0,
            Self::Line => 1,
            Self::Triangle | Self::Quadrilateral => 2,
            Self::Tetrahedron | Self::Hexahedron => 3,
        }
    }

    pub(crate) fn is_simplex(self) -> bool {
        !matches!(self, Self::Quadrilateral | Self::Hexahedron)
    }

    /// The corners of the reference cell, which is the unit simplex or the unit cube.
    pub(crate) fn reference(self) -> &'static [[f64; 3]] {
        let all: &[_] = if self.is_simplex() { &SIMPLEX } else { &CUBE };
        &all[..self.corners()]
    }

    #[rustfmt::skip]
    pub(crate) fn edges(self) -> Parts {
        match self {
            Self::Point => &[],
            Self::Line => &[&[0, 1]],
            Self::Triangle => &[&[0, 1], &[1, 2], &[2, 0]],
            Self::Quadrilateral => &[&[0, 1], &[1, 2], &[2, 3], &[3, 0]],
            Self::Tetrahedron => &[&[0, 1], &[1, 2], &[2, 0], &[3, 0], &[3, 2], &[3, 1]],
            Self::Hexahedron => &[
                &[0, 1], &[0, 3], &[0, 4], &[1, 2], &[1, 5], &[2, 3],
                &[2, 6], &[3, 7], &[4, 5], &[4, 7], &[5, 6], &[6, 7],
            ],
        }
    }

    /// The parts of one dimension less, and their kind. They face outwards.
    #[rustfmt::skip]
    pub(crate) fn facets(self) -> (Self, Parts) {
        match self {
            Self::Point => (Self::Point, &[]),
            Self::Line => (Self::Point, &CORNERS[..2]),
            Self::Triangle | Self::Quadrilateral => (Self::Line, self.edges()),
            Self::Tetrahedron => (Self::Triangle, &[&[0, 2, 1], &[0, 1, 3], &[0, 3, 2], &[3, 1, 2]]),
            Self::Hexahedron => (Self::Quadrilateral, &[
                &[0, 3, 2, 1], &[0, 1, 5, 4], &[0, 4, 7, 3],
                &[1, 2, 6, 5], &[2, 3, 7, 6], &[4, 5, 6, 7],
            ]),
        }
    }

    /// The parts of a cell that have the given kind.
    pub(crate) fn parts(self, kind: Self) -> Parts {
        const WHOLE: Parts =
            &[&[0], &[0, 1], &[0, 1, 2], &[0, 1, 2, 3], &[0, 1, 2, 3], &[0, 1, 2, 3, 4, 5, 6, 7]];
        match kind {
            _ if kind == self => std::slice::from_ref(&WHOLE[self as usize]),
            Self::Point => &CORNERS[..self.corners()],
            Self::Line => self.edges(),
            _ if kind == self.facets().0 => self.facets().1,
            _ => &[],
        }
    }

    /// The nodes of the Lagrange element of degree 1 or 2, each as the corners that it lies amid.
    pub(crate) fn nodes(self, degree: usize) -> Vec<&'static [usize]> {
        let kinds = [Self::Point, Self::Line, Self::Quadrilateral, Self::Hexahedron];
        let used = if degree == 1 { &kinds[..1] } else { &kinds[..] };
        used.iter().flat_map(|&kind| self.parts(kind)).copied().collect()
    }

    /// The order of the corners that gives the same cell with the opposite orientation.
    pub(crate) fn mirrored(self) -> &'static [usize] {
        match self {
            Self::Point => &[0],
            Self::Line => &[1, 0],
            Self::Triangle => &[0, 2, 1],
            Self::Quadrilateral => &[0, 3, 2, 1],
            Self::Tetrahedron => &[0, 2, 1, 3],
            Self::Hexahedron => &[0, 3, 2, 1, 4, 7, 6, 5],
        }
    }
}

/// Identifies a cell by its vertices, whatever their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CellKey([u32; 8]);

impl CellKey {
    pub fn new(vertices: impl IntoIterator<Item = usize>) -> Self {
        let (mut sorted, mut count) = ([u32::MAX; 8], 0);
        for vertex in vertices {
            sorted[count] = vertex as u32;
            count += 1;
        }
        sorted[..count].sort_unstable();
        Self(sorted)
    }

    /// The key of the `part` of a cell that has the given vertices.
    pub fn of_part(cell: &[usize], part: &[usize]) -> Self {
        Self::new(part.iter().map(|&corner| cell[corner]))
    }

    pub fn vertices(self) -> impl Iterator<Item = usize> {
        self.0.into_iter().take_while(|&vertex| vertex != u32::MAX).map(|vertex| vertex as usize)
    }
}
