//! The stages of derivatives, which run once for each pattern of activity and each kind of sweep.

use std::ops::Range;

use super::{
    mode::{Analysis, Mode},
    pipeline::{Stage, run_passes},
};
use crate::{
    ad::{Logged, Needs, SavedValue, keeps_second_order, spread_activity},
    analysis::footprints,
    fields::StorageId,
    ir::{Bound, ComponentSet, Op, Refusal, Task},
    lower::Processor,
};

/// A task, with the components of each slot that depend on the parameters.
#[derive(Clone, Copy)]
pub struct ActiveTask<'a> {
    pub task: &'a Task,
    pub active: &'a [ComponentSet],
}

/// What a tape keeps for a task. By default it holds a version of each slot that the adjoint would load.
#[derive(Default, PartialEq)]
pub struct Keeping {
    pub saved: Vec<SavedValue>,
    /// The slots that it writes, and whose versions no adjoint holds.
    pub in_place: Vec<usize>,
    /// What it writes is not recomputed, since it runs once and many adjoints may read that.
    pub holds_output: bool,
}

pub struct SweepTasks {
    pub forward: Task,
    pub backward: Option<Task>,
    /// The slots after the task's own. Any later slot is bound to the storage of an earlier one.
    pub logs: Range<usize>,
    pub growing_log: Option<LogSlots>,
}

/// The slots of a forward task whose log may turn out too small.
pub struct LogSlots {
    pub log: usize,
    /// Where it leaves the length that each axis of the log needs.
    pub demand: usize,
}

impl ActiveTask<'_> {
    /// The task from which the two below start.
    pub fn prepared(self) -> Result<Task, Refusal> {
        let mut task = self.task.clone();
        run_passes(&mut task, Stage::Activity { active: self.active }).map(|()| task)
    }

    pub fn needs(self) -> Result<Needs, Refusal> {
        if self.writes_active() { Needs::of(self.task, self.active) } else { Ok(Needs::default()) }
    }

    /// `capacity` is that which an earlier launch has demanded of the log.
    pub fn for_sweep(
        self,
        (mode, processor): (Mode, Option<Processor>),
        keeping: &Keeping,
        capacity: Option<&[usize]>,
    ) -> Result<SweepTasks, Refusal> {
        let (mut active, writes_active) = (self.active.to_vec(), self.writes_active());
        let (mut forward, mut logged, mut growing_log) = (self.task.clone(), None, None);
        let (mut saved, mut in_place) = (&keeping.saved[..], &keeping.in_place[..]);
        if mode.adjoints && mode.tangents && !keeps_second_order(self.task, self.active)? {
            (saved, in_place) = (&[], &[]);
        }
        let mut backward = None;
        if mode.adjoints && writes_active {
            run_passes(&mut forward, Stage::Log { saved, capacity, logged: &mut logged })?;
            active = spread_activity(&forward, &active)?;
            let reader = logged.as_mut().map(|logged| std::mem::take(&mut logged.reader));
            backward = Some(reader.unwrap_or_else(|| forward.clone()));
        }
        let logs = self.task.slots.len()..backward.as_ref().unwrap_or(&forward).slots.len();
        let sweep = |task: &mut Task, is_adjoint| {
            run_passes(
                task,
                Stage::Sweep {
                    mode,
                    active: &active,
                    writes_active,
                    is_adjoint,
                    in_place,
                    processor,
                },
            )
        };
        backward.as_mut().map(|task| sweep(task, true)).transpose()?;
        if let Some(Logged { writer, log, demand, .. }) = logged
            && backward.as_ref().is_some_and(|task| footprints(task)[log].reads)
        {
            (forward, growing_log) = (writer, demand.map(|demand| LogSlots { log, demand }));
        }
        sweep(&mut forward, false)?;
        Ok(SweepTasks { forward, backward, logs, growing_log })
    }

    /// Also gives the number of the argument that a question goes in.
    pub fn with_analysis(
        self,
        mut analysis: Analysis,
        storages: &[StorageId],
    ) -> Result<(Task, usize), Refusal> {
        if let Analysis::Dependence { with_tangents } = &mut analysis {
            *with_tangents &= self.writes_active();
        }
        let (mut task, question) = (self.task.clone(), count_arguments(self.task));
        run_passes(
            &mut task,
            Stage::Analysis { analysis, active: self.active, storages, question },
        )?;
        Ok((task, question))
    }

    fn writes_active(self) -> bool {
        self.task.body.written().iter().any(|to| self.active[to.slot].contains(to.index))
    }
}

/// One more than the greatest number of an argument that the task uses.
fn count_arguments(task: &Task) -> usize {
    let mut count = 0;
    for bound in task.domain.iter().flat_map(|axis| [axis.start, axis.end]) {
        if let Bound::Argument(number) = bound {
            count = count.max(number + 1);
        }
    }
    task.body.walk(&mut |stmt| {
        if let Op::Argument(number) = stmt.op {
            count = count.max(number + 1);
        }
    });
    count
}
