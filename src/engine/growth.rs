//! Lets the pools of sparse fields grow.
//!
//! The size of a pool is a constant in the code that uses it, so growth loads that code again. A
//! version from before is lengthened with zeros when it is next used.

use std::{cell::RefCell, rc::Rc};

use super::{Engine, Operand, Phase, Program, State};
use crate::{
    error::{Error, Result},
    fields::{Capacity, HIGH, StorageId},
    ir::Task,
};

/// What a program on pools was loaded from.
pub struct Blueprint {
    kernel: Rc<str>,
    phase: Phase,
    task: Task,
    storages: Vec<StorageId>,
    /// The program for the present sizes, once those differ.
    successor: RefCell<Option<Rc<Program>>>,
}

impl Engine {
    /// Gives the slots of pools their present sizes. `None` if there are none.
    pub(super) fn fit_pools(
        &self,
        (kernel, phase): (&Rc<str>, Phase),
        task: &mut Task,
        storages: &[StorageId],
    ) -> Option<Box<Blueprint>> {
        let mut has_pools = false;
        for slot in &mut task.slots {
            if let Some(capacity) = self.registry.capacity(storages[slot.binding.origin]) {
                (slot.layout, has_pools) = (capacity.fit(&slot.layout), true);
            }
        }
        has_pools.then(|| {
            let (kernel, task, storages) = (kernel.clone(), task.clone(), storages.to_vec());
            Box::new(Blueprint { kernel, phase, task, storages, successor: RefCell::default() })
        })
    }

    /// The program to run in the place of one whose pools have grown.
    #[inline]
    pub(super) fn successor(&mut self, program: &Program) -> Result<Option<Rc<Program>>> {
        let is_outgrown = |program: &Program| program.operands.iter().any(|o| o.is_outgrown());
        let Some(blueprint) = program.blueprint.as_ref().filter(|_| is_outgrown(program)) else {
            return Ok(None);
        };
        let Blueprint { kernel, phase, task, storages, successor } = &**blueprint;
        let mut successor = successor.borrow_mut();
        if successor.as_deref().is_none_or(is_outgrown) {
            *successor = Some(self.load(kernel, *phase, task.clone(), storages)?.into());
        }
        Ok(successor.clone())
    }

    /// Waits for the demand that a launch has just written, and makes the pools that large.
    pub(super) fn meet_demand(
        &mut self,
        state: &State,
        demand: &Operand,
        capacity: &Capacity,
    ) -> Result<()> {
        let Some(version) = state.get(demand.key) else { return Ok(()) };
        if capacity.blocks.get() == capacity.most {
            return Ok(());
        }
        // This launch is not to blame for the faults of earlier ones.
        let earlier = self.synchronise().err();
        let highest = self.read_scalar(version, &demand.layout, HIGH, 0);
        self.deferred = earlier;
        let needed = highest?.to_i64() as usize + 1;
        if needed > capacity.blocks.get() {
            let blocks = needed.next_power_of_two().min(capacity.most);
            let bytes = blocks.saturating_mul(capacity.block_bytes.get());
            if blocks < needed || bytes > self.queue.free_memory() {
                return Err(Error::OutOfMemory { bytes });
            }
            capacity.blocks.set(blocks);
            self.growths += 1;
        }
        Ok(())
    }
}
