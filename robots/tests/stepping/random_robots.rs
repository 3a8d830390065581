//! For random robots on every back end: reverse mode = forward mode = finite differences, by the state, the
//! controls, the applied forces and the parameters; and `f32` agrees with `f64`.

use costate::{
    optim::{self, check_gradient},
    prelude::*,
};
use costate_robots::{Model, Parameter::*, Settings, Worlds};
use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};

use super::{loss_of, on_floor};

const STEPS: usize = 3;

/// A chain that lies in the floor, and whose joints are about to leave their ranges.
fn chain() -> impl Strategy<Value = Model> {
    let joint =
        select(&["type='hinge' range='0.5 20'", "type='ball' range='0 0.01'", "type='slide'"]);
    let shape = select(&["type='capsule' size='0.05 0.06' euler='20 89 0'", "size='0.05'"]);
    let links = prop::collection::vec((joint, shape, -1.0..1.0), 1..3);
    let integrator = select(&["Euler", "implicitfast", "RK4"]);
    let (cone, condim) = (select(&["pyramidal", "elliptic"]), select(&[1, 3, 4, 6]));
    (links, integrator, cone, condim).prop_map(|(links, integrator, cone, condim)| {
        let nest = |inner: String, (k, (joint, shape, tilt)): (usize, &(&str, &str, f64))| {
            let joint = format!("<joint name='j{k}' {joint} axis='{tilt} 1 0.3' pos='-0.1 0 0'/>");
            format!("<body pos='0.25 0.02 0'>{joint}<geom {shape}/>{inner}</body>")
        };
        let links = links.iter().enumerate().fold(String::new(), nest);
        let rest = format!(
            "<option integrator='{integrator}' cone='{cone}' impratio='2' density='50' viscosity='0.1'/>
             <default><geom condim='{condim}' friction='0.7 0.02 0.01' solimp='0.8 0.95 0.01'/>
               <joint damping='0.1' stiffness='2' armature='0.01' frictionloss='0.05'/></default>
             <actuator><position joint='j0' kp='3' kv='0.1' timeconst='0.01'/></actuator>"
        );
        on_floor(&format!("<body pos='0 0 0.047'><freejoint/><geom size='0.05'/>{links}</body>"), &rest)
    })
}

fn moving<T: Real>(rt: &Runtime, model: &Model, settings: &Settings) -> Result<Worlds<T>> {
    let worlds = Worlds::<T>::with(rt, model, 3, settings)?;
    let stir = |field: Field<T>| {
        let wave = |cell: Cell| (cell[0] * 7 + cell[1] * 3 + 1).cast::<T>().sin();
        parallel_over(field, |cell| field.set(cell, 0.2 * wave(cell)));
    };
    rt.kernel("stir", || [worlds.qvel, worlds.ctrl].into_iter().for_each(stir))?.launch(())?;
    worlds.step()?;
    Ok(worlds)
}

fn check_against_differences(rt: &Runtime, model: &Model) -> Result<()> {
    let varying = vec![BodyMass, BodyInertia, DofDamping, GeomSize, GeomFriction, ActuatorGain];
    let worlds =
        moving::<f64>(rt, model, &Settings { varying: varying.clone(), ..Settings::default() })?;
    let (loss, measure) = loss_of(rt, &worlds)?;
    let mut fields = vec![worlds.qpos, worlds.qvel, worlds.act, worlds.ctrl, worlds.qfrc_applied];
    fields.extend(varying.into_iter().map(|parameter| worlds.parameter(parameter).unwrap()));
    let parameters: [&dyn optim::Parameter<f64>; 2] = [&fields, &worlds.xfrc_applied];
    let rollout = || worlds.advance(STEPS).and_then(|()| measure.launch(()));
    let check = check_gradient(rt, &parameters, loss, rollout)?;
    assert!(check.error() < 1e-5, "{check}");
    Ok(())
}

fn gradient_by_qvel<T: Real>(rt: &Runtime, model: &Model) -> Result<costate::ndarray::ArrayD<f64>> {
    let worlds = moving::<T>(rt, model, &Settings::default())?;
    let (loss, measure) = loss_of(rt, &worlds)?;
    let tape =
        rt.record(&[&worlds.qvel], || worlds.advance(STEPS).and_then(|()| measure.launch(())))?;
    Ok(tape.gradient(loss)?.read(worlds.qvel)?.mapv(T::as_f64))
}

fn check_against_f64(rt: &Runtime, model: &Model) -> Result<()> {
    let exact = gradient_by_qvel::<f64>(&Runtime::new(Device::interpreter())?, model)?;
    let gap = (gradient_by_qvel::<f32>(rt, model)? - &exact).abs().sum() / exact.abs().sum();
    assert!(gap < 2e-3, "{gap}");
    Ok(())
}

/// `COSTATE_ROBOTS` sets the number of robots.
fn for_chains(device: Device, cases: u32, check: fn(&Runtime, &Model) -> Result<()>) {
    let cases = std::env::var("COSTATE_ROBOTS").map_or(cases, |text| text.parse().unwrap());
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(1), None);
    let config =
        Config { cases, rng_seed, failure_persistence, max_shrink_iters: 0, ..Config::default() };
    let test = |model| Ok(check(&Runtime::new(device)?, &model)?);
    TestRunner::new(config).run(&chain(), test).unwrap();
}

macro_rules! on_devices {
    ($($(#[$attribute:meta])* $name:ident: $device:expr, $cases:expr;)*) => {$(
        $(#[$attribute])*
        #[test]
        fn $name() {
            for_chains($device, $cases, check_against_differences);
            for_chains($device, $cases, check_against_f64);
        }
    )*};
}

on_devices! {
    interpreter: Device::interpreter(), 4;
    #[cfg(feature = "cpu")]
    cpu: Device::cpu(), 1;
    #[cfg(feature = "vulkan")]
    vulkan: Device::vulkan(0), 1;
    #[cfg(feature = "cuda")]
    #[ignore = "needs an NVIDIA GPU: make test-cuda"]
    cuda: Device::cuda(0), 4;
}
