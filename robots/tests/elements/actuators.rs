use std::f64::consts::{PI, TAU};

use costate::prelude::*;

use super::{assert_within, row, worlds_of, write};

/// A model with no gravity, and a slider of 2 kg for each name.
fn sliders(options: &str, joints: &[&str], actuators: &str) -> String {
    let slider = |joint| {
        format!("<body><joint type='slide' {joint}/><geom size='0.1' mass='2' contype='0'/></body>")
    };
    let bodies = String::from_iter(joints.iter().map(slider));
    format!(
        "<option gravity='0 0 0' {options}/><worldbody>{bodies}</worldbody><actuator>{actuators}</actuator>"
    )
}

#[test]
fn forces_and_activations_follow_their_laws() -> Result<()> {
    let actuators = "<motor joint='a' gear='3' ctrlrange='-1 1'/>
        <position joint='b' kp='8' dampratio='0.5'/>
        <velocity joint='c' kv='10' forcerange='-4 4'/>
        <general joint='d' dyntype='filterexact' dynprm='0.1' actearly='true'/>
        <intvelocity joint='e' kp='4' actrange='0 0.6'/>
        <muscle joint='f' lengthrange='-0.05 0.25' force='10'/>";
    let joints = ["name='a'", "name='b'", "name='c'", "name='d'", "name='e'", "name='f'"];
    let (rt, worlds) = worlds_of::<f32>(
        &sliders("timestep='0.1' integrator='implicitfast'", &joints, actuators),
        1,
    )?;
    write(&rt, worlds.qpos, &[[0.0, 0.5, 0.0, 0.0, 0.25, 0.35]])?;
    write(&rt, worlds.act, &[[0.0, 0.5, 0.5]])?;
    rt.fill(worlds.ctrl, 2.0)?;
    worlds.step()?;

    let filtered = 2.0 * (1.0 - (-1.0_f64).exp());
    // The muscle is at 1.15 optimal lengths: a quarter of the way down its bell.
    let (active, passive) = (10.0 * 0.5 * (1.0 - 2.0 / 16.0), 10.0 * 1.3 * 0.5 * 0.25);
    let forces = [3.0, 12.0, 4.0, filtered, 1.0, -active - passive];
    // The saturated servo adds no damping.
    let dampings = [0.0, 4.0, 0.0, 0.0, 0.0, active * 2.0 / 1.5];
    let speeds = Vec::from_iter((0..6).map(|k| 0.1 * forces[k] / (2.0 + 0.1 * dampings[k])));
    assert_within(1e-6, &row(&rt, worlds.qvel, 0)?, &speeds);
    assert_within(1e-6, &row(&rt, worlds.act, 0)?, &[filtered, 0.6, 0.5 + 0.1 * 0.5 / 0.0125]);
    Ok(())
}

#[test]
fn a_servo_on_a_ball_joint_takes_the_shorter_way() -> Result<()> {
    let text = "<option timestep='1'/><worldbody><body><joint name='ball' type='ball'/>
          <inertial pos='0 0 0' mass='1' diaginertia='1 1 1'/></body></worldbody>
        <actuator><intvelocity joint='ball' gear='0 1 0' kp='2'/></actuator>";
    let (rt, worlds) = worlds_of::<f64>(text, 1)?;
    rt.fill(worlds.act, 6.0)?;
    worlds.step()?;
    assert_within(1e-12, &row(&rt, worlds.qvel, 0)?, &[0.0, 2.0 * (6.0 - TAU), 0.0]);
    assert_within(1e-12, &row(&rt, worlds.act, 0)?, &[6.0 - TAU]);
    Ok(())
}

#[test]
fn a_muscle_gets_its_strength_and_its_range_from_the_model() -> Result<()> {
    let muscle = "<muscle joint='a' gear='4' scale='100'/>";
    let joint = "name='a' range='-1 2' solimplimit='0.9 0.9'";
    let (_, worlds) = worlds_of::<f64>(&sliders("", &[joint], muscle), 1)?;
    let calibrated = &worlds.model().actuators()[0];
    // The search pushes with 20 m/s², and the limits yield by that times τ² (1 - d).
    let beyond = 20.0 * 0.02_f64.powi(2) * 0.1;
    let range = [4.0 * (-1.0 - beyond), 4.0 * (2.0 + beyond)];
    assert_within(1e-9, &calibrated.lengthrange.unwrap(), &range);
    assert_within(1e-12, &[calibrated.gainprm[2], calibrated.biasprm[2]], &[100.0 / 2.0; 2]);

    let message =
        worlds_of::<f64>(&sliders("", &["name='a'"], muscle), 1).err().unwrap().to_string();
    assert!(message.contains("line 1") && message.contains("`lengthrange`"), "{message}");
    Ok(())
}

#[test]
fn a_box_meets_the_drag_of_its_faces() -> Result<()> {
    let text = "<option gravity='0 0 0' timestep='0.01' density='10' viscosity='0.5' wind='-1 0 0'/>
        <worldbody><body><freejoint/><geom type='box' size='0.3 0.2 0.1' mass='3'/></body></worldbody>";
    let (rt, worlds) = worlds_of::<f32>(text, 1)?;
    write(&rt, worlds.qvel, &[[2.0, 0.0, 0.0, 0.0, 0.0, -4.0]])?;
    worlds.step()?;
    let force = 2.0 * 10.0 * 0.2 * 0.1 * 9.0 + 6.0 * PI * 0.5 * 0.2 * 3.0;
    let torque = 0.5 * 10.0 * 0.1 * (0.0081 + 0.0016) * 16.0 + 8.0 * PI * 0.5 * 0.008 * 4.0;
    let expected = [2.0 - 0.01 * force / 3.0, 0.0, 0.0, 0.0, 0.0, -4.0 + 0.01 * torque / 0.13];
    assert_within(1e-6, &row(&rt, worlds.qvel, 0)?, &expected);
    Ok(())
}
