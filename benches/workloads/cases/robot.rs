//! A batch of spring robots driven by one network, differentiated with respect to its weights.

use std::f64::consts::TAU;

use costate::{physics::Layer, prelude::*};

use super::{
    inputs::{Springs, field_from, noise},
    workload::{Parameter, Workload},
};

const LATTICE: [usize; 2] = [6, 3];
const MASSES: usize = LATTICE[0] * LATTICE[1];
const WAVES: usize = 8;
const INPUTS: usize = WAVES + 4 * MASSES;
const HIDDEN: usize = 32;
const DT: f64 = 0.002;
const STIFFNESS: f64 = 5000.0;
const KEEP: f64 = 0.98;
const GRAVITY: f64 = 9.8;
const GROUND: f64 = 5000.0;
const GRIP: f64 = 50.0;

/// The activation of `unit` in a layer whose weights have a row for each input.
fn neuron<T: Real>(
    weights: Field<T>,
    inputs: Field<T>,
    robot: Expr<i32>,
    unit: Expr<i32>,
) -> Expr<T> {
    Layer { weights, bias: None }.sum(unit, |k| inputs.at((robot, k))).tanh()
}

pub fn build<T: Real>(rt: &Runtime, batch: usize, steps: usize) -> Result<Workload<T>> {
    let Springs { ends, lengths } = Springs::of_lattice(rt, LATTICE[0], LATTICE[1])?;
    let springs = lengths.len();
    let rest = field_from(rt, rt.field::<T>("rest", [springs])?, |spring| 0.1 * lengths[spring])?;
    let mut parameters = Vec::new();
    let mut layer = |name, inputs: usize, units: usize, first: usize| {
        // The peers list the weights unit by unit.
        let (weights, place) = (rt.field::<T>(name, [inputs, units])?, move |k| {
            first + k % units * inputs + k / units
        });
        parameters.extend(Parameter::all(weights, place));
        field_from(rt, weights, |k| 0.2 * noise(100 + place(k)))
    };
    let (w1, w2) =
        (layer("w1", INPUTS, HIDDEN, 0)?, layer("w2", HIDDEN, springs, INPUTS * HIDDEN)?);
    let points = |name| rt.field::<Vector<T, 2>>(name, [batch, MASSES]);
    let (x, v, force, loss) =
        (points("x")?, points("v")?, points("force")?, rt.field::<T>("loss", [])?);
    let (sensed, hidden) =
        (rt.field::<T>("sensed", [batch, INPUTS])?, rt.field::<T>("hidden", [batch, HIDDEN])?);

    let reset = rt.kernel("reset", || {
        parallel([batch, MASSES], |[r, p]| {
            x.set((r, p), 0.1 * vector([p / LATTICE[1], p % LATTICE[1]]).cast::<T>());
            v.set((r, p), Vector::zero());
            force.set((r, p), Vector::zero());
        });
    })?;
    let sense = rt.kernel("sense", |time: Expr<T>| {
        parallel([batch, MASSES], |[r, p]| {
            when(p.lt(WAVES), || {
                let phase = TAU * p.cast::<T>() / WAVES + r.cast::<T>() / batch;
                sensed.set((r, p), (20.0 * time + phase).sin());
            });
            let (away, velocity) = (x.at((r, p)) - x.at((r, 0)), 0.1 * v.at((r, p)));
            for (k, reading) in
                [away.x(), away.y(), velocity.x(), velocity.y()].into_iter().enumerate()
            {
                sensed.set((r, 4 * p + WAVES + k), reading);
            }
        });
    })?;
    let think = rt.kernel("think", || {
        parallel([batch, HIDDEN], |[r, unit]| hidden.set((r, unit), neuron(w1, sensed, r, unit)));
    })?;
    let pull = rt.kernel("pull", || {
        parallel([batch, springs], |[r, s]| {
            let [a, b] = ends.at(s).entries();
            let span = x.at((r, b)) - x.at((r, a));
            let (length, wanted) =
                (span.norm(), rest.at(s) * (1.0 + 0.1 * neuron(w2, hidden, r, s)));
            let pull = STIFFNESS * (length - wanted) / length * span;
            force.add((r, a), pull);
            force.add((r, b), -pull);
        });
    })?;
    let advance = rt.kernel("advance", || {
        parallel([batch, MASSES], |mass| {
            let height = x.at(mass).y();
            let depth = 0.5 * ((height.squared() + 1e-6).sqrt() - height);
            let friction = -GRIP * (200.0 * depth).tanh() * v.at(mass).x();
            v.set(
                mass,
                KEEP * v.at(mass)
                    + DT * (force.at(mass) + vector([friction, GROUND * depth - GRAVITY])),
            );
            x.add(mass, DT * v.at(mass));
            force.set(mass, Vector::zero());
        });
    })?;
    let measure = rt.kernel("measure", || {
        loss.set((), 0.0);
        parallel_over(x, |mass| loss.add((), -x.at(mass).x() / (batch * MASSES)));
    })?;

    Workload::new(rt, parameters, loss, move || {
        reset.launch(())?;
        for step in 0..steps {
            sense.launch(step as f64 * DT)?;
            [&think, &pull, &advance].iter().try_for_each(|kernel| kernel.launch(()))?;
        }
        measure.launch(())
    })
}
