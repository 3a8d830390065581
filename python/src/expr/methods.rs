//! The class `Expr`.

use costate::dynamic::ScalarType;
use pyo3::{
    prelude::*,
    pyclass::CompareOp,
    types::{PyFloat, PyIterator, PyList, PyTuple},
};

use super::{Expr, operators::Operator::*};
use crate::{
    dtype::DType,
    errors::{argument_error, exception},
};

impl Expr {
    /// For Python code that needs the value now.
    fn known<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let reason = "this value is known only on the device, and Python needs it now; a kernel and its \
                      helpers can branch on it and loop over it, but it cannot choose among Python's objects";
        self.number(py)?.ok_or_else(|| exception("KernelError", reason.into()))
    }

    fn entry(&self, py: Python, axis: usize) -> PyResult<Py<PyAny>> {
        self.__getitem__(axis.into_pyobject(py)?.as_any())
    }

    fn of_square(&self, operation: &str) -> PyResult<Self> {
        let matrix = self.float()?;
        let refusal =
            || Err(argument_error(format!("`{operation}` takes up to 4 rows; use `lu_solve`")));
        by_float!(matrix.settled_type(), T => by_size!([1, 2, 3, 4], self.side()?, N => {
            let matrix = matrix.matrix::<T, N>()?;
            Ok(match operation {
                "determinant" => matrix.determinant().into(),
                "cofactors" => matrix.cofactors().into(),
                _ => matrix.inverse().into(),
            })
        }, else refusal()))
    }
}

#[pymethods]
impl Expr {
    /// It makes NumPy leave `array + expr` to this class.
    #[classattr]
    #[pyo3(name = "__array_ufunc__")]
    fn array_ufunc() {}

    /// `()` for a scalar.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    /// Its type, with its shape.
    #[getter]
    fn dtype(&self) -> PyResult<DType> {
        self.element().map(|element| DType { element })
    }

    /// The first entry.
    #[getter]
    fn x(&self, py: Python) -> PyResult<Py<PyAny>> {
        self.entry(py, 0)
    }

    /// The second entry.
    #[getter]
    fn y(&self, py: Python) -> PyResult<Py<PyAny>> {
        self.entry(py, 1)
    }

    /// The third entry.
    #[getter]
    fn z(&self, py: Python) -> PyResult<Py<PyAny>> {
        self.entry(py, 2)
    }

    /// The transpose.
    #[getter(T)]
    fn transpose(&self) -> Self {
        self.transposed()
    }

    /// A copy in which the entries at `key` are `value`.
    fn replace(&self, key: &Bound<PyAny>, value: Self) -> PyResult<Self> {
        self.with_item(key, &value)
    }

    /// The same value. As none is ever changed in place, this only serves code that is written for NumPy.
    fn copy(&self) -> Self {
        self.clone()
    }

    /// Its entries in another type.
    fn astype(&self, dtype: &Bound<PyAny>) -> PyResult<Self> {
        let is_float = dtype.is(dtype.py().get_type::<PyFloat>());
        if is_float { self.float() } else { self.cast(DType::of(dtype)?.scalar()) }
    }

    /// The sum of the entries.
    fn sum(&self) -> PyResult<Self> {
        self.reduce(Add)
    }

    /// The product of the entries.
    fn prod(&self) -> PyResult<Self> {
        self.reduce(Mul)
    }

    /// The least entry.
    fn min(&self) -> PyResult<Self> {
        self.reduce(Min)
    }

    /// The greatest entry.
    fn max(&self) -> PyResult<Self> {
        self.reduce(Max)
    }

    /// Whether some entry holds.
    fn any(&self) -> PyResult<Self> {
        self.converted(ScalarType::Bool).reduce(Or)
    }

    /// Whether every entry holds.
    fn all(&self) -> PyResult<Self> {
        self.converted(ScalarType::Bool).reduce(And)
    }

    /// The sum of the products of corresponding entries.
    fn dot(&self, other: Self) -> PyResult<Self> {
        self.inner_product(&other)
    }

    /// The cross product: a vector in three dimensions, and a scalar in two.
    fn cross(&self, other: Self) -> PyResult<Self> {
        self.cross_product(&other)
    }

    /// The matrix of the products of each entry with each of `other`.
    fn outer(&self, other: Self) -> PyResult<Self> {
        let rows =
            self.rows()?.iter().map(|entry| Mul.of(entry, &other)).collect::<PyResult<Vec<_>>>();
        Self::stack(&rows?)
    }

    /// The length, at any scale. Its gradient at the zero vector is zero.
    fn norm(&self) -> PyResult<Self> {
        self.length()
    }

    /// The sum of the squares of the entries.
    fn norm_squared(&self) -> PyResult<Self> {
        self.inner_product(self)
    }

    /// The vector divided by its length.
    fn normalized(&self) -> PyResult<Self> {
        Div.of(self, &self.length()?)
    }

    /// The diagonal of a square matrix.
    fn diagonal(&self) -> PyResult<Self> {
        self.diagonal_entries()
    }

    /// The sum of the diagonal.
    fn trace(&self) -> PyResult<Self> {
        self.diagonal_entries()?.reduce(Add)
    }

    /// The determinant, for up to 4 rows.
    fn determinant(&self) -> PyResult<Self> {
        self.of_square("determinant")
    }

    /// The determinant times the transposed inverse, for up to 4 rows. It exists for any matrix.
    fn cofactors(&self) -> PyResult<Self> {
        self.of_square("cofactors")
    }

    /// The inverse, for up to 4 rows of any scales.
    fn inverse(&self) -> PyResult<Self> {
        self.of_square("inverse")
    }

    fn __add__(&self, other: Self) -> PyResult<Self> {
        Add.of(self, &other)
    }

    fn __radd__(&self, other: Self) -> PyResult<Self> {
        Add.of(&other, self)
    }

    fn __sub__(&self, other: Self) -> PyResult<Self> {
        Sub.of(self, &other)
    }

    fn __rsub__(&self, other: Self) -> PyResult<Self> {
        Sub.of(&other, self)
    }

    fn __mul__(&self, other: Self) -> PyResult<Self> {
        Mul.of(self, &other)
    }

    fn __rmul__(&self, other: Self) -> PyResult<Self> {
        Mul.of(&other, self)
    }

    fn __truediv__(&self, other: Self) -> PyResult<Self> {
        Div.of(self, &other)
    }

    fn __rtruediv__(&self, other: Self) -> PyResult<Self> {
        Div.of(&other, self)
    }

    fn __floordiv__(&self, other: Self) -> PyResult<Self> {
        FloorDiv.of(self, &other)
    }

    fn __rfloordiv__(&self, other: Self) -> PyResult<Self> {
        FloorDiv.of(&other, self)
    }

    fn __mod__(&self, other: Self) -> PyResult<Self> {
        Mod.of(self, &other)
    }

    fn __rmod__(&self, other: Self) -> PyResult<Self> {
        Mod.of(&other, self)
    }

    fn __and__(&self, other: Self) -> PyResult<Self> {
        And.of(self, &other)
    }

    fn __rand__(&self, other: Self) -> PyResult<Self> {
        And.of(&other, self)
    }

    fn __or__(&self, other: Self) -> PyResult<Self> {
        Or.of(self, &other)
    }

    fn __ror__(&self, other: Self) -> PyResult<Self> {
        Or.of(&other, self)
    }

    fn __xor__(&self, other: Self) -> PyResult<Self> {
        Xor.of(self, &other)
    }

    fn __rxor__(&self, other: Self) -> PyResult<Self> {
        Xor.of(&other, self)
    }

    fn __lshift__(&self, other: Self) -> PyResult<Self> {
        Shl.of(self, &other)
    }

    fn __rlshift__(&self, other: Self) -> PyResult<Self> {
        Shl.of(&other, self)
    }

    fn __rshift__(&self, other: Self) -> PyResult<Self> {
        Shr.of(self, &other)
    }

    fn __rrshift__(&self, other: Self) -> PyResult<Self> {
        Shr.of(&other, self)
    }

    fn __pow__(&self, other: Self, _modulus: Option<Py<PyAny>>) -> PyResult<Self> {
        Pow.of(self, &other)
    }

    fn __rpow__(&self, other: Self, _modulus: Option<Py<PyAny>>) -> PyResult<Self> {
        Pow.of(&other, self)
    }

    fn __matmul__(&self, other: Self) -> PyResult<Self> {
        self.matrix_product(&other)
    }

    fn __rmatmul__(&self, other: Self) -> PyResult<Self> {
        other.matrix_product(self)
    }

    fn __richcmp__(&self, other: &Bound<PyAny>, operator: CompareOp) -> PyResult<Self> {
        let other = &Self::of(other)?;
        match operator {
            CompareOp::Eq => Eq.of(self, other),
            CompareOp::Ne => Ne.of(self, other),
            CompareOp::Lt => Lt.of(self, other),
            CompareOp::Le => Le.of(self, other),
            CompareOp::Gt => Lt.of(other, self),
            CompareOp::Ge => Le.of(other, self),
        }
    }

    fn __pos__(&self) -> PyResult<Self> {
        self.numeric()
    }

    fn __neg__(&self) -> PyResult<Self> {
        Ok(self.numeric()?.map(|x| by_number!(x.ty(), T => (-x.cast::<T>()).into(), else x)))
    }

    fn __abs__(&self) -> PyResult<Self> {
        Ok(self.numeric()?.map(|x| by_number!(x.ty(), T => x.cast::<T>().abs().into(), else x)))
    }

    fn __invert__(&self) -> PyResult<Self> {
        if self.ty().is_float() {
            return Err(argument_error("`~` takes integers and booleans"));
        }
        Ok(self.map(
            |x| by_integer!(x.ty(), T => (!x.cast::<T>()).into(), else (!x.cast::<bool>()).into()),
        ))
    }

    fn __getitem__(&self, key: &Bound<PyAny>) -> PyResult<Py<PyAny>> {
        self.item(key)?.into_python(key.py())
    }

    fn __len__(&self) -> PyResult<usize> {
        self.rows().map(|rows| rows.len())
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        let rows = self.rows()?.into_iter().map(|row| row.into_python(py));
        PyList::new(py, rows.collect::<PyResult<Vec<_>>>()?)?.try_iter()
    }

    fn __bool__(&self, py: Python) -> PyResult<bool> {
        self.truth()?;
        self.known(py)?.is_truthy()
    }

    fn __float__(&self, py: Python) -> PyResult<f64> {
        self.known(py)?.extract()
    }

    fn __index__(&self, py: Python) -> PyResult<i64> {
        self.known(py)?.extract()
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        let entry = |&scalar| self.with_scalars(&[], [scalar]).number(py);
        let numbers = self.scalars.iter().map(entry).collect::<PyResult<Option<Vec<_>>>>()?;
        let shape = if self.shape.is_empty() { String::new() } else { format!("{:?}", self.shape) };
        Ok(match numbers {
            Some(numbers) => {
                let numbers = Vec::from_iter(numbers.iter().map(ToString::to_string));
                format!("{}{shape}({})", self.ty(), numbers.join(", "))
            }
            None => format!("<{}{shape} of a kernel>", self.ty()),
        })
    }
}
