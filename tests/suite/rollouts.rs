//! Whole rollouts, checked against finite differences.

use costate::{optim::check_gradient, prelude::*};

conformance! {
    fn bouncing_balls(rt: &Runtime) -> Result<()> {
        let n = 21;
        let [x, v, v0] = ["x", "v", "v0"].map(|name| rt.field::<Vector<f64, 2>>(name, [n]).unwrap());
        let loss = rt.field::<f64>("loss", [])?;
        let gravity = vector([0.0, -9.8]);
        let throw = rt.kernel("throw", || {
            parallel(n, |i| v0.set(i, [i.cast::<f64>().sin(), 1.0 + i.cast::<f64>().cos()]));
        })?;
        let advance = rt.kernel("advance", |dt: Expr<f64>| {
            parallel(n, |i| {
                v.add(i, dt * gravity);
                when(x.at(i).y().lt(0.0), || v.set(i, v.at(i) * -0.8));
                x.add(i, dt * v.at(i));
            });
        })?;
        let measure = rt.kernel("measure", || {
            loss.set((), 0.0);
            parallel_over(x, |i| {
                let height = var(x.at(i).y());
                repeat(i[0] + 20, |k| {
                    when(k.eq(35), break_loop);
                    height.set((height.get() + x.at(i).x()).sin());
                });
                loss.add((), x.at(i).norm() * height.get());
            });
        })?;
        throw.launch(())?;
        let check = check_gradient(rt, &[&v0], loss, || {
            rt.fill(x, [0.0, 0.1])?;
            rt.copy(v0, v)?;
            (0..30).try_for_each(|_| advance.launch(0.01))?;
            measure.launch(())
        })?;
        assert!(check.error() < 1e-7, "{check}");
        Ok(())
    }
}

conformance! {
    /// The sweep leaves the field as a patch of its old versions, which must not see the new write.
    fn a_row_written_after_a_gradient_changes_no_later_one(rt: &Runtime) -> Result<()> {
        let (steps, n) = (6, 40);
        let (x, loss) = (rt.field::<f64>("x", [steps + 1, n])?, rt.field::<f64>("loss", [])?);
        let advance = rt.kernel("advance", |t: Expr<i32>| {
            parallel(n, |i| {
                x.set((t + 1, i), x.at((t, i)).squared());
                loss.add((), x.at((t, i)));
            });
        })?;
        rt.fill(x, 1.0)?;
        let tape = rt.record(&[&x], || (0..3).try_for_each(|t| advance.launch(t)))?;
        for _ in 0..2 {
            assert_eq!(tape.gradient(loss)?.read(x)?[[0, 0]], 1.0 + 2.0 + 4.0);
            rt.set(x, (0, 0), 5.0)?;
        }
        Ok(())
    }
}
