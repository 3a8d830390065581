//! Turns the value and the derivatives of an equation into linear problems.

use std::rc::Rc;

use super::{
    linear::{Linear, Maps},
    multigrid::Cycle,
    problem::Problem,
    reductions::Reduction,
    refine::Guess,
    report::{NOT_FINITE, Report},
    scales::Scales,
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
pub const MOST_CYCLES: usize = 1000;
/// The cosine from which on two vectors count as parallel.
const PARALLEL: f64 = 0.999;

impl Method for System {
    fn solve(&self, work: &mut Work, guess: Contents) -> Result<Contents> {
        let _forget = scopeguard::guard((), |()| self.space.reductions.forget());
        self.reporter.start();
        let Some(right_side) = self.right_side else { return self.find_root(work, guess) };
        self.assemble(work, &guess)?;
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
        let jacobian = self.linearise(work, root)?;
        if !is_transposed {
            let maps = self.maps(Linear::Tangent(&jacobian));
            return self.solve_linear(work, "tangent solve", maps, &vector, guess);
        }
        let mut maps = self.maps(Linear::Adjoint(&jacobian));
        let transpose = |function: Option<&Function>| {
            let function = function.filter(|_| !self.is_symmetric());
            function.map(|function| function.jacobian(work, None)).transpose()
        };
        let transposes = [
            transpose(self.assembled.as_ref().map(|assembled| &assembled.product))?,
            transpose(self.preconditioner.as_ref())?,
            transpose(self.magnitudes.as_ref())?,
        ];
        if !self.is_symmetric() {
            let [product, preconditioner, magnitudes] =
                transposes.each_ref().map(|jacobian| jacobian.as_ref().map(Linear::Adjoint));
            let quick = product.unwrap_or(maps.exact);
            maps = Maps { quick, preconditioner, magnitudes, is_transposed, ..maps };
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
        Problem::new(self, name, maps, scales.clone()).request_sizes(work, right_side)?;
        let size = self.space.rms(work, right_side)?;
        if size.is_nan() {
            return Err(self.reporter.failure(name, NOT_FINITE));
        }
        if size == 0.0 {
            *self.reporter.last.lock() = Report::default();
            return Ok(None);
        }
        self.with_problem(work, name, maps, scales, |work, problem| {
            problem.find_condition(work)?;
            let x = problem.solve(work, right_side, guess.clone())?;
            if name == VALUE_SOLVE && !work.is_replay {
                self.slopes_may_cancel.set(problem.slopes_may_cancel(work, &x)?);
            }
            Ok(x)
        })
    }

    /// Gives `solve` the problem with multigrid if there is a cycle, and without if that does not converge. The
    /// cycle suits most operators that it is made for, and the plain iteration may still serve the others.
    pub fn with_problem<R>(
        &self,
        work: &mut Work,
        name: &'static str,
        maps: Maps,
        scales: Rc<Scales>,
        mut solve: impl FnMut(&mut Work, &mut Problem) -> Result<R>,
    ) -> Result<R> {
        let Some(cycle) = &scales.multigrid else {
            return solve(work, &mut Problem::new(self, name, maps, scales));
        };
        let quick = match cycle {
            Cycle::Algebraic(cycle) => Linear::Sliced(cycle),
            Cycle::Grid(_) => maps.quick,
        };
        let with_cycle = Maps { quick, preconditioner: Some(Linear::Multigrid(cycle)), ..maps };
        let mut problem = Problem::new(self, name, with_cycle, scales.clone());
        problem.max_iterations = problem.max_iterations.map(|most| most.min(MOST_CYCLES));
        match solve(work, &mut problem) {
            Err(Error::NotConverged { .. }) => self.reporter.start(),
            outcome => return outcome,
        }
        let scales = Scales::measure_with(work, self, name, maps, None, None)?;
        solve(work, &mut Problem::new(self, name, maps, scales))
    }
}
