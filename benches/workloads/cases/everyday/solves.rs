//! Linear solves by conjugate gradients.

use costate::{prelude::*, solve::Solver};

use super::super::{
    inputs::{Springs, field_from, noise, randomise},
    workload::Workload,
};

/// −∇·(k ∇u) = b on n × n cells, zero outside, to a tolerance of 1e-4. The gradient is by k.
pub fn poisson(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    let field = |name| rt.field::<f32>(name, [n, n]);
    let (u, b, k, loss) = (field("u")?, field("b")?, field("k")?, rt.field::<f32>("loss", [])?);
    randomise(rt, b, 1, -1.0..1.0)?;
    randomise(rt, k, 2, 0.5..1.5)?;
    let operator = rt.kernel("operator", |u: Field<f32>, image: Field<f32>| {
        parallel([n, n], |[i, j]| {
            let flux = |p: Expr<i32>, q: Expr<i32>| {
                let is_inside = p.ge(0) & p.lt(n as i32) & q.ge(0) & q.lt(n as i32);
                let (here, own) = (u.at([i, j]), k.at([i, j]));
                if_else(
                    is_inside,
                    || 0.5 * (own + k.at([p, q])) * (here - u.at([p, q])),
                    || own * here,
                )
            };
            image.set([i, j], flux(i - 1, j) + flux(i + 1, j) + flux(i, j - 1) + flux(i, j + 1));
        });
    })?;
    let measure =
        rt.kernel("measure", || parallel([n, n], |at| loss.add((), u.at(at) * b.at(at))))?;
    let mut solver = Solver::conjugate_gradients(rt, u)?;
    solver.tolerance = 1e-4;
    Workload::gradient(rt, &[k], loss, move || {
        solver.solve(&operator, b, u)?;
        measure.launch(())
    })?
    .restoring(&[&u, &loss])
}

/// A stretched cloth of side × side masses, 4 steps of linearised backward Euler with no matrix. The
/// gradient is by the rest lengths.
pub fn implicit(rt: &Runtime, side: usize) -> Result<Workload<f32>> {
    const DT: f64 = 0.02;
    const STIFFNESS: f64 = 10_000.0;
    let (n, Springs { ends, lengths }) = (side * side, Springs::of_lattice(rt, side, side)?);
    let points = |name| rt.field::<Vec3>(name, [n]);
    let (x, v, momentum) = (points("x")?, points("v")?, points("momentum")?);
    let (rest, loss) = (rt.field::<f32>("rest", [lengths.len()])?, rt.field::<f32>("loss", [])?);
    field_from(rt, x, |k| {
        [(k / 3 / side) as f64, 0.2 * noise(k / 3), (k / 3 % side) as f64][k % 3]
    })?;
    field_from(rt, rest, |spring| lengths[spring] * (0.9 + 0.02 * noise(300 + spring)))?;

    let forces = rt.kernel("forces", || {
        parallel(n, |p| momentum.set(p, v.at(p)));
        parallel(lengths.len(), |s| {
            let [a, b] = ends.at(s).entries();
            let span = x.at(b) - x.at(a);
            let impulse = DT * STIFFNESS * (1.0 - rest.at(s) / span.norm()) * span;
            momentum.add(a, impulse);
            momentum.add(b, -impulse);
        });
    })?;
    let operator = rt.kernel("operator", |u: Field<Vec3>, image: Field<Vec3>| {
        parallel(n, |p| image.set(p, u.at(p)));
        parallel(lengths.len(), |s| {
            let [a, b] = ends.at(s).entries();
            let (span, change) = (x.at(b) - x.at(a), u.at(b) - u.at(a));
            let along = span.normalized().dot(change) * span.normalized();
            // The stiffness across a compressed spring is dropped, to keep the matrix definite.
            let across = (1.0 - rest.at(s) / span.norm()).max(0.0);
            let pull = DT * DT * STIFFNESS * (along + across * (change - along));
            image.add(a, -pull);
            image.add(b, pull);
        });
    })?;
    let advance = rt.kernel("advance", || parallel(n, |p| x.add(p, DT * v.at(p))))?;
    let measure = rt.kernel("measure", || parallel(n, |p| loss.add((), v.at(p).y().squared())))?;
    let solver = Solver::conjugate_gradients(rt, v)?;
    Workload::gradient(rt, &[rest], loss, move || {
        for _ in 0..4 {
            forces.launch(())?;
            solver.solve(&operator, momentum, v)?;
            advance.launch(())?;
        }
        measure.launch(())
    })?
    .restoring(&[&x, &v, &loss])
}
