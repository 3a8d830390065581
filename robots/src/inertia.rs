//! The inertia matrix, and what MuJoCo derives from its value at `qpos0`.

use costate::prelude::*;

use crate::{
    Model,
    batch::map_all,
    coordinates::constants,
    kinematics::{Kinematics, sum_below_dofs},
    model::{Joint, JointKind},
    parameters::{Parameter, Parameters},
    spatial::Inertia,
    symmetric::Symmetric,
    tendon,
};

/// The inertia in the space of the joints, by the composite rigid body algorithm.
pub fn inertia_matrix<T: Real>(
    kinematics: &Kinematics<T>,
    of_bodies: &[Inertia<T>],
) -> Symmetric<Expr<T>> {
    let (model, axes) = (kinematics.model(), &kinematics.axes);
    let mut matrix = Symmetric::zero(axes.len());
    for (dof, composite) in
        sum_below_dofs(model, of_bodies, Inertia::zero()).into_iter().enumerate()
    {
        let momentum = composite * axes[dof];
        for above in model.dofs_from(Some(dof)) {
            *matrix.at_mut(dof, above) = axes[above].dot(momentum);
        }
        *matrix.at_mut(dof, dof) += kinematics.parameters.scalar(Parameter::DofArmature, dof);
    }
    matrix
}

/// The accelerations that unit forces cause at `qpos0`. A constraint's softness is relative to them.
pub struct InverseWeights<V> {
    /// For each body, that of a force and that of a torque, as means over the directions.
    pub bodies: Vec<[V; 2]>,
    pub dofs: Vec<V>,
    pub tendons: Vec<V>,
}

impl<V: Copy> InverseWeights<V> {
    pub fn map<W>(&self, mut function: impl FnMut(V) -> W) -> InverseWeights<W> {
        InverseWeights {
            bodies: self.bodies.iter().map(|both| both.map(&mut function)).collect(),
            dofs: map_all(&self.dofs, &mut function),
            tendons: map_all(&self.tendons, &mut function),
        }
    }
}

impl<T: Real> InverseWeights<Expr<T>> {
    pub fn new(parameters: Parameters<T>) -> Self {
        let (model, qpos) = (parameters.model, constants(&parameters.model.qpos0));
        let kinematics = Kinematics::new(parameters, &qpos);
        let factors = inertia_matrix(&kinematics, &kinematics.inertias()).factor();
        let inverse_mass = |body| 1.0 / parameters.scalar(Parameter::BodyMass, body);

        let of_body = |body: usize| {
            if only_slides(model, body) {
                return [inverse_mass(body), Expr::zero()];
            }
            let columns = kinematics.jacobian(body, kinematics.inertial_frame(body).position);
            let row = |k: usize| Vec::from_iter(columns.iter().map(|column| column.entries()[k]));
            let sum = |rows: [usize; 3]| rows.map(|k| factors.inverse_form(&row(k))).into_iter();
            [[3, 4, 5], [0, 1, 2]].map(|rows| sum(rows).sum::<Expr<T>>() * (1.0 / 3.0))
        };

        let mut dofs = Vec::new();
        for joint in &model.joints {
            for together in Vec::from_iter(joint.dofs.clone()).chunks(3) {
                let forms = together.iter().map(|&dof| factors.inverse_form(&unit(model, dof)));
                let mean = match only_slides(model, joint.body) {
                    true => inverse_mass(joint.body),
                    false => forms.sum::<Expr<T>>() / together.len(),
                };
                dofs.extend(together.iter().map(|_| mean));
            }
        }
        let tendons = tendon::lengths(&kinematics, &qpos);
        Self {
            bodies: (0..model.bodies.len()).map(of_body).collect(),
            dofs,
            tendons: tendons.iter().map(|tendon| factors.inverse_form(&tendon.jacobian)).collect(),
        }
    }
}

/// The generalised force of one degree of freedom.
pub fn unit<T: Real>(model: &Model, dof: usize) -> Vec<Expr<T>> {
    (0..model.dofs.len()).map(|k| i32::from(k == dof).into()).collect()
}

/// Whether MuJoCo calls a body *simple*: it is alone in its tree and centred, and its joints lie on its own axes, with
/// a rotation only as the last. Its inertia matrix is then diagonal.
pub fn is_simple(model: &Model, number: usize) -> bool {
    let (body, is_nil) = (&model.bodies[number], |x: &f64| x.abs() < 1e-6);
    let (parent, joints) = (&model.bodies[body.parent], &model.joints[body.joints.clone()]);
    let is_centred = body.inertial.pos.iter().chain(&body.inertial.quat[1..]).all(is_nil);
    let is_alone = parent.parent == 0
        && parent.last_dof.is_none()
        && model.bodies.iter().all(|other| other.parent != number);
    let is_aligned = |joint: &Joint| {
        let has_axis = matches!(joint.kind, JointKind::Slide | JointKind::Hinge);
        let directions = joint.axis.iter().filter(|entry| entry.abs() > 1e-14).count();
        joint.pos == [0.0; 3] && (!has_axis || directions == 1)
    };
    let slides_first = joints.split_last().is_some_and(|(_, before)| before.iter().all(is_slide));
    is_centred && is_alone && slides_first && joints.iter().all(is_aligned)
}

fn is_slide(joint: &Joint) -> bool {
    joint.kind == JointKind::Slide
}

/// MuJoCo gives a simple body that only slides the weight of a point mass, however few its directions and
/// whatever its armature.
fn only_slides(model: &Model, body: usize) -> bool {
    is_simple(model, body) && model.joints[model.bodies[body].joints.clone()].iter().all(is_slide)
}
