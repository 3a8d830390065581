//! Unit masses joined by springs, stepped by semi-implicit Euler over a ground that they stick to.

use costate::{physics::Impact, prelude::*};

use super::scene::{Robot, Spring};
use crate::common::table;

/// Copies of one robot. The first axis of each field is the copy.
pub struct Body<T: Real> {
    pub copies: usize,
    pub x: Field<Vector<T, 2>>,
    pub v: Field<Vector<T, 2>>,
    /// How far each muscle is driven, from -1 to 1.
    pub activation: Field<T>,
    pub loss: Field<T>,
    pub reset: Kernel,
    pub advance: Kernel,
    pub measure: Kernel,
}

impl<T: Real> Body<T> {
    pub fn new(rt: &Runtime, robot: &Robot, copies: usize) -> costate::Result<Self> {
        let (masses, springs) = (robot.masses.len(), robot.springs.len());
        let (dt, ground) = (robot.world.time_step.0, robot.world.ground.0);
        let gravity = vector([0.0, -robot.world.gravity.0]);
        let decay = (-robot.world.damping.0 * dt).exp();
        let longest = robot.springs.iter().map(|spring| spring.length).fold(0.0, f64::max);

        let start = rt.field::<Vector<T, 2>>("start", [copies, masses])?;
        rt.write(start, &robot.starts(copies).mapv(T::of))?;
        let ends = robot.springs.iter().flat_map(|spring| spring.ends.map(|end| end as i32));
        let ends = table::<Vector<i32, 2>>(rt, "ends", ends)?;
        let column = |name, entry: fn(&Spring) -> f64| {
            table::<T>(rt, name, robot.springs.iter().map(entry).map(T::of))
        };
        let length = column("length", |spring| spring.length)?;
        let stiffness = column("stiffness", |spring| spring.stiffness)?;
        let actuation = column("actuation", |spring| spring.actuation)?;

        let x = rt.field::<Vector<T, 2>>("position", [copies, masses])?;
        let v = rt.field::<Vector<T, 2>>("velocity", [copies, masses])?;
        let force = rt.field::<Vector<T, 2>>("force", [copies, masses])?;
        let activation = rt.field::<T>("activation", [copies, springs])?;
        let loss = rt.field::<T>("loss", [])?;

        let reset = rt.kernel("reset", || {
            parallel([copies, masses], |i| {
                x.set(i, start.at(i));
                v.set(i, Vector::zero());
            });
            parallel([copies, springs], |s| activation.set(s, 0.0));
        })?;

        let advance = rt.kernel("advance", || {
            parallel([copies, masses], |i| force.set(i, gravity));

            // Hooke's law, with a rest length that muscles change.
            parallel([copies, springs], |[copy, s]| {
                let [a, b] = ends.at(s).entries().map(|end| [copy, end]);
                let span = x.at(b) - x.at(a);
                let rest = length.at(s) * (1.0 + actuation.at(s) * activation.at([copy, s]));
                let pull = stiffness.at(s) * (span.norm() - rest) * span.normalized();
                force.add(a, pull);
                force.add(b, -pull);
            });

            parallel([copies, masses], |i| {
                let (here, velocity) = (x.at(i), decay * v.at(i) + dt * force.at(i));
                let stride = dt * velocity;
                assert(stride.norm().lt(longest), "mass {} outran its springs", i[1]);

                // A mass that would pass the ground moves until the time of impact, and stops.
                let Impact { happens: lands, time } =
                    Impact::with_plane(here.y() - ground, velocity.y(), dt);
                let landing = vector([here.x() + time * velocity.x(), ground.into()]);
                x.set(i, select(lands, landing, here + stride));
                v.set(i, select(lands, Vector::zero(), velocity));
            });
        })?;

        let batch = robot.batch(copies);
        let measure = rt.kernel("measure", || {
            loss.set((), 0.0);
            parallel(copies, |copy| loss.add((), -x.at((copy, robot.leader)).x() / batch));
        })?;

        Ok(Self { copies, x, v, activation, loss, reset, advance, measure })
    }
}
