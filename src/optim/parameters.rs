//! The fields that an optimiser changes, and the bounds that it keeps them within.

use std::ops::{Bound, RangeBounds};

use rustc_hash::FxHashSet;

use crate::{Source, dsl::AnyElement, prelude::*};

/// A field of `T`, or of vectors or matrices of `T`, for lists such as `&[&weights, &bias]`. A
/// `Vec` of such fields stands for all of them.
pub trait Parameter<T>: AnyField {
    /// The field of each scalar of an element.
    fn components(&self) -> Vec<Field<T>>;
}

impl<E: AnyElement> Parameter<E::Scalar> for Field<E> {
    fn components(&self) -> Vec<Field<E::Scalar>> {
        (0..self.element().1.iter().product()).map(|number| self.component(number)).collect()
    }
}

impl<E: Element> Parameter<E::Scalar> for Vec<Field<E>> {
    fn components(&self) -> Vec<Field<E::Scalar>> {
        self.iter().flat_map(Parameter::components).collect()
    }
}

/// The components of some parameters, each with its least and its greatest value.
#[derive(Debug)]
pub(super) struct Parameters<T> {
    pub fields: Vec<Field<T>>,
    pub bounds: Vec<[f64; 2]>,
}

impl<T: Real> Parameters<T> {
    #[track_caller]
    pub fn new(parameters: &[&dyn Parameter<T>]) -> Result<Self> {
        let fields: Vec<_> =
            parameters.iter().flat_map(|parameter| parameter.components()).collect();
        let mut seen = FxHashSet::default();
        for field in &fields {
            let field = field.untyped(Source::caller())?;
            if !seen.insert(field) {
                let reason = "it is listed twice, and would take two steps at once".into();
                return Err(Error::InvalidField { field: field.name.to_string(), reason });
            }
        }
        Ok(Self { bounds: vec![[f64::NEG_INFINITY, f64::INFINITY]; fields.len()], fields })
    }

    #[track_caller]
    pub fn bound(
        &mut self,
        parameter: &dyn Parameter<T>,
        range: impl RangeBounds<f64>,
    ) -> Result<()> {
        let end = |end: Bound<&f64>, open: f64| match end {
            Bound::Included(&value) | Bound::Excluded(&value) => value,
            Bound::Unbounded => open,
        };
        let least = end(range.start_bound(), f64::NEG_INFINITY);
        let most = end(range.end_bound(), f64::INFINITY);
        let at = Source::caller();
        let locate = |component: Field<T>| {
            let field = component.untyped(at)?;
            let refuse = |reason| Error::InvalidField { field: field.name.to_string(), reason };
            if !(least <= most && T::of(least) < T::infinity() && T::of(most) > T::neg_infinity()) {
                return Err(refuse(format!("no number lies from {least} to {most}, its bounds")));
            }
            let is_it = |known: &Field<T>| known.untyped(at).is_ok_and(|known| known == field);
            (self.fields.iter().position(is_it))
                .ok_or_else(|| refuse("it is not among the parameters, so has no bounds".into()))
        };
        let numbers = parameter.components().into_iter().map(locate).collect::<Result<Vec<_>>>()?;
        numbers.into_iter().for_each(|number| self.bounds[number] = [least, most]);
        Ok(())
    }
}
