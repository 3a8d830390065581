//! From `solref` and `solimp` to a constraint's reference acceleration and weight.

use costate::prelude::*;

use crate::model::{Options, Softness};

/// MuJoCo keeps impedances within these.
const IMPEDANCES: [f64; 2] = [1e-4, 0.9999];
/// What MuJoCo puts in the place of a zero that it would divide by.
const TINY: f64 = 1e-15;

/// A constraint's spring and damper, and the curve of its impedance.
#[derive(Clone, Copy, Debug)]
pub struct Spring<V> {
    stiffness: V,
    pub damping: V,
    /// With no violation, and from one width on.
    impedances: [V; 2],
    inverse_width: V,
    midpoint: V,
    power: V,
}

impl Spring<f64> {
    pub fn new(softness: &Softness, options: &Options) -> Self {
        let limited = |value: f64| value.clamp(IMPEDANCES[0], IMPEDANCES[1]);
        let [near, far, width, midpoint, power] = softness.solimp;
        let (near, far) = (limited(near), limited(far));
        let (stiffness, damping) = match softness.solref {
            [time, ratio] if time > 0.0 => {
                let time = if options.refsafe { time.max(2.0 * options.timestep) } else { time };
                (1.0 / (far * time * ratio).powi(2).max(TINY), 2.0 / (far * time).max(TINY))
            }
            [stiffness, damping] => (-stiffness / (far * far), -damping / far),
        };
        let (impedances, inverse_width) = match width > TINY && near != far {
            true => ([near, far], 1.0 / width),
            false => ([0.5 * (near + far); 2], 0.0),
        };
        let (midpoint, power) = (limited(midpoint), power.max(1.0));
        Self { stiffness, damping, impedances, inverse_width, midpoint, power }
    }
}

impl<V: Copy> Spring<V> {
    pub fn to_array(self) -> [V; 7] {
        let [near, far] = self.impedances;
        [self.stiffness, self.damping, near, far, self.inverse_width, self.midpoint, self.power]
    }

    pub fn from_array(entries: [V; 7]) -> Self {
        let [stiffness, damping, near, far, inverse_width, midpoint, power] = entries;
        Self { stiffness, damping, impedances: [near, far], inverse_width, midpoint, power }
    }
}

impl<T: Real> Spring<Expr<T>> {
    pub fn constant(softness: &Softness, options: &Options) -> Self {
        Self::from_array(Spring::new(softness, options).to_array().map(Expr::from))
    }

    /// The share of its reference acceleration that the constraint enforces, at a violation of this size.
    pub fn impedance(&self, violation: Expr<T>) -> Expr<T> {
        let x = (violation * self.inverse_width).clamp(0.0, 1.0);
        // The two halves of the curve are reflections of one power law.
        let is_near = x.le(self.midpoint);
        let along = select::<T>(is_near, x, 1.0 - x);
        let scale = |length: Expr<T>| length.powf(1.0 - self.power);
        let half = select::<T>(is_near, scale(self.midpoint), scale(1.0 - self.midpoint));
        let rise = half * along.powf(self.power);
        let [near, far] = self.impedances;
        near + (far - near) * select::<T>(is_near, rise, 1.0 - rise)
    }

    pub fn reference(&self, impedance: Expr<T>, position: Expr<T>, speed: Expr<T>) -> Expr<T> {
        -(self.damping * speed + self.stiffness * impedance * position)
    }
}

/// The force for a unit of error: MuJoCo's `D`.
pub fn weight<T: Real>(impedance: Expr<T>, inverse_weight: Expr<T>) -> Expr<T> {
    impedance / ((1.0 - impedance) * inverse_weight).clamp(TINY * impedance, f64::INFINITY)
}
