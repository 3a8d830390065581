//! Rewrites a batch for a GPU, so that one launch does the work of many commands. CUDA and Vulkan share all
//! of it, and run the result as they run any batch.
//!
//! A timed batch is left as it is, so that a profile accounts for each of the user's kernels.

mod blocking;
mod periods;
mod runs;
mod sequences;
mod slices;
mod summary;

use std::ops::Range;

use self::{
    blocking::Blocking, periods::StencilRun, runs::find_runs, sequences::Sequences,
    summary::LoadedTasks,
};
use super::{Backend, Batch, BufferId, Command, Launch, Names, ProgramId};
use crate::{compile::GpuKernel, ir::Task, lower::gpu::Capabilities};

/// A batch with fewer commands has no run that is worth fusing.
const SHORTEST_BATCH: usize = 16;

/// What the rewriting needs of a back end.
pub trait GpuBackend: Backend {
    /// The address of `bytes` bytes at `offset` in a live buffer.
    fn address(&self, buffer: BufferId, offset: usize, bytes: usize) -> u64;

    /// Loads a kernel that has been lowered already.
    fn load_lowered(&mut self, kernel: GpuKernel, names: Names) -> ProgramId;
}

#[derive(Default)]
pub struct LaunchFusion {
    tasks: LoadedTasks,
    blocking: Blocking,
    sequences: Sequences,
}

impl LaunchFusion {
    /// Takes note of a program that the back end has loaded.
    pub fn load(&mut self, program: ProgramId, task: &Task, names: &Names) {
        self.tasks.insert(program, task, names);
    }

    /// Forgets programs. Gives those that were made of them, which the back end must unload too.
    pub fn unload(&mut self, programs: &[ProgramId]) -> Vec<ProgramId> {
        programs.iter().for_each(|&program| self.tasks.remove(program));
        [self.blocking.remove_those_with(programs), self.sequences.remove_those_with(programs)]
            .concat()
    }

    /// Gives up the buffers that it has allocated, which the back end must release after a wait.
    pub fn take_buffers(&mut self) -> impl Iterator<Item = BufferId> {
        self.blocking.spares.drain(..).map(|(buffer, _)| buffer)
    }

    /// `None` if the batch is best run as it is.
    pub fn rewrite(
        &mut self,
        batch: &Batch,
        device: &Capabilities,
        backend: &mut impl GpuBackend,
    ) -> Option<Batch> {
        if batch.is_timed || batch.commands.len() < SHORTEST_BATCH {
            return None;
        }
        let mut rewritten = Rewritten::new(batch);
        for stencils in StencilRun::all_in(batch, &self.tasks.recurring(batch, device)) {
            for run in stencils.periodic_parts(|pattern| self.blocking.knows(pattern)) {
                self.blocking.add(&run, &mut rewritten, &self.tasks, device, backend);
            }
        }
        let blocked = rewritten.finish();

        let mut rewritten = Rewritten::new(blocked.as_ref().unwrap_or(batch));
        for run in find_runs(rewritten.original, &self.tasks, device) {
            self.sequences.add(&run, &mut rewritten, &mut self.tasks, device, backend);
        }
        rewritten.finish().or(blocked).filter(|_| slices::are_disjoint(batch, &self.tasks))
    }
}

/// A batch in the making, in which some ranges of commands are replaced, in ascending order.
struct Rewritten<'a> {
    original: &'a Batch,
    batch: Batch,
    /// The original commands that have been copied or replaced.
    done: usize,
}

impl<'a> Rewritten<'a> {
    fn new(original: &'a Batch) -> Self {
        Self { original, batch: Batch::default(), done: 0 }
    }

    /// Copies the commands before `replaced`, and skips those in it.
    fn replace(&mut self, replaced: Range<usize>) {
        if self.done == 0 {
            self.batch.buffers.clone_from(&self.original.buffers);
            self.batch.arguments.clone_from(&self.original.arguments);
        }
        self.batch.commands.extend_from_slice(&self.original.commands[self.done..replaced.start]);
        self.done = replaced.end;
    }

    /// A fused kernel finds its buffers, and the tags of its commands, among its arguments.
    fn launch(&mut self, program: ProgramId, words: &[u64]) {
        let start = self.batch.arguments.len();
        let (buffers, arguments) = (0..0, start..start + words.len());
        let launch = Launch { program, buffers, arguments, is_replay: false, tag: 0 };
        self.batch.commands.push(Command::Launch(launch));
        self.batch.arguments.extend(words);
    }

    /// `None` if nothing was replaced.
    fn finish(mut self) -> Option<Batch> {
        let end = self.original.commands.len();
        (self.done > 0).then(|| self.replace(end..end)).map(|()| self.batch)
    }
}
