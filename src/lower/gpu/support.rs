//! Refuses a task that needs what the device lacks, such as `f64`. It changes nothing. The error then names
//! the cause, where a driver would only reject the module.

use super::capabilities::Capabilities;
use crate::ir::{Block, GpuOp, Op, Reduction, Refusal, Stmt, Task, Type, Value};

/// lavapipe follows branches 80 deep, and lowering adds a few.
const CAPPED_DEPTH: usize = 72;
/// The branches and loops of a sequence around each of its tasks.
const DEPTH_IN_SEQUENCE: usize = 10;

/// The accumulates have been routed.
pub fn check_support(task: &Task, device: &Capabilities) -> Result<(), Refusal> {
    check_block(task, &task.body, device, device.sequence.map_or(0, |_| DEPTH_IN_SEQUENCE))
}

fn check_block(
    task: &Task,
    block: &Block,
    device: &Capabilities,
    depth: usize,
) -> Result<(), Refusal> {
    block.stmts.iter().try_for_each(|stmt| {
        if let Some(reason) = lack(task, stmt, device, depth) {
            return Err(Refusal::invalid(stmt.source, reason));
        }
        if let Op::Call(callee) = &stmt.op {
            check_block(callee, &callee.body, device, depth)?;
        }
        stmt.blocks.iter().try_for_each(|nested| check_block(task, nested, device, depth + 1))
    })
}

fn lack(task: &Task, stmt: &Stmt, device: &Capabilities, depth: usize) -> Option<String> {
    let (name, is_f64) = (&device.name, |&value: &Value| task.ty(value) == Type::F64);
    if device.f64.is_none() && stmt.operands.iter().chain(&stmt.results).any(is_f64) {
        return Some(format!("{name} has no `f64`; use `f32`, or another device"));
    }
    let is_narrow = |(component, _)| task.component_type(component).size() < 4;
    if device.narrow_scalars == 0 && stmt.op.access().is_some_and(is_narrow) {
        return Some(format!("{name} cannot store 8 or 16 bits; use a plain field"));
    }
    if let Op::Gpu(GpuOp::Routed(_, how, _)) = stmt.op
        && let ty @ (Type::I64 | Type::F64) = task.ty(stmt.value())
        && !device.has_64_bit_atomics
        && !(ty == Type::F64 && how == Reduction::Add && device.adds_f64())
    {
        return Some(format!(
            "iterations accumulate into the same `{ty}`, and {name} has no 64-bit atomics; use a \
             32-bit field, or another device"
        ));
    }
    (device.caps_control_flow && depth > CAPPED_DEPTH)
        .then(|| format!("{name} nests at most {CAPPED_DEPTH} branches and loops"))
}
