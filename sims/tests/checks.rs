//! What every simulation is tested for, each in one call.

use approx::assert_relative_eq;
use costate::optim::{Parameter, check_gradient};
use costate::prelude::*;
use costate_sims::common::Scene;
use proptest::test_runner::{Config, RngSeed};

use crate::support::{Desk, build, edit, parse};

/// The settings of a property test that tries the same `cases` on every run.
pub fn config(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    }
}

/// The loss, followed by its gradient.
pub fn evaluate<S: Scene>(
    scene: &str,
    device: Device,
    copies: usize,
    seed: u64,
    gain: f64,
) -> Vec<f64> {
    let (rt, simulation) = build::<S>(scene, device, copies, seed, gain);
    let fields: Vec<_> = simulation.parameters().iter().map(|parameter| parameter.field).collect();
    let listed: Vec<_> = fields.iter().map(|field| field as &dyn AnyField).collect();
    let tape = rt.record(&listed, || simulation.run_batch(0, &mut |_| Ok(()))).unwrap();
    let gradient = tape.gradient(simulation.loss()).unwrap();
    let slopes = fields.iter().flat_map(|&field| gradient.read(field).unwrap());
    [rt.get(simulation.loss(), ()).unwrap()].into_iter().chain(slopes).collect()
}

/// In `f64`: reverse mode = forward mode = finite differences, and CPU = interpreter. The parameters
/// are their starting values times `gain`.
pub fn check_gradients<S: Scene>(scene: &str, copies: usize, seed: u64, gain: f64) {
    let (rt, simulation) = build::<S>(scene, Device::cpu(), copies, seed, gain);
    let fields: Vec<_> = simulation.parameters().iter().map(|parameter| parameter.field).collect();
    let listed: Vec<_> = fields.iter().map(|field| field as &dyn Parameter<f64>).collect();
    let slopes = check_gradient(&rt, &listed, simulation.loss(), || {
        simulation.run_batch(0, &mut |_| Ok(()))
    })
    .unwrap();
    assert!(slopes.reverse.iter().any(|slope| slope.abs() > 1e-7), "nothing moved:\n{slopes}");
    assert_relative_eq!(slopes.reverse[..], slopes.forward[..], max_relative = 1e-8);
    assert!(slopes.error() < 1e-5, "{slopes}");

    let [cpu, interpreter] = [Device::cpu(), Device::interpreter()]
        .map(|device| evaluate::<S>(scene, device, copies, seed, gain));
    let largest = cpu[1..].iter().fold(0.0, |largest, slope| slope.abs().max(largest));
    assert_relative_eq!(cpu[..], interpreter[..], epsilon = 1e-9 * largest, max_relative = 1e-9);
}

/// Each case is some text, its replacement, and the complaint, which must point at that line.
#[track_caller]
pub fn refused<S: Scene>(scene: &str, cases: &[(&str, &str, &str)]) {
    for &(from, to, complaint) in cases {
        let line = scene[..scene.find(from).unwrap()].matches('\n').count() + 1;
        let message = parse::<S>(&edit(scene, &[(from, to)])).err().expect(to).to_string();
        assert!(message.starts_with(&format!("scene.toml:{line}:")), "line {line}: {message}");
        assert!(message.contains(complaint), "`{complaint}` is not in: {message}");
    }
}

/// A small scene trains for two iterations on each back end of this machine, to the CPU's losses.
pub fn trains_on_every_back_end(binary: &'static str, scene: &str) {
    let desk = Desk::new(binary, scene);
    let losses = |device: Device| {
        desk.run(&format!("scene.toml --iterations 2 --device {device} --out run --overwrite"));
        desk.losses("run")
    };
    let expected = losses(Device::cpu());
    assert!(expected.len() == 2 && expected[0] != expected[1], "{expected:?}");
    for device in Device::list().iter().map(|info| info.device).filter(|&d| d != Device::cpu()) {
        let found = losses(device);
        assert_relative_eq!(found[..], expected[..], epsilon = 1e-2 * expected[0].abs());
    }
}
