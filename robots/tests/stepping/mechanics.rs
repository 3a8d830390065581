//! Motions that are known in closed form.

use approx::assert_relative_eq;
use costate::prelude::*;
use costate_robots::Settings;

use super::{ball, batch, leg, on_floor};

const GRAVITY: f64 = 9.81;

#[test]
fn a_sliding_ball_ends_up_rolling_at_five_sevenths_of_its_speed() -> Result<()> {
    for options in
        ["<option cone='pyramidal'/>", "<option cone='elliptic' integrator='implicitfast'/>"]
    {
        let (rt, worlds) = batch::<f32>(&ball(0.1, options), 1, Settings::default())?;
        rt.set(worlds.qvel, (0, 0), 1.4)?;
        worlds.advance(400)?;
        assert_relative_eq!(rt.get(worlds.qvel, (0, 0))?, 1.0, max_relative = 2e-3);
        assert_relative_eq!(rt.get(worlds.qvel, (0, 4))?, 10.0, max_relative = 5e-3);
        assert_relative_eq!(rt.get(worlds.time, 0)?, 0.8, max_relative = 1e-5);
    }
    Ok(())
}

#[test]
fn limits_equalities_and_dry_friction_hold_their_loads() -> Result<()> {
    let slider = |name: &str, attributes: &str| {
        let geom = "<geom size='0.1' mass='2' contype='0' conaffinity='0'/>";
        format!("<body><joint name='{name}' type='slide' {attributes}/>{geom}</body>")
    };
    let soft = "solimplimit='0.9 0.9 0.001' solreflimit='0.02 1'";
    let bodies = slider("limited", &format!("range='-0.01 1' {soft}"))
        + &slider("held", "")
        + &slider("braked", "frictionloss='5'");
    let equality =
        "<equality><joint joint1='held' polycoef='0.3' solimp='0.9 0.9 0.001'/></equality>";
    let (rt, worlds) = batch::<f64>(&on_floor(&bodies, equality), 1, Settings::default())?;
    worlds.advance(500)?;

    // At rest `qacc` is zero, so the weight `d / (1 - d)` times the spring `r / (d τ²)` carries gravity.
    let sag = GRAVITY * 0.1 * 0.02 * 0.02;
    assert_relative_eq!(rt.get(worlds.qpos, (0, 0))?, -0.01 - sag, epsilon = 1e-9);
    assert_relative_eq!(rt.get(worlds.qpos, (0, 1))?, 0.3 - sag, epsilon = 1e-9);
    assert_relative_eq!(rt.get(worlds.qvel, (0, 2))?, 5.0 / 2.0 - GRAVITY, epsilon = 1e-9);
    Ok(())
}

#[test]
fn runge_kutta_steps_keep_the_energy_of_a_tumbling_body() -> Result<()> {
    let body = "<body pos='0 0 9'><freejoint/><inertial pos='0 0 0' mass='1' diaginertia='1 2 2.5'/></body>";
    let model = on_floor(body, "<option integrator='RK4'/>");
    let (rt, worlds) = batch::<f64>(&model, 1, Settings::default())?;
    rt.write(worlds.qvel, &costate::ndarray::array![[0.0, 0.0, 0.0, 0.1, 8.0, 0.1]])?;
    worlds.advance(500)?;
    let qvel = rt.read(worlds.qvel)?;
    let energy = qvel[[0, 3]].powi(2) + 2.0 * qvel[[0, 4]].powi(2) + 2.5 * qvel[[0, 5]].powi(2);
    assert!(qvel[[0, 3]] < -0.1, "it tumbles: {qvel}");
    assert_relative_eq!(energy, 0.01 + 128.0 + 0.025, max_relative = 1e-9);
    assert_relative_eq!(rt.get(worlds.qpos, (0, 2))?, 9.0 - 0.5 * GRAVITY, epsilon = 1e-9);
    Ok(())
}

#[test]
fn applied_forces_act_at_the_centre_of_mass() -> Result<()> {
    let (rt, worlds) = batch::<f64>(&ball(1.0, ""), 1, Settings::default())?;
    rt.set(worlds.xfrc_applied, (0, 1), [4.0, 0.0, 0.0, 0.0, 0.0, 0.08])?;
    rt.set(worlds.qfrc_applied, (0, 2), 2.0 * GRAVITY)?;
    worlds.advance(50)?;
    let expected = costate::ndarray::array![[0.2, 0.0, 0.0, 0.0, 0.0, 1.0]].into_dyn();
    assert!((rt.read(worlds.qvel)? - expected).abs().sum() < 1e-12);
    Ok(())
}

#[test]
fn a_robot_far_from_the_origin_keeps_its_digits_in_f32() -> Result<()> {
    let (rt, worlds) = batch::<f32>(&leg(""), 2, Settings::default())?;
    rt.fill(worlds.ctrl, 0.5)?;
    rt.set(worlds.qpos, (1, 0), 300.0)?;
    worlds.advance(20)?;
    let qvel = rt.read(worlds.qvel)?;
    for dof in 0..7 {
        assert_relative_eq!(qvel[[1, dof]], qvel[[0, dof]], epsilon = 1e-3, max_relative = 1e-3);
    }
    Ok(())
}
