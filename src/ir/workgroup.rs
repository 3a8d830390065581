//! What the threads of a workgroup do together.
//!
//! In a task that has any of these operations, the last axis of the domain counts the threads of a workgroup,
//! and the other axes name the workgroup. All its threads come to each barrier and each exchange.

use serde::{Deserialize, Serialize};

use super::{AccessKind, Binary, Builder, Op, Scratch, Task, Value};

/// The adjacent threads that exchange values. It is the same on every device, whatever the hardware has.
pub const SUBGROUP_SIZE: usize = 32;
pub const MAX_THREADS: usize = 1024;
/// For all the shared arrays of a loop, as the user wrote it.
pub const MAX_SHARED_BYTES: usize = 32 << 10;

/// What a lane gets of the values of its subgroup. Comments give the operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(strum::VariantArray))]
pub enum Exchange {
    /// `value`.
    Sum,
    /// `value`: the sum of the lanes up to its own.
    Prefix,
    /// `value, lane`: the value of that lane, whose number is taken modulo the size.
    Shuffle,
    /// `condition`: a `u32` with the bit of each lane in which it holds.
    Ballot,
    /// `value`: the sum of the lanes from its own on.
    #[serde(skip)]
    Suffix,
    /// `value, lane`: the sum of the values of the lanes that name this one.
    #[serde(skip)]
    Scatter,
    /// `value`.
    #[serde(skip)]
    Greatest,
}

impl Exchange {
    /// `None` unless it is linear.
    pub fn transposed(self) -> Option<Self> {
        match self {
            Self::Sum => Some(Self::Sum),
            Self::Prefix => Some(Self::Suffix),
            Self::Suffix => Some(Self::Prefix),
            Self::Shuffle => Some(Self::Scatter),
            Self::Scatter => Some(Self::Shuffle),
            Self::Ballot | Self::Greatest => None,
        }
    }
}

impl Op {
    /// The array that the operation touches, and how.
    pub fn array_access(&self) -> Option<(Scratch, AccessKind)> {
        match *self {
            Self::Recall(array) => Some((array, AccessKind::Load)),
            Self::Stash(array) => Some((array, AccessKind::Store)),
            Self::Combine(array, how) => Some((array, AccessKind::Accumulate(how))),
            _ => None,
        }
    }

    pub fn array_mut(&mut self) -> Option<&mut Scratch> {
        match self {
            Self::Recall(array) | Self::Stash(array) | Self::Combine(array, _) => Some(array),
            _ => None,
        }
    }

    /// The array that the operation changes.
    pub fn written_array(&self) -> Option<Scratch> {
        self.array_access().filter(|(_, touch)| *touch != AccessKind::Load).map(|(array, _)| array)
    }

    /// Whether all threads of the workgroup must come to it together.
    pub fn is_collective(&self) -> bool {
        matches!(self, Self::Barrier | Self::Exchange(_))
    }

    pub fn needs_workgroup(&self) -> bool {
        self.is_collective() || self.array_access().is_some_and(|(array, _)| array.is_shared)
    }
}

/// The index that counts the threads of a workgroup, and their number.
#[derive(Clone, Copy)]
pub struct Threads {
    pub index: Value,
    pub count: usize,
}

impl Threads {
    /// `None` if the task has no workgroups.
    pub fn of(task: &Task) -> Option<Self> {
        let (&index, count) = (task.body.params.last()?, task.domain.last()?.known_len()?);
        task.body.any(|stmt| stmt.op.needs_workgroup()).then_some(Self { index, count })
    }

    /// Shares the positions below `len` among the threads, and appends what `visit` does with each.
    pub fn share_out(self, b: &mut Builder, len: u32, visit: impl FnOnce(&mut Builder, Value)) {
        let params = b.open_loop(&[]);
        let first = b.binary_with(Binary::Mul, params[0], self.count as f64);
        let position = b.binary(Binary::Add, first, self.index);
        let is_inside = b.binary_with(Binary::Lt, position, len);
        b.when(is_inside, |b| visit(b, position));
        b.close_counted_loop((len as usize).div_ceil(self.count), &[], params, &[]);
    }

    /// Sets each array to the value beside it, between two barriers.
    pub fn fill(self, b: &mut Builder, arrays: &[(Scratch, Value)]) {
        b.effect(Op::Barrier, &[]);
        for &(array, value) in arrays {
            self.share_out(b, array.len, |b, position| {
                b.effect(Op::Stash(array), &[position, value])
            });
        }
        b.effect(Op::Barrier, &[]);
    }
}
