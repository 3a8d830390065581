//! Forward mode: computes a tangent beside each active value, which is one that depends differentiably on
//! the parameters. The tangents of memory lie in *dual* slots with the same layout.
//!
//! ```text
//! a = x[i]        =>   a, da = x[i], dx[i]
//! y[i] = sin(a)        y[i], dy[i] = sin(a), cos(a) * da
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Products,
    activity::Activity,
    partials::Partials,
    summation::{add_compensated, short_limits},
    useful::useful_values,
};
use crate::{
    analysis::is_running_sum,
    ir::{
        Binary, Block, Builder, Component, ComponentSet, Op, Reduction, Refusal, Stmt, Task, Type,
        Value, ValueMap, Values,
    },
    opt::clean_up,
};

/// The task, extended to carry the tangents of the `active` components along.
pub fn with_tangents(
    task: &Task,
    active: &[ComponentSet],
    products: Products,
) -> Result<Task, Refusal> {
    let activity = Activity::of_task(task, active)?;
    let mut extended = Task { body: Block::default(), ..task.clone() };
    let duals: Vec<_> =
        (0..task.slots.len()).map(|slot| extended.add_mirror(slot, |b| b.dual = true)).collect();
    let mut builder = Builder::new(task.types.clone());
    Forward::new(&mut builder, &activity, &duals, products, &task.body).statements(&task.body);
    builder.finish(&mut extended, task.body.params.clone());
    clean_up(&mut extended);
    Ok(extended)
}

pub(super) struct Forward<'a> {
    pub builder: &'a mut Builder,
    activity: &'a Activity,
    useful: FxHashSet<Value>,
    duals: &'a [usize],
    pub products: Products,
    partials: Partials<'a>,
    short_limits: FxHashSet<Value>,
    pub tangents: FxHashMap<Value, Value>,
    /// What is added to the number of an array, to get that of its tangents.
    array_offset: u32,
}

impl<'a> Forward<'a> {
    pub fn new(
        builder: &'a mut Builder,
        activity: &'a Activity,
        duals: &'a [usize],
        products: Products,
        code: &Block,
    ) -> Self {
        let useful = useful_values(builder.types(), code);
        Self {
            builder,
            activity,
            useful,
            duals,
            products,
            partials: Partials::new(code, activity),
            short_limits: short_limits(code),
            tangents: FxHashMap::default(),
            array_offset: code.array_ids(),
        }
    }

    pub fn tangent(&mut self, value: Value) -> Value {
        self.tangents.get(&value).copied().unwrap_or_else(|| self.builder.number(0.0, value))
    }

    /// Appends the block's statements, with their own values, and those that give the tangents.
    pub fn statements(&mut self, block: &Block) {
        for stmt in &block.stmts {
            self.builder.source = stmt.source;
            match stmt.op {
                Op::If => self.branch(stmt),
                Op::Loop => self.repeat(stmt),
                Op::Call(ref callee) if stmt.results.iter().any(|&y| self.has_tangent(y)) => {
                    self.call(
                        stmt,
                        callee,
                        stmt.results.iter().map(|&y| self.has_tangent(y)).collect(),
                    );
                }
                _ => self.operation(stmt),
            }
        }
    }

    fn has_tangent(&self, value: Value) -> bool {
        self.activity.value(value) && self.useful.contains(&value)
    }

    fn operation(&mut self, stmt: &Stmt) {
        self.builder.push(stmt.clone());
        let gives_active = stmt.results.iter().any(|&result| self.has_tangent(result));
        match stmt.op {
            Op::Custom if gives_active => self.custom(stmt),
            Op::Accumulate(to, how) if how != Reduction::Add => self.extremum(stmt, to, how),
            Op::Share(..) => {}
            Op::Exchange(_) if gives_active => self.exchange(stmt),
            _ if gives_active && stmt.op.is_arithmetic() => self.arithmetic(stmt),
            _ => self.memory(stmt),
        }
    }

    fn arithmetic(&mut self, stmt: &Stmt) {
        let (result, mut sum) = (stmt.result(), None);
        let (ty, builder) = (self.builder.ty(result), &mut *self.builder);
        for (source, partial) in self.partials.of(builder, stmt, &ValueMap::default()) {
            let Some(&tangent) = self.tangents.get(&source) else { continue };
            if let Some(term) = partial.apply(builder, tangent, ty, self.products) {
                sum = Some(sum.map_or(term, |sum| builder.binary(Binary::Add, sum, term)));
            }
        }
        self.tangents.extend(sum.map(|sum| (result, sum)));
    }

    fn custom(&mut self, stmt: &Stmt) {
        let inputs = &stmt.operands[stmt.results.len()..];
        let tangents: Values = inputs.iter().map(|&input| self.tangent(input)).collect();
        let (rule, mut map) = (&stmt.blocks[0], ValueMap::default());
        map.bind(&rule.params, &tangents);
        let mut outputs = self.builder.inline(rule, &mut map, |_| true);
        if self.products == Products::Strict {
            // A rule is linear, so zeros give zeros even where its coefficients are infinite.
            let b = &mut *self.builder;
            let mut moves = b.bool(false);
            for &tangent in &tangents {
                let is_nonzero = b.binary_with(Binary::Ne, tangent, 0);
                moves = b.binary(Binary::Or, moves, is_nonzero);
            }
            for output in &mut outputs {
                let zero = b.number(0.0, *output);
                *output = b.select(moves, *output, zero);
            }
        }
        self.tangents.extend(stmt.results.iter().copied().zip(outputs));
    }

    fn exchange(&mut self, stmt: &Stmt) {
        let mut operands = stmt.operands.clone();
        operands[0] = self.tangent(operands[0]);
        let tangent = self.builder.emit(stmt.op.clone(), &operands, self.builder.ty(stmt.result()));
        self.tangents.insert(stmt.result(), tangent);
    }

    /// The tangent of a minimum or a maximum is the mean of those of its winners.
    fn extremum(&mut self, stmt: &Stmt, of: Component, how: Reduction) {
        if !self.activity.component(of) {
            return;
        }
        let (b, dual) = (&mut *self.builder, Component { slot: self.duals[of.slot], ..of });
        let share = b.emit(Op::Share(of, how), &stmt.operands, b.ty(stmt.value()));
        let zero = b.number(0.0, share);
        b.write(Op::Rescale(dual, how), stmt.indices(), zero);
        let Some(&tangent) = self.tangents.get(&stmt.value()) else { return };
        let wins = b.binary(Binary::Ne, share, zero);
        b.when(wins, |b| {
            let term = b.binary(Binary::Mul, share, tangent);
            b.write(Op::Accumulate(dual, Reduction::Add), stmt.indices(), term);
        });
    }

    /// Does to the tangents in memory what the statement did to the values.
    fn memory(&mut self, stmt: &Stmt) {
        let mut op = stmt.op.clone();
        if let Some(array) = op.array_mut().filter(|array| self.activity.array(**array)) {
            array.id += self.array_offset;
        } else if let Some(component) = op.component_mut().filter(|c| self.activity.component(**c))
        {
            *component = Component { slot: self.duals[component.slot], ..*component };
        } else {
            return;
        }
        if let [result] = stmt.results[..] {
            let tangent = self.builder.emit(op, &stmt.operands, self.builder.ty(result));
            self.tangents.insert(result, tangent);
        } else if self.tangents.contains_key(&stmt.value())
            || !matches!(op, Op::Accumulate(..) | Op::Combine(..))
        {
            let tangent = self.tangent(stmt.value());
            self.builder.write(op, stmt.indices(), tangent);
        }
    }

    /// The positions among the results of a branch or a loop that are active.
    fn active_results(&self, stmt: &Stmt) -> Vec<usize> {
        (0..stmt.results.len()).filter(|&k| self.activity.value(stmt.results[k])).collect()
    }

    fn branch(&mut self, stmt: &Stmt) {
        let active = self.active_results(stmt);
        let mut arms = Vec::new();
        for arm in &stmt.blocks {
            self.builder.open();
            self.statements(arm);
            let mut yields = arm.yields.clone();
            yields.extend(active.iter().map(|&k| self.tangent(arm.yields[k])));
            arms.push(self.builder.close(Values::new(), yields));
        }
        let mut results = stmt.results.clone();
        results.extend(self.declare(&active.iter().map(|&k| stmt.results[k]).collect::<Values>()));
        self.builder.source = stmt.source;
        self.builder.nest(Op::If, &stmt.operands, arms, results);
    }

    /// The loop also carries the tangents, and then what those that are long sums have lost.
    fn repeat(&mut self, stmt: &Stmt) {
        let (body, active) = (&stmt.blocks[0], self.active_results(stmt));
        // A loop's operands, parameters and yields each have one value ahead of the carried ones.
        let carried = |values: &[Value]| Values::from_iter(active.iter().map(|k| values[k + 1]));
        let is_long_sum = |&j: &usize| {
            !self.short_limits.contains(&stmt.operands[0])
                && self.builder.ty(stmt.results[active[j]]) == Type::F32
                && is_running_sum(body, active[j] + 1)
        };
        let sums: Vec<_> = (0..active.len()).filter(is_long_sum).collect();

        let (mut operands, mut results) = (stmt.operands.clone(), stmt.results.clone());
        operands.extend(carried(&stmt.operands).into_iter().map(|value| self.tangent(value)));
        let tangents = self.declare(&carried(&body.params));
        let zeros: Values = sums.iter().map(|&j| self.builder.number(0.0, tangents[j])).collect();
        operands.extend_from_slice(&zeros);
        let mut lost = self.builder.fresh_like(&zeros);
        let params = [&body.params[..], &tangents, &lost].concat();
        // With no tangent for the sum so far, the body gives that of this pass's terms alone.
        sums.iter().for_each(|&j| _ = self.tangents.remove(&body.params[active[j] + 1]));

        self.builder.open();
        self.statements(body);
        let mut next: Values = carried(&body.yields).iter().map(|&v| self.tangent(v)).collect();
        for (&j, lost) in sums.iter().zip(&mut lost) {
            [next[j], *lost] = add_compensated(self.builder, [tangents[j], *lost], next[j]);
        }
        let body =
            self.builder.close(params.into(), [&body.yields[..], &next, &lost].concat().into());
        results.extend(self.declare(&active.iter().map(|&k| stmt.results[k]).collect::<Values>()));
        results.extend(self.builder.fresh_like(&zeros));
        self.builder.source = stmt.source;
        self.builder.nest(Op::Loop, &operands, vec![body], results);
    }

    pub fn declare(&mut self, values: &[Value]) -> Values {
        let tangents = self.builder.fresh_like(values);
        self.tangents.extend(values.iter().copied().zip(tangents.iter().copied()));
        tangents
    }
}
