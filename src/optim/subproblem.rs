//! The convex problem that moving asymptotes solve in each step.
//!
//! With `t` the step of a scalar over the distance of its asymptotes, each function becomes
//!
//! ```text
//! f + Σ p t / (1 - t) - q t / (1 + t)
//! ```
//!
//! where `p` and `q` are positive, and `p - q` is the slope. For given multipliers of the constraints, each scalar's
//! best `t` has a closed form. So Newton's method maximises the dual function, which has one unknown per constraint.

use std::iter::zip;

use ndarray::{Array1, Array2, aview1};

use crate::Real;

/// What both `p` and `q` get, so that each term is strictly convex: a share of the term's own slope, and of the mean.
const CONVEXITY: [f64; 2] = [1e-3, 1e-5];
/// Where no step meets the constraints, their multipliers stop here, and the step comes as near as it can.
const LARGEST_MULTIPLIER: f64 = 1e6;
/// A constraint is met to this share of the most that its tangent changes within the bounds.
const TOLERANCE: f64 = 1e-10;
const MAX_STEPS: usize = 100;
const MAX_HALVINGS: i32 = 50;
const SWEEPS: usize = 200;
/// The scalars that are evaluated together.
const BLOCK: usize = 128;

/// The loss comes first among the functions. Each is scaled so that its tangent changes by one within the bounds.
pub struct Subproblem {
    values: Vec<f64>,
    /// `p` and `q`, by function and then by scalar.
    coefficients: Vec<Vec<[f64; 2]>>,
    /// The least and the greatest `t` of each scalar.
    limits: Vec<[f64; 2]>,
}

/// The dual function at some multipliers.
struct DualPoint {
    multipliers: Array1<f64>,
    steps: Vec<f64>,
    value: f64,
    /// The gradient, which is the constraints after these steps; and minus the Hessian.
    slopes: Array1<f64>,
    curvature: Array2<f64>,
}

/// One scalar of the weighted sum of the functions, at its best `t`.
#[derive(Clone, Copy, Default)]
struct Term {
    t: f64,
    /// `1 / (1 - t)` and `1 / (1 + t)`.
    up: f64,
    down: f64,
    /// The inverse of its curvature; zero where a limit holds `t`.
    softness: f64,
}

impl Term {
    fn least([p, q]: [f64; 2], [least, most]: [f64; 2]) -> Self {
        let ratio = (q / p).sqrt();
        let free = (ratio - 1.0) / (ratio + 1.0);
        let t = if free < least {
            least
        } else if free > most {
            most
        } else {
            free
        };
        let both = ((1.0 - t) * (1.0 + t)).recip();
        let (up, down) = ((1.0 + t) * both, (1.0 - t) * both);
        let softness = 0.5 / (p * up * up * up + q * down * down * down);
        Self { t, up, down, softness: if t == free { softness } else { 0.0 } }
    }
}

impl Subproblem {
    /// `functions` have their values and gradients, and `shares` are the asymptotes' distances over the `ranges`.
    pub fn new<T: Real>(
        functions: &[(T, Array1<T>)],
        ranges: &Array1<f64>,
        shares: &Array1<f64>,
        limits: Array1<[f64; 2]>,
    ) -> Self {
        let (mut values, mut coefficients) = (Vec::new(), Vec::new());
        for (value, gradient) in functions {
            let slopes = gradient.mapv(T::as_f64) * ranges;
            let scale = Some(slopes.abs().sum()).filter(|sum| sum.is_normal()).unwrap_or(1.0);
            values.push(value.as_f64() / scale);
            let pair = |(slope, share): (f64, &f64)| {
                let both = CONVEXITY[0] * slope.abs() + CONVEXITY[1] / ranges.len() as f64;
                [slope, -slope].map(|part| share * (part.max(0.0) + both))
            };
            coefficients.push(zip(slopes / scale, shares).map(pair).collect());
        }
        Self { values, coefficients, limits: limits.to_vec() }
    }

    /// Gives the `t` of each scalar.
    pub fn solve(&self) -> Array1<f64> {
        let mut here = self.evaluate(Array1::ones(self.values.len() - 1));
        for _ in 0..MAX_STEPS {
            let is_settled = |(&multiplier, &slope): (&f64, &f64)| {
                slope.abs() <= TOLERANCE
                    || multiplier == if slope < 0.0 { 0.0 } else { LARGEST_MULTIPLIER }
            };
            if zip(&here.multipliers, &here.slopes).all(is_settled) {
                break;
            }
            let direction = here.newton_target() - &here.multipliers;
            let (rise, rounding) =
                (direction.dot(&here.slopes), 1e-12 * (1.0 + here.multipliers.sum()));
            let mut trials = (0..MAX_HALVINGS).map(|halvings| {
                self.evaluate(&here.multipliers + &direction * 0.5f64.powi(halvings))
            });
            // Near the top the values are all rounding, but the slopes still show an overshoot.
            let is_higher = |trial: &DualPoint| {
                trial.value >= here.value - rounding && direction.dot(&trial.slopes) >= -0.9 * rise
            };
            let Some(higher) = trials.find(is_higher).filter(|_| rise > 0.0) else { break };
            here = higher;
        }
        here.steps.into()
    }

    fn evaluate(&self, multipliers: Array1<f64>) -> DualPoint {
        let (count, weights) = (multipliers.len(), [&[1.0], &multipliers.to_vec()[..]].concat());
        let (mut changes, mut steps) =
            (vec![0.0; count + 1], Vec::with_capacity(self.limits.len()));
        let (mut slopes, mut curvature) =
            (Array2::zeros((count + 1, BLOCK)), Array2::zeros((count, count)));
        // Each loop over a block does one thing to all its scalars, and so becomes vector code.
        for (first, limits) in (0..).step_by(BLOCK).zip(self.limits.chunks(BLOCK)) {
            let own = |function: usize| &self.coefficients[function][first..][..limits.len()];
            let (mut sums, mut terms) = ([[0.0; 2]; BLOCK], [Term::default(); BLOCK]);
            for (function, weight) in weights.iter().enumerate() {
                zip(&mut sums, own(function))
                    .for_each(|([a, b], [p, q])| (*a, *b) = (*a + weight * p, *b + weight * q));
            }
            zip(&mut terms, zip(sums, limits))
                .for_each(|(term, (sums, &limits))| *term = Term::least(sums, limits));
            for (function, mut row) in slopes.rows_mut().into_iter().enumerate() {
                for (slope, (Term { t, up, down, .. }, [p, q])) in
                    zip(&mut row, zip(terms, own(function)))
                {
                    changes[function] += t * (p * up - q * down);
                    *slope = p * up * up - q * down * down;
                }
            }
            let softness = terms.map(|term| term.softness);
            for i in 0..count {
                let weighted = &slopes.row(i + 1) * &aview1(&softness);
                (0..count).for_each(|j| curvature[[i, j]] += weighted.dot(&slopes.row(j + 1)));
            }
            steps.extend(terms[..limits.len()].iter().map(|term| term.t));
        }
        let slopes = Array1::from_iter(
            zip(&self.values, &changes).skip(1).map(|(value, change)| value + change),
        );
        DualPoint {
            value: changes[0] + multipliers.dot(&slopes),
            multipliers,
            steps,
            slopes,
            curvature,
        }
    }
}

impl DualPoint {
    /// The top of the quadratic model within the bounds of the multipliers, by the method of Gauss and Seidel.
    fn newton_target(&self) -> Array1<f64> {
        let mut target = self.multipliers.clone();
        for k in (0..target.len()).cycle().take(SWEEPS * target.len()) {
            // Where the dual function is straight, this lets a multiplier grow about tenfold.
            let damping =
                0.1 * self.slopes[k].abs() / (1.0 + self.multipliers[k]) + f64::MIN_POSITIVE;
            let step = &target - &self.multipliers;
            let slope = self.slopes[k] - self.curvature.row(k).dot(&step) - damping * step[k];
            target[k] = (target[k] + slope / (self.curvature[[k, k]] + damping))
                .clamp(0.0, LARGEST_MULTIPLIER);
        }
        target
    }
}
