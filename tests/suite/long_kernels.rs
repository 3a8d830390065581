//! Kernels so long that the back ends cut them into several functions, and share their accesses and their
//! elementary functions. benches/compile_time.rs times such kernels.

use costate::prelude::*;

use crate::support::*;

/// It ends in the middle of a vector.
const ROWS: usize = 21;
const COLUMNS: usize = 450;

/// A Vulkan shader is not cut up, and lavapipe is slow to compile a long one.
fn columns_for(rt: &Runtime) -> usize {
    if is_lavapipe(rt) { COLUMNS / 6 } else { COLUMNS }
}

conformance! {
    fn a_long_loop_body_has_its_values_and_slopes(rt: &Runtime) -> Result<()> {
        let len = columns_for(rt);
        let (own, shared) = (rt.field::<f32>("own", [ROWS, len])?, rt.field::<f32>("shared", [len])?);
        let (owns, shareds) = (scramble(rt, own, 1)?, scramble(rt, shared, 2)?);
        let loss = rt.field::<f32>("loss", [])?;
        let sum = rt.kernel("sum", |passes: Expr<i32>| {
            parallel(ROWS, |row| {
                when((row % 3).ne(0), || {
                    repeat(passes, |_| {
                        let terms = (0..len).map(|k| own.at((row, k)) * shared.at(k));
                        loss.add((), terms.fold(Expr::zero(), |sum, term| sum + term));
                    });
                });
            });
        })?;
        let gradient = rt.record(&[&own, &shared], || sum.launch(2))?.gradient(loss)?;

        let passes = |row: usize| if row.is_multiple_of(3) { 0.0 } else { 2.0 };
        let by_own = (0..ROWS * len).map(|n| passes(n / len) * f64::from(shareds[n % len]));
        let by_shared = |k| (0..ROWS).map(|row| passes(row) * f64::from(owns[[row, k]])).sum();
        let by_shared: Vec<f64> = (0..len).map(by_shared).collect();
        let total = by_shared.iter().zip(&shareds).map(|(slope, &x)| slope * f64::from(x)).sum();
        assert_close(&rt.read(loss)?, &[total], 1e-4);
        assert_close(&gradient.read(own)?, &Vec::from_iter(by_own), 1e-5);
        assert_close(&gradient.read(shared)?, &by_shared, 1e-5);
        Ok(())
    }

    fn a_check_fails_late_in_a_long_kernel(rt: &Runtime) -> Result<()> {
        let len = columns_for(rt);
        let (next, ends) = (rt.field::<i32>("next", [len, 7])?, rt.field::<i32>("ends", [ROWS])?);
        let walk = rt.kernel("walk", || {
            parallel(ROWS, |row| ends.set(row, (0..len).fold(row % 7, |at, k| next.at((k, at)))));
        })?;
        rt.fill(next, 3)?;
        rt.set(next, [len as i32 - 1, 3], 5)?;
        walk.launch(())?;
        assert_eq!(contents(rt, ends)?, [5; ROWS]);
        rt.set(next, [len as i32 - 9, 3], 77)?;
        walk.launch(())?;
        assert_refused(rt.synchronise(), &["next", "77"]);
        Ok(())
    }

    fn many_sines_are_right_at_any_angle(rt: &Runtime) -> Result<()> {
        const WAVES: usize = 80;
        let angles = [0.0, -0.7, 3.0, 1e4, -3e20];
        let (x, loss) = (field_of(rt, "x", &angles)?, rt.field::<f32>("loss", [])?);
        // Scaling by a power of two is exact.
        let scales = || (0..WAVES as i32).map(|k| 0.5f64.powi(k));
        let waves = |i| scales().fold(Expr::zero(), |sum, scale| sum + (x.at(i) * scale).sin());
        let sum = sum_into(rt, loss, angles.len(), waves)?;
        let tape = rt.record(&[&x], || sum.launch(()))?;
        let angles = angles.map(f64::from);
        let total = angles.iter().flat_map(|x| scales().map(move |scale| (x * scale).sin())).sum();
        assert_close(&rt.read(loss)?, &[total], 1e-5);
        let slopes = angles.map(|x| scales().map(|scale| scale * (x * scale).cos()).sum());
        assert_close(&tape.gradient(loss)?.read(x)?, &slopes, 1e-5);
        Ok(())
    }

    fn a_rust_loop_may_hold_any_number_of_jumps(rt: &Runtime) -> Result<()> {
        let len = columns_for(rt) as i32;
        let (x, y) = (scalar_of(rt, "x", 0.5f32)?, rt.field::<f32>("y", [ROWS, 2])?);
        let jump = rt.kernel("jump", || {
            parallel(ROWS, |row| {
                repeat(2, |pass| {
                    let (mut sum, mut last) = (Expr::<f32>::zero(), None);
                    for k in 0..len {
                        // A value and a variable from before the last jump are used after it.
                        sum += last.map_or(Expr::zero(), Var::<f32>::get);
                        last = Some(var(x.at(())));
                        let jump = if k % 2 == 0 { break_loop } else { continue_loop };
                        when((row * 3).eq(k), || {
                            y.set((row, pass), sum);
                            jump();
                        });
                    }
                });
            });
        })?;
        let tape = rt.record(&[&x], || jump.launch(()))?;
        let terms = |n: usize| if n % 4 == 1 { 0.0 } else { 3.0 * (n / 2) as f64 };
        let slopes = Vec::from_iter((0..2 * ROWS).map(terms));
        assert_close(&rt.read(y)?, &Vec::from_iter(slopes.iter().map(|slope| 0.5 * slope)), 0.0);
        let ones = Seed::new(y, &rt.read(y)?.mapv(|_| 1.0));
        assert_close(&tape.vjp(&ones)?.read(x)?, &[slopes.iter().sum()], 0.0);
        Ok(())
    }
}
