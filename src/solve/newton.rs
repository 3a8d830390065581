//! Newton's method, with the Jacobian by forward mode and a line search on the residual.

use super::system::{Linear, NOT_FINITE, Problem, System};
use crate::{
    error::Result,
    tape::{Contents, Work},
};

const NAME: &str = "Newton solve";
const MAX_STEPS: usize = 100;
const MAX_HALVINGS: i32 = 40;
const NO_ROOT: &str = "check that there is a root, and start closer to it";

impl System {
    /// Ends when a step is small beside the root, and no longer than a small one before it: near a
    /// pole, steps are small but grow. The residual has no scale to be compared with: the
    /// first may be huge, or already all rounding.
    pub fn find_root(&self, work: &mut Work, mut root: Contents) -> Result<Contents> {
        let (space, (mut residual, first)) = (&self.space, self.residual_at(work, &root)?);
        if !first.is_finite() {
            return Err(self.failure(NAME, first, NOT_FINITE));
        }
        let (start, mut left) = (space.length(work, &root)?, first);
        let mut last_small = 0.0;
        for _ in 0..MAX_STEPS {
            let jacobian = self.operator.jacobian(work, root.clone())?;
            let operator = Linear::Tangent(&jacobian);
            if self.needs_check(work) {
                self.check(work, operator, &jacobian)?;
            }
            let tolerance = self.tolerance.sqrt();
            let problem = Problem { name: "Newton step", operator, quick: operator, tolerance };
            let step = self.solve_linear(work, &problem, &residual, None)?;
            let (length, size) = (space.length(work, &step)?, space.length(work, &root)?);
            // A root at zero has no size of its own.
            if length <= self.tolerance * size.max(self.tolerance * start) {
                root = space.add(work, &root, -1.0, &step)?;
                if length <= std::mem::replace(&mut last_small, length) {
                    return Ok(root);
                }
                (residual, left) = self.residual_at(work, &root)?;
                // The root may lie at the very edge of the residual's domain.
                if !left.is_finite() {
                    return Ok(root);
                }
                continue;
            }
            last_small = 0.0;
            let Some(next) = self.search(work, &root, &step, left)? else {
                if length <= self.rounding_floor() * size.max(self.tolerance * start) {
                    return Ok(root);
                }
                break;
            };
            (root, residual, left) = next;
        }
        Err(self.failure(NAME, left / first, NO_ROOT))
    }

    /// The first point, halving the step, whose residual is less than `left`; and that residual.
    fn search(
        &self,
        work: &mut Work,
        root: &Contents,
        step: &Contents,
        left: f64,
    ) -> Result<Option<(Contents, Contents, f64)>> {
        for fraction in (0..MAX_HALVINGS).map(|halvings| 0.5f64.powi(halvings)) {
            let trial = self.space.add(work, root, -fraction, step)?;
            let (residual, length) = self.residual_at(work, &trial)?;
            if length < (1.0 - 1e-4 * fraction) * left {
                return Ok(Some((trial, residual, length)));
            }
        }
        Ok(None)
    }

    fn residual_at(&self, work: &mut Work, point: &Contents) -> Result<(Contents, f64)> {
        let residual = self.operator.apply(work, point.clone())?;
        let residual = self.project(work, residual)?;
        let length = self.space.length(work, &residual)?;
        Ok((residual, length))
    }
}
