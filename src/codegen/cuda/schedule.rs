//! Turns commands into a table of records, and the launches that work through it.

use std::rc::Rc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::{
    driver::{Card, DeviceMemory},
    kernels::Kernels,
    launch::KernelLaunch,
    record::{self, HEADER_WORDS, IS_REPLAY, SPAN_WORDS, TRANSFER},
    target::PtxTarget,
};
use crate::codegen::{Arena, Batch, BufferId, Command};

/// A transfer, or a shorter launch along one axis, has at most this many times the blocks that the card runs at once.
const WAVES: usize = 4;
/// A kernel counts its threads in 32 bits.
const MOST_THREADS: usize = 1 << 30;
/// The bytes that one iteration of a transfer moves.
const TRANSFER_BYTES: usize = 16;
/// One launch clears at most this many buffers, and so few bytes that they stay in the cache until used.
const MOST_MERGED_CLEARS: usize = 24;
const MOST_MERGED_BYTES: u64 = 16 << 20;
/// Its spans have this many blocks in all, at most, for each multiprocessor.
const MERGED_BLOCKS: usize = 4;
/// An upload of so few bytes travels in the table, and so does not cut a list of launches in two.
const MOST_INLINE_BYTES: usize = 1 << 10;

/// A command, with all that its record and its launch need.
pub struct PreparedCommand {
    program: u32,
    flags: u32,
    tag: u32,
    operands: SmallVec<[u64; 16]>,
    /// What a transfer copies, if that travels in the table.
    inline_data: Option<Rc<Vec<u8>>>,
    buffers: SmallVec<[BufferId; 12]>,
    touches_any_buffer: bool,
    iterations: Option<usize>,
    /// The threads that its workspace has room for, if it needs one.
    most_threads: Option<usize>,
}

impl PreparedCommand {
    /// `None` for a large upload. `workspace` has the bytes that `workspace_size` asks for.
    pub fn of(
        command: &Command,
        batch: &Batch,
        (card, kernels): (&Card, &Kernels),
        memory: &Arena<DeviceMemory>,
        workspace: Option<BufferId>,
    ) -> Option<Self> {
        let address = |buffer: BufferId, offset, bytes| {
            memory[buffer.allocation].span(buffer.offset + offset, bytes)
        };
        let transfer = |from: Option<(BufferId, usize)>, to: (BufferId, usize), bytes: usize| {
            let source = from.map_or(0, |from| address(from.0, from.1, bytes));
            let buffers = from.map(|from| from.0).into_iter().chain([to.0]).collect();
            Self { buffers, ..Self::transfer(source, address(to.0, to.1, bytes), bytes) }
        };
        match *command {
            Command::Upload { buffer, ref data } => {
                let is_small = data.len() <= MOST_INLINE_BYTES && data.len().is_multiple_of(4);
                let inline_data = Some(data.clone());
                is_small.then(|| Self { inline_data, ..transfer(None, (buffer, 0), data.len()) })
            }
            Command::Copy { from, to, bytes } => Some(transfer(Some(from), to, bytes)),
            Command::Clear { buffer, bytes } => Some(transfer(None, (buffer, 0), bytes)),
            Command::Launch(ref launch) => {
                let program = launch.program.0 as u32;
                let lowered = kernels.lowered(program).expect("a launch has a task");
                let size = workspace_size(card, kernels, program);
                let workspace = size.map(|(_, bytes)| (workspace.expect("it is allocated"), bytes));
                let buffers = &batch.buffers[launch.buffers.clone()];
                let slots = lowered.task.slots.iter().zip(buffers);
                let addresses = slots.map(|(slot, &id)| address(id, 0, slot.layout.bytes()));
                let addresses = addresses.chain(workspace.map(|(id, bytes)| address(id, 0, bytes)));
                let arguments = batch.arguments[launch.arguments.clone()].iter().copied();
                Some(Self {
                    program,
                    flags: if launch.is_replay { IS_REPLAY } else { 0 },
                    tag: launch.tag as u32,
                    operands: addresses.chain(arguments).collect(),
                    inline_data: None,
                    buffers: buffers.into(),
                    touches_any_buffer: lowered.geometry.touches_any_buffer,
                    iterations: lowered.geometry.iterations,
                    most_threads: size.map(|(threads, _)| threads),
                })
            }
        }
    }

    /// A copy to the host's page-locked memory. No clear is moved ahead of it.
    pub fn to_host(source: u64, destination: u64, bytes: usize) -> Self {
        Self { touches_any_buffer: true, ..Self::transfer(source, destination, bytes) }
    }

    /// A `source` of zero clears.
    fn transfer(source: u64, destination: u64, bytes: usize) -> Self {
        Self {
            program: TRANSFER,
            flags: 0,
            tag: 0,
            operands: [source, destination, bytes as u64].into_iter().collect(),
            inline_data: None,
            buffers: SmallVec::new(),
            touches_any_buffer: false,
            iterations: Some(bytes.div_ceil(TRANSFER_BYTES)),
            most_threads: None,
        }
    }

    pub fn is_task(&self) -> bool {
        self.program != TRANSFER
    }

    /// The bytes that it zeroes, if it does nothing else.
    fn cleared_bytes(&self) -> Option<u64> {
        let spans = self.operands.chunks(SPAN_WORDS);
        (self.program == TRANSFER && self.inline_data.is_none())
            .then(|| spans.map(|span| (span[0] == 0).then(|| span[2])).sum())?
    }

    /// The words that it adds to a table.
    pub fn words(&self) -> usize {
        let inline_words = self.inline_data.as_ref().map_or(0, |data| data.len().div_ceil(8));
        HEADER_WORDS + self.operands.len() + inline_words
    }
}

/// Lets each small clear join the last one, unless its buffer has been used since. A sparse field or a
/// reverse sweep asks for many of them, and each would cost a launch.
pub fn merge_clears(jobs: &mut Vec<PreparedCommand>) {
    let (mut open, mut used) = (None::<usize>, FxHashSet::default());
    let last_clear = jobs.iter().rposition(|job| job.cleared_bytes().is_some());
    for position in last_clear.into_iter().flat_map(|last| 0..=last) {
        let (earlier, [job, ..]) = jobs.split_at_mut(position) else { break };
        if let Some(bytes) = job.cleared_bytes().filter(|&bytes| bytes <= MOST_MERGED_BYTES) {
            let has_room = |first: &&mut PreparedCommand| {
                first.buffers.len() < MOST_MERGED_CLEARS
                    && first.cleared_bytes().is_some_and(|own| own + bytes <= MOST_MERGED_BYTES)
            };
            if let Some(first) = open.map(|position| &mut earlier[position]).filter(has_room)
                && !used.contains(&job.buffers[0])
            {
                first.operands.append(&mut job.operands);
                first.buffers.append(&mut job.buffers);
                first.iterations = first.iterations.max(job.iterations);
                continue;
            }
            open = Some(position);
            used.clear();
        } else if job.touches_any_buffer {
            open = None;
        } else if open.is_some() {
            used.extend(job.buffers.iter().copied());
        }
    }
    jobs.retain(|job| job.is_task() || !job.operands.is_empty());
}

/// The most threads that a program with a workspace is launched with, and the bytes that they need.
pub fn workspace_size(card: &Card, kernels: &Kernels, program: u32) -> Option<(usize, usize)> {
    let lowered = kernels.lowered(program)?;
    let (workspace, kernel) = (lowered.geometry.checkpoints.as_ref()?, kernels.of(program));
    let group = kernel.threads;
    let resident = card.multiprocessors * kernel.resident * kernel.threads;
    let wanted =
        lowered.geometry.iterations.map_or(resident, |count| count.min(resident)).div_ceil(group);
    let threads = group * wanted.clamp(1, workspace.most_groups(group, card.memory_bytes));
    Some((threads, workspace.bytes(threads)))
}

pub struct LaunchTable<'a> {
    pub card: &'a Card,
    pub kernels: &'a Kernels,
    /// The addresses of the table and of the logs.
    pub addresses: [u64; 2],
    pub serial: &'a mut u32,
    pub table: Vec<u64>,
    pub dispatches: Vec<KernelLaunch>,
}

impl LaunchTable<'_> {
    pub fn add(&mut self, job: &PreparedCommand) {
        let (kernel, processors) = (self.kernels.of(job.program), self.card.multiprocessors);
        let lowered = self.kernels.lowered(job.program);
        // The card starts blocks in order, so with a thread for each iteration a stencil finds the adjacent rows
        // in the cache. Threads that take further iterations in turn drift apart, but they read the record
        // less often and have fewer sums to add.
        let resident = processors * kernel.resident;
        let most_blocks = match lowered.map(|lowered| &lowered.geometry) {
            Some(geometry) if geometry.ends_with_sums => resident,
            Some(geometry) if geometry.domain.len() > 1 => MOST_THREADS / kernel.threads,
            other => match other.and_then(|geometry| geometry.groups_along_one_axis()) {
                Some(blocks) => blocks.min(MOST_THREADS / kernel.threads),
                None => resident * WAVES,
            },
        };
        let most = lowered.and_then(|lowered| lowered.geometry.most_iterations);
        let filling = (resident * kernel.threads).min(most.unwrap_or(usize::MAX));
        let iterations = job.iterations.unwrap_or(filling);
        let most_threads = job.most_threads.unwrap_or(usize::MAX);
        let iterations = iterations.min(most_threads);
        let least = if lowered.is_some_and(|lowered| lowered.geometry.has_own_groups) {
            kernel.threads
        } else {
            32
        };
        let threads =
            iterations.div_ceil(processors).next_multiple_of(32).clamp(least, kernel.threads);
        let blocks = iterations.div_ceil(threads).clamp(1, most_blocks);
        let blocks = blocks.min(most_threads / threads);
        let blocks = match job.operands.len() / SPAN_WORDS {
            spans @ 2.. if !job.is_task() => {
                spans * blocks.min((MERGED_BLOCKS * processors).div_ceil(spans))
            }
            _ => blocks,
        };
        let is_early = !self.dispatches.is_empty() && self.kernels.target() == PtxTarget::Hopper;
        let parameters = [self.addresses[0] + 8 * self.table.len() as u64, self.addresses[1]];
        let function = kernel.function;
        self.dispatches.push(KernelLaunch { function, blocks, threads, is_early, parameters });

        let shape = (HEADER_WORDS + job.operands.len()) as u32 | job.flags;
        self.table.extend(record::header(job.program, shape, job.tag, *self.serial));
        self.table.extend(&job.operands);
        if let Some(data) = &job.inline_data {
            let start = self.table.len();
            self.table[start - SPAN_WORDS] = self.addresses[0] + 8 * start as u64;
            self.table.resize(start + data.len().div_ceil(8), 0);
            bytemuck::cast_slice_mut(&mut self.table[start..])[..data.len()].copy_from_slice(data);
        }
        // A sequence numbers its commands by where their records lie.
        let is_sequence = lowered.is_some_and(|lowered| lowered.geometry.is_in_sequence);
        let numbers = if is_sequence { job.operands.len() } else { 1 };
        *self.serial = self.serial.saturating_add(numbers as u32);
    }
}
