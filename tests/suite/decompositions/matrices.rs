//! Random matrices whose factors are known.

use costate::{
    Result,
    ndarray::{Array2, Axis, arr1, stack},
};
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{TestError, TestRunner},
};

use super::probe::Batch;
use crate::harness::seeded;

/// No multiple of a vector width.
pub const BATCH: usize = 37;

pub fn batch(matrices: impl IntoIterator<Item = Array2<f64>>) -> Batch {
    let matrices = Vec::from_iter(matrices);
    stack(Axis(0), &Vec::from_iter(matrices.iter().map(|matrix| matrix.view()))).unwrap()
}

pub fn diagonal(values: &[f64]) -> Batch {
    batch([Array2::from_diag(&arr1(values))])
}

/// A matrix that is made from its factors, so that the right answers are known.
#[derive(Clone, Debug)]
pub struct Made {
    u: Array2<f64>,
    pub values: Vec<f64>,
    v: Array2<f64>,
}

impl Made {
    fn mapped(&self, function: impl Fn(f64) -> f64) -> Array2<f64> {
        self.u.dot(&Array2::from_diag(&arr1(&self.values).mapv(function))).dot(&self.v.t())
    }
}

pub fn mapped(made: &[Made], function: impl Fn(f64) -> f64) -> Batch {
    batch(made.iter().map(|made| made.mapped(&function)))
}

/// The symmetric matrices that have the same values as eigenvalues.
pub fn symmetric(made: &[Made]) -> Batch {
    batch(made.iter().map(|made| Made { v: made.u.clone(), ..made.clone() }.mapped(|value| value)))
}

fn rotations(n: usize) -> impl Strategy<Value = Array2<f64>> {
    let angle = prop_oneof![4 => -3.2..3.2, 1 => Just(0.0), 1 => Just(std::f64::consts::FRAC_PI_2)];
    vec(angle, 3).prop_map(move |angles: Vec<f64>| {
        angles.iter().enumerate().fold(Array2::eye(n), |rotation, (k, angle)| {
            let (p, q, mut turn) = (k % n, (k + 1) % n, Array2::eye(n));
            (turn[[p, p]], turn[[q, q]]) = (angle.cos(), angle.cos());
            (turn[[q, p]], turn[[p, q]]) = (angle.sin(), -angle.sin());
            rotation.dot(&turn)
        })
    })
}

/// Zero, or of any order of magnitude from rounding errors up to one.
fn fractions() -> impl Strategy<Value = f64> {
    prop_oneof![Just(0.0), (-17.0..0.0).prop_map(|power| 10f64.powf(power)), 0.0..1.0]
}

/// Runs `test` on batches of matrices with the first `n` of some three `values`.
pub fn for_matrices(
    n: usize,
    values: impl Strategy<Value = [f64; 3]>,
    test: impl Fn(&[Made]) -> Result<()>,
) {
    let made = (rotations(n), values, rotations(n)).prop_map(|(u, values, v)| Made {
        u,
        values: values[..n].to_vec(),
        v,
    });
    let config = ProptestConfig { max_shrink_iters: 0, ..seeded(4) };
    let outcome = TestRunner::new(config).run(&vec(made, BATCH), |made| Ok(test(&made)?));
    if let Err(TestError::Fail(reason, _)) = outcome {
        panic!("{reason}");
    }
}

/// Repeated, vanishing and negative values, in any mixture, none above one in magnitude.
pub fn awkward_values(n: usize) -> impl Strategy<Value = [f64; 3]> {
    let ratio = || prop_oneof![fractions(), fractions().prop_map(|gap| 1.0 - gap)];
    (ratio(), ratio(), any::<bool>()).prop_map(move |(first, second, inverted)| {
        let mut values = [1.0, first, first * second];
        values[n - 1] *= if inverted { -1.0 } else { 1.0 };
        values
    })
}

/// Positive values around one, often repeated or nearly so.
pub fn close_values() -> impl Strategy<Value = [f64; 3]> {
    let least = prop_oneof![Just(1.0), 0.5..1.5];
    (least, fractions(), fractions()).prop_map(|(least, a, b)| [least + a + b, least + a, least])
}

/// Values that are well apart in magnitude, of which the last may be zero or negative.
pub fn distinct_values(n: usize) -> impl Strategy<Value = [f64; 3]> {
    (2.0..2.5, 1.0..1.5, prop_oneof![Just(0.0), -0.5..0.5])
        .prop_map(move |(a, b, last)| if n == 2 { [b, last, 0.0] } else { [a, b, last] })
}
