//! Worlds are independent, can be reset one by one, and refuse what they cannot do.

use costate::{ndarray::s, prelude::*};
use costate_robots::{Parameter, Settings, Worlds};

use super::{ball, batch, leg, on_floor};

#[test]
fn a_world_that_blew_up_harms_no_other_and_can_be_reset() -> Result<()> {
    let (rt, worlds) = batch::<f32>(&leg(""), 19, Settings::default())?;
    let reset = rt.kernel("reset", |world: Expr<i32>| worlds.reset_world(world, None))?;
    rt.set(worlds.qvel, (17, 6), f32::NAN)?;
    rt.set(worlds.qvel, (3, 6), 1e18)?;
    worlds.advance(10)?;
    let after_ten = rt.read(worlds.qpos)?;
    assert!(after_ten[[17, 7]].is_nan());
    assert_eq!(after_ten.slice(s![18, ..]), after_ten.slice(s![0, ..]));

    reset.launch(17)?;
    worlds.advance(10)?;
    assert_eq!(rt.read(worlds.qpos)?.slice(s![17, ..]), after_ten.slice(s![0, ..]));
    Ok(())
}

#[test]
fn a_varied_parameter_acts_as_it_would_in_the_file() -> Result<()> {
    let model = |mass: f64| {
        let inertial =
            format!("<inertial pos='0 0 0' mass='{mass}' diaginertia='0.01 0.01 0.01'/>");
        on_floor(
            &format!("<body pos='0 0 0.1'><freejoint/>{inertial}<geom size='0.1'/></body>"),
            "",
        )
    };
    let varying = Settings { varying: vec![Parameter::BodyMass], ..Settings::default() };
    let (rt, varied) = batch::<f64>(&model(1.0), 2, varying)?;
    rt.set(varied.parameter(Parameter::BodyMass)?, (1, 1), 7.0)?;
    let plain = Worlds::<f64>::new(&rt, &model(7.0), 2)?;
    for worlds in [&varied, &plain] {
        rt.fill(worlds.qfrc_applied, -3.0)?;
        worlds.advance(30)?;
    }
    let gap = (rt.read(varied.qvel)? - rt.read(plain.qvel)?).abs();
    assert!(gap.slice(s![1, ..]).sum() < 1e-10 && gap.slice(s![0, ..]).sum() > 1e-3, "{gap}");
    Ok(())
}

#[test]
fn every_contact_of_a_crowd_counts() -> Result<()> {
    let feet = (0..100).map(|k| {
        format!(
            "<geom size='0.01' pos='{} {} 0' mass='0.01' condim='1' priority='1'/>",
            k / 10,
            k % 10
        )
    });
    let body =
        format!("<body pos='0 0 0.01'><joint type='slide'/>{}</body>", String::from_iter(feet));
    let soft = "<default><geom solimp='0.5 0.5 0.001'/></default>";
    let (rt, worlds) = batch::<f64>(&on_floor(&body, soft), 1, Settings::default())?;
    worlds.advance(400)?;
    // One contact would sink by `g (1 - d) τ²`, and an inverse weight is a mean over three directions.
    let depth = 9.81 * 0.5 * 0.02 * 0.02 / 3.0 / 100.0;
    approx::assert_relative_eq!(rt.get(worlds.qpos, (0, 0))?, -depth, max_relative = 1e-6);
    Ok(())
}

#[test]
fn bad_arguments_are_named() -> Result<()> {
    let (rt, worlds) = batch::<f32>(&ball(1.0, ""), 1, Settings::default())?;
    let mut frozen = ball(1.0, "");
    frozen.options.timestep = 0.0;
    let smoothing = Settings { smoothing: Some(f64::NAN), ..Settings::default() };
    let errors = [
        ("at least one world", Worlds::<f32>::new(&rt, worlds.model(), 0).err()),
        ("`timestep`", Worlds::<f32>::new(&rt, &frozen, 1).err()),
        ("`smoothing`", Worlds::<f32>::with(&rt, worlds.model(), 1, &smoothing).err()),
        ("`Settings::varying`", worlds.parameter(Parameter::GeomSize).err()),
        ("no keyframe 3", worlds.reset(Some(3)).err()),
    ];
    for (cause, error) in errors {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(cause)), "{error:?}");
    }
    Ok(())
}
