//! The convex hull of points, by Quickhull.
//!
//! Meshes from CAD programs are full of coplanar points, on which a hull with rounded tests comes out
//! folded. Here the side of a face that a point is on is decided exactly.

use std::collections::HashMap;

use robust::{Coord3D, orient3d};

use super::orientation::Vec3;

/// A point that is nearer than this to the hull, relative to the hull's size, is not added to it.
const LEAST_HEIGHT: f64 = 1e-12;

/// The faces, anticlockwise as seen from outside. There are none if the points lie in a plane.
pub fn convex_hull(points: &[Vec3]) -> Vec<[usize; 3]> {
    let Some([a, b, c, d]) = first_tetrahedron(points) else { return Vec::new() };
    let tolerance = LEAST_HEIGHT * (points[a] - points[b]).norm();
    let mut hull = Hull { points, tolerance, faces: Vec::new(), face_at_edge: HashMap::new() };
    hull.add_faces([[a, b, c], [b, a, d], [c, b, d], [a, c, d]], (0..points.len()).collect());
    let mut next = 0;
    while next < hull.faces.len() {
        hull.grow_over(next);
        next += 1;
    }
    hull.faces.into_iter().flatten().map(|face| face.corners).collect()
}

struct Face {
    corners: [usize; 3],
    /// Points above it. Each point outside the hull is in the list of one face.
    outside: Vec<usize>,
}

struct Hull<'a> {
    points: &'a [Vec3],
    tolerance: f64,
    /// `None` for those that the hull has since grown over.
    faces: Vec<Option<Face>>,
    /// By the two ends of an edge, in the order that the face has them.
    face_at_edge: HashMap<[usize; 2], usize>,
}

impl Hull<'_> {
    /// Replaces all faces that the highest point above this face sees by a cone to that point.
    fn grow_over(&mut self, first: usize) {
        let points = self.points;
        let Some(face) = &self.faces[first] else { return };
        let candidates = face.outside.iter().copied();
        let Some(apex) = greatest(points, candidates, |it| lift(points, face.corners, it)) else {
            return;
        };
        let (mut horizon, mut orphans) = (Vec::new(), Vec::new());
        let mut visible = Vec::from_iter(self.faces[first].take());
        while let Some(face) = visible.pop() {
            orphans.extend(face.outside);
            for [from, to] in edges(face.corners) {
                let neighbour = &mut self.faces[self.face_at_edge[&[to, from]]];
                match neighbour.take_if(|it| lift(points, it.corners, apex) > 0.0) {
                    Some(seen) => visible.push(seen),
                    None if neighbour.is_some() => horizon.push([from, to, apex]),
                    None => {}
                }
            }
        }
        self.add_faces(horizon, orphans);
    }

    fn add_faces(&mut self, faces: impl IntoIterator<Item = [usize; 3]>, mut loose: Vec<usize>) {
        for corners in faces {
            let [a, b, c] = corners.map(|corner| self.points[corner]);
            let least = self.tolerance * (b - a).cross(&(c - a)).norm();
            let outside = loose.extract_if(.., |&mut it| lift(self.points, corners, it) > least);
            self.face_at_edge.extend(edges(corners).map(|edge| (edge, self.faces.len())));
            self.faces.push(Some(Face { corners, outside: outside.collect() }));
        }
    }
}

/// Four points far apart, the last below the face of the other three.
fn first_tetrahedron(points: &[Vec3]) -> Option<[usize; 4]> {
    let farthest = |distance: &dyn Fn(usize) -> f64| greatest(points, 0..points.len(), distance);
    let a = farthest(&|it| points[it].x)?;
    let b = farthest(&|it| (points[it] - points[a]).norm())?;
    let c = farthest(&|it| (points[it] - points[a]).cross(&(points[b] - points[a])).norm())?;
    let d = farthest(&|it| lift(points, [a, b, c], it).abs())?;
    let volume = lift(points, [a, b, c], d);
    let is_solid = volume.abs() > LEAST_HEIGHT * (points[a] - points[b]).norm().powi(3);
    is_solid.then_some(if volume < 0.0 { [a, b, c, d] } else { [b, a, c, d] })
}

/// The point with the greatest measure. Ties go by the coordinates, so that a corner wins over the
/// other points of a flat side.
fn greatest(
    points: &[Vec3],
    among: impl Iterator<Item = usize>,
    measure: impl Fn(usize) -> f64,
) -> Option<usize> {
    let keyed = among.map(|it| ([measure(it), points[it].x, points[it].y, points[it].z], it));
    keyed.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, point)| point)
}

/// The height of a point above a face, times twice the face's area. Its sign is exact.
fn lift(points: &[Vec3], [a, b, c]: [usize; 3], point: usize) -> f64 {
    let at =
        |number: usize| Coord3D { x: points[number].x, y: points[number].y, z: points[number].z };
    -orient3d(at(a), at(b), at(c), at(point))
}

fn edges([a, b, c]: [usize; 3]) -> [[usize; 2]; 3] {
    [[a, b], [b, c], [c, a]]
}
