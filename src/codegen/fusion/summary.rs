//! The loaded tasks, and what it takes to decide whether they can share a launch.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Weights, cost_of},
    codegen::{Batch, Command, Names, ProgramId},
    compile::plain_for_fusion,
    ir::Task,
    lower::gpu::{Capabilities, Members, Spread, Stencil},
};

/// The passes that a loop of unknown length is taken to make. Where a driver cuts long loops short, it is too
/// many for a sequence.
const UNKNOWN_PASSES: [u64; 2] = [64, 1 << 20];

/// A program that comes less often in a batch is not worth compiling again.
const LEAST_LAUNCHES: usize = 3;

pub type Summaries<'a> = FxHashMap<ProgramId, &'a Summary>;

pub struct Summary {
    /// As `plain_for_fusion` gives it.
    pub task: Task,
    pub iterations: usize,
    /// Roughly, the instructions of one iteration.
    pub cost: u64,
    pub members: Vec<Members>,
    pub stencil: Option<Stencil>,
}

impl Summary {
    fn of(task: &Task, device: &Capabilities) -> Option<Self> {
        task.known_iterations()?;
        let task = plain_for_fusion(task)?;
        let unknown_passes = UNKNOWN_PASSES[usize::from(device.caps_control_flow)];
        Some(Self {
            iterations: task.known_iterations()?,
            cost: cost_of(&task, Weights { access: 8, unknown_passes }),
            members: Members::of(&task),
            stencil: Stencil::of(&task),
            task,
        })
    }
}

pub struct LoadedTask {
    pub task: Task,
    /// The name of the user's kernel.
    kernel: String,
    /// Made when the task first recurs in a batch. `None` if it must be launched alone.
    summary: OnceCell<Option<Summary>>,
}

/// By the numbers of their programs.
#[derive(Default)]
pub struct LoadedTasks(Vec<Option<LoadedTask>>);

impl LoadedTasks {
    pub fn insert(&mut self, program: ProgramId, task: &Task, names: &Names) {
        self.0.resize_with(self.0.len().max(program.0 + 1), || None);
        let (task, kernel, summary) = (task.clone(), names.kernel.clone(), OnceCell::new());
        self.0[program.0] = Some(LoadedTask { task, kernel, summary });
    }

    pub fn remove(&mut self, program: ProgramId) {
        self.0[program.0] = None;
    }

    pub fn get(&self, program: ProgramId) -> &LoadedTask {
        self.0[program.0].as_ref().expect("a launch has a loaded program")
    }

    pub fn summary(&self, program: ProgramId, device: &Capabilities) -> Option<&Summary> {
        let LoadedTask { task, summary, .. } = self.get(program);
        summary.get_or_init(|| Summary::of(task, device)).as_ref()
    }

    /// Those of the programs that recur in a batch, and can share a launch.
    pub fn recurring(&self, batch: &Batch, device: &Capabilities) -> Summaries<'_> {
        let mut counts = FxHashMap::<ProgramId, usize>::default();
        let most_operands = device.shape_of_sequence(Spread::OneGroup).table_words / 8;
        for command in &batch.commands {
            if let Command::Launch(launch) = command
                && self.0.get(launch.program.0).is_some_and(Option::is_some)
                && launch.buffers.len() + launch.arguments.len() <= most_operands
            {
                *counts.entry(launch.program).or_default() += 1;
            }
        }
        counts.retain(|_, count| *count >= LEAST_LAUNCHES);
        counts.into_keys().filter_map(|id| Some((id, self.summary(id, device)?))).collect()
    }

    /// For a kernel that is made of this program and others.
    pub fn names_of_fused(&self, program: ProgramId) -> Names {
        Names { kernel: self.get(program).kernel.clone(), slots: Vec::new() }
    }

    /// From now on the program is launched alone.
    pub fn exclude(&mut self, program: ProgramId) {
        self.0[program.0].iter_mut().for_each(|loaded| loaded.summary = OnceCell::from(None));
    }
}
