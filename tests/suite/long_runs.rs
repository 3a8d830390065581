//! What a GPU does differently at scale: sequences, replayed graphs, and sums that lanes and blocks
//! share. The terms are small integers, so every order gives the same bits.

use costate::prelude::*;

use crate::support::{contents, field_of};

/// Rotates a ring, and adds a number that differs from launch to launch and from round to round.
fn rotate(rt: &Runtime, n: usize, launches: usize) -> Result<()> {
    let start: Vec<_> = (0..n as i32).collect();
    let rings = [field_of(rt, "even", &start)?, rt.field("odd", [n])?];
    let turn = rt.kernel("turn", |from: Field<i32>, to: Field<i32>, gain: Expr<i32>| {
        parallel(n, |i| to.set(i, from.at((i + n / 2 + 1) % n) + gain));
    })?;
    let mut expected = start;
    for round in 0..3 {
        for k in 0..launches {
            let gain = (round * 1000 + k) as i32;
            turn.launch((rings[k % 2], rings[(k + 1) % 2], gain))?;
            expected.rotate_left(n / 2 + 1);
            expected.iter_mut().for_each(|value| *value += gain);
        }
        assert!(contents(rt, rings[0])? == expected, "round {round}");
    }
    Ok(())
}

conformance! {
    fn a_run_that_fits_one_block(rt: &Runtime) -> Result<()> {
        rotate(rt, 300, 200)
    }

    fn a_run_that_is_longer_each_time(rt: &Runtime) -> Result<()> {
        let x = rt.field::<i32>("x", [10])?;
        let count = rt.kernel("count", || parallel(10, |i| x.add(i, i)))?;
        for launches in [130, 140, 150, 160] {
            (0..launches).try_for_each(|_| count.launch(())).and_then(|()| rt.synchronise())?;
        }
        assert_eq!(rt.get(x, 9)?, 9 * 580);
        Ok(())
    }

    fn a_repeated_run_with_new_scalars(rt: &Runtime) -> Result<()> {
        rotate(rt, 1500, 12)
    }

    fn the_first_failure_of_a_long_run_is_reported(rt: &Runtime) -> Result<()> {
        let x = rt.field::<i32>("x", [600])?;
        let shift = rt.kernel("shift", |by: Expr<i32>| parallel(400, |i| x.add(i + by, 1)))?;
        (0..200).try_for_each(|k| shift.launch(if k < 150 { k } else { 1000 + k }))?;
        let outcome = rt.synchronise();
        assert!(matches!(outcome, Err(Error::OutOfBounds { index: 1150.., .. })), "{outcome:?}");
        assert!(matches!(outcome, Err(Error::OutOfBounds { index: ..1550, .. })), "{outcome:?}");
        assert_eq!((rt.get(x, 0)?, rt.get(x, 300)?), (1, 150));
        Ok(())
    }

    fn many_terms_meet_in_few_cells(rt: &Runtime) -> Result<()> {
        let (bins, total) = (rt.field::<f32>("bins", [5])?, rt.field::<i64>("total", [])?);
        rt.kernel("count", || {
            parallel(30_000, |i| {
                bins.add(i / 3 % 5, 1.0);
                when((i % 4).eq(1), || total.add((), i.cast::<i64>()));
            });
        })?.launch(())?;
        assert_eq!(contents(rt, bins)?, [6000.0; 5]);
        assert_eq!(rt.get(total, ())?, (1..30_000).step_by(4).sum::<i64>());
        Ok(())
    }

    fn overlapping_stencils_lose_no_term(rt: &Runtime) -> Result<()> {
        let cells: Vec<i32> = (0..1000).map(|i| (i * 2 / 5 + i / 70 * 13) % 90).collect();
        let (cell, grid) = (field_of(rt, "cell", &cells)?, rt.field::<Vec3>("grid", [92])?);
        rt.kernel("spread", || {
            parallel(cells.len(), |i| {
                let term = |k: usize| vector([1.0.into(), k.into(), i.cast::<f32>()]);
                when((i % 11).ne(3), || (0..3).for_each(|k| grid.add(cell.at(i) + k, term(k))));
            });
        })?.launch(())?;
        let mut expected = vec![0.0; 3 * 92];
        for (i, &cell) in cells.iter().enumerate().filter(|(i, _)| i % 11 != 3) {
            for (k, axis) in (0..9).map(|number| (number / 3, number % 3)) {
                expected[3 * (cell as usize + k) + axis] += [1, k, i][axis] as f32;
            }
        }
        assert_eq!(contents(rt, grid)?, expected);
        Ok(())
    }

    fn long_rows_keep_to_their_range(rt: &Runtime) -> Result<()> {
        let x = rt.field::<i32>("x", [3, 300])?;
        rt.kernel("mark", || parallel([0..3, 37..290], |[i, j]| x.add((i, j), 1)))?.launch(())?;
        let expected = (0..900).map(|k| i32::from((37..290).contains(&(k % 300))));
        assert_eq!(contents(rt, x)?, Vec::from_iter(expected));
        Ok(())
    }
}
