//! Gathers the dispatches of one submission, with their parameters and the barriers they need.

use rustc_hash::FxHashMap;

use super::{interface::record, plan::Plan};
use crate::{codegen::ProgramId, ir::Bound};

/// The device starts on one segment while the host prepares the next.
pub const MAX_STEPS: usize = 512;
/// A segment is full once its records take this many words.
pub const TABLE_WORDS: usize = 1 << 16;
/// The instructions of a segment: about a sixth of a second on a slow built-in GPU, where a
/// desktop's watchdog allows two.
const MAX_WORK: u64 = 1 << 34;
/// With fewer iterations than this, a GPU idles and takes just as long.
const MIN_WIDTH: u64 = 1 << 10;

/// All that a command buffer records of a dispatch, but for its barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub program: ProgramId,
    pub groups: u32,
    /// The word of the table at which its record starts.
    pub record: usize,
}

/// A launch, with its buffers as addresses.
pub struct Call<'a> {
    pub program: ProgramId,
    pub tag: usize,
    /// For each slot: the address of its buffer, and its offset in that.
    pub slots: &'a [(u64, usize)],
    pub arguments: &'a [u64],
    /// The address of the log to print to, or zero.
    pub prints: u64,
    /// The address of a workspace as large as the plan asks, or zero.
    pub workspace: u64,
}

#[derive(Default)]
pub struct Segment {
    pub steps: Vec<Step>,
    /// By step: a barrier must come before it.
    pub barriers: Vec<bool>,
    /// The records.
    pub table: Vec<u64>,
    /// The buffers in use since the last barrier, and whether each is written.
    in_use: FxHashMap<u64, bool>,
    work: u64,
}

/// The ranges of iterations in which a launch is dispatched, each short enough for one segment.
pub fn slices(plan: &Plan, arguments: &[u64]) -> impl Iterator<Item = [u64; 2]> + use<> {
    let known = |bound| match bound {
        Bound::Const(value) => Some(i64::from(value)),
        Bound::Argument(number) => Some((arguments[number] as i32).into()),
        Bound::Cell(_) => None,
    };
    let count = plan.task.domain.iter().try_fold(1i64, |count, axis| {
        Some(count.saturating_mul((known(axis.end)? - known(axis.start)?).max(0)))
    });
    let most = (MAX_WORK / plan.cost).max(MIN_WIDTH);
    // Where only the device knows the count, one dispatch that fills it takes the whole.
    let (count, most) = count.map_or((1 << 17, 1 << 17), |count| (count as u64, most));
    (0..count.div_ceil(most)).map(move |slice| [slice * most, count.min((slice + 1) * most)])
}

fn work_of(plan: &Plan, [first, end]: [u64; 2]) -> u64 {
    (end - first).max(MIN_WIDTH).saturating_mul(plan.cost)
}

impl Segment {
    /// An empty segment has room for anything.
    pub fn has_room_for(&self, plan: &Plan, slice: [u64; 2]) -> bool {
        let words = record::SLOTS + plan.task.slots.len() + plan.arguments.len();
        self.steps.is_empty()
            || self.steps.len() < MAX_STEPS
                && self.table.len() + words <= TABLE_WORDS
                && self.work.saturating_add(work_of(plan, slice)) <= MAX_WORK
    }

    /// `number` counts the dispatches since the last wait.
    pub fn push(&mut self, plan: &Plan, call: &Call, slice: [u64; 2], number: u32) {
        let tiles = (slice[1] - slice[0]).div_ceil(plan.group_size.into());
        let groups = tiles.min(plan.most_groups.unwrap_or(u32::MAX).into()) as u32;
        self.steps.push(Step { program: call.program, groups, record: self.table.len() });
        self.work = self.work.saturating_add(work_of(plan, slice));

        let mut header = [0; record::SLOTS];
        [header[record::FIRST], header[record::END]] = slice;
        header[record::IDENTITY] = call.program.0 as u64 | (call.tag as u64) << 32;
        header[record::ORDER] = u64::from(number) | u64::MAX << 32;
        header[record::PRINTS] = call.prints;
        header[record::WORKSPACE] = call.workspace;
        self.table.extend(header);
        self.table.extend(call.slots.iter().map(|&(buffer, offset)| buffer + offset as u64));
        self.table.extend(&call.arguments[..plan.arguments.len()]);

        let uses = call.slots.iter().map(|slot| slot.0).zip(plan.is_written.iter().copied());
        let waits =
            self.note_uses(uses.chain(plan.workspace.as_ref().map(|_| (call.workspace, true))));
        self.barriers.push(waits);
    }

    /// Takes each buffer of a dispatch, and whether it is written. Says if a barrier is needed.
    fn note_uses(&mut self, uses: impl Iterator<Item = (u64, bool)> + Clone) -> bool {
        let clashes = |(buffer, writes)| self.in_use.get(&buffer).is_some_and(|&was| was || writes);
        let waits = uses.clone().any(clashes);
        if waits {
            self.in_use.clear();
        }
        self.in_use.extend(uses);
        waits
    }

    pub fn clear(&mut self) {
        self.steps.clear();
        self.barriers.clear();
        self.table.clear();
        self.in_use.clear();
        self.work = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each dispatch is the buffers that it reads, and those that it writes.
    fn barriers(dispatches: &[(&[u64], &[u64])]) -> Vec<bool> {
        let mut segment = Segment::default();
        let waits = |&(reads, writes): &(&[u64], &[u64])| {
            let reads = reads.iter().map(|&buffer| (buffer, false));
            segment.note_uses(reads.chain(writes.iter().map(|&buffer| (buffer, true))))
        };
        dispatches.iter().map(waits).collect()
    }

    #[test]
    fn only_a_shared_buffer_that_one_side_writes_needs_a_barrier() {
        assert_eq!(barriers(&[(&[1], &[2]), (&[1], &[3])]), [false, false]);
        assert_eq!(barriers(&[(&[1], &[2]), (&[2], &[3])]), [false, true]);
        assert_eq!(barriers(&[(&[1], &[2]), (&[3], &[1])]), [false, true]);
        assert_eq!(barriers(&[(&[1], &[2]), (&[3], &[2])]), [false, true]);
    }

    #[test]
    fn a_barrier_covers_all_that_came_before_it() {
        let dispatches: [(&[u64], &[u64]); 5] =
            [(&[], &[1]), (&[], &[2]), (&[1], &[3]), (&[2], &[4]), (&[], &[1])];
        assert_eq!(barriers(&dispatches), [false, false, true, false, true]);
    }
}
