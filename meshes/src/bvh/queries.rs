//! What a kernel can ask a hierarchy. All lengths here are multiplied by its `scale`, except in the
//! arguments and results of public methods.

use std::f64::consts::PI;

use costate::{physics::SignedDistance, prelude::*};

use super::Bvh;
use super::summary::Summary;
use super::triangle::{RayFrame, Triangle, rounding, unit};

/// A node counts as a dipole from this many of its radii away (Barill et al., 2018).
const FAR: f64 = 2.0;
/// The least winding number of a point inside. A flat sheet comes close to a half, and has no inside.
const INSIDE: f64 = 0.51;
/// Stands for a zero component of a ray's direction, so that no product of zero and infinity arises.
const TINY: f64 = 1e-20;

/// The result of a query. If nothing is `found`, the `distance` is the query's reach, and the rest
/// has no meaning.
#[derive(Clone, Copy, Debug)]
pub struct SurfacePoint<T> {
    /// Whether there is such a point within reach.
    pub found: Expr<bool>,
    /// How far it is from the query's point, or from the ray's origin.
    pub distance: Expr<T>,
    /// Where it is.
    pub position: Vector<T, 3>,
    /// Its triangle, as a cell of [`Mesh::triangles`](crate::Mesh::triangles).
    pub triangle: Expr<i32>,
    /// The vertices of that triangle.
    pub vertices: Vector<i32, 3>,
    /// The barycentric weight of each of those vertices.
    pub weights: Vector<T, 3>,
    /// The unit normal of the triangle, on the side from which its vertices run anticlockwise.
    pub normal: Vector<T, 3>,
}

/// What a search has found.
#[derive(Clone, Copy)]
struct Winner<T> {
    found: Expr<bool>,
    number: Expr<i32>,
    /// From the present positions, so it has derivatives.
    triangle: Triangle<T>,
}

impl<T: Real> Bvh<T> {
    /// In a kernel: the closest point of the surface, if it is less than `reach` from `point`. The reach
    /// may be infinite; a short one makes the search much faster.
    #[track_caller]
    pub fn closest_point(&self, point: Vector<T, 3>, reach: impl Into<Expr<T>>) -> SurfacePoint<T> {
        let (point, reach) = (point * self.scale, reach.into());
        let winner = self.nearest(point, reach * self.scale);
        let weights = winner.triangle.foot(point).weights;
        let distance = winner.triangle.offset(weights, point).norm();
        self.report(winner, weights, distance, reach)
    }

    /// In a kernel: the first point at which a ray meets the surface, from either side, if that is less
    /// than `reach` from `origin`. The reach may be infinite, and `direction` may have any length but zero.
    #[track_caller]
    pub fn cast_ray(
        &self,
        origin: Vector<T, 3>,
        direction: Vector<T, 3>,
        reach: impl Into<Expr<T>>,
    ) -> SurfacePoint<T> {
        let (origin, reach) = (origin * self.scale, reach.into());
        let winner = self.first_hit(origin, direction, reach * self.scale);
        let crossing = winner.triangle.crossing(RayFrame::new(origin, direction));
        self.report(winner, crossing.weights, crossing.distance, reach)
    }

    /// In a kernel: whether the surface winds more than half way around `point`. So a surface with
    /// holes, with parts that overlap, or that is inside out still has the inside that one would expect.
    #[track_caller]
    pub fn contains(&self, point: Vector<T, 3>) -> Expr<bool> {
        self.require_fitted();
        let (point, angle) = (stop_gradient(point * self.scale), var::<T>(0.0));
        // The verdict is reached inside the walk, so that a tape can keep it in place of walking again.
        let is_inside = var::<bool>(false);
        let add = |part: Expr<T>| {
            angle.add(part);
            is_inside.set(angle.get().abs().gt(4.0 * PI * INSIDE));
        };
        let rank = |node, is_waiting: Expr<bool>| {
            let Summary { centre, normal, radius, net_area, .. } = self.tree.summary(node);
            let square = (centre - point).norm_squared();
            let is_near = square.le((FAR * radius).squared());
            let seen = net_area * normal.dot(centre - point) / (square * square.sqrt());
            add(select::<T>(is_waiting & !is_near, seen, 0.0));
            (is_near, Expr::zero())
        };
        self.tree.walk(rank, |_, triangle| add(triangle.solid_angle(point)));
        is_inside.get()
    }

    /// In a kernel: the distance from the surface, which is negative where it [`contains`](Self::contains)
    /// the point, and the direction in which that grows. Both are smooth across a face.
    #[track_caller]
    pub fn signed_distance(&self, point: Vector<T, 3>) -> SignedDistance<T, 3> {
        let sign = select::<T>(self.contains(point), -1.0, 1.0);
        let point = point * self.scale;
        let Winner { triangle, .. } = self.nearest(point, f64::INFINITY.into());
        let (foot, facing) = (triangle.foot(point), unit(triangle.normal()));
        let (offset, height) =
            (triangle.offset(foot.weights, point), facing.dot(point - triangle.0[0]));

        // Within rounding of the surface, neither the winding number nor the offset tells the side.
        let size: Expr<T> = triangle.0.iter().map(|&corner| (point - corner).norm_squared()).sum();
        let touches = offset.norm_squared().le(size * rounding::<T>().powi(2));
        let side = select::<T>(touches, self.outwards, sign * height.sign());
        let uses_plane = touches | foot.is_on_face;
        let away = select(uses_plane, Vector::unit(0), offset);
        SignedDistance {
            distance: select::<T>(uses_plane, side * height, sign * away.norm()) / self.scale,
            normal: select(uses_plane, side * facing, sign * away.normalized()),
        }
    }

    #[track_caller]
    fn nearest(&self, point: Vector<T, 3>, reach: Expr<T>) -> Winner<T> {
        let (point, reach) = stop_gradient((point, reach));
        assert(
            !point.sum().is_nan() & reach.ge(0.0),
            "a closest point is sought from {} within {}",
            (point / self.scale, reach / self.scale),
        );
        let to_node = |node| self.tree.summary(node).square_distance(point);
        self.least(reach.squared(), to_node, |triangle| triangle.foot(point).rank)
    }

    #[track_caller]
    fn first_hit(
        &self,
        origin: Vector<T, 3>,
        direction: Vector<T, 3>,
        reach: Expr<T>,
    ) -> Winner<T> {
        let (origin, direction, reach) = stop_gradient((origin, direction, reach));
        let ray = RayFrame::new(origin, direction);
        let is_sound = (origin + ray.along).sum().is_finite() & direction.map(|x| x.ne(0.0)).any();
        let message = "a ray is cast from {} along {} as far as {}";
        assert(
            is_sound & reach.ge(0.0),
            message,
            (origin / self.scale, direction, reach / self.scale),
        );
        let slowness = ray.along.map(|x| 1.0 / select::<T>(x.abs().lt(TINY), TINY, x));
        let margin = rounding::<T>() * origin.map(Expr::abs).sum();
        let to_box = |node| {
            let bounds = self.tree.summary(node);
            let (low, high) = (bounds.low - (origin + margin), bounds.high - (origin - margin));
            let [low, high] = [low, high].map(|side| side.zip_with(slowness, |x, per| x * per));
            let enters =
                low.zip_with(high, Expr::min).entries().into_iter().fold(Expr::zero(), Expr::max);
            let [x, y, z] = low.zip_with(high, Expr::max).entries();
            select::<T>(enters.le(x.min(y).min(z)), enters, f64::INFINITY)
        };
        self.least(reach, to_box, |triangle| {
            let crossing = triangle.crossing(ray);
            let is_ahead = crossing.happens & crossing.distance.ge(0.0);
            select::<T>(is_ahead, crossing.distance, f64::INFINITY)
        })
    }

    /// The triangle of least `cost` below `limit`, by branch and bound.
    #[track_caller]
    fn least(
        &self,
        limit: Expr<T>,
        lower_bound: impl Fn(Expr<i32>) -> Expr<T>,
        cost: impl Fn(Triangle<T>) -> Expr<T>,
    ) -> Winner<T> {
        self.require_fitted();
        let (least, best) = (var::<T>(limit), var::<i32>(-1));
        let rank = |node, _| {
            let bound = lower_bound(node);
            (bound.lt(least.get()), bound)
        };
        self.tree.walk(rank, |slot, triangle| {
            let cost = cost(triangle);
            best.set(select::<i32>(cost.lt(least.get()), slot, best.get()));
            least.set(least.get().min(cost));
        });
        let number = self.tree.numbers.at(best.get().max(0));
        let corners = self.corners.at(number).entries();
        let triangle = Triangle(corners.map(|vertex| self.positions.at(vertex) * self.scale));
        Winner { found: best.get().ge(0), number, triangle }
    }

    fn report(
        &self,
        Winner { found, number, triangle }: Winner<T>,
        weights: Vector<T, 3>,
        distance: Expr<T>,
        reach: Expr<T>,
    ) -> SurfacePoint<T> {
        let first = triangle.0[0];
        SurfacePoint {
            found,
            distance: select::<T>(found, distance / self.scale, reach),
            position: (first - triangle.offset(weights, first)) / self.scale,
            triangle: number,
            vertices: self.corners.at(number),
            weights,
            normal: unit(triangle.normal()),
        }
    }
}
