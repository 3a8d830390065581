//! Joints, with their coordinates and degrees of freedom.

use costate::prelude::Expr;

use super::{
    attributes::Attributes,
    limits,
    orientation::{Transform, Vec3, direction},
    settings::Compiler,
    xml::Element,
};
use crate::{
    Model,
    coordinates::constants,
    error::Result,
    inertia::{InverseWeights, inertia_matrix},
    kinematics::Kinematics,
    model::{Dof, Joint, JointKind},
    parameters::Parameters,
    symmetric::Factors,
};

pub struct JointDraft<'a> {
    pub element: &'a Element,
    /// Its body, coordinates and degrees of freedom are not yet known.
    pub joint: Joint,
    /// Each of its degrees of freedom, but for their numbers.
    dof: Dof,
    reference: f64,
    springref: f64,
    /// The time constant and the damping ratio that are to set its stiffness and damping.
    springdamper: Option<[f64; 2]>,
    /// Whether its body's frame is to be moved to the inertial frame.
    pub aligns: bool,
}

impl<'a> JointDraft<'a> {
    pub fn read(given: &Attributes<'a>, frame: Transform, compiler: &Compiler) -> Result<Self> {
        let element = given.element;
        given.ignore(&["user", "group"]);
        given.refuse_nonzero(&["springyield"])?;
        given.refuse_unless("actuatorgravcomp", "false")?;
        let kinds = [
            ("free", JointKind::Free),
            ("ball", JointKind::Ball),
            ("slide", JointKind::Slide),
            ("hinge", JointKind::Hinge),
        ];
        let (kind, align) = match element.tag.as_str() {
            "freejoint" => (JointKind::Free, given.boolean_or_auto("align")?),
            _ => (given.keyword("type", &kinds, JointKind::Hinge)?, None),
        };
        let is_free = kind == JointKind::Free;
        let unit = if kind == JointKind::Slide { 1.0 } else { compiler.angle };
        let limit = compiler.limit(given, unit)?.filter(|_| !is_free);
        let is_cone = kind != JointKind::Ball || limit.is_none_or(|limit| limit.range[0] == 0.0);
        element.ensure(is_cone, "the `range` of a ball joint must start at 0")?;
        let pos = frame * nalgebra::Point3::from(given.array::<3>("pos")?.unwrap_or_default());
        let axis = frame * given.array("axis")?.map_or(Vec3::z(), Vec3::from);
        let axis = if is_scalar(kind) { *direction(axis, element, "axis")? } else { Vec3::z() };
        let springdamper = given.array("springdamper")?.filter(|&numbers| numbers != [0.0; 2]);
        let is_positive = springdamper.iter().flatten().all(|&number| number > 0.0);
        element.ensure(is_positive, "both numbers of `springdamper` must be positive")?;
        let damping = given.damping()?;
        Ok(Self {
            element,
            joint: Joint {
                name: given.name(),
                kind,
                body: 0,
                pos: if is_free { [0.0; 3] } else { pos.into() },
                axis: axis.into(),
                coordinates: 0..0,
                dofs: 0..0,
                stiffness: given.linear_coefficient("stiffness")?,
                limit,
                actuatorfrcrange: compiler.range(given, "actuatorfrc")?.filter(|_| is_scalar(kind)),
            },
            dof: Dof {
                joint: 0,
                parent: None,
                armature: given.non_negative("armature", 0.0)?,
                damping: if springdamper.is_some() { 0.0 } else { damping },
                frictionloss: given.non_negative("frictionloss", 0.0)?,
                friction_softness: given.softness("solreffriction", "solimpfriction")?,
            },
            reference: given.number("ref", 0.0)? * unit,
            springref: given.number("springref", 0.0)? * unit,
            springdamper,
            aligns: is_free && align.unwrap_or(compiler.alignfree),
        })
    }

    /// Adds the joint to a body, which must be the model's last one with joints.
    pub fn add_to(&self, model: &mut Model, number: usize) -> Result<()> {
        let (body, kind) = (&mut model.bodies[number], self.joint.kind);
        let earlier = &model.joints[body.joints.clone()];
        let is_on_top = kind != JointKind::Free || body.parent == 0;
        self.element.ensure(is_on_top, "a free joint needs a child of the world")?;
        let is_rotation = kind != JointKind::Slide;
        let follows_ball = is_rotation && earlier.iter().any(|it| it.kind == JointKind::Ball);
        self.element.ensure(!follows_ball, "only slides may follow a ball joint in its body")?;
        let (dofs, fixed_coordinates) = match kind {
            JointKind::Free => (6, Some([&body.placement.pos[..], &body.placement.quat].concat())),
            JointKind::Ball => (3, Some(vec![1.0, 0.0, 0.0, 0.0])),
            JointKind::Slide | JointKind::Hinge => (1, None),
        };
        let in_body = dofs + earlier.iter().map(|joint| joint.dofs.len()).sum::<usize>();
        self.element.ensure(in_body <= 6, "its body has more than 6 degrees of freedom")?;
        limits::DOFS.check(model.dofs.len() + dofs, &self.element.location)?;

        let (first_coordinate, first_dof) = (model.qpos0.len(), model.dofs.len());
        model.qpos0.extend(fixed_coordinates.as_deref().unwrap_or(&[self.reference]));
        model.qpos_spring.extend(fixed_coordinates.as_deref().unwrap_or(&[self.springref]));
        for dof in first_dof..first_dof + dofs {
            let parent = body.last_dof.replace(dof);
            model.dofs.push(Dof { joint: model.joints.len(), parent, ..self.dof });
        }
        body.joints.end += 1;
        let last_dof = body.last_dof;
        limits::CHAIN.check(model.dofs_from(last_dof).count(), &self.element.location)?;
        model.joints.push(Joint {
            body: number,
            coordinates: first_coordinate..model.qpos0.len(),
            dofs: first_dof..model.dofs.len(),
            ..self.joint.clone()
        });
        Ok(())
    }
}

/// Refuses joints that between them allow a motion which moves no mass, such as two hinges on one axis.
pub fn check_independent(model: &Model, drafts: &[&JointDraft]) -> Result<()> {
    let kinematics = Kinematics::new(Parameters::<f64>::nominal(model), &constants(&model.qpos0));
    let matrix = inertia_matrix(&kinematics, &kinematics.inertias());
    let Factors(factors) = matrix.factor();
    for (number, dof) in model.dofs.iter().enumerate().rev() {
        let diagonal_over_pivot = known(matrix.at(number, number) * factors.at(number, number));
        drafts[dof.joint].element.ensure(
            diagonal_over_pivot < 1e14,
            "the inertia matrix is singular, since the joints after it can undo its motion; \
            remove one, or give it `armature`",
        )?;
    }
    Ok(())
}

fn known(value: Expr<f64>) -> f64 {
    value.constant().expect("the model's own values are constants")
}

/// Sets the springs and dampers that `springdamper` asks for, from the inertias at `qpos0`.
pub fn tune_springs(model: &mut Model, drafts: &[&JointDraft]) {
    let springs =
        Vec::from_iter(drafts.iter().enumerate().filter_map(|(k, it)| Some((k, it.springdamper?))));
    if springs.is_empty() {
        return;
    }
    let weights = InverseWeights::new(Parameters::<f64>::nominal(model)).map(known);
    for (number, [time, ratio]) in springs {
        let joint = &mut model.joints[number];
        let inertia =
            joint.dofs.len() as f64 / weights.dofs[joint.dofs.clone()].iter().sum::<f64>();
        joint.stiffness = inertia / (time * ratio).powi(2);
        for dof in &mut model.dofs[joint.dofs.clone()] {
            dof.damping += 2.0 * inertia / time;
        }
    }
}

pub fn is_scalar(kind: JointKind) -> bool {
    matches!(kind, JointKind::Slide | JointKind::Hinge)
}

pub fn ensure_scalar(model: &Model, joint: usize, user: &Element) -> Result<()> {
    let Joint { name, kind, .. } = &model.joints[joint];
    user.ensure(is_scalar(*kind), format!("joint `{name}` must be a hinge or a slide"))
}
