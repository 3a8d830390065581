//! The class `Assembly`, which is recorded again whenever a Python value that its terms read has changed.

use std::sync::Arc;

use costate::{
    Element,
    dynamic::ElementType,
    solve::{self, Operator, Unknown},
};
use pyo3::{PyTraverseError, PyVisit, prelude::*, types::PyList};

use super::term::{Callback, Term};
use crate::{
    errors::{FirstFailure, Raise, exception},
    field::Field,
    guards::Guard,
    host::{Keeper, callers_line, keep, keeping},
};

/// One record of an assembly.
#[pyclass(frozen, module = "costate._native")]
pub struct RecordedAssembly {
    assembly: Keeper,
    unknown: ElementType,
    /// Those that the terms read.
    fields: Keeper,
    guards: Vec<Guard>,
}

impl RecordedAssembly {
    pub fn typed<E: Unknown>(&self) -> PyResult<&solve::Assembly<E>> {
        keep(&self.assembly);
        keep(&self.fields);
        self.assembly.downcast_ref().ok_or_else(|| {
            let (own, other) = (self.unknown, ElementType::of::<E>());
            exception("DTypeError", format!("the assembly is for {own}, and not for {other}"))
        })
    }
}

#[pymethods]
impl RecordedAssembly {
    /// `walk(number, arguments)` records the function of a term. `guards` is read once all have been.
    #[new]
    fn new(
        py: Python,
        like: &Field,
        terms: Vec<Py<Term>>,
        name: &str,
        walk: Py<PyAny>,
        guards: &Bound<PyAny>,
    ) -> PyResult<Self> {
        let (unknown, line) = (like.element(), callers_line(py)?);
        let nodes = match &like.ranges[..] {
            [range] if range.start == 0 => range.len(),
            _ => {
                let message = format!("field `{}` must have one axis, from 0 on", like.name);
                return Err(exception("ShapeError", message));
            }
        };
        let record = |rt: &costate::Runtime| -> PyResult<Keeper> {
            let (walk, failure) = (&walk, FirstFailure::default());
            let callback = |number| Callback { walk, number, unknown, line, failure: &failure };
            let made = by_unknown!(unknown, E => {
                let typed = terms.iter().enumerate().map(|(number, term)| {
                    term.get().typed::<_, <E as Element>::Value>(callback(number))
                });
                solve::Assembly::<E>::new(rt, name, nodes, typed.collect::<PyResult<Vec<_>>>()?)
                    .map(|assembly| Arc::new(assembly) as Keeper)
            });
            failure.finish(made)?.raise()
        };
        let (assembly, fields) = keeping(|| like.host.run(py, |rt| Ok(record(rt))));
        let assembly = assembly??;
        let guards = guards.try_iter()?.map(|guard| Guard::of(&guard?)).collect::<PyResult<_>>()?;
        Ok(Self { assembly, unknown, fields, guards })
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.guards.iter().try_for_each(|guard| guard.traverse(&visit))
    }
}

/// A residual that is the sum of some `Term`s, for fields like `like`, which has one axis.
///
/// `Solver.minimise` and `find_root` assemble its Jacobian once for each of Newton's steps. Errors and profiles call
/// it by `name`. As a kernel is, it is recorded again if a Python value that a term reads has changed.
#[pyclass(frozen, module = "costate.solve")]
pub struct Assembly {
    /// The package's `Terms`, which reads their functions.
    definition: Py<PyAny>,
    /// Its one item is the latest record.
    latest: Py<PyList>,
}

impl Assembly {
    pub fn current<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, RecordedAssembly>> {
        let latest = self.latest.bind(py);
        let recorded = latest.get_item(0)?.cast_into::<RecordedAssembly>()?;
        if Guard::all_hold(py, &recorded.get().guards)? {
            return Ok(recorded);
        }
        let recorded = self.definition.bind(py).call_method0("record")?;
        latest.set_item(0, &recorded)?;
        Ok(recorded.cast_into()?)
    }
}

#[pymethods]
impl Assembly {
    #[new]
    #[pyo3(signature = (like, terms, *, name = "assembly"))]
    fn new(like: Bound<Field>, terms: Vec<Py<Term>>, name: &str) -> PyResult<Self> {
        let (py, line) = (like.py(), callers_line(like.py())?);
        let arguments = (like, terms, name, (line.file, line.line));
        let definition = py.import("costate._tracing.kernels")?.call_method1("Terms", arguments)?;
        let latest = PyList::new(py, [definition.call_method0("record")?])?.unbind();
        Ok(Self { definition: definition.unbind(), latest })
    }

    /// Adds the residual at `x` to `residual`. For energies, that is the gradient of their sum.
    fn __call__(&self, py: Python, x: &Field, residual: &Field) -> PyResult<()> {
        let recorded = self.current(py)?;
        by_unknown!(x.element(), E => {
            let (assembly, from, to) = (recorded.get().typed::<E>()?, x.typed()?, residual.typed()?);
            x.host.run(py, |_| assembly.apply(from, to))
        })
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        let part = |name| self.definition.bind(py).getattr(name);
        Ok(format!("<Assembly {} of {} terms>", part("name")?, part("terms")?.len()?))
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.definition).and(visit.call(&self.latest))
    }
}
