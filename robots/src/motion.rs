//! One world at one instant: its state, and where its bodies are and how they move.

use costate::prelude::*;

use crate::{
    Model,
    kinematics::Kinematics,
    model::Integrator,
    parameters::Parameters,
    spatial::{Spatial, is_zero},
    symmetric::{Symmetric, dot},
    tendon,
};

/// The state of one world, and its controls.
#[derive(Clone)]
pub struct State<T> {
    pub qpos: Vec<Expr<T>>,
    pub qvel: Vec<Expr<T>>,
    pub act: Vec<Expr<T>>,
    pub ctrl: Vec<Expr<T>>,
}

/// A function of the positions, such as the length of a tendon.
#[derive(Clone)]
pub struct Length<T> {
    pub value: Expr<T>,
    /// Its rate of change for a unit speed of each degree of freedom.
    pub jacobian: Vec<Expr<T>>,
}

impl<T: Real> Length<T> {
    pub fn rate(&self, qvel: &[Expr<T>]) -> Expr<T> {
        dot(&self.jacobian, qvel)
    }
}

pub struct Motion<'a, T> {
    pub model: &'a Model,
    pub parameters: Parameters<'a, T>,
    pub state: State<T>,
    pub kinematics: Kinematics<'a, T>,
    /// That of each body, about the origin of its tree.
    pub velocities: Vec<Spatial<T>>,
    /// The acceleration that each body has if `qacc` is zero.
    pub bias_accelerations: Vec<Spatial<T>>,
    pub tendons: Vec<Length<T>>,
}

impl<'a, T: Real> Motion<'a, T> {
    pub fn new(parameters: Parameters<'a, T>, state: State<T>) -> Self {
        let kinematics = Kinematics::new(parameters, &state.qpos);
        let (velocities, bias_accelerations) = kinematics.motions(&state.qvel);
        let (model, tendons) = (parameters.model, tendon::lengths(&kinematics, &state.qpos));
        Self { model, parameters, state, kinematics, velocities, bias_accelerations, tendons }
    }
}

/// A sum of forces that are neither constraints nor inertial.
pub struct Forces<T> {
    pub on_dofs: Vec<Expr<T>>,
    /// Each about the origin of its body's tree.
    pub on_bodies: Vec<Spatial<T>>,
    /// The derivative of the generalised forces by `qvel`, negated and made symmetric. The
    /// integrator `implicitfast` uses those entries that the inertia matrix has too.
    pub damping: Symmetric<Expr<T>>,
}

impl<T: Real> Forces<T> {
    pub fn zero(model: &Model) -> Self {
        Self {
            on_dofs: vec![Expr::zero(); model.dofs.len()],
            on_bodies: vec![Spatial::zero(); model.bodies.len()],
            damping: Symmetric::zero(model.dofs.len()),
        }
    }

    /// Adds the damping of a force `-coefficient * (jacobian · qvel)` along `jacobian`. A force that joins
    /// two branches of a tree is integrated explicitly, since a part of its damping would act as inertia.
    pub fn add_damping(&mut self, model: &Model, coefficient: Expr<T>, jacobian: &[Expr<T>]) {
        if model.options.integrator != Integrator::ImplicitFast || is_zero(coefficient) {
            return;
        }
        let mut used = (0..jacobian.len()).rev().filter(|&dof| !is_zero(jacobian[dof])).peekable();
        let mut branch = model.dofs_from(used.peek().copied());
        if used.all(|dof| branch.any(|above| above == dof)) {
            self.damping.add_outer(coefficient, jacobian);
        }
    }
}
