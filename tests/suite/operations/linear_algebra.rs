//! Vectors and matrices, against ndarray and against their identities.

use costate::{
    ndarray::{Array2, aview1},
    prelude::*,
};
use proptest::collection::vec;

use crate::support::*;

conformance! {
    fn products_match_ndarray(rt: &Runtime) -> Result<()> {
        let (product, image) = (rt.field("product", [])?, rt.field("image", [])?);
        let (outer, scalars) = (rt.field("outer", [])?, rt.field::<Vector<f32, 5>>("scalars", [])?);
        let apply = rt.kernel("apply", |a: Matrix<f32, 2, 3>, b: Mat3, v: Vec3| {
            product.set((), a * b.transpose() - 2.0 * a);
            image.set((), -(a * v) / 2.0 + 1.0);
            outer.set((), a.column(1).outer(v));
            scalars.set((), [v.dot(a.row(1)), v.norm(), v.product(), b.trace(), b.norm_squared()]);
        })?;
        for_all(32, vec(-2.0f32..2.0, 18), |numbers| {
            let row = |k: usize| [0, 1, 2].map(|j| numbers[3 * k + j]);
            apply.launch(([0, 1].map(row), [2, 3, 4].map(row), row(5)))?;
            let all = aview1(&numbers).mapv(f64::from).into_shape_with_order((6, 3)).unwrap();
            let (a, b) = (
                all.slice(costate::ndarray::s![..2, ..]),
                all.slice(costate::ndarray::s![2..5, ..]),
            );
            let v = all.row(5);
            let flat = |array: Array2<f64>| array.into_iter().collect::<Vec<_>>();
            assert_close(
                &rt.read::<Matrix<f32, 2, 3>>(product)?,
                &flat(a.dot(&b.t()) - 2.0 * &a),
                1e-5,
            );
            assert_close(&rt.read::<Vec2>(image)?, &(1.0 - a.dot(&v) / 2.0).to_vec(), 1e-5);
            let expected = Array2::from_shape_fn((2, 3), |(r, c)| a[(r, 1)] * v[c]);
            assert_close(&rt.read::<Matrix<f32, 2, 3>>(outer)?, &flat(expected), 1e-5);
            let expected =
                [v.dot(&a.row(1)), v.dot(&v).sqrt(), v.product(), b.diag().sum(), b.pow2().sum()];
            assert_close(&rt.read(scalars)?, &expected, 1e-5);
            Ok(())
        });
        Ok(())
    }

    fn inverses_determinants_and_cross_products_obey_their_identities(rt: &Runtime) -> Result<()> {
        fn misfit<const N: usize>(entries: Matrix<f32, 4, 4>) -> Expr<f32> {
            let m = Matrix::<f32, N, N>::from_fn(|r, c| entries[(r, c)]) + 5.0 * Matrix::identity();
            (m * m.inverse() - Matrix::identity()).norm_squared().sqrt()
        }
        let (m, misfits) = (rt.field::<Matrix<f32, 4, 4>>("m", [13])?, rt.field("misfits", [13])?);
        let measure = rt.kernel("measure", || {
            parallel(13, |i| {
                let m = m.at(i);
                let [a, b, c] = [0, 1, 2].map(|r| Vec3::from_fn(|k| m[(r, k)]));
                let [p, q] = [a, b].map(|v| vector([v.x(), v.y()]));
                let volume = Mat3::from_columns([a, b, c]).determinant() - a.cross(b).dot(c);
                let area = Mat2::from_columns([p, q]).determinant() - p.cross(q);
                let (upward, unit) = (a.cross(b).z() - p.cross(q), a.normalized().norm() - 1.0);
                let inverses = [misfit::<1>, misfit::<2>, misfit::<3>, misfit::<4>].map(|f| f(m));
                let [one, two, three, four] = inverses;
                misfits.set(i, vector([volume, area, upward, unit, one, two, three, four]));
            });
        })?;
        scramble(rt, m, 0)?;
        measure.launch(())?;
        assert_close(&rt.read::<Vector<f32, 8>>(misfits)?, &[0.0; 13 * 8], 1e-5);
        Ok(())
    }

    fn matrix_expressions_have_true_derivatives_in_f64(rt: &Runtime) -> Result<()> {
        let m = rt.field::<Matrix<f64, 3, 3>>("m", [13])?;
        let (v, loss) = (rt.field::<Vector<f64, 3>>("v", [13])?, rt.field::<f64>("loss", [])?);
        let measure = sum_into(rt, loss, 13, |i| {
            let (m, v) = (m.at(i) + 4.0 * Matrix::identity(), v.at(i));
            (m.inverse() * v).cross(v.normalized()).norm() + (m + v.outer(v)).determinant().ln()
        })?;
        scramble(rt, m, 0)?;
        scramble(rt, v, 500)?;
        assert_consistent(rt, &[&m, &v], loss, || measure.launch(()))
    }
}
