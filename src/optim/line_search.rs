//! A line search that keeps within bounds, and steps back from a rollout that blows up.

use ndarray::{Array1, ArrayRef1, Zip};

use super::{Objective, Visit};
use crate::prelude::*;

/// Wolfe's conditions: the share of the promised fall that a step must deliver, and the share of
/// the slope that may be left at its end.
const WOLFE: (f64, f64) = (1e-4, 0.9);
const MAX_TRIALS: usize = 60;
/// By how much a step grows while the loss falls steeply, and shrinks after a blow-up.
const FACTOR: f64 = 4.0;

/// The least point and the greatest.
pub struct BoxBounds<T>(pub [Array1<T>; 2]);

impl<T: Real> BoxBounds<T> {
    pub fn clamp(&self, point: &ArrayRef1<T>) -> Array1<T> {
        let zip = Zip::from(point).and(&self.0[0]).and(&self.0[1]);
        zip.map_collect(|&x, &least, &most| {
            if x < least {
                least
            } else if x > most {
                most
            } else {
                x
            }
        })
    }

    /// Zero for each scalar that the gradient presses against a bound, and one for the others.
    pub fn freedom(&self, visit: &Visit<T>) -> Array1<f64> {
        self.where_free(visit, |_| 1.0)
    }

    /// The gradient, as far as the bounds let a point follow it.
    pub fn slope(&self, visit: &Visit<T>) -> Array1<f64> {
        self.where_free(visit, T::as_f64)
    }

    fn where_free(&self, visit: &Visit<T>, of_slope: impl Fn(T) -> f64) -> Array1<f64> {
        let zip = Zip::from(&visit.point).and(&visit.gradient).and(&self.0[0]).and(&self.0[1]);
        zip.map_collect(|&x, &slope, &least, &most| {
            let is_free = (slope > T::zero()) & (x > least) | (slope <= T::zero()) & (x < most);
            of_slope(slope) * f64::from(is_free)
        })
    }
}

pub fn widen<T: Real>(array: &ArrayRef1<T>) -> Array1<f64> {
    array.mapv(T::as_f64)
}

enum Trial<T> {
    Low(Visit<T>),
    High(f64),
    BlownUp,
    /// A solve was refused, which says nothing about the loss there.
    Unsolved(Error),
}

/// A lower point on the path from `from` along `direction`, which bends where it meets a bound. It is an
/// error if a solve is refused however short the step is.
pub fn search<T: Real>(
    objective: &Objective<T>,
    region: &BoxBounds<T>,
    from: &Visit<T>,
    direction: &Array1<f64>,
) -> Result<Option<Visit<T>>> {
    let (origin, slope, loss) = (widen(&from.point), widen(&from.gradient), from.loss.as_f64());
    let (mut length, mut may_grow, mut best) = (1.0, true, None::<Visit<T>>);
    let mut refusal = None;
    for _ in 0..MAX_TRIALS {
        let point = region.clamp(&(&origin + direction * length).mapv(T::of));
        let step = widen(&point) - &origin;
        let promised = slope.dot(&step);
        let last = best.as_ref().unwrap_or(from);
        if point == last.point {
            break;
        }
        let ceiling = (loss + WOLFE.0 * promised).min(last.loss.as_f64());
        // A path that the bounds have bent may lead uphill, but it starts downhill.
        let is_downhill = promised < 0.0 && promised.is_finite();
        refusal = None;
        match if is_downhill { attempt(objective, point, ceiling)? } else { Trial::BlownUp } {
            Trial::Low(visit) => {
                let is_steep = widen(&visit.gradient).dot(&step) < WOLFE.1 * promised;
                best = Some(visit);
                if !(is_steep && may_grow) {
                    break;
                }
                length *= FACTOR;
                continue;
            }
            _ if best.is_some() => break,
            // A shorter step would gain less than the loss's rounding.
            Trial::High(_) if -promised < T::epsilon().as_f64() * loss.abs() => break,
            // To the least point of the parabola through what is known.
            Trial::High(high) => {
                length *= (0.5 * promised / (loss + promised - high)).clamp(0.1, 0.5)
            }
            Trial::BlownUp => length /= FACTOR,
            Trial::Unsolved(error) => (length, refusal) = (length / FACTOR, Some(error)),
        }
        may_grow = false;
    }
    refusal.map_or(Ok(best), Err)
}

/// Only a point whose loss is below the ceiling is worth the sweep for its gradient.
fn attempt<T: Real>(objective: &Objective<T>, point: Array1<T>, ceiling: f64) -> Result<Trial<T>> {
    let trial = objective.evaluate(&point).and_then(|evaluation| match evaluation.value {
        loss if !loss.is_finite() => Ok(Trial::BlownUp),
        loss if loss.as_f64() >= ceiling => Ok(Trial::High(loss.as_f64())),
        loss => Ok(Trial::Low(Visit { gradient: evaluation.gradient()?, point, loss })),
    });
    trial.or_else(|error| match error {
        Error::NotConverged { .. } => Ok(Trial::Unsolved(error)),
        _ if error.is_blow_up() => Ok(Trial::BlownUp),
        _ => Err(error),
    })
}
