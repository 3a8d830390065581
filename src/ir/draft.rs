//! Checks a kernel from outside the process against all that the builder guarantees of its own.

use rustc_hash::FxHashMap;

use super::{
    Block, MAX_COMPONENTS, MAX_RANK, Op, Scratch, Stmt, StructureOp, Task, Type, Value,
    verify::verify_with_slots,
};

/// `task` is not bound yet, and `slots` has the type of each field's scalars.
pub fn verify_draft(task: &Task, slots: &[Type]) -> Result<(), String> {
    verify_with_slots(task, Some(slots))?;
    if !task.body.yields.is_empty() {
        return Err("the body yields values".into());
    }
    let (definitions, arguments) = Default::default();
    Rules { task, slots, definitions, arguments }.block(&task.body, DraftPosition::Top)
}

#[derive(Clone, Copy)]
enum DraftPosition<'a> {
    Top,
    /// Directly in this parallel loop, which has no visit so far.
    Loop(&'a Stmt),
    Nested,
    /// In an energy, a derivative rule or a function.
    Pure,
}

struct Rules<'a> {
    task: &'a Task,
    slots: &'a [Type],
    definitions: FxHashMap<Value, &'a Op>,
    arguments: FxHashMap<usize, Type>,
}

impl<'a> Rules<'a> {
    fn block(&mut self, block: &'a Block, mut place: DraftPosition<'a>) -> Result<(), String> {
        for stmt in &block.stmts {
            if !self.allows(stmt, place) {
                return Err(format!(
                    "{:?} at {} is not as the builder makes it",
                    stmt.op, stmt.source
                ));
            }
            let inside = match (&stmt.op, place) {
                (Op::Custom | Op::Gradient | Op::Outline, _) | (_, DraftPosition::Pure) => {
                    DraftPosition::Pure
                }
                (Op::Parallel, _) => DraftPosition::Loop(stmt),
                _ => DraftPosition::Nested,
            };
            stmt.blocks.iter().try_for_each(|nested| self.block(nested, inside))?;
            self.definitions.extend(stmt.results.iter().map(|&result| (result, &stmt.op)));
            if matches!(stmt.op, Op::Structure(_, StructureOp::Visit)) {
                place = DraftPosition::Nested;
            }
        }
        Ok(())
    }

    fn allows(&mut self, stmt: &Stmt, place: DraftPosition) -> bool {
        let types = |values: &[Value]| Vec::from_iter(values.iter().map(|&v| self.task.ty(v)));
        let are_floats = |values: &[Value]| types(values).iter().all(|ty| ty.is_float());
        let is_known = |slot: usize, index| slot < self.slots.len() && index < MAX_COMPONENTS;
        if matches!(place, DraftPosition::Pure)
            && (stmt.op.has_effect() || stmt.op.needs_workgroup())
            && !matches!(stmt.op, Op::Assert(_))
        {
            return false;
        }
        match stmt.op {
            _ if stmt.op.needs_workgroup() => {
                let is_numbered =
                    |(array, _): (Scratch, _)| (array.id as usize) < self.task.types.len();
                !matches!(place, DraftPosition::Top)
                    && stmt.op.array_access().is_none_or(is_numbered)
            }
            Op::Const(constant) => constant.is_valid(),
            Op::Argument(number) => {
                let ty = self.task.ty(stmt.result());
                *self.arguments.entry(number).or_insert(ty) == ty
            }
            Op::Load(of) | Op::Store(of) => is_known(of.slot, of.index),
            Op::Accumulate(of, _) | Op::FetchAdd(of) => {
                is_known(of.slot, of.index) && self.slots[of.slot] != Type::Bool
            }
            Op::Edge { slot, .. } => is_known(slot, 0),
            Op::Structure(of, verb) => {
                let results: &[_] = match (verb, place) {
                    (StructureOp::Visit, DraftPosition::Loop(around))
                        if self.visits(around, of.slot, stmt) =>
                    {
                        &[]
                    }
                    (StructureOp::Visit | StructureOp::Clear, _) => return false,
                    (StructureOp::Activate | StructureOp::Deactivate, _) => &[],
                    (StructureOp::IsActive, _) => &[Type::Bool],
                    (StructureOp::Length | StructureOp::Append, _) => &[Type::I32],
                };
                is_known(of.slot, of.index) && types(&stmt.results) == results
            }
            Op::Parallel => matches!(place, DraftPosition::Top) && stmt.results.is_empty(),
            Op::Custom | Op::Gradient => {
                are_floats(&stmt.operands) && are_floats(&stmt.blocks[0].yields)
            }
            _ => true,
        }
    }

    /// Whether the loop runs over all the cells of `slot`, and `visit` names that of the iteration.
    fn visits(&self, parallel: &Stmt, slot: usize, visit: &Stmt) -> bool {
        let edges = (0..MAX_RANK)
            .flat_map(|axis| [false, true].map(|upper| Op::Edge { slot, axis, upper }));
        let bounds =
            parallel.operands.iter().map(|bound| self.definitions.get(bound).copied().cloned());
        visit.operands == parallel.blocks[0].params && bounds.eq(edges.map(Some))
    }
}
