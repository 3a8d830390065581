//! Fuses two tasks over the same domain into one, which saves a launch and a pass over memory. That is
//! sound if each iteration of the second needs nothing of the first but its own iteration.
//!
//! ```text
//! parallel i: y[i] = x[i - 1] + x[i]   =>   parallel i:
//! parallel i: sum += x[i] * y[i]              y[i] = x[i - 1] + x[i]
//!                                             sum += x[i] * y[i]
//! ```

use crate::{
    analysis::{Access, Accesses},
    ir::{Block, Op, Stmt, Task, ValueMap, append},
};

/// A longer task gains little, and would take long to compile once more.
const MOST_STATEMENTS: usize = 2000;

/// Appends `next`, which has the same slots, to `task`. Says whether it could.
pub fn fuse_tasks(task: &mut Task, next: &Task) -> bool {
    let can_fuse = task.domain == next.domain
        && task.known_iterations().is_some()
        && task.body.size() + next.body.size() <= MOST_STATEMENTS
        && [&*task, next].iter().all(|task| !task.body.any(|stmt| !is_ordinary(stmt)))
        && meet_in_own_cells([task, next]);
    if can_fuse {
        // The values of `next` are numbered after those of `task`, and then copied.
        let (offset, mut map) = (task.types.len() as u32, ValueMap::default());
        let mut body = next.body.clone();
        renumber(&mut body, offset);
        task.types.extend(&next.types);
        map.bind(&body.params, &task.body.params);
        append(task, |builder| drop(builder.inline(&body, &mut map, |_| true)));
    }
    can_fuse
}

fn renumber(block: &mut Block, offset: u32) {
    block.params.iter_mut().chain(&mut block.yields).for_each(|value| value.0 += offset);
    for stmt in &mut block.stmts {
        stmt.operands.iter_mut().chain(&mut stmt.results).for_each(|value| value.0 += offset);
        stmt.blocks.iter_mut().for_each(|nested| renumber(nested, offset));
    }
}

/// Whether the statement means the same in any task, whatever the order of the iterations.
fn is_ordinary(stmt: &Stmt) -> bool {
    let is_access = matches!(stmt.op, Op::Load(_) | Op::Store(_) | Op::Accumulate(..));
    let is_control = matches!(stmt.op, Op::If | Op::Loop | Op::Custom | Op::Assert(_));
    is_access || is_control || stmt.op.is_arithmetic()
}

/// Whether both tasks keep to the cell of their iteration, in each component that one writes and the
/// other uses.
fn meet_in_own_cells(tasks: [&Task; 2]) -> bool {
    let [these, those] = tasks.map(Accesses::of);
    let is_own = |task: &Task, group: &[Access]| {
        group.iter().all(|access| access.indices == task.body.params)
    };
    these.groups().all(|first| {
        those.groups().filter(|second| second[0].component == first[0].component).all(|second| {
            !first.iter().chain(second).any(Access::writes)
                || is_own(tasks[0], first) && is_own(tasks[1], second)
        })
    })
}
