//! Collects commands into batches. They run in order, so a buffer can be reused as soon as the last
//! command on its old contents is queued.

use super::{
    Call, Program,
    pool::{Buffer, Pool},
};
use crate::{
    codegen::{Backend, Batch, BufferId, Command, Launch, Report},
    error::Result,
};

/// A batch is submitted unasked at this length, or when it holds this many bytes to upload.
const MAX_COMMANDS: usize = 1 << 14;
const MAX_UPLOAD_BYTES: usize = 1 << 24;

/// The tag of a launch and whether it is a replay; `None` for a copy or a clear.
pub type Timed = Option<(usize, bool)>;

pub struct Queue {
    pub backend: Box<dyn Backend>,
    pool: Pool,
    batch: Batch,
    upload_bytes: usize,
    timed: Vec<Timed>,
}

impl Queue {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        Self {
            backend,
            pool: Pool::default(),
            batch: Batch::default(),
            upload_bytes: 0,
            timed: Vec::new(),
        }
    }

    /// The bytes that buffers could still take.
    pub fn free_memory(&self) -> usize {
        self.backend.free_memory() + self.pool.idle_bytes()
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
        self.push(Command::Upload { buffer: buffer.id, data })?;
        Ok(buffer)
    }

    /// A new buffer with `bytes` of `from`, starting at `offset`.
    pub fn duplicate(&mut self, from: BufferId, offset: usize, bytes: usize) -> Result<Buffer> {
        let copy = self.buffer(bytes)?;
        self.push(Command::Copy { from: (from, offset), to: (copy.id, 0), bytes })?;
        Ok(copy)
    }

    pub fn launch(&mut self, program: &Program, buffers: &[BufferId], call: Call) -> Result<()> {
        fn append<T: Copy>(list: &mut Vec<T>, items: &[T]) -> std::ops::Range<usize> {
            list.extend_from_slice(items);
            list.len() - items.len()..list.len()
        }
        let launch = Launch {
            program: program.id,
            buffers: append(&mut self.batch.buffers, buffers),
            arguments: append(&mut self.batch.arguments, call.arguments),
            is_replay: call.is_replay,
            tag: program.tag,
        };
        self.push(Command::Launch(launch))
    }

    pub fn push(&mut self, command: Command) -> Result<()> {
        if self.batch.is_timed {
            self.timed.push(match &command {
                Command::Launch(launch) => Some((launch.tag, launch.is_replay)),
                _ => None,
            });
        }
        self.batch.commands.push(command);
        let is_full =
            self.batch.commands.len() >= MAX_COMMANDS || self.upload_bytes >= MAX_UPLOAD_BYTES;
        if is_full { self.submit() } else { Ok(()) }
    }

    fn submit(&mut self) -> Result<()> {
        if self.batch.commands.is_empty() {
            return Ok(());
        }
        let outcome = self.backend.submit(&self.batch);
        self.batch.commands.clear();
        self.batch.buffers.clear();
        self.batch.arguments.clear();
        self.upload_bytes = 0;
        outcome
    }

    /// Runs everything, and says which command each of the report's durations belongs to.
    pub fn finish(&mut self) -> Result<(Report, Vec<Timed>)> {
        self.submit()?;
        Ok((self.backend.wait()?, std::mem::take(&mut self.timed)))
    }

    pub fn set_timed(&mut self, is_timed: bool) -> Result<()> {
        self.submit()?;
        self.batch.is_timed = is_timed;
        Ok(())
    }
}
