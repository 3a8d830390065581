//! Minima under constraints.

use std::ops::ControlFlow::Continue;

use costate::{
    optim::{MovingAsymptotes, Objective},
    prelude::*,
};

use crate::support::*;

/// The point nearest to the origin that lies in two balls, with the loss and the constraints in any units.
fn balls<T: Real>(
    rt: &Runtime,
    start: [T; 3],
    units: [f64; 3],
) -> Result<(Field<T>, MovingAsymptotes<'static, T>)> {
    let (x, loss) = (field_of(rt, "x", &start)?, rt.field::<T>("loss", [])?);
    let constraints = rt.field::<T>("constraints", [3])?;
    let measure = rt.kernel("measure", || {
        let point = Vector::<T, 3>::from_fn(|axis| x.at(axis));
        loss.set((), units[0] * point.norm_squared());
        for (k, centre) in [[5.0, 2.0, 1.0], [3.0, 4.0, 3.0]].into_iter().enumerate() {
            constraints
                .set(k, units[k + 1] * ((point - vector::<T, 3>(centre)).norm_squared() - 9.0));
        }
        // This one is never active.
        constraints.set(2, point.x() - 100.0);
    })?;
    let objective = Objective::new(rt, &[&x], loss, move || measure.launch(()))?;
    let mut optimiser = MovingAsymptotes::new(objective, constraints);
    optimiser.bound(&x, 0.0..=5.0)?;
    Ok((x, optimiser))
}

/// The example of Svanberg's notes, which give its solution.
#[test]
fn two_active_constraints_are_met_from_any_start_and_in_any_units() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    for (start, units) in [([4.0f32, 3.0, 2.0], [1.0; 3]), ([0.0, -1.0, 5.0], [1e-12, 1e9, 1e-6])] {
        let (x, mut optimiser) = balls(&rt, start, units)?;
        optimiser.run(60, |_, _| Ok(Continue(())))?;
        assert_close(&rt.read(x)?, &[2.017519, 1.780011, 1.237507], 1e-4);
    }
    Ok(())
}

#[test]
fn another_optimiser_carries_on_from_the_asymptotes() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let (x, mut first) = balls(&rt, [4.0f32, 3.0, 2.0], [1.0; 3])?;
    first.run(4, |_, _| Ok(Continue(())))?;
    let (y, mut second) = balls(&rt, contents(&rt, x)?.try_into().unwrap(), [1.0; 3])?;
    second.asymptotes = first.asymptotes.clone();
    assert_eq!(first.step()?, second.step()?);
    assert_eq!(rt.read(x)?, rt.read(y)?);
    Ok(())
}

#[test]
fn bounds_must_be_finite_and_may_meet_and_a_hopeless_constraint_is_approached() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let (x, mut optimiser) = balls(&rt, [0.5f32; 3], [1.0; 3])?;
    optimiser.bound(&x, 0.0..)?;
    assert_refused(optimiser.step(), &["finite bounds"]);
    optimiser.bound(&x, 0.25..=0.25).and(optimiser.step())?;
    assert_eq!(contents(&rt, x)?, [0.25; 3]);
    optimiser.bound(&x, 0.0..=0.5).and(optimiser.run(20, |_, _| Ok(Continue(()))))?;
    assert_close(&rt.read(x)?, &[0.5; 3], 1e-6);
    Ok(())
}
