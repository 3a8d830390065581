//! The classes `Scan`, `Sort` and `HashGrid`.

use std::sync::Arc;

use costate::{Vector, dynamic::ScalarType, physics, primitives};
use pyo3::prelude::*;

use crate::{
    constructs::{note_type, require_tracing},
    errors::{FirstFailure, argument_error},
    expr::Expr,
    field::Field,
    host::{Host, Keeper, keep},
};

/// One of the library's generic types, for the scalars of a field.
struct Erased {
    host: Arc<Host>,
    ty: ScalarType,
    inner: Keeper,
}

impl Erased {
    fn new<T: Send + Sync + 'static>(
        py: Python,
        like: &Field,
        make: impl FnOnce(&costate::Runtime) -> costate::Result<T> + Send,
    ) -> PyResult<Self> {
        Ok(Self {
            host: like.host.clone(),
            ty: like.ty(),
            inner: Arc::new(like.host.run(py, make)?),
        })
    }

    fn get<T: 'static>(&self) -> &T {
        keep(&self.inner);
        self.inner.downcast_ref().expect("it was made for these scalars")
    }
}

fn length_of(field: &Field) -> usize {
    field.array_shape().first().copied().unwrap_or(0)
}

/// Running sums of fields like `like`, which has numbers on one axis. They are differentiable.
#[pyclass(frozen, module = "costate.primitives")]
pub struct Scan(Erased);

#[pymethods]
impl Scan {
    #[new]
    fn new(py: Python, like: &Field) -> PyResult<Self> {
        by_number!(like.ty(), T => Erased::new(py, like, |rt| primitives::Scan::<T>::new(rt, length_of(like))).map(Self),
            else Err(like.wrong_type("numbers")))
    }

    /// Writes the running sums of `source` to `target`, which may be the same field. Each includes its own
    /// element, unless they are `exclusive`.
    #[pyo3(signature = (source, target, *, exclusive = false))]
    fn __call__(
        &self,
        py: Python,
        source: &Field,
        target: &Field,
        exclusive: bool,
    ) -> PyResult<()> {
        by_number!(self.0.ty, T => {
            let (scan, from, to) = (self.0.get::<primitives::Scan<T>>(), source.typed()?, target.typed()?);
            self.0.host.run(py, |_| if exclusive { scan.exclusive(from, to) } else { scan.inclusive(from, to) })
        }, else Err(source.wrong_type("numbers")))
    }
}

/// A stable, ascending sort of fields like `like`, which has numbers on one axis.
#[pyclass(frozen, module = "costate.primitives")]
pub struct Sort(Erased);

impl Sort {
    fn run(&self, py: Python, keys: &Field, order: &Field, moves_keys: bool) -> PyResult<()> {
        by_number!(self.0.ty, T => {
            let (sort, keys, order) = (self.0.get::<primitives::Sort<T>>(), keys.typed()?, order.typed()?);
            self.0.host.run(py, |_| if moves_keys { sort.sort(keys, order) } else { sort.order(keys, order) })
        }, else Err(keys.wrong_type("numbers")))
    }
}

#[pymethods]
impl Sort {
    #[new]
    fn new(py: Python, like: &Field) -> PyResult<Self> {
        by_number!(like.ty(), T => Erased::new(py, like, |rt| primitives::Sort::<T>::new(rt, length_of(like))).map(Self),
            else Err(like.wrong_type("numbers")))
    }

    /// Fills `order`, of `i32`, with the indices of the keys in ascending order of key.
    fn order(&self, py: Python, keys: &Field, order: &Field) -> PyResult<()> {
        self.run(py, keys, order, false)
    }

    /// As `order`, and rearranges the keys too. Their derivatives move with them.
    fn sort(&self, py: Python, keys: &Field, order: &Field) -> PyResult<()> {
        self.run(py, keys, order, true)
    }
}

/// Finds the points near a place, among `positions` in one to three dimensions.
///
/// A spacing near the radius of the queries is the fastest. With `periods`, space repeats along each finite one.
#[pyclass(frozen, subclass, module = "costate._native")]
pub struct HashGrid {
    grid: Erased,
    positions: Py<Field>,
}

/// Evaluates `$body` with the scalars `$T` and the dimension `$D` of some positions.
macro_rules! by_space {
    ($positions:expr, $T:ident, $D:ident => $body:expr) => {
        by_float!($positions.ty(), $T => by_size!([1, 2, 3], $positions.element().count(), $D => $body,
            else Err($positions.wrong_type("vectors of up to three floats"))))
    };
}

#[pymethods]
impl HashGrid {
    #[new]
    #[pyo3(signature = (positions, spacing, *, periods = None))]
    fn new(
        py: Python,
        positions: Py<Field>,
        spacing: f64,
        periods: Option<Vec<f64>>,
    ) -> PyResult<Self> {
        let field = positions.get();
        let grid = by_space!(field, T, D => {
            let periods = periods.map_or(Ok([f64::INFINITY; D]), <[f64; D]>::try_from);
            let (periods, x) = (periods.map_err(|_| argument_error("there must be a period for each axis"))?, field.typed()?);
            Erased::new(py, field, |rt| physics::HashGrid::<T, D>::periodic(rt, x, spacing, periods))
        })?;
        Ok(Self { grid, positions })
    }

    /// Sorts the points into their cells. Call it whenever they have moved; a stale grid is refused.
    fn build(&self, py: Python) -> PyResult<()> {
        self.positions.get().handle();
        by_space!(self.positions.get(), T, D => {
            let grid = self.grid.get::<physics::HashGrid<T, D>>();
            self.grid.host.run(py, |_| grid.build())
        })
    }

    fn _visit(&self, centre: Expr, radius: Expr, body: &Bound<PyAny>) -> PyResult<()> {
        require_tracing()?;
        note_type(self.positions.get().handle().element_type().scalar());
        by_space!(self.positions.get(), T, D => {
            let failure = FirstFailure::default();
            let visit = |j, offset: Vector<T, D>| drop(failure.run(|| body.call1((Expr::from(j), Expr::from(offset)))));
            self.grid.get::<physics::HashGrid<T, D>>().neighbours(centre.vector()?, radius.scalar::<T>()?, visit);
            failure.finish(())
        })
    }
}
