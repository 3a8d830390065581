//! Scan and sort, against the standard library, and the hash grid, against a search of all pairs.

use costate::{
    ndarray::{ArrayD, Axis, aview1},
    physics::HashGrid,
    prelude::*,
    primitives::{Scan, Sort},
};

use crate::support::*;

fn irregular(len: usize) -> impl Iterator<Item = i32> {
    (0..len as i32).map(|k| k.wrapping_mul(k).wrapping_add(12_345).wrapping_mul(0x2c1b_3c6d))
}

/// A field that starts at coordinate -3.
fn shifted<T: Scalar>(rt: &Runtime, values: &[T]) -> Result<Field<T>> {
    let field = rt.tree(|root| root.dense([values.len()]).offset([-3]).place("shifted"))?;
    rt.write(field, &aview1(values)).map(|()| field)
}

fn check_sort<K: Number + PartialOrd>(rt: &Runtime, values: &[K]) -> Result<()> {
    let (keys, order) = (shifted(rt, values)?, rt.field::<i32>("order", [values.len()])?);
    Sort::new(rt, values.len())?.sort(keys, order)?;
    let mut expected: Vec<_> = (-3..).zip(values.iter().copied()).collect();
    let is_nan = |key: &K| key.partial_cmp(key).is_none();
    expected.sort_by(|(_, a), (_, b)| a.partial_cmp(b).unwrap_or(is_nan(a).cmp(&is_nan(b))));
    let found = Vec::from_iter(contents(rt, order)?.into_iter().zip(contents(rt, keys)?));
    assert_eq!(format!("{found:?}"), format!("{expected:?}"));
    Ok(())
}

/// For each point, the number of its neighbours and the sum of their indices.
fn check_neighbours<const D: usize>(
    rt: &Runtime,
    n: usize,
    radii: &[f32],
    periods: [f64; D],
) -> Result<()> {
    let (x, found) =
        (rt.field::<Vector<f32, D>>("x", [n])?, rt.field::<Vector<i32, 2>>("found", [n])?);
    // On a lattice, distances are exact, and many points lie on the faces of cells.
    let mut points = scramble(rt, x, 3)?.mapv(|x| (x * 32.0).round() / 32.0);
    for (point, far) in [1e5, -1e5, f32::INFINITY, f32::NAN].into_iter().enumerate() {
        points[[point, point % D]] = far;
    }
    rt.write(x, &points)?;
    let grid = HashGrid::periodic(rt, x, 0.25, periods)?;
    let tally = rt.kernel("tally", |radius: Expr<f32>| {
        parallel(n, |i| {
            found.set(i, [0, 0]);
            grid.neighbours(x.at(i), radius, |j, _| found.add(i, [1.into(), j]));
        });
    })?;
    assert_refused(
        tally.launch(radii[0]).and_then(|()| rt.synchronise()),
        &["before its first `build`"],
    );
    grid.build()?;
    for &radius in radii {
        tally.launch(radius)?;
        let point = |i| points.index_axis(Axis(0), i);
        let expected = (0..n).flat_map(|i| {
            let along = |j, k: usize| {
                let (offset, period) =
                    (f64::from(point(j)[k]) - f64::from(point(i)[k]), periods[k]);
                if period.is_finite() {
                    offset - (offset / period).round() * period
                } else {
                    offset
                }
            };
            let squared = |j| (0..D).map(|k| along(j, k).powi(2)).sum::<f64>();
            let near = (0..n).filter(|&j| squared(j) < f64::from(radius * radius));
            near.fold([0, 0], |[count, sum], j| [count + 1, sum + j as i32])
        });
        assert_eq!(contents(rt, found)?, Vec::from_iter(expected), "within {radius}");
    }
    assert_refused(tally.launch(4.5).and_then(|()| rt.synchronise()), &["radius", "4.5"]);
    Ok(())
}

conformance! {
    fn scans_give_running_sums(rt: &Runtime) -> Result<()> {
        for len in [0, 1, 16, 17, 512, 513, 5003] {
            let values: Vec<_> = irregular(len).collect();
            let (from, to, scan) = (shifted(rt, &values)?, rt.field("to", [len])?, Scan::new(rt, len)?);
            let mut sums = vec![0i32];
            values.iter().for_each(|&value| sums.push(value.wrapping_add(sums[sums.len() - 1])));
            scan.inclusive(from, to)?;
            scan.exclusive(from, from)?;
            assert_eq!((contents(rt, to)?, contents(rt, from)?), (sums[1..].into(), sums[..len].into()));
        }
        let long = rt.field::<i32>("long", [4])?;
        assert_refused(Scan::new(rt, 3)?.inclusive(long, long), &["`long`", "[3]", "[4]"]);
        Ok(())
    }

    fn a_scan_of_floats_has_derivatives(rt: &Runtime) -> Result<()> {
        let (x, scan) = (rt.field::<f32>("x", [1100])?, Scan::new(rt, 1100)?);
        let tape = rt.record(&[&x], || scan.exclusive(x, x))?;
        let (ones, counts) = (ArrayD::ones(vec![1100]), (0..1100).map(|k| k as f32));
        assert!(tape.jvp(&Seed::new(x, &ones), &[&x])?.read(x)?.into_iter().eq(counts.clone()));
        assert!(tape.vjp(&Seed::new(x, &ones))?.read(x)?.into_iter().eq(counts.rev()));
        Ok(())
    }

    fn sorts_are_stable_for_every_kind_of_key_up_to_f64(rt: &Runtime) -> Result<()> {
        for len in [0, 1, 7, 1500] {
            check_sort(rt, &Vec::from_iter(irregular(len).map(|key| key >> 25)))?;
        }
        check_sort(rt, &Vec::from_iter(irregular(64).map(|key| key as u32)))?;
        check_sort(rt, &Vec::from_iter(irregular(300).map(|key| (i64::from(key >> 28) << 60) ^ i64::from(key))))?;
        check_sort(rt, &[0.0, f64::NAN, -1e-300, 1.0 + 1e-15, -0.0, 1.0, f64::INFINITY, -2.5])?;
        // Several tiles on a CPU, and several rounds on a GPU.
        if rt.device() != Device::interpreter() {
            check_sort(rt, &Vec::from_iter(irregular(131_500).map(|key| key / 9000 * 9000)))?;
        }
        let odd = [f32::NAN, 0.0, f32::INFINITY, -0.0, f32::NEG_INFINITY, -f32::NAN];
        let floats = irregular(201).map(|key| odd.get(key as usize >> 8 & 15).map_or(key as f32, |&x| x));
        check_sort(rt, &Vec::from_iter(floats))?;
        assert!(rt.listings()?.iter().all(|found| !found.ir.contains(" else race ")));
        Ok(())
    }

    fn derivatives_move_with_sorted_keys(rt: &Runtime) -> Result<()> {
        let (x, loss) = (field_of(rt, "x", &[3.0f32, -1.0, 2.0])?, rt.field::<f32>("loss", [])?);
        let (order, sort) = (rt.field("order", [3])?, Sort::new(rt, 3)?);
        let measure = sum_into(rt, loss, 3, |i| x.at(i) * (i + 1).cast::<f32>())?;
        let tape = rt.record(&[&x], || sort.sort(x, order).and(measure.launch(())))?;
        assert_slopes(&tape, loss, x, &[3.0, 1.0, 2.0])
    }

    fn a_hash_grid_finds_each_neighbour_once(rt: &Runtime) -> Result<()> {
        check_neighbours::<2>(rt, 200, &[0.25, 0.1, 0.0], [f64::INFINITY; 2])?;
        // Sixteen buckets, for the hundreds of cells of a query.
        check_neighbours::<3>(rt, 8, &[0.25, 1.5, 4.0], [f64::INFINITY; 3])
    }

    fn a_periodic_hash_grid_finds_the_nearest_images(rt: &Runtime) -> Result<()> {
        check_neighbours::<2>(rt, 200, &[0.25, 0.1, 0.5], [1.0, 1.125])?;
        // One cell, and a spacing that does not divide the period.
        check_neighbours::<3>(rt, 100, &[0.0625], [0.125, f64::INFINITY, 0.625])?;

        let (x, loss) = (rt.field::<Vec2>("x", [2])?, rt.field::<f32>("loss", [])?);
        rt.write(x, &costate::ndarray::array![[0.125, 0.0], [2.875, 0.0]])?;
        let grid = HashGrid::periodic(rt, x, 0.5, [1.0, 2.0])?;
        let measure = rt.kernel("measure", |radius: Expr<f32>| {
            parallel(2, |i| grid.neighbours(x.at(i), radius, |_, d| loss.add((), d.norm_squared())));
        })?;
        let tape = rt.record(&[&x], || grid.build().and(measure.launch(0.5)))?;
        assert_slopes(&tape, loss, x, &[1.0, 0.0, -1.0, 0.0])?;
        assert_refused(measure.launch(0.6).and_then(|()| rt.synchronise()), &["half of the grid's period"]);
        for period in [0.0, -1.0, f64::NAN, 1e30] {
            assert_refused(HashGrid::periodic(rt, x, 0.5, [1.0, period]), &["period"]);
        }
        Ok(())
    }

    fn a_stale_hash_grid_is_right_or_refused(rt: &Runtime) -> Result<()> {
        let (x, count) = (rt.field::<Vec2>("x", [2])?, rt.field::<i32>("count", [])?);
        let grid = HashGrid::new(rt, x, 0.1)?;
        let query = |i: Expr<i32>| grid.neighbours(x.at(i), 0.1, |_, _| count.add((), 1));
        let alone = rt.kernel("alone", || parallel(2, query))?;
        let after_a_move = rt.kernel("after a move", |moved: Field<Vec2>, to: Vec2| {
            parallel(1..2, |i| moved.set(i, to));
            parallel(2, query);
        })?;
        let in_turn = rt.kernel("in turn", |to: Vec2| {
            repeat(2, |i| {
                when(i.eq(0), || x.set(1, to));
                query(i);
            });
        })?;
        let idle = rt.kernel("idle", |is_on: Expr<bool>| parallel(2, |i| when(is_on, || query(i))))?;
        let graph = rt.graph(|_| alone.launch(()))?;
        let ways: [&dyn Fn([f32; 2]) -> Result<()>; 5] = [
            &|to| rt.set(x, 1, to).and(alone.launch(())),
            &|to| after_a_move.launch((x, to)),
            &|to| in_turn.launch(to),
            &|to| rt.set(x, 1, to).and(graph.run(&costate::Inputs::new())),
            &|to| rt.record(&[&x], || after_a_move.launch((x, to))).map(drop),
        ];
        for way in ways {
            let pairs_after = |to| {
                rt.write(x, &costate::ndarray::array![[0.05, 0.05], [0.19, 0.05]])?;
                rt.set(count, (), 0)?;
                grid.build().and(way(to)).and_then(|()| rt.get(count, ()))
            };
            assert_eq!(pairs_after([0.11, 0.05])?, 4);
            assert_refused(pairs_after([0.11, 7.0]), &["point 1 has left its cell", "neighbours.rs"]);
            idle.launch(false).and(rt.synchronise())?;
        }
        Ok(())
    }

    fn pair_forces_have_the_gradient_of_a_search_of_all_pairs(rt: &Runtime) -> Result<()> {
        const N: usize = 40;
        let [x, force] = ["x", "force"].map(|name| rt.field::<Vec2>(name, [N]).unwrap());
        let (stiffness, loss) = (scalar_of(rt, "stiffness", 0.5f32)?, rt.field::<f32>("loss", [])?);
        let grid = HashGrid::new(rt, x, 0.5)?;
        let push = |offset: Vec2| offset * (0.25 - offset.norm_squared()).max(0.0).squared();
        let [by_grid, by_pairs] = [true, false].map(|has_grid| {
            rt.kernel("push", || {
                parallel(N, |i| {
                    let sum = var(Vec2::zero());
                    match has_grid {
                        true => grid.neighbours(x.at(i), 0.5, |_, offset| sum.add(push(offset))),
                        false => repeat(N, |j| sum.add(push(x.at(j) - x.at(i)))),
                    }
                    force.set(i, sum.get());
                });
                parallel(N, |i| x.add(i, -stiffness.at(()) * force.at(i)));
            })
        });
        let measure = sum_into(rt, loss, N, |i| x.at(i).norm_squared())?;
        let direction = Seed::new(x, &scramble(rt, x, 5)?);
        let derivatives = |step: &Kernel, budget| {
            scramble(rt, x, 1)?;
            rt.set_memory_budget(budget);
            let steps = || (0..48).try_for_each(|_| grid.build().and(step.launch(())));
            let tape = rt.record(&[&x, &stiffness], || steps().and(measure.launch(())))?;
            let gradient = tape.gradient(loss)?;
            let change = tape.jvp(&direction, &[&loss])?.read(loss)?;
            let all = [gradient.read(x)?, gradient.read(stiffness)?, change];
            Ok::<_, Error>((Vec::from_iter(all.into_iter().flatten()), tape.stats()))
        };
        let (by_grid, (expected, _)) = (by_grid?, derivatives(&by_pairs?, None)?);
        let expected: Vec<_> = expected.into_iter().map(f64::from).collect();
        let (found, stats) = derivatives(&by_grid, None)?;
        assert_close(&found, &expected, 1e-3);
        let (found, stats) = derivatives(&by_grid, Some(stats.bytes_without_replay * 3 / 4))?;
        assert_close(&found, &expected, 1e-3);
        assert!(stats.replayed_launches > 0);
        Ok(())
    }
}
