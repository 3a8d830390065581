//! Spheres and capsules against boxes, and spheres against cylinders, whose section is a rectangle.

use costate::prelude::*;

use super::{
    solid::{Solid, greatest, side},
    touch::Touch,
};
use crate::spatial::{Vector3, scaled};

/// A component of a unit vector below this counts as none.
const NEGLIGIBLE: f64 = 1e-12;

fn clamped<T: Real, const N: usize>(point: Vector<T, N>, size: Vector<T, N>) -> Vector<T, N> {
    point.zip_with(size, |coordinate, half| coordinate.clamp(-half, half))
}

/// The signed distance of a point from a box about the origin, and the direction in which it falls.
fn signed_distance<T: Real, const N: usize>(
    point: Vector<T, N>,
    size: Vector<T, N>,
) -> (Expr<T>, Vector<T, N>) {
    let offset = clamped(point, size) - point;
    let is_inside = offset.norm_squared().lt(1e-30);
    let outside = select::<T>(is_inside, 1.0, offset.norm_squared()).sqrt();
    let face = |k: usize| (point[k].abs() - size[k], Vector::unit(k) * -side(point[k]));
    let (inside, inwards) = greatest::<T, Vector<T, N>>((0..N).map(face));
    (select(is_inside, inside, outside), select(is_inside, inwards, offset * (1.0 / outside)))
}

/// The contact of a ball with `solid`. The centre and the normal are in the solid's frame.
fn ball<T: Real>(
    solid: &Solid<T>,
    centre: Vector3<T>,
    radius: Expr<T>,
    (from_centre, normal): (Expr<T>, Vector3<T>),
) -> Touch<T> {
    let point = solid.pose.apply(centre + normal * (0.5 * (from_centre + radius)));
    Touch::new(point, solid.pose.rotation * normal, from_centre - radius)
}

pub fn sphere_box<T: Real>(sphere: &Solid<T>, cuboid: &Solid<T>) -> Touch<T> {
    let centre = cuboid.pose.unapply(sphere.pose.position);
    ball(cuboid, centre, sphere.size[0], signed_distance(centre, cuboid.size))
}

pub fn sphere_cylinder<T: Real>(sphere: &Solid<T>, cylinder: &Solid<T>) -> Touch<T> {
    let centre = cylinder.pose.unapply(sphere.pose.position);
    let radial = vector([centre.x(), centre.y(), Expr::zero()]);
    let is_on_axis = radial.norm_squared().lt(1e-30);
    let radial: Vector3<T> = select(is_on_axis, Vector::unit(0), radial);
    let outwards = radial * (1.0 / radial.norm_squared().sqrt());
    let in_section = vector([centre.dot(outwards), centre.z()]);
    let (distance, normal) =
        signed_distance(in_section, vector([cylinder.size[0], cylinder.size[1]]));
    let normal = outwards * normal[0] + Vector::unit(2) * normal[1];
    ball(cylinder, centre, sphere.size[0], (distance, normal))
}

/// The contacts of two balls on the axis: the nearest, and one further along that lets the capsule lie.
///
/// If the axis enters the box, the capsule is first moved out until it only touches. The contacts
/// found there are deepened by that move, and go half of the way back.
pub fn capsule_box<T: Real>(capsule: &Solid<T>, cuboid: &Solid<T>) -> [Touch<T>; 2] {
    let mut axis = AxisByBox {
        middle: cuboid.pose.unapply(capsule.pose.position),
        direction: cuboid.pose.rotation.transpose() * capsule.axis(),
        half: capsule.size[1],
        size: cuboid.size,
    };
    let (radius, (separation, outwards)) = (capsule.size[0], axis.separation());
    let moved = select::<T>(separation.le(0.0), radius - separation, 0.0);
    axis.middle += outwards * moved;

    let (nearest, sides) = axis.nearest();
    let (further, has_further) = axis.further(nearest, sides);
    [(nearest, true.into()), (further, has_further)].map(|(along, exists)| {
        let centre = axis.at(along);
        let found = signed_distance(centre, cuboid.size);
        let touch = ball(cuboid, centre - outwards * (0.5 * moved), radius, found);
        Touch { distance: touch.distance - moved, exists, ..touch }
    })
}

/// The axis of a capsule, in the frame of a box.
struct AxisByBox<T> {
    middle: Vector3<T>,
    direction: Vector3<T>,
    /// Half its length.
    half: Expr<T>,
    /// That of the box.
    size: Vector3<T>,
}

impl<T: Real> AxisByBox<T> {
    fn at(&self, along: Expr<T>) -> Vector3<T> {
        self.middle + self.direction * along
    }

    /// The direction, with no component that is too small to divide by.
    fn divisors(&self) -> Vector3<T> {
        self.direction.map(|part| select(part.abs().lt(NEGLIGIBLE), -NEGLIGIBLE, part))
    }

    /// The widest gap along a separating axis, which is negative if the axis enters the box, and its
    /// direction from the box.
    fn separation(&self) -> (Expr<T>, Vector3<T>) {
        let gap = |normal: Vector3<T>, reach: Expr<T>| {
            let height = normal.dot(self.middle);
            (height.abs() - normal.map(Expr::abs).dot(self.size) - reach, normal * -side(-height))
        };
        let face = |k: usize| gap(Vector::unit(k), self.half * self.direction[k].abs());
        let edge = |k: usize| {
            let across = Vector3::unit(k).cross(self.direction);
            let is_parallel = across.norm_squared().lt(T::epsilon());
            let length = select::<T>(is_parallel, 1.0, across.norm_squared()).sqrt();
            gap(across * (1.0 / length), select::<T>(is_parallel, T::max_value(), 0.0))
        };
        greatest::<T, Vector3<T>>((0..3).map(face).chain((0..3).map(edge)))
    }

    /// The first place along the axis that is nearest to the box. For each coordinate, also whether
    /// it is below (-1), within (0) or above (1) the box there, which tells a face, an edge or a corner.
    fn nearest(&self) -> (Expr<T>, Vector3<T>) {
        // The squared distance is convex along the line. So its slope where the line enters and leaves
        // each slab of the box shows on which side of that slab its minimum lies.
        let sides = Vector3::from_fn(|k| {
            let heading = side(self.divisors()[k]);
            let slope_at = |bound: Expr<T>| -> Expr<T> {
                let point = self.at((bound - self.middle[k]) / self.divisors()[k]);
                let terms = scaled(self.direction, point - clamped(point, self.size));
                terms[(k + 1) % 3] + terms[(k + 2) % 3]
            };
            let is_before = slope_at(-heading * self.size[k]).ge(0.0);
            let is_beyond = slope_at(heading * self.size[k]).lt(0.0);
            select(is_before, -heading, select::<T>(is_beyond, heading, 0.0))
        });
        let on_line = self.nearest_to(sides);
        let along = on_line.clamp(-self.half, self.half);
        (along, select(on_line.abs().lt(self.half), sides, self.sides_of_end(along)))
    }

    /// Where the whole line is nearest to the corner, or to the line of the edge, that has these sides.
    fn nearest_to(&self, sides: Vector3<T>) -> Expr<T> {
        let outside = scaled(self.direction, sides.map(Expr::abs));
        let square = outside.norm_squared().clamp(NEGLIGIBLE * NEGLIGIBLE, f64::INFINITY);
        outside.dot(scaled(sides, self.size) - self.middle) / square
    }

    /// As in MuJoCo, an end by an edge counts as by a corner if the line passes the edge beyond that.
    fn sides_of_end(&self, end: Expr<T>) -> Vector3<T> {
        let sides_at =
            |along| (self.at(along) - clamped(self.at(along), self.size)).map(Expr::sign);
        let sides = sides_at(end);
        let passing = sides_at(self.nearest_to(sides));
        let is_kept = self.lies_along(sides);
        Vector::from_fn(|k| select(is_kept | sides[k].ne(0.0), sides[k], passing[k]))
    }

    /// Whether the sides are those of a face, or of an edge that is parallel to the axis.
    fn lies_along(&self, sides: Vector3<T>) -> Expr<bool> {
        let rising = scaled(self.direction, sides).norm_squared();
        sides.norm_squared().lt(1.5) | rising.lt((8.0 * T::epsilon().as_f64()).powi(2))
    }

    /// Where the axis, followed from its nearest place along a face or an edge, ends or has crossed the
    /// box. There is no such place if it points at an edge or a corner.
    fn further(&self, nearest: Expr<T>, sides: Vector3<T>) -> (Expr<T>, Expr<bool>) {
        let rising = scaled(self.direction, sides);
        let lean = rising.dot(rising.map(Expr::abs));
        let is_inner = nearest.abs().lt(self.half);
        let lies_along = self.lies_along(sides);
        let way = -side(select::<T>(lies_along, nearest, lean));

        let start =
            |k: usize| select::<T>(sides[k].eq(0.0), self.at(nearest)[k], sides[k] * self.size[k]);
        let heading = self.divisors() * way;
        let travel = (0..3).fold(self.half - way * nearest, |travel, k| {
            let exit = (side(heading[k]) * self.size[k] - start(k)) / heading[k];
            select(exit.lt(travel) & (heading[k] * sides[k]).le(0.0), exit, travel)
        });
        let has =
            |sign: f64| scaled(self.divisors(), sides).map(|part| (part * sign).gt(0.0)).any();
        (nearest + way * travel, is_inner | lies_along | (has(1.0) & has(-1.0)))
    }
}
