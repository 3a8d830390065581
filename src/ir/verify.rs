//! Checks that a task is well formed: values are defined once, used in scope, and typed rightly.

use super::{
    Binary, Block, Exchange, Op, Stmt, Task, Type, Unary, Value,
    gpu::{Address, GpuOp, Input, Space},
};

/// Says what is wrong with `task`, if anything is.
pub fn verify(task: &Task) -> Result<(), String> {
    verify_with_slots(task, None)
}

/// A task that is not bound yet has no slots: `unbound` gives the type of each.
pub(super) fn verify_with_slots(task: &Task, unbound: Option<&[Type]>) -> Result<(), String> {
    let mut verifier = Verifier { task, unbound, scopes: vec![Scope::Undefined; task.types.len()] };
    verifier.block(&task.body)?;
    let indices = verifier.types(&task.body.params);
    let is_function = unbound.is_none() && task.slots.is_empty() && task.domain.is_empty();
    if !is_function && indices != vec![Type::I32; task.domain.len()] {
        return Err("the body does not take one index for each axis".into());
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Undefined,
    Visible,
    Ended,
}

struct Verifier<'a> {
    task: &'a Task,
    unbound: Option<&'a [Type]>,
    scopes: Vec<Scope>,
}

impl Verifier<'_> {
    fn block(&mut self, block: &Block) -> Result<(), String> {
        self.define(&block.params)?;
        for stmt in &block.stmts {
            self.stmt(stmt)
                .map_err(|fault| format!("{fault}, in {:?} at {}", stmt.op, stmt.source))?;
        }
        self.visible(&block.yields)?;
        for value in block.params.iter().chain(block.stmts.iter().flat_map(|stmt| &stmt.results)) {
            self.scopes[value.index()] = Scope::Ended;
        }
        Ok(())
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<(), String> {
        self.visible(&stmt.operands)?;
        let rule_sees_results = stmt.op == Op::Custom;
        if rule_sees_results {
            self.define(&stmt.results)?;
        }
        stmt.blocks.iter().try_for_each(|block| self.block(block))?;
        if !rule_sees_results {
            self.define(&stmt.results)?;
        }
        if self.is_well_typed(stmt) { Ok(()) } else { Err("the types do not fit".into()) }
    }

    fn define(&mut self, values: &[Value]) -> Result<(), String> {
        values.iter().try_for_each(|value| match self.scopes.get_mut(value.index()) {
            Some(scope @ Scope::Undefined) => {
                *scope = Scope::Visible;
                Ok(())
            }
            _ => Err(format!("{value} is defined twice, or has no type")),
        })
    }

    fn visible(&self, values: &[Value]) -> Result<(), String> {
        match values.iter().find(|value| self.scopes.get(value.index()) != Some(&Scope::Visible)) {
            Some(value) => Err(format!("{value} is used outside its scope")),
            None => Ok(()),
        }
    }

    fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.task.ty(value)).collect()
    }

    fn is_well_typed(&self, stmt: &Stmt) -> bool {
        let (operands, results) = (self.types(&stmt.operands), self.types(&stmt.results));
        if !stmt.blocks.is_empty() {
            return self.blocks_fit(stmt, &operands, &results);
        }
        if let Some((component, _)) = stmt.op.access() {
            let has_value = !matches!(stmt.op, Op::Load(_));
            let (ty, rank) = match (self.unbound, self.task.slots.get(component.slot)) {
                (Some(types), _) => {
                    (types.get(component.slot), operands.len().saturating_sub(has_value.into()))
                }
                (None, Some(slot)) => {
                    (slot.layout.types().get(component.index), slot.layout.axes().len())
                }
                (None, None) => return false,
            };
            let Some(&ty) = ty else { return false };
            let mut expected = vec![Type::I32; rank];
            expected.extend(has_value.then_some(ty));
            let gives = !matches!(
                stmt.op,
                Op::Store(_) | Op::Accumulate(..) | Op::Rescale(..) | Op::Gpu(_)
            );
            return operands == expected && results == Vec::from_iter(gives.then_some(ty));
        }
        match (&stmt.op, operands.as_slice(), results.as_slice()) {
            (Op::Const(constant), [], &[ty]) => constant.ty == ty,
            (Op::Argument(_) | Op::Get(_), [], [_]) | (Op::Set(_), [_], []) => true,
            (&Op::Unary(op), &[a], &[ty]) => a == ty && unary_takes(op, a),
            (&Op::Binary(op), &[a, b], &[ty]) => {
                a == b
                    && binary_takes(op, a)
                    && ty == if op.is_comparison() { Type::Bool } else { a }
            }
            (Op::LoggedResult, &[a, b], &[ty]) => [a, b] == [ty; 2],
            (Op::Fma, &[a, b, c], &[ty]) => ty.is_float() && [a, b, c] == [ty; 3],
            (Op::TripleProduct(Binary::Mul | Binary::MulOrZero), [_, _, _], &[ty])
            | (Op::Norm, [_, ..], &[ty]) => ty.is_float() && operands.iter().all(|&a| a == ty),
            (Op::Select, &[Type::Bool, a, b], &[ty]) => [a, b] == [ty; 2],
            (Op::Cast, [_], [_]) => true,
            (Op::Call(callee), _, _) => {
                let types = |of: &[Value]| Vec::from_iter(of.iter().map(|&value| callee.ty(value)));
                operands == types(&callee.body.params) && results == types(&callee.body.yields)
            }
            (Op::Quantise(format), &[a], &[ty]) => a == ty && format.objection(ty).is_none(),
            (Op::Bitcast, &[a], &[ty]) => a.size() == ty.size() && ![a, ty].contains(&Type::Bool),
            (Op::Edge { .. }, [], [Type::I32]) => true,
            (Op::Structure(..), indices, [] | [_]) => indices.iter().all(|&ty| ty == Type::I32),
            (Op::Stash(_), [Type::I32, _], []) | (Op::Recall(_), [Type::I32], [_]) => true,
            (Op::Combine(array, _), &[Type::I32, ty], []) => array.is_shared && ty != Type::Bool,
            (Op::Barrier, [], []) | (Op::Exchange(Exchange::Ballot), [Type::Bool], [Type::U32]) => {
                true
            }
            (Op::Exchange(Exchange::Shuffle | Exchange::Scatter), &[a, Type::I32], &[ty])
            | (
                Op::Exchange(
                    Exchange::Sum | Exchange::Prefix | Exchange::Suffix | Exchange::Greatest,
                ),
                &[a],
                &[ty],
            ) => a == ty && ty != Type::Bool,
            (Op::Assert(_), [Type::Bool, ..], []) | (Op::Print(_), _, []) => true,
            (&Op::Gpu(op), operands, results) => gpu_op_fits(op, operands, results),
            _ => false,
        }
    }

    fn blocks_fit(&self, stmt: &Stmt, operands: &[Type], results: &[Type]) -> bool {
        let maps = |block: &Block, params: &[Type], yields: &[Type]| {
            self.types(&block.params) == params && self.types(&block.yields) == yields
        };
        let led_by = |first: Type| [&[first], results].concat();
        match (&stmt.op, stmt.blocks.as_slice()) {
            (Op::If, [then, otherwise]) => {
                operands == [Type::Bool]
                    && maps(then, &[], results)
                    && maps(otherwise, &[], results)
            }
            (Op::Loop, [body]) => {
                operands == led_by(Type::I32) && maps(body, operands, &led_by(Type::Bool))
            }
            (Op::Custom, [rule]) => {
                operands.strip_prefix(results).is_some_and(|inputs| maps(rule, inputs, results))
            }
            (Op::Outline, [function]) => maps(function, operands, results),
            (Op::Gradient, [energy]) => {
                operands == results
                    && energy.yields.len() == 1
                    && self.types(&energy.params) == results
            }
            (Op::Parallel, [body]) => {
                let indices = vec![Type::I32; body.params.len()];
                operands == indices.repeat(2) && maps(body, &indices, &[])
            }
            _ => false,
        }
    }
}

fn gpu_op_fits(op: GpuOp, operands: &[Type], results: &[Type]) -> bool {
    use Type::{Bool, I64, U32};
    let is_vector = |address: Address, scalars: &[Type]| {
        let is_held = |ty| !matches!(address.memory, Space::Workgroup(array) if array.ty != ty);
        scalars.len().is_power_of_two()
            && scalars.iter().all(|&ty| ty == scalars[0] && ty != Bool && is_held(ty))
    };
    match (op, operands, results) {
        (GpuOp::Input(Input::Prints) | GpuOp::IsLive, [], [Bool])
        | (GpuOp::Input(Input::SliceStart | Input::SliceEnd), [], [I64])
        | (GpuOp::Input(_) | GpuOp::Iteration, [], [U32])
        | (GpuOp::NoLimit, [Bool], [Type::I32])
        | (GpuOp::ActiveLanes, [], [U32 | I64])
        | (GpuOp::Ballot, [U32, Bool], [U32])
        | (GpuOp::Ballot, [I64, Bool], [I64])
        | (GpuOp::Any, [U32 | I64, Bool], [Bool])
        | (GpuOp::Shuffle, [U32 | I64, U32, U32], [U32])
        | (GpuOp::CountOnes | GpuOp::HighestBit, [U32], [U32])
        | (GpuOp::SubgroupBarrier | GpuOp::WorkgroupBarrier, [], [])
        | (GpuOp::Total(..), [I64, _], []) => true,
        (GpuOp::Atomic(..), [I64, term], [old]) => term == old,
        (GpuOp::Read(address), [I64], scalars)
        | (GpuOp::Write(address) | GpuOp::Atomic(address, _), [I64, scalars @ ..], []) => {
            is_vector(address, scalars)
        }
        _ => false,
    }
}

fn unary_takes(op: Unary, ty: Type) -> bool {
    match op {
        Unary::Not => !ty.is_float(),
        Unary::FromHalf | Unary::ToHalf => ty == Type::I32,
        Unary::TrailingZeros => ty.is_integer(),
        Unary::Neg | Unary::Abs => ty != Type::Bool,
        _ => ty.is_float(),
    }
}

fn binary_takes(op: Binary, ty: Type) -> bool {
    match op {
        Binary::Eq | Binary::Ne => true,
        Binary::And | Binary::Or | Binary::Xor => !ty.is_float(),
        Binary::Rem | Binary::Shl | Binary::Shr => ty.is_integer(),
        Binary::MulOrZero | Binary::Pow | Binary::Atan2 => ty.is_float(),
        _ => ty != Type::Bool,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{Builder, Values};

    fn verified(build: impl FnOnce(&mut Builder)) -> Result<(), String> {
        let (mut builder, mut task) = (Builder::new(Vec::new()), Task::default());
        build(&mut builder);
        builder.finish(&mut task, Values::new());
        verify(&task)
    }

    #[test]
    fn a_value_may_not_leave_its_block() {
        let fault = verified(|b| {
            let (condition, mut inner) = (b.bool(true), None);
            b.when(condition, |b| inner = Some(b.int(1)));
            b.unary(Unary::Neg, inner.unwrap());
        });
        assert!(fault.unwrap_err().contains("v1 is used outside its scope"));
    }

    #[test]
    fn operands_must_agree_in_type() {
        let fault = verified(|b| {
            let (number, truth) = (b.int(1), b.bool(true));
            b.binary(Binary::Add, number, truth);
        });
        assert!(fault.unwrap_err().contains("the types do not fit"));
    }
}
