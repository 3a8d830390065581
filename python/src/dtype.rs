//! Element types as Python sees them, and the choice of a Rust type by one.

use costate::{
    Format,
    dynamic::{ElementType, ScalarType},
};
use pyo3::{prelude::*, types::PyTuple};

use crate::{
    arrays::numpy,
    errors::{Raise, argument_error},
    expr::Expr,
};

/// Evaluates `$body` with `$T` as the Rust type of `$ty`, which is among those listed.
macro_rules! by_listed_type {
    ([$($variant:ident $rust:ty),*], $ty:expr, $T:ident => $body:expr $(, else $otherwise:expr)?) => {
        match $ty {
            $(costate::dynamic::ScalarType::$variant => {
                type $T = $rust;
                $body
            })*
            $(_ => $otherwise,)?
        }
    };
}

macro_rules! by_type {
    ($($rest:tt)*) => { by_listed_type!([F32 f32, F64 f64, I32 i32, U32 u32, I64 i64, Bool bool], $($rest)*) };
}

macro_rules! by_number {
    ($($rest:tt)*) => { by_listed_type!([F32 f32, F64 f64, I32 i32, U32 u32, I64 i64], $($rest)*) };
}

macro_rules! by_integer {
    ($($rest:tt)*) => { by_listed_type!([I32 i32, U32 u32, I64 i64], $($rest)*) };
}

/// Any type but `f64` counts as `f32`.
macro_rules! by_float {
    ($ty:expr, $T:ident => $body:expr) => {
        by_listed_type!([F64 f64], $ty, $T => $body, else {
            type $T = f32;
            $body
        })
    };
}

/// Evaluates `$body` with the constant `$N` as `$size`, if that is among those listed.
macro_rules! by_size {
    ([$($value:literal),*], $size:expr, $N:ident => $body:expr, else $otherwise:expr) => {
        match $size {
            $($value => {
                const $N: usize = $value;
                $body
            })*
            _ => $otherwise,
        }
    };
}

const NUMPY_NAMES: [(ScalarType, &str); 6] = [
    (ScalarType::F32, "float32"),
    (ScalarType::F64, "float64"),
    (ScalarType::I32, "int32"),
    (ScalarType::U32, "uint32"),
    (ScalarType::I64, "int64"),
    (ScalarType::Bool, "bool"),
];

pub fn numpy_name(ty: ScalarType) -> &'static str {
    NUMPY_NAMES.iter().find(|(known, _)| *known == ty).map_or("", |(_, name)| name)
}

/// The type of an element: a scalar such as `f32`, a vector `f32[3]` or a matrix `f32[3, 3]`.
///
/// Calling it converts: `f64(x)`, `i32(v)`, `vec2(0.0, -9.8)`, `vec3(0.0)`.
#[pyclass(frozen, eq, hash, module = "costate")]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DType {
    pub element: ElementType,
}

impl DType {
    /// It also takes what NumPy takes for a `dtype`. Python's `float` and `int` have 32 bits.
    pub fn of(given: &Bound<PyAny>) -> PyResult<ElementType> {
        let py = given.py();
        if let Ok(dtype) = given.cast::<Self>() {
            return Ok(dtype.get().element);
        } else if given.is(py.get_type::<pyo3::types::PyFloat>()) {
            return Ok(ScalarType::F32.into());
        } else if given.is(py.get_type::<pyo3::types::PyInt>()) {
            return Ok(ScalarType::I32.into());
        }
        let name =
            numpy(py)?.call_method1("dtype", (given,)).and_then(|dtype| dtype.getattr("name"));
        let name = name.map_or_else(|_| given.to_string(), |name| name.to_string());
        let found = NUMPY_NAMES.iter().find(|(_, known)| *known == name);
        found.map(|&(ty, _)| ty.into()).ok_or_else(|| {
            argument_error(format!("the dtype {name} is none of f32, f64, i32, u32, i64 and bool"))
        })
    }

    /// `None` stands for `f32`.
    pub fn or_default(given: Option<&Bound<PyAny>>) -> PyResult<ElementType> {
        given.map_or(Ok(ScalarType::F32.into()), Self::of)
    }

    /// As `or_default`, where only `f32` and `f64` will do.
    pub fn float_or_default(given: Option<&Bound<PyAny>>) -> PyResult<ScalarType> {
        match Self::or_default(given)? {
            element if element.scalar().is_float() && element.shape().is_empty() => {
                Ok(element.scalar())
            }
            element => Err(argument_error(format!("the dtype is f32 or f64, and not {element}"))),
        }
    }
}

#[pymethods]
impl DType {
    #[new]
    fn new(dtype: &Bound<PyAny>) -> PyResult<Self> {
        Self::of(dtype).map(|element| Self { element })
    }

    /// The type of its scalars.
    #[getter]
    fn scalar(&self) -> Self {
        Self { element: self.element.scalar().into() }
    }

    /// The axes that it adds to the array of a field.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.element.shape())
    }

    /// NumPy's name for its scalars.
    #[getter]
    fn numpy(&self) -> &'static str {
        numpy_name(self.element.scalar())
    }

    fn __getitem__(&self, shape: Lengths) -> PyResult<Self> {
        let shape = [&shape.0[..], self.element.shape()].concat();
        Ok(Self { element: ElementType::new(self.element.scalar(), &shape).raise()? })
    }

    #[pyo3(signature = (*entries))]
    fn __call__(&self, entries: &Bound<PyTuple>) -> PyResult<Expr> {
        let value = match entries.len() {
            0 => Expr::integer(0),
            1 => Expr::of(&entries.get_item(0)?)?,
            _ => Expr::of(entries)?,
        };
        let value = value.cast(self.element.scalar())?;
        match self.element.shape() {
            [] => Ok(value),
            shape if value.scalars.len() == self.element.count() => Ok(value.reshaped(shape)),
            shape => value.broadcast(shape),
        }
    }

    fn __repr__(&self) -> String {
        self.element.to_string()
    }
}

/// A shape: one length, or a sequence of them.
pub struct Lengths(pub Vec<usize>);

impl FromPyObject<'_, '_> for Lengths {
    type Error = PyErr;

    fn extract(given: Borrowed<PyAny>) -> PyResult<Self> {
        let lengths = given.extract().map(|len| vec![len]).or_else(|_: PyErr| given.extract());
        lengths.map(Self).map_err(|_| {
            argument_error(format!("{} is no shape: its lengths are integers from 0 on", *given))
        })
    }
}

/// Reads the name of a compact format, such as `f16`, `u8`, `int5` or `("fixed", 16, 2.0)`.
pub fn format_of(given: &Bound<PyAny>) -> PyResult<Format> {
    let name = given.extract::<String>().unwrap_or_default().to_lowercase();
    let bits = |prefixes: [&str; 2]| {
        prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)?.parse().ok())
    };
    let found = match (&*name, given.extract::<(String, u32, f32)>()) {
        ("f16", _) => Some(Format::F16),
        ("bf16", _) => Some(Format::BF16),
        (_, Ok((kind, bits, range))) if kind == "fixed" => Some(Format::fixed(bits, range)),
        (_, Ok((kind, bits, range))) if kind == "ufixed" => Some(Format::ufixed(bits, range)),
        _ => bits(["int", "i"]).map(Format::int).or(bits(["uint", "u"]).map(Format::uint)),
    };
    found.ok_or_else(|| {
        argument_error(format!(
            "{given} is no format; they are 'f16', 'bf16', 'i8', 'u5' and the like, \
             ('fixed', bits, range) and ('ufixed', bits, range)"
        ))
    })
}
