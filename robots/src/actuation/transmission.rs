//! How actuators are attached: their lengths and their moment arms.

use costate::prelude::*;

use crate::{
    Parameter,
    kinematics::unit_quaternion,
    model::{JointKind, Transmission},
    motion::{Length, Motion},
    spatial::Spatial,
    symmetric::add_scaled,
};

/// The length of an actuator. Its `jacobian` holds the moment arms, which are not the derivatives of the
/// length on a ball joint, a free joint or a site.
pub fn length<T: Real>(motion: &Motion<T>, actuator: usize) -> Length<T> {
    let (model, qpos) = (motion.model, &motion.state.qpos);
    let gear = |k| motion.parameters.entry(Parameter::ActuatorGear, actuator, k);
    let gears = |first: usize| Vector::from_fn(|k| gear(first + k));
    let mut jacobian = vec![Expr::zero(); model.dofs.len()];
    let transmission = model.actuators[actuator].transmission;
    let value = match transmission {
        Transmission::Joint(joint) | Transmission::JointInParent(joint) => {
            let joint = &model.joints[joint];
            let (qpos, arms) =
                (&qpos[joint.coordinates.clone()], &mut jacobian[joint.dofs.clone()]);
            let in_child = |axis, coordinates| match transmission {
                Transmission::Joint(_) => axis,
                _ => unit_quaternion(coordinates).inverse().rotate(axis),
            };
            match joint.kind {
                JointKind::Hinge | JointKind::Slide => {
                    arms[0] = gear(0);
                    gear(0) * qpos[0]
                }
                JointKind::Ball => {
                    arms.copy_from_slice(&in_child(gears(0), qpos).entries());
                    gears(0).dot(unit_quaternion(qpos).rotation_vector())
                }
                JointKind::Free => {
                    arms[..3].copy_from_slice(&gears(0).entries());
                    arms[3..].copy_from_slice(&in_child(gears(3), &qpos[3..]).entries());
                    Expr::zero()
                }
            }
        }
        Transmission::Tendon(tendon) => {
            add_scaled(&mut jacobian, gear(0), &motion.tendons[tendon].jacobian);
            gear(0) * motion.tendons[tendon].value
        }
        Transmission::Site(site) => {
            let site = &model.sites[site];
            let pose = motion.kinematics.relative_pose(site.body, &site.placement);
            let mut wrench = Spatial::force_at(pose.rotation * gears(0), pose.position);
            wrench.angular += pose.rotation * gears(3);
            for dof in model.dofs_above(site.body) {
                jacobian[dof] = motion.kinematics.axes[dof].dot(wrench);
            }
            Expr::zero()
        }
    };
    Length { value, jacobian }
}
