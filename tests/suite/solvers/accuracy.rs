//! Linear solves in real units: under offsets and penalties, and at the edge of what `f32` can do.

use costate::{
    ndarray::Array1,
    prelude::*,
    solve::{Solver, SparseMatrix},
};

use super::methods;
use crate::support::*;

/// A chain of springs of stiffness `k`, whose first and last nodes are tied to the ground by `ends`.
fn chain<T: Real>(rt: &Runtime, nodes: usize, k: f64, ends: [f64; 2]) -> Result<SparseMatrix<T>> {
    let links = (1..nodes).flat_map(|i| [[i - 1, i], [i, i - 1]]);
    let matrix = SparseMatrix::<T>::new(rt, "K", nodes, links)?;
    let rows = (0..nodes).flat_map(|i| match i {
        0 => vec![k + ends[0], -k],
        _ if i + 1 == nodes => vec![-k, k + ends[1]],
        _ => vec![-k, 2.0 * k, -k],
    });
    rt.write(matrix.values(), &rows.map(T::of).collect::<Array1<T>>())?;
    Ok(matrix)
}

/// How far a spot that starts 1 K above a rod at `level` has cooled after some short steps, with the
/// gradient, the tangent and the second derivative of that in the conductivity.
fn cooling<T: Real>(rt: &Runtime, level: f64, method: super::Method<T>) -> Result<[f64; 4]> {
    let (heat, loss) = (rt.field::<T>("heat", [16])?, rt.field::<T>("loss", [])?);
    let k = scalar_of(rt, "k", T::of(0.004))?;
    let step = rt.kernel("step", |u: Field<T>, image: Field<T>| {
        parallel(16, |i| image.set(i, u.at(i)));
        parallel(15, |i| {
            let flux = k.at(()) * (u.at(i) - u.at(i + 1));
            image.add(i, flux);
            image.add(i + 1, -flux);
        });
    })?;
    let measure = rt.kernel("measure", || loss.set((), level + 1.0 - heat.at(5)))?;
    rt.fill(heat, level)?;
    rt.set(heat, 5, level + 1.0)?;
    let solver = method(rt, heat)?;
    let tape = rt.record(&[&k], || {
        (0..6).try_for_each(|_| solver.solve(&step, heat, heat))?;
        measure.launch(())
    })?;
    let unit = Seed::new(k, &costate::ndarray::arr0(T::one()));
    let all = [
        rt.read(loss)?,
        tape.gradient(loss)?.read(k)?,
        tape.jvp(&unit, &[&loss])?.read(loss)?,
        tape.hvp(loss, &unit)?.read(k)?,
    ];
    Ok(all.map(|value| value.sum().as_f64()))
}

conformance! {
    fn a_small_change_on_a_large_offset_is_not_lost(rt: &Runtime) -> Result<()> {
        let interpreter = Runtime::new(Device::interpreter())?;
        let expected = cooling::<f64>(&interpreter, 0.0, Solver::conjugate_gradients)?;
        for method in methods().take(2) {
            let found = cooling::<f32>(rt, 293.0, method)?;
            let ratios = Vec::from_iter(found.iter().zip(expected).map(|(a, b)| a / b));
            assert_close(&ratios, &[1.0; 4], 3e-3);
        }
        Ok(())
    }

    fn a_penalty_does_not_hide_the_other_rows(rt: &Runtime) -> Result<()> {
        let (x, b) = (rt.field::<f32>("x", [21])?, rt.field::<f32>("b", [21])?);
        let line = Array1::linspace(1.0, 0.0, 21).to_vec();
        let matrix = chain::<f32>(rt, 21, 1.0, [1e12; 2])?;
        rt.set(b, 0, 1e12)?;
        for method in methods() {
            let solver = method(rt, x)?;
            rt.fill(x, 0.0)?;
            let tape = rt.record(&[&b], || solver.solve(&matrix, b, x))?;
            assert_close(&rt.read(x)?, &line, 1e-4);
            let slopes = tape.vjp(&Seed::new(x, &Array1::ones(21)))?.read(b)?;
            assert_close(&[slopes[0] * 1e12, slopes[10]], &[10.5, 50.0], 1e-3);
        }
        Ok(())
    }

    fn a_first_guess_that_is_exact_stands(rt: &Runtime) -> Result<()> {
        let (x, b) = (rt.field::<f32>("x", [3])?, field_of(rt, "b", &[0.0f32, 0.0, 1.0])?);
        let matrix = chain::<f32>(rt, 3, 1.0, [1.0, 0.0])?;
        for method in methods() {
            rt.write(x, &Array1::linspace(1.0, 3.0, 3))?;
            method(rt, x)?.solve(&matrix, b, x)?;
            assert_eq!(contents(rt, x)?, [1.0, 2.0, 3.0]);
        }
        Ok(())
    }

    fn a_gradient_that_cancels_under_an_offset_is_refused(rt: &Runtime) -> Result<()> {
        const N: usize = 100;
        let (heat, k) = (rt.field::<f32>("heat", [N])?, scalar_of(rt, "k", 100.3f32)?);
        let (matrix, loss) = (chain::<f32>(rt, N, 0.0, [0.0; 2])?, rt.field::<f32>("loss", [])?);
        let assemble = rt.kernel("assemble", || {
            parallel(N, |i| matrix.add(i, i, 1.0));
            parallel(N - 1, |i| {
                for (row, column, sign) in [(i, i, 1.0), (i + 1, i + 1, 1.0), (i, i + 1, -1.0), (i + 1, i, -1.0)] {
                    matrix.add(row, column, sign * k.at(()));
                }
            });
        })?;
        let (measure, solver) = (sum_into(rt, loss, 1, |i| heat.at(i + 25))?, Solver::conjugate_gradients(rt, heat)?);
        let gradient = |level: f32| {
            rt.write(heat, &Array1::from_shape_fn(N, |i| level + f32::from(i < N / 2)))?;
            matrix.clear()?;
            let step = |_| solver.solve(&matrix, heat, heat);
            let rollout = || assemble.launch(()).and((0..5).try_for_each(step)).and(measure.launch(()));
            rt.record(&[&k], rollout)?.gradient(loss)?.read(k)
        };
        assert!((-2e-3..-1e-3).contains(&gradient(0.0)?.sum()));
        assert_refused(gradient(2931.5), &["`k`", "offset", "`f64`"]);
        Ok(())
    }

    fn sealed_pockets_need_no_null_space(rt: &Runtime) -> Result<()> {
        let (x, b) = (rt.field::<f32>("x", [9])?, field_of(rt, "b", &[1.0f32, 0.0, -1.0, 0.0, 0.0, 0.0, 2.0, 0.0, -2.0])?);
        let (ground, links) = (rt.field::<f32>("ground", [])?, rt.field::<f32>("links", [8])?);
        let pressure = rt.kernel("pressure", |u: Field<f32>, image: Field<f32>| {
            image.set(0, ground.at(()) * u.at(0));
            parallel(8, |i| {
                let flux = links.at(i) * (u.at(i) - u.at(i + 1));
                image.add(i, flux);
                image.add(i + 1, -flux);
            });
        })?;
        let solver = Solver::conjugate_gradients(rt, x)?;
        for (open, walls) in [(1.0, &[5][..]), (1.0, &[2, 5]), (0.0, &[5])] {
            rt.fill(ground, open).and(rt.fill(links, 1.0)).and(rt.fill(x, 0.0))?;
            walls.iter().try_for_each(|&wall| rt.set(links, wall, 0.0))?;
            solver.solve(&pressure, b, x)?;
            let found = rt.read(x)?;
            assert_close(&[found[0] - found[2], found[6] - found[8]], &[2.0, 4.0], 1e-4);
        }
        Ok(())
    }

    fn boundary_rows_of_another_size_have_an_adjoint(rt: &Runtime) -> Result<()> {
        let (x, b) = (rt.field::<f32>("x", [101])?, rt.field::<f32>("b", [101])?);
        let poisson = rt.kernel("poisson", |u: Field<f32>, image: Field<f32>| {
            parallel(1..100, |i| image.set(i, 4e6 * (2.0 * u.at(i) - u.at(i - 1) - u.at(i + 1))));
            [0, 100].into_iter().for_each(|end| image.set(end, u.at(end)));
        })?;
        let solver = Solver::bicgstab(rt, x)?;
        rt.set(b, 30, 1.0)?;
        let middle = Seed::new(x, &Array1::from_shape_fn(101, |i| f32::from(i == 50)));
        let slopes = rt.record(&[&b], || solver.solve(&poisson, b, x))?.vjp(&middle)?.read(b)?;
        assert_close(&[slopes[0], slopes[50] * 4e6], &[0.5, 25.0], 1e-3);
        Ok(())
    }

    fn a_long_chain_is_solved_in_f32_and_its_error_reported(rt: &Runtime) -> Result<()> {
        let nodes = if rt.device() == Device::interpreter() { 100 } else { 400 };
        let (x, b) = (rt.field::<f32>("x", [nodes])?, rt.field::<f32>("b", [nodes])?);
        let solver = Solver::conjugate_gradients(rt, x)?;
        rt.fill(b, 0.3)?;
        solver.solve(&chain::<f32>(rt, nodes, 1.0, [1.0; 2])?, b, x)?;
        let exact = Array1::from_shape_fn(nodes, |i| 0.15 * ((i + 1) * (nodes - i)) as f64);
        let error = rt.read(x)?.mapv(f64::from) - &exact;
        let (error, report) = ((error.pow2().sum() / exact.pow2().sum()).sqrt(), solver.report());
        assert!(error < 1e-3 && error < 10.0 * report.error && report.error < 0.01, "{error}, {report:?}");
        assert!(report.residual > 0.0 && report.residual < 0.1, "{report:?}");
        Ok(())
    }

    fn a_long_rod_that_takes_differences_first_reports_no_less_than_its_error(rt: &Runtime) -> Result<()> {
        let nodes = if rt.device() == Device::interpreter() { 100 } else { 600 };
        let (x, b) = (rt.field::<f32>("x", [nodes])?, rt.field::<f32>("b", [nodes])?);
        let rod = rt.kernel("rod", |u: Field<f32>, image: Field<f32>| {
            parallel(nodes, |i| {
                let left = if_else(i.gt(0), || u.at(i - 1), Expr::zero);
                let right = if_else(i.lt(nodes - 1), || u.at(i + 1), Expr::zero);
                image.set(i, 1.7 * (u.at(i) - left) + 1.7 * (u.at(i) - right));
            });
        })?;
        let solver = Solver::conjugate_gradients(rt, x)?;
        rt.fill(b, 0.3 * 1.7)?;
        solver.solve(&rod, b, x)?;
        let exact = Array1::from_shape_fn(nodes, |i| 0.15 * ((i + 1) * (nodes - i)) as f64);
        let error = rt.read(x)?.mapv(f64::from) - &exact;
        let (error, report) = ((error.pow2().sum() / exact.pow2().sum()).sqrt(), solver.report());
        assert!(error < 1e-5 && error < report.error && report.error < 0.01, "{error}, {report:?}");
        Ok(())
    }

    fn what_rounding_spoils_is_refused_and_solved_in_f64(rt: &Runtime) -> Result<()> {
        /// All of a stiff chain hangs on one weak spring.
        fn hang<T: Real>(rt: &Runtime, method: super::Method<T>) -> Result<f64> {
            let (x, b) = (rt.field::<T>("x", [12])?, rt.field::<T>("b", [12])?);
            rt.set(b, 11, 1.0)?;
            method(rt, x)?.solve(&chain::<T>(rt, 12, 3.3e6, [1.1, 0.0])?, b, x)?;
            Ok(rt.get(x, 0)?.as_f64())
        }
        for (single, double) in methods().zip(methods()) {
            assert_refused(hang::<f32>(rt, single), &["estimated error", "`f64`"]);
            assert_close(&[hang::<f64>(rt, double)?], &[1.0 / 1.1], 1e-6);
        }
        Ok(())
    }
}

#[test]
fn bicgstab_does_not_break_down_on_a_chain_with_one_load() -> Result<()> {
    let rt = Runtime::new(Device::best())?;
    for nodes in [7, 50, 101, 400] {
        let (x, b) = (rt.field::<f64>("x", [nodes])?, rt.field::<f64>("b", [nodes])?);
        let (solver, matrix) =
            (Solver::bicgstab(&rt, x)?, chain::<f64>(&rt, nodes, 1.0, [1.0, 0.0])?);
        for loaded in [0, nodes / 2, nodes - 1] {
            rt.fill(x, 0.0)?;
            rt.fill(b, 0.0)?;
            rt.set(b, loaded, 1.0)?;
            solver.solve(&matrix, b, x)?;
            let exact = Vec::from_iter((0..nodes).map(|i| 1.0 + i.min(loaded) as f64));
            assert_close(&rt.read(x)?, &exact, 1e-7);
        }
    }
    Ok(())
}

#[test]
fn the_units_of_the_matrix_and_of_the_load_do_not_matter() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let (x, b) = (rt.field::<f32>("x", [8])?, rt.field::<f32>("b", [8])?);
    let units =
        [(1e-20, 1e-20), (1e20, 1e20), (1e-20, 1.0), (1e20, 1.0), (1.0, 1e30), (1e-30, 1e-10)];
    for (method, (k, load)) in methods().flat_map(|method| units.map(|unit| (method, unit))) {
        let (solver, matrix) = (method(&rt, x)?, chain::<f32>(&rt, 8, k, [k, 0.0])?);
        rt.set(b, 7, load)?;
        let tape = rt.record(&[&b], || solver.solve(&matrix, b, x))?;
        let exact = Array1::linspace(1.0, 8.0, 8).to_vec();
        assert_close(&rt.read(x)?.mapv(|x| f64::from(x) * k / load), &exact, 1e-4);
        let slopes = tape.vjp(&Seed::new(x, &rt.read(b)?))?.read(b)?;
        assert_close(&slopes.mapv(|x| f64::from(x) * k / load), &exact, 1e-4);
    }
    Ok(())
}
