//! The optimisers, and a rollout as a plain function of an array.

mod descent;
mod minimisers;
mod objective;

use std::{any::Any, ops::ControlFlow, sync::Arc};

use costate::{
    Real,
    dynamic::{DynElement, ScalarType},
    optim::Parameter,
};
pub use descent::{Descent, Schedule};
pub use minimisers::{Minimiser, MovingAsymptotes};
pub use objective::Objective;
use parking_lot::{Mutex, MutexGuard};
use pyo3::{call::PyCallArgs, prelude::*};

use crate::{
    errors::{argument_error, exception},
    field::Fields,
    host::{Host, with_python},
};

/// A value of a type that is generic over the scalars.
type Erased = Box<dyn Any + Send>;
type Handles<T> = Vec<costate::Field<DynElement<T>>>;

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
fn report(
    callback: &Option<Py<PyAny>>,
    arguments: impl for<'py> PyCallArgs<'py>,
) -> costate::Result<ControlFlow<()>> {
    let Some(callback) = callback else { return Ok(ControlFlow::Continue(())) };
    let stops = with_python(|py| callback.call1(py, arguments)?.is_truthy(py))?;
    Ok(if stops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
}
