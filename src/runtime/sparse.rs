//! What the host can do with the structure of a sparse field.

use ndarray::{Array2, ArrayD, ArrayRef, ArrayRef2, Dimension};

use super::{Owner, Runtime, located::Located, session::Session, transfer::scalars_of};
use crate::{
    codegen::host,
    dsl::{AnyElement, AnyField, Element, Field, Indices, IntoValue, Scalar, parallel},
    error::{Error, Result},
    fields::Part,
    ir::{Source, StructureOp},
    plan::Operation,
};

/// These do what the methods of [`Field`] with the same names do in a kernel.
impl Runtime {
    /// Activates the cell at `coordinates`.
    #[track_caller]
    pub fn activate(&self, field: &dyn AnyField, coordinates: impl Indices) -> Result<()> {
        self.change(field, StructureOp::Activate, coordinates, &[])
    }

    /// Deactivates the cell that holds `coordinates`, or empties the list that they name.
    #[track_caller]
    pub fn deactivate(&self, field: &dyn AnyField, coordinates: impl Indices) -> Result<()> {
        self.change(field, StructureOp::Deactivate, coordinates, &[])
    }

    /// Puts `value` at the end of a list.
    #[track_caller]
    pub fn append<E: Element>(
        &self,
        field: Field<E>,
        list: impl Indices,
        value: impl IntoValue<E>,
    ) -> Result<()> {
        self.change(&field, StructureOp::Append, list, &scalars_of(value)?)
    }

    #[track_caller]
    pub(super) fn change(
        &self,
        field: &dyn AnyField,
        verb: StructureOp,
        at: impl Indices,
        element: &[u64],
    ) -> Result<()> {
        let (indices, session) = (at.indices(), &mut *self.session()?);
        let field = session.locate(field, Source::caller())?;
        let rank = session.rank_of_change(&field, verb)?;
        let coordinates = session.check_coordinates(&field, rank, &indices)?;
        let coordinates = coordinates.iter().map(|index| index.constant().bits);
        let arguments: Vec<_> = element.iter().copied().chain(coordinates).collect();
        session.launch_builtin(Operation::Change(verb, rank), &field, &arguments)
    }

    /// Deactivates every cell under the outermost sparse node above `field`, and so clears all the
    /// fields there. It launches nothing. A dense field is set to zero.
    #[track_caller]
    pub fn deactivate_all(&self, field: &dyn AnyField) -> Result<()> {
        let at = Source::caller();
        self.enqueue(|session| session.clear(&session.locate(field, at)?))
    }

    /// Whether the cell at `coordinates` is active.
    #[track_caller]
    pub fn is_active(&self, field: &dyn AnyField, coordinates: impl Indices) -> Result<bool> {
        let (indices, session) = (coordinates.indices(), &mut *self.session()?);
        let field = session.locate(field, Source::caller())?;
        let position = session.check_position(&field, field.layout.axes().len(), &indices)?;
        session.frames.refuse_in_operator("a read on the host", field.at)?;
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
        let (indices, session) = (list.indices(), &mut *self.session()?);
        let field = session.locate(field, Source::caller())?;
        let list = session.engine.registry.node(field.storage()).and_then(|node| node.list());
        let Some((list, (axis, lists))) = list.zip(field.layout.axes().split_last()) else {
            return Err(session.invalid(&field, NO_LIST));
        };
        let position = session.check_position(&field, lists.len(), &indices)?;
        session.frames.refuse_in_operator("a read on the host", field.at)?;
        session.synchronise()?;
        let length = session.scalar_at(list.part(Part::Lengths), 0, &position)?;
        Ok(axis.len.min(length.to_i64() as usize))
    }

    /// The coordinates of the active cells, a row each in row-major order, and their elements along
    /// the first axis of the second array. Unlike [`read`](Self::read), it takes no memory for the
    /// inactive ones.
    #[track_caller]
    pub fn read_active<E: AnyElement>(
        &self,
        field: Field<E>,
    ) -> Result<(Array2<i32>, ArrayD<E::Scalar>)> {
        let session = &mut *self.session()?;
        let field = session.locate(&field, Source::caller())?;
        session.release_to_host(&field)?;
        let (cells, scalars) = session.read_active(&field)?;
        let elements =
            ArrayD::from_shape_vec([&[cells.nrows()], field.element.1].concat(), scalars);
        Ok((cells, elements.expect("each cell has an element")))
    }

    /// Sets the cells at distinct `coordinates` to `elements`, given as
    /// [`read_active`](Self::read_active) gives them. Other cells stay as they are.
    #[track_caller]
    pub fn write_active<E: AnyElement>(
        &self,
        field: Field<E>,
        coordinates: &ArrayRef2<i32>,
        elements: &ArrayRef<E::Scalar, impl Dimension>,
    ) -> Result<()> {
        let field = self.session()?.locate(&field, Source::caller())?;
        let (count, rank) = (coordinates.nrows(), field.layout.axes().len());
        let shapes = [
            (vec![count, rank], coordinates.shape()),
            ([&[count], field.element.1].concat(), elements.shape()),
        ];
        if let Some((expected, found)) =
            shapes.into_iter().find(|(expected, found)| expected != found)
        {
            return Err(Error::ShapeMismatch {
                field: self.session()?.name(&field),
                expected,
                found: found.into(),
            });
        }
        let scalars = host::collect(elements.iter().copied())?;
        let scalars = Array2::from_shape_vec((count, field.components().len()), scalars);
        self.write_cells(&field, coordinates, &scalars.expect("the shapes have been compared"))
    }

    /// Both arrays have a row for each cell.
    pub(crate) fn write_cells<T: Scalar>(
        &self,
        field: &Located,
        coordinates: &ArrayRef2<i32>,
        scalars: &ArrayRef2<T>,
    ) -> Result<()> {
        let _hold = self.hold()?;
        let (cells, elements) = self.declare_tree(|root| {
            let cells = root.dense(coordinates.shape()).place::<i32>("coordinates");
            (cells, root.dense(scalars.shape()).place::<T>("elements"))
        })?;
        let scatter = || {
            parallel(scalars.nrows(), |row| {
                let cell =
                    Vec::from_iter((0..coordinates.ncols()).map(|axis| cells.at((row, axis))));
                for (k, first) in field.components().enumerate() {
                    Field::<T>::placed(field.field.moved_to(first))
                        .set(&cell[..], elements.at((row, k)));
                }
            });
        };
        let mut owner = Owner::new(self);
        self.write(owner.adopt(cells), coordinates)?;
        self.write(elements, scalars)?;
        self.kernel("write_active", scatter)?.launch(())
    }
}

impl Session {
    /// The number of coordinates that name what `verb` changes.
    pub(crate) fn rank_of_change(&self, field: &Located, verb: StructureOp) -> Result<usize> {
        let is_list = self.engine.registry.node(field.storage()).and_then(|n| n.list()).is_some();
        if verb == StructureOp::Append && !is_list {
            return Err(self.invalid(field, NO_LIST));
        }
        Ok(field.layout.axes().len() - usize::from(is_list && verb != StructureOp::Activate))
    }

    /// The coordinates of the active cells in row-major order, and the scalars of each.
    pub(crate) fn read_active<T: Scalar>(
        &mut self,
        field: &Located,
    ) -> Result<(Array2<i32>, Vec<T>)> {
        let (state, axes) = (self.excerpt(&self.state, field), field.layout.axes());
        let node = self.engine.registry.node(field.storage());
        let for_each_cell = |session: &mut Self, each: &mut dyn FnMut(&[usize], usize)| {
            let Some(node) = &node else {
                let positions = ndarray::indices(&field.shape()[..axes.len()]).into_iter();
                positions.zip(0..).for_each(|(position, cell)| each(position.slice(), cell));
                return Ok(());
            };
            session.for_each_active(&state, node, field, each)
        };
        let (mut count, rank) = (field.layout.cells(), axes.len());
        if node.is_some() {
            count = 0;
            for_each_cell(self, &mut |_, _| count += 1)?;
        }

        // Each cell is its row in `found`, and its number in the buffer.
        let mut cells: Vec<(usize, usize)> = host::with_capacity(count)?;
        let mut found: Vec<i32> = host::with_capacity(count * rank)?;
        for_each_cell(self, &mut |position, cell| {
            cells.push((cells.len(), cell));
            found.extend(axes.iter().zip(position).map(|(axis, &at)| axis.start + at as i32));
        })?;
        let coordinates_of = |&(row, _): &(usize, usize)| &found[row * rank..][..rank];
        cells.sort_unstable_by_key(coordinates_of);
        let mut coordinates = host::with_capacity(found.len())?;
        coordinates.extend(cells.iter().flat_map(coordinates_of));

        let image = &self.image(&state, field.storage(), &field.layout)?;
        let mut scalars = host::with_capacity(count * field.components().len())?;
        for &(_, cell) in &cells {
            scalars.extend(field.components().map(|k| T::from_constant(image.scalar(k, cell))));
        }
        let coordinates = Array2::from_shape_vec((count, rank), coordinates);
        Ok((coordinates.expect("each cell has a row"), scalars))
    }
}

const NO_LIST: &str = "it is no list: place it in a `dynamic` node";
