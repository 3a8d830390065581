//! The first stages, which run once for each kernel and each set of fields that it is given.

use super::pipeline::{Stage, run_passes};
use crate::{
    fields::{Lease, Registry},
    ir::{Refusal, Task},
    structure::{BoundTask, StructureTasks},
};

/// One of the tasks that a kernel comes to.
pub struct KernelTask {
    /// As the user wrote it. `None` if it keeps up the structure of a field, and so passes on no derivative,
    /// or if it has been fused.
    pub written: Option<BoundTask>,
    pub ready: BoundTask,
    /// Keep the storages of its slots.
    pub leases: Vec<Lease>,
}

/// A task that activates cells has allocation tasks before it, and commit tasks after it.
pub fn compile_kernel(
    BoundTask { mut task, mut storages }: BoundTask,
    registry: &mut Registry,
) -> Result<Vec<KernelTask>, Refusal> {
    let (mut tasks, mut all) = (Vec::new(), Vec::new());
    run_passes(&mut task, Stage::Kernel { storages: &mut storages, registry, tasks: &mut tasks })?;
    let mut leases = registry.lease(storages.iter().copied());
    for task in tasks {
        // The slots in which tasks hand values to each other are the same for all of them.
        registry.lease_up_to(task.slots.len(), &mut storages, &mut leases);
        let written = BoundTask { task, storages: storages.clone() };
        let StructureTasks { before, after } = StructureTasks::of(&written, registry)?;
        let of_structure = |ready| KernelTask { written: None, ready, leases: leases.clone() };
        all.extend(before.into_iter().map(of_structure));
        all.push(KernelTask::new(written, leases.clone(), registry, false)?);
        all.extend(after.into_iter().map(of_structure));
    }
    Ok(all)
}

impl KernelTask {
    /// One task for `first` and the `later` ones, all of which are ready and have the same slots. It does not
    /// store to the slots that are `unread`.
    pub fn fused(
        mut first: BoundTask,
        (later, unread): (&[Task], &[usize]),
        leases: Vec<Lease>,
    ) -> Result<Self, Refusal> {
        run_passes(&mut first.task, Stage::Fusion { later, unread })?;
        Ok(Self { written: None, ready: first, leases })
    }

    /// With `is_detached`, all that it loads is held constant.
    pub fn new(
        written: BoundTask,
        mut leases: Vec<Lease>,
        registry: &mut Registry,
        is_detached: bool,
    ) -> Result<Self, Refusal> {
        let (mut ready, own) = (written.clone(), &mut leases);
        let stage =
            Stage::Task { storages: &mut ready.storages, leases: own, registry, is_detached };
        run_passes(&mut ready.task, stage)?;
        Ok(Self { written: Some(written), ready, leases })
    }
}
