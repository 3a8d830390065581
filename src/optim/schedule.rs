//! Learning rates that change with the iteration.

use std::f64::consts::PI;

/// A learning rate for each iteration. After its last iteration it keeps its last rate.
///
/// ```
/// use costate::optim::Schedule;
///
/// let schedule = Schedule::cosine(0.5, 0.1, 101).warm_up(4);
/// assert_eq!([0, 3, 4, 500].map(|iteration| schedule.rate(iteration)), [0.1, 0.4, 0.5, 0.1]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    curve: Curve,
    first: f64,
    last: f64,
    iterations: usize,
    warm_up: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Curve {
    Cosine,
    Exponential,
}

impl Schedule {
    /// The same rate throughout.
    pub fn constant(rate: f64) -> Self {
        Self::cosine(rate, rate, 0)
    }

    /// From `first` to `last` along half a cosine, in so many iterations.
    pub fn cosine(first: f64, last: f64, iterations: usize) -> Self {
        Self { curve: Curve::Cosine, first, last, iterations, warm_up: 0 }
    }

    /// From `first` to `last` by equal factors, in so many iterations.
    pub fn exponential(first: f64, last: f64, iterations: usize) -> Self {
        Self { curve: Curve::Exponential, ..Self::cosine(first, last, iterations) }
    }

    /// The schedule with so many iterations put before it, in which the rate rises evenly.
    pub fn warm_up(self, iterations: usize) -> Self {
        Self { warm_up: iterations, ..self }
    }

    /// The rate of an iteration, counted from zero.
    pub fn rate(&self, iteration: usize) -> f64 {
        let Some(iteration) = iteration.checked_sub(self.warm_up) else {
            return self.first * (iteration + 1) as f64 / (self.warm_up as f64 + 1.0);
        };
        let done = (iteration as f64 / (self.iterations.max(2) - 1) as f64).min(1.0);
        match self.curve {
            Curve::Cosine => self.last + (self.first - self.last) * 0.5 * (1.0 + (PI * done).cos()),
            Curve::Exponential => self.first.powf(1.0 - done) * self.last.powf(done),
        }
    }
}
