//! Decides how a launch is spread over workgroups, and what memory they need.

use std::{collections::BTreeMap, iter::zip, ops::Range};

use rustc_hash::FxHashSet;

use super::{capabilities::Capabilities, checkpoints::CheckpointLayout, shape::SequenceShape};
use crate::{
    analysis::{Offsets, Ranges, Weights, cost_of, known_passes},
    ir::{
        Axis, Block, Bound, Extent, GpuOp, Op, Reduction, Route, Space, Stmt, Task, Type, Value,
        WorkgroupArray,
    },
};

/// Up to this many iterations, latency is all that counts, and one workgroup can run them all.
pub const SMALL_LAUNCH: usize = 512;
/// From this many iterations on, the threads that run at once count for more than their latency.
const FILLS_DEVICE: usize = 1 << 19;
/// A back end that picks the number of workgroups gives a domain of several axes, and of this size, a thread for
/// each iteration.
const GRID: Range<usize> = SMALL_LAUNCH + 1..1 << 28;
/// In a launch along one axis that fills the device several times over, each thread takes this many iterations.
/// It then reads its record less often.
const TURNS: usize = 4;
/// A task of up to this many statements is not short of registers.
const LIGHT: usize = 224;
/// A row of this many iterations is worth padding to a multiple of the second number.
const LONG_ROW: [i32; 2] = [200, 32];
/// What a task with arrays of its own leaves for the totals of a workgroup.
pub(super) const SPARE_BYTES: usize = 1 << 10;
/// For all the copies of one workgroup.
const MAX_COPIED_BYTES: usize = 32 << 10;
/// A slot is worth a copy if its scalars get this many terms each, and all of them together the second
/// number.
const CROWDED: [u64; 2] = [1 << 10, 1 << 14];
/// What a launch and a loop of unknown lengths are taken to have, in counting terms.
const TYPICAL_ITERATIONS: usize = 1 << 20;
const TYPICAL_PASSES: u64 = 16;

#[derive(Default)]
pub struct Geometry {
    /// The task's own, but with long rows padded, so that subgroups keep to whole cache lines.
    pub domain: Vec<Axis>,
    /// Those of the padded domain, if they are known before the launch.
    pub iterations: Option<usize>,
    /// If they are not, a number that they cannot exceed without a fault; see [`most_iterations`].
    pub most_iterations: Option<usize>,
    /// The threads in a workgroup. A back end that picks the number of workgroups may use fewer.
    pub group_size: u32,
    /// The task has barriers, and the last axis of its domain is the threads of one workgroup.
    pub has_own_groups: bool,
    /// `None` if a launch has a thread for each iteration. Otherwise each thread takes several in turn.
    pub most_groups: Option<u32>,
    /// The slots that get so many terms that each workgroup first sums them in a copy of its own.
    pub copies: Vec<(usize, WorkgroupArray)>,
    /// Each thread has sums to add to memory after its last iteration, so fewer threads are better.
    pub ends_with_sums: bool,
    /// The launch fills the device with a long task, whose registers limit the threads that run at once.
    pub is_short_of_registers: bool,
    pub checkpoints: Option<CheckpointLayout>,
    /// Roughly, the instructions of one iteration.
    pub cost: u64,
    /// All the arrays in a workgroup's memory, by their ids.
    pub arrays: Vec<WorkgroupArray>,
    /// The kernel is a sequence, or a task in one.
    pub is_in_sequence: bool,
    /// It has no slots, and finds its buffers by addresses among its arguments.
    pub touches_any_buffer: bool,
    /// The bytes left for more.
    room: usize,
}

impl Geometry {
    /// The accumulates have been routed.
    pub fn of(task: &Task, most_iterations: Option<usize>, device: &Capabilities) -> Self {
        let has_own_groups = task.body.any(|stmt| stmt.op == GpuOp::WorkgroupBarrier.into());
        let domain = if has_own_groups { task.domain.clone() } else { padded(&task.domain) };
        let is_global = |stmt: &Stmt| matches!(stmt.op, Op::Gpu(GpuOp::Read(at) | GpuOp::Write(at)) if at.memory == Space::Global);
        let mut lengths = domain.iter().map(|axis| axis.known_len());
        let mut this = Self {
            iterations: lengths.try_fold(1usize, |count, len| Some(count.saturating_mul(len?))),
            most_iterations,
            domain,
            has_own_groups,
            checkpoints: CheckpointLayout::of(task, device.private_bytes),
            // A watchdog's limit rests on this, so it errs on the high side.
            cost: 1u64.saturating_add(cost_of(task, Weights { access: 8, unknown_passes: 64 })),
            is_in_sequence: device.sequence.is_some(),
            touches_any_buffer: task.body.any(is_global),
            room: device.workgroup_bytes,
            ..Self::default()
        };
        this.adopt_arrays(task);
        this.choose_copies(task, device);
        let is_total = |op: &Op| matches!(op, Op::Gpu(GpuOp::Routed(.., Route::Total(_))));
        this.ends_with_sums = !this.copies.is_empty() || task.body.any(|stmt| is_total(&stmt.op));
        this.is_short_of_registers =
            !has_own_groups && this.has_at_least(FILLS_DEVICE) && task.body.size() > LIGHT;
        this.group_size = this.choose_group_size(device);
        this.most_groups = this.choose_most_groups(task, device);
        this
    }

    /// That of a whole sequence, in which a thread runs at most `cost` instructions.
    pub fn of_sequence(shape: SequenceShape, arrays: Vec<WorkgroupArray>, cost: u64) -> Self {
        let lens = [shape.groups, shape.group_size].map(|len| len as usize);
        Self {
            domain: lens.map(|len| Axis::over(Extent { start: 0, len })).into(),
            iterations: Some(lens[0] * lens[1]),
            group_size: shape.group_size,
            has_own_groups: true,
            is_in_sequence: true,
            touches_any_buffer: true,
            cost,
            arrays,
            ..Self::default()
        }
    }

    pub fn is_small(&self) -> bool {
        !self.has_own_groups && self.iterations.is_some_and(|count| count <= SMALL_LAUNCH)
    }

    /// The workgroups for a long launch along one axis, if it is one.
    pub fn groups_along_one_axis(&self) -> Option<usize> {
        let is_long = self.domain.len() == 1 && self.has_at_least(TURNS * FILLS_DEVICE);
        Some(self.iterations.filter(|_| is_long)?.div_ceil(TURNS * self.group_size as usize))
    }

    fn has_at_least(&self, iterations: usize) -> bool {
        self.iterations.is_some_and(|count| count >= iterations)
    }

    /// A new array in the memory of each workgroup, if that has room for it.
    pub(super) fn allocate(&mut self, ty: Type, len: usize) -> Option<WorkgroupArray> {
        // The driver may pad each array to align the next.
        self.room = self.room.checked_sub((ty.size() * len).next_multiple_of(16))?;
        self.arrays.push(WorkgroupArray { id: self.arrays.len() as u32, len: len as u32, ty });
        self.arrays.last().copied()
    }

    /// Takes note of the arrays that the task already has. Their ids count from zero.
    fn adopt_arrays(&mut self, task: &Task) {
        let mut arrays = BTreeMap::new();
        task.body.walk(&mut |stmt| {
            if let Op::Gpu(GpuOp::Read(at) | GpuOp::Write(at) | GpuOp::Atomic(at, _)) = stmt.op
                && let Space::Workgroup(array) = at.memory
            {
                arrays.insert(array.id, array);
            }
        });
        for id in 0..arrays.last_key_value().map_or(0, |(last, _)| last + 1) {
            // One that has become dead code keeps its id, and next to no room.
            let (ty, len) = arrays.get(&id).map_or((Type::U32, 1), |array| (array.ty, array.len));
            self.allocate(ty, len as usize)
                .expect("the pass that made the array has checked its room");
        }
    }

    fn choose_copies(&mut self, task: &Task, device: &Capabilities) {
        let ranges = Ranges::of(task);
        let mut terms = Terms { by_slot: vec![0; task.slots.len()], ..Terms::default() };
        terms.otherwise_used.extend(task.bound_cells().map(|cell| cell.slot));
        let guess =
            self.most_iterations.map_or(TYPICAL_ITERATIONS, |most| most.min(TYPICAL_ITERATIONS));
        terms.count(&task.body, &ranges, task.known_iterations().unwrap_or(guess) as u64);
        let mut room = MAX_COPIED_BYTES;
        for (slot, &count) in terms.by_slot.iter().enumerate() {
            let (layout, ty) = (task.layout(slot), task.layout(slot).types().first());
            if let Some(&ty) = ty
                && layout.bytes() <= room
                && count
                    >= CROWDED[1].max(CROWDED[0] * (layout.cells() * layout.types().len()) as u64)
                && !terms.otherwise_used.contains(&slot)
                && layout.types().iter().all(|&other| other == ty)
                && device.adds_in_workgroup(ty)
                && let Some(copy) = self.allocate(ty, layout.bytes() / ty.size())
            {
                room -= layout.bytes();
                self.copies.push((slot, copy));
            }
        }
    }

    fn choose_group_size(&self, device: &Capabilities) -> u32 {
        if let Some(shape) = device.sequence {
            return shape.group_size;
        }
        if let Some(threads) =
            self.domain.last().and_then(|axis| axis.known_len()).filter(|_| self.has_own_groups)
        {
            return threads as u32;
        }
        let wanted = match self.iterations {
            _ if self.domain.is_empty() && device.max_groups.is_some() => return 1,
            _ if device.is_software => 64,
            // The fewer workgroups, the fewer copies to add up.
            _ if !self.copies.is_empty() => 512,
            // Small workgroups spread a small launch over more of the device.
            Some(..0x1_0000) if device.max_groups.is_some() => 64,
            Some(FILLS_DEVICE..) if !self.is_short_of_registers => 256,
            _ => 128,
        };
        wanted.min(device.max_group_size).max(device.lanes.unwrap_or(1))
    }

    fn choose_most_groups(&self, task: &Task, device: &Capabilities) -> Option<u32> {
        if let Some(shape) = device.sequence {
            let has_turns = self.iterations.is_none_or(|count| count > shape.group_size as usize);
            return has_turns.then_some(1);
        }
        let Some(max_groups) = device.max_groups else {
            // Without a loop, a thread needs no registers for what the next iteration would use.
            let is_grid =
                self.domain.len() > 1 && self.iterations.is_some_and(|n| GRID.contains(&n));
            let takes_turns =
                self.ends_with_sums || self.checkpoints.is_some() || self.has_own_groups;
            return (takes_turns || !is_grid).then_some(u32::MAX);
        };
        let wanted = if self.ends_with_sums || task.bound_cells().next().is_some() {
            if device.is_software { 256 } else { 1024 }
        } else if self.iterations.is_none() {
            // Enough to fill any device; starting more takes as long as a copy does.
            1 << 14
        } else {
            self.groups_along_one_axis()
                .map_or(max_groups, |groups| groups.min(max_groups as usize) as u32)
        };
        let size = self.group_size as usize;
        let with_room = self.checkpoints.as_ref().map(|c| c.most_groups(size, device.memory_bytes));
        let with_work = self.most_iterations.map(|most| most.div_ceil(size).max(1));
        let most = with_room
            .into_iter()
            .chain(with_work)
            .fold(wanted.min(max_groups) as usize, usize::min);
        self.iterations.is_none_or(|count| count > most * size).then_some(most as u32)
    }
}

/// For a domain of run-time size: the iterations that it has if each such axis spans the shortest axis of a field
/// that all iterations index with it. A loop over a list or a sparse field is often far too short to fill a device.
pub fn most_iterations(task: &Task) -> Option<usize> {
    let offsets = task.known_iterations().is_none().then(|| Offsets::of(task))?;
    let shortest = |index: Value| {
        let accesses = task.body.stmts.iter().filter_map(|stmt| Some((stmt, stmt.op.access()?.0)));
        let axes = accesses.flat_map(|(stmt, of)| zip(stmt.indices(), task.layout(of.slot).axes()));
        axes.filter(|&(&own, _)| offsets.split(own).0 == index).map(|(_, axis)| axis.len).min()
    };
    zip(&task.domain, &task.body.params).try_fold(1usize, |count, (axis, &index)| {
        Some(count.saturating_mul(axis.known_len().or_else(|| shortest(index))?))
    })
}

fn padded(domain: &[Axis]) -> Vec<Axis> {
    let (mut domain, [long, multiple]) = (domain.to_vec(), LONG_ROW);
    if let [_, .., Axis { start: Bound::Const(start), end: Bound::Const(end) }] = &mut domain[..]
        && end.checked_sub(*start).is_some_and(|len| len >= long)
        && let Some(beyond) = end.checked_add(multiple - 1)
    {
        (*start, *end) = (*start & -multiple, beyond & -multiple);
    }
    domain
}

#[derive(Default)]
struct Terms {
    /// Roughly, the atomic adds of a launch, without those that wait in a total.
    by_slot: Vec<u64>,
    otherwise_used: FxHashSet<usize>,
}

impl Terms {
    /// The block runs so many `times`.
    fn count(&mut self, block: &Block, ranges: &Ranges, times: u64) {
        for stmt in &block.stmts {
            let mut passes = 1;
            match stmt.op {
                Op::Gpu(GpuOp::Routed(_, Reduction::Add, Route::Total(_))) => {}
                Op::Gpu(GpuOp::Routed(to, Reduction::Add, _)) => {
                    self.by_slot[to.slot] = self.by_slot[to.slot].saturating_add(times);
                }
                Op::Loop => passes = known_passes(stmt, ranges).unwrap_or(TYPICAL_PASSES),
                _ => self.otherwise_used.extend(stmt.op.access().map(|(of, _)| of.slot)),
            }
            for nested in &stmt.blocks {
                self.count(nested, ranges, times.saturating_mul(passes));
            }
        }
    }
}
