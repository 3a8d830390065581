//! Actuators. Each has a force `gain * input + bias`, whose input is its activation if it has one,
//! and otherwise its control.

mod muscle;
pub mod transmission;

use std::f64::consts::TAU;

use costate::prelude::*;

use self::muscle::{Muscle, positive};
use crate::{
    Model, Parameter,
    model::{Activation, Actuator, Bias, Dynamics, Gain, JointKind, Transmission},
    motion::{Forces, Length, Motion},
    parameters::Parameters,
    symmetric::add_scaled,
};

/// What the actuators do at one instant.
pub struct Actuation<T> {
    pub act_dot: Vec<Expr<T>>,
    pub outputs: Vec<ActuatorOutput<T>>,
    /// MuJoCo's `qfrc_actuator`.
    pub on_dofs: Vec<Expr<T>>,
}

pub struct ActuatorOutput<T> {
    pub length: Length<T>,
    pub force: Expr<T>,
    /// The derivative of the force by the actuator's velocity, negated.
    damping: Expr<T>,
}

pub fn add_forces<T: Real>(motion: &Motion<T>, forces: &mut Forces<T>) -> Actuation<T> {
    let (model, state) = (motion.model, &motion.state);
    let mut act_dot = vec![Expr::zero(); model.activations()];
    let (mut on_dofs, mut outputs) = (vec![Expr::zero(); model.dofs.len()], Vec::new());
    for (number, actuator) in model.actuators.iter().enumerate() {
        let mut input = limited(state.ctrl[number], actuator.ctrlrange);
        if let Some(activation) = &actuator.activation {
            let present = state.act[activation.index];
            if activation.dyntype != Dynamics::Integrator {
                input = nearest_setpoint(motion.parameters, number, input, present);
            }
            let rate = activation_rate(activation, input, present);
            act_dot[activation.index] = rate;
            input = match activation.actearly {
                true => next_activation(model, activation, present, rate),
                false => present,
            };
        }
        let output = output(motion, number, input);
        add_scaled(&mut on_dofs, output.force, &output.length.jacobian);
        outputs.push(output);
    }

    let mut is_saturated = vec![Expr::from(false); model.joints.len()];
    for (joint, is_saturated) in model.joints.iter().zip(&mut is_saturated) {
        let force = &mut on_dofs[joint.dofs.start];
        *is_saturated = saturates(*force, joint.actuatorfrcrange);
        *force = limited(*force, joint.actuatorfrcrange);
    }
    for (actuator, output) in model.actuators.iter().zip(&outputs) {
        let damping = match actuator.transmission {
            Transmission::Joint(joint) | Transmission::JointInParent(joint) => {
                select(is_saturated[joint], 0.0, output.damping)
            }
            _ => output.damping,
        };
        forces.add_damping(model, damping, &output.length.jacobian);
    }
    add_scaled(&mut forces.on_dofs, 1.0.into(), &on_dofs);
    Actuation { act_dot, outputs, on_dofs }
}

fn output<T: Real>(motion: &Motion<T>, number: usize, input: Expr<T>) -> ActuatorOutput<T> {
    let actuator = &motion.model.actuators[number];
    let length = transmission::length(motion, number);
    let velocity = length.rate(&motion.state.qvel);
    let entry = |parameter, k| motion.parameters.entry(parameter, number, k);
    let affine = |parameter| {
        let [constant, by_length, by_velocity] = [0, 1, 2].map(|k| entry(parameter, k));
        (constant + by_length * length.value + by_velocity * velocity, by_velocity)
    };
    let muscle = |parameter| {
        let range = actuator.lengthrange.unwrap_or_default();
        Muscle::new(std::array::from_fn(|k| entry(parameter, k)), range, length.value)
    };
    let (gain, gain_slope) = match actuator.gaintype {
        Gain::Fixed => (entry(Parameter::ActuatorGain, 0), Expr::zero()),
        Gain::Affine => affine(Parameter::ActuatorGain),
        Gain::Muscle => muscle(Parameter::ActuatorGain).gain(velocity),
    };
    let (bias, bias_slope) = match actuator.biastype {
        Bias::None => (Expr::zero(), Expr::zero()),
        Bias::Affine => affine(Parameter::ActuatorBias),
        Bias::Muscle => (muscle(Parameter::ActuatorBias).bias(), Expr::zero()),
    };
    let input = nearest_setpoint(motion.parameters, number, input, length.value);
    let (force, damping) = (gain * input + bias, -(gain_slope * input + bias_slope));
    let damping = select(saturates(force, actuator.forcerange), 0.0, damping);
    ActuatorOutput { length, force: limited(force, actuator.forcerange), damping }
}

/// A position servo on a ball joint takes the shorter way: its setpoint is moved by whole turns, to lie
/// nearest to `length`. That of any other actuator stays as it is.
fn nearest_setpoint<T: Real>(
    parameters: Parameters<T>,
    number: usize,
    setpoint: Expr<T>,
    length: Expr<T>,
) -> Expr<T> {
    let (model, actuator) = (parameters.model, &parameters.model.actuators[number]);
    let is_on_ball = matches!(
        actuator.transmission,
        Transmission::Joint(joint) | Transmission::JointInParent(joint)
            if model.joints[joint].kind == JointKind::Ball
    );
    let is_servo = (actuator.gaintype, actuator.biastype) == (Gain::Fixed, Bias::Affine)
        && actuator.gainprm[0] == -actuator.biasprm[1]
        && actuator.activation.as_ref().is_none_or(|it| it.dyntype != Dynamics::Muscle);
    if !(is_on_ball && is_servo) {
        return setpoint;
    }
    let turn = positive(TAU * parameters.vector(Parameter::ActuatorGear, number).norm());
    setpoint - turn * ((setpoint - length) / turn).round()
}

fn limited<T: Real>(value: Expr<T>, range: Option<[f64; 2]>) -> Expr<T> {
    range.map_or(value, |[low, high]| value.clamp(low, high))
}

fn saturates<T: Real>(value: Expr<T>, range: Option<[f64; 2]>) -> Expr<bool> {
    range.map_or(false.into(), |[low, high]| value.le(low) | value.ge(high))
}

fn activation_rate<T: Real>(activation: &Activation, control: Expr<T>, act: Expr<T>) -> Expr<T> {
    match activation.dyntype {
        Dynamics::Integrator => control,
        Dynamics::Filter | Dynamics::FilterExact => {
            (control - act) / positive(Expr::from(activation.dynprm[0]))
        }
        Dynamics::Muscle => muscle::activation_rate(control, act, activation.dynprm),
    }
}

fn next_activation<T: Real>(
    model: &Model,
    activation: &Activation,
    act: Expr<T>,
    rate: Expr<T>,
) -> Expr<T> {
    let mut duration = Expr::<f64>::from(model.options.timestep);
    if activation.dyntype == Dynamics::FilterExact {
        let time_constant = positive(Expr::from(activation.dynprm[0]));
        duration = -time_constant * (-duration / time_constant).exp_m1();
    }
    limited(act + rate * duration.cast::<T>(), activation.actrange)
}

/// The activations one time step after the state of `from`.
pub fn next_activations<T: Real>(from: &Motion<T>, act_dot: &[Expr<T>]) -> Vec<Expr<T>> {
    let next = |(number, actuator): (usize, &Actuator)| {
        let activation = actuator.activation.as_ref()?;
        let (act, rate) = (from.state.act[activation.index], act_dot[activation.index]);
        let act = next_activation(from.model, activation, act, rate);
        Some(nearest_setpoint(
            from.parameters,
            number,
            act,
            transmission::length(from, number).value,
        ))
    };
    from.model.actuators.iter().enumerate().filter_map(next).collect()
}
