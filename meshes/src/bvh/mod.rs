//! A bounding volume hierarchy over triangles, and its queries in kernels.
//!
//! The host orders the triangles once (`order`), the device fits boxes around them (`tree`), and each
//! query (`queries`) searches a constant copy of them for one triangle. Only the last step, from that
//! triangle's vertices to the result, is differentiated (`triangle`).

mod order;
mod queries;
mod summary;
mod tree;
mod triangle;

use costate::{Owner, prelude::*};

use crate::Mesh;
use crate::tables::indices;
use tree::Tree;

pub use queries::SurfacePoint;

/// A node's number and four flags share an `i32`.
const MOST_TRIANGLES: usize = 1 << 28;

/// Finds the closest point of a surface, the first hit of a ray, and what is inside, in kernels. All
/// results are differentiable by the query and by the vertices.
///
/// ```
/// # use {costate::prelude::*, costate_meshes::*};
/// # let rt = Runtime::new(Device::interpreter())?;
/// let cube = Mesh::grid(CellKind::Hexahedron, &[1; 3], &[1.0; 3])?;
/// let bvh = Bvh::new(&rt, &cube, cube.positions(&rt, "vertices")?)?;
/// let depth = rt.field::<f64>("depth", [])?;
/// let measure = rt.kernel("measure", || {
///     depth.set((), -bvh.signed_distance(vector([0.5, 0.25, 0.5])).distance);
/// })?;
/// measure.launch(())?;
/// assert_eq!(rt.get(depth, ())?, 0.25);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Bvh<T: Real> {
    _owner: Owner,
    positions: Field<Vector<T, 3>>,
    /// The vertices of each triangle, in the order of the mesh.
    corners: Field<Vector<i32, 3>>,
    tree: Tree<T>,
    /// A power of two that brings the mesh to about unit size, so that no product of lengths overflows.
    scale: f64,
    /// 1 if the triangles face outwards, and -1 if the mesh is inside out.
    outwards: f64,
    vertices: usize,
    /// The positions as of the last refit.
    fitted: Field<Vector<T, 3>>,
    /// The first vertex that differs from `fitted`, or the count of vertices.
    first_moved: Field<i32>,
    refit: Kernel,
}

impl<T: Real> Bvh<T> {
    /// A hierarchy over the [`triangles`](Mesh::triangles) of a mesh, whose vertices lie at `positions`.
    /// It groups the triangles that are near each other in `mesh`, so queries are right for any
    /// positions, and fastest while those resemble the mesh's.
    pub fn new(rt: &Runtime, mesh: &Mesh, positions: Field<Vector<T, 3>>) -> Result<Self> {
        let (surface, vertices) = (mesh.triangles(), mesh.vertices().len());
        let (count, shape) = (surface.cells().len(), rt.shape(&positions)?);
        if !(1..=MOST_TRIANGLES).contains(&count) {
            let reason = format!("a hierarchy needs 1 to 2²⁸ triangles, and the mesh has {count}");
            return Err(Error::InvalidArgument(reason));
        }
        if shape != [vertices, 3] {
            let reason = format!("the mesh has {vertices} vertices, and their field is {shape:?}");
            return Err(Error::InvalidArgument(reason));
        }
        let (scale, outwards) = scale_and_orientation(&surface);
        let mut owner = Owner::new(rt);
        let corners = owner.adopt(indices(rt, "bvh: corners", &surface.corners)?);
        let fitted = owner.adopt(rt.field("bvh: fitted", [vertices])?);
        let first_moved = owner.adopt(rt.field("bvh: first moved", [])?);
        let tree = Tree::new(&mut owner, &surface)?;
        let refit = rt.kernel("refit", || {
            parallel(vertices, |vertex| fitted.set(vertex, stop_gradient(positions.at(vertex))));
            tree.refit(corners, |vertex| fitted.at(vertex) * scale);
        })?;
        refit.launch(())?;
        Ok(Self {
            _owner: owner,
            positions,
            corners,
            tree,
            scale,
            outwards,
            vertices,
            fitted,
            first_moved,
            refit,
        })
    }

    /// Queues the fitting of the boxes to the present positions. Call it whenever they have changed,
    /// inside a recording too: until then a query is an error.
    pub fn refit(&self) -> Result<()> {
        self.refit.launch(())
    }

    /// A search would miss a triangle that has left its box, and cannot tell that from what it reads.
    #[track_caller]
    fn require_fitted(&self) {
        let Self { positions, fitted, first_moved, vertices, .. } = *self;
        let find_moved = || {
            first_moved.set((), vertices);
            parallel(vertices, |vertex| {
                let now = stop_gradient(positions.at(vertex));
                let stays = now.zip_with(fitted.at(vertex), |a, b| a.eq(b)).all();
                when(!stays, || first_moved.atomic_min((), vertex));
            });
        };
        let message = "vertex {} of a `Bvh` has moved, or is NaN; call `refit` between moving the \
                       vertices and querying them";
        let verdict = || assert(first_moved.at(()).eq(vertices), message, first_moved.at(()));
        costate::precondition(fitted, find_moved, verdict);
    }
}

fn scale_and_orientation(surface: &Mesh) -> (f64, f64) {
    let centre = nalgebra::Vector3::from(surface.mean(surface.corners.iter().copied()));
    let arm = |vertex: usize| surface.position(vertex) - centre;
    let extent = surface.corners.iter().map(|&vertex| arm(vertex).amax()).fold(0.0, f64::max);
    let scale = if extent.is_normal() { (-extent.log2().round()).exp2() } else { 1.0 };
    let cone = |cell: &[usize]| {
        let [a, b, c] = [0, 1, 2].map(|k| scale * arm(cell[k]));
        a.dot(&b.cross(&c))
    };
    // The volume of a flat sheet is rounding error, and it faces the way that its triangles do.
    let is_inside_out = surface.cells().map(cone).sum::<f64>() < -1e-9;
    (scale, if is_inside_out { -1.0 } else { 1.0 })
}
