//! Maps in `wave`: their gradient, their physics, their inversion and their scene files.

use std::f64::consts::PI;

use costate::prelude::*;
use costate_sims::wave::Survey;
use proptest::prelude::*;

use crate::support::*;

pub const WAVE: &str = env!("CARGO_BIN_EXE_wave");
const INCLUSIONS: &str = include_str!("../wave/scenes/inclusions.toml");

/// One disc between two sources and two lines of receivers: 21 frames of 2 by 12.
pub const SMALL: &str = "
    world = { cells = [20, 16], spacing = 1, time_step = 0.4, steps = 100, border = 6 }
    training = { optimiser = 'l-bfgs' }
    [speed]
    bounds = [0.7, 1.4]
    guess = { background = 1 }
    truth = { background = 1, discs = [{ centre = [9, 8], radius = 4, speed = 1.15 }] }
    [survey]
    frequency = 0.12
    sources = [[1.3, 7.2], [10, 15]]
    receiver_lines = [{ from = [19, 0], to = [19, 16], count = 6 }, { from = [0, 1], to = [17, 1], count = 6 }]
    [observations]
    every = 5";

proptest! {
    #![proptest_config(config(3))]

    #[test]
    fn wave_gradients_agree(border in 0..4usize, steps in 45..60usize, x in 5.0..15.0, gain in 0.9..1.1) {
        let scene = edit(SMALL, &[
            ("[20, 16]", "[19, 16]"),
            ("steps = 100, border = 6", &format!("steps = {steps}, border = {border}")),
            ("[[1.3, 7.2], [10, 15]]", &format!("[[{x}, 7.2]]")),
            ("guess = { background = 1 }", "smoothing = 0.1
             guess = { background = 1, discs = [{ centre = [3, 3], radius = 5, speed = 0.9 }] }"),
        ]);
        check_gradients::<Survey>(&scene, 1, 0, gain);
    }
}

/// Green's function of the plane, convolved with the pulse. The run lasts until the border's echo
/// has come and gone.
#[test]
fn a_pulse_spreads_as_the_analytic_wave() {
    let scene = "
        world = { cells = [80, 80], spacing = 5, time_step = 0.0005, steps = 800, border = 40 }
        speed = { bounds = [1000, 3000], guess = { background = 2000 }, truth = { background = 2000 } }
        survey = { frequency = 20, sources = [[150, 151]], receivers = [[300, 151], [240, 271]] }
        observations = {}
        training.optimiser = 'l-bfgs'";
    let exact = |time: f64| {
        let pulse = |angle: f64| {
            let square = (PI * (20.0 * (time - 150.0 / 2000.0 * angle.cosh()) - 1.25)).powi(2);
            (1.0 - 2.0 * square) * (-square).exp()
        };
        (0..3000).map(|k| pulse((f64::from(k) + 0.5) * 1e-3)).sum::<f64>() * 1e-3 / (2.0 * PI)
    };
    let (rt, simulation) = build::<Survey>(scene, Device::cpu(), 1, 0, 1.0);
    let (mut peak, mut direct, mut echo) = (0.0f64, 0.0f64, 0.0f64);
    let mut watch = |step| {
        let exact = exact(step as f64 * 0.0005);
        let error =
            simulation.state(&rt)?.fold(0.0, |error, heard| (heard - exact).abs().max(error));
        let worst = if step < 400 { &mut direct } else { &mut echo };
        (peak, *worst) = (peak.max(exact), worst.max(error));
        Ok(())
    };
    simulation.rollout(&mut watch).unwrap();
    println!("errors of {} and {} of the peak", direct / peak, echo / peak);
    assert!(direct < 0.01 * peak && echo < 0.05 * peak, "{direct} and {echo} of {peak}");
}

#[test]
fn the_default_scene_cuts_the_loss_a_hundredfold_and_halves_the_error_despite_its_noise() {
    assert!(INCLUSIONS.contains("\nnoise = 0.01\n"));
    let desk = Desk::new(WAVE, "");
    let report = desk.run("--device cpu --iterations 20");
    let losses = desk.losses("runs/inclusions");
    assert!(losses.is_sorted_by(|a, b| a > b) && losses[19] < 0.01 * losses[0], "{losses:?}");
    let [end, start] = ["error is", "from"].map(|words| reported(&report, "Found speed", words));
    assert!(end < 0.5 * start, "{report}");
}

#[test]
fn wave_trains_on_every_back_end() {
    trains_on_every_back_end(WAVE, SMALL);
}

#[test]
fn bad_surveys_are_refused_at_their_line() {
    refused::<Survey>(
        INCLUSIONS,
        &[
            ("cells = [80, 80]", "cells = [80]", "expected 2 numbers, found 1"),
            ("cells = [80, 80]", "cells = [80, 5000]", "from 4 to 4096"),
            ("cells = [80, 80]", "cells = [4096, 4096]", "may have 134217728 cells"),
            ("time_step = 0.002", "time_step = 0.003", "a step may be 2.038e-3 at most"),
            ("[1500, 3000]", "[3000, 1500]", "then a greater one"),
            ("{ background = 2000 }", "{ background = 1000 }", "outside the bounds"),
            ("{ background = 2000 }", "{}", "either a `background` or a `file`"),
            ("{ background = 2000 }", "2000", "a table such as"),
            ("{ background = 2000 }", "{ file = 'none.npy' }", "cannot read none.npy"),
            ("{ background = 2000 }", "{ file = 'bundled:x' }", "the bundled files are []"),
            ("frequency = 16", "frequency = 60", "resolve up to 3.640e1"),
            ("[400, 40]", "[400, -1]", "outside the map, 800 by 800"),
            ("count = 12", "count = 1", "from 2 to 100000"),
            ("every = 4", "every = 400", "only 320 steps"),
            ("noise = 0.01", "noise = -1", "from 0 to"),
            ("noise = 0.01", "file = 'traces.npy'\nnoise = 0.01", "added to the `file`"),
            ("[training]", "[training]\nrate = 1", "finds its own steps"),
        ],
    );
}
