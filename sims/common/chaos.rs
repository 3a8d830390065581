//! Tells a search that has reached a minimum from one that a chaotic gradient has stopped.
//!
//! Where a loss is smooth, its change over a short step is that step times the mean of the gradients at its ends.
//! In a chaotic rollout the gradient follows ripples far finer than the step, and says nothing of that change.

use costate::Error;
use costate::optim::{Objective, Visit};
use ndarray::Array1;

use super::Parameter;

/// The step changes a constant by this share, or other numbers by this share of the largest.
const STEP: f32 = 0.02;
/// A loss, or a change of it, counts for nothing if it is below this share of the other.
const NEGLIGIBLE: f32 = 1e-3;

/// Whether the gradient fails to predict the loss on either side of where a search stands.
pub fn is_chaotic(
    objective: &Objective<f32>,
    parameters: &[Parameter<f32>],
    here: &Visit<f32>,
) -> costate::Result<bool> {
    let each =
        Vec::from_iter(parameters.iter().flat_map(|own| std::iter::repeat_n(own, own.start.len())));
    let largest = |all: &Array1<f32>| all.fold(f32::MIN_POSITIVE, |most, x| x.abs().max(most));
    let (size, steepest) = (largest(&here.point), largest(&here.gradient));

    let (mut change, mut mismatch) = (0.0, 0.0);
    for side in [-STEP, STEP] {
        let there = Array1::from_shape_fn(each.len(), |k| {
            let Parameter { bounds, logarithm_of, .. } = each[k];
            let unit = if logarithm_of.is_some() { 1.0 } else { size };
            let moved = here.point[k] + side * unit * (here.gradient[k] / steepest);
            moved.clamp(*bounds.start() as f32, *bounds.end() as f32)
        });
        let evaluated = objective.value_and_gradient(&there);
        objective.set_point(&here.point)?;
        let (loss, gradient) = match evaluated {
            // A rollout that blows up on one side leaves the other to judge by.
            Err(
                Error::AssertionFailed { .. }
                | Error::OutOfBounds { .. }
                | Error::NotFinite { .. }
                | Error::NotConverged { .. },
            ) => continue,
            other => other?,
        };
        let predicted = 0.5 * (gradient + &here.gradient).dot(&(there - &here.point));
        change += (loss - here.loss).abs();
        mismatch += (loss - here.loss - predicted).abs();
    }
    // A fit whose loss is next to nothing has found its minimum, however rough the slopes around it are.
    let is_exact = here.loss.abs() < NEGLIGIBLE * change;
    Ok(!is_exact && mismatch > change + NEGLIGIBLE * here.loss.abs())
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
            assert_eq!(is_chaotic(&objective()?, &[parameter], minimiser.present()?)?, expected);
        }
        Ok(())
    }
}
