//! The operations that a task is lowered to for a GPU. `lower::gpu` explains the terms.

use super::{Component, Reduction, Type};

/// Comments give the operands. An `offset` is an `i64` that counts bytes, and `members` is a mask with a
/// bit for each lane that takes part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GpuOp {
    Input(Input),
    /// `offset`. The results are adjacent scalars, which are aligned to their whole size.
    Read(Address),
    /// `offset, values...`, which are adjacent and aligned as those of a `Read`.
    Write(Address),
    /// `offset, values...`: combines each value with memory, indivisibly. With a single value it may
    /// have a result, which is what memory held before.
    Atomic(Address, Reduction),
    /// `starts`: the limit of a loop that runs if this holds, and that only its body ends. The loop does
    /// not use its counter.
    NoLimit,
    /// The mask of the lanes that have come here together.
    ActiveLanes,
    /// `members, condition`: the mask of the lanes in which the condition holds.
    Ballot,
    /// `members, condition`: whether it holds in any of them. Unlike a test of the ballot, this shows a
    /// driver that the lanes stay together.
    Any,
    /// `members, word, lane`: the word of that lane.
    Shuffle,
    /// `word`.
    CountOnes,
    /// `word`: the position of its highest one, or all ones if it is zero.
    HighestBit,
    /// Waits for all threads of the subgroup, and then sees what they wrote to workgroup memory.
    SubgroupBarrier,
    /// The same for all threads of the workgroup. It also sees what they wrote to [`Space::Global`].
    WorkgroupBarrier,

    // The rest pass from one lowering to the next, and are gone before a task reaches an emitter.
    /// `indices, value`: an accumulate into an element that other iterations accumulate into too.
    Routed(Component, Reduction, Route),
    /// `offset, value`: a term for the total with this number.
    Total(Address, Reduction, u32),
    /// Whether the thread has an iteration, in which no check has failed so far.
    IsLive,
    /// The row-major number of the iteration, or the largest `u32` if it is larger.
    Iteration,
}

/// What a thread is told by the device or by its launch. Each is a `u32` unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(strum::VariantArray))]
pub enum Input {
    /// The thread's number in the launch, and how many that has.
    Thread,
    Threads,
    /// The thread's number in its workgroup, and how many that has.
    LocalThread,
    GroupSize,
    /// The number of its workgroup.
    Workgroup,
    /// The number of the thread's subgroup in its workgroup, and the thread's number in the subgroup.
    Subgroup,
    Lane,
    /// These three identify the launch in a log. `Serial` counts the launches since the host last waited.
    Program,
    Tag,
    Serial,
    /// A `bool`, which is false in a replay.
    Prints,
    /// The range of iterations, as `i64`s, where a launch is run in slices.
    SliceStart,
    SliceEnd,
}

/// A memory operation goes to the start of `memory`, plus its `offset`, plus `displacement` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub memory: Space,
    pub displacement: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Slot(usize),
    Workgroup(WorkgroupArray),
    /// All of the device's memory, so that an offset is an address.
    Global,
    /// The arguments of the launch, each in eight bytes.
    Arguments,
    /// Holds the loop checkpoints of all threads.
    Workspace,
    /// The logs, and the counters that say how full they are.
    Faults,
    Prints,
    Counters,
}

impl Space {
    pub fn at(self, displacement: i64) -> Address {
        Address { memory: self, displacement }
    }
}

/// An array that the threads of a workgroup share. It starts with arbitrary contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WorkgroupArray {
    pub id: u32,
    pub len: u32,
    pub ty: Type,
}

impl WorkgroupArray {
    pub fn bytes(self) -> usize {
        self.len as usize * self.ty.size()
    }
}

/// How the terms of an accumulate reach an element that iterations share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    /// The element is the same throughout the launch. Its terms wait in the total with this number.
    Total(u32),
    /// Adjacent lanes may have the same element, or stencils that overlap, and combine their terms.
    Runs,
    /// The same, but all lanes are likely to have one element.
    Uniform,
    /// Adjacent lanes have different elements, and combine terms only where their stencils overlap.
    Overlaps,
    /// Each thread updates memory itself, since it goes on to use the element.
    Direct,
}
