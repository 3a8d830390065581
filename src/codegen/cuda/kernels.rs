//! Compiles programs into kernels, through the disk cache, and keeps them loaded.

use std::sync::Arc;

use inkwell::context::Context as Llvm;
use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

use super::{
    driver::{Card, Context, CudaFunction},
    emit::{KernelKind, LaunchBounds, add_kernel},
    record::TRANSFER,
    target::PtxTarget,
};
use crate::{
    codegen::{
        Arena,
        cache::{CacheKey, DiskCache},
    },
    compile::{GpuKernel, compile_for_gpu, samples_of_fusion},
    error::{Error, Result},
    ir::Task,
    lower::gpu::{Capabilities, CellAtomics, ReportSite},
};

/// LLVM recurses deeply on large kernels.
const STACK_BYTES: usize = 64 << 20;
const NAME: &str = "costate";

pub enum Uncompiled {
    Task(Task),
    Lowered(Arc<GpuKernel>),
}

pub struct Kernels {
    compiler: Compiler,
    pool: ThreadPool,
    /// `None` for those that are `waiting` to be compiled.
    programs: Arena<Option<(Arc<GpuKernel>, CudaFunction)>>,
    waiting: Vec<(usize, Uncompiled)>,
    transfer: CudaFunction,
    processors: u32,
}

struct Compiler {
    context: Context,
    target: PtxTarget,
    cache: DiskCache,
    /// All that machine code depends on, beside the module.
    fingerprint: String,
}

impl Compiler {
    /// Its machine code.
    fn kernel(&self, work: KernelKind) -> Result<Vec<u8>> {
        let llvm = Llvm::create();
        let module = llvm.create_module(NAME);
        add_kernel(&llvm, &module, self.target, NAME, work);
        let bitcode = module.write_bitcode_to_memory();
        let key = CacheKey::of(&[self.fingerprint.as_bytes(), bitcode.as_slice()]);
        self.cache.get_or_compile(&key, || self.context.assemble(&self.target.compile(&module)?))
    }
}

impl Kernels {
    pub fn new(card: &Card, context: Context) -> Result<Self> {
        let target = PtxTarget::new(card.capability, card.driver);
        let fingerprint = format!("{} {} {}", target.fingerprint(), card.capability, card.driver);
        let compiler = Compiler { context, target, cache: DiskCache::open(), fingerprint };
        let code = compiler.kernel(KernelKind::Transfer)?;
        Ok(Self {
            compiler,
            pool: workers()?,
            programs: Arena::default(),
            waiting: Vec::new(),
            processors: card.multiprocessors as u32,
            transfer: context.load(&code, NAME, LaunchBounds::of(KernelKind::Transfer).threads)?,
        })
    }

    pub fn target(&self) -> PtxTarget {
        self.compiler.target
    }

    pub fn capabilities(&self) -> Capabilities {
        Capabilities { processors: self.processors, ..capabilities_of(self.target()) }
    }

    /// Gives the number of the program, which is compiled along with the others that wait.
    pub fn add(&mut self, code: Uncompiled) -> usize {
        let program = self.programs.insert(None);
        self.waiting.push((program, code));
        program
    }

    pub fn remove(&mut self, program: usize) {
        self.programs.remove(program);
        self.waiting.retain(|(waiting, _)| *waiting != program);
    }

    pub fn compile_waiting(&mut self) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let (compiler, waiting) = (&self.compiler, &self.waiting);
        let compile = |(program, code): &(usize, Uncompiled)| {
            let lowered = match code {
                Uncompiled::Task(task) => Arc::new(lower(task, compiler.target)?),
                Uncompiled::Lowered(kernel) => kernel.clone(),
            };
            compiler.kernel(KernelKind::Task(&lowered)).map(|code| (*program, lowered, code))
        };
        let compile_all = || waiting.par_iter().with_max_len(1).map(compile).collect();
        let objects: Result<Vec<_>> = self.pool.install(compile_all);
        for (program, lowered, code) in objects? {
            let threads = LaunchBounds::of(KernelKind::Task(&lowered)).threads;
            self.programs[program] = Some((lowered, compiler.context.load(&code, NAME, threads)?));
        }
        self.waiting.clear();
        Ok(())
    }

    fn compiled(&self, program: u32) -> &(Arc<GpuKernel>, CudaFunction) {
        self.programs[program as usize].as_ref().expect("a program is compiled before it runs")
    }

    pub fn of(&self, program: u32) -> &CudaFunction {
        if program == TRANSFER { &self.transfer } else { &self.compiled(program).1 }
    }

    /// `None` for a transfer.
    pub fn lowered(&self, program: u32) -> Option<&GpuKernel> {
        (program != TRANSFER).then(|| &*self.compiled(program).0)
    }

    pub fn sites(&self, program: u32) -> &[ReportSite] {
        &self.compiled(program).0.sites
    }

    pub fn listing(&self, program: usize) -> Result<String> {
        let (lowered, target) = (&self.compiled(program as u32).0, self.target());
        self.pool.install(|| {
            let llvm = Llvm::create();
            let module = llvm.create_module(NAME);
            add_kernel(&llvm, &module, target, NAME, KernelKind::Task(lowered));
            target.compile(&module)
        })
    }
}

fn capabilities_of(target: PtxTarget) -> Capabilities {
    let has_vectors = target == PtxTarget::Hopper;
    Capabilities::of_cuda(if has_vectors { CellAtomics::Vector } else { CellAtomics::Scalar })
}

fn lower(task: &Task, target: PtxTarget) -> Result<GpuKernel> {
    let kernel = compile_for_gpu(task.clone(), &capabilities_of(target));
    kernel.map_err(|refusal| Error::DeviceFailed(refusal.reason.into()))
}

fn workers() -> Result<ThreadPool> {
    let pool = ThreadPoolBuilder::new().stack_size(STACK_BYTES).build();
    pool.map_err(|error| Error::DeviceFailed(error.to_string()))
}

/// One module with a kernel for each task, one for transfers, and samples of fused ones. It takes no driver.
pub fn ptx_of(tasks: &[&Task], capability: u32) -> Result<String> {
    workers()?.install(|| {
        let (llvm, target) = (Llvm::create(), PtxTarget::new(capability, i32::MAX));
        let module = llvm.create_module(NAME);
        let all = tasks.iter().map(|task| lower(task, target)).collect::<Result<Vec<_>>>()?;
        for (number, lowered) in all.iter().enumerate() {
            add_kernel(
                &llvm,
                &module,
                target,
                &format!("task_{number}"),
                KernelKind::Task(lowered),
            );
        }
        add_kernel(&llvm, &module, target, "transfer", KernelKind::Transfer);
        for (number, fused) in samples_of_fusion(tasks, &capabilities_of(target)).iter().enumerate()
        {
            add_kernel(&llvm, &module, target, &format!("fused_{number}"), KernelKind::Task(fused));
        }
        target.compile(&module)
    })
}
