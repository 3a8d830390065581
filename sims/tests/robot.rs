//! The program `robot`: its three tasks, and its scenes.

use approx::assert_relative_eq;
use costate_sims::robot::Task;
use ndarray::{Array1, Array2, Axis, Ix1, Ix2, s};

use crate::support::*;

const ROBOT: &str = env!("CARGO_BIN_EXE_robot");
const RUN: &str = include_str!("../robot/scenes/run.toml");
const SWING_UP: &str = include_str!("../robot/scenes/swing-up.toml");
const WEIGH: &str = include_str!("../robot/scenes/weigh.toml");

/// A puck of 2 kg on a rail, which a force from -4 to 6 pushes.
const PUCK: &str = r#"<mujoco>
  <option timestep="0.05"/>
  <worldbody>
    <body name="puck">
      <joint name="rail" type="slide" axis="1 0 0" damping="0.5"/>
      <geom size="0.1" mass="2"/>
    </body>
  </worldbody>
  <actuator><motor joint="rail" ctrlrange="-4 6"/></actuator>
</mujoco>"#;

const REACH: &str = r#"model = "puck.xml"

[policy]
steps = 40
observations = [{ of = "qpos" }, { of = "qvel", clip = 1.5 }]
alive_bonus = 1
healthy = [{ of = "qpos", above = -0.5, below = 2, margin = 0.2 }]

[[reward]]
of = "qpos(rail)"
target = 1
measure = "squares"
weight = -1

[learning]
worlds = 16
horizon = 20
actor = [32]
critic = [32]
actor_lambda = 1
action_step = 0.1

[training]
optimiser = "adam"
rate = 0.005
final_rate = 0.001
iterations = 40
"#;

fn with_puck(scene: &str) -> Desk {
    let desk = Desk::new(ROBOT, scene);
    desk.write("puck.xml", PUCK);
    desk
}

/// The puck's position and velocity after a step, whose damping is implicit.
fn pushed([x, v]: [f32; 2], force: f32) -> [f32; 2] {
    let v = (2.0 * v + 0.05 * force) / (2.0 + 0.05 * 0.5);
    [x + 0.05 * v, v]
}

#[test]
fn a_policy_learns_resumes_exactly_and_runs_from_its_arrays() {
    let desk = with_puck(REACH);
    let report = desk.run("scene.toml --device cpu --out whole --export");
    let [before, after] = ["Before", "After"].map(|line| reported(&report, line, "episodes is"));
    // No constant force gets more than 23.4, and the best gains of a saturated servo get 31.9.
    assert!(before < 22.0 && after > 26.0, "{report}");

    desk.run("scene.toml --device cpu --out parts --iterations 5");
    desk.run("--device cpu --out parts --resume");
    assert_eq!(desk.losses("parts"), desk.losses("whole"));

    let arrays = desk.read_npz("whole/weights.npz");
    let list = |name: &str| arrays[name].clone().into_dimensionality::<Ix1>().unwrap();
    let layer = |x: Array1<f32>, k: usize| {
        let weights = arrays[&format!("weights_{k}")].view().into_dimensionality::<Ix2>().unwrap();
        x.dot(&weights) + list(&format!("bias_{k}"))
    };
    let (mut state, mut total) = ([0.0f32; 2], 0.0);
    for frame in desk.read_npy("whole/trajectory.npy").outer_iter().take(40) {
        assert_relative_eq!(state[..], frame.as_slice().unwrap()[..], epsilon = 1e-4);
        let seen = Array1::from(vec![state[0], state[1].clamp(-1.5, 1.5)]);
        let x = (seen - list("observation_mean")) / list("observation_deviation");
        let action = layer(layer(x, 0).mapv(|x| x / (1.0 + (-x).exp())), 1)[0];
        state = pushed(state, 1.0 + 5.0 * action.tanh());
        total += 1.0 - (state[0] - 1.0).powi(2);
    }
    assert_relative_eq!(f64::from(total), after, epsilon = 0.06);
}

#[test]
fn ilqr_finds_the_fastest_push_within_the_limits() {
    let scene = r#"model = "puck.xml"
        trajectory.steps = 20
        reward = [
            { of = "xpos(puck)[0]", rate = true, weight = 1 },
            { of = "qvel", measure = "squares", weight = -1000, final = true },
        ]"#;
    let desk = with_puck(scene);
    desk.run("scene.toml --device cpu --out run");
    // To get far and then stand, it pushes as hard as it can, and then brakes as hard as it can.
    let ctrl = &desk.read_npz("run/weights.npz")["ctrl"];
    assert!(ctrl.slice(s![..8, 0]).iter().all(|&force| force == 6.0), "{ctrl}");
    assert!(ctrl.slice(s![9.., 0]).iter().all(|&force| force == -4.0), "{ctrl}");
    let [_, speed] = ctrl.iter().fold([0.0; 2], |state, &force| pushed(state, force));
    assert!(speed.abs() < 0.01, "{speed}");
}

#[test]
fn ilqr_finds_the_optimum_of_a_cost_on_the_rate_of_the_controls() {
    let scene = r#"model = "puck.xml"
        trajectory.steps = 6
        reward = [
            { of = "qvel", weight = 4000, final = true },
            { of = "ctrl", rate = true, measure = "squares", weight = -1 },
        ]"#;
    let desk = with_puck(scene);
    desk.run("scene.toml --device interpreter --out run");
    // A rise of the force stays to the end. It pays 4000 times the speed that it adds, and costs 400 rise².
    let rise = |step: usize| 5.0 * (step..6).fold([0.0; 2], |state, _| pushed(state, 1.0))[1];
    for (step, &force) in desk.read_npz("run/weights.npz")["ctrl"].iter().enumerate() {
        assert_relative_eq!(force, (0..=step).map(rise).sum::<f32>(), max_relative = 1e-3);
    }
}

#[test]
fn a_urdf_robot_is_driven_within_its_effort() {
    let urdf = r#"<robot name="slider"> <link name="rail"/>
        <link name="puck"> <collision> <geometry> <sphere radius="0.1"/> </geometry> </collision> </link>
        <joint name="along" type="prismatic">
          <parent link="rail"/> <child link="puck"/> <limit effort="3"/> </joint> </robot>"#;
    let scene = r#"model = "slider.urdf"
        trajectory.steps = 2
        reward = [{ of = "qvel", weight = 1 }]"#;
    let desk = Desk::new(ROBOT, scene);
    desk.write("slider.urdf", urdf);
    desk.refuses("scene.toml", "`motors = true`");
    desk.write("scene.toml", format!("{scene}\nworld.motors = true"));
    desk.run("scene.toml --device interpreter --out run");
    assert_eq!(desk.read_npz("run/weights.npz")["ctrl"].as_slice().unwrap(), [3.0, 3.0]);
}

#[test]
fn a_run_does_not_resume_once_an_included_file_has_changed() {
    let scene = r#"model = "main.xml"
        trajectory.steps = 2
        reward = [{ of = "qvel", weight = 1 }]"#;
    let desk = with_puck(scene);
    desk.write("main.xml", "<mujoco> <include file='puck.xml'/> </mujoco>");
    desk.run("./scene.toml --device interpreter --out run --iterations 1");
    desk.run("--device interpreter --out run --resume --iterations 1");
    desk.write("puck.xml", PUCK.replace("0.5", "0.7"));
    desk.refuses("--device interpreter --out run --resume", "has changed");
}

#[test]
fn the_cart_swings_its_poles_up() {
    let desk = Desk::new(ROBOT, SWING_UP);
    desk.run("scene.toml --device cpu --out run --export --every 150");
    let last = desk.read_npy("run/trajectory.npy").index_axis_move(Axis(0), 1);
    let upright = [0.0, std::f32::consts::PI, 0.0, 0.0, 0.0, 0.0];
    assert_relative_eq!(last.as_slice().unwrap()[..], upright[..], epsilon = 0.2);
}

#[test]
fn masses_and_a_hidden_friction_are_found_through_contact() {
    let changes = [("steps = 2500", "steps = 1000"), ("guess = 0.3", "guess = 0.05")];
    let report = Desk::new(ROBOT, &edit(WEIGH, &changes)).run("scene.toml --device cpu");
    for name in ["mass_carriage", "mass_thigh", "mass_shin", "friction_floor"] {
        assert!(reported(&report, &format!("Found {name}"), "the error is") < 2.0, "{report}");
    }
}

#[test]
fn a_fit_reads_positions_alone_and_names_files_that_do_not_match() {
    let scene = r#"model = "puck.xml"
        fit.mass.puck = { guess = 5 }
        fit.damping.rail = { guess = 0.1 }
        recording = { qpos = "qpos.npy", ctrl = "ctrl.npy", segment = 20 }"#;
    let desk = with_puck(scene);
    let ctrl = Array2::from_shape_fn((40, 1), |(step, _)| 3.0 * (0.3 * step as f32).cos());
    let (mut qpos, mut state) = (Array2::zeros((41, 1)), [0.0, 1.0]);
    for step in 0..40 {
        state = pushed(state, ctrl[[step, 0]]);
        qpos[[step + 1, 0]] = state[0];
    }
    desk.write_npy("qpos.npy", &qpos);
    desk.write_npy("ctrl.npy", &ctrl);
    let report = desk.run("scene.toml --device cpu");
    assert_relative_eq!(reported(&report, "Found mass_puck", "="), 2.0, epsilon = 2e-3);
    assert_relative_eq!(reported(&report, "Found damping_rail", "="), 0.5, epsilon = 2e-3);

    desk.write_npy("ctrl.npy", &ctrl.slice(s![..30, ..]));
    desk.refuses("scene.toml", "it has 30 steps, but 41 frames need 40");
    desk.write_npy("qpos.npy", &qpos.t());
    desk.refuses("scene.toml", "it fits when transposed");
    desk.write("puck.xml", PUCK.replace("slide", "glide"));
    desk.refuses("scene.toml", "puck.xml, line 5");
}

#[test]
fn bad_scenes_are_refused_at_their_line() {
    refused::<Task>(
        RUN,
        &[
            ("bundled:dog.xml", "nowhere.xml", "cannot read nowhere.xml"),
            ("substeps = 3", "keyframe = 'crouch'", "no keyframe named \"crouch\""),
            ("substeps = 3", "integrator = 'leapfrog'", "unknown variant `leapfrog`"),
            ("qpos[2:]", "position", "expected a quantity such as"),
            ("qpos[2:]", "qpos[2:99]", "[2:99] is out of range, since the length is 15"),
            ("qpos[2:]", "qpos[-16]", "out of range"),
            ("qpos[2:]", "qpos[]", "out of range"),
            ("qpos[2:]", "qpos[5:2]", "has no entries"),
            ("qpos[2:]", "qpos[::2]", "expected an index or a slice"),
            ("qpos[2:]", "xpos(torso)", "no body named \"torso\"; it has [\"world\", \"trunk\""),
            ("qpos[2:]", "sensordata", "has no entries"),
            ("above = 0.2, margin", "margin", "give `above`, `below` or both"),
            ("below = 0.3", "below = -0.2", "nothing lies between"),
            ("rate = true", "final = true", "`final` is for trajectories"),
            ("rate = true", "target = [1, 2]", "expected 1 numbers, found 2"),
            ("rate = true", "target = 'far'", "expected a number, or a list"),
            ("worlds = 64", "discount = 99", "from 0 to 1"),
            ("[learning]\nworlds = 64", "[learning]\nworlds = 65536\nhorizon = 1024", "at most"),
            (
                "[training]\noptimiser = \"adam\"",
                "[training]\noptimiser = 'gradient-descent'",
                "adam",
            ),
        ],
    );
    refused::<Task>(SWING_UP, &[("iterations = 200", "rate = 0.1", "unknown field `rate`")]);
    refused::<Task>(
        WEIGH,
        &[
            ("mass.thigh", "weight.thigh", "unknown variant `weight`"),
            ("mass.thigh", "mass.femur", "no body named \"femur\""),
            ("mass.thigh", "mass.world", "no mass and no inertia"),
            ("mass.thigh", "mass.'thigh, carriage'", "named twice"),
            ("segment = 20", "segment = 2501", "only 2500 steps"),
            ("[recording]\nsteps = 2500", "[recording]", "name a file of `qpos`"),
        ],
    );
    let message = parse::<Task>("model = 'bundled:dog.xml'").unwrap_err().to_string();
    assert!(message.contains("[policy], [trajectory] and [fit]"), "{message}");
}
