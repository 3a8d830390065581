//! Looks around a point where a search finds no lower loss. That may be a minimum, or a narrow valley whose slope is
//! lost in rounding, or a ripple of a chaotic rollout.
//!
//! Where a loss is smooth, its change over a short step is that step times the mean of the gradients at its ends.
//! In a chaotic rollout the gradient follows ripples far finer than the step, and says nothing of that change.

use costate::Result;
use costate::optim::{Objective, Visit};
use ndarray::Array1;

use super::Parameter;

/// A step changes a constant by this share, or other numbers by this share of the largest.
const STEP: f32 = 0.02;
/// A loss, or a change of it, counts for nothing if it is below this share of the other.
const NEGLIGIBLE: f32 = 1e-3;
/// With more numbers than this, a gradient for each would take too long.
const MOST_AXES: usize = 16;

pub struct Stall<'a, 'b> {
    pub objective: &'a Objective<'b, f32>,
    pub parameters: &'a [Parameter<f32>],
    pub here: &'a Visit<f32>,
}

impl Stall<'_, '_> {
    /// A lower point that differs in one number, if the loss falls smoothly towards one. A search along the gradient
    /// misses it where another number matters far more, as a stiffness does beside a slight damping.
    pub fn way_out(&self) -> Result<Option<Visit<f32>>> {
        let Visit { gradient, loss, .. } = self.here;
        let axes = if (2..=MOST_AXES).contains(&gradient.len()) { gradient.len() } else { 0 };
        for axis in (0..axes).filter(|&axis| gradient[axis] != 0.0) {
            let downhill = |k| if k == axis { -gradient[k].signum() } else { 0.0 };
            let Some(there) = self.step(downhill)? else { continue };
            let fall = loss - there.loss;
            if fall > NEGLIGIBLE * loss.abs() && self.mismatch(&there) < 0.5 * fall {
                return Ok(Some(there));
            }
        }
        Ok(None)
    }

    /// Whether the gradient fails to predict the loss on either side.
    pub fn is_chaotic(&self) -> Result<bool> {
        let (Visit { gradient, loss, .. }, steepest) = (self.here, largest(&self.here.gradient));
        let (mut change, mut mismatch) = (0.0, 0.0);
        for side in [-1.0, 1.0] {
            // A rollout that blows up on one side leaves the other to judge by.
            let Some(there) = self.step(|k| side * gradient[k] / steepest)? else { continue };
            change += (there.loss - loss).abs();
            mismatch += self.mismatch(&there);
        }
        // A fit whose loss is next to nothing has found its minimum, however rough the slopes around it are.
        let is_exact = loss.abs() < NEGLIGIBLE * change;
        Ok(!is_exact && mismatch > change + NEGLIGIBLE * loss.abs())
    }

    /// Moves each number by its `share` of a step, within its bounds. It gives `None` if the rollout blows up there.
    fn step(&self, share: impl Fn(usize) -> f32) -> Result<Option<Visit<f32>>> {
        let (start, size) = (&self.here.point, largest(&self.here.point));
        let each = self.parameters.iter().flat_map(|own| std::iter::repeat_n(own, own.start.len()));
        let point = Array1::from_iter(each.enumerate().map(|(k, own)| {
            let unit = if own.logarithm_of.is_some() { 1.0 } else { size };
            let moved = start[k] + STEP * unit * share(k);
            moved.clamp(*own.bounds.start() as f32, *own.bounds.end() as f32)
        }));
        let evaluated = self.objective.value_and_gradient(&point);
        self.objective.set_point(start)?;
        match evaluated {
            Ok((loss, gradient)) => Ok(Some(Visit { point, loss, gradient })),
            Err(error) if error.is_blow_up() => Ok(None),
            Err(other) => Err(other),
        }
    }

    /// By how much the loss there differs from what the two gradients predict.
    fn mismatch(&self, there: &Visit<f32>) -> f32 {
        let Visit { point, loss, gradient } = self.here;
        let predicted = 0.5 * (&there.gradient + gradient).dot(&(&there.point - point));
        (there.loss - loss - predicted).abs()
    }
}

fn largest(all: &Array1<f32>) -> f32 {
    all.fold(f32::MIN_POSITIVE, |most, x| x.abs().max(most))
}

#[cfg(test)]
mod tests {
    use costate::optim::Minimiser;
    use costate::prelude::*;

    use super::*;

    /// Fits the rate of the logistic map, which is chaotic at 3.9 and settles at 2.6.
    #[test]
    fn a_stalled_search_is_called_chaotic_only_if_its_rollout_is() -> Result<()> {
        for (start, expected) in [(2.6, false), (3.9, true)] {
            let rt = Runtime::new(Device::interpreter())?;
            let parameter = Parameter::<f32>::new(&rt, "rate", [], 0.0)?.within(0.0..=4.0);
            let (rate, loss) = (parameter.field, rt.field::<f32>("loss", [])?);
            let iterate = rt.kernel("iterate", || {
                let x = (0..40).fold(Expr::from(0.3), |x, _| rate.at(()) * x * (1.0 - x));
                loss.set((), 1.0 + (x - 0.6).squared());
            })?;
            let objective = || Objective::new(&rt, &[&rate], loss, || iterate.launch(()));
            rt.fill(rate, start)?;
            let mut minimiser = Minimiser::lbfgs(objective()?);
            minimiser.first_step = Some(1e-3);
            while minimiser.step()? {}
            let stall = Stall {
                objective: &objective()?,
                parameters: &[parameter],
                here: minimiser.present()?,
            };
            assert_eq!(stall.is_chaotic()?, expected);
        }
        Ok(())
    }
}
