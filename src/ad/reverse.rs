//! Reverse mode: makes the adjoint task, which turns the adjoints of what a task writes into those of what
//! it reads. It recomputes the values of each block, and then takes the block's statements backwards.
//!
//! A load becomes an addition to an adjoint. A store takes the adjoint of its element and clears it,
//! because the old value of that element had no part in what came later.
//!
//! ```text
//! a = x[p[i]]     =>   a = x[p[i]]
//! y[i] = sin(a)        g = y_adjoint[i]
//!                      y_adjoint[i] = 0
//!                      x_adjoint[p[i]] += cos(a) * g
//! ```
//!
//! The adjoint task sees memory as it was before the task ran. `log` records the loads for which that is
//! not enough. It recomputes no value that the task has `saved`.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Products,
    activity::Activity,
    partials::Partials,
    saved::{Originals, Saves},
    summation::short_limits,
};
use crate::{
    ir::{
        Binary, Block, Builder, Component, ComponentSet, Constant, Op, Reduction, Refusal, Scratch,
        Stmt, Task, Threads, Value, ValueMap, Values, prepend, rewrite,
    },
    opt::optimise,
};

/// The task that takes the adjoints of the `active` components from after `task` to before it.
pub fn adjoint_of(
    task: &Task,
    active: &[ComponentSet],
    products: Products,
) -> Result<Task, Refusal> {
    let (saves, unsaved) = Saves::of(task).unzip();
    let task = unsaved.as_ref().unwrap_or(task);
    let (mut adjoint, originals) =
        plain_adjoint(task, &Activity::of_task(task, active)?, products)?;
    if let Some(saves) = saves {
        saves.load_in(&mut adjoint, &originals);
    }
    clear_shared_adjoints(&mut adjoint, task.body.array_ids());
    rewrite(&mut adjoint, |builder, stmt| match stmt.op {
        Op::Logged(_) | Op::LoggedResult => Values::from_slice(&[stmt.value()]),
        _ => builder.push(stmt),
    });
    optimise(&mut adjoint);
    Ok(adjoint)
}

/// The adjoint as it is first written, with a copy of every value of the task.
pub(super) fn plain_adjoint(
    task: &Task,
    activity: &Activity,
    products: Products,
) -> Result<(Task, Originals), Refusal> {
    let mut adjoint = Task { body: Block::default(), ..task.clone() };
    let slots: Vec<_> =
        (0..task.slots.len()).map(|slot| adjoint.add_mirror(slot, |b| b.adjoint = true)).collect();
    let mut builder = Builder::new(task.types.clone());
    let mut reverse = Reverse::new(&mut builder, activity, &slots, products, &task.body);
    reverse.block(&task.body, &[])?;
    let originals = reverse.originals;
    builder.finish(&mut adjoint, task.body.params.clone());
    Ok((adjoint, originals))
}

/// Those are the shared arrays from the id `first` on.
fn clear_shared_adjoints(task: &mut Task, first: u32) {
    let (Some(threads), mut arrays) = (Threads::of(task), BTreeMap::new()) else { return };
    task.body.walk(&mut |stmt| match stmt.op {
        Op::Recall(array) if array.is_shared && array.id >= first => {
            _ = arrays.insert(array, stmt.result())
        }
        _ => {}
    });
    prepend(task, |b| {
        let zeros =
            Vec::from_iter(arrays.into_iter().map(|(array, like)| (array, b.number(0.0, like))));
        threads.fill(b, &zeros);
    });
}

/// Appends the pullback of `seeds` through a block without effects, at `arguments`, and gives the
/// adjoints of its parameters. Only those in `inputs` are differentiated; `None` stands for zero.
pub(super) fn pull_back(
    builder: &mut Builder,
    function: &Block,
    (inputs, arguments): (&[Value], ValueMap),
    seeds: &[Option<Value>],
    products: Products,
) -> Result<Vec<Option<Value>>, Refusal> {
    let activity = Activity::of_function(builder.types(), function, inputs)?;
    let mut reverse = Reverse::new(builder, &activity, &[], products, function);
    reverse.primal = arguments;
    reverse.block(function, seeds)?;
    Ok(function.params.iter().map(|param| reverse.adjoints.get(param).copied()).collect())
}

/// Whether a statement is repeated when values are recomputed.
pub(super) fn is_recomputed(stmt: &Stmt) -> bool {
    stmt.op.refuses_derivative() || !stmt.op.has_effect()
}

/// `primal` and `adjoints` are keyed by the values of the forward code.
pub(super) struct Reverse<'a> {
    pub builder: &'a mut Builder,
    pub activity: &'a Activity,
    pub primal: ValueMap,
    pub adjoints: FxHashMap<Value, Value>,
    /// The values that are the constant `true`.
    pub truths: FxHashSet<Value>,
    pub short_limits: FxHashSet<Value>,
    originals: Originals,
    adjoint_slots: &'a [usize],
    /// What is added to the number of a shared array, to get that of its adjoints.
    array_offset: u32,
    pub products: Products,
    partials: Partials<'a>,
}

impl<'a> Reverse<'a> {
    fn new(
        builder: &'a mut Builder,
        activity: &'a Activity,
        adjoint_slots: &'a [usize],
        products: Products,
        code: &Block,
    ) -> Self {
        let truths = code.stmts.iter().filter(|stmt| stmt.op == Op::Const(Constant::bool(true)));
        let (truths, (primal, adjoints)) = (truths.map(Stmt::result).collect(), Default::default());
        Self {
            builder,
            activity,
            primal,
            adjoints,
            truths,
            short_limits: short_limits(code),
            originals: Originals::default(),
            adjoint_slots,
            array_offset: code.array_ids(),
            products,
            partials: Partials::new(code, activity),
        }
    }

    /// Appends the adjoint of a block, given the adjoints of its yields.
    pub fn block(&mut self, block: &Block, seeds: &[Option<Value>]) -> Result<(), Refusal> {
        self.builder.open();
        self.builder.inline(block, &mut self.primal, is_recomputed);
        let recomputed = self.builder.close(Values::new(), Values::new());
        block.walk(&mut |stmt| {
            self.originals.extend(stmt.results.iter().map(|&value| (self.primal.get(value), value)))
        });

        self.builder.open();
        self.add_all(&block.yields, seeds);
        for stmt in block.stmts.iter().rev() {
            self.builder.source = stmt.source;
            self.stmt(stmt)?;
        }
        let reversed = self.builder.close(Values::new(), Values::new());
        if recomputed.any(|stmt| stmt.op.needs_workgroup()) {
            // What a shared array holds depends on the order of the statements, and not just on their operands.
            recomputed
                .stmts
                .into_iter()
                .chain(reversed.stmts)
                .for_each(|stmt| _ = self.builder.push(stmt));
        } else {
            interleave(self.builder, recomputed.stmts, reversed.stmts);
        }
        Ok(())
    }

    pub fn add_all(&mut self, values: &[Value], adjoints: &[Option<Value>]) {
        for (&value, &adjoint) in values.iter().zip(adjoints) {
            if let Some(adjoint) = adjoint.filter(|_| self.activity.value(value)) {
                let earlier = self.adjoints.get(&value).copied();
                let sum =
                    earlier.map_or(adjoint, |sum| self.builder.binary(Binary::Add, sum, adjoint));
                self.adjoints.insert(value, sum);
            }
        }
    }

    /// Removes the adjoints of `values` and gives them, with zeros for those that have none.
    pub fn take(&mut self, values: &[Value]) -> Values {
        let mut take =
            |value| self.adjoints.remove(&value).unwrap_or_else(|| self.builder.number(0.0, value));
        values.iter().map(|&value| take(value)).collect()
    }

    pub fn put(&mut self, values: &[Value], adjoints: &[Value]) {
        self.adjoints.extend(values.iter().copied().zip(adjoints.iter().copied()));
    }

    /// The active values that the blocks of `stmt` use from outside.
    pub fn captures(&self, stmt: &Stmt) -> Vec<Value> {
        stmt.captures().into_iter().filter(|&value| self.activity.value(value)).collect()
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<(), Refusal> {
        let seeds: Vec<_> =
            stmt.results.iter().map(|result| self.adjoints.remove(result)).collect();
        if seeds.iter().all(Option::is_none) && !self.activity.is_written_by(stmt) {
            return Ok(());
        }
        match (&stmt.op, seeds.first()) {
            (Op::If, _) => return self.branch(stmt, &seeds),
            (Op::Loop, _) => return self.repeat(stmt, &seeds),
            (Op::Call(callee), _) => return self.call(stmt, callee, &seeds),
            (Op::Custom, _) => return self.custom(stmt, &seeds),
            (op, _) if op.needs_workgroup() => {
                self.workgroup(stmt, seeds.first().copied().flatten())
            }
            (Op::LoggedResult, _) => self.add_all(&stmt.operands, &seeds),
            (op, Some(&Some(seed))) if op.is_arithmetic() => self.arithmetic(stmt, seed),
            (&(Op::Load(component) | Op::Logged(component)), Some(&Some(seed))) => {
                let add = Op::Accumulate(self.adjoint_component(component), Reduction::Add);
                self.builder.write(add, &self.primal.all(stmt.indices()), seed);
            }
            (&(Op::Store(component) | Op::Accumulate(component, Reduction::Add)), _) => {
                let (component, indices) =
                    (self.adjoint_component(component), self.primal.all(stmt.indices()));
                let adjoint = self.builder.load(component, &indices, self.builder.ty(stmt.value()));
                if matches!(stmt.op, Op::Store(_)) {
                    let zero = self.builder.number(0.0, adjoint);
                    self.builder.write(Op::Store(component), &indices, zero);
                }
                self.add_all(&[stmt.value()], &[Some(adjoint)]);
            }
            (&Op::Accumulate(of, how), _) => self.extremum(stmt, of, how),
            _ => {
                return Err(Refusal::not_differentiable(
                    stmt.source,
                    "this operation has no reverse rule",
                ));
            }
        }
        Ok(())
    }

    /// The winners of a minimum or a maximum, its element's old value among them, share its adjoint.
    fn extremum(&mut self, stmt: &Stmt, of: Component, how: Reduction) {
        let (target, operands) = (self.adjoint_component(of), self.primal.all(&stmt.operands));
        let (b, indices) = (&mut *self.builder, &operands[..operands.len() - 1]);
        let share = b.emit(Op::Share(of, how), &operands, b.ty(stmt.value()));
        let (whole, zero) = (b.load(target, indices, b.ty(share)), b.number(0.0, share));
        b.write(Op::Rescale(target, how), indices, zero);
        let (wins, part) = (b.binary(Binary::Ne, share, zero), b.binary(Binary::Mul, share, whole));
        let adjoint = b.select(wins, part, zero);
        self.add_all(&[stmt.value()], &[Some(adjoint)]);
    }

    /// A shared array is differentiated as a field is. Barriers keep their places, and so part the same phases.
    fn workgroup(&mut self, stmt: &Stmt, seed: Option<Value>) {
        let (b, mut operands) = (&mut *self.builder, self.primal.all(&stmt.operands));
        let adjoint_of = |array: Scratch| Scratch { id: array.id + self.array_offset, ..array };
        match (&stmt.op, seed) {
            (&Op::Exchange(how), Some(seed)) => {
                operands[0] = seed;
                let adjoint =
                    how.transposed().map(|how| b.emit(Op::Exchange(how), &operands, b.ty(seed)));
                self.add_all(&stmt.operands, &[adjoint]);
            }
            (&Op::Recall(array), Some(seed)) => {
                b.effect(Op::Combine(adjoint_of(array), Reduction::Add), &[operands[0], seed]);
            }
            (&(Op::Stash(array) | Op::Combine(array, _)), _) => {
                let adjoint =
                    b.emit(Op::Recall(adjoint_of(array)), &operands[..1], b.ty(stmt.value()));
                if let Op::Stash(_) = stmt.op {
                    let zero = b.number(0.0, adjoint);
                    b.effect(Op::Stash(adjoint_of(array)), &[operands[0], zero]);
                }
                self.add_all(&[stmt.value()], &[Some(adjoint)]);
            }
            _ => b.effect(Op::Barrier, &[]),
        }
    }

    fn adjoint_component(&self, component: Component) -> Component {
        Component { slot: self.adjoint_slots[component.slot], ..component }
    }

    fn arithmetic(&mut self, stmt: &Stmt, seed: Value) {
        for (source, partial) in self.partials.of(self.builder, stmt, &self.primal) {
            let adjoint = partial.apply(self.builder, seed, self.builder.ty(source), self.products);
            self.add_all(&[source], &[adjoint]);
        }
    }

    fn branch(&mut self, stmt: &Stmt, seeds: &[Option<Value>]) -> Result<(), Refusal> {
        let captures = self.captures(stmt);
        let before = self.take(&captures);
        let mut reverse_arm = |arm| {
            self.builder.open();
            self.put(&captures, &before);
            self.block(arm, seeds)?;
            let yields = self.take(&captures);
            Ok(self.builder.close(Values::new(), yields))
        };
        let (then, otherwise) = (reverse_arm(&stmt.blocks[0])?, reverse_arm(&stmt.blocks[1])?);
        let after = self.builder.branch(self.primal.get(stmt.operands[0]), then, otherwise);
        self.put(&captures, &after);
        Ok(())
    }

    /// The rule is linear in the tangents, so its pullback at any point is its transpose.
    fn custom(&mut self, stmt: &Stmt, seeds: &[Option<Value>]) -> Result<(), Refusal> {
        let (rule, inputs) = (&stmt.blocks[0], &stmt.operands[stmt.results.len()..]);
        let mut arguments = ValueMap::default();
        for seen in [&stmt.captures()[..], &stmt.results] {
            arguments.bind(seen, &self.primal.all(seen));
        }
        let zeros: Values = inputs.iter().map(|&input| self.builder.number(0.0, input)).collect();
        arguments.bind(&rule.params, &zeros);
        let active: Values = (rule.params.iter().zip(inputs))
            .filter_map(|(&param, &input)| self.activity.value(input).then_some(param))
            .collect();
        let adjoints = pull_back(self.builder, rule, (&active, arguments), seeds, self.products)?;
        self.add_all(inputs, &adjoints);
        Ok(())
    }
}

/// Appends both lists, with each recomputed statement just ahead of its first use. Computed all at
/// the start, the values would only be spilled.
fn interleave(builder: &mut Builder, recomputed: Vec<Stmt>, reversed: Vec<Stmt>) {
    let positions: FxHashMap<Value, usize> = (recomputed.iter().enumerate())
        .flat_map(|(position, stmt)| stmt.results.iter().map(move |&result| (result, position)))
        .collect();
    let mut waiting: Vec<_> = recomputed.into_iter().map(Some).collect();
    for stmt in reversed {
        let (mut wanted, mut due): (Vec<_>, Vec<_>) = (stmt.inputs().collect(), Vec::new());
        while let Some(value) = wanted.pop() {
            if let Some(&position) = positions.get(&value)
                && let Some(earlier) = waiting[position].take()
            {
                wanted.extend(earlier.inputs());
                due.push((position, earlier));
            }
        }
        due.sort_unstable_by_key(|&(position, _)| position);
        for stmt in due.into_iter().map(|(_, earlier)| earlier).chain([stmt]) {
            builder.push(stmt);
        }
    }
    for stmt in waiting.into_iter().flatten() {
        builder.push(stmt);
    }
}
