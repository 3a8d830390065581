//! The class `Term`, and the calls of its Python function while the library records an assembly.

use std::array::from_fn;

use costate::{
    Real, Source, Vector,
    dynamic::{DynExpr, ElementType},
    ndarray::{Array2, Ix2},
    solve,
};
use costate_meshes::Nodal;
use pyo3::{PyTraverseError, PyVisit, prelude::*};

use crate::{
    arrays::rounded,
    constructs::tracing,
    errors::{FirstFailure, argument_error, exception},
    expr::Expr,
    host::Attribution,
    meshes::{QuadraturePoint, Region, Sample},
};

const MOST_NODES: usize = 8;

/// What a term is a sum over.
pub enum Domain {
    Nodes,
    /// A row of nodes for each.
    Cells(Array2<usize>),
    Region(Py<Region>),
}

/// One part of an `Assembly`, such as the strain energy of all cells. A `Region` of finite elements makes terms too.
///
/// Its function is recorded as a helper of a kernel is. It may branch, loop and read fields, but not write.
/// Derivatives of a solve reach every field that it reads.
#[pyclass(frozen, module = "costate.solve")]
pub struct Term {
    pub domain: Domain,
    pub is_energy: bool,
    #[pyo3(get, name = "_function")]
    pub function: Py<PyAny>,
}

impl Term {
    fn of_cells(cells: &Bound<PyAny>, is_energy: bool, function: Py<PyAny>) -> PyResult<Self> {
        let given = rounded::<i64>(cells)?;
        let cells = given.as_array().into_dimensionality::<Ix2>().ok();
        let Some(cells) = cells.filter(|cells| (1..=MOST_NODES).contains(&cells.ncols())) else {
            let message = format!("each cell is a row of 1 to {MOST_NODES} nodes");
            return Err(exception("ShapeError", message));
        };
        if let Some(node) = cells.iter().find(|&&node| node < 0) {
            return Err(argument_error(format!("a cell has the node {node}")));
        }
        Ok(Self { domain: Domain::Cells(cells.mapv(|node| node as usize)), is_energy, function })
    }

    /// The library's term, for unknowns whose values are `V`.
    pub fn typed<'a, T: Real, V: NodeValue<Scalar = T>>(
        &self,
        callback: Callback<'a>,
    ) -> PyResult<solve::Term<'a, V::Element>> {
        Ok(match &self.domain {
            Domain::Region(region) => region.get().term::<T, V>(self.is_energy, callback)?,
            Domain::Nodes => solve::Term::nodal_energy(move |node, x: V| {
                callback.scalar([Argument::Value(node.into()), Argument::Value(x.into())].into())
            }),
            // Each size is compiled for each type, so the rare ones are padded.
            Domain::Cells(cells) => match cells.ncols() {
                ..=2 => self.over_cells::<T, V, 2>(cells, callback),
                3 => self.over_cells::<T, V, 3>(cells, callback),
                4 => self.over_cells::<T, V, 4>(cells, callback),
                _ => self.over_cells::<T, V, MOST_NODES>(cells, callback),
            },
        })
    }

    /// A cell of fewer than `K` nodes repeats its last, where the function does not see it.
    fn over_cells<'a, T: Real, V: NodeValue<Scalar = T>, const K: usize>(
        &self,
        cells: &Array2<usize>,
        callback: Callback<'a>,
    ) -> solve::Term<'a, V::Element> {
        let nodes = cells.ncols();
        let padded = (0..cells.nrows()).map(|cell| from_fn(|k| cells[[cell, k.min(nodes - 1)]]));
        let arguments = move |cell: costate::Expr<i32>, x: [V; K]| {
            let values = x[..nodes].iter().map(|&value| value.into());
            vec![Argument::Value(cell.into()), Argument::Values(values.collect())]
        };
        match self.is_energy {
            true => solve::Term::energy(padded, move |cell, x| callback.scalar(arguments(cell, x))),
            false => solve::Term::residual(padded, move |cell, x| {
                let parts = callback.residuals(arguments(cell, x), nodes);
                from_fn(|k| V::of(parts.get(k).map_or(&[], |part| &part.scalars)))
            }),
        }
    }
}

#[pymethods]
impl Term {
    /// `energy(cell, x)` gives the energy of a cell, from its number and a list of the unknowns at its nodes.
    /// `cells` has a row of up to eight nodes for each.
    #[staticmethod]
    fn energy(cells: &Bound<PyAny>, energy: Py<PyAny>) -> PyResult<Self> {
        Self::of_cells(cells, true, energy)
    }

    /// `energy(node, x)` gives the energy of each node: inertia, a load, or contact with an obstacle.
    #[staticmethod]
    fn nodal_energy(energy: Py<PyAny>) -> Self {
        Self { domain: Domain::Nodes, is_energy: true, function: energy }
    }

    /// As `energy`, where there is none. `residual(cell, x)` gives what the cell adds at each of its nodes.
    #[staticmethod]
    fn residual(cells: &Bound<PyAny>, residual: Py<PyAny>) -> PyResult<Self> {
        Self::of_cells(cells, false, residual)
    }

    fn __repr__(&self) -> String {
        let kind = if self.is_energy { "an energy" } else { "a residual" };
        match &self.domain {
            Domain::Nodes => format!("<Term: {kind} of each node>"),
            Domain::Cells(cells) => format!("<Term: {kind} of {} cells>", cells.nrows()),
            Domain::Region(region) => format!("<Term: {kind} of {} cells>", region.get().cells),
        }
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.function)
    }
}

/// The value of an unknown at a node.
pub trait NodeValue: Nodal + Copy + Into<Expr> {
    /// Scalars that are missing are zero.
    fn of(scalars: &[DynExpr]) -> Self;

    fn sample<const D: usize>(sample: costate_meshes::Sample<Self, D>) -> Sample;
}

impl<T: Real> NodeValue for costate::Expr<T> {
    fn of(scalars: &[DynExpr]) -> Self {
        scalars.first().map_or(0.0.into(), |scalar| scalar.cast())
    }

    fn sample<const D: usize>(sample: costate_meshes::Sample<Self, D>) -> Sample {
        Sample { value: sample.value.into(), gradient: sample.gradient.into() }
    }
}

impl<T: Real, const N: usize> NodeValue for Vector<T, N> {
    fn of(scalars: &[DynExpr]) -> Self {
        Self::from_fn(|k| NodeValue::of(scalars.get(k..).unwrap_or_default()))
    }

    fn sample<const D: usize>(sample: costate_meshes::Sample<Self, D>) -> Sample {
        Sample { value: sample.value.into(), gradient: sample.gradient.into() }
    }
}

/// What the function of a term is given.
#[derive(IntoPyObject)]
pub enum Argument {
    Value(Expr),
    Values(Vec<Expr>),
    Sample(Sample),
    Point(QuadraturePoint),
}

/// Has the package walk the function of one term. After a failure, all results are zeros.
#[derive(Clone, Copy)]
pub struct Callback<'a> {
    /// It takes the number of the term, and a list of arguments.
    pub walk: &'a Py<PyAny>,
    pub number: usize,
    pub unknown: ElementType,
    pub line: Source,
    pub failure: &'a FirstFailure,
}

impl Callback<'_> {
    fn call(
        self,
        arguments: Vec<Argument>,
        convert: &dyn Fn(&Bound<PyAny>) -> PyResult<Vec<Expr>>,
    ) -> Vec<Expr> {
        let _line = Attribution::to(self.line);
        let walk = |py: Python| convert(&self.walk.bind(py).call1((self.number, arguments))?);
        self.failure
            .run(|| Python::attach(|py| tracing(self.unknown.scalar(), || walk(py))))
            .unwrap_or_default()
    }

    fn refusal(self, wanted: &str, result: &Bound<PyAny>) -> PyErr {
        let (line, number) = (self.line, self.number);
        argument_error(format!("{line}: term {number} must give {wanted}, and gives {result}"))
    }

    pub fn scalar<T: Real>(self, arguments: Vec<Argument>) -> costate::Expr<T> {
        let results = self.call(arguments, &|result| {
            let value =
                Expr::of(result).and_then(|value| value.conform(self.unknown.scalar().into()));
            Ok(vec![value.map_err(|_| self.refusal("a scalar", result))?])
        });
        NodeValue::of(results.first().map_or(&[], |result| &result.scalars))
    }

    fn residuals(self, arguments: Vec<Argument>, nodes: usize) -> Vec<Expr> {
        self.call(arguments, &|result| {
            let parts = || -> PyResult<Vec<Expr>> {
                result.try_iter()?.map(|part| Expr::of(&part?)?.conform(self.unknown)).collect()
            };
            let wanted = format!("{nodes} values of {}", self.unknown);
            let parts = parts().ok().filter(|parts| parts.len() == nodes);
            parts.ok_or_else(|| self.refusal(&wanted, result))
        })
    }
}
