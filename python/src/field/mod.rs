//! The class `Field`. The same calls record accesses inside a kernel, and make them outside one.

mod transfer;

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use costate::{
    AnyField, Element, Owner, Scalar,
    dynamic::{DynElement, DynExpr, DynField, ElementType, ScalarType},
};
use numpy::IntoPyArray;
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyDict, PyTuple},
};

pub use self::transfer::{Port, read_all, start_writes};
use crate::{
    arrays::{self, CPU, CUDA, readable, rounded},
    constructs::{is_tracing, note_type, require_tracing},
    dtype::{DType, numpy_name},
    errors::{argument_error, exception},
    expr::Expr,
    host::{Host, Keeper, keep},
};

/// An array of scalars, vectors or matrices on a device.
///
/// Kernels index it: `x[i]`, `x[i, j] = v`, `x[i] += v`, and `x[None]` if it has no axes. The host does too,
/// one element at a time, or moves whole arrays with `read` and `write`. Its memory is freed with its last use.
#[pyclass(frozen, weakref, module = "costate")]
pub struct Field {
    pub host: Arc<Host>,
    handle: DynField,
    pub name: String,
    pub ranges: Vec<Range<i32>>,
    keeper: Keeper,
    port: Port,
    identity: Identity,
}

#[derive(Clone, Copy)]
struct Identity {
    /// A field shares this with its components.
    whole: u64,
    component: Option<usize>,
}

impl Identity {
    fn new() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self { whole: COUNT.fetch_add(1, Relaxed), component: None }
    }
}

/// Refuses fields that share a scalar, since the values of one would replace those of the other.
pub fn require_distinct(fields: &[Py<Field>]) -> PyResult<()> {
    for (k, field) in fields.iter().map(Py::get).enumerate() {
        let overlaps = |other: &&Field| {
            let (a, b) = (field.identity, other.identity);
            a.whole == b.whole && a.component.zip(b.component).is_none_or(|(a, b)| a == b)
        };
        if let Some(other) = fields[..k].iter().map(Py::get).find(overlaps) {
            let (a, b) = (&other.name, &field.name);
            return Err(argument_error(format!(
                "the fields `{a}` and `{b}` overlap; list one of them"
            )));
        }
    }
    Ok(())
}

/// One field, or any nest of lists and tuples of them.
pub struct Fields(pub Vec<Py<Field>>);

impl Fields {
    pub fn handles(&self) -> Vec<DynField> {
        self.0.iter().map(|field| field.get().handle()).collect()
    }

    pub fn keeper(&self) -> Keeper {
        Arc::new(Vec::from_iter(self.0.iter().map(|field| field.get().keeper.clone())))
    }

    fn extend(&mut self, given: &Bound<PyAny>, depth: usize) -> PyResult<()> {
        if let Ok(field) = given.cast::<Field>() {
            self.0.push(field.clone().unbind());
            return Ok(());
        }
        let is_list =
            given.is_instance_of::<PyTuple>() || given.is_instance_of::<pyo3::types::PyList>();
        if !is_list || depth == 0 {
            return Err(argument_error(format!(
                "a `{}` is given for a field",
                given.get_type().name()?
            )));
        }
        given.try_iter()?.try_for_each(|member| self.extend(&member?, depth - 1))
    }
}

impl FromPyObject<'_, '_> for Fields {
    type Error = PyErr;

    fn extract(given: Borrowed<PyAny>) -> PyResult<Self> {
        let mut fields = Self(Vec::new());
        fields.extend(&given, 8).map(|()| fields)
    }
}

/// The list that the library takes.
pub fn listed(handles: &[DynField]) -> Vec<&dyn AnyField> {
    handles.iter().map(|handle| handle as _).collect()
}

/// What frees the trees of these fields.
pub fn owner_of(host: &Host, handles: &[DynField]) -> Keeper {
    let mut owner = Owner::new(&host.rt);
    handles.iter().for_each(|&handle| _ = owner.adopt_visible(handle));
    Arc::new(owner)
}

impl Field {
    pub fn new(
        py: Python,
        host: &Arc<Host>,
        name: &str,
        handle: DynField,
        keeper: Keeper,
    ) -> PyResult<Self> {
        let ranges = host.run(py, |rt| rt.ranges(&handle))?;
        Ok(Self {
            host: host.clone(),
            handle,
            name: name.into(),
            ranges,
            keeper,
            port: Port::default(),
            identity: Identity::new(),
        })
    }

    /// A field that `make` allocates, and that is freed with the result.
    pub fn owned(
        py: Python,
        host: &Arc<Host>,
        name: &str,
        make: impl FnOnce(&costate::Runtime) -> costate::Result<DynField> + Send,
    ) -> PyResult<Self> {
        let handle = host.run(py, make)?;
        Self::new(py, host, name, handle, owner_of(host, &[handle]))
    }

    /// Another field with these coordinates.
    pub fn counterpart(&self, name: String, handle: DynField, keeper: Keeper) -> Self {
        Self {
            host: self.host.clone(),
            handle,
            name,
            ranges: self.ranges.clone(),
            keeper,
            port: Port::default(),
            identity: Identity::new(),
        }
    }

    pub fn like_parameter(&self, parameter: DynField) -> Self {
        self.counterpart(self.name.clone(), parameter, Arc::new(()))
    }

    #[inline]
    pub fn handle(&self) -> DynField {
        keep(&self.keeper);
        self.handle
    }

    pub fn keeper(&self) -> Keeper {
        self.keeper.clone()
    }

    pub fn component_handle(&self, number: usize) -> DynField {
        by_type!(self.ty(), T => self.handle().of::<T>().map_or(self.handle, |field| field.component(number).into()))
    }

    #[inline]
    pub fn element(&self) -> ElementType {
        self.handle.element_type()
    }

    pub fn ty(&self) -> ScalarType {
        self.element().scalar()
    }

    pub fn wrong_type(&self, wanted: impl std::fmt::Display) -> PyErr {
        let (name, found) = (&self.name, self.element());
        exception(
            "DTypeError",
            format!("field `{name}` has elements of {found}, and not of {wanted}"),
        )
    }

    pub fn of<T: Scalar>(&self) -> PyResult<costate::Field<DynElement<T>>> {
        self.handle().of().ok_or_else(|| self.wrong_type(ScalarType::of::<T>()))
    }

    pub fn typed<E: Element>(&self) -> PyResult<costate::Field<E>> {
        note_type(self.ty());
        self.handle().typed().ok_or_else(|| self.wrong_type(ElementType::of::<E>()))
    }

    pub fn in_kernel<T: Scalar>(&self) -> PyResult<costate::Field<DynElement<T>>> {
        note_type(self.ty());
        require_tracing().and(self.of())
    }

    /// That of its array.
    pub fn array_shape(&self) -> Vec<usize> {
        self.ranges
            .iter()
            .map(ExactSizeIterator::len)
            .chain(self.element().shape().iter().copied())
            .collect()
    }

    /// Records `access` for each scalar of an element.
    fn for_each_scalar<T: Scalar>(
        &self,
        key: &Bound<PyAny>,
        value: &Expr,
        access: impl Fn(costate::Field<T>, &[costate::Expr<i32>], costate::Expr<T>),
    ) -> PyResult<()> {
        let (field, indices) = (self.in_kernel::<T>()?, Expr::indices(key)?);
        let scalars = self.conform(value)?.into_iter().enumerate();
        scalars.for_each(|(k, scalar)| access(field.component(k), &indices, scalar.cast()));
        Ok(())
    }

    pub fn conform(&self, value: &Expr) -> PyResult<Vec<DynExpr>> {
        value.conform(self.element()).map(|value| value.scalars).map_err(|error| {
            let reason = Python::attach(|py| error.value(py).to_string());
            argument_error(format!("field `{}`: {reason}", self.name))
        })
    }
}

/// Coordinates that the host gives.
fn coordinates(key: &Bound<PyAny>) -> PyResult<Vec<i32>> {
    let known: Option<_> = Expr::indices(key)?.into_iter().map(|index| index.constant()).collect();
    known.ok_or_else(|| argument_error("a value of a kernel is used outside it"))
}

fn indices(coordinates: &[i32]) -> Vec<costate::Expr<i32>> {
    coordinates.iter().map(|&index| index.into()).collect()
}

#[pymethods]
impl Field {
    /// What errors call it.
    #[getter]
    fn name(&self) -> &str {
        &self.name
    }

    /// The number of cells along each axis. Its array has the axes of `dtype` too.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.ranges.iter().map(ExactSizeIterator::len))
    }

    /// The coordinates of its first cell.
    #[getter]
    fn offset<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.ranges.iter().map(|range| range.start))
    }

    /// The type of its elements.
    #[getter]
    fn dtype(&self) -> DType {
        DType { element: self.element() }
    }

    /// The bytes that it takes, with the fields that share its cells.
    #[getter]
    fn nbytes(&self, py: Python) -> PyResult<usize> {
        self.host.run(py, |rt| rt.bytes(&self.handle))
    }

    /// The field of one scalar of each element, in row-major order. It shares this one's memory.
    fn component(&self, number: usize) -> PyResult<Self> {
        if number >= self.element().count() {
            return Err(argument_error(format!(
                "an element of {} has no scalar {number}",
                self.element()
            )));
        }
        let (name, handle) = (format!("{}.{number}", self.name), self.component_handle(number));
        let identity =
            Identity { component: self.identity.component.or(Some(number)), ..self.identity };
        Ok(Self { identity, ..self.counterpart(name, handle, self.keeper()) })
    }

    /// Its contents as a new NumPy array, or in `out`, which may be any array on the CPU or on its card.
    #[pyo3(signature = (out = None))]
    fn read<'py>(
        &self,
        py: Python<'py>,
        out: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        match out {
            Some(out) => read_all(py, &self.host, [(self, self, &out)]).map(|()| out),
            None => self.to_numpy(py),
        }
    }

    /// Replaces its contents by an array of its dtype and shape: NumPy's, or any with DLPack.
    fn write(&self, array: &Bound<PyAny>) -> PyResult<()> {
        self.write_from(array)
    }

    /// Replaces the element of every active cell.
    fn fill(&self, py: Python, value: Expr) -> PyResult<()> {
        let (handle, scalars) = (self.handle(), self.conform(&value)?);
        self.host.run(py, |rt| rt.dyn_fill(handle, &scalars))
    }

    /// Copies a field with the same coordinates into this one. Derivatives flow through the copy.
    pub fn copy_from(&self, py: Python, source: &Self) -> PyResult<()> {
        if source.element() != self.element() {
            return Err(source.wrong_type(self.element()));
        }
        by_type!(self.ty(), T => {
            let (from, to) = (source.of::<T>()?, self.of()?);
            self.host.run(py, |rt| rt.copy(from, to))
        })
    }

    /// In a kernel: `x[key] += amount`. Any number of iterations may add to one element.
    fn add(&self, key: &Bound<PyAny>, amount: Expr) -> PyResult<()> {
        by_number!(self.ty(), T => self.for_each_scalar::<T>(key, &amount, |x, at, v| x.add(at, v)),
            else Err(self.wrong_type("numbers")))
    }

    /// In a kernel: lowers an element to `value`, if that is less. Any number of iterations may do so.
    fn atomic_min(&self, key: &Bound<PyAny>, value: Expr) -> PyResult<()> {
        by_number!(self.ty(), T => self.for_each_scalar::<T>(key, &value, |x, at, v| x.atomic_min(at, v)),
            else Err(self.wrong_type("numbers")))
    }

    /// In a kernel: raises an element to `value`, if that is greater. Any number of iterations may do so.
    fn atomic_max(&self, key: &Bound<PyAny>, value: Expr) -> PyResult<()> {
        by_number!(self.ty(), T => self.for_each_scalar::<T>(key, &value, |x, at, v| x.atomic_max(at, v)),
            else Err(self.wrong_type("numbers")))
    }

    /// In a kernel: adds to a counter, and gives what it held before, as in a serial loop.
    fn fetch_add(&self, key: &Bound<PyAny>, amount: Expr) -> PyResult<Expr> {
        require_tracing()?;
        by_number!(self.ty(), T => {
            Ok(self.typed::<T>()?.fetch_add(&Expr::indices(key)?[..], amount.scalar::<T>()?).into())
        }, else Err(self.wrong_type("numbers")))
    }

    /// Activates a cell of a sparse field, and keeps its value.
    fn activate(&self, key: &Bound<PyAny>) -> PyResult<()> {
        if is_tracing() {
            by_type!(self.ty(), T => self.of::<T>()?.component(0).activate(&Expr::indices(key)?[..]));
            return Ok(());
        }
        let (handle, at) = (self.handle(), coordinates(key)?);
        self.host.run(key.py(), |rt| rt.activate(&handle, &indices(&at)[..]))
    }

    /// Deactivates the cell that holds `key`, which sets it to zero; or empties the list that it names.
    fn deactivate(&self, key: &Bound<PyAny>) -> PyResult<()> {
        if is_tracing() {
            let zero = Expr::integer(0).cast(self.ty())?;
            return by_type!(self.ty(), T => self.for_each_scalar::<T>(key, &zero, |x, at, _| x.deactivate(at)));
        }
        let (handle, at) = (self.handle(), coordinates(key)?);
        self.host.run(key.py(), |rt| rt.deactivate(&handle, &indices(&at)[..]))
    }

    /// Deactivates all under its outermost sparse node, with no launch. A dense field is set to zero.
    fn deactivate_all(&self, py: Python) -> PyResult<()> {
        let handle = self.handle();
        self.host.run(py, |rt| rt.deactivate_all(&handle))
    }

    /// Whether a cell is active.
    fn is_active(&self, key: &Bound<PyAny>) -> PyResult<Py<PyAny>> {
        if is_tracing() {
            let at = &Expr::indices(key)?[..];
            return by_type!(self.ty(), T => Expr::from(self.of::<T>()?.component(0).is_active(at))).into_py_any(key.py());
        }
        let at = coordinates(key)?;
        self.host
            .run(key.py(), |rt| rt.is_active(&self.handle, &indices(&at)[..]))?
            .into_py_any(key.py())
    }

    /// The length of a list. `key` has an index for each axis but the last.
    fn length(&self, key: &Bound<PyAny>) -> PyResult<Py<PyAny>> {
        if is_tracing() {
            let at = &Expr::indices(key)?[..];
            return by_type!(self.ty(), T => Expr::from(self.of::<T>()?.component(0).length(at)))
                .into_py_any(key.py());
        }
        let at = coordinates(key)?;
        self.host
            .run(key.py(), |rt| rt.length(&self.handle, &indices(&at)[..]))?
            .into_py_any(key.py())
    }

    /// Puts `value` at the end of a list. In a kernel, it gives the new element's index.
    fn append(&self, key: &Bound<PyAny>, value: Expr) -> PyResult<Option<Expr>> {
        let (handle, scalars) = (self.handle(), self.conform(&value)?);
        if !is_tracing() {
            let at = coordinates(key)?;
            return self
                .host
                .run(key.py(), |rt| rt.dyn_append(handle, &at, &scalars))
                .map(|()| None);
        }
        by_type!(self.ty(), T => {
            let (field, mut at) = (self.in_kernel::<T>()?, Expr::indices(key)?);
            let index = field.component(0).append(&at[..], scalars[0].cast::<T>());
            at.push(index);
            (1..scalars.len()).for_each(|k| field.component(k).set(&at[..], scalars[k].cast::<T>()));
            Ok(Some(index.into()))
        })
    }

    /// The coordinates of the active cells, a row each, and their elements.
    fn read_active<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
        by_type!(self.ty(), T => {
            let field = self.of::<T>()?;
            let (cells, elements) = self.host.run(py, |rt| rt.read_active(field))?;
            Ok((cells.into_pyarray(py).into_any(), elements.into_pyarray(py).into_any()))
        })
    }

    /// Sets the cells at distinct `coordinates`, given as `read_active` gives them.
    fn write_active(&self, coordinates: &Bound<PyAny>, elements: &Bound<PyAny>) -> PyResult<()> {
        let (py, cells) = (coordinates.py(), rounded::<i32>(coordinates)?);
        let cells = cells.as_array().into_dimensionality::<costate::ndarray::Ix2>();
        let cells = cells.map_err(|_| {
            exception("ShapeError", "the coordinates have a row for each cell".into())
        })?;
        let elements = arrays::Array::of(elements, self.ty())?;
        elements.check(
            &self.name,
            self.ty(),
            &[&[cells.nrows()], self.element().shape()].concat(),
        )?;
        by_type!(self.ty(), T => {
            let (field, elements) = (self.of::<T>()?, readable::<T>(&elements.on_host()?)?);
            let elements = elements.as_array();
            self.host.run(py, |rt| rt.write_active(field, &cells, &elements))
        })
    }

    fn __getitem__(&self, key: &Bound<PyAny>) -> PyResult<Py<PyAny>> {
        let (py, count) = (key.py(), self.element().count());
        by_type!(self.ty(), T => {
            let field = self.of::<T>()?;
            if is_tracing() {
                let at = Expr::indices(key)?;
                let scalars = (0..count).map(|k| field.component(k).at(&at[..]).into());
                return Expr::new(self.element().shape(), scalars.collect()).into_py_any(py);
            }
            let at = coordinates(key)?;
            let get = |rt: &costate::Runtime| (0..count).map(|k| rt.get(field.component(k), &indices(&at)[..])).collect();
            let scalars: Vec<T> = self.host.run(py, get)?;
            match self.element().shape() {
                [] => scalars[0].into_py_any(py),
                shape => {
                    // It is a copy, so `x[i][0] = 1` must fail and not be lost.
                    let element = scalars.into_pyarray(py).call_method1("reshape", (shape,))?;
                    element.call_method1("setflags", (false,)).map(|_| element.unbind())
                }
            }
        })
    }

    fn __setitem__(&self, key: &Bound<PyAny>, value: Expr) -> PyResult<()> {
        if is_tracing() {
            return by_type!(self.ty(), T => self.for_each_scalar::<T>(key, &value, |x, at, v| x.set(at, v)));
        }
        let (handle, at, scalars) = (self.handle(), coordinates(key)?, self.conform(&value)?);
        self.host.run(key.py(), |rt| rt.dyn_set(handle, &at, &scalars))
    }

    fn __len__(&self) -> PyResult<usize> {
        let refusal = || argument_error(format!("field `{}` has no axes", self.name));
        self.ranges.first().map(ExactSizeIterator::len).ok_or_else(refusal)
    }

    fn __bool__(&self) -> PyResult<bool> {
        Err(argument_error(format!(
            "field `{0}` is neither true nor false; test an element, as `{0}[None]`",
            self.name
        )))
    }

    fn __iter__(&self) -> PyResult<()> {
        let reason = "a loop over a field is parallel, and belongs at the top of a kernel; on the host, `read` it";
        Err(exception("KernelError", reason.into()))
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(false) {
            return Err(argument_error(
                "the array of a field is a copy; to share memory, use `Runtime.lend`",
            ));
        }
        arrays::numpy(py)?.call_method1("asarray", (self.to_numpy(py)?, dtype))
    }

    fn __dlpack_device__(&self) -> (i32, usize) {
        self.host.cuda.as_ref().map_or((CPU, 0), |card| (CUDA, card.number))
    }

    /// Its present contents, in memory of their own on its device. They are ready for any stream.
    #[pyo3(signature = (**options))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        options: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let option = |name: &str| options.and_then(|options| options.get_item(name).ok()?);
        if option("copy").is_some_and(|copy| copy.extract().is_ok_and(|copy: bool| !copy)) {
            let reason = "the array of a field is a copy; to share memory, use `Runtime.lend`";
            return Err(pyo3::exceptions::PyBufferError::new_err(reason));
        }
        let wants_cpu = option("dl_device")
            .is_some_and(|device| device.extract().is_ok_and(|d: (i32, i32)| d.0 == CPU));
        match self.host.cuda.as_ref().filter(|_| !wants_cpu) {
            Some(card) => self.export(py, card).map(Bound::into_any),
            None => self.to_numpy(py)?.call_method("__dlpack__", (), options),
        }
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        let (name, element, device) = (&self.name, self.element(), self.host.rt.device());
        Ok(format!("<Field {name}: {} of {element} on {device}>", self.shape(py)?))
    }

    /// NumPy's name for its scalars, and the shape of its array.
    #[getter]
    fn _array_type<'py>(&self, py: Python<'py>) -> PyResult<(&'static str, Bound<'py, PyTuple>)> {
        Ok((numpy_name(self.ty()), PyTuple::new(py, self.array_shape())?))
    }
}
