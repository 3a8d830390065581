//! The physics of a batch, and its derivatives.

mod batches;
mod crowds;
mod derivatives;
mod mechanics;
mod random_robots;

use costate::prelude::*;
use costate_robots::{Model, Settings, Worlds};

/// A model of these bodies over a floor. `rest` holds the other sections.
fn on_floor(bodies: &str, rest: &str) -> Model {
    let floor = "<geom name='floor' type='plane' size='1 1 1' friction='0.5'/>";
    let text = format!("<mujoco><worldbody>{floor}{bodies}</worldbody>{rest}</mujoco>");
    Model::parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// A ball of 2 kg and 0.1 m whose centre is at this height.
fn ball(height: f64, rest: &str) -> Model {
    let geom = "<geom size='0.1' mass='2' friction='0.5'/>";
    on_floor(&format!("<body pos='0 0 {height}'><freejoint/>{geom}</body>"), rest)
}

/// A leg with a motor in its knee, whose foot is in the floor.
fn leg(rest: &str) -> Model {
    let bodies = "<body pos='0 0 0.548'><freejoint/>
          <geom type='capsule' size='0.05' fromto='0 0 0 0.1 0 -0.25' friction='0.5'/>
          <body pos='0.1 0 -0.25'><joint name='knee' axis='0 1 0' range='-1 30' damping='0.3'/>
            <geom type='capsule' size='0.05' fromto='0 0 0 -0.1 0.02 -0.25' friction='0.5'/></body></body>";
    on_floor(bodies, &format!("<actuator><motor joint='knee' gear='5'/></actuator>{rest}"))
}

fn batch<T: Real>(model: &Model, count: usize, settings: Settings) -> Result<(Runtime, Worlds<T>)> {
    let rt = Runtime::new(Device::interpreter())?;
    let worlds = Worlds::with(&rt, model, count, &settings)?;
    Ok((rt, worlds))
}

/// A loss, and the kernel that sets it to a weighted sum of the squares of the velocities.
fn loss_of<T: Real>(rt: &Runtime, worlds: &Worlds<T>) -> Result<(Field<T>, Kernel)> {
    let (loss, qvel) = (rt.field::<T>("loss", [])?, worlds.qvel);
    let measure = rt.kernel("measure", || {
        loss.set((), 0.0);
        parallel_over(qvel, |cell| loss.add((), (qvel.at(cell) + cell[1].cast::<T>()).squared()));
    })?;
    Ok((loss, measure))
}
