//! What the host can do with the structure of a sparse field.

use ndarray::{Array2, ArrayD};

use super::{Runtime, builtin::Operation, transfer::scalars_of};
use crate::{
    dsl::{AnyField, Element, Field, Indices, IntoValue, Scalar},
    engine::State,
    error::Result,
    fields::Part,
    ir::{Source, Verb},
};

/// These do what the methods of [`Field`] with the same names do in a kernel.
impl Runtime {
    /// Activates the cell at `coordinates`.
    #[track_caller]
    pub fn activate(&self, field: &dyn AnyField, coordinates: impl Indices) -> Result<()> {
        self.change(field, Verb::Activate, coordinates, &[])
    }

    /// Deactivates the cell that holds `coordinates`, or empties the list that they name.
    #[track_caller]
    pub fn deactivate(&self, field: &dyn AnyField, coordinates: impl Indices) -> Result<()> {
        self.change(field, Verb::Deactivate, coordinates, &[])
    }

    /// Puts `value` at the end of a list.
    #[track_caller]
    pub fn append<E: Element>(
        &self,
        field: Field<E>,
        list: impl Indices,
        value: impl IntoValue<E>,
    ) -> Result<()> {
        self.change(&field, Verb::Append, list, &scalars_of(value)?)
    }

    #[track_caller]
    fn change(
        &self,
        field: &dyn AnyField,
        verb: Verb,
        at: impl Indices,
        element: &[u64],
    ) -> Result<()> {
        let (indices, session) = (at.indices(), &mut *self.session());
        let field = session.locate(field, Source::caller())?;
        let is_list =
            session.engine.registry.node(field.storage()).and_then(|n| n.list()).is_some();
        if verb == Verb::Append && !is_list {
            return Err(session.invalid(&field, NO_LIST));
        }
        let rank = field.layout.axes().len() - usize::from(is_list && verb != Verb::Activate);
        let coordinates = session.check_coordinates(&field, rank, &indices)?;
        let coordinates = coordinates.iter().map(|index| index.constant().bits);
        let arguments: Vec<_> = element.iter().copied().chain(coordinates).collect();
        session.launch_builtin(Operation::Change(verb, rank), &field, &arguments)
    }

    /// Deactivates every cell under the outermost sparse node above `field`, and so clears all the
    /// fields there. It launches nothing. A dense field is set to zero.
    #[track_caller]
    pub fn deactivate_all(&self, field: &dyn AnyField) -> Result<()> {
        let session = &mut *self.session();
        let field = session.locate(field, Source::caller())?;
        session.restore(&field, &State::default())
    }

    /// Whether the cell at `coordinates` is active.
    #[track_caller]
    pub fn is_active(&self, field: &dyn AnyField, coordinates: impl Indices) -> Result<bool> {
        let (indices, session) = (coordinates.indices(), &mut *self.session());
        let field = session.locate(field, Source::caller())?;
        let position = session.check_position(&field, field.layout.axes().len(), &indices)?;
        session.synchronise()?;
        let Some(node) = session.engine.registry.node(field.storage()) else { return Ok(true) };
        Ok(match (node.list().zip(position.split_last()), node.switch()) {
            (Some((list, (&at, lists))), _) => {
                (at as i64) < session.scalar_at(list.part(Part::Lengths), 0, lists)?.to_i64()
            }
            (None, Some(switch)) => {
                let flag = node.coarsen(&position, &switch);
                session.scalar_at(switch.part(Part::Active), 0, &flag)?.is_true()
            }
            (None, None) => true,
        })
    }

    /// The length of a list.
    #[track_caller]
    pub fn length(&self, field: &dyn AnyField, list: impl Indices) -> Result<usize> {
        let (indices, session) = (list.indices(), &mut *self.session());
        let field = session.locate(field, Source::caller())?;
        let list = session.engine.registry.node(field.storage()).and_then(|node| node.list());
        let Some((list, (axis, lists))) = list.zip(field.layout.axes().split_last()) else {
            return Err(session.invalid(&field, NO_LIST));
        };
        let position = session.check_position(&field, lists.len(), &indices)?;
        session.synchronise()?;
        let length = session.scalar_at(list.part(Part::Lengths), 0, &position)?;
        Ok(axis.len.min(length.to_i64() as usize))
    }

    /// The coordinates of the active cells, a row each in row-major order, and their elements along
    /// the first axis of the second array. Unlike [`read`](Self::read), it takes no memory for the
    /// inactive ones.
    #[track_caller]
    pub fn read_active<E: Element>(
        &self,
        field: Field<E>,
    ) -> Result<(Array2<i32>, ArrayD<E::Scalar>)> {
        let session = &mut *self.session();
        let field = session.locate(&field, Source::caller())?;
        session.release_to_host(&field)?;
        let (state, axes) = (session.excerpt(&session.state, &field), field.layout.axes());
        let mut cells: Vec<(Vec<usize>, usize)> = Vec::new();
        match session.engine.registry.node(field.storage()) {
            Some(node) => {
                let mut note = |position: &[usize], cell| cells.push((position.into(), cell));
                session.for_each_active(&state, &node, &field, &mut note)?;
                cells.sort_unstable();
            }
            None => {
                let positions = ndarray::indices(&field.shape()[..axes.len()]).into_iter();
                cells.extend(positions.map(|at| ndarray::Dimension::slice(&at).to_vec()).zip(0..));
            }
        }
        let coordinate = |(row, axis): (usize, usize)| axes[axis].start + cells[row].0[axis] as i32;
        let image = session.image(&state, field.storage(), &field.layout)?;
        let mut scalars =
            cells.iter().flat_map(|&(_, cell)| field.components().map(move |k| (k, cell)));
        let mut next =
            || scalars.next().map(|(k, cell)| E::Scalar::from_constant(image.scalar(k, cell)));
        Ok((
            Array2::from_shape_fn((cells.len(), axes.len()), coordinate),
            ArrayD::from_shape_simple_fn([&[cells.len()], E::SHAPE].concat(), || {
                next().unwrap_or_default()
            }),
        ))
    }
}

const NO_LIST: &str = "it is no list: place it in a `dynamic` node";
