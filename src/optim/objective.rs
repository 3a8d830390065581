//! A rollout as a plain function, from an array of parameters to a loss and its derivatives.

use std::{
    cell::Cell,
    ops::{ControlFlow, RangeBounds},
};

use argmin::core::{CostFunction, Gradient};
use ndarray::{Array1, ArrayD, ArrayRef1, Slice};

use super::{Optimiser, Parameter, Ranks, Schedule, parameters::Parameters};
use crate::{prelude::*, runtime::Moment};

/// A rollout as a function of one array, its *point*: the parameters' arrays in row-major order,
/// one after another.
///
/// An evaluation starts from the fields and the random numbers as they are, and leaves them so. The
/// rollout therefore need not reset its state, and the same point always gives the same loss.
///
/// ```
/// use costate::{ndarray::array, optim::Objective, prelude::*};
///
/// let rt = Runtime::new(Device::best())?;
/// let (x, loss) = (rt.field::<Vec2>("x", [])?, rt.field::<f32>("loss", [])?);
/// let measure = rt.kernel("measure", || loss.add((), x.at(()).norm_squared()))?;
///
/// let objective = Objective::new(&rt, &[&x], loss, || measure.launch(()))?;
/// assert_eq!(objective.value_and_gradient(&array![3.0, 4.0])?, (25.0, array![6.0, 8.0]));
/// # Ok::<(), Error>(())
/// ```
pub struct Objective<'a, T: Real> {
    rt: Runtime,
    parameters: Parameters<T>,
    /// For each component: its shape, and where its scalars lie in a point.
    places: Vec<(Vec<usize>, Slice)>,
    size: usize,
    loss: Field<T>,
    /// The loss is the sum of this many terms, and `rollout` takes the number of one.
    terms: usize,
    rollout: Box<dyn Fn(usize) -> Result<()> + 'a>,
    rollouts: Cell<usize>,
    ranks: Option<Ranks>,
}

/// How far an optimisation has come.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The iterations that this call has done.
    pub iterations: usize,
    /// The last loss.
    pub loss: f64,
    /// The rollouts that the objective has run in all.
    pub rollouts: usize,
}

/// The loss at one point, and what its derivatives need.
pub(super) struct Evaluation<'a, T: Real> {
    objective: &'a Objective<'a, T>,
    held: Held<T>,
    pub value: T,
}

enum Held<T> {
    /// That of the only term.
    Tape(Box<Tape>),
    /// The tapes of several terms may not fit in memory together, so each has been swept and dropped.
    Sum { point: Array1<T>, gradient: Array1<T> },
}

impl<'a, T: Real> Objective<'a, T> {
    /// The value of `loss` after `rollout`, as a function of `parameters`.
    #[track_caller]
    pub fn new(
        rt: &Runtime,
        parameters: &[&dyn Parameter<T>],
        loss: Field<T>,
        rollout: impl Fn() -> Result<()> + 'a,
    ) -> Result<Self> {
        Self::sum(rt, parameters, loss, 1, move |_| rollout())
    }

    /// The sum of the values of `loss` after `rollout(0)` to `rollout(terms - 1)`, such as those of
    /// the minibatches of a data set. Only one term's tape is held at a time.
    ///
    /// Each term starts from the same fields, and draws random numbers of its own.
    #[track_caller]
    pub fn sum(
        rt: &Runtime,
        parameters: &[&dyn Parameter<T>],
        loss: Field<T>,
        terms: usize,
        rollout: impl Fn(usize) -> Result<()> + 'a,
    ) -> Result<Self> {
        super::require(terms > 0, "a sum needs at least one term")?;
        let one_element = rt.shape(&loss)?.iter().all(|&length| length == 1);
        super::require(one_element, "a loss has one element; sum it in a kernel")?;
        let (mut places, mut size) = (Vec::new(), 0);
        for field in parameters.iter().flat_map(|parameter| parameter.members()) {
            let (shape, (_, element)) = (rt.shape(field)?, field.element());
            let (end, width) =
                (size + shape.iter().product::<usize>(), element.iter().product::<usize>());
            for first in size..size + width {
                let place = Slice::from(first.min(end)..end).step_by(width as isize);
                places.push((shape[..shape.len() - element.len()].to_vec(), place));
            }
            size = end;
        }
        let (parameters, rollout) = (Parameters::new(parameters)?, Box::new(rollout));
        Ok(Self {
            rt: rt.clone(),
            parameters,
            places,
            size,
            loss,
            terms,
            rollout,
            rollouts: Cell::new(0),
            ranks: None,
        })
    }

    /// The sum of this objective over all ranks, each of which computes its share of the loss. All
    /// must then have as many terms, and evaluate it together, at the same points. If it blows up on one
    /// rank, it fails on all.
    pub fn across(self, ranks: &Ranks) -> Self {
        Self { ranks: Some(ranks.clone()).filter(|ranks| ranks.count() > 1), ..self }
    }

    /// The point that the parameters hold now.
    pub fn point(&self) -> Result<Array1<T>> {
        self.gather(|field| self.rt.read(field))
    }

    /// Writes a point to the parameters. The inactive cells of a sparse one stay so.
    pub fn set_point(&self, point: &ArrayRef1<T>) -> Result<()> {
        self.scatter(point)?.try_for_each(|(field, values)| self.rt.overwrite(field, &values))
    }

    /// The loss at a point. It keeps no tape.
    pub fn value(&self, point: &ArrayRef1<T>) -> Result<T> {
        self.over_terms(point, T::zero(), |sum, term| Ok(sum + self.with_loss(self.run(term))?.1))
    }

    /// The loss at a point, and its gradient.
    pub fn value_and_gradient(&self, point: &ArrayRef1<T>) -> Result<(T, Array1<T>)> {
        let evaluation = self.evaluate(point)?;
        Ok((evaluation.value, evaluation.gradient()?))
    }

    /// The Hessian at a point, times a direction.
    pub fn hvp(&self, point: &ArrayRef1<T>, direction: &ArrayRef1<T>) -> Result<Array1<T>> {
        self.evaluate(point)?.hvp(direction)
    }

    /// Steps an optimiser of the same parameters, on the device, at the rates of a schedule. After
    /// each step `each` sees the loss before it, and may end the loop.
    ///
    /// Unlike the other methods, it lets the random numbers run on, so each rollout draws anew.
    pub fn descend(
        &self,
        optimiser: &mut impl Optimiser,
        schedule: Schedule,
        iterations: usize,
        mut each: impl FnMut(Progress) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        for done in 0..iterations {
            let loss = self.rt.exclusively(|| {
                let differentiate = |term| -> Result<_> {
                    let (tape, loss) = self.with_loss(self.record(term))?;
                    tape.rewind_fields()?;
                    Ok((loss, tape.gradient(self.loss)?))
                };
                let (mut loss, mut gradient) = differentiate(0)?;
                for term in 1..self.terms {
                    let (own_loss, own_gradient) = differentiate(term)?;
                    (loss, gradient) = (loss + own_loss, gradient.plus(&own_gradient)?);
                }
                if let Some(ranks) = &self.ranks {
                    gradient =
                        ranks.sum_gradient(&self.rt, &[&self.parameters.fields], gradient)?;
                }
                optimiser.set_rate(schedule.rate(done));
                optimiser.step(&gradient).map(|()| loss)
            })?;
            if each(self.progress(done + 1, loss))?.is_break() {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn evaluate(&self, point: &ArrayRef1<T>) -> Result<Evaluation<'_, T>> {
        if self.terms > 1 {
            let (value, gradient) = self.sweep_terms(point, |tape| tape.gradient(self.loss))?;
            let held = Held::Sum { point: point.to_owned(), gradient };
            return Ok(Evaluation { objective: self, held, value });
        }
        self.undone(|| {
            self.start_at(point)?;
            let (tape, value) = self.with_loss(self.record(0))?;
            Ok(Evaluation { objective: self, held: Held::Tape(tape.into()), value })
        })
    }

    /// The value and the gradient at a point of the loss, and then of each element of `others`.
    pub(super) fn linearise(
        &self,
        point: &ArrayRef1<T>,
        others: Field<T>,
    ) -> Result<Vec<(T, Array1<T>)>> {
        let is_single = self.terms == 1 && self.ranks.is_none();
        super::require(is_single, "an objective with constraints has one term, on one rank")?;
        self.undone(|| {
            self.start_at(point)?;
            let (tape, loss) = self.with_loss(self.record(0))?;
            let values = self.rt.read(others)?;
            let mut all = vec![(loss, self.collect(tape.gradient(self.loss))?)];
            for (index, &value) in values.indexed_iter() {
                let mut weights = ArrayD::zeros(values.raw_dim());
                weights[index] = T::one();
                all.push((value, self.collect(tape.vjp(&Seed::new(others, &weights)))?));
            }
            Ok(all)
        })
    }

    pub(super) fn moment(&self) -> Result<Moment> {
        self.rt.moment()
    }

    /// Whether the fields or the random numbers have changed, on any rank. It first returns the error
    /// of any queued launch, which would otherwise be blamed on the next rollout.
    pub(super) fn has_changed_since(&self, moment: Option<&Moment>) -> Result<bool> {
        self.rt.synchronise()?;
        let has_changed = moment.map_or(Ok(true), |moment| self.rt.has_changed_since(moment))?;
        let votes = self.summed(1, Ok(Array1::from_elem(1, T::of(f64::from(has_changed)))))?;
        Ok(votes[0] > T::zero())
    }

    pub(super) fn is_shared(&self) -> bool {
        self.ranks.is_some()
    }

    pub(super) fn progress(&self, iterations: usize, loss: T) -> Progress {
        Progress { iterations, loss: loss.as_f64(), rollouts: self.rollouts.get() }
    }

    #[track_caller]
    pub(super) fn bound(
        &mut self,
        parameter: &dyn Parameter<T>,
        range: impl RangeBounds<f64>,
    ) -> Result<()> {
        self.parameters.bound(parameter, range)
    }

    /// The least point and the greatest.
    pub(super) fn corners(&self) -> [Array1<T>; 2] {
        [0, 1].map(|side| {
            let mut corner = Array1::zeros(self.size);
            for ((_, place), bounds) in self.places.iter().zip(&self.parameters.bounds) {
                corner.slice_each_axis_mut(|_| *place).fill(T::of(bounds[side]));
            }
            corner
        })
    }

    pub(super) fn check_size(&self, point: &ArrayRef1<T>) -> Result<()> {
        let (found, size) = (point.len(), self.size);
        let rule = format!("the parameters hold {size} numbers, but the array has {found}");
        super::require(found == size, &rule)
    }

    fn start_at(&self, point: &ArrayRef1<T>) -> Result<()> {
        self.set_point(point)?;
        let Some(ranks) = &self.ranks else { return Ok(()) };
        self.parameters.fields.iter().try_for_each(|&field| ranks.check_start(&self.rt, field))
    }

    fn run(&self, term: usize) -> Result<()> {
        self.rollouts.set(self.rollouts.get() + 1);
        (self.rollout)(term)
    }

    fn record(&self, term: usize) -> Result<Tape> {
        self.rt.record(&[&self.parameters.fields], || self.run(term))
    }

    /// Folds over the terms, each of which finds the parameters at `point` and the other fields as
    /// they are now.
    fn over_terms<R>(
        &self,
        point: &ArrayRef1<T>,
        initial: R,
        add: impl Fn(R, usize) -> Result<R>,
    ) -> Result<R> {
        self.undone(|| {
            self.start_at(point)?;
            let start = self.rt.record(&[], || Ok(()))?;
            (0..self.terms).try_fold(initial, |sum, term| {
                start.rewind_fields()?;
                add(sum, term)
            })
        })
    }

    /// The loss at a point, and the sum of what `sweep` gives for the tape of each term.
    fn sweep_terms(
        &self,
        point: &ArrayRef1<T>,
        sweep: impl Fn(&Tape) -> Result<Derivative>,
    ) -> Result<(T, Array1<T>)> {
        self.over_terms(point, (T::zero(), Array1::zeros(self.size)), |(loss, slopes), term| {
            let (tape, own_loss) = self.with_loss(self.record(term))?;
            Ok((loss + own_loss, slopes + self.collect(sweep(&tape))?))
        })
    }

    /// What a rollout has given, with the loss that it has left.
    fn with_loss<R>(&self, outcome: Result<R>) -> Result<(R, T)> {
        let own = outcome.as_ref().map_err(Error::clone).and_then(|_| self.rt.read(self.loss));
        let loss = self.summed(1, own.map(|loss| Array1::from_elem(1, loss.sum())))?[0];
        Ok((outcome?, loss))
    }

    /// The sum over any ranks. One that has blown up still takes part, so that all step back together.
    fn summed(&self, size: usize, own: Result<Array1<T>>) -> Result<Array1<T>> {
        let Some(ranks) = &self.ranks else { return own };
        let mut sum = match &own {
            Ok(own) => own.clone(),
            Err(error) if error.is_blow_up() => Array1::from_elem(size, T::nan()),
            Err(_) => return own,
        };
        ranks.sum(&mut sum)?;
        own?;
        match sum.iter().all(|value| value.is_finite()) {
            true => Ok(sum),
            false => Err(Error::NotFinite {
                field: "loss, on one of the ranks".into(),
                origin: None,
                culprit: None,
            }),
        }
    }

    /// The result of a sweep, in the order of a point.
    fn collect(&self, sweep: Result<Derivative>) -> Result<Array1<T>> {
        self.summed(self.size, sweep.and_then(|slopes| self.gather(|field| slopes.read(field))))
    }

    /// Does some work, and puts the fields and the random numbers back, also if it fails.
    fn undone<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        // Putting back would also undo what another thread had written meanwhile.
        self.rt.exclusively(|| {
            let origin = self.rt.record(&[], || Ok(()))?;
            let outcome = work();
            origin.rewind().and(outcome)
        })
    }

    fn gather(&self, read: impl Fn(Field<T>) -> Result<ArrayD<T>>) -> Result<Array1<T>> {
        let mut point = Array1::zeros(self.size);
        for (&field, (_, place)) in self.parameters.fields.iter().zip(&self.places) {
            point.slice_each_axis_mut(|_| *place).assign(&read(field)?.flatten());
        }
        Ok(point)
    }

    fn scatter(&self, point: &ArrayRef1<T>) -> Result<impl Iterator<Item = (Field<T>, ArrayD<T>)>> {
        self.check_size(point)?;
        let parts = self.places.iter().map(|(shape, place)| {
            let scalars = point.slice_each_axis(|_| *place).to_vec();
            ArrayD::from_shape_vec(&shape[..], scalars).expect("the place has the shape's size")
        });
        Ok(self.parameters.fields.iter().copied().zip(parts))
    }
}

impl<T: Real> Evaluation<'_, T> {
    pub fn gradient(&self) -> Result<Array1<T>> {
        match &self.held {
            Held::Tape(tape) => self.objective.collect(tape.gradient(self.objective.loss)),
            Held::Sum { gradient, .. } => Ok(gradient.clone()),
        }
    }

    pub fn hvp(&self, direction: &ArrayRef1<T>) -> Result<Array1<T>> {
        let parts = self.objective.scatter(direction)?;
        let seed = parts.fold(Seed::default(), |seed, (field, part)| seed.and(field, &part));
        let sweep = |tape: &Tape| tape.hvp(self.objective.loss, &seed);
        match &self.held {
            Held::Tape(tape) => self.objective.collect(sweep(tape)),
            Held::Sum { point, .. } => Ok(self.objective.sweep_terms(point, sweep)?.1),
        }
    }
}

/// For argmin's other solvers. Its arithmetic takes a `Vec` whatever the version of ndarray.
impl<T: Real> CostFunction for Objective<'_, T> {
    type Param = Vec<T>;
    type Output = T;

    fn cost(&self, point: &Vec<T>) -> Result<T, argmin::core::Error> {
        Ok(self.value(&ndarray::aview1(point))?)
    }
}

impl<T: Real> Gradient for Objective<'_, T> {
    type Param = Vec<T>;
    type Gradient = Vec<T>;

    fn gradient(&self, point: &Vec<T>) -> Result<Vec<T>, argmin::core::Error> {
        Ok(self.value_and_gradient(&ndarray::aview1(point))?.1.to_vec())
    }
}
