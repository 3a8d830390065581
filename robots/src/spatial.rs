//! Poses, and the spatial vectors and inertias of rigid-body dynamics, along the world's axes.

use std::ops::{Add, AddAssign, Mul, Neg, Sub};

use costate::{physics::Quaternion, prelude::*};

use crate::model::Placement;

pub type Vector3<T> = Vector<T, 3>;
pub type Matrix3<T> = Matrix<T, 3, 3>;

/// Whether a value is zero in every state. Such terms cost nothing, so dense vectors and matrices
/// of expressions serve as sparse ones.
pub fn is_zero<T: Real>(value: Expr<T>) -> bool {
    value.constant() == Some(T::of(0.0))
}

/// The products of two vectors' entries.
pub fn scaled<T: Real, const N: usize>(vector: Vector<T, N>, by: Vector<T, N>) -> Vector<T, N> {
    vector.zip_with(by, |entry, factor| entry * factor)
}

/// A position and an orientation.
#[derive(Clone, Copy, Debug)]
pub struct Pose<T> {
    pub position: Vector3<T>,
    pub rotation: Matrix3<T>,
}

impl<T: Real> Pose<T> {
    pub fn of(placement: &Placement) -> Self {
        Self { position: vector(placement.pos), rotation: constant_rotation(placement.quat) }
    }

    /// Takes a point from this frame to the one outside.
    pub fn apply(self, point: Vector3<T>) -> Vector3<T> {
        self.position + self.rotation * point
    }

    /// Takes a point from outside into this frame.
    pub fn unapply(self, point: Vector3<T>) -> Vector3<T> {
        self.rotation.transpose() * (point - self.position)
    }
}

impl<T: Real> Mul for Pose<T> {
    type Output = Self;

    fn mul(self, inner: Self) -> Self {
        Self { position: self.apply(inner.position), rotation: self.rotation * inner.rotation }
    }
}

/// The matrix of a quaternion. Entries within rounding of 0 or ±1 are made exact, so that a quarter
/// turn costs no arithmetic.
pub fn constant_rotation<T: Real>(quat: [f64; 4]) -> Matrix3<T> {
    let matrix = Quaternion::<f64>::from(vector(quat)).matrix();
    matrix.map(|entry| select((entry - entry.round()).abs().lt(1e-15), entry.round(), entry)).cast()
}

/// A velocity, an acceleration or a force of a rigid body, about some point.
#[derive(Clone, Copy, Debug)]
pub struct Spatial<T> {
    /// The angular velocity or acceleration, or the torque.
    pub angular: Vector3<T>,
    pub linear: Vector3<T>,
}

impl<T: Real> Spatial<T> {
    pub fn zero() -> Self {
        Self { angular: Vector::zero(), linear: Vector::zero() }
    }

    /// A force that acts at `point`.
    pub fn force_at(force: Vector3<T>, point: Vector3<T>) -> Self {
        Self { angular: point.cross(force), linear: force }
    }

    /// The angular part, then the linear one.
    pub fn from_fn(mut entry: impl FnMut(usize) -> Expr<T>) -> Self {
        Self { angular: Vector::from_fn(&mut entry), linear: Vector::from_fn(|k| entry(3 + k)) }
    }

    pub fn entries(self) -> [Expr<T>; 6] {
        std::array::from_fn(|k| if k < 3 { self.angular[k] } else { self.linear[k - 3] })
    }

    /// The same motion, about `point`.
    pub fn motion_about(self, point: Vector3<T>) -> Self {
        Self { linear: self.linear + self.angular.cross(point), ..self }
    }

    /// The same force, about `point`.
    pub fn force_about(self, point: Vector3<T>) -> Self {
        Self { angular: self.angular - point.cross(self.linear), ..self }
    }

    /// The power of a force along a motion.
    pub fn dot(self, other: Self) -> Expr<T> {
        self.entries().into_iter().zip(other.entries()).map(|(a, b)| a * b).sum()
    }

    /// The rate of change of a motion that moves with this velocity.
    pub fn cross_motion(self, motion: Self) -> Self {
        Self {
            angular: self.angular.cross(motion.angular),
            linear: self.angular.cross(motion.linear) + self.linear.cross(motion.angular),
        }
    }

    /// The rate of change of a force or a momentum that moves with this velocity.
    pub fn cross_force(self, force: Self) -> Self {
        Self {
            angular: self.angular.cross(force.angular) + self.linear.cross(force.linear),
            linear: self.angular.cross(force.linear),
        }
    }
}

impl<T: Real> Add for Spatial<T> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { angular: self.angular + other.angular, linear: self.linear + other.linear }
    }
}

impl<T: Real> AddAssign for Spatial<T> {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<T: Real> Neg for Spatial<T> {
    type Output = Self;

    fn neg(self) -> Self {
        Self { angular: -self.angular, linear: -self.linear }
    }
}

impl<T: Real> Sub for Spatial<T> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { angular: self.angular - other.angular, linear: self.linear - other.linear }
    }
}

impl<T: Real> Mul<Expr<T>> for Spatial<T> {
    type Output = Self;

    fn mul(self, factor: Expr<T>) -> Self {
        Self { angular: self.angular * factor, linear: self.linear * factor }
    }
}

/// The inertia of one or more bodies, about some point.
#[derive(Clone, Copy, Debug)]
pub struct Inertia<T> {
    pub mass: Expr<T>,
    /// The mass times the centre of mass.
    pub first_moment: Vector3<T>,
    pub rotational: Matrix3<T>,
}

impl<T: Real> Inertia<T> {
    pub fn zero() -> Self {
        Self { mass: Expr::zero(), first_moment: Vector::zero(), rotational: Matrix::zero() }
    }

    /// That of a body with these principal moments, whose inertial frame is at `frame`.
    pub fn new(mass: Expr<T>, moments: Vector3<T>, frame: Pose<T>) -> Self {
        let (centre, axes) = (frame.position, frame.rotation);
        let first_moment = centre * mass;
        // Less its repeated moment, a body of revolution needs only one of its axes.
        let is_equal = |a: usize, b: usize| is_zero(moments[a] - moments[b]);
        let common = if is_equal(1, 2) { moments[1] } else { moments[0] };
        let scaled = Matrix3::from_fn(|row, k| axes[(row, k)] * (moments[k] - common));
        let entry = |row: usize, column: usize| {
            let own = scaled.row(row).dot(axes.row(column));
            let others = [(row + 1) % 3, (row + 2) % 3].map(|k| first_moment[k] * centre[k]);
            match row == column {
                true => own + common + others[0] + others[1],
                false => own - first_moment[row] * centre[column],
            }
        };
        let rotational = Matrix::from_fn(|row, column| entry(row.max(column), row.min(column)));
        Self { mass, first_moment, rotational }
    }
}

impl<T: Real> AddAssign for Inertia<T> {
    fn add_assign(&mut self, other: Self) {
        self.mass += other.mass;
        self.first_moment += other.first_moment;
        self.rotational += other.rotational;
    }
}

impl<T: Real> Mul<Spatial<T>> for Inertia<T> {
    type Output = Spatial<T>;

    fn mul(self, motion: Spatial<T>) -> Spatial<T> {
        Spatial {
            angular: self.rotational * motion.angular + self.first_moment.cross(motion.linear),
            linear: motion.linear * self.mass - self.first_moment.cross(motion.angular),
        }
    }
}
