//! Turns the value and the derivatives of an equation into linear problems.

use super::{
    linear::{Linear, Maps},
    problem::Problem,
    reductions::Reduction,
    refine::Guess,
    report::{NOT_FINITE, Report},
    system::System,
};
use crate::{
    error::{Error, Result},
    ir::Source,
    plan::{Contents, Method, Work},
    tape::Function,
};

const VALUE_SOLVE: &str = "solve";
/// The iterations after which multigrid is given up.
const MOST_CYCLES: usize = 1000;
/// The cosine from which on two vectors count as parallel.
const PARALLEL: f64 = 0.999;

impl Method for System {
    fn solve(&self, work: &mut Work, guess: Contents) -> Result<Contents> {
        let _forget = scopeguard::guard((), |()| self.space.reductions.forget());
        self.reporter.start();
        let Some(right_side) = self.right_side else { return self.find_root(work, guess) };
        let (maps, right_side) = (self.maps(Linear::Plain(&self.operator)), work.get(right_side));
        self.space.request(work, &guess, &[Reduction::Norm])?;
        self.solve_linear(work, VALUE_SOLVE, maps, &right_side, Guess::Given(guess))
    }

    fn doubts_adjoints(&self) -> Option<Source> {
        self.slopes_may_cancel.get().then_some(self.reporter.at)
    }

    fn invert(
        &self,
        work: &mut Work,
        root: Contents,
        vector: Contents,
        is_transposed: bool,
    ) -> Result<Contents> {
        let _forget = scopeguard::guard((), |()| self.space.reductions.forget());
        let guess = Guess::Predicted(self.predict(work, &root, &vector)?);
        let size = self.space.rms(work, &vector)?;
        if size.is_nan() {
            // The sweep sees it in its result, and finds out whether it matters.
            return self.space.fill(work, f64::NAN);
        } else if size == 0.0 {
            *self.reporter.last.lock() = Report::default();
            return Ok(None);
        }
        self.reporter.start();
        let jacobian = self.operator.jacobian(work, root)?;
        if !is_transposed {
            let maps = self.maps(Linear::Tangent(&jacobian));
            return self.solve_linear(work, "tangent solve", maps, &vector, guess);
        }
        let mut maps = self.maps(Linear::Adjoint(&jacobian));
        let transpose = |function: &Option<Function>| {
            let function = function.as_ref().filter(|_| !self.is_symmetric());
            function.map(|function| function.jacobian(work, None)).transpose()
        };
        let transposes = [transpose(&self.preconditioner)?, transpose(&self.magnitudes)?];
        if !self.is_symmetric() {
            let [preconditioner, magnitudes] =
                transposes.each_ref().map(|jacobian| jacobian.as_ref().map(Linear::Adjoint));
            maps = Maps { quick: maps.exact, preconditioner, magnitudes, is_transposed, ..maps };
        }
        self.solve_linear(work, "adjoint solve", maps, &vector, guess)
    }
}

impl System {
    /// A multiple of `root` that nearly solves for `vector`, if there is one. The adjoint of a compliance
    /// or an energy is such a multiple, since its right-hand side is that of the system itself.
    fn predict(&self, work: &mut Work, root: &Contents, vector: &Contents) -> Result<Contents> {
        if self.right_side.is_none() || !self.is_symmetric() {
            return Ok(None);
        }
        let (space, image) = (&self.space, self.operator.apply(work, root.clone())?);
        space.request(work, &image, &[Reduction::Norm])?;
        space.request(work, vector, &[Reduction::Norm, Reduction::Dot(&image)])?;
        let along = space.dot(work, vector, &image)? / space.size / space.rms(work, &image)?;
        if !along.is_normal() || along.abs() < PARALLEL * space.rms(work, vector)? {
            return Ok(None);
        }
        let factor = along / space.rms(work, &image)?;
        space.scale(work, factor, root)
    }

    fn solve_linear(
        &self,
        work: &mut Work,
        name: &'static str,
        maps: Maps,
        right_side: &Contents,
        guess: Guess,
    ) -> Result<Contents> {
        self.space.request(work, right_side, &[Reduction::Norm])?;
        let scales = self.cache.scales(work, self, name, maps)?;
        let mut problem = Problem::new(self, name, maps, scales.clone());
        problem.request_sizes(work, right_side)?;
        let size = self.space.rms(work, right_side)?;
        if size.is_nan() {
            return Err(self.reporter.failure(name, NOT_FINITE));
        }
        if size == 0.0 {
            *self.reporter.last.lock() = Report::default();
            return Ok(None);
        }
        if let Some(cycle) = &scales.multigrid {
            let maps = Maps { preconditioner: Some(Linear::Multigrid(cycle)), ..maps };
            let mut problem = Problem::new(self, name, maps, scales.clone());
            problem.max_iterations = problem.max_iterations.map(|most| most.min(MOST_CYCLES));
            match self.solve_problem(work, &mut problem, right_side, guess.clone()) {
                // The cycle suits most operators on a grid, and the plain iteration may still serve the others.
                Err(Error::NotConverged { .. }) => self.reporter.start(),
                outcome => return outcome,
            }
        }
        self.solve_problem(work, &mut problem, right_side, guess)
    }

    fn solve_problem(
        &self,
        work: &mut Work,
        problem: &mut Problem,
        right_side: &Contents,
        guess: Guess,
    ) -> Result<Contents> {
        problem.find_condition(work)?;
        let x = problem.solve(work, right_side, guess)?;
        if problem.name == VALUE_SOLVE && !work.is_replay {
            self.slopes_may_cancel.set(problem.slopes_may_cancel(work, &x)?);
        }
        Ok(x)
    }
}
