//! Loops that the compiler brings into another form for every back end, the interpreter too. So the reference of
//! each is the same program with its loops written out, or with lengths that only the launch knows.

use costate::prelude::*;

use crate::{
    nests::{Fields, assert_near, results},
    support::*,
};

/// Makes a number known to the compiler, or else only to the launch.
type Length<'a> = &'a dyn Fn(usize) -> Expr<i32>;
/// Runs a body for each number below a count, as a loop or written out.
type Loop<'a> = &'a dyn Fn(usize, &dyn Fn(Expr<i32>));

#[track_caller]
fn assert_as_with_unknown_lengths(
    rt: &Runtime,
    shapes: [&[usize]; 3],
    program: impl Fn(Fields, Length),
) -> Result<()> {
    let zero = rt.field::<i32>("zero", [])?;
    let found = results(rt, shapes, &|fields| program(fields, &|len| (len as i32).into()))?;
    let expected = results(rt, shapes, &|fields| program(fields, &|len| zero.at(()) + len))?;
    assert_near(&found, &expected, 1e-4);
    Ok(())
}

#[track_caller]
fn assert_as_written_out(
    rt: &Runtime,
    shapes: [&[usize]; 3],
    program: impl Fn(Fields, Loop),
) -> Result<()> {
    let found = results(rt, shapes, &|fields| program(fields, &|count, body| repeat(count, body)))?;
    let written_out =
        |count: usize, body: &dyn Fn(Expr<i32>)| (0..count as i32).for_each(|k| body(k.into()));
    assert_near(&found, &results(rt, shapes, &|fields| program(fields, &written_out))?, 1e-4);
    Ok(())
}

conformance! {
    fn a_flat_index_is_cut_into_rows(rt: &Runtime) -> Result<()> {
        assert_as_with_unknown_lengths(rt, [&[3, 33, 33], &[33], &[3, 33, 33]], |Fields { a, w, y }, len| {
            parallel(3 * 33 * 33, |p| {
                let (i, j, k) = (p / len(33 * 33), p / len(33) % len(33), p % len(33));
                y.set((i, j, k), a.at((i, k, j)) * w.at(k) * (p % 5).cast::<f32>());
            });
        })
    }

    fn loops_along_rows_become_axes(rt: &Runtime) -> Result<()> {
        assert_as_with_unknown_lengths(rt, [&[2, 4, 36], &[2], &[2, 4, 36]], |Fields { a, w, y }, len| {
            parallel(2, |i| {
                let weight = w.at(i).sin();
                repeat(len(3), |j| repeat(len(34), |k| {
                    y.set((i, j + 1, k + 1), weight * a.at((i, j, k)) * a.at((i, j + 1, k + 2)));
                }));
            });
        })
    }

    fn a_loop_along_a_row_stays_in_order_if_a_pass_needs_the_last(rt: &Runtime) -> Result<()> {
        assert_as_with_unknown_lengths(rt, [&[3, 40], &[3], &[3, 41]], |Fields { a, w, y }, len| {
            parallel(3, |i| repeat(len(40), |k| y.set((i, k + 1), y.at((i, k)) * w.at(i) + a.at((i, k)))));
        })
    }

    fn axes_in_the_order_of_columns_are_interchanged(rt: &Runtime) -> Result<()> {
        assert_as_with_unknown_lengths(rt, [&[5, 4, 41], &[5], &[5, 3, 40]], |Fields { a, w, y }, len| {
            parallel([40, 3, 5], |[k, j, i]| y.set((i, j, k), w.at(i) * a.at((i, j + len(1), k + len(1))).sin()));
        })
    }

    fn the_loops_of_a_stencil_are_unrolled(rt: &Runtime) -> Result<()> {
        assert_as_with_unknown_lengths(rt, [&[9, 40], &[3, 3], &[9, 40]], |Fields { a, w, y }, len| {
            parallel([1..8, 1..39], |[i, j]| {
                let sum = var::<f32>(0.0);
                repeat(len(3), |p| repeat(len(3), |q| sum.add(w.at((p, q)) * a.at((i + p - 1, j + q - 1)))));
                y.set((i, j), sum.get().tanh());
            });
        })
    }

    fn a_wide_stencil_may_be_clamped_along_one_axis_and_periodic_along_the_other(rt: &Runtime) -> Result<()> {
        assert_as_with_unknown_lengths(rt, [&[6, 70], &[5, 5], &[6, 70]], |Fields { a, w, y }, len| {
            parallel([6, 70], |[i, j]| repeat(len(5), |p| repeat(len(5), |q| {
                y.add((i, j), w.at((p, q)) * a.at(((i + p - 2).max(0).min(5), (j + q + 68) % 70)));
            })));
        })
    }

    fn each_pair_is_taken_once_in_either_triangle(rt: &Runtime) -> Result<()> {
        const N: usize = 260;
        assert_as_with_unknown_lengths(rt, [&[N], &[N], &[N]], |Fields { a, w, y }, len| {
            parallel(N, |i| repeat(i + 1..len(N), |j| {
                let force = w.at(i) * (a.at(j) - a.at(i)).sin();
                y.add(i, force);
                y.add(j, -force);
            }));
            parallel(N, |i| {
                let sum = var::<f32>(0.0);
                repeat(i + len(1), |j| sum.add(a.at(i - j) * w.at(j * j % 7)));
                y.add(i, sum.get());
            });
        })
    }

    fn a_loop_carries_the_element_that_it_updates(rt: &Runtime) -> Result<()> {
        assert_as_written_out(rt, [&[37], &[20], &[37]], |Fields { a, w, y }, repeat| {
            parallel(37, |i| repeat(20, &|k| when(w.at(k).gt(-0.3), || y.set(i, (y.at(i) + a.at(i) * w.at(k)).sin()))));
        })
    }

    fn a_search_passes_on_the_derivative_of_its_best_pass(rt: &Runtime) -> Result<()> {
        assert_as_written_out(rt, [&[37], &[17], &[37]], |Fields { a, w, y }, repeat| {
            parallel(37, |i| {
                // Some iterations find nothing nearer than the start.
                let (nearest, payload, furthest) = (var(0.1 * a.at(i).squared()), var(a.at(i)), var::<f32>(0.0));
                repeat(17, &|k| {
                    let distance = (a.at(i) - w.at(k)).squared();
                    when(distance.lt(nearest.get()), || {
                        nearest.set(distance);
                        payload.set(w.at(k).exp());
                    });
                    furthest.set(select::<f32>(distance.ge(furthest.get()), distance, furthest.get()));
                });
                y.set(i, nearest.get() + payload.get() * furthest.get());
            });
        })
    }

    fn a_search_may_nest_and_a_value_that_builds_on_the_last_is_no_search(rt: &Runtime) -> Result<()> {
        assert_as_written_out(rt, [&[5], &[16, 2], &[5]], |Fields { a, w, y }, each| {
            parallel(5, |i| {
                let (best, blend) = (var::<f32>(9.0), var(a.at(i)));
                each(16, &|p| repeat(16, |q| {
                    let distance = (a.at(i) - w.at((p, 0)) * w.at((q, 1))).squared();
                    when(distance.lt(best.get()), || best.set(distance));
                }));
                each(16, &|p| when(w.at((p, 0)).lt(blend.get()), || blend.set(0.5 * (blend.get() + w.at((p, 0))))));
                y.set(i, best.get().sqrt() + blend.get());
            });
        })
    }

    fn the_last_of_equal_values_wins_a_search_that_says_so(rt: &Runtime) -> Result<()> {
        let (x, best) = (field_of::<f32>(rt, "x", &[2.0; 20])?, rt.field::<f32>("best", [])?);
        let search = rt.kernel("search", || {
            let least = var::<f32>(9.0);
            repeat(20, |k| {
                when(k.eq(18), break_loop);
                when(x.at(k).le(least.get()), || least.set(x.at(k)));
            });
            best.set((), least.get());
        })?;
        let tape = rt.record(&[&x], || search.launch(()))?;
        assert_slopes(&tape, best, x, &std::array::from_fn::<_, 20, _>(|k| f64::from(k == 17)))
    }

    fn the_best_pass_of_a_search_or_a_minimum_may_refuse_its_derivative(rt: &Runtime) -> Result<()> {
        let (x, best) = (field_of(rt, "x", &Vec::from_iter((0..600).map(|k| k as f32)))?, rt.field::<f32>("best", [])?);
        let updates: [fn(Var<f32>, Expr<f32>); 2] = [
            |least, term| when(term.lt(least.get()), || least.set(term)),
            |least, term| least.set(least.get().min(term)),
        ];
        for update in updates {
            let search = rt.kernel("search", || {
                let least = var::<f32>(9.0);
                repeat(600, |k| update(least, custom_rule(x.at(k), |x| x, |x, _, dx| {
                    refuse_derivative_unless(x.gt(0.0), "it is too steep");
                    dx
                })));
                best.set((), least.get());
            })?;
            assert_refused(rt.record(&[&x], || search.launch(()))?.gradient(best), &["it is too steep"]);
        }
        Ok(())
    }

    fn a_rule_in_a_search_may_use_its_condition_or_its_best_value(rt: &Runtime) -> Result<()> {
        for uses_best in [false, true] {
            assert_as_written_out(rt, [&[5], &[20], &[5]], |Fields { a, w, y }, repeat| {
                parallel(5, |i| {
                    let best = var(a.at(i));
                    repeat(20, &|k| {
                        let (before, is_better) = (best.get(), w.at(k).lt(best.get()));
                        let slope = || if uses_best { before } else { select::<f32>(is_better, 2.0, 1.0) };
                        let term = custom_rule(w.at(k), |x| x, |_, _, dx| slope() * dx);
                        best.set(select::<f32>(is_better, term, before));
                    });
                    y.set(i, best.get());
                });
            })?;
        }
        Ok(())
    }

    fn ties_in_a_large_pooling_layer_are_shared_evenly(rt: &Runtime) -> Result<()> {
        let (x, total) = (rt.field::<f32>("x", [258, 258])?, rt.field::<f32>("total", [])?);
        let pool = rt.kernel("pool", || parallel([86, 86], |[i, j]| {
            let top = var::<f32>(-9.0);
            repeat(3, |p| repeat(3, |q| top.set(top.get().max(x.at((3 * i + p, 3 * j + q))))));
            total.add((), top.get());
        }))?;
        let slopes = rt.record(&[&x], || pool.launch(()))?.gradient(total)?.read(x)?;
        assert!(slopes.iter().all(|slope| (9.0 * slope - 1.0).abs() < 1e-6));
        Ok(())
    }

    fn a_product_of_matrices_is_rounded_once_into_a_compact_field(rt: &Runtime) -> Result<()> {
        let (a, w) = (rt.field::<f32>("a", [43, 600])?, rt.field::<f32>("w", [600, 45])?);
        let y: Field<f32> = rt.tree(|root| root.dense([43, 45]).place_as("y", Format::F16))?;
        rt.fill(a, 1.0)?;
        rt.fill(w, 3.5)?;
        let multiply = rt.kernel("multiply", || parallel([43, 45], |[i, j]| {
            let sum = var((i + j).cast::<f32>() * 2.0);
            repeat(600, |k| sum.add(a.at((i, k)) * w.at((k, j))));
            y.set((i, j), sum.get());
        }))?;
        multiply.launch(())?;
        let expected = (0..43 * 45).map(|cell| 2100.0 + 2.0 * (cell / 45 + cell % 45) as f32);
        assert_eq!(contents(rt, y)?, Vec::from_iter(expected));
        Ok(())
    }
}
