//! One linear system `A x = b`: its maps, the measure of its errors, and runs of a method on it.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use super::{
    krylov::{Krylov, KrylovProblem, Outcome, Preconditioner},
    linear::{Linear, Maps},
    minimal_residual::MinimalResidual,
    reductions::Reduction,
    report::NOT_FINITE,
    scales::Scales,
    space::{Map, VectorSpace, power_of_two},
    system::{Corrector, System},
};
use crate::{
    error::{Error, Result},
    plan::{Contents, Work},
};

/// An unknown that is smaller than the others by more than this, and by more than the sizes of the
/// rows differ, counts as zero. Without a limit, every exponential tail would be solved to its end.
const NEGLIGIBLE: f64 = 1e-9;
/// The runs that may diverge or break down before a solve is given up.
pub const ATTEMPTS: u64 = 4;
/// The least number of iterations that an estimate may take, whatever the solver's own limit is.
const ESTIMATE_ITERATIONS: usize = 10_000;

const NO_ESTIMATE: &str = "its error cannot be estimated, as the operator is singular or too \
                           ill-conditioned for this method; declare its null space, precondition \
                           it, raise `max_iterations`, or use `f64`";

pub struct Problem<'a> {
    pub system: &'a System,
    /// What an error calls it.
    pub name: &'static str,
    pub maps: Maps<'a>,
    pub scales: Rc<Scales>,
    pub tolerance: f64,
    /// For the solve, and for each estimate.
    pub max_iterations: [usize; 2],
    /// How much larger an error can be than the residual over the sizes of the rows. It is one
    /// until it has been found.
    pub condition: f64,
    /// Unless it is zero, a run ends at a direction along which the operator has the other sign.
    pub curvature_sign: f64,
}

/// A correction that a method is working out.
pub struct Run {
    /// The method sees the residual times this, so that its sums stay far from overflow and underflow.
    factor: f64,
    state: RunState,
    /// The residual that it starts from, until it has advanced. The norms of that may be known.
    initial: Cell<Contents>,
}

enum RunState {
    /// The method keeps it in its fields.
    Krylov(Rc<Krylov>),
    MinimalResidual(RefCell<MinimalResidual>),
    /// What the direct method has found.
    #[cfg(feature = "direct")]
    Solved(Contents),
}

impl KrylovProblem for Problem<'_> {
    fn space(&self) -> &VectorSpace {
        &self.system.space
    }

    fn row_weights(&self) -> Contents {
        self.scales.row_weights.clone()
    }

    fn operator(&self) -> Linear<'_> {
        self.maps.quick
    }

    fn preconditioner(&self) -> Preconditioner<'_> {
        let Scales { equilibration, typical, are_rows_alike, .. } = &*self.scales;
        let own = Preconditioner::Diagonal(equilibration, are_rows_alike.then(|| typical.recip()));
        self.maps.preconditioner.map_or(own, Preconditioner::Given)
    }

    fn curvature_sign(&self) -> f64 {
        self.curvature_sign
    }

    fn is_singular(&self) -> bool {
        self.scales.floating.single.is_some() || !self.system.null_space.is_empty()
    }

    fn project(&self, work: &mut Work, residual: Contents) -> Result<Contents> {
        let residual = self.centre_floating(work, residual)?;
        self.system.project(work, residual)
    }
}

impl<'a> Problem<'a> {
    pub fn new(system: &'a System, name: &'static str, maps: Maps<'a>, scales: Rc<Scales>) -> Self {
        let max_iterations =
            [system.max_iterations, system.max_iterations.max(ESTIMATE_ITERATIONS)];
        Self {
            system,
            name,
            maps,
            scales,
            max_iterations,
            tolerance: system.tolerance,
            condition: 1.0,
            curvature_sign: 0.0,
        }
    }

    pub fn space(&self) -> &'a VectorSpace {
        &self.system.space
    }

    pub fn failure(&self, advice: &'static str) -> Error {
        self.system.reporter.failure(self.name, advice)
    }

    /// Takes out of a residual its part in the null space that has not been declared.
    pub fn centre_floating(&self, work: &mut Work, residual: Contents) -> Result<Contents> {
        match &self.scales.floating.single {
            None => Ok(residual),
            mask => self.space().centre(work, &residual, mask),
        }
    }

    /// Starts the reductions that every right-hand side and first residual needs.
    pub fn request_sizes(&self, work: &mut Work, x: &Contents) -> Result<()> {
        self.space().request(work, x, &[Reduction::Norm, Reduction::Ratio(&self.scales.sizes)])
    }

    pub fn terms(&self, work: &mut Work, x: &Contents) -> Result<Contents> {
        self.maps.terms(work, self.space(), x, 2)
    }

    /// By how much the error of a small unknown, or of a small change, may exceed the tolerance.
    pub fn slack(&self) -> f64 {
        self.tolerance.sqrt().recip().min(100.0)
    }

    /// What the residual of each row is compared with: the size of its terms if every unknown had
    /// the size `overall`, but no more than `slack` times that of its terms for the unknowns `own`.
    ///
    /// The first part makes the error small as a whole, whatever the sizes of the rows. The second
    /// is the componentwise backward error of Oettli and Prager, which holds for small unknowns too.
    pub fn allowance(
        &self,
        work: &mut Work,
        (own, slack): (&Contents, f64),
        overall: f64,
    ) -> Result<Contents> {
        let (scales, terms) = (&self.scales, self.terms(work, own)?);
        let floor = slack * overall * NEGLIGIBLE / scales.spread;
        // Where a residual has no slope, no part of it can be put down to the rounding of a root.
        let is_strict = self.system.right_side.is_none() && self.system.null_space.is_empty();
        let for_empty_rows = if is_strict { 0.0 } else { overall * scales.typical };
        let numbers = [overall, slack, floor, for_empty_rows];
        self.space().map(work, Map::Allowance, [&scales.rows, &terms], &numbers)
    }

    /// The allowance for a solution that was sought from `start`. A large common offset must not
    /// hide an error, so the solution counts only as far as it differs from its mean and from
    /// `start`. No accuracy beyond `resolution` times its size is asked for.
    pub fn allowance_from(
        &self,
        work: &mut Work,
        x: &Contents,
        start: &Contents,
        resolution: f64,
    ) -> Result<Contents> {
        let (space, slack, least) = (self.space(), self.slack(), resolution / self.tolerance);
        let own = match start {
            Some(_) => space.map(work, Map::Change, [x, start], &[least / slack])?,
            None => x.clone(),
        };
        space.request(work, x, &[Reduction::Norm, Reduction::Variation])?;
        let (moved, size) = (space.rms(work, &own)?, space.rms(work, x)?);
        let mut overall = space.variation(work, x)?;
        if start.is_some() {
            overall = overall.min(slack * moved);
        }
        self.allowance(work, (&own, slack), overall.max(least.min(1.0) * size))
    }

    /// Finds the condition number by solving for a random right-hand side. The problem's own would
    /// not do: it can hide a mode that the operator barely resists, such as the level of a stiff
    /// inclusion. Such modes tend to have one sign, so the random numbers are positive.
    pub fn find_condition(&mut self, work: &mut Work) -> Result<()> {
        let (space, scales) = (self.space(), &self.scales);
        let conditions = self.system.conditions.as_ref();
        let kept = conditions.map(|both| &both[usize::from(self.maps.is_transposed)]);
        let known = kept.and_then(|kept| kept.get()).or(scales.condition.get());
        self.condition = match known {
            Some(condition) => condition,
            None => {
                let load = space.noise(work, &scales.rows, 0.0, 0)?;
                let response = self.solve_roughly(work, load, &scales.sizes)?;
                // The random numbers have a mean of a half.
                (2.0 * space.rms(work, &response)?).max(1.0)
            }
        };
        scales.condition.set(Some(self.condition));
        kept.inspect(|kept| kept.set(Some(self.condition)));
        Ok(())
    }

    /// The solution for a load of about the size `scale` in each row, to a digit or two. What is
    /// left of the load is less than its part in any one mode.
    pub fn solve_roughly(
        &self,
        work: &mut Work,
        load: Contents,
        scale: &Contents,
    ) -> Result<Contents> {
        let (space, load) = (self.space(), self.make_consistent(work, load)?);
        self.request_sizes(work, &load)?;
        let goal = space.ratio(work, &load, scale)?.rms * (0.1 / space.size.sqrt()).min(1e-3);
        let [_, mut budget] = self.max_iterations;
        for attempt in 0..ATTEMPTS {
            let run = self.start(work, &load, attempt)?;
            let outcome = self.advance(work, &run, (scale, goal), &mut budget)?;
            if outcome == Outcome::Reached || self.left(work, &run, scale)? <= goal {
                let response = self.correction(work, &run)?;
                if space.rms(work, &response)?.is_finite() {
                    return Ok(response);
                }
            }
        }
        Err(self.failure(NO_ESTIMATE))
    }

    /// On floating components that no projection covers, replaces the load by an image of the operator.
    fn make_consistent(&self, work: &mut Work, mut load: Contents) -> Result<Contents> {
        let (space, floating) = (self.space(), &self.scales.floating.several);
        if floating.is_some() {
            let part = space.multiply(work, &load, floating)?;
            let inverse = space.reciprocal(work, 1.0, &self.scales.sizes)?;
            let cause = space.multiply(work, &part, &inverse)?;
            let image = self.maps.quick.apply(work, cause)?;
            load = space.add(work, &load, -1.0, &part)?;
            load = space.add(work, &load, 1.0, &image)?;
        }
        self.project(work, load)
    }

    /// The power of two that puts a right-hand side as far above one as its solution is below.
    pub fn balance(&self, work: &mut Work, right_side: &Contents) -> Result<f64> {
        let space = self.space();
        self.request_sizes(work, right_side)?;
        let largest = space.norm(work, right_side)?.largest;
        let solution = space.ratio(work, right_side, &self.scales.sizes)?.largest;
        match largest {
            0.0 => Ok(1.0),
            ..f64::INFINITY => {
                Ok(power_of_two((largest.sqrt() * solution.max(space.tiny).sqrt()).recip()))
            }
            _ => Err(self.failure(NOT_FINITE)),
        }
    }

    /// Starts to work out the correction for a residual.
    pub fn start(&self, work: &mut Work, residual: &Contents, attempt: u64) -> Result<Run> {
        let (factor, initial) = (self.balance(work, residual)?, residual.clone().into());
        let residual = self.space().scale(work, factor, residual)?;
        let state = match &self.system.corrector {
            Corrector::Krylov(krylov) => {
                krylov.start(work, self, residual, attempt)?;
                RunState::Krylov(krylov.clone())
            }
            Corrector::Minres => {
                RunState::MinimalResidual(MinimalResidual::minres(work, self, residual)?.into())
            }
            Corrector::Gmres => RunState::MinimalResidual(MinimalResidual::gmres(residual).into()),
            #[cfg(feature = "direct")]
            Corrector::Direct(direct) => {
                let System { reporter, space, null_space, .. } = self.system;
                let context = (reporter, &**space, &null_space[..]);
                RunState::Solved(direct.correct(
                    work,
                    context,
                    residual,
                    self.maps.is_transposed,
                )?)
            }
        };
        Ok(Run { factor, state, initial })
    }

    /// Goes on until what is [`left`](Self::left) is at most `goal`, and counts the iterations off
    /// `budget`.
    pub fn advance(
        &self,
        work: &mut Work,
        run: &Run,
        (scale, goal): (&Contents, f64),
        budget: &mut usize,
    ) -> Result<Outcome> {
        match &run.state {
            RunState::Krylov(krylov) => {
                let space = self.space();
                let left = match run.initial.take() {
                    None => self.left(work, run, scale)?,
                    initial => space.ratio(work, &initial, scale)?.rms,
                };
                if left <= goal {
                    return Ok(Outcome::Reached);
                }
                let weights = space.reciprocal(work, (left * run.factor).recip(), scale)?;
                let reduction = (goal / left).max(space.roundoff.powi(2));
                krylov.advance(work, self, (weights, reduction), budget)
            }
            RunState::MinimalResidual(method) => {
                method.borrow_mut().advance(work, self, (scale, goal * run.factor), budget)
            }
            #[cfg(feature = "direct")]
            RunState::Solved(_) => {
                *budget = budget.saturating_sub(1);
                Ok(Outcome::Reached)
            }
        }
    }

    /// The root mean square of the residual over `scale`, by the method's own account.
    pub fn left(&self, work: &mut Work, run: &Run, scale: &Contents) -> Result<f64> {
        let residual = match &run.state {
            RunState::Krylov(krylov) => krylov.residual(work),
            RunState::MinimalResidual(method) => method.borrow().residual.clone(),
            #[cfg(feature = "direct")]
            RunState::Solved(_) => None,
        };
        Ok(self.space().ratio(work, &residual, scale)?.rms / run.factor)
    }

    pub fn correction(&self, work: &mut Work, run: &Run) -> Result<Contents> {
        let correction = match &run.state {
            RunState::Krylov(krylov) => krylov.correction(work),
            RunState::MinimalResidual(method) => method.borrow().correction.clone(),
            #[cfg(feature = "direct")]
            RunState::Solved(correction) => correction.clone(),
        };
        let correction = self.system.project(work, correction)?;
        self.space().scale(work, run.factor.recip(), &correction)
    }
}
