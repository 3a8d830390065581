//! The CUDA back end: PTX through LLVM, run by NVIDIA's driver.

mod driver;
mod emit;
mod kernels;
mod logs;
mod plan;
mod record;
mod schedule;
mod stream;
mod target;

pub use self::{driver::Card, kernels::ptx_of};
use self::{
    driver::{Context, Memory},
    kernels::Kernels,
    logs::Logs,
    record::TABLE_WORDS,
    schedule::{Job, Schedule},
    stream::{Mark, Stream},
};
use super::{
    Backend, Batch, BufferId, Command, Foreign, Names, ProgramId, Report, buffers::Buffers,
    foreign::aligned_for_gpu,
};
use crate::{
    error::{Error, Result},
    ir::Task,
};

/// The card starts on these while the host prepares the next.
const BATCH_COMMANDS: usize = 256;

pub struct Cuda {
    /// First, so that it is dropped, and waits for the card, before all that the card uses.
    stream: Stream,
    card: Card,
    context: Context,
    kernels: Kernels,
    buffers: Buffers<Memory>,
    table: Memory,
    logs: Logs,
    /// The commands since the last wait, but for uploads.
    serial: u32,
    /// The start and the end of each timed command.
    marks: Vec<[Mark; 2]>,
}

impl Cuda {
    pub fn new(card: Card) -> Result<Self> {
        let context = card.context()?;
        context.enter()?;
        let stream = Stream::new()?;
        Ok(Self {
            kernels: Kernels::new(&card, context)?,
            buffers: Buffers::new(),
            table: context.allocate(8 * TABLE_WORDS)?,
            logs: Logs::new(context, &stream)?,
            serial: 0,
            marks: Vec::new(),
            stream,
            card,
            context,
        })
    }

    /// Starts jobs whose records fit in the table.
    fn run(&mut self, jobs: &[Job], is_timed: bool) -> Result<()> {
        if jobs.is_empty() {
            return Ok(());
        }
        let mut schedule = Schedule {
            card: &self.card,
            kernels: &mut self.kernels,
            addresses: [self.table.span(0, 0), self.logs.address()],
            serial: &mut self.serial,
            table: Vec::with_capacity(TABLE_WORDS),
            dispatches: Vec::new(),
        };
        match is_timed {
            true => jobs.iter().for_each(|job| schedule.add_alone(job)),
            false => schedule.add_all(jobs)?,
        }
        self.stream.upload(&self.table, &schedule.table)?;
        for dispatches in schedule.dispatches.chunks(if is_timed { 1 } else { usize::MAX }) {
            let started = is_timed.then(|| self.stream.mark()).transpose()?;
            // SAFETY: kernels are unloaded only after the stream, and `Job::of` has checked that
            // each buffer is live and large enough. Kernels check their indices.
            unsafe { self.stream.run(dispatches) }?;
            if let Some(started) = started {
                self.marks.push([started, self.stream.mark()?]);
            }
        }
        Ok(())
    }

    fn upload(&mut self, buffer: BufferId, data: &[u8], is_timed: bool) -> Result<()> {
        let started = is_timed.then(|| self.stream.mark()).transpose()?;
        self.stream.upload(&self.buffers[buffer], data)?;
        if let Some(started) = started {
            self.marks.push([started, self.stream.mark()?]);
        }
        Ok(())
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        let _ = self.context.enter();
    }
}

impl Backend for Cuda {
    fn allocate(&mut self, bytes: usize) -> Result<BufferId> {
        let memory = self.context.allocate(bytes)?;
        Ok(self.buffers.insert(memory))
    }

    unsafe fn adopt(&mut self, memory: Foreign, bytes: usize) -> Result<BufferId, String> {
        let address = match memory {
            Foreign::Cuda { context, address } if self.context.is(context) => address,
            _ => return Err(memory.is_elsewhere()),
        };
        Ok(self.buffers.insert(Memory::foreign(aligned_for_gpu(address)?, bytes)))
    }

    fn release(&mut self, buffer: BufferId) {
        // If the card is lost, the next call that can say so does.
        let _ = self.context.enter().and_then(|()| self.stream.wait());
        self.buffers.remove(buffer);
    }

    fn free_memory(&self) -> usize {
        self.context.free_memory().unwrap_or(0)
    }

    fn load(&mut self, task: &Task, _: Names) -> Result<ProgramId> {
        Ok(ProgramId(self.kernels.add(task)))
    }

    fn listing(&mut self, program: ProgramId) -> Result<String> {
        self.kernels.compile_waiting()?;
        self.kernels.listing(program.0)
    }

    fn batch_length(&self) -> usize {
        BATCH_COMMANDS
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        self.context.enter()?;
        self.kernels.compile_waiting()?;
        let (mut jobs, mut words) = (Vec::with_capacity(batch.commands.len()), 0);
        for command in &batch.commands {
            let job = Job::of(command, batch, &self.kernels, &self.buffers);
            if job.as_ref().is_none_or(|job| words + job.words() > TABLE_WORDS) {
                self.run(&jobs, batch.is_timed)?;
                jobs.clear();
                words = 0;
            }
            if let Command::Upload { buffer, data } = command {
                self.upload(*buffer, data, batch.is_timed)?;
            }
            words += job.as_ref().map_or(0, Job::words);
            if words > TABLE_WORDS {
                return Err(Error::InvalidArgument(format!(
                    "a kernel on a GPU takes about {TABLE_WORDS} fields and scalars at most"
                )));
            }
            jobs.extend(job);
        }
        self.run(&jobs, batch.is_timed)
    }

    fn wait(&mut self) -> Result<Report> {
        self.context.enter()?;
        let mut report = match std::mem::take(&mut self.serial) {
            0 => self.stream.wait().map(|()| Report::default()),
            _ => self.logs.take(&self.stream, &self.kernels.plans),
        }?;
        let durations = self.marks.drain(..).map(|[start, end]| start.until(&end));
        report.durations = durations.collect::<Result<_>>()?;
        Ok(report)
    }

    fn download(&mut self, buffer: BufferId, offset: usize, into: &mut [u8]) -> Result<()> {
        self.context.enter()?;
        self.stream.download(&self.buffers[buffer], offset, into)
    }
}
