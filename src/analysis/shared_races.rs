//! Finds the accesses to shared arrays at which the threads of a workgroup may race.
//!
//! It interprets the task for one workgroup, with the thread's number known and everything else unknown. Most
//! indices into a shared array depend on nothing more, however tangled their arithmetic is. Each element
//! collects a *stamp* of the threads and the kinds of access that it has met since the last barrier. An access
//! at an unknown position stamps them all.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{
    AccessKind, Block, Constant, MAX_THREADS, Op, Scratch, Stmt, Task, Threads, Type, Value, eval,
};

/// A stamp has the bits of a thread's number, and above them their complements. After a bitwise or, a bit is
/// set in both halves if two threads differ in it. The bits above those are free.
pub const THREAD_BITS: u32 = MAX_THREADS.ilog2();
/// A longer loop is interpreted for an unknown pass, and so is any once this many statements have been.
const MAX_PASSES: i64 = 64;
const MAX_STATEMENTS: usize = 1 << 14;

/// Barriers and accesses to shared arrays are numbered together, in program order. The end of the task is a
/// barrier with the next number.
#[derive(Default)]
pub struct SharedRaces {
    pub accesses: FxHashSet<usize>,
    /// Those that may be the first after one of the accesses.
    pub barriers: FxHashSet<usize>,
}

impl SharedRaces {
    pub fn is_numbered(op: &Op) -> bool {
        op.needs_workgroup() && !matches!(op, Op::Exchange(_))
    }

    pub fn of(task: &Task, threads: Threads) -> Self {
        let mut numbers = FxHashMap::default();
        task.body.walk(&mut |stmt| {
            if Self::is_numbered(&stmt.op) {
                numbers.insert(std::ptr::from_ref(stmt), numbers.len());
            }
        });
        let own =
            (0..threads.count as i64).map(|thread| Some(Constant::from_i64(Type::I32, thread)));
        let values = FxHashMap::from_iter([(threads.index, own.collect())]);
        let (interval, suspects, ends) = Default::default();
        let mut run = Simulation {
            task,
            count: threads.count,
            numbers,
            values,
            interval,
            suspects,
            ends,
            statements: 0,
        };
        run.block(&task.body, &vec![true; threads.count]);
        run.end_interval(run.numbers.len());
        let ends = run.ends.into_iter().filter(|(_, access)| run.suspects.contains(access));
        Self { barriers: ends.map(|(barrier, _)| barrier).collect(), accesses: run.suspects }
    }
}

/// What each thread has for a value, where that is known.
type Known = Vec<Option<Constant>>;

/// What has happened to the arrays since the last barrier.
#[derive(Clone, Default)]
struct Interval {
    /// By array and position, which is `None` where it is unknown.
    stamps: FxHashMap<(Scratch, Option<i64>), u32>,
    accesses: FxHashSet<(Scratch, usize)>,
}

impl Interval {
    /// Makes it stand for either of two ways that a workgroup may have come.
    fn merge(&mut self, other: &Self) {
        other
            .stamps
            .iter()
            .for_each(|(&place, stamp)| *self.stamps.entry(place).or_default() |= stamp);
        self.accesses.extend(&other.accesses);
    }
}

struct Simulation<'a> {
    task: &'a Task,
    count: usize,
    numbers: FxHashMap<*const Stmt, usize>,
    /// A value of which nothing is known has no entry.
    values: FxHashMap<Value, Known>,
    interval: Interval,
    suspects: FxHashSet<usize>,
    /// Each barrier with each access of an interval that it has ended.
    ends: FxHashSet<(usize, usize)>,
    statements: usize,
}

impl Simulation<'_> {
    fn known(&self, value: Value) -> Known {
        self.values.get(&value).cloned().unwrap_or_else(|| vec![None; self.count])
    }

    /// `mask` has the threads that may run the block.
    fn block(&mut self, block: &Block, mask: &[bool]) {
        for stmt in &block.stmts {
            self.statements += 1;
            stmt.results.iter().for_each(|result| _ = self.values.remove(result));
            match (&stmt.op, stmt.op.array_access()) {
                (Op::If, _) => self.branch(stmt, mask),
                (Op::Loop, _) if stmt.any(|inner| SharedRaces::is_numbered(&inner.op)) => {
                    self.repeat(stmt, mask)
                }
                (Op::Barrier, _) => self.end_interval(self.numbers[&std::ptr::from_ref(stmt)]),
                (_, Some((array, touch))) if array.is_shared => {
                    self.access(stmt, array, touch, mask)
                }
                (op, _) if op.is_arithmetic() && !self.task.ty(stmt.result()).is_float() => {
                    self.evaluate(stmt)
                }
                _ => {}
            }
        }
    }

    fn evaluate(&mut self, stmt: &Stmt) {
        let operands = stmt.operands.iter().map(|operand| self.values.get(operand));
        let Some(operands) = operands.collect::<Option<Vec<_>>>() else { return };
        let of_thread = |thread: usize| {
            let own = operands.iter().map(|known| known[thread]).collect::<Option<Vec<_>>>()?;
            eval::evaluate(&stmt.op, &own, self.task.ty(stmt.result()))
        };
        self.values.insert(stmt.result(), (0..self.count).map(of_thread).collect());
    }

    fn access(&mut self, stmt: &Stmt, array: Scratch, touch: AccessKind, mask: &[bool]) {
        let kinds = match touch {
            AccessKind::Load => 0b01,
            AccessKind::Accumulate(_) => 0b10,
            _ => 0b11,
        };
        for (thread, position) in
            (0u32..).zip(self.known(stmt.operands[0])).filter(|&(t, _)| mask[t as usize])
        {
            let stamp = thread
                | (MAX_THREADS as u32 - 1 - thread) << THREAD_BITS
                | kinds << (2 * THREAD_BITS);
            *self.interval.stamps.entry((array, position.map(Constant::to_i64))).or_default() |=
                stamp;
        }
        self.interval.accesses.insert((array, self.numbers[&std::ptr::from_ref(stmt)]));
    }

    fn end_interval(&mut self, barrier: usize) {
        let Interval { stamps, accesses } = std::mem::take(&mut self.interval);
        let races = |(&(array, _), stamp): (&(Scratch, _), &u32)| {
            let stamp = stamp | stamps.get(&(array, None)).unwrap_or(&0);
            let has_two_threads = stamp & stamp >> THREAD_BITS & (MAX_THREADS as u32 - 1) != 0;
            (has_two_threads && stamp >> (2 * THREAD_BITS) == 0b11).then_some(array)
        };
        let arrays = FxHashSet::from_iter(stamps.iter().filter_map(races));
        for (array, access) in accesses {
            self.suspects.extend(arrays.contains(&array).then_some(access));
            self.ends.insert((barrier, access));
        }
    }

    fn branch(&mut self, stmt: &Stmt, mask: &[bool]) {
        let holds = Vec::from_iter(
            self.known(stmt.operands[0]).into_iter().map(|c| c.map(Constant::is_true)),
        );
        // With a barrier in it, all threads take the same arm.
        let before =
            stmt.any(|inner| inner.op == Op::Barrier).then(|| std::mem::take(&mut self.interval));
        let mut after = Interval::default();
        for (arm, other) in stmt.blocks.iter().zip([false, true]) {
            let mask = Vec::from_iter(
                mask.iter().zip(&holds).map(|(&is_on, &holds)| is_on && holds != Some(other)),
            );
            if mask.contains(&true) {
                before.iter().for_each(|before| self.interval = before.clone());
                self.block(arm, &mask);
                before.iter().for_each(|_| after.merge(&self.interval));
            }
        }
        before.iter().for_each(|_| self.interval.merge(&after));
        for (k, &result) in stmt.results.iter().enumerate() {
            let arms = [1, 0].map(|arm| self.known(stmt.blocks[arm].yields[k]));
            let pick = |thread: usize| arms[usize::from(holds[thread]?)][thread];
            self.values.insert(result, (0..self.count).map(pick).collect());
        }
    }

    fn repeat(&mut self, stmt: &Stmt, mask: &[bool]) {
        let (body, limit) = (&stmt.blocks[0], self.known(stmt.operands[0]));
        let mut carried =
            Vec::from_iter(stmt.operands[1..].iter().map(|&initial| self.known(initial)));
        let mut again = Vec::from_iter(mask.iter().map(|&is_on| Some(Constant::bool(is_on))));
        for pass in 0..=MAX_PASSES {
            let runs =
                |thread: usize| Some(again[thread]?.is_true() && pass < limit[thread]?.to_i64());
            let Some(running) = (0..self.count).map(runs).collect::<Option<Vec<_>>>() else {
                break;
            };
            if !running.contains(&true) {
                return self.values.extend(stmt.results.iter().copied().zip(carried));
            }
            if self.statements > MAX_STATEMENTS {
                break;
            }
            self.values.insert(
                body.params[0],
                vec![Some(Constant::from_i64(Type::I32, pass)); self.count],
            );
            self.values.extend(body.params[1..].iter().copied().zip(carried.iter().cloned()));
            self.block(body, &running);
            for (held, &next) in [&mut again].into_iter().chain(&mut carried).zip(&body.yields) {
                let next = self.known(next);
                (0..self.count)
                    .filter(|&thread| running[thread])
                    .for_each(|thread| held[thread] = next[thread]);
            }
        }
        // The second pass stands for any that follows another.
        let mut after = self.interval.clone();
        body.params.iter().for_each(|param| _ = self.values.remove(param));
        for _ in 0..if stmt.any(|inner| inner.op == Op::Barrier) { 2 } else { 1 } {
            self.block(body, mask);
            after.merge(&self.interval);
        }
        self.interval = after;
    }
}
