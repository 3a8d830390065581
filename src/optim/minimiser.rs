//! L-BFGS and Newton-CG: a direction from the curvature, then a search along it.

use std::ops::{ControlFlow, RangeBounds};

use ndarray::Array1;

use super::{
    Objective, Parameter, Progress,
    directions::{Curvature, MEMORY, newton},
    line_search::{BoxBounds, search, widen},
    require,
};
use crate::{prelude::*, runtime::Moment};

/// Scalars whose sizes differ by more than this may be in different units.
const UNLIKE: f64 = 100.0;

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
/// the parameters hold, and after each step they hold the lowest point so far. The parameters and
/// the data may be changed between steps.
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
    region: BoxBounds<T>,
    /// Newton's method has none.
    curvature: Option<Curvature>,
    visits: Vec<Visit<T>>,
    /// When the last visit was last known to be true of the objective.
    checked: Option<Moment>,
}

impl<'a, T: Real> Minimiser<'a, T> {
    /// L-BFGS, which learns the curvature from its last ten steps. Most steps take one gradient.
    pub fn lbfgs(objective: Objective<'a, T>) -> Self {
        Self { curvature: Some(Curvature::new()), ..Self::newton_cg(objective) }
    }

    /// Newton's method, whose steps conjugate gradients find from Hessian-vector products.
    pub fn newton_cg(objective: Objective<'a, T>) -> Self {
        let region = BoxBounds(objective.corners());
        Self {
            first_step: None,
            objective,
            region,
            curvature: None,
            visits: Vec::new(),
            checked: None,
        }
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
        self.region = BoxBounds(self.objective.corners());
        self.resume([])
    }

    /// Takes steps until it has done `iterations`, no lower point is found, or `each` ends the loop.
    pub fn run(
        &mut self,
        iterations: usize,
        mut each: impl FnMut(Progress) -> Result<ControlFlow<()>>,
    ) -> Result<Progress> {
        // The rollout may depend on variables of the host, whose changes no field shows.
        self.checked = None;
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
        let is_fresh = self.update()?;
        let mut next = self.find_lower()?;
        // That there is no lower point must not rest on an outdated loss or gradient.
        if next.is_none() && !is_fresh && self.evaluate_again()? {
            next = self.find_lower()?;
        }
        let has_moved = next.is_some();
        if let Some(next) = next {
            self.objective.set_point(&next.point)?;
            self.arrive(next);
        }
        self.checked = Some(self.objective.moment()?);
        Ok(has_moved)
    }

    /// The lowest point so far. This takes an evaluation before the first step, and after a change
    /// to any field.
    pub fn present(&mut self) -> Result<&Visit<T>> {
        // One rank alone may ask, and cannot evaluate without the others.
        if self.visits.is_empty() || !self.objective.is_shared() {
            self.update()?;
        }
        Ok(self.last())
    }

    /// The last points, oldest first. They are all of the minimiser's state.
    pub fn visits(&self) -> &[Visit<T>] {
        &self.visits
    }

    /// Carries on from the [`visits`](Self::visits) of another minimiser of the same problem, with
    /// the very steps that it would have taken.
    pub fn resume(&mut self, visits: impl IntoIterator<Item = Visit<T>>) -> Result<()> {
        self.checked = None;
        self.forget();
        for visit in visits {
            self.objective.check_size(&visit.point)?;
            self.objective.check_size(&visit.gradient)?;
            self.arrive(visit);
        }
        self.visits.last().map_or(Ok(()), |last| self.objective.set_point(&last.point))
    }

    fn last(&self) -> &Visit<T> {
        self.visits.last().expect("the starting point has been evaluated")
    }

    fn progress(&mut self, iterations: usize) -> Result<Progress> {
        self.update()?;
        Ok(self.objective.progress(iterations, self.last().loss))
    }

    /// Makes the last visit true of the fields as they are, and says whether that took an evaluation.
    fn update(&mut self) -> Result<bool> {
        let is_outdated = self.objective.has_changed_since(self.checked.as_ref())?;
        if is_outdated {
            self.evaluate_again()?;
            self.checked = Some(self.objective.moment()?);
        }
        Ok(is_outdated)
    }

    /// Visits the point that the parameters hold, and says whether that differs from the last visit.
    fn evaluate_again(&mut self) -> Result<bool> {
        self.checked = None;
        let point = self.region.clamp(&self.objective.point()?);
        let (loss, gradient) = self.objective.value_and_gradient(&point)?;
        require(loss.is_finite(), &format!("the loss at the starting point is {loss}"))?;
        let here = Visit { point, loss, gradient };
        if self.visits.last() == Some(&here) {
            // The parameters may have been outside their bounds.
            return self.objective.set_point(&here.point).map(|()| false);
        }
        // The sums of a GPU differ from run to run, which is no reason to forget the curvature.
        let is_alike = |last: Visit<T>| {
            last.point == here.point && (last.loss - loss).abs() <= T::epsilon().sqrt() * loss.abs()
        };
        let mut visits = std::mem::take(&mut self.visits);
        if !visits.pop().is_some_and(is_alike) {
            visits.clear();
        }
        self.resume(visits.into_iter().chain([here])).map(|()| true)
    }

    /// Tries the direction that the curvature suggests, and then steepest descent. If the first
    /// finds nothing, both are also tried with each scalar in units of its own size: beside a
    /// damping of 0.1, a stiffness of 10⁹ has too small a slope to move otherwise.
    fn find_lower(&mut self) -> Result<Option<Visit<T>>> {
        let here = self.last().clone();
        let (slope, sizes) = (self.region.slope(&here), widen(&here.point).abs());
        if largest(&slope) == 0.0 {
            return Ok(None);
        }
        let size = largest(&sizes);
        let is_mixed = sizes.iter().any(|&own| own > 0.0 && own * UNLIKE < size);
        let units = is_mixed.then_some(&sizes);
        for units in [None].into_iter().chain(units.map(Some)) {
            if let Some(direction) = self.direction(&here, &slope, units)?
                && let Some(next) = search(&self.objective, &self.region, &here, &direction)?
            {
                return Ok(Some(next));
            }
        }

        self.forget();
        self.arrive(here.clone());
        // A point that is nearly zero says no more of the scale than zero does.
        let guesses = [size, 1.0].into_iter().take(if size < 1.0 { 2 } else { 1 });
        let lengths = match self.first_step {
            Some(length) => vec![length],
            None => guesses.filter(|&size| size > 0.0).map(|size| 0.1 * size).collect(),
        };
        let downhill = |slope: &Array1<f64>, length: f64| slope / largest(slope) * -length;
        let plain = lengths.into_iter().map(|length| downhill(&slope, length));
        let relative = units.map(|units| (&slope * units, units));
        let relative = relative.filter(|(slope, _)| largest(slope) > 0.0);
        for direction in plain.chain(relative.map(|(slope, units)| downhill(&slope, 0.1) * units)) {
            if let Some(next) = search(&self.objective, &self.region, &here, &direction)? {
                return Ok(Some(next));
            }
        }
        Ok(None)
    }

    /// The step that the curvature suggests, if it suggests one, with the scalars in these `units`.
    fn direction(
        &self,
        here: &Visit<T>,
        slope: &Array1<f64>,
        units: Option<&Array1<f64>>,
    ) -> Result<Option<Array1<f64>>> {
        let (freedom, before) = (self.region.freedom(here), self.visits.iter().nth_back(1));
        let scale = units.map_or_else(|| freedom.clone(), |units| units * &freedom);
        let step = match (&self.curvature, units) {
            (Some(_), _) if before.is_none() => None,
            (Some(curvature), None) => Some(curvature.direction(slope)),
            (Some(_), Some(units)) => {
                let mut curvature = Curvature::new();
                for pair in self.visits.windows(2) {
                    let step = (widen(&pair[1].point) - widen(&pair[0].point)) / units;
                    let step = step.mapv(|x| if x.is_finite() { x } else { 0.0 });
                    let [before, after] = [0, 1].map(|k| self.region.slope(&pair[k]) * units);
                    curvature.learn(step, after - before);
                }
                Some(curvature.direction(&(slope * units)))
            }
            (None, _) => {
                // The faster the gradient falls, the more an exact step is worth.
                let fall = before
                    .map_or(1.0, |before| largest(slope) / largest(&self.region.slope(before)));
                let evaluation = self.objective.evaluate(&here.point)?;
                let tolerance = fall.clamp(T::epsilon().as_f64().sqrt(), 0.01);
                newton(&(slope * &scale), tolerance, |direction| {
                    Ok(widen(&evaluation.hvp(&(direction * &scale).mapv(T::of))?) * &scale)
                })?
            }
        };
        Ok(step.map(|step| step * scale))
    }

    fn arrive(&mut self, visit: Visit<T>) {
        if let (Some(curvature), Some(last)) = (&mut self.curvature, self.visits.last()) {
            let step = widen(&visit.point) - widen(&last.point);
            let [before, after] = [last, &visit].map(|visit| self.region.slope(visit));
            if !curvature.learn(step, after - before) {
                self.forget();
            }
        }
        let kept = if self.curvature.is_some() { MEMORY } else { 1 };
        self.visits.drain(..self.visits.len().saturating_sub(kept));
        self.visits.push(visit);
    }

    fn forget(&mut self) {
        self.visits.clear();
        self.curvature = self.curvature.take().map(|_| Curvature::new());
    }
}

fn largest(array: &Array1<f64>) -> f64 {
    array.fold(0.0, |largest, x| x.abs().max(largest))
}
