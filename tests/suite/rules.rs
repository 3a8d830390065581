//! The user's say in derivatives: energies, custom rules and constants, in `f64`.

use costate::{ndarray::array, prelude::*};

use crate::support::*;

/// The root of `y³ + y = x`, by bisection, whose operations have a derivative of zero.
fn cubic_root(x: Expr<f64>) -> Expr<f64> {
    let (y, step) = (var::<f64>(0.0), var::<f64>(4.0));
    repeat(60, |_| {
        y.add(step.get() * (x - y.get().powi(3) - y.get()).sign());
        step.set(step.get() / 2.0);
    });
    y.get()
}

/// `y = cubic_root(x)` in two launches, by way of `scratch`.
struct Solver {
    x: Field<f64>,
    y: Field<f64>,
    scratch: Field<f64>,
    loss: Field<f64>,
    solve: Kernel,
    tangent: Kernel<[Field<f64>; 2]>,
}

impl Solver {
    fn new(rt: &Runtime) -> Result<Self> {
        let [x, y, scratch] =
            ["x", "y", "scratch"].map(|name| field_of(rt, name, &[2.0, 10.0]).unwrap());
        let solve = rt.kernel("solve", || parallel(2, |i| scratch.set(i, cubic_root(x.at(i)))))?;
        let tangent = rt.kernel("tangent", |[dx, dy]: [Field<f64>; 2]| {
            parallel(2, |i| dy.add(i, dx.at(i) / (3.0 * scratch.at(i).squared() + 1.0)));
        })?;
        Ok(Self { x, y, scratch, loss: rt.field("loss", [])?, solve, tangent })
    }

    fn run(&self, rt: &Runtime, inputs: &[&dyn AnyField], output: Field<f64>) -> Result<()> {
        let value = || self.solve.launch(()).and_then(|()| rt.copy(self.scratch, output));
        rt.custom_rule(inputs, &[&output], value, |changes| match inputs {
            [] => Ok(()),
            _ => self.tangent.launch([changes.of_input(self.x)?, changes.of_output(output)?]),
        })
    }
}

conformance! {
    fn forces_from_an_energy_are_right_and_differentiable(rt: &Runtime) -> Result<()> {
        let [x, misfit] =
            ["x", "misfit"].map(|name| rt.field::<Vector<f64, 2>>(name, [7]).unwrap());
        let (stiffness, loss) = (scalar_of(rt, "stiffness", 0.3)?, rt.field::<f64>("loss", [])?);
        let advance = rt.kernel("advance", || {
            parallel(7, |i| {
                let (here, k) = (x.at(i), stiffness.at(()));
                let pull = gradient(here, |x| 0.5 * k * (x.norm() - 0.5).squared());
                misfit.set(i, pull - k * (here.norm() - 0.5) * here.normalized());
                x.add(i, -pull);
                loss.add((), x.at(i).sum());
            });
        })?;
        scramble(rt, x, 0)?;
        assert_consistent(rt, &[&x, &stiffness], loss, || {
            (0..3).try_for_each(|_| advance.launch(()))
        })?;
        advance.launch(())?;
        assert_close(&rt.read(misfit)?, &[0.0; 14], 1e-14);
        Ok(())
    }

    fn an_energy_may_loop_branch_and_read_fields(rt: &Runtime) -> Result<()> {
        let (x, loss) = (rt.field::<f64>("x", [7])?, rt.field::<f64>("loss", [])?);
        let measure = sum_into(rt, loss, 7, |i| {
            let energy = |own: Expr<f64>| {
                let chain = var(own);
                repeat(i, |j| {
                    when(x.at(j).lt(own), || {
                        chain.set((chain.get() * (own - x.at(j)).sqrt()).sin())
                    });
                });
                chain.get() * own
            };
            gradient(x.at(i), energy).squared()
        })?;
        scramble(rt, x, 0)?;
        assert_consistent(rt, &[&x], loss, || measure.launch(()))
    }

    fn nested_gradients_keep_their_arguments_apart(rt: &Runtime) -> Result<()> {
        let (x, loss) = (scalar_of(rt, "x", 2.0)?, rt.field::<f64>("loss", [])?);
        // The inner one is 2a², so the outer one is that of 2a³.
        let measure =
            sum_into(rt, loss, 1, |_| gradient(x.at(()), |a| a * gradient(a, |b| a * b * b)))?;
        let tape = rt.record(&[&x], || measure.launch(()))?;
        assert_eq!(rt.get(loss, ())?, 24.0);
        assert_slopes(&tape, loss, x, &[24.0])
    }

    fn one_rule_serves_both_modes_and_second_derivatives(rt: &Runtime) -> Result<()> {
        let (x, loss) = (field_of(rt, "x", &[2.0, 10.0])?, rt.field::<f64>("loss", [])?);
        let root = |x| custom_rule(x, cubic_root, |_, y, dx| dx / (3.0 * y.squared() + 1.0));
        let measure = sum_into(rt, loss, 2, |i| root(x.at(i)))?;
        let tape = rt.record(&[&x], || measure.launch(()))?;
        assert_slopes(&tape, loss, x, &[1.0 / 4.0, 1.0 / 13.0])?;
        let curvature = [-6.0 / 4f64.powi(3), -12.0 / 13f64.powi(3)];
        assert_close(
            &tape.hvp(loss, &Seed::new(x, &array![1.0, 1.0]))?.read(x)?,
            &curvature,
            1e-12,
        );

        let slope = sum_into(rt, loss, 2, |i| gradient(x.at(i), root))?;
        assert_slopes(&rt.record(&[&x], || slope.launch(()))?, loss, x, &curvature)
    }

    fn a_tangent_may_loop_and_branch_on_the_input(rt: &Runtime) -> Result<()> {
        let (x, loss) = (field_of(rt, "x", &[2.0, 3.0])?, rt.field::<f64>("loss", [])?);
        let measure = sum_into(rt, loss, 1, |_| {
            let tangent = |(a, b): (Expr<f64>, Expr<f64>), _, (da, db): (Expr<f64>, Expr<f64>)| {
                let total = var::<f64>(0.0);
                repeat(b.cast::<i32>(), |k| total.set(total.get() * a + select(k.eq(1), db, da)));
                total.get()
            };
            custom_rule((x.at(0), x.at(1)), |(a, b)| a + b, tangent)
        })?;
        assert_slopes(&rt.record(&[&x], || measure.launch(()))?, loss, x, &[5.0, 2.0])
    }

    fn a_rule_can_refuse_a_point_and_may_not_hide_an_input(rt: &Runtime) -> Result<()> {
        let (x, loss) = (field_of(rt, "x", &[0.0, 1.0])?, rt.field::<f64>("loss", [])?);
        let kinked = sum_into(rt, loss, 2, |i| {
            custom_rule(x.at(i), Expr::abs, |x, _, dx| {
                refuse_derivative_unless(x.ne(0.0), "it has a kink at zero");
                x.sign() * dx
            })
        })?;
        let tape = rt.record(&[&x], || kinked.launch(()))?;
        assert_refused(
            tape.gradient(loss),
            &["`sum`", &line("refuse_derivative_unless"), "kink at zero"],
        );
        assert_refused(tape.jvp(&Seed::new(x, &array![1.0, 1.0]), &[&loss]), &["kink at zero"]);

        let hiding =
            sum_into(rt, loss, 1, |_| custom_rule(x.at(0), |a| a * x.at(1), |_, _, da| da))?;
        let outcome = rt.record(&[&x], || hiding.launch(())).and_then(|tape| tape.gradient(loss));
        assert_refused(outcome, &["`sum`", &line("custom_rule"), "pass that as an input"]);
        assert_usable(rt)
    }

    fn a_rule_for_launches_serves_both_modes_and_refuses_hessians(rt: &Runtime) -> Result<()> {
        let solver @ Solver { x, y, loss, .. } = &Solver::new(rt)?;
        let measure = sum_into(rt, *loss, 2, |i| x.at(i) * y.at(i))?;
        let rollout = || {
            solver.run(rt, &[x], *y)?;
            measure.launch(())?;
            solver.run(rt, &[x], *x)?;
            solver.run(rt, &[x], *y)?;
            measure.launch(())
        };
        assert_consistent(rt, &[x], *loss, rollout)?;
        let second = rt.record(&[x], rollout)?.hvp(*loss, &Seed::new(*x, &array![1.0, 1.0]));
        assert_refused(second, &["first derivatives only"]);
        Ok(())
    }

    fn a_rule_for_launches_must_list_its_inputs_and_outputs(rt: &Runtime) -> Result<()> {
        let solver @ Solver { x, y, scratch, loss, .. } = &Solver::new(rt)?;
        assert_refused(
            rt.record(&[x], || solver.run(rt, &[], *y)),
            &["`solve`", "`x`", "its inputs"],
        );

        let measure = sum_into(rt, *loss, 2, |i| scratch.at(i))?;
        let solve = || solver.run(rt, &[x], *y);
        let outcome = rt.record(&[x], || solve().and_then(|()| measure.launch(())));
        assert_refused(outcome, &["`solve`", "`scratch`", "its outputs"]);
        let weights = Seed::new(*scratch, &array![1.0, 1.0]);
        assert_refused(rt.record(&[x], solve)?.vjp(&weights), &["`scratch`", "its outputs"]);

        assert_consistent(rt, &[x], *loss, || {
            solve()?;
            rt.copy(*y, *scratch)?;
            measure.launch(())
        })
    }

    fn a_tangent_of_launches_must_be_linear(rt: &Runtime) -> Result<()> {
        let [x, y, scratch] = ["x", "y", "scratch"].map(|name| field_of(rt, name, &[2.0, 3.0]).unwrap());
        type Body<'a> = &'a dyn Fn(Field<f64>, Field<f64>);
        let record = |before: &dyn Fn(Field<f64>) -> Result<()>, body: Body| {
            let tangent = rt.kernel("tangent", body)?;
            rt.record(&[&x], || {
                rt.custom_rule(&[&x], &[&y], || rt.copy(x, y), |changes| {
                    before(changes.of_input(x)?)?;
                    tangent.launch((changes.of_input(x)?, changes.of_output(y)?))
                })
            })
        };
        let wrong: [Body; 7] = [
            &|dx, dy| dy.set(0, dx.at(0).clamp(-1.0, 1.0)),
            &|dx, dy| dy.set(0, dx.at(0) * dx.at(1)),
            &|dx, dy| dy.set(0, dx.at(0) + x.at(0)),
            &|dx, dy| dy.set(0, stop_gradient(dx.at(0))),
            &|dx, dy| dy.atomic_max(0, dx.at(0)),
            &|dx, dy| when(dx.at(0).ne(0.0), || dy.set(1, dx.at(1))),
            &|dx, dy| {
                let residual = || dx.at(0) - dy.at(0);
                repeat_while(|| residual().abs().gt(1e-9), || dy.add(0, 0.5 * residual()));
            },
        ];
        for body in wrong {
            assert_refused(record(&|_| Ok(()), body), &["`y` linear", "rules.rs"]);
        }

        let by_scratch: Body = &|dx, dy| {
            scratch.set(0, dx.at(1) * x.at(0));
            parallel(2, |i| dy.set(i, scratch.at(i) + dx.at(i)));
        };
        assert_refused(record(&|_| Ok(()), by_scratch), &["`fill` that with zero"]);
        let tape = record(&|_| rt.fill(scratch, 0.0), by_scratch)?;
        assert_close(&tape.jacobian(y, x)?, &[1.0, 2.0, 0.0, 1.0], 0.0);
        assert_refused(tape.vjp(&Seed::new(scratch, &array![1.0, 1.0])), &["`scratch`", "its outputs"]);

        let peek = |dx| rt.copy(dx, scratch).and_then(|()| rt.detached(|| rt.get(scratch, 0))).map(drop);
        assert_refused(record(&peek, by_scratch), &["`scratch`", "on the host"]);
        assert_usable(rt)
    }

    fn stop_gradient_holds_a_value_constant_to_every_order(rt: &Runtime) -> Result<()> {
        let (x, loss) = (field_of(rt, "x", &[2.0, -3.0])?, rt.field::<f64>("loss", [])?);
        let measure = sum_into(rt, loss, 2, |i| x.at(i).squared() * stop_gradient(x.at(i)))?;
        let tape = rt.record(&[&x], || measure.launch(()))?;
        assert_eq!(rt.get(loss, ())?, -19.0);
        assert_close(
            &tape.hvp(loss, &Seed::new(x, &array![1.0, 1.0]))?.read(x)?,
            &[4.0, -6.0],
            0.0,
        );
        assert_slopes(&tape, loss, x, &[8.0, 18.0])
    }

    fn detached_launches_set_constants_and_add_constants(rt: &Runtime) -> Result<()> {
        let (x, loss) = (field_of(rt, "x", &[2.0; 4])?, rt.field::<f64>("loss", [])?);
        let update = rt.kernel("update", || {
            x.set(0, x.at(0));
            x.add(1, x.at(1).squared());
            x.add(2, x.at(3));
        })?;
        let measure = sum_into(rt, loss, 4, |i| x.at(i))?;
        let slopes = |rollout: &dyn Fn() -> Result<()>, expected: [f64; 4]| {
            rt.fill(x, 2.0)?;
            let tape = rt.record(&[&x], || rollout().and_then(|()| measure.launch(())))?;
            assert_slopes(&tape, loss, x, &expected)
        };
        slopes(&|| rt.detached(|| update.launch(())), [0.0, 1.0, 1.0, 1.0])?;
        slopes(&|| update.launch(()), [1.0, 5.0, 1.0, 2.0])?;
        slopes(&|| rt.detached(|| rt.copy(x, x)), [0.0; 4])
    }
}
