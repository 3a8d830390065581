//! Branches, loops and locals, against the same programs in plain Rust.

use costate::prelude::*;

use crate::support::*;

/// Iterations take different paths, and end in the middle of a vector.
const N: i32 = 37;

#[track_caller]
fn assert_same(
    rt: &Runtime,
    kernel: impl Fn(Expr<i32>) -> Expr<i32>,
    host: impl Fn(i32) -> i32,
) -> Result<()> {
    let results = rt.field::<i32>("results", [N as usize])?;
    rt.kernel("run", || parallel(N, |i| results.set(i, kernel(i))))?.launch(())?;
    assert_eq!(contents(rt, results)?, (0..N).map(host).collect::<Vec<_>>());
    Ok(())
}

conformance! {
    fn while_loops_end_at_different_times(rt: &Runtime) -> Result<()> {
        let kernel = |i: Expr<i32>| {
            let (n, passes) = (var(i + 1), var::<i32>(0));
            repeat_while(
                || n.get().ne(1),
                || {
                    n.set(if_else((n.get() % 2).eq(0), || n.get() / 2, || 3 * n.get() + 1));
                    passes.add(1);
                },
            );
            passes.get()
        };
        let next = |&n: &i32| (n != 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
        assert_same(rt, kernel, |i| std::iter::successors(Some(i + 1), next).count() as i32 - 1)
    }

    fn jumps_leave_the_innermost_loop_only(rt: &Runtime) -> Result<()> {
        let kernel = |i: Expr<i32>| {
            let total = var::<i32>(0);
            repeat(-i..i % 7, |j| {
                when((j % 3).eq(0), continue_loop);
                repeat(j..5.into(), |k| {
                    when(k.gt(-9), || {
                        if_else((i + k).eq(20), break_loop, || when(k.eq(1), continue_loop));
                        total.add(100);
                    });
                    total.add(k);
                });
                when(total.get().gt(9000), break_loop);
                total.add(1);
            });
            total.get()
        };
        assert_same(rt, kernel, |i| {
            let mut total = 0;
            for j in (-i..i % 7).filter(|j| j % 3 != 0) {
                for k in (j..5).take_while(|&k| k <= -9 || i + k != 20).filter(|&k| k != 1) {
                    total += k + if k > -9 { 100 } else { 0 };
                }
                if total > 9000 {
                    break;
                }
                total += 1;
            }
            total
        })
    }

    fn local_arrays_take_run_time_indices(rt: &Runtime) -> Result<()> {
        let kernel = |i: Expr<i32>| {
            let bins = local_array::<i32>(5, 1);
            repeat(i, |k| bins.set(k * k % 5, bins.at(k * k % 5) + bins.at(k % 5)));
            bins.at(i % 5)
        };
        assert_same(rt, kernel, |i| {
            let mut bins = [1; 5];
            (0..i as usize).for_each(|k| bins[k * k % 5] += bins[k % 5]);
            bins[i as usize % 5]
        })
    }

    fn what_is_skipped_cannot_fail(rt: &Runtime) -> Result<()> {
        let table = field_of(rt, "table", &[0, 4, 0, 2])?;
        let kernel = |i: Expr<i32>| {
            let usable = i.lt(4).and_then(|| table.at(i).ne(0));
            let far = i.ge(4).or_else(|| table.at(i).gt(2));
            when(i.gt(N), || assert(false.into(), "never", ()));
            repeat(i - N, |_| table.set(1000, 1));
            if_else(usable, || 8 / table.at(i), || -far.cast::<i32>())
        };
        assert_same(rt, kernel, |i| *[0, 2, 0, 4].get(i as usize).unwrap_or(&-1))
    }

    fn parallel_ranges_may_be_shifted_empty_or_computed(rt: &Runtime) -> Result<()> {
        let visits =
            rt.tree(|root| root.dense([4, 3, 21]).offset([-2, 0, 0]).place::<i32>("visits"))?;
        let end = rt.field::<i32>("end", [])?;
        let visit = rt.kernel("visit", |first: Expr<i32>| {
            parallel(19, |i| end.atomic_max((), i));
            parallel((first..1.into(), 3, Expr::from(1)..end.at(())), |[i, j, k]| {
                when(j.eq(1), continue_loop);
                visits.add([i, j, k], 1);
            });
        })?;
        [-1, 1, 5].into_iter().try_for_each(|first| visit.launch(first))?;
        let inside = |(i, j, k)| i32::from((1..3).contains(&i) && j != 1 && (1..18).contains(&k));
        let expected = costate::ndarray::Array::from_shape_fn((4, 3, 21), inside);
        assert_eq!(rt.read(visits)?, expected.into_dyn());
        Ok(())
    }

    fn the_tasks_of_a_kernel_hand_on_values_and_derivatives_in_f64(rt: &Runtime) -> Result<()> {
        let (x, total) = (rt.field::<f64>("x", [13])?, rt.field::<f64>("total", [])?);
        let loss = rt.field::<f64>("loss", [])?;
        let normalise = rt.kernel("normalise", || {
            let before = total.at(());
            total.set((), 0.0);
            parallel(13, |i| total.add((), x.at(i).squared()));
            let scale = var(total.at(()).sqrt());
            repeat(3, |k| scale.add(x.at(k).sin() * before / 9.0));
            parallel(13, |i| x.set(i, (x.at(i) / scale.get()).exp()));
            loss.add((), scale.get() * x.at(0));
        })?;
        scramble(rt, x, 0)?;
        assert_consistent(rt, &[&x], loss, || (0..3).try_for_each(|_| normalise.launch(())))
    }

    fn loops_that_overwrite_fields_and_arrays_have_derivatives_in_f64(rt: &Runtime) -> Result<()> {
        let (x, loss) = (rt.field::<f64>("x", [7, 5])?, rt.field::<f64>("loss", [])?);
        let relax = rt.kernel("relax", || {
            parallel(7, |i| {
                let memory = local_array::<f64>(3, 0.5);
                repeat(10 * i, |k| {
                    let (here, next) = ((i, k % 5), (i, (k + 1) % 5));
                    x.set(here, (x.at(here) + memory.at(k % 3) * x.at(next)).sin());
                    memory.set((k + i) % 3, x.at(here).cos());
                });
                loss.add((), memory.at(i % 3) + x.at((i, 2)));
            });
        })?;
        scramble(rt, x, 0)?;
        assert_consistent(rt, &[&x], loss, || (0..2).try_for_each(|_| relax.launch(())))
    }

    fn a_million_passes_need_no_declared_bound_in_f64(rt: &Runtime) -> Result<()> {
        let (x, loss) = (scalar_of(rt, "x", 0.5)?, rt.field::<f64>("loss", [])?);
        let decay = rt.kernel("decay", |passes: Expr<i32>| {
            let y = var(x.at(()));
            repeat(passes, |_| y.add(-1e-6 * y.get().squared()));
            loss.set((), y.get());
        })?;
        let step = |(y, slope): (f64, f64), _| (y - 1e-6 * y * y, slope * (1.0 - 2e-6 * y));
        let (_, slope) = (0..1_000_000).fold((0.5, 1.0), step);
        let tape = rt.record(&[&x], || decay.launch(1_000_000));
        match tape.and_then(|tape| assert_slopes(&tape, loss, x, &[slope])) {
            Err(error) if is_lavapipe(rt) && error.to_string().contains("cut short") => Ok(()),
            outcome => outcome,
        }
    }
}
