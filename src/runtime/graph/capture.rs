//! Builds a graph from the calls that a closure makes.

use std::{hash::Hash, rc::Rc};

use rustc_hash::FxHashMap;

use super::{Call, Graph, Name, Plan, Scalars, Step};
use crate::{
    dsl::{AnyField, Draft, Field, Given, Scalar, SlotSource, Supplied},
    error::{Error, Result},
    fields::{FieldRef, StorageId},
    ir::{Op, Source},
    runtime::{
        Runtime,
        builtin::Operation,
        kernel::Recorded,
        record::Scope,
        session::{Located, Session},
    },
};

/// Items, each with the number of its first appearance.
pub(super) struct Numbered<T> {
    pub items: Vec<T>,
    numbers: FxHashMap<T, usize>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { items: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T: Copy + Eq + Hash> Numbered<T> {
    pub fn number(&mut self, item: T) -> usize {
        *self.numbers.entry(item).or_insert_with(|| {
            self.items.push(item);
            self.items.len() - 1
        })
    }
}

/// The graph that is being built.
#[derive(Default)]
pub struct Capture {
    /// Each kernel as it was launched, as the graph keeps it, and the scalars of each slot.
    kernels: Vec<(Rc<Recorded>, Rc<Recorded>, Vec<usize>)>,
    kernel_numbers: Numbered<*const Recorded>,
    fields: Numbered<Scalars>,
    sources: Numbered<Source>,
    plan: Plan,
    owned: Vec<StorageId>,
}

/// Names what the users of a [`Graph`] can set and read.
#[derive(Debug)]
pub struct Interface<'a>(&'a Runtime);

impl Runtime {
    /// Makes a graph of the launches in `build`, and runs none of them.
    ///
    /// It may also call [`fill`](Self::fill), [`set`](Self::set), [`copy`](Self::copy),
    /// [`detached`](Self::detached), the operations on sparse cells, and other graphs. Anything that
    /// needs the host while the graph runs is refused: a read, `write`, a solve, a rule for launches.
    #[track_caller]
    pub fn graph(&self, build: impl FnOnce(&Interface) -> Result<()>) -> Result<Graph> {
        let mut session = self.session();
        session.refuse_in_recording("building a graph", Source::caller())?;
        session.graph = Some(Capture::default());
        let was_detached = std::mem::take(&mut session.is_detached);
        drop(session);
        let _scope = Scope(self, |session: &mut Session| {
            session.is_detached = was_detached;
            session
                .discarded
                .extend(session.graph.take().into_iter().flat_map(|graph| graph.owned));
            session.free_discarded();
        });
        build(&Interface(self))?;
        let Capture { kernels, fields, sources, plan, owned, .. } =
            self.session().graph.take().expect("graphs do not nest");
        let kernels = kernels.into_iter().map(|(_, kernel, _)| kernel).collect();
        Ok(Graph {
            runtime: self.clone(),
            kernels,
            fields: fields.items,
            sources: sources.items,
            plan,
            owned,
        })
    }
}

impl Interface<'_> {
    /// A number that each run can set, as a field of rank zero: give it to a launch in the place of
    /// a number.
    #[track_caller]
    pub fn scalar<T: Scalar>(&self, name: &str, default: T) -> Result<Field<T>> {
        let field = self.0.field(name, [])?;
        let session = &mut *self.0.session();
        let located = session.locate(&field, Source::caller())?;
        session.capture().owned.push(located.storage());
        session.capture().name(name, &located, Some(default.constant().bits)).map(|()| field)
    }

    /// Names a field, so that [`Graph::field`] finds it, and a run can put another in its place.
    #[track_caller]
    pub fn field(&self, name: &str, field: &dyn AnyField) -> Result<()> {
        let session = &mut *self.0.session();
        let field = session.locate(field, Source::caller())?;
        session.capture().name(name, &field, None)
    }

    /// Says what [`Graph::gradient`] gives, by the names of the loss and of the parameters.
    #[track_caller]
    pub fn gradient(&self, loss: &str, parameters: &[&str]) -> Result<()> {
        let session = &mut *self.0.session();
        let Capture { plan, fields, .. } = session.capture();
        let number = |name: &str| {
            let mut names = plan.names.iter().filter(|named| named.default.is_none());
            let found =
                names.find(|named| named.name == name && fields.items[named.field].ty.is_float());
            found.map(|named| named.field).ok_or_else(|| {
                Error::InvalidArgument(format!(
                    "the graph has no field of floats called `{name}`; name it first"
                ))
            })
        };
        let gradient =
            (number(loss)?, parameters.iter().map(|name| number(name)).collect::<Result<_>>()?);
        if fields.items[gradient.0].count != 1 {
            return Err(Error::InvalidArgument(format!(
                "the loss `{loss}` must be a field of scalars"
            )));
        }
        plan.gradient = Some(gradient);
        Ok(())
    }
}

impl Capture {
    fn name(&mut self, name: &str, field: &Located, default: Option<u64>) -> Result<()> {
        let (shape, field) = (field.element.1.to_vec(), self.fields.number(Scalars::of(field)));
        match self.plan.names.iter().find(|named| named.name == name || named.field == field) {
            Some(Name { name: other, .. }) => Err(Error::InvalidArgument(format!(
                "`{name}` repeats the name or the field of the graph's `{other}`"
            ))),
            None => {
                self.plan.names.push(Name { name: name.into(), field, shape, default });
                Ok(())
            }
        }
    }
}

impl Session {
    fn capture(&mut self) -> &mut Capture {
        self.graph.as_mut().expect("a graph is being built")
    }

    pub(in crate::runtime) fn refuse_in_graph(&self, what: &str) -> Result<()> {
        self.graph.as_ref().map_or(Ok(()), |_| {
            Err(Error::InvalidArgument(format!(
                "{what} cannot be part of a graph, which holds launches, `fill`, `set`, `copy` and \
                 the operations on sparse cells; do it before or after the graph runs"
            )))
        })
    }

    fn add_step(
        &mut self,
        at: Source,
        call: impl FnOnce(&mut Numbered<Scalars>) -> Call,
    ) -> Result<()> {
        let is_detached = self.is_detached;
        let Capture { plan, fields, sources, .. } = self.capture();
        plan.steps.push(Step(call(fields), sources.number(at), is_detached));
        Ok(())
    }

    /// The launch has been bound, so its fields are alive.
    pub(in crate::runtime) fn capture_launch(
        &mut self,
        kernel: &Rc<Recorded>,
        supplied: Supplied,
    ) -> Result<()> {
        let capture = self.capture();
        let number = capture.kernel_numbers.number(Rc::as_ptr(kernel));
        if number == capture.kernels.len() {
            let own = Recorded::new(&kernel.name, without_captures(&kernel.draft))?;
            capture.kernels.push((kernel.clone(), own.into(), scalars_used(&kernel.draft)));
        }
        let counts = capture.kernels[number].2.clone();
        let scalars = |field: FieldRef, count| {
            let types = self.engine.registry.logical_layout(field.storage);
            types.types().get(field.first).map(|&ty| Scalars { field, ty, count })
        };
        let (mut arguments, mut stand_ins) = (Vec::new(), Vec::new());
        for &given in &supplied.fields {
            match given {
                Given::Field(field) => arguments.push(field),
                Given::Scalar(argument, field) => {
                    stand_ins.extend(scalars(field, 1).map(|s| (argument, s)))
                }
            }
        }
        let given =
            kernel.draft.slots.iter().zip(counts).map(|(&(source, _), count)| match source {
                SlotSource::Captured(field) => scalars(field, count),
                SlotSource::Argument(number) => scalars(arguments[number], count),
            });
        let Some(given) = given.collect::<Option<Vec<_>>>() else {
            return self.refuse_in_graph("a field whose elements have no scalars");
        };
        self.add_step(supplied.at, |fields| {
            let given = given.into_iter().map(|field| fields.number(field)).collect();
            let stand_ins =
                stand_ins.into_iter().map(|(k, field)| (k, fields.number(field))).collect();
            Call::Launch(number, given, supplied.scalars.to_vec(), stand_ins)
        })
    }

    pub(in crate::runtime) fn capture_builtin(
        &mut self,
        operation: Operation,
        target: &Located,
        arguments: &[u64],
    ) -> Result<()> {
        let (field, arguments) =
            (self.capture().fields.number(Scalars::of(target)), arguments.to_vec());
        let call = match operation {
            Operation::Fill => Call::Fill(field, arguments),
            Operation::Set => Call::Set(field, arguments),
            Operation::Change(verb, rank) => Call::Change(field, arguments, verb, rank),
            _ => return self.refuse_in_graph("this call"),
        };
        self.add_step(target.at, |_| call)
    }

    pub(in crate::runtime) fn capture_copy(&mut self, from: &Located, to: &Located) -> Result<()> {
        let [source, target] = [from, to].map(Scalars::of);
        self.add_step(to.at, |fields| Call::Copy(fields.number(source), fields.number(target)))
    }

    pub(in crate::runtime) fn capture_clear(&mut self, field: &Located) -> Result<()> {
        self.add_step(field.at, |fields| Call::Clear(fields.number(Scalars::of(field))))
    }
}

/// Slot `k` becomes field argument `k`.
fn without_captures(draft: &Draft) -> Draft {
    let slots = (0..).zip(&draft.slots).map(|(k, &(_, at))| (SlotSource::Argument(k), at));
    Draft { task: draft.task.clone(), slots: slots.collect() }
}

/// By slot: one more than the last component that the kernel names.
pub(super) fn scalars_used(draft: &Draft) -> Vec<usize> {
    let mut counts = vec![1; draft.slots.len()];
    draft.task.body.walk(&mut |stmt| {
        let component = match stmt.op {
            Op::Structure(component, _) => Some(component),
            _ => stmt.op.access().map(|(component, _)| component),
        };
        if let Some(component) = component {
            counts[component.slot] = counts[component.slot].max(component.index + 1);
        }
    });
    counts
}
