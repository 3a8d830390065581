//! The classes `FunctionSpace`, `Region` and `QuadraturePoint`, in two or three dimensions.

use std::sync::Arc;

use costate::{
    Real,
    dynamic::{DynField, ScalarType},
    solve,
};
use costate_meshes as meshes;
use numpy::{IntoPyArray, PyArray1};
use pyo3::{prelude::*, types::PySlice};

use super::Mesh;
use crate::{
    constructs::{note_type, require_tracing},
    dtype::DType,
    errors::{FirstFailure, argument_error, exception},
    expr::Expr,
    field::Field,
    host::{Keeper, keep},
    runtime::Runtime,
    solve::{Argument, Callback, Domain, NodeValue, Term},
};

/// One of the library's types that are generic over the scalars and the dimensions.
#[derive(Clone)]
struct Erased {
    ty: ScalarType,
    dimensions: usize,
    inner: Keeper,
}

impl Erased {
    fn get<T: 'static>(&self) -> &T {
        self.inner.downcast_ref().expect("it was made for these scalars and dimensions")
    }
}

/// Evaluates `$body` with the constant `$D` as 2 or 3.
macro_rules! by_dimensions {
    ($dimensions:expr, $D:ident => $body:expr) => {
        by_size!([2], $dimensions, $D => $body, else {
            const $D: usize = 3;
            $body
        })
    };
}

/// Evaluates `$body` with `$inner` as the `$Type` that an `Erased` holds.
macro_rules! with_inner {
    ($erased:expr, $inner:ident: $Type:ident<$T:ident> => $body:expr) => {
        by_float!($erased.ty, $T => by_dimensions!($erased.dimensions, D => {
            let $inner = $erased.get::<meshes::$Type<$T, D>>();
            $body
        }))
    };
}

/// Lagrange elements of degree 1 or 2 on a mesh. The first nodes are its vertices.
///
/// `dimensions` are those of space: 2 or 3. By default they are 2 if all vertices have the same third coordinate.
#[pyclass(frozen, module = "costate.meshes")]
pub struct FunctionSpace {
    space: Erased,
    /// Where the nodes are. Every integral reads this field, so as a parameter it gives derivatives by the shape.
    #[pyo3(get)]
    positions: Py<Field>,
    vertices: usize,
}

impl FunctionSpace {
    fn nodes(&self) -> usize {
        self.positions.get().ranges[0].len()
    }
}

#[pymethods]
impl FunctionSpace {
    #[new]
    #[pyo3(signature = (runtime, mesh, degree = 1, dtype = None, *, dimensions = None))]
    fn new(
        py: Python,
        runtime: &Runtime,
        mesh: &Mesh,
        degree: usize,
        dtype: Option<&Bound<PyAny>>,
        dimensions: Option<usize>,
    ) -> PyResult<Self> {
        let (host, ty, vertices) = (&runtime.0, DType::float_or_default(dtype)?, mesh.0.vertices());
        let is_flat = vertices.iter().all(|vertex| vertex[2] == vertices[0][2]);
        let dimensions = dimensions.unwrap_or(if is_flat { 2 } else { 3 });
        if !matches!(dimensions, 2 | 3) {
            return Err(argument_error(format!("space has 2 or 3 dimensions, not {dimensions}")));
        }
        let (positions, inner): (DynField, Keeper) = by_float!(ty, T => by_dimensions!(dimensions, D => {
            let space = host.run(py, |rt| meshes::FunctionSpace::<T, D>::new(rt, &mesh.0, degree))?;
            (space.positions().into(), Arc::new(space))
        }));
        Ok(Self {
            positions: Py::new(py, Field::new(py, host, "nodes", positions, inner.clone())?)?,
            space: Erased { ty, dimensions, inner },
            vertices: vertices.len(),
        })
    }

    /// A new field with an element for each node. The default dtype is the space's.
    #[pyo3(signature = (name, dtype = None))]
    fn field(&self, py: Python, name: &str, dtype: Option<&Bound<PyAny>>) -> PyResult<Field> {
        let (element, nodes) = (dtype.map_or(Ok(self.space.ty.into()), DType::of)?, self.nodes());
        Field::owned(py, &self.positions.get().host, name, |rt| {
            rt.dyn_field(name, &[nodes], element)
        })
    }

    /// The values of such a field at the vertices, as `Mesh.write_vtk` takes them.
    fn read_at_vertices<'py>(&self, py: Python<'py>, field: &Field) -> PyResult<Bound<'py, PyAny>> {
        if field.ranges != self.positions.get().ranges {
            let (name, nodes) = (&field.name, self.nodes());
            let message = format!("field `{name}` must have an element for each of {nodes} nodes");
            return Err(exception("ShapeError", message));
        }
        field.to_numpy(py)?.get_item(PySlice::new(py, 0, self.vertices as isize, 1))
    }

    /// The nodes on a part of the mesh, such as a group or the boundary, in rising order.
    fn nodes_on<'py>(&self, py: Python<'py>, part: &Mesh) -> PyResult<Bound<'py, PyArray1<i32>>> {
        let nodes = with_inner!(self.space, space: FunctionSpace<T> => {
            self.positions.get().host.run(py, |_| space.nodes_on(&part.0))?
        });
        Ok(Vec::from_iter(nodes.into_iter().map(|node| node as i32)).into_pyarray(py))
    }

    /// Sets a field of the space's scalars at the nodes on a part of the mesh, as for `Solver.set_fixed`.
    fn fill_on(&self, py: Python, part: &Mesh, field: &Field, value: Expr) -> PyResult<()> {
        let scalars = field.conform(&value)?;
        with_inner!(self.space, space: FunctionSpace<T> => {
            let whole = field.of::<T>()?;
            field.host.run(py, |_| {
                let mut all = scalars.iter().enumerate();
                all.try_for_each(|(k, scalar)| space.fill_on(&part.0, whole.component(k), scalar.cast::<T>()))
            })
        })
    }

    /// The cells, faces, edges or points of a part of the mesh, to integrate over.
    ///
    /// The rule is exact for polynomials of the degree `quadrature`, which by default is twice that of the space.
    #[pyo3(signature = (part, *, quadrature = None))]
    fn region(&self, py: Python, part: &Mesh, quadrature: Option<usize>) -> PyResult<Region> {
        let inner: Keeper = with_inner!(self.space, space: FunctionSpace<T> => {
            Arc::new(self.positions.get().host.run(py, |_| match quadrature {
                Some(degree) => space.region_with_quadrature(&part.0, degree),
                None => space.region(&part.0),
            })?)
        });
        let (space, cells) = (self.space.inner.clone(), part.0.cells().len());
        Ok(Region { region: Erased { inner, ..self.space.clone() }, space, cells })
    }

    fn __repr__(&self) -> String {
        let Erased { ty, dimensions, .. } = self.space;
        format!("<FunctionSpace of {} nodes in {dimensions}D, of {ty}>", self.nodes())
    }
}

/// Cells to integrate over, from `FunctionSpace.region`.
#[pyclass(frozen, module = "costate.meshes")]
pub struct Region {
    region: Erased,
    /// It owns the region's tables.
    space: Keeper,
    pub cells: usize,
}

impl Region {
    pub fn term<'a, T: Real, V: NodeValue<Scalar = T>>(
        &self,
        is_energy: bool,
        callback: Callback<'a>,
    ) -> PyResult<solve::Term<'a, V::Element>> {
        let (own, other) = (self.region.ty, ScalarType::of::<T>());
        if own != other {
            let message = format!("a space of {own} cannot have an unknown of {other}");
            return Err(exception("DTypeError", message));
        }
        keep(&self.space);
        Ok(match self.region.dimensions {
            2 => integral::<T, V, 2>(self.region.get(), is_energy, callback),
            _ => integral::<T, V, 3>(self.region.get(), is_energy, callback),
        })
    }
}

fn integral<'a, T: Real, V: NodeValue<Scalar = T>, const D: usize>(
    region: &meshes::Region<T, D>,
    is_energy: bool,
    callback: Callback<'a>,
) -> solve::Term<'a, V::Element> {
    let sample = |sample: meshes::Sample<V, D>| Argument::Sample(V::sample(sample));
    match is_energy {
        true => {
            region.energy(move |at, u| callback.scalar(vec![Argument::Point(at.into()), sample(u)]))
        }
        false => region.weak_form(move |at, u, v| {
            callback.scalar(vec![Argument::Point(at.into()), sample(u), sample(v)])
        }),
    }
}

#[pymethods]
impl Region {
    /// A `Term`: the integral of `density(at, u)`, of a `QuadraturePoint` and the `Sample` of the unknown there.
    fn energy(this: Py<Self>, density: Py<PyAny>) -> Term {
        Term { domain: Domain::Region(this), is_energy: true, function: density }
    }

    /// A `Term` for `find_root`: the integral of `form(at, u, v)`, which is linear in the test function `v`.
    fn weak_form(this: Py<Self>, form: Py<PyAny>) -> Term {
        Term { domain: Domain::Region(this), is_energy: false, function: form }
    }

    /// At the top of a kernel, `for at in region.points():` is a parallel loop over the points of the quadrature.
    /// To integrate, add the integrand times `at.weight` to a field.
    fn points<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let spans = this.py().import("costate._tracing.spans")?;
        spans.call_method1("Visit", (this.getattr("_visit")?, "parallel"))
    }

    fn _visit(&self, body: &Bound<PyAny>) -> PyResult<()> {
        require_tracing()?;
        note_type(self.region.ty);
        keep(&self.space);
        let failure = FirstFailure::default();
        with_inner!(self.region, region: Region<T> => {
            region.for_each_point(|at| drop(failure.run(|| body.call1((QuadraturePoint::from(at),)))));
        });
        failure.finish(())
    }

    fn __repr__(&self) -> String {
        format!("<Region of {} cells>", self.cells)
    }
}

/// It becomes the package's `Sample`.
pub struct Sample {
    pub value: Expr,
    pub gradient: Expr,
}

impl<'py> IntoPyObject<'py> for Sample {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        py.import("costate.meshes")?.call_method1("Sample", (self.value, self.gradient))
    }
}

/// A point at which an integrand is evaluated, in a kernel.
#[pyclass(frozen, module = "costate.meshes")]
pub struct QuadraturePoint {
    point: Erased,
    /// The number of the cell, among those of the region.
    #[pyo3(get)]
    cell: Expr,
    /// Where the point is.
    #[pyo3(get)]
    position: Expr,
    /// On the boundary, the outward unit normal. Inside a solid, zero.
    #[pyo3(get)]
    normal: Expr,
    /// The length, area or volume that the point stands for.
    #[pyo3(get)]
    weight: Expr,
}

impl<T: Real, const D: usize> From<&meshes::QuadraturePoint<T, D>> for QuadraturePoint {
    fn from(at: &meshes::QuadraturePoint<T, D>) -> Self {
        Self {
            point: Erased { ty: ScalarType::of::<T>(), dimensions: D, inner: Arc::new(at.clone()) },
            cell: at.cell.into(),
            position: at.position.into(),
            normal: at.normal.into(),
            weight: at.weight.into(),
        }
    }
}

#[pymethods]
impl QuadraturePoint {
    /// The `Sample` here of a field with a scalar or a vector for each node.
    fn sample(&self, field: &Field) -> PyResult<Sample> {
        let element = field.element();
        if element.shape().len() > 1 {
            return Err(field.wrong_type("scalars or vectors"));
        }
        let mut parts: Vec<Sample> = with_inner!(self.point, at: QuadraturePoint<T> => {
            let field = field.in_kernel::<T>()?;
            (0..element.count()).map(|k| NodeValue::sample(at.sample(field.component(k)))).collect()
        });
        if element.shape().is_empty() {
            return Ok(parts.remove(0));
        }
        let (values, gradients): (Vec<_>, Vec<_>) =
            parts.into_iter().map(|part| (part.value, part.gradient)).unzip();
        Ok(Sample { value: Expr::stack(&values)?, gradient: Expr::stack(&gradients)? })
    }

    /// Each node of the cell with the `Sample` of its shape function, for sums such as lumped masses.
    fn shape_functions(&self) -> Vec<(Expr, Sample)> {
        with_inner!(self.point, at: QuadraturePoint<T> => {
            at.shape_functions().map(|(node, shape)| (node.into(), NodeValue::sample(shape))).collect()
        })
    }

    fn __repr__(&self) -> String {
        format!("<QuadraturePoint in {}D of a kernel>", self.point.dimensions)
    }
}
