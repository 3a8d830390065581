//! Turns asserts and prints into entries of the [logs](super::log).
//!
//! An assert notes its number and its values for as long as the thread is live, so what is noted at the end
//! is the first that failed. That takes no branch, which would keep the driver from moving loads up.
//!
//! ```text
//! assert c, k        site, detail = if live then (0, k) else (site, detail)
//! x[k] = 1      =>   live = live and c
//!                    if live { x[k] = 1 }
//!                    if not live { log the failure }
//! ```
//!
//! lavapipe silently ends long loops. For that driver, [`detect_cut_loops`] adds a last loop that shows it.
//!
//! ```text
//! body   =>   body; count three passes; if count != 3 { log a failure }
//! ```

use super::{
    capabilities::Capabilities,
    location::words_of,
    log::{LogKind, counter, entry},
    subgroup::input,
};
use crate::{
    ir::{
        Block, Builder, GpuOp, Input, Op, Reduction, Source, Space, Stmt, Task, Type, Value,
        ValueMap, Values, Variable, append,
    },
    lower::formula::{Formulas, Num},
};

/// An assert or a print, with the types of the values that it shows.
pub struct ReportSite {
    pub op: Op,
    pub at: Source,
    pub types: Vec<Type>,
}

/// Appends to the `sites`, whose numbers the entries hold.
pub fn log_reports(task: &mut Task, sites: &mut Vec<ReportSite>) {
    let mut widest = 0;
    task.body.walk(&mut |stmt| {
        if let Op::Assert(_) = stmt.op {
            let words = stmt.operands[1..].iter().map(|&value| task.ty(value).size() / 4);
            widest = widest.max(1 + words.sum::<usize>());
        }
    });
    let mut builder = Builder::new(task.types.clone());
    let f = &Formulas::of_integers(&mut builder);
    let is_real = f.emit(GpuOp::IsLive, &[], Type::Bool);
    let noted = (0..widest).map(|_| f.variable(f.int(Type::U32, 0))).collect();
    let (live, map) = (f.variable(is_real), ValueMap::default());
    let mut pass = Reports { f, live, noted, sites, map };
    pass.statements(&task.body.stmts, &[]);
    if widest > 0 {
        f.when(is_real & !f.get(live), || log_failure(f, &pass.noted));
    }
    let params = task.body.params.clone();
    builder.finish(task, params);
}

struct Reports<'s, 'b> {
    f: &'b Formulas<'b>,
    live: Variable,
    /// The site of the last assert that the thread reached while live, and then the words of its values.
    noted: Vec<Variable>,
    sites: &'s mut Vec<ReportSite>,
    map: ValueMap,
}

impl Reports<'_, '_> {
    /// Appends the statements, and gives what stands for `yields`.
    fn statements(&mut self, stmts: &[Stmt], yields: &[Value]) -> Values {
        let f = self.f;
        for stmt in stmts {
            f.build(|b| b.source = stmt.source);
            match stmt.op {
                Op::Gpu(GpuOp::IsLive) => self.map.bind(&stmt.results, &[f.get(self.live).value]),
                Op::Assert(_) | Op::Print(_) => self.report(stmt),
                _ => {
                    let mut copy = |block: &Block| {
                        f.build(Builder::open);
                        let yields = self.statements(&block.stmts, &block.yields);
                        f.build(|b| b.close(block.params.clone(), yields))
                    };
                    let blocks = stmt.blocks.iter().map(&mut copy).collect();
                    let (operands, results) = (self.map.all(&stmt.operands), stmt.results.clone());
                    f.build(|b| b.source = stmt.source);
                    f.build(|b| b.nest(stmt.op.clone(), &operands, blocks, results));
                }
            }
        }
        self.map.all(yields)
    }

    fn report(&mut self, Stmt { op, operands, source, .. }: &Stmt) {
        let (f, is_assert) = (self.f, matches!(op, Op::Assert(_)));
        let operands: Vec<_> = operands.iter().map(|&value| f.num(self.map.get(value))).collect();
        let (shown, is_live) = (&operands[is_assert.into()..], f.get(self.live));
        let site = f.int(Type::U32, self.sites.len() as i64);
        let words = [site].into_iter().chain(shown.iter().flat_map(|&value| words_of(value)));
        let (words, types) = (Vec::from_iter(words), shown.iter().map(|x| x.ty()).collect());
        self.sites.push(ReportSite { op: op.clone(), at: *source, types });
        if !is_assert {
            let iteration = f.emit(GpuOp::Iteration, &[], Type::U32);
            let prints = is_live & input(f, Input::Prints);
            return f.when(prints, || append_entry(f, LogKind::Prints, iteration, &words));
        }
        for (&variable, word) in self.noted.iter().zip(words) {
            f.set(variable, is_live.select(word, f.get(variable)));
        }
        f.set(self.live, is_live & operands[0]);
    }
}

/// Of all failures the host reports that of the first launch, and in that launch of the first iteration. So
/// a failure is logged only if no earlier one is known.
fn log_failure<'b>(f: &'b Formulas<'b>, noted: &[Variable]) {
    let is_least = |first: usize, offset: Num<'b>, number: Num<'b>| {
        let keep_least = GpuOp::Atomic(Space::Counters.at(4 * first as i64), Reduction::Max);
        !f.emit(keep_least, &[offset, !number], Type::U32).gt(!number)
    };
    let (serial, iteration) = (input(f, Input::Serial), f.emit(GpuOp::Iteration, &[], Type::U32));
    f.when(is_least(counter::FIRST_LAUNCH, f.int(Type::I64, 0), serial), || {
        let own = ((serial & (counter::LAUNCHES as i64 - 1)) * 4).cast(Type::I64);
        f.when(is_least(counter::FIRST_ITERATIONS, own, iteration), || {
            let words: Vec<_> = noted.iter().map(|&word| f.get(word)).collect();
            append_entry(f, LogKind::Faults, iteration, &words);
        });
    });
}

/// `words` are the site and its values.
fn append_entry<'b>(f: &'b Formulas<'b>, log: LogKind, iteration: Num<'b>, words: &[Num<'b>]) {
    let word = |number: usize| f.int(Type::U32, number as i64);
    let mut header = [iteration; entry::SITE];
    header[entry::LENGTH] = word(entry::SITE + words.len());
    header[entry::PROGRAM] = input(f, Input::Program);
    header[entry::TAG] = input(f, Input::Tag);
    header[entry::SERIAL] = input(f, Input::Serial);

    let (cursor, zero) = (Space::Counters.at(4 * log.cursor() as i64), f.int(Type::I64, 0));
    let (len, capacity) = (header[entry::LENGTH], word(log.capacity()));
    let start = f.emit(GpuOp::Atomic(cursor, Reduction::Add), &[zero, len], Type::U32);
    let write = |place: usize, word| {
        f.effect(
            GpuOp::Write(log.space().at(4 * place as i64)),
            &[start.cast(Type::I64) * 4, word],
        );
    };
    let fits = (start + len).lt(capacity);
    f.when(fits, || header.iter().chain(words).enumerate().for_each(|(k, &word)| write(k, word)));
    f.when(!fits, || {
        // Taking the cursor back keeps it from wrapping round.
        f.effect(GpuOp::Atomic(cursor, Reduction::Min), &[zero, capacity]);
        f.when(start.lt(capacity), || write(entry::LENGTH, word(entry::FULL as usize)));
    });
}

/// In lavapipe all the loops of a thread share one allowance of passes, and once that is spent each stops
/// after its first. So a last loop, whose length the driver cannot know, tells whether that has happened.
pub fn detect_cut_loops(task: &mut Task, device: &Capabilities) {
    // A float atomic that the device lacks is a loop too.
    let may_loop = |stmt: &Stmt| matches!(stmt.op, Op::Loop | Op::Gpu(GpuOp::Atomic(..)));
    if !device.caps_control_flow || device.sequence.is_some() || !task.body.reaches(may_loop) {
        return;
    }
    append(task, |b| {
        let f = &Formulas::of_integers(b);
        let (zero, one) = (f.int(Type::U32, 0), f.int(Type::U32, 1));
        let (three, passes) = ((input(f, Input::Tag) >> 31) + 3, f.variable(zero));
        f.step_by([zero, three, one], |_| f.set(passes, f.get(passes) + 1));
        let site = f.int(Type::U32, entry::CUT_SHORT.into());
        f.when(f.get(passes).ne(three), || append_entry(f, LogKind::Faults, zero, &[site]));
    });
}
