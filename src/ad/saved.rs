//! Saves the values that `cut` has chosen in logs, so that an adjoint needs nothing that they are computed from.
//!
//! The task stores them. Its adjoint loads a value wherever it would have used the one that it recomputed.
//!
//! ```text
//! s = u[i - 1] + u[i + 1]   =>   to run:    s = u[i - 1] + u[i + 1]; log[i] = s; y[i] = k[i] * s
//! y[i] = k[i] * s                adjoint:   k_adjoint[i] += y_adjoint[i] * log[i]; ...
//! ```
//!
//! A log has a cell for each iteration that needs the value, and a component for each value that just those
//! iterations need. Along each axis it leaves out one gap, such as that between two borders.

use rustc_hash::FxHashMap;

use super::{activity::Activity, log::add_log};
use crate::{
    analysis::{Interval, Region, Regions},
    ir::{
        Binary, Block, Builder, Component, ComponentSet, Extent, MAX_COMPONENTS, Op, Refusal, Stmt,
        Task, Unary, Value, ValueMap, Values, rewrite,
    },
    opt::simplify_integers,
};

/// By a value that an adjoint recomputes: the value of the task that it is a copy of.
pub(super) type Originals = FxHashMap<Value, Value>;

#[derive(Clone, PartialEq)]
pub struct SavedValue {
    pub value: Value,
    /// The iterations that have a cell in its log. It has at most one gap along each axis.
    pub region: Region,
}

/// Whether the tangents of the adjoint are as accurate if values are saved. Those of quotients and norms skip
/// intermediate values (`partials`), which they could not do across a log.
pub fn keeps_second_order(task: &Task, active: &[ComponentSet]) -> Result<bool, Refusal> {
    let activity = Activity::of_task(task, active)?;
    Ok(!task.body.any(|stmt| match stmt.op {
        Op::Binary(Binary::Div) => activity.value(stmt.operands[1]),
        Op::Norm | Op::Unary(Unary::Sqrt) | Op::Binary(Binary::MulOrZero) => {
            activity.value(stmt.result())
        }
        _ => false,
    }))
}

pub fn save_values(task: &mut Task, saved: &[SavedValue]) {
    let (mut groups, mut places) = (Vec::<Vec<&SavedValue>>::new(), FxHashMap::default());
    for saved in saved {
        let has_room = |group: &&mut Vec<&SavedValue>| {
            group[0].region == saved.region && group.len() < MAX_COMPONENTS
        };
        match groups.iter_mut().find(has_room) {
            Some(group) => group.push(saved),
            None => groups.push(vec![saved]),
        }
    }
    for group in groups {
        let region = &group[0].region;
        let packed = |runs: &Vec<Interval>| Extent {
            len: runs.iter().map(|run| run.extent().len).sum(),
            ..runs[0].extent()
        };
        let types = group.iter().map(|saved| task.ty(saved.value)).collect();
        let slot = add_log(task, region.0.iter().map(packed).collect(), types);
        task.slots[slot].is_race_free = true;
        places.extend(
            group
                .iter()
                .zip(0..)
                .map(|(saved, index)| (saved.value, (Component { slot, index }, region))),
        );
    }
    let indices = task.body.params.clone();
    rewrite(task, |b, stmt| {
        let results = b.push(stmt);
        for (&value, &(to, region)) in
            results.iter().filter_map(|value| Some((value, places.get(value)?)))
        {
            let has_cell = region.emit_contains(b, &indices);
            b.when(has_cell, |b| {
                let cell = cell_of(b, &indices, region);
                b.write(Op::Store(to), &cell, value)
            });
        }
        results
    });
    simplify_integers(task);
}

/// The cell of an iteration in the log for a region.
fn cell_of(b: &mut Builder, indices: &[Value], region: &Region) -> Values {
    let coordinate = |(&index, runs): (&Value, &Vec<Interval>)| {
        let [before, after] = runs[..] else { return index };
        let closed_up = b.binary_with(Binary::Add, index, (before.high + 1 - after.low) as f64);
        let is_before = b.binary_with(Binary::Le, index, before.high as f64);
        b.select(is_before, index, closed_up)
    };
    indices.iter().zip(&region.0).map(coordinate).collect()
}

/// The stores of a task to its logs.
pub(super) struct Saves<'a> {
    /// By the value, with the iterations that it runs in.
    stores: FxHashMap<Value, (&'a Stmt, Region)>,
    definitions: FxHashMap<Value, &'a Stmt>,
}

impl<'a> Saves<'a> {
    /// Also gives the task without them. `None` if it has none.
    pub fn of(task: &'a Task) -> Option<(Self, Task)> {
        let is_save = |stmt: &Stmt| stmt.op.written().is_some_and(|to| task.slots[to.slot].is_log);
        let regions = task.body.any(is_save).then(|| Regions::of(task))?;
        let (mut stores, mut definitions) = (FxHashMap::default(), FxHashMap::default());
        regions.walk(&task.body, regions.domain(), &mut |stmt, region| {
            stores.extend(is_save(stmt).then(|| (stmt.value(), (stmt, region.clone()))));
            definitions.extend(stmt.op.is_arithmetic().then(|| (stmt.result(), stmt)));
        });
        let mut rest = task.clone();
        rewrite(&mut rest, |b, stmt| if is_save(&stmt) { Values::new() } else { b.push(stmt) });
        Some((Self { stores, definitions }, rest))
    }

    /// Replaces the uses of the saved values in the adjoint by loads.
    pub fn load_in(&self, adjoint: &mut Task, originals: &Originals) {
        let (regions, mut b) = (Regions::of(adjoint), Builder::new(adjoint.types.clone()));
        let loader = SaveLoader { saves: self, originals, regions: &regions };
        loader.statements(&mut b, &adjoint.body, regions.domain());
        let indices = adjoint.body.params.clone();
        b.finish(adjoint, indices);
    }

    /// Appends a copy of the arithmetic that gives a coordinate in a log.
    fn coordinate(&self, b: &mut Builder, value: Value) -> Value {
        let Some(stmt) = self.definitions.get(&value) else { return value };
        let operands = Values::from_iter(stmt.operands.iter().map(|&x| self.coordinate(b, x)));
        b.emit(stmt.op.clone(), &operands, b.ty(value))
    }
}

struct SaveLoader<'a> {
    saves: &'a Saves<'a>,
    originals: &'a Originals,
    regions: &'a Regions<'a>,
}

impl SaveLoader<'_> {
    /// Gives the yields.
    fn statements(&self, b: &mut Builder, block: &Block, region: &Region) -> Values {
        for stmt in &block.stmts {
            b.source = stmt.source;
            if stmt.op == Op::If {
                let condition = self.loaded(b, stmt.operands[0], region);
                let arms = [0, 1].map(|number| {
                    b.open();
                    let region = self.regions.of_nested(stmt, number, region);
                    let yields = self.statements(b, &stmt.blocks[number], &region);
                    b.close(Values::new(), yields)
                });
                b.source = stmt.source;
                b.nest(Op::If, &[condition], arms.into(), stmt.results.clone());
            } else {
                let (mut stmt, mut map) = (stmt.clone(), ValueMap::default());
                stmt.inputs()
                    .for_each(|input| map.bind(&[input], &[self.loaded(b, input, region)]));
                replace_inputs(&mut stmt, &map);
                b.push(stmt);
            }
        }
        block.yields.iter().map(|&value| self.loaded(b, value, region)).collect()
    }

    /// What a statement that runs in `region` uses for a value.
    fn loaded(&self, b: &mut Builder, value: Value, region: &Region) -> Value {
        let save = self.originals.get(&value).and_then(|original| self.saves.stores.get(original));
        match save {
            Some((store @ Stmt { op: Op::Store(from), .. }, saved))
                if saved.join(region) == *saved =>
            {
                let cell =
                    Values::from_iter(store.indices().iter().map(|&x| self.saves.coordinate(b, x)));
                b.load(*from, &cell, b.ty(value))
            }
            _ => value,
        }
    }
}

fn replace_inputs(stmt: &mut Stmt, map: &ValueMap) {
    stmt.operands = map.all(&stmt.operands);
    for block in &mut stmt.blocks {
        block.stmts.iter_mut().for_each(|inner| replace_inputs(inner, map));
        block.yields = map.all(&block.yields);
    }
}
