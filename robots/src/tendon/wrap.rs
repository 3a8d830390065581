//! The shortest route of a tendon around, or through, a sphere or an infinite cylinder.
//!
//! The route is found in a plane, as that past a circle. For a sphere, the plane holds the centre and
//! the two ends. For a cylinder, it is across the axis, and the route rises evenly along its way.

use costate::prelude::*;

use crate::{
    model::Shape,
    spatial::{Pose, Vector3},
};

/// Enough to find where a route touches a circle, even from ends that almost lie on it.
const NEWTON_STEPS: usize = 12;

/// A route between two points.
#[derive(Clone, Copy)]
pub struct Route<T, const N: usize> {
    pub length: Expr<T>,
    /// The unit vectors along which it leaves the first point and arrives at the second.
    pub directions: [Vector<T, N>; 2],
}

impl<T: Real, const N: usize> Route<T, N> {
    /// If the points coincide, the direction is along x.
    pub fn straight([start, end]: [Vector<T, N>; 2]) -> Self {
        let coincide = (end - start).norm_squared().lt(1e-30);
        let along: Vector<T, N> = select(coincide, Vector::unit(0), end - start);
        let length = along.norm_squared().sqrt();
        Self { length: select(coincide, 0.0, length), directions: [along * (1.0 / length); 2] }
    }

    /// `other()` where the condition holds, and this route elsewhere.
    fn unless(self, condition: Expr<bool>, other: impl Fn() -> Self) -> Self {
        let parts = |route: Self| (route.length, route.directions);
        let (length, directions) = match condition.constant() {
            Some(holds) => parts(if holds { other() } else { self }),
            None => if_else(condition, || parts(other()), || parts(self)),
        };
        Self { length, directions }
    }
}

pub struct Obstacle<T> {
    pub shape: Shape,
    pub pose: Pose<T>,
    pub radius: Expr<T>,
}

impl<T: Real> Obstacle<T> {
    /// The route that passes on the side of `side`, or through the obstacle if `side` is inside it.
    /// An end that is inside ignores the obstacle.
    pub fn route(&self, ends: [Vector3<T>; 2], side: Option<Vector3<T>>) -> Route<T, 3> {
        let from_centre = |point| point - self.pose.position;
        let axes = match self.shape {
            Shape::Sphere => self.plane_through(ends.map(from_centre)),
            _ => self.pose.rotation,
        };
        let local = |point| axes.transpose() * from_centre(point);
        let in_plane = |point| vector([local(point).x(), local(point).y()]);
        let circle = Circle { radius: self.radius, ends: ends.map(in_plane) };
        let rise = local(ends[1]).z() - local(ends[0]).z();
        let lifted = |flat: Route<T, 2>| {
            let length = (flat.length.squared() + rise.squared()).sqrt();
            let lift = |along: Vector<T, 2>| {
                axes * vector([along.x() * flat.length, along.y() * flat.length, rise]) / length
            };
            Route { length, directions: flat.directions.map(lift) }
        };

        let is_outside = |end: usize| circle.ends[end].norm_squared().gt(self.radius.squared());
        let is_obstacle = is_outside(0) & is_outside(1);
        let must_enter = side.map_or(false.into(), |side| {
            from_centre(side).norm_squared().lt(self.radius.squared())
        });
        let direct = angle(circle.ends[0], circle.ends[1]);
        let winding = side.map(in_plane).map_or(direct, |side| {
            let side = select(must_enter, circle.ends[0], side);
            angle(circle.ends[0], side) + angle(side, circle.ends[1])
        });
        let is_blocked = circle.arc(winding).gt(0.0);
        Route::straight(ends)
            .unless(is_obstacle & !must_enter & is_blocked, || lifted(circle.around(winding)))
            .unless(is_obstacle & must_enter & !is_blocked, || lifted(circle.touching(direct)))
    }

    /// Axes whose first two span a plane through the centre and two points, given from the centre.
    fn plane_through(&self, [start, end]: [Vector3<T>; 2]) -> Matrix<T, 3, 3> {
        let unit = |along: Vector3<T>| Route::straight([Vector::zero(), along]).directions[0];
        let first = unit(start);
        let normal = first.cross(unit(end));
        // Points in line with the centre leave the plane open, and MuJoCo takes this one.
        let sizes = (self.pose.rotation.transpose() * first).map(Expr::abs);
        let is_largest =
            |k: usize| sizes[k].gt(sizes[(k + 1) % 3]) & sizes[k].gt(sizes[(k + 2) % 3]);
        let others = vector([is_largest(1) | is_largest(2), !is_largest(1), !is_largest(2)]);
        let in_line = normal.norm_squared().lt((8.0 * T::epsilon().as_f64()).powi(2));
        let normal = unit(select(in_line, first.cross(self.pose.rotation * others.cast()), normal));
        let second = unit(normal.cross(first));
        Matrix::from_columns([first, second, first.cross(second)])
    }
}

/// The anticlockwise angle from one vector to another, between -π and π.
fn angle<T: Real>(from: Vector<T, 2>, to: Vector<T, 2>) -> Expr<T> {
    let (sine, cosine) = (from.cross(to), from.dot(to));
    sine.atan2(select::<T>(sine.eq(0.0) & cosine.eq(0.0), 1.0, cosine))
}

/// A circle about the origin, and the ends of a route.
struct Circle<T> {
    radius: Expr<T>,
    ends: [Vector<T, 2>; 2],
}

impl<T: Real> Circle<T> {
    /// The length of the tangent from each end, if it is outside.
    fn tangents(&self) -> [Expr<T>; 2] {
        self.ends.map(|end| {
            let square = end.norm_squared() - self.radius.squared();
            select::<T>(square.gt(0.0), square, 1.0).sqrt()
        })
    }

    /// The part of a winding angle that is left between the two tangents.
    fn arc(&self, winding: Expr<T>) -> Expr<T> {
        self.tangents().iter().fold(winding.abs(), |arc, tangent| arc - tangent.atan2(self.radius))
    }

    /// The route along two lines that pass the centre at the signed distance `arm`, and come nearest
    /// to it at the distances `reaches` from the ends.
    fn route(&self, length: Expr<T>, arm: Expr<T>, reaches: [Expr<T>; 2]) -> Route<T, 2> {
        let direction = |end: Vector<T, 2>, outwards: Expr<T>| {
            (end * outwards + vector([-end.y(), end.x()]) * arm) / end.norm_squared()
        };
        let directions =
            [direction(self.ends[0], -reaches[0]), direction(self.ends[1], reaches[1])];
        Route { length, directions }
    }

    /// The route that winds around the circle by this angle.
    fn around(&self, winding: Expr<T>) -> Route<T, 2> {
        let tangents = self.tangents();
        let length = tangents[0] + tangents[1] + self.radius * self.arc(winding);
        self.route(length, winding.sign() * self.radius, tangents)
    }

    /// The shortest route that touches the circle, for ends that see each other and are `apart` by this
    /// angle. It is reflected there, as by a mirror.
    fn touching(&self, apart: Expr<T>) -> Route<T, 2> {
        // For an angle of incidence: the arm of both lines, their reaches, and half the chord of each.
        let lines = |incidence: Expr<T>| {
            let arm = self.radius * incidence.sin();
            let reaches = self.ends.map(|end| (end.norm_squared() - arm.squared()).sqrt());
            (arm, reaches, self.radius * incidence.cos())
        };
        let newton_step = |incidence: Expr<T>| {
            let (arm, reaches, half_chord) = lines(incidence);
            let span: Expr<T> = reaches.iter().map(|&reach| incidence - arm.atan2(reach)).sum();
            let slope: Expr<T> = reaches.iter().map(|&reach| 1.0 - half_chord / reach).sum();
            incidence - (span - apart.abs()) / slope.clamp(T::epsilon(), f64::INFINITY)
        };
        // The angle that the two lines span is convex in that of incidence, so Newton's method
        // descends to the root from a grazing angle.
        let grazing = Expr::from(std::f64::consts::FRAC_PI_2);
        let root = if newton_step(grazing).constant().is_some() {
            (0..NEWTON_STEPS).fold(grazing, |incidence, _| newton_step(incidence))
        } else {
            let incidence = var::<T>(grazing);
            repeat(NEWTON_STEPS, |_| incidence.set(stop_gradient(newton_step(incidence.get()))));
            incidence.get()
        };
        // Two more steps give the root its first and second derivatives.
        let incidence = newton_step(newton_step(root));
        let (arm, reaches, half_chord) = lines(incidence);
        let arm = select(apart.lt(0.0), -arm, arm);
        self.route(reaches[0] + reaches[1] - 2.0 * half_chord, arm, reaches)
    }
}
