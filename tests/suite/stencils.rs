//! Stencils that are large enough for a GPU to coarsen its threads, with sizes that divide badly.

use costate::{
    ndarray::{Array2, s},
    prelude::*,
};

use crate::support::*;

/// Small whole numbers, whose sums and products `f32` holds exactly.
fn digits(shape: [usize; 2], salt: usize) -> Array2<f32> {
    Array2::from_shape_fn(shape, |(i, j)| ((i * i + 3 * j + i * j + salt) % 5) as f32 - 2.0)
}

/// So many rows, or few where nothing is coarsened and all is slow.
fn rows_for(rt: &Runtime, rows: usize) -> usize {
    if rt.device() == Device::interpreter() { 19 } else { rows }
}

conformance! {
    fn a_large_stencil_keeps_its_rim_and_has_the_transposed_adjoint(rt: &Runtime) -> Result<()> {
        let shape @ [rows, columns] = [rows_for(rt, 3305), 321];
        let [u, k, next] = ["u", "k", "next"].map(|name| rt.field::<f32>(name, shape).unwrap());
        let [values, factors, old, weights] = [0, 1, 2, 3].map(|salt| digits(shape, salt));
        rt.write(u, &values).and(rt.write(k, &factors)).and(rt.write(next, &old))?;
        let step = rt.kernel("step", || {
            parallel([1..rows - 1, 1..columns - 1], |[i, j]| {
                next.set([i, j], k.at([i, j]) * (u.at([i - 1, j]) + 2.0 * u.at([i + 1, j]) + 3.0 * u.at([i, j + 1])));
            });
        })?;
        let tape = rt.record(&[&u], || step.launch(()))?;

        let (inner, mut expected, mut slopes) = (s![1..rows - 1, 1..columns - 1], old, Array2::zeros(shape));
        expected.slice_mut(inner).fill(0.0);
        for (i, j, factor) in [(0, 1, 1.0), (2, 1, 2.0), (1, 2, 3.0)] {
            let (shifted, factors) = (s![i..i + rows - 2, j..j + columns - 2], factors.slice(inner));
            expected.slice_mut(inner).scaled_add(factor, &(&factors * &values.slice(shifted)));
            slopes.slice_mut(shifted).scaled_add(factor, &(&factors * &weights.slice(inner)));
        }
        assert!(rt.read(next)?.as_slice() == expected.as_slice());
        assert!(tape.vjp(&Seed::new(next, &weights))?.read(u)?.as_slice() == slopes.as_slice());
        Ok(())
    }

    fn a_long_line_takes_its_ends_from_branches(rt: &Runtime) -> Result<()> {
        let n = rows_for(rt, 1_050_001);
        let values = digits([n, 1], 0).into_raw_vec_and_offset().0;
        let (x, y, sum) = (field_of(rt, "x", &values)?, rt.field::<f32>("y", [n])?, rt.field::<i32>("sum", [])?);
        let differences = rt.kernel("differences", || {
            parallel(n, |i| {
                let left = if_else(i.eq(0), || x.at(n - 1), || x.at(i - 1));
                let right = if_else((i + 2).lt(n), || x.at(i + 2), || Expr::zero() + 7.0);
                y.set(i, left + 10.0 * right);
                sum.add((), right.cast::<i32>());
            });
        })?;
        differences.launch(())?;
        let right = |i: usize| values.get(i + 2).copied().unwrap_or(7.0);
        assert!(contents(rt, y)?.into_iter().eq((0..n).map(|i| values[(i + n - 1) % n] + 10.0 * right(i))));
        assert_eq!(rt.get(sum, ())?, (0..n).map(|i| right(i) as i32).sum::<i32>());

        let short = rt.kernel("short", || parallel(n, |i| y.set(i, if_else(i.gt(0), || x.at(i - 2), Expr::zero))))?;
        assert_refused(short.launch(()).and_then(|()| rt.synchronise()), &["`x`", "-1"]);
        Ok(())
    }
}
