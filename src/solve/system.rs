//! One equation, and the loop that takes its linear systems to the tolerance.
//!
//! A method only proposes corrections. Whether a solution stands is judged by its true residual,
//! and for a derivative by the operator's own tangent or adjoint.

use std::{cell::Cell, rc::Rc};

use super::{krylov::Krylov, space::Space};
use crate::{
    error::{Error, Result},
    fields::StorageId,
    ir::Source,
    tape::{Contents, Function, Jacobian, Method, Work},
};

pub struct System {
    pub name: Rc<str>,
    pub at: Source,
    pub tolerance: f64,
    pub max_iterations: usize,
    pub space: Rc<Space>,
    pub corrector: Corrector,
    pub operator: Function,
    pub preconditioner: Function,
    /// Where the right-hand side is. Without one, the operator is not linear and its root is sought.
    pub right_side: Option<StorageId>,
    /// Orthonormal, and what takes its part out of a vector.
    pub null_space: Vec<StorageId>,
    pub projection: Function,
    pub iterations: Rc<Cell<usize>>,
}

pub enum Corrector {
    Krylov(Rc<Krylov>),
    #[cfg(feature = "direct")]
    Direct(super::direct::Direct),
}

pub struct Correction {
    pub step: Contents,
    pub iterations: usize,
    /// By the method's own account.
    pub has_converged: bool,
}

#[derive(Clone, Copy)]
pub enum Linear<'a> {
    Plain(&'a Function),
    Tangent(&'a Jacobian),
    Adjoint(&'a Jacobian),
}

impl Linear<'_> {
    pub fn apply(self, work: &mut Work, vector: Contents) -> Result<Contents> {
        match self {
            Self::Plain(function) => function.apply(work, vector),
            Self::Tangent(jacobian) => jacobian.apply(work.engine, vector),
            Self::Adjoint(jacobian) => jacobian.apply_transposed(work.engine, vector),
        }
    }
}

/// A linear system.
pub struct Problem<'a> {
    /// What an error calls it.
    pub name: &'static str,
    pub operator: Linear<'a>,
    /// The same map, in the form that is quickest to iterate with.
    pub quick: Linear<'a>,
    pub tolerance: f64,
}

pub const NOT_FINITE: &str = "it meets an infinity or a NaN; check that the simulation is stable, \
                              and declare the null space of a singular operator";
const TOO_SLOW: &str = "check that the operator is linear, declare its null space if it is singular, \
                        precondition it, or raise `max_iterations`";
const CONSTANT: &str =
    "the operator does not take zero to zero; move its constant term to the right-hand side";
const ROUNDING: &str = "the operator is singular, not linear, or too ill-conditioned for these \
                        floats; declare its null space, scale it, or use `f64`";

impl Method for System {
    fn solve(&self, work: &mut Work, guess: Contents) -> Result<Contents> {
        self.iterations.set(0);
        let Some(right_side) = self.right_side else { return self.find_root(work, guess) };
        let (operator, right_side) = (Linear::Plain(&self.operator), work.get(right_side));
        if self.needs_check(work) {
            self.check(work, operator, &self.operator.jacobian(work, None)?)?;
        }
        let problem =
            Problem { name: "solve", operator, quick: operator, tolerance: self.tolerance };
        self.solve_linear(work, &problem, &right_side, guess)
    }

    fn invert(
        &self,
        work: &mut Work,
        root: Contents,
        vector: Contents,
        is_transposed: bool,
    ) -> Result<Contents> {
        if self.space.length(work, &vector)?.is_nan() {
            // The sweep sees it in its result, and finds out whether it matters.
            return self.space.scale(work, f64::NAN, &None);
        }
        self.iterations.set(0);
        let jacobian = self.operator.jacobian(work, root)?;
        let (name, operator) = match is_transposed {
            true => ("adjoint solve", Linear::Adjoint(&jacobian)),
            false => ("tangent solve", Linear::Tangent(&jacobian)),
        };
        let is_plain = self.right_side.is_some() && (!is_transposed || self.is_symmetric());
        let quick = if is_plain { Linear::Plain(&self.operator) } else { operator };
        let problem = Problem { name, operator, quick, tolerance: self.tolerance };
        self.solve_linear(work, &problem, &vector, None)
    }
}

impl System {
    pub fn solve_linear(
        &self,
        work: &mut Work,
        problem: &Problem,
        right_side: &Contents,
        guess: Contents,
    ) -> Result<Contents> {
        let (space, length) = (&self.space, self.space.length(work, right_side)?);
        if length == 0.0 {
            if let Linear::Plain(operator) = problem.operator {
                let constant = operator.apply(work, None)?;
                if space.length(work, &constant)? > 0.0 {
                    return Err(self.failure(problem.name, f64::INFINITY, CONSTANT));
                }
            }
            return Ok(None);
        }
        if !length.is_finite() {
            return Err(self.failure(problem.name, length, NOT_FINITE));
        }
        // The adjoints of a damped rollout dwindle, until their residuals could not be represented.
        let safe = length.clamp(space.least_safe_length, space.least_safe_length.recip());
        let right_side = space.scale(work, safe / length, right_side)?;
        let guess = guess.filter(|_| safe == length);
        let solution = self.refine(work, problem, (right_side, safe), guess)?;
        space.scale(work, length / safe, &solution)
    }

    fn refine(
        &self,
        work: &mut Work,
        problem: &Problem,
        (right_side, whole): (Contents, f64),
        mut solution: Contents,
    ) -> Result<Contents> {
        let (space, right_side) = (&self.space, self.project(work, right_side)?);
        let length =
            if self.null_space.is_empty() { whole } else { space.length(work, &right_side)? };
        let goal = (problem.tolerance * length).max(16.0 * space.epsilon * whole);
        let (mut last, mut budget, mut has_converged) = (f64::INFINITY, self.max_iterations, true);
        loop {
            let product = match solution {
                Some(_) => problem.operator.apply(work, solution.clone())?,
                None => None,
            };
            let residual = space.add(work, &right_side, -1.0, &product)?;
            let residual = self.project(work, residual)?;
            let left = space.length(work, &residual)?;
            if left <= goal {
                return Ok(solution);
            }
            let is_first = last == f64::INFINITY;
            if is_first && (left > length || left.is_nan()) && solution.take().is_some() {
                continue;
            }
            let failure = |advice| Err(self.failure(problem.name, left / length, advice));
            if !has_converged && budget == 0 {
                return failure(TOO_SLOW);
            } else if left.is_nan() {
                return failure(NOT_FINITE);
            } else if left > last / 2.0 || budget == 0 {
                let is_rounding = has_converged && left <= self.rounding_floor() * length;
                return if is_rounding { Ok(solution) } else { failure(ROUNDING) };
            }
            let unit = space.scale(work, left.recip(), &residual)?;
            let reduction = (0.5 * goal / left).min(0.1);
            let correction = self.correct(work, problem, unit, (reduction, budget))?;
            self.iterations.set(self.iterations.get() + correction.iterations);
            solution = space.add(work, &solution, left, &correction.step)?;
            (last, has_converged) = (left, correction.has_converged);
            budget -= correction.iterations;
        }
    }

    fn correct(
        &self,
        work: &mut Work,
        problem: &Problem,
        residual: Contents,
        limits: (f64, usize),
    ) -> Result<Correction> {
        let is_transposed = matches!(problem.quick, Linear::Adjoint(_));
        match &self.corrector {
            #[cfg(feature = "direct")]
            Corrector::Direct(direct) => direct.correct(work, self, residual, is_transposed),
            Corrector::Krylov(krylov) => {
                let plain = &self.preconditioner;
                let transposed = is_transposed.then(|| plain.jacobian(work, None)).transpose()?;
                let preconditioner =
                    transposed.as_ref().map_or(Linear::Plain(plain), Linear::Adjoint);
                krylov.correct(work, self, [problem.quick, preconditioner], residual, limits)
            }
        }
    }

    /// A solution that rounding keeps from the tolerance stands, if its error is below this.
    pub fn rounding_floor(&self) -> f64 {
        self.space.epsilon.cbrt()
    }

    pub fn project(&self, work: &mut Work, vector: Contents) -> Result<Contents> {
        if self.null_space.is_empty() { Ok(vector) } else { self.projection.apply(work, vector) }
    }

    fn is_symmetric(&self) -> bool {
        matches!(&self.corrector, Corrector::Krylov(krylov) if krylov.needs_symmetry)
    }

    pub fn needs_check(&self, work: &Work) -> bool {
        !work.is_replay && (self.is_symmetric() || !self.null_space.is_empty())
    }

    /// Refuses an operator that lacks the symmetry or the null space that it is said to have.
    pub fn check(&self, work: &mut Work, operator: Linear, jacobian: &Jacobian) -> Result<()> {
        let (space, transposed) = (&self.space, Linear::Adjoint(jacobian));
        let (allowed, noise) = (space.epsilon.powf(0.6), space.noise(work)?);
        let image = operator.apply(work, noise.clone())?;
        let size = space.norm(work, &image)?.largest;
        if self.is_symmetric() {
            let mirrored = transposed.apply(work, noise)?;
            let difference = space.add(work, &image, -1.0, &mirrored)?;
            let difference = space.norm(work, &difference)?;
            let asymmetry = difference.largest / size;
            if asymmetry > allowed && difference.length > 0.0 {
                return Err(Error::NotSymmetric {
                    field: self.name.to_string(),
                    at: self.at,
                    asymmetry,
                });
            }
        }
        let sides =
            [operator, transposed].into_iter().take(if self.is_symmetric() { 1 } else { 2 });
        for (number, vector) in self.null_space.iter().enumerate() {
            let vector = work.get(*vector);
            let bound = allowed * size * space.norm(work, &vector)?.largest;
            for side in sides.clone() {
                let image = side.apply(work, vector.clone())?;
                let image = space.norm(work, &image)?;
                if image.largest > bound && image.length > 0.0 {
                    return Err(Error::InvalidArgument(format!(
                        "{}: vector {number} of the null space that is declared for field `{}` is \
                         not taken to zero by both the operator and its transpose",
                        self.at, self.name
                    )));
                }
            }
        }
        Ok(())
    }

    pub fn failure(&self, solve: &'static str, residual: f64, advice: &'static str) -> Error {
        let (field, iterations) = (self.name.to_string(), self.iterations.get());
        Error::NotConverged { field, at: self.at, solve, iterations, residual, advice }
    }
}
