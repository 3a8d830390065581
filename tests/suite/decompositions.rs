//! Polar, singular value and eigenvalue decompositions: values, derivatives and refusals.

mod matrices;
mod probe;

use approx::assert_abs_diff_eq;
use costate::{
    ndarray::{Array2, arr1, arr2},
    physics::{map_eigenvalues, map_singular_values, polar, svd, symmetric_eigen},
    prelude::*,
};
use proptest::prop_oneof;

use self::{matrices::*, probe::*};

#[track_caller]
fn assert_refused(outcome: Result<Batch>, hint: &str) {
    match outcome {
        Err(Error::NotDifferentiable { at, reason, .. }) => {
            assert!(reason.contains(hint), "{reason}");
            assert_eq!(at.file, file!());
        }
        other => panic!("expected a refusal, found {other:?}"),
    }
}

/// The part of `rotation` that keeps it from being one.
fn flaw<T: Real, const N: usize>(rotation: Square<T, N>) -> Square<T, N> {
    let skew = (rotation.transpose() * rotation - Matrix::identity()).map(Expr::abs);
    skew + Matrix::identity() * (rotation.determinant() - 1.0).abs()
}

fn check_factors<T: Real, const N: usize>(rt: &Runtime) -> Result<()> {
    let probe = |function: fn(Square<T, N>) -> Square<T, N>| Probe::new(rt, BATCH, function);
    let products = [
        probe(|m| svd(m).u * Matrix::from_diagonal(svd(m).values) * svd(m).v.transpose())?,
        probe(|m| polar(m).rotation * polar(m).stretch)?,
    ];
    let eigen_product = probe(|m| map_eigenvalues(m, |value| value))?;
    let singular_values = probe(|m| Matrix::from_diagonal(svd(m).values))?;
    let eigenvalues = probe(|m| Matrix::from_diagonal(symmetric_eigen(m).values))?;
    let flaws = probe(|m| {
        let (factors, vectors) = (svd(m), symmetric_eigen(m).vectors);
        [factors.u, factors.v, vectors, polar(m).rotation].into_iter().map(flaw).sum()
    })?;
    let tolerance = 16.0 * T::epsilon().as_f64();
    for_matrices(N, awkward_values(N), |made| {
        let general = mapped(made, |value| value);
        let symmetric = symmetric(made);
        let values = batch(made.iter().map(|made| Array2::from_diag(&arr1(&made.values))));
        let room =
            if crate::support::keeps_subnormals(rt) { 1.0 } else { 1.0 / T::epsilon().as_f64() };
        for scale in [1.0, room * T::min_positive_value().as_f64(), T::max_value().as_f64() / 2.0] {
            let check = |probe: &Probe<T, N>, input: &Batch, expected: &Batch| {
                let found = probe.values(&(input * scale));
                found.map(|found| assert_close(&(found / scale), expected, tolerance))
            };
            products.iter().try_for_each(|product| check(product, &general, &general))?;
            check(&singular_values, &general, &values)?;
            check(&eigen_product, &symmetric, &symmetric)?;
            check(&eigenvalues, &symmetric, &values)?;
        }
        for scale in [1.0, 0.0, T::min_positive_value().as_f64() / 100.0] {
            assert_close(&flaws.values(&(&general * scale))?, &(0.0 * &general), 4.0 * tolerance);
        }
        Ok(())
    });
    let broken = Batch::from_shape_fn((BATCH, N, N), |(i, row, column)| {
        if i % (N * N) == row * N + column { f64::NAN } else { weight(row, column) }
    });
    for probe in products.iter().chain([&eigen_product]) {
        let found = probe.values(&broken)?;
        assert!(found.outer_iter().all(|matrix| matrix.iter().any(|entry| entry.is_nan())));
    }
    Ok(())
}

macro_rules! pair {
    ($rt:ident, $function:expr) => {
        Pair::<N>(Probe::new($rt, BATCH, $function)?, Probe::new($rt, BATCH, $function)?)
    };
}

fn check_polar<const N: usize>(rt: &Runtime) -> Result<()> {
    let factors = pair!(rt, |m| polar(m).rotation + 0.5 * polar(m).stretch);
    // With `hvp`, this takes a third derivative.
    let stress = pair!(rt, |m| gradient(m, |m| (m - polar(m).rotation).norm_squared()));
    for_matrices(N, prop_oneof![close_values(), distinct_values(N)], |made| {
        let at = mapped(made, |value| value);
        assert_close(&stress.1.values(&at)?, &mapped(made, |value| 2.0 * (value - 1.0)), 1e-13);
        factors.check_both_orders(&at).and_then(|()| stress.check_both_orders(&at))
    });
    Ok(())
}

/// Its scale depends on the matrix, so the derivative must follow what a closure captures.
fn wave<T: Real, const N: usize>(m: Square<T, N>) -> impl Fn(Expr<T>) -> Expr<T> {
    move |value| (value * (0.5 + 0.05 * m[(0, 1)])).exp() + value.sin()
}

fn check_maps<const N: usize>(rt: &Runtime) -> Result<()> {
    let eigen = pair!(rt, |m| map_eigenvalues(m, wave(m)));
    let singular = pair!(rt, |m| map_singular_values(m, wave(m)));
    // Level at one, where its terms cancel: the worst case, for which half the digits are promised.
    let level = pair!(rt, |m| map_singular_values(m, |s| 0.5 * s.squared() - s.ln() - 0.5));
    for_matrices(N, close_values(), |made| {
        let expected = mapped(made, |s| 0.5 * s * s - s.ln() - 0.5);
        assert_close(&level.1.values(&mapped(made, |value| value))?, &expected, 1e-13);
        eigen.check_first_order(&symmetric(made))?;
        singular.check_first_order(&mapped(made, |value| value))?;
        level.check_within(
            [f32::EPSILON.into(), f64::EPSILON].map(|e| 2.0 * e.sqrt()),
            &mapped(made, |value| value),
        )
    });
    for_matrices(N, distinct_values(N), |made| {
        eigen.check_both_orders(&symmetric(made))?;
        singular.check_both_orders(&mapped(made, |value| value))
    });
    // An odd function keeps its map smooth through crushed and mirrored matrices.
    let odd = pair!(rt, |m| map_singular_values(m, Expr::sin));
    let cancelling = pair!(rt, |m| map_eigenvalues(m, |value| value.exp() - 1.0));
    for_matrices(N, awkward_values(N), |made| {
        cancelling.check_first_order(&symmetric(made))?;
        odd.check_first_order(&mapped(made, |value| value))
    });
    Ok(())
}

fn check_raw_factors<const N: usize>(rt: &Runtime) -> Result<()> {
    // Products of two vectors, since each vector alone may change its sign.
    let singular = pair!(rt, |m| {
        let factors = svd(m);
        let (u, v) = (factors.u.column(0), factors.v.column(N - 1));
        u.outer(u) + v.outer(v) * factors.values[0] + Matrix::from_diagonal(factors.values)
    });
    let eigen = pair!(rt, |m| {
        let factors = symmetric_eigen(m);
        let vector = factors.vectors.column(1);
        vector.outer(vector) + Matrix::from_diagonal(factors.values)
    });
    for_matrices(N, distinct_values(N), |made| {
        singular.check_both_orders(&mapped(made, |value| value))?;
        eigen.check_both_orders(&symmetric(made))
    });
    Ok(())
}

/// Checks a loss, the sum of the output's entries times `weights`, and its gradient in both modes.
fn check_case(
    rt: &Runtime,
    function: impl Fn(Square<f64, 3>) -> Square<f64, 3>,
    (at, weights): (Batch, Array2<f64>),
    (value, gradient): (f64, [[f64; 3]; 3]),
) -> Result<()> {
    let probe = Probe::new(rt, 1, function)?;
    assert_abs_diff_eq!((probe.values(&at)? * &weights).sum(), value, epsilon = 1e-12);
    let seed = Seed::new(probe.output, &batch([weights.clone()]));
    let reverse = widen(probe.tape(&at)?.vjp(&seed)?.read(probe.input)?);
    assert_close(&reverse, &batch([arr2(&gradient)]), 1e-12);
    for (entry, &expected) in arr2(&gradient).indexed_iter() {
        let unit = batch([Array2::from_shape_fn((3, 3), |other| f64::from(other == entry))]);
        assert_abs_diff_eq!((probe.jvp(&at, &unit)? * &weights).sum(), expected, epsilon = 1e-12);
    }
    Ok(())
}

conformance! {
    fn polar_at_identity(rt: &Runtime) -> Result<()> {
        let weights = Array2::from_shape_fn((3, 3), |(row, column)| weight(row, column));
        let gradient = [[0.0, 0.4, -0.45], [-0.4, 0.0, 0.75], [0.45, -0.75, 0.0]];
        check_case(rt, |m| polar(m).rotation, (diagonal(&[1.0; 3]), weights), (1.1, gradient))
    }

    fn eigen_at_repeated_values(rt: &Runtime) -> Result<()> {
        let root = |m: Square<f64, 3>| {
            let (a, b, c, zero) = (m[(0, 0)], m[(0, 1)], m[(1, 1)], Expr::zero());
            let rows = [[a, b, zero], [b, c, zero], [zero, zero, 9.into()]];
            map_eigenvalues(Matrix::from_rows(rows), Expr::sqrt)
        };
        let weights = arr2(&[[1.0, 2.0, 0.0], [0.0, 3.0, 0.0], [0.0; 3]]);
        let gradient = [[0.25, 0.5, 0.0], [0.0, 0.75, 0.0], [0.0; 3]];
        check_case(rt, root, (diagonal(&[4.0, 4.0, 0.0]), weights), (8.0, gradient))
    }

    fn factors_are_accurate_at_any_rank_and_scale(rt: &Runtime) -> Result<()> {
        check_factors::<f32, 2>(rt).and(check_factors::<f32, 3>(rt))?;
        check_factors::<f64, 2>(rt).and(check_factors::<f64, 3>(rt))
    }

    fn polar_has_derivatives_of_every_order(rt: &Runtime) -> Result<()> {
        check_polar::<2>(rt).and(check_polar::<3>(rt))
    }

    fn maps_have_derivatives_at_and_near_ties(rt: &Runtime) -> Result<()> {
        check_maps::<2>(rt).and(check_maps::<3>(rt))
    }

    fn distinct_values_and_their_vectors_have_derivatives(rt: &Runtime) -> Result<()> {
        check_raw_factors::<2>(rt).and(check_raw_factors::<3>(rt))
    }

    fn a_map_minds_the_kinks_and_the_scale_of_its_function(rt: &Runtime) -> Result<()> {
        let shear = batch([arr2(&[[0.0, 1.0], [1.0, 0.0]])]);
        let check = |function: fn(Expr<f32>) -> Expr<f32>, values: [f64; 2], secant: f64| {
            let probe = Probe::<f32, 2>::new(rt, 1, |m| map_eigenvalues(m, function))?;
            let found = probe.jvp(&diagonal(&values), &shear);
            found.map(|found| assert_close(&found, &(secant * &shear), 5e-3))
        };
        check(|x| x.min(1.0), [1.0001, 0.9997], 0.75)?;
        check(|x| x.clamp(0.9999, 1.0001), [1.0002, 0.9998], 0.5)?;
        check(|x| x - x.clamp(-1e-4, 1e-4), [2e-4, -2e-4], 0.5)?;
        check(Expr::ln, [2e-20, 1e-20], 2f64.ln() * 1e20)?;
        check(|x| x.max(0.0), [0.0, -1.0], 0.0)
    }

    fn tied_values_and_vectors_refuse_and_name_the_way_out(rt: &Runtime) -> Result<()> {
        let at = diagonal(&[3.0, 1.0, 1.0]);
        let check = |function: fn(Square<f32, 3>) -> Square<f32, 3>, hint| {
            let probe = Probe::new(rt, 1, function)?;
            assert_refused(probe.gradient(&at), hint);
            assert_refused(probe.jvp(&at, &direction(&at)), hint);
            probe.gradient(&diagonal(&[3.0, 2.0, 1.0])).map(drop)
        };
        check(|m| svd(m).u, "map_singular_values")?;
        check(|m| m * svd(m).values[2], "map_singular_values")?;
        check(|m| symmetric_eigen(m).vectors, "map_eigenvalues")?;
        check(|m| m * symmetric_eigen(m).values[1], "map_eigenvalues")
    }

    fn a_tie_does_not_hinder_the_other_value(rt: &Runtime) -> Result<()> {
        let (at, along) = (diagonal(&[3.0, 1.0, 1.0]), direction(&diagonal(&[0.0; 3])));
        let probe = Probe::<f64, 3>::new(rt, 1, |m| {
            let factors = svd(m);
            factors.u.column(0).outer(factors.v.column(0)) * factors.values[0]
        })?;
        let expected = finite_difference(|at| probe.values(at), &at)?;
        assert_close(&probe.jvp(&at, &along)?, &expected, 1e-9);
        let slope = (expected * Array2::from_shape_fn((3, 3), |(r, c)| weight(r, c))).sum();
        assert_abs_diff_eq!((probe.gradient(&at)? * along).sum(), slope, epsilon = 1e-9);
        Ok(())
    }

    fn jumps_are_refused(rt: &Runtime) -> Result<()> {
        let rotation = Probe::<f32, 3>::new(rt, 1, |m| polar(m).rotation)?;
        let clamped = Probe::<f32, 3>::new(rt, 1, |m| map_singular_values(m, |s| s.max(0.5)))?;
        for at in [[2.0, 1.0, -1.0], [1.0, 0.0, 0.0], [0.0; 3]].map(|values| diagonal(&values)) {
            for probe in [&rotation, &clamped] {
                assert_refused(probe.gradient(&at), "jumps");
                assert_refused(probe.jvp(&at, &direction(&at)), "jumps");
            }
        }
        let flat = Probe::<f32, 2>::new(rt, 1, |m| polar(m).rotation)?;
        assert_refused(flat.gradient(&diagonal(&[1.0, -1.0])), "jumps");
        Ok(())
    }

    fn second_derivatives_of_maps_are_right_or_refused(rt: &Runtime) -> Result<()> {
        let cube = |value: Expr<f64>| value.powi(3);
        let maps = [
            Probe::<f64, 3>::new(rt, 1, |m| map_singular_values(m, cube))?,
            Probe::new(rt, 1, |m| map_eigenvalues(m * m.transpose(), |value| value) * m)?,
        ];
        let product = Probe::<f64, 3>::new(rt, 1, |m| m * m.transpose() * m)?;
        for gap in [0.0, 1e-12, 1e-8, 1e-6, 1e-5, 2e-3, 0.1] {
            let at = diagonal(&[2.0, 1.0 + gap, 1.0]);
            for map in &maps {
                match map.hvp(&at, &direction(&at)) {
                    Ok(found) => assert_close(&found, &product.hvp(&at, &direction(&at))?, 1e-8),
                    refusal if gap < 1e-3 => assert_refused(refusal, "second derivative"),
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }
}
