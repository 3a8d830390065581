//! What a device must do: hold buffers, load tasks, and run batches of commands in order.

use std::{ops::Range, rc::Rc, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use super::Foreign;
use crate::{
    compile::Machine,
    error::Result,
    ir::{Constant, Failure, Source, Task},
};

/// An allocation, or a slice of one. The slices that commands use are equal or do not overlap. Uploads, and the
/// host's reads and writes, take whole allocations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BufferId {
    pub allocation: usize,
    /// In bytes, and a multiple of `Layout::ALIGNMENT`.
    pub offset: usize,
}

impl BufferId {
    pub fn whole(allocation: usize) -> Self {
        Self { allocation, offset: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProgramId(pub usize);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    pub program: ProgramId,
    /// In `Batch::buffers`: a buffer for each slot, no smaller than its layout, and no two alike.
    pub buffers: Range<usize>,
    /// In `Batch::arguments`.
    pub arguments: Range<usize>,
    /// A replay prints nothing.
    pub is_replay: bool,
    /// Comes back in a fault.
    pub tag: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Command {
    Launch(Launch),
    /// Between two different buffers, each with an offset.
    Copy {
        from: (BufferId, usize),
        to: (BufferId, usize),
        bytes: usize,
    },
    /// Zeroes the first `bytes`.
    Clear {
        buffer: BufferId,
        bytes: usize,
    },
    Upload {
        buffer: BufferId,
        /// Shared, so that a back end can keep it until the device has read it.
        data: Rc<Vec<u8>>,
    },
}

#[cfg(any(feature = "cuda", feature = "vulkan"))]
impl Command {
    /// That of a launch.
    pub fn program(&self) -> Option<ProgramId> {
        if let Self::Launch(launch) = self { Some(launch.program) } else { None }
    }
}

/// Commands, each of which sees all the effects of those before it.
#[derive(Debug, Default)]
pub struct Batch {
    pub commands: Vec<Command>,
    pub buffers: Vec<BufferId>,
    /// The bits of scalar arguments, zero-extended.
    pub arguments: Vec<u64>,
    /// Asks for `BatchReport::durations`.
    pub is_timed: bool,
    /// It was submitted unasked, so more commands are likely to come before the next wait.
    pub is_continued: bool,
}

/// Launches and copies that run many times over.
pub struct Repeat<'a> {
    /// The first pass. The ranges of its launches' arguments are within those of a pass.
    pub body: &'a Batch,
    /// By the buffers of the first pass. The others stay where they are.
    pub strides: &'a FxHashMap<BufferId, Stride>,
    pub passes: usize,
    /// Those of each pass in turn.
    pub arguments: &'a [u64],
}

impl Repeat<'_> {
    pub fn stride(&self, buffer: BufferId) -> Stride {
        self.strides.get(&buffer).copied().unwrap_or(Stride::Onwards(0))
    }
}

/// The bytes by which a slice moves from one pass to the next.
#[derive(Clone, Copy)]
pub enum Stride {
    Onwards(isize),
    /// It alternates between two places.
    ThereAndBack(isize),
}

impl Stride {
    #[inline]
    pub fn moved(self, first: BufferId, pass: usize) -> BufferId {
        let distance = match self {
            Self::Onwards(bytes) => bytes * pass as isize,
            Self::ThereAndBack(bytes) => bytes * (pass % 2) as isize,
        };
        BufferId { offset: first.offset.wrapping_add_signed(distance), ..first }
    }
}

/// `count` runs of `bytes` each in a buffer, the first at `start` and the others `pitch` apart. All four
/// are positive but for `start`, and the runs consist of whole words.
#[derive(Clone, Copy)]
pub struct Stripes {
    pub start: usize,
    pub bytes: usize,
    pub count: usize,
    pub pitch: usize,
}

impl Stripes {
    /// From the first byte of the first to the last of the last.
    pub fn span(self) -> Range<usize> {
        self.start..self.start + (self.count - 1) * self.pitch + self.bytes
    }

    /// The start of each in the buffer, and in a copy that has them side by side.
    #[cfg(any(feature = "cuda", feature = "vulkan"))]
    pub fn starts(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.count).map(move |k| (self.start + k * self.pitch, k * self.bytes))
    }
}

/// A check that failed. Its launch may stop anywhere after it; later commands still run.
#[derive(Clone, Debug)]
pub struct Fault {
    pub tag: usize,
    pub failure: Arc<Failure>,
    pub at: Source,
    pub details: Vec<Constant>,
}

/// What happened since the last wait.
#[derive(Debug, Default)]
pub struct BatchReport {
    /// That of the first launch to fail.
    pub fault: Option<Fault>,
    pub printed: Vec<String>,
    /// One for each command of the timed batches.
    pub durations: Vec<Duration>,
}

/// What the user calls a task's kernel and the field in each slot, for messages and debuggers.
#[derive(Clone, Debug, Default)]
#[allow(dead_code, reason = "not every back end has a use for them")]
pub struct Names {
    pub kernel: String,
    pub slots: Vec<String>,
}

pub trait Backend: std::any::Any {
    /// A buffer with arbitrary contents, aligned to `Layout::ALIGNMENT`.
    fn allocate(&mut self, bytes: usize) -> Result<BufferId>;

    /// A buffer in someone else's memory, for slots whose layouts are external; or the reason why
    /// the device cannot use it.
    ///
    /// # Safety
    ///
    /// Until the buffer is released, `bytes` bytes stay valid and nothing else writes to them. If a
    /// command does, nothing else reads them either.
    unsafe fn adopt(&mut self, memory: Foreign, bytes: usize) -> Result<BufferId, String>;

    /// Waits for the batches that were submitted, and gives up a buffer.
    fn release(&mut self, buffer: BufferId);

    /// The bytes that could still be allocated.
    fn free_memory(&self) -> usize;

    /// Takes a verified task without variables. Compiling it may wait for the next submission.
    fn load(&mut self, task: &Task, names: Names) -> Result<ProgramId>;

    /// Gives up programs, after a wait. Their numbers may be used again.
    fn unload(&mut self, programs: &[ProgramId]);

    /// Whether one more short launch costs less than the memory for a large buffer's contents.
    fn prefers_recomputing(&self) -> bool {
        false
    }

    fn machine(&self) -> Machine;

    /// Whether the same commands always give the same bits.
    fn is_repeatable(&self) -> bool {
        false
    }

    /// The code that was generated for a program.
    fn listing(&mut self, program: ProgramId) -> Result<String>;

    /// A batch is submitted unasked at this many commands. A GPU gets a shorter one first.
    fn batch_length(&self) -> usize {
        1 << 14
    }

    /// Starts a batch, after those submitted before it.
    fn submit(&mut self, batch: &Batch) -> Result<()>;

    /// Starts a loop after the batches that were submitted, if the device has a quicker way for it than a list
    /// of all its commands. Says whether it did.
    fn repeat(&mut self, _: &Repeat) -> Result<bool> {
        Ok(false)
    }

    /// Waits for all batches.
    fn wait(&mut self) -> Result<BatchReport>;

    /// The most bytes that one `write` or `read` may move.
    fn staging_bytes(&self) -> usize {
        usize::MAX
    }

    /// Has `fill` write stripes of a buffer, as if after the batches that were submitted. It is given
    /// memory that starts with the first stripe, and the distance from one to the next there.
    fn write(
        &mut self,
        buffer: BufferId,
        stripes: Stripes,
        fill: &mut dyn FnMut(&mut [u8], usize),
    ) -> Result<()>;

    /// Shows stripes of a buffer to `take` in the same way, once those batches have ended.
    fn read(
        &mut self,
        buffer: BufferId,
        stripes: Stripes,
        take: &mut dyn FnMut(&[u8], usize),
    ) -> Result<()>;

    /// Fills `into` with the bytes of a buffer from `offset` on, as `read` shows them.
    fn download(&mut self, buffer: BufferId, offset: usize, into: &mut [u8]) -> Result<()> {
        let most = self.staging_bytes();
        into.chunks_mut(most).enumerate().try_for_each(|(number, piece)| {
            let (start, bytes) = (offset + number * most, piece.len());
            let stripes = Stripes { start, bytes, count: 1, pitch: bytes };
            self.read(buffer, stripes, &mut |found, _| piece.copy_from_slice(found))
        })
    }
}

/// The text of a print or an assertion, with a value in place of each `{}`.
pub fn fill_in(text: &str, values: &[Constant]) -> String {
    let values = values.iter().map(Constant::to_string).chain([String::new()]);
    text.split("{}").zip(values).map(|(piece, value)| format!("{piece}{value}")).collect()
}
