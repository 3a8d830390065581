//! Finds the values and the components that depend differentiably on the parameters.

use rustc_hash::FxHashSet;

use super::rules::is_flat;
use crate::ir::{
    Block, Component, ComponentSet, Function, Op, Refusal, Scratch, Stmt, Task, Type, Value, Values,
};

pub struct Activity {
    values: FxHashSet<Value>,
    arrays: FxHashSet<Scratch>,
    /// By slot. A slot past the end has nothing active.
    slots: Vec<ComponentSet>,
    grew: bool,
}

/// The active components of each slot after the task, given those before it.
pub fn spread_activity(task: &Task, slots: &[ComponentSet]) -> Result<Vec<ComponentSet>, Refusal> {
    Ok(Activity::of_task(task, slots)?.slots)
}

/// Which results of a function are active, given which of its arguments are.
pub fn active_results(function: &Function, arguments: Vec<bool>) -> Result<Vec<bool>, Refusal> {
    #[derive(PartialEq, Eq, Hash)]
    struct ActiveArguments(Vec<bool>);
    function.memoised(ActiveArguments(arguments), |ActiveArguments(arguments)| {
        let inputs = picked(&function.body.params, arguments);
        let activity = Activity::of_function(&function.types, &function.body, &inputs)?;
        Ok(activity.pattern(&function.body.yields))
    })
}

/// The values at the places where `pattern` is true.
pub fn picked(values: &[Value], pattern: &[bool]) -> Values {
    values.iter().zip(pattern).filter(|(_, holds)| **holds).map(|(&value, _)| value).collect()
}

impl Activity {
    pub fn of_task(task: &Task, slots: &[ComponentSet]) -> Result<Self, Refusal> {
        let mut slots = slots.to_vec();
        slots.resize(task.slots.len(), ComponentSet::EMPTY);
        Self::solve(&task.types, &task.body, &[], slots)
    }

    /// Of a block without effects, as a function of the parameters `inputs`.
    pub fn of_function(types: &[Type], block: &Block, inputs: &[Value]) -> Result<Self, Refusal> {
        Self::solve(types, block, inputs, Vec::new())
    }

    fn solve(
        types: &[Type],
        block: &Block,
        inputs: &[Value],
        slots: Vec<ComponentSet>,
    ) -> Result<Self, Refusal> {
        let values = inputs.iter().copied().collect();
        let mut activity = Self { values, arrays: FxHashSet::default(), slots, grew: true };
        while std::mem::take(&mut activity.grew) {
            activity.block(types, block)?;
        }
        Ok(activity)
    }

    pub fn value(&self, value: Value) -> bool {
        self.values.contains(&value)
    }

    /// Whether each is active.
    pub fn pattern(&self, values: &[Value]) -> Vec<bool> {
        values.iter().map(|&value| self.value(value)).collect()
    }

    pub fn array(&self, array: Scratch) -> bool {
        self.arrays.contains(&array)
    }

    pub fn component(&self, component: Component) -> bool {
        self.slots.get(component.slot).is_some_and(|set| set.contains(component.index))
    }

    /// Whether the statement, or one within it, changes an active component or shared array, or orders such changes.
    pub fn is_written_by(&self, stmt: &Stmt) -> bool {
        stmt.any(|inner| {
            inner.op.written().is_some_and(|c| self.component(c))
                || inner
                    .op
                    .written_array()
                    .is_some_and(|array| array.is_shared && self.array(array))
                || inner.op == Op::Barrier
        })
    }

    fn block(&mut self, types: &[Type], block: &Block) -> Result<(), Refusal> {
        block.stmts.iter().try_for_each(|stmt| self.stmt(types, stmt))
    }

    fn stmt(&mut self, types: &[Type], stmt: &Stmt) -> Result<(), Refusal> {
        if let Some(component) = stmt.op.written()
            && self.value(stmt.value())
            && !self.component(component)
        {
            self.slots[component.slot].insert(component.index);
            self.grew = true;
        }
        let active = match &stmt.op {
            &(Op::Load(component) | Op::Logged(component) | Op::FetchAdd(component)) => {
                self.component(component)
            }
            &Op::Recall(array) => self.array(array),
            &(Op::Stash(array) | Op::Combine(array, _)) => {
                self.grew |= self.value(stmt.value()) && self.arrays.insert(array);
                false
            }
            Op::If => {
                for arm in &stmt.blocks {
                    self.block(types, arm)?;
                    self.flow(&arm.yields, &stmt.results);
                }
                false
            }
            Op::Loop => {
                let body = &stmt.blocks[0];
                self.flow(&stmt.operands, &body.params);
                self.block(types, body)?;
                self.flow(&body.yields, &body.params);
                self.flow(&body.params[1..], &stmt.results);
                false
            }
            Op::Call(callee) => {
                let active = active_results(callee, self.pattern(&stmt.operands))?;
                for (&result, _) in
                    stmt.results.iter().zip(active).filter(|(_, is_active)| *is_active)
                {
                    self.grew |= self.values.insert(result);
                }
                false
            }
            Op::Custom => {
                let (values, inputs) = stmt.operands.split_at(stmt.results.len());
                if self.any(values) {
                    let reason = "the value of a custom rule depends on the parameters through \
                                  something that it captures; pass that as an input";
                    return Err(Refusal::not_differentiable(stmt.source, reason));
                }
                self.any(inputs)
            }
            op => !is_flat(op) && self.any(&stmt.operands),
        };
        for &result in
            stmt.results.iter().filter(|result| active && types[result.index()].is_float())
        {
            self.grew |= self.values.insert(result);
        }
        Ok(())
    }

    fn any(&self, values: &[Value]) -> bool {
        values.iter().any(|&value| self.value(value))
    }

    fn flow(&mut self, from: &[Value], to: &[Value]) {
        for (&from, &to) in from.iter().zip(to) {
            self.grew |= self.value(from) && self.values.insert(to);
        }
    }
}
