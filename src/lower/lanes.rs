//! Chooses how many iterations a CPU runs at once, along the last axis of the domain. If that axis would
//! leave most lanes idle, it is folded into the one before. A task that lanes would slow down gets a last axis
//! of one iteration.
//!
//! ```text
//! parallel i in 0..100, j in 0..2:   =>   parallel n in 0..200:
//!   body(i, j)                              body(n / 2, n % 2)
//! ```

use rustc_hash::FxHashSet;

use crate::{
    analysis::{Nests, Offsets, Variances},
    ir::{Axis, Binary, Bound, Op, Task, Type, Value, Values, prepend},
};

/// A longer body has independent work enough, and no registers to spare.
const MAX_DOUBLED_STATEMENTS: usize = 120;
/// With more arithmetic than this for each scattered access, bounds checks included, lanes pay.
const MAX_STATEMENTS_PER_MOVE: usize = 8;

#[derive(Clone, Copy, Default)]
pub struct Lanes {
    /// One in a serial task.
    pub count: usize,
    /// The iterations in a row of the first axis, if all other axes have been folded into that.
    pub folded_row: Option<usize>,
}

pub fn fill_lanes(task: &mut Task, vector_bits: usize) -> Lanes {
    if only_moves_integers(task) {
        // All values are then the same along the last axis, and so are scalars.
        task.domain.push(Axis { start: Bound::Const(0), end: Bound::Const(1) });
        task.body.params.push(Value(task.types.len() as u32));
        task.types.push(Type::I32);
        return Lanes { count: choose_lanes(task, vector_bits), folded_row: None };
    }
    let mut lanes = Lanes { count: choose_lanes(task, vector_bits), folded_row: None };
    while let Some(len) = fold_last_axis(task, lanes.count) {
        let folded_row = (task.domain.len() == 1).then_some(len);
        lanes = Lanes { count: choose_lanes(task, vector_bits), folded_row };
    }
    lanes
}

/// Whether each iteration goes through elements of its own in a loop, and does little with them, as in a
/// prefix sum or a radix sort. Lanes would gather and scatter those, which is slower than scalar code.
fn only_moves_integers(task: &Task) -> bool {
    let ([index], variances) = (&task.body.params[..], Variances::of(task)) else { return false };
    let (offsets, mut accesses, mut statements, mut suits) = (Offsets::of(task), 0, 0, true);
    for body in task.body.stmts.iter().filter(|stmt| stmt.op == Op::Loop).flat_map(|s| &s.blocks) {
        body.walk(&mut |stmt| {
            statements += 1;
            let computes = stmt.op.is_arithmetic() && stmt.op != Op::Bitcast;
            suits &= !(computes && task.ty(stmt.result()).is_float());
            if stmt.op.access().is_some() {
                let is_scattered = stmt.indices().iter().any(|&i| variances.varies_along(0, i))
                    && stmt.indices().last().is_some_and(|&last| offsets.split(last).0 != *index);
                accesses += usize::from(is_scattered);
            }
        });
    }
    suits && accesses > 0 && statements <= MAX_STATEMENTS_PER_MOVE * accesses
}

/// In a short inner loop each pass waits for the last. Such a task takes two vectors at a time,
/// which fill each other's gaps.
fn choose_lanes(task: &Task, vector_bits: usize) -> usize {
    let Some(axis) = task.domain.last() else { return 1 };
    let (mut is_wide, mut waits, mut statements) = (false, false, 0);
    let mut casts = FxHashSet::default();
    task.body.walk(&mut |stmt| {
        casts.extend((stmt.op == Op::Cast).then(|| stmt.result()));
        statements += usize::from(!matches!(stmt.op, Op::Const(_)));
        waits |= stmt.op == Op::Loop;
        if let Some((component, _)) = stmt.op.access() {
            // A task in `f32` that only keeps a long sum in `f64` still fills its vectors.
            let only_sums = matches!(stmt.op, Op::Accumulate(..)) && casts.contains(&stmt.value());
            is_wide |= task.component_type(component) == Type::F64 && !only_sums;
        }
    });
    // Beside a long nest, the rest of the body takes no time.
    if let Some(nests) = Nests::of(task)
        && let Some(nest) = nests.longest_nest()
    {
        statements = nest.innermost.blocks[0].size();
    }
    let lanes = (vector_bits / if is_wide { 64 } else { 32 }).max(4);
    let vectors = axis.known_len().map_or(usize::MAX, |len| len.div_ceil(lanes));
    let wastes_little = vectors.is_multiple_of(2) || vectors > 8;
    if waits && wastes_little && statements <= MAX_DOUBLED_STATEMENTS { 2 * lanes } else { lanes }
}

/// Folds a last axis that would leave most lanes idle into the one before, and gives its length.
fn fold_last_axis(task: &mut Task, lanes: usize) -> Option<usize> {
    let [.., outer, inner] = task.domain[..] else { return None };
    let len = inner.known_len().filter(|len| (1..=lanes / 4).contains(len))?;
    let end = i32::try_from(outer.known_len()? * len).ok()?;
    let rank = task.domain.len() - 1;
    task.domain.truncate(rank);
    task.domain[rank - 1] = Axis { start: Bound::Const(0), end: Bound::Const(end) };
    let indices: Values = task.body.params.drain(rank - 1..).collect();
    let mut folded = None;
    prepend(task, |b| {
        let index = *folded.insert(b.fresh(Type::I32));
        for ((op, axis), &result) in
            [(Binary::Div, outer), (Binary::Rem, inner)].into_iter().zip(&indices)
        {
            let operands = [b.binary_with(op, index, len as f64), b.bound(axis.start)];
            b.nest(Op::Binary(Binary::Add), &operands, Vec::new(), Values::from_slice(&[result]));
        }
    });
    task.body.params.extend(folded);
    Some(len)
}
