//! The loaded tasks. Each is lowered at once, and compiled with the first batch that runs it.

use std::sync::Arc;

use rayon::prelude::*;
use rspirv::binary::Disassemble;
use rustc_hash::FxHashMap;

use super::{
    driver::{Gpu, Pipeline},
    emit::{Module, emit},
};
use crate::{
    codegen::{Arena, Names, ProgramId, cache::DiskCache},
    compile::{GpuKernel, compile_for_gpu},
    error::{Error, Result},
    ir::Task,
    lower::gpu::Capabilities,
};

/// Drivers' compilers recurse deeply on large kernels.
const STACK_BYTES: usize = 64 << 20;

pub struct Programs {
    gpu: Arc<Gpu>,
    pub capabilities: Capabilities,
    cache: DiskCache,
    kernels: Arena<(GpuKernel, Names)>,
    /// Those that have been run.
    compiled: FxHashMap<ProgramId, Pipeline>,
}

impl Programs {
    pub fn new(gpu: Arc<Gpu>, capabilities: Capabilities) -> Self {
        let (kernels, compiled) = Default::default();
        Self { gpu, capabilities, cache: DiskCache::open(), kernels, compiled }
    }

    pub fn load(&mut self, task: Task, names: Names) -> Result<ProgramId> {
        let kernel = compile_for_gpu(task, &self.capabilities);
        let kernel = kernel.map_err(|refusal| Error::refused(&names.kernel, refusal))?;
        Ok(self.load_lowered(kernel, names))
    }

    pub fn load_lowered(&mut self, kernel: GpuKernel, names: Names) -> ProgramId {
        ProgramId(self.kernels.insert((kernel, names)))
    }

    pub fn unload(&mut self, program: ProgramId) {
        self.kernels.remove(program.0);
        self.compiled.remove(&program);
    }

    pub fn kernel(&self, program: ProgramId) -> &GpuKernel {
        &self.kernels[program.0].0
    }

    pub fn names(&self, program: ProgramId) -> &Names {
        &self.kernels[program.0].1
    }

    pub fn pipeline(&self, program: ProgramId) -> &Pipeline {
        self.compiled.get(&program).expect("a program is compiled before it runs")
    }

    /// Compiles those of `programs` that are not yet, side by side.
    pub fn compile(&mut self, programs: impl Iterator<Item = ProgramId>) -> Result<()> {
        let mut missing: Vec<_> = programs.filter(|id| !self.compiled.contains_key(id)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        missing.sort_unstable_by_key(|program| program.0);
        missing.dedup();
        let compile = |&program: &ProgramId| {
            let module = self.module(program);
            Pipeline::new(&self.gpu, &self.cache, &module.words, module.needs_full_subgroups)
        };
        let threads =
            std::thread::available_parallelism().map_or(1, usize::from).min(missing.len());
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES);
        let pool = pool.build().map_err(|error| Error::DeviceFailed(error.to_string()))?;
        let all = pool.install(|| missing.par_iter().map(compile).collect::<Result<Vec<_>>>())?;
        self.compiled.extend(missing.into_iter().zip(all));
        Ok(())
    }

    fn module(&self, program: ProgramId) -> Module {
        let (kernel, names) = &self.kernels[program.0];
        emit(kernel, names, &self.capabilities, self.gpu.adapter.float_modes)
    }

    pub fn listing(&self, program: ProgramId) -> Result<String> {
        let module = rspirv::dr::load_words(self.module(program).words);
        module
            .map(|module| module.disassemble())
            .map_err(|error| Error::DeviceFailed(error.to_string()))
    }
}
