//! Turns the coordinates in a task into indices of buffers, and its domain into one over a buffer.
//!
//! Races are guarded between the two steps, while the accesses still have the user's coordinates.
//!
//! ```text
//! parallel c over x:   =>   parallel b in blocks, k in block:   =>   parallel b in blocks, k in block:
//!   y[c + 1] = x[c]           if active[b]:                            if active[b]:
//!                               c = origin[b] + k                        c = origin[b] + k
//!                               y[c + 1] = x[c]                          y[table[(c + 1) / 4], (c + 1) % 4] = x[b, k]
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    BoundTask,
    addresses::{Addresses, OwnCell},
    stencil::{Stencil, StencilOffsets},
};
use crate::{
    analysis::{self, Accesses, Ranges},
    fields::{Kind, Node, Part, Placement, Registry, StorageId},
    ir::{
        AccessKind, Binary, Block, Builder, Component, Extent, Failure, Op, Reduction, Stmt,
        StructureOp, Task, Value, Values,
    },
};

const UNALLOCATED: &str = "a cell of a sparse field is written that has no block";

/// What [`lower_tree_accesses`] needs to know of a task from before its races were guarded.
pub struct TreeLoop {
    visit: Option<VisitedCell>,
    observed: Vec<Node>,
    unguarded: Task,
}

/// The first step. `None` if the task has only plain fields.
pub fn lower_tree_loop(
    task: &mut Task,
    storages: &mut Vec<StorageId>,
    registry: &Registry,
) -> Option<TreeLoop> {
    storages.iter().find_map(|&storage| registry.node(storage))?;
    let (bound, mut observed) = (BoundTask::take(task, storages), Vec::new());
    for (node, _) in bound.nodes_of(StructureOp::Activate, registry) {
        observed.extend(node.path().filter(|node| bound.observes(node, registry)));
    }
    let visit;
    (BoundTask { task: *task, storages: *storages }, visit) = lower_domain(bound, registry);
    Some(TreeLoop { visit, observed, unguarded: task.clone() })
}

/// The second step. Every slot has a storage, those that the guards have added too.
pub fn lower_tree_accesses(
    task: &mut Task,
    storages: &mut Vec<StorageId>,
    registry: &mut Registry,
    TreeLoop { visit, observed, unguarded }: TreeLoop,
) {
    for (slot, &table) in task.slots.iter().zip(&*storages) {
        let node = slot.guards.and_then(|guarded| registry.node(storages[guarded]));
        node.into_iter().for_each(|node| registry.settle(table, node));
    }
    let (visit, bound) = (visit.filter(|_| *task == unguarded), BoundTask::take(task, storages));
    BoundTask { task: *task, storages: *storages } =
        lower_accesses(bound, registry, visit, TreeLoopKind::Run { observed });
}

/// Lowers a task whose activations are to mark the cells of `pointer`, and do nothing else.
pub fn lower_marking(bound: BoundTask, registry: &Registry, pointer: &Node) -> BoundTask {
    let (bound, visit) = lower_domain(bound, registry);
    lower_accesses(bound, registry, visit, TreeLoopKind::Mark(pointer.clone()))
}

enum TreeLoopKind {
    /// The flags of the `observed` nodes must not change yet.
    Run {
        observed: Vec<Node>,
    },
    Mark(Node),
}

/// The cell that an iteration visits, as the user's code knows it.
struct VisitedCell {
    cell: OwnCell,
    coordinates: Values,
    axes: Vec<Extent>,
}

/// Keeps what the coordinates prove of races: indices of buffers will prove much less.
fn note_sole_stores(bound: &mut BoundTask) {
    let accesses = Accesses::unconditional(&bound.task);
    for group in accesses.groups() {
        let mut stores = group.iter().filter(|access| access.touch == AccessKind::Store);
        if stores.all(|store| accesses.is_exclusive(store)) {
            let Component { slot, index } = group[0].component;
            bound.task.slots[slot].sole_stores.insert(index);
        }
    }
}

fn lower_domain(mut bound: BoundTask, registry: &Registry) -> (BoundTask, Option<VisitedCell>) {
    note_sole_stores(&mut bound);
    let visit_of = |stmt: &Stmt| match stmt.op {
        Op::Structure(component, StructureOp::Visit) => Some((component.slot, stmt.clone())),
        _ => None,
    };
    let Some((slot, visit)) = bound.task.body.stmts.iter().find_map(visit_of) else {
        return (bound, None);
    };
    let node = registry.node(bound.storages[slot]).expect("only nested fields are visited");
    let axes = bound.task.layout(slot).axes().to_vec();
    let (mut this, body) = Addresses::reopen(bound, registry);
    this.b.source = visit.source;
    let (params, cell) = this.visit(Placement::cells_of(&node));
    for ((&coordinate, &position), axis) in visit.operands.iter().zip(&cell.position).zip(&axes) {
        // On an axis of one cell, the coordinate is a constant.
        if body.params.contains(&coordinate) {
            let (start, results) = (this.b.int(axis.start), Values::from_slice(&[coordinate]));
            this.b.nest(Op::Binary(Binary::Add), &[position, start], Vec::new(), results);
        }
    }
    let is_active = this.is_active(&node, &cell.position);
    this.when(is_active, |this| {
        let rest = body.stmts.into_iter().filter(|stmt| visit_of(stmt).is_none());
        rest.for_each(|stmt| drop(this.b.push(stmt)));
    });
    (this.close(params), Some(VisitedCell { cell, coordinates: visit.operands, axes }))
}

fn lower_accesses(
    mut bound: BoundTask,
    registry: &Registry,
    visit: Option<VisitedCell>,
    purpose: TreeLoopKind,
) -> BoundTask {
    // The task that marks blocks and the one that writes to them must find the same cells.
    let activated = bound.nodes_of(StructureOp::Activate, registry);
    bound.task.keeps_sum_order = activated.iter().any(|(node, _)| node.pointer().is_some());
    let (offsets, ranges) = (analysis::Offsets::of(&bound.task), Ranges::of(&bound.task));
    let (mut this, body) = Addresses::reopen(bound, registry);
    let BoundTask { task, storages } = &mut this.bound;
    let fields = task.slots.iter_mut().zip(storages).map(|(slot, &mut storage)| {
        let node = registry.node(storage)?;
        let axes = slot.layout.axes().to_vec();
        slot.layout = registry.lay_out(storage, &slot.layout);
        Some((Placement::cells_of(&node), axes))
    });
    let fields = fields.collect();
    this.own = visit.as_ref().map(|visit| visit.cell.clone());
    let mut pass = Lowering { this, fields, visit, purpose, offsets, ranges };
    pass.statements(&body);
    pass.this.finish(body.params)
}

struct Lowering<'a> {
    this: Addresses<'a>,
    /// By slot: the placement and the coordinates of those that need lowering.
    fields: Vec<Option<(Placement, Vec<Extent>)>>,
    visit: Option<VisitedCell>,
    purpose: TreeLoopKind,
    offsets: analysis::Offsets,
    ranges: Ranges,
}

/// By slot and bases.
type Stencils = FxHashMap<(usize, Values), Stencil>;

impl Lowering<'_> {
    /// The component and the coordinates, if the statement is about a cell that needs lowering.
    fn cell_of<'s>(&self, stmt: &'s Stmt) -> Option<(Component, &'s [Value])> {
        let component = match stmt.op {
            Op::Structure(component, _) => component,
            _ => stmt.op.access()?.0,
        };
        self.fields.get(component.slot)?.as_ref().map(|_| (component, stmt.indices()))
    }

    fn stencils(&self, block: &Block) -> Stencils {
        let mut stencils = Stencils::default();
        for stmt in block.stmts.iter().filter(|stmt| !is_clear(stmt)) {
            let Some((Component { slot, .. }, at)) = self.cell_of(stmt) else { continue };
            let (Some((placement, axes)), place) = (&self.fields[slot], self.offsets.place(at))
            else {
                continue;
            };
            let new =
                || Stencil::new(placement.clone(), axes, &place, self.distance(&place.bases, axes));
            let stencil = stencils.entry((slot, place.bases.clone())).or_insert_with(new);
            let is_known = self.is_visited(slot, at) || self.this.task().slots[slot].bookkeeping;
            let is_doubtful =
                |&axis: &usize| !is_known && !self.ranges.is_within(at[axis], axes[axis]);
            stencil.include(&place.offsets, (0..at.len()).filter(is_doubtful));
            if matches!(stmt.op, Op::Structure(_, StructureOp::Activate)) {
                stencil.activated.insert(place.offsets);
            }
        }
        stencils
    }

    /// The position of the cell at `bases` in a field with these `axes`, less that of the visited cell in its own.
    fn distance(&self, bases: &[Value], axes: &[Extent]) -> Option<StencilOffsets> {
        let visit = self.visit.as_ref().filter(|visit| visit.axes.len() == axes.len())?;
        let along = |axis: usize| {
            let (own, (base, offset)) =
                (visit.coordinates[axis], self.offsets.split(visit.coordinates[axis]));
            let ahead =
                (bases[axis] == base).then_some(-offset).or((bases[axis] == own).then_some(0))?;
            ahead.checked_add(visit.axes[axis].start)?.checked_sub(axes[axis].start)
        };
        (0..axes.len()).map(along).collect()
    }

    fn is_visited(&self, slot: usize, at: &[Value]) -> bool {
        let both = self.visit.as_ref().zip(self.fields[slot].as_ref());
        both.is_some_and(|(visit, (_, axes))| visit.coordinates[..] == *at && visit.axes == *axes)
    }

    fn statements(&mut self, block: &Block) {
        let (mut stencils, mut changes) = (self.stencils(block), FxHashSet::default());
        for stmt in block.stmts.iter().filter(|stmt| !is_clear(stmt)) {
            let mut nested = |block: &Block| {
                self.this.b.open();
                self.statements(block);
                self.this.b.close(block.params.clone(), block.yields.clone())
            };
            let blocks = stmt.blocks.iter().map(&mut nested).collect();
            self.this.b.source = stmt.source;
            let Some((component, at)) = self.cell_of(stmt) else {
                self.this.b.nest(stmt.op.clone(), &stmt.operands, blocks, stmt.results.clone());
                continue;
            };
            // Every scalar of an element asks for the same change.
            if let Op::Structure(_, verb @ (StructureOp::Activate | StructureOp::Deactivate)) =
                stmt.op
                && !changes.insert((component.slot, verb, at))
            {
                continue;
            }
            let place = self.offsets.place(at);
            let stencil = stencils.get_mut(&(component.slot, place.bases));
            self.stmt(stmt, component, stencil.expect("each cell has a stencil"), &place.offsets);
        }
    }

    fn stmt(
        &mut self,
        stmt: &Stmt,
        of: Component,
        stencil: &mut Stencil,
        offsets: &StencilOffsets,
    ) {
        let (node, at) = (stencil.placement.node.clone(), stmt.indices());
        let own = self.this.own.clone().filter(|_| self.is_visited(of.slot, at));
        let this = &mut self.this;
        if let (Op::Structure(_, StructureOp::Activate), TreeLoopKind::Mark(pointer)) =
            (&stmt.op, &self.purpose)
        {
            return mark(this, stencil, offsets, pointer);
        }
        let (registry, storage) = (this.registry, this.bound.storages[of.slot]);
        stencil.check(&mut this.b, || registry.name(storage, of.index));
        let position = |b: &mut Builder| match &own {
            Some(own) => own.position.clone(),
            None => stencil.position(b, offsets),
        };
        let (op, mut operands) = match (&stmt.op, node.switch(), &self.purpose) {
            (Op::Structure(_, StructureOp::Activate), _, TreeLoopKind::Run { observed }) => {
                return activate(this, stencil, offsets, observed);
            }
            (&Op::Structure(_, verb), Some(switch), _) => {
                let position = position(&mut this.b);
                let flag = this.flag(&node, &position, &switch);
                if verb == StructureOp::Deactivate {
                    let yes = this.b.bool(true);
                    return this.store(switch.part(Part::Doomed), 0, &flag, yes);
                }
                (Op::Load(this.component(switch.part(Part::Active), 0)), flag)
            }
            (op, ..) => match own.filter(|_| stencil.neighbour(this, offsets).is_none()) {
                Some(own) => (op.clone(), this.locate(&stencil.placement, &own.position)),
                None => (op.clone(), stencil.locate(this, offsets)),
            },
        };
        operands.extend_from_slice(&stmt.operands[at.len()..]);
        if matches!(op, Op::Store(_)) && guards_pooled_lengths(this, of.slot, &node) {
            // Lists that have no block can be emptied, and must not seem to meet in block zero.
            let is_present = this.b.binary_with(Binary::Ne, operands[0], 0);
            return this.when(is_present, |this| this.b.effect(op, &operands));
        }
        this.b.nest(op, &operands, Vec::new(), stmt.results.clone());
    }
}

/// Whether the slot is the stamp table for the lengths of the lists in `node`, and those lie in a pool.
fn guards_pooled_lengths(this: &Addresses, slot: usize, node: &Node) -> bool {
    this.task().slots[slot].guards.is_some_and(|guarded| {
        let lengths = (Part::Lengths, this.bound.storages[guarded]);
        node.pointer().is_some() && node.storages().contains(&lengths)
    })
}

fn is_clear(stmt: &Stmt) -> bool {
    matches!(stmt.op, Op::Structure(_, StructureOp::Clear))
}

/// A cell that is outside gets no mark: the task itself will report it.
fn mark(this: &mut Addresses, stencil: &Stencil, offsets: &StencilOffsets, pointer: &Node) {
    let Some(must) = stencil.must_activate(&mut this.b, offsets, pointer) else { return };
    let is_inside = stencil.is_inside(&mut this.b);
    let must = this.b.binary(Binary::And, must, is_inside);
    this.when(must, |this| {
        let position = stencil.origin(this, pointer, offsets);
        let entry = this.locate(&Placement::entries(pointer), &position);
        // Threads that stored to one mark would fight over its cache line.
        let (marks, one) = (this.component(pointer.part(Part::Marks), 0), this.b.int(1));
        this.b.write(Op::Accumulate(marks, Reduction::Add), &entry, one);
    });
}

fn activate(
    this: &mut Addresses,
    stencil: &mut Stencil,
    offsets: &StencilOffsets,
    observed: &[Node],
) {
    let node = stencil.placement.node.clone();
    // Block zero must keep its zeros, even after a task that marks has failed.
    if node.pointer().is_some_and(|p| stencil.must_activate(&mut this.b, offsets, &p).is_some()) {
        let block = stencil.locate(this, offsets)[0];
        let is_present = this.b.binary_with(Binary::Ne, block, 0);
        this.b.assert(is_present, Failure::Message(UNALLOCATED.into()), &[]);
    }
    for mask in node.path().filter(|node| node.kind == Kind::Bitmasked) {
        if stencil.must_activate(&mut this.b, offsets, &mask).is_some() {
            let position = stencil.position(&mut this.b, offsets);
            let (flag, yes) = (this.flag(&node, &position, &mask), this.b.bool(true));
            let part = if observed.contains(&mask) { Part::Wanted } else { Part::Active };
            this.store(mask.part(part), 0, &flag, yes);
        }
    }
}
