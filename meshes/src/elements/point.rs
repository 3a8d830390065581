//! The geometry of an element at a point of its quadrature.

use costate::prelude::*;

use super::sample::{Jet, Nodal, Sample};

/// A point at which an integrand is evaluated, in a kernel.
#[derive(Clone, Debug)]
pub struct QuadraturePoint<T: Real, const D: usize> {
    /// The number of the cell, among those of the region.
    pub cell: Expr<i32>,
    /// Where the point is.
    pub position: Vector<T, D>,
    /// On a cell of one dimension less than space, its unit normal, which points out of the mesh on the
    /// boundary. On other cells, zero.
    pub normal: Vector<T, D>,
    /// The length, area or volume that the point stands for.
    pub weight: Expr<T>,
    pub(super) nodes: Vec<Expr<i32>>,
    pub(super) shapes: Vec<Jet<T, D>>,
    /// The gradient of each coordinate of the reference cell.
    duals: [Vector<T, 3>; 3],
    node_count: Expr<i32>,
}

/// A shape function's value, and its gradient on the reference cell.
pub type ReferenceShape<T> = Jet<T, 3>;

impl<T: Real, const D: usize> QuadraturePoint<T, D> {
    /// `nodes` and `shapes` are those of a cell of so many `dimensions`, and `weight` is the rule's.
    pub(super) fn new(
        (cell, dimensions): (Expr<i32>, usize),
        nodes: &[Expr<i32>],
        (shapes, weight): (&[ReferenceShape<T>], Expr<T>),
        positions: Field<Vector<T, D>>,
    ) -> Self {
        let [x, y, z] = [0, 1, 2].map(|axis| match axis < D {
            true => interpolate(positions.component(axis), nodes, shapes),
            false => (Expr::zero(), Vector::zero()),
        });
        let tangents = [0, 1, 2].map(|k| vector([x.1[k], y.1[k], z.1[k]]));
        let (measure, normal, duals) = metric::<T, D>(tangents, dimensions);
        let message = "cell {} of a region is flat or turned inside out: its Jacobian is {}";
        assert(measure.gt(0.0), message, (cell, measure));
        let mut point = Self {
            cell,
            position: truncate(vector([x.0, y.0, z.0])),
            normal: if dimensions + 1 == D { truncate(normal) } else { Vector::zero() },
            weight: weight * measure,
            nodes: nodes.into(),
            shapes: Vec::new(),
            duals,
            node_count: positions.range(0).end,
        };
        point.shapes = shapes.iter().map(|&shape| point.push_forward(shape)).collect();
        point
    }

    pub(super) fn push_forward(&self, (value, slope): ReferenceShape<T>) -> Jet<T, D> {
        (value, truncate(Matrix::from_columns(self.duals) * slope))
    }

    /// The value and the gradient here of a field with an element for each node.
    #[track_caller]
    pub fn sample<E>(&self, field: Field<E>) -> Sample<E::Value, D>
    where
        E: Element<Scalar = T, Value: Nodal<Scalar = T>>,
    {
        let (len, nodes) = (field.range(0).end, self.node_count);
        assert(
            len.eq(nodes),
            "a field of {} elements is sampled on a space of {} nodes",
            (len, nodes),
        );
        <E::Value as Nodal>::compose(|k| interpolate(field.component(k), &self.nodes, &self.shapes))
    }

    /// Each node of the cell with its shape function, for sums of your own such as lumped masses.
    pub fn shape_functions(&self) -> impl Iterator<Item = (Expr<i32>, Sample<Expr<T>, D>)> {
        let samples = self.shapes.iter().map(|&(value, gradient)| Sample { value, gradient });
        self.nodes.iter().copied().zip(samples)
    }
}

/// Differences from the first node are summed, so that a large common offset costs the gradient no accuracy.
#[track_caller]
fn interpolate<T: Real, const D: usize>(
    field: Field<T>,
    nodes: &[Expr<i32>],
    shapes: &[Jet<T, D>],
) -> Jet<T, D> {
    let first = field.at(nodes[0]);
    let (mut value, mut gradient) = (Expr::<T>::zero(), Vector::<T, D>::zero());
    for (&node, shape) in nodes.iter().zip(shapes).skip(1) {
        let difference = field.at(node) - first;
        (value, gradient) = (value + difference * shape.0, gradient + difference * shape.1);
    }
    (first + value, gradient)
}

/// The measure of the parallelepiped of the first so many tangents, a unit normal, and their dual basis.
/// The measure has a sign if they span the `D` dimensions of a plane or of space.
fn metric<T: Real, const D: usize>(
    [a, b, c]: [Vector<T, 3>; 3],
    dimensions: usize,
) -> (Expr<T>, Vector<T, 3>, [Vector<T, 3>; 3]) {
    let none = Vector::<T, 3>::zero();
    match dimensions {
        0 => (1.0.into(), none, [none; 3]),
        1 => {
            let (length, along) = (a.norm(), a.normalized());
            (length, along.cross(Vector::unit(2)), [along / length, none, none])
        }
        2 => {
            let normal = if D == 2 { Vector::unit(2) } else { a.cross(b).normalized() };
            let area = a.cross(b).dot(normal);
            (area, normal, [b.cross(normal) / area, normal.cross(a) / area, none])
        }
        _ => {
            let volume = a.dot(b.cross(c));
            let per_volume = 1.0 / volume;
            (volume, none, [b.cross(c), c.cross(a), a.cross(b)].map(|face| face * per_volume))
        }
    }
}

fn truncate<T: Real, const D: usize>(vector: Vector<T, 3>) -> Vector<T, D> {
    Vector::from_fn(|axis| vector[axis])
}
