//! The optimisers that move the point of an `Objective`, on the host.

use std::ops::RangeInclusive;

use costate::{
    Real,
    dynamic::DynElement,
    ndarray::Array1,
    optim::{self, Asymptotes, Progress, Visit},
};
use numpy::{IntoPyArray, PyArray1};
use parking_lot::Mutex;
use pyo3::{PyTraverseError, PyVisit, prelude::*};

use super::{Erased, Objective, exclusive, report};
use crate::{errors::argument_error, field::Field, host::with_python};

type Bounds<T> = (costate::Field<DynElement<T>>, RangeInclusive<f64>);

/// The library's optimisers are made anew for each run, from this.
#[derive(Default)]
struct State {
    bounds: Vec<(Py<Field>, RangeInclusive<f64>)>,
    /// What the optimiser remembers of earlier steps.
    history: Option<Erased>,
}

impl State {
    fn bound(
        &mut self,
        py: Python,
        objective: &Objective,
        parameter: Py<Field>,
        range: RangeInclusive<f64>,
    ) -> PyResult<()> {
        by_float!(objective.ty(), T => {
            let (handle, range) = (parameter.get().of::<T>()?, range.clone());
            objective.with::<T, _>(py, |objective| optim::Minimiser::lbfgs(objective).bound(&handle, range))?
        });
        self.bounds.push((parameter, range));
        Ok(())
    }

    fn bounds<T: Real>(&self) -> PyResult<Vec<Bounds<T>>> {
        self.bounds.iter().map(|(field, range)| Ok((field.get().of()?, range.clone()))).collect()
    }
}

/// Minimises an objective by "lbfgs" or "newton_cg". The parameters always hold the lowest point so far.
#[pyclass(frozen, module = "costate.optim")]
pub struct Minimiser {
    objective: Py<Objective>,
    is_newton: bool,
    first_step: Option<f64>,
    state: Mutex<State>,
}

#[pymethods]
impl Minimiser {
    #[new]
    #[pyo3(signature = (objective, method = "lbfgs", *, first_step = None))]
    fn new(objective: Py<Objective>, method: &str, first_step: Option<f64>) -> PyResult<Self> {
        if !["lbfgs", "newton_cg"].contains(&method) {
            return Err(argument_error(format!("{method:?} is neither 'lbfgs' nor 'newton_cg'")));
        }
        Ok(Self {
            objective,
            is_newton: method == "newton_cg",
            first_step,
            state: Mutex::default(),
        })
    }

    /// Keeps each scalar of a parameter in a range. No rollout sees a point outside it.
    #[pyo3(signature = (parameter, least = f64::NEG_INFINITY, most = f64::INFINITY))]
    fn bound(&self, py: Python, parameter: Py<Field>, least: f64, most: f64) -> PyResult<()> {
        exclusive(&self.state)?.bound(py, self.objective.get(), parameter, least..=most)
    }

    /// Steps until `iterations` are done or no lower point is found, and gives the loss.
    /// `callback(iterations, loss)` stops it sooner by returning `True`.
    #[pyo3(signature = (iterations, callback = None))]
    fn run(&self, py: Python, iterations: usize, callback: Option<Py<PyAny>>) -> PyResult<f64> {
        let (objective, state) = (self.objective.get(), &mut *exclusive(&self.state)?);
        by_float!(objective.ty(), T => {
            let bounds = state.bounds::<T>()?;
            objective.with::<T, _>(py, |objective| {
                let make = if self.is_newton { optim::Minimiser::newton_cg } else { optim::Minimiser::lbfgs };
                let earlier = state.history.take().and_then(|visits| visits.downcast::<Vec<Visit<T>>>().ok());
                let start = objective.point()?;
                let mut minimiser = make(objective);
                minimiser.first_step = self.first_step;
                bounds.into_iter().try_for_each(|(field, range)| minimiser.bound(&field, range))?;
                if let Some(earlier) = earlier.filter(|visits| visits.last().is_some_and(|last| last.point == start)) {
                    minimiser.resume(*earlier)?;
                }
                let outcome = minimiser.run(iterations, |now| report(&callback, (now.iterations, now.loss)));
                state.history = Some(Box::new(minimiser.visits().to_vec()));
                outcome.map(|progress| progress.loss)
            })
        })
    }

    fn __repr__(&self) -> String {
        format!("<Minimiser by {}>", if self.is_newton { "newton_cg" } else { "lbfgs" })
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.objective)
    }
}

/// Lowers an objective within bounds, and keeps each element of the field `constraints` at most zero.
///
/// The objective's rollout computes that field too. It suits many parameters and few constraints. `move_limit` is the
/// most that a scalar changes in a step, as a share of its range.
#[pyclass(frozen, module = "costate.optim")]
pub struct MovingAsymptotes {
    objective: Py<Objective>,
    constraints: Py<Field>,
    move_limit: Option<f64>,
    state: Mutex<State>,
}

#[pymethods]
impl MovingAsymptotes {
    #[new]
    #[pyo3(signature = (objective, constraints, *, move_limit = None))]
    fn new(objective: Py<Objective>, constraints: Py<Field>, move_limit: Option<f64>) -> Self {
        Self { objective, constraints, move_limit, state: Mutex::default() }
    }

    /// Keeps each scalar of a parameter in a range. Every scalar needs one, which sets the scale of its steps.
    fn bound(&self, py: Python, parameter: Py<Field>, least: f64, most: f64) -> PyResult<()> {
        exclusive(&self.state)?.bound(py, self.objective.get(), parameter, least..=most)
    }

    /// Takes steps, and gives the loss and the constraints before the last one.
    /// `callback(iterations, loss, constraints)` stops it sooner by returning `True`.
    #[pyo3(signature = (iterations, callback = None))]
    fn run(
        &self,
        py: Python,
        iterations: usize,
        callback: Option<Py<PyAny>>,
    ) -> PyResult<(f64, Py<PyArray1<f64>>)> {
        let (objective, state) = (self.objective.get(), &mut *exclusive(&self.state)?);
        let mut last = None;
        by_float!(objective.ty(), T => {
            let (bounds, constraints) = (state.bounds::<T>()?, self.constraints.get().typed::<T>()?);
            let each = |now: Progress, constraints: &Array1<T>| {
                let values = with_python(|py| Ok(constraints.mapv(Real::as_f64).into_pyarray(py).unbind()))?;
                let (_, values) = last.insert((now.loss, values));
                report(&callback, (now.iterations, now.loss, &*values))
            };
            objective.with::<T, _>(py, |objective| {
                let mut optimiser = optim::MovingAsymptotes::new(objective, constraints);
                optimiser.move_limit = self.move_limit.unwrap_or(optimiser.move_limit);
                bounds.into_iter().try_for_each(|(field, range)| optimiser.bound(&field, range))?;
                let earlier = state.history.take().and_then(|earlier| earlier.downcast::<Asymptotes<T>>().ok());
                optimiser.asymptotes = earlier.map(|earlier| *earlier);
                let outcome = optimiser.run(iterations, each);
                state.history = optimiser.asymptotes.map(|asymptotes| Box::new(asymptotes) as _);
                outcome
            })?
        });
        last.ok_or_else(|| argument_error("a run takes at least one iteration"))
    }

    fn __repr__(&self) -> String {
        format!("<MovingAsymptotes under {}>", self.constraints.get().name)
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.objective)
    }
}
