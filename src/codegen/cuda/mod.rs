//! The CUDA back end: PTX through LLVM, run by NVIDIA's driver.

mod driver;
mod emit;
mod kernels;
mod launch;
mod logs;
mod record;
mod schedule;
mod stream;
mod target;

use std::rc::Rc;

pub use self::{driver::Card, kernels::ptx_of};
use self::{
    driver::{Context, DeviceMemory},
    kernels::{Kernels, Uncompiled},
    logs::Logs,
    record::TABLE_WORDS,
    schedule::{LaunchTable, PreparedCommand, merge_clears, workspace_size},
    stream::{Mark, Stream},
};
use super::{
    Arena, Backend, Batch, BatchReport, BufferId, Command, Foreign, Names, ProgramId, Stripes,
    foreign::aligned_for_gpu,
    fusion::{GpuBackend, LaunchFusion},
};
use crate::{
    compile::{GpuKernel, Machine},
    error::{Error, Result},
    ir::Task,
};

/// The card starts on these while the host prepares the next.
const BATCH_COMMANDS: usize = 256;
/// Large transfers pass through the host's page-locked memory in pieces of this size.
const STAGING_BYTES: usize = 32 << 20;
/// A kernel brings so few bytes to the host sooner than the driver's copy.
const MOST_BYTES_READ_BY_KERNEL: usize = 4 << 10;

pub struct Cuda {
    /// First, so that it is dropped, and waits for the card, before all that the card uses.
    stream: Stream,
    card: Card,
    context: Context,
    kernels: Kernels,
    fusion: LaunchFusion,
    buffers: Arena<DeviceMemory>,
    /// With its size.
    workspace: Option<(BufferId, usize)>,
    table: DeviceMemory,
    logs: Logs,
    /// The serial number of the next command. It is zero after a wait.
    serial: u32,
    /// The start and the end of each timed command.
    marks: Vec<[Mark; 2]>,
}

/// Commands whose records fit in one table.
#[derive(Default)]
struct Jobs {
    list: Vec<PreparedCommand>,
    words: usize,
    is_timed: bool,
}

impl Cuda {
    pub fn new(card: Card) -> Result<Self> {
        let context = card.context()?;
        context.enter()?;
        let mut stream = Stream::new()?;
        Ok(Self {
            kernels: Kernels::new(&card, context)?,
            fusion: LaunchFusion::default(),
            buffers: Arena::default(),
            workspace: None,
            table: context.allocate(8 * TABLE_WORDS)?,
            logs: Logs::new(context, &mut stream)?,
            serial: 0,
            marks: Vec::new(),
            stream,
            card,
            context,
        })
    }

    /// Adds a job to `jobs`, which are started first if the table has no room for it.
    fn add(&mut self, jobs: &mut Jobs, job: PreparedCommand) -> Result<()> {
        if job.words() > TABLE_WORDS {
            return Err(Error::InvalidArgument(format!(
                "a kernel on a GPU takes about {TABLE_WORDS} fields and scalars at most"
            )));
        }
        if jobs.words + job.words() > TABLE_WORDS {
            self.run(jobs)?;
        }
        self.logs.is_stale |= job.is_task();
        jobs.words += job.words();
        jobs.list.push(job);
        Ok(())
    }

    /// Starts the jobs, and leaves none.
    fn run(&mut self, jobs: &mut Jobs) -> Result<()> {
        if jobs.list.is_empty() {
            return Ok(());
        }
        if !jobs.is_timed {
            merge_clears(&mut jobs.list);
        }
        let mut schedule = LaunchTable {
            card: &self.card,
            kernels: &self.kernels,
            addresses: [self.table.span(0, 0), self.logs.address()],
            serial: &mut self.serial,
            table: Vec::with_capacity(std::mem::take(&mut jobs.words)),
            dispatches: Vec::with_capacity(jobs.list.len()),
        };
        jobs.list.iter().for_each(|job| schedule.add(job));
        jobs.list.clear();
        self.stream.upload(&self.table, schedule.table.into())?;
        if !jobs.is_timed {
            // SAFETY: kernels are unloaded only after a wait, and `PreparedCommand::of` has checked that each
            // buffer is live and large enough. Kernels check their indices.
            return unsafe { self.stream.run(&schedule.dispatches) };
        }
        schedule.dispatches.chunks(1).try_for_each(|dispatch| {
            let started = self.stream.mark()?;
            // SAFETY: as above.
            unsafe { self.stream.run_once(dispatch) }?;
            self.stream.mark().map(|ended| self.marks.push([started, ended]))
        })
    }

    /// Starts the jobs, and behind them the copy of the logs' cursors that a wait needs.
    fn run_before_wait(&mut self, mut jobs: Jobs) -> Result<()> {
        self.logs.fetch_cursors().map_or(Ok(()), |fetch| self.add(&mut jobs, fetch))?;
        self.run(&mut jobs).map(|()| self.logs.is_stale = false)
    }

    /// Makes the workspace large enough for each launch of `batch`.
    fn fit_workspace(&mut self, batch: &Batch) -> Result<()> {
        let sizes = batch.commands.iter().filter_map(|command| match command {
            Command::Launch(launch) => {
                workspace_size(&self.card, &self.kernels, launch.program.0 as u32)
            }
            _ => None,
        });
        let bytes = sizes.map(|(_, bytes)| bytes).max().unwrap_or(0);
        if bytes > self.workspace.map_or(0, |(_, present)| present) {
            self.release_workspace();
            self.workspace = Some((self.allocate(bytes)?, bytes));
        }
        Ok(())
    }

    fn release_workspace(&mut self) {
        if let Some((workspace, _)) = self.workspace.take() {
            self.wait_regardless();
            self.buffers.remove(workspace.allocation);
        }
    }

    /// If the card is lost, the next call that can say so does.
    fn wait_regardless(&mut self) {
        let _ = self.context.enter().and_then(|()| self.stream.wait());
    }

    fn upload(&mut self, buffer: BufferId, data: Rc<Vec<u8>>, is_timed: bool) -> Result<()> {
        let started = is_timed.then(|| self.stream.mark()).transpose()?;
        self.stream.upload(&self.buffers[buffer.allocation], data)?;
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

impl GpuBackend for Cuda {
    fn address(&self, buffer: BufferId, offset: usize, bytes: usize) -> u64 {
        self.buffers[buffer.allocation].span(buffer.offset + offset, bytes)
    }

    fn load_lowered(&mut self, kernel: GpuKernel, _: Names) -> ProgramId {
        ProgramId(self.kernels.add(Uncompiled::Lowered(kernel.into())))
    }
}

impl Backend for Cuda {
    fn allocate(&mut self, bytes: usize) -> Result<BufferId> {
        let memory = self.context.allocate(bytes)?;
        Ok(BufferId::whole(self.buffers.insert(memory)))
    }

    unsafe fn adopt(&mut self, memory: Foreign, bytes: usize) -> Result<BufferId, String> {
        let address = match memory {
            Foreign::Cuda { context, address } if self.context.is(context) => address,
            _ => return Err(memory.is_elsewhere()),
        };
        Ok(BufferId::whole(
            self.buffers.insert(DeviceMemory::foreign(aligned_for_gpu(address)?, bytes)),
        ))
    }

    fn release(&mut self, buffer: BufferId) {
        self.wait_regardless();
        // The end of a loan is no sign that memory is short.
        if self.buffers[buffer.allocation].is_foreign() {
            self.buffers.remove(buffer.allocation);
            return;
        }
        for buffer in self.fusion.take_buffers().chain([buffer]) {
            self.buffers.remove(buffer.allocation);
        }
        self.release_workspace();
    }

    fn machine(&self) -> Machine {
        Machine::gpu(&self.kernels.capabilities(), true)
    }

    fn free_memory(&self) -> usize {
        self.context.free_memory().unwrap_or(0)
    }

    fn load(&mut self, task: &Task, names: Names) -> Result<ProgramId> {
        let program = ProgramId(self.kernels.add(Uncompiled::Task(task.clone())));
        self.fusion.load(program, task, &names);
        Ok(program)
    }

    fn unload(&mut self, programs: &[ProgramId]) {
        let _ = self.context.enter();
        self.stream.forget_graphs();
        let fused = self.fusion.unload(programs);
        programs.iter().chain(&fused).for_each(|program| self.kernels.remove(program.0));
        self.release_workspace();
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
        let is_awaited = !batch.is_continued && !batch.is_timed;
        let (mut fusion, device) = (std::mem::take(&mut self.fusion), self.kernels.capabilities());
        let rewritten = fusion.rewrite(batch, &device, self);
        self.fusion = fusion;
        let batch = rewritten.as_ref().unwrap_or(batch);
        self.kernels.compile_waiting()?;
        self.fit_workspace(batch)?;
        let workspace = self.workspace.map(|(buffer, _)| buffer);
        let list = Vec::with_capacity(batch.commands.len() + 1);
        let mut jobs = Jobs { list, words: 0, is_timed: batch.is_timed };
        for command in &batch.commands {
            let on_card = (&self.card, &self.kernels);
            if let Some(job) =
                PreparedCommand::of(command, batch, on_card, &self.buffers, workspace)
            {
                self.add(&mut jobs, job)?;
            } else if let Command::Upload { buffer, data } = command {
                self.run(&mut jobs)?;
                self.upload(*buffer, data.clone(), batch.is_timed)?;
            }
        }
        if is_awaited { self.run_before_wait(jobs) } else { self.run(&mut jobs) }
    }

    fn wait(&mut self) -> Result<BatchReport> {
        self.context.enter()?;
        self.run_before_wait(Jobs::default())?;
        self.serial = 0;
        let mut report =
            self.logs.take(&mut self.stream, |program| self.kernels.sites(program.0 as u32))?;
        let durations = self.marks.drain(..).map(|[start, end]| start.until(&end));
        report.durations = durations.collect::<Result<_>>()?;
        Ok(report)
    }

    fn staging_bytes(&self) -> usize {
        STAGING_BYTES
    }

    fn write(
        &mut self,
        buffer: BufferId,
        stripes: Stripes,
        fill: &mut dyn FnMut(&mut [u8], usize),
    ) -> Result<()> {
        self.context.enter()?;
        self.stream.write(&self.buffers[buffer.allocation], stripes, fill)
    }

    fn read(
        &mut self,
        buffer: BufferId,
        stripes: Stripes,
        take: &mut dyn FnMut(&[u8], usize),
    ) -> Result<()> {
        self.context.enter()?;
        let mut jobs = Jobs::default();
        let is_small = stripes.count == 1 && stripes.bytes <= MOST_BYTES_READ_BY_KERNEL;
        if is_small {
            let from = self.buffers[buffer.allocation].span(stripes.start, stripes.bytes);
            let to = self.stream.staging_address(stripes)?;
            self.add(&mut jobs, PreparedCommand::to_host(from, to, stripes.bytes))?;
        }
        self.run_before_wait(jobs)?;
        let found = match is_small {
            true => self.stream.staged(stripes)?,
            false => self.stream.read(&self.buffers[buffer.allocation], stripes)?,
        };
        take(found, stripes.bytes);
        Ok(())
    }
}
