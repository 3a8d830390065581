//! Makes the calls of a graph again, on other fields and with other numbers.

use crate::{
    dsl::{FieldPart, Given, Supplied},
    error::Result,
    fields::FieldRef,
    ir::{Constant, Source},
    plan::{Call, Callee, Closure, Operation, Plan},
    runtime::{Purpose, Runtime, Session},
    solve::Settings,
};

#[derive(Clone, Default)]
pub struct Substitution {
    /// Each with the field that takes its place. A later one overrides an earlier.
    pub fields: Vec<(FieldPart, FieldRef)>,
    /// The fields that stand for numbers.
    pub scalars: Vec<(FieldPart, Constant)>,
}

impl Substitution {
    pub fn field(&self, used: FieldPart) -> FieldPart {
        let found = self.fields.iter().rfind(|(own, _)| own.contains(&used));
        found.map_or(used, |(own, given)| FieldPart {
            field: given.moved_to(given.first + used.field.first - own.field.first),
            ..used
        })
    }

    fn scalar(&self, field: FieldPart) -> Option<Constant> {
        self.scalars.iter().find(|(own, _)| *own == field).map(|&(_, value)| value)
    }
}

pub fn run(rt: &Runtime, plan: &Plan, substitution: &Substitution) -> Result<()> {
    plan.calls().try_for_each(|Call { callee, fields, at, is_detached, .. }| {
        let call = || make_call(rt, callee, (fields, substitution), *at);
        if *is_detached { rt.run_detached(call) } else { call() }
    })
}

fn make_call(
    rt: &Runtime,
    callee: &Callee,
    (fields, substitution): (&[FieldPart], &Substitution),
    at: Source,
) -> Result<()> {
    let locate =
        |session: &Session, number: usize| session.locate(&substitution.field(fields[number]), at);
    match callee {
        Callee::Kernel { kernel, arguments, stand_ins } => {
            let (slots, cells) = fields.split_at(fields.len() - stand_ins.len());
            let given = slots.iter().map(|&field| Given::Field(substitution.field(field).field));
            let mut supplied =
                Supplied { scalars: arguments[..].into(), fields: given.collect(), at };
            for (&argument, &cell) in stand_ins.iter().zip(cells) {
                match substitution.scalar(cell) {
                    Some(value) => supplied.scalars[argument] = value.bits,
                    None => supplied
                        .fields
                        .push(Given::Scalar(argument, substitution.field(cell).field)),
                }
            }
            rt.enqueue(|session| session.launch_kernel(kernel, &mut supplied))
        }
        Callee::Builtin { operation, arguments } => {
            let session = &mut *rt.session()?;
            let target = locate(session, 0)?;
            if let &Operation::Change(verb, rank) = operation
                && session.rank_of_change(&target, verb)? != rank
            {
                let reason = "the graph deactivates part of it, so it must be a list if the field that \
                              it stands for is one, and only then";
                return Err(session.invalid(&target, reason));
            }
            session.launch_builtin(*operation, &target, arguments)
        }
        Callee::Copy => {
            let session = &mut *rt.session()?;
            session.copy(&locate(session, 0)?, &locate(session, 1)?)
        }
        Callee::Clear => rt.enqueue(|session| session.clear(&locate(session, 0)?)),
        Callee::Solve { settings, functions } => {
            let settings =
                settings.clone().downcast::<Settings>().expect("a solver has made the call");
            let mut captured = [const { None }; _];
            for ((function, parameters), captured) in
                functions.iter().zip(settings.parameters()).zip(&mut captured)
            {
                let Some(function) = function else { continue };
                let mut inner = substitution.clone();
                inner
                    .fields
                    .extend(function.parameters.into_iter().zip(parameters.map(|part| part.field)));
                let plan = rt.capture(Purpose::Operator, || run(rt, &function.plan, &inner))?;
                *captured = Some(Closure { parameters, plan });
            }
            settings.solve(
                fields.iter().map(|&field| substitution.field(field)).collect(),
                captured,
                at,
            )
        }
    }
}
