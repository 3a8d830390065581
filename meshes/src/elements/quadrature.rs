//! Rules of quadrature on the reference cells. All their weights are positive.

use std::f64::consts::PI;

use crate::CellKind;

/// A point and its weight.
pub type Abscissa = ([f64; 3], f64);

/// A rule that is exact for polynomials of `degree`; on a cube, of that degree along each axis.
pub fn rule(kind: CellKind, degree: usize) -> Vec<Abscissa> {
    // Each is the barycentric coordinates of a point, and its share of the volume.
    let triangle = |a: f64, share: f64| (vec![a, a, 1.0 - 2.0 * a], share);
    let tetrahedron = |a: f64, share: f64| (vec![a, a, a, 1.0 - 3.0 * a], share);
    let near_edges = |a: f64, share: f64| (vec![a, a, 0.5 - a, 0.5 - a], share);
    let orbits = match (kind, degree) {
        (CellKind::Triangle, 0..=1) => vec![(vec![1.0 / 3.0; 3], 1.0)],
        (CellKind::Triangle, 2) => vec![triangle(1.0 / 6.0, 1.0 / 3.0)],
        (CellKind::Triangle, 3..=4) => vec![
            triangle(0.445_948_490_915_964_9, 0.223_381_589_678_011_47),
            triangle(0.091_576_213_509_770_74, 0.109_951_743_655_321_87),
        ],
        (CellKind::Tetrahedron, 0..=1) => vec![(vec![0.25; 4], 1.0)],
        (CellKind::Tetrahedron, 2) => vec![tetrahedron((5.0 - 5f64.sqrt()) / 20.0, 0.25)],
        (CellKind::Tetrahedron, 3..=5) => vec![
            tetrahedron(0.310_885_919_263_300_6, 0.112_687_925_718_015_85),
            tetrahedron(0.092_735_250_310_891_23, 0.073_493_043_116_361_95),
            near_edges(0.045_503_704_125_649_65, 0.042_546_020_777_081_47),
        ],
        _ => return product_rule(kind, degree),
    };
    let volume = if kind == CellKind::Triangle { 0.5 } else { 1.0 / 6.0 };
    let points = orbits.into_iter().flat_map(|(coordinates, share)| {
        let point = |order: Vec<f64>| [1, 2, 3].map(|k| order.get(k).copied().unwrap_or(0.0));
        distinct_orders(&coordinates).into_iter().map(move |order| (point(order), share * volume))
    });
    points.collect()
}

fn distinct_orders(values: &[f64]) -> Vec<Vec<f64>> {
    if values.is_empty() {
        return vec![Vec::new()];
    }
    let firsts = (0..values.len()).filter(|&k| !values[..k].contains(&values[k]));
    let starting_with = |k: usize| {
        let rests = distinct_orders(&[&values[..k], &values[k + 1..]].concat());
        rests.into_iter().map(move |rest| [vec![values[k]], rest].concat())
    };
    firsts.flat_map(starting_with).collect()
}

/// Gauss's rule along each axis. For a simplex, each new axis shrinks those before it to a point at its end.
fn product_rule(kind: CellKind, degree: usize) -> Vec<Abscissa> {
    (0..kind.dimension()).fold(vec![([0.0; 3], 1.0)], |rule, axis| {
        let shrunk_axes = if kind.is_simplex() { axis } else { 0 };
        let extend = |(x, weight): (f64, f64)| {
            let shrink = if kind.is_simplex() { 1.0 - x } else { 1.0 };
            rule.iter().map(move |&(point, other_weight): &Abscissa| {
                let mut point = point.map(|coordinate| shrink * coordinate);
                point[axis] = x;
                (point, weight * other_weight * shrink.powi(shrunk_axes as i32))
            })
        };
        gauss_legendre((degree + shrunk_axes) / 2 + 1).flat_map(extend).collect()
    })
}

/// The points and weights on the unit interval, by Newton's method on Legendre's polynomial.
fn gauss_legendre(count: usize) -> impl Iterator<Item = (f64, f64)> {
    let n = count as f64;
    let value_and_slope = move |x: f64| {
        let (below, value) = (1..count).map(|k| k as f64).fold((1.0, x), |(below, value), k| {
            (value, ((2.0 * k + 1.0) * x * value - k * below) / (k + 1.0))
        });
        (value, n * (x * value - below) / (x * x - 1.0))
    };
    (0..count).map(move |k| {
        let root = (0..8).fold((PI * (k as f64 + 0.75) / (n + 0.5)).cos(), |x, _| {
            let (value, slope) = value_and_slope(x);
            x - value / slope
        });
        (0.5 * (1.0 - root), 1.0 / ((1.0 - root * root) * value_and_slope(root).1.powi(2)))
    })
}
