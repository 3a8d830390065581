//! The optimisers, and a rollout as a plain function of an array.

use std::{any::Any, ops::ControlFlow, sync::Arc};

use costate::{
    Real,
    dynamic::{DynElement, ScalarType},
    ndarray::Array1,
    optim::{self, Adam, GradientDescent, Optimiser, Parameter, Progress, Visit},
};
use numpy::IntoPyArray;
use parking_lot::{Mutex, MutexGuard};
use pyo3::{PyTraverseError, PyVisit, prelude::*, types::PyDict};

use crate::{
    arrays::rounded,
    errors::{argument_error, exception},
    field::{Field, Fields},
    host::{Host, call_back, with_python},
    tape::Derivative,
};

/// A value of a type that is generic over the scalars.
type Erased = Box<dyn Any + Send>;
type Handles<T> = Vec<costate::Field<DynElement<T>>>;
/// A parameter, and the least and the greatest value of its scalars.
type Bounds = (Py<Field>, f64, f64);

fn handles<T: Real>(fields: &Fields) -> PyResult<Handles<T>> {
    fields.0.iter().map(|field| field.get().of()).collect()
}

fn parameters<T: Real>(handles: &Handles<T>) -> Vec<&dyn Parameter<T>> {
    handles.iter().map(|handle| handle as _).collect()
}

/// The runtime and the type of some parameters.
fn kind_of(fields: &Fields) -> PyResult<(Arc<Host>, ScalarType)> {
    let first =
        fields.0.first().ok_or_else(|| argument_error("there must be at least one parameter"))?;
    Ok((first.get().host.clone(), first.get().ty()))
}

/// An object may be reached again from its own callback.
fn exclusive<T>(state: &Mutex<T>) -> PyResult<MutexGuard<'_, T>> {
    state
        .try_lock()
        .ok_or_else(|| exception("RuntimeInUseError", "the optimiser is running".into()))
}

/// A callback stops a run by returning something true.
fn report(callback: &Option<Py<PyAny>>, progress: Progress) -> costate::Result<ControlFlow<()>> {
    let Some(callback) = callback else { return Ok(ControlFlow::Continue(())) };
    let stops =
        with_python(|py| callback.call1(py, (progress.iterations, progress.loss))?.is_truthy(py))?;
    Ok(if stops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
}

/// A learning rate for each iteration: `schedule(iteration)`.
#[pyclass(frozen, module = "costate.optim")]
pub struct Schedule(optim::Schedule);

#[pymethods]
impl Schedule {
    /// The same rate throughout.
    #[staticmethod]
    fn constant(rate: f64) -> Self {
        Self(optim::Schedule::constant(rate))
    }

    /// Half a cosine from `first` to `last`, where it then stays.
    #[staticmethod]
    fn cosine(first: f64, last: f64, iterations: usize) -> Self {
        Self(optim::Schedule::cosine(first, last, iterations))
    }

    /// Equal factors from `first` to `last`, where it then stays.
    #[staticmethod]
    fn exponential(first: f64, last: f64, iterations: usize) -> Self {
        Self(optim::Schedule::exponential(first, last, iterations))
    }

    /// The schedule after so many more iterations of a linear rise.
    fn warm_up(&self, iterations: usize) -> Self {
        Self(self.0.warm_up(iterations))
    }

    fn __call__(&self, iteration: usize) -> f64 {
        self.0.rate(iteration)
    }

    fn __repr__(&self) -> String {
        format!("<{:?}>", self.0)
    }
}

enum Method<T: Real> {
    Adam(Adam<T>),
    Plain(GradientDescent<T>),
}

impl<T: Real> Optimiser for Method<T> {
    fn step(&mut self, gradient: &costate::Derivative) -> costate::Result<()> {
        match self {
            Self::Adam(method) => method.step(gradient),
            Self::Plain(method) => method.step(gradient),
        }
    }

    fn set_rate(&mut self, rate: f64) {
        match self {
            Self::Adam(method) => method.set_rate(rate),
            Self::Plain(method) => method.set_rate(rate),
        }
    }
}

/// An optimiser that steps on the device, from `Adam` or `GradientDescent`.
#[pyclass(frozen, subclass, module = "costate.optim")]
pub struct Descent {
    host: Arc<Host>,
    ty: ScalarType,
    /// A `Method`, and its rate.
    state: Mutex<(Erased, f64)>,
    _parameters: Fields,
}

impl Descent {
    fn with_method<T: Real, R: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Method<T>, f64) -> costate::Result<R> + Send,
    ) -> PyResult<R> {
        let (method, rate) = &mut *exclusive(&self.state)?;
        let refusal =
            || exception("DTypeError", format!("the optimiser's parameters are {}", self.ty));
        let (method, rate) = (method.downcast_mut().ok_or_else(refusal)?, *rate);
        self.host.run(py, |_| work(method, rate))
    }
}

#[pymethods]
impl Descent {
    /// `adam` has its betas and its epsilon.
    #[new]
    fn new(
        py: Python,
        fields: Fields,
        rate: f64,
        clip: Option<f64>,
        adam: Option<([f64; 2], f64)>,
    ) -> PyResult<Self> {
        let (host, ty) = kind_of(&fields)?;
        let method: Erased = by_float!(ty, T => {
            let handles = handles::<T>(&fields)?;
            Box::new(host.run(py, |rt| Ok(match adam {
                Some((betas, epsilon)) => {
                    let mut method = Adam::new(rt, &parameters(&handles), rate)?;
                    (method.clip, method.betas, method.epsilon) = (clip, betas, epsilon);
                    Method::Adam(method)
                }
                None => {
                    let mut method = GradientDescent::new(rt, &parameters(&handles), rate)?;
                    method.clip = clip;
                    Method::Plain(method)
                }
            }))?)
        });
        Ok(Self { host, ty, state: Mutex::new((method, rate)), _parameters: fields })
    }

    /// The learning rate.
    #[getter]
    fn get_rate(&self) -> PyResult<f64> {
        Ok(exclusive(&self.state)?.1)
    }

    #[setter]
    fn set_rate(&self, rate: f64) -> PyResult<()> {
        exclusive(&self.state).map(|mut state| state.1 = rate)
    }

    /// Steps the parameters, from the values that they had when the gradient was recorded.
    fn step(&self, py: Python, gradient: &Derivative) -> PyResult<()> {
        by_float!(self.ty, T => self.with_method::<T, _>(py, |method, rate| {
            method.set_rate(rate);
            method.step(&gradient.inner)
        }))
    }

    /// Clamps each scalar of a parameter after each step.
    #[pyo3(signature = (parameter, least = f64::NEG_INFINITY, most = f64::INFINITY))]
    fn bound(&self, py: Python, parameter: &Field, least: f64, most: f64) -> PyResult<()> {
        by_float!(self.ty, T => {
            let parameter = parameter.of::<T>()?;
            self.with_method::<T, _>(py, |method, _| match method {
                Method::Adam(method) => method.bound(&parameter, least..=most),
                Method::Plain(method) => method.bound(&parameter, least..=most),
            })
        })
    }

    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        Ok(format!("<{} at the rate {}>", this.get_type().name()?, this.get().get_rate()?))
    }
}

/// A rollout as a plain function of one array, the *point*, which holds the parameters one after another.
///
/// `objective(point)` gives the loss and its gradient, as `scipy.optimize.minimize` wants them with `jac=True`. Each
/// evaluation puts all fields back. With `terms`, the loss is the sum over `rollout(term)`.
#[pyclass(frozen, module = "costate.optim")]
pub struct Objective {
    host: Arc<Host>,
    parameters: Fields,
    loss: Py<Field>,
    rollout: Py<PyAny>,
    terms: Option<usize>,
}

impl Objective {
    fn ty(&self) -> ScalarType {
        self.loss.get().ty()
    }

    /// The library's objective cannot move between threads, and costs little to make for each call.
    fn with<T: Real, R: Send>(
        &self,
        py: Python,
        work: impl FnOnce(optim::Objective<T>) -> costate::Result<R> + Send,
    ) -> PyResult<R> {
        let (handles, loss) = (handles::<T>(&self.parameters)?, self.loss.get().typed::<T>()?);
        let rollout = |term| match self.terms {
            Some(_) => call_back(&self.rollout, (term,)),
            None => call_back(&self.rollout, ()),
        };
        self.host.run(py, |rt| {
            work(optim::Objective::sum(
                rt,
                &parameters(&handles),
                loss,
                self.terms.unwrap_or(1),
                rollout,
            )?)
        })
    }
}

fn point_of<T: Real + numpy::Element>(given: &Bound<PyAny>) -> PyResult<Array1<T>> {
    Ok(rounded::<T>(given)?.as_array().iter().copied().collect())
}

fn widened<T: Real>(py: Python<'_>, point: Array1<T>) -> Bound<'_, PyAny> {
    point.mapv(Real::as_f64).into_pyarray(py).into_any()
}

#[pymethods]
impl Objective {
    #[new]
    #[pyo3(signature = (parameters, loss, rollout, *, terms = None))]
    fn new(
        py: Python,
        parameters: Fields,
        loss: Py<Field>,
        rollout: Py<PyAny>,
        terms: Option<usize>,
    ) -> PyResult<Self> {
        let objective = Self { host: kind_of(&parameters)?.0, parameters, loss, rollout, terms };
        by_float!(objective.ty(), T => objective.with::<T, _>(py, |_| Ok(())))?;
        Ok(objective)
    }

    /// The present values of the parameters.
    fn point<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        by_float!(self.ty(), T => Ok(widened(py, self.with::<T, _>(py, |objective| objective.point())?)))
    }

    /// Writes the parameters.
    fn set_point(&self, point: &Bound<PyAny>) -> PyResult<()> {
        by_float!(self.ty(), T => {
            let values = point_of::<T>(point)?;
            self.with(point.py(), |objective| objective.set_point(&values))
        })
    }

    /// The loss alone, with no tape.
    fn value(&self, point: &Bound<PyAny>) -> PyResult<f64> {
        by_float!(self.ty(), T => {
            let values = point_of::<T>(point)?;
            self.with(point.py(), |objective| objective.value(&values).map(Real::as_f64))
        })
    }

    fn __call__<'py>(&self, point: &Bound<'py, PyAny>) -> PyResult<(f64, Bound<'py, PyAny>)> {
        by_float!(self.ty(), T => {
            let values = point_of::<T>(point)?;
            let (loss, gradient) = self.with(point.py(), |objective| objective.value_and_gradient(&values))?;
            Ok((loss.as_f64(), widened(point.py(), gradient)))
        })
    }

    /// The Hessian times a direction, as `scipy.optimize.minimize` wants it for `hessp`.
    fn hvp<'py>(
        &self,
        point: &Bound<'py, PyAny>,
        direction: &Bound<PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        by_float!(self.ty(), T => {
            let (values, direction) = (point_of::<T>(point)?, point_of::<T>(direction)?);
            Ok(widened(point.py(), self.with(point.py(), |objective| objective.hvp(&values, &direction))?))
        })
    }

    /// Takes steps of an optimiser. `callback(iterations, loss)` stops them by returning `True`.
    #[pyo3(signature = (optimiser, iterations, *, schedule = None, callback = None))]
    fn descend(
        &self,
        py: Python,
        optimiser: &Descent,
        iterations: usize,
        schedule: Option<&Schedule>,
        callback: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        let (method, rate) = &mut *exclusive(&optimiser.state)?;
        let schedule = schedule.map_or(optim::Schedule::constant(*rate), |schedule| schedule.0);
        by_float!(self.ty(), T => {
            let method: &mut Method<T> = method.downcast_mut().ok_or_else(|| self.loss.get().wrong_type(optimiser.ty))?;
            self.with::<T, _>(py, |objective| objective.descend(method, schedule, iterations, |now| report(&callback, now)))
        })
    }

    /// The slopes along a few directions by reverse mode, forward mode and finite differences, and their largest
    /// relative difference, as "error".
    fn check_gradient<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let rollout = || match self.terms {
            Some(terms) => (0..terms.min(1)).try_for_each(|term| call_back(&self.rollout, (term,))),
            None => call_back(&self.rollout, ()),
        };
        let check = by_float!(self.ty(), T => {
            let (handles, loss) = (handles::<T>(&self.parameters)?, self.loss.get().typed::<T>()?);
            self.host.run(py, |rt| optim::check_gradient(rt, &parameters(&handles), loss, rollout))?
        });
        let all = PyDict::new(py);
        all.set_item("error", check.error())?;
        all.set_item("reverse", check.reverse)?;
        all.set_item("forward", check.forward)?;
        all.set_item("finite_differences", check.finite_differences).map(|()| all)
    }

    fn __repr__(&self) -> String {
        format!("<Objective {}>", self.loss.get().name)
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.rollout)
    }
}

/// Minimises an objective by "lbfgs" or "newton_cg". The parameters always hold the lowest point so far.
#[pyclass(frozen, module = "costate.optim")]
pub struct Minimiser {
    objective: Py<Objective>,
    is_newton: bool,
    first_step: Option<f64>,
    /// The bounds, and the `Visit`s from which the next run goes on.
    state: Mutex<(Vec<Bounds>, Option<Erased>)>,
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
        let objective = self.objective.get();
        by_float!(objective.ty(), T => {
            let handle = parameter.get().of::<T>()?;
            objective.with::<T, _>(py, |objective| optim::Minimiser::lbfgs(objective).bound(&handle, least..=most))?
        });
        exclusive(&self.state).map(|mut state| state.0.push((parameter, least, most)))
    }

    /// Steps until `iterations` are done or no lower point is found, and gives the loss.
    /// `callback(iterations, loss)` stops it sooner by returning `True`.
    #[pyo3(signature = (iterations, callback = None))]
    fn run(&self, py: Python, iterations: usize, callback: Option<Py<PyAny>>) -> PyResult<f64> {
        let (objective, (bounds, visits)) = (self.objective.get(), &mut *exclusive(&self.state)?);
        by_float!(objective.ty(), T => {
            let bounds = bounds.iter().map(|(field, least, most)| Ok((field.get().of::<T>()?, *least..=*most)));
            let bounds = bounds.collect::<PyResult<Vec<_>>>()?;
            objective.with::<T, _>(py, |objective| {
                let make = if self.is_newton { optim::Minimiser::newton_cg } else { optim::Minimiser::lbfgs };
                let earlier = visits.take().and_then(|visits| visits.downcast::<Vec<Visit<T>>>().ok());
                let start = objective.point()?;
                let mut minimiser = make(objective);
                minimiser.first_step = self.first_step;
                bounds.into_iter().try_for_each(|(field, range)| minimiser.bound(&field, range))?;
                if let Some(earlier) = earlier.filter(|visits| visits.last().is_some_and(|last| last.point == start)) {
                    minimiser.resume(*earlier)?;
                }
                let outcome = minimiser.run(iterations, |now| report(&callback, now));
                *visits = Some(Box::new(minimiser.visits().to_vec()));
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
