//! Bad scenes and weights get a message that names the cause, and untidy ones read as clean ones.

use std::fs::File;

use costate_sims::{mass_spring, mpm};
use ndarray::{Array1, Array2, ShapeBuilder};
use ndarray_npy::NpzWriter;

use crate::support::*;

#[test]
fn bad_spring_robots_are_refused_at_their_line() {
    refused::<mass_spring::Robot>(
        CATERPILLAR,
        &[
            ("gravity", "gravty", "unknown field `gravty`"),
            ("[world]\ntime_step = 0.004", "[world]", "missing field `time_step`"),
            ("gravity = 4.8", "gravity = 4,8", "expected newline"),
            ("gravity = 4.8", "gravity = nan", "expected a number"),
            ("gravity = 4.8", "gravity = '4.8'", "expected a number"),
            ("time_step = 0.004", "time_step = 0", "expected a number from 1e-12"),
            ("steps = 681", "steps = 1000000000000", "from 1 to 200000"),
            ("steps = 681", "steps = 6.5", "a whole number"),
            ("hidden = 32", "hidden = -1", "from 1 to 1024"),
            ("to = [1, 0]", "to = [9, 9]", "there is no mass at [9, 9]"),
            ("to = [1, 0]", "to = [0, 0]", "two different masses"),
            ("to = [1, 0]", "to = [1, 0, 0]", "expected 2 numbers, found 3"),
            ("leader = [5, 0]", "leader = [5, 0.5]", "there is no mass at [5, 0.5]"),
            ("[0.5, 1],", "[0.5, -1],", "below the ground"),
            ("actuation = 0.15", "actuation = 15", "less than 1"),
            ("actuation = 0.15", "actuation = 0", "nothing can be trained"),
            ("\"adam\"", "\"newton\"", "expected one of `Adam`, `adam`"),
        ],
    );
    let row: String = (0..6000).map(|i| format!("{{ corner = [{i}, 9] }},")).collect();
    refused::<mass_spring::Robot>(
        GIRAFFE,
        &[("{ corner = [2, 4] },", &row, "more than 10000 masses")],
    );
}

#[test]
fn bad_soft_robots_are_refused_at_their_line() {
    refused::<mpm::AnySetup>(
        WALKER,
        &[
            ("dimensions = 2", "dimensions = 4", "from 2 to 3"),
            ("grid = 128", "grid = 100000", "from 8 to 4096"),
            ("muscle = true", "mussel = true", "unknown field `mussel`"),
            ("corner = [0.25, 0]", "corner = [0.95, 0]", "outside the grid: it spans x = 1.0500"),
            ("corner = [0.25, 0]", "corner = [0.25, -0.1]", "outside the grid: it spans y"),
            ("size = [0.3, 0.1]", "size = [1e12, 1e12]", "outside the grid"),
            ("size = [0.3, 0.1]", "size = [0.3, -0.1]", "too thin along y"),
            ("size = [0.3, 0.1]", "size = [0.3, 0.1, 0.1]", "expected 2 numbers, found 3"),
            ("direction = [0, 1]", "direction = [0, 0]", "cannot be zero"),
        ],
    );
    refused::<mpm::AnySetup>(CRAWLER, &[("grid = 64", "grid = 512", "256 in 3D")]);
    refused::<mpm::AnySetup>(
        &edit(CRAWLER, &[("grid = 64", "grid = 256")]),
        &[("size = [0.1, 0.07, 0.1]", "size = [0.5, 0.5, 0.5]", "of 2000000 allowed")],
    );
}

#[test]
fn untidy_scenes_read_as_clean_ones() {
    let clean = parse::<mass_spring::Robot>(GIRAFFE).unwrap();
    let spelling = [("= 681", "= 681.0"), ("= 30000", "= 3e4"), ("optimiser", "optimizer")];
    for untidy in
        [format!("\u{feff}{GIRAFFE}"), GIRAFFE.replace('\n', "\r\n"), edit(GIRAFFE, &spelling)]
    {
        assert_eq!(parse::<mass_spring::Robot>(&untidy).unwrap(), clean);
    }
}

#[test]
fn the_command_line_names_what_it_cannot_use_and_writes_nothing() {
    let desk = Desk::new(MPM, &edit(WALKER, &[("mu = 10", "  nu = 10")]));
    desk.refuses("scene.toml", "error: scene.toml:12:3: unknown field `nu`");
    desk.refuses("waker", "neither a file nor a bundled scene (walker, crawler, identify, splash)");
    desk.refuses("--device abacus", "abacus");
    desk.refuses("--batch 2", "one copy at a time");
    desk.refuses("--resume", "there is no run to resume");
    desk.refuses("--out scene.toml", "cannot write to the folder scene.toml");
    desk.write("latin.toml", b"# caf\xe9");
    desk.refuses("latin.toml", "latin.toml must be saved as UTF-8");
    desk.write("huge.toml", vec![b' '; 17 << 20]);
    desk.refuses("huge.toml", "larger than 16 MiB");
    assert!(!desk.path("runs").exists());
}

#[test]
fn weights_load_as_numpy_saves_them_or_are_refused_by_name() {
    let desk = Desk::new(MPM, &small_walker());
    let save = |weights: &Array2<f64>| {
        let mut file = NpzWriter::new_compressed(File::create(desk.path("mine.npz")).unwrap());
        file.add_array("weights", weights).unwrap();
        file.add_array("bias", &Array1::<f32>::zeros(4)).unwrap();
        file.finish().unwrap();
    };
    let entry = |(wave, muscle)| wave as f64 - 0.25 * muscle as f64;
    for (out, by_columns) in [("rows", false), ("columns", true)] {
        save(&Array2::from_shape_fn((4, 4).set_f(by_columns), entry));
        desk.run(&format!("scene.toml --weights mine.npz --iterations 1 --out {out}"));
    }
    assert_eq!(desk.losses("rows"), desk.losses("columns"));

    let command = "scene.toml --weights mine.npz";
    save(&Array2::zeros((4, 5)));
    desk.refuses(command, "mine.npz: `weights` has shape [4, 5], but the scene needs [4, 4]");
    save(&Array2::from_elem((4, 4), f64::NAN));
    desk.refuses(command, "`weights` holds NaN at [0, 0]");
    desk.write("mine.npz", "weights");
    desk.refuses(command, "not a .npz file");
}
