//! Positions, and the five ways to write an orientation.

use nalgebra::{Isometry3, Quaternion, Unit, UnitQuaternion, Vector3};

use super::{attributes::Attributes, settings::Compiler, xml::Element};
use crate::{error::Result, model::Placement};

pub type Transform = Isometry3<f64>;
pub type Rotation = UnitQuaternion<f64>;
pub type Vec3 = Vector3<f64>;

pub const ORIENTATIONS: [&str; 5] = ["quat", "axisangle", "euler", "xyaxes", "zaxis"];

/// MuJoCo takes shorter vectors for zero.
const LEAST_NORM: f64 = 1e-7;

impl From<Transform> for Placement {
    fn from(transform: Transform) -> Self {
        let turn = transform.rotation;
        Self { pos: transform.translation.vector.into(), quat: [turn.w, turn.i, turn.j, turn.k] }
    }
}

pub fn transform_of(placement: Placement) -> Transform {
    let [w, x, y, z] = placement.quat;
    Transform::from_parts(placement.pos.into(), Unit::new_unchecked(Quaternion::new(w, x, y, z)))
}

pub fn read_transform(given: &Attributes, compiler: &Compiler) -> Result<Transform> {
    let pos = given.array::<3>("pos")?.unwrap_or_default();
    let mut rotation = Rotation::identity();
    for layer in &given.layers {
        rotation = read_rotation(layer, compiler)?.unwrap_or(rotation);
    }
    Ok(Transform::from_parts(pos.into(), rotation))
}

fn read_rotation(element: &Element, compiler: &Compiler) -> Result<Option<Rotation>> {
    let given = Attributes::of(element);
    let count = ORIENTATIONS.iter().filter(|name| given.text(name).is_some()).count();
    element.ensure(count <= 1, "the orientation is given in more than one way")?;
    Ok(if let Some(quat) = given.array("quat")? {
        Some(unit_quaternion(quat).ok_or_else(|| element.invalid("`quat` is zero"))?)
    } else if let Some([x, y, z, angle]) = given.array("axisangle")? {
        let axis = direction(Vec3::new(x, y, z), element, "axisangle")?;
        Some(Rotation::from_axis_angle(&axis, angle * compiler.angle))
    } else if let Some(angles) = given.array("euler")? {
        Some(euler(angles.map(|angle| angle * compiler.angle), compiler.eulerseq))
    } else if let Some(axes) = given.array::<6>("xyaxes")? {
        let x = *direction(Vec3::from_row_slice(&axes[..3]), element, "xyaxes")?;
        let y = Vec3::from_row_slice(&axes[3..]);
        let y = *direction(y - x * x.dot(&y), element, "xyaxes")?;
        Some(Rotation::from_basis_unchecked(&[x, y, x.cross(&y)]))
    } else if let Some(z) = given.array::<3>("zaxis")? {
        Some(turn_z_to(direction(z.into(), element, "zaxis")?))
    } else {
        None
    })
}

pub fn unit_quaternion([w, x, y, z]: [f64; 4]) -> Option<Rotation> {
    let quaternion = Quaternion::new(w, x, y, z);
    Unit::try_new(quaternion, LEAST_NORM).filter(|_| quaternion.norm().is_finite())
}

pub fn direction(vector: Vec3, element: &Element, attribute: &str) -> Result<Unit<Vec3>> {
    let unit = Unit::try_new(vector, LEAST_NORM).filter(|_| vector.norm().is_finite());
    unit.ok_or_else(|| element.invalid(format!("`{attribute}` gives no direction")))
}

/// Axes in lower case turn with the frame, and those in upper case stay fixed.
pub fn euler(angles: [f64; 3], sequence: &str) -> Rotation {
    sequence.bytes().zip(angles).fold(Rotation::identity(), |so_far, (letter, angle)| {
        let axis = Vec3::ith_axis(usize::from(letter.to_ascii_lowercase() - b'x'));
        let turn = Rotation::from_axis_angle(&axis, angle);
        if letter.is_ascii_lowercase() { so_far * turn } else { turn * so_far }
    })
}

/// The least rotation that takes the z axis to `target`. A half turn is about the x axis.
pub fn turn_z_to(target: Unit<Vec3>) -> Rotation {
    let across = Vec3::z().cross(&target);
    match Unit::try_new_and_get(across, LEAST_NORM) {
        Some((axis, sine)) => Rotation::from_axis_angle(&axis, sine.atan2(target.z)),
        None => Rotation::from_axis_angle(&Vec3::x_axis(), 0f64.atan2(target.z)),
    }
}
