//! Decides how a task is spread over lanes and threads, so that scatters need no atomics.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    edges::edge_list_of,
    interior::Interior,
    rows::{SlotRows, long_axis, rows_of},
};
use crate::{
    analysis::{Sharing, Variances, Weights, cost_with},
    compile::CpuKernel,
    ir::{Binary, Component, Op, Reduction, Stmt, Task, Type, Value},
};

/// A slot up to this size stays in a core's cache.
const NEAR_BYTES: usize = 128 << 10;
/// The instructions that take as long as an access to a larger slot.
const FAR_ACCESS: u64 = 4;

/// How the lanes of a vector iteration differ in a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Uniform,
    /// Lane `k` holds the first lane's value plus `k`.
    Consecutive,
    Varying,
}

/// Where a write goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WriteRoute {
    /// To the buffer: no thread that runs at the same time writes the element.
    Direct,
    /// To the buffer if the thread owns the cell, else to its copy of the slot, which is merged later.
    Private,
    /// Any accumulate but an add: its result does not depend on the order.
    Atomic,
}

/// How long an accumulate may wait for others to join it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    /// Until the next access to its component.
    Brief,
    /// An add, until the thread ends.
    Any,
    /// Until the thread ends, and all its terms go to one element.
    Sum,
}

#[derive(Default)]
pub struct CpuStrategy {
    /// Lowered, and serial unless its iterations can run in any order.
    pub task: Task,
    /// Along the last axis; one in a serial task.
    pub lanes: usize,
    pub classes: Vec<Class>,
    /// For the varying values in which each lane is a constant above the one before.
    pub steps: FxHashMap<Value, usize>,
    /// By access, in program order.
    pub routes: Vec<(WriteRoute, Delay)>,
    pub private_slots: Vec<usize>,
    /// That of the domain which threads share out. Its indices are the rows.
    pub axis: usize,
    /// For the accesses that do not take the private route.
    pub rows: Vec<SlotRows>,
    /// What those reach in one row, but for gathers and scatters.
    pub row_bytes: usize,
    /// No result depends on how the rows are cut, or on their order.
    pub is_unordered: bool,
    /// The indices by which the iterations are shared out, if not in order.
    pub edge_list: Option<Component>,
    pub interior: Option<Interior>,
    /// Threads that write directly stay this many rows apart.
    pub reach: usize,
    /// Roughly, the instructions of one vector iteration.
    pub cost: usize,
}

impl CpuStrategy {
    pub fn new(CpuKernel { task, sharing, lanes }: CpuKernel, threads: usize) -> Self {
        let mut accesses = Vec::new();
        task.body.walk(&mut |stmt| accesses.extend(stmt.op.access().map(|_| stmt)));
        let is_private = |(stmt, sharing): (&&Stmt, &Sharing)| match (&stmt.op, sharing) {
            (&Op::Accumulate(component, Reduction::Add), Sharing::Fixed | Sharing::Anywhere) => {
                (!task.domain.is_empty()).then_some(component.slot)
            }
            _ => None,
        };
        let mut private_slots: Vec<_> =
            accesses.iter().zip(&sharing).filter_map(is_private).collect();
        private_slots.sort_unstable();
        private_slots.dedup();
        let (mut reach, has_neighbours) =
            (0, sharing.iter().any(|s| matches!(s, Sharing::Near(_))));
        let mut route = |op: &Op, sharing: Sharing| match (op, sharing) {
            _ if task.domain.is_empty() => WriteRoute::Direct,
            (Op::Accumulate(_, Reduction::Min | Reduction::Max), _) => WriteRoute::Atomic,
            (_, Sharing::Exclusive) => WriteRoute::Direct,
            (_, Sharing::Near(rows)) => {
                reach = reach.max(rows);
                WriteRoute::Direct
            }
            (Op::Accumulate(_, Reduction::Add), _) => WriteRoute::Private,
            _ => WriteRoute::Atomic,
        };
        let delay = |op: &Op, sharing| match (op, sharing) {
            (_, Sharing::Fixed) => Delay::Sum,
            (Op::Accumulate(_, Reduction::Add), Sharing::Near(_) | Sharing::Anywhere) => Delay::Any,
            _ => Delay::Brief,
        };
        let routes = accesses.iter().zip(sharing);
        let routes: Vec<_> =
            routes.map(|(stmt, s)| (route(&stmt.op, s), delay(&stmt.op, s))).collect();
        let routed = |is_private: bool| {
            let all = accesses.iter().zip(&routes);
            all.filter(move |(_, (route, _))| (*route == WriteRoute::Private) == is_private)
                .map(|(&stmt, _)| stmt)
        };
        // Prints come in the order of the rows.
        let prints = task.body.any(|stmt| matches!(stmt.op, Op::Print(_)));
        let edge_list = edge_list_of(&task, routed(true)).filter(|_| !has_neighbours && !prints);
        let is_unordered =
            !task.domain.is_empty() && !has_neighbours && !prints && private_slots.is_empty();

        // Rows that were whole may be cut anywhere once they have been folded.
        if let Some(len) = lanes.folded_row.filter(|_| has_neighbours) {
            reach = (reach + 1) * len;
        }
        let inner = long_axis(&task, lanes.count, threads).filter(|&axis| axis > 0 && !prints);
        let (axis, reach) = inner
            .and_then(|axis| Some((axis, reach_along(&task, axis, &accesses, &routes)?)))
            .unwrap_or((0, reach));
        let rows = rows_of(&task, axis, routed(false));
        let row_bytes = rows.iter().filter_map(|rows| rows.bytes(&task)).sum();

        let (lanes, classes) = (lanes.count, classify(&task));
        let surcharge = |access: &Stmt| {
            // A log can grow between a launch and its replay, and the two must share out their sums alike.
            let is_large = |(of, _): (Component, _)| {
                !task.slots[of.slot].is_log && task.layout(of.slot).bytes() > NEAR_BYTES
            };
            match access.indices().iter().any(|index| classes[index.index()] == Class::Varying) {
                // A gather or a scatter costs about an instruction a lane.
                true => lanes as u64,
                false if access.op.access().is_some_and(is_large) => FAR_ACCESS,
                false => 0,
            }
        };
        let cost = cost_with(&task, Weights { access: 2, unknown_passes: 16 }, &surcharge) as usize;
        Self {
            interior: Interior::of(&task, lanes),
            steps: steps_of(&task, &classes),
            task,
            lanes,
            classes,
            routes,
            private_slots,
            axis,
            rows,
            row_bytes,
            is_unordered,
            edge_list,
            reach,
            cost,
        }
    }

    /// For a function, given which of its arguments vary across the lanes.
    pub fn of_function(function: &Task, varies: &[bool], lanes: usize) -> Self {
        let variances = Variances::of_function(function, varies);
        let class = |number| match lanes > 1 && variances.varies_along(0, Value(number)) {
            true => Class::Varying,
            false => Class::Uniform,
        };
        let classes = (0..function.types.len() as u32).map(class).collect();
        Self { task: function.clone(), lanes, classes, ..Self::default() }
    }

    pub fn class(&self, value: Value) -> Class {
        self.classes[value.index()]
    }
}

/// How far apart along `axis` two iterations can be that add directly to one element, if that is known.
fn reach_along(
    task: &Task,
    axis: usize,
    accesses: &[&Stmt],
    routes: &[(WriteRoute, Delay)],
) -> Option<usize> {
    let rows = rows_of(task, axis, accesses.iter().copied());
    let shared = accesses
        .iter()
        .zip(routes)
        .filter(|(_, route)| **route == (WriteRoute::Direct, Delay::Any));
    shared.filter_map(|(stmt, _)| stmt.op.written()).try_fold(0, |reach, component| {
        let [low, high] = rows.iter().find(|rows| rows.slot == component.slot)?.window?.offsets;
        Some(reach.max((high - low) as usize))
    })
}

fn classify(task: &Task) -> Vec<Class> {
    use Class::*;
    let Some(lane_index) = task.body.params.last() else { return vec![Uniform; task.types.len()] };
    let (variances, axis) = (Variances::of(task), task.domain.len() - 1);
    let class =
        |number| if variances.varies_along(axis, Value(number)) { Varying } else { Uniform };
    let mut classes: Vec<_> = (0..task.types.len() as u32).map(class).collect();
    classes[lane_index.index()] = Consecutive;
    task.body.walk(&mut |stmt| {
        if let (&Op::Binary(op), &[a, b]) = (&stmt.op, &stmt.operands[..])
            && let (Binary::Add, Uniform, Consecutive)
            | (Binary::Add | Binary::Sub, Consecutive, Uniform) =
                (op, classes[a.index()], classes[b.index()])
        {
            classes[stmt.result().index()] = Consecutive;
        }
    });
    classes
}

/// The indices that are consecutive but where they are clamped or wrap around, as those of a stencil at its borders.
pub fn wrapped_indices(strategy: &CpuStrategy) -> FxHashSet<Value> {
    use Binary::*;
    let mut wrapped = FxHashSet::default();
    strategy.task.body.walk(&mut |stmt| {
        let operands = match stmt.op {
            Op::Binary(Add | Sub | Min | Max | Rem | And) => &stmt.operands[..],
            Op::Select => &stmt.operands[1..],
            _ => return,
        };
        if operands
            .iter()
            .all(|own| strategy.class(*own) != Class::Varying || wrapped.contains(own))
        {
            wrapped.insert(stmt.result());
        }
    });
    wrapped
}

fn steps_of(task: &Task, classes: &[Class]) -> FxHashMap<Value, usize> {
    let (mut steps, mut constants) = (FxHashMap::default(), FxHashMap::default());
    task.body.walk(&mut |stmt| match (&stmt.op, &stmt.operands[..]) {
        (Op::Const(constant), _) if constant.ty == Type::I32 => {
            constants.extend(usize::try_from(constant.to_i64()).ok().map(|n| (stmt.result(), n)));
        }
        (&Op::Binary(op), &[a, b]) if classes[stmt.result().index()] == Class::Varying => {
            let step = |value: Value| match classes[value.index()] {
                Class::Uniform => Some(0usize),
                Class::Consecutive => Some(1),
                Class::Varying => steps.get(&value).copied(),
            };
            let found = (|| match op {
                Binary::Add => step(a)?.checked_add(step(b)?),
                Binary::Sub => step(a)?.checked_sub(step(b)?),
                Binary::Mul => step(a)?.checked_mul(*constants.get(&b)?),
                _ => None,
            })();
            steps.extend(found.filter(|&step| step > 0).map(|step| (stmt.result(), step)));
        }
        _ => {}
    });
    steps
}
