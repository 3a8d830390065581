//! Maps the workgroups of a task onto those of the device: its shared arrays to workgroup memory, and its
//! shuffles and ballots to those of the hardware.
//!
//! ```text
//! a[k] = v               write w0 + 4 min(k, len - 1): v
//! barrier           =>   workgroup barrier
//! u = shuffle(v, j)      u = shuffle(all lanes, v, j)
//! ```
//!
//! If all lanes add to one element, as in the adjoint of a read that they share, they first sum their terms.
//!
//! ```text
//! loop k: a[k] += v   =>   loop k: s = sum v; if lane == 0 { a[k] += s }
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use super::{capabilities::Capabilities, geometry::SPARE_BYTES, subgroup::Subgroup};
use crate::{
    analysis::{Ranges, Variances},
    ir::{
        Binary, Block, Exchange, Extent, GpuOp, Op, Reduction, SUBGROUP_SIZE, Space, Stmt, Task,
        Threads, Type, Values, WorkgroupArray, append, rewrite,
    },
    lower::formula::Formulas,
};

const LANES: i64 = SUBGROUP_SIZE as i64;

/// Whether each subgroup of the task can lie within one of the device.
pub fn has_own_shuffles(threads: Threads, device: &Capabilities) -> bool {
    device.lanes.is_some_and(|lanes| {
        lanes as usize >= SUBGROUP_SIZE && threads.count.is_multiple_of(lanes as usize)
    })
}

/// Whether the device has the threads, the memory and the atomics for the task's workgroups.
pub fn can_run_workgroups(task: &Task, threads: Threads, device: &Capabilities) -> bool {
    let (mut arrays, mut has_atomics) = (FxHashMap::default(), true);
    task.body.walk(&mut |stmt| {
        let Some((array, _)) = stmt.op.array_access().filter(|(array, _)| array.is_shared) else {
            return;
        };
        let ty = task.accessed_type(stmt);
        arrays.insert(array, (array.len as usize * ty.size()).next_multiple_of(16));
        has_atomics &= !matches!(stmt.op, Op::Combine(..)) || device.adds_in_workgroup(ty);
    });
    has_atomics
        && arrays.values().sum::<usize>() + SPARE_BYTES <= device.workgroup_bytes
        && threads.count <= device.max_group_size as usize
        && threads.count.is_multiple_of(device.lanes.unwrap_or(1) as usize)
}

pub fn sum_uniform_adds(task: &mut Task, threads: Threads) {
    fn collect(
        block: &Block,
        variances: &Variances,
        axis: usize,
        found: &mut FxHashSet<*const Stmt>,
    ) {
        for stmt in &block.stmts {
            match stmt.op {
                Op::Combine(_, Reduction::Add)
                    if !variances.varies_along(axis, stmt.operands[0]) =>
                {
                    found.insert(stmt);
                }
                Op::If | Op::Loop if !variances.diverges_along(axis, stmt) => {
                    stmt.blocks.iter().for_each(|nested| collect(nested, variances, axis, found));
                }
                _ => {}
            }
        }
    }
    let (mut found, mut is_uniform) = (FxHashSet::default(), Vec::new());
    collect(&task.body, &Variances::of(task), task.domain.len() - 1, &mut found);
    let is_combine = |stmt: &Stmt| matches!(stmt.op, Op::Combine(..));
    task.body.walk(&mut |stmt| {
        is_uniform.extend(is_combine(stmt).then(|| found.contains(&std::ptr::from_ref(stmt))))
    });
    let mut is_uniform = is_uniform.into_iter();
    rewrite(task, |b, stmt| {
        if !is_combine(&stmt) || is_uniform.next() != Some(true) {
            return b.push(stmt);
        }
        let sum = b.emit(Op::Exchange(Exchange::Sum), &[stmt.value()], b.ty(stmt.value()));
        let lane = b.binary_with(Binary::And, threads.index, LANES as i32 - 1);
        let is_first = b.binary_with(Binary::Eq, lane, 0);
        b.when(is_first, |b| b.effect(stmt.op, &[stmt.operands[0], sum]));
        Values::new()
    });
}

/// The exchanges have been expanded.
pub fn lower_workgroups(task: &mut Task, threads: Threads, device: &Capabilities) {
    let (ranges, mut arrays) = (Ranges::of(task), FxHashMap::default());
    let mut needs_clamp = Vec::new();
    task.body.walk(&mut |stmt| {
        if let Some((array, _)) = stmt.op.array_access().filter(|(array, _)| array.is_shared) {
            let new = WorkgroupArray {
                id: arrays.len() as u32,
                len: array.len,
                ty: task.accessed_type(stmt),
            };
            arrays.entry(array).or_insert(new);
            needs_clamp.push(
                !ranges.is_within(stmt.operands[0], Extent { start: 0, len: array.len as usize }),
            );
        }
    });
    let mut needs_clamp = needs_clamp.into_iter();
    rewrite(task, |b, stmt| {
        if !stmt.op.needs_workgroup() {
            return b.push(stmt);
        }
        let f = &Formulas::of_integers(b);
        let operands = Vec::from_iter(stmt.operands.iter().map(|&operand| f.num(operand)));
        // The first lane of this subgroup, within one of the device's.
        let first_lane = |lanes: Subgroup| {
            (f.num(threads.index) & (i64::from(lanes.size) - LANES)).cast(Type::U32)
        };
        let result = match (&stmt.op, stmt.op.array_access()) {
            (Op::Exchange(Exchange::Ballot), _) => {
                let lanes = Subgroup::whole(f, device);
                Some(
                    (lanes.ballot(operands[0]) >> first_lane(lanes).cast(device.mask))
                        .cast(Type::U32),
                )
            }
            (Op::Exchange(_), _) => {
                let lanes = Subgroup::whole(f, device);
                Some(lanes.shuffle(
                    operands[0],
                    first_lane(lanes) | operands[1].cast(Type::U32) & (LANES - 1),
                ))
            }
            (op, Some((array, _))) => {
                let (array, mut position) = (arrays[&array], operands[0].cast(Type::U32));
                // A thread runs on after its index has failed the check.
                if needs_clamp.next() == Some(true) {
                    position = position.binary(Binary::Min, i64::from(array.len) - 1);
                }
                let (at, offset) = (
                    Space::Workgroup(array).at(0),
                    (position * array.ty.size() as i64).cast(Type::I64),
                );
                match *op {
                    Op::Recall(_) => Some(f.emit(GpuOp::Read(at), &[offset], array.ty)),
                    Op::Combine(_, how) => {
                        f.effect(GpuOp::Atomic(at, how), &[offset, operands[1]]);
                        None
                    }
                    _ => {
                        f.effect(GpuOp::Write(at), &[offset, operands[1]]);
                        None
                    }
                }
            }
            _ => {
                f.effect(GpuOp::WorkgroupBarrier, &[]);
                None
            }
        };
        result.into_iter().map(|result| result.value).collect()
    });
    // The threads may go on to another workgroup of the task. This also marks a task that only shuffles.
    append(task, |b| b.effect(GpuOp::WorkgroupBarrier.into(), &[]));
}
