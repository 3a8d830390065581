//! Fields that carry the type of their elements.

use std::{
    collections::BTreeSet,
    fmt,
    hash::{Hash, Hasher},
    sync::{Mutex, PoisonError},
};

use super::ScalarType;
use crate::{
    dsl::{AnyElement, AnyField, DynElement, Element, Field, Scalar, SealedField, field::Referent},
    error::{Error, Result},
    fields::FieldRef,
    ir::{MAX_COMPONENTS, Source, Type},
};

/// Which [`Element`] it is: a scalar, a vector or a matrix.
#[derive(Clone, Copy, Debug, Eq)]
pub struct ElementType {
    scalar: ScalarType,
    shape: &'static [usize],
}

impl PartialEq for ElementType {
    /// Each launch compares these. `==` on two empty slices would call `memcmp` on their dangling addresses, where
    /// its masked loads take longer than the rest of the launch.
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.scalar == other.scalar && self.shape.iter().eq(other.shape)
    }
}

impl Hash for ElementType {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.scalar, self.shape).hash(state);
    }
}

impl ElementType {
    /// `shape` has no axis for a scalar, one for a vector and two for a matrix.
    pub fn new(scalar: ScalarType, shape: &[usize]) -> Result<Self> {
        static SHAPES: Mutex<BTreeSet<&[usize]>> = Mutex::new(BTreeSet::new());
        let count = shape.iter().copied().fold(1, usize::saturating_mul);
        if shape.len() > 2 || !(1..=MAX_COMPONENTS).contains(&count) {
            return Err(Error::InvalidArgument(format!(
                "an element has at most two axes and from 1 to {MAX_COMPONENTS} scalars, so its shape \
                 cannot be {shape:?}"
            )));
        }
        let mut shapes = SHAPES.lock().unwrap_or_else(PoisonError::into_inner);
        let shape = shapes.get(shape).copied().unwrap_or_else(|| Vec::leak(shape.into()));
        shapes.insert(shape);
        Ok(Self { scalar, shape })
    }

    /// That of `E`.
    pub fn of<E: Element>() -> Self {
        Self { scalar: ScalarType::of::<E::Scalar>(), shape: E::SHAPE }
    }

    /// The type of its scalars.
    #[inline]
    pub fn scalar(self) -> ScalarType {
        self.scalar
    }

    /// The axes that it adds to the ndarray of a field.
    #[inline]
    pub fn shape(self) -> &'static [usize] {
        self.shape
    }

    /// The number of its scalars.
    pub fn count(self) -> usize {
        self.shape.iter().product()
    }
}

impl From<ScalarType> for ElementType {
    fn from(scalar: ScalarType) -> Self {
        Self { scalar, shape: &[] }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.shape {
            [] => self.scalar.fmt(f),
            shape => write!(f, "{}{shape:?}", self.scalar),
        }
    }
}

/// A [`Field`] of any element.
#[derive(Clone, Copy, Debug)]
pub struct DynField {
    pub(super) target: Referent,
    pub(super) element: ElementType,
}

impl<E: AnyElement> From<Field<E>> for DynField {
    fn from(field: Field<E>) -> Self {
        let element = ElementType { scalar: ScalarType::of::<E::Scalar>(), shape: field.shape };
        Self { target: field.target, element }
    }
}

impl DynField {
    /// The storage of `field` must hold such elements.
    pub(crate) fn placed(field: FieldRef, element: ElementType) -> Self {
        Self { target: Referent::Placed(field), element }
    }

    /// The type of its elements.
    #[inline]
    pub fn element_type(self) -> ElementType {
        self.element
    }

    /// The field, if its elements are `E`.
    pub fn typed<E: Element>(self) -> Option<Field<E>> {
        (self.element == ElementType::of::<E>()).then(|| self.assume_type())
    }

    /// The field, if its scalars are `T`. The host can use that as any other, and a kernel can use its
    /// [`component`](Field::component)s.
    pub fn of<T: Scalar>(self) -> Option<Field<DynElement<T>>> {
        (self.element.scalar == ScalarType::of::<T>()).then(|| self.assume_type())
    }

    /// `E` must describe its elements.
    pub(crate) fn assume_type<E: AnyElement>(self) -> Field<E> {
        Field::new(self.target, self.element.shape)
    }
}

impl SealedField for DynField {}

impl AnyField for DynField {
    fn members(&self) -> Vec<&dyn AnyField> {
        vec![self]
    }

    #[inline]
    fn untyped(&self, at: Source) -> Result<FieldRef> {
        self.target.placed(at)
    }

    fn element(&self) -> (Type, &'static [usize]) {
        (self.element.scalar.ir(), self.element.shape)
    }
}
