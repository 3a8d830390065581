//! The stages of derivatives, which run once for each pattern of activity and each kind of sweep.

use super::{
    mode::{Analysis, Mode},
    pipeline::{Stage, run_passes},
};
use crate::{
    ad::Logged,
    analysis::footprints,
    fields::StorageId,
    ir::{Bound, ComponentSet, Op, Refusal, Task},
};

/// A task, with the components of each slot that depend on the parameters.
#[derive(Clone, Copy)]
pub struct ActiveTask<'a> {
    pub task: &'a Task,
    pub active: &'a [ComponentSet],
}

pub struct SweepTasks {
    pub forward: Task,
    pub backward: Option<Task>,
    pub log: Option<LogSlots>,
    /// Those of the task and of its log. Any later slot is bound to the storage of one of them.
    pub own_slots: usize,
}

/// Slots of the forward task.
pub struct LogSlots {
    pub log: usize,
    /// Where it leaves the length that each axis of the log needs, unless that is known to be enough.
    pub demand: Option<usize>,
}

impl ActiveTask<'_> {
    /// The task from which the two below start.
    pub fn prepared(self) -> Result<Task, Refusal> {
        let mut task = self.task.clone();
        run_passes(&mut task, Stage::Activity { active: self.active }).map(|()| task)
    }

    /// `capacity` is that which an earlier launch has demanded of the log.
    pub fn for_sweep(self, mode: Mode, capacity: Option<&[usize]>) -> Result<SweepTasks, Refusal> {
        let (active, writes_active) = (self.active, self.writes_active());
        let (mut forward, mut logged, mut log) = (self.task.clone(), None, None);
        let mut backward = (mode.adjoints && writes_active).then(|| forward.clone());
        if let Some(task) = &mut backward {
            run_passes(task, Stage::Log { capacity, logged: &mut logged })?;
        }
        let mut own_slots = forward.slots.len();
        if let Some(Logged { reader, .. }) = &mut logged {
            own_slots = reader.slots.len();
            backward = Some(std::mem::take(reader));
        }
        let sweep = |task: &mut Task, is_adjoint| {
            run_passes(task, Stage::Sweep { mode, active, writes_active, is_adjoint })
        };
        backward.as_mut().map(|task| sweep(task, true)).transpose()?;
        if let Some(Logged { writer, log: slot, demand, .. }) = logged
            && backward.as_ref().is_some_and(|task| footprints(task)[slot].reads)
        {
            (forward, log) = (writer, Some(LogSlots { log: slot, demand }));
        }
        sweep(&mut forward, false)?;
        Ok(SweepTasks { forward, backward, log, own_slots })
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
