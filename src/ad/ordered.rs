//! Gives a fixed order to the updates whose derivative depends on which iteration came first.

use crate::{
    ir::{Binary, ComponentSet, Op, Reduction, Stmt, Task, Values, rewrite},
    opt::{optimise, serialise},
};

/// If the task has an atomic minimum, maximum or fetching add on an `active` component, makes it
/// serial and those plain loads and stores. At a tie, the earliest value then has the derivative.
pub fn fix_order(task: &mut Task, active: &[ComponentSet]) {
    let update = |stmt: &Stmt| {
        let (component, op) = match stmt.op {
            Op::Accumulate(component, how) if how != Reduction::Add => (component, how.operation()),
            Op::FetchAdd(component) => (component, Binary::Add),
            _ => return None,
        };
        active[component.slot].contains(component.index).then_some((component, op))
    };
    if !task.body.any(|stmt| update(stmt).is_some()) {
        return;
    }
    rewrite(task, |builder, stmt| {
        let Some((component, op)) = update(&stmt) else { return builder.push(stmt) };
        let old = builder.load(component, stmt.indices(), builder.ty(stmt.value()));
        let new = builder.binary(op, old, stmt.value());
        builder.write(Op::Store(component), stmt.indices(), new);
        stmt.results.iter().map(|_| old).collect::<Values>()
    });
    serialise(task);
    optimise(task);
}
