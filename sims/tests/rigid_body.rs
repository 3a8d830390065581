//! Rigid bodies: known motions, gradients through collisions, and bad scenes.

use std::f64::consts::PI;

use approx::{assert_abs_diff_eq, assert_relative_eq};
use costate::prelude::*;
use costate_sims::rigid_body::Mechanism;
use ndarray::{ArrayD, Axis};
use proptest::prelude::*;

use crate::support::*;

const RIGID_BODY: &str = env!("CARGO_BIN_EXE_rigid_body");
const BILLIARDS: &str = include_str!("../rigid_body/scenes/billiards.toml");
const WALKER: &str = include_str!("../rigid_body/scenes/walker.toml");

/// The body named `a` is to reach the origin.
fn scene(world: &str, bodies: &str, rest: &str) -> String {
    format!(
        "world = {{ {world} }}
         bodies = [{bodies}]
         goal = {{ body = 'a', target = [0, 0] }}
         training = {{ optimiser = 'adam', rate = 0.01 }}
         {rest}"
    )
}

/// The state after each step.
fn motion(scene: &str) -> Vec<ArrayD<f64>> {
    let (rt, simulation) = build::<Mechanism>(scene, Device::cpu(), 1, 0, 1.0);
    let mut states = Vec::new();
    simulation.rollout(&mut |_| simulation.state(&rt).map(|state| states.push(state))).unwrap();
    states
}

fn end(scene: &str) -> ArrayD<f64> {
    motion(scene).pop().unwrap()
}

#[test]
fn the_gradient_through_a_glancing_collision_is_that_of_the_exact_motion() {
    let exact = |[u, v]: [f64; 2]| {
        let (x, y, square) = (1.0, 0.13, u * u + v * v);
        let along = x * u + y * v;
        let time = (along - (along * along - square * (x * x + y * y - 0.04)).sqrt()) / square;
        let normal = [(x - u * time) / 0.2, (y - v * time) / 0.2];
        let stride = 1.8 / 3.0 * (u * normal[0] + v * normal[1]) * (1.0 - time);
        (x + stride * normal[0]).powi(2) + (y + stride * normal[1]).powi(2)
    };
    let scene = scene(
        "time_step = 0.002, steps = 500, gravity = 0, friction = 0, restitution = 0.8, passes = 1",
        "{ at = [0, 0], radius = 0.1, mass = 1, velocity = [2, 0.1], aim = true },
         { name = 'a', at = [1, 0.13], radius = 0.1, mass = 2 }",
        "",
    );
    let (rt, simulation) = build::<Mechanism>(&scene, Device::cpu(), 1, 0, 1.0);
    let shots = simulation.parameters()[0].field;
    let tape = rt.record(&[&shots], || simulation.rollout(&mut |_| Ok(()))).unwrap();
    let slopes = tape.gradient(simulation.loss()).unwrap().read(shots).unwrap();
    assert_relative_eq!(rt.get(simulation.loss(), ()).unwrap(), exact([2.0, 0.1]), epsilon = 1e-8);
    for (k, [du, dv]) in [[1e-6, 0.0], [0.0, 1e-6]].into_iter().enumerate() {
        let expected = (exact([2.0 + du, 0.1 + dv]) - exact([2.0 - du, 0.1 - dv])) / 2e-6;
        assert_relative_eq!(slopes[[0, k]], expected, max_relative = 1e-5);
    }
}

/// A flail of two rods, with a motor between them, is thrown at a box.
fn flail(steps: usize, height: f64, friction: f64) -> String {
    scene(
        &format!(
            "time_step = 0.002, steps = {steps}, gravity = 0, friction = {friction}, \
             restitution = 0.5, passes = 3"
        ),
        &format!(
            "{{ name = 'grip', at = [0, 0], size = [0.4, 0.1], mass = 1, velocity = [3, 0], aim = true }},
             {{ name = 'head', at = [0.3, 0], size = [0.3, 0.1], mass = 2, velocity = [3, 0] }},
             {{ name = 'a', at = [0.65, {height}], size = [0.2, 0.5], angle = 0.3, mass = 3 }}"
        ),
        "controller = { waves = 2, frequency = 10, hidden = 3 }
         [joints]
         stiffness = 10000
         damping = 10
         hinges = [{ from = 'grip', to = 'head', at = [0.18, 0], spring = 3, brake = 0.05, swing = 1 }]",
    )
}

#[test]
fn joints_motors_and_contacts_conserve_momentum() {
    let masses = [(1.0, 0.17), (2.0, 0.1), (3.0, 0.29)];
    let momenta = |state: &ArrayD<f64>| {
        let each = state.outer_iter().zip(masses).map(|(body, (mass, diagonal_squared))| {
            let spin = diagonal_squared / 12.0 * body[5];
            mass * ndarray::arr1(&[body[3], body[4], body[0] * body[4] - body[1] * body[3] + spin])
        });
        each.reduce(|a, b| a + b).unwrap()
    };
    let last = end(&flail(200, 0.1, 0.4));
    assert!(last[[2, 3]] > 1.0 && last[[2, 5]].abs() > 0.1, "the box should be hit: {last}");
    let [x, y, angular] = momenta(&last).to_vec().try_into().unwrap();
    assert_abs_diff_eq!([x, y][..], [9.0, 0.0], epsilon = 1e-12);
    assert_abs_diff_eq!(angular, 0.0, epsilon = 1e-3);
}

#[test]
fn friction_stops_a_box_rolls_a_disc_and_a_stack_stands() {
    let last = end(&scene(
        "time_step = 0.001, steps = 1000, gravity = 10, ground = 0, friction = 0.4, \
         restitution = 0.3, passes = 8",
        "{ name = 'a', at = [0, 0.05], size = [0.4, 0.1], mass = 1, velocity = [2, 0], aim = true },
         { at = [2, 0.1], radius = 0.1, mass = 1, velocity = [3, 0] },
         { at = [-2, 0.05], size = [0.4, 0.1], mass = 1 },
         { at = [-2.02, 0.15], size = [0.3, 0.1], mass = 1 },
         { at = [-1.98, 0.25], size = [0.2, 0.1], mass = 1 }",
        "",
    ));
    // v² / 2μg; and a disc keeps two thirds of its speed.
    assert_relative_eq!(last[[0, 0]], 0.5, max_relative = 0.005);
    assert_abs_diff_eq!([last[[1, 3]], last[[1, 5]]][..], [2.0, -20.0], epsilon = 1e-6);
    assert_abs_diff_eq!([last[[4, 0]], last[[4, 1]]][..], [-1.98, 0.25], epsilon = 1e-3);
}

#[test]
fn a_hinged_rod_swings_with_the_period_of_a_pendulum() {
    let states = motion(&scene(
        "time_step = 0.001, steps = 1000, gravity = 10, friction = 0, restitution = 0, passes = 1",
        "{ name = 'a', at = [0, -0.5], size = [0.01, 1], mass = 1, velocity = [0.01, 0], spin = 0.02, aim = true },
         { name = 'nail', at = [0, 0], radius = 0.01, fixed = true }",
        "joints = { stiffness = 1e5, damping = 50, hinges = [{ from = 'nail', to = 'a', at = [0, 0] }] }",
    ));
    let back = states.iter().position(|state| state[[0, 2]] < 0.0).unwrap();
    assert_relative_eq!(0.001 * back as f64, PI * (2.0f64 / 30.0).sqrt(), max_relative = 0.002);
}

#[test]
fn billiards_brings_the_ball_to_its_target() {
    let desk = Desk::new(RIGID_BODY, "");
    desk.run("--device cpu --out run --export");
    let trajectory = desk.read_npy("run/trajectory.npy");
    let last = trajectory.index_axis(Axis(0), trajectory.shape()[0] - 1);
    assert!(desk.losses("run")[0].sqrt() > 0.2);
    assert!((last[[2, 0]] - 1.75).hypot(last[[2, 1]] - 0.45) < 0.01, "{last}");
}

#[test]
fn the_walker_trains_on_every_back_end() {
    trains_on_every_back_end(RIGID_BODY, &edit(WALKER, &[("steps = 2000", "steps = 60")]));
}

proptest! {
    #![proptest_config(config(3))]

    #[test]
    fn gradients_agree(steps in 40..80usize, height in -0.1..0.15, friction in 0.0..0.8, seed: u64) {
        check_gradients::<Mechanism>(&flail(steps, height, friction), 1, seed, 1.0);
    }
}

#[test]
fn bad_scenes_are_refused_at_their_line() {
    refused::<Mechanism>(
        BILLIARDS,
        &[
            ("mass = 1, velocity", "velocity", "either a `mass` or `fixed = true`"),
            ("mass = 1, velocity", "fixed = true, velocity", "a fixed body has no `velocity`"),
            ("radius = 0.05, mass = 1 }", "mass = 1 }", "needs a `size` or a `radius`"),
            ("size = [2.08, 0.04]", "size = [2.08, 0.04], radius = 1", "at most half of each side"),
            ("name = \"second\"", "name = \"cue\"", "two bodies are named \"cue\""),
            ("[0.3, 0.35]", "[0.65, 0.45]", "\"cue\" starts inside \"second\""),
            ("[0.7, 0.45]", "[0.7, 0.02]", "\"second\" starts inside \"body 4\""),
            ("body = \"ball\"", "body = \"bal\"", "no body is named \"bal\""),
            ("body = \"ball\"", "body = \"body 4\"", "a fixed body cannot reach"),
            ("restitution = 0.95", "restitution = 95", "at most 1"),
            (
                "bodies = [",
                &format!("bodies = [{}", "{ at = [0, 0] },".repeat(200)),
                "more than 200",
            ),
        ],
    );
    refused::<Mechanism>(
        WALKER,
        &[
            ("to = \"thigh 1\"", "to = \"trunk\"", "two different bodies"),
            ("to = \"thigh 1\"", "to = \"tail\"", "no body is named \"tail\""),
            ("spring = 5, ", "", "acts through the `spring`"),
            ("[-0.25, 0.07]", "[-0.25, 0.02]", "\"shin 1\" starts inside \"the ground\""),
        ],
    );
    let idle = parse::<Mechanism>(&edit(BILLIARDS, &[(", aim = true", "")]));
    assert!(idle.unwrap_err().to_string().contains("nothing can be trained"));
    let desk = Desk::new(RIGID_BODY, &edit(WALKER, &[("time_step = 0.001", "time_step = 0.01")]));
    desk.refuses("scene.toml --device cpu", "try time_step =");
}
