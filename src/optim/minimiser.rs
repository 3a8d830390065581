//! L-BFGS and Newton-CG: a direction from the curvature, then a search along it.

use std::ops::{ControlFlow, RangeBounds};

use ndarray::Array1;

use super::{
    Objective, Parameter, Progress,
    directions::{Curvature, MEMORY, newton},
    line_search::{Region, search, widen},
    require,
};
use crate::prelude::*;

/// A point that a [`Minimiser`] has reached.
#[derive(Clone, Debug, PartialEq)]
pub struct Visit<T> {
    /// The parameters, as an [`Objective`] orders them.
    pub point: Array1<T>,
    /// The loss there.
    pub loss: T,
    /// Its gradient.
    pub gradient: Array1<T>,
}

/// Lowers an [`Objective`] by L-BFGS or Newton-CG, within bounds. It starts from the values that
/// the parameters hold at its first step, and after each step they hold the lowest point so far.
///
/// A trial step is shortened if the rollout blows up there: if an `assert` fails, an index leaves
/// its field, a solve does not converge, or the loss or its gradient is not finite.
///
/// ```
/// use std::ops::ControlFlow;
///
/// use costate::{optim::{Minimiser, Objective}, prelude::*};
///
/// let rt = Runtime::new(Device::best())?;
/// let (x, loss) = (rt.field::<Vec2>("x", [])?, rt.field::<f32>("loss", [])?);
/// let valley = rt.kernel("valley", || {
///     let [a, b] = x.at(()).entries();
///     loss.set((), (1.0 - a).squared() + 100.0 * (b - a * a).squared());
/// })?;
///
/// let mut minimiser = Minimiser::lbfgs(Objective::new(&rt, &[&x], loss, || valley.launch(()))?);
/// minimiser.bound(&x.component(0), ..=0.5)?;
/// let end = minimiser.run(100, |_| Ok(ControlFlow::Continue(())))?;
/// assert!((end.loss - 0.25).abs() < 1e-5);
/// # Ok::<(), Error>(())
/// ```
pub struct Minimiser<'a, T: Real> {
    /// The most that a scalar changes in the first trial, while nothing is known of the curvature.
    /// Without it, that is a tenth of the largest scalar, or 0.1 if all are zero.
    pub first_step: Option<f64>,
    objective: Objective<'a, T>,
    region: Region<T>,
    /// Newton's method has none.
    curvature: Option<Curvature>,
    visits: Vec<Visit<T>>,
}

impl<'a, T: Real> Minimiser<'a, T> {
    /// L-BFGS, which learns the curvature from its last ten steps. Most steps take one gradient.
    pub fn lbfgs(objective: Objective<'a, T>) -> Self {
        Self { curvature: Some(Curvature::new()), ..Self::newton_cg(objective) }
    }

    /// Newton's method, whose steps conjugate gradients find from Hessian-vector products.
    pub fn newton_cg(objective: Objective<'a, T>) -> Self {
        let region = Region(objective.corners());
        Self { first_step: None, objective, region, curvature: None, visits: Vec::new() }
    }

    /// Keeps each scalar of a parameter, or of one of its components, within a range, which includes
    /// its ends. No rollout sees a value outside it. The minimiser starts afresh.
    #[track_caller]
    pub fn bound(
        &mut self,
        parameter: &dyn Parameter<T>,
        range: impl RangeBounds<f64>,
    ) -> Result<()> {
        self.objective.bound(parameter, range)?;
        self.region = Region(self.objective.corners());
        self.resume([])
    }

    /// Takes steps until it has done `iterations`, no lower point is found, or `each` ends the loop.
    pub fn run(
        &mut self,
        iterations: usize,
        mut each: impl FnMut(Progress) -> Result<ControlFlow<()>>,
    ) -> Result<Progress> {
        let mut done = 0;
        while done < iterations && self.step()? {
            done += 1;
            if each(self.progress(done)?)?.is_break() {
                break;
            }
        }
        self.progress(done)
    }

    /// Moves to a lower point, or says that it finds none.
    pub fn step(&mut self) -> Result<bool> {
        let length_is_sound = self.first_step.is_none_or(|step| step > 0.0 && step.is_finite());
        require(length_is_sound, "the first step must be positive and finite")?;
        let here = self.present()?.clone();
        let slope = self.region.slope(&here);
        if largest(&slope) == 0.0 {
            return Ok(false);
        }
        let mut next = None;
        if let Some(direction) = self.direction(&here, &slope)? {
            next = search(&self.objective, &self.region, &here, &direction)?;
        }
        if next.is_none() {
            // A point that is nearly zero says no more of the scale than zero does.
            let size = largest(&widen(&here.point));
            let guesses = [size, 1.0].into_iter().take(if size < 1.0 { 2 } else { 1 });
            let lengths = match self.first_step {
                Some(length) => vec![length],
                None => guesses.filter(|&size| size > 0.0).map(|size| 0.1 * size).collect(),
            };
            for length in lengths {
                let downhill = &slope / largest(&slope) * -length;
                next = search(&self.objective, &self.region, &here, &downhill)?;
                if next.is_some() {
                    break;
                }
            }
            self.resume([here])?;
        }
        let Some(next) = next else { return Ok(false) };
        self.objective.set_point(&next.point)?;
        self.arrive(next).map(|()| true)
    }

    /// The lowest point so far. Before the first step, this evaluates the starting point.
    pub fn present(&mut self) -> Result<&Visit<T>> {
        if self.visits.is_empty() {
            let point = self.region.clamp(&self.objective.point()?);
            let (loss, gradient) = self.objective.value_and_gradient(&point)?;
            require(loss.is_finite(), &format!("the loss at the starting point is {loss}"))?;
            self.resume([Visit { point, loss, gradient }])?;
        }
        Ok(&self.visits[self.visits.len() - 1])
    }

    /// The last points, oldest first. They are all of the minimiser's state.
    pub fn visits(&self) -> &[Visit<T>] {
        &self.visits
    }

    /// Carries on from the [`visits`](Self::visits) of another minimiser of the same problem, with
    /// the very steps that it would have taken.
    pub fn resume(&mut self, visits: impl IntoIterator<Item = Visit<T>>) -> Result<()> {
        self.forget();
        for visit in visits {
            self.objective.check_size(&visit.point)?;
            self.objective.check_size(&visit.gradient)?;
            self.arrive(visit)?;
        }
        self.visits.last().map_or(Ok(()), |last| self.objective.set_point(&last.point))
    }

    fn progress(&mut self, iterations: usize) -> Result<Progress> {
        let loss = self.present()?.loss;
        Ok(self.objective.progress(iterations, loss))
    }

    /// The step that the curvature suggests, if it suggests one.
    fn direction(&mut self, here: &Visit<T>, slope: &Array1<f64>) -> Result<Option<Array1<f64>>> {
        let (freedom, before) = (self.region.freedom(here), self.visits.iter().nth_back(1));
        if let Some(curvature) = &mut self.curvature {
            return before.map(|_| Ok(curvature.direction(slope)? * freedom)).transpose();
        }
        // The faster the gradient falls, the more an exact step is worth.
        let fall =
            before.map_or(1.0, |before| largest(slope) / largest(&self.region.slope(before)));
        let evaluation = self.objective.evaluate(&here.point)?;
        newton(slope, fall.clamp(T::epsilon().as_f64().sqrt(), 0.01), |direction| {
            Ok(widen(&evaluation.hvp(&direction.mapv(T::of))?) * &freedom)
        })
    }

    fn arrive(&mut self, visit: Visit<T>) -> Result<()> {
        if let (Some(curvature), Some(last)) = (&mut self.curvature, self.visits.last()) {
            let step = widen(&visit.point) - widen(&last.point);
            let [before, after] = [last, &visit].map(|visit| self.region.slope(visit));
            // A step along which the loss is not convex would turn later directions uphill.
            match step.dot(&(&after - &before)) > 0.0 {
                true => curvature.learn(&step, [&before, &after])?,
                false => self.forget(),
            }
        }
        let kept = if self.curvature.is_some() { MEMORY } else { 1 };
        self.visits.drain(..self.visits.len().saturating_sub(kept));
        self.visits.push(visit);
        Ok(())
    }

    fn forget(&mut self) {
        self.visits.clear();
        self.curvature = self.curvature.take().map(|_| Curvature::new());
    }
}

fn largest(array: &Array1<f64>) -> f64 {
    array.fold(0.0, |largest, x| x.abs().max(largest))
}
