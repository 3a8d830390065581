//! What one run of a graph is given.

use super::{Graph, Name, Scalars};
use crate::{
    dsl::{AnyField, Element, Field, Scalar},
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
    pub fn field<E: Element>(mut self, name: &str, field: Field<E>) -> Self {
        self.fields.push((name.into(), Box::new(field)));
        self
    }
}

impl Graph {
    /// The fields of a run, and for those that stand for scalars, the values.
    pub(super) fn bind(
        &self,
        inputs: &Inputs,
        at: Source,
    ) -> Result<(Vec<Scalars>, Vec<Option<Constant>>)> {
        let (mut fields, mut scalars) = (self.fields.clone(), vec![None; self.fields.len()]);
        for &Name { field, default, .. } in &self.plan.names {
            scalars[field] = default.map(|bits| Constant { ty: fields[field].ty, bits });
        }
        let refuse = |name, reason: &str| {
            Err(Error::InvalidArgument(format!("{at}: the graph's `{name}` {reason}")))
        };
        for (name, given) in &inputs.scalars {
            let Some(value) = &mut scalars[self.named(name)?.field] else {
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

        let session = self.runtime.session();
        for (name, given) in &inputs.fields {
            let (named, given) = (self.named(name)?, session.locate(&**given, at)?);
            self.check_element(named, given.element)?;
            let own = session.locate(&self.fields[named.field], at)?;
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
            let replaced = own.components();
            for (number, used) in self.fields.iter().enumerate() {
                let (first, end) = (used.field.first, used.field.first + used.count);
                if used.field.storage != own.storage()
                    || end <= replaced.start
                    || replaced.end <= first
                {
                    continue;
                }
                if first < replaced.start || replaced.end < end {
                    return refuse(name, "is part of an element that the graph uses whole");
                }
                fields[number].field =
                    given.field.moved_to(given.field.first + first - replaced.start);
                scalars[number] = None;
            }
        }
        Ok((fields, scalars))
    }
}

impl std::fmt::Debug for Inputs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inputs").finish_non_exhaustive()
    }
}
