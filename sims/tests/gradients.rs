//! For random robots: reverse mode = forward mode = finite differences, and CPU = interpreter.

use approx::assert_relative_eq;
use costate::optim::{Parameter, check_gradient};
use costate::prelude::*;
use costate_sims::common::Scene;
use costate_sims::{mass_spring, mpm};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::build;

fn config(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    }
}

/// The loss, followed by its gradient.
fn evaluate<S: Scene>(
    scene: &str,
    device: Device,
    copies: usize,
    seed: u64,
    gain: f64,
) -> Vec<f64> {
    let (rt, simulation) = build::<S>(scene, device, copies, seed, gain);
    let fields: Vec<_> = simulation.parameters().iter().map(|parameter| parameter.field).collect();
    let listed: Vec<_> = fields.iter().map(|field| field as &dyn AnyField).collect();
    let tape = rt.record(&listed, || simulation.rollout(&mut |_| Ok(()))).unwrap();
    let gradient = tape.gradient(simulation.loss()).unwrap();
    let slopes = fields.iter().flat_map(|&field| gradient.read(field).unwrap());
    [rt.get(simulation.loss(), ()).unwrap()].into_iter().chain(slopes).collect()
}

fn check<S: Scene>(scene: &str, copies: usize, seed: u64, gain: f64) {
    let (rt, simulation) = build::<S>(scene, Device::cpu(), copies, seed, gain);
    let fields: Vec<_> = simulation.parameters().iter().map(|parameter| parameter.field).collect();
    let listed: Vec<_> = fields.iter().map(|field| field as &dyn Parameter<f64>).collect();
    let slopes =
        check_gradient(&rt, &listed, simulation.loss(), || simulation.rollout(&mut |_| Ok(())))
            .unwrap();
    assert!(slopes.reverse.iter().any(|slope| slope.abs() > 1e-7), "nothing moved:\n{slopes}");
    assert_relative_eq!(slopes.reverse[..], slopes.forward[..], max_relative = 1e-8);
    assert!(slopes.error() < 1e-5, "{slopes}");

    let [cpu, interpreter] = [Device::cpu(), Device::interpreter()]
        .map(|device| evaluate::<S>(scene, device, copies, seed, gain));
    let largest = cpu[1..].iter().fold(0.0, |largest, slope| slope.abs().max(largest));
    assert_relative_eq!(cpu[..], interpreter[..], epsilon = 1e-9 * largest, max_relative = 1e-9);
}

/// A row of squares that falls from `height`, so that its masses land within a step.
fn spring_robot(squares: usize, hidden: usize, steps: usize, height: f64) -> String {
    let squares: String =
        (0..squares).map(|i| format!("{{ corner = [{i}, 0], muscles = true }},")).collect();
    format!(
        "world = {{ time_step = 0.004, steps = {steps}, gravity = 4.8, damping = 15, ground = 0 }}
         controller = {{ waves = 3, frequency = 10, hidden = {hidden}, goal = [0.9, 0.2] }}
         training = {{ optimiser = 'adam', rate = 0.01 }}
         [robot]
         origin = [0.1, {height}]
         pitch = 0.05
         stiffness = 20000
         actuation = 0.15
         leader = [0, 1]
         squares = [{squares}]"
    )
}

/// Two muscles side by side in the floor's top layer, which stops them as they push and fall.
fn soft_robot(dimensions: usize, model: &str, width: f64, steps: usize) -> String {
    let point = |coordinates: [f64; 3]| format!("{:?}", &coordinates[..dimensions]);
    let (size, origin) = (point([width, 0.13, 0.1]), point([0.31, 0.21, 0.4]));
    let [left, right, direction] = [[0.0; 3], [width, 0.0, 0.0], [0.5, 1.0, 0.25]].map(point);
    format!(
        "world = {{ dimensions = {dimensions}, grid = 11, time_step = 0.008, steps = {steps}, gravity = 10 }}
         material = {{ model = '{model}', mu = 10, lambda = 10 }}
         muscles = {{ strength = 4, direction = {direction}, waves = 3, frequency = 20 }}
         training = {{ optimiser = 'adam', rate = 0.01 }}
         [robot]
         origin = {origin}
         particles_per_cell = 2
         boxes = [
             {{ corner = {left}, size = {size}, muscle = true }},
             {{ corner = {right}, size = {size}, muscle = true }},
         ]"
    )
}

proptest! {
    #![proptest_config(config(4))]

    #[test]
    fn mass_spring_gradients_agree(
        squares in 1..6usize, hidden in 1..20usize, steps in 20..50usize, height in 0.001..0.005,
        copies in 1..4usize, seed: u64,
    ) {
        check::<mass_spring::Robot>(&spring_robot(squares, hidden, steps, height), copies, seed, 1.0);
    }

    #[test]
    fn mpm_gradients_agree_in_two_dimensions(
        model in prop::sample::select(&["corotated", "neo-hookean"]), width in 0.1..0.25, steps in 10..25usize, seed: u64,
    ) {
        check::<mpm::AnyRobot>(&soft_robot(2, model, width, steps), 1, seed, 40.0);
    }
}

proptest! {
    #![proptest_config(config(2))]

    #[test]
    fn mpm_gradients_agree_in_three_dimensions(width in 0.1..0.2, steps in 8..14usize, seed: u64) {
        check::<mpm::AnyRobot>(&soft_robot(3, "neo-hookean", width, steps), 1, seed, 40.0);
    }
}
