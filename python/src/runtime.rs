//! The class `Runtime`.

use std::sync::Arc;

use costate::{Device, dynamic::ElementType};
use pyo3::{prelude::*, types::PyTuple};

use crate::{
    arrays::{Array, numpy},
    dtype::{DType, Lengths, numpy_name},
    errors::{argument_error, exception},
    field::{Field, Fields, listed, owner_of},
    host::{Host, Keeper, call_back, with_python},
    kernel::Kernel,
    scopes::Scope,
    tape::Tape,
    tree::Node,
};

/// A line for each device of this machine: the GPUs, then the processor.
#[pyfunction]
pub fn devices(py: Python) -> Vec<String> {
    py.detach(|| Device::list().iter().map(ToString::to_string).collect())
}

/// The contents of some fields at one moment, from `Runtime.save`. It costs nothing until they change.
#[pyclass(frozen, module = "costate")]
pub struct Snapshot {
    contents: costate::Snapshot,
    _fields: Keeper,
}

/// Holds fields and runs kernels on one device.
///
/// `device` is "best", "cpu", "cpu:THREADS", "cuda", "cuda:NUMBER", "vulkan", "vulkan:NUMBER" or "interpreter".
#[pyclass(frozen, module = "costate")]
pub struct Runtime(pub Arc<Host>);

#[pymethods]
impl Runtime {
    #[new]
    #[pyo3(signature = (device = "best"))]
    fn new(py: Python, device: &str) -> PyResult<Self> {
        Host::start(py, device).map(Self)
    }

    /// The name of its device.
    #[getter]
    fn device(&self) -> String {
        self.0.rt.device().to_string()
    }

    /// A new field of zeros. Errors call it by `name`. The default dtype is `f32`.
    #[pyo3(signature = (name, shape = None, dtype = None))]
    fn field(
        &self,
        py: Python,
        name: &str,
        shape: Option<Lengths>,
        dtype: Option<&Bound<PyAny>>,
    ) -> PyResult<Field> {
        let (shape, element) =
            (shape.map_or(Vec::new(), |shape| shape.0), DType::or_default(dtype)?);
        Field::owned(py, &self.0, name, |rt| rt.dyn_field(name, &shape, element))
    }

    /// A new field with the contents of an array, whose last axes are those of `dtype`.
    ///
    /// An array on the host is converted to `dtype`. Without one, an array keeps its type, and Python's own numbers
    /// get 32 bits.
    #[pyo3(signature = (name, array, dtype = None))]
    fn array(
        &self,
        name: &str,
        array: &Bound<PyAny>,
        dtype: Option<&Bound<PyAny>>,
    ) -> PyResult<Field> {
        use costate::dynamic::ScalarType::{Bool, F32, I32};
        let py = array.py();
        let found = Array::of(array, Bool)?;
        let element: ElementType = match (dtype, &found) {
            (Some(dtype), _) => DType::of(dtype)?,
            (None, Array::Cuda(tensor)) => DType::of((&tensor.dtype).into_pyobject(py)?.as_any())?,
            (None, Array::Host(found)) => match DType::of(&found.getattr("dtype")?)?.scalar() {
                ty if array.hasattr("dtype")? || ty == Bool => ty.into(),
                ty => if ty.is_float() { F32 } else { I32 }.into(),
            },
        };
        let Some(shape) = found.shape().strip_suffix(element.shape()) else {
            let shape = found.shape();
            let message = format!(
                "field `{name}`: an array of the shape {shape:?} holds no elements of {element}"
            );
            return Err(exception("ShapeError", message));
        };
        let field = Field::owned(py, &self.0, name, |rt| rt.dyn_field(name, shape, element))?;
        match found {
            Array::Host(found) => field.write_from(&converted(&found, element)?)?,
            Array::Cuda(_) => field.write_from(array)?,
        }
        Ok(field)
    }

    /// A new field of zeros with the coordinates and the layout of `other`, and by default its dtype.
    #[pyo3(signature = (name, other, dtype = None))]
    fn field_like(
        &self,
        py: Python,
        name: &str,
        other: &Field,
        dtype: Option<&Bound<PyAny>>,
    ) -> PyResult<Field> {
        let (handle, element) = (other.handle(), dtype.map_or(Ok(other.element()), DType::of)?);
        Field::owned(py, &self.0, name, |rt| rt.dyn_field_like(name, &handle, element))
    }

    /// A field that you can `lend` memory to. Its scalars lie as in its array, with no padding.
    #[pyo3(signature = (name, shape = None, dtype = None))]
    fn external_field(
        &self,
        py: Python,
        name: &str,
        shape: Option<Lengths>,
        dtype: Option<&Bound<PyAny>>,
    ) -> PyResult<Field> {
        let (shape, element) =
            (shape.map_or(Vec::new(), |shape| shape.0), DType::or_default(dtype)?);
        Field::owned(py, &self.0, name, |rt| rt.dyn_external_field(name, &shape, element))
    }

    /// Makes the fields that `Node.place` has described, in one tree, and gives them in that order.
    #[pyo3(signature = (*places))]
    fn tree<'py>(&self, py: Python<'py>, places: Vec<Node>) -> PyResult<Bound<'py, PyTuple>> {
        let names = places.iter().map(Node::field_name).collect::<PyResult<Vec<_>>>()?;
        let handles = self.0.run(py, |rt| rt.tree(|root| Node::declare_all(root, &places)))?;
        let owner = owner_of(&self.0, &handles[..handles.len().min(1)]);
        let field = |(name, handle)| Field::new(py, &self.0, name, handle, owner.clone());
        PyTuple::new(py, names.into_iter().zip(handles).map(field).collect::<PyResult<Vec<_>>>()?)
    }

    /// Makes a kernel of a function. It serves as a decorator: `@rt.kernel`.
    fn kernel(&self, function: &Bound<PyAny>) -> PyResult<Kernel> {
        Kernel::new(self.0.clone(), function)
    }

    /// `with rt.record(x, v) as tape:` records the launches of the block, to differentiate them with respect to
    /// the values that `parameters` have at its start. If the block fails, all fields are put back.
    #[pyo3(signature = (*parameters))]
    fn record(&self, parameters: Fields) -> Tape {
        Tape::new(self.0.clone(), parameters)
    }

    /// `with rt.detached():` holds all that the block reads constant, and lets the host read in mid-recording.
    fn detached(&self) -> Scope {
        Scope { host: self.0.clone(), loan: None }
    }

    /// `with rt.lend(field, array):` lets an `external_field` live in the memory of an array, with no copy.
    ///
    /// The array holds the field's last contents once the block ends. Leave it alone until then.
    fn lend(&self, field: Py<Field>, array: Py<PyAny>) -> Scope {
        Scope { host: self.0.clone(), loan: Some((field, array)) }
    }

    /// Runs the launches of `value()`, and differentiates those of `tangent(d_inputs, d_outputs)` in their place.
    ///
    /// That must compute the fields `d_outputs`, which start as zeros, linearly from the fields `d_inputs`.
    fn custom_rule(
        &self,
        py: Python,
        inputs: Fields,
        outputs: Fields,
        value: Py<PyAny>,
        tangent: Py<PyAny>,
    ) -> PyResult<()> {
        let (input_handles, output_handles) = (inputs.handles(), outputs.handles());
        let tangent = |changes: &costate::Changes| {
            let change = |field: &Py<Field>, is_input: bool| {
                let field = field.get();
                let handle = by_float!(field.ty(), T => match (field.handle().of::<T>(), is_input) {
                    (Some(own), true) => changes.of_input(own)?.into(),
                    (Some(own), false) => changes.of_output(own)?.into(),
                    (None, _) => field.handle(),
                });
                Ok(field.counterpart(format!("change of {}", field.name), handle, field.keeper()))
            };
            let all = |fields: &Fields, is_input| {
                fields
                    .0
                    .iter()
                    .map(|field| change(field, is_input))
                    .collect::<costate::Result<Vec<_>>>()
            };
            call_back(&tangent, (all(&inputs, true)?, all(&outputs, false)?))
        };
        self.0.run(py, |rt| {
            rt.custom_rule(
                &listed(&input_handles),
                &listed(&output_handles),
                || call_back(&value, ()),
                tangent,
            )
        })
    }

    /// Runs `rollout()`, and raises `NotFiniteError` with the launch and the line where `outputs` went wrong.
    fn check_finite(&self, py: Python, outputs: Fields, rollout: Py<PyAny>) -> PyResult<()> {
        let handles = outputs.handles();
        self.0.run(py, |rt| rt.check_finite(&listed(&handles), || call_back(&rollout, ())))
    }

    /// Saves the contents of fields on the device, for `restore`.
    #[pyo3(signature = (*fields))]
    fn save(&self, py: Python, fields: Fields) -> PyResult<Snapshot> {
        let handles = fields.handles();
        Ok(Snapshot {
            contents: self.0.run(py, |rt| rt.save(&listed(&handles)))?,
            _fields: fields.keeper(),
        })
    }

    /// Gives fields the contents that they had when `snapshot` was saved.
    fn restore(&self, py: Python, snapshot: &Snapshot) -> PyResult<()> {
        self.0.run(py, |rt| rt.restore(&snapshot.contents))
    }

    /// Runs all that is queued, waits for it, and raises the first error.
    fn synchronise(&self, py: Python) -> PyResult<()> {
        self.0.run(py, costate::Runtime::synchronise)
    }

    /// Restarts the kernels' random numbers. A new runtime starts from 0.
    fn seed(&self, seed: u64) {
        self.0.rt.seed(seed);
    }

    /// Limits the bytes that each later tape may store. `None` stands for half of the free memory.
    fn set_memory_budget(&self, bytes: Option<usize>) {
        self.0.rt.set_memory_budget(bytes);
    }

    /// Runs `work()`, and gives a table of the time that each kernel took on the device.
    fn profile(&self, py: Python, work: Py<PyAny>) -> PyResult<String> {
        self.0.run(py, |rt| {
            rt.profile(|| with_python(|py| work.call0(py).map(drop))).map(|table| table.to_string())
        })
    }

    /// The kernel's name, the phase, the IR and the generated code of all that has been compiled.
    fn listings(&self, py: Python) -> PyResult<Vec<(String, String, String, String)>> {
        let listings = self.0.run(py, costate::Runtime::listings)?.into_iter();
        Ok(listings
            .map(|of| (of.kernel, format!("{:?}", of.phase).to_lowercase(), of.ir, of.code))
            .collect())
    }

    fn __repr__(&self) -> String {
        format!("Runtime('{}')", self.device())
    }
}

/// An array in the type of `element`. Floats are rounded, and an integer that would change is refused.
fn converted<'py>(array: &Bound<'py, PyAny>, element: ElementType) -> PyResult<Bound<'py, PyAny>> {
    let (numpy, wanted) = (numpy(array.py())?, numpy_name(element.scalar()));
    let dtype = array.getattr("dtype")?;
    if "biuf".contains(&dtype.getattr("kind")?.to_string()) {
        let result = numpy.call_method1("asarray", (array, wanted))?;
        if element.scalar().is_float()
            || numpy.call_method1("array_equal", (&result, array))?.is_truthy()?
        {
            return Ok(result);
        }
    }
    Err(argument_error(format!("the array, of {dtype}, has values that {wanted} cannot hold")))
}
