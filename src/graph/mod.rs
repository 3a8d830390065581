//! Graphs: plans that are built once, run many times, and saved.

mod build;
mod code;
mod contents;
mod file;
mod inputs;
mod numbered;
mod open;
mod replay;
mod save;
mod saved;
mod trees;

use crate::{
    dsl::{
        AnyField, Element, Field, FieldPart, Scalar,
        dynamic::{DynField, ElementType, ScalarType},
        refuse_host_call,
    },
    error::{Error, Result},
    ir::{Source, Type},
    plan::{Operation, Plan},
    runtime::{Derivative, Guarded, Owner},
};
pub use build::Interface;
pub use inputs::Inputs;

/// A sequence of launches and solves with named scalars and fields, from [`Runtime::graph`](crate::Runtime::graph) or
/// [`Graph::open`].
///
/// It runs as its launches would, so a recording differentiates it like any other rollout.
///
/// ```
/// # use costate::{Inputs, prelude::*};
/// # let rt = Runtime::new(Device::interpreter())?;
/// let x = rt.field::<f32>("x", [3])?;
/// let shift = rt.kernel("shift", |by: Expr<f32>| parallel_over(x, |i| x.add(i, by)))?;
/// let graph = rt.graph(|interface| {
///     interface.field("x", &x)?;
///     let by = interface.scalar("by", 1.0f32)?;
///     (0..10).try_for_each(|_| shift.launch(by))
/// })?;
/// graph.run(&Inputs::new().scalar("by", 0.5))?;
/// assert_eq!(rt.get(x, 2)?, 5.0);
/// # Ok::<(), costate::Error>(())
/// ```
pub struct Graph {
    /// All its actions are calls.
    plan: Guarded<Plan>,
    /// Each field that those use, once.
    fields: Vec<FieldPart>,
    exports: Exports,
    owner: Owner,
}

/// What the users of a graph can set and read.
#[derive(Default)]
struct Exports {
    names: Vec<Export>,
    /// The loss, and then the parameters.
    gradient: Option<(FieldPart, Vec<FieldPart>)>,
}

struct Export {
    name: String,
    field: FieldPart,
    shape: Vec<usize>,
    /// The bits of the default, if it is a scalar.
    default: Option<u64>,
}

impl Graph {
    /// The names of its scalars and fields.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.exports.names.iter().map(|named| named.name.as_str())
    }

    /// The field that `name` stands for unless a run is given another.
    pub fn field<E: Element>(&self, name: &str) -> Result<Field<E>> {
        let named = self.named(name)?;
        named.check_element((E::Scalar::TYPE, E::SHAPE))?;
        Ok(Field::placed(named.field.field))
    }

    /// As [`field`](Self::field), whatever its elements are.
    pub fn dyn_field(&self, name: &str) -> Result<DynField> {
        let Export { field, shape, .. } = self.named(name)?;
        Ok(DynField::placed(field.field, ElementType::new(ScalarType::from_ir(field.ty), shape)?))
    }

    /// Queues its launches.
    #[track_caller]
    pub fn run(&self, inputs: &Inputs) -> Result<()> {
        let (rt, at) = (&self.owner.rt, Source::caller());
        refuse_host_call(at)?;
        let (plan, substitution) = (self.plan.hold()?, self.bind(inputs, at)?);
        for (field, value) in &substitution.scalars {
            let session = &mut *rt.session()?;
            session.launch_builtin(Operation::Fill, &session.locate(field, at)?, &[value.bits])?;
        }
        replay::run(rt, &plan, &substitution)
    }

    /// Runs it, and gives the gradient that [`Interface::gradient`] named.
    #[track_caller]
    pub fn gradient(&self, inputs: &Inputs) -> Result<Derivative> {
        let Some((loss, parameters)) = &self.exports.gradient else {
            let reason = "this graph names no gradient; run it inside `record`";
            return Err(Error::InvalidArgument(reason.into()));
        };
        let _hold = self.owner.rt.hold()?;
        let substitution = self.bind(inputs, Source::caller())?;
        let parameters: Vec<_> =
            parameters.iter().map(|&field| substitution.field(field)).collect();
        let parameters: Vec<_> = parameters.iter().map(|field| field as &dyn AnyField).collect();
        let (tape, loss) =
            (self.owner.rt.record(&parameters, || self.run(inputs))?, substitution.field(*loss));
        match loss.ty {
            Type::F64 => tape.gradient(Field::<f64>::placed(loss.field)),
            _ => tape.gradient(Field::<f32>::placed(loss.field)),
        }
    }

    fn named(&self, name: &str) -> Result<&Export> {
        self.exports.names.iter().find(|named| named.name == name).ok_or_else(|| {
            let names: Vec<_> = self.names().collect();
            Error::InvalidArgument(format!(
                "the graph has nothing called `{name}`; it has {names:?}"
            ))
        })
    }
}

impl Export {
    fn check_element(&self, (ty, shape): (Type, &[usize])) -> Result<()> {
        if (self.field.ty, &self.shape[..]) == (ty, shape) {
            return Ok(());
        }
        Err(Error::InvalidArgument(format!(
            "the graph's `{}` has elements of {} and shape {:?}, not of {ty} and shape {shape:?}",
            self.name, self.field.ty, self.shape
        )))
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Graph")
            .field("names", &Vec::from_iter(self.names()))
            .finish_non_exhaustive()
    }
}
