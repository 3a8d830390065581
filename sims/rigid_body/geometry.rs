//! Boxes with round corners, which include discs and rods, and where two of them touch.

use std::f64::consts::PI;

use costate::{physics::SignedDistance, prelude::*};

/// A place and an angle; or their rates; or a force and a torque.
pub type Planar<T> = Vector<T, 3>;

/// All that lies within `radius` of a box, which reaches `core` each way from the body's centre.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outline {
    pub core: [f64; 2],
    pub radius: f64,
}

impl Outline {
    /// The distinct corners of the core, anticlockwise: one for a disc, and two for a rod.
    pub fn corners(self) -> Vec<[f64; 2]> {
        let [a, b] = self.core;
        match (a > 0.0, b > 0.0) {
            (true, true) => vec![[a, b], [-a, b], [-a, -b], [a, -b]],
            (false, false) => vec![[0.0; 2]],
            _ => vec![[a, b], [-a, -b]],
        }
    }

    /// The greatest distance from the centre.
    pub fn reach(self) -> f64 {
        self.core[0].hypot(self.core[1]) + self.radius
    }

    /// The moment of inertia for each unit of evenly spread mass.
    pub fn inertia(self) -> f64 {
        let Self { core: [a, b], radius: r } = self;
        let rectangle = |a: f64, b: f64| 4.0 / 3.0 * a * b * (a * a + b * b);
        let cross = rectangle(a + r, b) + rectangle(a, b + r) - rectangle(a, b);
        let corners = PI * r * r * (0.5 * r * r + a * a + b * b) + 8.0 / 3.0 * (a + b) * r.powi(3);
        (cross + corners) / (4.0 * a * b + 4.0 * r * (a + b) + PI * r * r)
    }

    /// As a kernel reads it: the core, then the radius.
    pub fn numbers(self) -> [f64; 3] {
        [self.core[0], self.core[1], self.radius]
    }
}

pub fn place<T: Real>(pose: Planar<T>) -> Vector<T, 2> {
    vector([pose.x(), pose.y()])
}

pub fn rotation<T: Real>(pose: Planar<T>) -> Matrix<T, 2, 2> {
    let (cos, sin) = (pose.z().cos(), pose.z().sin());
    Matrix::from_rows([[cos, -sin], [sin, cos]])
}

/// Where a point of a body is, given its place in the body's own frame.
pub fn locate<T: Real>(pose: Planar<T>, own: Vector<T, 2>) -> Vector<T, 2> {
    place(pose) + rotation(pose) * own
}

/// Maps a body's velocity to that of its material at `point`. The transpose maps a force there to a
/// force and a torque.
pub fn lever<T: Real>(pose: Planar<T>, point: Vector<T, 2>) -> Matrix<T, 2, 3> {
    let arm = point - place(pose);
    Matrix::from_columns([Vector::unit(0), Vector::unit(1), vector([-arm.y(), arm.x()])])
}

/// A round corner of one body, and the nearest part of another.
pub struct Touch<T> {
    pub gap: Expr<T>,
    /// What each body's velocity adds to the speeds of parting and of sliding.
    pub rates: [Matrix<T, 2, 3>; 2],
}

impl<T: Real> Touch<T> {
    /// `corner` is of the first body. The outlines are as [`Outline::numbers`] gives them.
    pub fn new(poses: [Planar<T>; 2], outlines: [Vector<T, 3>; 2], corner: Vector<T, 2>) -> Self {
        let (centre, turn) = (locate(poses[0], corner), rotation(poses[1]));
        let ([.., own_radius], [a, b, radius]) = (outlines[0].entries(), outlines[1].entries());
        let core =
            SignedDistance::cuboid(turn.transpose() * (centre - place(poses[1])), vector([a, b]));
        let normal = turn * core.normal;
        let axes = Matrix::from_rows([normal.entries(), [-normal.y(), normal.x()]]);
        // One point for both, so that an impulse keeps their angular momentum.
        let [first, second] = poses.map(|pose| axes * lever(pose, centre - own_radius * normal));
        Self { gap: core.distance - (own_radius + radius), rates: [first, -second] }
    }

    /// How fast the gap grows.
    pub fn parting(&self, velocities: [Planar<T>; 2]) -> Expr<T> {
        (self.rates[0] * velocities[0] + self.rates[1] * velocities[1]).x()
    }
}
