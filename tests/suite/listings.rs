//! Snapshots of the optimised IR, which is the same for every back end.

use costate::{Phase, prelude::*};

fn ir_of(rt: &Runtime, kernel: &str, phase: Phase) -> Result<String> {
    let listings = rt.listings()?.into_iter();
    let own = listings.filter(|listing| listing.kernel == kernel && listing.phase == phase);
    Ok(own.map(|listing| listing.ir).collect())
}

#[test]
fn constant_offsets_fold_and_repeated_loads_merge() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let x = rt.tree(|root| root.dense([10]).offset([-1]).place::<f32>("x"))?;
    let y = rt.field::<f32>("y", [8])?;
    let shift = |i: Expr<i32>, by: i32| x.at(i + 2 + (by - 2));
    let stencil = rt.kernel("stencil", || {
        parallel(8, |i| y.set(i, shift(i, 1) * x.at(i + 1) - shift(i, -1) * shift(i, 0)));
    })?;
    stencil.launch(())?;
    assert_eq!(ir_of(&rt, "stencil", Phase::Forward)?, include_str!("listings/stencil.ir"));
    Ok(())
}

#[test]
fn updates_in_place_become_one_load_and_one_store() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let v = rt.field::<f32>("v", [8])?;
    let bounce = rt.kernel("bounce", |dt: Expr<f32>| {
        parallel(8, |i| {
            v.add(i, dt);
            when(v.at(i).lt(0.0), || v.set(i, v.at(i) * -0.5));
            v.set(i, v.at(i).sin());
        });
    })?;
    bounce.launch(0.5)?;
    assert_eq!(ir_of(&rt, "bounce", Phase::Forward)?, include_str!("listings/bounce.ir"));
    rt.record(&[&v], || bounce.launch(0.5))?;
    assert_eq!(ir_of(&rt, "bounce", Phase::Adjoint)?, include_str!("listings/bounce_adjoint.ir"));
    Ok(())
}
