//! Asserts and prints, which append entries to logs that the host reads.

use crate::{
    codegen::vulkan::{
        interface::{LogKind, PUSHED, entry, record},
        spirv::{Local, Pointer, Val, Writer},
    },
    ir::{Binary, Op, Reduction, Source, Stmt, Type},
};

const NO_SITE: i64 = -1;

/// An assert or a print, with the types of the values that it shows.
pub struct Site {
    pub op: Op,
    pub at: Source,
    pub types: Vec<Type>,
}

pub struct Reporter<'a> {
    w: &'a Writer<'a>,
    pushed: [Val; PUSHED],
    pub is_on: Local,
    pub iteration: Local,
    /// The assert that failed in this iteration, and the words of its values.
    failed: Local,
    details: Vec<Local>,
    sites: Vec<Site>,
}

impl<'a> Reporter<'a> {
    pub fn new(w: &'a Writer, pushed: [Val; PUSHED]) -> Self {
        Self {
            w,
            pushed,
            is_on: w.local(w.bool(true)),
            iteration: w.local(w.word(0)),
            failed: w.unset(Type::U32),
            details: Vec::new(),
            sites: Vec::new(),
        }
    }

    /// The asserts and prints so far.
    pub fn sites(&self) -> usize {
        self.sites.len()
    }

    fn add_site(&mut self, stmt: &Stmt, values: &[Val]) -> (Val, Vec<Val>) {
        let types = values.iter().map(|value| value.ty).collect();
        self.sites.push(Site { op: stmt.op.clone(), at: stmt.source, types });
        let words = values.iter().flat_map(|&value| self.w.words_of(value)).collect();
        (self.w.word(self.sites.len() as u32 - 1), words)
    }

    /// A word of the record, and its upper half if `is_upper`.
    fn parameter(&self, place: usize, is_upper: bool) -> Pointer {
        Pointer::new(self.pushed[0]).plus(8 * place as i64 + 4 * i64::from(is_upper))
    }

    pub fn begin_iteration(&self) {
        self.w.set(self.failed, self.w.int(Type::U32, NO_SITE));
    }

    /// Takes no branch: the failure is noted here, and logged at the end of the iteration.
    pub fn assert(&mut self, stmt: &Stmt, condition: Val, details: &[Val]) {
        let (w, (site, words)) = (self.w, self.add_site(stmt, details));
        let fails = w.and(w.get(self.is_on), w.not(condition));
        w.set(self.is_on, w.and(w.get(self.is_on), condition));
        w.set_where(fails, self.failed, site);
        self.details.resize_with(self.details.len().max(words.len()), || w.unset(Type::U32));
        self.details.iter().zip(words).for_each(|(&local, word)| w.set_where(fails, local, word));
    }

    /// A failure is logged only if no earlier iteration is known to have failed.
    pub fn end_iteration(&self) {
        if !self.sites.iter().any(|site| matches!(site.op, Op::Assert(_))) {
            return;
        }
        let (w, site) = (self.w, self.w.get(self.failed));
        w.when(w.binary_with(Binary::Ne, site, NO_SITE), || {
            let iteration = w.get(self.iteration);
            let least = w.atomic(Reduction::Min, self.parameter(record::ORDER, true), iteration);
            w.when(w.binary(Binary::Le, iteration, least), || {
                let words: Vec<_> = self.details.iter().map(|&local| w.get(local)).collect();
                self.append(LogKind::Faults, self.pushed[2], site, &words);
            });
        });
    }

    pub fn print(&mut self, stmt: &Stmt, values: &[Val]) {
        let (w, (site, words)) = (self.w, self.add_site(stmt, values));
        let log = w.load(self.parameter(record::PRINTS, false), Type::I64);
        let prints = w.and(w.get(self.is_on), w.cast(log, Type::Bool));
        w.when(prints, || self.append(LogKind::Prints, log, site, &words));
    }

    pub fn finish(self) -> Vec<Site> {
        if self.w.abilities.caps_control_flow && self.w.has_loops() {
            self.check_loop_cap();
        }
        self.sites
    }

    /// All the loops of a shader share one allowance of passes, and once that is spent each stops
    /// after its first. So a last loop, whose length the optimiser cannot know, tells.
    fn check_loop_cap(&self) {
        let w = self.w;
        let zero = w.binary_with(Binary::And, w.cast(self.pushed[0], Type::U32), 1);
        let (passes, counter) = (w.binary_with(Binary::Add, zero, 3), w.local(w.word(0)));
        w.repeat_while(
            || w.binary(Binary::Lt, w.get(counter), passes),
            || w.set(counter, w.binary_with(Binary::Add, w.get(counter), 1)),
        );
        w.when(w.binary_with(Binary::Ne, w.get(counter), 3), || {
            self.append(LogKind::Faults, self.pushed[2], w.word(entry::CUT_SHORT), &[]);
        });
    }

    fn append(&self, kind: LogKind, log: Val, site: Val, values: &[Val]) {
        let (w, counter) = (self.w, Pointer::new(self.pushed[1]).plus(kind.counter() as i64));
        let has_room = |used| w.binary_with(Binary::Lt, used, kind.capacity() as i64);
        // Looking first keeps the counter from wrapping round.
        w.when(has_room(w.atomic_load(counter, Type::U32)), || {
            let parameter = |place, is_upper| w.load(self.parameter(place, is_upper), Type::U32);
            let mut header = [site; entry::VALUES];
            header[entry::LENGTH] = w.word((entry::VALUES + values.len()) as u32);
            header[entry::PROGRAM] = parameter(record::IDENTITY, false);
            header[entry::TAG] = parameter(record::IDENTITY, true);
            header[entry::DISPATCH] = parameter(record::ORDER, false);
            header[entry::ITERATION] = w.get(self.iteration);
            let start = w.atomic(Reduction::Add, counter, header[entry::LENGTH]);
            w.when(has_room(start), || {
                let to = w.advance(Pointer::new(log), start, 4);
                for (place, &word) in (0..).zip(header.iter().chain(values)) {
                    w.store(to.plus(4 * place), &[word]);
                }
            });
        });
    }
}
