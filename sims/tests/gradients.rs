//! For random robots: reverse mode = forward mode = finite differences, and CPU = interpreter.

use costate_sims::{mass_spring, mpm};
use proptest::prelude::*;

use crate::support::*;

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
         [bodies]
         origin = {origin}
         particles_per_cell = 2
         parts = [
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
        check_gradients::<mass_spring::Robot>(&spring_robot(squares, hidden, steps, height), copies, seed, 1.0);
    }

    #[test]
    fn mpm_gradients_agree_in_two_dimensions(
        model in prop::sample::select(&["corotated", "neo-hookean"]), width in 0.1..0.25, steps in 10..25usize, seed: u64,
    ) {
        check_gradients::<mpm::AnySetup>(&soft_robot(2, model, width, steps), 1, seed, 40.0);
    }
}

proptest! {
    #![proptest_config(config(2))]

    #[test]
    fn mpm_gradients_agree_in_three_dimensions(width in 0.1..0.2, steps in 8..14usize, seed: u64) {
        check_gradients::<mpm::AnySetup>(&soft_robot(3, "neo-hookean", width, steps), 1, seed, 40.0);
    }
}
