//! The classes `Solver` and `SparseMatrix`, for unknowns of one to four scalars.

use std::{any::Any, sync::Arc};

use costate::{
    Real, Vector,
    dynamic::{DynField, ElementType},
    solve::{self, Operator, Preconditioned, Report, Unknown},
};
use parking_lot::{Mutex, RwLock};
use pyo3::{
    prelude::*,
    types::{IntoPyDict, PyDict},
};

use crate::{
    arrays::rounded,
    constructs::{note_type, require_tracing},
    dtype::DType,
    errors::{argument_error, exception},
    expr::Expr,
    field::{Field, Fields},
    host::{Host, Keeper, call_back, keep},
    runtime::Runtime,
};

/// Evaluates `$body` with `$E` as the type of an unknown.
macro_rules! by_unknown {
    ($element:expr, $E:ident => $body:expr) => {{
        let element: ElementType = $element;
        let refusal = || exception("DTypeError", format!("an unknown is a float or a vector of up to four, and not {element}"));
        if !element.scalar().is_float() {
            return Err(refusal());
        }
        by_float!(element.scalar(), T => match *element.shape() {
            [] => {
                type $E = T;
                $body
            }
            [width] => by_size!([2, 3, 4], width, N => {
                type $E = Vector<T, N>;
                $body
            }, else return Err(refusal())),
            _ => return Err(refusal()),
        })
    }};
}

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
    fn typed<E: Unknown>(&self) -> PyResult<&solve::SparseMatrix<E>> {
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

/// Solves equations for fields like `like`. A tape differentiates the equation, and not the iterations.
///
/// `method` is "conjugate_gradients", "bicgstab", "minres", "gmres" or "direct". An *operator* is a `SparseMatrix`, or a
/// kernel or any function that takes two fields, and computes the second from the first by launches.
#[pyclass(frozen, module = "costate.solve")]
pub struct Solver {
    host: Arc<Host>,
    like: Py<Field>,
    /// A `solve::Solver` for the elements of `like`.
    solver: RwLock<Box<dyn Any + Send + Sync>>,
    fixed_values: Mutex<Keeper>,
}

fn in_use() -> PyErr {
    exception("RuntimeInUseError", "the solver is changed while it is solving".into())
}

impl Solver {
    fn solve_as<T: Real, E: Unknown<Scalar = T>>(
        &self,
        operator: &Bound<PyAny>,
        b: Option<&Field>,
        x: &Field,
        preconditioner: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        let (py, like) = (operator.py(), self.like.get());
        let (b, x) = (b.map(Field::typed::<E>).transpose()?, x.typed::<E>()?);
        let matrix = operator
            .cast::<SparseMatrix>()
            .ok()
            .map(|matrix| matrix.get().typed::<E>())
            .transpose()?;
        let solver = self.solver.try_read_recursive().ok_or_else(in_use)?;
        let solver: &solve::Solver<E> =
            solver.downcast_ref().expect("it was made for these elements");
        keep(&self.fixed_values.lock());
        let operator = operator.as_unbound();
        let launcher = |function: &Py<PyAny>, from: costate::Field<E>, to: costate::Field<E>| {
            let field = |name: &str, handle: costate::Field<E>| {
                like.counterpart(name.into(), handle.into(), Arc::new(()))
            };
            call_back(
                function,
                (field("the operator's input", from), field("the operator's output", to)),
            )
        };
        self.host.run(py, |_| {
            let function = |from, to| launcher(operator, from, to);
            let inverse =
                preconditioner.as_ref().map(|inverse| move |from, to| launcher(inverse, from, to));
            macro_rules! solve_with {
                ($operator:expr) => {
                    b.map_or_else(
                        || solver.find_root($operator, x),
                        |b| solver.solve($operator, b, x),
                    )
                };
            }
            match (matrix, &inverse) {
                (_, Some(inverse)) => {
                    solve_with!(&Preconditioned(matrix.map_or(&function, |matrix| matrix), inverse))
                }
                (Some(matrix), None) => solve_with!(matrix),
                (None, None) => solve_with!(&function),
            }
        })
    }

    fn change<E: Unknown>(
        &self,
        py: Python,
        fields: &Fields,
        change: impl FnOnce(&mut solve::Solver<E>, &[costate::Field<E>]) -> costate::Result<()> + Send,
    ) -> PyResult<()> {
        let fields =
            fields.0.iter().map(|field| field.get().typed::<E>()).collect::<PyResult<Vec<_>>>()?;
        let mut solver = self.solver.try_write().ok_or_else(in_use)?;
        let solver = solver.downcast_mut().expect("it was made for these elements");
        self.host.run(py, |_| change(solver, &fields))
    }

    fn last_report(&self) -> PyResult<Report> {
        let solver = self.solver.try_read_recursive().ok_or_else(in_use)?;
        by_unknown!(self.like.get().element(), E => solver.downcast_ref::<solve::Solver<E>>().map(solve::Solver::report).ok_or_else(in_use))
    }
}

#[pymethods]
impl Solver {
    #[new]
    #[pyo3(signature = (like, method = "conjugate_gradients", *, tolerance = None, max_iterations = None))]
    fn new(
        py: Python,
        like: Py<Field>,
        method: &str,
        tolerance: Option<f64>,
        max_iterations: Option<usize>,
    ) -> PyResult<Self> {
        let host = like.get().host.clone();
        let solver: Box<dyn Any + Send + Sync> = by_unknown!(like.get().element(), E => {
            let make = match method {
                "conjugate_gradients" | "cg" => solve::Solver::<E>::conjugate_gradients,
                "bicgstab" => solve::Solver::<E>::bicgstab,
                "minres" => solve::Solver::<E>::minres,
                "gmres" => solve::Solver::<E>::gmres,
                #[cfg(feature = "direct")]
                "direct" => solve::Solver::<E>::direct,
                _ => return Err(argument_error(format!("this build has no solver {method:?}; see `help(Solver)`"))),
            };
            let like = like.get().typed::<E>()?;
            let mut solver = host.run(py, |rt| make(rt, like))?;
            solver.tolerance = tolerance.unwrap_or(solver.tolerance);
            solver.max_iterations = max_iterations.unwrap_or(solver.max_iterations);
            Box::new(solver)
        });
        Ok(Self { host, like, solver: solver.into(), fixed_values: Mutex::new(Arc::new(())) })
    }

    /// Solves `operator(x) = b`. `x` holds the first guess, and may be `b`.
    #[pyo3(signature = (operator, b, x, *, preconditioner = None))]
    fn solve(
        &self,
        operator: &Bound<PyAny>,
        b: &Field,
        x: &Field,
        preconditioner: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        by_unknown!(self.like.get().element(), E => self.solve_as::<_, E>(operator, Some(b), x, preconditioner))
    }

    /// Solves `residual(x) = 0` by Newton's method, from `x`.
    #[pyo3(signature = (residual, x, *, preconditioner = None))]
    fn find_root(
        &self,
        residual: &Bound<PyAny>,
        x: &Field,
        preconditioner: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        by_unknown!(self.like.get().element(), E => self.solve_as::<_, E>(residual, None, x, preconditioner))
    }

    /// Declares fields that the operator and its transpose map to zero. They are copied.
    #[pyo3(signature = (*vectors))]
    fn set_null_space(&self, py: Python, vectors: Fields) -> PyResult<()> {
        by_unknown!(self.like.get().element(), E => self.change::<E>(py, &vectors, solve::Solver::set_null_space))
    }

    /// Declares up to eight fields that a matrix takes nearly to zero, for multigrid. They are copied.
    #[pyo3(signature = (*vectors))]
    fn set_near_null_space(&self, py: Python, vectors: Fields) -> PyResult<()> {
        by_unknown!(self.like.get().element(), E => self.change::<E>(py, &vectors, solve::Solver::set_near_null_space))
    }

    /// Fixes the scalars of the unknown where `is_fixed` is not zero, as a boundary condition does.
    ///
    /// `is_fixed` is copied now. `values` is read at each solve, and may be the unknown itself.
    fn set_fixed(&self, py: Python, is_fixed: Py<Field>, values: Py<Field>) -> PyResult<()> {
        let (keeper, fields) = (values.get().keeper(), Fields(vec![is_fixed, values]));
        by_unknown!(self.like.get().element(), E => {
            self.change::<E>(py, &fields, |solver, fields| solver.set_fixed(fields[0], fields[1]))?
        });
        *self.fixed_values.lock() = keeper;
        Ok(())
    }

    /// The iterations, the relative residual and the estimated error of the last solve that has run.
    fn report<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let report = self.last_report()?;
        let all = [("residual", report.residual), ("error", report.error)].into_py_dict(py)?;
        all.set_item("iterations", report.iterations).map(|()| all)
    }

    fn __repr__(&self) -> String {
        format!("<Solver for fields like {}>", self.like.get().name)
    }
}
