//! Unrolls the short inner loops of a CPU whose passes would wait for each other.
//!
//! A sum becomes four, which take the terms in turn. Where all lanes add to one element, the emitter sums the
//! lanes of four passes at once.
//!
//! ```text
//! s = loop k in 0..80 from b:   =>   s0, s1, s2, s3 = loop p in 0..20 from b, 0, 0, 0:
//!   + a[k]                             + a[4 p], + a[4 p + 1], + a[4 p + 2], + a[4 p + 3]
//!                                    s = (s0 + s1) + (s2 + s3)
//! ```

use std::{array, ptr};

use crate::{
    analysis::{Nests, Offsets, Placed},
    ir::{Binary, Copier, Op, Reduction, Stmt, Task, Value, Values, edited},
    opt::simplify_integers,
};

const PASSES: usize = 4;
/// In a longer body, the sum over the lanes takes little of the time.
const MAX_STATEMENTS: usize = 24;

/// Whether the parts of a task may reorder their sums. It is asked before the task is restructured, which can take
/// away the loop around a sum that is not logged.
pub fn may_unroll_sums(task: &Task) -> bool {
    let Some(nests) = Nests::of(task) else { return false };
    let logged = nests.logged_nests().fold(0, |loops, nest| loops | nest.loops);
    let is_unlogged = |placed: &Placed| {
        placed.stmt.op == Op::Loop
            && placed.stmt.results.iter().any(|&result| task.ty(result).is_float())
            && !nests.is_loop_of(placed.stmt, logged)
    };
    nests.is_adjoint() || !nests.placed.iter().any(is_unlogged)
}

pub fn unroll_short_loops(task: &mut Task, may_unroll_sums: bool) {
    let Some(nests) = Nests::of(task) else { return };
    let sums = nests.latency_bound_sums().filter(|nest| may_unroll_sums && nests.may_reorder(nest));
    let offsets = Offsets::of(task);
    let chosen = sums
        .map(|nest| nest.innermost)
        .chain(nests.placed.iter().filter_map(|add| loop_of_lane_sums(&nests, &offsets, add)));
    let chosen = Vec::from_iter(chosen);
    if chosen.is_empty() {
        return;
    }
    let edit = |c: &mut Copier, stmt: &Stmt| match nests.axis_of_loop(stmt) {
        Some(axis) if chosen.iter().any(|&own| ptr::eq(own, stmt)) => {
            unroll(c, stmt, nests.size(1 << axis))
        }
        _ => c.copy(stmt),
    };
    *task = edited(task, &edit);
    simplify_integers(task);
}

/// The short loop, without results, in whose passes all lanes make this add to one element after another.
fn loop_of_lane_sums<'a>(
    nests: &Nests<'a>,
    offsets: &Offsets,
    add: &Placed<'a>,
) -> Option<&'a Stmt> {
    let (lanes, axis) =
        (nests.members(nests.domain()).next_back()?, nests.members(add.loops).next_back()?);
    let around =
        nests.placed.iter().find(|placed| nests.axis_of_loop(placed.stmt) == Some(axis))?.stmt;
    let body = &around.blocks[0];
    let suits = matches!(add.stmt.op, Op::Accumulate(_, Reduction::Add))
        && nests.dependence(add.stmt.indices()) >> lanes & 1 == 0
        && offsets.split(*add.stmt.indices().last()?).0 == body.params[0]
        && nests.size(1 << axis) >= 2 * PASSES
        && around.results.is_empty()
        && body.stmts.len() <= MAX_STATEMENTS
        // The indices of all four passes are checked at once, which would be ahead of an assert that guards them.
        && body.stmts.iter().all(|stmt| stmt.blocks.is_empty() && !matches!(stmt.op, Op::Assert(_)));
    suits.then_some(around)
}

/// For a loop of `len` passes that carries nothing but sums.
fn unroll(c: &mut Copier, stmt: &Stmt, len: usize) {
    let (body, given) = (&stmt.blocks[0], c.map.all(&stmt.operands[1..]));
    let pass = |c: &mut Copier, counter: Value, sums: &[Value]| {
        c.map.bind(&body.params, &[&[counter], sums].concat());
        Values::from_slice(&c.statements(body)[1..])
    };
    // Adding a negative zero changes nothing, not even the sign of a zero.
    let zeros = Values::from_iter(given.iter().map(|&sum| c.b.number(-0.0, sum)));
    let initial = [given.to_vec(), zeros.repeat(PASSES - 1)].concat();
    let part = |all: &[Value], k: usize| Values::from_slice(&all[k * given.len()..][..given.len()]);

    let params = c.b.open_loop(&initial);
    let (first, mut next) = (c.b.binary_with(Binary::Mul, params[0], PASSES as f64), Vec::new());
    for k in 0..PASSES {
        let counter = c.b.binary_with(Binary::Add, first, k as f64);
        next.extend(pass(c, counter, &part(&params[1..], k)));
    }
    let results = c.b.close_counted_loop(len / PASSES, &initial, params, &next);
    let mut parts: [Values; PASSES] = array::from_fn(|k| part(&results, k));
    for (sums, number) in parts.iter_mut().zip(len / PASSES * PASSES..len) {
        let counter = c.b.int(number as i32);
        *sums = pass(c, counter, sums);
    }
    for (k, &result) in stmt.results.iter().enumerate() {
        let [low, high] = [0, 2].map(|j| c.b.binary(Binary::Add, parts[j][k], parts[j + 1][k]));
        let total = c.b.binary(Binary::Add, low, high);
        c.map.bind(&[result], &[total]);
    }
}
