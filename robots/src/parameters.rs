//! The numbers of a model that may differ by world, and be differentiated by.

use costate::{Owner, ndarray::ArrayD, prelude::*};

use crate::{Model, spatial::Vector3};

/// A quantity of a model that can be given a field, with a row for each world.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Parameter {
    /// `[worlds, bodies]`.
    BodyMass,
    /// The principal moments: `[worlds, bodies, 3]`.
    BodyInertia,
    /// The centre of mass in the body's frame: `[worlds, bodies, 3]`.
    BodyCentreOfMass,
    /// The position in the parent's frame: `[worlds, bodies, 3]`.
    BodyPosition,
    /// `[worlds, joints]`.
    JointStiffness,
    /// `[worlds, dofs]`.
    DofArmature,
    /// `[worlds, dofs]`.
    DofDamping,
    /// `[worlds, dofs]`.
    DofFrictionLoss,
    /// The sizes for collisions and wrapping, which leave the inertias as they are: `[worlds, geoms, 3]`.
    GeomSize,
    /// Sliding, torsional and rolling: `[worlds, geoms, 3]`.
    GeomFriction,
    /// `[worlds, tendons]`.
    TendonStiffness,
    /// `[worlds, tendons]`.
    TendonDamping,
    /// `[worlds, actuators, 6]`.
    ActuatorGear,
    /// MJCF's `gainprm`: `[worlds, actuators, 10]`.
    ActuatorGain,
    /// MJCF's `biasprm`: `[worlds, actuators, 10]`.
    ActuatorBias,
    /// `[worlds, 1, 3]`.
    Gravity,
}

impl Parameter {
    /// The number of entries for each element.
    fn width(self) -> usize {
        match self {
            Self::BodyInertia | Self::BodyCentreOfMass | Self::BodyPosition => 3,
            Self::GeomSize | Self::GeomFriction | Self::Gravity => 3,
            Self::ActuatorGear => 6,
            Self::ActuatorGain | Self::ActuatorBias => 10,
            _ => 1,
        }
    }

    fn elements(self, model: &Model) -> usize {
        match self {
            Self::BodyMass | Self::BodyInertia => model.bodies.len(),
            Self::BodyCentreOfMass | Self::BodyPosition => model.bodies.len(),
            Self::JointStiffness => model.joints.len(),
            Self::DofArmature | Self::DofDamping | Self::DofFrictionLoss => model.dofs.len(),
            Self::GeomSize | Self::GeomFriction => model.geoms.len(),
            Self::TendonStiffness | Self::TendonDamping => model.tendons.len(),
            Self::ActuatorGear | Self::ActuatorGain | Self::ActuatorBias => model.actuators.len(),
            Self::Gravity => 1,
        }
    }

    /// The value that the model has.
    pub(crate) fn nominal(self, model: &Model, element: usize, entry: usize) -> f64 {
        match self {
            Self::BodyMass => model.bodies[element].mass,
            Self::BodyInertia => model.bodies[element].inertia[entry],
            Self::BodyCentreOfMass => model.bodies[element].inertial.pos[entry],
            Self::BodyPosition => model.bodies[element].placement.pos[entry],
            Self::JointStiffness => model.joints[element].stiffness,
            Self::DofArmature => model.dofs[element].armature,
            Self::DofDamping => model.dofs[element].damping,
            Self::DofFrictionLoss => model.dofs[element].frictionloss,
            Self::GeomSize => model.geoms[element].size[entry],
            Self::GeomFriction => model.geoms[element].friction[entry],
            Self::TendonStiffness => model.tendons[element].stiffness,
            Self::TendonDamping => model.tendons[element].damping,
            Self::ActuatorGear => model.actuators[element].gear[entry],
            Self::ActuatorGain => model.actuators[element].gainprm[entry],
            Self::ActuatorBias => model.actuators[element].biasprm[entry],
            Self::Gravity => model.options.gravity[entry],
        }
    }
}

/// The fields of the parameters that vary. All others are constants of the kernels.
#[derive(Debug, Default)]
pub(crate) struct ParameterFields<T>(Vec<(Parameter, Field<T>)>);

impl<T: Real> ParameterFields<T> {
    /// Each field starts with the model's values in every world.
    pub fn new(
        owner: &mut Owner,
        model: &Model,
        worlds: usize,
        varying: &[Parameter],
    ) -> Result<Self> {
        let mut fields = Self(Vec::new());
        for &parameter in varying {
            if fields.field(parameter).is_some() {
                continue;
            }
            let mut shape = vec![worlds, parameter.elements(model)];
            shape.extend(Some(parameter.width()).filter(|&width| width > 1));
            let field = owner.adopt(owner.rt.field(&format!("{parameter:?}"), &shape)?);
            let values = ArrayD::from_shape_fn(shape, |at| {
                let entry = if parameter.width() > 1 { at[2] } else { 0 };
                T::of(parameter.nominal(model, at[1], entry))
            });
            owner.rt.write(field, &values)?;
            fields.0.push((parameter, field));
        }
        Ok(fields)
    }

    pub fn field(&self, parameter: Parameter) -> Option<Field<T>> {
        self.0.iter().find(|(known, _)| *known == parameter).map(|&(_, field)| field)
    }
}

/// A model's parameters as the kernels of one world see them.
#[derive(Clone, Copy)]
pub(crate) struct Parameters<'a, T> {
    pub model: &'a Model,
    varying: Option<(&'a ParameterFields<T>, Expr<i32>)>,
}

impl<'a, T: Real> Parameters<'a, T> {
    pub fn of_world(model: &'a Model, fields: &'a ParameterFields<T>, world: Expr<i32>) -> Self {
        Self { model, varying: Some((fields, world)) }
    }

    /// The model's own values. These are constants, so code that uses them needs no kernel.
    pub fn nominal(model: &'a Model) -> Self {
        Self { model, varying: None }
    }

    /// An entry of an element that is known only at run time, if the parameter varies.
    pub fn varying(
        self,
        parameter: Parameter,
        element: impl Into<Expr<i32>>,
        entry: usize,
    ) -> Option<Expr<T>> {
        let (fields, world) = self.varying?;
        let (field, element) = (fields.field(parameter)?, element.into());
        Some(match parameter.width() {
            1 => field.at((world, element)),
            _ => field.at((world, element, entry)),
        })
    }

    pub fn entry(self, parameter: Parameter, element: usize, entry: usize) -> Expr<T> {
        let nominal = || parameter.nominal(self.model, element, entry).into();
        self.varying(parameter, element, entry).unwrap_or_else(nominal)
    }

    pub fn scalar(self, parameter: Parameter, element: usize) -> Expr<T> {
        self.entry(parameter, element, 0)
    }

    pub fn vector(self, parameter: Parameter, element: usize) -> Vector3<T> {
        Vector::from_fn(|entry| self.entry(parameter, element, entry))
    }
}
