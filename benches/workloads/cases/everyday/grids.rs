//! Explicit stencils, on dense, compact and sparse grids.

use costate::prelude::*;

use super::super::{
    inputs::{randomise, uniform},
    workload::Workload,
};

/// Lattice Boltzmann D2Q9 on a periodic n × n grid, 64 steps. The gradient is by the first velocities.
pub fn lbm(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    const C: [[i32; 2]; 9] =
        [[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1], [1, 1], [-1, 1], [-1, -1], [1, -1]];
    let weight =
        |q: usize| [4.0 / 9.0, 1.0 / 9.0, 1.0 / 36.0][(C[q][0].abs() + C[q][1].abs()) as usize];
    let direction = |q: usize| vector::<f32, 2>([f64::from(C[q][0]), f64::from(C[q][1])]);
    let equilibrium = move |q: usize, rho: Expr<f32>, u: Vec2| {
        let cu = u.dot(direction(q));
        weight(q) * rho * (1.0 + 3.0 * cu + 4.5 * cu * cu - 1.5 * u.norm_squared())
    };
    let (f, g) = (rt.field::<f32>("f", [9, n, n])?, rt.field::<f32>("g", [9, n, n])?);
    let (u0, loss) = (rt.field::<Vec2>("u0", [n, n])?, rt.field::<f32>("loss", [])?);
    randomise(rt, u0, 1, -0.03..0.07)?;
    let begin = rt.kernel("begin", || {
        parallel([n, n], |[i, j]| {
            (0..9).for_each(|q| f.set((q as i32, i, j), equilibrium(q, 1.0.into(), u0.at([i, j]))))
        });
    })?;
    let step = rt.kernel("step", |from: Field<f32>, to: Field<f32>| {
        parallel([n, n], |[i, j]| {
            let wrap = |k: Expr<i32>| k.rem_euclid(n as i32);
            let p: [_; 9] =
                std::array::from_fn(|q| from.at((q as i32, wrap(i - C[q][0]), wrap(j - C[q][1]))));
            let rho = p[1..].iter().fold(p[0], |sum, &p| sum + p);
            let u = (0..9).fold(Vec2::zero(), |sum, q| sum + p[q] * direction(q)) / rho;
            (0..9).for_each(|q| {
                to.set((q as i32, i, j), p[q] + 1.2 * (equilibrium(q, rho, u) - p[q]))
            });
        });
    })?;
    let measure = rt.kernel("measure", || {
        parallel([n, n], |[i, j]| loss.add((), (f.at((1, i, j)) - f.at((3, i, j))).squared()));
    })?;
    Workload::gradient(rt, &[u0], loss, move || {
        begin.launch(())?;
        (0..32).try_for_each(|_| step.launch((f, g)).and_then(|()| step.launch((g, f))))?;
        measure.launch(())
    })?
    .restoring(&[&loss])
}

/// Explicit heat flow on n³ cells, 32 steps. The gradient is by the conductivities.
pub fn heat(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    let field = |name| rt.field::<f32>(name, [n, n, n]);
    let (a, b, k, loss) = (field("a")?, field("b")?, field("k")?, rt.field::<f32>("loss", [])?);
    randomise(rt, a, 1, 0.0..1.0)?;
    randomise(rt, k, 2, 0.05..0.15)?;
    let step = rt.kernel("step", |u: Field<f32>, next: Field<f32>| {
        parallel([1..n - 1, 1..n - 1, 1..n - 1], |[i, j, l]| {
            let around = u.at([i - 1, j, l])
                + u.at([i + 1, j, l])
                + u.at([i, j - 1, l])
                + u.at([i, j + 1, l])
                + u.at([i, j, l - 1])
                + u.at([i, j, l + 1]);
            next.set(
                [i, j, l],
                u.at([i, j, l]) + k.at([i, j, l]) * (around - 6.0 * u.at([i, j, l])),
            );
        });
    })?;
    rt.copy(a, b)?;
    let measure =
        rt.kernel("measure", || parallel([n, n, n], |at| loss.add((), a.at(at).squared())))?;
    Workload::gradient(rt, &[k], loss, move || {
        (0..16).try_for_each(|_| step.launch((a, b)).and_then(|()| step.launch((b, a))))?;
        measure.launch(())
    })?
    .restoring(&[&a, &b, &loss])
}

/// The loss of `heat`, with no derivative.
pub fn heat_value(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    Ok(heat(rt, n)?.without_derivative())
}

/// A Hessian-vector product of `heat`, along a direction that is on the host.
pub fn heat_hvp(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    Ok(heat(rt, n)?.with_hessian_along(uniform(&[n, n, n], 3, -1.0..1.0)))
}

/// Shallow water in `f64` on a periodic n × n grid, with Rusanov's fluxes, 32 steps. The gradient is
/// by the first depths.
pub fn shallow(rt: &Runtime, n: usize) -> Result<Workload<f64>> {
    /// The depth, and the momentum along each axis.
    type Water = Vector<f64, 3>;
    const GRAVITY: f64 = 9.8;
    let (a, b) = (rt.field::<Water>("a", [n, n])?, rt.field::<Water>("b", [n, n])?);
    let (depth, loss) = (rt.field::<f64>("depth", [n, n])?, rt.field::<f64>("loss", [])?);
    rt.write(depth, &uniform(&[n, n], 1, 1.0..1.5).mapv(f64::from))?;
    let begin = rt.kernel("begin", || {
        parallel([n, n], |at| a.set(at, depth.at(at) * vector([1.0, 0.5, 0.25])));
    })?;
    let flux = |left: Water, right: Water, axis: usize| {
        let flow = |q: Water| q.entries()[1 + axis] / q.x();
        let exact =
            |q: Water| flow(q) * q + 0.5 * GRAVITY * q.x().squared() * Water::unit(1 + axis);
        let speed = |q: Water| flow(q).abs() + (GRAVITY * q.x()).sqrt();
        0.5 * (exact(left) + exact(right)) - 0.25 * (speed(left) + speed(right)) * (right - left)
    };
    let step = rt.kernel("step", |q: Field<Water>, next: Field<Water>| {
        parallel([n, n], |[i, j]| {
            let wrap = |k: Expr<i32>| k.rem_euclid(n as i32);
            let here = q.at([i, j]);
            let outflow = flux(here, q.at([wrap(i + 1), j]), 0)
                - flux(q.at([wrap(i - 1), j]), here, 0)
                + flux(here, q.at([i, wrap(j + 1)]), 1)
                - flux(q.at([i, wrap(j - 1)]), here, 1);
            next.set([i, j], here - 0.05 * outflow);
        });
    })?;
    let measure = rt.kernel("measure", || {
        parallel([n, n], |at| loss.add((), (a.at(at).x() - 1.25).squared()));
    })?;
    Workload::gradient(rt, &[depth], loss, move || {
        begin.launch(())?;
        (0..16).try_for_each(|_| step.launch((a, b)).and_then(|()| step.launch((b, a))))?;
        measure.launch(())
    })?
    .restoring(&[&loss])
}

/// The Allen–Cahn equation on n × n cells that are stored in 16 bits, 32 steps. The gradient is by
/// the rates of reaction.
pub fn half(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    let [a, b]: [Field<f32>; 2] =
        rt.tree(|root| ["a", "b"].map(|name| root.dense([n, n]).place_as(name, Format::F16)))?;
    let (rate, loss) = (rt.field::<f32>("rate", [n, n])?, rt.field::<f32>("loss", [])?);
    randomise(rt, a, 1, -1.0..1.0)?;
    randomise(rt, rate, 2, 0.05..0.15)?;
    rt.copy(a, b)?;
    let step = rt.kernel("step", |u: Field<f32>, next: Field<f32>| {
        parallel([1..n - 1, 1..n - 1], |[i, j]| {
            let around = u.at([i - 1, j]) + u.at([i + 1, j]) + u.at([i, j - 1]) + u.at([i, j + 1]);
            let here = u.at([i, j]);
            let reaction = rate.at([i, j]) * (here - here.powi(3));
            next.set([i, j], here + 0.1 * (around - 4.0 * here) + reaction);
        });
    })?;
    let measure =
        rt.kernel("measure", || parallel([n, n], |at| loss.add((), a.at(at).squared())))?;
    Workload::gradient(rt, &[rate], loss, move || {
        (0..16).try_for_each(|_| step.launch((a, b)).and_then(|()| step.launch((b, a))))?;
        measure.launch(())
    })?
    .restoring(&[&a, &b, &loss])
}

/// Heat flow in a narrow band around a sphere, on a sparse grid of n³ in blocks of 8³, 16 steps.
/// The gradient is by the conductivity at each height.
pub fn band(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    let (a, b) = rt.tree(|root| {
        // A block more on each side keeps the stencil within the field.
        let field =
            |name| root.pointer([n / 8 + 2; 3]).dense([8; 3]).offset([-8; 3]).place::<f32>(name);
        (field("a"), field("b"))
    })?;
    let (k, loss) = (rt.field::<f32>("k", [n])?, rt.field::<f32>("loss", [])?);
    randomise(rt, k, 1, 0.05..0.15)?;
    let begin = rt.kernel("begin", || {
        parallel([n, n, n], |[i, j, l]| {
            let from_centre = vector([i, j, l]).cast::<f32>() - Vec3::splat(0.5 * n as f64);
            let distance = from_centre.norm() - 0.375 * n as f64;
            when(distance.abs().lt(2.0), || a.set([i, j, l], 4.0 - distance.squared()));
        });
    })?;
    begin.launch(())?;
    let step = rt.kernel("step", |u: Field<f32>, next: Field<f32>| {
        parallel_over(u, |cell| {
            let (i, j, l) = (cell[0], cell[1], cell[2]);
            let around = u.at([i - 1, j, l])
                + u.at([i + 1, j, l])
                + u.at([i, j - 1, l])
                + u.at([i, j + 1, l])
                + u.at([i, j, l - 1])
                + u.at([i, j, l + 1]);
            next.set(cell, u.at(cell) + k.at(j) * (around - 6.0 * u.at(cell)));
        });
    })?;
    let measure =
        rt.kernel("measure", || parallel_over(a, |cell| loss.add((), a.at(cell).squared())))?;
    Workload::gradient(rt, &[k], loss, move || {
        (0..8).try_for_each(|_| step.launch((a, b)).and_then(|()| step.launch((b, a))))?;
        measure.launch(())
    })?
    .restoring(&[&a, &b, &loss])
}
