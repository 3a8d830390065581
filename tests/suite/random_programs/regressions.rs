//! Faults that random programs or reviews found, each as the small program that shows it.

use approx::assert_abs_diff_eq;
use costate::{ndarray::Array1, prelude::*};

/// A field with these values, and a loss.
fn fields(rt: &Runtime, values: &[f64]) -> Result<(Field<f64>, Field<f64>)> {
    let x = rt.field("x", [values.len()])?;
    rt.write(x, &Array1::from(values.to_vec()))?;
    Ok((x, rt.field("loss", [])?))
}

fn along_ones(x: Field<f64>, len: usize) -> Seed {
    Seed::new(x, &Array1::ones(len))
}

/// Checks the gradient, and that forward mode gives its sum.
#[track_caller]
fn assert_gradient(tape: &Tape, x: Field<f64>, loss: Field<f64>, expected: &[f64]) -> Result<()> {
    let gradient: Vec<_> = tape.gradient(loss)?.read(x)?.into_iter().collect();
    assert_abs_diff_eq!(&gradient[..], expected, epsilon = 1e-12);
    let slope = tape.jvp(&along_ones(x, expected.len()), &[&loss])?.read(loss)?.sum();
    assert_abs_diff_eq!(slope, expected.iter().sum(), epsilon = 1e-12);
    Ok(())
}

conformance! {
    fn a_detached_launch_keeps_the_derivative_of_what_it_leaves(rt: &Runtime) -> Result<()> {
        let (x, loss) = fields(rt, &[-1.0, 2.0])?;
        let repair = rt.kernel("repair", || {
            parallel(2, |i| {
                when(x.at(i).lt(0.0), || x.set(i, -x.at(i)));
                x.add(i, x.at(i));
            });
        })?;
        let sum = rt.kernel("sum", || parallel(2, |i| loss.add((), x.at(i))))?;
        let tape = rt.record(&[&x], || {
            rt.detached(|| repair.launch(()))?;
            sum.launch(())
        })?;
        assert_gradient(&tape, x, loss, &[0.0, 1.0])
    }

    fn a_rule_may_read_what_its_kernel_wrote(rt: &Runtime) -> Result<()> {
        let (x, loss) = fields(rt, &[0.5, 0.25, 2.0])?;
        let slopes = rt.field::<f64>("slopes", [4])?;
        let chain = rt.kernel("chain", || {
            repeat(3, |k| {
                slopes.set(k + 1, k.cast::<f64>() + 3.0);
                loss.add((), custom_rule(x.at(k), |x| x, |_, _, dx| dx * slopes.at(k)));
            });
        })?;
        assert_gradient(&rt.record(&[&x], || chain.launch(()))?, x, loss, &[0.0, 3.0, 4.0])
    }

    fn a_rule_that_loops_over_what_its_kernel_wrote_is_refused(rt: &Runtime) -> Result<()> {
        let (x, loss) = fields(rt, &[0.5])?;
        let slopes = rt.field::<f64>("slopes", [4])?;
        let chain = rt.kernel("chain", || {
            repeat(4, |k| slopes.set(k, 2.0));
            let tangent = |_, _, dx: Expr<f64>| {
                let product = var(dx);
                repeat(4, |k| product.set(product.get() * slopes.at(k)));
                product.get()
            };
            loss.add((), custom_rule(x.at(0), |x| x, tangent));
        })?;
        let tape = rt.record(&[&x], || chain.launch(()))?;
        assert_eq!(rt.get(loss, ())?, 0.5);
        for outcome in [tape.gradient(loss), tape.jvp(&along_ones(x, 1), &[&loss])] {
            assert!(matches!(outcome, Err(Error::NotDifferentiable { .. })), "{outcome:?}");
        }
        Ok(())
    }

    fn a_singular_value_that_only_decides_a_branch_is_not_refused(rt: &Runtime) -> Result<()> {
        let (x, loss) = fields(rt, &[1.5])?;
        let choose = rt.kernel("choose", || {
            let singular = custom_rule(x.at(0), |x| x, |x, _, dx| {
                refuse_derivative_unless(x.lt(0.0), "this is a singular point");
                dx
            });
            when(singular.gt(1.0), || loss.add((), x.at(0).squared()));
        })?;
        assert_gradient(&rt.record(&[&x], || choose.launch(()))?, x, loss, &[3.0])
    }

    /// The checkpoints of tangents once took the numbers of other checkpoints, in some kernels.
    fn second_derivatives_of_many_loops_keep_their_checkpoints_apart(rt: &Runtime) -> Result<()> {
        for loops in 1..6 {
            let (x, loss) = fields(rt, &[1.0])?;
            let powers = rt.kernel("powers", |passes: Expr<i32>| {
                let factors = local_array::<f64>(8, x.at(0));
                for _ in 0..loops {
                    repeat(passes, |_| (0..8).for_each(|k| factors.set(k, factors.at(k) * x.at(0))));
                }
                loss.add((), (0..8).map(|k| factors.at(k)).sum::<Expr<f64>>());
            })?;
            let tape = rt.record(&[&x], || powers.launch(3))?;
            let (hvp, power) = (tape.hvp(loss, &along_ones(x, 1))?, f64::from(3 * loops + 1));
            assert_eq!(hvp.read(x)?.sum(), 8.0 * power * (power - 1.0));
        }
        Ok(())
    }
}
