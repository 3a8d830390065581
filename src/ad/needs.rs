//! Finds the values of a task that its adjoint needs, and what each of them is computed from. That is the graph in
//! which `cut` chooses what to keep.
//!
//! The adjoint is written once for this, and left unoptimised, so that each value which it recomputes is still a
//! copy of one in the task.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::{
    Products,
    activity::Activity,
    log::logged_values,
    reverse::plain_adjoint,
    saved::{Originals, SavedValue},
    watch::Watched,
};
use crate::{
    analysis::{Region, Regions},
    ir::{AccessKind, Block, Builder, ComponentSet, Op, Refusal, Stmt, Task, Threads, Value},
    opt::remove_dead_code,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Need {
    /// Its contents before the launch.
    Slot(usize),
    /// One of the task's.
    Value(Value),
    Adjoint,
}

#[derive(Default)]
pub struct Needs {
    /// The first of each is needed to compute the second.
    pub edges: Vec<(Need, Need)>,
    /// The values that the task could save, each with the bytes that this takes in a launch.
    pub candidates: BTreeMap<Value, (SavedValue, usize)>,
}

impl Needs {
    pub fn of(task: &Task, active: &[ComponentSet]) -> Result<Self, Refusal> {
        let activity = Activity::of_task(task, active)?;
        let (mut adjoint, originals) = plain_adjoint(task, &activity, Products::Plain)?;
        remove_dead_code(&mut adjoint.body);
        let mut finder = NeedFinder {
            adjoint: &adjoint,
            originals,
            regions: Regions::of(&adjoint),
            edges: Vec::from_iter(
                task.bound_cells().map(|cell| (Need::Slot(cell.slot), Need::Adjoint)),
            ),
            uses: BTreeMap::new(),
        };
        finder.block(&adjoint.body, &finder.regions.domain().clone(), &[]);
        let NeedFinder { mut edges, mut uses, .. } = finder;

        let logged = logged_values(task);
        edges.retain(|edge| !matches!(edge.1, Need::Value(value) if logged.contains(&value)));
        edges.sort_unstable();
        edges.dedup();
        let watched = Watched::of(task, active);
        let unwatchable = after_hidden_nan(task, &watched, &edges);
        let has_one_log = task.known_iterations().is_some() && Threads::of(task).is_none();
        uses.retain(|&value, region| {
            // Only an active value is still watched for a NaN when it comes from a log.
            has_one_log
                && !region.is_empty()
                && !unwatchable.contains(&value)
                && (activity.value(value) || !watched.contains(value))
        });
        let candidate = |(value, region): (Value, Region)| {
            let region = region.with_one_gap();
            let bytes = region.iterations().saturating_mul(task.ty(value).size());
            (value, (SavedValue { value, region }, bytes))
        };
        Ok(Self { edges, candidates: uses.into_iter().map(candidate).collect() })
    }
}

/// The values that are computed from an operation that could hide a NaN. If one of them were saved, the adjoint
/// might not repeat that operation, which is where the NaN is caught.
fn after_hidden_nan(task: &Task, watched: &Watched, edges: &[(Need, Need)]) -> FxHashSet<Value> {
    let (b, mut open, mut found) =
        (Builder::new(task.types.clone()), Vec::new(), FxHashSet::default());
    let hides =
        |stmt: &Stmt| matches!(stmt.op, Op::Call(_)) || !watched.hidden_by(&b, stmt).is_empty();
    task.body.walk(&mut |stmt| {
        if stmt.op != Op::If && stmt.any(hides) {
            open.extend(stmt.results.iter().copied());
        }
    });
    while let Some(value) = open.pop() {
        if found.insert(value) {
            let from = &edges[edges.partition_point(|edge| edge.0 < Need::Value(value))..];
            for edge in from.iter().take_while(|edge| edge.0 == Need::Value(value)) {
                open.extend(if let Need::Value(user) = edge.1 { Some(user) } else { None });
            }
        }
    }
    found
}

struct NeedFinder<'a> {
    adjoint: &'a Task,
    originals: Originals,
    regions: Regions<'a>,
    edges: Vec<(Need, Need)>,
    /// By a value of the task: the iterations in which the adjoint uses it.
    uses: BTreeMap<Value, Region>,
}

impl NeedFinder<'_> {
    /// What a value of the adjoint stands for.
    fn need(&self, value: Value) -> Need {
        self.originals.get(&value).map_or(Need::Adjoint, |&original| Need::Value(original))
    }

    fn note_use(&mut self, value: Value, users: &[Need], region: &Region) {
        let Need::Value(original) = self.need(value) else { return };
        self.edges.extend(users.iter().map(|&user| (Need::Value(original), user)));
        let all = self.uses.entry(original).or_insert_with(|| region.clone());
        *all = all.join(region);
    }

    /// `results` are those of the branch that the block is an arm of.
    fn block(&mut self, block: &Block, region: &Region, results: &[Value]) {
        for stmt in &block.stmts {
            let mut users = Vec::from_iter(stmt.results.iter().map(|&result| self.need(result)));
            users.extend(stmt.any(|inner| inner.op.has_effect()).then_some(Need::Adjoint));
            if stmt.op == Op::If {
                self.note_use(stmt.operands[0], &users, region);
                for (number, arm) in stmt.blocks.iter().enumerate() {
                    self.block(arm, &self.regions.of_nested(stmt, number, region), &stmt.results);
                }
                continue;
            }
            // Nothing within a loop is saved, so it counts as one operation.
            stmt.inputs().for_each(|input| self.note_use(input, &users, region));
            stmt.walk(&mut |inner| match inner.op.access() {
                Some((from, AccessKind::Load))
                    if !self.adjoint.slots[from.slot].binding.adjoint =>
                {
                    self.edges.extend(users.iter().map(|&user| (Need::Slot(from.slot), user)));
                }
                _ => {}
            });
        }
        for (&value, &result) in block.yields.iter().zip(results) {
            self.note_use(value, &[self.need(result)], region);
        }
    }
}
