//! The constraints other than contacts: equalities, dry friction and limits.

use costate::{physics::Quaternion, prelude::*};

use super::{
    law::{Kind, Law},
    softness::{Spring, weight},
};
use crate::{
    batch::map_all,
    coordinates::constants,
    inertia::{InverseWeights, unit},
    kinematics::{Kinematics, unit_quaternion},
    model::{Equality, EqualityKind, JointKind, Limit, Placement, Softness},
    motion::{Length, Motion},
    parameters::Parameter,
    spatial::{Spatial, Vector3, is_zero},
    symmetric::{add_scaled, dot},
    tendon,
};

/// A scalar constraint.
pub struct Row<V> {
    pub law: Law<V>,
    pub jacobian: Vec<V>,
    pub reference: V,
}

impl<V: Copy> Row<V> {
    pub fn map<W>(&self, function: &mut impl FnMut(V) -> W) -> Row<W> {
        let (law, jacobian) = (self.law.map(function), map_all(&self.jacobian, function));
        Row { law, jacobian, reference: function(self.reference) }
    }
}

impl<T: Real> Row<Expr<T>> {
    pub fn error(&self, qacc: &[Expr<T>]) -> Expr<T> {
        dot(&self.jacobian, qacc) - self.reference
    }
}

/// The rows of the equalities, in the model's order, and then all others.
pub fn joint_space_rows<T: Real>(
    motion: &Motion<T>,
    weights: &InverseWeights<Expr<T>>,
) -> Vec<Row<Expr<T>>> {
    let (model, mut rows) = (motion.model, RowList { motion, weights, rows: Vec::new() });
    model.equalities.iter().for_each(|equality| rows.add_equality(equality));
    for (number, dof) in model.dofs.iter().enumerate() {
        let most = motion.parameters.scalar(Parameter::DofFrictionLoss, number);
        let (jacobian, inverse_weight) = (unit(model, number), weights.dofs[number]);
        rows.add_friction(jacobian, most, &dof.friction_softness, inverse_weight);
    }
    for (number, joint) in model.joints.iter().enumerate() {
        let (Some(limit), inverse_weight) = (&joint.limit, weights.dofs[joint.dofs.start]) else {
            continue;
        };
        match joint.kind {
            JointKind::Ball => rows.add_ball_limit(number, limit, inverse_weight),
            _ => rows.add_limit(&rows.joint_position(number), limit, inverse_weight),
        }
    }
    for (number, tendon) in model.tendons.iter().enumerate() {
        let (length, inverse_weight) = (&motion.tendons[number], weights.tendons[number]);
        let (jacobian, most) = (length.jacobian.clone(), tendon.frictionloss.into());
        rows.add_friction(jacobian, most, &tendon.friction_softness, inverse_weight);
        if let Some(limit) = &tendon.limit {
            rows.add_limit(length, limit, inverse_weight);
        }
    }
    rows.rows
}

struct RowList<'a, T> {
    motion: &'a Motion<'a, T>,
    weights: &'a InverseWeights<Expr<T>>,
    rows: Vec<Row<Expr<T>>>,
}

/// What an equality holds at zero.
struct Residual<T> {
    length: Length<T>,
    /// Its second derivative in time if `qacc` is zero, where MuJoCo takes that into account.
    bias: Expr<T>,
    inverse_weight: Expr<T>,
}

impl<T: Real> RowList<'_, T> {
    fn spring(&self, softness: &Softness) -> Spring<Expr<T>> {
        Spring::constant(softness, &self.motion.model.options)
    }

    fn joint_position(&self, joint: usize) -> Length<T> {
        let (model, joint) = (self.motion.model, &self.motion.model.joints[joint]);
        let value = self.motion.state.qpos[joint.coordinates.start];
        Length { value, jacobian: unit(model, joint.dofs.start) }
    }

    fn add_friction(
        &mut self,
        jacobian: Vec<Expr<T>>,
        most: Expr<T>,
        softness: &Softness,
        inverse_weight: Expr<T>,
    ) {
        if is_zero(most) {
            return;
        }
        let spring = self.spring(softness);
        let weight = weight(spring.impedance(Expr::zero()), inverse_weight);
        let reference = -spring.damping * dot(&jacobian, &self.motion.state.qvel);
        let law = Law { kind: Kind::DryFriction, weight, coefficients: vec![most] };
        self.rows.push(Row { law, jacobian, reference });
    }

    fn add_limit(&mut self, length: &Length<T>, limit: &Limit, inverse_weight: Expr<T>) {
        let [low, high] = limit.range;
        // Unless the margins overlap, only the nearer end can be active, and one row serves both.
        let sides = match high - low >= 2.0 * limit.margin {
            true => vec![length.value.lt(0.5 * (low + high))],
            false => vec![true.into(), false.into()],
        };
        for is_low in sides {
            let sign = select::<T>(is_low, 1.0, -1.0);
            let value = select::<T>(is_low, length.value - low, high - length.value);
            let jacobian = length.jacobian.iter().map(|&entry| entry * sign).collect();
            self.add_unilateral(Length { value, jacobian }, limit, inverse_weight);
        }
    }

    fn add_ball_limit(&mut self, joint: usize, limit: &Limit, inverse_weight: Expr<T>) {
        let (model, joint) = (self.motion.model, &self.motion.model.joints[joint]);
        let qpos = &self.motion.state.qpos[joint.coordinates.clone()];
        let turn = unit_quaternion(qpos).rotation_vector();
        let is_turned = turn.norm_squared().gt(1e-30);
        let angle = select::<T>(is_turned, turn.norm_squared(), 1.0).sqrt();
        let mut jacobian = vec![Expr::zero(); model.dofs.len()];
        jacobian[joint.dofs.clone()].copy_from_slice(&(-turn / angle).entries());
        let value = limit.range[0].max(limit.range[1]) - select::<T>(is_turned, angle, 0.0);
        self.add_unilateral(Length { value, jacobian }, limit, inverse_weight);
    }

    fn add_unilateral(&mut self, distance: Length<T>, limit: &Limit, inverse_weight: Expr<T>) {
        let (spring, position) = (self.spring(&limit.softness), distance.value - limit.margin);
        let impedance = spring.impedance(-position);
        let weight = select::<T>(position.lt(0.0), weight(impedance, inverse_weight), 0.0);
        let reference =
            spring.reference(impedance, position, distance.rate(&self.motion.state.qvel));
        let law = Law { kind: Kind::Unilateral, weight, coefficients: Vec::new() };
        self.rows.push(Row { law, jacobian: distance.jacobian, reference });
    }

    fn add_equality(&mut self, equality: &Equality) {
        let residuals = self.residuals(&equality.kind);
        let spring = self.spring(&equality.softness);
        let square: Expr<T> = residuals.iter().map(|part| part.length.value.squared()).sum();
        let root = select::<T>(square.gt(0.0), square, 1.0).sqrt();
        let impedance = spring.impedance(select::<T>(square.gt(0.0), root, 0.0));
        for Residual { length, bias, inverse_weight } in residuals {
            let speed = length.rate(&self.motion.state.qvel);
            let reference = spring.reference(impedance, length.value, speed) - bias;
            let weight = weight(impedance, inverse_weight);
            let law = Law { kind: Kind::Equality, weight, coefficients: Vec::new() };
            self.rows.push(Row { law, jacobian: length.jacobian, reference });
        }
    }

    fn residuals(&self, equality: &EqualityKind) -> Vec<Residual<T>> {
        let Motion { model, parameters, tendons, .. } = self.motion;
        match *equality {
            EqualityKind::Connect { bodies, anchors } => self.separation(bodies, anchors),
            EqualityKind::Weld { bodies, frames, torquescale } => {
                let mut residuals = self.separation(bodies, frames.map(|frame| frame.pos));
                residuals.extend(self.misalignment(bodies, frames, torquescale));
                residuals
            }
            EqualityKind::Joint { joints, polycoef } => {
                let moved = |joint: usize| {
                    let (mut length, joint) = (self.joint_position(joint), &model.joints[joint]);
                    length.value -= model.qpos0[joint.coordinates.start];
                    (length, self.weights.dofs[joint.dofs.start])
                };
                vec![coupling(moved(joints.0), joints.1.map(moved), polycoef)]
            }
            EqualityKind::Tendon { tendons: (first, second), polycoef } => {
                let qpos0 = constants(&model.qpos0);
                let at_rest = tendon::lengths(&Kinematics::new(*parameters, &qpos0), &qpos0);
                let moved = |tendon: usize| {
                    let mut length = tendons[tendon].clone();
                    length.value -= at_rest[tendon].value;
                    (length, self.weights.tendons[tendon])
                };
                vec![coupling(moved(first), second.map(moved), polycoef)]
            }
        }
    }

    /// The vector from a point of the second body to one of the first.
    fn separation(&self, bodies: [usize; 2], anchors: [[f64; 3]; 2]) -> Vec<Residual<T>> {
        let Motion { kinematics, velocities, bias_accelerations, .. } = self.motion;
        let [first, second] = [0, 1].map(|side| {
            let (body, frame) = (bodies[side], kinematics.frames[bodies[side]]);
            let point = frame.pose.apply(vector(anchors[side]));
            let velocity = velocities[body].motion_about(point);
            let bias = bias_accelerations[body].motion_about(point).linear
                + velocity.angular.cross(velocity.linear);
            (frame.origin, point, bias, kinematics.jacobian(body, point))
        });
        let columns = first.3.iter().zip(&second.3).map(|(a, b)| a.linear - b.linear).collect();
        let offset = (first.0 - second.0) + (first.1 - second.1);
        let inverse_weight = bodies.map(|body| self.weights.bodies[body][0]).into_iter().sum();
        three_residuals(offset, columns, first.2 - second.2, inverse_weight)
    }

    /// The vector part of the quaternion that takes the second frame to the first, scaled.
    fn misalignment(
        &self,
        bodies: [usize; 2],
        frames: [Placement; 2],
        scale: f64,
    ) -> Vec<Residual<T>> {
        let Motion { kinematics, velocities, bias_accelerations, .. } = self.motion;
        let [first, second] = [0, 1].map(|side| {
            kinematics.frames[bodies[side]].quaternion * vector(frames[side].quat).into()
        });
        let between = |middle: Quaternion<T>| (second.inverse() * middle * first).xyz * scale;
        let pure = |xyz| Quaternion { w: Expr::zero(), xyz };
        let [a, b] = bodies.map(|body| kinematics.jacobian(body, Vector::zero()));
        let rate = |(a, b): (Spatial<T>, Spatial<T>)| between(pure(0.5 * (a.angular - b.angular)));

        let [spin, other_spin] = bodies.map(|body| pure(0.5 * velocities[body].angular));
        let slip = pure(spin.xyz - other_spin.xyz);
        let turning = between(slip * spin) - between(other_spin * slip);
        let bias = rate((bias_accelerations[bodies[0]], bias_accelerations[bodies[1]])) + turning;
        let inverse_weight = bodies.map(|body| self.weights.bodies[body][1]).into_iter().sum();
        let columns = a.into_iter().zip(b).map(rate).collect();
        three_residuals(between(Quaternion::identity()), columns, bias, inverse_weight)
    }
}

fn three_residuals<T: Real>(
    value: Vector3<T>,
    columns: Vec<Vector3<T>>,
    bias: Vector3<T>,
    inverse_weight: Expr<T>,
) -> Vec<Residual<T>> {
    let residual = |k: usize| {
        let jacobian = columns.iter().map(|column| column[k]).collect();
        Residual { length: Length { value: value[k], jacobian }, bias: bias[k], inverse_weight }
    };
    (0..3).map(residual).collect()
}

/// The first length, less a polynomial of the second. Each comes with its inverse weight.
fn coupling<T: Real>(
    (mut length, mut inverse_weight): (Length<T>, Expr<T>),
    second: Option<(Length<T>, Expr<T>)>,
    polynomial: [f64; 5],
) -> Residual<T> {
    let x = second.as_ref().map_or(Expr::zero(), |(second, _)| second.value);
    let horner = |(value, slope), &term: &f64| (value * x + term, slope * x + value);
    let (value, slope) = polynomial.iter().rev().fold((Expr::zero(), Expr::zero()), horner);
    length.value -= value;
    if let Some((second, its_weight)) = second {
        add_scaled(&mut length.jacobian, -slope, &second.jacobian);
        inverse_weight += its_weight;
    }
    Residual { length, bias: Expr::zero(), inverse_weight }
}
