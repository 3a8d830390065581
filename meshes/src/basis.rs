//! Lagrange shape functions on the reference cells. Each is a product of affine functions.

use nalgebra::Vector3;

use crate::CellKind;

/// A shape function's value and gradient at a point of the reference cell.
#[derive(Clone, Copy, Debug)]
pub struct ShapeValue {
    pub value: f64,
    pub gradient: Vector3<f64>,
}

impl ShapeValue {
    const ONE: Self = Self { value: 1.0, gradient: Vector3::new(0.0, 0.0, 0.0) };

    fn affine(self, factor: f64, offset: f64) -> Self {
        Self { value: factor * self.value + offset, gradient: factor * self.gradient }
    }

    fn times(self, other: Self) -> Self {
        let gradient = self.value * other.gradient + other.value * self.gradient;
        Self { value: self.value * other.value, gradient }
    }
}

/// The shape function of each of [`CellKind::nodes`].
pub fn shape_functions(kind: CellKind, degree: usize, point: [f64; 3]) -> Vec<ShapeValue> {
    let axes = 0..kind.dimension();
    let coordinate = |axis| ShapeValue { value: point[axis], gradient: Vector3::ith(axis, 1.0) };
    let at_corner = |x: ShapeValue| if degree == 1 { x } else { x.times(x.affine(2.0, -1.0)) };
    let at_middle = |x: ShapeValue, y: ShapeValue| x.times(y).affine(4.0, 0.0);
    let barycentric = |corner: usize| match corner {
        0 => axes.clone().map(coordinate).fold(ShapeValue::ONE, |rest, x| ShapeValue {
            value: rest.value - x.value,
            gradient: rest.gradient - x.gradient,
        }),
        _ => coordinate(corner - 1),
    };
    let along = |axis: usize, node: &[usize]| {
        let (up, down) = (coordinate(axis), coordinate(axis).affine(-1.0, 1.0));
        match node.iter().filter(|&&corner| kind.reference()[corner][axis] > 0.0).count() {
            0 => at_corner(down),
            above if above == node.len() => at_corner(up),
            _ => at_middle(up, down),
        }
    };
    let function = |node: &[usize]| match (kind.is_simplex(), node) {
        (true, &[a, b]) => at_middle(barycentric(a), barycentric(b)),
        (true, _) => at_corner(barycentric(node[0])),
        (false, _) => {
            axes.clone().map(|axis| along(axis, node)).fold(ShapeValue::ONE, ShapeValue::times)
        }
    };
    kind.nodes(degree).into_iter().map(function).collect()
}
