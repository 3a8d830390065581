//! The constants of a model that can be fitted, and how each enters the parameters of the worlds.

use anyhow::Result;
use costate::prelude::*;
use costate_robots::{Model, Parameter};
use serde::Deserialize;

use crate::common::Unknown;
use crate::robot::robots::Robots;
use crate::robot::setup::find;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub enum ConstantKind {
    /// Of a body. Its moments of inertia change in proportion, as they do with its density.
    Mass,
    /// The sliding friction of a geom.
    Friction,
    Damping,
    Armature,
    FrictionLoss,
    Stiffness,
    /// The first entry of an actuator's gear, without its sign.
    Gear,
}

/// One unknown number, which some elements of the model share.
#[derive(Clone, Debug, PartialEq)]
pub struct Constant {
    /// Such as `mass_torso`.
    pub name: String,
    pub kind: ConstantKind,
    /// Bodies, geoms, joints or actuators, as the kind says.
    pub elements: Vec<usize>,
    pub unknown: Unknown,
}

impl ConstantKind {
    pub fn parameters(self) -> &'static [Parameter] {
        match self {
            Self::Mass => &[Parameter::BodyMass, Parameter::BodyInertia],
            Self::Friction => &[Parameter::GeomFriction],
            Self::Damping => &[Parameter::DofDamping],
            Self::Armature => &[Parameter::DofArmature],
            Self::FrictionLoss => &[Parameter::DofFrictionLoss],
            Self::Stiffness => &[Parameter::JointStiffness],
            Self::Gear => &[Parameter::ActuatorGear],
        }
    }

    fn find(self, model: &Model, name: &str) -> Result<usize> {
        match self {
            Self::Mass => {
                let body = find("body", model.bodies().iter().map(|body| &body.name), name)?;
                let has_inertia = model.bodies()[body].mass > 0.0;
                anyhow::ensure!(
                    has_inertia,
                    "the model gives {name:?} no mass and no inertia to scale"
                );
                Ok(body)
            }
            Self::Friction => find("geom", model.geoms().iter().map(|geom| &geom.name), name),
            Self::Gear => find("actuator", model.actuators().iter().map(|a| &a.name), name),
            _ => find("joint", model.joints().iter().map(|joint| &joint.name), name),
        }
    }
}

impl Constant {
    /// `names` are those of its elements, with commas between them.
    pub fn new(model: &Model, kind: ConstantKind, names: &str, unknown: Unknown) -> Result<Self> {
        let names: Vec<_> = names.split(',').map(str::trim).collect();
        let elements = names.iter().map(|name| kind.find(model, name)).collect::<Result<_>>()?;
        let name = format!("{}_{}", format!("{kind:?}").to_lowercase(), names.join("+"));
        Ok(Self { name, kind, elements, unknown })
    }

    /// In a kernel: gives the constant a value in one world.
    pub fn impose<T: Real>(&self, robots: &Robots<T>, world: Expr<i32>, value: Expr<T>) {
        let (model, parameters) = (&robots.setup.model, self.kind.parameters());
        let field = |k: usize| robots.worlds.parameter(parameters[k]).expect("a fit varies it");
        for &element in &self.elements {
            match self.kind {
                ConstantKind::Mass => {
                    let body = &model.bodies()[element];
                    field(0).set((world, element), value);
                    for (axis, moment) in body.inertia.into_iter().enumerate() {
                        field(1).set((world, element, axis), value * (moment / body.mass));
                    }
                }
                ConstantKind::Friction => field(0).set((world, element, 0), value),
                ConstantKind::Gear => {
                    let sign = model.actuators()[element].gear[0].signum();
                    field(0).set((world, element, 0), sign * value);
                }
                ConstantKind::Stiffness => field(0).set((world, element), value),
                ConstantKind::Damping | ConstantKind::Armature | ConstantKind::FrictionLoss => {
                    let dofs = model.joints()[element].dofs.clone();
                    dofs.for_each(|dof| field(0).set((world, dof), value));
                }
            }
        }
    }

    /// For a friction: the least one of another geom that is at least `value`. A contact takes the
    /// larger friction of its geoms, so below that the motion may not depend on this constant at all.
    pub fn hidden_below(&self, model: &Model, value: f64) -> Option<f64> {
        let others = model.geoms().iter().enumerate().filter(|(k, _)| !self.elements.contains(k));
        let larger = others.map(|(_, geom)| geom.friction[0]).filter(|&other| other >= value);
        larger.min_by(f64::total_cmp).filter(|_| self.kind == ConstantKind::Friction)
    }
}
