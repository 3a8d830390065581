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
