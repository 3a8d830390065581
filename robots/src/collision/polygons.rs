//! The faces of a convex hull as MuJoCo's colliders see them: nearly coplanar triangles are one polygon.

use std::collections::{BTreeMap, HashMap};

use nalgebra::{Quaternion, UnitQuaternion, Vector3};

use crate::model::Mesh;

/// Adjacent triangles are merged if the azimuths and the polar angles of their normals, in the frame of
/// the mesh's file, round to the same multiples of this.
const ANGLE_STEP: f64 = 0.01;

pub struct Polygon {
    /// The mean of its triangles' normals, weighted by their areas.
    pub normal: [f64; 3],
    /// Its vertices, anticlockwise as seen from outside.
    pub outline: Vec<usize>,
}

pub fn polygons(mesh: &Mesh) -> Vec<Polygon> {
    let vertex = |number: usize| Vector3::from(mesh.vertices[number]);
    let area = |&[a, b, c]: &[usize; 3]| (vertex(b) - vertex(a)).cross(&(vertex(c) - vertex(a)));
    let areas = Vec::from_iter(mesh.triangles.iter().map(area));
    let [w, x, y, z] = mesh.axes;
    let axes = UnitQuaternion::new_unchecked(Quaternion::new(w, x, y, z));
    let angles = Vec::from_iter(areas.iter().map(|area| rounded_angles(axes * area.normalize())));
    let edges = |triangle: usize| {
        let [a, b, c] = mesh.triangles[triangle];
        [(a, b), (b, c), (c, a)]
    };
    let left_of: HashMap<_, _> = (0..areas.len())
        .flat_map(|triangle| edges(triangle).map(|edge| (edge, triangle)))
        .collect();

    let (mut polygons, mut is_merged) = (Vec::new(), vec![false; areas.len()]);
    for seed in 0..areas.len() {
        let (mut pending, mut area, mut next) = (vec![seed], Vector3::zeros(), BTreeMap::new());
        while let Some(triangle) = pending.pop() {
            if std::mem::replace(&mut is_merged[triangle], true) {
                continue;
            }
            area += areas[triangle];
            for (from, to) in edges(triangle) {
                match left_of.get(&(to, from)) {
                    Some(&neighbour) if angles[neighbour] == angles[seed] => {
                        pending.push(neighbour)
                    }
                    _ => _ = next.insert(from, to),
                }
            }
        }
        let Some(normal) = area.try_normalize(0.0) else { continue };
        while let Some((first, mut vertex)) = next.pop_first() {
            let mut outline = vec![first];
            while let Some(after) = next.remove(&vertex) {
                outline.push(std::mem::replace(&mut vertex, after));
            }
            polygons.push(Polygon { normal: normal.into(), outline });
        }
    }
    polygons
}

fn rounded_angles(normal: Vector3<f64>) -> [i32; 2] {
    let rounded = |angle: f64| (angle / ANGLE_STEP).round() as i32;
    if normal.z.abs() > 1.0 - 1e-7 {
        return [0, rounded(normal.z.signum().acos())];
    }
    // Rounding must not split a face that looks along -x.
    let y = if normal.y.abs() < 1e-6 { 0.0 } else { normal.y };
    [rounded(y.atan2(normal.x)), rounded(normal.z.acos())]
}

impl Polygon {
    /// The vertex at the place `first` of the outline, and up to three more that span a large area with it.
    /// MuJoCo finds them greedily: it moves them on around the outline as long as the area grows.
    pub fn patch(&self, mesh: &Mesh, first: usize) -> Vec<usize> {
        let number = |place: usize| self.outline[(first + place) % self.outline.len()];
        if self.outline.len() <= 4 {
            return (0..self.outline.len()).map(number).collect();
        }
        let area = |places: [usize; 4]| {
            let [a, b, c, d] = places.map(|place| Vector3::from(mesh.vertices[number(place)]));
            (c - a).cross(&(d - b)).norm()
        };
        let mut places = [0, 1, 2, 3];
        let mut advance = |corner: usize| {
            let mut moved = places;
            moved[corner] += 1;
            let grows = area(moved) > area(places);
            if grows {
                places = moved;
            }
            grows
        };
        while advance(3) {
            while advance(2) {}
            while advance(1) {}
        }
        places.map(number).into()
    }
}
