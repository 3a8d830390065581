//! Writes the exchanges of a subgroup as shuffles, so that every device adds their terms in the same order.
//!
//! ```text
//! s = sum v   =>   v1 = v + shuffle(v, lane ^ 1); v2 = v1 + shuffle(v1, lane ^ 2); and so on
//! ```
//!
//! A device whose own subgroups do not suit shuffles through a shared array.
//!
//! ```text
//! w = shuffle(v, k)   =>   barrier; a[thread] = v; barrier; w = a[thread - lane + k]
//! ```

use rustc_hash::FxHashMap;

use super::new_arrays;
use crate::ir::{
    Binary, Builder, Exchange, Op, SUBGROUP_SIZE, Task, Threads, Type, Value, Values, rewrite,
};

const LANES: i32 = SUBGROUP_SIZE as i32;

/// Leaves only shuffles and ballots.
pub fn expand_exchanges(task: &mut Task, threads: Threads) {
    rewrite(task, |b, stmt| {
        let (Op::Exchange(how), value) = (&stmt.op, stmt.operands.first()) else {
            return b.push(stmt);
        };
        let (value, lane) = (*value.expect("it has a value"), lane_of(b, threads));
        let result = match how {
            Exchange::Shuffle | Exchange::Ballot => return b.push(stmt),
            Exchange::Sum => butterfly(b, Binary::Add, value, lane, &mut shuffle),
            Exchange::Greatest => butterfly(b, Binary::Max, value, lane, &mut shuffle),
            Exchange::Prefix => scan(b, value, lane, -1),
            Exchange::Suffix => scan(b, value, lane, 1),
            Exchange::Scatter => scatter(b, value, stmt.operands[1], lane),
        };
        Values::from_slice(&[result])
    });
}

/// The exchanges have been expanded. It leaves none.
pub fn shuffle_through_arrays(task: &mut Task, threads: Threads) {
    let (mut new_array, mut arrays) = (new_arrays(task), FxHashMap::default());
    let mut shuffle = |b: &mut Builder, value: Value, source: Value| {
        let array = *arrays.entry(b.ty(value)).or_insert_with(|| new_array(threads.count as u32));
        b.effect(Op::Barrier, &[]);
        b.effect(Op::Stash(array), &[threads.index, value]);
        b.effect(Op::Barrier, &[]);
        let first = b.binary_with(Binary::And, threads.index, -LANES);
        let source = b.binary_with(Binary::And, source, LANES - 1);
        let position = b.binary(Binary::Add, first, source);
        b.emit(Op::Recall(array), &[position], b.ty(value))
    };
    rewrite(task, |b, stmt| match stmt.op {
        Op::Exchange(Exchange::Ballot) => {
            let lane = lane_of(b, threads);
            let [bit, place] = [stmt.operands[0], lane].map(|value| b.cast(value, Type::U32));
            let own = b.binary(Binary::Shl, bit, place);
            Values::from_slice(&[butterfly(b, Binary::Or, own, lane, &mut shuffle)])
        }
        Op::Exchange(_) => Values::from_slice(&[shuffle(b, stmt.operands[0], stmt.operands[1])]),
        _ => b.push(stmt),
    });
}

fn lane_of(b: &mut Builder, threads: Threads) -> Value {
    b.binary_with(Binary::And, threads.index, LANES - 1)
}

fn shuffle(b: &mut Builder, value: Value, source: Value) -> Value {
    b.emit(Op::Exchange(Exchange::Shuffle), &[value, source], b.ty(value))
}

fn butterfly(
    b: &mut Builder,
    combine: Binary,
    value: Value,
    lane: Value,
    shuffle: &mut dyn FnMut(&mut Builder, Value, Value) -> Value,
) -> Value {
    (0..LANES.ilog2()).fold(value, |own, bit| {
        let partner = b.binary_with(Binary::Xor, lane, 1 << bit);
        let other = shuffle(b, own, partner);
        b.binary(combine, own, other)
    })
}

/// The sum of the lanes that lie in one `direction`, and of this one.
fn scan(b: &mut Builder, value: Value, lane: Value, direction: i32) -> Value {
    (0..LANES.ilog2()).fold(value, |own, bit| {
        let source = b.binary_with(Binary::Add, lane, direction << bit);
        let other = shuffle(b, own, source);
        let (sum, source) = (b.binary(Binary::Add, own, other), b.cast(source, Type::U32));
        let exists = b.binary_with(Binary::Lt, source, LANES);
        b.select(exists, sum, own)
    })
}

fn scatter(b: &mut Builder, value: Value, target: Value, lane: Value) -> Value {
    let (target, zero) = (b.binary_with(Binary::And, target, LANES - 1), b.number(0.0, value));
    let params = b.open_loop(&[zero]);
    let [term, target] = [value, target].map(|own| shuffle(b, own, params[0]));
    let (sum, is_own) =
        (b.binary(Binary::Add, params[1], term), b.binary(Binary::Eq, target, lane));
    let next = b.select(is_own, sum, params[1]);
    b.close_counted_loop(SUBGROUP_SIZE, &[zero], params, &[next])[0]
}
