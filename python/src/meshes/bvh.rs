//! The class `Bvh`.

use std::sync::Arc;

use costate::Real;
use costate_meshes::{self as meshes, SurfacePoint};
use pyo3::prelude::*;

use super::Mesh;
use crate::{
    constructs::{note_type, require_tracing},
    expr::Expr,
    field::Field,
    host::{Keeper, keep},
};

/// `costate.meshes.Bvh` names the results of its queries.
#[pyclass(frozen, subclass, module = "costate._native")]
pub struct Bvh {
    hierarchy: Keeper,
    positions: Py<Field>,
}

impl Bvh {
    fn typed<T: Real>(&self) -> &meshes::Bvh<T> {
        keep(&self.hierarchy);
        note_type(self.positions.get().handle().element_type().scalar());
        self.hierarchy.downcast_ref().expect("it was made for these scalars")
    }
}

fn parts<T: Real>(point: SurfacePoint<T>) -> Vec<Expr> {
    let SurfacePoint { found, distance, position, triangle, vertices, weights, normal } = point;
    vec![
        found.into(),
        distance.into(),
        position.into(),
        triangle.into(),
        vertices.into(),
        weights.into(),
        normal.into(),
    ]
}

#[pymethods]
impl Bvh {
    #[new]
    fn new(py: Python, mesh: &Mesh, positions: Py<Field>) -> PyResult<Self> {
        let field = positions.get();
        let hierarchy: Keeper = by_float!(field.ty(), T => {
            let points = field.typed()?;
            Arc::new(field.host.run(py, |rt| meshes::Bvh::<T>::new(rt, &mesh.0, points))?)
        });
        Ok(Self { hierarchy, positions })
    }

    /// Fits the boxes to the present positions. Call it whenever they have changed; until then a query is an error.
    fn refit(&self, py: Python) -> PyResult<()> {
        let field = self.positions.get();
        by_float!(field.ty(), T => field.host.run(py, |_| self.typed::<T>().refit()))
    }

    /// In a kernel: whether the surface winds more than half way around a point.
    fn contains(&self, point: Expr) -> PyResult<Expr> {
        require_tracing()?;
        by_float!(self.positions.get().ty(), T => Ok(self.typed::<T>().contains(point.vector()?).into()))
    }

    /// Along a ray if there is a direction.
    fn _search(&self, point: Expr, direction: Option<Expr>, reach: Expr) -> PyResult<Vec<Expr>> {
        require_tracing()?;
        by_float!(self.positions.get().ty(), T => {
            let (hierarchy, point, reach) = (self.typed::<T>(), point.vector()?, reach.scalar::<T>()?);
            Ok(parts(match direction {
                Some(direction) => hierarchy.cast_ray(point, direction.vector()?, reach),
                None => hierarchy.closest_point(point, reach),
            }))
        })
    }

    fn _signed_distance(&self, point: Expr) -> PyResult<(Expr, Expr)> {
        require_tracing()?;
        by_float!(self.positions.get().ty(), T => {
            let found = self.typed::<T>().signed_distance(point.vector()?);
            Ok((found.distance.into(), found.normal.into()))
        })
    }
}
