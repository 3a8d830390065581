//! Follows each infinity and NaN from where it arises to all that depends on it.
//!
//! A value that is not finite has a shadow that says where it came from: its *origin*. A finite
//! result has none, unless an operation made it from a NaN in the simulation's state, as `max` or a
//! comparison does. Such a result is nonsense too, and so is all that follows from it.
//!
//! An `i32` cannot hold a launch, a line and an element at once. So the rollout is replayed three
//! times, and each launch is given a [`Question`] that decides what its origins say.
//!
//! ```text
//! y = a / b   =>   y = a / b; y_origin = if is_finite(y) { none } else { that of a or b, or else this line }
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    shadow::{ShadowAnalysis, Shadows, with_shadows},
    watch::Watched,
};
use crate::ir::{
    AccessKind, Binary, Builder, Component, ComponentSet, Layout, Op, Source, Stmt, Task, Type,
    Value, Values,
};
use crate::opt::inline_calls;

/// The value is nonsense, even if it is finite.
const HIDDEN: i32 = 1 << 30;
/// The value has been in a field, or was carried by a loop. A NaN that lives for a moment inside an
/// expression is not state, and `max` may be meant to drop it.
const STATE: i32 = 1 << 29;
/// The rest is the origin. It is even until the value is first written, and odd from then on.
const ORIGIN: i32 = STATE - 1;
const SITE_BITS: i32 = 14;
/// Answers are smaller than this.
const ANSWERS: usize = 1 << 28;

/// What the origins of one launch say.
#[derive(Clone, Copy)]
pub enum Question {
    /// This number. Zero loses against every other answer.
    Label(usize),
    /// The [`Sites`] of the operation and of the first write.
    Sites,
    /// One more than the number of the cell, for the origins that gave this answer to `Sites`.
    Cell(usize),
}

impl Question {
    pub fn argument(self) -> u64 {
        match self {
            Self::Label(label) => 2 * label.min(ANSWERS - 1) as u64 + 1,
            Self::Sites => 0,
            Self::Cell(sites) => 2 * sites as u64,
        }
    }
}

/// A shadow, as the host reads it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blame(pub i32);

impl Blame {
    pub fn is_hidden(self) -> bool {
        self.0 >= HIDDEN
    }

    pub fn answer(self) -> usize {
        (self.0 & ORIGIN) as usize / 2
    }
}

/// Statements that an error would not tell apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BlameSite {
    pub at: Source,
    pub access: Option<(Component, AccessKind)>,
    pub is_argument: bool,
}

impl BlameSite {
    fn of(stmt: &Stmt) -> Self {
        let is_argument = matches!(stmt.op, Op::Argument(_));
        Self { at: stmt.source, access: stmt.op.access(), is_argument }
    }
}

/// The number of each site of a task, from one on.
pub struct Sites(FxHashMap<BlameSite, i32>);

impl Sites {
    pub fn of(task: &Task) -> Self {
        let mut numbers = FxHashMap::default();
        let callees = task.body.callees().into_iter().map(|callee| &callee.body);
        for code in [&task.body].into_iter().chain(callees) {
            code.walk(&mut |stmt| {
                let next = (numbers.len() as i32 + 1).min((1 << SITE_BITS) - 1);
                numbers.entry(BlameSite::of(stmt)).or_insert(next);
            });
        }
        Self(numbers)
    }

    pub fn last(&self) -> BlameSite {
        let last = self.0.iter().max_by_key(|(_, number)| **number);
        *last.expect("a task has statements").0
    }

    /// The operation and the access that an answer to [`Question::Sites`] names.
    pub fn decode(&self, answer: usize) -> [Option<BlameSite>; 2] {
        [answer >> SITE_BITS, answer % (1 << SITE_BITS)].map(|wanted| {
            self.0.iter().find(|(_, number)| **number as usize == wanted).map(|(site, _)| *site)
        })
    }
}

/// The task with the analysis in it. The argument numbered `question` is the [`Question`]. Only a
/// NaN that comes from the `watched` components counts as hidden. The verdict is raised by nonsense
/// that cannot be followed any further.
pub fn with_blame(task: &Task, watched: &[ComponentSet], question: usize) -> Task {
    let (sites, mut inlined, mut state) = (Sites::of(task), task.clone(), FxHashSet::default());
    inline_calls(&mut inlined, |_| true);
    let task = &inlined;
    task.body.walk(&mut |stmt| match stmt.op {
        Op::Load(_) => _ = state.insert(stmt.result()),
        Op::Store(_) => _ = state.insert(stmt.value()),
        Op::Loop => state.extend(stmt.blocks[0].yields.iter().copied()),
        _ => {}
    });
    let watched = Watched::of(task, watched);
    with_shadows(task, &mut Blaming { task, watched, sites, state, question })
}

struct Blaming<'a> {
    task: &'a Task,
    watched: Watched,
    sites: Sites,
    state: FxHashSet<Value>,
    question: usize,
}

impl ShadowAnalysis for Blaming<'_> {
    fn operation(&mut self, s: &mut Shadows, stmt: &Stmt) {
        s.builder.push(stmt.clone());
        match (&stmt.op, stmt.op.access()) {
            (_, Some((component, _))) if self.task.slots[component.slot].bookkeeping => {}
            (_, Some((component, AccessKind::Load))) => {
                let mut shadows = s.of_each(stmt.indices());
                shadows.push(s.load(component, stmt.indices()));
                let shadow = s.greatest(&shadows);
                let shadow = self.settle(s, stmt, stmt.result(), shadow);
                let shadow = self.locate(&mut s.builder, (stmt, stmt.indices()), component, shadow);
                s.set(stmt.result(), shadow);
            }
            (op, Some((component, _))) => {
                let mut shadows = self.of_operands(s, stmt);
                if matches!(op, Op::Accumulate(_, how) if how.operation() != Binary::Add) {
                    // An infinity may lose against what the element holds.
                    shadows.iter_mut().for_each(|x| *x = only_if_hidden(&mut s.builder, *x));
                }
                let shadow = s.greatest(&shadows);
                let shadow = self.locate(&mut s.builder, (stmt, stmt.indices()), component, shadow);
                s.write(stmt, component, shadow);
            }
            (Op::Custom, _) => {
                for (&result, &value) in stmt.results.iter().zip(&stmt.operands) {
                    let shadow = s.of(value);
                    self.define(s, stmt, result, &[shadow]);
                }
            }
            (Op::Select, _) => {
                let x = s.of_each(&stmt.operands);
                let chosen = s.builder.select(stmt.operands[0], x[1], x[2]);
                self.define(s, stmt, stmt.result(), &[x[0], chosen]);
            }
            (Op::Const(_), _) => {}
            (op, _) if op.is_arithmetic() => {
                let mut shadows = self.of_operands(s, stmt);
                let (mut is_absorbed, concerned) = s.absorption(stmt);
                if s.builder.ty(stmt.result()).is_float() {
                    let is_finite = s.builder.is_finite(stmt.result());
                    is_absorbed = s.builder.binary(Binary::And, is_absorbed, is_finite);
                }
                shadows[..concerned].iter_mut().for_each(|x| *x = s.unless(is_absorbed, *x));
                self.define(s, stmt, stmt.result(), &shadows);
            }
            _ => {}
        }
    }

    /// Nonsense that steers taints the results, and all that was or could have been written.
    fn after_control_flow(&mut self, s: &mut Shadows, stmt: &Stmt, control: Value) {
        for &result in &stmt.results {
            let shadow = s.of(result);
            self.define(s, stmt, result, &[shadow, control]);
        }
        if stmt.any(|inner| inner.op.written_array().is_some_and(|array| array.is_shared)) {
            s.raise_verdict(control);
        }
        let mut writes = Vec::new();
        stmt.walk(&mut |inner| writes.extend(inner.op.written().map(|to| (to, inner))));
        writes.retain(|(to, _)| !self.task.slots[to.slot].bookkeeping);
        let known = speculate_integers(&mut s.builder, stmt);
        for (to, write) in writes {
            let Some(operands) = write
                .indices()
                .iter()
                .map(|index| known.get(index).copied())
                .collect::<Option<Values>>()
            else {
                s.raise_verdict(control);
                continue;
            };
            let is_inside = s.builder.is_inside(&operands, self.task.layout(to.slot).axes());
            let shadow = self.locate(&mut s.builder, (write, &operands), to, control);
            let zero = s.builder.int(0);
            let shadow = s.builder.select(is_inside, shadow, zero);
            s.raise(to, &operands, shadow);
        }
    }
}

/// Computes, after a branch or a loop, those of its integers that are plain arithmetic on what is known
/// outside it. Maps each of them, and each value from outside, to one that can be used there.
fn speculate_integers(b: &mut Builder, stmt: &Stmt) -> FxHashMap<Value, Value> {
    let mut known: FxHashMap<_, _> = stmt.inputs().map(|value| (value, value)).collect();
    stmt.walk(&mut |inner| {
        let can_fail = matches!(inner.op, Op::Binary(Binary::Div | Binary::Rem));
        if inner.op.is_arithmetic()
            && !can_fail
            && b.ty(inner.result()) == Type::I32
            && let Some(operands) =
                inner.operands.iter().map(|x| known.get(x).copied()).collect::<Option<Values>>()
        {
            known.insert(inner.result(), b.emit(inner.op.clone(), &operands, Type::I32));
        }
    });
    known
}

impl Blaming<'_> {
    /// The shadows of the operands, marked where the statement hides a NaN of the state.
    fn of_operands(&self, s: &mut Shadows, stmt: &Stmt) -> Values {
        let hidden = self.watched.hidden_by(&s.builder, stmt);
        let mark = |&operand: &Value| {
            let (shadow, b) = (s.of(operand), &mut s.builder);
            if !hidden.contains(&operand) {
                return shadow;
            }
            let (is_nan, is_state) =
                (b.binary(Binary::Ne, operand, operand), has(b, shadow, STATE));
            let is_hidden = b.binary(Binary::And, is_nan, is_state);
            let marked = b.binary_with(Binary::Or, shadow, HIDDEN);
            b.select(is_hidden, marked, shadow)
        };
        stmt.operands.iter().map(mark).collect()
    }

    fn define(&self, s: &mut Shadows, stmt: &Stmt, result: Value, inherited: &[Value]) {
        let shadow = s.greatest(inherited);
        let shadow = self.settle(s, stmt, result, shadow);
        s.set(result, shadow);
    }

    /// The shadow of a result. One that is not finite and inherits no origin has it in `stmt`.
    fn settle(&self, s: &mut Shadows, stmt: &Stmt, result: Value, inherited: Value) -> Value {
        let b = &mut s.builder;
        let if_finite = only_if_hidden(b, inherited);
        if !b.ty(result).is_float() {
            return if_finite;
        }
        let question = b.emit(Op::Argument(self.question), &[], Type::I32);
        let site = b.int(self.sites.0[&BlameSite::of(stmt)] << (SITE_BITS + 1));
        let (is_label, is_new) = (has(b, question, 1), b.binary_with(Binary::Eq, inherited, 0));
        let here = b.select(is_label, question, site);
        let mut otherwise = b.select(is_new, here, inherited);
        if self.state.contains(&result) {
            otherwise = b.binary_with(Binary::Or, otherwise, STATE);
        }
        let is_finite = b.is_finite(result);
        b.select(is_finite, if_finite, otherwise)
    }

    /// Completes an origin that is still even, with the site or the cell of this access.
    fn locate(
        &self,
        b: &mut Builder,
        (access, indices): (&Stmt, &[Value]),
        to: Component,
        shadow: Value,
    ) -> Value {
        let question = b.emit(Op::Argument(self.question), &[], Type::I32);
        let origin = b.binary_with(Binary::And, shadow, ORIGIN);
        let sites = b.binary_with(Binary::Or, origin, 2 * self.sites.0[&BlameSite::of(access)]);
        let (cell, zero) = (cell_answer(b, self.task.layout(to.slot), indices), b.int(0));
        let (asks_cell, asks_sites) =
            (b.binary(Binary::Eq, question, sites), b.binary(Binary::Eq, question, zero));
        let answer = b.select(asks_cell, cell, zero);
        let answer = b.select(asks_sites, sites, answer);
        let flags = b.binary(Binary::Xor, shadow, origin);
        let located = b.binary(Binary::Or, flags, answer);
        let located = b.binary_with(Binary::Or, located, 1);

        let (is_odd, is_absent) = (has(b, shadow, 1), b.binary(Binary::Eq, shadow, zero));
        let is_complete = b.binary(Binary::Or, is_odd, is_absent);
        b.select(is_complete, shadow, located)
    }
}

/// Twice the answer to [`Question::Cell`], or zero if there are too many cells.
fn cell_answer(b: &mut Builder, layout: &Layout, indices: &[Value]) -> Value {
    let mut cell = b.int(0);
    if layout.cells() >= ANSWERS - 1 {
        return cell;
    }
    for (&index, axis) in indices.iter().zip(layout.axes()) {
        let before = b.binary_with(Binary::Mul, cell, axis.len as f64);
        let position = b.binary_with(Binary::Sub, index, axis.start);
        cell = b.binary(Binary::Add, before, position);
    }
    let answer = b.binary_with(Binary::Add, cell, 1);
    let twice = b.binary(Binary::Add, answer, answer);
    // A pool may have grown past its layout.
    b.binary_with(Binary::And, twice, ORIGIN)
}

fn has(b: &mut Builder, shadow: Value, bit: i32) -> Value {
    let masked = b.binary_with(Binary::And, shadow, bit);
    b.binary_with(Binary::Ne, masked, 0)
}

fn only_if_hidden(b: &mut Builder, shadow: Value) -> Value {
    let (is_hidden, zero) = (has(b, shadow, HIDDEN), b.int(0));
    b.select(is_hidden, shadow, zero)
}
