//! Objectives as plain functions, L-BFGS and Newton-CG, bounds and schedules.

use std::{cell::Cell, ops::ControlFlow};

use approx::assert_relative_eq;
use costate::{
    ndarray::{Array1, array},
    optim::argmin::{
        core::{Executor, State},
        solver::{gradientdescent::SteepestDescent, linesearch::MoreThuenteLineSearch},
    },
    optim::{Adam, GradientDescent, Minimiser, Objective, Progress, Schedule},
    prelude::*,
    solve::Solver,
};

fn go_on(_: Progress) -> Result<ControlFlow<()>> {
    Ok(ControlFlow::Continue(()))
}

/// A loss of the scalars of `x`, which starts at `start`.
fn problem<T: Real>(
    rt: &Runtime,
    start: &[f64],
    measure: impl Fn(Field<T>) -> Expr<T>,
) -> Result<(Field<T>, Objective<'static, T>)> {
    let (x, loss) = (rt.field::<T>("x", [start.len()])?, rt.field::<T>("loss", [])?);
    rt.write(x, &Array1::from_iter(start.iter().map(|&x| T::of(x))))?;
    let kernel = rt.kernel("measure", || loss.set((), measure(x)))?;
    Ok((x, Objective::new(rt, &[&x], loss, move || kernel.launch(()))?))
}

/// Rosenbrock's valley, whose lowest point is all ones.
fn valley<T: Real>(x: Field<T>) -> Expr<T> {
    let term = |i| 100.0 * (x.at(i + 1) - x.at(i).squared()).squared() + (1.0 - x.at(i)).squared();
    term(0) + term(1) + term(2)
}

const START: [f64; 4] = [1.2, -1.0, 0.5, 2.0];

fn both<'a, T: Real>() -> [fn(Objective<'a, T>) -> Minimiser<'a, T>; 2] {
    [Minimiser::lbfgs, Minimiser::newton_cg]
}

fn interpreter() -> Result<Runtime> {
    Runtime::new(Device::interpreter())
}

conformance! {
    fn the_terms_of_a_sum_start_from_the_same_fields_and_draw_their_own_numbers(rt: &Runtime) -> Result<()> {
        let (x, loss) = (rt.field::<f32>("x", [])?, rt.field::<f32>("loss", [])?);
        let measure = rt.kernel("measure", |target: Expr<f32>| {
            x.add((), -target);
            loss.add((), x.at(()).squared());
        })?;
        let sum = || Objective::sum(rt, &[&x], loss, 3, |term| measure.launch([1.0, 2.0, 6.0][term]));
        let (objective, point) = (sum()?, array![4.0]);
        assert_eq!(objective.value(&point)?, 17.0);
        assert_eq!(objective.value_and_gradient(&point)?, (17.0, array![6.0]));
        assert_eq!(objective.hvp(&point, &array![1.0])?, array![6.0]);

        let mut descent = GradientDescent::new(rt, &[&x], 0.0)?;
        objective.descend(&mut descent, Schedule::constant(0.125), 1, go_on)?;
        assert_eq!(rt.get(x, ())?, 2.25);
        for minimiser in both() {
            rt.fill(x, 10.0)?;
            minimiser(sum()?).run(20, go_on)?;
            assert_relative_eq!(rt.get(x, ())?, 3.0, epsilon = 1e-3);
        }

        let draw = rt.kernel("draw", |sign: Expr<f32>| loss.set((), sign * x.at(()) * random::<f32>()))?;
        let difference = Objective::sum(rt, &[&x], loss, 2, |term| draw.launch([1.0, -1.0][term]))?;
        let value = difference.value(&point)?;
        assert!(value != 0.0 && value == difference.value_and_gradient(&point)?.0);
        assert!(Objective::sum(rt, &[&x], loss, 0, |_| Ok(())).is_err());
        Ok(())
    }

    fn an_objective_is_a_pure_function_of_its_point(rt: &Runtime) -> Result<()> {
        let (v, k) = (rt.field::<Vec2>("v", [2])?, rt.field::<f32>("k", [])?);
        let (loss, noise) = (rt.field::<f32>("loss", [])?, rt.field::<f32>("noise", [])?);
        let measure = rt.kernel("measure", || {
            k.set((), k.at(()).squared());
            loss.add((), k.at(()) * (v.at(0).y() + 10.0 * v.at(1).x()));
        })?;
        let objective = Objective::new(rt, &[&v, &k], loss, || measure.launch(()))?;
        let point = array![1.0, 2.0, 3.0, 4.0, 5.0];
        for _ in 0..2 {
            assert_eq!(objective.value(&point)?, 800.0);
            assert_eq!(objective.value_and_gradient(&point)?.1, array![0.0, 25.0, 250.0, 0.0, 320.0]);
        }
        let along_k = array![0.0, 0.0, 0.0, 0.0, 1.0];
        assert_eq!(objective.hvp(&point, &along_k)?, array![0.0, 10.0, 100.0, 0.0, 64.0]);
        assert_eq!(objective.point()?, Array1::<f32>::zeros(5));
        objective.set_point(&point)?;
        assert_eq!(rt.read(v)?, array![[1.0, 2.0], [3.0, 4.0]].into_dyn());
        let short = objective.value(&array![1.0]).unwrap_err();
        assert_eq!(short.to_string(), "the parameters hold 5 numbers, but the array has 1");

        let draw = rt.kernel("draw", || noise.set((), random::<f32>()))?;
        let noisy = Objective::new(rt, &[&k], noise, || draw.launch(()))?;
        assert_eq!(noisy.value(&array![0.0])?, noisy.value_and_gradient(&array![0.0])?.0);
        let mut draws = Vec::new();
        noisy.descend(&mut Adam::new(rt, &[&k], 0.0)?, Schedule::constant(0.1), 2, |progress| {
            draws.push(progress.loss);
            go_on(progress)
        })?;
        assert_ne!(draws[0], draws[1]);
        Ok(())
    }

    fn a_trial_that_blows_up_is_shortened(rt: &Runtime) -> Result<()> {
        let table = rt.field::<f32>("table", [4])?;
        let hazards: [&dyn Fn(Expr<f32>) -> Expr<f32>; 4] = [
            &|x| {
                assert(x.lt(4.0), "too far: {}", x);
                Expr::zero()
            },
            &|x| table.at(x.cast::<i32>()),
            &|x| 1e-9 * (4.0 - x).sqrt(),
            &|x| select(x.lt(4.0), Expr::<f32>::zero(), Expr::<f32>::from(f32::NEG_INFINITY)),
        ];
        for hazard in hazards {
            let bowl = |x: Field<f32>| (x.at(0) - 3.0).squared() + hazard(x.at(0));
            let (x, objective) = problem(rt, &[1.0], bowl)?;
            let mut minimiser = Minimiser::lbfgs(objective);
            minimiser.first_step = Some(1000.0);
            minimiser.run(10, go_on)?;
            assert_relative_eq!(rt.get(x, 0)?, 3.0, epsilon = 1e-3);
        }
        Ok(())
    }

    fn a_step_on_the_device_ends_at_its_bounds(rt: &Runtime) -> Result<()> {
        let (x, objective) = problem::<f32>(rt, &[0.0, 0.0], |x| x.at(0) - x.at(1))?;
        let (mut adam, mut descent) = (Adam::new(rt, &[&x], 0.0)?, GradientDescent::new(rt, &[&x], 0.0)?);
        descent.bound(&x, -1.0..)?;
        objective.descend(&mut descent, Schedule::exponential(1.0, 0.25, 3), 3, go_on)?;
        assert_eq!(objective.point()?, array![-1.0, 1.75]);
        adam.bound(&x, -1.5..=2.0)?;
        objective.descend(&mut adam, Schedule::constant(0.2), 5, go_on)?;
        assert_eq!(objective.point()?, array![-1.5, 2.0]);
        Ok(())
    }
}

#[test]
fn both_methods_find_the_bottom_of_the_valley_in_any_units() -> Result<()> {
    let rt = interpreter()?;
    for (method, most) in both::<f64>().into_iter().zip([80, 30]) {
        for unit in [1e-20, 1.0, 1e20] {
            let (x, objective) = problem(&rt, &START, |x| unit * valley(x))?;
            let mut last = f64::INFINITY;
            let end = method(objective).run(200, |progress| {
                assert!(progress.loss < std::mem::replace(&mut last, progress.loss));
                Ok(if last < 1e-18 * unit {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                })
            })?;
            assert!(end.iterations <= most, "{end:?}");
            assert!(rt.read(x)?.iter().all(|x| (x - 1.0).abs() < 1e-8), "{end:?}");
        }
    }
    Ok(())
}

#[test]
fn a_minimum_on_the_bounds_is_found_from_outside_them_and_no_rollout_leaves_them() -> Result<()> {
    let rt = interpreter()?;
    for method in both::<f64>() {
        let seen = std::sync::mpsc::channel();
        rt.on_print(move |line| seen.0.send(line.parse::<f64>().unwrap()).unwrap());
        let (x, objective) = problem(&rt, &START, |x| {
            (0..4).for_each(|i| print("{}", x.at(i)));
            valley(x)
        })?;
        let mut minimiser = method(objective);
        minimiser.bound(&x, 0.1..=0.6)?;
        let end = minimiser.run(100, go_on)?;
        assert!(end.iterations < 50, "{end:?}");
        let visit = minimiser.present()?;
        for (&x, &slope) in visit.point.iter().zip(&visit.gradient) {
            let is_held = (x == 0.1 && slope > 0.0) || (x == 0.6 && slope < 0.0);
            assert!(is_held || slope.abs() < 1e-5, "{visit:?}");
        }
        let seen: Vec<_> = seen.1.try_iter().collect();
        assert!(seen.len() > 8 && seen.iter().all(|x| (0.1..=0.6).contains(x)));
    }
    Ok(())
}

#[test]
fn a_resumed_minimiser_takes_the_same_steps() -> Result<()> {
    let rt = interpreter()?;
    for method in both::<f32>() {
        let fresh = || Ok::<_, Error>(method(problem(&rt, &START, valley)?.1));
        let (mut whole, mut resumed) = (fresh()?, fresh()?);
        whole.run(13, go_on)?;
        resumed.resume(whole.visits().to_vec())?;
        assert_eq!(whole.run(3, go_on)?.iterations, 3);
        resumed.run(3, go_on)?;
        assert_eq!(resumed.visits(), whole.visits());
    }
    Ok(())
}

#[test]
fn what_a_shorter_step_cannot_mend_is_an_error() -> Result<()> {
    let rt = interpreter()?;
    let (x, objective) = problem::<f32>(&rt, &[-1.0], |x| {
        assert(x.at(0).gt(0.0), "negative: {}", x.at(0));
        x.at(0)
    })?;
    let mut minimiser = Minimiser::lbfgs(objective);
    assert!(matches!(minimiser.step(), Err(Error::AssertionFailed { .. })));
    let message = |outcome: Result<()>| outcome.unwrap_err().to_string();
    assert!(message(minimiser.bound(&x, 2.0..=1.0)).contains("no number lies from 2 to 1"));
    assert!(message(minimiser.bound(&x, f64::NAN..)).contains("no number lies"));
    let stranger = rt.field::<f32>("stranger", [])?;
    assert!(message(minimiser.bound(&stranger, ..1.0)).contains("not among the parameters"));

    let (loss, calls) = (rt.field::<f32>("loss", [])?, std::cell::Cell::new(0));
    let lost = Error::DeviceLost("unplugged".into());
    let rollout =
        || if calls.replace(1) == 0 { rt.copy(stranger, loss) } else { Err(lost.clone()) };
    let objective = Objective::new(&rt, &[&stranger], loss, rollout)?;
    assert_eq!(Minimiser::lbfgs(objective).step(), Err(lost.clone()));
    Ok(())
}

#[test]
fn the_other_solvers_of_argmin_take_an_objective() -> Result<()> {
    let bowl = |x: Field<f64>| (x.at(0) - 3.0).squared() + 2.0 * x.at(1).squared();
    let (_, objective) = problem(&interpreter()?, &[0.0; 2], bowl)?;
    let executor = Executor::new(objective, SteepestDescent::new(MoreThuenteLineSearch::new()));
    let end = executor.configure(|state| state.param(vec![1.0, 1.0]).max_iters(12)).run().unwrap();
    assert_relative_eq!(end.state.get_best_param().unwrap()[..], [3.0, 0.0], epsilon = 1e-3);
    Ok(())
}

#[test]
fn a_start_that_is_nearly_zero_is_left_as_zero_is() -> Result<()> {
    let rt = interpreter()?;
    let (x, objective) = problem::<f32>(&rt, &[1e-9], |x| (x.at(0) - 3.0).squared())?;
    Minimiser::lbfgs(objective).run(20, go_on)?;
    assert_relative_eq!(rt.get(x, 0)?, 3.0, epsilon = 1e-5);
    Ok(())
}

#[test]
fn a_minimiser_follows_changes_to_the_data_and_the_parameters() -> Result<()> {
    let rt = interpreter()?;
    let scalar = |name| rt.field::<f32>(name, []);
    let (x, data, loss) = (scalar("x")?, scalar("data")?, scalar("loss")?);
    // Two wells, at one to either side of the target.
    let measure = rt.kernel("measure", |shift: Expr<f32>| {
        loss.set((), ((x.at(()) - data.at(()) - shift).squared() - 1.0).squared() + 1.0);
    })?;
    let shift = Cell::new(0.0);
    for method in both::<f32>() {
        shift.set(0.0f32);
        let mut minimiser =
            method(Objective::new(&rt, &[&x], loss, || measure.launch(shift.get()))?);
        let assert_ends_at = |minimiser: &mut Minimiser<f32>, expected: f32| {
            while minimiser.step()? {}
            assert_relative_eq!(rt.get(x, ())?, expected, epsilon = 1e-3);
            Ok::<_, Error>(())
        };
        rt.set(data, (), 0.0)?;
        rt.set(x, (), 1.3)?;
        assert_ends_at(&mut minimiser, 1.0)?;
        rt.set(data, (), 0.5)?;
        assert_relative_eq!(minimiser.present()?.loss, 1.5625, epsilon = 1e-2);
        assert_ends_at(&mut minimiser, 1.5)?;
        rt.set(x, (), -0.7)?;
        assert_ends_at(&mut minimiser, -0.5)?;
        shift.set(0.2);
        assert_ends_at(&mut minimiser, -0.3)?;
        shift.set(0.7);
        assert_relative_eq!(minimiser.run(0, go_on)?.loss, 2.5625, epsilon = 1e-2);
        minimiser.run(50, |progress| rt.set(data, (), 0.3).and_then(|()| go_on(progress)))?;
        assert_relative_eq!(rt.get(x, ())?, 0.0, epsilon = 1e-3);
    }
    Ok(())
}

#[test]
fn a_callback_that_changes_nothing_of_the_loss_changes_no_step() -> Result<()> {
    let rt = interpreter()?;
    let log = rt.field::<f64>("log", [])?;
    let fresh = || Ok::<_, Error>(Minimiser::lbfgs(problem::<f32>(&rt, &START, valley)?.1));
    let (mut quiet, mut logged) = (fresh()?, fresh()?);
    let rollouts = quiet.run(12, go_on)?.rollouts;
    let end = logged.run(12, |now| rt.set(log, (), now.loss).and_then(|()| go_on(now)))?;
    assert_eq!((logged.visits(), end.rollouts), (quiet.visits(), rollouts + 12));
    Ok(())
}

#[test]
fn the_error_of_a_callback_is_not_taken_for_a_blow_up() -> Result<()> {
    let rt = interpreter()?;
    let log = rt.field::<f32>("log", [4])?;
    let note = rt.kernel("note", |i: Expr<i32>| log.set(i, 1.0))?;
    for (method, iterations) in both::<f32>().into_iter().flat_map(|m| [(m, 2), (m, 50)]) {
        let outcome = method(problem(&rt, &START, valley)?.1).run(iterations, |progress| {
            note.launch(if progress.iterations == 2 { 99 } else { 0 })?;
            go_on(progress)
        });
        assert!(matches!(outcome, Err(Error::OutOfBounds { .. })), "{outcome:?}");
    }
    Ok(())
}

#[test]
fn a_solve_that_is_refused_at_every_trial_is_no_minimum() -> Result<()> {
    let rt = interpreter()?;
    let scalar = |name| rt.field::<f32>(name, []);
    let (p, x) = (scalar("p")?, scalar("x")?);
    let residual = rt.kernel("residual", |u: Field<f32>, to: Field<f32>| {
        let solvable = u.at(()) - p.at(());
        to.set((), select::<f32>(p.at(()).ge(1.0), solvable, u.at(()).abs() + 1.0));
    })?;
    rt.set(p, (), 1.0)?;
    let solver = Solver::bicgstab(&rt, x)?;
    let objective = Objective::new(&rt, &[&p], x, || solver.find_root(&residual, x))?;
    assert!(matches!(Minimiser::lbfgs(objective).step(), Err(Error::NotConverged { .. })));
    Ok(())
}

#[test]
fn parameters_of_very_different_sizes_are_all_fitted() -> Result<()> {
    let rt = interpreter()?;
    for (method, sizes) in both::<f32>().into_iter().flat_map(|method| {
        [[2e11, 0.3, 7800.0, 1e-3], [1.0, 1e-9, 1.0, 1e-9], [1e6, 1e6, 1.0, 1e6]]
            .map(|s| (method, s))
    }) {
        let start = [0, 1, 2, 3].map(|i| sizes[i] * [0.5, 1.4, 0.7, 2.0][i]);
        let (x, objective) = problem(&rt, &start, |x| {
            let [a, b, c, d] = [0, 1, 2, 3].map(|i| x.at(i as i32) / sizes[i] - 1.0);
            [a + 0.5 * b, b - 0.3 * c, c + d * (1.0 + a), d - 0.2 * a]
                .map(Expr::squared)
                .into_iter()
                .sum::<Expr<f32>>()
                + 1e-3
        })?;
        let end = method(objective).run(200, go_on)?;
        for (found, size) in rt.read(x)?.iter().zip(sizes) {
            assert!((f64::from(*found) / size - 1.0).abs() < 1e-3, "{found} for {size}: {end:?}");
        }
    }
    Ok(())
}
