//! Functions that are not inlined, against the same code inlined.

use costate::{Aggregate, Graph, Inputs, ndarray::ArrayD, prelude::*};

use crate::support::*;

/// Iterations take different paths, and end in the middle of a vector.
const N: usize = 19;

/// Applies functions either through `call`, or in place.
#[derive(Clone, Copy)]
struct Caller {
    calls: bool,
}

impl Caller {
    fn apply<A: Aggregate, B: Aggregate>(self, input: A, function: impl Fn(A) -> B) -> B {
        if self.calls { call(input, function) } else { function(input) }
    }
}

/// The loss, its gradient, a tangent, and a Hessian-vector product.
fn derivatives<T: Real>(
    rt: &Runtime,
    x: Field<T>,
    term: impl Fn(Expr<i32>) -> Expr<T>,
) -> Result<Vec<f64>> {
    let (loss, len) = (rt.field::<T>("loss", [])?, rt.shape(&x)?[0]);
    let sum = sum_into(rt, loss, len, term)?;
    let tape = rt.record(&[&x], || sum.launch(()))?;
    let direction = Seed::new(x, &ArrayD::from_shape_fn(vec![len], |k| T::of(1.0 + k[0] as f64)));
    let all = [
        rt.read(loss)?,
        tape.gradient(loss)?.read(x)?,
        tape.jvp(&direction, &[&loss])?.read(loss)?,
        tape.hvp(loss, &direction)?.read(x)?,
    ];
    Ok(all.iter().flatten().map(|value| value.as_f64()).collect())
}

/// The reference runs on the interpreter.
#[track_caller]
fn assert_as_inlined<T: Real>(
    rt: &Runtime,
    inputs: &[T],
    term: impl Fn(Caller, Field<T>, Expr<i32>) -> Expr<T>,
) -> Result<()> {
    let run = |rt: &Runtime, calls| {
        let x = field_of(rt, "x", inputs)?;
        derivatives(rt, x, |i| term(Caller { calls }, x, i))
    };
    let expected = run(&Runtime::new(Device::interpreter())?, false)?;
    assert_close(&run(rt, true)?, &expected, T::epsilon().as_f64().powf(0.6));
    Ok(())
}

fn irregular<T: Real>() -> Vec<T> {
    (0..N).map(|k| T::of(((k * k) as f64 + 0.5).sin())).collect()
}

conformance! {
    fn functions_take_and_give_any_values(rt: &Runtime) -> Result<()> {
        assert_as_inlined::<f32>(rt, &irregular(), |caller, x, i| {
            let scale = x.at(0);
            let turn = |(m, v, n, flips): (Mat2, Vec2, Expr<i32>, Expr<bool>)| {
                let length = caller.apply(m * v, |v| (1.0 + v.norm_squared()).sqrt());
                (select(flips, m.transpose(), m) * scale, v / length + Vec2::splat(n.cast::<f32>()), n + 1, !flips)
            };
            // The first call has constant, uniform and varying arguments, of which some are active.
            let start = (Mat2::from_rows([[x.at(i), 0.5.into()], [scale, 2.0.into()]]), Vec2::unit(0), i % 3, i.lt(7));
            let (m, v, ..) = (0..3).fold(start, |state, _| caller.apply(state, turn));
            (m * v).sum().sin() + caller.apply((), |()| scale.exp())
        })
    }

    fn a_function_takes_hundreds_of_scalars(rt: &Runtime) -> Result<()> {
        let (x, loss) = (field_of(rt, "x", &[2.0f32, -1.0])?, rt.field::<f32>("loss", [])?);
        let sum = sum_into(rt, loss, 2, |i| {
            let terms: [Expr<f32>; 260] = std::array::from_fn(|k| x.at(i) + k as f64);
            call(terms, |terms| terms.into_iter().fold(Expr::zero(), |sum, term| sum + term))
        })?;
        let tape = rt.record(&[&x], || sum.launch(()))?;
        assert_eq!(rt.get(loss, ())?, 260.0 * 260.0);
        assert_eq!(Vec::from_iter(tape.gradient(loss)?.read(x)?), [260.0; 2]);
        Ok(())
    }

    fn functions_work_in_workgroups_and_long_sums(rt: &Runtime) -> Result<()> {
        const LEN: usize = 384;
        let (x, y) = (rt.field::<f32>("x", [LEN])?, rt.field::<f32>("y", [LEN])?);
        let (values, loss) = (scramble(rt, x, 3)?.mapv(f64::from), rt.field::<f32>("loss", [])?);
        let pair = |a, b| call((a, b), |(a, b): (Expr<f32>, Expr<f32>)| (a * b, (a - b).cos()));
        let all_pairs = rt.kernel("all pairs", || {
            parallel(LEN, |i| {
                let sum = var::<f32>(0.0);
                repeat(LEN, |j| {
                    let (product, wave) = pair(x.at(i), x.at(j));
                    sum.add(product + wave);
                });
                y.set(i, sum.get());
            });
            workgroups(LEN / 64, 64, |g, group| {
                let (tile, t) = (group.array::<f32>([64]), group.thread());
                let (product, _) = pair(y.at(g * 64 + t), 0.5.into());
                tile.set(t, product);
                group.barrier();
                loss.add((), tile.at(63 - t) + product);
            });
        })?;
        let gradient = rt.record(&[&x], || all_pairs.launch(()))?.gradient(loss)?;
        let slope = |a: &f64| values.iter().map(|b| 2.0 * (b - (a - b).sin())).sum();
        assert_close(&gradient.read(x)?, &Vec::from_iter(values.iter().map(slope)), 1e-3);
        Ok(())
    }

    fn functions_branch_and_loop_in_f64(rt: &Runtime) -> Result<()> {
        assert_as_inlined::<f64>(rt, &irregular(), |caller, x, i| {
            let iterate = |(x, passes): (Expr<f64>, Expr<i32>)| {
                let y = var(x);
                repeat(passes, |k| {
                    when(y.get().gt(0.9), break_loop);
                    y.set(if_else((k % 2).eq(0), || (y.get() * x).cos(), || y.get() * x));
                });
                y.get()
            };
            // The lanes that are off have a loop that would not end for minutes.
            let (y, passes) = (var(x.at(i)), select::<i32>((i % 4).eq(0), i32::MAX, i + 3));
            when((i % 4).ne(0), || {
                repeat(2, |_| y.set(caller.apply((0.9 * y.get(), passes), iterate)));
            });
            y.get() * caller.apply((x.at(1), 3.into()), iterate)
        })
    }

    fn functions_mix_with_rules_and_energies(rt: &Runtime) -> Result<()> {
        assert_as_inlined::<f32>(rt, &irregular(), |caller, x, i| {
            let scaled = |x: Expr<f32>, dx: Expr<f32>| caller.apply((x, dx), |(x, dx)| x.cos() * dx);
            let rule = |x| custom_rule(x, Expr::tanh, |x, _, dx| scaled(x, dx));
            let force = |x| gradient(x, |x: Expr<f32>| x * caller.apply(x, rule));
            caller.apply(x.at(i), force) * force(x.at(i) + 1.0)
        })
    }

    fn kinks_agree_across_a_call(rt: &Runtime) -> Result<()> {
        assert_as_inlined::<f32>(rt, &[0.0, 1.0, -2.0], |caller, x, i| {
            let softplus = x.at(i).max(0.0) + caller.apply(x.at(i), |x| (-x.abs()).exp().ln_1p());
            let y = x.at(i) - 1.0;
            softplus + caller.apply(y, |y| y.max(0.0).squared()) + y.min(0.0).squared()
        })
    }

    fn a_nan_that_a_function_does_not_use_is_harmless(rt: &Runtime) -> Result<()> {
        assert_as_inlined::<f32>(rt, &irregular(), |caller, x, i| {
            caller.apply(x.at(i), |x| select::<f32>(x.gt(0.0), x.sqrt(), x))
        })
    }

    fn checks_in_a_function_name_their_lines(rt: &Runtime) -> Result<()> {
        let y = rt.field::<i32>("y", [N])?;
        let run = rt.kernel("run", |bad: Expr<i32>, offset: Expr<i32>| {
            parallel(N, |i| {
                let count_down = |n: Expr<i32>| {
                    let left = var(n);
                    repeat_while(|| left.get().ne(0), || {
                        assert(n.ne(bad), "{} is bad, at {}", (n, left.get()));
                        left.add(select::<i32>(n.eq(bad), 2, -1));
                    });
                };
                y.set(i, call(i, |n| {
                    call(n, count_down);
                    100 / (n + offset)
                }));
            });
        })?;
        run.launch((-1, 1))?;
        assert_eq!(contents(rt, y)?, Vec::from_iter((1..=N as i32).map(|n| 100 / n)));
        run.launch((7, 1))?;
        assert_refused(rt.synchronise(), &["7 is bad, at 7", &line("assert(n.ne")]);
        run.launch((-1, -5))?;
        assert_refused(rt.synchronise(), &["zero", &line("100 / (n + offset)")]);
        Ok(())
    }

    fn derivatives_in_a_function_are_refused_for_cause(rt: &Runtime) -> Result<()> {
        let (x, loss) = (field_of(rt, "x", &[-1.0f32, 2.0])?, rt.field::<f32>("loss", [])?);
        let roots = rt.field::<f32>("roots", [2])?;
        let root = |x: Expr<f32>| x.sqrt();
        let take_roots = rt.kernel("roots", || parallel(2, |i| roots.set(i, call(x.at(i), root))))?;
        let hide_nan = sum_into(rt, loss, 2, |i| call(roots.at(i), |root| root.max(0.0)))?;
        let tape = rt.record(&[&x], || take_roots.launch(()).and_then(|()| hide_nan.launch(())));
        assert_refused(tape.and_then(|tape| tape.gradient(loss)), &[&line("let root =")]);

        rt.fill(loss, 0.0)?;
        let steep = |x| custom_rule(x, |x| x, |x: Expr<f32>, _, dx| {
            refuse_derivative_unless(x.gt(0.0), "it is too steep");
            dx
        });
        let always = sum_into(rt, loss, 2, |i| call(x.at(i), steep))?;
        assert_refused(rt.record(&[&x], || always.launch(()))?.gradient(loss), &["too steep"]);
        let unused = sum_into(rt, loss, 2, |i| select::<f32>(i.eq(1), call(x.at(i), steep), 0.0))?;
        assert_slopes(&rt.record(&[&x], || unused.launch(()))?, loss, x, &[0.0, 1.0])
    }

    fn a_saved_graph_keeps_its_functions(rt: &Runtime) -> Result<()> {
        let (folder, origin) = (tempfile::tempdir()?, Runtime::new(Device::interpreter())?);
        let x = scalar_of(&origin, "x", 1.5f32)?;
        let square = |x: Expr<f32>| call(x, Expr::squared);
        let step = origin.kernel("step", || x.set((), square(square(x.at(())))))?;
        let path = folder.path().join("power.graph");
        origin.graph(|names| names.field("x", &x).and_then(|()| step.launch(())))?.save(&path, &[&x])?;

        let graph = Graph::open(rt, path)?;
        let x = graph.field::<f32>("x")?;
        assert_slopes(&rt.record(&[&x], || graph.run(&Inputs::new()))?, x, x, &[13.5])
    }
}

#[test]
fn a_function_is_derived_once_for_each_pattern_of_activity() -> Result<()> {
    let functions_for = |calls: usize| {
        let rt = Runtime::new(Device::interpreter())?;
        let (x, loss) = (field_of(&rt, "x", &[0.5f32, 0.25])?, rt.field::<f32>("loss", [])?);
        let step = |y: Expr<f32>, k| call((y, Expr::<f32>::from(k as f64)), |(y, k)| (y + k).sin());
        let sum = sum_into(&rt, loss, 2, |i| (0..calls).fold(x.at(i), step))?;
        rt.record(&[&x], || sum.launch(()))?.gradient(loss)?;
        let code = String::from_iter(rt.listings()?.into_iter().map(|listing| listing.ir));
        Result::<[usize; 2]>::Ok(["= sin ", "= cos "].map(|op| code.matches(op).count()))
    };
    assert_eq!(functions_for(50)?, functions_for(2)?);
    assert_eq!(functions_for(50)?[1], 1);
    Ok(())
}

#[test]
fn a_function_must_be_pure() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let x = rt.field::<f32>("x", [4])?;
    let refused = |body: &dyn Fn(Expr<i32>), phrase| {
        assert_refused(rt.kernel("impure", || parallel(4, body)), &["`call`", phrase, file!()]);
    };
    refused(&|i| x.set(i, call(i, |i| x.at(i))), "read fields");
    refused(&|i| call(i, |i| x.set(i, 1.0)), "write to fields");
    refused(&|i| x.set(i, call((), |()| random::<f32>())), "random numbers");
    refused(
        &|i| {
            let outer = var(i);
            call(i, |i| outer.add(i));
        },
        "set variables",
    );
    let nonlinear = |y| custom_rule(y, |y| y, |_, _, dy: Expr<f32>| call(dy, Expr::squared));
    assert_refused(rt.kernel("rule", || x.set(0, nonlinear(x.at(1)))), &["must be linear"]);
    Ok(())
}
