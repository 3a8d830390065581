//! What one run of a graph is given.

use super::{Export, Graph, replay::Substitution};
use crate::{
    dsl::{AnyElement, AnyField, Field, Scalar},
    error::{Error, Result},
    ir::{Constant, Source},
};

/// Values for some of a [`Graph`]'s scalars, and stand-ins for some of its fields. The others are
/// the graph's own.
#[derive(Default)]
pub struct Inputs {
    scalars: Vec<(String, Constant)>,
    fields: Vec<(String, Box<dyn AnyField>)>,
}

impl Inputs {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a scalar a value. A float takes any number, and an integer any that it can hold.
    pub fn scalar(mut self, name: &str, value: impl Scalar) -> Self {
        self.scalars.push((name.into(), value.constant()));
        self
    }

    /// Puts `field` in the place of the graph's. It has the same elements and coordinates, and any
    /// layout.
    pub fn field<E: AnyElement>(mut self, name: &str, field: Field<E>) -> Self {
        self.fields.push((name.into(), Box::new(field)));
        self
    }
}

impl Graph {
    pub(super) fn bind(&self, inputs: &Inputs, at: Source) -> Result<Substitution> {
        let default = |&Export { field, default, .. }: &Export| {
            Some((field, Constant { ty: field.ty, bits: default? }))
        };
        let (mut fields, mut scalars) =
            (Vec::new(), Vec::from_iter(self.exports.names.iter().filter_map(default)));
        let refuse = |name, reason: &str| {
            Err(Error::InvalidArgument(format!("{at}: the graph's `{name}` {reason}")))
        };
        for (name, given) in &inputs.scalars {
            let named = self.named(name)?.field;
            let Some((_, value)) = scalars.iter_mut().find(|(field, _)| *field == named) else {
                return refuse(name, "is a field, and is given a number");
            };
            *value = match given.ty.is_float() {
                true => Constant::from_f64(value.ty, given.to_f64()),
                false => Constant::from_i64(value.ty, given.to_i64()),
            };
            if !value.ty.is_float() && value.to_f64() != given.to_f64() {
                return refuse(
                    name,
                    &format!("is of type {}, which cannot hold {given}", value.ty),
                );
            }
        }

        let session = self.owner.rt.session()?;
        for (name, given) in &inputs.fields {
            let (named, given) = (self.named(name)?, session.locate(&**given, at)?);
            named.check_element(given.element)?;
            let own = session.locate(&named.field, at)?;
            if given.layout.axes() != own.layout.axes() {
                let ranges: Vec<_> =
                    own.layout.axes().iter().map(|axis| axis.coordinates()).collect();
                return refuse(
                    name,
                    &format!(
                        "has the coordinates {ranges:?}, and `{}` has others",
                        session.name(&given)
                    ),
                );
            }
            if self
                .fields
                .iter()
                .any(|used| named.field.overlaps(used) && !named.field.contains(used))
            {
                return refuse(name, "is part of an element that the graph uses whole");
            }
            fields.push((named.field, given.field));
            scalars.retain(|(field, _)| !named.field.contains(field));
        }
        Ok(Substitution { fields, scalars })
    }
}

impl std::fmt::Debug for Inputs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inputs").finish_non_exhaustive()
    }
}
