//! Builds a graph from the calls that a closure makes.

use std::cell::RefCell;

use super::{Export, Exports, Graph, numbered::Numbered};
use crate::{
    dsl::{AnyField, Field, FieldPart, Scalar},
    error::{Error, Result},
    ir::Source,
    plan::{Callee, Plan},
    runtime::{Owner, Purpose, Runtime},
};

/// Names what the users of a [`Graph`] can set and read.
pub struct Interface<'a> {
    rt: &'a Runtime,
    exports: RefCell<Exports>,
    owner: RefCell<Owner>,
}

impl Runtime {
    /// Makes a graph of the launches and the solves in `build`, and runs none of them.
    ///
    /// It may also call [`fill`](Self::fill), [`set`](Self::set), [`copy`](Self::copy),
    /// [`detached`](Self::detached), the operations on sparse cells, and other graphs. Anything that
    /// needs your own code while the graph runs is refused: a read, `write`, a rule for launches.
    #[track_caller]
    pub fn graph(&self, build: impl FnOnce(&Interface) -> Result<()>) -> Result<Graph> {
        let _hold = self.hold()?;
        self.session()?.frames.refuse_in_any("building a graph", Source::caller())?;
        let interface =
            Interface { rt: self, exports: RefCell::default(), owner: Owner::new(self).into() };
        let plan = self.capture(Purpose::Graph, || self.exclusively(|| build(&interface)))?;
        Ok(Graph::new(plan, interface.exports.take(), interface.owner.into_inner()))
    }
}

impl Graph {
    pub(super) fn new(plan: Plan, exports: Exports, owner: Owner) -> Self {
        let mut fields = Numbered::default();
        exports.names.iter().for_each(|named| _ = fields.number(named.field));
        number_fields(&plan, &mut fields);
        Self { plan: owner.rt.guard(plan), fields: fields.items, exports, owner }
    }
}

fn number_fields(plan: &Plan, fields: &mut Numbered<FieldPart>) {
    for call in plan.calls() {
        call.fields.iter().for_each(|&field| _ = fields.number(field));
        if let Callee::Solve { functions, .. } = &call.callee {
            functions.iter().flatten().for_each(|function| number_fields(&function.plan, fields));
        }
    }
}

impl Interface<'_> {
    /// A number that each run can set, as a field of rank zero: give it to a launch in the place of
    /// a number.
    #[track_caller]
    pub fn scalar<T: Scalar>(&self, name: &str, default: T) -> Result<Field<T>> {
        let field = self.owner.borrow_mut().adopt_visible(self.rt.field(name, [])?);
        self.export(name, &field, Some(default.constant().bits)).map(|()| field)
    }

    /// Names a field, so that [`Graph::field`] finds it, and a run can put another in its place.
    #[track_caller]
    pub fn field(&self, name: &str, field: &dyn AnyField) -> Result<()> {
        self.export(name, field, None)
    }

    /// Says what [`Graph::gradient`] gives, by the names of the loss and of the parameters.
    #[track_caller]
    pub fn gradient(&self, loss: &str, parameters: &[&str]) -> Result<()> {
        let exports = &mut *self.exports.borrow_mut();
        let field = |name: &str| {
            let mut names = exports.names.iter().filter(|named| named.default.is_none());
            let found = names.find(|named| named.name == name && named.field.ty.is_float());
            found.map(|named| named.field).ok_or_else(|| {
                Error::InvalidArgument(format!(
                    "the graph has no field of floats called `{name}`; name it first"
                ))
            })
        };
        let gradient =
            (field(loss)?, parameters.iter().map(|name| field(name)).collect::<Result<_>>()?);
        if gradient.0.count != 1 {
            return Err(Error::InvalidArgument(format!(
                "the loss `{loss}` must be a field of scalars"
            )));
        }
        exports.gradient = Some(gradient);
        Ok(())
    }

    #[track_caller]
    fn export(&self, name: &str, field: &dyn AnyField, default: Option<u64>) -> Result<()> {
        let located = self.rt.locate(field, Source::caller())?;
        let (names, field) = (&mut self.exports.borrow_mut().names, located.part());
        if let Some(other) = names.iter().find(|named| named.name == name || named.field == field) {
            return Err(Error::InvalidArgument(format!(
                "`{name}` repeats the name or the field of the graph's `{}`",
                other.name
            )));
        }
        names.push(Export { name: name.into(), field, shape: located.element.1.to_vec(), default });
        Ok(())
    }
}

impl std::fmt::Debug for Interface<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Interface").finish_non_exhaustive()
    }
}
