//! The updates whose results depend on an order run in parallel all the same: `fetch_add` gives the tickets
//! of a serial loop, and the winners of a minimum or a maximum share its derivative evenly.

use costate::{ndarray::Array, prelude::*};
use proptest::collection::vec;

use crate::support::*;

/// Does the work, and checks that none of its loops had to run on one thread.
#[track_caller]
fn in_parallel(rt: &Runtime, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let profile = rt.profile(work)?;
    assert!(profile.serial_loops.is_empty(), "{profile}");
    Ok(())
}

/// Irregular numbers below `end`.
fn numbers(len: usize, end: usize, salt: usize) -> Vec<i32> {
    (0..len).map(|k| ((((k + salt).pow(2) * 2_654_435_761) >> 7) % end) as i32).collect()
}

conformance! {
    fn one_counter_serves_iterations_in_row_major_order(rt: &Runtime) -> Result<()> {
        let (rows, columns) = (173, 201);
        let amounts = numbers(rows * columns, 4, 1);
        let (wanted, counts) = (field_of(rt, "wanted", &amounts)?, field_of(rt, "counts", &[5, 7])?);
        let (owners, lasts) = (rt.field::<i32>("owners", [110_000])?, rt.field::<i32>("lasts", [40_000])?);
        let (others, listed) = (rt.field::<i64>("others", [])?, rt.field::<i32>("listed", [40_000])?);
        let fill = rt.kernel("fill", || {
            parallel((1..rows + 1, columns), |[row, column]| {
                let i = (row - 1) * columns as i32 + column;
                let first = counts.fetch_add(0, wanted.at(i));
                repeat(wanted.at(i), |k| owners.set(first + k, i));
                when((first % 2).eq(0), || listed.set(others.fetch_add((), 1).cast::<i32>(), i));
                repeat(wanted.at(i), |_| lasts.set(i, counts.fetch_add(1, -2)));
            });
        })?;
        in_parallel(rt, || fill.launch(()))?;
        let owned = (0..).zip(&amounts).flat_map(|(i, &amount)| std::iter::repeat_n(i, amount as usize));
        assert!(rt.read(owners)?.into_iter().skip(5).zip(owned).all(|(found, i)| found == i));
        let (mut sum, mut even, mut falling) = (5, Vec::new(), vec![0; 40_000]);
        for (i, &amount) in amounts.iter().enumerate() {
            even.extend((sum % 2 == 0).then_some(i as i32));
            sum += amount;
            falling[i] = if amount > 0 { 7 - 2 * (sum - 6) } else { 0 };
        }
        assert_eq!(contents(rt, listed)?[..even.len()], even);
        assert_eq!(contents(rt, lasts)?, falling);
        assert_eq!(contents(rt, counts)?, [sum, 7 - 2 * (sum - 5)]);
        Ok(())
    }

    fn counters_that_the_data_choose_serve_in_order(rt: &Runtime) -> Result<()> {
        const N: usize = 20_011;
        let (keys, passes) = (rt.field::<i32>("keys", [N, 3])?, field_of(rt, "passes", &numbers(N, 4, 2))?);
        let tickets = rt.field::<i32>("tickets", [N, 4])?;
        // Few counters get a copy in each thread of a CPU. A GPU sorts many in several passes.
        for columns in [2, 40_000] {
            let counts = rt.tree(|root| root.dense([3, columns]).offset([-1, 0]).place::<i32>("counts"))?;
            let draw = rt.kernel("draw", |end: Expr<i32>| {
                parallel(end, |i| {
                    let at = |k: Expr<i32>| (keys.at((i, k)) % 3 - 1, keys.at((i, k)) / 3);
                    tickets.set((i, 3), counts.fetch_add(at(0.into()), 1));
                    repeat(passes.at(i), |k| tickets.set((i, k), counts.fetch_add(at(k), k + 2)));
                });
            })?;
            let spread = (3 * columns / 700).max(1) as i32;
            let chosen = Vec::from_iter(numbers(3 * N, 700.min(3 * columns), 3).iter().map(|key| key * spread));
            rt.write(keys, &Array::from_shape_vec([N, 3], chosen.clone()).unwrap())?;
            let (mut model, mut expected) = (vec![0; 3 * columns], contents(rt, tickets)?);
            for end in [300, 0, N, 900] {
                in_parallel(rt, || draw.launch(end as i32))?;
                for (i, passes) in numbers(end, 4, 2).into_iter().enumerate() {
                    for (column, k, amount) in [(3, 0, 1)].into_iter().chain((0..passes as usize).map(|k| (k, k, k as i32 + 2))) {
                        let key = chosen[3 * i + k] as usize;
                        let count = &mut model[key % 3 * columns + key / 3];
                        expected[4 * i + column] = std::mem::replace(count, *count + amount);
                    }
                }
                assert!(contents(rt, tickets)? == expected && contents(rt, counts)? == model);
            }
        }
        Ok(())
    }

    fn moved_points_are_binned_in_parallel_both_ways(rt: &Runtime) -> Result<()> {
        const N: usize = 3000;
        let start = Vec::from_iter(numbers(N, 900, 4).iter().map(|&k| k as f32 / 128.0));
        let (x, loss) = (field_of(rt, "x", &start)?, rt.field::<f32>("loss", [])?);
        let lists = rt.tree(|root| root.dense([8]).dynamic(1024, 64).place::<f32>("lists"))?;
        let (near, lengths) = (rt.field::<i32>("near", [N, 2])?, rt.field::<i32>("lengths", [N])?);
        let bin = rt.kernel("bin", || {
            parallel(N, |i| {
                x.add(i, 0.5);
                lists.append(x.at(i).cast::<i32>(), x.at(i));
                repeat(i % 3, |j| near.set((i, lengths.fetch_add(i, 1)), j));
            });
            parallel_over(lists, |cell| loss.add((), lists.at(cell) * cell[1].cast::<f32>()));
        })?;
        let mut counts = [0.0f32; 8];
        let places = start.iter().map(|x| {
            counts[(x + 0.5) as usize] += 1.0;
            counts[(x + 0.5) as usize] - 1.0
        });
        in_parallel(rt, || {
            let slopes = rt.record(&[&x], || bin.launch(()))?.gradient(loss)?.read(x)?;
            assert!(slopes.into_iter().eq(places));
            Ok(())
        })?;
        assert_eq!(rt.read(lengths)?.sum(), N as i32);
        Ok(())
    }

    fn faults_beside_a_counter_are_reported(rt: &Runtime) -> Result<()> {
        let (counts, list) = (rt.field::<i32>("counts", [4])?, rt.field::<i32>("list", [60])?);
        let refused = |phrases: &[&str], body: &dyn Fn(Expr<i32>)| {
            rt.fill(counts, 0)?;
            let outcome = rt.kernel("fill", || parallel(40, body))?.launch(());
            assert_refused(outcome.and_then(|()| rt.synchronise()), phrases);
            Ok::<_, Error>(())
        };
        refused(&["`counts`", "index 4"], &|i| list.set(i, counts.fetch_add(i / 8, 1)))?;
        refused(&["`counts`", "index 7"], &|i| list.set(i, counts.fetch_add(7, 1)))?;
        refused(&["`list`", "index 60"], &|i| list.set(counts.fetch_add(0, 2), i))?;
        // Two counters give the same tickets, and one ticket does not cover two elements.
        refused(&["`list`", "sets"], &|i| list.set(counts.fetch_add(i % 2, 1), i))?;
        refused(&["`list`", "sets"], &|i| {
            let ticket = counts.fetch_add(0, 1);
            (0..2).for_each(|k| list.set(ticket + k, i));
        })
    }

    fn winners_share_evenly_in_any_order(rt: &Runtime) -> Result<()> {
        const N: usize = 40;
        let (x, start) = (rt.field::<f32>("x", [N])?, rt.field::<f32>("start", [2, 3])?);
        let (bins, ends) = (rt.field::<i32>("bins", [N])?, rt.field::<f32>("ends", [2, 3])?);
        let loss = rt.field::<f32>("loss", [])?;
        let measure = rt.kernel("measure", || {
            parallel([2, 3], |at| ends.set(at, start.at(at)));
            parallel(N / 2, |i| {
                repeat(2, |k| {
                    ends.atomic_min((0, bins.at(2 * i + k)), x.at(2 * i + k));
                    ends.atomic_max((1, bins.at(2 * i + k)), x.at(2 * i + k));
                });
            });
            loss.set((), 0.0);
            parallel([2, 3], |at| loss.add((), 0.5 * ends.at(at).squared()));
        })?;
        for_all(8, (vec(1..5u8, N + 6), vec(0..3, N)), |(values, chosen)| {
            let values = Vec::from_iter(values.into_iter().map(f32::from));
            let along = Vec::from_iter((0..N + 6).map(|k| (k % 7) as f32));
            let split = |all: &[f32]| {
                (Array::from(all[..N].to_vec()), Array::from_shape_vec([2, 3], all[N..].to_vec()).unwrap())
            };
            let ((own, old), (dx, d_old)) = (split(&values), split(&along));
            rt.write(x, &own).and(rt.write(start, &old)).and(rt.write(bins, &Array::from(chosen.clone())))?;

            let (mut slopes, mut curvatures) = (vec![0.0; N + 6], vec![0.0; N + 6]);
            for element in 0..6 {
                let mut rivals = Vec::from_iter((0..N).filter(|&k| chosen[k] as usize == element % 3));
                rivals.push(N + element);
                let best = rivals.iter().map(|&k| values[k]).reduce([f32::min, f32::max][element / 3]);
                rivals.retain(|&k| Some(values[k]) == best);
                let share = 1.0 / rivals.len() as f64;
                let change: f64 = rivals.iter().map(|&k| share * f64::from(along[k])).sum();
                for k in rivals {
                    slopes[k] += share * f64::from(values[k]);
                    curvatures[k] += share * change;
                }
            }
            in_parallel(rt, || {
                let tape = rt.record(&[&x, &start], || measure.launch(()))?;
                let seed = Seed::new(x, &dx).and(start, &d_old);
                for (found, expected) in [(tape.gradient(loss)?, &slopes), (tape.hvp(loss, &seed)?, &curvatures)] {
                    assert_close(found.read(x)?.iter().chain(&found.read(start)?), expected, 1e-5);
                }
                let slope = slopes.iter().zip(&along).map(|(a, &b)| a * f64::from(b)).sum();
                assert_close(&tape.jvp(&seed, &[&loss])?.read(loss)?, &[slope], 1e-5);
                Ok(())
            })
        });
        Ok(())
    }

    fn a_maximum_of_each_step_has_its_slope_beside_singular_losers(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[0.0f32, 4.0, 1.0, 4.0])?;
        let (peaks, loss) = (rt.field::<f32>("peaks", [100])?, rt.field::<f32>("loss", [])?);
        let note = rt.kernel("note", |t: Expr<i32>| parallel(4, |i| peaks.atomic_max(t, x.at(i).sqrt())))?;
        let measure = sum_into(rt, loss, 100, |t| peaks.at(t))?;
        in_parallel(rt, || {
            let tape = rt.record(&[&x], || [3, 7, 3].into_iter().try_for_each(|t| note.launch(t)).and(measure.launch(())))?;
            assert_slopes(&tape, loss, x, &[0.0, 0.25, 0.0, 0.25])
        })
    }

    fn the_profile_says_why_a_loop_is_serial(rt: &Runtime) -> Result<()> {
        let (x, sum) = (rt.field::<f32>("x", [8])?, rt.field::<f32>("sum", [])?);
        let next = field_of(rt, "next", &[1, 2, 3, 4, 5, 6, 7, 0])?;
        let sums = rt.kernel("sums", || parallel(8, |i| x.set(i, sum.fetch_add((), 0.5))))?;
        let profile = rt.profile(|| sums.launch(()))?.to_string();
        let at = line("sum.fetch_add");
        assert!(profile.contains("`sums` ran on one thread") && profile.contains(&at), "{profile}");

        let chase = rt.kernel("chase", || {
            parallel(1..3, |i| {
                next.set(4 * i - 4, 4 * i - 2);
                next.set(next.at(next.at(4 * i - 4)), 0);
            });
        })?;
        let profile = rt.profile(|| chase.launch(()))?;
        assert!(profile.serial_loops[0].reason.contains("depends on a field that it writes"), "{profile}");
        Ok(())
    }
}
