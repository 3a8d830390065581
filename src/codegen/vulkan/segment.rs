//! Gathers the dispatches of one submission, with their parameters and the barriers they need.

use super::{hazards::Hazards, interface::record};
use crate::{codegen::ProgramId, compile::GpuKernel, ir::Bound};

/// The device starts on one segment while the host prepares the next.
pub const MAX_STEPS: usize = 512;
/// A segment is full once its records take this many words.
pub const TABLE_WORDS: usize = 1 << 16;
/// The instructions of a segment, for each thread that the device holds at once: about a sixth of
/// a second, where a desktop's watchdog allows two.
const MAX_WORK: u64 = 1 << 24;
/// The threads of a dispatch are numbered in 32 bits.
const MAX_WIDTH: u64 = 1 << 31;
/// Every dispatch counts as reading this address, and one that may touch any buffer as writing it.
const ANY_BUFFER: u64 = 0;

/// All that a command buffer records of a dispatch, but for its barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordedDispatch {
    pub program: ProgramId,
    pub groups: u32,
    /// The word of the table at which its record starts.
    pub record: usize,
    /// Those of the record, which are uploaded with it. A fused kernel takes more or fewer from launch to launch.
    pub words: usize,
}

/// A launch, with its buffers as addresses.
pub struct AddressedLaunch<'a> {
    pub program: ProgramId,
    pub tag: usize,
    /// For each slot: the address of its buffer, and its offset in that.
    pub slots: &'a [(u64, usize)],
    pub arguments: &'a [u64],
    /// The address of the log to print to, or zero.
    pub prints: u64,
    /// The address of a workspace as large as the kernel needs, or zero.
    pub workspace: u64,
}

impl AddressedLaunch<'_> {
    fn record_words(&self) -> usize {
        record::SLOTS + self.slots.len() + self.arguments.len()
    }
}

#[derive(Default)]
pub struct Segment {
    pub steps: Vec<RecordedDispatch>,
    /// By step: a barrier must come before it.
    pub barriers: Vec<bool>,
    /// The records.
    pub table: Vec<u64>,
    hazards: Hazards<u64>,
    work: u64,
    /// The threads that the device holds at once.
    width: u64,
}

/// The ranges of iterations in which a launch is dispatched, each short enough for one segment. None
/// but the last is shorter than the device's `width`, however high the estimate of its cost.
pub fn slices(
    kernel: &GpuKernel,
    arguments: &[u64],
    width: u64,
) -> impl Iterator<Item = [u64; 2]> + use<> {
    let known = |bound| match bound {
        Bound::Const(value) => Some(i64::from(value)),
        Bound::Argument(number) => Some((arguments[number] as i32).into()),
        Bound::Cell(_) => None,
    };
    let count = kernel.geometry.domain.iter().try_fold(1i64, |count, axis| {
        Some(count.saturating_mul((known(axis.end)? - known(axis.start)?).max(0)))
    });
    let most = (MAX_WORK * width / kernel.geometry.cost).clamp(width, MAX_WIDTH);
    let most = most - most % u64::from(kernel.geometry.group_size);
    let most = if kernel.geometry.is_in_sequence { MAX_WIDTH } else { most };
    // Where only the device knows the count, one dispatch that fills it takes the whole.
    let (count, most) = count.map_or((1 << 17, 1 << 17), |count| (count as u64, most));
    (0..count.div_ceil(most)).map(move |slice| [slice * most, count.min((slice + 1) * most)])
}

impl Segment {
    pub fn new(width: u64) -> Self {
        Self { width, ..Self::default() }
    }

    fn work_of(&self, kernel: &GpuKernel, [first, end]: [u64; 2]) -> u64 {
        (end - first).max(self.width).saturating_mul(kernel.geometry.cost)
    }

    /// An empty segment has room for anything.
    pub fn has_room_for(
        &self,
        kernel: &GpuKernel,
        call: &AddressedLaunch,
        slice: [u64; 2],
    ) -> bool {
        self.steps.is_empty()
            || self.steps.len() < MAX_STEPS
                && self.table.len() + call.record_words() <= TABLE_WORDS
                && self.work.saturating_add(self.work_of(kernel, slice)) <= MAX_WORK * self.width
    }

    /// `number` is the serial number of the dispatch.
    pub fn push(
        &mut self,
        kernel: &GpuKernel,
        call: &AddressedLaunch,
        slice: [u64; 2],
        number: u32,
    ) {
        let tiles = (slice[1] - slice[0]).div_ceil(kernel.geometry.group_size.into());
        let groups = tiles.min(kernel.geometry.most_groups.unwrap_or(u32::MAX).into()) as u32;
        self.steps.push(RecordedDispatch {
            program: call.program,
            groups,
            record: self.table.len(),
            words: call.record_words(),
        });
        self.work = self.work.saturating_add(self.work_of(kernel, slice));

        let mut header = [0; record::SLOTS];
        [header[record::FIRST], header[record::END]] = slice;
        header[record::IDENTITY] = call.program.0 as u64 | (call.tag as u64) << 32;
        header[record::SERIAL] = number.into();
        header[record::PRINTS] = call.prints;
        header[record::WORKSPACE] = call.workspace;
        self.table.extend(header);
        self.table.extend(call.slots.iter().map(|&(buffer, offset)| buffer + offset as u64));
        self.table.extend(call.arguments);

        let uses = call.slots.iter().map(|slot| slot.0).zip(kernel.is_written.iter().copied());
        let workspace = kernel.geometry.checkpoints.as_ref().map(|_| (call.workspace, true));
        let anywhere = (ANY_BUFFER, kernel.geometry.touches_any_buffer);
        self.barriers.push(self.hazards.need_barrier(uses.chain(workspace).chain([anywhere])));
    }

    pub fn clear(&mut self) {
        self.steps.clear();
        self.barriers.clear();
        self.table.clear();
        self.hazards = Hazards::default();
        self.work = 0;
    }
}
