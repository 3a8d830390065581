//! Steps that lower an energy, for Newton's method far from a minimum.
//!
//! Newton's step leads downhill only where the Hessian is positive definite. Where it is not, a multiple of the
//! sizes of its rows is added to its diagonal, as in the method of Levenberg and Marquardt. At a multiple of one
//! every row is dominant, so the search for that *shift* ends.
//!
//! The change of the energy along a step is the integral of the residual. So a residual alone is enough, and where
//! it is the gradient of no energy, these steps follow the flow `x' = -F(x)` to a stable root.

use super::{
    krylov::Outcome,
    linear::{Linear, Maps},
    problem::Problem,
    reductions::Reduction,
    system::System,
};
use crate::{
    error::Result,
    plan::{Contents, Work},
};

pub const MAX_HALVINGS: i32 = 40;
/// The share of the fall that its slope predicts, by which a step must lower the energy or the residual.
pub const SUFFICIENT: f64 = 1e-4;
/// The first shift, and the largest.
const SHIFTS: [f64; 2] = [1e-3, 1e3];
/// A shift that fails is multiplied by this, and the next step starts from one that is less by this.
const SHIFT_FACTOR: f64 = 4.0;
/// A shifted step is solved for to this share of the residual.
const ROUGHLY: f64 = 0.01;

/// A point, with the residual there.
#[derive(Clone)]
pub struct Iterate {
    pub x: Contents,
    pub residual: Contents,
    /// The root mean square of the residual.
    pub size: f64,
    /// Terms whose sum is the energy, if the system has one.
    energies: Contents,
}

impl System {
    /// Where the energy is not finite, neither is the residual: the slope of a barrier is finite beyond it too.
    pub fn evaluate(&self, work: &mut Work, x: Contents) -> Result<Iterate> {
        let residual = self.operator.apply(work, x.clone())?;
        let (space, mut residual) = (&self.space, self.project(work, residual)?);
        let energies = self.energies.as_ref().map(|energies| energies.apply(work, x.clone()));
        let energies = energies.transpose()?.flatten();
        space.request(work, &residual, &[Reduction::Norm])?;
        if space.rms(work, &energies)?.is_nan() {
            residual = space.fill(work, f64::NAN)?;
        }
        Ok(Iterate { size: space.rms(work, &residual)?, x, residual, energies })
    }

    /// The first point, halving the step, whose energy is less. The residual times `sign` is its gradient.
    pub fn search_downhill(
        &self,
        work: &mut Work,
        (from, sign): (&Iterate, f64),
        step: &Contents,
    ) -> Result<Option<Iterate>> {
        let space = &self.space;
        // Inner products with this direction stay in range whatever the units are.
        let length = space.rms(work, step)?;
        let direction = space.scale(work, sign / length, step)?;
        let slope = space.dot(work, &from.residual, &direction)?;
        if slope.is_nan() || slope <= 0.0 {
            return Ok(None);
        }
        for fraction in (0..MAX_HALVINGS).map(|halvings| 0.5f64.powi(halvings)) {
            let trial = space.add(work, &from.x, -fraction, step)?;
            let trial = self.evaluate(work, trial)?;
            if !trial.size.is_finite() {
                continue;
            }
            let mean_slope = match self.measured_fall(work, from, &trial)? {
                Some(fall) => fall / (fraction * length),
                None => {
                    // Simpson's rule.
                    let middle = space.add(work, &from.x, -0.5 * fraction, step)?;
                    let middle = self.evaluate(work, middle)?.residual;
                    let sum = space.add(work, &trial.residual, 4.0, &middle)?;
                    (slope + space.dot(work, &sum, &direction)?) / 6.0
                }
            };
            if mean_slope >= SUFFICIENT * slope {
                let moved = space.add(work, &trial.x, -1.0, &from.x)?;
                return Ok((space.rms(work, &moved)? > 0.0).then_some(trial));
            }
        }
        Ok(None)
    }

    /// By how much the energy falls, if there is one and that is more than rounding could explain.
    pub fn measured_fall(
        &self,
        work: &mut Work,
        from: &Iterate,
        to: &Iterate,
    ) -> Result<Option<f64>> {
        if self.energies.is_none() {
            return Ok(None);
        }
        let (space, ones) = (&self.space, self.space.fill(work, 1.0)?);
        let falls = space.add(work, &from.energies, -1.0, &to.energies)?;
        let fall = space.dot(work, &falls, &ones)?;
        let rounding = space.roundoff.sqrt() * space.rms(work, &from.energies)? * space.size;
        Ok((fall.abs() > rounding).then_some(fall))
    }

    /// A lower point by way of a shifted Jacobian, and the shift, which is sought from near the `last`.
    pub fn shifted_step(
        &self,
        work: &mut Work,
        problem: &Problem,
        here: &Iterate,
        last: Option<f64>,
    ) -> Result<Option<(Iterate, f64)>> {
        let (space, sizes, sign) = (&*self.space, &problem.scales.sizes, problem.curvature_sign);
        let mut shift = last.map_or(SHIFTS[0], |last| last / SHIFT_FACTOR);
        let goal = ROUGHLY * space.ratio(work, &here.residual, sizes)?.rms;
        while (space.roundoff..=SHIFTS[1]).contains(&shift) {
            let diagonal = space.scale(work, sign * shift, sizes)?;
            let shifted = Linear::Shifted(&problem.maps.quick, space, &diagonal);
            let maps =
                Maps { exact: shifted, quick: shifted, preconditioner: None, ..problem.maps };
            let problem = Problem { maps, scales: problem.scales.clone(), ..*problem };
            let (run, [mut budget, _]) =
                (problem.start(work, &here.residual, 0)?, problem.max_iterations);
            let outcome = problem.advance(work, &run, (sizes, goal), &mut budget)?;
            self.reporter.update(|report| report.iterations += problem.max_iterations[0] - budget);
            if outcome == Outcome::Reached {
                let step = problem.correction(work, &run)?;
                if let Some(lower) = self.search_downhill(work, (here, sign), &step)? {
                    return Ok(Some((lower, shift)));
                }
            }
            shift *= SHIFT_FACTOR;
        }
        Ok(None)
    }
}
