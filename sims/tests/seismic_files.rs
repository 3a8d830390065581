//! The files that a seismic survey names, and the scenes that are refused.

use approx::assert_relative_eq;
use costate_sims::wave::Survey;
use ndarray::{Array, Array1, Array2, Array3, ArrayD, Axis, ShapeBuilder, array, s, stack};

use crate::seismic::{SECTION, with};
use crate::support::*;
use crate::wave::{SMALL, WAVE};

const SOURCES: &str = "{ first = { x = 20, z = 10 }, step = { x = 60 }, count = 3 }";
const RECEIVERS: &str = "{ first = { x = 0, z = 100 }, step = { x = 20 }, count = 9 }";

/// The traces of a scene's true model.
fn modelled(desk: &Desk, scene: &str) -> ArrayD<f32> {
    let truth = scene.lines().find_map(|line| line.strip_prefix("truth")).unwrap();
    desk.write("truth.toml", edit(scene, &[("start =", &format!("start{truth}\n#"))]));
    desk.run("truth.toml --iterations 0 --export --device cpu --out truth --overwrite");
    desk.read_npy("truth/trajectory.npy")
}

/// Those of two iterations.
fn losses(desk: &Desk, scene: &str) -> Vec<f32> {
    desk.write("scene.toml", scene);
    desk.run("scene.toml --iterations 2 --device cpu --out run --overwrite");
    desk.losses("run")
}

#[test]
fn arrays_as_numpy_and_deepwave_hold_them_give_the_same_run() {
    let desk = Desk::new(WAVE, "");
    let (traces, expected) = (modelled(&desk, SECTION), losses(&desk, SECTION));
    assert_eq!(traces.shape(), [3, 9, 80]);

    let mut by_columns = Array::zeros(traces.raw_dim().f());
    by_columns.assign(&traces.mapv(f64::from));
    desk.write_npy("shots.npy", &by_columns);
    desk.write_npy("vp.npy", &Array2::from_shape_fn([12, 17].f(), |(z, _)| 1900 + 10 * z as i16));
    desk.write_npy("sources.npy", &array![[[1i64, 2]], [[1, 8]], [[1, 14]]]);
    let receivers = Array2::from_shape_fn([9, 2], |(k, axis)| [100.0, 20.0 * k as f32][axis]);
    desk.write_npy("receivers.npy", &receivers);
    let ricker = |k: usize| {
        let square = (std::f64::consts::PI * (25.0 * 0.003 * k as f64 - 1.5)).powi(2);
        (1.0 - 2.0 * square) * (-square).exp()
    };
    desk.write_npy("wavelet.npy", &Array1::from_shape_fn(60, ricker));
    let files = [
        ("{ velocity = 1900, gradient = 1 }", "{ file = 'vp.npy' }"),
        ("truth =", "#"),
        ("{ ricker = 25 }", "{ file = 'wavelet.npy' }"),
        (SOURCES, "{ indices = 'sources.npy' }"),
        (RECEIVERS, "{ file = 'receivers.npy' }"),
    ];
    let scene = with(&edit(SECTION, &files), "data", "file = 'shots.npy'").replace('\n', "\r\n");
    assert_relative_eq!(losses(&desk, &scene)[..], expected[..], max_relative = 1e-4);

    let refuses = |complaint| desk.refuses("scene.toml", complaint);
    desk.write_npy("shots.npy", &traces.view().permuted_axes(vec![0, 2, 1]));
    refuses(
        "[shot, receiver, time]: it has shape [3, 80, 9], but the scene needs [3, 9, 80]; it fits",
    );
    desk.write_npy("shots.npy", &(&traces / 0.0).mapv(|value| value.max(0.0)));
    refuses("it holds inf at [0, ");
    desk.write_npy("shots.npy", &(&traces * 0.0));
    refuses("every trace is dead");
    desk.write_npy("wavelet.npy", &Array1::from_shape_fn(81, ricker));
    refuses("it has 81 samples, but a trace only 80");
    desk.write_npy("wavelet.npy", &Array2::<f32>::ones([60, 1]));
    refuses("needs [time], [3, time] or [3, 1, time]");
    desk.write_npy("receivers.npy", &receivers.slice(s![.., ..;-1]));
    refuses(
        "in shot 0, receiver 6 at z = 120, x = 100 is outside the model, which has z = 0 to 110",
    );
    desk.write_npy("receivers.npy", &receivers.mapv(|x| x as i64 / 10));
    refuses("if it counts cells, give it as `indices`");
    desk.write_npy("vp.npy", &Array2::from_elem([17, 12], 1900.0));
    refuses("its axes must be [z, x]: it has shape [17, 12]");
}

#[test]
fn a_trace_is_dead_if_it_holds_a_nan_or_only_zeros_or_is_marked() {
    let desk = Desk::new(WAVE, "");
    let (clean, scene) = (modelled(&desk, SECTION), with(SECTION, "data", "file = 'shots.npy'"));
    let spoilt = |first: f32, second: f32| {
        let mut traces = clean.clone();
        traces.slice_mut(s![0, 4, ..]).fill(first);
        traces[[2, 1, 70]] = second;
        desk.write_npy("shots.npy", &traces);
    };
    spoilt(1e6, 1e6);
    let listed = losses(&desk, &with(&scene, "data", "dead = [[0, 4], [2, 1]]"));
    let unspoilt = losses(&desk, SECTION);
    assert!(listed != unspoilt && (listed[0] / unspoilt[0] - 1.0).abs() < 0.3);
    let live = Array2::from_shape_fn([3, 9], |trace| ![(0, 4), (2, 1)].contains(&trace));
    desk.write_npy("live.npy", &live);
    assert_eq!(losses(&desk, &with(&scene, "data", "live = 'live.npy'")), listed);
    for first in [0.0, f32::NAN] {
        spoilt(first, f32::NAN);
        assert_eq!(losses(&desk, &scene), listed);
    }
    desk.run("scene.toml --resume --iterations 3 --out run");
}

#[test]
fn each_shot_may_have_its_own_receivers_sources_and_wavelets() {
    let desk = Desk::new(WAVE, "");
    let fixed = modelled(&desk, SECTION);
    // The spread leaves the model in the first shot, and the file has no receiver there.
    let spread =
        "{ first = { x = -40, z = 100 }, step = { x = 20 }, count = 4, from_source = true }";
    let place = |(shot, k, axis)| match 3.0 * shot as f64 + k as f64 - 1.0 {
        -1.0 => f64::NAN,
        number => [100.0, 20.0 * number][axis],
    };
    desk.write_npy("receivers.npy", &Array3::from_shape_fn([3, 4, 2], place));
    for receivers in [spread, "{ file = 'receivers.npy' }"] {
        let moving = modelled(&desk, &edit(SECTION, &[(RECEIVERS, receivers)]));
        assert!(moving.slice(s![0, 0, ..]).iter().all(|&value| value == 0.0));
        assert_eq!(moving.slice(s![0, 1.., ..]), fixed.slice(s![0, ..3, ..]));
        assert_eq!(moving.slice(s![2, .., ..]), fixed.slice(s![2, 5.., ..]));
    }

    let pulse = Array1::from_shape_fn(40, |k| (-(0.2 * (k as f64 - 20.0)).powi(2)).exp());
    desk.write_npy("wavelet.npy", &stack![Axis(0), pulse, 2.0 * &pulse, -&pulse]);
    let scene = edit(SECTION, &[("{ ricker = 25 }", "{ file = 'wavelet.npy' }")]);
    let apart = modelled(&desk, &scene);
    desk.write_npy(
        "wavelet.npy",
        &stack![Axis(0), pulse, 2.0 * &pulse, -&pulse].insert_axis(Axis(0)),
    );
    desk.write_npy("sources.npy", &array![[[1, 2], [1, 8], [1, 14]]]);
    let together = modelled(&desk, &edit(&scene, &[(SOURCES, "{ indices = 'sources.npy' }")]));
    let difference = (&together - &apart.sum_axis(Axis(0))).pow2().sum();
    assert!(difference < 1e-8 * together.pow2().sum() && together.pow2().sum() > 0.0);
}

#[test]
fn gradients_agree_for_several_sources_with_wavelets_of_their_own() {
    let desk = Desk::new(WAVE, "");
    let file = |name| format!("{{ file = '{}' }}", desk.path(name).display());
    // The first two sources share cells, and the second shot has only one.
    let sources = array![[[13.0, 22.0], [17.0, 31.0]], [[5.0, 120.0], [f64::NAN, f64::NAN]]];
    desk.write_npy("sources.npy", &sources);
    let pulse =
        |(shot, source, k)| (-(0.3 * (k as f64 - (8 + shot + 3 * source) as f64)).powi(2)).exp();
    desk.write_npy("wavelets.npy", &Array3::from_shape_fn([2, 2, 25], pulse));
    let (sources, wavelets) = (file("sources.npy"), file("wavelets.npy"));
    let changes =
        [(SOURCES, &*sources), ("{ ricker = 25 }", &wavelets), ("samples = 80", "samples = 40")];
    check_gradients::<Survey>(&edit(SECTION, &changes), 1, 0, 1.02);
}

#[test]
fn the_unit_of_the_traces_does_not_matter() {
    let desk = Desk::new(WAVE, "");
    let (traces, scene) = (modelled(&desk, SECTION), with(SECTION, "data", "file = 'shots.npy'"));
    let fitting = |scene: &str| with(scene, "inversion", "fit_amplitude = true");
    let (plain, fitted) = (losses(&desk, SECTION), losses(&desk, &fitting(SECTION)));
    assert!(fitted[0] < plain[0]);
    for unit in [-1e-11, 1e9] {
        desk.write_npy("shots.npy", &(&traces * unit));
        let scaled =
            edit(&scene, &[("ricker = 25", &format!("ricker = 25, amplitude = {unit:e}"))]);
        assert_relative_eq!(losses(&desk, &scaled)[..], plain[..], max_relative = 1e-3);
        assert_relative_eq!(losses(&desk, &fitting(&scene))[..], fitted[..], max_relative = 1e-3);
    }
    desk.write("scene.toml", scene);
    assert!(desk.run("scene.toml --iterations 0").contains("set `fit_amplitude`"));
}

#[test]
fn a_mask_fixes_the_cells_that_hold_one() {
    let desk = Desk::new(WAVE, "");
    let scene = with(SECTION, "model", "fixed = { file = 'mask.npy' }");
    desk.write_npy("mask.npy", &Array2::from_shape_fn([12, 17], |(_, x)| u8::from(x < 8)));
    losses(&desk, &scene);
    let velocity = &desk.read_npz("run/weights.npz")["velocity"];
    assert!(velocity[[6, 7]] == 1960.0 && velocity[[6, 8]] != 1960.0);
    desk.write_npy("mask.npy", &Array2::from_elem([12, 17], 0.5));
    desk.refuses("scene.toml", "a mask holds only 0 and 1");
}

/// Both are square, so only the array's name can tell that its axes are in another order.
#[test]
fn the_weights_of_a_map_are_not_taken_for_a_section() {
    let desk = Desk::new(WAVE, &edit(SECTION, &[("[12, 17]", "[20, 20]")]));
    desk.write("map.toml", edit(SMALL, &[("[20, 16]", "[20, 20]")]));
    desk.run("map.toml --iterations 0 --out map");
    desk.refuses(
        "scene.toml --weights map/weights.npz",
        "[\"speed\"], but the scene needs [\"velocity\"]",
    );
}

#[test]
fn bad_seismic_scenes_are_refused_at_their_line() {
    parse::<Survey>(include_str!("../wave/scenes/cube.toml")).unwrap();
    refused::<Survey>(SECTION, &[("ricker = 25", "ricker = 60", "Refine the grid")]);
    let bands = "[{ high = 4, iterations = 10 },";
    refused::<Survey>(
        include_str!("../wave/scenes/marine.toml"),
        &[
            ("shape = [50, 150]", "shape = [150]", "expected [nz, nx] or [nz, ny, nx]"),
            ("shape = [50, 150]", "shape = [60000, 60000, 60000]", "may have 268435456 cells"),
            ("spacing = 20", "spacing = [20, 20, 20]", "expected 2 numbers, found 3"),
            ("spacing = 20", "spacing = -1", "expected a positive number"),
            ("[1400, 3500]", "[3500, 1400]", "then a greater one"),
            ("above = 100", "above = 1000", "every cell is fixed"),
            ("{ velocity = 1500,", "{ velocity = 1.5,", "cell [0, 0] has the velocity 1.5"),
            ("{ velocity = 1500,", "{", "either a `file`, or a `velocity`"),
            ("{ x = 1050, z = 400 }", "[400, 1050]", "a table such as { x = 100, z = 20 }"),
            ("{ x = 1050, z = 400 }", "{ x = 1050 }", "missing field `z`"),
            ("{ x = 1050, z = 400 }", "{ x = 1050, y = 400 }", "`x` and `z` only"),
            ("step = { x = 300 }", "step = { dx = 300 }", "unknown field `dx`"),
            ("top = \"free\"", "top = \"rigid\"", "expected \"pml\", \"free\""),
            ("top = \"free\"", "front = \"free\"", "no `front`"),
            ("ricker = 8", "ricker = 80", "may be 66.6 Hz at most"),
            ("ricker = 8", "ricker = 8, peak_time = 200", "after the last sample"),
            ("ricker = 8", "ricker = 8, amplitude = 0", "the wavelet is zero"),
            ("x = 140, z = 20", "x = 140, z = 0", "is on a free surface"),
            ("count = 10", "count = 11", "in shot 10, source 0 at z = 20, x = 3140 is outside"),
            (", count = 10", "", "`step` and `count` go together"),
            ("count = 75", "count = 4000000", "may have 4194304 traces"),
            ("dt = 0.003", "dt = 3", "Is `dt` in seconds"),
            ("noise = 0.01", "file = 'x.npy'\nnoise = 0.01", "added to the `file`"),
            ("noise = 0.01", "dead = [[10, 0]]", "from [0, 0] to [9, 74]"),
            (bands, "[{ high = 400, iterations = 10 },", "the Nyquist frequency"),
            (bands, "[{ low = 5, high = 4, iterations = 10 },", "`low` must be below `high`"),
            (
                "bands = [",
                "shots_per_iteration = 2\nbands = [",
                "the same shots in every iteration",
            ),
        ],
    );
}
