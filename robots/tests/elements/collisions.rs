use std::fmt::Write;

use costate::{ndarray::ArrayD, prelude::*};

use super::{GRAVITY, assert_within, row, worlds_of, write};

const PLANE: &str = "type='plane' size='1 1 1'";
/// Each of these has its top at a height of zero.
const TABLE: &str = "type='box' size='0.3 0.2 0.1' pos='0 0 -0.1'";
const DRUM: &str = "type='cylinder' size='0.2 0.1' pos='0 0 -0.1'";
const RAIL: &str = "type='capsule' size='0.1' fromto='-0.3 0 -0.1 0.3 0 -0.1'";
const GLOBE: &str = "size='0.1' pos='0 0 -0.1'";

/// Each of these reaches 0.1 below its origin.
const BALL: &str = "size='0.1'";
const ROD: &str = "type='capsule' size='0.1' fromto='-0.15 0 0 0.15 0 0'";
const CROSSING_ROD: &str = "type='capsule' size='0.1' fromto='0 -0.5 0 0 0.5 0'";
const BRICK: &str = "type='box' size='0.3 0.2 0.1'";
const CAN: &str = "type='cylinder' size='0.15 0.1'";
const EGG: &str = "type='ellipsoid' size='0.2 0.15 0.1'";
const PYRAMID: &str = "type='mesh' mesh='pyramid'";

/// A pyramid on a pentagon, and a wedge on a triangle.
const MESHES: &str = "<asset>
    <mesh name='pyramid' vertex='0.2 0 -0.1  0.1 0.2 -0.1  -0.15 0.1 -0.1  -0.2 -0.1 -0.1  0.05 -0.2 -0.1  0 0 0.2'/>
    <mesh name='wedge' vertex='0.2 0 -0.1  -0.1 0.2 -0.1  -0.1 -0.2 -0.1  0 0 0.1'/></asset>";

/// With a constant impedance `d` and a time constant `τ`, `n` contacts carry a body at the depth
/// `g τ² (1 - d) / n`. So a body that is put there stays only if the number and the depths are right.
#[test]
fn each_shape_rests_on_its_number_of_contacts() -> Result<()> {
    let cases = [
        (PLANE, BALL, 1),
        (PLANE, ROD, 2),
        (PLANE, EGG, 1),
        (PLANE, CAN, 3),
        (PLANE, "type='cylinder' size='0.1 0.3' euler='90 0 0'", 2),
        (PLANE, BRICK, 4),
        (PLANE, PYRAMID, 4),
        (PLANE, "type='mesh' mesh='wedge'", 3),
        (GLOBE, BALL, 1),
        (DRUM, BALL, 1),
        (RAIL, BALL, 1),
        (RAIL, ROD, 2),
        (RAIL, CROSSING_ROD, 1),
        (TABLE, BALL, 1),
        (TABLE, ROD, 2),
        (TABLE, CROSSING_ROD, 2),
        (TABLE, BRICK, 4),
        (TABLE, "type='box' size='0.3 0.2 0.1' euler='0 0 45'", 8),
        (TABLE, "type='box' size='0.1 0.5 0.1'", 4),
    ];
    let (mut bodies, mut pairs) = (String::new(), String::new());
    for (k, (ground, shape, contacts)) in cases.into_iter().enumerate() {
        let height = 0.1 - GRAVITY * 0.1_f64.powi(2) * (1.0 - 0.9) / f64::from(contacts);
        let inertia = "<inertial pos='0 0 0' mass='1' diaginertia='1 1 1'/>";
        let slide = "<joint type='slide'/>";
        _ = write!(bodies, "<geom name='ground{k}' {ground}/>");
        _ = write!(
            bodies,
            "<body pos='0 0 {height}'>{slide}{inertia}<geom name='{k}' {shape}/></body>"
        );
        _ = write!(pairs, "<pair geom1='ground{k}' geom2='{k}'/>");
    }
    let defaults =
        "<default><geom contype='0'/><pair condim='1' solref='0.1 1' solimp='0.9 0.9'/></default>";
    let text =
        format!("{defaults}{MESHES}<worldbody>{bodies}</worldbody><contact>{pairs}</contact>");
    let (rt, worlds) = worlds_of::<f32>(&text, 1)?;
    worlds.step()?;
    let free_fall = GRAVITY * worlds.model().options.timestep;
    let shares = Vec::from_iter(row(&rt, worlds.qvel, 0)?.iter().map(|speed| speed / free_fall));
    assert_within(1e-4, &shares, &vec![0.0; cases.len()]);
    Ok(())
}

/// Sides that coincide to within rounding must not cost the stack a corner.
#[test]
fn equal_boxes_stay_stacked_in_single_precision() -> Result<()> {
    let brick = format!("<body pos='0 0 0.1'><freejoint/><geom {BRICK}/></body>");
    let text = format!(
        "<worldbody><frame pos='3 -2 1' euler='0 0 25'><geom {TABLE}/>{brick}</frame></worldbody>"
    );
    let (rt, worlds) = worlds_of::<f32>(&text, 1)?;
    worlds.advance(200)?;
    for _ in 0..200 {
        worlds.step()?;
        assert_within(2e-3, &row(&rt, worlds.qvel, 0)?, &[0.0; 6]);
    }
    assert_within(2e-4, &row(&rt, worlds.qpos, 0)?[..3], &[3.0, -2.0, 1.1]);
    Ok(())
}

/// One body carries all the shapes. The last world is upright, with parallel axes and coincident sides.
#[test]
fn slopes_in_single_precision_are_those_of_finite_differences() -> Result<()> {
    let geoms = |shapes: &[&str], masks: &str| -> String {
        shapes.iter().map(|shape| format!("<geom {shape} {masks}/>")).collect()
    };
    let grounds = geoms(&[PLANE], "conaffinity='1'")
        + &geoms(&[TABLE], "conaffinity='2'")
        + &geoms(&[RAIL], "conaffinity='4'")
        + &geoms(&[DRUM], "conaffinity='8'");
    let carried = geoms(&[BALL], "contype='14'")
        + &geoms(&[ROD], "contype='7'")
        + &geoms(&[BRICK], "contype='3'")
        + &geoms(&[CAN, EGG, PYRAMID], "contype='1'");
    let text = format!(
        "<default><geom contype='0' conaffinity='0' condim='1' solimp='0.5 0.5'/></default>{MESHES}
         <worldbody>{grounds}<body><freejoint/>{carried}</body></worldbody>"
    );
    let poses = [
        [0.02, 0.01, 0.08, 1.0, 0.01, 0.02, 0.2],
        [0.21, 0.12, 0.07, 1.0, -0.1, 0.15, 0.3],
        [0.25, -0.17, -0.02, 1.0, 0.2, 0.3, -0.4],
        [0.0, 0.0, 0.09, 1.0, 0.0, 0.0, 0.0],
    ];
    let (rt, worlds) = worlds_of::<f32>(&text, poses.len())?;
    write(&rt, worlds.qpos, &poses)?;
    let tape = rt.record(&[&worlds.qpos], || worlds.step())?;
    let ones = ArrayD::ones(vec![poses.len(), 6]);
    let slopes = tape.vjp(&Seed::new(worlds.qvel, &ones))?.read(worlds.qpos)?;
    assert!(slopes.iter().all(|slope| slope.is_finite()));

    let (rt, worlds) = worlds_of::<f64>(&text, 14)?;
    for (world, &pose) in poses[..3].iter().enumerate() {
        let mut moved = [pose; 14];
        (0..14).for_each(|k| moved[k][k / 2] += [1e-6, -1e-6][k % 2]);
        worlds.reset(None)?;
        write(&rt, worlds.qpos, &moved)?;
        worlds.step()?;
        let sums = rt.read(worlds.qvel)?.sum_axis(costate::ndarray::Axis(1));
        let differences = Vec::from_iter((0..7).map(|k| (sums[2 * k] - sums[2 * k + 1]) / 2e-6));
        assert!(differences[2].abs() > 0.1, "the body touches nothing");
        let found = Vec::from_iter((0..7).map(|k| f64::from(slopes[[world, k]])));
        assert_within(2e-3, &found, &differences);
    }
    Ok(())
}

#[test]
fn shapes_without_a_collider_may_come_close_but_not_touch() -> Result<()> {
    let slide = |(k, shape)| {
        format!(
            "\n<body name='{k}' pos='0.05 0.03 0.1'><joint type='slide'/><geom {shape} euler='0 0 20'/></body>"
        )
    };
    let rod = "type='capsule' size='0.1 0.3' zaxis='1 1 0'";
    let mut bodies =
        String::from_iter([CAN, EGG, BRICK, PYRAMID].into_iter().enumerate().map(slide));
    _ = write!(bodies, "\n<body pos='0.05 0.03 0.1'><joint type='slide'/><geom {rod}/></body>");
    let text = format!(
        "<default><geom conaffinity='0'/></default>{MESHES}
         <worldbody><geom {DRUM} conaffinity='1'/>{bodies}</worldbody>"
    );
    let (rt, worlds) = worlds_of::<f32>(&text, 1)?;
    let step_from = |heights: [f64; 5]| {
        write(&rt, worlds.qpos, &[heights])?;
        worlds.step()?;
        rt.synchronise()
    };
    step_from([1e-4; 5])?;
    for body in 0..5 {
        let heights = std::array::from_fn(|k| if k == body { -1e-4 } else { 1e-4 });
        let message = step_from(heights).unwrap_err().to_string();
        let parts = ["cylinder of line 4", &format!("line {}", 5 + body), "not supported"];
        assert!(parts.iter().all(|part| message.contains(part)), "{message}");
    }
    Ok(())
}
