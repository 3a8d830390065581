//! The `cloth` simulation: its gradient, its physics, its fit and its scene files.

use costate::prelude::*;
use costate_sims::cloth::Sheet;
use ndarray::Array2;
use proptest::prelude::*;

use crate::support::*;

const CLOTH: &str = env!("CARGO_BIN_EXE_cloth");
const HAMMOCK: &str = include_str!("../cloth/scenes/hammock.toml");
const SWING: &str = include_str!("../cloth/scenes/swing.toml");

const SMALL: &str = "
    world = { time_step = 0.05, steps = 6, gravity = [1, -9.8, 2], newton_steps = 2 }
    cloth = { particles = [4, 3], size = [1, 0.7], mass = 0.3, pins = [[0, 0], [3, 1]], shear = 0.5, bend = 0.1, drag = 0.5 }
    material.stiffness = { guess = 30, truth = 10 }
    material.damping = { guess = 0.2, truth = 0.5 }
    observations.every = 2
    training.optimiser = 'l-bfgs'";

proptest! {
    #![proptest_config(config(3))]

    #[test]
    fn cloth_gradients_agree(steps in 4..7usize, newton_steps in 1..3usize, gain in 0.8..1.3) {
        let changes = [
            ("steps = 6", &*format!("steps = {steps}")),
            ("newton_steps = 2", &format!("newton_steps = {newton_steps}")),
        ];
        check_gradients::<Sheet>(&edit(SMALL, &changes), 1, 0, gain);
    }
}

/// The elastic catenary, at ten times the longest time step of an explicit method.
#[test]
fn a_chain_hangs_as_the_catenary() {
    let scene = "
        world = { time_step = 0.05, steps = 120, gravity = [0, -10, 0], newton_steps = 3 }
        cloth = { particles = [41, 1], size = [2, 0], mass = 0.41, pins = [[0, 0], [40, 0]], drag = 5 }
        material = { stiffness = { guess = 400, truth = 400 }, damping = { guess = 1, truth = 1 } }
        observations.every = 120
        training.optimiser = 'l-bfgs'";
    let (rt, simulation) = build::<Sheet>(scene, Device::cpu(), 1, 0, 1.0);
    simulation.rollout(&mut |_| Ok(())).unwrap();
    let x = simulation.state(&rt).unwrap();

    // From the lowest point, at `s` along the unstretched chain, under a level tension `pull`.
    let (weight, rigidity) = (0.01 * 10.0 / 0.05, 400.0 * 0.05);
    let place = |s: f64, pull: f64| {
        let slope = weight * s / pull;
        let across = pull * s / rigidity + pull / weight * slope.asinh();
        [across, weight * s * s / (2.0 * rigidity) + pull / weight * (slope.hypot(1.0) - 1.0)]
    };
    let pull = (1..50)
        .fold(10.0, |pull, k| pull + (10.0 * 0.5f64.powi(k)).copysign(1.0 - place(1.0, pull)[0]));
    let sag = place(1.0, pull)[1];
    let errors = (0..41).map(|i| {
        let [across, up] = place(i as f64 * 0.05 - 1.0, pull);
        (x[[i, 0]] - 1.0 - across).hypot(x[[i, 1]] + sag - up)
    });
    let error = errors.fold(0.0, f64::max);
    println!("sag {sag}, error {error}");
    assert!(sag > 0.3 && error < 1e-3 * sag, "{error} of {sag}");
}

#[test]
fn the_default_scene_finds_its_material_from_clean_positions_and_from_noisy_ones() {
    for (noise, percent) in [(0.0, 1.0), (0.05, 5.0)] {
        let desk = Desk::new(CLOTH, &edit(HAMMOCK, &[("noise = 0", &format!("noise = {noise}"))]));
        let report = desk.run("scene.toml --device cpu --iterations 10");
        for line in ["Found stiffness", "Found damping"] {
            assert!(reported(&report, line, "the error is") < percent, "{report}");
        }
        assert!(!report.contains("chaotic"), "{report}");
    }
}

/// The stiffness matters so much more that its rounding stalls a search along the gradient.
#[test]
fn a_slight_damping_is_found_beside_the_stiffness() {
    let scene = "
        world = { time_step = 0.005, steps = 500, gravity = [0, -9.8, 0], newton_steps = 1 }
        cloth = { particles = [5, 1], size = [0.1, 1], mass = 0.05, pins = [[0, 0]] }
        material = { stiffness = { guess = 12, truth = 4 }, damping = { guess = 3e-4, truth = 1e-4 } }
        observations.every = 10
        training.optimiser = 'l-bfgs'";
    let report = Desk::new(CLOTH, scene).run("scene.toml --device cpu:1 --iterations 20");
    assert!(reported(&report, "Found damping", "the error is") < 5.0, "{report}");
}

#[test]
fn a_users_own_start_and_recording_are_fitted() {
    let scene = edit(SMALL, &[("mass = 0.3", "mass = 0.3, start = 'start.npy'")]);
    let desk = Desk::new(
        CLOTH,
        &edit(&scene, &[("guess = 30", "guess = 20"), ("guess = 0.2", "guess = 0.4")]),
    );
    desk.write_npy("start.npy", &Array2::<f32>::zeros([12, 3]));
    desk.refuses("scene.toml", "particles 0 and 3 start at the same place");
    let tilted = |(number, axis): (usize, usize)| {
        [(number / 3) as f64 / 3.0, 0.2 * (number % 3) as f64, 0.3 * (number % 3) as f64][axis]
    };
    desk.write_npy("start.npy", &Array2::from_shape_fn([12, 3], tilted));
    desk.run("scene.toml --device cpu --iterations 0 --export --every 1 --out recorded");

    let changes = [
        (", truth = 10", ""),
        (", truth = 0.5", ""),
        ("every = 2", "file = 'recorded/trajectory.npy'"),
    ];
    desk.write("scene.toml", edit(&scene, &changes));
    let report = desk.run("scene.toml --device cpu --iterations 20");
    for (line, truth) in [("Found stiffness", 20.0), ("Found damping", 0.4)] {
        assert!((reported(&report, line, "=") / truth - 1.0).abs() < 0.01, "{report}");
    }
}

/// The disc falls fast on a floor that has no thickness, and slides along it.
const SLIDE: &str = "
    world = { time_step = 0.02, steps = 40, gravity = [6, -10, 0], newton_steps = 4 }
    cloth = { mesh = 'bundled:disc.obj', scale = 0.2, offset = [-0.5, 0.3, 0], mass = 0.3, bend = 0.1 }
    material = { stiffness = { guess = 30, truth = 10 }, damping = { guess = 0.2, truth = 0.5 } }
    obstacles = [{ mesh = 'bundled:disc.obj', scale = 5 }]
    contact = { thickness = 0.01, stiffness = 100, friction = 0.25 }
    observations.every = 2
    training.optimiser = 'l-bfgs'";

#[test]
fn a_mesh_lands_on_a_sheet_and_slides_as_coulombs_law_says() {
    let (rt, simulation) = build::<Sheet>(SLIDE, Device::cpu(), 1, 0, 1.0);
    let mut centres = Vec::new();
    simulation
        .rollout(&mut |_| simulation.state(&rt).map(|x| centres.push([x[[0, 0]], x[[0, 1]]])))
        .unwrap();
    assert!(centres.iter().all(|[_, y]| *y > 0.0) && centres[40][1] < 0.01, "{centres:?}");
    let acceleration = (centres[40][0] - 2.0 * centres[35][0] + centres[30][0]) / 0.01;
    assert!((acceleration - (6.0 - 0.25 * 10.0)).abs() < 0.05, "{acceleration}");
}

/// In the step before it lands, the chain is nearer to the side of the dome than to the floor.
#[test]
fn a_fall_into_a_corner_does_not_go_through_the_floor() {
    let scene = "
        world = { time_step = 0.05, steps = 14, gravity = [0, -10, 0], newton_steps = 3 }
        cloth = { particles = [2, 1], size = [0.002, 1], offset = [1.012, 1, 0], mass = 0.01 }
        material = { stiffness = { guess = 1, truth = 1 }, damping = { guess = 0.1, truth = 0.1 } }
        obstacles = [{ mesh = 'bundled:dome.obj' }, { mesh = 'bundled:disc.obj', scale = 5 }]
        contact = { thickness = 0.005, stiffness = 100 }
        observations.every = 2
        training.optimiser = 'l-bfgs'";
    let (rt, simulation) = build::<Sheet>(scene, Device::interpreter(), 1, 0, 1.0);
    simulation.rollout(&mut |_| Ok(())).unwrap();
    let x = simulation.state(&rt).unwrap();
    assert!(x.outer_iter().all(|x| x[1] > 0.0), "{x}");
}

#[test]
fn gradients_agree_through_contact_with_a_curved_obstacle() {
    let dome = "{ mesh = 'bundled:dome.obj', scale = 0.5, offset = [0.4, -0.55, 0.3] }";
    let contact = "contact = { thickness = 0.05, stiffness = 30, friction = 0.3 }";
    check_gradients::<Sheet>(&format!("{SMALL}\nobstacles = [{dome}]\n{contact}"), 1, 0, 1.0);
}

#[test]
fn a_mesh_is_pinned_by_points_and_by_boxes() {
    let pins = "pins = [[-0.5, 0.31, 0]], pin_boxes = [{ corner = [-0.29999999, 0.3, 0], size = [0, 0, 0] }], bend";
    let scene = edit(SLIDE, &[("bend", pins), ("steps = 40", "steps = 2")]);
    let (rt, simulation) = build::<Sheet>(&scene, Device::cpu(), 1, 0, 1.0);
    simulation.rollout(&mut |_| Ok(())).unwrap();
    let x = simulation.state(&rt).unwrap();
    let held = x.outer_iter().filter(|x| x[1] == 0.3).map(|x| x[0]);
    assert_eq!(Vec::from_iter(held), [-0.5, -0.3]);
    refused::<Sheet>(
        &scene,
        &[
            ("-0.29999999", "-0.2999", "no particle starts in this box"),
            ("[-0.5, 0.31, 0]", "[0, 0]", "expected 3 numbers, found 2"),
            ("scale = 0.2", "shear = 1", "either `particles` and a `size`"),
            (
                "obstacles =",
                "obstacles = [{ mesh = 'bundled:none.obj' }] #",
                "the bundled files are",
            ),
        ],
    );
}

#[test]
fn cloth_trains_on_every_back_end() {
    trains_on_every_back_end(CLOTH, SMALL);
}

#[test]
fn bad_sheets_are_refused_at_their_line() {
    refused::<Sheet>(
        SWING,
        &[
            ("particles = [16, 16]", "particles = [16]", "expected 2 numbers, found 1"),
            ("particles = [16, 16]", "particles = [1, 1]", "two particles or more"),
            ("particles = [16, 16]", "particles = [16, 5000]", "from 1 to 1024"),
            ("size = [1, 1]", "size = [1, 0]", "a positive width and depth"),
            ("mass = 0.3", "mass = 0", "a number from"),
            ("mass = 0.3", "start = 'none.npy'\nmass = 0.3", "cannot read none.npy"),
            ("[15, 0]]", "[16, 0]]", "from [0, 0] to [15, 15]"),
            ("[15, 0]]", "[15]]", "expected 2 numbers, found 1"),
            ("newton_steps = 2", "newton_steps = 0", "from 1 to 100"),
            ("guess = 120", "guess = 0.5", "not within its bounds"),
            ("[0, -9.8, 0]", "[0, -9.8]", "expected 3 numbers"),
        ],
    );
}
