//! A task that is loaded on the device, with the storage that each of its slots is bound to.

use std::{ops::Range, rc::Rc, sync::Arc};

use super::{Engine, Phase};
use crate::{
    codegen::{Names, ProgramId},
    error::Result,
    fields::{StorageId, StorageKey},
    ir::{Arrangement, Binding, Bound, Failure, Layout, Op, Task, rewrite},
    opt::{Footprint, footprints},
};

/// Up to this many bytes, copying a storage is quicker than finding the rows to patch.
const COPIED_WHOLE: usize = 512;

pub struct Operand {
    pub key: StorageKey,
    pub layout: Arc<Layout>,
    pub bytes: usize,
    pub footprint: Footprint,
    /// A later operand of the launch writes the next version of this storage.
    pub is_replaced: bool,
}

impl Operand {
    /// The bytes that a launch can change, if they are known to be one run of rows.
    pub fn written_bytes(&self, arguments: &[u64]) -> Option<Range<usize>> {
        let (rows, layout) = (self.footprint.rows.as_ref()?, &self.layout);
        let has_planes = layout.arrangement() == Arrangement::Planar && layout.types().len() > 1;
        if has_planes || self.bytes <= COPIED_WHOLE {
            return None;
        }
        let extent = layout.axes()[0];
        let [first, last] = rows.evaluate(arguments)?.map(|row| row - i64::from(extent.start));
        let row_bytes = layout.cells_per_step(0) * layout.stride(0);
        let byte = |row: i64| row.clamp(0, extent.len as i64) as usize * row_bytes;
        Some(byte(first)..byte(last + 1))
    }
}

pub struct Program {
    pub id: ProgramId,
    pub tag: usize,
    pub operands: Vec<Operand>,
}

impl Program {
    /// The operands that are no adjoints: in an adjoint task, those that the tape has to keep.
    pub fn primal_operands(&self) -> impl Iterator<Item = &Operand> {
        self.operands.iter().filter(|operand| !operand.key.adjoint)
    }
}

/// What is needed to speak of a launch in the user's terms.
pub(super) struct Label {
    pub kernel: Rc<str>,
    pub phase: Phase,
    pub id: ProgramId,
    pub slots: Vec<(StorageId, Arc<Layout>)>,
}

impl Engine {
    /// `storages` has the storage of each slot that is the origin of a binding.
    pub fn load(
        &mut self,
        kernel: &Rc<str>,
        phase: Phase,
        mut task: Task,
        storages: &[StorageId],
    ) -> Result<Program> {
        let mut operands: Vec<Operand> = Vec::new();
        let mut kept = Vec::new();
        for (slot, footprint) in footprints(&task).into_iter().enumerate() {
            if footprint.reads || footprint.writes {
                let (Binding { origin, adjoint, dual }, layout) =
                    (task.slots[slot].binding, task.layout(slot));
                let key = StorageKey { storage: storages[origin], adjoint, dual };
                operands.iter_mut().for_each(|earlier| earlier.is_replaced |= earlier.key == key);
                let (layout, bytes) = (layout.clone(), layout.bytes());
                operands.push(Operand { key, layout, bytes, footprint, is_replaced: false });
                kept.push(slot);
            }
        }
        keep_slots(&mut task, &kept);
        let id = match self.loaded.get(&task) {
            Some(&id) => id,
            None => {
                let name = |operand: &Operand| self.registry.name(operand.key.storage, 0);
                let slots = operands.iter().map(name).collect();
                self.queue.backend.load(&task, Names { kernel: kernel.to_string(), slots })?
            }
        };
        self.loaded.insert(task, id);
        let slots =
            operands.iter().map(|operand| (operand.key.storage, operand.layout.clone())).collect();
        self.labels.push(Label { kernel: kernel.clone(), phase, id, slots });
        Ok(Program { id, tag: self.labels.len() - 1, operands })
    }
}

/// Drops all slots but those in `kept`, which is sorted.
fn keep_slots(task: &mut Task, kept: &[usize]) {
    let renumber = |slot: &mut usize| *slot = kept.partition_point(|earlier| earlier < slot);
    task.slots = kept.iter().map(|&slot| task.slots[slot].clone()).collect();
    for (number, slot) in task.slots.iter_mut().enumerate() {
        let origin = kept.binary_search(&slot.binding.origin);
        slot.binding.origin = origin.unwrap_or(number);
    }
    for bound in task.domain.iter_mut().flat_map(|axis| [&mut axis.start, &mut axis.end]) {
        if let Bound::Cell(cell) = bound {
            renumber(&mut cell.slot);
        }
    }
    rewrite(task, |builder, mut stmt| {
        if let Op::Assert(failure) = &mut stmt.op
            && let Failure::Race { component, .. } = Arc::make_mut(failure)
        {
            renumber(&mut component.slot);
        }
        stmt.op.component_mut().into_iter().for_each(|component| renumber(&mut component.slot));
        builder.push(stmt)
    });
}
