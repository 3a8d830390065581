//! Seismic surveys in `wave`: their physics, their gradients, their bands and their batches.

use std::f64::consts::PI;

use approx::assert_relative_eq;
use costate::prelude::*;
use costate_sims::wave::Survey;
use ndarray::{Array1, Array2, ArrayD, Axis, Ix2, s};

use crate::support::*;
use crate::wave::WAVE;

/// Three shots over a fast body, each heard by 9 receivers for 80 samples of two steps.
pub const SECTION: &str = "
[model]
shape = [12, 17]
spacing = 10
bounds = [1500, 2500]
start = { velocity = 1900, gradient = 1 }
truth = { velocity = 1900, gradient = 1, bodies = [{ centre = { x = 70, z = 60 }, radius = 25, velocity = 2200 }] }
[boundaries]
pml_width = 4
[survey]
wavelet = { ricker = 25 }
sources = { first = { x = 20, z = 10 }, step = { x = 60 }, count = 3 }
receivers = { first = { x = 0, z = 100 }, step = { x = 20 }, count = 9 }
[data]
dt = 0.003
samples = 80
[inversion]
[training]
optimiser = 'l-bfgs'
";

/// A scene with more lines at the start of a table.
pub fn with(scene: &str, table: &str, lines: &str) -> String {
    edit(scene, &[(&format!("[{table}]\n"), &format!("[{table}]\n{lines}\n"))])
}

/// Ricker's wavelet of 20 Hz, as a scene has it.
fn ricker(time: f64) -> f64 {
    let square = (PI * (20.0 * time - 1.5)).powi(2);
    (1.0 - 2.0 * square) * (-square).exp()
}

/// What a source of `ricker` in a cell of this area gives at a distance, at 2,000 m/s.
fn in_a_plane(area: f64, distance: f64, time: f64) -> f64 {
    let delayed = |k: i32| ricker(time - distance / 2000.0 * (2e-3 * (f64::from(k) + 0.5)).cosh());
    -area * (0..2000).map(delayed).sum::<f64>() * 2e-3 / (2.0 * PI)
}

/// The traces of one shot at 2,000 m/s, by receiver and time. The samples are 2 ms apart, and a high
/// bound on the velocity makes the steps short.
fn traces(model: &str, boundaries: &str, survey: &str, samples: usize) -> Array2<f64> {
    let scene = format!(
        "model = {{ {model}, start.velocity = 2000, truth.velocity = 2000 }}
         boundaries = {{ {boundaries} }}
         survey = {{ wavelet.ricker = 20, {survey} }}
         data = {{ dt = 0.002, samples = {samples} }}
         training.optimiser = 'l-bfgs'"
    );
    let (_rt, simulation) = build::<Survey>(&scene, Device::cpu(), 1, 0, 1.0);
    let mut file = Vec::new();
    simulation.dataset().unwrap().export(1, &mut file).unwrap();
    let all: ArrayD<f32> = ndarray_npy::ReadNpyExt::read_npy(&file[..]).unwrap();
    all.index_axis(Axis(0), 0).mapv(f64::from).into_dimensionality::<Ix2>().unwrap()
}

/// The greatest difference in any trace, as a share of that trace's expected peak.
fn error(found: &Array2<f64>, expected: impl Fn(usize, usize) -> f64) -> f64 {
    let peak = |trace: Array1<f64>| trace.fold(0.0, |peak, value| value.abs().max(peak));
    let of_trace = |receiver: usize| {
        let expected = Array1::from_shape_fn(found.ncols(), |sample| expected(receiver, sample));
        peak(&found.row(receiver) - &expected) / peak(expected)
    };
    let error = (0..found.nrows()).map(of_trace).fold(0.0, f64::max);
    println!("an error of {error:.2e} of the peak");
    error
}

/// The run lasts until the echoes of all four layers would have come and gone.
#[test]
fn a_wave_in_a_section_is_the_analytic_one() {
    let found = traces(
        "shape = [76, 61], spacing = [4, 5], origin = { x = 1000 }, bounds = [1000, 4000]",
        "",
        "sources.first = { x = 1101, z = 101 }, \
         receivers.positions = [{ x = 1251, z = 101 }, { x = 1191, z = 221 }]",
        200,
    );
    assert!(error(&found, |_, k| in_a_plane(20.0, 150.0, 0.002 * k as f64)) < 0.006);
}

#[test]
fn a_wave_in_a_volume_is_the_analytic_one() {
    let found = traces(
        "shape = [18, 14, 16], spacing = [5, 6, 7], bounds = [1000, 4000]",
        "pml_width = 8",
        "sources.first = { x = 21, y = 11, z = 12 }, receivers.first = { x = 51, y = 31, z = 72 }",
        100,
    );
    let exact = |_, k| -210.0 * ricker(0.002 * k as f64 - 70.0 / 2000.0) / (4.0 * PI * 70.0);
    assert!(error(&found, exact) < 0.01);
}

/// The source and a receiver are so shallow that their interpolation reaches across the surface.
#[test]
fn a_free_surface_on_any_side_gives_the_wave_of_a_negative_image() {
    let sides = [("top", "z", "x", 0.0, 1.0), ("right", "x", "z", 200.0, -1.0)];
    let sides =
        sides.into_iter().chain([("bottom", "z", "x", 200.0, -1.0), ("left", "x", "z", 0.0, 1.0)]);
    for ((side, across, along, edge, inwards), gap) in sides.zip([0.0, 0.0, 5.0, 0.0]) {
        let place = |depth: f64, at: f64| {
            format!("{{ {across} = {}, {along} = {at} }}", edge + inwards * (depth - gap))
        };
        let (source, receivers) = (gap + 3.0, [(gap + 4.0, 90.0), (120.0, 60.0)]);
        let [near, far] = receivers.map(|(depth, offset)| place(depth, 50.0 + offset));
        let found = traces(
            "shape = [41, 41], spacing = 5, bounds = [1000, 4000]",
            &format!("{side} = '{}'", if gap > 0.0 { "free-outside" } else { "free" }),
            &format!(
                "sources.first = {}, receivers.positions = [{near}, {far}]",
                place(source, 50.0)
            ),
            120,
        );
        let exact = |receiver: usize, k: usize| {
            let (depth, offset): (f64, f64) = receivers[receiver];
            let from = |z: f64| in_a_plane(25.0, offset.hypot(depth - z), 0.002 * k as f64);
            from(source) - from(-source)
        };
        assert!(error(&found, exact) < 0.015, "{side}");
    }
}

/// The reference is a model so large that no echo comes back in time. One receiver faces a layer, one
/// is in a corner, and the wave to the third grazes a layer for five wavelengths.
#[test]
fn the_echo_of_a_layer_is_small_and_falls_with_its_width() {
    let survey = "sources.first = { x = 20, z = 20 }, receivers.positions = \
                  [{ x = 20, z = 180 }, { x = 540, z = 190 }, { x = 520, z = 20 }]";
    let run = |model: &str, width| {
        let model = format!("{model}, spacing = 10, bounds = [1000, 2500]");
        traces(&model, &format!("pml_width = {width}"), survey, 250)
    };
    let open = run("shape = [120, 156], origin = { x = -500, z = -500 }", 20);
    for (width, most) in [(10, 5e-3), (20, 5e-4)] {
        assert!(error(&run("shape = [20, 56]", width), |r, k| open[[r, k]]) < most, "{width}");
    }
}

#[test]
fn waves_die_away_at_the_longest_time_step() {
    // At this spacing, 2 ms is just below the longest step.
    let found = traces(
        "shape = [12, 12], spacing = 6.54, bounds = [1000, 2000]",
        "top = 'free', pml_width = 6",
        "sources.first = { x = 20, z = 20 }, receivers.first = { x = 60, z = 60 }",
        20_000,
    );
    let peak = |from: usize| found.slice(s![.., from..]).fold(0.0, |peak, u| u.abs().max(peak));
    assert!(peak(19_000) < 1e-6 * peak(0), "{} of {}", peak(19_000), peak(0));
}

#[test]
fn gradients_agree_with_every_option_of_a_section() {
    let brief = edit(SECTION, &[("samples = 80", "samples = 45"), ("count = 3", "count = 2")]);
    let scene = edit(
        &brief,
        &[
            ("spacing = 10", "spacing = [10, 11]"),
            ("{ x = 20, z = 10 }", "{ x = 23, z = 4 }"),
            ("{ x = 0, z = 100 }", "{ x = -47, z = 71 }, from_source = true"),
        ],
    );
    let scene = with(&scene, "boundaries", "top = 'free'\nleft = 'free-outside'\nright = 5");
    let scene = with(&scene, "data", "dead = [[1, 2]]\nnoise = 0.1");
    let options =
        "fit_amplitude = true\nsmoothing = 3\nbands = [{ low = 8, high = 30, iterations = 1 }]";
    for scene in [brief, with(&scene, "inversion", options)] {
        check_gradients::<Survey>(&scene, 1, 0, 1.02);
    }
}

const VOLUME: &str = "
    model = { shape = [6, 4, 5], spacing = 10, bounds = [1500, 2500], start.velocity = 1900, truth.velocity = 2100 }
    boundaries = { top = 'free', front = 'free-outside', left = 'free', pml_width = 4 }
    survey.wavelet = { ricker = 35, peak_time = 0.02 }
    survey.sources.first = { x = 12, y = 10, z = 15 }
    survey.receivers = { first = { x = 30, y = 0, z = 45 }, line_step = { y = 25 }, lines = 2 }
    data = { dt = 0.0019, samples = 25 }
    inversion.smoothing = 1
    training.optimiser = 'l-bfgs'";

#[test]
fn gradients_agree_in_a_volume() {
    check_gradients::<Survey>(VOLUME, 1, 0, 1.02);
}

#[test]
fn fixed_cells_have_no_gradient_and_leave_that_of_the_others() {
    let smooth = with(SECTION, "inversion", "smoothing = 1");
    let [free, held] = [smooth.clone(), with(&smooth, "model", "fixed = { above = 30 }")]
        .map(|scene| evaluate::<Survey>(&scene, Device::cpu(), 1, 0, 1.0));
    let water = 1..1 + 3 * 17;
    assert!(water.clone().all(|cell| held[cell] == 0.0 && free[cell] != 0.0));
    assert_relative_eq!(held[water.end..], free[water.end..], epsilon = 0.0, max_relative = 1e-9);
}

#[test]
fn the_true_model_fits_in_every_band_and_a_band_leaves_out_the_rest() {
    let loss = |band: &str, scene: &str| {
        let scene = with(scene, "inversion", &format!("bands = [{{ {band}iterations = 1 }}]"));
        evaluate::<Survey>(&scene, Device::cpu(), 1, 0, 1.0)[0]
    };
    let at_truth = edit(
        SECTION,
        &[("truth =", "# "), ("start = {", "truth = { velocity = 1900, gradient = 1 }\nstart = {")],
    );
    for band in ["", "high = 12, ", "low = 20, high = 40, "] {
        assert!(loss(band, &at_truth) < 1e-7, "{band}");
    }
    // A delay is a smaller share of a longer period.
    let [low, all, high] = ["high = 12, ", "", "low = 35, "].map(|band| loss(band, SECTION));
    assert!(low < 0.5 * all && all < 0.7 * high, "{low} {all} {high}");
}

#[test]
fn batches_of_any_size_train_alike() {
    for optimiser in ["'l-bfgs'", "'adam'\nrate = 10"] {
        let losses = |size: usize| {
            let scene =
                with(SECTION, "inversion", &format!("shots_per_batch = {size}\nsmoothing = 1"));
            let desk = Desk::new(WAVE, &edit(&scene, &[("'l-bfgs'", optimiser)]));
            let report = desk.run("scene.toml --iterations 2 --device cpu --out run");
            [desk.losses("run"), vec![reported(&report, "After", "loss") as f32]].concat()
        };
        let (whole, parts) = (losses(3), losses(2));
        assert!(whole[1] < whole[0]);
        assert_relative_eq!(whole[..], parts[..], max_relative = 1e-3);
    }
}

#[test]
fn each_band_starts_afresh_from_the_last_and_a_run_resumes_anywhere() {
    let bands = "bands = [{ high = 12, iterations = 3 }, { high = 25, iterations = 2 }, { iterations = 2 }]";
    for optimiser in ["'l-bfgs'", "'adam'\nrate = 10"] {
        let scene = edit(SECTION, &[("'l-bfgs'", optimiser)]);
        let desk = Desk::new(WAVE, &with(&scene, "inversion", bands));
        let report = desk.run("scene.toml --device cpu --out whole");
        let losses = desk.losses("whole");
        assert!(losses.len() == 7 && losses[3] > losses[2], "{losses:?}");
        // The result is the best of the last band, although an earlier one had a lower loss.
        assert_relative_eq!(
            reported(&report, "After", "loss") as f32,
            losses[6],
            max_relative = 1e-3
        );

        desk.run("scene.toml --device cpu --iterations 3 --out parts");
        if optimiser == "'l-bfgs'" {
            desk.write(
                "second.toml",
                with(&scene, "inversion", "bands = [{ high = 25, iterations = 2 }]"),
            );
            desk.run("second.toml --device cpu --weights parts/weights.npz --out second");
            // The layers are tuned to the lowest band, so they differ a little.
            assert_relative_eq!(desk.losses("second")[..], losses[3..5], max_relative = 0.1);
        }
        desk.run("--resume --device cpu --iterations 4 --out parts");
        desk.run("--resume --device cpu --out parts");
        assert_eq!(desk.losses("parts"), losses);
        assert_eq!(desk.read_npz("parts/weights.npz"), desk.read_npz("whole/weights.npz"));
    }
}

#[test]
fn a_band_that_cannot_improve_hands_over_to_the_next() {
    let bands = "bands = [{ high = 12, iterations = 30 }, { iterations = 1 }]";
    let scene = with(SECTION, "model", "fixed = { file = 'mask.npy' }");
    let desk = Desk::new(WAVE, &with(&scene, "inversion", bands));
    // The only free cell cannot make up for the whole body, and soon rests on its bound.
    desk.write_npy("mask.npy", &Array2::from_shape_fn([12, 17], |cell| cell != (6, 7)));
    desk.run("scene.toml --device cpu --out run");
    let losses = desk.losses("run");
    assert_eq!(losses.len(), 31);
    assert!(
        losses[20] < losses[0] && losses[20] == losses[29] && losses[30] > losses[29],
        "{losses:?}"
    );
}

/// The steps are too short to change the model, so a loss tells which shot was drawn.
#[test]
fn minibatches_draw_each_shot_once_in_an_epoch() {
    let scene = edit(SECTION, &[("'l-bfgs'", "'adam'\nrate = 1e-12\niterations = 9")]);
    let desk = Desk::new(WAVE, &with(&scene, "inversion", "shots_per_iteration = 1"));
    desk.write("all.toml", scene);
    desk.run("all.toml --device cpu --iterations 1 --out all");
    desk.run("scene.toml --device cpu --iterations 4 --out run");
    desk.run("--resume --device cpu --out run");
    desk.run("scene.toml --device cpu --seed 1 --out other");
    let losses = desk.losses("run");
    for epoch in losses.chunks(3) {
        assert_relative_eq!(
            epoch.iter().sum::<f32>() / 3.0,
            desk.losses("all")[0],
            max_relative = 1e-5
        );
    }
    assert!(losses[0] != losses[1] && losses[..6] != losses[3..] && losses != desk.losses("other"));
}

#[test]
fn minibatches_recover_the_body_and_keep_the_fixed_cells() {
    let scene =
        edit(SECTION, &[("'l-bfgs'", "'adam'\nrate = 10\nfinal_rate = 1\niterations = 40")]);
    let scene = with(&scene, "model", "fixed = { above = 20 }");
    let desk = Desk::new(WAVE, &with(&scene, "inversion", "shots_per_iteration = 2"));
    let report = desk.run("scene.toml --device cpu --out run");
    let [end, start] = ["error is", "from"].map(|words| reported(&report, "Found velocity", words));
    assert!(end < 0.9 * start && report.contains("in 2 of the shots"), "{report}");
    let velocity = &desk.read_npz("run/weights.npz")["velocity"];
    assert_eq!(velocity.shape(), [12, 17]);
    assert!((0..17).all(|x| velocity[[1, x]] == 1910.0 && velocity[[2, x]] != 1920.0));
    for picture in ["run/velocity.png", "run/gathers.png"] {
        assert!(desk.read(picture).starts_with(b"\x89PNG"));
    }
}

#[test]
fn surveys_train_on_every_back_end() {
    let scene = with(SECTION, "inversion", "shots_per_batch = 2\nfit_amplitude = true");
    trains_on_every_back_end(WAVE, &with(&scene, "model", "fixed = { above = 20 }"));
    trains_on_every_back_end(WAVE, VOLUME);
}
