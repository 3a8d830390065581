//! Cells with a rule of quadrature, and the loops over both.

use std::sync::Arc;

use costate::{Owner, prelude::*};

use super::point::{QuadraturePoint, ReferenceShape};
use super::quadrature::rule;
use crate::CellKind;
use crate::basis::shape_functions;
use crate::tables::{indices, table};

/// The loops of an element are unrolled if it has at most so many nodes and so many points.
const MOST_UNROLLED: usize = 4;

/// Cells of a [`FunctionSpace`](crate::FunctionSpace) to integrate over. A clone shares its tables.
#[derive(Clone, Debug)]
pub struct Region<T: Real, const D: usize> {
    dimensions: usize,
    pub(super) nodes_per_cell: usize,
    points_per_cell: usize,
    /// The nodes of each cell in turn.
    pub(super) cells: Arc<[usize]>,
    cells_on_device: Field<i32>,
    /// The value and the gradient of each shape function, point by point.
    shapes: Constants<T>,
    weights: Constants<T>,
    positions: Field<Vector<T, D>>,
    pub(super) strays: Option<Field<i32>>,
    /// In one dimension a facet is a point, which has no tangent to give it a normal.
    pub(super) end_normals: Option<Field<Vector<T, D>>>,
}

/// Numbers that an unrolled loop takes as constants, and another from a field.
#[derive(Clone, Debug)]
struct Constants<T: Real> {
    values: Arc<[f64]>,
    field: Field<T>,
}

impl<T: Real> Constants<T> {
    fn new(owner: &mut Owner, name: &str, values: Arc<[f64]>) -> Result<Self> {
        let field = table(&owner.rt, name, values.iter().map(|&value| T::of(value)))?;
        Ok(Self { values, field: owner.adopt(field) })
    }

    fn at(&self, index: Expr<i32>) -> Expr<T> {
        index.constant().map_or_else(|| self.field.at(index), |k| self.values[k as usize].into())
    }
}

impl<T: Real, const D: usize> Region<T, D> {
    pub(super) fn new(
        owner: &mut Owner,
        (kind, degree): (CellKind, usize),
        quadrature: usize,
        cells: Vec<usize>,
        positions: Field<Vector<T, D>>,
        strays: Option<Field<i32>>,
    ) -> Result<Self> {
        let rule = rule(kind, quadrature);
        let shapes = rule.iter().flat_map(|&(point, _)| shape_functions(kind, degree, point));
        let shapes = shapes.flat_map(|f| [f.value, f.gradient.x, f.gradient.y, f.gradient.z]);
        let cells_on_device = indices(&owner.rt, "nodes of cells", &cells)?;
        Ok(Self {
            dimensions: kind.dimension(),
            nodes_per_cell: kind.nodes(degree).len(),
            points_per_cell: rule.len(),
            cells: cells.into(),
            cells_on_device: owner.adopt(cells_on_device),
            shapes: Constants::new(owner, "shape functions", shapes.collect())?,
            weights: Constants::new(owner, "weights", rule.iter().map(|point| point.1).collect())?,
            positions,
            strays,
            end_normals: None,
        })
    }

    /// At the top of a kernel: a parallel loop over the cells, which runs `body` at each point of the
    /// quadrature. To integrate, add the integrand times the point's `weight` to a field.
    #[track_caller]
    pub fn for_each_point(&self, body: impl Fn(&QuadraturePoint<T, D>)) {
        parallel(self.cell_count(), |cell| self.points_of(cell, |_, at| body(at)));
    }

    pub(super) fn cell_count(&self) -> usize {
        self.cells.len() / self.nodes_per_cell
    }

    pub(super) fn is_unrolled(&self) -> bool {
        self.nodes_per_cell.max(self.points_per_cell) <= MOST_UNROLLED
    }

    pub(super) fn node(&self, cell: Expr<i32>, local: impl Into<Expr<i32>>) -> Expr<i32> {
        self.cells_on_device.at(cell * self.nodes_per_cell + local)
    }

    pub(super) fn shape(&self, point: Expr<i32>, local: impl Into<Expr<i32>>) -> ReferenceShape<T> {
        let first = (point * self.nodes_per_cell + local) * 4;
        let slope = |axis| match axis < self.dimensions {
            true => self.shapes.at(first + (1 + axis)),
            false => Expr::zero(),
        };
        (self.shapes.at(first), Vector::from_fn(slope))
    }

    /// Runs `body` with the number of each point of a cell, and the point.
    pub(super) fn points_of(
        &self,
        cell: Expr<i32>,
        body: impl Fn(Expr<i32>, &QuadraturePoint<T, D>),
    ) {
        let nodes = Vec::from_iter((0..self.nodes_per_cell).map(|local| self.node(cell, local)));
        let at_point = |point: Expr<i32>| {
            let shapes = Vec::from_iter((0..nodes.len()).map(|local| self.shape(point, local)));
            let rule = (&shapes[..], self.weights.at(point));
            let mut at =
                QuadraturePoint::new((cell, self.dimensions), &nodes, rule, self.positions);
            at.normal = self.end_normals.map_or(at.normal, |normals| normals.at(cell));
            body(point, &at);
        };
        match self.is_unrolled() {
            true => (0..self.points_per_cell).for_each(|point| at_point(point.into())),
            false => repeat(self.points_per_cell, at_point),
        }
    }
}
