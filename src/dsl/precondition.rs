//! Checks of whole fields that a statement relies on, wherever in a kernel that statement is.
//!
//! Such a check is a parallel loop, which belongs at the top of the kernel. So it is recorded ahead
//! of the outermost unfinished statement. If that is serial, it may itself change the fields between
//! two of its passes, and the check is made after it too. In a parallel loop that would be a race.

use super::{
    Element, Field,
    recorder::{RegionKind, recorder},
};
use crate::ir::Stmt;

/// In a kernel: a check of whole fields that a statement relies on, such as that a search structure is up to date.
///
/// It records `check`, which may hold parallel loops, around the outermost unfinished statement, once for
/// each `subject`. It records `verdict` here, so that nothing fails unless this point is reached. `check`
/// leaves what it finds in a field for `verdict`. They may use no value from outside themselves, and draw no
/// random number.
pub fn precondition<E: Element>(subject: Field<E>, check: impl Fn(), verdict: impl Fn()) {
    let (outermost, is_new) = recorder(|recorder| {
        let slot = subject.component_in(recorder, 0).slot;
        let Some(region) = recorder.regions.get(1) else { return (None, true) };
        let checked = &mut recorder.preconditions.checked;
        let is_new = !checked.contains(&(region.id, slot));
        checked.extend(is_new.then_some((region.id, slot)));
        (Some(region.kind), is_new)
    });
    if is_new {
        let ahead = at_top(&check);
        recorder(|r| ahead.into_iter().for_each(|stmt| r.builder.push_outermost(stmt)));
    }
    if is_new && matches!(outermost, Some(RegionKind::Loop(_) | RegionKind::Branch)) {
        let after = at_top(&|| {
            check();
            verdict();
        });
        recorder(|r| r.preconditions.trailing.push((r.builder.outermost_len(), after)));
    }
    verdict();
}

/// The statements that `body` records as if no loop or branch were open.
fn at_top(body: &dyn Fn()) -> Vec<Stmt> {
    let (regions, streams, tasks) = recorder(|recorder| {
        recorder.builder.open();
        (recorder.regions.split_off(1), recorder.streams.split_off(1), recorder.tasks)
    });
    body();
    recorder(|recorder| {
        recorder.regions.extend(regions);
        recorder.streams.extend(streams);
        // Later loops keep the random numbers that they would have without the check.
        recorder.tasks = tasks;
        recorder.builder.close(Default::default(), Default::default()).stmts
    })
}
