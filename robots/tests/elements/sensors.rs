use costate::{ndarray::array, prelude::*};
use costate_robots::Sensors;

use super::{GRAVITY, assert_within, row, worlds_of, write};

/// A bob of 2 kg, with a moment of 0.5, hangs 1 m below a hinge that is far from the origin.
#[test]
fn a_pendulum_reads_as_in_closed_form() -> Result<()> {
    let text = "<worldbody><body name='arm' pos='4096 0 0'><joint name='hinge' axis='0 -1 0'/>
          <inertial pos='0 0 -1' mass='2' diaginertia='0.5 0.5 0.5'/>
          <site name='pivot'/><site name='bob' pos='0 0 -1'/></body></worldbody>
        <actuator><motor name='motor' joint='hinge' gear='3'/></actuator>
        <sensor><accelerometer site='bob'/><force site='pivot'/><torque site='pivot'/>
          <velocimeter site='bob'/><gyro site='bob'/><subtreeangmom body='arm'/>
          <framepos objtype='site' objname='bob' reftype='site' refname='pivot'/>
          <jointvel joint='hinge' cutoff='1.5'/><actuatorpos actuator='motor'/></sensor>";
    let (rt, worlds) = worlds_of::<f32>(text, 1)?;
    let sensors = Sensors::new(&worlds)?;
    let (angle, speed, torque) = (0.5_f64, 2.0, 3.0);
    write(&rt, worlds.qpos, &[[angle]])?;
    write(&rt, worlds.qvel, &[[speed]])?;
    write(&rt, worlds.ctrl, &[[1.0]])?;
    let tape = rt.record(&[&worlds.qpos], || sensors.update())?;

    let (sine, cosine) = angle.sin_cos();
    let along = (torque - 2.0 * GRAVITY * sine) / 2.5 + GRAVITY * sine;
    let inwards = speed * speed + GRAVITY * cosine;
    let vectors = [
        [along, 0.0, inwards],
        [2.0 * along, 0.0, 2.0 * inwards],
        [0.0, -torque, 0.0],
        [speed, 0.0, 0.0],
        [0.0, -speed, 0.0],
        [0.0, -0.5 * speed, 0.0],
        [0.0, 0.0, -1.0],
    ];
    let readings = [vectors.as_flattened(), &[1.5, 3.0 * angle]].concat();
    assert_within(1e-5, &row(&rt, sensors.sensordata, 0)?, &readings);
    assert_within(1e-6, &row(&rt, sensors.xipos, 0)?[3..], &[4096.0 + sine, 0.0, -cosine]);
    let cvel = [0.0, -speed, 0.0, speed * cosine, 0.0, speed * sine];
    assert_within(1e-6, &row(&rt, sensors.cvel, 0)?[6..], &cvel);
    let cinert = [0.5, 0.5, 0.5, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 2.0];
    assert_within(1e-6, &row(&rt, sensors.cinert, 0)?[10..], &cinert);
    assert_within(1e-6, &row(&rt, sensors.qfrc_actuator, 0)?, &[torque]);

    let direction = Seed::new(worlds.qpos, &array![[1.0]]);
    let slopes = tape.jvp(&direction, &[&sensors.sensordata])?.field(sensors.sensordata)?;
    assert_within(
        1e-5,
        &row(&rt, slopes, 0)?[..3],
        &[0.2 * GRAVITY * cosine, 0.0, -GRAVITY * sine],
    );
    Ok(())
}

/// Bodies of 1, 2 and 3 kg come to rest on the floor, on a tendon's limit and on a weld.
#[test]
fn what_holds_a_body_carries_its_weight() -> Result<()> {
    let text = "<worldbody><geom type='plane' size='1 1 1'/><site name='hook' pos='1 0 2'/>
          <body pos='0 0 0.1'><joint type='slide'/><geom size='0.1' mass='1'/>
            <site name='sole' type='box' size='0.1 0.1 0.01' pos='0 0 -0.1'/>
            <site name='crown' type='capsule' size='0.01 0.02' pos='0 0 0.1'/></body>
          <body pos='1 0 1'><joint type='slide'/><geom size='0.1' mass='2'/><site name='eye'/></body>
          <body name='beam' pos='2 0 1'><freejoint/><geom size='0.1' mass='3' pos='0.3 0 0'/></body></worldbody>
        <tendon><spatial range='0 1'><site site='hook'/><site site='eye'/></spatial></tendon>
        <equality><weld body1='beam' anchor='2 0 1'/></equality>
        <sensor><touch site='sole'/><touch site='crown'/></sensor>";
    let (rt, worlds) = worlds_of::<f64>(text, 1)?;
    let sensors = Sensors::new(&worlds)?;
    worlds.advance(1500)?;
    let tape = rt.record(&[&worlds.qvel], || sensors.update())?;
    assert_within(1e-6, &row(&rt, sensors.sensordata, 0)?, &[GRAVITY, 0.0]);
    let weights = [0.0, 1.0, 2.0, 3.0].map(|mass| [0.0, 0.0, 0.0, 0.0, 0.0, mass * GRAVITY]);
    assert_within(1e-6, &row(&rt, sensors.cfrc_ext, 0)?, weights.as_flattened());

    let slope = tape.vjp(&Seed::new(sensors.sensordata, &array![[1.0, 0.0]]))?.read(worlds.qvel)?;
    rt.set(worlds.qvel, [0, 0], 1e-3)?;
    sensors.update()?;
    let difference = (row(&rt, sensors.sensordata, 0)?[0] - GRAVITY) / 1e-3;
    assert_within(1e-4, &[slope[[0, 0]]], &[difference]);
    Ok(())
}
