//! The host's operations on fields, each of which is a built-in kernel.

use crate::{
    fields::FieldRef,
    ir::{ComponentSet, StructureOp},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operation {
    /// The arguments are the element.
    Fill,
    /// The arguments are the element, then its coordinates.
    Set,
    /// The arguments are the element, if one is appended, then this many coordinates.
    Change(StructureOp, usize),
    /// From a field with the same axes, to the active cells.
    Copy(FieldRef),
    /// From the active cells of a field with the same axes.
    Spread(FieldRef),
    /// Zeros that have the derivative of a field with the same axes.
    CopyChange(FieldRef),
    /// Keeps the values, and gives them the derivative of a field with the same axes.
    AttachChange(FieldRef),
    /// Keeps the values, and adds that derivative to their own.
    AddChange(FieldRef),
    /// The argument is the factor. This and `Add` fail if a result is not finite.
    Scale,
    /// Adds the active cells of a field with the same axes.
    Add(FieldRef),
    /// Raises a field of one scalar to the largest magnitude in the target.
    Largest(FieldRef),
    CheckFinite,
    /// Fails at a NaN in any of these components of the target's storage.
    CheckForNan(ComponentSet),
}

impl Operation {
    pub fn source(mut self) -> Option<FieldRef> {
        self.source_mut().copied()
    }

    fn source_mut(&mut self) -> Option<&mut FieldRef> {
        match self {
            Self::Fill
            | Self::Set
            | Self::Scale
            | Self::Change(..)
            | Self::CheckFinite
            | Self::CheckForNan(_) => None,
            Self::Copy(source)
            | Self::Spread(source)
            | Self::Add(source)
            | Self::Largest(source)
            | Self::CopyChange(source)
            | Self::AttachChange(source)
            | Self::AddChange(source) => Some(source),
        }
    }
}

/// An operation on one field, which has so many scalars.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Builtin {
    target: FieldRef,
    scalars: usize,
    operation: Operation,
}

impl Builtin {
    /// All editions of a storage share one kernel, as they share the bindings of the user's.
    pub fn new(mut operation: Operation, mut target: FieldRef, scalars: usize) -> Self {
        operation.source_mut().into_iter().chain([&mut target]).for_each(|field| field.edition = 0);
        Self { target, scalars, operation }
    }

    /// The target, and the source if there is one.
    pub fn fields(&self) -> impl Iterator<Item = FieldRef> {
        [self.target].into_iter().chain(self.operation.source())
    }
}
