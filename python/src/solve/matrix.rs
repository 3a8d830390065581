//! The class `SparseMatrix`.

use std::sync::Arc;

use costate::{
    Vector,
    dynamic::{DynField, ElementType},
    solve::{self, Operator, Unknown},
};
use pyo3::prelude::*;

use crate::{
    arrays::rounded,
    constructs::{note_type, require_tracing},
    dtype::DType,
    errors::{argument_error, exception},
    expr::Expr,
    field::Field,
    host::{Keeper, keep},
    runtime::Runtime,
};

/// A matrix in compressed rows, which acts on fields of `dtype` with one axis.
///
/// `entries` is its pattern: pairs of a row and a column, in any order. The diagonal is always included. An entry is
/// a scalar, or a square block if `dtype` is a vector.
#[pyclass(frozen, module = "costate.solve")]
pub struct SparseMatrix {
    matrix: Keeper,
    element: ElementType,
    rows: usize,
    values: Py<Field>,
}

impl SparseMatrix {
    pub(super) fn typed<E: Unknown>(&self) -> PyResult<&solve::SparseMatrix<E>> {
        keep(&self.matrix);
        let refusal = || {
            exception(
                "DTypeError",
                format!(
                    "the matrix acts on {}, and not on {}",
                    self.element,
                    ElementType::of::<E>()
                ),
            )
        };
        self.matrix.downcast_ref().ok_or_else(refusal)
    }
}

#[pymethods]
impl SparseMatrix {
    #[new]
    #[pyo3(signature = (runtime, name, rows, entries, dtype = None))]
    fn new(
        runtime: &Runtime,
        name: &str,
        rows: usize,
        entries: &Bound<PyAny>,
        dtype: Option<&Bound<PyAny>>,
    ) -> PyResult<Self> {
        let (py, host, element) = (entries.py(), &runtime.0, DType::or_default(dtype)?);
        let mut pairs = Vec::new();
        if entries.len()? > 0 {
            let entries = rounded::<i64>(entries)?;
            let entries = entries.as_array();
            if !matches!(entries.shape(), [_, 2]) || entries.iter().any(|&index| index < 0) {
                return Err(argument_error(
                    "the entries are pairs of a row and a column, from 0 on",
                ));
            }
            pairs.extend(
                entries.rows().into_iter().map(|pair| [pair[0] as usize, pair[1] as usize]),
            );
        }
        let (values, matrix): (DynField, Keeper) = by_unknown!(element, E => {
            let matrix = host.run(py, |rt| solve::SparseMatrix::<E>::new(rt, name, rows, pairs))?;
            (matrix.values().into(), Arc::new(matrix))
        });
        Ok(Self {
            values: Py::new(py, Field::new(py, host, name, values, matrix.clone())?)?,
            matrix,
            element,
            rows,
        })
    }

    /// The field of its entries, by row and then by column.
    #[getter]
    fn values(&self) -> &Py<Field> {
        &self.values
    }

    /// In a kernel: adds to an entry. Any number of iterations may add to the same one.
    fn add(&self, row: Expr, column: Expr, amount: Expr) -> PyResult<()> {
        require_tracing()?;
        let (row, column) = (row.scalar::<i32>()?, column.scalar::<i32>()?);
        note_type(self.element.scalar());
        by_float!(self.element.scalar(), T => by_size!([2, 3, 4], self.element.count(), N => {
            self.typed::<Vector<T, N>>()?.add(row, column, amount.matrix::<T, N>()?)
        }, else self.typed::<T>()?.add(row, column, amount.scalar::<T>()?)));
        Ok(())
    }

    /// The index of an entry in `values`, or `None` if the pattern lacks it.
    fn position(&self, row: usize, column: usize) -> PyResult<Option<usize>> {
        by_unknown!(self.element, E => Ok(self.typed::<E>()?.position(row, column)))
    }

    /// Sets all entries to zero.
    fn clear(&self, py: Python) -> PyResult<()> {
        by_unknown!(self.element, E => {
            let matrix = self.typed::<E>()?;
            self.values.get().host.run(py, |_| matrix.clear())
        })
    }

    /// Sets `product` to the matrix times `vector`.
    fn __call__(&self, py: Python, vector: &Field, product: &Field) -> PyResult<()> {
        by_unknown!(self.element, E => {
            let (matrix, from, to) = (self.typed::<E>()?, vector.typed()?, product.typed()?);
            self.values.get().host.run(py, |_| matrix.apply(from, to))
        })
    }

    fn __repr__(&self) -> String {
        format!("<SparseMatrix {}: {} rows of {}>", self.values.get().name, self.rows, self.element)
    }
}
