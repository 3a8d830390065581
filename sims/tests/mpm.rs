//! The material point method: known motions, bodies from files, and finding constants.

use approx::{assert_abs_diff_eq, assert_relative_eq};
use costate::prelude::*;
use costate_sims::common::{Scene, Source};
use costate_sims::mpm::AnySetup;
use ndarray::{Array2, ArrayD, Axis, ShapeBuilder, s};
use proptest::prelude::*;

use crate::support::*;

const IDENTIFY: &str = include_str!("../mpm/scenes/identify.toml");
const SPLASH: &str = include_str!("../mpm/scenes/splash.toml");

const RUBBER: &str =
    "material = { model = 'corotated', stiffness = { guess = 25, truth = 20 }, poisson = 0 }";
const WATER: &str = "liquid = { bulk_modulus = { guess = 25, truth = 20 }, viscosity = 0 }";

fn scene(world: &str, tables: &str, parts: &str) -> String {
    format!(
        "world = {{ {world} }}
         {tables}
         bodies = {{ particles_per_cell = 2, parts = [{parts}] }}
         observations = {{}}
         training = {{ optimiser = 'adam', rate = 0.1 }}"
    )
}

/// The particles after each step, at the guesses.
fn motion(scene: &str) -> Vec<ArrayD<f64>> {
    let (rt, simulation) = build::<AnySetup>(scene, Device::cpu(), 1, 0, 1.0);
    let mut states = Vec::new();
    simulation.rollout(&mut |_| simulation.state(&rt).map(|state| states.push(state))).unwrap();
    states
}

/// The halves of a bar move towards each other. It has its own length again after half a period,
/// which is the time in which sound crosses it.
#[test]
fn a_bar_and_a_liquid_in_a_pipe_ring_at_their_frequency() {
    for (table, keys) in
        [(RUBBER, "0.4], size = [0.25, 0.1]"), (WATER, "0.04], size = [0.25, 0.92], liquid = true")]
    {
        let states = motion(&scene(
            "dimensions = 2, grid = 64, time_step = 0.0005, steps = 240, gravity = 0, friction = 0",
            table,
            &format!(
                "{{ corner = [0.25, {keys}, velocity = [0.01, 0] }},
                 {{ corner = [0.5, {keys}, velocity = [-0.01, 0] }}"
            ),
        ));
        let left = |state: &ArrayD<f64>| state.slice(s![..state.shape()[0] / 2, 0]).sum();
        let back = states.iter().position(|state| left(state) < left(&states[0])).unwrap();
        assert_relative_eq!(0.0005 * back as f64, 0.5 / 25f64.sqrt(), max_relative = 0.03);
    }
}

/// A drop of liquid hits a solid that lies in the floor's top layer, or in mid-air.
fn collision(dimensions: usize, model: &str, height: f64, steps: usize, world: &str) -> String {
    let point = |coordinates: [f64; 3]| format!("{:?}", &coordinates[..dimensions]);
    let [left, right, size, velocity] =
        [[0.3, height, 0.4], [0.45, height + 0.03, 0.42], [0.13, 0.13, 0.1], [1.0, -0.3, 0.2]]
            .map(point);
    scene(
        &format!("dimensions = {dimensions}, grid = 12, time_step = 0.005, steps = {steps}, {world}"),
        &format!(
            "material = {{ model = '{model}', mu = {{ guess = 9, truth = 5 }}, lambda = 10 }}
             liquid = {{ bulk_modulus = {{ guess = 20, truth = 9 }}, viscosity = {{ guess = 0.05, truth = 0.01 }} }}"
        ),
        &format!(
            "{{ corner = {left}, size = {size}, velocity = {velocity}, liquid = true }},
             {{ corner = {right}, size = {size} }}"
        ),
    )
}

#[test]
fn a_liquid_and_a_solid_share_their_momentum() {
    let states = motion(&collision(2, "stable-neo-hookean", 0.4, 20, "gravity = 0"));
    let moved = &states[20] - &states[0];
    let mean = moved.mean_axis(Axis(0)).unwrap();
    assert_abs_diff_eq!(mean.as_slice().unwrap()[..], [0.05, -0.015], epsilon = 1e-9);
    assert!(moved.slice(s![9.., 0]).mean().unwrap() > 0.02, "the solid should be pushed");
}

proptest! {
    #![proptest_config(config(2))]

    #[test]
    fn gradients_of_constants_agree_in_two_dimensions(
        height in 0.17..0.2, friction in 0.0..1.0, steps in 10..25usize,
    ) {
        let world = format!("gravity = 10, friction = {friction}");
        check_gradients::<AnySetup>(&collision(2, "stable-neo-hookean", height, steps, &world), 1, 0, 1.0);
    }
}

#[test]
fn gradients_of_constants_agree_in_three_dimensions() {
    let scene = collision(3, "corotated", 0.18, 10, "gravity = 10, friction = 0.3");
    check_gradients::<AnySetup>(&scene, 1, 0, 1.0);
}

#[test]
fn a_sparse_grid_gives_the_loss_and_the_gradient_of_a_dense_one() {
    for dimensions in [2, 3] {
        let [dense, sparse] = [false, true].map(|sparse| {
            let world = format!("gravity = 10, friction = 0.3, sparse = {sparse}");
            let scene = collision(dimensions, "neo-hookean", 0.18, 20, &world);
            evaluate::<AnySetup>(&scene, Device::cpu(), 1, 0, 1.0)
        });
        assert!(dense.iter().all(|&value| value != 0.0), "{dense:?}");
        assert_relative_eq!(sparse[..], dense[..], epsilon = 0.0, max_relative = 1e-9);
    }
}

/// A block of one material hits one of another that is three times as dense, and `[material]` stands by.
fn three_blocks(model: &str) -> String {
    scene(
        "dimensions = 2, grid = 24, time_step = 0.002, steps = 30, gravity = 0",
        &format!(
            "material = {{ model = 'corotated', mu = 9, lambda = 5 }}
             materials.soft = {{ model = 'corotated', stiffness = {{ guess = 30, truth = 20 }}, poisson = {{ guess = 0.2, truth = 0.35 }} }}
             materials.heavy = {{ model = '{model}', mu = {{ guess = 10, truth = 15 }}, lambda = 8, density = 3 }}"
        ),
        "{ corner = [0.3, 0.3], size = [0.125, 0.125], velocity = [1, 0.25], material = 'soft' },
         { corner = [0.43, 0.32], size = [0.125, 0.125], material = 'heavy' },
         { corner = [0.3, 0.7], size = [0.125, 0.125] }",
    )
}

#[test]
fn each_part_has_its_own_material_and_mass() {
    let [same, other] = ["corotated", "neo-hookean"].map(|model| motion(&three_blocks(model)));
    assert_ne!(same[30], other[30]);
    let moved = &other[30] - &other[0];
    let [soft, heavy, idle] = [0, 36, 72].map(|k| moved.slice(s![k..k + 36, 0]).mean().unwrap());
    assert_abs_diff_eq!([soft + 3.0 * heavy, idle][..], [0.06, 0.0], epsilon = 1e-8);
    assert!(heavy > 0.005, "the heavy block should be pushed");
    check_gradients::<AnySetup>(&three_blocks("neo-hookean"), 1, 0, 1.0);
}

#[test]
fn only_the_ratios_of_densities_matter() {
    let scene = edit(&three_blocks("corotated"), &[("steps = 30", "steps = 4")]);
    let light = edit(
        &scene,
        &[
            ("density = 3", "density = 3e-9"),
            ("poisson", "density = 1e-9, poisson"),
            ("mu = 9", "density = 1e-9, mu = 9"),
        ],
    );
    assert_abs_diff_eq!(
        (&motion(&light)[4] - &motion(&scene)[4]).abs().sum(),
        0.0,
        epsilon = 1e-10
    );
}

#[test]
fn poissons_ratio_and_the_stiffness_of_two_parts_are_found_together() {
    let scene = edit(&three_blocks("neo-hookean"), &[("'adam', rate = 0.1", "'l-bfgs'")]);
    let report = Desk::new(MPM, &scene).run("scene.toml --device cpu --iterations 40");
    for line in ["Found soft.stiffness", "Found soft.poisson", "Found heavy.mu"] {
        assert!(reported(&report, line, "the error is") < 1.0, "{report}");
    }
    assert!(!report.contains("chaotic"), "{report}");
}

#[test]
fn bad_materials_are_refused_at_their_line() {
    refused::<AnySetup>(
        &three_blocks("corotated"),
        &[
            ("'heavy' }", "'hefty' }", r#"not among [materials]: ["heavy", "soft"]"#),
            ("'heavy' }", "'heavy', liquid = true }", "a liquid has no `material`"),
            ("truth = 0.35", "bounds = [0.1, 0.5]", "less than 0.5"),
            (
                "material = {",
                "materials.spare = { model = 'corotated', mu = 1, lambda = 1 }\nmaterial = {",
                "no part is made of it",
            ),
        ],
    );
}

#[test]
fn a_splash_trains_on_every_back_end() {
    for sparse in [false, true] {
        let world = format!("gravity = 10, friction = 0.3, sparse = {sparse}");
        trains_on_every_back_end(MPM, &collision(2, "corotated", 0.18, 10, &world));
    }
}

#[test]
fn identify_finds_the_stiffness() {
    let report = Desk::new(MPM, "").run("identify --device cpu --out run");
    assert_relative_eq!(reported(&report, "Found stiffness", "="), 60.0, max_relative = 0.01);
}

/// The particles of a scene in `desk` with one part, at the start.
fn particles(desk: &Desk, dimensions: usize, part: &str) -> anyhow::Result<ArrayD<f64>> {
    let world =
        format!("dimensions = {dimensions}, grid = 40, time_step = 1e-4, steps = 1, gravity = 0");
    let source =
        Source::new::<AnySetup>("scene.toml", &scene(&world, RUBBER, part), &desk.path(""));
    let rt = Runtime::new(Device::interpreter())?;
    let simulation = AnySetup::parse(&source)?.0.build::<f64>(&rt, 1)?;
    let mut stop = |_| Err(Error::InvalidArgument("only the start is wanted".into()));
    simulation.rollout(&mut stop).unwrap_err();
    Ok(simulation.state(&rt)?)
}

#[track_caller]
fn refuses(desk: &Desk, dimensions: usize, part: &str, complaint: &str) {
    let message = particles(desk, dimensions, part).expect_err(complaint).to_string();
    assert!(message.starts_with("scene.toml:3:") && message.contains(complaint), "{message}");
}

#[test]
fn a_mask_fills_its_box_the_right_way_up() {
    let desk = Desk::new(MPM, "");
    desk.write_png(
        "top.png",
        [50, 20],
        |x, y| if x < 25 && y < 10 { [0, 0, 200, 255] } else { [255; 4] },
    );
    let flat = particles(&desk, 2, "{ mask = 'top.png', corner = [0.1, 0.2], size = [0.4, 0.2] }");
    let quarter = particles(&desk, 2, "{ corner = [0.1, 0.3], size = [0.2, 0.1] }").unwrap();
    assert!((flat.unwrap() - quarter).iter().all(|error| error.abs() < 1e-12));
    let solid = particles(
        &desk,
        3,
        "{ mask = 'top.png', corner = [0.1, 0.2, 0.3], size = [0.4, 0.2, 0.1] }",
    );
    assert_eq!(solid.unwrap().shape(), [16 * 8 * 8, 3]);

    desk.write_png("hair.png", [200, 200], |x, _| if x == 7 { [0, 0, 0, 255] } else { [255; 4] });
    refuses(
        &desk,
        2,
        "{ mask = 'hair.png', corner = [0.1, 0.2], size = [0.4, 0.2] }",
        "no particle",
    );
}

const PYRAMID: &str = "v -1 0 -1\nv 1 0 -1\nv 1 0 1\nv -1 0 1\nv 0 0.9 0\n\
                       f 1 2 3 4\nf 2 1 5\nf 3 2 5\nf 4 3 5\nf 1 4 5\n";

#[test]
fn a_mesh_is_filled_or_refused() {
    let desk = Desk::new(MPM, "");
    let part = "{ mesh = 'shape.obj', corner = [0.2, 0.1, 0.2], size = [0.6, 0.5, 0.6] }";
    let fill = |obj: &str| {
        desk.write("shape.obj", obj);
        particles(&desk, 3, part).unwrap()
    };
    // A third of its box, with its centre a quarter of the way up.
    let clean = fill(PYRAMID);
    assert_relative_eq!(clean.shape()[0] as f64, 48.0 * 48.0 * 21.6 / 3.0, max_relative = 0.01);
    let centre = clean.mean_axis(Axis(0)).unwrap();
    assert_abs_diff_eq!(centre.as_slice().unwrap()[..], [0.5, 0.1675, 0.5], epsilon = 0.001);

    let exported =
        edit(PYRAMID, &[("f 1 2 3 4", "vn 0 -1 0\nusemtl x\nf -5//1 -4//1 -3//1 -2//1\ng sides")]);
    let append = |keyword: &str, text: &str| -> String {
        let ending = |line: &str| if line.starts_with(keyword) { text } else { "" };
        PYRAMID.lines().flat_map(|line| [line, ending(line), "\n"]).collect()
    };
    let vertices = PYRAMID.lines().filter(|line| line.starts_with('v'));
    for untidy in [
        format!("\u{feff}{PYRAMID}"),
        PYRAMID.replace('\n', "\r\n"),
        PYRAMID.replace('\n', "\r"),
        format!("mtllib lost.mtl\n{exported}"),
        append("v", " 255 128 0 255"),
        append("v", " 0.5 0.5 0.5"),
        append("v", " 1"),
        append("v", " # a corner"),
        append("f", "# a side \\"),
        PYRAMID.to_uppercase().replace(' ', "\t"),
        edit(PYRAMID, &[("f 1 2 3 4", "f 1/1 2/2 \\\n  3/3 4/4")]),
        PYRAMID
            .lines()
            .filter(|line| line.starts_with('f'))
            .chain(vertices)
            .collect::<Vec<_>>()
            .join("\n"),
    ] {
        assert_eq!(fill(&untidy), clean);
    }
    for (from, to, complaint) in [
        ("f 2 1 5\n", "", "has a hole"),
        ("f 2 1 5", "f 1 2 5", "turned inside out"),
        ("v 0 0.9 0", "v 0 0 0", "it is flat"),
        (PYRAMID, "solid cube", "it has no faces"),
    ] {
        desk.write("shape.obj", edit(PYRAMID, &[(from, to)]));
        refuses(&desk, 3, part, complaint);
    }
    for (from, to, complaint) in [
        ("f 2 1 5", "f 2 1 9", "there is no vertex 9, as the file has 5"),
        ("f 2 1 5", "f 2 1 0", "there is no vertex 0"),
        ("f 2 1 5", "f 2 1 -6", "there is no vertex -6"),
        ("f 2 1 5", "f 2 1", "a face needs 3 corners, and this has 2"),
        ("f 2 1 5", "f 2 1 x/1", "expected the number of a vertex, found `x/1`"),
        ("v 0 0.9 0", "v 0 1,5 0", "expected a number such as 1.5, found `1,5`"),
        ("v 0 0.9 0", "v 0 nan 0", "a vertex has the coordinate NaN"),
        ("v 0 0.9 0", "v 0 0.9", "a vertex needs 3 coordinates, and this has 2"),
        ("v 0 0.9 0", "v0 0.9 0", "expected spaces between the parts of `v0`"),
    ] {
        let line = 1 + PYRAMID.lines().position(|line| line == from).unwrap();
        for ending in ["\n", "\r\n", "\r"] {
            desk.write("shape.obj", edit(PYRAMID, &[(from, to)]).replace('\n', ending));
            refuses(&desk, 3, part, &format!("shape.obj: line {line}: {complaint}"));
        }
    }
    refuses(&desk, 2, "{ mesh = 'shape.obj', corner = [0.2, 0.1], size = [0.6, 0.5] }", "needs 3");
}

#[test]
fn points_are_taken_as_they_are_or_refused() {
    let (desk, part) = (Desk::new(MPM, ""), "{ points = 'points.npy' }");
    let points = Array2::from_shape_fn((5, 2).f(), |(i, k)| 0.125 * (1 + i + k) as f32);
    desk.write_npy("points.npy", &points);
    assert_eq!(particles(&desk, 2, part).unwrap(), points.mapv(f64::from).into_dyn());
    refuses(&desk, 3, part, "it has shape [5, 2], but the scene needs [any, 3]");
    desk.write_npy("columns.npy", &points.t());
    refuses(&desk, 2, "{ points = 'columns.npy' }", "[any, 2]; it fits when transposed");
    refuses(&desk, 2, "{ points = 'points.npy', corner = [0, 0] }", "either `points`, or");
    desk.write_npy("points.npy", &(points * 2.0));
    refuses(&desk, 2, part, "outside the grid: it spans x = 0.2500 to 1.2500");
    desk.write_npy("points.npy", &Array2::<f64>::zeros((0, 2)));
    refuses(&desk, 2, part, "no particle");
}

#[test]
fn tables_that_do_not_fit_are_refused_at_their_line() {
    refused::<AnySetup>(
        SPLASH,
        &[
            ("liquid = true", "liquid = true, muscle = true", "a liquid cannot be a muscle"),
            ("[0.07, 0.15]", "[0.07, 0.15], muscle = true", "so add [muscles]"),
            ("bulk_modulus = 100", "bulk_modulus = -1", "expected a number from 0"),
            ("bulk_modulus = 100", "bulk_modulus = '1'", "a number, or a table"),
            ("guess = 0.015", "gues = 0.015", "unknown field `gues`"),
            ("[material]", "[material]\nmu = 3", "either `mu` and `lambda`, or"),
        ],
    );
    for (from, to, complaint) in [
        ("poisson = 0.3", "poisson = 0.5", "less than 0.5"),
        ("truth = 60, ", "", "name a `file` of observations"),
        ("{ guess = 20, truth = 60, bounds = [5, 150] }", "20", "nothing can be trained"),
        ("[1.2, -1] }", "[1.2, -1], liquid = true }", "no part is solid"),
        ("[observations]\nevery = 20", "", "add [observations]"),
    ] {
        let message = parse::<AnySetup>(&edit(IDENTIFY, &[(from, to)])).unwrap_err().to_string();
        assert!(message.contains(complaint), "{message}");
    }
}
