//! A solver's vectors, as its kernels see them.

use crate::{
    Source,
    dsl::{FieldPart, SealedField},
    fields::FieldRef,
    ir::{Layout, Type},
    prelude::*,
};

/// A field with `width` scalars in each cell. The width is no part of the type, since a solve may come from
/// a file.
#[derive(Clone, Copy)]
pub struct Unknowns<T> {
    pub first: Field<T>,
    pub width: usize,
}

impl<T: Real> Unknowns<T> {
    pub fn placed(part: FieldPart) -> Self {
        Self { first: Field::placed(part.field), width: part.count }
    }

    pub fn part(self) -> Result<FieldPart> {
        FieldPart::of(&self, Source::caller())
    }

    /// The scalars of a cell, in a field with one axis.
    pub fn at(self, cell: Expr<i32>) -> Vec<Expr<T>> {
        (0..self.width).map(|k| self.first.shifted(k).at(cell)).collect()
    }

    pub fn set(self, cell: Expr<i32>, scalars: Vec<Expr<T>>) {
        (0..).zip(scalars).for_each(|(k, scalar)| self.first.shifted(k).set(cell, scalar));
    }
}

impl<T: Real> SealedField for Unknowns<T> {}

impl<T: Real> AnyField for Unknowns<T> {
    fn members(&self) -> Vec<&dyn AnyField> {
        vec![self]
    }

    fn untyped(&self, at: Source) -> Result<FieldRef> {
        self.first.untyped(at)
    }

    fn element(&self) -> (Type, &'static [usize]) {
        (T::TYPE, FieldPart::shape_of(self.width))
    }
}

/// One scalar of one cell, of any field with the coordinates of the unknown.
#[derive(Clone, Copy)]
pub struct Coordinate(Cell, usize);

impl Coordinate {
    pub fn component(self) -> usize {
        self.1
    }

    pub fn of<T: Real>(self, field: Unknowns<T>) -> Expr<T> {
        field.first.shifted(self.1).at(self.0)
    }

    pub fn set<T: Real>(self, field: Unknowns<T>, value: Expr<T>) {
        field.first.shifted(self.1).set(self.0, value);
    }

    pub fn add<T: Real>(self, field: Unknowns<T>, amount: Expr<T>) {
        field.first.shifted(self.1).add(self.0, amount);
    }
}

/// A parallel loop over all the scalars of a field.
pub fn each<T: Real>(field: Unknowns<T>, body: impl Fn(Coordinate)) {
    parallel_over(field.first, |cell| (0..field.width).for_each(|k| body(Coordinate(cell, k))));
}

/// The same if `is_wanted`. In any case the iteration of the first cell goes on to do `once`. The field has
/// this `layout`.
pub fn each_and_once<T: Real>(
    field: Unknowns<T>,
    layout: &Layout,
    is_wanted: impl Fn() -> Expr<bool>,
    body: impl Fn(Coordinate),
    once: impl Fn(),
) {
    parallel_over(field.first, |cell| {
        when(is_wanted(), || (0..field.width).for_each(|k| body(Coordinate(cell, k))));
        let are_first = layout.axes().iter().enumerate().map(|(k, axis)| cell[k].le(axis.start));
        when(are_first.fold(true.into(), |all: Expr<bool>, is_first| all & is_first), &once);
    });
}
