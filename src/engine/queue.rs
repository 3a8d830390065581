//! Collects commands into batches. They run in order, so a buffer can be reused as soon as the last
//! command on its old contents is queued.

use std::{ops::Range, time::Instant};

use rustc_hash::FxHashMap;

use super::{
    Invocation,
    interruption::Interruption,
    pool::{Buffer, Pool},
    slab::Slab,
};
use crate::{
    codegen::{Backend, Batch, BatchReport, BufferId, Command, Launch, ProgramId, Repeat},
    error::Result,
};

/// A batch is submitted unasked when it holds this many bytes to upload.
const MAX_UPLOAD_BYTES: usize = 1 << 24;
/// A GPU that has been waited for starts on so many commands, while the host prepares a whole batch.
const FIRST_BATCH_OF_GPU: usize = 48;

/// The tag of a launch and whether it is a replay; `None` for a copy or a clear.
pub type Timed = Option<(usize, bool)>;

pub struct Queue {
    pub backend: Box<dyn Backend>,
    /// How many processes divide the free memory of the device.
    pub sharers: usize,
    /// By the shape of a slab, and whether they pack it or unpack it.
    pub(super) slab_programs: FxHashMap<(Slab, bool), ProgramId>,
    pool: Pool,
    batch: Batch,
    batch_length: usize,
    pub(super) is_gpu: bool,
    /// The commands since the last wait.
    pushed: usize,
    upload_bytes: usize,
    timed: Vec<Timed>,
    interruption: Option<Interruption>,
}

impl Queue {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        Self {
            batch_length: backend.batch_length(),
            pushed: 0,
            is_gpu: backend.machine().is_gpu(),
            backend,
            sharers: 1,
            slab_programs: FxHashMap::default(),
            pool: Pool::default(),
            batch: Batch::default(),
            upload_bytes: 0,
            timed: Vec::new(),
            interruption: None,
        }
    }

    pub fn interrupt_when(&mut self, is_wanted: Box<dyn FnMut() -> bool>) {
        self.interruption = Some(Interruption::new(is_wanted, !self.is_gpu));
    }

    /// It belongs between two launches, where an error leaves every version whole.
    #[inline]
    pub(super) fn check_interruption(&mut self) -> Result<()> {
        self.interruption.as_mut().map_or(Ok(()), Interruption::check)
    }

    /// The bytes that buffers could still take.
    pub fn free_memory(&self) -> usize {
        self.backend.free_memory() + self.pool.idle_bytes()
    }

    /// What a tape may store if the user has set no limit.
    pub fn default_budget(&self) -> usize {
        self.free_memory() / self.sharers / 2
    }

    /// A buffer with arbitrary contents.
    pub fn buffer(&mut self, bytes: usize) -> Result<Buffer> {
        if let Some(buffer) = self.pool.reuse(bytes) {
            return Ok(buffer);
        }
        if self.pool.is_overstocked(bytes) {
            self.release_idle()?;
        }
        let id = self.backend.allocate(bytes).or_else(|_| {
            self.release_idle()?;
            self.backend.allocate(bytes)
        })?;
        Ok(self.pool.adopt(id, bytes))
    }

    /// What `allocate` makes on the host, if need be with the memory that idle buffers give up.
    pub fn on_host<T>(&mut self, allocate: impl Fn() -> Result<T>) -> Result<T> {
        allocate().or_else(|_| self.release_idle().and_then(|()| allocate()))
    }

    pub fn release_idle(&mut self) -> Result<()> {
        self.submit()?;
        self.pool.drain().into_iter().for_each(|id| self.backend.release(id));
        Ok(())
    }

    pub fn zeros(&mut self, bytes: usize) -> Result<Buffer> {
        let buffer = self.buffer(bytes)?;
        self.push(Command::Clear { buffer: buffer.id, bytes })?;
        Ok(buffer)
    }

    pub fn upload(&mut self, data: Vec<u8>) -> Result<Buffer> {
        let buffer = self.buffer(data.len())?;
        self.upload_bytes += data.len();
        self.push(Command::Upload { buffer: buffer.id, data: data.into() })?;
        Ok(buffer)
    }

    /// `tag` comes back in a fault.
    #[inline]
    pub(super) fn launch(
        &mut self,
        (program, tag): (ProgramId, usize),
        buffers: &[BufferId],
        call: Invocation,
    ) -> Result<()> {
        let launch = self.enter(program, tag, buffers, call);
        self.push_as(Command::Launch(launch), Some((tag, call.is_replay)))
    }

    /// Launches a program that moves data, and cannot fail.
    pub(super) fn launch_copy(
        &mut self,
        program: ProgramId,
        buffers: &[BufferId],
        arguments: &[u64],
    ) -> Result<()> {
        let launch = self.enter(program, 0, buffers, Invocation::new(arguments));
        self.push(Command::Launch(launch))
    }

    #[inline]
    fn enter(
        &mut self,
        program: ProgramId,
        tag: usize,
        buffers: &[BufferId],
        call: Invocation,
    ) -> Launch {
        fn append<T: Copy>(list: &mut Vec<T>, items: &[T]) -> Range<usize> {
            list.extend_from_slice(items);
            list.len() - items.len()..list.len()
        }
        let buffers = append(&mut self.batch.buffers, buffers);
        let arguments = append(&mut self.batch.arguments, call.arguments);
        Launch { program, buffers, arguments, is_replay: call.is_replay, tag }
    }

    pub(super) fn repeat(&mut self, repeat: &Repeat) -> Result<()> {
        // A GPU fuses only the launches of one batch, so there the passes join those around them.
        if !self.is_gpu && !self.batch.is_timed {
            self.submit()?;
            if self.backend.repeat(repeat)? {
                return Ok(());
            }
        }
        let Repeat { body, passes, arguments, .. } = *repeat;
        let moving =
            Vec::from_iter(body.buffers.iter().map(|&first| (first, repeat.stride(first))));
        let mut buffers = Vec::new();
        for pass in 0..passes {
            self.check_interruption()?;
            buffers.clear();
            buffers.extend(moving.iter().map(|&(first, stride)| stride.moved(first, pass)));
            let moved = |first| repeat.stride(first).moved(first, pass);
            let arguments = &arguments[arguments.len() / passes * pass..];
            body.commands.iter().try_for_each(|command| match *command {
                Command::Launch(ref launch) => {
                    let (own, is_replay) = (&arguments[launch.arguments.clone()], launch.is_replay);
                    let call = Invocation { is_replay, ..Invocation::new(own) };
                    self.launch(
                        (launch.program, launch.tag),
                        &buffers[launch.buffers.clone()],
                        call,
                    )
                }
                Command::Copy { from, to, bytes } => {
                    let [from, to] = [from, to].map(|(first, offset)| (moved(first), offset));
                    self.push(Command::Copy { from, to, bytes })
                }
                _ => unreachable!("a loop has only launches and copies"),
            })?;
        }
        Ok(())
    }

    pub fn push(&mut self, command: Command) -> Result<()> {
        self.push_as(command, None)
    }

    #[inline]
    fn push_as(&mut self, command: Command, timed: Timed) -> Result<()> {
        self.timed.extend(self.batch.is_timed.then_some(timed));
        self.batch.commands.push(command);
        self.pushed += 1;
        let commands = self.batch.commands.len();
        self.batch.is_continued = commands >= self.batch_length
            || self.is_gpu && self.pushed == FIRST_BATCH_OF_GPU
            || self.upload_bytes >= MAX_UPLOAD_BYTES
            || self.interruption.as_ref().is_some_and(|user| user.limits(commands));
        if self.batch.is_continued { self.submit() } else { Ok(()) }
    }

    pub fn submit(&mut self) -> Result<()> {
        if self.batch.commands.is_empty() {
            return Ok(());
        }
        let started = Instant::now();
        let outcome = self.backend.submit(&self.batch);
        if let Some(interruption) = &mut self.interruption {
            interruption.note_batch(self.batch.commands.len(), started.elapsed());
        }
        self.batch.commands.clear();
        self.batch.buffers.clear();
        self.batch.arguments.clear();
        self.upload_bytes = 0;
        outcome
    }

    /// Runs everything, and says which command each of the report's durations belongs to.
    pub fn finish(&mut self) -> Result<(BatchReport, Vec<Timed>)> {
        self.submit()?;
        self.pushed = 0;
        self.interruption.iter_mut().for_each(Interruption::forget_batches);
        Ok((self.backend.wait()?, std::mem::take(&mut self.timed)))
    }

    pub fn set_timed(&mut self, is_timed: bool) -> Result<()> {
        self.submit()?;
        self.batch.is_timed = is_timed;
        Ok(())
    }
}
