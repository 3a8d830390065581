//! Sums over each body and all bodies below it.

use costate::prelude::*;

use crate::{
    kinematics::Kinematics,
    spatial::{Spatial, Vector3},
};

/// The sums of a force or a momentum. Each term and each sum is about the origin of its body's tree.
pub fn sum_over_subtrees<T: Real>(
    kinematics: &Kinematics<T>,
    of_bodies: impl IntoIterator<Item = Spatial<T>>,
) -> Vec<Spatial<T>> {
    let mut sums = Vec::from_iter(of_bodies);
    for (number, body) in kinematics.model().bodies.iter().enumerate().skip(1).rev() {
        let sum = sums[number].force_about(kinematics.rebased(Vector::zero(), body.parent, number));
        sums[body.parent] += sum;
    }
    sums
}

#[derive(Clone, Copy)]
pub struct SubtreeMass<T> {
    /// Its reciprocal, or zero if there is no mass.
    pub inverse: Expr<T>,
    /// From the origin of the body's tree. A subtree without mass has that of its body.
    pub centre: Vector3<T>,
}

pub fn subtree_masses<T: Real>(kinematics: &Kinematics<T>) -> Vec<SubtreeMass<T>> {
    let mut sums =
        Vec::from_iter(kinematics.inertias().iter().map(|it| (it.mass, it.first_moment)));
    for (number, body) in kinematics.model().bodies.iter().enumerate().skip(1).rev() {
        let (mass, moment) = sums[number];
        sums[body.parent].0 += mass;
        sums[body.parent].1 +=
            moment + kinematics.rebased(Vector::zero(), number, body.parent) * mass;
    }
    let subtree = |(body, (mass, moment)): (usize, (Expr<T>, Vector3<T>))| {
        let has_mass = mass.ge(1e-15);
        let inverse = select::<T>(has_mass, 1.0 / select::<T>(has_mass, mass, 1.0), 0.0);
        let centre = select(has_mass, moment * inverse, kinematics.inertial_frame(body).position);
        SubtreeMass { inverse, centre }
    };
    sums.into_iter().enumerate().map(subtree).collect()
}
