//! Runs `fetch_add` in parallel, with the *tickets* that a serial loop in row-major order would get.
//!
//! Helpers first repeat as much of the task as decides its updates of a counter, and work the tickets out.
//! The task then loads them, and adds to the counter in any order. For one element that takes a prefix sum:
//!
//! ```text
//! parallel i:                           parallel i: next[i] = if c { a } else { 0 }
//!   if c { k = fetch_add(n[], a) }   =>   next[i] = n[] + the sum of those before it     // `scan`
//!                                       parallel i: if c { k = next[i]; n[] += a }
//! ```
//!
//! If the element varies, the updates are listed in their serial order, and `keyed` sums them by element:
//!
//! ```text
//! parallel i:                       parallel i: keys[i] = c; amounts[i] = a
//!   k = fetch_add(n[c], a)     =>   tickets[i] = n[keys[i]] + the amounts before it with the same key
//!                                   parallel i: k = tickets[i]; n[c] += a
//! ```
//!
//! Where the number of iterations or of updates is known only at the launch, a helper reports it. The
//! engine waits for that, and asks for a list with more [`Room`] if need be.

mod keyed;
mod scan;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use self::{keyed::Updates, scan::Helpers};
use super::{
    formula::{Formulas, Num},
    helpers::{Array, Helper, first_source, nums},
};
use crate::{
    analysis::{Access, Accesses, Ranges, WriteIndependence, known_passes},
    ir::{
        Binary, Block, Builder, Component, Op, Reduction, Refusal, Stmt, Task, Type, Value,
        ValueMap, Values, Variable, append, prepend, rewrite,
    },
    opt::{
        expand_private_counters, has_fetches, loop_over_axes, remove_variables, simplify_integers,
        slice, start_and_len,
    },
};

/// Positions in a temporary are `i32`s.
const MOST_ENTRIES: usize = 1 << 30;
const TOO_MANY: &str = "a loop with `fetch_add` or `append` has at most 2³⁰ iterations, makes at most \
                        2³⁰ updates of a field, and updates no field of more than 2³⁰ cells";
/// Above this many iterations, inner axes become loops for as long as the second number is left.
const LARGE_DOMAIN: [usize; 2] = [1 << 24, 1 << 12];
/// An iteration that can make more updates than this counts them first.
const MOST_RESERVED: usize = 32;
/// Each fixed element of a counter takes a scan of its own, up to this many.
const MOST_FIXED: usize = 4;

/// What the temporaries hold at most, where the task does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub iterations: usize,
    /// Of one counter.
    pub updates: usize,
}

impl Default for Room {
    fn default() -> Self {
        Self { iterations: 1 << 10, updates: 1 << 10 }
    }
}

impl Room {
    /// The room for a launch that has reported these two counts, which wrap if they are too large.
    pub fn grown_to(self, demand: [u32; 2]) -> Self {
        let [iterations, updates] = demand.map(|count| (count as usize).next_power_of_two());
        Self { iterations: self.iterations.max(iterations), updates: self.updates.max(updates) }
    }
}

/// The helpers to run before the task, for a device that runs so many `threads` at once. If the tickets
/// cannot be known ahead there are none, and the task keeps its `fetch_add`s.
pub fn take_tickets(task: &mut Task, threads: usize, room: Room) -> Result<Vec<Helper>, Refusal> {
    expand_private_counters(task);
    if task.domain.is_empty() || !has_fetches(task) {
        return Ok(Vec::new());
    }
    let accesses = Accesses::of(task);
    let Ok((_, counters)) = WriteIndependence::of(task, &accesses).with_tickets(task, &accesses)
    else {
        return Ok(Vec::new());
    };
    while let ([.., last], Some(count)) = (&task.domain[..], task.known_iterations())
        && count > LARGE_DOMAIN[0]
        && last.known_len().is_some_and(|len| count / len >= LARGE_DOMAIN[1])
    {
        loop_over_axes(task, task.domain.len() - 1);
    }

    let source = first_source(&task.body, |op| matches!(op, Op::FetchAdd(_)));
    let source = source.expect("the task has a `fetch_add`");
    let iterations = task.known_iterations().unwrap_or(room.iterations);
    let helpers = Helpers { task, list: Vec::new(), threads, source };
    let mut pass = Ticketing { helpers, iterations, room };
    pass.check_size(iterations)?;
    if pass.helpers.task.known_iterations().is_none() {
        let [count, _] = pass.start_demand();
        pass.await_demand(count);
    }
    for counter in counters {
        match fixed_elements(pass.helpers.task, counter) {
            Some(elements) => elements.iter().for_each(|at| pass.fixed(counter, at)),
            None => pass.keyed(counter)?,
        }
    }
    let list = pass.helpers.list;
    simplify_integers(task);
    Ok(list)
}

struct Ticketing<'a> {
    helpers: Helpers<'a>,
    /// No launch has more.
    iterations: usize,
    room: Room,
}

impl Ticketing<'_> {
    fn check_size(&self, entries: usize) -> Result<(), Refusal> {
        if entries > MOST_ENTRIES {
            Err(Refusal::invalid(self.helpers.source, TOO_MANY))
        } else {
            Ok(())
        }
    }

    /// A temporary with the number of iterations, and zero for that of the updates.
    fn start_demand(&mut self) -> [Array; 2] {
        let demand = Array::temporaries(self.helpers.task, Vec::new(), [Type::I32; 2]);
        let domain = self.helpers.task.domain.clone();
        self.helpers.add(&[], |f, _| {
            let count = domain.iter().fold(f.int(Type::I64, 1), |count, &axis| {
                let len = f.num(f.build(|b| start_and_len(b, axis).1)).cast(Type::U32);
                (count * len.cast(Type::I64)).binary(Binary::Min, i64::from(i32::MAX))
            });
            demand[0].set(f, &[], count.cast(Type::I32));
            demand[1].set(f, &[], f.int(Type::I32, 0));
        });
        demand
    }

    fn await_demand(&mut self, demand: Array) {
        let last = self.helpers.list.last_mut().expect("a helper has written the demand");
        last.demand = Some(demand.component.slot);
    }

    /// The position of the iteration in row-major order, in the task or in a slice of it.
    fn position(&self) -> impl for<'b> Fn(&'b Formulas<'b>) -> Num<'b> + use<> {
        let task = &*self.helpers.task;
        let axes: Vec<_> = task.body.params.iter().copied().zip(task.domain.clone()).collect();
        move |f| {
            axes.iter().fold(f.int(Type::I32, 0), |position, &(index, axis)| {
                let (start, len) = f.build(|b| start_and_len(b, axis));
                position * f.num(len) + (f.num(index) - f.num(start))
            })
        }
    }

    /// A temporary with the sum, for each iteration, of what `term` gives for its statements. All of them
    /// together are added to `total`.
    fn sum_by_iteration(
        &mut self,
        ty: Type,
        total: Option<Array>,
        term: impl Fn(&mut Builder, &Stmt) -> Option<Value>,
    ) -> Array {
        let sums = Array::temporary(self.helpers.task, &[self.iterations], ty);
        let (sum, position) = (declare(self.helpers.task, ty), self.position());
        let replace = |b: &mut Builder, stmt: &Stmt| {
            if let Some(term) = term(b, stmt) {
                let f = &Formulas::of_integers(b);
                f.set(sum, f.get(sum) + f.num(term));
            }
        };
        let helper = slice(self.helpers.task, replace, |slice| {
            start_with(slice, sum, |f| f.int(ty, 0));
            append(slice, |b| {
                let f = &Formulas::of_integers(b);
                sums.set(f, &[position(f)], f.get(sum));
                if let Some(total) = total {
                    f.effect(Op::Accumulate(total.component, Reduction::Add), &[f.get(sum)]);
                }
            });
        });
        self.helpers.list.push(helper.into());
        sums
    }

    /// For one element, whose indices `at` computes.
    fn fixed(&mut self, counter: Component, at: &Block) {
        let is_update =
            |stmt: &Stmt| stmt.op.written() == Some(counter) && stmt.indices() == &at.yields[..];
        let counts = Array::of(self.helpers.task, counter);
        let next = self.sum_by_iteration(counts.ty, None, |_, s| is_update(s).then(|| s.value()));
        let (layout, types) =
            (self.helpers.task.layout(counter.slot).clone(), self.helpers.task.types.clone());
        self.helpers.scan(next, self.iterations, |f| {
            let mut map = ValueMap::default();
            for stmt in &at.stmts {
                let (operands, ty) =
                    (nums(f, &map.all(&stmt.operands)), types[stmt.result().index()]);
                map.bind(&stmt.results, &[f.emit(stmt.op.clone(), &operands, ty).value]);
            }
            // An index out of bounds is left for the task to report, if it is ever used.
            let at = map.all(&at.yields);
            let is_inside = f.num(f.build(|b| b.is_inside(&at, layout.axes())));
            is_inside.branch(|| [counts.at(f, &nums(f, &at))], [f.int(counts.ty, 0)])[0]
        });

        let (ticket, position) = (declare(self.helpers.task, counts.ty), self.position());
        draw_tickets(self.helpers.task, is_update, |f, stmt| {
            let own = f.get(ticket);
            f.set(ticket, own + f.num(stmt.value()));
            own
        });
        start_with(self.helpers.task, ticket, |f| next.at(f, &[position(f)]));
        remove_variables(self.helpers.task);
    }

    /// For any elements.
    fn keyed(&mut self, counter: Component) -> Result<(), Refusal> {
        let is_update = |stmt: &Stmt| stmt.op.written() == Some(counter);
        let (task, position) = (&*self.helpers.task, self.position());
        let reserved = most_updates(&task.body, &Ranges::of(task), &is_update);
        let (len, firsts) = match reserved.filter(|&each| each <= MOST_RESERVED) {
            Some(each) => (self.iterations * each, Err(each)),
            None => {
                let [_, total] = self.start_demand();
                let one = |b: &mut Builder, stmt: &Stmt| is_update(stmt).then(|| b.int(1));
                let firsts = self.sum_by_iteration(Type::I32, Some(total), one);
                self.await_demand(total);
                self.helpers.scan(firsts, self.iterations, |f| f.int(Type::I32, 0));
                (self.room.updates, Ok(firsts))
            }
        };
        self.check_size(len.max(self.helpers.task.layout(counter.slot).cells()))?;
        let cursor = declare(self.helpers.task, Type::I32);
        let start = |task: &mut Task| {
            start_with(task, cursor, |f| match firsts {
                Ok(firsts) => firsts.at(f, &[position(f)]),
                Err(each) => position(f) * each as i64,
            });
        };
        fn advance<'b>(f: &'b Formulas<'b>, cursor: Variable) -> Num<'b> {
            let own = f.get(cursor);
            f.set(cursor, own + 1);
            own
        }

        let updates = Updates::new(&mut self.helpers, counter, len);
        let replace = |b: &mut Builder, stmt: &Stmt| {
            if is_update(stmt) {
                let f = &Formulas::of_integers(b);
                updates.enter(f, advance(f, cursor), stmt);
            }
        };
        let helper = slice(self.helpers.task, replace, start);
        self.helpers.list.push(helper.into());
        let tickets = updates.tickets(&mut self.helpers);

        draw_tickets(self.helpers.task, is_update, |f, _| tickets.at(f, &[advance(f, cursor)]));
        start(self.helpers.task);
        remove_variables(self.helpers.task);
        Ok(())
    }
}

fn declare(task: &mut Task, ty: Type) -> Variable {
    task.types.push(ty);
    Variable(task.types.len() as u32 - 1)
}

fn start_with(
    task: &mut Task,
    variable: Variable,
    value: impl for<'b> FnOnce(&'b Formulas<'b>) -> Num<'b>,
) {
    prepend(task, |b| {
        let f = &Formulas::of_integers(b);
        f.set(variable, value(f));
    });
}

/// Makes each update a plain add, whose result is what `ticket` gives.
fn draw_tickets(
    task: &mut Task,
    is_update: impl Fn(&Stmt) -> bool,
    ticket: impl for<'b> Fn(&'b Formulas<'b>, &Stmt) -> Num<'b>,
) {
    rewrite(task, |b, stmt| {
        let Some(counter) = stmt.op.written().filter(|_| is_update(&stmt)) else {
            return b.push(stmt);
        };
        b.effect(Op::Accumulate(counter, Reduction::Add), &stmt.operands);
        let f = &Formulas::of_integers(b);
        let ticket = ticket(f, &stmt).value;
        stmt.results.iter().map(|_| ticket).collect()
    });
}

/// If all iterations update the same few elements of the counter: for each, a block that yields its
/// indices, and that any task can run without failing.
fn fixed_elements(task: &Task, counter: Component) -> Option<Vec<Block>> {
    let (accesses, mut definitions) = (Accesses::of(task), FxHashMap::default());
    let written = task.body.written();
    task.body.walk(&mut |stmt| {
        let is_safe = match stmt.op {
            Op::Binary(Binary::Div | Binary::Rem) => {
                !accesses.ranges().get(stmt.operands[1]).contains(0)
            }
            Op::Load(from) => stmt.operands.is_empty() && !written.contains(&from),
            ref op => op.is_arithmetic(),
        };
        if is_safe && stmt.operands.iter().all(|operand| definitions.contains_key(operand)) {
            definitions.insert(stmt.result(), (definitions.len(), stmt));
        }
    });
    let group = accesses.groups().find(|group| group[0].component == counter)?;
    let mut distinct = Vec::<&Access>::new();
    for access in group {
        if distinct.iter().all(|other| other.indices != access.indices) {
            let meets = |other: &&Access| {
                accesses.can_coincide(access, other) || accesses.reach(access, other).is_some()
            };
            if distinct.iter().any(meets) || distinct.len() == MOST_FIXED {
                return None;
            }
            distinct.push(access);
        }
    }
    let block = |access: &Access| {
        let (mut wanted, mut needed) = (access.indices.to_vec(), BTreeMap::new());
        while let Some(value) = wanted.pop() {
            let &(order, stmt) = definitions.get(&value)?;
            if needed.insert(order, stmt.clone()).is_none() {
                wanted.extend(&stmt.operands);
            }
        }
        let stmts = needed.into_values().collect();
        Some(Block { params: Values::new(), stmts, yields: access.indices.clone() })
    };
    distinct.into_iter().map(block).collect()
}

/// The most updates that one run of the block makes, if its loops say.
fn most_updates(
    block: &Block,
    ranges: &Ranges,
    is_update: &impl Fn(&Stmt) -> bool,
) -> Option<usize> {
    block.stmts.iter().try_fold(0usize, |total, stmt| {
        let mut nested = stmt.blocks.iter().map(|block| most_updates(block, ranges, is_update));
        let once =
            nested.try_fold(usize::from(is_update(stmt)), |most, own| Some(most.max(own?)))?;
        let passes = if stmt.op == Op::Loop && once > 0 { known_passes(stmt, ranges)? } else { 1 };
        total.checked_add(once.checked_mul(passes as usize)?)
    })
}
