//! The CPU back end: explicit vector code through LLVM, on a team of threads.

mod division;
mod emit;
mod jit;
mod launch;
mod memory;
mod merge;
mod plan;
mod target;
mod team;

use std::time::Instant;

use inkwell::{context::Context, targets::FileType};
use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

use self::{
    emit::{Entry, Interface, emit},
    jit::Jit,
    launch::{Compiled, Workers},
    memory::{Region, Slabs},
    plan::Plan,
    target::Target,
    team::{Shared, Team, with_team},
};
use super::{
    Backend, Batch, BufferId, Command, Names, ProgramId, Report,
    cache::{Cache, CacheKey},
    host,
};
use crate::{
    error::{Error, Result},
    ir::Task,
};

const MAX_THREADS: usize = 1024;
/// The bytes that make a part of a copy worth handing to another thread.
const GRAIN_BYTES: usize = 64 << 10;
/// LLVM recurses deeply on large kernels, and their spills lie on the stack.
const STACK_BYTES: usize = 64 << 20;

pub struct Cpu {
    target: Target,
    cache: Cache,
    pool: ThreadPool,
    jit: Jit,
    programs: Vec<Compiled>,
    /// The programs that follow those in `programs`.
    waiting: Vec<Task>,
    slabs: Slabs,
    buffers: Vec<Option<Region>>,
    vacant: Vec<usize>,
    workers: Workers,
    report: Report,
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
            cache: Cache::open(),
            pool: pool.stack_size(STACK_BYTES).build().map_err(|error| error.to_string())?,
            jit: Jit::new()?,
            programs: Vec::new(),
            waiting: Vec::new(),
            slabs: Slabs::default(),
            buffers: Vec::new(),
            vacant: Vec::new(),
            workers: Workers::default(),
            report: Report::default(),
        })
    }

    /// Compiles all waiting tasks at once, the largest first.
    fn compile_waiting(&mut self) -> Result<(), String> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let mut tasks: Vec<_> = self.waiting.iter().enumerate().collect();
        tasks.sort_by_key(|(_, task)| std::cmp::Reverse(task.types.len()));
        let (target, cache) = (&self.target, &self.cache);
        let compile =
            |(number, task): (usize, &Task)| Ok((number, Object::of(task, target, cache)?));
        let compile_all =
            || tasks.into_iter().par_bridge().map(compile).collect::<Result<Vec<_>, String>>();
        let mut objects = self.pool.install(compile_all)?;
        objects.sort_by_key(|&(number, _)| number);
        let link = |(_, Object { plan, interface, symbol, code })| {
            let address = self.jit.link(&symbol, &code)?;
            // SAFETY: `emit` gave the function this signature.
            let entry = unsafe { std::mem::transmute::<usize, Entry>(address) };
            Ok(Compiled { plan, interface, entry })
        };
        let linked = objects.into_iter().map(link).collect::<Result<Vec<_>, String>>()?;
        self.programs.extend(linked);
        self.waiting.clear();
        Ok(())
    }
}

struct Object {
    plan: Plan,
    interface: Interface,
    symbol: String,
    code: Vec<u8>,
}

impl Object {
    fn of(task: &Task, target: &Target, cache: &Cache) -> Result<Self, String> {
        let (plan, context) = (Plan::new(task.clone(), target.vector_bits), Context::create());
        let (module, function, interface) = emit(&context, &plan, target);
        let key = CacheKey::of(&[
            target.fingerprint().as_bytes(),
            module.write_bitcode_to_memory().as_slice(),
        ]);
        let symbol = format!("task_{}", key.0);
        function.as_global_value().set_name(&symbol);
        let code = cache.get_or_compile(&key, || target.compile(&module, FileType::Object))?;
        Ok(Self { plan, interface, symbol, code })
    }
}

/// The start of `bytes` bytes at `offset` in a live buffer.
fn span(buffers: &[Option<Region>], buffer: BufferId, offset: usize, bytes: usize) -> *mut u8 {
    let region = buffers[buffer.0].as_ref().filter(|region| offset + bytes <= region.bytes);
    region.expect("commands stay within live buffers").start().wrapping_add(offset)
}

/// Copies `bytes` bytes, or with no source zeroes them. Each thread takes the share that its part of
/// a launch over the same buffer would.
///
/// # Safety
///
/// Both spans are valid, and do not overlap.
unsafe fn transfer(team: &Team, from: Option<*const u8>, to: *mut u8, bytes: usize) {
    let (parts, ends) = ((bytes / GRAIN_BYTES).clamp(1, team.threads()), Shared((from, to)));
    team.run(parts, move |part| {
        let [start, end] =
            [part, part + 1].map(|k| if k == parts { bytes } else { bytes / parts * k / 64 * 64 });
        // SAFETY: the shares are within the spans, and do not overlap.
        unsafe {
            match *ends.get() {
                (Some(from), to) => {
                    to.add(start).copy_from_nonoverlapping(from.add(start), end - start)
                }
                (None, to) => to.add(start).write_bytes(0, end - start),
            }
        }
    });
}

impl Backend for Cpu {
    fn allocate(&mut self, bytes: usize) -> Result<BufferId> {
        let region = self.slabs.allocate(bytes)?;
        let number = self.vacant.pop().unwrap_or(self.buffers.len());
        self.buffers.resize_with(self.buffers.len().max(number + 1), || None);
        self.buffers[number] = Some(region);
        Ok(BufferId(number))
    }

    fn release(&mut self, buffer: BufferId) {
        self.buffers[buffer.0] = None;
        self.vacant.push(buffer.0);
        self.workers.release_copies();
    }

    fn free_memory(&self) -> usize {
        host::free_memory()
    }

    fn load(&mut self, task: &Task, _: Names) -> Result<ProgramId> {
        self.waiting.push(task.clone());
        Ok(ProgramId(self.programs.len() + self.waiting.len() - 1))
    }

    fn is_repeatable(&self) -> bool {
        true
    }

    fn listing(&mut self, program: ProgramId) -> Result<String> {
        self.compile_waiting().map_err(Error::DeviceFailed)?;
        let context = Context::create();
        let (module, ..) = emit(&context, &self.programs[program.0].plan, &self.target);
        let assembly =
            self.target.compile(&module, FileType::Assembly).map_err(Error::DeviceFailed)?;
        Ok(String::from_utf8_lossy(&assembly).trim_end_matches('\0').into())
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        self.compile_waiting().map_err(Error::DeviceFailed)?;
        let Self { pool, programs, buffers, workers, report, .. } = self;
        with_team(pool, |team| {
            let mut bound = Vec::new();
            for command in &batch.commands {
                let started = batch.is_timed.then(Instant::now);
                // SAFETY: `span` checks each range, and a command's buffers are distinct. The
                // arguments are those of the kernel's signature, and `jit` keeps the code.
                unsafe {
                    match *command {
                        Command::Launch(ref launch) => {
                            let task = &programs[launch.program.0];
                            let ids = &batch.buffers[launch.buffers.clone()];
                            bound.clear();
                            bound.extend(
                                task.plan
                                    .task
                                    .slots
                                    .iter()
                                    .zip(ids)
                                    .map(|(slot, &id)| span(buffers, id, 0, slot.layout.bytes())),
                            );
                            workers.launch(
                                team,
                                (task, launch),
                                &bound,
                                &batch.arguments[launch.arguments.clone()],
                                report,
                            )?;
                        }
                        Command::Copy { from, to, bytes } => {
                            transfer(
                                team,
                                Some(span(buffers, from.0, from.1, bytes)),
                                span(buffers, to.0, to.1, bytes),
                                bytes,
                            );
                        }
                        Command::Clear { buffer, bytes } => {
                            transfer(team, None, span(buffers, buffer, 0, bytes), bytes)
                        }
                        Command::Upload { buffer, ref data } => {
                            transfer(
                                team,
                                Some(data.as_ptr()),
                                span(buffers, buffer, 0, data.len()),
                                data.len(),
                            );
                        }
                    }
                }
                report.durations.extend(started.map(|started| started.elapsed()));
            }
            Ok(())
        })
    }

    fn wait(&mut self) -> Result<Report> {
        Ok(std::mem::take(&mut self.report))
    }

    fn download(&mut self, buffer: BufferId, offset: usize, into: &mut [u8]) -> Result<()> {
        // SAFETY: `span` checks the range, and no batch is running.
        unsafe {
            into.as_mut_ptr().copy_from_nonoverlapping(
                span(&self.buffers, buffer, offset, into.len()),
                into.len(),
            )
        };
        Ok(())
    }
}
