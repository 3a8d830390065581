//! Gives a loop that keeps its best value, such as the distance to the nearest point, a derivative that needs only
//! one of its passes. The adjoint would otherwise go back through all of them, from checkpoints.
//!
//! Each pass either keeps such a value or replaces it, so the result is what the last pass to replace it has made.
//!
//! ```text
//! best = loop k from a:                 last, before = loop k from -1, a:     // with no derivative
//!   d = f(x[k])                   =>      if f(x[k]) < best { k, best }
//!   if d < best { d } else { best }     best = if last < 0 { a } else { the pass `last`, from `before` }
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::Activity;
use crate::{
    analysis::Ranges,
    ir::{
        Binary, Block, Builder, ComponentSet, Copier, Op, Stmt, Task, Unary, Value, Values,
        Variable, edited,
    },
    opt::{clean_up, remove_variables},
};

/// The adjoint of a shorter loop replays no pass twice.
const LEAST_PASSES: i128 = 16;
/// The most branches that decide whether a value is replaced.
const MAX_DEPTH: usize = 6;

/// What a pass does to a value that the loop carries.
#[derive(PartialEq)]
enum Update {
    Keeps,
    /// The new value has no derivative by any that the loop carries.
    Replaces,
    Depends(Value, Box<[Update; 2]>),
}

/// The positions of some results of a loop, all of which are replaced in the same passes.
type Group = (Update, Vec<usize>);

pub fn replay_best_passes(task: &mut Task, active: &[ComponentSet]) {
    // Once an inner loop has been rewritten, the loop around it may turn out to be a search too.
    while task.body.any(|stmt| stmt.op == Op::Loop)
        && let Some((search, groups)) = find_search(task, active)
    {
        let edit = |c: &mut Copier, stmt: &Stmt| match std::ptr::eq(stmt, search) {
            true => replay(c, stmt, &groups),
            false => c.copy(stmt),
        };
        *task = edited(task, &edit);
        remove_variables(task);
        clean_up(task);
    }
}

fn find_search<'a>(task: &'a Task, active: &[ComponentSet]) -> Option<(&'a Stmt, Vec<Group>)> {
    let (ranges, mut loops, mut used) =
        (Ranges::of(task), Vec::new(), FxHashSet::<Value>::default());
    let has_effect = |stmt: &Stmt| {
        stmt.op.needs_workgroup() || stmt.op.has_effect() && !matches!(stmt.op, Op::Assert(_))
    };
    task.body.walk(&mut |stmt| {
        if stmt.op != Op::Unary(Unary::StopGradient) {
            used.extend(stmt.operands.iter().chain(stmt.blocks.iter().flat_map(|own| &own.yields)));
        }
        let is_long = stmt.op == Op::Loop && ranges.get(stmt.operands[0]).high >= LEAST_PASSES;
        loops.extend((is_long && !stmt.any(has_effect)).then_some(stmt));
    });
    if loops.is_empty() {
        return None;
    }
    let activity = Activity::of_task(task, active).ok()?;
    loops.into_iter().find_map(|search| {
        let is_wanted =
            |&k: &usize| activity.value(search.results[k]) && used.contains(&search.results[k]);
        let (body, mut groups) = (&search.blocks[0], Vec::<Group>::new());
        let wanted = Vec::from_iter((0..search.results.len()).filter(is_wanted));
        wanted.first()?;
        let pass = Pass::of(task, body)?;
        for k in wanted {
            let update = pass.update(body.params[k + 1], body.yields[k + 1], MAX_DEPTH)?;
            match groups.iter_mut().find(|(known, _)| *known == update) {
                Some((_, positions)) => positions.push(k),
                None => groups.push((update, vec![k])),
            }
        }
        Some((search, groups))
    })
}

struct Pass {
    /// What has a derivative by the values that the loop carries.
    carried: Activity,
    /// For the result of each branch or selection: its condition, and the two values that it chooses from.
    choices: FxHashMap<Value, (Value, [Value; 2])>,
}

impl Pass {
    fn of(task: &Task, body: &Block) -> Option<Self> {
        let floats = body.params.iter().copied().filter(|&param| task.ty(param).is_float());
        let carried = Activity::of_function(&task.types, body, &Vec::from_iter(floats)).ok()?;
        // What a rule captures has a part in the second derivative.
        let captures_carried = |stmt: &Stmt| {
            stmt.op == Op::Custom && stmt.captures().into_iter().any(|value| carried.value(value))
        };
        if body.any(captures_carried) {
            return None;
        }
        let mut choices = FxHashMap::default();
        body.walk(&mut |stmt| match (&stmt.op, &stmt.operands[..], &stmt.blocks[..]) {
            (Op::Select, &[condition, a, b], _) => {
                _ = choices.insert(stmt.result(), (condition, [a, b]))
            }
            (Op::If, &[condition], [a, b]) => {
                let choice = |k: usize| (stmt.results[k], (condition, [a.yields[k], b.yields[k]]));
                choices.extend((0..stmt.results.len()).map(choice));
            }
            _ => {}
        });
        Some(Self { carried, choices })
    }

    /// `None` if `next` is computed from what the loop carries.
    fn update(&self, param: Value, next: Value, depth: usize) -> Option<Update> {
        if next == param {
            return Some(Update::Keeps);
        } else if !self.carried.value(next) {
            return Some(Update::Replaces);
        }
        let (condition, arms) = *self.choices.get(&next)?;
        let [a, b] = arms.map(|arm| self.update(param, arm, depth.checked_sub(1)?));
        Some(Update::Depends(condition, Box::new([a?, b?])))
    }
}

impl Update {
    fn conditions(&self) -> Vec<Value> {
        match self {
            Self::Depends(condition, arms) => {
                [*condition].into_iter().chain(arms.iter().flat_map(Self::conditions)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether this pass has replaced the value.
    fn has_replaced(&self, b: &mut Builder, conditions: &FxHashMap<Value, Variable>) -> Value {
        let Self::Depends(condition, arms) = self else { return b.bool(*self == Self::Replaces) };
        let [then, otherwise] = arms.each_ref().map(|arm| arm.has_replaced(b, conditions));
        let condition = b.get(conditions[condition]);
        b.select(condition, then, otherwise)
    }
}

/// Appends the loop, which also carries the counter and the other parameters of the last pass to replace each group.
/// Those passes follow it.
fn replay(c: &mut Copier, search: &Stmt, groups: &[Group]) {
    let (body, given) = (&search.blocks[0], c.map.all(&search.operands));
    let none = [&[c.b.int(-1)], &given[1..]].concat();
    let initial = [&given[1..], &none.repeat(groups.len())].concat();
    let params = c.b.open_loop(&initial);
    let (own, noted) = params.split_at(body.params.len());

    // A condition may stand in a branch, so a variable takes it to the end of the pass.
    let mut conditions = FxHashMap::default();
    for condition in groups.iter().flat_map(|(update, _)| update.conditions()) {
        let (variable, no) = (c.b.variable(c.b.ty(condition)), c.b.bool(false));
        c.b.set(variable, no);
        conditions.insert(condition, variable);
    }
    let note_conditions = |c: &mut Copier, stmt: &Stmt| {
        if let (Op::Select | Op::If, Some(&condition)) = (&stmt.op, stmt.operands.first()) {
            conditions
                .get(&condition)
                .inspect(|&&variable| c.b.set(variable, c.map.get(condition)));
        }
        if stmt.op == Op::Custom { c.copy_unedited(stmt) } else { c.copy(stmt) }
    };
    let mut map = c.map.clone();
    map.bind(&body.params, own);
    let mut yields = Copier::new(c.b, map, &note_conditions).statements(body);
    for ((update, _), last) in groups.iter().zip(noted.chunks(own.len())) {
        let has_replaced = update.has_replaced(c.b, &conditions);
        yields
            .extend(own.iter().zip(last).map(|(&now, &last)| c.b.select(has_replaced, now, last)));
    }
    let (block, results) = (c.b.close(params, yields), c.b.fresh_like(&initial));
    let results = c.b.nest(Op::Loop, &[&given[..1], &initial].concat(), vec![block], results);
    let hold = |b: &mut Builder, value| match b.ty(value).is_float() {
        true => b.unary(Unary::StopGradient, value),
        false => value,
    };
    let results = Values::from_iter(results.into_iter().map(|result| hold(c.b, result)));
    c.map.bind(&search.results, &results);

    for ((_, positions), last) in
        groups.iter().zip(results[search.results.len()..].chunks(none.len()))
    {
        let pick = |values: &[Value]| Values::from_iter(positions.iter().map(|k| values[k + 1]));
        let is_kept = c.b.binary_with(Binary::Lt, last[0], 0);
        c.b.open();
        let mut map = c.map.clone();
        map.bind(&body.params, last);
        let next = Copier::new(c.b, map, &|c, stmt| c.copy_if_pure(stmt)).statements(body);
        let replayed = c.b.close(Values::new(), pick(&next));
        let found =
            c.b.branch(is_kept, Block { yields: pick(&given), ..Block::default() }, replayed);
        c.map.bind(&Vec::from_iter(positions.iter().map(|&k| search.results[k])), &found);
    }
}
