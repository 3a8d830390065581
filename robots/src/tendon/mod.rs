//! Tendons: their lengths, and the forces of their springs and dampers.

mod path;
mod wrap;

use costate::prelude::*;

pub use self::path::{add_body_forces, lengths};
use crate::{
    Parameter,
    coordinates::constants,
    kinematics::Kinematics,
    model::TendonPath,
    motion::{Forces, Motion},
    parameters::Parameters,
    spatial::is_zero,
    symmetric::add_scaled,
};

/// Adds the forces of the tendons' springs and dampers, and gives the tension of each tendon from them.
pub fn add_forces<T: Real>(motion: &Motion<T>, forces: &mut Forces<T>) -> Vec<Expr<T>> {
    let model = motion.model;
    let at_rest = std::cell::LazyCell::new(|| {
        let qpos = constants::<f64>(&model.qpos_spring);
        lengths(&Kinematics::new(Parameters::nominal(model), &qpos), &qpos)
    });
    let mut tensions = vec![Expr::zero(); model.tendons.len()];
    for (number, (tendon, length)) in model.tendons.iter().zip(&motion.tendons).enumerate() {
        let stiffness = motion.parameters.scalar(Parameter::TendonStiffness, number);
        let damping = motion.parameters.scalar(Parameter::TendonDamping, number);
        if is_zero(stiffness) && is_zero(damping) {
            continue;
        }
        let [shortest, longest] = match tendon.springlength {
            Some(range) => range.map(Expr::from),
            None => [at_rest[number].value.cast(); 2],
        };
        let stretch = match is_zero(longest - shortest) {
            true => length.value - longest,
            false => length.value - length.value.clamp(shortest, longest),
        };
        let (spring, damper) = (stiffness * stretch, damping * length.rate(&motion.state.qvel));
        let is_cable = matches!(tendon.path, TendonPath::Spatial(_))
            && tendon.springlength.is_some_and(|[low, high]| low == 0.0 && high > 0.0);
        let (tension, by_damper) =
            if is_cable { cable_tension(spring, damper) } else { (spring + damper, 1.0.into()) };
        add_scaled(&mut forces.on_dofs, -tension, &length.jacobian);
        forces.add_damping(model, damping * by_damper, &length.jacobian);
        tensions[number] = tension;
    }
    tensions
}

/// The tension of a cable, which never pushes, and its derivative by the damper's force.
fn cable_tension<T: Real>(spring: Expr<T>, damper: Expr<T>) -> (Expr<T>, Expr<T>) {
    let is_taut = spring.gt(0.0);
    // The damper's share saturates at the spring's force, or at twice that while the cable lengthens.
    let bound = select::<T>(is_taut, spring, 1.0) * select::<T>(damper.gt(0.0), 2.0, 1.0);
    let share = bound / bound.hypot(damper);
    (select(is_taut, spring + share * damper, 0.0), select(is_taut, share.powi(3), 0.0))
}
