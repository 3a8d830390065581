//! Iterative refinement: corrects a solution until its estimated error is within the tolerance.
//!
//! A method only proposes corrections. The error is estimated from the true residual, as the
//! condition number times the residual over its [allowance](Problem::allowance). Rounding can keep
//! the true residual too large for that. A solution is then judged by its last correction, which
//! solves for that residual and so measures the error.

use super::{
    krylov::{KrylovProblem, Outcome},
    linear::Linear,
    problem::{ATTEMPTS, Problem},
    reductions::Reduction,
    report::NOT_FINITE,
    scales::ROUNDOFFS_IN_A_SUM,
};
use crate::{
    error::Result,
    plan::{Contents, Work},
};

const TOO_SLOW: &str = "declare the operator's null space if it is singular, precondition it, raise \
                        `max_iterations`, or use `f64`";
const DIVERGES: &str = "the iteration diverges; declare the operator's null space if it is singular, \
                        precondition it, try another method, or use `f64`";
const INDEFINITE: &str = "the operator is not definite";
const INCONSISTENT: &str = "the operator takes a constant to zero, and the right-hand side does not \
                            sum to zero; declare the null space, or use `f64` if it has none";

/// Where a solve starts.
#[derive(Clone)]
pub enum Guess {
    /// The user's. The solution must be accurate in how far it moves from there, too.
    Given(Contents),
    /// One that only saves iterations.
    Predicted(Contents),
}

/// A solution, its residual, and the estimate of its relative error.
struct Refined {
    x: Contents,
    residual: Contents,
    error: f64,
}

impl Problem<'_> {
    /// A solution whose error has been judged, rounding included.
    pub fn solve(&self, work: &mut Work, b: &Contents, guess: Guess) -> Result<Contents> {
        self.solve_scaled(work, b, guess, |work, b, Refined { x, residual, error }| {
            let (space, size) = (self.space(), self.space().rms(work, b)?);
            if self.scales.floating.single.is_some() {
                let whole = self.residual(work, b, x)?;
                let lost = space.add(work, &whole, -1.0, residual)?;
                if space.rms(work, &lost)? > self.slack() * self.tolerance * size {
                    return Err(self.failure(INCONSISTENT));
                }
            }
            let growth = space.rms(work, x)? / space.ratio(work, b, &self.scales.sizes)?.rms;
            self.judge(work, x, *error, growth)
        })
    }

    /// A solution as good as the method gets it, for a caller that judges its own results.
    pub fn solve_unjudged(&self, work: &mut Work, b: &Contents) -> Result<Contents> {
        self.solve_scaled(work, b, Guess::Given(None), |_, _, _| Ok(()))
    }

    /// Moves a system that is near either end of the floats to their middle, as the adjoints of a
    /// damped rollout dwindle until their residuals could not be represented.
    fn solve_scaled(
        &self,
        work: &mut Work,
        b: &Contents,
        mut guess: Guess,
        judge: impl FnOnce(&mut Work, &Contents, &Refined) -> Result<()>,
    ) -> Result<Contents> {
        let (space, balance) = (self.space(), self.balance(work, b)?);
        let is_extreme = balance.min(balance.recip()) < space.tiny.powf(0.125);
        let factor = if is_extreme { balance } else { 1.0 };
        let mut b = space.scale(work, factor, b)?;
        let (Guess::Given(point) | Guess::Predicted(point)) = &mut guess;
        *point = space.scale(work, factor, point)?;
        if !self.system.null_space.is_empty() {
            // If a second projection still takes much away, nothing but rounding was left.
            let once = self.system.project(work, b)?;
            b = self.system.project(work, once.clone())?;
            self.request_sizes(work, &b)?;
            if 0.5 * space.rms(work, &once)? >= space.rms(work, &b)? {
                self.system.reporter.update(|report| (report.residual, report.error) = (0.0, 0.0));
                return Ok(None);
            }
        }
        let refined = self.refine(work, &b, guess)?;
        judge(work, &b, &refined)?;
        let x = space.scale(work, factor.recip(), &refined.x)?;
        match is_extreme && space.rms(work, &x)?.is_nan() {
            true => Err(self.failure(NOT_FINITE)),
            false => Ok(x),
        }
    }

    fn refine(&self, work: &mut Work, b: &Contents, guess: Guess) -> Result<Refined> {
        let (space, sizes, whole) = (self.space(), &self.scales.sizes, self.space().rms(work, b)?);
        // The condition number holds for a residual that lies in the softest mode, and is too large
        // by the root of the size for one that is spread over all modes. This is between the two.
        let amplification =
            (self.condition / space.size.powf(0.25)).clamp(1.0, 1.0 / space.roundoff);
        let goal = self.tolerance / amplification;
        // Half a roundoff in one scalar is the least error that can matter.
        let resolution = 0.5 * space.roundoff / space.size.sqrt();

        let (Guess::Given(point) | Guess::Predicted(point)) = &guess;
        let (mut x, mut residual) = self.starting_point(work, b, point)?;
        let start = x.clone().filter(|_| matches!(guess, Guess::Given(_)));
        let slack = if start.is_some() { self.slack() } else { 1.0 };
        // There is no solution yet to compare errors with, so the first goal is a relative one.
        self.request_sizes(work, &residual)?;
        let load = if x.is_some() && start.is_none() { b } else { &residual };
        let first_goal = 0.5 * slack * self.tolerance * space.ratio(work, load, sizes)?.rms;
        let (mut target, mut last_step) = ((sizes.clone(), first_goal), None);
        let ([mut budget, _], mut attempt) = (self.max_iterations, 0);
        'runs: loop {
            let (base, run) = (x.clone(), self.start(work, &residual, attempt)?);
            let (step, left, claimed) = loop {
                let before = budget;
                let outcome = self.advance(work, &run, (&target.0, target.1), &mut budget)?;
                self.system.reporter.update(|report| report.iterations += before - budget);
                if outcome == Outcome::Indefinite {
                    return Err(self.failure(INDEFINITE));
                }
                let step = self.correction(work, &run)?;
                let next = space.add(work, &base, 1.0, &step)?;
                let next_residual = self.residual(work, b, &next)?;
                let next_residual = self.project(work, next_residual)?;
                space.request(work, &next, &[Reduction::Norm, Reduction::Variation])?;
                let size = space.rms(work, &next_residual)?;
                if outcome == Outcome::Diverged || size.is_nan() {
                    attempt += 1;
                    if attempt >= ATTEMPTS || budget == 0 {
                        return Err(self.failure(DIVERGES));
                    }
                    continue 'runs;
                }
                (x, residual) = (next, next_residual);
                target = (self.allowance_from(work, &x, &start, resolution)?, 0.5 * goal);
                let left = space.ratio(work, &residual, &target.0)?.rms;
                let error = amplification * left;
                self.system.reporter.update(|r| (r.residual, r.error) = (size / whole, error));
                if left <= goal {
                    return Ok(Refined { x, residual, error });
                }
                let claimed = self.left(work, &run, &target.0)?;
                match outcome {
                    _ if claimed <= goal => {}
                    Outcome::Reached if budget > 0 => continue,
                    Outcome::BrokeDown => attempt += 1,
                    _ => return Err(self.failure(TOO_SLOW)),
                }
                break (self.terms(work, &step)?, left, claimed);
            };

            // The method's own residual differs from the true one by the rounding of the correction,
            // which may spoil it, and by that of the solution, which does not.
            let rounding = ROUNDOFFS_IN_A_SUM * space.roundoff;
            let terms = self.terms(work, &x)?;
            space.request(work, &terms, &[Reduction::Ratio(&target.0)])?;
            let moved = space.ratio(work, &step, &target.0)?.rms;
            let is_rounding = left <= 2.0 * rounding * space.ratio(work, &terms, &target.0)?.rms;
            if is_rounding && claimed.max(rounding * moved) <= goal {
                return Ok(Refined { x, residual, error: amplification * claimed });
            }
            let has_stalled =
                last_step.is_some() && moved >= 0.5 * space.ratio(work, &last_step, &target.0)?.rms;
            if has_stalled && (claimed <= goal || attempt >= ATTEMPTS) {
                let scale = self.own_scale(work, &x)?;
                let mut error = space.ratio(work, &step, &scale)?.rms;
                if !is_rounding || claimed > goal {
                    error = error.max(amplification * space.ratio(work, &residual, &scale)?.rms);
                }
                return Ok(Refined { x, residual, error });
            } else if budget == 0 {
                return Err(self.failure(TOO_SLOW));
            }
            last_step = step;
        }
    }

    /// The guess and its residual, or zero and `b` if that is closer. `b` has no part in the declared
    /// null space.
    fn starting_point(
        &self,
        work: &mut Work,
        b: &Contents,
        guess: &Contents,
    ) -> Result<(Contents, Contents)> {
        let (space, sizes) = (self.space(), &self.scales.sizes);
        if space.rms(work, guess)? > 0.0 {
            let guess = self.system.project(work, guess.clone())?;
            let residual = self.residual(work, b, &guess)?;
            self.request_sizes(work, &residual)?;
            if space.ratio(work, &residual, sizes)?.rms <= space.ratio(work, b, sizes)?.rms {
                return Ok((guess, self.project(work, residual)?));
            }
        }
        Ok((None, self.centre_floating(work, b.clone())?))
    }

    fn residual(&self, work: &mut Work, b: &Contents, x: &Contents) -> Result<Contents> {
        let (space, mut product) = (self.space(), self.maps.exact.apply(work, x.clone())?);
        // The adjoint of an operator that takes differences first does not, and rounds far worse. So a
        // symmetric operator stands in for its transpose if the two differ by rounding alone.
        if matches!((self.maps.exact, self.maps.quick), (Linear::Adjoint(_), Linear::Plain(_))) {
            let (own, scale) = (self.maps.quick.apply(work, x.clone())?, self.own_scale(work, x)?);
            let difference = space.add(work, &product, -1.0, &own)?;
            if space.ratio(work, &difference, &scale)?.rms <= ROUNDOFFS_IN_A_SUM * space.roundoff {
                product = own;
            }
        }
        space.add(work, b, -1.0, &product)
    }
}
