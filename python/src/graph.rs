//! The class `Graph`.

use std::{path::PathBuf, sync::Arc};

use costate::{
    Inputs,
    dynamic::{DynField, ScalarType},
};
use pyo3::{prelude::*, types::PyDict};

use crate::{
    constructs::{drawing, note_drawing},
    errors::{Raise, argument_error},
    expr::Expr,
    field::{Field, Fields, listed},
    host::{Host, Keeper, keep, keeping, with_python},
    runtime::Runtime,
    tape::Derivative,
};

/// A sequence of launches with named scalars and fields, which can be saved and run on any device.
///
/// `build` is called once, with a stand-in for each of `scalars` as a keyword, and its launches are noted. `fields`
/// names fields that a run may replace. `gradient` is the name of a loss, and those of its parameters. A
/// scalar has the type of its default, so write `f64(0.1)` for one of 64 bits.
#[pyclass(frozen, module = "costate")]
pub struct Graph {
    host: Arc<Host>,
    graph: Arc<costate::Graph>,
    /// The graph itself, and the fields that it uses.
    keeper: Keeper,
    /// Whether it is known to draw random numbers.
    #[pyo3(get, name = "_is_random")]
    is_random: bool,
}

impl Graph {
    fn of(host: &Arc<Host>, graph: costate::Graph, used: Keeper) -> Self {
        let graph = Arc::new(graph);
        Self {
            host: host.clone(),
            keeper: Arc::new((graph.clone(), used)),
            graph,
            is_random: false,
        }
    }

    fn inputs(&self, given: Option<&Bound<PyDict>>) -> PyResult<Inputs> {
        keep(&self.keeper);
        if self.is_random {
            note_drawing();
        }
        given.into_iter().flatten().try_fold(Inputs::new(), |inputs, (name, value)| {
            let name = &name.to_string();
            if let Ok(field) = value.cast::<Field>().map(Bound::get) {
                return Ok(by_type!(field.ty(), T => inputs.field(name, field.of::<T>()?)));
            }
            let value = Expr::of(&value)?;
            by_type!(value.ty(), T => Ok(inputs.scalar(name, constant::<T>(&value)?)))
        })
    }
}

fn constant<T: costate::Scalar>(value: &Expr) -> PyResult<T> {
    value
        .scalar()?
        .constant()
        .ok_or_else(|| argument_error("a value of a kernel is used outside it"))
}

#[pymethods]
impl Graph {
    #[new]
    #[pyo3(signature = (runtime, build, *, scalars = None, fields = None, gradient = None))]
    fn new(
        py: Python,
        runtime: &Runtime,
        build: Py<PyAny>,
        scalars: Option<&Bound<PyDict>>,
        fields: Option<&Bound<PyDict>>,
        gradient: Option<(String, Vec<String>)>,
    ) -> PyResult<Self> {
        let host = &runtime.0;
        let scalars = scalars
            .into_iter()
            .flatten()
            .map(|(name, value)| Ok((name.extract()?, Expr::of(&value)?)));
        let scalars: Vec<(String, Expr)> = scalars.collect::<PyResult<_>>()?;
        let fields = fields
            .into_iter()
            .flatten()
            .map(|(name, field)| Ok((name.extract()?, field.extract()?)));
        let fields: Vec<(String, Py<Field>)> = fields.collect::<PyResult<_>>()?;
        let declare = |interface: &costate::Interface| {
            fields
                .iter()
                .try_for_each(|(name, field)| interface.field(name, &field.get().handle()))?;
            if let Some((loss, parameters)) = &gradient {
                interface.gradient(loss, &Vec::from_iter(parameters.iter().map(String::as_str)))?;
            }
            with_python(|py| {
                let keywords = PyDict::new(py);
                for (name, default) in &scalars {
                    let ty = if default.is_literal && default.ty().is_float() {
                        ScalarType::F32
                    } else {
                        default.settled_type()
                    };
                    let handle: DynField = by_type!(ty, T => {
                        interface.scalar(name, constant::<T>(default)?).raise()?.into()
                    });
                    keywords.set_item(name, Field::new(py, host, name, handle, Arc::new(()))?)?;
                }
                build.call(py, (), Some(&keywords)).map(drop)
            })
        };
        let ((graph, used), is_random) =
            drawing(|| keeping(|| host.run(py, |rt| rt.graph(declare))));
        Ok(Self { is_random, ..Self::of(host, graph?, used) })
    }

    /// Reads a graph that Python or Rust has saved. Its fields hold the saved contents, or zeros.
    #[staticmethod]
    fn open(py: Python, runtime: &Runtime, path: PathBuf) -> PyResult<Self> {
        Ok(Self::of(
            &runtime.0,
            runtime.0.run(py, |rt| costate::Graph::open(rt, path))?,
            Arc::new(()),
        ))
    }

    /// Writes its file, with the contents of these fields.
    #[pyo3(signature = (path, *contents))]
    fn save(&self, py: Python, path: PathBuf, contents: Fields) -> PyResult<()> {
        let handles = contents.handles();
        self.host.run(py, |_| self.graph.save(path, &listed(&handles)))
    }

    /// The names of its scalars and fields.
    #[getter]
    fn names(&self) -> Vec<&str> {
        self.graph.names().collect()
    }

    /// Queues its launches. Keywords give its scalars values, and put other fields in the place of its own.
    #[pyo3(signature = (**inputs))]
    fn __call__(&self, py: Python, inputs: Option<&Bound<PyDict>>) -> PyResult<()> {
        let inputs = self.inputs(inputs)?;
        self.host.run(py, |_| self.graph.run(&inputs))
    }

    /// Runs it, and gives the gradient that it names.
    #[pyo3(signature = (**inputs))]
    fn gradient(&self, py: Python, inputs: Option<&Bound<PyDict>>) -> PyResult<Derivative> {
        let inputs = self.inputs(inputs)?;
        let inner = Arc::new(self.host.run(py, |_| self.graph.gradient(&inputs))?);
        Ok(Derivative { host: self.host.clone(), inner, fields: Vec::new() })
    }

    fn __getitem__(&self, py: Python, name: &str) -> PyResult<Field> {
        Field::new(
            py,
            &self.host,
            name,
            self.host.run(py, |_| self.graph.dyn_field(name))?,
            self.keeper.clone(),
        )
    }

    fn __repr__(&self) -> String {
        format!("<Graph of {}>", self.names().join(", "))
    }
}
