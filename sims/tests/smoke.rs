//! The `smoke` simulation: its gradient, its physics, its steering and its scene files.

use costate::prelude::*;
use costate_sims::smoke::Chamber;
use ndarray::{Array2, Axis, Ix3, s};
use proptest::prelude::*;

use crate::support::*;

const SMOKE: &str = env!("CARGO_BIN_EXE_smoke");
const LAMBDA: &str = include_str!("../smoke/scenes/lambda.toml");

const SMALL: &str = "
    world = { cells = [10, 8], time_step = 0.1, steps = 4, buoyancy = 1.5, tolerance = 1e-12 }
    smoke = { start = { centre = [0.55, 0.4], radius = 0.3 }, target = 'bundled:lambda.png' }
    wind = { knots = [4, 3], keyframes = 2, effort = 0.001 }
    training = { optimiser = 'adam', rate = 0.5 }";

proptest! {
    #![proptest_config(config(3))]

    #[test]
    fn smoke_gradients_agree(seed: u64, steps in 2..5usize, x in 0.3..0.9, gain in 50.0..300.0) {
        let changes = [("steps = 4", &*format!("steps = {steps}")), ("0.55", &format!("{x}"))];
        check_gradients::<Chamber>(&edit(SMALL, &changes), 1, seed, gain);
    }
}

/// The largest speed through a face, and the largest net flow out of a cell, in a frame.
fn speed_and_divergence(frame: ndarray::ArrayView3<f32>) -> [f32; 2] {
    let [u, v] = [1, 2].map(|k| frame.index_axis(Axis(2), k));
    let mut outflow: Array2<f32> = -&u - v;
    outflow.slice_mut(s![..-1, ..]).scaled_add(1.0, &u.slice(s![1.., ..]));
    outflow.slice_mut(s![.., ..-1]).scaled_add(1.0, &v.slice(s![.., 1..]));
    let largest = |most: f32, x: &f32| x.abs().max(most);
    [u.iter().chain(v).fold(0.0, largest), outflow.fold(0.0, largest)]
}

#[test]
fn the_default_scene_cuts_the_loss_tenfold_with_a_wind_that_has_no_divergence() {
    let desk = Desk::new(SMOKE, "");
    desk.run("--device cpu --iterations 50 --export");
    let losses = desk.losses("runs/lambda");
    assert!(losses[49] < 0.1 * losses[0], "{losses:?}");
    for frame in desk.read_npy("runs/lambda/trajectory.npy").outer_iter().skip(1) {
        let [speed, divergence] = speed_and_divergence(frame.into_dimensionality::<Ix3>().unwrap());
        assert!(speed > 0.01 && divergence < 1e-4 * speed, "{divergence} at the speed {speed}");
    }
}

/// A light cylinder in an ideal fluid must move as much fluid as it holds, and so starts to rise
/// with half of its buoyancy. Walls 5 radii away take about 3% from that.
#[test]
fn a_light_disc_starts_with_half_of_its_buoyancy() {
    let changes = [
        ("[10, 8], time_step = 0.1, steps = 4", "[128, 128], time_step = 0.1, steps = 1"),
        ("[0.55, 0.4], radius = 0.3", "[0.5, 0.5], radius = 0.1"),
    ];
    let (rt, simulation) = build::<Chamber>(&edit(SMALL, &changes), Device::cpu(), 1, 0, 0.0);
    simulation.rollout(&mut |_| Ok(())).unwrap();
    let share = simulation.state(&rt).unwrap()[[64, 64, 2]] / (1.5 * 0.1);
    println!("the share is {share}");
    assert!((0.47..0.5).contains(&share), "{share}");
}

#[test]
fn a_users_picture_keeps_its_shape_and_its_way_up() {
    let scene = edit(
        SMALL,
        &[
            ("centre = [0.55, 0.4], radius = 0.3", "picture = 'mine.png'"),
            ("bundled:lambda", "mine"),
        ],
    );
    let desk = Desk::new(SMOKE, &scene);
    desk.write_png("mine.png", [20, 40], |_, y| if y < 10 { [0, 0, 0, 255] } else { [255; 4] });
    desk.run("scene.toml --device cpu --iterations 0 --export --out run");
    let start = desk.read_npy("run/trajectory.npy").slice(s![0, .., .., 0]).to_owned();
    assert_eq!(
        start,
        Array2::from_shape_fn([10, 8], |(i, j)| f32::from((3..7).contains(&i) && j >= 6))
    );
}

#[test]
fn smoke_trains_on_every_back_end() {
    trains_on_every_back_end(SMOKE, SMALL);
}

#[test]
fn bad_chambers_are_refused_at_their_line() {
    refused::<Chamber>(
        LAMBDA,
        &[
            ("cells = [128, 128]", "cells = [64]", "expected 2 numbers, found 1"),
            ("cells = [128, 128]", "cells = [64, 5000]", "from 4 to 1024"),
            ("time_step = 0.04", "time_step = nan", "a number from"),
            ("tolerance = 1e-4", "tolerance = 2", "0.1 at most"),
            ("[0.5, 0.42]", "[3, 0.42]", "outside the box, 1 by 1"),
            ("{ centre = [0.5, 0.42] }", "{ radius = 1 }", "either a `centre` or a `picture`"),
            ("{ centre = [0.5, 0.42] }", "3", "a table such as"),
            ("\"bundled:lambda.png\"", "'none.png'", "cannot read none.png"),
            ("\"bundled:lambda.png\"", "'Cargo.toml'", "not a PNG"),
            ("knots = [24, 24]", "knots = [1, 20]", "from 2 to 1025"),
            ("effort = 0", "effort = -1", "from 0 to"),
        ],
    );
}
