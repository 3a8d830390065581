//! Particles that act on each other: all pairs, neighbours, or through a grid.

use costate::{
    physics::{HashGrid, Spline, StencilNode},
    prelude::*,
};

use super::super::{
    inputs::{field_from, randomise, uniform},
    workload::Workload,
};

/// All pairs of n bodies, 8 steps. The gradient is by their first positions.
pub fn nbody(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    let (x, v) = (rt.field::<Vec3>("x", [n])?, rt.field::<Vec3>("v", [n])?);
    let loss = rt.field::<f32>("loss", [])?;
    randomise(rt, x, 1, 0.0..1.0)?;
    let step = rt.kernel("step", || {
        parallel(n, |i| {
            let pull = var(Vec3::zero());
            repeat(n, |j| {
                let d = x.at(j) - x.at(i);
                let r2 = d.norm_squared() + 0.01;
                pull.add(d / (r2 * r2.sqrt()));
            });
            v.add(i, 0.01 / n as f64 * pull.get());
        });
        parallel(n, |i| x.add(i, 0.01 * v.at(i)));
    })?;
    let measure = rt.kernel("measure", || parallel(n, |i| loss.add((), x.at(i).norm_squared())))?;
    Workload::gradient(rt, &[x], loss, move || {
        (0..8).try_for_each(|_| step.launch(()))?;
        measure.launch(())
    })?
    .restoring(&[&x, &v, &loss])
}

/// n soft spheres in 3D with about 30 neighbours each, 8 steps. The gradient is by their first
/// positions.
pub fn spheres(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    let (x, v) = (rt.field::<Vec3>("x", [n])?, rt.field::<Vec3>("v", [n])?);
    let loss = rt.field::<f32>("loss", [])?;
    randomise(rt, x, 1, 0.0..(n as f32 / 7.0).cbrt())?;
    let grid = HashGrid::new(rt, x, 1.0)?;
    let step = rt.kernel("step", || {
        parallel(n, |i| {
            grid.neighbours(x.at(i), 1.0, |_, d| {
                v.add(i, -0.05 * (1.0 - d.norm_squared()).squared() * d)
            })
        });
        parallel(n, |i| x.add(i, 0.05 * v.at(i)));
    })?;
    let measure = rt.kernel("measure", || parallel(n, |i| loss.add((), v.at(i).norm_squared())))?;
    Workload::gradient(rt, &[x], loss, move || {
        (0..8).try_for_each(|_| grid.build().and_then(|()| step.launch(())))?;
        measure.launch(())
    })?
    .restoring(&[&x, &v, &loss])
}

/// Smoothed-particle hydrodynamics of a square of side × side drops with about 12 neighbours each,
/// 16 steps. The gradient is by their first velocities.
pub fn sph(rt: &Runtime, side: usize) -> Result<Workload<f32>> {
    let n = side * side;
    let (x, v, push) =
        (rt.field::<Vec2>("x", [n])?, rt.field::<Vec2>("v", [n])?, rt.field::<Vec2>("push", [n])?);
    let (pressure, loss) = (rt.field::<f32>("pressure", [n])?, rt.field::<f32>("loss", [])?);
    let jitter = uniform(&[2 * n], 1, -0.1..0.1);
    field_from(rt, x, |k| 0.5 * [k / 2 / side, k / 2 % side][k % 2] as f64 + f64::from(jitter[k]))?;
    randomise(rt, v, 2, -0.5..0.5)?;
    let grid = HashGrid::new(rt, x, 1.0)?;
    let nearness = |offset: Vec2| 1.0 - offset.norm_squared();
    let step = rt.kernel("step", || {
        parallel(n, |i| {
            let density = var::<f32>(0.0);
            grid.neighbours(x.at(i), 1.0, |_, offset| density.add(nearness(offset).powi(3)));
            pressure.set(i, 4.0 * (density.get() / 3.0).powi(2));
        });
        parallel(n, |i| {
            push.set(i, Vec2::zero());
            grid.neighbours(x.at(i), 1.0, |j, offset| {
                let repulsion = (pressure.at(i) + pressure.at(j)) * offset;
                push.add(i, nearness(offset).squared() * (v.at(j) - v.at(i) - repulsion));
            });
        });
        parallel(n, |i| {
            v.add(i, 0.02 * push.at(i));
            x.add(i, 0.02 * v.at(i));
        });
    })?;
    let measure = rt.kernel("measure", || parallel(n, |i| loss.add((), v.at(i).norm_squared())))?;
    Workload::gradient(rt, &[v], loss, move || {
        (0..16).try_for_each(|_| grid.build().and_then(|()| step.launch(())))?;
        measure.launch(())
    })?
    .restoring(&[&x, &v, &loss])
}

/// Particle in cell: n electrons in no order on a periodic grid of 128², 16 steps. Their current
/// drives the electric field, which pushes them. The gradient is by their first velocities.
pub fn pic(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    const SIDE: usize = 128;
    let (x, v) = (rt.field::<Vec2>("x", [n])?, rt.field::<Vec2>("v", [n])?);
    let electric = rt.field::<Vec2>("electric", [SIDE, SIDE])?;
    let loss = rt.field::<f32>("loss", [])?;
    randomise(rt, x, 1, 0.0..SIDE as f32)?;
    randomise(rt, v, 2, -1.0..1.0)?;
    let (dt, charge) = (0.1, (SIDE * SIDE) as f64 / n as f64);
    let wrap = |node: Vector<i32, 2>| node.map(|k| k.rem_euclid(SIDE as i32));
    let step = rt.kernel("step", || {
        parallel(n, |p| {
            for StencilNode { node, weight, .. } in Spline::Quadratic.stencil(x.at(p), 1.0) {
                electric.add(wrap(node), dt * charge * weight * v.at(p));
            }
        });
        parallel(n, |p| {
            for StencilNode { node, weight, .. } in Spline::Quadratic.stencil(x.at(p), 1.0) {
                v.add(p, -dt * weight * electric.at(wrap(node)));
            }
            x.add(p, dt * v.at(p));
        });
    })?;
    let measure = rt.kernel("measure", || {
        parallel([SIDE, SIDE], |at| loss.add((), electric.at(at).norm_squared()));
    })?;
    Workload::gradient(rt, &[v], loss, move || {
        (0..16).try_for_each(|_| step.launch(()))?;
        measure.launch(())
    })?
    .restoring(&[&x, &v, &electric, &loss])
}
