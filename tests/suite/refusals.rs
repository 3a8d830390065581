//! What is refused while a kernel runs: the error names kernel, field, line and the way out, and
//! the runtime stays usable.

use costate::prelude::*;

use crate::support::*;

fn run(rt: &Runtime, body: impl Fn()) -> Result<()> {
    rt.kernel("suspect", body)?.launch(())?;
    rt.synchronise()
}

conformance! {
    fn each_axis_of_each_access_is_checked(rt: &Runtime) -> Result<()> {
        let x = rt.tree(|root| root.dense([4, 21]).offset([-2, 0]).place::<f32>("x"))?;
        let y = rt.field::<f32>("y", [21])?;
        // The address of `[0, 21]` lies inside the buffer.
        let outcome = run(rt, || parallel(21, |i| y.set(i, x.at((0, i + 1)))));
        assert_refused(
            outcome,
            &["`suspect`", "`x`", &line("x.at((0"), "index 21", "0..21", "axis 1"],
        );
        let outcome = run(rt, || parallel(21, |i| x.set((-3, i), 1.0)));
        assert_refused(outcome, &["`x`", &line("x.set"), "index -3", "-2..2", "axis 0"]);
        let outcome = run(rt, || parallel(21, |i| when(i.eq(20), || y.add(i << 26, 1.0))));
        assert_refused(outcome, &["`y`", &line("y.add"), "index 1342177280"]);
        let outcome = run(rt, || y.set(0, Vec2::zero().at(y.at(1).cast::<i32>() + 2)));
        assert_refused(outcome, &[&line("zero().at"), "index 2 is outside 0..2"]);
        assert!(contents(rt, x)?.iter().all(|&value| value == 0.0));
        assert_usable(rt)
    }

    fn the_first_error_is_reported_once(rt: &Runtime) -> Result<()> {
        let n = field_of(rt, "n", &[1, 0, 1])?;
        let divide = rt.kernel("divide", || parallel(3, |i| n.set(i, 1 / n.at(i))))?;
        let stray = rt.kernel("stray", |i: Expr<i32>| n.set(i, 0))?;
        divide.launch(())?;
        stray.launch(3)?;
        assert_refused(rt.read(n), &["`divide`", &line("1 / n"), "divided by zero"]);
        rt.synchronise()?;
        assert_usable(rt)
    }

    fn a_stencil_in_place_is_a_race(rt: &Runtime) -> Result<()> {
        let x = rt.field::<f32>("x", [40])?;
        let outcome = run(rt, || {
            parallel(39, |i| {
                let right = x.at(i + 1);
                x.set(i, right + 1.0);
            });
        });
        let error = assert_refused(
            outcome,
            &["`suspect`", "`x`", &line("x.at(i + 1)"), &line("x.set"), "second field"],
        );
        assert!(matches!(error, Error::Race { .. }));
        assert_usable(rt)
    }

    fn one_field_given_twice_can_race(rt: &Runtime) -> Result<()> {
        let [a, b] = ["a", "b"].map(|name| rt.field::<f32>(name, [9]).unwrap());
        let mirror = rt.kernel("mirror", |from: Field<f32>, to: Field<f32>| {
            parallel(9, |i| to.set(i, from.at(8 - i)));
        })?;
        mirror.launch((a, b))?;
        rt.synchronise()?;
        assert_refused(
            mirror.launch((a, a)).and_then(|()| rt.synchronise()),
            &["`mirror`", "`a`", "race"],
        );
        Ok(())
    }

    fn colliding_stores_are_found_at_run_time(rt: &Runtime) -> Result<()> {
        let (order, y) = (field_of(rt, "order", &[2, 0, 3, 1])?, rt.field::<i32>("y", [4])?);
        let permute = rt.kernel("permute", || parallel(4, |i| y.set(order.at(i), i)))?;
        let launch = || permute.launch(()).and_then(|()| contents(rt, y));
        assert_eq!(launch()?, [1, 3, 0, 2]);
        rt.set(order, 3, 2)?;
        assert_refused(launch(), &["`permute`", "`y`", "[2]", &line("y.set"), "`add`"]);
        rt.set(order, 3, 1)?;
        assert_eq!(launch()?, [1, 3, 0, 2]);
        assert_refused(run(rt, || parallel(4, |i| y.set(i / 2, i))), &["`y`", "race"]);
        Ok(())
    }

    fn different_kinds_of_update_to_one_element_race(rt: &Runtime) -> Result<()> {
        let (total, y) = (rt.field::<f32>("total", [])?, rt.field::<f32>("y", [5])?);
        let beside_a_sum = |other: &dyn Fn(Expr<i32>)| {
            let body = |i| {
                total.add((), 1.0);
                other(i);
            };
            assert_refused(run(rt, || parallel(5, body)), &["`total`", "race", "split the loop"]);
        };
        beside_a_sum(&|i| y.set(i, total.at(())));
        beside_a_sum(&|i| when(i.eq(3), || total.set((), 0.0)));
        beside_a_sum(&|_| total.atomic_max((), 2.0));
        assert_refused(
            run(rt, || parallel(5, |i| total.set((), total.at(()) + y.at(i)))),
            &["race"],
        );
        Ok(())
    }

    fn updates_that_never_meet_are_no_race_in_f64(rt: &Runtime) -> Result<()> {
        let (x, loss) = (rt.field::<f64>("x", [6, 7])?, rt.field::<f64>("loss", [])?);
        let any_positive = rt.field::<bool>("any positive", [])?;
        let relax = rt.kernel("red and black", |colour: Expr<i32>| {
            parallel([1..5, 1..6], |[i, j]| {
                when(((i + j) % 2).ne(colour), continue_loop);
                let around =
                    x.at((i - 1, j)) + x.at((i + 1, j)) + x.at((i, j - 1)) + x.at((i, j + 1));
                x.set((i, j), (x.at((i, j)) + around / 4.0).sin());
                when(around.gt(0.0), || any_positive.set((), true));
                loss.add((), around.squared());
            });
        })?;
        scramble(rt, x, 0)?;
        assert_consistent(rt, &[&x], loss, || (0..4).try_for_each(|t| relax.launch(t % 2)))
    }

    fn handles_of_another_runtime_are_refused(rt: &Runtime) -> Result<()> {
        let other = Runtime::new(Device::interpreter())?;
        let (own, alien) = (rt.field::<f32>("own", [])?, other.field::<f32>("alien", [])?);
        let outcome = run(rt, || own.set((), alien.at(())));
        assert_refused(
            outcome,
            &["`suspect`", "`alien`", &line("own.set"), "another runtime", "`write`"],
        );
        let clear = rt.kernel("clear", |field: Field<f32>| field.set((), 0.0))?;
        assert_refused(clear.launch(alien), &["`clear`", "`alien`", &line("clear.launch")]);
        assert_refused(rt.read(alien), &["`alien`", &line("rt.read")]);
        assert_refused(rt.record(&[&alien], || Ok(())), &["`alien`"]);
        assert_refused(rt.record(&[&own], || Ok(()))?.gradient(alien), &["`alien`"]);
        assert_refused(rt.restore(&other.save(&[&alien])?), &["`alien`"]);
        assert_usable(rt)
    }

    fn reading_what_depends_on_the_parameters_takes_detached(rt: &Runtime) -> Result<()> {
        let (x, y) = (scalar_of(rt, "x", 2.0f32)?, rt.field::<f32>("y", [])?);
        let constant = scalar_of(rt, "constant", 1.0f32)?;
        let tape = rt.record(&[&x], || {
            rt.copy(x, y)?;
            assert_refused(rt.get(y, ()), &["`y`", &line("rt.get"), "`detached`"]);
            assert_refused(rt.read(x), &["`x`", "cut its derivative"]);
            assert_refused(rt.save(&[&y]), &["`y`", "cut its derivative"]);
            assert_eq!((rt.get(constant, ())?, rt.detached(|| rt.get(y, ()))?), (1.0, 2.0));
            Ok(())
        })?;
        assert_slopes(&tape, y, x, &[1.0])
    }

    fn a_rollout_that_failed_has_no_tape_even_if_it_goes_on(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[1.0f32])?;
        let stray = rt.kernel("stray", |i: Expr<i32>| x.add(i, 1.0))?;
        let outcome = rt.record(&[&x], || {
            stray.launch(1)?;
            assert!(rt.synchronise().is_err());
            stray.launch(0)
        });
        assert_refused(outcome, &["`stray`", "index 1"]);
        assert_usable(rt)
    }

    fn a_tape_refuses_what_it_has_no_answer_to(rt: &Runtime) -> Result<()> {
        let (x, y) = (field_of(rt, "x", &[1.0f32, 2.0])?, rt.field::<f32>("y", [2])?);
        let (loss, count) = (rt.field::<f32>("loss", [])?, rt.field::<i32>("count", [])?);
        let ones = costate::ndarray::array![1.0, 1.0];
        let tape = rt.record(&[&x], || rt.copy(x, y).and_then(|()| rt.fill(loss, 1.0)))?;
        assert_refused(rt.record(&[&count], || Ok(())), &["`count`", "only floats"]);
        assert_refused(tape.gradient(y), &["`y`", "`vjp`"]);
        assert_refused(tape.gradient(loss)?.read(y), &["`y`", "among the parameters"]);
        assert_refused(tape.jvp(&Seed::new(y, &ones), &[&y]), &["`y`", "not among the parameters"]);
        assert_refused(tape.vjp(&Seed::new(loss, &ones)), &["`loss`", "shape"]);
        assert_refused(
            rt.record(&[&x], || tape.gradient(loss).map(drop)),
            &["`Tape::hvp`", &line("tape.gradient")],
        );
        assert_refused(
            rt.record(&[&x], || rt.record(&[&x], || Ok(())).map(drop)),
            &["another recording"],
        );
        assert_usable(rt)
    }

    fn a_panic_of_the_user_leaves_the_runtime_usable(rt: &Runtime) -> Result<()> {
        use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
        let x = rt.field::<f32>("x", [])?;
        let fail = || -> Result<()> { resume_unwind(Box::new(())) };
        let in_rule = || rt.record(&[&x], || rt.custom_rule(&[&x], &[&x], fail, |_| Ok(())));
        assert!(catch_unwind(AssertUnwindSafe(in_rule)).is_err());
        let after_read = || rt.record(&[], || rt.fill(x, 3.0).and(rt.synchronise()).and(fail()));
        assert!(catch_unwind(AssertUnwindSafe(after_read)).is_err());
        assert_eq!(rt.get(x, ())?, 0.0);
        let in_kernel = || rt.kernel("broken", || parallel(2, |_| fail().unwrap()));
        assert!(catch_unwind(AssertUnwindSafe(in_kernel)).is_err());
        assert_usable(rt)
    }
}
