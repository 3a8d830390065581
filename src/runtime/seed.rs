//! What a sweep starts from: arrays for the duals or the adjoints of some fields.

use ndarray::{ArrayRef, Dimension};
use rustc_hash::FxHashMap;

use super::{
    session::{Located, Session},
    transfer::pack,
};
use crate::{
    dsl::{AnyField, Element, Field, Real, Scalar},
    engine::{State, Version},
    error::Result,
    fields::{StorageId, StorageKey},
    ir::{Constant, Source},
};

/// An array for each of some fields: the direction of a [`jvp`](crate::Tape::jvp) or an
/// [`hvp`](crate::Tape::hvp), or the weights of a [`vjp`](crate::Tape::vjp). Other fields count as
/// zero.
#[derive(Default)]
pub struct Seed(Vec<Part>);

struct Part {
    field: Box<dyn AnyField>,
    shape: Vec<usize>,
    scalars: Vec<Constant>,
}

impl Seed {
    /// A seed for one field, from an array of its [`shape`](crate::Runtime::shape).
    pub fn new<E: Element<Scalar: Real>>(
        field: Field<E>,
        values: &ArrayRef<E::Scalar, impl Dimension>,
    ) -> Self {
        Self::default().and(field, values)
    }

    /// The seed with one more field.
    pub fn and<E: Element<Scalar: Real>>(
        mut self,
        field: Field<E>,
        values: &ArrayRef<E::Scalar, impl Dimension>,
    ) -> Self {
        let scalars = values.iter().map(|value| value.constant()).collect();
        self.0.push(Part { field: Box::new(field), shape: values.shape().to_vec(), scalars });
        self
    }

    /// A direction in which every scalar of `fields` moves, and no two alike.
    pub(super) fn irregular(fields: &[Located]) -> Self {
        let mut numbers = (1..).map(|number: u32| 1.5 + f64::from(number).sin());
        let mut part = |field: &Located| {
            let (shape, ty) = (field.shape(), field.element.0);
            let scalars =
                numbers.by_ref().take(shape.iter().product()).map(|x| Constant::from_f64(ty, x));
            Part { field: Box::new(field.clone()), scalars: scalars.collect(), shape }
        };
        Self(fields.iter().map(&mut part).collect())
    }

    pub(super) fn fields(&self, session: &Session, at: Source) -> Result<Vec<Located>> {
        self.0.iter().map(|part| session.locate(&*part.field, at)).collect()
    }

    /// Puts the arrays into the adjoints of their fields, or else into the duals.
    pub(super) fn plant(
        &self,
        session: &mut Session,
        state: &mut State,
        adjoint: bool,
        at: Source,
    ) -> Result<()> {
        let mut storages = FxHashMap::<StorageId, Vec<u8>>::default();
        for (field, Part { shape, scalars, .. }) in self.fields(session, at)?.iter().zip(&self.0) {
            let field = &field.plain();
            session.check_shape(field, shape)?;
            let bytes =
                storages.entry(field.storage()).or_insert_with(|| vec![0; field.layout.bytes()]);
            pack(field, scalars.iter().copied(), bytes);
        }
        for (storage, bytes) in storages {
            let version = Version::new(session.engine.queue.upload(bytes)?);
            state.set(StorageKey { storage, adjoint, dual: !adjoint }, Some(version));
        }
        Ok(())
    }
}
