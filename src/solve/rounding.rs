//! Estimates the error that rounding leaves in a solution, and refuses one that has too much.
//!
//! No residual shows this error, because the operator itself is rounded. The textbook bound, the
//! condition number times the roundoff, would refuse many accurate solutions. So where that bound is
//! not small, the system is solved for the loads that rounding puts on it, which are of two kinds:
//!
//! - Each row errs by a random fraction of a roundoff of its terms. These errors mostly cancel.
//! - The entries of a stiffness matrix or a Laplacian should sum to zero in each row, and once
//!   rounded they do not. This *defect* is a weak spring to the ground. On a uniform mesh it has the
//!   same sign in every row, so nothing cancels.

use super::{
    problem::Problem,
    scales::{Defects, ROUNDOFFS_IN_A_SUM},
    space::Map,
};
use crate::{
    error::Result,
    plan::{Contents, Work},
};

/// The relative error above which a solution is refused, unless the tolerance is larger.
pub const LIMIT: f64 = 0.01;
/// The products over which the rounding of the operator's arithmetic is averaged out of its row sums.
const PRODUCTS: u32 = 128;
/// A common offset is large if it is so many times the variation about it.
const LARGE_OFFSET: f64 = 8.0;
/// The most random loads that are solved for.
const SAMPLES: u64 = 3;

const IN_F32: &str = "rounding leaves more than 1% of error in a system as ill-conditioned as this; \
                      use `f64`, or declare the null space if the operator is singular";
const IN_F64: &str = "rounding leaves more than 1% of error even in `f64`; reformulate the system, \
                      or declare the null space if the operator is singular";

impl Problem<'_> {
    /// Reports the error of `x`, and refuses it if that is too large. `error` is what the iteration
    /// has left, and `growth` a lower bound of the condition number.
    pub fn judge(&self, work: &mut Work, x: &Contents, error: f64, growth: f64) -> Result<()> {
        let (space, limit) = (self.space(), LIMIT.max(self.system.tolerance));
        let condition = self.condition.max(growth);
        let mut rounding = condition * space.roundoff;
        if error <= limit && !self.is_harmless(rounding) {
            self.system.reporter.update(|report| report.error = rounding);
            rounding = self.rounding_error(work, x, condition)?;
        }
        let error = if error.is_nan() { f64::INFINITY } else { error.max(rounding) };
        self.system.reporter.update(|report| report.error = error);
        match error <= limit {
            true => Ok(()),
            false => Err(self.failure(if space.roundoff > 1e-10 { IN_F32 } else { IN_F64 })),
        }
    }

    /// The allowance against which an error is relative to the solution itself.
    pub fn own_scale(&self, work: &mut Work, x: &Contents) -> Result<Contents> {
        let size = self.space().rms(work, x)?;
        self.allowance(work, (x, 10.0), size)
    }

    /// Whether an error need not be measured, given this bound from the condition number.
    fn is_harmless(&self, bound: f64) -> bool {
        // The condition number comes from one sample. A small system can afford a wider margin.
        bound <= LIMIT * (0.01 * self.space().size.sqrt()).min(0.3)
    }

    fn rounding_error(&self, work: &mut Work, x: &Contents, condition: f64) -> Result<f64> {
        let (space, scale) = (self.space(), self.own_scale(work, x)?);
        let (terms, defects) = (self.terms(work, x)?, self.defects(work)?);
        let (springs, mut squares) = (space.multiply(work, &defects.sums, x)?, 0.0);
        // Where the unknowns differ in size, a row's defect may belong to a much smaller one.
        let most = ROUNDOFFS_IN_A_SUM * space.roundoff;
        let springs = space.map(work, Map::Clamp, [&springs, &terms], &[most])?;
        // An operator that takes differences first rounds those, which are far smaller than its terms.
        // Two products then show that rounding directly.
        let scatter = space.multiply(work, &defects.scatter, x)?;
        let scatter = space.map(work, Map::AddMagnitudes, [&None, &scatter], &[16.0])?;
        let takes_differences = self.arithmetic_error(work, &defects)? < 0.03 * space.roundoff;
        let errors = match takes_differences {
            true => space.map(work, Map::Clamp, [&scatter, &terms], &[space.roundoff])?,
            false => space.scale(work, space.roundoff, &terms)?,
        };
        for sample in 1..=SAMPLES {
            let noise = space.noise(work, &errors, -1.0, 100 + sample)?;
            let mut load = space.add(work, &springs, 1.0, &noise)?;
            if takes_differences {
                let observed = self.observed_rounding(work, x, level(sample as u32))?;
                load = space.add(work, &load, 1.0, &observed)?;
                // This load may be far below the roundoff of the terms that the first bound assumed.
                // The condition number bounds the response as a whole, which may reach any row.
                let sizes = &self.scales.sizes;
                let response = condition * space.ratio(work, &load, sizes)?.rms;
                let bound = response * space.ratio(work, sizes, &scale)?.rms;
                if sample == 1 && self.is_harmless(bound) {
                    return Ok(bound.max(space.roundoff));
                }
            }
            let response = self.solve_roughly(work, load, &scale)?;
            let response = self.terms(work, &response)?;
            squares += space.ratio(work, &response, &scale)?.rms.powi(2);
            let error = (squares / sample as f64).sqrt();
            if sample == SAMPLES || !(LIMIT / 100.0..LIMIT * 10.0).contains(&error) {
                return Ok(error);
            }
        }
        unreachable!("the last sample returns")
    }

    /// Whether the slopes by the operator's coefficients may be lost to rounding. Each is the product
    /// of an adjoint and an entry of `x`, so under a large common offset they are large and cancel.
    pub fn slopes_may_cancel(&self, work: &mut Work, x: &Contents) -> Result<bool> {
        let space = self.space();
        let offset = space.rms(work, x)? / space.variation(work, x)?;
        let risk = |roundoff: f64| roundoff * self.condition * offset;
        if !(offset > LARGE_OFFSET && risk(space.roundoff) > 0.1 * LIMIT) || space.size == 1.0 {
            return Ok(false);
        }
        let defects = self.defects(work)?;
        Ok(risk(self.arithmetic_error(work, &defects)?) > 0.02 * LIMIT)
    }

    /// The rounding error of a product with a constant, relative to the sizes of the rows.
    fn arithmetic_error(&self, work: &mut Work, defects: &Defects) -> Result<f64> {
        Ok(self.space().ratio(work, &defects.scatter, &self.scales.sizes)?.rms)
    }

    /// The rounding of the operator's own arithmetic at `x`: its departure, without the image of what
    /// `level x` is rounded by. That image is large, but the error that it stands for is one roundoff.
    fn observed_rounding(&self, work: &mut Work, x: &Contents, level: f64) -> Result<Contents> {
        let (space, image) = (self.space(), self.maps.quick.apply(work, x.clone())?);
        let departure = self.departure(work, (x, &image), level)?;
        // The product and the sum are fused, so this difference is exact.
        let scaled = space.scale(work, level, x)?;
        let lost = space.add(work, &scaled, -level, x)?;
        let harmless = self.maps.quick.apply(work, lost)?;
        space.add(work, &departure, -level.recip(), &harmless)
    }

    /// `A (level x) / level - A x`, which is all rounding.
    fn departure(
        &self,
        work: &mut Work,
        (x, image): (&Contents, &Contents),
        level: f64,
    ) -> Result<Contents> {
        let (space, scaled) = (self.space(), self.space().scale(work, level, x)?);
        let scaled_image = self.maps.quick.apply(work, scaled)?;
        let difference = space.add(work, &scaled_image, -level, image)?;
        space.scale(work, level.recip(), &difference)
    }

    /// A sum that is zero but for rounding is all error. Of any other, such as that of a small mass
    /// beside large stiffnesses, the error is taken to be as large as the scatter of the products. An
    /// operator that takes differences first has neither.
    fn defects(&self, work: &mut Work) -> Result<Defects> {
        let (space, scales) = (self.space(), &self.scales);
        if let Some(known) = scales.defects.borrow().clone() {
            return Ok(known);
        }
        let ones = space.fill(work, 1.0)?;
        let first = self.maps.quick.apply(work, ones.clone())?;
        let (mut mean, mut scatter, share) = (None, None, f64::from(PRODUCTS).recip());
        for number in 1..=PRODUCTS {
            let difference = self.departure(work, (&ones, &first), level(number))?;
            mean = space.add(work, &mean, share, &difference)?;
            scatter = space.map(work, Map::AddMagnitudes, [&scatter, &difference], &[share])?;
        }
        let sums = space.add(work, &first, 1.0, &mean)?;
        let rounding = ROUNDOFFS_IN_A_SUM * space.roundoff;
        let is_zero = space.map(work, Map::IsBelow, [&sums, &scales.rows], &[rounding])?;
        let excess = space.add(work, &sums, -1.0, &scatter)?;
        let excess = space.multiply(work, &excess, &is_zero)?;
        let defects = Defects { sums: space.add(work, &scatter, 1.0, &excess)?, scatter };
        scales.defects.replace(Some(defects.clone()));
        Ok(defects)
    }
}

/// Numbers between one and two, whose digits are unrelated.
fn level(number: u32) -> f64 {
    1.0 + (f64::from(number) * std::f64::consts::SQRT_2).fract()
}
