//! The adjoint of a loop of any length, in a fixed amount of memory.
//!
//! Going backwards, each pass needs the values that were carried into it. They are checkpointed by
//! the hexadecimal digits of the counter: the state before pass `m` is kept at the level of `m`'s
//! lowest nonzero digit, in the place of that digit. Stepping back across a multiple of `16^l`
//! replays `16^l` passes, so `n` passes cost `n log₁₆ n` in all. A loop that carries only sums
//! needs none of this.
//!
//! If no pass depends on another either, the adjoint takes them forwards, as the program did. It then reads memory in
//! the same order, and its loop can be split and interchanged like any other.

use rustc_hash::FxHashMap;

use super::{
    reverse::{Reverse, is_recomputed},
    summation::add_compensated,
};
use crate::{
    analysis::is_running_sum,
    ir::{Binary, Block, Builder, Op, Refusal, Scratch, Stmt, Type, Unary, Value, Values},
};

const DIGIT_BITS: i32 = 4;
const DIGITS: i32 = 1 << DIGIT_BITS;
const PLACES: u32 = (DIGITS * 32 / DIGIT_BITS) as u32;

impl Reverse<'_> {
    pub(super) fn repeat(&mut self, stmt: &Stmt, seeds: &[Option<Value>]) -> Result<(), Refusal> {
        let (body, initial) = (&stmt.blocks[0], self.primal.all(&stmt.operands[1..]));
        let passes = self.count_passes(stmt);
        let arrays: Vec<_> = (initial.iter())
            .map(|_| Scratch { id: self.builder.fresh(Type::I32).0, len: PLACES, is_shared: false })
            .collect();
        let first = self.builder.int(0);
        stash(self.builder, &arrays, first, &initial);

        // The reversed loop carries the adjoints of what the loop carries, then of what it captures.
        // Those of the captures are sums over all passes. If that may be many, the ones in `f32` are
        // compensated, and what they have lost is carried last.
        let active = |k: &usize| self.activity.value(stmt.results[*k]);
        let positions: Vec<_> = (0..initial.len()).filter(active).collect();
        let pick = |values: &[Value]| positions.iter().map(|k| values[k + 1]).collect::<Values>();
        let is_long = !self.short_limits.contains(&stmt.operands[0]);
        let (compensated, captures): (Vec<_>, Vec<_>) = (self.captures(stmt).into_iter())
            .partition(|&capture| is_long && self.builder.ty(capture) == Type::F32);
        let mut adjoints: Values = (positions.iter())
            .map(|&k| seeds[k].unwrap_or_else(|| self.builder.number(0.0, stmt.results[k])))
            .collect();
        adjoints.extend(self.take(&captures));
        adjoints.extend(self.take(&compensated));
        adjoints.extend(compensated.iter().map(|&like| self.builder.number(0.0, like)));

        let params = self.builder.open_loop(&adjoints);
        let (of_carried, rest) = params[1..].split_at(positions.len());
        let (of_captures, rest) = rest.split_at(captures.len());
        let (sums, lost) = rest.split_at(compensated.len());
        let (mut pass, mut carried) = (params[0], initial.clone());
        let only_sums = (1..body.params.len()).all(|k| is_running_sum(body, k));
        if !only_sums || !stores_apart(body) {
            let done = self.builder.binary(Binary::Sub, passes, params[0]);
            pass = self.builder.binary_with(Binary::Sub, done, 1);
            if !only_sums {
                let start = latest_checkpoint(self.builder, done, params[0]);
                carried = self.replay(body, &arrays, start, pass);
            }
        }
        self.primal.bind(&body.params, &[&[pass], &carried[..]].concat());

        let mut body_seeds = vec![None; body.yields.len()];
        positions.iter().zip(of_carried).for_each(|(k, &seed)| body_seeds[k + 1] = Some(seed));
        self.put(&captures, of_captures);
        self.block(body, &body_seeds)?;
        let mut next = self.take(&[&pick(&body.params)[..], &captures].concat());
        let terms = self.take(&compensated);
        let pairs: Vec<_> = (0..terms.len())
            .map(|k| add_compensated(self.builder, [sums[k], lost[k]], terms[k]))
            .collect();
        next.extend((0..2).flat_map(|half| pairs.iter().map(move |pair| pair[half])));
        let results = self.builder.close_loop(passes, &adjoints, params, &next);

        let (of_initial, of_captures) = results.split_at(positions.len());
        self.put(&[captures, compensated].concat(), of_captures);
        self.add_all(
            &pick(&stmt.operands),
            &of_initial.iter().copied().map(Some).collect::<Vec<_>>(),
        );
        Ok(())
    }

    /// How often the body ran. A loop that can leave early is run again to find out.
    fn count_passes(&mut self, stmt: &Stmt) -> Value {
        let (body, mut operands) = (&stmt.blocks[0], self.primal.all(&stmt.operands));
        if self.truths.contains(&body.yields[0]) {
            return self.builder.binary_with(Binary::Max, operands[0], 0);
        }
        operands.push(self.builder.int(0));
        let params = self.builder.open_loop(&operands[1..]);
        self.primal.bind(&body.params, &params);
        let mut yields = self.builder.inline(body, &mut self.primal, is_recomputed);
        yields.push(self.builder.binary_with(Binary::Add, params[0], 1));
        let (counting, results) =
            (self.builder.close(params, yields), self.builder.fresh_like(&operands[1..]));
        self.builder.nest(Op::Loop, &operands, vec![counting], results)[stmt.results.len()]
    }

    /// The values carried into `pass`, from the checkpoint at `start`. Leaves new checkpoints.
    fn replay(&mut self, body: &Block, arrays: &[Scratch], start: Value, pass: Value) -> Values {
        let place = place_of(self.builder, start);
        let recalled: Values = (arrays.iter().zip(&body.params[1..]))
            .map(|(&array, &like)| {
                self.builder.emit(Op::Recall(array), &[place], self.builder.ty(like))
            })
            .collect();
        let distance = self.builder.binary(Binary::Sub, pass, start);
        let params = self.builder.open_loop(&recalled);
        let counter = self.builder.binary(Binary::Add, start, params[0]);
        self.primal.bind(&body.params, &[&[counter], &params[1..]].concat());
        let next = self.builder.inline(body, &mut self.primal, |stmt| !stmt.op.has_effect());
        let following = self.builder.binary_with(Binary::Add, counter, 1);
        let place = place_of(self.builder, following);
        stash(self.builder, arrays, place, &next[1..]);
        self.builder.close_loop(distance, &recalled, params, &next[1..])
    }
}

/// Whether each pass of a loop stores to elements of its own. Loads need no test: one that could see the write
/// of another pass has been logged, and the loop then carries its place in the log, which is no sum.
fn stores_apart(body: &Block) -> bool {
    let (mut writes, mut stores) = (FxHashMap::<_, usize>::default(), Vec::new());
    body.walk(&mut |stmt| {
        stmt.op.written().inspect(|&to| *writes.entry(to).or_default() += 1);
        if let Op::Store(to) = stmt.op {
            stores.push((to, stmt.indices().contains(&body.params[0])));
        }
    });
    stores.iter().all(|(to, is_own)| *is_own && writes[to] == 1)
        && !body.any(|stmt| stmt.op.written_array().is_some())
}

fn stash(builder: &mut Builder, arrays: &[Scratch], place: Value, values: &[Value]) {
    for (&array, &value) in arrays.iter().zip(values) {
        builder.effect(Op::Stash(array), &[place, value]);
    }
}

/// The bits below the lowest nonzero digit of `pass`; none for zero.
fn shift_of(builder: &mut Builder, pass: Value) -> Value {
    let zeros = builder.unary(Unary::TrailingZeros, pass);
    builder.binary_with(Binary::And, zeros, 32 - DIGIT_BITS)
}

fn place_of(builder: &mut Builder, pass: Value) -> Value {
    let shift = shift_of(builder, pass);
    let shifted = builder.binary(Binary::Shr, pass, shift);
    let digit = builder.binary_with(Binary::And, shifted, DIGITS - 1);
    let level = builder.binary_with(Binary::Mul, shift, DIGITS / DIGIT_BITS);
    builder.binary(Binary::Add, level, digit)
}

/// The last pass before `done` whose state is kept, after `steps` steps backwards.
fn latest_checkpoint(builder: &mut Builder, done: Value, steps: Value) -> Value {
    let (zero, one, shift) = (builder.int(0), builder.int(1), shift_of(builder, done));
    let stride = builder.binary(Binary::Shl, one, shift);
    let kept = builder.binary(Binary::Sub, done, stride);
    let is_first_step = builder.binary(Binary::Eq, steps, zero);
    builder.select(is_first_step, zero, kept)
}
