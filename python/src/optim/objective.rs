//! The class `Objective`.

use std::sync::Arc;

use costate::{Real, dynamic::ScalarType, ndarray::Array1, optim};
use numpy::IntoPyArray;
use pyo3::{PyTraverseError, PyVisit, prelude::*, types::PyDict};

use super::{Descent, Schedule, descent::Method, exclusive, handles, kind_of, parameters, report};
use crate::{
    arrays::rounded,
    field::{Field, Fields},
    host::{Host, call_back},
};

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
    pub(super) fn ty(&self) -> ScalarType {
        self.loss.get().ty()
    }

    /// The library's objective cannot move between threads, and costs little to make for each call.
    pub(super) fn with<T: Real, R: Send>(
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
            self.with::<T, _>(py, |objective| objective.descend(method, schedule, iterations, |now| report(&callback, (now.iterations, now.loss))))
        })
    }

    /// The slopes along a few directions by reverse mode, forward mode and finite differences, and their largest
    /// relative difference, as "error". Of several terms, it checks the first.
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
