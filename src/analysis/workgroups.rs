//! Checks that a task uses its workgroups in a way that every device can run.

use rustc_hash::FxHashMap;

use super::Variances;
use crate::ir::{
    Block, Bound, MAX_SHARED_BYTES, MAX_THREADS, Op, Refusal, SUBGROUP_SIZE, Source, Stmt,
    StructureOp, Task, Threads,
};

pub fn check_workgroups(task: &Task) -> Result<(), Refusal> {
    let Some(at) = first(task, |stmt| stmt.op.needs_workgroup()) else { return Ok(()) };
    let fits = |threads: Threads| {
        threads.count.is_multiple_of(SUBGROUP_SIZE) && threads.count <= MAX_THREADS
    };
    if !Threads::of(task).is_some_and(fits)
        || task.domain[task.domain.len() - 1].start != Bound::Const(0)
    {
        return Err(Refusal::invalid(at, "this belongs in a loop of `workgroups`"));
    }
    if let Some(at) = first(task, |stmt| {
        matches!(stmt.op, Op::FetchAdd(_) | Op::Structure(_, StructureOp::Append))
    }) {
        let reason = "threads that work together cannot take turns at a counter; count with a scan, or use \
                      `fetch_add` and `append` in a `parallel` loop";
        return Err(Refusal::invalid(at, reason));
    }
    check_arrays(task, at)?;
    check_convergence(&task.body, &Variances::of(task), task.domain.len() - 1)
}

/// Refuses a task with workgroups that an earlier pass has made serial.
pub fn check_still_parallel(task: &Task) -> Result<(), Refusal> {
    match first(task, |stmt| stmt.op.needs_workgroup()).and(task.serial_cause) {
        Some(cause) => {
            let reason =
                format!("workgroups cannot run on one thread, as this loop must: {}", cause.reason);
            Err(Refusal::invalid(cause.at, reason))
        }
        None => Ok(()),
    }
}

fn first(task: &Task, test: impl Fn(&Stmt) -> bool) -> Option<Source> {
    let mut first = None;
    task.body.walk(&mut |stmt| first = first.or(test(stmt).then_some(stmt.source)));
    first
}

fn check_arrays(task: &Task, at: Source) -> Result<(), Refusal> {
    let (mut types, mut is_consistent) = (FxHashMap::default(), true);
    task.body.walk(&mut |stmt| {
        if let Some((array, _)) = stmt.op.array_access().filter(|(array, _)| array.is_shared) {
            let ty = task.accessed_type(stmt);
            is_consistent &= array.len > 0
                && *types.entry(array.id).or_insert((array.len, ty)) == (array.len, ty);
        }
    });
    let bytes: usize = types.values().map(|&(len, ty)| len as usize * ty.size()).sum();
    match bytes {
        _ if !is_consistent => {
            Err(Refusal::invalid(at, "a shared array has no one length and type"))
        }
        ..=MAX_SHARED_BYTES => Ok(()),
        _ => Err(Refusal::invalid(
            at,
            format!("its shared arrays take {bytes} bytes, and the limit is {MAX_SHARED_BYTES}"),
        )),
    }
}

fn check_convergence(block: &Block, variances: &Variances, axis: usize) -> Result<(), Refusal> {
    for stmt in block.stmts.iter().filter(|stmt| !stmt.blocks.is_empty()) {
        let mut collective = None;
        stmt.walk(&mut |inner| {
            collective = collective.or(inner.op.is_collective().then_some(inner.source))
        });
        let Some(at) = collective else { continue };
        if variances.diverges_along(axis, stmt) {
            let reason = "all threads of a workgroup must come here, but a branch, a jump or the length of a \
                          loop around this depends on the thread";
            return Err(Refusal::invalid(at, reason));
        }
        stmt.blocks.iter().try_for_each(|nested| check_convergence(nested, variances, axis))?;
    }
    Ok(())
}
