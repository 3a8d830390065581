//! Colliders, tendons, actuators, drag and sensors, against closed forms and finite differences.

mod actuators;
mod collisions;
mod sensors;
mod tendons;

use costate::{ndarray::Array2, prelude::*};
use costate_robots::{Model, Worlds};

const GRAVITY: f64 = 9.81;

/// So many worlds of the model whose root element holds this text.
fn worlds_of<T: Real>(sections: &str, count: usize) -> Result<(Runtime, Worlds<T>)> {
    let rt = Runtime::new(Device::cpu())?;
    let worlds = Worlds::new(&rt, &Model::parse(&format!("<mujoco>{sections}</mujoco>"))?, count)?;
    Ok((rt, worlds))
}

fn write<T: Real, const N: usize>(rt: &Runtime, field: Field<T>, rows: &[[f64; N]]) -> Result<()> {
    rt.write(field, &Array2::from(rows.to_vec()).mapv(T::of))
}

/// The scalars of one world.
fn row<E: Element<Scalar: Real>>(rt: &Runtime, field: Field<E>, world: usize) -> Result<Vec<f64>> {
    let all = rt.read(field)?;
    Ok(all.index_axis(costate::ndarray::Axis(0), world).iter().map(|x| x.as_f64()).collect())
}

/// The tolerance is relative to 1 plus each expected value.
#[track_caller]
fn assert_within(tolerance: f64, found: &[f64], expected: &[f64]) {
    let is_near = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance * (1.0 + b.abs());
    let agree = found.len() == expected.len() && found.iter().zip(expected).all(is_near);
    assert!(agree, "{found:?} is not {expected:?}");
}
