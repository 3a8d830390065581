//! The parameters of a kernel as a list, and the check of each launch against it.

use super::{DynExpr, DynField, ElementType, ScalarType};
use crate::{
    dsl::{
        AnyField, Given, Supplied,
        signature::{declare_field, declare_scalar},
    },
    error::{Error, Result},
};

/// What one parameter of a kernel takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterType {
    /// A constant, or a field of one scalar in its place.
    Scalar(ScalarType),
    /// A field of any shape and layout.
    Field(ElementType),
}

/// A parameter as the kernel sees it, or the argument of a launch.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are those of `ParameterType`")]
pub enum Input {
    Scalar(DynExpr),
    Field(DynField),
}

impl ParameterType {
    pub(crate) fn declare(self) -> Input {
        match self {
            Self::Scalar(ty) => Input::Scalar(DynExpr { term: declare_scalar(ty.ir()), ty }),
            Self::Field(element) => Input::Field(DynField { target: declare_field(), element }),
        }
    }

    #[inline]
    pub(crate) fn supply(self, argument: Input, supplied: &mut Supplied) -> Result<()> {
        match (self, argument) {
            (Self::Scalar(ty), Input::Scalar(value)) if value.ty == ty => supplied.term(value.term),
            (Self::Scalar(ty), Input::Field(field)) if field.element == ty.into() => {
                supplied.scalar_in(&field)
            }
            (Self::Field(element), Input::Field(field)) if field.element == element => {
                field.untyped(supplied.at).map(|field| supplied.fields.push(Given::Field(field)))
            }
            _ => {
                let wanted = match self {
                    Self::Scalar(ty) => format!("a scalar of {ty}"),
                    Self::Field(element) => format!("a field of {element}"),
                };
                let found = match argument {
                    Input::Scalar(value) => format!("a scalar of {}", value.ty),
                    Input::Field(field) => format!("a field of {}", field.element),
                };
                let at = supplied.at;
                Err(Error::InvalidArgument(format!("{at}: {found} is given for {wanted}")))
            }
        }
    }
}

impl ElementType {
    /// The bits of an element's scalars, which must be constants.
    #[track_caller]
    pub(crate) fn bits_of(self, scalars: &[DynExpr]) -> Result<Supplied> {
        let mut supplied = Supplied::new(0);
        if scalars.len() != self.count() {
            let (at, count) = (supplied.at, scalars.len());
            return Err(Error::InvalidArgument(format!("{at}: {count} scalars are no {self}")));
        }
        let ty = ParameterType::Scalar(self.scalar());
        scalars.iter().try_for_each(|&scalar| ty.supply(Input::Scalar(scalar), &mut supplied))?;
        Ok(supplied)
    }
}
