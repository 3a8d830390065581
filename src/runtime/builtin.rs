//! The kernels behind the host's operations on fields. Being kernels, they are recorded and
//! differentiated like any other.

use super::{
    located::Located,
    session::{KernelSteps, Session},
};
use crate::{
    dsl::refuse_host_call,
    error::Result,
    ir::{
        Binary, Builder, Component, Failure, Op, Reduction, StructureOp, Task, Type, Unary, Value,
        Values,
    },
    plan::{Builtin, Callee, Operation, Step},
    structure::BoundTask,
};

impl Session {
    pub fn builtin_steps(&mut self, operation: Operation, target: &Located) -> Result<KernelSteps> {
        let builtin = Builtin::new(operation, target.field, target.components().len());
        if let Some(steps) = self.builtins.get(&builtin) {
            return Ok(steps.clone());
        }
        let (mut task, mut storages) = (Task::default(), vec![target.storage()]);
        task.add_slot(target.layout.clone());
        let name = match operation {
            Operation::Fill => "fill",
            Operation::Set => "set",
            Operation::Scale => "times",
            Operation::Largest(_) => "largest",
            Operation::Add(_) => "plus",
            Operation::CheckFinite | Operation::CheckForNan(_) => "check",
            Operation::Change(..) => "structure",
            Operation::Copy(_) | Operation::Spread(_) => "copy",
            Operation::CopyChange(_) | Operation::AttachChange(_) | Operation::AddChange(_) => {
                "rule"
            }
        };
        let source = operation.source().unwrap_or(target.field);
        if source.storage != target.storage() {
            task.add_slot(self.engine.registry.layout(source, target.at)?.clone());
            storages.push(source.storage);
        }
        build(
            &mut task,
            operation,
            target,
            Component { slot: storages.len() - 1, index: source.first },
        );
        let whole = BoundTask { task, storages };
        let steps: KernelSteps =
            Step::all_of(&name.into(), whole, &mut self.engine.registry)?.into();
        self.builtins.insert(builtin, steps.clone());
        Ok(steps)
    }

    pub fn launch_builtin(
        &mut self,
        operation: Operation,
        target: &Located,
        arguments: &[u64],
    ) -> Result<()> {
        refuse_host_call(target.at)?;
        let body = |session: &mut Self| {
            let steps = session.builtin_steps(operation, target)?;
            session.launch(&steps, arguments)
        };
        if !matches!(operation, Operation::Fill | Operation::Set | Operation::Change(..)) {
            return body(self);
        }
        let callee = || Callee::Builtin { operation, arguments: arguments.into() };
        self.call(target.at, |_| Ok((callee(), vec![target.part()])), body)
    }
}

fn build(task: &mut Task, operation: Operation, target: &Located, source: Component) {
    let mut b = Builder::new(Vec::new());
    b.source = target.at;
    let axes = target.layout.axes();
    let coordinates = |b: &mut Builder, first: usize, rank| -> Values {
        (first..).take(rank).map(|number| b.emit(Op::Argument(number), &[], Type::I32)).collect()
    };
    let (scalars, first) =
        (target.components().len(), Component { slot: 0, index: target.field.first });
    if operation == Operation::Set {
        let indices = coordinates(&mut b, scalars, axes.len());
        apply(&mut b, operation, target, source, &indices);
    } else if let Operation::Change(StructureOp::Append, rank) = operation {
        let mut indices = coordinates(&mut b, scalars, rank);
        indices.push(b.emit(Op::Structure(first, StructureOp::Append), &indices, Type::I32));
        apply(&mut b, Operation::Set, target, source, &indices);
    } else if let Operation::Change(verb, rank) = operation {
        let indices = coordinates(&mut b, 0, rank);
        for index in target.components() {
            b.effect(Op::Structure(Component { slot: 0, index }, verb), &indices);
        }
    } else {
        let ends = axes.iter().flat_map(|axis| [axis.coordinates().start, axis.coordinates().end]);
        let bounds: Values = ends.map(|end| b.int(end)).collect();
        let indices: Values = axes.iter().map(|_| b.fresh(Type::I32)).collect();
        b.open();
        let visited = if matches!(operation, Operation::Spread(_) | Operation::Add(_)) {
            source
        } else {
            first
        };
        b.effect(Op::Structure(visited, StructureOp::Visit), &indices);
        apply(&mut b, operation, target, source, &indices);
        let body = b.close(indices, Values::new());
        b.nest(Op::Parallel, &bounds, vec![body], Values::new());
    }
    b.finish(task, Values::new());
}

fn apply(
    b: &mut Builder,
    operation: Operation,
    target: &Located,
    source: Component,
    indices: &[Value],
) {
    if let Operation::CheckForNan(components) = operation {
        let mut are_numbers = b.bool(true);
        let types = target.layout.types().iter().enumerate();
        for (index, &ty) in types.filter(|&(index, _)| components.contains(index)) {
            let value = b.load(Component { slot: 0, index }, indices, ty);
            let is_number = b.binary(Binary::Eq, value, value);
            are_numbers = b.binary(Binary::And, are_numbers, is_number);
        }
        return b.assert(are_numbers, Failure::NotFinite(Vec::new()), &[]);
    }
    let ty = target.element.0;
    if let Operation::Largest(_) = operation {
        for index in target.components() {
            let value = b.load(Component { slot: 0, index }, indices, ty);
            let size = b.unary(Unary::Abs, value);
            b.write(Op::Accumulate(source, Reduction::Max), &[], size);
        }
        return;
    }
    for (k, index) in target.components().enumerate() {
        let to = Component { slot: 0, index };
        let from = b.load(Component { index: source.index + k, ..source }, indices, ty);
        let value = match operation {
            Operation::Fill | Operation::Set => b.emit(Op::Argument(k), &[], ty),
            Operation::Copy(_) | Operation::Spread(_) => from,
            Operation::Change(..) | Operation::CheckForNan(_) | Operation::Largest(_) => {
                unreachable!("it sets no scalar")
            }
            Operation::Scale => {
                let factor = b.emit(Op::Argument(0), &[], ty);
                checked(b, Binary::Mul, from, factor)
            }
            Operation::Add(_) => {
                let own = b.load(to, indices, ty);
                checked(b, Binary::Add, own, from)
            }
            Operation::CopyChange(_) => {
                let zero = b.number(0.0, from);
                with_derivative_of(b, zero, from)
            }
            Operation::AttachChange(_) => {
                let own = b.load(to, indices, ty);
                let own = b.unary(Unary::StopGradient, own);
                with_derivative_of(b, own, from)
            }
            Operation::AddChange(_) => {
                let zero = b.number(0.0, from);
                let change = with_derivative_of(b, zero, from);
                b.write(Op::Accumulate(to, Reduction::Add), indices, change);
                continue;
            }
            Operation::CheckFinite => {
                let is_finite = b.is_finite(from);
                b.assert(is_finite, Failure::NotFinite(Vec::new()), &[]);
                continue;
            }
        };
        b.write(Op::Store(to), indices, value);
    }
}

fn checked(b: &mut Builder, op: Binary, x: Value, y: Value) -> Value {
    let result = b.binary(op, x, y);
    let is_finite = b.is_finite(result);
    b.assert(is_finite, Failure::Message("a derivative has overflowed".into()), &[]);
    result
}

fn with_derivative_of(b: &mut Builder, value: Value, carrier: Value) -> Value {
    b.open();
    let tangent = b.fresh_like(&[carrier]);
    let (rule, result) = (b.close(tangent.clone(), tangent), b.fresh_like(&[value]));
    b.nest(Op::Custom, &[value, carrier], vec![rule], result)[0]
}
