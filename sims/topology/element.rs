//! The stiffness of a square or a cubic cell, whose displacement is linear along each axis.

use ndarray::Array4;

/// Whether a corner, of those in row-major order, lies at the upper end of an axis.
pub fn is_upper<const D: usize>(corner: usize, axis: usize) -> bool {
    corner >> (D - 1 - axis) & 1 == 1
}

/// For a cell of size one and a modulus of one; in two dimensions, under plane stress. It is indexed by the
/// corners of the force and of the displacement, and then by their axes.
pub fn stiffness<const D: usize>(poisson_ratio: f64) -> Array4<f64> {
    let mu = 0.5 / (1.0 + poisson_ratio);
    let lambda = 2.0 * mu * poisson_ratio / (1.0 - (D - 1) as f64 * poisson_ratio);
    Array4::from_shape_fn((1 << D, 1 << D, D, D), |(a, b, i, j)| {
        let integral = |i, j| slope_product::<D>([a, b], [i, j]);
        let laplacian: f64 = (0..D).map(|axis| integral(axis, axis)).sum();
        lambda * integral(i, j) + mu * (integral(j, i) + f64::from(i == j) * laplacian)
    })
}

/// The integral of the product of two corners' shape functions, each differentiated along an axis of its own.
fn slope_product<const D: usize>(corners: [usize; 2], axes: [usize; 2]) -> f64 {
    let along = |axis: usize| {
        let [a, b] = corners.map(|corner| if is_upper::<D>(corner, axis) { 1.0 } else { -1.0 });
        match axes.map(|own| own == axis) {
            [true, true] => a * b,
            [true, false] => a / 2.0,
            [false, true] => b / 2.0,
            [false, false] => (3.0 + a * b) / 12.0,
        }
    };
    (0..D).map(along).product()
}
