//! The CPU back end: explicit vector code through LLVM, on a team of threads.

mod bands;
mod compiled;
mod cores;
mod dependences;
mod division;
mod edges;
mod emit;
mod groups;
mod interior;
mod jit;
mod memory;
mod private;
mod repeat;
mod rows;
mod schedule;
mod strategy;
mod target;
mod team;
mod worker;

use std::{rc::Rc, time::Instant};

use inkwell::{context::Context, targets::FileType};
use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

use self::{
    compiled::Compiled,
    emit::{CallingConvention, Entry, emit},
    jit::{Jit, Linked},
    memory::{HostAllocation, Slabs},
    schedule::StageList,
    strategy::CpuStrategy,
    target::Target,
    worker::Worker,
};
use super::{
    Arena, Backend, Batch, BatchReport, BufferId, Command, Foreign, Launch, Names, ProgramId,
    Repeat, Stripes,
    cache::{CacheKey, DiskCache},
    host,
};
use crate::{
    compile::Machine,
    compile::compile_for_cpu,
    error::{Error, Result},
    ir::Task,
};

const MAX_THREADS: usize = 1024;

/// LLVM recurses deeply on large kernels, and their spills lie on the stack.
const STACK_BYTES: usize = 64 << 20;

pub struct Cpu {
    target: Target,
    cache: DiskCache,
    pool: ThreadPool,
    jit: Jit,
    /// `None` for those that are `waiting` to be compiled.
    programs: Arena<Option<(Compiled, Rc<Linked>)>>,
    waiting: Vec<(ProgramId, Task)>,
    slabs: Slabs,
    buffers: Arena<HostAllocation>,
    schedule: StageList,
    serial_worker: Option<Box<Worker>>,
    report: BatchReport,
}

impl Cpu {
    pub fn new(threads: Option<usize>, vector_bits: Option<u32>) -> Result<Self, String> {
        let threads =
            threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(format!("it takes from 1 to {MAX_THREADS} threads"));
        }
        let (target, pool) =
            (Target::host(vector_bits)?, ThreadPoolBuilder::new().num_threads(threads));
        Ok(Self {
            target,
            cache: DiskCache::open(),
            pool: pool.stack_size(STACK_BYTES).build().map_err(|error| error.to_string())?,
            jit: Jit::new()?,
            programs: Arena::default(),
            waiting: Vec::new(),
            slabs: Slabs::default(),
            buffers: Arena::default(),
            schedule: StageList::default(),
            serial_worker: None,
            report: BatchReport::default(),
        })
    }

    fn schedule(&mut self, batch: &Batch, command: &Command) -> Result<()> {
        let threads = self.pool.current_num_threads();
        let span = |(buffer, offset), bytes| span(&self.buffers, buffer, offset, bytes);
        let (from, to, bytes) = match *command {
            Command::Copy { from, to, bytes } => (span(from, bytes).cast_const(), to, bytes),
            Command::Clear { buffer, bytes } => (std::ptr::null(), (buffer, 0), bytes),
            Command::Upload { buffer, ref data } => (data.as_ptr(), (buffer, 0), data.len()),
            Command::Launch(ref launch) => return self.schedule_launch(batch, launch, threads),
        };
        // SAFETY: `span` checks both ranges, which lie in different buffers, and `submit` runs the
        // schedule while it has the batch.
        unsafe { self.schedule.add_transfer(from, span(to, bytes), bytes, threads) };
        Ok(())
    }

    fn schedule_launch(&mut self, batch: &Batch, launch: &Launch, threads: usize) -> Result<()> {
        // The size of a domain that is in memory is known only when all before it has run.
        if compiled(&self.programs, launch.program).strategy.task.bound_cells().next().is_some() {
            self.run();
        }
        let task = compiled(&self.programs, launch.program);
        let slots = task.strategy.task.slots.iter().zip(&batch.buffers[launch.buffers.clone()]);
        let buffers =
            slots.map(|(slot, &buffer)| span(&self.buffers, buffer, 0, slot.layout.bytes()));
        let arguments = &batch.arguments[launch.arguments.clone()];
        // SAFETY: `span` checks each buffer, the buffers of a launch are distinct, the arguments are
        // those of the kernel's signature, and `submit` runs the schedule before anything changes.
        unsafe { self.schedule.add_launch(task, launch, buffers, arguments, threads) }
    }

    fn run(&mut self) {
        self.schedule.run(&self.pool, &mut self.report);
    }

    /// Compiles all waiting tasks at once, the largest first.
    fn compile_waiting(&mut self) -> Result<(), String> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let mut tasks: Vec<_> = self.waiting.iter().collect();
        tasks.sort_by_key(|(_, task)| std::cmp::Reverse(task.types.len()));
        let (target, cache, threads) = (&self.target, &self.cache, self.pool.current_num_threads());
        let compile = |(program, task): &(ProgramId, Task)| {
            Ok((*program, Object::of(task, target, threads, cache)?))
        };
        let compile_all =
            || tasks.into_iter().par_bridge().map(compile).collect::<Result<Vec<_>, String>>();
        for (program, Object { strategy, interface, symbol, code }) in
            self.pool.install(compile_all)?
        {
            let linked = self.jit.link(&symbol, &code)?;
            // SAFETY: `emit` gave the function this signature.
            let entry = unsafe { std::mem::transmute::<usize, Entry>(linked.address) };
            self.programs[program.0] = Some((Compiled { strategy, interface, entry }, linked));
        }
        self.waiting.clear();
        Ok(())
    }
}

struct Object {
    strategy: CpuStrategy,
    interface: CallingConvention,
    symbol: String,
    code: Vec<u8>,
}

impl Object {
    fn of(task: &Task, target: &Target, threads: usize, cache: &DiskCache) -> Result<Self, String> {
        let kernel = compile_for_cpu(task.clone(), target.vector_bits, target.converts_halves);
        let (strategy, context) =
            (CpuStrategy::new(kernel.map_err(|no| no.reason)?, threads), Context::create());
        let (module, function, interface) = emit(&context, &strategy, target);
        let key = CacheKey::of(&[
            target.fingerprint().as_bytes(),
            module.write_bitcode_to_memory().as_slice(),
        ]);
        let symbol = format!("task_{}", key.0);
        function.as_global_value().set_name(&symbol);
        let code = cache.get_or_compile(&key, || target.compile(&module, FileType::Object))?;
        Ok(Self { strategy, interface, symbol, code })
    }
}

fn compiled(programs: &Arena<Option<(Compiled, Rc<Linked>)>>, program: ProgramId) -> &Compiled {
    &programs[program.0].as_ref().expect("a program is compiled before it runs").0
}

/// The start of `bytes` bytes at `offset` in a live buffer.
fn span(buffers: &Arena<HostAllocation>, buffer: BufferId, offset: usize, bytes: usize) -> *mut u8 {
    let (allocation, offset) = (&buffers[buffer.allocation], buffer.offset + offset);
    assert!(offset + bytes <= allocation.bytes, "commands stay within their buffers");
    allocation.start().wrapping_add(offset)
}

impl Backend for Cpu {
    fn allocate(&mut self, bytes: usize) -> Result<BufferId> {
        let region = self.slabs.allocate(bytes)?;
        Ok(BufferId::whole(self.buffers.insert(region)))
    }

    unsafe fn adopt(&mut self, memory: Foreign, bytes: usize) -> Result<BufferId, String> {
        Ok(BufferId::whole(self.buffers.insert(HostAllocation::foreign(memory.in_host()?, bytes))))
    }

    fn release(&mut self, buffer: BufferId) {
        let region = self.buffers.remove(buffer.allocation);
        if !region.is_foreign() {
            self.slabs.release(region);
            self.schedule.release_copies();
        }
    }

    fn free_memory(&self) -> usize {
        host::free_memory()
    }

    fn load(&mut self, task: &Task, _: Names) -> Result<ProgramId> {
        let program = ProgramId(self.programs.insert(None));
        self.waiting.push((program, task.clone()));
        Ok(program)
    }

    fn unload(&mut self, programs: &[ProgramId]) {
        programs.iter().for_each(|program| drop(self.programs.remove(program.0)));
        self.waiting.retain(|(program, _)| !programs.contains(program));
        self.jit.unlink_unused();
        self.schedule.release_copies();
    }

    fn machine(&self) -> Machine {
        Machine::cpu(self.pool.current_num_threads(), self.target.vector_registers())
    }

    fn prefers_recomputing(&self) -> bool {
        true
    }

    fn is_repeatable(&self) -> bool {
        true
    }

    fn listing(&mut self, program: ProgramId) -> Result<String> {
        self.compile_waiting().map_err(Error::DeviceFailed)?;
        let context = Context::create();
        let (module, ..) =
            emit(&context, &compiled(&self.programs, program).strategy, &self.target);
        let assembly =
            self.target.compile(&module, FileType::Assembly).map_err(Error::DeviceFailed)?;
        Ok(String::from_utf8_lossy(&assembly).trim_end_matches('\0').into())
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        self.compile_waiting().map_err(Error::DeviceFailed)?;
        for command in &batch.commands {
            let started = batch.is_timed.then(Instant::now);
            let outcome = self.schedule(batch, command);
            if started.is_some() || outcome.is_err() {
                self.run();
            }
            outcome?;
            self.report.durations.extend(started.map(|started| started.elapsed()));
        }
        self.run();
        Ok(())
    }

    fn repeat(&mut self, repeat: &Repeat) -> Result<bool> {
        self.compile_waiting().map_err(Error::DeviceFailed)?;
        self.repeat_serially(repeat)
    }

    fn wait(&mut self) -> Result<BatchReport> {
        Ok(std::mem::take(&mut self.report))
    }

    fn write(
        &mut self,
        buffer: BufferId,
        stripes: Stripes,
        fill: &mut dyn FnMut(&mut [u8], usize),
    ) -> Result<()> {
        let (bytes, pitch) = (stripes.span().len(), stripes.pitch);
        let start = span(&self.buffers, buffer, stripes.start, bytes);
        // SAFETY: `span` checks the range, and no batch is running.
        fill(unsafe { std::slice::from_raw_parts_mut(start, bytes) }, pitch);
        Ok(())
    }

    fn read(
        &mut self,
        buffer: BufferId,
        stripes: Stripes,
        take: &mut dyn FnMut(&[u8], usize),
    ) -> Result<()> {
        let (bytes, pitch) = (stripes.span().len(), stripes.pitch);
        let start = span(&self.buffers, buffer, stripes.start, bytes);
        // SAFETY: `span` checks the range, and no batch is running.
        take(unsafe { std::slice::from_raw_parts(start, bytes) }, pitch);
        Ok(())
    }
}
