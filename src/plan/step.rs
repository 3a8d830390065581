//! A task that is bound to storages, and all that has been compiled from it so far.

use std::{
    cell::{OnceCell, RefCell},
    rc::Rc,
};

use super::keeping::KeepingChoices;
use super::programs::{
    AnalysisProgram, Batched, GrowingLog, SweepPrograms, is_cheap, recomputable_output,
};
use super::{fusion::Memo, loop_fusion::FusedPass, rolled::Group};
use crate::{
    ad::{can_hide_nan, is_derivative, spread_activity},
    analysis::{Footprint, footprints},
    compile::{
        ActiveTask, Analysis, Keeping, KernelTask, LogSlots, Mode, SweepTasks, batched,
        compile_kernel,
    },
    engine::{Engine, Phase, Program},
    error::{Error, Result},
    fields::{Lease, Registry, StorageId},
    ir::{AccessKind, ComponentSet, Source, Stmt, Task},
    opt::FusionSummary,
    structure::BoundTask,
};

pub type Components = rustc_hash::FxHashMap<StorageId, ComponentSet>;

/// One task of a kernel, as an action launches it.
pub struct Step {
    pub kernel: Rc<str>,
    /// It is the first step of its kernel, so errors count launches by it.
    pub is_first: bool,
    /// As the user wrote it. `None` if it keeps up the structure of a field, or has been fused or derived.
    pub written: Option<BoundTask>,
    pub task: Task,
    /// These five are by slot.
    pub storages: Vec<StorageId>,
    pub footprints: Vec<Footprint>,
    pub reads: Vec<ComponentSet>,
    pub writes: Vec<ComponentSet>,
    /// What depends on the parameters, in a step from [`derive`](Self::derive).
    pub active: Vec<ComponentSet>,
    pub(super) keeping: Keeping,
    pub(super) choices: KeepingChoices,
    pub(super) can_be_attempted: OnceCell<bool>,
    can_hide_nan: OnceCell<bool>,
    pub(super) leases: Vec<Lease>,
    program: OnceCell<Program>,
    detached: OnceCell<Rc<Step>>,
    /// By the components that are active before it.
    derived: RefCell<Vec<(Vec<ComponentSet>, Rc<Step>)>>,
    sweeps: RefCell<Sweeps>,
    analyses: RefCell<Vec<(Analysis, Rc<AnalysisProgram>)>>,
    pub(super) summary: OnceCell<Option<FusionSummary<StorageId>>>,
    /// These three are for the sequences of launches that it begins.
    pub(super) fused_pairs: Memo<Option<Rc<Step>>>,
    pub(super) fused_kernels: Memo<Vec<Group>>,
    pub(super) fused_loops: Memo<Option<Rc<FusedPass>>>,
}

#[derive(Default)]
struct Sweeps {
    programs: Vec<(Mode, Rc<SweepPrograms>)>,
    /// By the mode and the number of derivatives.
    batched: Vec<((Mode, usize), Batched)>,
    /// The step's own, and then those of its logs, which all modes share.
    storages: Vec<StorageId>,
    log_leases: Vec<Lease>,
    /// The size of the log, if a launch has found the first too small.
    log_capacity: Option<Vec<usize>>,
}

impl Step {
    /// The steps of a whole kernel.
    pub fn all_of(
        kernel: &Rc<str>,
        whole: BoundTask,
        registry: &mut Registry,
    ) -> Result<Vec<Rc<Self>>> {
        let tasks = compile_kernel(whole, registry).map_err(|no| Error::refused(kernel, no))?;
        let step = |(number, task)| Rc::new(Self::new(kernel, number == 0, task));
        Ok(tasks.into_iter().enumerate().map(step).collect())
    }

    pub(super) fn new(
        kernel: &Rc<str>,
        is_first: bool,
        KernelTask { written, ready, leases }: KernelTask,
    ) -> Self {
        let BoundTask { task, storages } = ready;
        let [mut reads, mut writes] = [(); 2].map(|()| vec![ComponentSet::EMPTY; storages.len()]);
        task.body.walk(&mut |stmt| {
            if let Some((component, _)) = stmt.op.access() {
                let used = if stmt.op.written().is_some() { &mut writes } else { &mut reads };
                used[component.slot].insert(component.index);
            }
        });
        let mut footprints = footprints(&task);
        footprints.resize(storages.len(), Footprint::default());
        let (
            active,
            program,
            detached,
            derived,
            analyses,
            summary,
            fused_pairs,
            fused_kernels,
            fused_loops,
        ) = Default::default();
        Self {
            kernel: kernel.clone(),
            is_first,
            written,
            task,
            sweeps: Sweeps { storages: storages.clone(), ..Sweeps::default() }.into(),
            storages,
            footprints,
            reads,
            writes,
            active,
            keeping: Keeping::default(),
            choices: KeepingChoices::default(),
            can_hide_nan: OnceCell::new(),
            can_be_attempted: OnceCell::new(),
            leases,
            program,
            detached,
            derived,
            analyses,
            summary,
            fused_pairs,
            fused_kernels,
            fused_loops,
        }
    }

    /// The same step, with all that it loads held constant.
    pub fn detached(self: &Rc<Self>, registry: &mut Registry) -> Result<&Rc<Self>> {
        let Some(written) = &self.written else { return Ok(self) };
        if let Some(detached) = self.detached.get() {
            return Ok(detached);
        }
        let task = KernelTask::new(written.clone(), self.leases.clone(), registry, true);
        let task = task.map_err(|refusal| Error::refused(&self.kernel, refusal))?;
        Ok(self.detached.get_or_init(|| Self::new(&self.kernel, self.is_first, task).into()))
    }

    /// The step as it is differentiated when these components of its slots are active before it.
    pub fn derive(&self, active: &[ComponentSet]) -> Result<Rc<Self>> {
        if let Some((_, derived)) = self.derived.borrow().iter().find(|(key, _)| key == active) {
            return Ok(derived.clone());
        }
        let refused = |refusal| Error::refused(&self.kernel, refusal);
        let after = spread_activity(&self.task, active).map_err(refused)?;
        let derived = if after == active {
            let task = ActiveTask { task: &self.task, active }.prepared().map_err(refused)?;
            let ready = BoundTask { task, storages: self.storages.clone() };
            let task = KernelTask { written: None, ready, leases: self.leases.clone() };
            Rc::new(Self { active: after, ..Self::new(&self.kernel, self.is_first, task) })
        } else {
            self.derive(&after)?
        };
        self.derived.borrow_mut().push((active.to_vec(), derived.clone()));
        Ok(derived)
    }

    /// The same derived step, for a tape that keeps something else for it.
    pub(super) fn with_keeping(&self, keeping: Keeping) -> Self {
        let ready = BoundTask { task: self.task.clone(), storages: self.storages.clone() };
        let task = KernelTask { written: None, ready, leases: self.leases.clone() };
        Self {
            active: self.active.clone(),
            keeping,
            ..Self::new(&self.kernel, self.is_first, task)
        }
    }

    /// The program for its values alone. It is compiled on first use, as are the two below.
    #[inline]
    pub fn load(&self, engine: &mut Engine) -> Result<&Program> {
        if let Some(program) = self.program.get() {
            return Ok(program);
        }
        let program =
            engine.load(&self.kernel, Phase::Forward, self.task.clone(), &self.storages)?;
        Ok(self.program.get_or_init(|| program))
    }

    #[inline]
    pub fn load_sweep(&self, engine: &mut Engine, mode: Mode) -> Result<Rc<SweepPrograms>> {
        self.loaded_sweep(mode).map_or_else(|| self.compile_sweep(engine, mode), Ok)
    }

    #[inline]
    pub fn loaded_sweep(&self, mode: Mode) -> Option<Rc<SweepPrograms>> {
        let known = &self.sweeps.borrow().programs;
        known.iter().find(|(own, _)| *own == mode).map(|(_, programs)| programs.clone())
    }

    #[cold]
    fn compile_sweep(&self, engine: &mut Engine, mode: Mode) -> Result<Rc<SweepPrograms>> {
        let Sweeps { programs, storages, log_leases, log_capacity, .. } =
            &mut *self.sweeps.borrow_mut();
        let tasks = self.active_task().for_sweep(
            (mode, engine.queue.backend.machine().processor),
            &self.keeping,
            log_capacity.as_deref(),
        );
        let SweepTasks { forward, backward, logs, growing_log } =
            tasks.map_err(|refusal| Error::refused(&self.kernel, refusal))?;
        engine.registry.lease_up_to(logs.end, storages, log_leases);
        let growing_log = growing_log.map(|LogSlots { log, demand }| GrowingLog {
            layout: forward.layout(log).clone(),
            demand: (storages[demand], forward.layout(demand).clone()),
        });
        let logs = storages[logs].to_vec();
        let may_recompute = logs.is_empty()
            && !self.keeping.holds_output
            && engine.queue.backend.prefers_recomputing()
            && is_cheap(&forward);
        let mut load = |phase, task| engine.load(&self.kernel, phase, task, storages);
        let backward = backward.map(|task| load(Phase::Adjoint, task)).transpose()?;
        let forward = load(Phase::Forward, forward)?;
        let recomputed = (backward.as_ref().filter(|_| may_recompute))
            .and_then(|backward| recomputable_output(&forward, backward));
        let loaded = Rc::new(SweepPrograms { forward, backward, recomputed, logs, growing_log });
        programs.push((mode, loaded.clone()));
        Ok(loaded)
    }

    /// The program for the tangents or the adjoints of `width` seeds at once.
    pub fn load_batched(&self, engine: &mut Engine, mode: Mode, width: usize) -> Result<Batched> {
        let Sweeps { batched: known, storages, .. } = &mut *self.sweeps.borrow_mut();
        if let Some((_, loaded)) = known.iter().find(|(own, _)| *own == (mode, width)) {
            return Ok(loaded.clone());
        }
        let refused = |refusal| Error::refused(&self.kernel, refusal);
        let SweepTasks { forward, backward, growing_log, .. } = self
            .active_task()
            .for_sweep((mode, engine.queue.backend.machine().processor), &self.keeping, None)
            .map_err(refused)?;
        let (task, phase) = if mode.adjoints {
            (backward, Phase::Adjoint)
        } else {
            (Some(forward), Phase::Forward)
        };
        let has_derivatives = |task: &Task| {
            let uses_one = |stmt: &Stmt| {
                stmt.op.access().is_some_and(|(of, _)| is_derivative(&task.slots[of.slot]))
            };
            task.body.any(uses_one)
        };
        let loaded = match task.filter(has_derivatives) {
            None => Batched::Unneeded,
            // The launches of a tape may have logs of different sizes.
            Some(_) if growing_log.is_some() => Batched::Impossible,
            Some(task) => match batched(task, width).map_err(refused)? {
                Some(task) => {
                    Batched::Program(engine.load(&self.kernel, phase, task, storages)?.into())
                }
                None => Batched::Impossible,
            },
        };
        known.push(((mode, width), loaded.clone()));
        Ok(loaded)
    }

    /// The programs that are loaded from now on have a log of this size.
    pub fn grow_log(&self, capacity: Vec<usize>) {
        let mut sweeps = self.sweeps.borrow_mut();
        sweeps.log_capacity = Some(capacity);
        sweeps.programs.clear();
    }

    pub fn load_analysis(
        &self,
        engine: &mut Engine,
        analysis: Analysis,
    ) -> Result<Rc<AnalysisProgram>> {
        let mut known = self.analyses.borrow_mut();
        if let Some((_, loaded)) = known.iter().find(|(own, _)| *own == analysis) {
            return Ok(loaded.clone());
        }
        let task = self.active_task().with_analysis(analysis, &self.storages);
        let (task, question) = task.map_err(|refusal| Error::refused(&self.kernel, refusal))?;
        // Of the slots that were added, only the last is its own origin.
        let (mut storages, mut _leases) = (self.storages.clone(), Vec::new());
        engine.registry.lease_up_to(storages.len() + 1, &mut storages, &mut _leases);
        let verdict = storages[self.storages.len()];
        storages.resize(task.slots.len(), verdict);
        let program = engine.load(&self.kernel, Phase::Forward, task, &storages)?;
        let loaded =
            Rc::new(AnalysisProgram { program, question, verdict: verdict.primal(), _leases });
        known.push((analysis, loaded.clone()));
        Ok(loaded)
    }

    pub fn can_hide_nan(&self) -> bool {
        *self.can_hide_nan.get_or_init(|| can_hide_nan(&self.task))
    }

    pub(super) fn active_task(&self) -> ActiveTask<'_> {
        ActiveTask { task: &self.task, active: &self.active }
    }

    /// The line of its first access to the components that is of a wanted kind.
    pub fn first_access(
        &self,
        (storage, components): (StorageId, ComponentSet),
        is_wanted: impl Fn(AccessKind) -> bool,
    ) -> Option<Source> {
        let (slot, mut first) = (self.storages.iter().position(|&known| known == storage)?, None);
        self.task.body.walk(&mut |stmt| match stmt.op.access() {
            Some((to, touch)) if to.slot == slot && components.contains(to.index) => {
                first = first.or(is_wanted(touch).then_some(stmt.source));
            }
            _ => {}
        });
        first
    }
}
