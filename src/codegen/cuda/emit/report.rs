//! Asserts and prints: both append an entry to a log.

use inkwell::{IntPredicate::*, basic_block::BasicBlock, values::InstructionOpcode::*};
use rustc_hash::FxHashMap;

use super::{Frame, gpu::Gpu};
use crate::{
    codegen::{
        cuda::{
            logs::{ENTRY_HEADER_WORDS, FAILURES, FIRST_FAILURE, Log, PRINTS},
            plan::Plan,
            record::{Field, IS_REPLAY},
        },
        llvm::{Local, Val},
    },
    ir::{Op, Stmt, Type, Unary},
};

pub struct Reporter<'a, 'ctx> {
    g: &'a Gpu<'a, 'ctx>,
    plan: &'a Plan,
    frame: Frame<'ctx>,
    numbers: FxHashMap<*const Stmt, usize>,
    iteration: Local<'ctx>,
    /// All asserts that fail come here, with their site and its values in the two below.
    failed: BasicBlock<'ctx>,
    site: Local<'ctx>,
    words: Vec<Local<'ctx>>,
}

impl<'a, 'ctx> Reporter<'a, 'ctx> {
    pub fn new(g: &'a Gpu<'a, 'ctx>, plan: &'a Plan, frame: Frame<'ctx>) -> Self {
        let mut numbers = FxHashMap::default();
        plan.task.body.walk(&mut |stmt| {
            if matches!(stmt.op, Op::Assert(_) | Op::Print(_)) {
                numbers.insert(std::ptr::from_ref(stmt), numbers.len());
            }
        });
        let (iteration, failed, site) = (g.local(g.i32(0)), g.block(), g.local(g.i32(0)));
        let words = (0..plan.widest_site()).map(|_| g.local(g.i64(0))).collect();
        Self { g, plan, frame, numbers, iteration, failed, site, words }
    }

    /// Starts the iteration with this number.
    pub fn enter(&self, number: Val<'ctx>) {
        let g = self.g;
        let wide = g.convert(ZExt, number, g.scalar_type(Type::I64));
        let capped = g.intrinsic("llvm.umin", &[wide, g.i64(u32::MAX.into())]);
        g.set(self.iteration, g.cast(capped, Type::I64, Type::I32));
    }

    /// A failure ends this thread's share of the command.
    pub fn assert(&self, stmt: &Stmt, condition: Val<'ctx>, details: &[Val<'ctx>]) {
        let g = self.g;
        let passed = g.begin_if(g.unary(Unary::Not, Type::Bool, g.likely(condition)));
        let (site, words) = self.describe(stmt, details);
        g.set(self.site, site);
        self.words.iter().zip(words).for_each(|(&local, word)| g.set(local, word));
        g.leave(self.failed, passed);
    }

    pub fn print(&self, stmt: &Stmt, values: &[Val<'ctx>]) {
        let g = self.g;
        let is_replay = g.has_bits(self.frame.field(g, Field::Shape), IS_REPLAY);
        g.when(g.unary(Unary::Not, Type::Bool, is_replay), || {
            let (site, words) = self.describe(stmt, values);
            self.append(PRINTS, site, &words);
        });
    }

    /// Comes after the last iteration, and is where threads that failed join the others.
    pub fn finish(&self) {
        let g = self.g;
        let after = g.block();
        g.leave(after, self.failed);
        let first = g.offset_by(self.frame.logs, 8 * FIRST_FAILURE as i64);
        let claim = g.unary(Unary::Not, Type::I64, self.rank());
        let best = g.value_of("atom.global.max.u64 $0, [$1], $2;", Type::I64, &[first, claim]);
        g.when(g.compare(UGT, claim, best), || {
            let words: Vec<_> = self.words.iter().map(|&local| g.get(local)).collect();
            self.append(FAILURES, g.get(self.site), &words);
        });
        g.fall_into(after);
    }

    /// The number of a site, and a word for each value of the widest one.
    fn describe(&self, stmt: &Stmt, values: &[Val<'ctx>]) -> (Val<'ctx>, Vec<Val<'ctx>>) {
        let (g, number) = (self.g, self.numbers[&std::ptr::from_ref(stmt)]);
        let word = |(&ty, &value): (&Type, &Val<'ctx>)| {
            let integer = if ty.size() == 8 { Type::I64 } else { Type::U32 };
            let bits = g.convert(BitCast, g.stored(value, ty), g.scalar_type(integer));
            g.cast(bits, integer, Type::I64)
        };
        let mut words: Vec<_> =
            self.plan.sites[number].types.iter().zip(values).map(word).collect();
        words.resize(self.words.len(), g.i64(0));
        (g.i32(number as i64), words)
    }

    fn join(&self, high: Val<'ctx>, low: Val<'ctx>) -> Val<'ctx> {
        let g = self.g;
        let [high, low] = [high, low].map(|half| g.cast(half, Type::U32, Type::I64));
        g.op(Or, g.op(Shl, high, g.i64(32)), low)
    }

    fn rank(&self) -> Val<'ctx> {
        self.join(self.frame.field(self.g, Field::Serial), self.g.get(self.iteration))
    }

    fn append(&self, log: Log, site: Val<'ctx>, values: &[Val<'ctx>]) {
        let (g, frame) = (self.g, &self.frame);
        let [cursor, start] =
            [log.cursor, log.start].map(|at| g.offset_by(frame.logs, 8 * at as i64));
        let len = g.i64((ENTRY_HEADER_WORDS + values.len()) as i64);
        let position = g.value_of("atom.global.add.u64 $0, [$1], $2;", Type::I64, &[cursor, len]);
        g.when(g.compare(ULT, position, g.i64(log.capacity as i64)), || {
            let header: [_; ENTRY_HEADER_WORDS] = [
                self.rank(),
                self.join(frame.field(g, Field::Program), site),
                self.join(g.i32(0), frame.field(g, Field::Tag)),
            ];
            for (number, &word) in (0..).zip(header.iter().chain(values)) {
                g.store(g.offset_by(g.element(start, position, 8), 8 * number), word, 8);
            }
        });
    }
}
