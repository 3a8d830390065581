//! Models with many bodies.

use costate::{ndarray::ArrayD, prelude::*};
use costate_robots::Settings;

use super::{batch, loss_of, on_floor};

/// The velocities, a gradient and a Hessian product of four stacks of two balls. `mask` says which may touch.
fn stacks(mask: impl Fn(usize) -> usize) -> Result<[ArrayD<f64>; 3]> {
    let ball = |k: usize| {
        let (x, z, mask) = ((k / 2) as f64 + 0.02 * k as f64, [0.099, 0.297][k % 2], mask(k / 2));
        let geom = format!("<geom size='0.1' contype='{mask}' conaffinity='{}'/>", mask | 1);
        format!("<body pos='{x} 0 {z}'><freejoint/>{geom}</body>")
    };
    let model = on_floor(&String::from_iter((0..8).map(ball)), "");
    let settings = Settings { second_derivatives: true, ..Settings::default() };
    let (rt, worlds) = batch::<f64>(&model, 1, settings)?;
    let (loss, measure) = loss_of(&rt, &worlds)?;
    let direction = ArrayD::from_shape_fn(vec![1, 48], |at| 0.05 * (at[1] as f64).sin());
    rt.write(worlds.qvel, &direction)?;
    let tape =
        rt.record(&[&worlds.qvel], || worlds.advance(2).and_then(|()| measure.launch(())))?;
    let (end, gradient) = (rt.read(worlds.qvel)?, tape.gradient(loss)?.read(worlds.qvel)?);
    Ok([end, gradient, tape.hvp(loss, &Seed::new(worlds.qvel, &direction))?.read(worlds.qvel)?])
}

#[test]
fn packed_factors_give_what_unrolled_ones_do() -> Result<()> {
    for (packed, unrolled) in stacks(|_| 2)?.iter().zip(stacks(|stack| 2 << stack)?) {
        let gap = (packed - &unrolled).abs().sum() / unrolled.abs().sum();
        assert!(gap < 1e-10, "{gap}");
    }
    Ok(())
}

#[test]
fn a_gram_beside_a_tonne_converges_in_single_precision() -> Result<()> {
    let bodies = "<body pos='5 0 0.5'><freejoint/><geom size='0.5' mass='1000'/></body>
        <body pos='0 0 0.012' euler='10 20 0'><freejoint/><geom type='box' size='0.01 0.005 0.01' mass='0.001'/></body>";
    let model = on_floor(bodies, "<option cone='elliptic'/>");
    let (rt, rough) = batch::<f32>(&model, 1, Settings::default())?;
    let (exact_rt, exact) = batch::<f64>(&model, 1, Settings::default())?;
    exact_rt.set(exact.qvel, (0, 6), 0.3)?;
    for step in 0..60 {
        for (to, from) in [(rough.qpos, exact.qpos), (rough.qvel, exact.qvel)] {
            rt.write(to, &exact_rt.read(from)?.mapv(|x| x as f32))?;
        }
        rough.step().and(exact.step())?;
        let errors = rt.read(rough.qvel)?.mapv(f64::from) - exact_rt.read(exact.qvel)?;
        assert!(errors.iter().all(|error| error.abs() < 5e-5), "step {step}: {errors}");
    }
    Ok(())
}
