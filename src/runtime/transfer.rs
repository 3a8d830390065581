//! Moves data between the host and fields, and between fields.

use std::{ops::Range, sync::Arc};

use ndarray::{ArrayD, ArrayRef, ArrayViewMut, Dimension};
use smallvec::SmallVec;

use super::{
    Guarded, Runtime,
    located::Located,
    session::{Mirror, Session},
};
use crate::{
    codegen::host,
    dsl::{
        AnyElement, AnyField, Element, Expr, Field, Indices, IntoValue, Scalar, Supplied,
        refuse_host_call,
    },
    engine::{State, Version},
    error::{Error, Result},
    fields::{FieldRef, StorageId},
    ir::{ComponentSet, Format, Source},
    plan::{Action, Callee, Operation},
};

/// The contents of some fields at one moment, from [`Runtime::save`]. It stays on the device, and
/// costs nothing until the fields change.
#[derive(Clone)]
pub struct Snapshot(pub(super) Vec<(Located, Arc<Guarded<State>>)>);

impl Runtime {
    /// The shape of the field's ndarray: its own axes, then those of a vector or a matrix.
    #[track_caller]
    pub fn shape(&self, field: &dyn AnyField) -> Result<Vec<usize>> {
        Ok(self.session()?.locate(field, Source::caller())?.shape())
    }

    /// The coordinates of the field along each of its axes.
    #[track_caller]
    pub fn ranges(&self, field: &dyn AnyField) -> Result<Vec<Range<i32>>> {
        let field = self.session()?.locate(field, Source::caller())?;
        Ok(field.layout.axes().iter().map(|axis| axis.coordinates()).collect())
    }

    /// The contents of a field. Position zero of the array is the field's first coordinate, and
    /// inactive cells give zeros.
    #[track_caller]
    pub fn read<E: AnyElement>(&self, field: Field<E>) -> Result<ArrayD<E::Scalar>> {
        let session = &mut *self.session()?;
        let field = session.locate(&field, Source::caller())?;
        session.release_to_host(&field)?;
        session.download(&field, &session.excerpt(&session.state, &field))
    }

    /// The element of a field of scalars at `coordinates`: `rt.get(loss, ())`. For one
    /// scalar of a vector or a matrix, give a [`component`](Field::component).
    #[track_caller]
    pub fn get<T: Scalar>(&self, field: Field<T>, coordinates: impl Indices) -> Result<T> {
        let coordinates = coordinates.indices();
        let session = &mut *self.session()?;
        let field = session.locate(&field, Source::caller())?;
        let position = session.check_position(&field, field.layout.axes().len(), &coordinates)?;
        session.release_to_host(&field)?;
        session.scalar_at(field.storage(), field.field.first, &position).map(T::from_constant)
    }

    /// Replaces the contents of a field by an array or a view of its [`shape`](Self::shape), with
    /// any strides. As any write does, it activates the cells.
    #[track_caller]
    pub fn write<E: AnyElement>(
        &self,
        field: Field<E>,
        values: &ArrayRef<E::Scalar, impl Dimension>,
    ) -> Result<()> {
        self.write_array(field, values, Operation::Spread)
    }

    /// As [`write`](Self::write), but to the active cells alone.
    #[track_caller]
    pub(crate) fn overwrite<E: Element>(
        &self,
        field: Field<E>,
        values: &ArrayRef<E::Scalar, impl Dimension>,
    ) -> Result<()> {
        self.write_array(field, values, Operation::Copy)
    }

    #[track_caller]
    fn write_array<E: AnyElement>(
        &self,
        field: Field<E>,
        values: &ArrayRef<E::Scalar, impl Dimension>,
        copy: fn(FieldRef) -> Operation,
    ) -> Result<()> {
        let session = &mut *self.session()?;
        let field = session.locate(&field, Source::caller())?;
        session.check_shape(&field, values.shape())?;
        if let Some(scalars) = values.as_slice() {
            return session.write(&field, scalars, copy);
        }
        let scalars = session.engine.queue.on_host(|| row_major(values))?;
        session.write(&field, &scalars, copy)
    }

    /// Replaces one element.
    #[track_caller]
    pub fn set<E: Element>(
        &self,
        field: Field<E>,
        coordinates: impl Indices,
        value: impl IntoValue<E>,
    ) -> Result<()> {
        self.set_bits(&field, &coordinates.indices(), scalars_of(value)?)
    }

    #[track_caller]
    pub(super) fn set_bits(
        &self,
        field: &dyn AnyField,
        coordinates: &[Expr<i32>],
        mut arguments: SmallVec<[u64; 4]>,
    ) -> Result<()> {
        let session = &mut *self.session()?;
        let field = session.locate(field, Source::caller())?;
        let coordinates =
            session.check_coordinates(&field, field.layout.axes().len(), coordinates)?;
        arguments.extend(coordinates.iter().map(|index| index.constant().bits));
        session.launch_builtin(Operation::Set, &field, &arguments)
    }

    /// Replaces the element of every active cell by `value`.
    #[track_caller]
    pub fn fill<E: Element>(&self, field: Field<E>, value: impl IntoValue<E>) -> Result<()> {
        self.fill_bits(&field, &scalars_of(value)?)
    }

    #[track_caller]
    pub(super) fn fill_bits(&self, field: &dyn AnyField, element: &[u64]) -> Result<()> {
        let session = &mut *self.session()?;
        let field = session.locate(field, Source::caller())?;
        session.launch_builtin(Operation::Fill, &field, element)
    }

    /// Copies a field to one with the same coordinates. Derivatives flow through the copy. It
    /// activates the cells that are active in `from`, and deactivates none.
    #[track_caller]
    pub fn copy<E: AnyElement>(&self, from: Field<E>, to: Field<E>) -> Result<()> {
        self.copy_untyped(&from, &to, Source::caller())
    }

    /// The elements of the two must be alike.
    pub(crate) fn copy_untyped(
        &self,
        from: &dyn AnyField,
        to: &dyn AnyField,
        at: Source,
    ) -> Result<()> {
        let session = &mut *self.session()?;
        let (from, to) = (session.locate(from, at)?, session.locate(to, at)?);
        session.copy(&from, &to)
    }

    /// Saves the contents of fields, to [`restore`](Self::restore) them later. With a sparse field
    /// go its active cells, and all the fields under its outermost sparse node.
    #[track_caller]
    pub fn save(&self, fields: &[&dyn AnyField]) -> Result<Snapshot> {
        let (session, at) = (&mut *self.session()?, Source::caller());
        let save = |field: &dyn AnyField| {
            let field = session.locate(field, at)?;
            session.release_to_host(&field)?;
            let mut others = session.companions(&field);
            others.pop();
            others
                .into_iter()
                .try_for_each(|other| session.refuse_cut(other, ComponentSet::ALL, at))?;
            Ok((field.clone(), self.guard(session.excerpt(&session.state, &field)).into()))
        };
        fields
            .iter()
            .flat_map(|field| field.members())
            .map(save)
            .collect::<Result<_>>()
            .map(Snapshot)
    }

    /// Gives fields the contents that they had when `snapshot` was saved.
    #[track_caller]
    pub fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        let (session, at) = (&mut *self.session()?, Source::caller());
        for (field, _) in &snapshot.0 {
            session.engine.registry.layout(field.field, at)?;
        }
        snapshot.0.iter().try_for_each(|(field, saved)| session.restore(field, &*saved.hold()?))
    }
}

impl Session {
    /// `values` has every scalar of the field's array, and `copy` takes them to a sparse field.
    pub fn write<T: Scalar>(
        &mut self,
        field: &Located,
        values: &[T],
        copy: fn(FieldRef) -> Operation,
    ) -> Result<()> {
        let is_fixed =
            field.components().any(|k| field.layout.format(k).and_then(Format::steps).is_some());
        if is_fixed && values.iter().any(|value| value.constant().to_f64().is_nan()) {
            return Err(self.invalid(field, "it is fixed-point, and the array holds a NaN"));
        }
        self.check_size(field)?;
        let is_sparse = self.engine.registry.branch(field.storage()).is_some();
        let target = if is_sparse { self.mirror(field, Mirror::Array) } else { field.clone() };
        let version = Some(self.upload(&State::default(), &target, values)?);
        match is_sparse {
            true => self.pass_through(&target, version, copy, field),
            false => self.assign(field, version),
        }
    }

    pub fn copy(&mut self, from: &Located, to: &Located) -> Result<()> {
        if from.layout.axes() != to.layout.axes() {
            let reason = format!(
                "its coordinates are not those of `{}`, to be copied to it",
                self.name(from)
            );
            return Err(self.invalid(to, reason));
        }
        self.call(
            to.at,
            |_| Ok((Callee::Copy, vec![from.part(), to.part()])),
            |session| {
                let switch =
                    |field: &Located| session.engine.registry.node(field.storage())?.switch();
                if switch(to).is_none() || switch(to) == switch(from) {
                    return session.launch_builtin(Operation::Copy(from.field), to, &[]);
                }
                session.launch_builtin(Operation::Fill, to, &vec![0; to.components().len()])?;
                session.launch_builtin(Operation::Spread(from.field), to, &[])
            },
        )
    }

    pub fn clear(&mut self, field: &Located) -> Result<()> {
        let body = |session: &mut Self| session.restore(field, &State::default());
        self.call(field.at, |_| Ok((Callee::Clear, vec![field.part()])), body)
    }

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
        self.pass_through(&staging, version, Operation::Copy, field)
    }

    /// Copies `version` to a field, by way of a mirror.
    pub(super) fn pass_through(
        &mut self,
        mirror: &Located,
        version: Option<Version>,
        copy: fn(FieldRef) -> Operation,
        field: &Located,
    ) -> Result<()> {
        refuse_host_call(field.at)?;
        self.perform(Action::Assign(mirror.storage(), version))?;
        let outcome = self.launch_builtin(copy(mirror.field), field, &[]);
        outcome.and(self.perform(Action::Assign(mirror.storage(), None)))
    }

    pub(super) fn restore(&mut self, field: &Located, saved: &State) -> Result<()> {
        let version = |storage: StorageId| saved.get(storage.primal()).cloned();
        if self.engine.registry.branch(field.storage()).is_none() {
            return self.assign(field, version(field.storage()));
        }
        refuse_host_call(field.at)?;
        let mut storages = self.companions(field).into_iter();
        storages.try_for_each(|storage| self.perform(Action::Assign(storage, version(storage))))
    }

    pub(super) fn check_shape(&self, field: &Located, found: &[usize]) -> Result<()> {
        let expected = field.shape();
        if found == expected {
            return Ok(());
        }
        Err(Error::ShapeMismatch { field: self.name(field), expected, found: found.to_vec() })
    }

    /// As `check_coordinates`, counted from the first cell.
    pub(super) fn check_position(
        &self,
        field: &Located,
        rank: usize,
        indices: &[Expr<i32>],
    ) -> Result<Vec<usize>> {
        let coordinates = self.check_coordinates(field, rank, indices)?.into_iter();
        Ok(coordinates
            .zip(field.layout.axes())
            .map(|(at, axis)| (at - axis.start) as usize)
            .collect())
    }

    /// Coordinates along the first `rank` axes.
    pub(super) fn check_coordinates(
        &self,
        field: &Located,
        rank: usize,
        indices: &[Expr<i32>],
    ) -> Result<Vec<i32>> {
        let ranges: Vec<_> =
            field.layout.axes()[..rank].iter().map(|axis| axis.coordinates()).collect();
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

/// A copy of the scalars of an array or a view, in row-major order.
pub(super) fn row_major<T: Scalar>(values: &ArrayRef<T, impl Dimension>) -> Result<Vec<T>> {
    if let Some(scalars) = values.as_slice() {
        return host::to_vec(scalars);
    }
    let mut scalars = host::zeros(values.len())?;
    let copy = ArrayViewMut::from_shape(values.raw_dim(), &mut scalars);
    copy.expect("there is a place for each scalar").assign(values);
    Ok(scalars)
}

#[track_caller]
pub(super) fn scalars_of<E: Element>(value: impl IntoValue<E>) -> Result<SmallVec<[u64; 4]>> {
    let mut supplied = Supplied::new(0);
    supplied.value(value.into_value())?;
    Ok(supplied.scalars)
}
