//! Every shape of scatter and of gather, each the other's adjoint. The numbers are small integers,
//! so sums are exact in any order.

use costate::{
    ndarray::{Array, Array3},
    prelude::*,
};

use crate::support::*;

/// Rows and columns: a few iterations, and enough to be shared among threads.
const SIZES: [[usize; 2]; 2] = [[3, 13], [211, 331]];

type Pair = [Expr<i32>; 2];

#[track_caller]
fn check<const K: usize>(
    rt: &Runtime,
    targets: impl Fn(Pair, Expr<i32>) -> [Pair; K],
) -> Result<()> {
    check_on(rt, 1, targets)
}

/// Iteration `[i, j]` adds `x[i, j]` into `targets(i, j)` of a grid, and gathers from them again. The grid has
/// `width` columns for each of `x`.
#[track_caller]
fn check_on<const K: usize>(
    rt: &Runtime,
    width: usize,
    targets: impl Fn(Pair, Expr<i32>) -> [Pair; K],
) -> Result<()> {
    for shape @ [rows, columns] in SIZES {
        let grid_shape = [rows + 2, width * columns + 2];
        let [x, gathered] = ["x", "gathered"].map(|name| rt.field::<Vec3>(name, shape).unwrap());
        let grid = rt.field::<Vec3>("grid", grid_shape)?;
        let table = rt.field::<i32>("table", shape)?;
        let places = rt.field::<Matrix<i32, K, 2>>("places", shape)?;
        let transfer = rt.kernel("transfer", || {
            let targets = |at: Pair| targets(at, table.at(at));
            parallel(shape, |at| places.set(at, targets(at)));
            parallel(shape, |at| {
                when(x.at(at).z().ne(1.0), || {
                    targets(at).into_iter().for_each(|to| grid.add(to, x.at(at)))
                });
            });
            parallel(shape, |at| {
                gathered.set(at, targets(at).map(|from| grid.at(from)).into_iter().sum::<Vec3>())
            });
        })?;
        let small = |salt| {
            Array::from_shape_fn((rows, columns, 3), |(i, j, c)| {
                ((i * salt + j * j + c) % 3) as f32 - 1.0
            })
        };
        let (values, weights) = (small(1), small(2));
        rt.write(x, &values)?;
        rt.write(
            table,
            &Array::from_shape_fn(shape, |(i, j)| ((i * 7 + j * j * 5) % columns) as i32),
        )?;
        let tape = rt.record(&[&x], || transfer.launch(()))?;

        let places = contents(rt, places)?;
        let cell = |place: &[i32]| place[0] as usize * grid_shape[1] + place[1] as usize;
        let cells: Vec<_> = places.chunks(2).map(cell).collect();
        let on_host = |input: Vec<f32>| {
            let (mut grid, mut output) =
                (vec![0.0; 3 * grid_shape[0] * grid_shape[1]], vec![0.0; input.len()]);
            let visits = || {
                cells
                    .iter()
                    .enumerate()
                    .flat_map(|(k, cell)| [0, 1, 2].map(|c| (k / K * 3 + c, 3 * cell + c)))
            };
            visits().for_each(|(own, shared)| grid[shared] += input[own]);
            visits().for_each(|(own, shared)| output[own] += grid[shared]);
            output
        };
        let flat = |array: &Array3<f32>| array.flatten().to_vec();
        let taking_part = |mut all: Vec<f32>| {
            let pairs = all.chunks_mut(3).zip(values.rows());
            pairs.filter(|(_, x)| x[2] == 1.0).for_each(|(element, _)| element.fill(0.0));
            all
        };
        assert!(
            contents(rt, gathered)? == on_host(taking_part(flat(&values))),
            "values, {shape:?}"
        );
        let forward = tape.jvp(&Seed::new(x, &weights), &[&gathered])?.read(gathered)?;
        assert!(forward.iter().eq(&on_host(taking_part(flat(&weights)))), "forward, {shape:?}");
        let reverse = tape.vjp(&Seed::new(gathered, &weights))?.read(x)?;
        assert!(reverse.iter().eq(&taking_part(on_host(flat(&weights)))), "reverse, {shape:?}");
    }
    Ok(())
}

/// Sums neighbours of a computed place in each row of a table, whose columns start at -3.
fn look_up_in_rows<const N: usize>(rt: &Runtime, len: usize) -> Result<()> {
    const STEPS: [i32; 9] = [1, -3, -2, 0, 2, 3, 5, 6, 7];
    let table =
        rt.tree(|root| root.dense([2, len]).offset([0, -3]).place::<Vector<f32, N>>("table"))?;
    let sums = rt.field::<Vector<f32, N>>("sums", [2, 37])?;
    let entry = |row: usize, column: usize, c: usize| (column * column + 5 * row + 3 * c) as f32;
    rt.write(table, &Array::from_shape_fn((2, len, N), |(row, column, c)| entry(row, column, c)))?;
    let look_up = rt.kernel("look_up", || {
        parallel([2, 37], |[row, k]| {
            let place = k * 5 % (len - 10);
            let term = |n: usize| (n + 1) as f64 * table.at((row, place + STEPS[n]));
            sums.set((row, k), (0..STEPS.len()).map(term).sum::<Vector<f32, N>>());
        });
    })?;
    look_up.launch(())?;
    let expected = Array::from_shape_fn((2, 37, N), |(row, k, c)| {
        let column = |n: usize| k * 5 % (len - 10) + (STEPS[n] + 3) as usize;
        (0..STEPS.len()).map(|n| (n + 1) as f32 * entry(row, column(n), c)).sum::<f32>()
    });
    assert_eq!(rt.read(sums)?, expected.into_dyn());
    Ok(())
}

/// Iteration `i` changes some of the `len` scalars from `len * i + 1` on, in place. The others must stay.
fn update_records<T: Real>(rt: &Runtime, len: usize) -> Result<()> {
    const RECORDS: usize = 53;
    let before = Vec::from_iter((0..RECORDS * len + 1).map(|k| T::of((k * k % 7) as f64)));
    let x = field_of(rt, "x", &before)?;
    let update = rt.kernel("update", || {
        parallel(RECORDS, |i| {
            let [first, last] = [1, len].map(|k| i * len + k);
            x.set(first, x.at(first) * x.at(last));
            when((i % 3).ne(0), || x.add(last, 2.0 * x.at(first)));
        });
    })?;
    let tape = rt.record(&[&x], || update.launch(()))?;
    let (mut after, mut slopes) = (before.clone(), vec![T::of(1.0); before.len()]);
    for i in 0..RECORDS {
        let ([first, last], gain) =
            ([1, len].map(|k| len * i + k), if i % 3 == 0 { 0.0 } else { 2.0 });
        let [a, b] = [first, last].map(|k| before[k].as_f64());
        [after[first], after[last]] = [a * b, b + gain * a * b].map(T::of);
        [slopes[first], slopes[last]] = [(1.0 + gain) * b, 1.0 + (1.0 + gain) * a].map(T::of);
    }
    assert_eq!(contents(rt, x)?, after);
    let ones = Array::from_elem(before.len(), T::of(1.0));
    assert!(tape.vjp(&Seed::new(x, &ones))?.read(x)?.iter().eq(&slopes));
    Ok(())
}

conformance! {
    fn adds_whose_lanes_meet_in_runs_of_different_lengths_lose_no_term(rt: &Runtime) -> Result<()> {
        let ends = |k: i32| if k < 1500 { [k / 2, k / 2 + 1, k / 2 + 2] } else { [k / 3 + 2, k / 3 + 1, k % 5] };
        let table = field_of::<i32>(rt, "table", &Vec::from_iter((0..3000).flat_map(ends)))?;
        let sums = rt.field::<f32>("sums", [1100])?;
        let scatter = rt.kernel("scatter", || parallel(3000, |k| {
            (0..3).for_each(|end| sums.add(table.at(3 * k + end), (k % 7 + 8 * end).cast::<f32>()));
        }))?;
        scatter.launch(())?;
        let mut expected = vec![0.0; 1100];
        for k in 0..3000 {
            (0..).zip(ends(k)).for_each(|(end, at)| expected[at as usize] += (k % 7 + 8 * end) as f32);
        }
        assert_eq!(contents(rt, sums)?, expected);
        Ok(())
    }

    fn own_index(rt: &Runtime) -> Result<()> {
        check(rt, |at, _| [at])
    }

    fn stencil(rt: &Runtime) -> Result<()> {
        check(rt, |[i, j], _| [[i, j + 1], [i + 1, j], [i + 1, j + 2], [i + 2, j + 1]])
    }

    fn coarser_grid(rt: &Runtime) -> Result<()> {
        check(rt, |[i, j], _| [[i / 2, j / 3]])
    }

    fn every_other_cell(rt: &Runtime) -> Result<()> {
        check_on(rt, 2, |[i, j], _| [[i, 2 * j + 1], [i + 1, 2 * j], [i + 1, 2 * j + 1], [i + 1, 2 * j + 2]])
    }

    fn flat_arrays_of_records(rt: &Runtime) -> Result<()> {
        update_records::<f32>(rt, 3).and(update_records::<f32>(rt, 8))
    }

    fn flat_arrays_of_records_in_f64(rt: &Runtime) -> Result<()> {
        update_records::<f64>(rt, 4)
    }

    fn indirect(rt: &Runtime) -> Result<()> {
        check(rt, |[i, _], k| [[(i + k) % 3, k], [(i + k) % 3 + 1, k + 1]])
    }

    // As particles in their order: runs of one to three in a cell, and now and then a jump.
    fn overlapping_rows(rt: &Runtime) -> Result<()> {
        check(rt, |[i, j], k| {
            let (row, first) = (i + k.lt(2).cast::<i32>(), (j + k % 2) / 2);
            [0, 1, 2, 3, 5].map(|step| [row, first + step])
        })
    }

    fn weights_shared_by_a_batch(rt: &Runtime) -> Result<()> {
        let (batch, inputs, units) = (1031, 5, 47);
        let (x, y) = (rt.field::<f32>("x", [batch, inputs])?, rt.field::<f32>("y", [batch, units])?);
        let weights = rt.field::<f32>("weights", [inputs, units])?;
        let layer = rt.kernel("layer", || {
            parallel([batch, units], |[row, unit]| {
                let sum = var::<f32>(0.0);
                repeat(inputs, |k| sum.add(weights.at((k, unit)) * x.at((row, k))));
                y.set((row, unit), sum.get());
            });
        })?;
        let small = |shape| Array::from_shape_fn(shape, |(i, j)| ((i * 3 + j * j) % 5) as f32 - 1.0);
        let [xs, ws, seed] = [(batch, inputs), (inputs, units), (batch, units)].map(small);
        rt.write(x, &xs)?;
        rt.write(weights, &ws)?;
        let gradient = rt.record(&[&x, &weights], || layer.launch(()))?.vjp(&Seed::new(y, &seed))?;
        assert_eq!(gradient.read(weights)?, xs.t().dot(&seed).into_dyn());
        assert_eq!(gradient.read(x)?, seed.dot(&ws.t()).into_dyn());
        Ok(())
    }

    // Registers can hold the short ones, and one load takes several cells of the others.
    fn stencils_in_rows_of_narrow_cells(rt: &Runtime) -> Result<()> {
        for len in [16, 32, 33] {
            look_up_in_rows::<1>(rt, len)?;
            look_up_in_rows::<2>(rt, len)?;
        }
        Ok(())
    }

    fn fixed_address(rt: &Runtime) -> Result<()> {
        check(rt, |_, _| [[1.into(), 2.into()]])
    }

    fn batched_rows(rt: &Runtime) -> Result<()> {
        check(rt, |[i, _], k| [[i, k]])
    }

    fn sums_of_rows_and_of_columns(rt: &Runtime) -> Result<()> {
        check(rt, |[i, j], _| [[i + 1, 0.into()], [0.into(), j + 1]])
    }

    fn integer_sums_and_extremes(rt: &Runtime) -> Result<()> {
        let [sums, lows] = ["sums", "lows"].map(|name| rt.field::<i32>(name, [5]).unwrap());
        let (highs, peak) = (rt.field::<u32>("highs", [5])?, rt.field::<f32>("peak", [])?);
        let reduce = rt.kernel("reduce", |n: Expr<i32>| {
            parallel(n, |i| {
                let value = i * 1_000_003;
                sums.add(i % 5, value);
                lows.atomic_min(i % 5, value);
                highs.atomic_max(i % 5, value.cast::<u32>());
                peak.atomic_max((), select(i.eq(3), f32::NAN, value.cast::<f32>()));
            });
        })?;
        for n in [13, 100_003] {
            rt.fill(sums, 0)?;
            reduce.launch(n)?;
            let bin = |k: i32| (k..n).step_by(5).map(|i| i.wrapping_mul(1_000_003));
            let bins = || [0, 1, 2, 3, 4].map(bin);
            assert_eq!(contents(rt, sums)?, bins().map(|bin| bin.fold(0, i32::wrapping_add)));
            assert_eq!(contents(rt, lows)?, bins().map(|bin| bin.fold(0, i32::min)));
            assert_eq!(
                contents(rt, highs)?,
                bins().map(|bin| bin.map(|v| v as u32).fold(0, u32::max))
            );
            assert_eq!(rt.get(peak, ())?, bins().into_iter().flatten().fold(0, i32::max) as f32);
        }
        Ok(())
    }

    fn counters_hand_out_each_slot_once(rt: &Runtime) -> Result<()> {
        let (n, bins) = (if is_lavapipe(rt) { 3_011 } else { 30_011 }, 3);
        let (counts, lists) =
            (rt.field::<i32>("counts", [bins])?, rt.field::<f32>("lists", [bins, n])?);
        let values: Vec<_> = (0..n).map(|i| (i + 1) as f32).collect();
        let (x, loss) = (field_of(rt, "x", &values)?, rt.field::<f32>("loss", [])?);
        let sort = rt.kernel("sort", || {
            parallel(n, |i| lists.set((i % bins, counts.fetch_add(i % bins, 1)), x.at(i)));
            parallel_over(lists, |slot| loss.add((), lists.at(slot).squared() / 2.0));
        })?;
        let tape = rt.record(&[&x], || sort.launch(()))?;
        assert_eq!(contents(rt, counts)?, [1, 1, 0].map(|more| (n / 3 + more) as i32));
        assert!(tape.gradient(loss)?.read(x)?.iter().eq(&values));
        Ok(())
    }
}
