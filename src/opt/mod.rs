//! The passes that keep a task's meaning.
//!
//! The three in this file combine constant folding, value numbering and the removal of dead code. Other passes
//! leave trivial statements behind, and count on these to remove them.
//!
//! ```text
//! a = x[2 * i + 0]   =>   k = 2 * i
//! x[2 * i] = f(a)         x[k] = f(x[k])
//! ```

mod callee;
mod conditions;
mod counters;
mod dead_code;
mod divisions;
mod domain;
mod fold;
mod functions;
mod fuse;
mod outputs;
mod promote;
mod quantise;
mod race_check;
mod races;
mod rule_loads;
mod serialise;
mod simplify;
mod slice;
mod split;
mod suspects;
mod triangles;
mod unroll;
mod variables;

pub use callee::Callee;
pub use conditions::fold_conditions;
pub use counters::{expand_private_counters, has_fetches, note_distinct_tickets};
pub use dead_code::{remove_dead_code, remove_dead_statements};
pub use domain::{collapse_loops, delinearise, interchange_axes};
pub use functions::{extract_functions, inline_calls};
pub use fuse::{FusionSummary, count_checks, fuse_tasks, remove_stores};
pub use outputs::separate_outputs;
pub use quantise::quantise_writes;
pub use race_check::take_race_checks;
pub use races::guard_races;
pub use rule_loads::hoist_rule_loads;
pub use serialise::{loop_over_axes, serialise, serialise_if_ordered, start_and_len};
pub use slice::slice;
pub use split::split_into_tasks;
pub use triangles::pad_triangular_loops;
pub use unroll::{unroll_stencils, unroll_where};
pub use variables::remove_variables;

use self::simplify::{Folding, simplify};
use crate::ir::{Task, verify};

/// Folds, numbers and prunes until nothing changes.
///
/// Reaching the fixed point matters: an adjoint recomputes the forward values, and would round
/// them differently if a later run found another product to fuse.
pub fn clean_up(task: &mut Task) {
    let size = |task: &Task| {
        let mut size = 0;
        task.body.walk(&mut |stmt| size += 1 + stmt.operands.len());
        size
    };
    let mut before = usize::MAX;
    loop {
        debug_assert_eq!(verify(task), Ok(()), "in\n{task}");
        simplify(task, Folding::All);
        remove_dead_code(&mut task.body);
        let after = size(task);
        if std::mem::replace(&mut before, after) == after {
            break;
        }
    }
}

/// Folds, numbers and prunes once, and leaves every operation on floats as it is. It suits a task whose
/// rounding is settled.
pub fn simplify_integers(task: &mut Task) {
    simplify(task, Folding::Integers);
    remove_dead_code(&mut task.body);
}

/// Cleans up, and keeps in registers the elements that one iteration has to itself.
pub fn optimise(task: &mut Task) {
    clean_up(task);
    // An element that was promoted can be the index of another.
    while promote::promote_elements(task) {
        remove_variables(task);
        clean_up(task);
    }
}
