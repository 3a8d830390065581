//! The cases that state a property, not fixed numbers. They are in `f32`.

use costate::{ndarray::arr0, prelude::*};

use crate::support::*;

conformance! {
    fn random_draws_replayed(rt: &Runtime) -> Result<()> {
        let values = [0.5f32, -1.5, 2.0];
        let (x, drawn) = (field_of(rt, "x", &values)?, rt.field::<f32>("drawn", [3])?);
        let loss = rt.field::<f32>("loss", [])?;
        let measure = sum_into(rt, loss, 3, |i| {
            let r = random::<f32>();
            drawn.set(i, r);
            r * x.at(i).squared()
        })?;
        let mut earlier = vec![0.0; 3];
        for _ in 0..2 {
            let tape = rt.record(&[&x], || measure.launch(()))?;
            let draws = contents(rt, drawn)?;
            assert_ne!(std::mem::replace(&mut earlier, draws.clone()), draws);
            let slopes = [0, 1, 2].map(|i| f64::from(2.0 * draws[i] * values[i]));
            assert_slopes(&tape, loss, x, &slopes)?;
        }
        Ok(())
    }

    fn write_out_of_bounds(rt: &Runtime) -> Result<()> {
        let (x, y) = (field_of(rt, "x", &[1.0f32, 2.0, 3.0, 4.0])?, rt.field::<f32>("y", [4])?);
        let loss = rt.field::<f32>("loss", [])?;
        let shifted = rt.kernel("shifted", |shift: Expr<i32>| {
            parallel(4, |i| y.set(i + shift, x.at(i).squared()));
        })?;
        let measure = sum_into(rt, loss, 4, |i| y.at(i))?;
        let outcome = rt.record(&[&x], || {
            shifted.launch(1)?;
            measure.launch(())
        });
        assert!(matches!(outcome, Err(Error::OutOfBounds { index: 4, .. })), "{outcome:?}");
        Ok(())
    }

    fn large_sum_in_f32(rt: &Runtime) -> Result<()> {
        let n = 1 << 24;
        let (x, w) = (rt.field::<f32>("x", [n])?, scalar_of(rt, "w", 1.0f32)?);
        let loss = rt.field::<f32>("loss", [])?;
        let measure = sum_into(rt, loss, n, |i| w.at(()) * x.at(i))?;
        rt.fill(x, 0.1)?;
        let tape = rt.record(&[&w], || measure.launch(()))?;
        let forward = tape.jvp(&Seed::new(w, &arr0(1.0)), &[&loss])?.read(loss)?;
        for found in [rt.read(loss)?, tape.gradient(loss)?.read(w)?, forward] {
            assert_close(&found, &[1677721.6], 1e-4);
        }
        Ok(())
    }

    /// Bit for bit, but on a GPU, whose atomics add a million terms in any order.
    fn repeated_runs_agree(rt: &Runtime) -> Result<()> {
        let (w, grid) = (field_of(rt, "w", &[1.0f32; 16])?, rt.field::<f32>("grid", [7])?);
        let loss = rt.field::<f32>("loss", [])?;
        let scatter = rt.kernel("scatter", || {
            parallel(1 << 20, |i| grid.add(i % 7, w.at(i % 16) * i.cast::<f32>().sin()));
        })?;
        let measure = sum_into(rt, loss, 7, |c| grid.at(c).squared())?;
        let run = || -> Result<_> {
            let tape = rt.record(&[&w], || {
                rt.fill(grid, 0.0)?;
                rt.fill(loss, 0.0)?;
                scatter.launch(())?;
                measure.launch(())
            })?;
            Ok([rt.read(loss)?, tape.gradient(loss)?.read(w)?])
        };
        let first = run()?;
        assert!(first.iter().flatten().all(|&value| value != 0.0));
        let is_gpu = ["cuda", "vulkan"].iter().any(|gpu| rt.device().to_string().starts_with(gpu));
        let expected: Vec<_> = first.iter().flatten().map(|&value| f64::from(value)).collect();
        for _ in 1..5 {
            assert_close(run()?.iter().flatten(), &expected, if is_gpu { 2e-2 } else { 0.0 });
        }
        Ok(())
    }
}
