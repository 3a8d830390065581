//! Removes what only differentiation cares about, which leaves fewer operations for a back end.
//!
//! ```text
//! y = custom f(x) with tangent { .. }   =>   y = f(x)
//! z = stop_gradient(at_most(y, 1))           z = min(y, 1)
//! ```

use crate::{
    ir::{Op, Stmt, Task, Unary, rewrite},
    opt::remove_dead_code,
};

pub fn strip_derivative_rules(task: &mut Task) {
    rewrite(task, |builder, stmt| match stmt.op {
        Op::Custom | Op::Unary(Unary::StopGradient | Unary::Opaque) => {
            stmt.operands[..stmt.results.len()].into()
        }
        Op::Binary(op) => builder.push(Stmt { op: Op::Binary(op.plain()), ..stmt }),
        _ => builder.push(stmt),
    });
    remove_dead_code(&mut task.body);
}
