//! The convex hulls of a model's meshes, in fields.

use std::collections::BTreeMap;

use costate::{Owner, prelude::*};

use super::polygons::polygons;
use crate::{Model, model::Shape, spatial::Vector3, table::table};

/// Stands for a fourth vertex in the patch of a triangle.
const NO_VERTEX: i32 = -1;

/// Each mesh has a run of vertices, and each vertex a run of *corners*: one for each face at it.
#[derive(Debug)]
pub struct Hulls<T: Real> {
    first_vertex: Field<i32>,
    vertices: Field<Vector3<T>>,
    first_corner: Field<i32>,
    /// For each corner, the normal of its face.
    normals: Field<Vector3<T>>,
    /// For each corner, the vertices on which the face stands if this corner is the lowest.
    patches: Field<Vector<i32, 4>>,
}

impl<T: Real> Hulls<T> {
    pub fn new(owner: &mut Owner, model: &Model) -> Result<Self> {
        let (mut first_vertex, mut first_corner) = (vec![0], vec![0]);
        let (mut vertices, mut normals, mut patches) = (Vec::new(), Vec::new(), Vec::new());
        let mut collides = vec![false; model.meshes.len()];
        for geom in model.pairs.iter().flat_map(|pair| pair.geoms) {
            if let Shape::Mesh(mesh) = model.geoms[geom].shape {
                collides[mesh] = true;
            }
        }
        for (mesh, collides) in model.meshes.iter().zip(collides) {
            // A vertex inside a polygon has no corner, and is left out.
            let mut corners = BTreeMap::<_, Vec<_>>::new();
            for polygon in if collides { polygons(mesh) } else { Vec::new() } {
                for (place, &vertex) in polygon.outline.iter().enumerate() {
                    let corner = (polygon.normal, polygon.patch(mesh, place));
                    corners.entry(vertex).or_default().push(corner);
                }
            }
            let (kept, first) = (Vec::from_iter(corners.keys().copied()), vertices.len() / 3);
            let renumber = |vertex: &usize| (first + kept.partition_point(|it| it < vertex)) as i32;
            for (vertex, corners) in corners {
                vertices.extend(mesh.vertices[vertex].map(T::of));
                for (normal, patch) in corners {
                    normals.extend(normal.map(T::of));
                    patches.extend((0..4).map(|k| patch.get(k).map_or(NO_VERTEX, renumber)));
                }
                first_corner.push((normals.len() / 3) as i32);
            }
            first_vertex.push((vertices.len() / 3) as i32);
        }
        Ok(Self {
            first_vertex: table(owner, "first vertices of the hulls", &first_vertex)?,
            vertices: table(owner, "vertices of the hulls", &vertices)?,
            first_corner: table(owner, "first corners of the vertices", &first_corner)?,
            normals: table(owner, "normals of the corners", &normals)?,
            patches: table(owner, "patches of the corners", &patches)?,
        })
    }

    /// The vertex of a mesh that lies furthest in a direction.
    pub fn support(&self, mesh: Expr<i32>, direction: Vector3<T>) -> Vector3<T> {
        self.vertices.at(furthest(self.vertices, self.first_vertex, mesh, direction))
    }

    /// The vertices, where they exist, on which a mesh stands if `down` points at the ground.
    pub fn patch(&self, mesh: Expr<i32>, down: Vector3<T>) -> [(Vector3<T>, Expr<bool>); 4] {
        let lowest = furthest(self.vertices, self.first_vertex, mesh, down);
        let patch = self.patches.at(furthest(self.normals, self.first_corner, lowest, down));
        patch.entries().map(|vertex| (self.vertices.at(vertex.max(0)), vertex.ne(NO_VERTEX)))
    }
}

/// The number of the vector that reaches furthest in a direction, among those of a run.
fn furthest<T: Real>(
    vectors: Field<Vector3<T>>,
    starts: Field<i32>,
    run: Expr<i32>,
    direction: Vector3<T>,
) -> Expr<i32> {
    let direction = stop_gradient(direction);
    let (best, most) = (var::<i32>(starts.at(run)), var::<T>(f64::NEG_INFINITY));
    repeat(starts.at(run)..starts.at(run + 1), |number| {
        let reach = vectors.at(number).dot(direction);
        best.set(select::<i32>(reach.gt(most.get()), number, best.get()));
        most.set(most.get().max(reach));
    });
    best.get()
}
