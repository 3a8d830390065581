//! Moves data between the host and fields, and between fields.

use ndarray::{ArrayD, ArrayRef, Dimension};
use smallvec::SmallVec;

use super::{
    Runtime,
    builtin::Operation,
    session::{Located, Mirror, Session},
};
use crate::{
    dsl::{AnyField, Element, Expr, Field, Indices, IntoValue, Scalar, Supplied, refuse_host_call},
    engine::Version,
    error::{Error, Result},
    ir::{Constant, Format, Source, Spot},
    tape::Action,
};

/// The contents of some fields at one moment, from [`Runtime::save`]. It stays on the device, and
/// costs nothing until the fields change.
#[derive(Clone)]
pub struct Snapshot(pub(super) Vec<(Located, Option<Version>)>);

impl Runtime {
    /// The shape of the field's ndarray: its own axes, then those of a vector or a matrix.
    #[track_caller]
    pub fn shape(&self, field: &dyn AnyField) -> Result<Vec<usize>> {
        Ok(self.session().locate(field, Source::caller())?.shape())
    }

    /// The contents of a field. Position zero of the array is the field's first coordinate.
    #[track_caller]
    pub fn read<E: Element>(&self, field: Field<E>) -> Result<ArrayD<E::Scalar>> {
        let session = &mut *self.session();
        let field = session.locate(&field, Source::caller())?;
        session.release_to_host(&field)?;
        let version = session.state.get(field.storage().primal()).cloned();
        session.download(&field, version.as_ref())
    }

    /// The element of a field of scalars at `coordinates`: `rt.get(loss, ())`.
    #[track_caller]
    pub fn get<T: Scalar>(&self, field: Field<T>, coordinates: impl Indices) -> Result<T> {
        let coordinates = coordinates.indices();
        let session = &mut *self.session();
        let field = session.locate(&field, Source::caller())?;
        let coordinates = session.check_coordinates(&field, &coordinates)?;
        session.release_to_host(&field)?;
        let Some(version) = session.state.get(field.storage().primal()) else {
            return Ok(T::default());
        };
        let scalar =
            session.engine.read_scalar(version, &field.layout, field.field.first, &coordinates)?;
        Ok(T::from_constant(scalar))
    }

    /// Replaces the contents of a field by an array or a view of its [`shape`](Self::shape), with
    /// any strides.
    #[track_caller]
    pub fn write<E: Element>(
        &self,
        field: Field<E>,
        values: &ArrayRef<E::Scalar, impl Dimension>,
    ) -> Result<()> {
        let session = &mut *self.session();
        let field = session.locate(&field, Source::caller())?;
        session.check_shape(&field, values.shape())?;
        let is_fixed =
            field.components().any(|k| field.layout.format(k).and_then(Format::steps).is_some());
        if is_fixed && values.iter().any(|value| value.constant().to_f64().is_nan()) {
            return Err(session.invalid(&field, "it is fixed-point, and the array holds a NaN"));
        }
        let mut bytes = vec![0; field.layout.bytes()];
        pack(&field, values.iter().map(|value| value.constant()), &mut bytes);
        let version = Version::new(session.engine.queue.upload(bytes)?);
        session.assign(&field, Some(version))
    }

    /// Replaces one element.
    #[track_caller]
    pub fn set<E: Element>(
        &self,
        field: Field<E>,
        coordinates: impl Indices,
        value: impl IntoValue<E>,
    ) -> Result<()> {
        let (coordinates, mut arguments) = (coordinates.indices(), scalars_of(value)?);
        let session = &mut *self.session();
        let field = session.locate(&field, Source::caller())?;
        let coordinates = session.check_coordinates(&field, &coordinates)?;
        arguments.extend(coordinates.iter().map(|index| index.constant().bits));
        session.launch_builtin(Operation::Set, &field, &arguments)
    }

    /// Replaces every element by `value`.
    #[track_caller]
    pub fn fill<E: Element>(&self, field: Field<E>, value: impl IntoValue<E>) -> Result<()> {
        let arguments = scalars_of(value)?;
        let session = &mut *self.session();
        let field = session.locate(&field, Source::caller())?;
        session.launch_builtin(Operation::Fill, &field, &arguments)
    }

    /// Copies a field to one with the same coordinates. Derivatives flow through the copy.
    #[track_caller]
    pub fn copy<E: Element>(&self, from: Field<E>, to: Field<E>) -> Result<()> {
        let (session, at) = (&mut *self.session(), Source::caller());
        let (from, to) = (session.locate(&from, at)?, session.locate(&to, at)?);
        if from.layout.axes() != to.layout.axes() {
            let reason = format!(
                "its coordinates are not those of `{}`, to be copied to it",
                session.name(&from)
            );
            return Err(session.invalid(&to, reason));
        }
        session.launch_builtin(Operation::Copy(from.field), &to, &[])
    }

    /// Saves the contents of fields, to [`restore`](Self::restore) them later.
    #[track_caller]
    pub fn save(&self, fields: &[&dyn AnyField]) -> Result<Snapshot> {
        let (session, at) = (&mut *self.session(), Source::caller());
        let save = |field: &&dyn AnyField| {
            let field = session.locate(*field, at)?;
            session.release_to_host(&field)?;
            let version = session.state.get(field.storage().primal()).cloned();
            Ok((field, version))
        };
        fields.iter().map(save).collect::<Result<_>>().map(Snapshot)
    }

    /// Gives fields the contents that they had when `snapshot` was saved.
    #[track_caller]
    pub fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        let (session, at) = (&mut *self.session(), Source::caller());
        for (field, _) in &snapshot.0 {
            session.engine.registry.layout(field.field, at)?;
        }
        snapshot.0.iter().try_for_each(|(field, version)| session.assign(field, version.clone()))
    }
}

impl Session {
    /// Gives a field its components of `version`, which has the layout of the field's storage.
    pub(super) fn assign(&mut self, field: &Located, version: Option<Version>) -> Result<()> {
        refuse_host_call(field.at)?;
        if field.components().len() == field.layout.types().len() {
            return self.perform(Action::Assign(field.storage(), version));
        }
        let staging = self.mirror(field, Mirror::Staging);
        // A launch cannot see two versions that share a buffer, as the old and the new one may.
        let version =
            version.map(|version| version.duplicate(&mut self.engine.queue)).transpose()?;
        self.perform(Action::Assign(staging.storage(), version))?;
        self.launch_builtin(Operation::Copy(staging.field), field, &[])?;
        self.perform(Action::Assign(staging.storage(), None))
    }

    pub(super) fn download<T: Scalar>(
        &mut self,
        field: &Located,
        version: Option<&Version>,
    ) -> Result<ArrayD<T>> {
        let mut bytes = vec![0; field.layout.bytes()];
        if let Some(version) = version {
            self.engine.download(version, 0, &mut bytes)?;
        }
        let mut scalars = spots(field).map(|spot| T::from_constant(spot.read(&bytes)));
        Ok(ArrayD::from_shape_simple_fn(field.shape(), || scalars.next().unwrap_or_default()))
    }

    pub(super) fn check_shape(&self, field: &Located, found: &[usize]) -> Result<()> {
        let expected = field.shape();
        if found == expected {
            return Ok(());
        }
        Err(Error::ShapeMismatch { field: self.name(field), expected, found: found.to_vec() })
    }

    fn check_coordinates(&self, field: &Located, indices: &[Expr<i32>]) -> Result<Vec<i32>> {
        let ranges: Vec<_> = field.layout.axes().iter().map(|axis| axis.coordinates()).collect();
        let Some(coordinates) =
            indices.iter().map(|index| index.constant()).collect::<Option<Vec<_>>>()
        else {
            return Err(
                self.invalid(field, "the host's coordinates must be numbers that fit an `i32`")
            );
        };
        if coordinates.len() != ranges.len()
            || !ranges.iter().zip(&coordinates).all(|(r, c)| r.contains(c))
        {
            return Err(self.invalid(
                field,
                format!("{coordinates:?} is outside its coordinates, {ranges:?}"),
            ));
        }
        Ok(coordinates)
    }
}

/// Writes the scalars of a field, in the order of its ndarray, to the bytes of its storage.
pub(super) fn pack(field: &Located, values: impl Iterator<Item = Constant>, bytes: &mut [u8]) {
    spots(field).zip(values).for_each(|(spot, value)| spot.write(bytes, value));
}

fn spots(field: &Located) -> impl Iterator<Item = Spot> {
    let (layout, components) = (&field.layout, field.components());
    (0..layout.cells())
        .flat_map(move |cell| components.clone().map(move |component| layout.spot(component, cell)))
}

#[track_caller]
fn scalars_of<E: Element>(value: impl IntoValue<E>) -> Result<SmallVec<[u64; 4]>> {
    let mut supplied =
        Supplied { scalars: SmallVec::new(), fields: SmallVec::new(), at: Source::caller() };
    supplied.value(value.into_value())?;
    Ok(supplied.scalars)
}
