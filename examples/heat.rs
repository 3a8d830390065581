//! Finds a rod's conductivity, which differs from place to place, from how it cools.

use std::ops::ControlFlow::Continue;

use costate::{
    ndarray::Array1,
    optim::{Minimiser, Objective},
    prelude::*,
};

const CELLS: usize = 32;
const STEPS: usize = 200;

fn main() -> Result<()> {
    let rt = Runtime::new(Device::best())?;
    let (heat, flow) = (rt.field::<f32>("heat", [CELLS])?, rt.field::<f32>("flow", [CELLS + 1])?);
    let conductivity = rt.field::<f32>("conductivity", [CELLS - 1])?;
    let (seen, loss) = (rt.field::<f32>("seen", [STEPS, CELLS])?, rt.field::<f32>("loss", [])?);

    let light = rt.kernel("light", || parallel(CELLS, |i| heat.set(i, (i % 5).cast::<f32>())))?;
    let conduct = rt.kernel("conduct", || {
        parallel(CELLS - 1, |i| {
            flow.set(i + 1, conductivity.at(i) * (heat.at(i) - heat.at(i + 1)))
        });
        parallel(CELLS, |i| heat.add(i, 0.05 * (flow.at(i) - flow.at(i + 1))));
    })?;
    let observe =
        rt.kernel("observe", |t: Expr<i32>| parallel(CELLS, |i| seen.set((t, i), heat.at(i))))?;
    let compare = rt.kernel("compare", |t: Expr<i32>| {
        parallel(CELLS, |i| loss.add((), (heat.at(i) - seen.at((t, i))).squared()));
    })?;
    let cool = |each_step: &Kernel<Expr<i32>>| {
        light.launch(())?;
        (0..STEPS).try_for_each(|t| conduct.launch(()).and_then(|()| each_step.launch(t)))
    };

    let truth = Array1::from_shape_fn(CELLS - 1, |i| 1.0 + 0.5 * (0.4 * i as f32).sin());
    rt.write(conductivity, &truth)?;
    cool(&observe)?;

    rt.fill(conductivity, 1.0)?;
    let mut minimiser =
        Minimiser::lbfgs(Objective::new(&rt, &[&conductivity], loss, || cool(&compare))?);
    minimiser.bound(&conductivity, 0.1..=5.0)?;
    minimiser.run(100, |_| Ok(Continue(())))?;
    let errors = rt.read(conductivity)? - truth;
    println!(
        "the largest error is {:.1e}",
        errors.fold(0.0f32, |most, error| most.max(error.abs()))
    );
    Ok(())
}
