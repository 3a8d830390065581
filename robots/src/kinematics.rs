//! Where the bodies are and how they move, from the coordinates of the joints.
//!
//! Each kinematic tree has an *origin* that travels with its root. Positions and spatial vectors are
//! taken about it, so a robot far from the world's origin loses no digits in `f32`.

use costate::{physics::Quaternion, prelude::*};

use crate::{
    Model,
    model::{Joint, JointKind, Placement},
    parameters::{Parameter, Parameters},
    spatial::{Inertia, Matrix3, Pose, Spatial, Vector3, constant_rotation},
};

/// The frame of a body.
#[derive(Clone, Copy)]
pub struct Frame<T> {
    /// The origin of its tree, in the world.
    pub origin: Vector3<T>,
    /// Its position from that origin, and its rotation in the world.
    pub pose: Pose<T>,
    /// The same rotation.
    pub quaternion: Quaternion<T>,
}

pub struct Kinematics<'a, T> {
    pub parameters: Parameters<'a, T>,
    pub frames: Vec<Frame<T>>,
    /// The motion of each degree of freedom at unit speed.
    pub axes: Vec<Spatial<T>>,
}

impl<'a, T: Real> Kinematics<'a, T> {
    pub fn new(parameters: Parameters<'a, T>, qpos: &[Expr<T>]) -> Self {
        let model = parameters.model;
        let pose = Pose { position: Vector::zero(), rotation: Matrix::identity() };
        let world = Frame { origin: Vector::zero(), pose, quaternion: Quaternion::identity() };
        let mut kinematics = Self { parameters, frames: vec![world], axes: Vec::new() };
        for (number, body) in model.bodies.iter().enumerate().skip(1) {
            let parent = kinematics.frames[body.parent];
            let position = parameters.vector(Parameter::BodyPosition, number);
            let rotation = constant_rotation(body.placement.quat);
            let mut frame = Frame {
                origin: parent.origin,
                pose: parent.pose * Pose { position, rotation },
                quaternion: parent.quaternion * vector(body.placement.quat).into(),
            };
            // The origin may move as long as no axis of a rotation has been taken about it.
            let mut carries_origin = model.bodies[body.parent].last_dof.is_none();
            for joint in &model.joints[body.joints.clone()] {
                if carries_origin {
                    frame.move_origin_to_body();
                }
                carries_origin &= joint.kind == JointKind::Slide;
                kinematics.axes.extend(frame.follow(joint, qpos, &model.qpos0));
            }
            if carries_origin {
                frame.move_origin_to_body();
            }
            kinematics.frames.push(frame);
        }
        kinematics
    }

    pub fn model(&self) -> &'a Model {
        self.parameters.model
    }

    /// The pose of something that is fixed to a body, from the origin of the body's tree.
    pub fn relative_pose(&self, body: usize, placement: &Placement) -> Pose<T> {
        self.frames[body].pose * Pose::of(placement)
    }

    /// The same in the world.
    pub fn pose(&self, body: usize, placement: &Placement) -> Pose<T> {
        let pose = self.relative_pose(body, placement);
        Pose { position: self.frames[body].origin + pose.position, ..pose }
    }

    /// Takes a position from the origin of the tree of the body `from` to that of the body `to`.
    pub fn rebased(&self, position: Vector3<T>, from: usize, to: usize) -> Vector3<T> {
        position + (self.frames[from].origin - self.frames[to].origin)
    }

    /// The centre of mass and the principal axes of a body, from the origin of its tree.
    pub fn inertial_frame(&self, body: usize) -> Pose<T> {
        let position = self.parameters.vector(Parameter::BodyCentreOfMass, body);
        let rotation = constant_rotation(self.model().bodies[body].inertial.quat);
        self.frames[body].pose * Pose { position, rotation }
    }

    /// The inertia of each body, about the origin of its tree.
    pub fn inertias(&self) -> Vec<Inertia<T>> {
        let inertia = |body| {
            let mass = self.parameters.scalar(Parameter::BodyMass, body);
            let moments = self.parameters.vector(Parameter::BodyInertia, body);
            Inertia::new(mass, moments, self.inertial_frame(body))
        };
        (0..self.frames.len()).map(inertia).collect()
    }

    /// For each degree of freedom, the motion of `body` about a point, given from its tree's origin.
    pub fn jacobian(&self, body: usize, point: Vector3<T>) -> Vec<Spatial<T>> {
        let mut columns = vec![Spatial::zero(); self.axes.len()];
        for dof in self.model().dofs_above(body) {
            columns[dof] = self.axes[dof].motion_about(point);
        }
        columns
    }

    /// The velocity of each body, and the acceleration that it has if `qacc` is zero.
    pub fn motions(&self, qvel: &[Expr<T>]) -> (Vec<Spatial<T>>, Vec<Spatial<T>>) {
        let model = self.model();
        let (mut velocities, mut accelerations) = (vec![Spatial::zero()], vec![Spatial::zero()]);
        for body in &model.bodies[1..] {
            let mut velocity = velocities[body.parent];
            let mut acceleration = accelerations[body.parent];
            for joint in &model.joints[body.joints.clone()] {
                // A free joint is three slides, and then a ball.
                for dofs in Vec::from_iter(joint.dofs.clone()).chunks(3) {
                    let terms = dofs.iter().map(|&dof| self.axes[dof] * qvel[dof]);
                    let relative = terms.fold(Spatial::zero(), |sum, term| sum + term);
                    acceleration += velocity.cross_motion(relative);
                    velocity += relative;
                }
            }
            velocities.push(velocity);
            accelerations.push(acceleration);
        }
        (velocities, accelerations)
    }
}

impl<T: Real> Frame<T> {
    fn move_origin_to_body(&mut self) {
        self.origin += std::mem::replace(&mut self.pose.position, Vector::zero());
    }

    /// Moves the frame by a joint, and gives the axes of the joint's degrees of freedom.
    fn follow(&mut self, joint: &Joint, qpos: &[Expr<T>], qpos0: &[f64]) -> Vec<Spatial<T>> {
        let first = joint.coordinates.start;
        let (anchor, axis) = (self.pose.apply(vector(joint.pos)), vector(joint.axis));
        let slide = |linear| Spatial { angular: Vector::zero(), linear };
        let hinge =
            |angular, anchor: Vector3<T>| Spatial { angular, linear: anchor.cross(angular) };
        match joint.kind {
            JointKind::Free => {
                self.origin = Vector::from_fn(|k| qpos[first + k]);
                self.quaternion = unit_quaternion(&qpos[first + 3..]);
                self.pose.rotation = self.quaternion.matrix();
                let turns = (0..3).map(|k| hinge(self.pose.rotation.column(k), Vector::zero()));
                (0..3).map(|k| slide(Vector::unit(k))).chain(turns).collect()
            }
            JointKind::Slide => {
                let direction = self.pose.rotation * axis;
                self.pose.position += direction * (qpos[first] - qpos0[first]);
                vec![slide(direction)]
            }
            JointKind::Hinge => {
                let (direction, angle) = (self.pose.rotation * axis, qpos[first] - qpos0[first]);
                let half = 0.5 * angle;
                let turn = Quaternion { w: half.cos(), xyz: axis * half.sin() };
                self.turn_about(joint, anchor, turn, rotation_about(axis, angle));
                vec![hinge(direction, anchor)]
            }
            JointKind::Ball => {
                let turn = unit_quaternion(&qpos[first..]);
                self.turn_about(joint, anchor, turn, turn.matrix());
                (0..3).map(|k| hinge(self.pose.rotation.column(k), anchor)).collect()
            }
        }
    }

    fn turn_about(
        &mut self,
        joint: &Joint,
        anchor: Vector3<T>,
        turn: Quaternion<T>,
        matrix: Matrix3<T>,
    ) {
        self.quaternion = self.quaternion * turn;
        self.pose.rotation *= matrix;
        self.pose.position = anchor - self.pose.rotation * vector(joint.pos);
    }
}

/// Rodrigues' formula, arranged so that a turn about a coordinate axis has constant entries.
fn rotation_about<T: Real>(axis: Vector3<T>, angle: Expr<T>) -> Matrix3<T> {
    let along = axis.outer(axis);
    let cross = Matrix::from_columns([0, 1, 2].map(|k| axis.cross(Vector::unit(k))));
    along + (Matrix::identity() - along) * angle.cos() + cross * angle.sin()
}

/// The rotation that four coordinates stand for. Four zeros stand for none, as in MuJoCo.
pub fn unit_quaternion<T: Real>(coordinates: &[Expr<T>]) -> Quaternion<T> {
    let mut entries = Vector::<T, 4>::from_fn(|k| coordinates[k]);
    entries[0] = select(entries.norm_squared().lt(1e-30), 1.0, entries[0]);
    (entries * (1.0 / entries.norm_squared().sqrt())).into()
}

/// The motion of each body for these speeds or accelerations of the degrees of freedom.
pub fn body_motions<T: Real>(
    model: &Model,
    axes: &[Spatial<T>],
    rates: &[Expr<T>],
) -> Vec<Spatial<T>> {
    let mut after_dof: Vec<Spatial<T>> = Vec::new();
    for (number, dof) in model.dofs.iter().enumerate() {
        let before = dof.parent.map_or(Spatial::zero(), |parent| after_dof[parent]);
        after_dof.push(before + axes[number] * rates[number]);
    }
    let motion = |dof: Option<usize>| dof.map_or(Spatial::zero(), |dof| after_dof[dof]);
    model.bodies.iter().map(|body| motion(body.last_dof)).collect()
}

/// The generalised forces of a force on each body: the transpose of [`body_motions`].
pub fn joint_forces<T: Real>(
    model: &Model,
    axes: &[Spatial<T>],
    forces: &[Spatial<T>],
) -> Vec<Expr<T>> {
    let below = sum_below_dofs(model, forces, Spatial::zero());
    axes.iter().zip(below).map(|(axis, force)| axis.dot(force)).collect()
}

/// For each degree of freedom, the sum over the bodies that it moves.
pub fn sum_below_dofs<V: Copy + std::ops::AddAssign>(
    model: &Model,
    of_bodies: &[V],
    zero: V,
) -> Vec<V> {
    let mut sums = vec![zero; model.dofs.len()];
    for (body, &value) in model.bodies.iter().zip(of_bodies) {
        if let Some(dof) = body.last_dof {
            sums[dof] += value;
        }
    }
    for (number, dof) in model.dofs.iter().enumerate().rev() {
        if let Some(parent) = dof.parent {
            let value = sums[number];
            sums[parent] += value;
        }
    }
    sums
}
