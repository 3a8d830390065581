//! A task as nests of loops, for the passes that split, interchange and tile them.
//!
//! A loop is *counted* if it makes a constant number of passes. The *axes* of a task are those of its domain,
//! and then its counted loops in program order. This analysis says which axes each value depends on, and
//! which loops and branches enclose each statement.

mod contraction;
mod reduction;
mod slice;
mod strides;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::{
    contraction::Contraction,
    reduction::{ReductionNest, is_running_sum, partial_results},
    slice::Slice,
};
use super::{Access, Accesses};
use crate::ir::{AccessKind, Axis, Block, Bound, Extent, Op, Reduction, Stmt, Task, Value};

/// A bit for each axis.
pub type AxisSet = u64;

/// Nothing is gained by restructuring a nest with fewer passes, over all iterations.
pub const LEAST_NEST_WORK: usize = 1 << 16;

/// Few subgroups have lanes from two rows of more than this length, and a launch of one is not small.
const LONG_ROW: usize = 512;

#[derive(Clone, Copy)]
pub struct NestAxis {
    /// The index of the domain, or the counter of the loop.
    pub index: Value,
    pub extent: Extent,
}

/// The condition of a branch, and its value in the arm that is meant.
pub type Guard = (Value, bool);

/// A statement that has an effect or is a counted loop, and that no other kind of loop encloses.
pub struct Placed<'a> {
    pub stmt: &'a Stmt,
    /// Outermost first.
    pub guards: Vec<Guard>,
    pub loops: AxisSet,
    /// The accesses that come before it in the text of the task.
    pub accesses_before: usize,
}

impl Placed<'_> {
    /// Its own inputs, and the conditions that it runs under.
    pub fn inputs(&self) -> Vec<Value> {
        self.guards.iter().map(|guard| guard.0).chain(self.stmt.inputs()).collect()
    }
}

pub struct Nests<'a> {
    pub task: &'a Task,
    pub axes: Vec<NestAxis>,
    /// In program order.
    pub placed: Vec<Placed<'a>>,
    pub accesses: Accesses,
    /// How many workgroups run the task side by side, each on data of its own.
    pub copies: usize,
    /// By value.
    dependences: Vec<AxisSet>,
    definitions: Vec<Option<&'a Stmt>>,
    in_loops: FxHashSet<Value>,
    /// The number of the access that gives each loaded value.
    loads: FxHashMap<Value, usize>,
    accesses_seen: usize,
}

/// What encloses a block.
#[derive(Clone, Default)]
struct Context {
    guards: Vec<Guard>,
    loops: AxisSet,
    /// It is in a loop that is not counted, or in a derivative rule.
    is_opaque: bool,
}

impl<'a> Nests<'a> {
    /// `None` if the task has no loop, or the size of its domain is not known before the launch.
    pub fn of(task: &'a Task) -> Option<Self> {
        task.body.any(|stmt| stmt.op == Op::Loop).then(|| Self::of_any(task)).flatten()
    }

    /// The same for a task with or without loops.
    pub fn of_any(task: &'a Task) -> Option<Self> {
        let extent = |axis: &Axis| match axis.start {
            Bound::Const(start) => Some(Extent { start, len: axis.known_len()? }),
            _ => None,
        };
        let axes = task.body.params.iter().zip(&task.domain);
        let axes = axes.map(|(&index, axis)| Some(NestAxis { index, extent: extent(axis)? }));
        let mut this = Self {
            task,
            axes: axes.collect::<Option<_>>()?,
            placed: Vec::new(),
            accesses: Accesses::of(task),
            copies: 1,
            dependences: vec![0; task.types.len()],
            definitions: vec![None; task.types.len()],
            in_loops: FxHashSet::default(),
            loads: FxHashMap::default(),
            accesses_seen: 0,
        };
        for (axis, index) in task.body.params.iter().enumerate() {
            this.dependences[index.index()] = 1 << axis;
        }
        this.block(&task.body, &Context::default());
        Some(this)
    }

    pub fn domain(&self) -> AxisSet {
        (1 << self.task.domain.len()) - 1
    }

    /// The numbers of the axes in a set, in ascending order.
    pub fn members(&self, axes: AxisSet) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.axes.len()).filter(move |axis| axes >> axis & 1 == 1)
    }

    /// The number of points that these axes span.
    pub fn size(&self, axes: AxisSet) -> usize {
        self.members(axes).map(|axis| self.axes[axis].extent.len).fold(1, usize::saturating_mul)
    }

    /// The axis whose index or counter this is.
    pub fn axis_of(&self, index: Value) -> Option<usize> {
        self.axes.iter().position(|axis| axis.index == index)
    }

    /// The axis of a counted loop.
    pub fn axis_of_loop(&self, stmt: &Stmt) -> Option<usize> {
        self.axis_of(stmt.blocks.first().filter(|_| stmt.op == Op::Loop)?.params[0])
    }

    pub fn is_loop_of(&self, stmt: &Stmt, axes: AxisSet) -> bool {
        self.axis_of_loop(stmt).is_some_and(|axis| axes >> axis & 1 == 1)
    }

    /// The axes that any of the values depends on.
    pub fn dependence(&self, values: &[Value]) -> AxisSet {
        values.iter().fold(0, |all, value| all | self.dependences[value.index()])
    }

    /// `None` for a parameter of a block.
    pub fn definition(&self, value: Value) -> Option<&'a Stmt> {
        self.definitions[value.index()]
    }

    pub fn is_in_loop(&self, value: Value) -> bool {
        self.in_loops.contains(&value)
    }

    /// Whether the lanes of a GPU's subgroups all come to an access in a loop, and there to the same element.
    pub fn is_uniform(&self, access: &Placed) -> bool {
        let Some(lanes) = self.members(self.domain()).next_back() else { return false };
        let steering = Vec::from_iter(
            access.guards.iter().map(|guard| guard.0).chain(access.stmt.indices().iter().copied()),
        );
        access.loops != 0
            && self.size(1 << lanes) > LONG_ROW
            && self.dependence(&steering) >> lanes & 1 == 0
            && !self.slice(&steering, |_, _| false).is_carried
    }

    pub fn is_adjoint(&self) -> bool {
        self.accesses.groups().any(|group| self.task.slots[group[0].component.slot].binding.adjoint)
    }

    /// Whether a load gives the same value before, during and after the launch.
    pub fn is_repeatable(&self, load: &Stmt) -> bool {
        let (load, group) = self.access(self.loads[&load.result()], load);
        !group.iter().any(|other| other.writes() && self.accesses.can_coincide(other, load))
    }

    /// Whether an add can be made after the launch: its iteration does not go on to see the element.
    pub fn can_wait(&self, add: &Placed) -> bool {
        let (add, group) = self.access(add.accesses_before, add.stmt);
        let sees = |other: &Access| {
            other.touch != AccessKind::Accumulate(Reduction::Add)
                && add.can_precede(other)
                && self.accesses.can_coincide(add, other)
        };
        !group.iter().any(sees)
    }

    /// Whether a loop, with the loads ahead of it, does the same if it runs before the rest of the task.
    pub fn can_run_first(&self, outermost: &Placed) -> bool {
        let (start, mut end) = (outermost.accesses_before, outermost.accesses_before);
        outermost.stmt.walk(&mut |stmt| end += usize::from(stmt.op.access().is_some()));
        let is_reordered = |early: &Access, late: &Access| match late.number < start {
            true => early.writes() && !late.writes() && early.can_precede(late),
            false => late.number < end && !early.commutes_with(late),
        };
        self.accesses.groups().all(|group| {
            group.iter().take_while(|early| early.number < start).all(|early| {
                !group.iter().any(|late| {
                    is_reordered(early, late) && self.accesses.can_coincide(early, late)
                })
            })
        })
    }

    /// Whether each index of an access is sure to be inside its field.
    pub fn is_in_bounds(&self, access: &Stmt) -> bool {
        let axes = access.op.access().map(|(of, _)| self.task.layout(of.slot).axes());
        let mut indices = access.indices().iter().zip(axes.unwrap_or_default());
        indices.all(|(&index, &extent)| self.accesses.ranges().is_within(index, extent))
    }

    /// The access with this number, and all accesses to its component.
    fn access(&self, number: usize, stmt: &Stmt) -> (&Access, &[Access]) {
        let (component, _) = stmt.op.access().expect("the statement is an access");
        let mut groups = self.accesses.groups();
        let group = groups.find(|group| group[0].component == component).expect("it has a group");
        (&group[group.partition_point(|access| access.number < number)], group)
    }

    fn block(&mut self, block: &'a Block, context: &Context) {
        for stmt in &block.stmts {
            let passes = self.passes(stmt).filter(|_| !context.is_opaque);
            if passes.is_some() || stmt.op.has_effect() && !context.is_opaque {
                let (guards, accesses_before) = (context.guards.clone(), self.accesses_seen);
                self.placed.push(Placed { stmt, guards, loops: context.loops, accesses_before });
            }
            if let Op::Load(_) = stmt.op {
                self.loads.insert(stmt.result(), self.accesses_seen);
            }
            self.accesses_seen += usize::from(stmt.op.access().is_some());
            match stmt.op {
                Op::If => self.branch(stmt, context),
                _ => self.other(stmt, passes, context),
            }
            for &result in &stmt.results {
                self.definitions[result.index()] = Some(stmt);
                self.in_loops.extend((context.loops != 0).then_some(result));
            }
        }
    }

    /// Those of a counted loop, if there is a bit left for it.
    fn passes(&self, stmt: &Stmt) -> Option<usize> {
        let constant = |value| match self.definition(value)?.op {
            Op::Const(constant) => Some(constant.to_i64()),
            _ => None,
        };
        let body = stmt.blocks.first().filter(|_| stmt.op == Op::Loop)?;
        let is_counted = constant(body.yields[0])? != 0 && self.axes.len() < AxisSet::BITS as usize;
        usize::try_from(constant(stmt.operands[0])?).ok().filter(|&passes| is_counted && passes > 0)
    }

    fn branch(&mut self, stmt: &'a Stmt, context: &Context) {
        for (arm, holds) in stmt.blocks.iter().zip([true, false]) {
            let guards = [&context.guards[..], &[(stmt.operands[0], holds)]].concat();
            self.block(arm, &Context { guards, ..*context });
        }
        for (k, result) in stmt.results.iter().enumerate() {
            let inputs = [stmt.operands[0], stmt.blocks[0].yields[k], stmt.blocks[1].yields[k]];
            self.dependences[result.index()] = self.dependence(&inputs);
        }
    }

    fn other(&mut self, stmt: &'a Stmt, passes: Option<usize>, context: &Context) {
        let mut axes = self.dependence(&stmt.operands);
        if let Op::Recall(_) | Op::FetchAdd(_) = stmt.op {
            axes = self.domain() | context.loops;
        }
        for nested in &stmt.blocks {
            let mut own = 0;
            if let Some(len) = passes {
                own = 1 << self.axes.len();
                self.axes
                    .push(NestAxis { index: nested.params[0], extent: Extent { start: 0, len } });
                nested.params.iter().for_each(|param| self.dependences[param.index()] = own);
            }
            let is_opaque = passes.is_none();
            self.block(
                nested,
                &Context { loops: context.loops | own, is_opaque, ..context.clone() },
            );
            axes |= self.dependence(&nested.yields) & !own;
        }
        stmt.results.iter().for_each(|result| self.dependences[result.index()] = axes);
    }
}
