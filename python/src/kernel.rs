//! Launches a Python function, and has it recorded again whenever its last records no longer fit.

use std::{ops::Range, sync::Arc};

use costate::{
    Error, Source,
    dynamic::{DynExpr, DynKernel, ElementType, Input, ParameterType, ScalarType, intern},
};
use pyo3::{
    IntoPyObjectExt, PyTraverseError, PyVisit,
    prelude::*,
    types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyTuple},
};
use smallvec::SmallVec;

use crate::{
    constructs::{drawing, is_tracing, note_drawing, note_type, tracing},
    dtype::DType,
    errors::{Raise, argument_error, to_error},
    expr::Expr,
    field::Field,
    guards::{Guard, is_same},
    host::{Attribution, Host, Keeper, keep, keeping},
    scopes::is_recording,
};

/// Older records of one function are dropped.
const MOST_VARIANTS: usize = 32;

type Inputs = SmallVec<[Input; 4]>;

/// What a record of a function takes for one of its parameters.
enum Slot {
    /// A number or a small array. With no annotation, it must be of the same kind as at first.
    Value {
        element: ElementType,
        is_annotated: bool,
    },
    /// A field of rank zero in the place of a value.
    StandIn(ElementType),
    Field(ElementType, Vec<Range<i32>>),
    /// Any other object is part of the code.
    Static(Py<PyAny>),
}

impl Slot {
    /// `annotation` is a `DType`, `float` for the kernel's own, `...` for a static parameter, or `None`.
    fn new(
        argument: &Bound<PyAny>,
        annotation: &Bound<PyAny>,
        float: ScalarType,
    ) -> PyResult<Self> {
        let py = argument.py();
        if annotation.is(py.Ellipsis()) {
            return Ok(Self::Static(argument.clone().unbind()));
        }
        let annotated = match annotation.is(py.get_type::<PyFloat>()) {
            true => Some(float.into()),
            false => annotation.cast::<DType>().ok().map(|dtype| dtype.get().element),
        };
        if let Ok(field) = argument.cast::<Field>().map(Bound::get) {
            let element = field.element();
            let fits = |wanted: ElementType| {
                let are_floats = wanted.scalar().is_float() && element.scalar().is_float();
                wanted == element || are_floats && wanted.shape() == element.shape()
            };
            return match annotated {
                None => Ok(Self::Field(element, field.ranges.clone())),
                Some(wanted) if field.ranges.is_empty() && fits(wanted) => {
                    Ok(Self::StandIn(element))
                }
                Some(wanted) => {
                    Err(argument_error(format!("{argument} is given for a value of {wanted}")))
                }
            };
        }
        // A vector would lose the names and the types of a named tuple's items.
        if annotated.is_none() && argument.hasattr("_fields")? {
            return Ok(Self::Static(argument.clone().unbind()));
        }
        Ok(match (annotated, Expr::of(argument)) {
            (Some(element), value) => {
                value?.conform(element)?;
                Self::Value { element, is_annotated: true }
            }
            (None, Ok(value)) => {
                let ty = if value.is_literal && value.ty().is_float() {
                    float
                } else {
                    value.settled_type()
                };
                Self::Value {
                    element: ElementType::new(ty, &value.shape).raise()?,
                    is_annotated: false,
                }
            }
            (None, Err(_)) => Self::Static(argument.clone().unbind()),
        })
    }

    fn parameters(&self) -> Vec<ParameterType> {
        match *self {
            Self::Value { element, .. } | Self::StandIn(element) => {
                vec![ParameterType::Scalar(element.scalar()); element.count()]
            }
            Self::Field(element, _) => vec![ParameterType::Field(element)],
            Self::Static(_) => Vec::new(),
        }
    }

    /// What the function is given while it is recorded.
    fn stand_in(&self, argument: &Bound<PyAny>, inputs: &[Input]) -> PyResult<Py<PyAny>> {
        let scalar =
            |input: &Input| if let Input::Scalar(scalar) = *input { Some(scalar) } else { None };
        match (self, inputs) {
            (Self::Value { element, .. } | Self::StandIn(element), _) => {
                Expr::new(element.shape(), inputs.iter().filter_map(scalar).collect())
                    .into_py_any(argument.py())
            }
            (Self::Field(element, _), &[Input::Field(parameter)]) => {
                note_type(element.scalar());
                argument.cast::<Field>()?.get().like_parameter(parameter).into_py_any(argument.py())
            }
            _ => Ok(argument.clone().unbind()),
        }
    }

    /// Appends the inputs of a launch, or says that the argument does not fit.
    #[inline]
    fn supply(&self, argument: &Bound<PyAny>, inputs: &mut Inputs) -> PyResult<bool> {
        let field = argument.cast_exact::<Field>().ok().map(Bound::get);
        match (self, field) {
            (Self::Static(recorded), _) => return is_same(argument, recorded),
            (Self::Field(element, ranges), Some(field))
                if field.element() == *element && field.ranges == *ranges =>
            {
                inputs.push(Input::Field(field.handle()));
            }
            (&Self::StandIn(element), Some(field))
                if field.element() == element && field.ranges.is_empty() =>
            {
                inputs
                    .extend((0..element.count()).map(|k| Input::Field(field.component_handle(k))));
            }
            (&Self::Value { element, is_annotated }, None) => {
                if let Some(scalar) = plain_scalar(argument, element) {
                    inputs.push(Input::Scalar(scalar));
                    return Ok(true);
                }
                let is_alike = |value: &Expr| {
                    let ty = element.scalar();
                    let is_float = value.is_literal && value.ty().is_float() && ty.is_float();
                    value.shape == element.shape() && (is_float || value.settled_type() == ty)
                };
                let value = Expr::of(argument).ok().filter(|value| is_annotated || is_alike(value));
                let Some(Ok(value)) = value.map(|value| value.conform(element)) else {
                    return Ok(false);
                };
                inputs.extend(value.scalars.into_iter().map(Input::Scalar));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// The usual arguments, with no allocation.
#[inline]
fn plain_scalar(argument: &Bound<PyAny>, element: ElementType) -> Option<DynExpr> {
    let float = || argument.cast_exact::<PyFloat>().ok().map(|float| float.value());
    match element.scalar() {
        _ if !element.shape().is_empty() => None,
        ScalarType::F32 => float().map(|value| DynExpr::of(value as f32)),
        ScalarType::F64 => float().map(DynExpr::of),
        ScalarType::I32 => {
            argument.cast_exact::<PyInt>().ok()?.extract::<i32>().ok().map(DynExpr::of)
        }
        ScalarType::Bool => {
            argument.cast_exact::<PyBool>().ok().map(|truth| DynExpr::of(truth.is_true()))
        }
        _ => None,
    }
}

/// One record of a function.
#[pyclass(frozen)]
struct Variant {
    kernel: DynKernel,
    slots: Vec<Slot>,
    guards: Vec<Guard>,
    fields: Keeper,
    is_random: bool,
}

#[pymethods]
impl Variant {
    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        for slot in &self.slots {
            if let Slot::Static(object) = slot {
                visit.call(object)?;
            }
        }
        self.guards.iter().try_for_each(|guard| guard.traverse(&visit))
    }
}

impl Variant {
    #[inline]
    fn fits(&self, arguments: &Bound<PyTuple>, inputs: &mut Inputs) -> PyResult<bool> {
        inputs.clear();
        for (slot, argument) in self.slots.iter().zip(arguments.iter_borrowed()) {
            if !slot.supply(&argument, inputs)? {
                return Ok(false);
            }
        }
        Guard::all_hold(arguments.py(), &self.guards)
    }
}

/// A function that runs on the device, from `Runtime.kernel`. Calling it queues a launch.
///
/// It is recorded at its first call. It is recorded again for arguments of other types or shapes, and whenever a
/// Python variable that it reads has changed.
#[pyclass(frozen, module = "costate")]
pub struct Kernel {
    host: Arc<Host>,
    /// The package's `Definition`, which reads the function.
    definition: Py<PyAny>,
    /// The latest comes first.
    variants: Py<PyList>,
    name: String,
    arity: usize,
    line: Source,
}

impl Kernel {
    pub fn new(host: Arc<Host>, function: &Bound<PyAny>) -> PyResult<Self> {
        let py = function.py();
        let definition =
            py.import("costate._tracing.kernels")?.call_method1("Definition", (function,))?;
        let (file, line): (String, u32) = definition.getattr("place")?.extract()?;
        Ok(Self {
            host,
            variants: PyList::empty(py).unbind(),
            name: definition.getattr("name")?.extract()?,
            arity: definition.getattr("arity")?.extract()?,
            line: Source { file: intern(&file), line },
            definition: definition.unbind(),
        })
    }

    #[inline]
    fn launch(&self, py: Python, variant: &Variant, inputs: &Inputs) -> PyResult<()> {
        keep(&variant.fields);
        if variant.is_random {
            note_drawing();
        }
        let launch = |_: &costate::Runtime| variant.kernel.launch(inputs.iter().copied());
        // A recording only notes the launch, which takes less time than releasing the GIL.
        if is_recording(&self.host) && !is_tracing() {
            let _line = Attribution::to(self.line);
            return launch(&self.host.rt).raise();
        }
        self.host.run_at(py, self.line, launch)
    }
}

#[pymethods]
impl Kernel {
    #[pyo3(signature = (*arguments, **keywords))]
    fn __call__(
        this: &Bound<Self>,
        arguments: &Bound<PyTuple>,
        keywords: Option<&Bound<PyDict>>,
    ) -> PyResult<()> {
        let (py, kernel, mut inputs) = (this.py(), this.get(), Inputs::new());
        let bound;
        let arguments = if keywords.is_some() || arguments.len() != kernel.arity {
            bound = kernel
                .definition
                .bind(py)
                .call_method("bind", arguments, keywords)?
                .cast_into::<PyTuple>()?;
            &bound
        } else {
            arguments
        };
        let variants = kernel.variants.bind(py);
        for variant in variants {
            let variant = variant.cast_exact::<Variant>()?.get();
            if variant.fits(arguments, &mut inputs)? {
                return kernel.launch(py, variant, &inputs);
            }
        }
        let variant = kernel.definition.bind(py).call_method1("record", (this, arguments))?;
        variants.insert(0, &variant)?;
        variants.del_slice(MOST_VARIANTS, usize::MAX)?;
        // A guard may fail already, as that of a property does which differs each time.
        let variant = variant.cast_exact::<Variant>()?.get();
        variant.fits(arguments, &mut inputs)?;
        kernel.launch(py, variant, &inputs)
    }

    /// Records `body`, which takes a stand-in for each argument and gives the guards.
    fn _record(
        &self,
        arguments: Vec<Py<PyAny>>,
        annotations: Vec<Bound<PyAny>>,
        is_wide: bool,
        body: &Bound<PyAny>,
    ) -> PyResult<Variant> {
        let (py, body) = (body.py(), body.as_unbound());
        let float = if is_wide { ScalarType::F64 } else { ScalarType::F32 };
        let slots = arguments
            .iter()
            .zip(&annotations)
            .map(|(given, annotation)| Slot::new(given.bind(py), annotation, float));
        let slots = slots.collect::<PyResult<Vec<_>>>()?;
        let parameters = Vec::from_iter(slots.iter().flat_map(Slot::parameters));
        let trace = |py: Python, mut inputs: &[Input]| -> PyResult<Vec<Guard>> {
            let stand_in = |(slot, argument): (&Slot, &Py<PyAny>)| {
                let own = inputs.split_off(..slot.parameters().len()).unwrap_or_default();
                slot.stand_in(argument.bind(py), own)
            };
            let stand_ins =
                slots.iter().zip(&arguments).map(stand_in).collect::<PyResult<Vec<_>>>()?;
            body.bind(py).call1((stand_ins,))?.try_iter()?.map(|guard| Guard::of(&guard?)).collect()
        };
        let record = || {
            self.host.run_at(py, self.line, |rt| {
                let mut guards = Err(Error::Interrupted);
                let kernel = rt.dyn_kernel(&self.name, &parameters, |inputs| {
                    guards = Python::attach(|py| {
                        tracing(float, || trace(py, inputs)).map_err(|raised| to_error(py, raised))
                    });
                });
                Ok((guards?, kernel?))
            })
        };
        let ((recorded, fields), is_random) = drawing(|| keeping(record));
        recorded.map(|(guards, kernel)| Variant { kernel, slots, guards, fields, is_random })
    }

    /// As a method, it takes its object first.
    fn __get__<'py>(
        this: Bound<'py, Self>,
        object: Option<Bound<'py, PyAny>>,
        _class: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, kernel) = (this.py(), this.get());
        let Some(object) = object else { return Ok(this.into_any()) };
        let bind = |function: &Bound<'py, PyAny>| {
            py.import("types")?.call_method1("MethodType", (function, &object))
        };
        let Some(Ok(attributes)) = object.getattr_opt("__dict__")?.map(Bound::cast_into::<PyDict>)
        else {
            return bind(this.as_any());
        };
        // The object keeps its own records, so that they and their fields go when it does. A copy of it has this
        // entry too, and must not use it.
        let key = format!("_kernel_{}_{:p}", kernel.name, this.as_ptr());
        if let Some(entry) = attributes.get_item(&key)?
            && entry.get_item(0)?.is(&object)
        {
            return entry.get_item(1);
        }
        let method = bind(&kernel.definition.bind(py).getattr("function")?)?;
        let own = Self::new(kernel.host.clone(), &method)?.into_bound_py_any(py)?;
        attributes.set_item(key, (&object, &own, &this)).map(|()| own)
    }

    fn __repr__(&self) -> String {
        format!("<Kernel {} of {}>", self.name, self.line)
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.definition).and(visit.call(&self.variants))
    }
}
