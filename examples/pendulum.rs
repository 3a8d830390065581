//! How a pendulum's angle after ten seconds depends on where it started, to second order.

use costate::{ndarray::arr0, prelude::*};

fn main() -> Result<()> {
    let rt = Runtime::new(Device::best())?;
    let (angle, speed) = (rt.field::<f32>("angle", [])?, rt.field::<f32>("speed", [])?);
    let swing = rt.kernel("swing", |dt: Expr<f32>| {
        // The torque is the gradient of the energy, taken inside the kernel.
        speed.add((), -dt * gradient(angle.at(()), |angle| 9.8 * (1.0 - angle.cos())));
        angle.add((), dt * speed.at(()));
    })?;

    rt.set(angle, (), 1.0)?;
    let tape = rt.record(&[&angle], || (0..10_000).try_for_each(|_| swing.launch(1e-3)))?;
    let nudge = Seed::new(angle, &arr0(1.0));
    println!("angle         {}", rt.get(angle, ())?);
    println!("reverse mode  {}", tape.gradient(angle)?.read(angle)?);
    println!("forward mode  {}", tape.jvp(&nudge, &[&angle])?.read(angle)?);
    println!("second order  {}", tape.hvp(angle, &nudge)?.read(angle)?);
    Ok(())
}
