//! The class `Solver`.

use std::{any::Any, sync::Arc};

use costate::{
    Real, Vector,
    solve::{self, Operator, Preconditioned, Report, Unknown},
};
use parking_lot::{Mutex, RwLock};
use pyo3::{
    prelude::*,
    types::{IntoPyDict, PyDict},
};

use super::{Assembly, SparseMatrix};
use crate::{
    errors::{argument_error, exception},
    field::{Field, Fields},
    host::{Host, Keeper, call_back, keep},
};

/// Solves equations for fields like `like`. A tape differentiates the equation, and not the iterations.
///
/// `method` is "conjugate_gradients", "bicgstab", "minres", "gmres" or "direct". An *operator* is a `SparseMatrix`, an
/// `Assembly`, or a kernel or any function that takes two fields, and computes the second from the first by launches.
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
        let recorded = operator.cast::<Assembly>().ok().map(|assembly| assembly.get().current(py));
        let recorded = recorded.transpose()?;
        let assembly = recorded.as_ref().map(|recorded| recorded.get().typed::<E>()).transpose()?;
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
        self.run(py, |solver: &solve::Solver<E>| {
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
            match (&inverse, matrix, assembly) {
                (Some(inverse), ..) => {
                    let own = matrix.map(|own| own as _).or(assembly.map(|own| own as _));
                    let operator: &dyn Operator<E> = own.unwrap_or(&function as &dyn Operator<E>);
                    solve_with!(&Preconditioned(operator, inverse))
                }
                (_, Some(matrix), _) => solve_with!(matrix),
                (_, _, Some(assembly)) => solve_with!(assembly),
                _ => solve_with!(&function),
            }
        })
    }

    fn run<E: Unknown>(
        &self,
        py: Python,
        solve: impl FnOnce(&solve::Solver<E>) -> costate::Result<()> + Send,
    ) -> PyResult<()> {
        let solver = self.solver.try_read_recursive().ok_or_else(in_use)?;
        let solver = solver.downcast_ref().expect("it was made for these elements");
        keep(&self.fixed_values.lock());
        self.host.run(py, |_| solve(solver))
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

    /// Lowers the sum of the energies from `x`, by Newton's method. It needs conjugate gradients.
    fn minimise(&self, py: Python, energy: &Assembly, x: &Field) -> PyResult<()> {
        let recorded = energy.current(py)?;
        by_unknown!(self.like.get().element(), E => {
            let (x, energy) = (x.typed::<E>()?, recorded.get().typed::<E>()?);
            self.run::<E>(py, |solver| solver.minimise(energy, x))
        })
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

    /// Makes the translations and the rotations of a solid the near-null space, from the positions of its nodes.
    fn set_rigid_modes(&self, py: Python, positions: Py<Field>) -> PyResult<()> {
        let (like, fields) = (self.like.get(), Fields(vec![positions]));
        let refusal = || Err(like.wrong_type("vectors of two or three floats"));
        by_float!(like.ty(), T => by_size!([2, 3], like.element().count(), N => {
            self.change::<Vector<T, N>>(py, &fields, |solver, fields| solver.set_rigid_modes(fields[0]))
        }, else refusal()))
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
