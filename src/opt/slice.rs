//! Cuts a task down to what a helper needs of it, which is to run ahead of the task and change no field.
//!
//! ```text
//! a = x[i]; y[i] = sin(a)   =>   a = x[i]
//! if a < 0 { ACCESS }            if a < 0 { REPLACEMENT }
//! ```

use super::{remove_variables, simplify_integers};
use crate::{
    analysis::{Accesses, WriteIndependence},
    ir::{Builder, Failure, Op, Stmt, Task, Values, rewrite},
};

/// The task without its effects. `insert` sees each statement, and may append others ahead of it, which
/// must depend on none of the task's writes. Last, `complete` may add to the result.
pub fn slice(
    task: &Task,
    mut insert: impl FnMut(&mut Builder, &Stmt),
    complete: impl FnOnce(&mut Task),
) -> Task {
    let lost_asserts = WriteIndependence::of(task, &Accesses::of(task)).lost_asserts;
    let mut slice = task.clone();
    rewrite(&mut slice, |b, stmt| {
        insert(b, &stmt);
        match &stmt.op {
            Op::Assert(failure) => {
                // The checks of races and of derivatives shield no load and no loop; any other may.
                let shields = !matches!(
                    **failure,
                    Failure::Race { .. } | Failure::Singular(_) | Failure::NotFinite(_)
                );
                let is_kept = shields && !lost_asserts.contains(&stmt.operands[0]);
                if is_kept { b.push(stmt) } else { Values::new() }
            }
            op if op.has_effect() => stmt.results.iter().map(|_| stmt.value()).collect(),
            _ => b.push(stmt),
        }
    });
    complete(&mut slice);
    remove_variables(&mut slice);
    // Its floats must be rounded as the task's are.
    simplify_integers(&mut slice);
    slice
}
