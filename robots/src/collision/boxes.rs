//! A box against a box, by the separating axis with the widest gap.
//!
//! If that axis is across two edges, they have one contact. If it is the normal of a face, that is the
//! *reference* face. The contacts are then the corners of its overlap with the *incident* face: the one
//! of the other box that looks at it the most.

use costate::prelude::*;

use super::{
    segments::Segments,
    solid::{Solid, greatest, side},
    touch::Touch,
};
use crate::spatial::{Matrix3, Pose, Vector3, scaled};

/// A face is preferred to two edges if the cosine between their normals exceeds this,
const ALIGNED: f64 = 0.99;
/// and the edges widen its gap by less than this share.
const FACE_BIAS: f64 = 0.05;
/// Corners of an overlap count as one within this share of the reference face's half diagonal.
const SAME_CORNER: f64 = 1e-7;

type Vector2<T> = Vector<T, 2>;

#[derive(Clone, Copy)]
struct Cuboid<T> {
    pose: Pose<T>,
    size: Vector3<T>,
}

impl<T: Real> Cuboid<T> {
    /// This box, or `other` where the condition holds.
    fn or(self, condition: Expr<bool>, other: Self) -> Self {
        let position = select(condition, other.pose.position, self.pose.position);
        let rotation = select(condition, other.pose.rotation, self.pose.rotation);
        Self { pose: Pose { position, rotation }, size: select(condition, other.size, self.size) }
    }

    /// The same box, with its axes renamed in a cycle so that `axis` is the last.
    fn with_last(self, axis: Expr<i32>) -> Self {
        let cycled = |by: usize| {
            let rotation = Matrix::from_fn(|row, k| self.pose.rotation[(row, (k + by) % 3)]);
            let size = Vector::from_fn(|k| self.size[(k + by) % 3]);
            Self { pose: Pose { rotation, ..self.pose }, size }
        };
        self.or(axis.eq(0), cycled(1)).or(axis.eq(1), cycled(2))
    }

    /// The same box, in the frame `of`.
    fn within(self, of: Pose<T>) -> Self {
        let rotation = of.rotation.transpose() * self.pose.rotation;
        Self { pose: Pose { position: of.unapply(self.pose.position), rotation }, ..self }
    }

    fn axis(self, k: usize) -> Vector3<T> {
        self.pose.rotation.column(k)
    }

    /// The middle of the edge along the last axis that lies furthest in a direction.
    fn edge_towards(self, direction: Vector3<T>) -> Vector3<T> {
        let part = |k: usize| self.axis(k) * (self.size[k] * side(self.axis(k).dot(direction)));
        self.pose.position + part(0) + part(1)
    }
}

pub fn boxes<T: Real>(a: &Solid<T>, b: &Solid<T>) -> [Touch<T>; 8] {
    let own_frame = Pose { position: Vector::zero(), rotation: Matrix::identity() };
    let first = Cuboid { pose: own_frame, size: a.size };
    let second = Cuboid { pose: b.pose, size: b.size }.within(a.pose);
    let (face, edges) = widest_gaps(first, second);

    let is_second = face.ge(3);
    let reference = first.or(is_second, second).with_last(face % 3);
    let (face_normal, corners) = on_face(reference, second.or(is_second, first));
    let face_normal = face_normal * select::<T>(is_second, -1.0, 1.0);
    let (first_edge, second_edge) = (first.with_last(edges / 3), second.with_last(edges % 3));
    let (edge_normal, on_edges) = on_edges(first_edge, second_edge);

    let face_gap = gap(first, second, face_normal);
    let bias = select::<T>(face_normal.dot(edge_normal).gt(ALIGNED), FACE_BIAS, 0.0);
    let edges_win = on_edges.exists & (on_edges.distance - face_gap).gt(bias * face_gap.abs());
    let normal = a.pose.rotation * select::<Vector3<T>>(edges_win, edge_normal, face_normal);
    std::array::from_fn(|k| {
        let (is_edge, corner) = (edges_win & (k == 0), corners[k]);
        let point = a.pose.apply(select(is_edge, on_edges.point, corner.point));
        Touch::new(point, normal, select(is_edge, on_edges.distance, corner.distance))
            .only_if(is_edge | (corner.exists & !edges_win))
    })
}

/// A contact without its frame.
#[derive(Clone, Copy)]
struct Spot<T> {
    point: Vector3<T>,
    distance: Expr<T>,
    exists: Expr<bool>,
}

/// The gap between the boxes along a unit vector.
fn gap<T: Real>(a: Cuboid<T>, b: Cuboid<T>, normal: Vector3<T>) -> Expr<T> {
    let reach = |of: Cuboid<T>| (of.pose.rotation.transpose() * normal).map(Expr::abs).dot(of.size);
    normal.dot(b.pose.position - a.pose.position).abs() - reach(a) - reach(b)
}

/// The unit vector across two edges, and whether they are at enough of an angle to have one.
fn across<T: Real>(first: Vector3<T>, second: Vector3<T>) -> (Vector3<T>, Expr<bool>) {
    let across = first.cross(second);
    let exists = across.norm_squared().gt(T::epsilon());
    (across * (1.0 / select::<T>(exists, across.norm_squared(), 1.0).sqrt()), exists)
}

/// The best of the six normals of faces, and the best of the nine pairs of edges.
fn widest_gaps<T: Real>(a: Cuboid<T>, b: Cuboid<T>) -> (Expr<i32>, Expr<i32>) {
    let face = |k: usize| (gap(a, b, [a, b][k / 3].axis(k % 3)), k.into());
    let edges = |k: usize| {
        let (normal, exists) = across(a.axis(k / 3), b.axis(k % 3));
        (select(exists, gap(a, b, normal), T::min_value()), k.into())
    };
    (greatest::<T, i32>((0..6).map(face)).1, greatest::<T, i32>((0..9).map(edges)).1)
}

/// The normal and the contact of the nearest edges along the boxes' last axes.
fn on_edges<T: Real>(a: Cuboid<T>, b: Cuboid<T>) -> (Vector3<T>, Spot<T>) {
    let (normal, exists) = across(a.axis(2), b.axis(2));
    let normal = normal * -side(normal.dot(a.pose.position - b.pose.position));
    let middles = [a.edge_towards(normal), b.edge_towards(-normal)];
    let between = middles[1] - middles[0];
    let edges =
        Segments { between, directions: [a.axis(2), b.axis(2)], halves: [a.size[2], b.size[2]] };
    let [on_a, on_b] = edges.nearest_from(edges.crossing(!exists));
    let point = (middles[0] + on_a + middles[1] + on_b) * 0.5;
    (normal, Spot { point, distance: between.dot(normal), exists })
}

/// The outward normal and the contacts of the reference box's face across its last axis.
fn on_face<T: Real>(reference: Cuboid<T>, other: Cuboid<T>) -> (Vector3<T>, [Spot<T>; 8]) {
    let up = -side(reference.axis(2).dot(reference.pose.position - other.pose.position));
    let rotation =
        reference.pose.rotation * Matrix3::from_diagonal(vector([1.0.into(), 1.0.into(), up]));
    let frame = Pose { rotation, ..reference.pose };
    let other = other.within(frame);
    let steepness = |k: usize| (other.axis(k).z().abs(), k.into());
    let other = other.with_last(greatest::<T, i32>((0..3).map(steepness)).1);

    let centre = other.pose.position - other.axis(2) * (other.size[2] * side(other.axis(2).z()));
    let flat = |point: Vector3<T>| vector([point.x(), point.y()]);
    let [u, v] = [0, 1].map(|k| other.axis(k) * other.size[k]);
    let v = v * side(flat(u).cross(flat(v)));
    let corners = overlap(flat(reference.size), flat(centre), [flat(u), flat(v)]);
    let spots = corners.map(|(at, exists)| {
        let point = centre + u * at[0] + v * at[1];
        let distance = point.z() - reference.size[2];
        Spot { point: frame.apply(point - Vector::unit(2) * (0.5 * distance)), distance, exists }
    });
    (rotation.column(2), spots)
}

/// The corners of the overlap of a rectangle about the origin with the parallelogram `centre ± u ± v`,
/// as multiples of `u` and `v`, which turn anticlockwise. Each corner is where a side of one enters the other.
fn overlap<T: Real>(
    half: Vector2<T>,
    centre: Vector2<T>,
    [u, v]: [Vector2<T>; 2],
) -> [(Vector2<T>, Expr<bool>); 8] {
    // Where sides coincide, as in a stack, rounding must not lose a corner. So the rectangle is made a
    // little larger, and its own sides count as inside the parallelogram a little early.
    let diagonal = stop_gradient(half.norm_squared().sqrt());
    let slack = diagonal * (32.0 * T::epsilon().as_f64());
    let (half, area) = (half + Vector::splat(slack), u.cross(v));
    let widened = stop_gradient(vector([v, u].map(|side| 1.0 + 0.5 * slack * side.norm() / area)));

    let signs: [Vector2<T>; 4] = [[1.0, 1.0], [-1.0, 1.0], [-1.0, -1.0], [1.0, -1.0]].map(vector);
    let in_rectangle = |at: Vector2<T>| centre + u * at[0] + v * at[1];
    let in_parallelogram =
        |at: Vector2<T>| vector([(at - centre).cross(v), u.cross(at - centre)]) / area;
    let mut corners: [_; 8] = std::array::from_fn(|k| {
        let mut ends = [signs[k % 4], signs[(k + 1) % 4]];
        let (share, exists) = if k < 4 {
            entry(ends.map(in_rectangle), half)
        } else {
            ends = ends.map(|sign| in_parallelogram(scaled(sign, half)));
            entry(ends, widened)
        };
        (ends[0] + (ends[1] - ends[0]) * share, exists)
    });
    let least = (diagonal * SAME_CORNER).max(8.0 * slack);
    for k in 1..8 {
        for other in 0..k {
            let (earlier, exists) = corners[other];
            let apart = in_rectangle(corners[k].0) - in_rectangle(earlier);
            corners[k].1 = corners[k].1 & !(exists & apart.norm_squared().lt(least.squared()));
        }
    }
    corners
}

/// The share of a segment after which it is within a rectangle about the origin, and whether it ever is.
fn entry<T: Real>([start, end]: [Vector2<T>; 2], half: Vector2<T>) -> (Expr<T>, Expr<bool>) {
    let (mut enters, mut leaves) = (Expr::zero(), Expr::from(1.0));
    for k in 0..2 {
        let (step, least) = (end[k] - start[k], half[k] * (0.01 * T::epsilon().as_f64()));
        let step = select::<T>(step.abs().lt(least), least, step);
        let crossing = |bound: Expr<T>| (side(step) * bound - start[k]) / step;
        enters = enters.clamp(crossing(-half[k]), f64::INFINITY);
        leaves = leaves.min(crossing(half[k]));
    }
    (enters.clamp(0.0, 1.0), enters.le(leaves))
}
