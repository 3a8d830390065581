//! The optimisers that step on the device, and their schedules.

use std::sync::Arc;

use costate::{
    Real,
    dynamic::ScalarType,
    optim::{self, Adam, GradientDescent, Optimiser},
};
use parking_lot::Mutex;
use pyo3::prelude::*;

use super::{Erased, exclusive, handles, kind_of, parameters};
use crate::{
    errors::exception,
    field::{Field, Fields},
    host::Host,
    tape::Derivative,
};

/// A learning rate for each iteration: `schedule(iteration)`.
#[pyclass(frozen, module = "costate.optim")]
pub struct Schedule(pub(super) optim::Schedule);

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

pub(super) enum Method<T: Real> {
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
    pub(super) ty: ScalarType,
    /// A `Method`, and its rate.
    pub(super) state: Mutex<(Erased, f64)>,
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
