//! The mass and the inertia of shapes, and of several parts together.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI};

use nalgebra::Matrix3;

use super::orientation::{Rotation, Transform, Vec3};
use crate::model::Shape;

/// MuJoCo takes a smaller mass, volume or moment of inertia for none.
pub const NEGLIGIBLE: f64 = 1e-14;

#[derive(Clone, Copy, Default)]
pub struct MassProperties {
    pub mass: f64,
    /// The principal moments.
    pub moments: Vec3,
    /// The centre of mass and the principal axes.
    pub frame: Transform,
}

impl MassProperties {
    /// From the inertia tensor about the centre of mass.
    pub fn from_tensor(mass: f64, centre: Vec3, tensor: Matrix3<f64>) -> Self {
        Self::from_rough_tensor(mass, centre, tensor, 1e-15)
    }

    /// The same, where products of inertia count as zero below `noise` times the largest moment.
    pub fn from_rough_tensor(mass: f64, centre: Vec3, tensor: Matrix3<f64>, noise: f64) -> Self {
        let (moments, axes) = principal_axes(tensor, noise);
        Self { mass, moments, frame: Transform::from_parts(centre.into(), axes) }
    }

    /// Those of a primitive of unit density. That of a shell is a mass per area.
    pub fn of_primitive(shape: Shape, size: [f64; 3], is_shell: bool) -> Self {
        let size = Vec3::from(size);
        let pieces = if is_shell { shell(shape, size) } else { solid(shape, size) };
        let second: Vec3 = pieces.iter().map(|&(mass, mean_squares)| mean_squares * mass).sum();
        Self {
            mass: pieces.iter().map(|(mass, _)| mass).sum(),
            moments: Vec3::new(second.y + second.z, second.x + second.z, second.x + second.y),
            frame: Transform::identity(),
        }
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self { mass: self.mass * factor, moments: self.moments * factor, ..self }
    }

    pub fn moved(self, by: Transform) -> Self {
        Self { frame: by * self.frame, ..self }
    }

    pub fn tensor(&self) -> Matrix3<f64> {
        let axes = self.frame.rotation.to_rotation_matrix().into_inner();
        axes * Matrix3::from_diagonal(&self.moments) * axes.transpose()
    }

    /// Those of the parts that have mass, if any has. A single part keeps its axes.
    pub fn sum(parts: impl IntoIterator<Item = Self>) -> Option<Self> {
        let parts = Vec::from_iter(parts.into_iter().filter(|part| part.mass > NEGLIGIBLE));
        if parts.len() <= 1 { parts.first().copied() } else { Some(Self::combined(&parts)) }
    }

    /// Those of parts of which at least one has mass.
    pub fn combined(parts: &[Self]) -> Self {
        let mass: f64 = parts.iter().map(|part| part.mass).sum();
        let position = |part: &Self| part.frame.translation.vector;
        let centre = parts.iter().map(|part| position(part) * part.mass).sum::<Vec3>() / mass;
        let about_centre = |part: &Self| {
            let arm = (position(part) - centre).cross_matrix();
            part.tensor() - arm * arm * part.mass
        };
        Self::from_tensor(mass, centre, parts.iter().map(about_centre).sum())
    }
}

/// The tensor with the entries xx, yy, zz, xy, xz and yz.
pub fn symmetric([xx, yy, zz, xy, xz, yz]: [f64; 6]) -> Matrix3<f64> {
    Matrix3::new(xx, xy, xz, xy, yy, yz, xz, yz, zz)
}

/// A mass, and the means of x², y² and z² over it.
type Piece = (f64, Vec3);

fn solid(shape: Shape, size: Vec3) -> Vec<Piece> {
    let (r, h) = (size.x, size.y);
    let (rr, ball) = (r * r, 4.0 / 3.0 * PI * r.powi(3));
    let barrel = (2.0 * PI * rr * h, Vec3::new(rr / 4.0, rr / 4.0, h * h / 3.0));
    let squares = size.component_mul(&size);
    match shape {
        Shape::Sphere => vec![(ball, Vec3::repeat(rr / 5.0))],
        Shape::Capsule => {
            vec![barrel, (ball, Vec3::repeat(rr / 5.0) + Vec3::z() * h * (h + 0.75 * r))]
        }
        Shape::Cylinder => vec![barrel],
        Shape::Ellipsoid => vec![(4.0 / 3.0 * PI * size.product(), squares / 5.0)],
        Shape::Box => vec![(8.0 * size.product(), squares / 3.0)],
        Shape::Plane | Shape::Mesh(_) => Vec::new(),
    }
}

fn shell(shape: Shape, size: Vec3) -> Vec<Piece> {
    let (r, h) = (size.x, size.y);
    let (rr, ball) = (r * r, 4.0 * PI * r * r);
    let tube = (4.0 * PI * r * h, Vec3::new(rr / 2.0, rr / 2.0, h * h / 3.0));
    match shape {
        Shape::Sphere => vec![(ball, Vec3::repeat(rr / 3.0))],
        Shape::Capsule => vec![tube, (ball, Vec3::repeat(rr / 3.0) + Vec3::z() * h * (h + r))],
        Shape::Cylinder => vec![tube, (2.0 * PI * rr, Vec3::new(rr / 4.0, rr / 4.0, h * h))],
        Shape::Ellipsoid => {
            // Thomsen's formula for the area, spread as a layer that adds a micrometre to each radius.
            const POWER: f64 = 1.6075;
            let mean = size.map(|radius| (size.product() / radius).powf(POWER)).mean();
            let [inner, outer] = [size, size.add_scalar(1e-6)].map(|size| solid(shape, size)[0]);
            let mean_squares = (outer.1 * outer.0 - inner.1 * inner.0) / (outer.0 - inner.0);
            vec![(4.0 * PI * mean.powf(1.0 / POWER), mean_squares)]
        }
        Shape::Box => Vec::from_iter((0..3).map(|normal| {
            let mut mean_squares = size.component_mul(&size) / 3.0;
            mean_squares[normal] *= 3.0;
            (8.0 * size.product() / size[normal], mean_squares)
        })),
        Shape::Plane | Shape::Mesh(_) => Vec::new(),
    }
}

/// The principal moments, from the largest down, and their axes.
///
/// Sensors show the directions of these axes, which a library's eigenvectors leave to chance. Jacobi's
/// rotations, followed by quarter turns that sort the moments, give the same directions as MuJoCo.
fn principal_axes(tensor: Matrix3<f64>, noise: f64) -> (Vec3, Rotation) {
    let turn = |axis, angle| Rotation::from_axis_angle(&Vec3::ith_axis(axis), angle);
    let seen_from = |axes: Rotation| {
        let matrix = axes.to_rotation_matrix().into_inner();
        matrix.transpose() * tensor * matrix
    };
    let (scale, mut axes) = (tensor.amax(), Rotation::identity());
    for _ in 0..100 {
        let seen = seen_from(axes);
        let product_about = |axis: usize| seen[((axis + 1) % 3, (axis + 2) % 3)];
        let axis = Vec3::from_fn(|axis, _| product_about(axis)).iamax();
        if product_about(axis).abs() <= noise * scale {
            break;
        }
        let difference = seen.diagonal()[(axis + 1) % 3] - seen.diagonal()[(axis + 2) % 3];
        let angle = match difference == 0.0 {
            true => [-FRAC_PI_4, FRAC_PI_4, -FRAC_PI_4][axis],
            false => 0.5 * (2.0 * product_about(axis) / difference).atan(),
        };
        axes *= turn(axis, angle);
        axes.renormalize();
    }
    let mut moments = seen_from(axes).diagonal();
    for first in [0, 1, 0] {
        if moments[first] < moments[first + 1] - noise.max(1e-12) * scale {
            moments.swap_rows(first, first + 1);
            axes *= turn((first + 2) % 3, FRAC_PI_2);
        }
    }
    (moments, axes)
}
