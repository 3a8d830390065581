//! The inputs of the cases. `benches/peers/cases.py` makes the same numbers.

use std::ops::Range;

use costate::{
    ndarray::{Array2, ArrayD},
    prelude::*,
};

/// Repeatable values in `[-1, 1]`.
pub fn noise(index: usize) -> f64 {
    let n = index % 1009;
    2.0 * ((7 * n * n + 13 * n + 5) % 1009) as f64 / 1008.0 - 1.0
}

/// Repeatable values, spread evenly over `range`. Unlike those of `noise`, they have no short period.
pub fn uniform(shape: &[usize], seed: u32, range: Range<f32>) -> ArrayD<f32> {
    let mut counter = seed.wrapping_mul(0x9e37_79b9);
    ArrayD::from_shape_simple_fn(shape, || {
        let mut hash = counter.wrapping_mul(2_654_435_761);
        counter = counter.wrapping_add(1);
        hash = (hash ^ (hash >> 15)).wrapping_mul(2_246_822_519);
        let unit = ((hash ^ (hash >> 13)) >> 8) as f32 / 16_777_216.0;
        range.start + (range.end - range.start) * unit
    })
}

/// Fills a field with `uniform` values.
pub fn randomise<E: Element<Scalar = f32>>(
    rt: &Runtime,
    field: Field<E>,
    seed: u32,
    range: Range<f32>,
) -> Result<()> {
    rt.write(field, &uniform(&rt.shape(&field)?, seed, range))
}

/// A field whose ndarray has `value(k)` as its scalar number `k`.
pub fn field_from<E: Element<Scalar: Real>>(
    rt: &Runtime,
    field: Field<E>,
    value: impl Fn(usize) -> f64,
) -> Result<Field<E>> {
    let mut numbers = 0..;
    let next = || E::Scalar::of(value(numbers.next().unwrap_or_default()));
    rt.write(field, &ArrayD::from_shape_simple_fn(rt.shape(&field)?, next)).map(|()| field)
}

/// The springs along both axes and both diagonals of a lattice, one direction after another.
pub struct Springs {
    pub ends: Field<Vector<i32, 2>>,
    /// In units of the lattice's pitch.
    pub lengths: Vec<f64>,
}

impl Springs {
    pub fn of_lattice(rt: &Runtime, rows: usize, columns: usize) -> Result<Self> {
        let (mut pairs, mut lengths) = (Vec::new(), Vec::new());
        for [down, across, from, to] in
            [[0, 1, 0, 1], [1, 0, 0, columns], [1, 1, 0, columns + 1], [1, 1, 1, columns]]
        {
            for corner in
                (0..rows - down).flat_map(|i| (0..columns - across).map(move |j| i * columns + j))
            {
                pairs.push([corner + from, corner + to].map(|mass| mass as i32));
                lengths.push(((down + across) as f64).sqrt());
            }
        }
        let ends = rt.field("ends", [pairs.len()])?;
        rt.write(ends, &Array2::from(pairs))?;
        Ok(Self { ends, lengths })
    }
}
