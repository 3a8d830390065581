//! Sums and differences of positions, which are not vectors where they hold quaternions.

use costate::{physics::Quaternion, prelude::*};

use crate::{
    Model,
    kinematics::unit_quaternion,
    model::{Joint, JointKind},
};

impl Joint {
    /// How many of its coordinates come before its quaternion, if it has one.
    fn translations(&self) -> usize {
        match self.kind {
            JointKind::Free => 3,
            JointKind::Ball => 0,
            JointKind::Slide | JointKind::Hinge => 1,
        }
    }
}

impl Model {
    /// The positions `qpos`, moved by a displacement with an entry for each degree of freedom.
    /// On constants it needs no kernel.
    ///
    /// # Panics
    ///
    /// If either is shorter than the model's.
    pub fn displaced<T: Real>(&self, qpos: &[Expr<T>], by: &[Expr<T>]) -> Vec<Expr<T>> {
        let mut moved = Vec::new();
        for joint in &self.joints {
            let (qpos, by) = (&qpos[joint.coordinates.clone()], &by[joint.dofs.clone()]);
            let plain = joint.translations();
            moved.extend((0..plain).map(|k| qpos[k] + by[k]));
            if plain < qpos.len() {
                let turn = Quaternion::from_rotation_vector(Vector::from_fn(|k| by[plain + k]));
                moved.extend((unit_quaternion(&qpos[plain..]) * turn).to_vector().entries());
            }
        }
        moved
    }

    /// The displacement that takes the positions `from` to the positions `to`.
    ///
    /// # Panics
    ///
    /// If either is shorter than the model's.
    pub fn difference<T: Real>(&self, from: &[Expr<T>], to: &[Expr<T>]) -> Vec<Expr<T>> {
        let mut displacement = Vec::new();
        for joint in &self.joints {
            let [from, to] = [from, to].map(|qpos| &qpos[joint.coordinates.clone()]);
            let plain = joint.translations();
            displacement.extend((0..plain).map(|k| to[k] - from[k]));
            if plain < from.len() {
                let [from, to] = [from, to].map(|qpos| unit_quaternion(&qpos[plain..]));
                displacement.extend((from.inverse() * to).rotation_vector().entries());
            }
        }
        displacement
    }

    /// The rate at which the [`difference`](Self::difference) of two positions changes, if `to` moves at `qvel`.
    /// Munthe-Kaas's Runge-Kutta methods sum these rates, and not the angular velocities.
    pub(crate) fn rate_of_difference<T: Real>(
        &self,
        [from, to]: [&[Expr<T>]; 2],
        qvel: &[Expr<T>],
    ) -> Vec<Expr<T>> {
        let (displacement, mut rate) = (self.difference(from, to), qvel.to_vec());
        for joint in self.joints.iter().filter(|joint| joint.dofs.len() > 1) {
            let first = joint.dofs.end - 3;
            let [turn, spin] =
                [&displacement[..], qvel].map(|of| Vector::<T, 3>::from_fn(|k| of[first + k]));
            // The series of `(1 - (θ / 2) cot(θ / 2)) / θ²`, for the angle of at most one step.
            let series =
                [1.0 / 47_900_160.0, 1.0 / 1_209_600.0, 1.0 / 30_240.0, 1.0 / 720.0, 1.0 / 12.0];
            let factor =
                series.iter().fold(Expr::zero(), |sum, &term| sum * turn.norm_squared() + term);
            let corrected = spin + 0.5 * turn.cross(spin) + factor * turn.cross(turn.cross(spin));
            rate[first..first + 3].copy_from_slice(&corrected.entries());
        }
        rate
    }
}

pub(crate) fn constants<T: Real>(values: &[f64]) -> Vec<Expr<T>> {
    values.iter().map(|&value| value.into()).collect()
}
