//! The method of moving asymptotes (Svanberg, 1987), with the settings of his notes of 2007.
//!
//! Each function is replaced by a convex sum of terms in one scalar each, which have poles on either side of the
//! present point. The poles close in on a scalar that oscillates, and recede from one that keeps its direction.

use std::ops::{ControlFlow, RangeBounds};

use ndarray::{Array1, Zip};

use super::{Objective, Parameter, Progress, line_search::widen, require, subproblem::Subproblem};
use crate::prelude::*;

/// The distance of the asymptotes over a scalar's range: at first, at least, and at most.
const DISTANCES: [f64; 3] = [0.5, 1e-6, 10.0];
/// What it is multiplied by when a scalar turns back, and when it goes on.
const FACTORS: [f64; 2] = [0.7, 1.2];
/// A step goes at most this share of the way to an asymptote.
const REACH: f64 = 0.9;

/// All that [`MovingAsymptotes`] remember of earlier steps, in the order of a point.
#[derive(Clone, Debug, PartialEq)]
pub struct Asymptotes<T> {
    /// How far they are from each scalar, as a share of its range.
    pub distances: Array1<T>,
    /// The last step.
    pub step: Array1<T>,
}

/// The loss and the constraints at the point from which a step has started.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Measurement<T> {
    /// The loss.
    pub loss: T,
    /// The elements of the field of constraints, in row-major order.
    pub constraints: Array1<T>,
}

/// Lowers an [`Objective`] within bounds and under constraints, by the method of moving asymptotes. It suits many
/// parameters and few constraints. It starts from the values that the parameters hold, which need not be feasible.
///
/// ```
/// use std::ops::ControlFlow;
///
/// use costate::{optim::{MovingAsymptotes, Objective}, prelude::*};
///
/// // Two bars in a row carry the loads 1 and 2. Make them stiff, with areas that sum to at most 3.
/// let rt = Runtime::new(Device::best())?;
/// let areas = rt.field::<Vec2>("areas", [])?;
/// let (compliance, excess) = (rt.field::<f32>("compliance", [])?, rt.field::<f32>("excess", [])?);
/// let measure = rt.kernel("measure", || {
///     let [a, b] = areas.at(()).entries();
///     compliance.set((), 1.0 / a + 4.0 / b);
///     excess.set((), a + b - 3.0);
/// })?;
///
/// rt.fill(areas, [0.5, 0.5])?;
/// let objective = Objective::new(&rt, &[&areas], compliance, || measure.launch(()))?;
/// let mut optimiser = MovingAsymptotes::new(objective, excess);
/// optimiser.bound(&areas, 0.1..=5.0)?;
/// optimiser.run(40, |_, _| Ok(ControlFlow::Continue(())))?;
/// assert!((rt.get(areas.component(1), ())? - 2.0).abs() < 0.01);
/// # Ok::<(), Error>(())
/// ```
pub struct MovingAsymptotes<'a, T: Real> {
    /// The most that a scalar changes in a step, as a share of its range; 0.2 at first.
    pub move_limit: f64,
    /// What it remembers, after the first step. With these and the same parameters, another optimiser takes the
    /// very same steps.
    pub asymptotes: Option<Asymptotes<T>>,
    objective: Objective<'a, T>,
    constraints: Field<T>,
}

impl<'a, T: Real> MovingAsymptotes<'a, T> {
    /// The objective's rollout also computes `constraints`, of which each element is to be at most zero.
    pub fn new(objective: Objective<'a, T>, constraints: Field<T>) -> Self {
        Self { move_limit: 0.2, asymptotes: None, objective, constraints }
    }

    /// Keeps each scalar of a parameter, or of one of its components, within a range, which includes its ends.
    /// Every scalar needs two finite bounds, since they set the scale of its steps.
    #[track_caller]
    pub fn bound(
        &mut self,
        parameter: &dyn Parameter<T>,
        range: impl RangeBounds<f64>,
    ) -> Result<()> {
        self.objective.bound(parameter, range)
    }

    /// Takes steps until it has done `iterations`, or `each` ends the loop. That sees the loss and the constraints
    /// before each step.
    pub fn run(
        &mut self,
        iterations: usize,
        mut each: impl FnMut(Progress, &Array1<T>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        for done in 1..=iterations {
            let Measurement { loss, constraints } = self.step()?;
            if each(self.objective.progress(done, loss), &constraints)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Differentiates the loss and each constraint at the parameters, and moves those. If it fails, they stay.
    pub fn step(&mut self) -> Result<Measurement<T>> {
        let [least, most] = self.objective.corners().map(|corner| widen(&corner));
        let ranges = &most - &least;
        let is_bounded = ranges.iter().all(|range| range.is_finite());
        require(is_bounded, "moving asymptotes need two finite bounds on every parameter")?;
        require(self.move_limit > 0.0, "the move limit must be positive")?;
        let first = || Asymptotes {
            distances: ranges.mapv(|_| T::of(DISTANCES[0])),
            step: Array1::zeros(ranges.len()),
        };
        let mut next = self.asymptotes.clone().unwrap_or_else(first);
        self.objective.check_size(&next.distances)?;
        self.objective.check_size(&next.step)?;
        let are_apart =
            next.distances.iter().all(|&distance| distance > T::zero() && distance.is_finite());
        require(are_apart, "the distances of the asymptotes must be positive and finite")?;

        let clamp = |point: Array1<f64>| {
            Zip::from(&point)
                .and(&least)
                .and(&most)
                .map_collect(|x, &least, &most| T::of(x.clamp(least, most)))
        };
        let point = clamp(widen(&self.objective.point()?));
        let functions = self.objective.linearise(&point, self.constraints)?;
        let are_finite = functions.iter().all(|(value, _)| value.is_finite());
        require(are_finite, "the loss or a constraint is not finite")?;

        let (here, shares) = (widen(&point), widen(&next.distances));
        let limits = Zip::from(&here).and(&least).and(&most).and(&shares).map_collect(
            |x, least, most, share| {
                let (distance, reach) =
                    (share * (most - least), REACH.min(self.move_limit / share));
                // Where the bounds meet, the quotients are NaN and the step is a multiple of zero.
                [((least - x) / distance).max(-reach), ((most - x) / distance).min(reach)]
            },
        );
        let steps = Subproblem::new(&functions, &ranges, &shares, limits).solve() * shares * ranges;
        let moved = clamp(here + steps);

        Zip::from(&mut next.distances).and(&mut next.step).and(&moved).and(&point).for_each(
            |distance, last, &to, &from| {
                let turn = (to - from).as_f64() * last.as_f64();
                let factor = if turn == 0.0 { 1.0 } else { FACTORS[usize::from(turn > 0.0)] };
                *distance = T::of((factor * distance.as_f64()).clamp(DISTANCES[1], DISTANCES[2]));
                *last = to - from;
            },
        );
        self.objective.set_point(&moved)?;
        self.asymptotes = Some(next);
        let constraints = functions[1..].iter().map(|&(value, _)| value).collect();
        Ok(Measurement { loss: functions[0].0, constraints })
    }
}

impl<T: Real> std::fmt::Debug for MovingAsymptotes<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MovingAsymptotes")
            .field("move_limit", &self.move_limit)
            .finish_non_exhaustive()
    }
}
