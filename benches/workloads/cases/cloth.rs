//! Explicit springs given as an edge list, differentiated with respect to their rest lengths.

use costate::prelude::*;

use super::{
    inputs::{Springs, field_from, noise},
    workload::Workload,
};

const DT: f64 = 0.01;
const STIFFNESS: f64 = 500.0;
const KEEP: f64 = 0.99;
const GRAVITY: f64 = 9.8;

pub fn build<T: Real>(rt: &Runtime, side: usize, steps: usize) -> Result<Workload<T>> {
    let (n, Springs { ends, lengths }) = (side * side, Springs::of_lattice(rt, side, side)?);
    let points = |name| rt.field::<Vector<T, 3>>(name, [n]);
    let (x, v, force, loss) =
        (points("x")?, points("v")?, points("force")?, rt.field::<T>("loss", [])?);
    let start = field_from(rt, points("start")?, |k| {
        let mass = k / 3;
        [(mass / side) as f64, 0.2 * noise(mass), (mass % side) as f64][k % 3]
    })?;
    let rest = rt.field::<T>("rest", [lengths.len()])?;
    field_from(rt, rest, |spring| lengths[spring] * (0.8 + 0.05 * noise(300 + spring)))?;

    let reset = rt.kernel("reset", || {
        parallel(n, |p| {
            x.set(p, start.at(p));
            v.set(p, Vector::zero());
            force.set(p, Vector::zero());
        });
    })?;
    let springs = rt.kernel("springs", || {
        parallel(lengths.len(), |s| {
            let [a, b] = ends.at(s).entries();
            let span = x.at(b) - x.at(a);
            let length = span.norm();
            let pull = STIFFNESS * (length - rest.at(s)) / length * span;
            force.add(a, pull);
            force.add(b, -pull);
        });
    })?;
    let advance = rt.kernel("advance", || {
        parallel(n, |p| {
            let (i, j) = (p / side, p % side);
            let is_free = i.min(j).gt(0) & i.max(j).lt(side - 1);
            let velocity = KEEP * v.at(p) + DT * (force.at(p) - GRAVITY * Vector::unit(1));
            v.set(p, select(is_free, velocity, Vector::zero()));
            x.add(p, DT * v.at(p));
            force.set(p, Vector::zero());
        });
    })?;
    let measure = rt.kernel("measure", || {
        loss.set((), 0.0);
        parallel(n, |p| loss.add((), x.at(p).y().squared() / n));
    })?;

    Workload::gradient(rt, &[rest], loss, move || {
        reset.launch(())?;
        for _ in 0..steps {
            springs.launch(())?;
            advance.launch(())?;
        }
        measure.launch(())
    })
}
