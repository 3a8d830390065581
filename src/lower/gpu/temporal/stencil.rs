//! Recognises a *stencil*: a task over a grid that writes only the cell of its iteration, and cannot fail.
//!
//! The last two axes of the domain are those of the grid. Any before them count the members of a batch.

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Access, Accesses, Interval, Ranges, Weights, cost_of, footprints},
    ir::{Binary, ComponentSet, Op, Stmt, Task, Type, Value},
    lower::insert_checks,
};

/// With neighbours further away, the halo would soon fill the tile.
const MAX_RADIUS: i128 = 4;

/// An index of the domain plus an offset, clamped to an interval.
#[derive(Clone, Copy)]
pub struct NearIndex {
    axis: usize,
    pub offset: i128,
    pub clamp: Interval,
}

impl NearIndex {
    fn at(self, index: i128) -> i128 {
        (index + self.offset).max(self.clamp.low).min(self.clamp.high)
    }

    /// Whether the clamp changes it anywhere in this range of the domain's index.
    pub fn is_clamped(self, Interval { low, high }: Interval) -> bool {
        [low, high].iter().any(|&end| self.at(end) != end + self.offset)
    }

    fn radius(self, Interval { low, high }: Interval) -> i128 {
        self.offset.abs().max((self.at(low) - low).abs()).max((self.at(high) - high).abs())
    }
}

/// How a task uses a slot at the cell of its iteration, and near that.
pub struct GridUse {
    /// For each axis of the slot before the last two: the axis of the batch that indexes it, or `None` if it has
    /// only one coordinate.
    pub leading: Vec<Option<usize>>,
    pub radius: [usize; 2],
    /// Those that it loads from other cells than its own.
    pub neighbours: ComponentSet,
    pub is_loaded: bool,
    pub is_written: bool,
    /// It stores to all of the slot, and uses none of the old contents.
    pub is_replaced: bool,
}

pub struct Stencil {
    pub(super) task: Task,
    /// The indices along each axis.
    pub(super) domain: Vec<Interval>,
    /// By slot. `None` for a table, which it only loads from, at any index.
    pub(super) uses: Vec<Option<GridUse>>,
    pub(super) near: FxHashMap<Value, NearIndex>,
    /// Roughly, the instructions of one iteration.
    pub(super) cost: u64,
}

impl Stencil {
    /// The task has a domain of constants, whose iterations run in any order.
    pub fn of(task: &Task) -> Option<Self> {
        let is_plain = |ty: &Type| ty.size() >= 4 && *ty != Type::Bool;
        let has_plain_slots = (task.slots.iter()).all(|slot| {
            slot.layout.packing().is_none() && slot.layout.types().iter().all(is_plain)
        });
        if task.domain.len() < 2
            || task.known_iterations()? == 0
            || !has_plain_slots
            || task.slots.is_empty()
        {
            return None;
        }
        // A halo holds arbitrary values, which must not keep a loop going or fail a check.
        let may_hang_or_fail = |stmt: &Stmt| match stmt.op {
            Op::Call(ref callee) => callee.body.reaches(|inner| inner.op == Op::Loop),
            Op::If | Op::Load(_) | Op::Store(_) | Op::Accumulate(..) => false,
            ref op => !op.is_arithmetic(),
        };
        let mut checked = task.clone();
        insert_checks(&mut checked, |_| true);
        if checked.body.any(may_hang_or_fail) {
            return None;
        }
        let accesses = Accesses::of(task);
        let mut this = Self {
            task: task.clone(),
            domain: task.domain.iter().copied().map(Interval::of_axis).collect(),
            uses: Vec::new(),
            near: near_indices(task, &accesses),
            cost: cost_of(task, Weights { access: 1, unknown_passes: 1 }),
        };
        for (slot, footprint) in footprints(task).into_iter().enumerate() {
            let own =
                Vec::from_iter(accesses.groups().flatten().filter(|a| a.component.slot == slot));
            let on_grid = this.grid_use(slot, &own, accesses.ranges(), footprint.replaces);
            // Every cell of a tile loads from a table, whichever branches it would take.
            let is_safe = |access: &&Access| {
                let mut indices = access.indices.iter().zip(task.layout(slot).axes());
                indices.all(|(&index, &extent)| accesses.ranges().is_within(index, extent))
            };
            if on_grid.is_none() && (footprint.writes || !own.iter().all(is_safe)) {
                return None;
            }
            this.uses.push(on_grid);
        }
        Some(this)
    }

    pub fn is_written(&self, slot: usize) -> bool {
        self.uses[slot].as_ref().is_some_and(|on_grid| on_grid.is_written)
    }

    pub fn is_replaced(&self, slot: usize) -> bool {
        self.uses[slot].as_ref().is_some_and(|on_grid| on_grid.is_replaced)
    }

    /// The number of the first axis of the grid.
    pub(super) fn first_axis(&self) -> usize {
        self.domain.len() - 2
    }

    /// For each access to the grid: the iterations along a side in which its index is not clamped.
    pub(super) fn unclamped(&self, side: usize) -> Vec<Interval> {
        let mut all = Vec::new();
        self.task.body.walk(&mut |stmt| {
            if stmt.op.access().is_some_and(|(component, _)| self.uses[component.slot].is_some()) {
                let near = self.near[&stmt.indices()[stmt.indices().len() - 2 + side]];
                all.push(near.clamp + Interval::point(-near.offset));
            }
        });
        all
    }

    fn grid_use(
        &self,
        slot: usize,
        accesses: &[&Access],
        ranges: &Ranges,
        is_replaced: bool,
    ) -> Option<GridUse> {
        let extents = self.task.layout(slot).axes();
        let (outer, _) = extents.split_last_chunk::<2>()?;
        let batch = &self.task.body.params[..self.first_axis()];
        let leading_of = |access: &Access| {
            let axis = |(index, &extent): (&Value, _)| {
                let (whole, axis) =
                    (Interval::of_extent(extent), batch.iter().position(|own| own == index));
                (ranges.get(*index) == whole && (axis.is_some() || extent.len == 1)).then_some(axis)
            };
            access.indices.iter().zip(outer).map(axis).collect::<Option<Vec<_>>>()
        };
        let leading = leading_of(accesses.first()?)?;
        let (mut radius, mut neighbours, mut written) =
            ([0; 2], ComponentSet::EMPTY, ComponentSet::EMPTY);
        for access in accesses {
            (leading_of(access)? == leading).then_some(())?;
            for (side, furthest) in radius.iter_mut().enumerate() {
                let (axis, position) = (self.first_axis() + side, outer.len() + side);
                let near =
                    self.near.get(&access.indices[position]).filter(|near| near.axis == axis)?;
                let own = near.radius(self.domain[axis]);
                (own <= if access.writes() { 0 } else { MAX_RADIUS }).then_some(())?;
                *furthest = (own as usize).max(*furthest);
                if own > 0 {
                    neighbours.insert(access.component.index);
                }
            }
            if access.writes() {
                written.insert(access.component.index);
            }
        }
        let is_written = written != ComponentSet::EMPTY;
        let has_each_member_once = leading.iter().flatten().copied().eq(0..batch.len());
        let is_loaded = accesses.iter().any(|access| !access.writes());
        (!neighbours.intersects(written) && (has_each_member_once || !is_written))
            .then_some(GridUse { leading, radius, neighbours, is_loaded, is_written, is_replaced })
    }
}

fn near_indices(task: &Task, accesses: &Accesses) -> FxHashMap<Value, NearIndex> {
    let of_axis = |(axis, &index)| (index, NearIndex { axis, offset: 0, clamp: Interval::ANY });
    let mut all: FxHashMap<_, _> = task.body.params.iter().enumerate().map(of_axis).collect();
    task.body.walk(&mut |stmt| {
        let range = |value: Value| accesses.ranges().get(value);
        let found = match (&stmt.op, &stmt.operands[..]) {
            (&Op::Binary(op), &[index, constant]) if range(stmt.result()) != Interval::ANY => {
                let both = all.get(&index).copied().zip(range(constant).single());
                both.and_then(|(NearIndex { axis, offset, clamp: Interval { low, high } }, by)| {
                    let (shift, [low, high]) = match op {
                        Binary::Add => (by, [low + by, high + by]),
                        Binary::Max => (0, [low.max(by), high.max(by)]),
                        Binary::Min => (0, [low.min(by), high.min(by)]),
                        _ => return None,
                    };
                    Some(NearIndex { axis, offset: offset + shift, clamp: Interval { low, high } })
                })
            }
            _ => None,
        };
        all.extend(found.map(|near| (stmt.result(), near)));
    });
    all
}
