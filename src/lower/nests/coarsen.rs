//! Thread coarsening: on a GPU, one thread does several iterations of a large task that only streams through
//! memory. With one iteration each, the threads have too few loads under way to fill the memory's bandwidth.
//! Adjacent rows of a stencil also share some of their loads, and those of its adjoint some of their atomics.
//!
//! ```text
//! parallel i in 0..8, j:                   parallel h in 0..4, j:
//!   y[i, j] = x[i, j] + x[i + 1, j]   =>     a, b, c = x[2 h, j], x[2 h + 1, j], x[2 h + 2, j]
//!                                            y[2 h, j], y[2 h + 1, j] = a + b, b + c
//! ```

use rustc_hash::FxHashSet;

use super::jam::{Spacing, jam};
use crate::{
    analysis::{Offsets, ProvedIndices, Variances},
    ir::{Binary, Failure, Op, Stmt, Task, Value},
};

const COPIES: usize = 4;
/// A quarter of so many iterations still fill a large device.
const LEAST_ITERATIONS: usize = 1 << 20;
/// A task with more statements, or one that loads more components, keeps the memory busy as it is.
const MAX_STATEMENTS: usize = 200;
const MAX_STREAMS: usize = 8;
/// A field with so few cells stays in the cache, wherever it is read.
const SMALL_TABLE: usize = 1 << 10;
/// Each copy of an add to one element takes a register for the whole launch.
const MAX_SUMS: usize = 4;
/// Adjacent rows are joined if the last axis has the first number of iterations, which fill a subgroup, and the one
/// before it the second, which leave few over.
const LEAST_LENGTHS: [usize; 2] = [32, 4 * COPIES];
/// An axis along which the copies lie far apart leaves few iterations over if it has so many.
const LONG_AXIS: usize = 1 << 12;

/// Gives a task for the iterations that are left over, if any are.
pub fn coarsen_threads(task: &mut Task) -> Option<Task> {
    let lens = task.domain.iter().map(|axis| axis.known_len()).collect::<Option<Vec<_>>>()?;
    if task.known_iterations()? < LEAST_ITERATIONS || !only_streams(task) {
        return None;
    }
    match lens[..] {
        [.., rows, row] if row >= LEAST_LENGTHS[0] && rows >= LEAST_LENGTHS[1] => {
            jam(task, lens.len() - 2, COPIES, Spacing::Adjacent)
        }
        // Adjacent lanes must stay on adjacent cells, also from one short row to the next.
        _ => jam(task, lens.iter().position(|&len| len >= LONG_AXIS)?, COPIES, Spacing::Apart),
    }
}

/// Whether the task is short and has the accesses of a stencil. None of them may fail in some iterations only,
/// since the first iteration to fail is the one that is reported.
fn only_streams(task: &Task) -> bool {
    let (proved, offsets, variances) =
        (ProvedIndices::of(task), Offsets::of(task), Variances::of(task));
    let varies = |index: Value| (0..task.domain.len()).any(|k| variances.varies_along(k, index));
    let mut regular = FxHashSet::from_iter(task.body.params.iter().copied());
    let (mut streams, mut sums, mut suits) = (FxHashSet::default(), 0, true);
    task.body.walk(&mut |stmt: &Stmt| match stmt.op {
        Op::Load(component) | Op::Store(component) | Op::Accumulate(component, _) => {
            let indices = stmt.indices().iter().zip(task.layout(component.slot).axes());
            let is_table = matches!(stmt.op, Op::Load(_))
                && task.layout(component.slot).cells() <= SMALL_TABLE;
            let mut varying = indices.filter(|&(&index, _)| varies(index)).peekable();
            match (&stmt.op, varying.peek()) {
                (Op::Load(_), Some(_)) if !is_table => _ = streams.insert(component),
                (Op::Accumulate(..), None) => sums += 1,
                _ => {}
            }
            suits &= varying.all(|(&index, &extent)| {
                (is_table || regular.contains(&offsets.split(index).0))
                    && proved.is_within(index, extent)
            });
        }
        // A clamped or a periodic index is as regular as any.
        Op::Binary(op @ (Binary::Min | Binary::Max | Binary::And | Binary::Rem | Binary::Div)) => {
            let (by_constant, own) = (!varies(stmt.operands[1]), offsets.split(stmt.operands[0]).0);
            let divides = matches!(op, Binary::Div | Binary::Rem);
            suits &= by_constant || !divides || !task.ty(stmt.result()).is_integer();
            let is_regular = op != Binary::Div && by_constant && regular.contains(&own);
            regular.extend(is_regular.then(|| stmt.result()));
        }
        Op::Assert(ref failure) => {
            suits &= matches!(**failure, Failure::NotFinite(_) | Failure::Singular(_));
        }
        ref op => suits &= op.is_arithmetic() || *op == Op::If,
    });
    suits && task.body.size() <= MAX_STATEMENTS && streams.len() <= MAX_STREAMS && sums <= MAX_SUMS
}
