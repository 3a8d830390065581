//! Cholesky and LU solves of small matrices: their values, their derivatives and what they refuse.

use costate::{
    ndarray::{Array1, Array2, Array3, Axis, array},
    physics::{cholesky, lu},
    prelude::*,
};

use super::probe::rounding;
use crate::support::{assert_close, assert_consistent, assert_refused, contents, line, scramble};

#[derive(Clone, Copy)]
enum Method {
    Lu,
    Cholesky,
}

fn solution<T: Real, const N: usize>(
    rt: &Runtime,
    method: Method,
    matrix: &Array2<f64>,
    b: &Array1<f64>,
) -> Result<Array1<f64>> {
    let (a, x) = (rt.field::<Matrix<T, N, N>>("a", [])?, rt.field::<Vector<T, N>>("x", [])?);
    rt.write(a, &matrix.mapv(T::of))?;
    rt.write(x, &b.mapv(T::of))?;
    let solve = rt.kernel("solve", || match method {
        Method::Lu => x.set((), lu(a.at(())).solve(x.at(()))),
        Method::Cholesky => x.set((), cholesky(a.at(())).solve(x.at(()))),
    })?;
    solve.launch(())?;
    Ok(rt.read(x)?.iter().map(|value| value.as_f64()).collect())
}

fn systems_are_solved_in_any_units<T: Real>(rt: &Runtime) -> Result<()> {
    let x = array![1.0, -2.0, 3.0, 0.5];
    let scaled = |matrix: &Array2<f64>, rows: &Array1<f64>, columns: &Array1<f64>| {
        matrix * &rows.view().insert_axis(Axis(1)) * columns
    };
    // The first pivot is zero, and without a second exchange the next would be too.
    let general = array![[0., 0., 2., 1.], [1., 2., 0., -1.], [2., 4., 1., 0.], [-1., 1., 3., 5.]];
    let definite = general.dot(&general.t()) + Array2::<f64>::eye(4) * 9.0;
    let (rows, columns) = (array![1e-15, 3e11, 1.0, 7e-4], array![2e9, 1e-12, 5.0, 1e-3]);
    for (method, matrix, columns) in
        [(Method::Lu, general, &columns), (Method::Cholesky, definite, &rows)]
    {
        let found = solution::<T, 4>(
            rt,
            method,
            &scaled(&matrix, &rows, columns),
            &(matrix.dot(&x) * &rows),
        )?;
        assert_close(&(found * columns), x.as_slice().unwrap(), rounding::<T>());
    }

    // Two atoms, in kilograms, with a constraint. No scaling by the largest entries hides the masses.
    let constrained = array![[2e-26, 0.0, 1.0], [0.0, 6e-26, -1.0], [1.0, -1.0, 0.0]];
    let found = solution::<T, 3>(rt, Method::Lu, &constrained, &array![8e-10, 0.0, 0.0])?;
    assert_close(&(found / array![1e16, 1e16, 6e-10]), &[1.0; 3], rounding::<T>());
    assert_close(
        &solution::<T, 1>(rt, Method::Cholesky, &array![[4.0]], &array![2.0])?,
        &[0.5],
        0.0,
    );
    Ok(())
}

/// Products of N × (N − 1) and (N − 1) × N are singular, but rounding leaves them no zero pivot.
fn rounding_hides_no_singular_matrix<T: Real>(rt: &Runtime) -> Result<()> {
    const COUNT: usize = 200;
    let (left, right) = (
        rt.field::<Matrix<T, 5, 4>>("left", [COUNT])?,
        rt.field::<Matrix<T, 4, 5>>("right", [COUNT])?,
    );
    let (missed, refused) = (rt.field::<i32>("missed", [])?, rt.field::<i32>("refused", [])?);
    scramble(rt, left, 1)?;
    scramble(rt, right, 2)?;
    let judge = rt.kernel("judge", || {
        parallel(COUNT, |i| {
            let (general, symmetric) =
                (left.at(i) * right.at(i), left.at(i) * left.at(i).transpose());
            let shifted = symmetric + 1e-3 * Matrix::identity();
            missed.add(
                (),
                (!lu(general).is_singular() | cholesky(symmetric).is_definite()).cast::<i32>(),
            );
            refused.add(
                (),
                (lu(shifted).is_singular() | !cholesky(shifted).is_definite()).cast::<i32>(),
            );
        });
    })?;
    judge.launch(())?;
    assert_eq!((rt.get(missed, ())?, rt.get(refused, ())?), (0, 0));
    Ok(())
}

in_both_precisions!(systems_are_solved_in_any_units, rounding_hides_no_singular_matrix);

conformance! {
    fn derivatives_hold_to_second_order(rt: &Runtime) -> Result<()> {
        let (a, b) = (rt.field::<Matrix<f64, 3, 3>>("a", [4])?, rt.field::<Matrix<f64, 3, 2>>("b", [4])?);
        let loss = rt.field::<f64>("loss", [])?;
        let direction = scramble(rt, a, 3)?;
        let point = scramble(rt, a, 1)?;
        scramble(rt, b, 2)?;
        let run = rt.kernel("run", || {
            loss.set((), 0.0);
            parallel(4, |i| {
                let shuffle = Matrix::from_rows([[0.0, 4.0, 0.0], [0.0, 0.0, 4.0], [4.0, 0.0, 0.0]]);
                let x = lu(a.at(i) + shuffle).solve_columns(b.at(i));
                let factors = cholesky(a.at(i) + 4.0 * Matrix::identity());
                let y = factors.solve(x.column(0)) + factors.lower() * x.column(1);
                loss.add((), y.norm_squared());
            });
        })?;
        assert_consistent(rt, &[&a, &b], loss, || run.launch(()))?;

        let tape_at = |step: f64| {
            rt.write(a, &(&point + step * &direction))?;
            rt.record(&[&a, &b], || run.launch(()))
        };
        let curvature = tape_at(0.0)?.hvp(loss, &Seed::new(a, &direction))?;
        let (above, below) = (tape_at(1e-5)?.gradient(loss)?, tape_at(-1e-5)?.gradient(loss)?);
        assert_close(&curvature.read(a)?, &Vec::from_iter((above.read(a)? - below.read(a)?) / 2e-5), 1e-8);
        assert_close(&curvature.read(b)?, &Vec::from_iter((above.read(b)? - below.read(b)?) / 2e-5), 1e-8);
        Ok(())
    }

    fn the_lower_factor_gives_the_matrix_back(rt: &Runtime) -> Result<()> {
        let a = rt.field::<Mat3>("a", [])?;
        let lower = array![[2e3f32, 0.0, 0.0], [-1.0, 3.0, 0.0], [4e-3, 1e-3, 5e-3]];
        rt.write(a, &lower.dot(&lower.t()))?;
        rt.kernel("factorise", || a.set((), cholesky(a.at(())).lower()))?.launch(())?;
        let rows = rt.read(a)? / array![[1e3], [1.0], [1e-3]];
        assert_close(&rows, &[2.0, 0.0, 0.0, -1.0, 3.0, 0.0, 4.0, 1.0, 5.0], 1e-5);
        Ok(())
    }

    fn a_failure_names_its_cause_and_line(rt: &Runtime) -> Result<()> {
        let (a, x) = (rt.field::<Mat3>("a", [])?, rt.field::<Vec3>("x", [])?);
        let general = rt.kernel("general", || x.set((), lu(a.at(())).solve(Vec3::zero())))?;
        let definite = rt.kernel("definite", || x.set((), cholesky(a.at(())).solve(Vec3::zero())))?;
        let counting = array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]];
        let with_corner = |corner| array![[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, corner]];
        for matrix in [Array2::zeros((3, 3)), counting, with_corner(f32::NAN), with_corner(f32::INFINITY)] {
            rt.write(a, &matrix)?;
            let outcome = general.launch(()).and_then(|()| rt.synchronise());
            assert_refused(outcome, &["singular", &line("\"general\"")]);
            assert_refused(definite.launch(()).and_then(|()| rt.synchronise()), &["positive definite"]);
        }
        rt.write(a, &with_corner(-1.0))?;
        general.launch(())?;
        let outcome = definite.launch(()).and_then(|()| rt.synchronise());
        assert_refused(outcome, &["indefinite", &line("\"definite\"")]);
        Ok(())
    }

    fn a_singular_matrix_that_is_tested_for_spoils_no_gradient(rt: &Runtime) -> Result<()> {
        let (a, loss) = (rt.field::<Mat2>("a", [2])?, rt.field::<f32>("loss", [])?);
        rt.write(a, &Array3::from(vec![[[0.0; 2]; 2], [[0.0, 2.0], [4.0, 0.0]]]))?;
        let run = rt.kernel("run", || {
            parallel(2, |i| {
                let factors = lu(a.at(i));
                when(!factors.is_singular(), || loss.add((), factors.solve(vector([2.0, 4.0])).x()));
            });
        })?;
        let tape = rt.record(&[&a], || run.launch(()))?;
        assert_eq!(contents(rt, loss)?, [1.0]);
        assert_close(&tape.gradient(loss)?.read(a)?, &[0., 0., 0., 0., 0., 0., -0.25, -0.25], 1e-6);
        let curvature = tape.hvp(loss, &Seed::new(a, &Array3::from(vec![[[0.0, 0.0], [1.0, 0.0]]; 2])))?;
        assert_close(&curvature.read(a)?, &[0., 0., 0., 0., 0., 0., 0.125, 0.0625], 1e-6);
        Ok(())
    }
}
