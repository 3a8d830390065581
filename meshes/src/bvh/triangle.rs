//! One triangle against a point or a ray, without branches. The triangle may have no area.

use costate::prelude::*;

/// A bound on the relative error of a few operations.
pub fn rounding<T: Real>() -> f64 {
    8.0 * T::epsilon().as_f64()
}

#[derive(Clone, Copy)]
pub struct Triangle<T>(pub [Vector<T, 3>; 3]);

/// The point of a triangle that is closest to another.
#[derive(Clone, Copy)]
pub struct Foot<T> {
    pub weights: Vector<T, 3>,
    /// Whether it is the projection on the triangle's plane, and not held back by an edge.
    pub is_on_face: Expr<bool>,
    /// The square of the distance, which is rounded up for an edge. Of two triangles in one plane, the
    /// one under the point then wins, and the foot has the derivative of a face.
    pub rank: Expr<T>,
}

/// A ray, with two axes across it. Each vertex is projected on those in the same way for all of its
/// triangles, so that no ray passes between two of them (Woop et al., 2013).
#[derive(Clone, Copy)]
pub struct RayFrame<T> {
    origin: Vector<T, 3>,
    pub along: Vector<T, 3>,
    across: [Vector<T, 3>; 2],
}

#[derive(Clone, Copy)]
pub struct Crossing<T> {
    /// Whether the ray's line meets the triangle, on either side of the origin.
    pub happens: Expr<bool>,
    pub weights: Vector<T, 3>,
    pub distance: Expr<T>,
}

impl<T: Real> RayFrame<T> {
    pub fn new(origin: Vector<T, 3>, direction: Vector<T, 3>) -> Self {
        let along = direction.normalized();
        let first = along.cross(select(along.x().abs().lt(0.6), Vector::unit(0), Vector::unit(1)));
        Self { origin, along, across: [first, along.cross(first)] }
    }
}

impl<T: Real> Triangle<T> {
    /// Its length is twice the area.
    pub fn normal(self) -> Vector<T, 3> {
        let [a, b, c] = self.0;
        (b - a).cross(c - a)
    }

    /// From the point with these weights to another. No large common offset enters the sum.
    pub fn offset(self, weights: Vector<T, 3>, point: Vector<T, 3>) -> Vector<T, 3> {
        let [a, b, c] = self.0;
        (point - a) - weights[1] * (b - a) - weights[2] * (c - a)
    }

    /// The nearest of four candidates, each of which is on the triangle however thin that is.
    pub fn foot(self, point: Vector<T, 3>) -> Foot<T> {
        let ([a, b, c], normal, slack) = (self.0, self.normal(), rounding::<T>());
        let (has_area, per_area) = reciprocal(normal.norm_squared());
        let sideways = normal.cross(point - a) * per_area;
        let (v, w) = (sideways.dot(c - a), -sideways.dot(b - a));
        let weights = vector([1.0 - v - w, v, w]);
        let is_above = has_area & weights.map(|weight| weight.ge(-slack)).all();
        let to_face = self.offset(weights, point).norm_squared();

        let on_edge = |k: usize| {
            let (arm, side) = (point - self.0[k], self.0[(k + 1) % 3] - self.0[k]);
            let part = (arm.dot(side) * reciprocal(side.norm_squared()).1).clamp(0.0, 1.0);
            let weights = (1.0 - part) * Vector::unit(k) + part * Vector::unit((k + 1) % 3);
            Foot { weights, is_on_face: false.into(), rank: (arm - part * side).norm_squared() }
        };
        let mut edge = on_edge(0).or_nearer(on_edge(1)).or_nearer(on_edge(2));
        edge.rank = edge.rank * (1.0 + 2.0 * slack) + (point - a).norm_squared() * (slack * slack);
        let rank = select::<T>(is_above, to_face, f64::INFINITY);
        edge.or_nearer(Foot { weights, is_on_face: true.into(), rank })
    }

    pub fn crossing(self, ray: RayFrame<T>) -> Crossing<T> {
        let arms = self.0.map(|corner| corner - ray.origin);
        let seen = arms.map(|arm| ray.across.map(|axis| arm.dot(axis)));
        let products = [0, 1, 2].map(|k| {
            let (from, to) = (seen[(k + 1) % 3], seen[(k + 2) % 3]);
            [from[0] * to[1], from[1] * to[0]]
        });
        let areas: Vector<T, 3> = vector(products.map(|[p, q]| p - q));
        let errors: Vector<T, 3> = vector(products.map(|[p, q]| p.abs() + q.abs()));
        let (errors, total) = (errors * T::epsilon().as_f64(), areas.sum());
        let is_seen = total.abs().gt(errors.sum());
        let is_within = (areas * total.sign() + errors).map(|area| area.ge(0.0)).all();
        let weights = areas / select::<T>(is_seen, total, 1.0);
        let distance = weights.dot(vector(arms.map(|arm| arm.dot(ray.along))));
        Crossing { happens: is_seen & is_within, weights, distance }
    }

    /// Positive from behind (Van Oosterom and Strackee, 1983).
    pub fn solid_angle(self, point: Vector<T, 3>) -> Expr<T> {
        let [a, b, c] = self.0.map(|corner| corner - point);
        let [ra, rb, rc] = [a, b, c].map(|arm| arm.norm_squared().sqrt());
        let cosine = ra * rb * rc + a.dot(b) * rc + b.dot(c) * ra + c.dot(a) * rb;
        2.0 * a.dot(self.normal()).atan2(cosine)
    }
}

impl<T: Real> Foot<T> {
    fn or_nearer(self, other: Self) -> Self {
        let wins = other.rank.lt(self.rank);
        Self {
            weights: select(wins, other.weights, self.weights),
            is_on_face: select::<bool>(wins, other.is_on_face, self.is_on_face),
            rank: select::<T>(wins, other.rank, self.rank),
        }
    }
}

/// Whether a square is large enough to divide by, and its reciprocal, or else 1.
fn reciprocal<T: Real>(square: Expr<T>) -> (Expr<bool>, Expr<T>) {
    let is_normal = square.ge(T::min_positive_value().as_f64());
    (is_normal, 1.0 / select::<T>(is_normal, square, 1.0))
}

/// The zero vector, such as the normal of a triangle without area, gets an arbitrary direction.
pub fn unit<T: Real>(vector: Vector<T, 3>) -> Vector<T, 3> {
    select(vector.map(|x| x.ne(0.0)).any(), vector, Vector::unit(0)).normalized()
}
