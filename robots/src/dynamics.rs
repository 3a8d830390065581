//! The equations of motion at one state, as the solver and the integrators need them.

use costate::prelude::*;

use crate::{
    Model, actuation,
    batch::map_all,
    constraint::{Row, joint_space_rows},
    coordinates::constants,
    fluid,
    inertia::{InverseWeights, inertia_matrix},
    integrate::ImplicitTerms,
    kinematics::joint_forces,
    motion::{Forces, Motion},
    parameters::Parameter,
    spatial::{Inertia, Spatial},
    symmetric::{Symmetric, add_scaled},
    tendon,
};

/// `inertia * qacc = force + Jᵀ * (the forces of the constraints)`.
pub struct Dynamics<V> {
    pub inertia: Symmetric<V>,
    pub force: Vec<V>,
    /// The constraints other than contacts.
    pub rows: Vec<Row<V>>,
    /// The motion of each degree of freedom, about the origin of its tree.
    pub axes: Vec<[V; 6]>,
    pub act_dot: Vec<V>,
    pub implicit: ImplicitTerms<V>,
}

/// The forces that the user applies.
pub struct Applied<T> {
    pub on_dofs: Vec<Expr<T>>,
    /// Each about its body's centre of mass.
    pub on_bodies: Vec<Spatial<T>>,
}

impl<V: Copy> Dynamics<V> {
    pub fn map<W: Copy>(&self, mut function: impl FnMut(V) -> W) -> Dynamics<W> {
        let function = &mut function;
        Dynamics {
            inertia: self.inertia.map(&mut *function),
            force: map_all(&self.force, function),
            rows: self.rows.iter().map(|row| row.map(function)).collect(),
            axes: self.axes.iter().map(|axis| axis.map(&mut *function)).collect(),
            act_dot: map_all(&self.act_dot, function),
            implicit: self.implicit.map(function),
        }
    }
}

impl<T: Real> Dynamics<Expr<T>> {
    pub fn new(
        motion: &Motion<T>,
        applied: &Applied<T>,
        weights: &InverseWeights<Expr<T>>,
    ) -> Self {
        let (kinematics, one) = (&motion.kinematics, 1.0.into());
        let mut forces = Forces::zero(motion.model);
        add_joint_forces(motion, &mut forces);
        tendon::add_forces(motion, &mut forces);
        fluid::add_forces(motion, &mut forces);
        let actuation = actuation::add_forces(motion, &mut forces);

        let inertias = kinematics.inertias();
        add_body_forces(motion, &inertias, applied, &mut forces);
        let mut force = joint_forces(motion.model, &kinematics.axes, &forces.on_bodies);
        add_scaled(&mut force, one, &forces.on_dofs);
        add_scaled(&mut force, one, &applied.on_dofs);
        Self {
            inertia: inertia_matrix(kinematics, &inertias),
            force,
            rows: joint_space_rows(motion, weights),
            axes: kinematics.axes.iter().map(|axis| axis.entries()).collect(),
            act_dot: actuation.act_dot,
            implicit: ImplicitTerms::new(motion, &inertias, &forces.damping),
        }
    }

    pub fn spatial_axes(&self) -> Vec<Spatial<T>> {
        self.axes.iter().map(|axis| Spatial::from_fn(|k| axis[k])).collect()
    }

    /// The force that the constraints would have to supply for this acceleration.
    pub fn unbalanced_force(&self, qacc: &[Expr<T>]) -> Vec<Expr<T>> {
        let inertial = self.inertia.times(qacc).into_iter();
        inertial.zip(&self.force).map(|(inertial, &force)| inertial - force).collect()
    }
}

/// The springs and dampers of the joints.
fn add_joint_forces<T: Real>(motion: &Motion<T>, forces: &mut Forces<T>) {
    let Motion { model, parameters, state, .. } = motion;
    let stretch = Model::difference(model, &constants(&model.qpos_spring), &state.qpos);
    for (number, dof) in model.dofs.iter().enumerate() {
        let stiffness = parameters.scalar(Parameter::JointStiffness, dof.joint);
        let damping = parameters.scalar(Parameter::DofDamping, number);
        forces.on_dofs[number] -= stiffness * stretch[number] + damping * state.qvel[number];
        *forces.damping.at_mut(number, number) += damping;
    }
}

/// Gravity, the user's forces, and the centrifugal and Coriolis forces.
fn add_body_forces<T: Real>(
    motion: &Motion<T>,
    inertias: &[Inertia<T>],
    applied: &Applied<T>,
    forces: &mut Forces<T>,
) {
    let gravity = motion.parameters.vector(Parameter::Gravity, 0);
    for (number, body) in motion.model.bodies.iter().enumerate() {
        let (inertia, velocity) = (inertias[number], motion.velocities[number]);
        let falling = Spatial { angular: Vector::zero(), linear: gravity * (1.0 - body.gravcomp) };
        let centre = motion.kinematics.inertial_frame(number).position;
        forces.on_bodies[number] += inertia * (falling - motion.bias_accelerations[number])
            - velocity.cross_force(inertia * velocity)
            + applied.on_bodies[number].force_about(-centre);
    }
}
