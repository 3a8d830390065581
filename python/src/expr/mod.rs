//! The values of a kernel: scalars, vectors and matrices, of any type and size.
//!
//! Types combine as NumPy's do. A Python number is a *literal*: it is held with 64 bits, and takes the type of
//! whatever it meets. Where it meets none, it becomes an `i32` or the kernel's own float.

pub mod functions;
mod linear_algebra;
mod methods;
pub mod operators;

use costate::{
    Matrix, Scalar, Vector,
    dynamic::{DynExpr, ElementType, ScalarType},
};
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBool, PyFloat, PyInt, PyList, PyTuple},
};

use crate::{
    arrays::numpy,
    constructs::{kernels_float, note_type},
    errors::{Raise, argument_error},
};

/// A longer array belongs in a field, since an index that is known only on the device touches every entry.
const MOST_SCALARS: usize = 1024;

/// A scalar, a vector or a matrix that a kernel computes.
///
/// Operators act on each entry, and `@` multiplies matrices. It is a value: `v[0] = 1.0` changes only the
/// variable `v`.
#[pyclass(frozen, module = "costate")]
#[derive(Clone)]
pub struct Expr {
    pub shape: Vec<usize>,
    /// In row-major order. There is at least one, and all have one type.
    pub scalars: Vec<DynExpr>,
    pub is_literal: bool,
}

impl Expr {
    pub fn new(shape: &[usize], scalars: Vec<DynExpr>) -> Self {
        note_type(scalars[0].ty());
        Self { shape: shape.into(), scalars, is_literal: false }
    }

    fn literal(value: impl Scalar) -> Self {
        Self { shape: Vec::new(), scalars: vec![DynExpr::of(value)], is_literal: true }
    }

    pub fn integer(value: i64) -> Self {
        Self::literal(value)
    }

    /// From an `Expr`, a number, or a sequence or an array of those.
    pub fn of(given: &Bound<PyAny>) -> PyResult<Self> {
        Self::nested(given, 2)
    }

    fn nested(given: &Bound<PyAny>, axes: usize) -> PyResult<Self> {
        if let Ok(expr) = given.cast::<Self>() {
            return Ok(expr.get().clone());
        } else if given.is_instance_of::<PyFloat>() {
            return Ok(Self::literal(given.extract::<f64>()?));
        } else if given.is_instance_of::<PyBool>() {
            return Ok(Self::literal(given.extract::<bool>()?));
        } else if given.is_instance_of::<PyInt>() {
            let too_large = |_| argument_error(format!("{given} does not fit in 64 bits"));
            return Ok(Self::literal(given.extract::<i64>().map_err(too_large)?));
        } else if axes > 0
            && (given.is_instance_of::<PyTuple>() || given.is_instance_of::<PyList>())
        {
            let entries = given.try_iter()?.map(|entry| Self::nested(&entry?, axes - 1));
            return Self::stack(&entries.collect::<PyResult<Vec<_>>>()?);
        }
        let numpy = numpy(given.py())?;
        if given.is_instance(&numpy.getattr("generic")?)?
            || given.is_instance(&numpy.getattr("ndarray")?)?
        {
            check_count(given.getattr("size")?.extract()?)?;
            if "biuf".contains(&given.getattr("dtype")?.getattr("kind")?.to_string()) {
                let plain = given.call_method0("tolist")?;
                if !plain.is_instance(&numpy.getattr("generic")?)? {
                    return Self::nested(&plain, axes);
                }
            }
        }
        let class = given.get_type().name()?;
        Err(argument_error(format!("a `{class}` is no number, vector or matrix")))
    }

    /// With a new first axis.
    pub fn stack(entries: &[Self]) -> PyResult<Self> {
        let Some(first) = entries.first() else {
            return Err(argument_error("a vector has at least one entry"));
        };
        if first.shape.len() > 1 || entries.iter().any(|entry| entry.shape != first.shape) {
            return Err(argument_error(
                "a vector is made of scalars, and a matrix of rows of one length",
            ));
        }
        check_count(entries.len() * first.scalars.len())?;
        let entries = Self::promote(entries)?;
        Ok(Self {
            shape: [&[entries.len()], &first.shape[..]].concat(),
            is_literal: entries[0].is_literal,
            scalars: entries.into_iter().flat_map(|entry| entry.scalars).collect(),
        })
    }

    pub fn ty(&self) -> ScalarType {
        self.scalars[0].ty()
    }

    /// Its type where it meets no other.
    pub fn settled_type(&self) -> ScalarType {
        match self.ty() {
            ScalarType::F64 if self.is_literal => kernels_float(),
            ScalarType::I64 if self.is_literal => {
                let fits = |k: &DynExpr| {
                    k.cast::<i64>().constant().is_some_and(|k| i32::try_from(k).is_ok())
                };
                if self.scalars.iter().all(fits) { ScalarType::I32 } else { ScalarType::I64 }
            }
            ty => ty,
        }
    }

    pub fn settled(&self) -> PyResult<Self> {
        self.cast(self.settled_type())
    }

    pub fn element(&self) -> PyResult<ElementType> {
        ElementType::new(self.settled_type(), &self.shape).raise()
    }

    /// The type in which the values combine, unless all are literals.
    pub fn common_type<'a>(values: impl IntoIterator<Item = &'a Self> + Clone) -> ScalarType {
        let typed = values.clone().into_iter().filter(|value| !value.is_literal);
        let typed = typed.map(Self::ty).fold(ScalarType::Bool, wider);
        let literals = values.into_iter().filter(|value| value.is_literal);
        let adapts =
            |ty: ScalarType| typed.is_float() || typed != ScalarType::Bool && !ty.is_float();
        literals.map(Self::settled_type).filter(|&ty| !adapts(ty)).fold(typed, wider)
    }

    /// The values in one type. If all are literals, so are the results.
    pub fn promote(values: &[Self]) -> PyResult<Vec<Self>> {
        if values.iter().all(|value| value.is_literal) {
            let ty = values.iter().map(Self::ty).fold(ScalarType::Bool, wider);
            return Ok(values.iter().map(|value| value.converted(ty)).collect());
        }
        let ty = Self::common_type(values);
        values.iter().map(|value| value.cast(ty)).collect()
    }

    /// A literal stays one.
    fn converted(&self, ty: ScalarType) -> Self {
        self.map(|scalar| by_type!(ty, T => scalar.cast::<T>().into()))
    }

    pub fn cast(&self, ty: ScalarType) -> PyResult<Self> {
        let cast = self.converted(ty).scalars;
        if self.is_literal
            && self.ty() == ScalarType::I64
            && matches!(ty, ScalarType::I32 | ScalarType::U32)
        {
            let number = |scalar: &DynExpr| scalar.cast::<i64>().constant();
            let mut pairs = self.scalars.iter().map(number).zip(cast.iter().map(number));
            if let Some((Some(lost), _)) = pairs.find(|(before, after)| before != after) {
                return Err(argument_error(format!("{lost} does not fit in an {ty}")));
            }
        }
        Ok(Self::new(&self.shape, cast))
    }

    /// As a float, if it is not one yet.
    pub fn float(&self) -> PyResult<Self> {
        match self.ty() {
            ty if ty.is_float() => Ok(self.clone()),
            _ if self.is_literal => Ok(self.converted(ScalarType::F64)),
            _ => self.cast(kernels_float()),
        }
    }

    /// As an element of this type. No fraction is dropped without a word.
    pub fn conform(&self, element: ElementType) -> PyResult<Self> {
        let (from, to) = (self.ty(), element.scalar());
        if from.is_float() && !to.is_float() || to == ScalarType::Bool && from != to {
            let (from, call) =
                (self.settled_type(), if to == ScalarType::Bool { "bool" } else { "int" });
            return Err(argument_error(format!(
                "{from} is given for {to}; convert it with `{call}`"
            )));
        }
        self.cast(to)?.broadcast(element.shape())
    }

    /// A scalar fills any shape.
    pub fn broadcast(self, shape: &[usize]) -> PyResult<Self> {
        if self.shape == shape {
            return Ok(self);
        } else if !self.shape.is_empty() {
            let found = &self.shape;
            return Err(argument_error(format!(
                "a value of the shape {found:?} does not fit {shape:?}"
            )));
        }
        Ok(Self {
            shape: shape.into(),
            scalars: self.scalars.repeat(shape.iter().product()),
            ..self
        })
    }

    pub fn reshaped(self, shape: &[usize]) -> Self {
        Self { shape: shape.into(), ..self }
    }

    pub fn map(&self, function: impl FnMut(DynExpr) -> DynExpr) -> Self {
        self.with_scalars(&self.shape, self.scalars.iter().copied().map(function))
    }

    /// Other scalars, which are literals if these are.
    fn with_scalars(&self, shape: &[usize], scalars: impl IntoIterator<Item = DynExpr>) -> Self {
        Self {
            shape: shape.into(),
            scalars: scalars.into_iter().collect(),
            is_literal: self.is_literal,
        }
    }

    /// Its scalars as `T`.
    pub fn entries<T: Scalar>(&self, shape: &[usize]) -> PyResult<Vec<costate::Expr<T>>> {
        let conformed = self
            .conform(ScalarType::of::<T>().into())
            .or_else(|_| self.conform(ElementType::new(ScalarType::of::<T>(), shape).raise()?))?;
        Ok(conformed.broadcast(shape)?.scalars.iter().map(|scalar| scalar.cast()).collect())
    }

    pub fn scalar<T: Scalar>(&self) -> PyResult<costate::Expr<T>> {
        Ok(self.entries(&[])?[0])
    }

    pub fn vector<T: Scalar, const N: usize>(&self) -> PyResult<Vector<T, N>> {
        self.entries(&[N]).map(|entries| Vector::from_fn(|k| entries[k]))
    }

    pub fn matrix<T: Scalar, const N: usize>(&self) -> PyResult<Matrix<T, N, N>> {
        self.entries(&[N, N])
            .map(|entries| Matrix::from_fn(|row, column| entries[row * N + column]))
    }

    /// Whether a scalar is other than zero.
    pub fn truth(&self) -> PyResult<costate::Expr<bool>> {
        match self.shape[..] {
            [] => Ok(self.scalars[0].cast()),
            _ => Err(argument_error("a vector is neither true nor false; use `any` or `all`")),
        }
    }

    /// The Python number that a constant scalar equals.
    pub fn number<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let [scalar] = self.scalars[..] else { return Ok(None) };
        let number = by_type!(self.ty(), T => scalar.cast::<T>().constant().map(|n| n.into_bound_py_any(py)));
        number.filter(|_| self.shape.is_empty()).transpose()
    }

    /// A literal scalar goes back to being a Python number.
    pub fn into_python(self, py: Python) -> PyResult<Py<PyAny>> {
        match self.number(py)?.filter(|_| self.is_literal) {
            Some(number) => Ok(number.unbind()),
            None => self.into_py_any(py),
        }
    }
}

impl FromPyObject<'_, '_> for Expr {
    type Error = PyErr;

    fn extract(given: Borrowed<PyAny>) -> PyResult<Self> {
        Self::of(&given)
    }
}

impl<T: Scalar> From<costate::Expr<T>> for Expr {
    fn from(scalar: costate::Expr<T>) -> Self {
        Self::new(&[], vec![scalar.into()])
    }
}

impl<T: Scalar, const N: usize> From<Vector<T, N>> for Expr {
    fn from(vector: Vector<T, N>) -> Self {
        Self::new(&[N], vector.entries().map(DynExpr::from).into())
    }
}

impl<T: Scalar, const R: usize, const C: usize> From<Matrix<T, R, C>> for Expr {
    fn from(matrix: Matrix<T, R, C>) -> Self {
        Self::new(&[R, C], (0..R * C).map(|k| matrix[(k / C, k % C)].into()).collect())
    }
}

fn check_count(scalars: usize) -> PyResult<()> {
    if scalars <= MOST_SCALARS {
        return Ok(());
    }
    Err(argument_error(format!("a value has at most {MOST_SCALARS} scalars; put more in a field")))
}

fn wider(a: ScalarType, b: ScalarType) -> ScalarType {
    use ScalarType::*;
    match (a, b) {
        (I32, U32) | (U32, I32) => I64,
        _ => [F64, F32, I64, U32, I32].into_iter().find(|&ty| ty == a || ty == b).unwrap_or(Bool),
    }
}
