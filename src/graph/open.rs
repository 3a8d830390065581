//! Builds a graph from the form that a file has, with the checks that make it safe to run.

use std::rc::Rc;

use super::{
    Export, Exports, Graph, replay,
    saved::{SavedCall, SavedCallee, SavedClosure, SavedExport, SavedGraph, SavedPlan},
};
use crate::{
    dsl::{FieldPart, KEY_ARGUMENTS},
    error::{Error, Result},
    ir::{Constant, Op, Source, StructureOp, Type, intern},
    plan::{Action, Call, Callee, Closure, Operation, Plan, Recorded},
    runtime::{Owner, Purpose, Runtime},
    solve::SharedBySolves,
};

struct Opener<'a> {
    rt: &'a Runtime,
    sources: Vec<Source>,
    fields: Vec<FieldPart>,
    kernels: Vec<(Rc<Recorded>, Signature)>,
    solves: SharedBySolves,
}

/// What a launch must give a kernel.
struct Signature {
    /// The type and the least number of scalars of each field.
    fields: Vec<(Type, usize)>,
    /// The number and the type of each use of an argument.
    arguments: Vec<(usize, Type)>,
}

pub fn from_saved(saved: SavedGraph, rt: &Runtime, at: Source) -> Result<Graph> {
    let sources =
        saved.sources.iter().map(|(file, line)| Source { file: intern(file), line: *line });
    let (fields, kernels, solves) = Default::default();
    let mut opener = Opener { rt, sources: sources.collect(), fields, kernels, solves };
    let (mut owner, mut storages) = (Owner::new(rt), Vec::new());
    for tree in &saved.trees {
        require(tree.is_well_formed(), "a tree is malformed")?;
        storages.push(tree.declare(rt)?);
        owner.adopt_tree(storages[storages.len() - 1][0]);
    }
    for &[tree, node, first, count] in &saved.fields {
        let registry = &rt.session()?.engine.registry;
        let storage = storages.get(tree).and_then(|nodes| nodes.get(node));
        let found = storage.and_then(|&storage| registry.scalars(storage, first, count));
        let (field, ty) = found.ok_or_else(|| malformed("a field is not in its tree"))?;
        opener.fields.push(FieldPart { field, ty, count });
    }
    for kernel in saved.kernels {
        let (name, types) =
            (kernel.name.clone(), Vec::from_iter(kernel.slots.iter().map(|slot| slot.0)));
        let draft = kernel.into_draft(&opener.sources);
        let draft = draft.map_err(|fault| malformed(&format!("in kernel `{name}`, {fault}")))?;
        let kernel = Rc::new(Recorded::new(&name, draft)?);
        let signature = Signature::of(&kernel, types);
        opener.kernels.push((kernel, signature));
    }
    let exports = opener.exports(&saved.plan)?;
    for contents in &saved.contents {
        let field = rt.locate(&opener.field(contents.field)?, at)?;
        contents.restore(rt, &field)?;
        if saved.tables.contains(&contents.field) {
            rt.session()?.tables.insert(field.storage());
        }
    }
    rt.synchronise()?;

    // Making the calls binds them, and so finds what else is wrong with them.
    let calls = opener.calls(&saved.plan.steps)?;
    let plan =
        rt.capture(Purpose::Graph, || replay::run(rt, &calls, &replay::Substitution::default()))?;
    Ok(Graph::new(plan, exports, owner))
}

impl Signature {
    fn of(kernel: &Recorded, slots: Vec<Type>) -> Self {
        let (task, mut arguments) = (&kernel.draft.task, Vec::new());
        task.body.walk(&mut |stmt| {
            if let Op::Argument(number) = stmt.op {
                arguments.push((number, task.ty(stmt.result())));
            }
        });
        Self {
            fields: slots.into_iter().zip(kernel.scalars_used().iter().copied()).collect(),
            arguments,
        }
    }

    fn accepts(
        &self,
        fields: &[FieldPart],
        arguments: &[u64],
        stand_ins: &[(usize, FieldPart)],
    ) -> bool {
        let fits_slot = |(field, &(ty, count)): (&FieldPart, &(Type, usize))| {
            field.ty == ty && field.count >= count
        };
        let is_given = |&(number, ty): &(usize, Type)| {
            arguments.get(number).is_some_and(|&bits| Constant { ty, bits }.is_valid())
                && (number >= KEY_ARGUMENTS || ty == Type::U32)
        };
        let fits_argument = |&(argument, field): &(usize, FieldPart)| {
            let mut uses = self.arguments.iter().filter(|(number, _)| *number == argument);
            argument < arguments.len() && uses.all(|&(_, ty)| ty == field.ty)
        };
        fields.len() == self.fields.len()
            && arguments.len() >= KEY_ARGUMENTS
            && fields.iter().zip(&self.fields).all(fits_slot)
            && self.arguments.iter().all(is_given)
            && stand_ins.iter().all(fits_argument)
    }
}

impl Opener<'_> {
    fn field(&self, number: usize) -> Result<FieldPart> {
        self.fields.get(number).copied().ok_or_else(|| malformed("a field is missing"))
    }

    fn all(&self, numbers: &[usize]) -> Result<Vec<FieldPart>> {
        numbers.iter().map(|&number| self.field(number)).collect()
    }

    fn exports(&self, saved: &SavedPlan) -> Result<Exports> {
        let export = |&SavedExport { ref name, field, ref shape, default }| {
            let field @ FieldPart { ty, count, .. } = self.field(field)?;
            let scalars = shape.iter().fold(1usize, |scalars, &len| scalars.saturating_mul(len));
            let default_fits =
                default.is_none_or(|bits| count == 1 && Constant { ty, bits }.is_valid());
            require(scalars == count && default_fits, "a name does not fit its field")?;
            Ok(Export { name: name.clone(), field, shape: shape.clone(), default })
        };
        let gradient = saved.gradient.as_ref().map(|(loss, parameters)| {
            require(self.field(*loss)?.ty.is_float(), "the loss is no float")?;
            Ok::<_, Error>((self.field(*loss)?, self.all(parameters)?))
        });
        Ok(Exports {
            names: saved.names.iter().map(export).collect::<Result<_>>()?,
            gradient: gradient.transpose()?,
        })
    }

    /// They have no bodies yet.
    fn calls(&mut self, saved: &[SavedCall]) -> Result<Plan> {
        let call = |&SavedCall(ref callee, source, is_detached)| {
            let at = *self.sources.get(source).ok_or_else(|| malformed("a line is missing"))?;
            let (callee, fields) = self.callee(callee, at)?;
            Ok(Action::Call(Call { callee, fields, at, is_detached, body: Plan::default() }.into()))
        };
        saved.iter().map(call).collect::<Result<_>>().map(Plan)
    }

    fn callee(&mut self, saved: &SavedCallee, at: Source) -> Result<(Callee, Vec<FieldPart>)> {
        match saved {
            SavedCallee::Launch(kernel, slots, arguments, stand_ins) => {
                let (kernel, signature) =
                    self.kernels.get(*kernel).ok_or_else(|| malformed("a kernel is missing"))?;
                let stand_in = |&(argument, field)| Ok((argument, self.field(field)?));
                let (slots, stand_ins) =
                    (self.all(slots)?, stand_ins.iter().map(stand_in).collect::<Result<Vec<_>>>()?);
                require(
                    signature.accepts(&slots, arguments, &stand_ins),
                    "a launch does not fit its kernel",
                )?;
                let (stand_ins, cells): (_, Vec<_>) = stand_ins.into_iter().unzip();
                let callee = Callee::Kernel {
                    kernel: kernel.clone(),
                    arguments: arguments[..].into(),
                    stand_ins,
                };
                Ok((callee, [slots, cells].concat()))
            }
            SavedCallee::Fill(field, arguments) => {
                self.builtin(Operation::Fill, *field, arguments, at)
            }
            SavedCallee::Set(field, arguments) => {
                self.builtin(Operation::Set, *field, arguments, at)
            }
            &SavedCallee::Change(field, ref arguments, verb, rank) => {
                self.builtin(Operation::Change(verb, rank), field, arguments, at)
            }
            &SavedCallee::Copy(from, to) => {
                let [from, to] = [self.field(from)?, self.field(to)?];
                require(
                    (from.ty, from.count) == (to.ty, to.count),
                    "a copy is between different elements",
                )?;
                Ok((Callee::Copy, vec![from, to]))
            }
            &SavedCallee::Clear(field) => Ok((Callee::Clear, vec![self.field(field)?])),
            SavedCallee::Solve(settings, fields, saved) => {
                let fields = self.all(fields)?;
                let settings = Rc::new(settings.restore(self.rt, &fields, &mut self.solves, at)?);
                let (mut functions, own) =
                    (Box::new([const { None }; _]), settings.parameters()[0][0]);
                for (saved, function) in saved.iter().zip(&mut *functions) {
                    *function =
                        saved.as_ref().map(|saved| self.closure(saved, own, at)).transpose()?;
                }
                Ok((Callee::Solve { settings, functions }, fields))
            }
        }
    }

    /// The solver's `own` vector will take the place of the parameters.
    fn closure(
        &mut self,
        SavedClosure([from, to], calls): &SavedClosure,
        own: FieldPart,
        at: Source,
    ) -> Result<Closure> {
        let parameters = [self.field(*from)?, self.field(*to)?];
        let shape_of = |field: &FieldPart| {
            Ok::<_, Error>((
                field.ty,
                field.count,
                self.rt.locate(field, at)?.layout.axes().to_vec(),
            ))
        };
        for parameter in &parameters {
            require(
                shape_of(parameter)? == shape_of(&own)?,
                "an operator does not fit its unknown",
            )?;
        }
        Ok(Closure { parameters, plan: self.calls(calls)? })
    }

    fn builtin(
        &self,
        operation: Operation,
        field: usize,
        arguments: &[u64],
        at: Source,
    ) -> Result<(Callee, Vec<FieldPart>)> {
        let (part, session) = (self.field(field)?, self.rt.session()?);
        let field = session.locate(&part, at)?;
        let (scalars, rank) = match operation {
            Operation::Fill => (part.count, 0),
            Operation::Change(verb, rank) => {
                let is_known = matches!(
                    verb,
                    StructureOp::Activate | StructureOp::Deactivate | StructureOp::Append
                );
                require(is_known, "the host has no such operation")?;
                let own = session.rank_of_change(&field, verb)?;
                require(own == rank, "an operation has the wrong number of coordinates")?;
                (if verb == StructureOp::Append { part.count } else { 0 }, rank)
            }
            _ => (part.count, field.layout.axes().len()),
        };
        let types = [vec![part.ty; scalars], vec![Type::I32; rank]].concat();
        let fit = types.iter().zip(arguments).all(|(&ty, &bits)| Constant { ty, bits }.is_valid());
        require(
            fit && types.len() == arguments.len(),
            "an operation's arguments do not fit its field",
        )?;
        Ok((Callee::Builtin { operation, arguments: arguments.into() }, vec![part]))
    }
}

fn malformed(reason: &str) -> Error {
    Error::InvalidArgument(reason.into())
}

fn require(holds: bool, complaint: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(malformed(complaint)) }
}
