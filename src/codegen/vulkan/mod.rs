//! The Vulkan back end: compute shaders in SPIR-V, run from recorded command buffers.

mod driver;
mod emit;
mod hazards;
mod interface;
mod log;
mod probe;
mod programs;
mod segment;
mod spirv;
mod stream;
#[cfg(test)]
mod tests;
mod transfer;

use std::{sync::Arc, time::Duration};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use self::driver::{Adapter, VulkanDevice, adapters};
use self::{
    driver::{Gpu, Heap, VulkanBuffer, take_complaints},
    log::Log,
    probe::measure_rounding,
    programs::Programs,
    segment::{AddressedLaunch, Segment, slices},
    stream::{COUNTER_BYTES, SubmissionQueue},
    transfer::Transfer,
};
use super::{
    Arena, Backend, Batch, BatchReport, BufferId, Command, Foreign, Launch, Names, ProgramId,
    Stripes,
    foreign::aligned_for_gpu,
    fusion::{GpuBackend, LaunchFusion},
};
use crate::{
    compile::{GpuKernel, Machine},
    error::{Error, Result},
    ir::{Op, Task, Type},
    lower::gpu::{Capabilities, log::LogKind},
};

/// Uploads and downloads pass through the host's memory in pieces of this size.
const STAGING_BYTES: usize = 32 << 20;

/// The address of a buffer, and an offset in it.
type BufferAddress = (u64, usize);

pub struct Vulkan {
    /// First, so that its work ends before anything that it uses is dropped.
    stream: SubmissionQueue,
    gpu: Arc<Gpu>,
    programs: Programs,
    fusion: LaunchFusion,
    transfers: FxHashMap<Transfer, ProgramId>,
    buffers: Arena<VulkanBuffer>,
    prints: Option<Log>,
    workspace: Option<VulkanBuffer>,
    /// For `write` and `read`.
    staging: Option<VulkanBuffer>,
    /// The logs' counters are known to hold what has been logged since the last wait.
    has_counters: bool,
    /// What is not yet submitted, and the staging buffers that it is the last to use.
    segment: Segment,
    staged: Vec<VulkanBuffer>,
    /// In a timed batch: for each step of the segment, which duration it adds to.
    timed: Option<Vec<usize>>,
    /// The serial number of the next dispatch. It is zero after a wait.
    serial: u32,
    durations: Vec<Duration>,
    /// Met where no error could be returned.
    failure: Option<Error>,
}

impl Vulkan {
    pub fn device(&self) -> VulkanDevice {
        VulkanDevice(self.gpu.clone())
    }

    pub fn new(number: usize) -> Result<Self, String> {
        let gpu = Gpu::get(number)?;
        let open = || Self::with(&gpu, Self::measured_capabilities(&gpu)?);
        open().map_err(|error| error.to_string())
    }

    fn measured_capabilities(gpu: &Arc<Gpu>) -> Result<Capabilities> {
        if let Some(measured) = gpu.measured.get() {
            return Ok(measured.clone());
        }
        let mut capabilities = gpu.adapter.capabilities.clone();
        let mut trusting = Self::with(gpu, capabilities.clone())?;
        capabilities.f32.rounding = measure_rounding(&mut trusting, Type::F32)?;
        if let Some(f64) = &mut capabilities.f64 {
            f64.rounding = measure_rounding(&mut trusting, Type::F64)?;
        }
        Ok(gpu.measured.get_or_init(|| capabilities).clone())
    }

    fn with(gpu: &Arc<Gpu>, capabilities: Capabilities) -> Result<Self> {
        Ok(Self {
            stream: SubmissionQueue::new(gpu)?,
            gpu: gpu.clone(),
            programs: Programs::new(gpu.clone(), capabilities),
            fusion: LaunchFusion::default(),
            transfers: FxHashMap::default(),
            buffers: Arena::default(),
            prints: None,
            workspace: None,
            staging: None,
            has_counters: false,
            segment: Segment::new(gpu.adapter.width),
            staged: Vec::new(),
            timed: None,
            serial: 0,
            durations: Vec::new(),
            failure: None,
        })
    }

    /// `bytes` bytes at `offset` in a live buffer.
    fn span(&self, buffer: BufferId, offset: usize, bytes: usize) -> BufferAddress {
        let (allocation, offset) = (&self.buffers[buffer.allocation], buffer.offset + offset);
        assert!(offset + bytes <= allocation.bytes, "commands stay within their buffers");
        (allocation.address, offset)
    }

    /// `None` if the batch is best run as it is.
    fn fused(&mut self, batch: &Batch) -> Option<Batch> {
        let mut fusion = std::mem::take(&mut self.fusion);
        let rewritten = fusion.rewrite(batch, &self.programs.capabilities.clone(), self);
        self.fusion = fusion;
        rewritten
    }

    fn queue_batch(&mut self, batch: &Batch) -> Result<()> {
        let rewritten = self.fused(batch);
        let batch = rewritten.as_ref().unwrap_or(batch);
        self.programs.compile(batch.commands.iter().filter_map(Command::program))?;
        if !self.has_counters {
            self.transfer(None, (self.stream.counters(), 0), COUNTER_BYTES)?;
            self.flush()?;
            self.has_counters = true;
        }
        self.timed = batch.is_timed.then(Vec::new);
        for command in &batch.commands {
            self.durations.extend(batch.is_timed.then_some(Duration::ZERO));
            match *command {
                Command::Launch(ref launch) => self.launch(batch, launch)?,
                Command::Copy { from, to, bytes } => {
                    let [from, to] = [from, to].map(|(id, offset)| self.span(id, offset, bytes));
                    self.transfer(Some(from), to, bytes)?;
                }
                Command::Clear { buffer, bytes } => {
                    self.transfer(None, self.span(buffer, 0, bytes), bytes)?;
                }
                Command::Upload { buffer, ref data } => self.upload(buffer, data)?,
            }
        }
        self.flush()
    }

    fn launch(&mut self, batch: &Batch, launch: &Launch) -> Result<()> {
        let workspace = self.workspace_for(launch.program)?;
        let (kernel, mut prints) = (self.programs.kernel(launch.program), 0);
        if !launch.is_replay && kernel.sites.iter().any(|site| matches!(site.op, Op::Print(_))) {
            let log = self.prints.take().map_or_else(|| Log::new(&self.gpu, LogKind::Prints), Ok);
            prints = self.prints.insert(log?).address();
        }
        let buffers = &batch.buffers[launch.buffers.clone()];
        let slots: SmallVec<[_; 16]> = (kernel.task.slots.iter().enumerate())
            .map(|(number, slot)| self.span(buffers[number], 0, slot.layout.bytes()))
            .collect();
        let arguments = &batch.arguments[launch.arguments.clone()];
        self.call(&AddressedLaunch {
            program: launch.program,
            tag: launch.tag,
            slots: &slots,
            arguments,
            prints,
            workspace,
        })
    }

    /// Its address, or zero if the program needs none.
    fn workspace_for(&mut self, program: ProgramId) -> Result<u64> {
        let geometry = &self.programs.kernel(program).geometry;
        let Some(checkpoints) = &geometry.checkpoints else { return Ok(0) };
        let size = geometry.group_size as usize;
        let tiles = || geometry.iterations.unwrap_or(1).div_ceil(size);
        let bytes =
            checkpoints.bytes(size * geometry.most_groups.map_or_else(tiles, |n| n as usize));
        if let Some(workspace) = self.workspace.as_ref().filter(|known| known.bytes >= bytes) {
            return Ok(workspace.address);
        }
        self.flush()?;
        self.stream.drain()?;
        self.workspace = None;
        Ok(self.workspace.insert(VulkanBuffer::new(&self.gpu, bytes, Heap::Device)?).address)
    }

    fn upload(&mut self, buffer: BufferId, data: &[u8]) -> Result<()> {
        for (offset, piece) in (0..).step_by(STAGING_BYTES).zip(data.chunks(STAGING_BYTES)) {
            if offset > 0 {
                self.flush()?;
            }
            let mut staging = VulkanBuffer::new(&self.gpu, piece.len(), Heap::Host)?;
            staging.contents().copy_from_slice(piece);
            let to = self.span(buffer, offset, piece.len());
            self.transfer(Some((staging.address, 0)), to, piece.len())?;
            self.staged.push(staging);
        }
        Ok(())
    }

    /// A buffer on the host with room for the stripes. The device may still be using it.
    fn stage(&mut self, stripes: Stripes) -> Result<&mut VulkanBuffer> {
        let bytes = stripes.count * stripes.bytes;
        if self.staging.as_ref().is_some_and(|known| known.bytes < bytes) {
            self.stream.drain()?;
            self.staging = None;
        }
        let new = || VulkanBuffer::new(&self.gpu, bytes.next_power_of_two(), Heap::Host);
        let staging = self.staging.take().map_or_else(new, Ok)?;
        Ok(self.staging.insert(staging))
    }

    /// Starts to copy stripes of a buffer to the staging buffer at this address, or else back.
    fn copy_stripes(
        &mut self,
        (buffer, stripes): (BufferId, Stripes),
        staging: u64,
        is_read: bool,
    ) -> Result<()> {
        let outcome = stripes.starts().try_for_each(|(there, here)| {
            let (own, staged) = (self.span(buffer, there, stripes.bytes), (staging, here));
            let (from, to) = if is_read { (own, staged) } else { (staged, own) };
            self.transfer(Some(from), to, stripes.bytes)
        });
        let outcome = outcome.and_then(|()| self.flush());
        self.segment.clear();
        outcome
    }

    /// Copies `bytes` bytes, or with no source zeroes them.
    fn transfer(
        &mut self,
        from: Option<BufferAddress>,
        to: BufferAddress,
        bytes: usize,
    ) -> Result<()> {
        let sizes = bytes | to.1 | from.map_or(0, |from| from.1);
        assert!(sizes.is_multiple_of(4), "scalars are whole words");
        let unit_bytes = if sizes.is_multiple_of(16) { 16 } else { 4 };
        let kind = Transfer { copies: from.is_some(), unit_bytes };
        let program = match self.transfers.get(&kind) {
            Some(&program) => program,
            None => {
                let kernel = if kind.copies { "copy" } else { "clear" }.into();
                let program =
                    self.programs.load(kind.task(), Names { kernel, slots: Vec::new() })?;
                self.programs.compile([program].into_iter())?;
                *self.transfers.entry(kind).or_insert(program)
            }
        };
        (0..bytes).step_by(transfer::MAX_BYTES).try_for_each(|done| {
            let slots = [to, from.unwrap_or_default()].map(|(buffer, at)| (buffer, at + done));
            let slots = &slots[..1 + usize::from(kind.copies)];
            let units = (bytes - done).min(transfer::MAX_BYTES) / unit_bytes;
            self.call(&AddressedLaunch {
                program,
                tag: 0,
                slots,
                arguments: &[units as u64],
                prints: 0,
                workspace: 0,
            })
        })
    }

    fn call(&mut self, call: &AddressedLaunch) -> Result<()> {
        let width = self.gpu.adapter.width;
        for slice in slices(self.programs.kernel(call.program), call.arguments, width) {
            if !self.segment.has_room_for(self.programs.kernel(call.program), call, slice) {
                self.flush()?;
            }
            self.segment.push(self.programs.kernel(call.program), call, slice, self.serial);
            // A sequence numbers its commands by where their records lie.
            let is_sequence = self.programs.kernel(call.program).geometry.is_in_sequence;
            let numbers = if is_sequence { call.arguments.len() } else { 1 };
            self.serial = self.serial.saturating_add(numbers as u32);
            self.timed.iter_mut().for_each(|timed| timed.push(self.durations.len() - 1));
        }
        Ok(())
    }

    /// Submits the segment.
    fn flush(&mut self) -> Result<()> {
        if self.segment.steps.is_empty() {
            return Ok(());
        }
        let (segment, staged) = (&self.segment, std::mem::take(&mut self.staged));
        // SAFETY: `span` has checked each buffer against its use, the shaders check every index, and
        // the stream is drained before a buffer is freed.
        let outcome = unsafe {
            match &mut self.timed {
                None => self.stream.submit(segment, &self.programs, staged),
                Some(timed) => self.stream.time(segment, &self.programs).map(|times| {
                    timed.drain(..).zip(times).for_each(|(at, time)| self.durations[at] += time);
                }),
            }
        };
        self.segment.clear();
        outcome
    }
}

impl GpuBackend for Vulkan {
    fn address(&self, buffer: BufferId, offset: usize, bytes: usize) -> u64 {
        let (start, offset) = self.span(buffer, offset, bytes);
        start + offset as u64
    }

    fn load_lowered(&mut self, kernel: GpuKernel, names: Names) -> ProgramId {
        self.programs.load_lowered(kernel, names)
    }
}

impl Backend for Vulkan {
    fn allocate(&mut self, bytes: usize) -> Result<BufferId> {
        // Vulkan has no buffer without bytes.
        let buffer = VulkanBuffer::new(&self.gpu, bytes.max(4), Heap::Device)?;
        Ok(BufferId::whole(self.buffers.insert(buffer)))
    }

    unsafe fn adopt(&mut self, memory: Foreign, bytes: usize) -> Result<BufferId, String> {
        let buffer = match memory {
            // SAFETY: the caller vouches for the buffer.
            Foreign::Vulkan { device, buffer, offset } if self.gpu.is(device) => unsafe {
                VulkanBuffer::foreign(&self.gpu, buffer, offset, bytes)
            },
            _ => return Err(memory.is_elsewhere()),
        };
        aligned_for_gpu(buffer.address).map(|_| BufferId::whole(self.buffers.insert(buffer)))
    }

    fn release(&mut self, buffer: BufferId) {
        self.failure = self.failure.take().or(self.stream.drain().err());
        for buffer in self.fusion.take_buffers().chain([buffer]) {
            self.buffers.remove(buffer.allocation);
        }
        self.workspace = None;
    }

    fn batch_length(&self) -> usize {
        segment::MAX_STEPS
    }

    fn machine(&self) -> Machine {
        Machine::gpu(&self.programs.capabilities, false)
    }

    fn free_memory(&self) -> usize {
        self.gpu.free_memory()
    }

    fn load(&mut self, task: &Task, names: Names) -> Result<ProgramId> {
        let program = self.programs.load(task.clone(), names.clone())?;
        self.fusion.load(program, task, &names);
        Ok(program)
    }

    fn unload(&mut self, programs: &[ProgramId]) {
        self.stream.forget_recordings();
        let fused = self.fusion.unload(programs);
        programs.iter().chain(&fused).for_each(|&program| self.programs.unload(program));
        self.workspace = None;
    }

    fn listing(&mut self, program: ProgramId) -> Result<String> {
        self.programs.listing(program)
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        let outcome = self.queue_batch(batch);
        // What a failure left unsubmitted must not run later, when its buffers may be gone.
        self.segment.clear();
        self.timed = None;
        outcome
    }

    fn wait(&mut self) -> Result<BatchReport> {
        let mut report = BatchReport {
            durations: std::mem::take(&mut self.durations),
            ..BatchReport::default()
        };
        self.failure.take().map_or_else(|| self.stream.drain(), Err)?;
        self.serial = 0;
        for log in self.prints.iter_mut().chain([&mut self.stream.faults]) {
            if !log.is_empty() {
                self.has_counters = false;
                log.empty_into(&mut report, &self.programs)?;
            }
        }
        take_complaints().map(|()| report)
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
        self.stream.drain()?;
        let staging = self.stage(stripes)?;
        fill(&mut staging.contents()[..stripes.count * stripes.bytes], stripes.bytes);
        let address = staging.address;
        self.copy_stripes((buffer, stripes), address, false)
    }

    fn read(
        &mut self,
        buffer: BufferId,
        stripes: Stripes,
        take: &mut dyn FnMut(&[u8], usize),
    ) -> Result<()> {
        let address = self.stage(stripes)?.address;
        self.copy_stripes((buffer, stripes), address, true)?;
        self.stream.drain()?;
        take(&self.stage(stripes)?.contents()[..stripes.count * stripes.bytes], stripes.bytes);
        Ok(())
    }
}
