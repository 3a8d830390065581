//! Newton's method, with a line search on the residual, or else with steps that lead [downhill](super::descent).
//!
//! A small step proves nothing: steps are small beside a large offset, near a pole, and at a kink or
//! a jump that misses zero. So a point is a root only if the steps and the residual shrink together,
//! or if what is left of the residual is shown to be rounding.

use std::rc::Rc;

use super::{
    descent::{Iterate, MAX_HALVINGS, SUFFICIENT},
    krylov::KrylovProblem,
    linear::Linear,
    method::MOST_CYCLES,
    problem::Problem,
    report::NOT_FINITE,
    rounding::LIMIT,
    scales::{ROUNDOFFS_IN_A_SUM, Scales},
    system::{Goal, System},
};
use crate::{
    error::{Error, Result},
    plan::{Contents, Work},
};

const NAME: &str = "Newton solve";
/// With a search on the residual, and with steps downhill.
const MAX_STEPS: [usize; 2] = [100, 200];
/// The steps that may pass without halving the residual, before steps downhill are tried.
const PATIENCE: usize = 8;
/// The steps in which a linear solve may run out of iterations.
const MOST_EXHAUSTED: usize = 3;
const EXHAUSTED: &str = "its linear solves keep running out of iterations; fix enough unknowns to stop every \
                         rigid motion, use `f64`, or raise `max_iterations`";
const NO_ROOT: &str = "check that there is a root, and start closer to it; if the residual is all \
                       rounding, use `f64`";
const NO_MINIMUM: &str = "check that the energy is bounded below and has a continuous slope; if its slope \
                          is all rounding, use `f64`";

/// What is known of the steps so far.
#[derive(Clone)]
struct History {
    start: Contents,
    /// The root mean squares of the start, and of its residual.
    start_size: f64,
    first_residual: f64,
    /// The terms of the last step, and its root mean square.
    last_step: Option<(Contents, f64)>,
    /// Whether the last step was not much shorter than the one before.
    is_slow: bool,
    was_rounding: bool,
    /// The shift of the last step that needed one.
    shift: Option<f64>,
    /// It costs a solve, so it is found only once a point looks like a root.
    condition: Option<f64>,
}

/// What the linear solves of the steps so far have cost.
#[derive(Default)]
struct Effort {
    /// The last scales, while their multigrid still serves; and the iterations that it took when it was new.
    reusable: Option<(Rc<Scales>, usize)>,
    exhausted: usize,
}

impl Effort {
    /// Notes a step. One that `was_shifted` may have had a Jacobian that is not definite.
    fn note(&mut self, scales: Rc<Scales>, [iterations, most]: [usize; 2], was_shifted: bool) {
        let most = if scales.multigrid.is_some() { most.min(MOST_CYCLES) } else { most };
        self.exhausted += usize::from(iterations >= most);
        let when_new = self.reusable.take().map_or(iterations, |(_, when_new)| when_new);
        let still_serves = scales.multigrid.is_some() && !was_shifted && iterations <= 2 * when_new;
        self.reusable = still_serves.then_some((scales, when_new));
    }
}

enum Verdict {
    /// With the estimate of its relative error.
    Root(Iterate, f64),
    Continue(Iterate),
}

impl System {
    /// The length of the residual can have minima that are no roots. If the search stalls, the residual is taken
    /// for the gradient of an energy, which is then lowered from the start. If that fails too, the first search
    /// gets all its steps.
    pub fn find_root(&self, work: &mut Work, start: Contents) -> Result<Contents> {
        let patiently = |work: &mut Work, sign: f64| {
            self.newton(work, start.clone(), sign, usize::MAX)?.ok_or_else(|| self.no_root())
        };
        if self.goal == Goal::Minimum || !self.is_iterative() {
            return patiently(work, f64::from(self.goal == Goal::Minimum));
        }
        let failure = match self.newton(work, start.clone(), 0.0, PATIENCE) {
            Ok(Some(root)) => return Ok(root),
            Ok(None) => None,
            Err(failure @ Error::NotConverged { .. }) => Some(failure),
            Err(other) => return Err(other),
        };
        // A residual of forces is minus the gradient.
        let (space, ones) = (&self.space, self.space.fill(work, 1.0)?);
        let noise = space.noise(work, &ones, -1.0, 0)?;
        let image =
            self.operator.jacobian(work, start.clone())?.apply(work.engine, noise.clone())?;
        let sign = if space.dot(work, &noise, &image)? < 0.0 { -1.0 } else { 1.0 };
        match patiently(work, sign) {
            Err(Error::NotConverged { .. }) => failure.map_or_else(|| patiently(work, 0.0), Err),
            outcome => outcome,
        }
    }

    fn no_root(&self) -> Error {
        self.reporter.failure(NAME, if self.goal == Goal::Minimum { NO_MINIMUM } else { NO_ROOT })
    }

    /// Unless `sign` is zero, the residual times that is the gradient of an energy, which the steps lower.
    /// It gives `None` once its steps run out, or so many in a row as its `patience` have not halved the residual.
    fn newton(
        &self,
        work: &mut Work,
        start: Contents,
        sign: f64,
        patience: usize,
    ) -> Result<Option<Contents>> {
        let mut here = self.evaluate(work, start.clone())?;
        if !here.size.is_finite() {
            return Err(self.reporter.failure(NAME, NOT_FINITE));
        }
        let mut history = History {
            start_size: self.space.rms(work, &start)?,
            start,
            first_residual: here.size.max(f64::MIN_POSITIVE),
            last_step: None,
            is_slow: false,
            was_rounding: false,
            shift: None,
            condition: None,
        };
        self.conditions.iter().flatten().for_each(|known| known.set(None));
        let most = MAX_STEPS[usize::from(sign != 0.0)];
        let (mut halved_size, mut halved_at, mut effort) = (here.size, 0, Effort::default());
        for number in 1..=most {
            let jacobian = self.linearise(work, here.x.clone())?;
            let maps =
                self.maps(self.plain_jacobian().map_or(Linear::Tangent(&jacobian), Linear::Plain));
            // A Hessian is symmetric, and checking an assembled Jacobian costs as much as many iterations.
            let is_in_doubt = self.assembled.is_none()
                || number == 1 && (self.goal == Goal::Root || !self.null_space.is_empty());
            if self.needs_check(work) && is_in_doubt {
                self.check(work, maps.exact, &jacobian)?;
            }
            let earlier = effort.reusable.as_ref().and_then(|(last, _)| last.multigrid.as_ref());
            let scales =
                Scales::measure_with(work, self, NAME, maps, self.multigrid.as_ref(), earlier)?;
            let before = self.reporter.last.lock().iterations;
            let advance = |work: &mut Work, problem: &mut Problem| {
                self.advance(work, problem, &here, &history, (sign, number == most))
            };
            match self.with_problem(work, NAME, maps, scales.clone(), advance)? {
                (Verdict::Root(root, _), _) => return Ok(Some(root.x)),
                (Verdict::Continue(next), later) => (here, history) = (next, later),
            }
            let iterations = self.reporter.last.lock().iterations.saturating_sub(before);
            effort.note(scales, [iterations, self.max_iterations], history.last_step.is_none());
            if sign != 0.0 && effort.exhausted == MOST_EXHAUSTED {
                return Err(self.reporter.failure(NAME, EXHAUSTED));
            }
            if here.size <= 0.5 * halved_size || history.was_rounding {
                (halved_size, halved_at) = (here.size, number);
            } else if number - halved_at >= patience {
                break;
            }
        }
        Ok(None)
    }

    /// Takes a step, and judges the error of any root that it leads to.
    fn advance(
        &self,
        work: &mut Work,
        problem: &mut Problem,
        here: &Iterate,
        history: &History,
        (sign, is_last): (f64, bool),
    ) -> Result<(Verdict, History)> {
        let step = |work: &mut Work, problem: &mut Problem| {
            problem.curvature_sign = sign;
            let outcome = self.step(work, problem, here, history, is_last);
            problem.curvature_sign = 0.0;
            outcome
        };
        problem.condition = history.condition.unwrap_or(1.0);
        let (mut verdict, mut later) = step(work, problem)?;
        if history.condition.is_none() && matches!(verdict, Verdict::Root(..)) {
            match problem.find_condition(work) {
                // A multiple root has no condition number, and no derivative, but it is a root.
                Err(Error::NotConverged { .. }) if here.size == 0.0 => return Ok((verdict, later)),
                outcome => outcome?,
            }
            // The step may have missed a soft mode, which its tolerance did not cover.
            if problem.condition * self.tolerance.sqrt() > 0.1 {
                (verdict, later) = step(work, problem)?;
            }
            later.condition = Some(problem.condition);
        }
        if let Verdict::Root(root, error) = &verdict {
            self.reporter.update(|report| report.residual = root.size / history.first_residual);
            self.refuse_drift(work, problem, root, history)?;
            problem.judge(work, &root.x, *error, 1.0)?;
            if !work.is_replay {
                self.slopes_may_cancel.set(problem.slopes_may_cancel(work, &root.x)?);
            }
        }
        Ok((verdict, later))
    }

    /// Where the Jacobian takes constants to zero, no step sees the mean of the residual. If that does
    /// not vanish, the point drifts off until the mean is lost in the rounding of its own size.
    fn refuse_drift(
        &self,
        work: &mut Work,
        problem: &Problem,
        root: &Iterate,
        History { start, first_residual: first, .. }: &History,
    ) -> Result<()> {
        if problem.scales.floating.single.is_none() {
            return Ok(());
        }
        let (space, terms) = (&self.space, problem.terms(work, start)?);
        let seen = problem.project(work, root.residual.clone())?;
        let mean = space.add(work, &root.residual, -1.0, &seen)?;
        let rounding = ROUNDOFFS_IN_A_SUM * space.roundoff * space.rms(work, &terms)?;
        match space.rms(work, &mean)? <= rounding.max(problem.slack() * self.tolerance * first) {
            true => Ok(()),
            false => Err(self.no_root()),
        }
    }

    /// Finds Newton's step from `here`, and says where it leads.
    fn step(
        &self,
        work: &mut Work,
        problem: &mut Problem,
        here: &Iterate,
        history: &History,
        is_last: bool,
    ) -> Result<(Verdict, History)> {
        let (space, tolerance) = (&self.space, self.tolerance);
        let (rounding, first) = (ROUNDOFFS_IN_A_SUM * space.roundoff, history.first_residual);
        let sign = problem.curvature_sign;
        (problem.name, problem.tolerance) = ("Newton step", tolerance.sqrt());
        let step = match here.size > 0.0 {
            true => problem.solve_unjudged(work, &here.residual),
            false => Ok(None),
        };
        (problem.name, problem.tolerance) = (NAME, tolerance);
        let shifted = |work: &mut Work| {
            let lower = self.shifted_step(work, problem, here, history.shift)?;
            let (lower, shift) = lower.ok_or_else(|| self.no_root())?;
            let later = History {
                shift: Some(shift),
                last_step: None,
                was_rounding: false,
                ..history.clone()
            };
            Ok((Verdict::Continue(lower), later))
        };
        let step = match step {
            Err(Error::NotConverged { .. }) if sign != 0.0 => return shifted(work),
            step => step?,
        };
        let full = space.add(work, &here.x, -1.0, &step)?;
        let scale = problem.allowance_from(work, &full, &history.start, rounding)?;
        let own_scale = problem.own_scale(work, &full)?;
        let (terms, length) = (problem.terms(work, &step)?, space.rms(work, &step)?);
        let (size, moved) = (space.norm(work, &full)?, space.ratio(work, &terms, &scale)?.rms);
        let mut error = space.ratio(work, &terms, &own_scale)?.rms;
        self.reporter.update(|report| (report.residual, report.error) = (here.size / first, error));

        let (last_moved, last_length) = match &history.last_step {
            Some((terms, length)) => (space.ratio(work, terms, &scale)?.rms, *length),
            None => (0.0, f64::INFINITY),
        };
        let own_residual = space.ratio(work, &here.residual, &own_scale)?.largest;
        let is_rounding = own_residual * size.rms <= rounding * size.largest && size.rms > 0.0;
        let later = History {
            start: history.start.clone(),
            last_step: Some((terms, length)),
            is_slow: length > 0.25 * last_length,
            was_rounding: is_rounding,
            ..*history
        };
        // A root at zero has no size of its own, so there the start stands in for it.
        let is_at_zero = |bound: f64| size.rms.max(length) <= bound * history.start_size;
        if is_at_zero(rounding) {
            error = length / history.start_size.max(f64::MIN_POSITIVE);
        }

        let next = self.evaluate(work, full)?;
        let stay = || here.clone();
        let search = |work: &mut Work| match sign {
            0.0 => self.search(work, here, &step, &scale),
            _ => self.search_downhill(work, (here, sign), &step),
        };
        let reach = LIMIT * size.rms.max(tolerance * history.start_size);
        if here.size < space.tiny && history.is_slow && self.is_flat(work, here, reach)? {
            return Err(self.no_root());
        } else if here.size == 0.0 {
            return Ok((Verdict::Root(stay(), 0.0), later));
        }
        // The weighted residual sees the small rows, when the plain one is all rounding of the large.
        let left = space.ratio(work, &here.residual, &scale)?.rms;
        let next_left = space.ratio(work, &next.residual, &scale)?.rms;
        let is_small =
            moved <= tolerance || is_at_zero(tolerance.powi(2)) && (!later.is_slow || is_last);
        // A residual is small in a flat tail and at a maximum too, so it cannot vouch for a step uphill.
        let fall = self.measured_fall(work, here, &next)?;
        let has_risen = !is_small && fall.is_some_and(|fall| fall < 0.0);
        let has_halved = !has_risen && (next.size <= 0.5 * here.size || next_left <= 0.5 * left);
        let has_settled = is_rounding
            && history.was_rounding
            && moved <= 1.5 * last_moved
            && (is_small || moved >= 0.5 * last_moved);
        // A search downhill cannot tell a slope from rounding, so it would never end. An energy that falls can.
        let may_be_noise = self.goal == Goal::Minimum
            && !has_halved
            && later.is_slow
            && error <= LIMIT
            && fall.is_none_or(|fall| fall < 0.0);
        let verdict = if is_rounding && !next.size.is_finite() {
            // The root lies at the very edge of the residual's domain.
            Verdict::Root(stay(), error)
        } else if has_settled || is_small && has_halved && moved <= last_moved {
            Verdict::Root(next, error)
        } else if has_halved || is_rounding {
            Verdict::Continue(next)
        } else if (is_small || may_be_noise) && self.is_noise(work, problem, here, &step, &scale)? {
            Verdict::Root(stay(), error)
        } else if let Some(lower) = search(work)? {
            Verdict::Continue(lower)
        } else if (sign == 0.0 || self.goal == Goal::Minimum)
            && self.is_noise(work, problem, here, &step, &scale)?
        {
            Verdict::Root(stay(), error)
        } else if sign != 0.0 {
            return shifted(work);
        } else {
            return Err(self.no_root());
        };
        Ok((verdict, later))
    }

    /// The first point, halving the step, whose residual is less; if there is none, the first whose
    /// residual over `scale` is less.
    fn search(
        &self,
        work: &mut Work,
        from: &Iterate,
        step: &Contents,
        scale: &Contents,
    ) -> Result<Option<Iterate>> {
        let (space, mut fallback) = (&self.space, None);
        let left = space.ratio(work, &from.residual, scale)?.rms;
        for fraction in (0..MAX_HALVINGS).map(|halvings| 0.5f64.powi(halvings)) {
            let trial = space.add(work, &from.x, -fraction, step)?;
            let trial = self.evaluate(work, trial)?;
            let ceiling = 1.0 - SUFFICIENT * fraction;
            if trial.size < ceiling * from.size {
                return Ok(Some(trial));
            }
            if fallback.is_none() && space.ratio(work, &trial.residual, scale)?.rms < ceiling * left
            {
                fallback = Some(trial);
            }
        }
        Ok(fallback)
    }

    /// Whether the residual is no larger than the rounding inside it, which can be far more than
    /// the Jacobian shows, as where a small displacement is added to a large position.
    ///
    /// Rounding makes the residual depart from its tangent on both sides of a point, by an amount
    /// that does not grow with the distance. Curvature and kinks give a departure that grows, and a
    /// jump gives one on one side only.
    fn is_noise(
        &self,
        work: &mut Work,
        problem: &Problem,
        at: &Iterate,
        step: &Contents,
        scale: &Contents,
    ) -> Result<bool> {
        let (space, left) = (&self.space, self.space.ratio(work, &at.residual, scale)?.rms);
        'sides: for side in [1.0, -1.0] {
            let mut departures = Vec::new();
            for fraction in (-1..8).map(|power| side * 4f64.powi(power)) {
                let trial = space.add(work, &at.x, fraction, step)?;
                let shift = space.add(work, &trial, -1.0, &at.x)?;
                let tangent = problem.maps.exact.apply(work, shift)?;
                let change = self.evaluate(work, trial)?.residual;
                let change = space.add(work, &change, -1.0, &at.residual)?;
                let departure = space.add(work, &change, -1.0, &tangent)?;
                departures.push(space.ratio(work, &departure, scale)?.rms);
                if let [.., near, _, far] = departures[..] {
                    if near >= left / 8.0 && far <= 2.5 * near {
                        continue 'sides;
                    } else if far > 1e3 * left || far.is_nan() {
                        break;
                    }
                }
            }
            return Ok(false);
        }
        Ok(true)
    }

    /// Whether the residual has underflowed at a distance `reach` too, as that of an asymptote does.
    fn is_flat(&self, work: &mut Work, at: &Iterate, reach: f64) -> Result<bool> {
        let ones = self.space.fill(work, 1.0)?;
        for side in [reach, -reach] {
            let trial = self.space.add(work, &at.x, side, &ones)?;
            if self.evaluate(work, trial)?.size < self.space.tiny {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
