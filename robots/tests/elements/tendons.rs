use std::f64::consts::PI;

use costate::prelude::*;
use costate_robots::Sensors;

use super::{assert_within, row, worlds_of, write};

/// Tendons run from (-2, 0, 0) past obstacles of radius 1 at the origin, to a site that circles them at a
/// distance of 2. One more ends 3 higher, and the last has a pulley.
#[test]
fn tendons_take_the_shortest_route_on_their_side() -> Result<()> {
    let routes = [
        "<geom geom='ball'/><site site='end'/>",
        "<geom geom='post'/><site site='end'/>",
        "<geom geom='post' sidesite='below'/><site site='end'/>",
        "<geom geom='ball' sidesite='inside'/><site site='end'/>",
        "<geom geom='post'/><site site='high'/>",
        "<site site='below'/><pulley divisor='2'/><site site='start'/><site site='end'/>",
    ];
    let (mut tendons, mut lengths, mut rates) = (String::new(), String::new(), String::new());
    for (k, route) in routes.iter().enumerate() {
        tendons += &format!("<spatial name='{k}'><site site='start'/>{route}</spatial>");
        lengths += &format!("<tendonpos tendon='{k}'/>");
        rates += &format!("<tendonvel tendon='{k}'/>");
    }
    let text = format!(
        "<default><geom contype='0'/></default><worldbody>
           <geom name='ball' size='1'/><geom name='post' type='cylinder' size='1 1'/>
           <site name='start' pos='-2 0 0'/><site name='below' pos='-0.5 -2 0'/><site name='inside'/>
           <body><joint axis='0 0 -1'/><geom size='0.1'/>
             <site name='end' pos='-2 0 0'/><site name='high' pos='-2 0 3'/></body></worldbody>
         <tendon>{tendons}</tendon><sensor>{lengths}{rates}</sensor>"
    );
    let expected = |angle: f64| {
        let chord = 4.0 * (angle / 2.0).sin();
        let around = |angle: f64| 2.0 * 3.0_f64.sqrt() + angle - 2.0 * PI / 3.0;
        let reflected = 2.0 * (5.0 - 4.0 * (angle / 2.0).cos()).sqrt();
        let (outside, through) =
            if angle > 2.0 * PI / 3.0 { (around(angle), chord) } else { (chord, reflected) };
        let below = if angle > 1.9 { around(2.0 * PI - angle) } else { outside };
        [outside, outside, below, through, outside.hypot(3.0), 2.5 + chord / 2.0]
    };

    let angles = [0.8, 2.7];
    let (rt, worlds) = worlds_of::<f32>(&text, 2)?;
    let sensors = Sensors::new(&worlds)?;
    write(&rt, worlds.qpos, &angles.map(|angle| [angle]))?;
    rt.fill(worlds.qvel, 1.0)?;
    let tape = rt.record(&[&worlds.qpos], || sensors.update())?;
    let direction = Seed::new(worlds.qpos, &rt.read(worlds.qvel)?);
    let slopes = tape.jvp(&direction, &[&sensors.sensordata])?.field(sensors.sensordata)?;
    for (world, angle) in angles.into_iter().enumerate() {
        let [before, at, after] = [-1e-3, 0.0, 1e-3].map(|by| expected(angle + by));
        let rates = Vec::from_iter((0..6).map(|k| (after[k] - before[k]) / 2e-3));
        let bends = Vec::from_iter((0..6).map(|k| (after[k] - 2.0 * at[k] + before[k]) / 1e-6));
        assert_within(1e-5, &row(&rt, sensors.sensordata, world)?, &[&at[..], &rates].concat());
        assert_within(1e-4, &row(&rt, slopes, world)?, &[rates, bends].concat());
    }
    Ok(())
}

#[test]
fn a_cable_never_pushes_and_a_spring_has_its_slack() -> Result<()> {
    let text = "<option gravity='0 0 0' timestep='1'/><worldbody><site name='hook'/>
          <body><joint type='slide'/><geom size='0.1' mass='1' contype='0'/><site name='load'/></body>
          <body><joint name='free' type='slide'/><geom size='0.1' mass='1' contype='0'/></body></worldbody>
        <tendon><spatial stiffness='3' damping='4' springlength='0 1'><site site='hook'/><site site='load'/></spatial>
          <fixed stiffness='3' springlength='1 2'><joint joint='free' coef='2'/></fixed></tendon>";
    let (rt, worlds) = worlds_of::<f64>(text, 3)?;
    write(&rt, worlds.qpos, &[[0.5, 0.75], [2.0, 1.5], [2.0, 0.0]])?;
    write(&rt, worlds.qvel, &[[1.0, 0.0], [-1.0, 0.0], [2.0, 0.0]])?;
    worlds.step()?;
    let tensions = [0.0, 3.0 * (1.0 - 4.0 / 5.0), 3.0 * (1.0 + 16.0 / 10.0)];
    assert_within(1e-12, &row(&rt, worlds.qvel, 0)?, &[1.0 - tensions[0], 0.0]);
    assert_within(1e-12, &row(&rt, worlds.qvel, 1)?, &[-1.0 - tensions[1], -6.0]);
    assert_within(1e-12, &row(&rt, worlds.qvel, 2)?, &[2.0 - tensions[2], 6.0]);
    Ok(())
}
