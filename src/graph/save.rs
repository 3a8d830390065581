//! Turns a graph into the form that a file has.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{
    Export, Graph,
    code::SavedKernel,
    contents::SavedContents,
    numbered::Numbered,
    saved::{SavedCall, SavedCallee, SavedClosure, SavedExport, SavedGraph, SavedPlan},
    trees::SavedTree,
};
use crate::{
    dsl::{AnyField, FieldPart},
    error::Result,
    ir::Source,
    plan::{Call, Callee, Closure, Operation, Plan, Recorded},
    runtime::Session,
    solve::{SavedSettings, Settings},
};

#[derive(Default)]
struct Saver {
    fields: Numbered<FieldPart>,
    sources: Numbered<Source>,
    kernels: Vec<SavedKernel>,
    /// These two are by address.
    kernel_numbers: Numbered<*const Recorded>,
    solvers: Numbered<*const ()>,
}

pub fn to_saved(graph: &Graph, wanted: &[&dyn AnyField], at: Source) -> Result<SavedGraph> {
    let (rt, plan, mut saver) = (&graph.owner.rt, graph.plan.hold()?, Saver::default());
    let steps = saver.calls(&plan);
    let Saver { mut fields, sources, kernels, .. } = saver;
    let mut export = |Export { name, field, shape, default }: &Export| SavedExport {
        name: name.clone(),
        field: fields.number(*field),
        shape: shape.clone(),
        default: *default,
    };
    let names = graph.exports.names.iter().map(&mut export).collect();
    let gradient = graph.exports.gradient.as_ref().map(|(loss, parameters)| {
        (fields.number(*loss), parameters.iter().map(|&field| fields.number(field)).collect())
    });

    let (mut with_contents, mut tables) = (Numbered::default(), Vec::new());
    for field in wanted.iter().flat_map(|field| field.members()) {
        with_contents.number(rt.locate(field, at)?.part());
    }
    let inputs = plan.flattened().inputs();
    for &field in graph.fields.iter().filter(|field| inputs.contains_key(&field.field.storage)) {
        if rt.session()?.tables.contains(&field.field.storage) {
            with_contents.number(field);
            tables.push(fields.number(field));
        }
    }
    let read =
        |field: &FieldPart| SavedContents::of(rt, &rt.locate(field, at)?, fields.number(*field));
    let contents = with_contents.items.iter().map(read).collect::<Result<_>>()?;

    let (trees, fields) = trees_of(&*rt.session()?, &fields.items, at)?;
    let sources = sources.items.iter().map(|source| (source.file.into(), source.line)).collect();
    Ok(SavedGraph {
        sources,
        trees,
        fields,
        kernels,
        plan: SavedPlan { steps, names, gradient },
        contents,
        tables,
    })
}

/// Also gives where each field lies in them.
fn trees_of(
    session: &Session,
    fields: &[FieldPart],
    at: Source,
) -> Result<(Vec<SavedTree>, Vec<[usize; 4]>)> {
    let (registry, mut trees, mut homes) =
        (&session.engine.registry, Vec::new(), FxHashMap::default());
    let places = fields.iter().map(|part| {
        let field = session.locate(part, at)?;
        if !homes.contains_key(&field.storage()) {
            let (tree, storages) = SavedTree::of(&registry.declaration(field.storage()), registry);
            homes.extend(storages.into_iter().zip((0..).map(|node| (trees.len(), node))));
            trees.push(tree);
        }
        let reason =
            "it was not declared in a tree, so it cannot be saved; copy it to one that was";
        let &(tree, node) =
            homes.get(&field.storage()).ok_or_else(|| session.invalid(&field, reason))?;
        Ok([tree, node, field.field.first, part.count])
    });
    let places = places.collect::<Result<_>>()?;
    Ok((trees, places))
}

impl Saver {
    fn calls(&mut self, plan: &Plan) -> Vec<SavedCall> {
        plan.calls()
            .map(|call| {
                SavedCall(self.callee(call), self.sources.number(call.at), call.is_detached)
            })
            .collect()
    }

    fn callee(&mut self, call: &Call) -> SavedCallee {
        let mut fields: Vec<_> =
            call.fields.iter().map(|&field| self.fields.number(field)).collect();
        match &call.callee {
            Callee::Kernel { kernel, arguments, stand_ins } => {
                let cells = fields.split_off(fields.len() - stand_ins.len());
                let number = self.kernel_numbers.number(Rc::as_ptr(kernel));
                if number == self.kernels.len() {
                    let types = call.fields[..fields.len()].iter().map(|field| field.ty).collect();
                    self.kernels.push(SavedKernel::of(kernel, types, &mut self.sources));
                }
                let stand_ins = stand_ins.iter().copied().zip(cells).collect();
                SavedCallee::Launch(number, fields, arguments.to_vec(), stand_ins)
            }
            Callee::Builtin { operation, arguments } => match *operation {
                Operation::Fill => SavedCallee::Fill(fields[0], arguments.to_vec()),
                Operation::Set => SavedCallee::Set(fields[0], arguments.to_vec()),
                Operation::Change(verb, rank) => {
                    SavedCallee::Change(fields[0], arguments.to_vec(), verb, rank)
                }
                _ => unreachable!("users call no other operation"),
            },
            Callee::Copy => SavedCallee::Copy(fields[0], fields[1]),
            Callee::Clear => SavedCallee::Clear(fields[0]),
            Callee::Solve { settings, functions } => {
                let settings =
                    settings.downcast_ref::<Settings>().expect("a solver has made the call");
                let settings = SavedSettings::of(settings, |address| self.solvers.number(address));
                let mut save = |Closure { parameters, plan }: &Closure| {
                    SavedClosure(
                        parameters.map(|field| self.fields.number(field)),
                        self.calls(plan),
                    )
                };
                let functions =
                    functions.each_ref().map(|function| function.as_ref().map(&mut save));
                SavedCallee::Solve(settings, fields, functions.into())
            }
        }
    }
}
