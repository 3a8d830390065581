//! Many small steps: as launches, and as a loop inside a kernel.

use costate::prelude::*;

use super::super::{inputs::randomise, workload::Workload};

/// One pendulum, with a launch for each of n steps. The gradient is by its first angle.
pub fn launches(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    let (x, v) = (rt.field::<f32>("x", [1])?, rt.field::<f32>("v", [1])?);
    let loss = rt.field::<f32>("loss", [])?;
    rt.fill(x, 1.0)?;
    let step = rt.kernel("step", || {
        v.add(0, -1e-4 * x.at(0).sin());
        x.add(0, 1e-4 * v.at(0));
    })?;
    let measure = rt.kernel("measure", || loss.set((), x.at(0)))?;
    Workload::gradient(rt, &[x], loss, move || {
        (0..n).try_for_each(|_| step.launch(()))?;
        measure.launch(())
    })?
    .restoring(&[&x, &v])
}

/// n pendulums, each with 1,000 steps inside the kernel. The gradient is by their first angles.
pub fn ensemble(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    let (start, loss) = (rt.field::<f32>("start", [n])?, rt.field::<f32>("loss", [])?);
    randomise(rt, start, 1, 0.0..2.0)?;
    let swing = rt.kernel("swing", || {
        parallel(n, |i| {
            let (x, v) = (var(start.at(i)), var::<f32>(0.0));
            repeat(1000, |_| {
                v.add(-0.01 * x.get().sin());
                x.add(0.01 * v.get());
            });
            loss.add((), x.get().squared());
        });
    })?;
    Workload::gradient(rt, &[start], loss, move || swing.launch(()))?.restoring(&[&loss])
}
