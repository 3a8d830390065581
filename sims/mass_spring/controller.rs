//! The network that senses the time and the robot's posture, and drives its muscles.

use std::f64::consts::TAU;

use costate::prelude::*;

use super::physics::Body;
use super::scene::Robot;
use crate::common::{Parameter, TanhLayer};

/// Keeps the many senses of the body from drowning the few waves.
const BODY_GAIN: f64 = 0.05;

pub struct Network<T: Real> {
    pub parameters: Vec<Parameter<T>>,
    /// Sets the body's activations, given the time.
    pub think: Kernel<Expr<T>>,
}

impl<T: Real> Network<T> {
    pub fn new(rt: &Runtime, robot: &Robot, body: &Body<T>) -> costate::Result<Self> {
        let &Body { copies, x, v, activation, .. } = body;
        let (masses, springs) = (robot.masses.len(), robot.springs.len());
        let (waves, units) = (robot.controller.waves.0, robot.controller.hidden.0);
        let (frequency, goal) = (robot.controller.frequency.0, vector(robot.controller.goal.0));
        let inputs = waves + 4 * masses + 2;

        let centre = rt.field::<Vector<T, 2>>("centre", [copies])?;
        let senses = rt.field::<T>("senses", [copies, inputs])?;
        let hidden = rt.field::<T>("hidden", [copies, units])?;
        let first = TanhLayer::new(rt, "hidden", [inputs, units], 2.0)?;
        let second = TanhLayer::new(rt, "output", [units, springs], 3.0)?;

        let think = rt.kernel("think", |time: Expr<T>| {
            parallel(copies, |copy| {
                let total = var(Vector::<T, 2>::zero());
                repeat(masses, |i| total.add(x.at([copy, i])));
                centre.set(copy, total.get() / masses);
            });

            parallel([copies, waves], |[copy, j]| {
                senses.set([copy, j], (frequency * time + TAU / waves as f64 * j.cast()).sin());
            });
            parallel([copies, masses], |[copy, i]| {
                let (offset, velocity) = (x.at([copy, i]) - centre.at(copy), v.at([copy, i]));
                for (k, sense) in
                    [offset.x(), offset.y(), velocity.x(), velocity.y()].into_iter().enumerate()
                {
                    senses.set([copy, i + (waves + k * masses)], BODY_GAIN * sense);
                }
            });
            parallel([copies, 2], |[copy, k]| {
                senses.set([copy, k + (inputs - 2)], (goal - centre.at(copy)).at(k))
            });

            first.apply(senses, hidden);
            second.apply(hidden, activation);
        })?;

        Ok(Self { parameters: [first.parameters(), second.parameters()].concat(), think })
    }
}
