//! The ways to write an index and a range.

use costate::prelude::*;

use crate::support::*;

conformance! {
    fn tuples_index_and_span_up_to_eight_axes(rt: &Runtime) -> Result<()> {
        let (x, y) = (rt.field::<i32>("x", [2; 8])?, rt.field::<i32>("y", [2; 4])?);
        let count = rt.kernel("count", |n: Expr<i32>| {
            parallel((n, 1, 1, 1, 1, 1, 1, 1..2), |[a, b, c, d, e, f, g, h]| {
                x.add((a, b, c, d, e, f, g, h), a + 1);
                y.add((1, a, h, 0usize), 5);
            });
        })?;
        count.launch(2)?;
        assert_eq!((rt.get(x, (1, 0, 0, 0, 0, 0, 0, 1))?, rt.read(x)?.sum()), (2, 3));
        assert_eq!((rt.get(y, (1, 1, 1, 0))?, rt.read(y)?.sum()), (5, 10));
        assert_refused(rt.kernel("short", || y.set((0, 0, 0, 0, 0), 1)), &["4 axes", "5 indices"]);
        Ok(())
    }

    fn ranges_take_expressions_at_either_end(rt: &Runtime) -> Result<()> {
        let x = rt.field::<i32>("x", [5, 4])?;
        let mark = rt.kernel("mark", |n: Expr<i32>| {
            parallel(span(1, n), |i| x.add((0, i), 1));
            parallel(n - 1..=n, |i| x.add((1, i), 1));
            parallel(..n - 1, |i| x.add((2, i), 1));
            parallel((3..=3, span(n, 4)), |[i, j]| x.add((i, j), 1));
            repeat(..=n, |i| x.add((4, i), 1));
        })?;
        mark.launch(3)?;
        let rows = [[0, 1, 1, 0], [0, 0, 1, 1], [1, 1, 0, 0], [0, 0, 0, 1], [1, 1, 1, 1]];
        assert_eq!(contents(rt, x)?, rows.concat());

        rt.kernel("all", |n: Expr<i32>| parallel(..=n, |_| x.add((0, 0), 1)))?.launch(i32::MAX)?;
        assert_refused(rt.synchronise(), &["inclusive range", &line("..=n, |_|")]);
        // The end of the loop was never stored, and must not be taken from stray memory.
        assert_eq!(rt.get(x, (0, 0))?, 0);
        Ok(())
    }
}
