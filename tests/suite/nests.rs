//! Long nests of loops, which the compiled back ends split, interchange and tile. The interpreter does none of
//! that, so it is their reference. The sizes are just past those at which the passes start, and divide badly.

use std::{
    collections::BTreeMap,
    panic::Location,
    sync::{Arc, Mutex, OnceLock},
};

use costate::{
    ndarray::{ArrayD, Ix2},
    prelude::*,
};

use crate::support::*;

/// The fields of a program that computes `y` from the parameters `a` and `w`.
#[derive(Clone, Copy)]
pub struct Fields {
    pub a: Field<f32>,
    pub w: Field<f32>,
    pub y: Field<f32>,
}

/// The value of `y`, its tangent, and then the gradient and a Hessian product for each parameter.
pub type Results = Vec<ArrayD<f32>>;

pub fn results(rt: &Runtime, shapes: [&[usize]; 3], program: &dyn Fn(Fields)) -> Result<Results> {
    let [a, w, y] = [0, 1, 2].map(|k| rt.field::<f32>(["a", "w", "y"][k], shapes[k]));
    let (Fields { a, w, y }, loss) = (Fields { a: a?, w: w?, y: y? }, rt.field::<f32>("loss", [])?);
    let direction = Seed::new(a, &scramble(rt, a, 1)?).and(w, &scramble(rt, w, 2)?);
    scramble(rt, a, 3)?;
    scramble(rt, w, 4)?;
    let compute = rt.kernel("compute", || program(Fields { a, w, y }))?;
    let measure =
        rt.kernel("measure", || parallel_over(y, |cell| loss.add((), y.at(cell).squared())))?;
    let tape = rt.record(&[&a, &w], || compute.launch(()).and_then(|()| measure.launch(())))?;
    let (gradient, tangents) = (tape.gradient(loss)?, tape.jvp(&direction, &[&y])?);
    let product = tape.hvp(loss, &direction)?;
    let derivatives = [gradient.read(a)?, gradient.read(w)?, product.read(a)?, product.read(w)?];
    Ok([rt.read(y)?, tangents.read(y)?].into_iter().chain(derivatives).collect())
}

#[track_caller]
fn assert_as_interpreted(
    rt: &Runtime,
    shapes: [&[usize]; 3],
    program: impl Fn(Fields),
) -> Result<()> {
    // The interpreter is slow, so the back ends share its results, by the line of the test.
    static INTERPRETED: Mutex<BTreeMap<u32, Arc<OnceLock<Results>>>> = Mutex::new(BTreeMap::new());
    let shared = INTERPRETED.lock().unwrap().entry(Location::caller().line()).or_default().clone();
    let own = Runtime::new(Device::interpreter())?;
    let interpreter = if rt.device() == own.device() { rt } else { &own };
    let expected = shared.get_or_init(|| results(interpreter, shapes, &program).unwrap());
    if rt.device() == Device::interpreter() {
        // The directional derivative of the loss, by both modes.
        let direction =
            [(0, 1), (1, 2)].map(|(k, salt)| scramble(rt, rt.field::<f32>("d", shapes[k])?, salt));
        let reverse = direction
            .into_iter()
            .zip(&expected[2..])
            .map(|(d, gradient)| Ok((d? * gradient).sum()));
        let forward = 2.0 * (&expected[0] * &expected[1]).sum();
        approx::assert_relative_eq!(reverse.sum::<Result<f32>>()?, forward, max_relative = 2e-3);
        return Ok(());
    }
    assert_near(&results(rt, shapes, &program)?, expected, 1e-4);
    Ok(())
}

/// `tolerance` is relative to the length of each result.
#[track_caller]
pub fn assert_near(found: &Results, expected: &Results, tolerance: f32) {
    for (number, (found, expected)) in found.iter().zip(expected).enumerate() {
        let size = |values: &ArrayD<f32>| values.iter().map(|x| x * x).sum::<f32>().sqrt();
        let error = size(&(found - expected));
        assert!(
            error <= tolerance * size(expected),
            "result {number} is off by {error} of {}",
            size(expected)
        );
    }
}

fn sum(n: usize, term: impl Fn(Expr<i32>) -> Expr<f32>) -> Expr<f32> {
    let total = var::<f32>(0.0);
    repeat(n, |k| total.add(term(k)));
    total.get()
}

fn is_inside(index: Expr<i32>, len: usize) -> Expr<bool> {
    index.ge(0) & index.lt(len)
}

conformance! {
    fn a_matrix_product_with_an_activation(rt: &Runtime) -> Result<()> {
        assert_as_interpreted(rt, [&[43, 37], &[37, 45], &[43, 45]], |Fields { a, w, y }| {
            parallel([43, 45], |[i, j]| {
                let total = var(w.at((0, j)));
                repeat(37, |k| total.add(a.at((i, k)) * w.at((k, j))));
                y.set((i, j), (0.3 * total.get()).tanh());
            });
        })
    }

    fn a_small_layer_whose_loop_does_not_divide_into_fours(rt: &Runtime) -> Result<()> {
        assert_as_interpreted(rt, [&[2, 19], &[19, 21], &[2, 21]], |Fields { a, w, y }| {
            parallel([2, 21], |[i, j]| y.set((i, j), sum(19, |k| a.at((i, k)) * w.at((k, j))).tanh()));
        })
    }

    // Rounding loses the term 1 in some orders of the sum, and the loop around it becomes lanes.
    fn an_adjoint_takes_the_branch_that_a_short_sum_gave(rt: &Runtime) -> Result<()> {
        let term = |k: usize| [1e8, 1.0, 0.0, 0.0, -1e8].get(k).copied().unwrap_or(0.0);
        let terms = field_of::<f32>(rt, "terms", &Vec::from_iter((0..20).map(term)))?;
        let (w, y) = (rt.field::<f32>("w", [20, 24])?, rt.field::<f32>("y", [4096, 24])?);
        let (rate, loss) = (rt.field::<f32>("rate", [])?, rt.field::<f32>("loss", [])?);
        rt.fill(w, 1.0)?;
        rt.fill(rate, 1.0)?;
        let compute = rt.kernel("compute", || {
            parallel(4096, |i| repeat(24, |j| {
                let total = sum(20, |k| terms.at(k) * w.at((k, j)));
                y.set((i, j), select::<f32>(total.gt(0.5), 2.0, 1.0) * rate.at(()));
            }));
            parallel_over(y, |cell| loss.add((), y.at(cell)));
        })?;
        let tape = rt.record(&[&rate], || compute.launch(()))?;
        assert_slopes(&tape, loss, rate, &[rt.get(loss, ())?.into()])
    }

    fn an_assert_in_a_short_sum_comes_before_the_index_that_it_guards(rt: &Runtime) -> Result<()> {
        let (x, y) = (rt.field::<f32>("x", [14])?, rt.field::<f32>("y", [64])?);
        let add = rt.kernel("add", |len: Expr<i32>| parallel(64, |i| {
            y.set(i, sum(16, |k| {
                assert(k.lt(len), "too few terms", ());
                x.at(k)
            }));
        }))?;
        assert_refused(add.launch(14).and_then(|()| rt.synchronise()), &["too few terms"]);
        Ok(())
    }

    fn a_batch_of_products_with_a_transposed_and_rectified_operand(rt: &Runtime) -> Result<()> {
        assert_as_interpreted(rt, [&[3, 19, 70], &[18, 70], &[3, 20, 18]], |Fields { a, w, y }| {
            parallel((3, 1..20, 18), |[b, i, j]| {
                y.add((b, i, j), sum(70, |k| -a.at((b, i - 1, k)).max(0.0) * w.at((j, k))));
            });
        })
    }

    fn a_product_that_is_written_as_adds(rt: &Runtime) -> Result<()> {
        assert_as_interpreted(rt, [&[20, 170], &[170, 21], &[20, 21]], |Fields { a, w, y }| {
            parallel([20, 170, 21], |[i, k, j]| y.add((i, j), a.at((i, k)) * w.at((k, j))));
        })
    }

    fn a_padded_convolution_with_channels_last(rt: &Runtime) -> Result<()> {
        assert_as_interpreted(rt, [&[2, 7, 9, 8], &[3, 3, 8, 9], &[2, 7, 9, 9]], |Fields { a, w, y }| {
            parallel([2, 7, 9, 9], |[b, i, j, unit]| {
                let total = var::<f32>(0.0);
                repeat(-1..2, |p| repeat(-1..2, |q| {
                    when(is_inside(i + p, 7) & is_inside(j + q, 9), || {
                        repeat(8, |c| total.add(a.at((b, i + p, j + q, c)) * w.at((p + 1, q + 1, c, unit))));
                    });
                }));
                y.set((b, i, j, unit), total.get().sin());
            });
        })
    }

    fn a_strided_and_dilated_convolution_with_channels_first(rt: &Runtime) -> Result<()> {
        assert_as_interpreted(rt, [&[4, 15, 40], &[9, 4, 3, 3], &[9, 7, 36]], |Fields { a, w, y }| {
            parallel([9, 7, 36], |[unit, i, j]| {
                let term = |c, p, q| a.at((c, 2 * i + p, j + 2 * q)) * w.at((unit, c, p, q));
                y.set((unit, i, j), sum(4, |c| sum(3, |p| sum(3, |q| term(c, p, q)))));
            });
        })
    }

    fn a_periodic_convolution_and_the_largest_of_each_row(rt: &Runtime) -> Result<()> {
        assert_as_interpreted(rt, [&[11, 16, 9], &[3, 3, 9, 8], &[12, 16, 8]], |Fields { a, w, y }| {
            parallel([11, 16, 8], |[i, j, unit]| {
                let pixel = |p: Expr<i32>, q: Expr<i32>, c| a.at(((i + p - 1).rem_euclid(11), (j - q).rem_euclid(16), c));
                y.set((i, j, unit), sum(3, |p| sum(3, |q| sum(9, |c| pixel(p, q, c) * w.at((p, q, c, unit))))));
            });
            parallel(8, |unit| {
                let top = var(w.at((0, 0, 0, unit)));
                repeat(11, |i| repeat(16, |j| repeat(3, |k| top.set(top.get().max(a.at((i, j, k + unit % 6)).squared())))));
                y.set((11, 0, unit), top.get());
            });
        })
    }

    fn the_terms_that_tie_in_a_long_minimum_share_its_derivative(rt: &Runtime) -> Result<()> {
        let (x, least) = (rt.field::<f32>("x", [600])?, rt.field::<f32>("least", [])?);
        rt.fill(x, f32::INFINITY)?;
        [3, 4, 300, 599].into_iter().try_for_each(|k| rt.set(x, k, -1.0))?;
        let search = rt.kernel("search", || {
            let so_far = var::<f32>(f32::INFINITY);
            repeat(600, |k| when(k.ne(4), || so_far.set(so_far.get().min(x.at(k)))));
            least.set((), so_far.get());
        })?;
        let tape = rt.record(&[&x], || search.launch(()))?;
        let shares = Vec::from_iter((0..600).map(|k| f64::from([3, 300, 599].contains(&k)) / 3.0));
        assert_close(&tape.gradient(least)?.read(x)?, &shares, 1e-6);
        let along = ArrayD::from_shape_fn(&[600][..], |at| at[0] as f32);
        assert_close(&tape.jvp(&Seed::new(x, &along), &[&least])?.read(least)?, &[902.0 / 3.0], 1e-6);
        Ok(())
    }

    fn forces_between_all_pairs(rt: &Runtime) -> Result<()> {
        assert_as_interpreted(rt, [&[263], &[263], &[263]], |Fields { a, w, y }| {
            parallel(263, |i| {
                let (own, pull) = (a.at(i), var::<f32>(0.0));
                repeat(263, |j| {
                    when(j.ne(i), || pull.add(w.at(j) * (a.at(j) - own) / (0.5 + (a.at(j) - own).squared())));
                });
                y.set(i, pull.get() * w.at(i));
            });
        })
    }

    fn forces_from_a_few_bodies_on_many(rt: &Runtime) -> Result<()> {
        assert_as_interpreted(rt, [&[531, 2], &[125, 2], &[531, 2]], |Fields { a, w, y }| {
            let point = |of: Field<f32>, i| vector::<f32, 2>([0, 1].map(|axis| of.at((i, axis))));
            parallel(531, |i| {
                let pull = var(Vec2::zero());
                repeat(125, |j| {
                    let d = point(w, j) - point(a, i);
                    let squared = d.norm_squared() + 0.1;
                    pull.add(d / (squared * squared.sqrt()));
                });
                (0..2).for_each(|axis| y.set((i, axis), pull.get().at(axis)));
            });
        })
    }

    fn a_product_with_an_operand_beyond_the_cache(rt: &Runtime) -> Result<()> {
        let (m, n, k) = if rt.device() == Device::interpreter() { (9, 23, 31) } else { (70, 235, 300) };
        let (a, w) = (rt.field::<f32>("a", [m, k])?, rt.field::<f32>("w", [k, n])?);
        let y = rt.field::<f32>("y", [m, n])?;
        let matrix = |values: ArrayD<f32>| values.into_dimensionality::<Ix2>().unwrap();
        let [weights, left, right] = [scramble(rt, y, 1)?, scramble(rt, a, 2)?, scramble(rt, w, 3)?].map(matrix);
        let multiply = rt.kernel("multiply", || {
            parallel([m, n], |[i, j]| y.set((i, j), sum(k, |l| a.at((i, l)) * w.at((l, j)))));
        })?;
        let gradient = rt.record(&[&a, &w], || multiply.launch(()))?.vjp(&Seed::new(y, &weights))?;
        let expected = [left.dot(&right), weights.dot(&right.t()), left.t().dot(&weights)];
        for (found, expected) in [rt.read(y)?, gradient.read(a)?, gradient.read(w)?].iter().zip(expected) {
            assert_close(found, &Vec::from_iter(expected.iter().map(|&value| f64::from(value))), 1e-4);
        }
        Ok(())
    }

    fn a_softmax_of_each_row(rt: &Runtime) -> Result<()> {
        assert_as_interpreted(rt, [&[5, 531], &[531], &[5, 531]], |Fields { a, w, y }| {
            parallel(5, |i| {
                when(i.ne(2), || {
                    let top = var::<f32>(f32::NEG_INFINITY);
                    repeat(531, |k| top.set(top.get().max(stop_gradient(a.at((i, k))))));
                    let weight = |k| (a.at((i, k)) * w.at(k) - top.get()).exp();
                    let total = sum(531, weight);
                    repeat(531, |k| y.set((i, k), weight(k) / total));
                });
            });
        })
    }

    fn a_long_sum_in_serial_code(rt: &Runtime) -> Result<()> {
        assert_as_interpreted(rt, [&[9001], &[], &[]], |Fields { a, w, y }| {
            let scale = w.at(());
            y.set((), sum(9001, |k| (scale * a.at(k)).cos()));
        })
    }

    fn a_loop_whose_passes_depend_on_each_other_keeps_its_order(rt: &Runtime) -> Result<()> {
        assert_as_interpreted(rt, [&[2, 600], &[2], &[2, 601]], |Fields { a, w, y }| {
            parallel(2, |i| repeat(600, |k| y.set((i, k + 1), 0.5 * y.at((i, k)) + w.at(i) * a.at((i, k)))));
        })
    }

    fn a_sum_sees_what_earlier_passes_stored(rt: &Runtime) -> Result<()> {
        assert_as_interpreted(rt, [&[2, 700], &[2], &[2, 702]], |Fields { a, w, y }| {
            parallel(2, |i| {
                let total = var::<f32>(0.0);
                repeat(700, |k| {
                    total.add(y.at((i, k)));
                    y.set((i, k + 1), w.at(i) * a.at((i, k)));
                });
                y.set((i, 701), total.get());
            });
        })
    }

    fn a_row_of_a_table_is_looked_up_in_a_branch(rt: &Runtime) -> Result<()> {
        assert_as_interpreted(rt, [&[64], &[9, 16], &[64, 64]], |Fields { a, w, y }| {
            parallel([64, 64], |[i, j]| when(j.gt(0), || {
                let row = (4.0 * a.at(i) + 4.0).cast::<i32>();
                y.set((i, j), sum(16, |k| w.at((row, k)) * (j + k).cast::<f32>()));
            }));
        })
    }

    fn a_product_is_computed_before_the_branch_that_adds_it(rt: &Runtime) -> Result<()> {
        assert_as_interpreted(rt, [&[48, 30], &[30, 48], &[48, 48]], |Fields { a, w, y }| {
            parallel([48, 48], |[i, j]| {
                let total = var::<f32>(0.0);
                repeat(30, |k| {
                    let product = a.at((i, k)) * w.at((k, j));
                    when(k.le(i), || total.add(product + a.at((i, 29 - k)) * w.at((29 - k, j))));
                });
                y.set((i, j), total.get());
            });
        })
    }

    fn a_loop_finds_the_bin_that_terms_are_added_to(rt: &Runtime) -> Result<()> {
        let (edges, bins) = (field_of(rt, "edges", &Vec::from_iter(0..64))?, rt.field::<i32>("bins", [65])?);
        let items = if rt.device() == Device::interpreter() { 64 } else { 4096 };
        let count = rt.kernel("count", || parallel(16, |j| repeat(items, |i| {
            let bin = var::<i32>(0);
            repeat(64, |k| bin.add(edges.at(k).lt(i % 64).cast::<i32>()));
            bins.add(bin.get(), j);
        })))?;
        count.launch(())?;
        assert_eq!(contents(rt, bins)?, [vec![120 * items / 64; 64], vec![0]].concat());
        Ok(())
    }

    fn a_maximum_that_a_branch_drops_gets_no_share(rt: &Runtime) -> Result<()> {
        let (x, top) = (rt.field::<f32>("x", [600])?, rt.field::<f32>("top", [])?);
        let search = rt.kernel("search", || {
            let so_far = var::<f32>(-1.0);
            repeat(600, |k| {
                let larger = so_far.get().max(x.at(k));
                when(k.lt(1), || so_far.set(larger.max(x.at(k) - 5.0)));
            });
            top.set((), so_far.get());
        })?;
        let gradient = rt.record(&[&x], || search.launch(()))?.gradient(top)?.read(x)?;
        assert_eq!((gradient[0], gradient.sum()), (1.0, 1.0));
        Ok(())
    }

    fn a_sum_sees_what_its_iteration_stored_before_it(rt: &Runtime) -> Result<()> {
        assert_as_interpreted(rt, [&[2, 700], &[2], &[2, 700]], |Fields { a, w, y }| {
            parallel(2, |i| {
                y.set((i, 3), w.at(i));
                y.set((i, 0), sum(700, |k| y.at((i, k)) * a.at((i, k))));
            });
        })
    }

    fn a_product_that_a_branch_leaves_out_may_have_an_infinite_factor(rt: &Runtime) -> Result<()> {
        let [a, w, y] = ["a", "w", "y"].map(|name| rt.field::<f32>(name, [48, 48]));
        let (a, w, y) = (a?, w?, y?);
        rt.fill(a, 1.0)?;
        rt.fill(w, 2.0)?;
        rt.set(w, (47, 5), f32::INFINITY)?;
        let causal = rt.kernel("causal", || parallel([48, 48], |[i, j]| {
            let total = var::<f32>(0.0);
            repeat(48, |k| when(k.lt(i), || total.add(a.at((i, k)) * w.at((k, j)))));
            y.set((i, j), total.get());
        }))?;
        causal.launch(())?;
        assert_eq!(rt.read(y)?, ArrayD::from_shape_fn(&[48, 48][..], |at| 2.0 * at[0] as f32));
        Ok(())
    }

    fn an_index_out_of_bounds_in_a_product_is_named(rt: &Runtime) -> Result<()> {
        let (a, w) = (rt.field::<f32>("a", [48, 48])?, rt.field::<f32>("w", [48, 47])?);
        let y = rt.field::<f32>("y", [48, 48])?;
        let multiply = rt.kernel("multiply", || {
            parallel([48, 48], |[i, j]| y.set((i, j), sum(48, |k| a.at((i, k)) * w.at((j, k)))));
        })?;
        multiply.launch(())?;
        assert_refused(rt.synchronise(), &["`w`", "47", "axis 1", &line("w.at((j, k))")]);
        Ok(())
    }
}
