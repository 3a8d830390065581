//! Lets the pools of sparse fields grow, and the temporaries in which `fetch_add` gets its tickets.
//!
//! The size of either is a constant in the code that uses it, so growth loads that code again. A
//! pool's version from before is lengthened with zeros when it is next used.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use super::{Engine, Invocation, Operand, Phase, Program, State};
use crate::{
    codegen::BufferId,
    error::{Error, Result},
    fields::{Capacity, HIGH, StorageId},
    ir::Task,
    lower::Room,
    opt::has_fetches,
};

/// After this many demands without growth, the pools are taken to be large enough.
const SETTLED: usize = 8;

/// What a program that may grow was loaded from.
pub struct Blueprint {
    kernel: Rc<str>,
    phase: Phase,
    task: Task,
    storages: Vec<StorageId>,
    room: Cell<Room>,
    /// The program for the present sizes, once those differ.
    successor: RefCell<Option<Rc<Program>>>,
}

impl Engine {
    /// Gives the slots of pools their present sizes. `None` if nothing of the task can grow.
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
        (has_pools || has_fetches(task)).then(|| {
            let (kernel, task, storages) = (kernel.clone(), task.clone(), storages.to_vec());
            let (room, successor) = Default::default();
            Box::new(Blueprint { kernel, phase, task, storages, room, successor })
        })
    }

    /// The program to run in the place of one whose pools or temporaries have grown.
    #[inline]
    pub(super) fn successor(&mut self, program: &Program) -> Result<Option<Rc<Program>>> {
        let Some(blueprint) = &program.blueprint else { return Ok(None) };
        let Blueprint { kernel, phase, task, storages, room, successor } = &**blueprint;
        let mut successor = successor.borrow_mut();
        let present = successor.as_deref().unwrap_or(program);
        if present.room != room.get() || present.operands.iter().any(Operand::is_outgrown) {
            let loaded = self.load_with_room((kernel, *phase), task.clone(), storages, room.get());
            *successor = Some(loaded?.into());
        }
        Ok(successor.clone())
    }

    /// Starts a launch again that has found its temporaries too small.
    #[cold]
    pub(super) fn launch_with_room(
        &mut self,
        original: &Program,
        room: Room,
        buffers: &[BufferId],
        call: Invocation,
    ) -> Result<()> {
        let known = &original.blueprint.as_ref().expect("it has a `fetch_add`").room;
        let before = known.replace(room);
        let outcome = self.successor(original).and_then(|larger| {
            let needed = larger.expect("its room has grown").launch(self, buffers, call)?;
            needed.map_or(Ok(()), |room| self.launch_with_room(original, room, buffers, call))
        });
        // A launch that was too large must not stop smaller ones.
        outcome.inspect_err(|_| known.set(before))
    }

    /// Waits for the two counts that a helper has just written.
    pub(super) fn await_counts(&mut self, buffer: BufferId) -> Result<[u32; 2]> {
        self.wait_unasked();
        if let Some(failure) = self.deferred.take_if(|_| self.is_attempt) {
            return Err(failure);
        }
        let mut bytes = [[0; 4]; 2];
        self.queue.backend.download(buffer, 0, bytes.as_flattened_mut())?;
        Ok(bytes.map(u32::from_ne_bytes))
    }

    /// The launch that waits is not to blame for the faults of earlier ones, which the next read reports.
    fn wait_unasked(&mut self) {
        self.deferred = self.synchronise().err();
    }

    #[inline]
    pub fn are_pools_settled(&self) -> bool {
        self.demands_met >= SETTLED
    }

    /// Runs `work` as if no pool had to grow, and says whether all went well. If not, what it has
    /// computed is nonsense, and nobody hears of its errors.
    pub fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> bool {
        self.wait_unasked();
        if self.deferred.is_some() || self.is_attempt {
            return false;
        }
        self.is_attempt = true;
        let outcome = work(self);
        self.is_attempt = false;
        let went_well = self.synchronise().and(outcome).is_ok();
        if !went_well {
            self.demands_met = 0;
        }
        went_well
    }

    /// Waits for the demand that a launch has just written, and makes the pools that large.
    pub(super) fn meet_demand(
        &mut self,
        state: &State,
        demand: &Operand,
        capacity: &Capacity,
    ) -> Result<()> {
        let Some(version) = state.get(demand.key) else { return Ok(()) };
        if self.is_attempt || capacity.blocks.get() == capacity.most {
            return Ok(());
        }
        // This launch is not to blame for the faults of earlier ones.
        let earlier = self.synchronise().err();
        let highest = self.read_scalar(version, &demand.layout, HIGH, 0);
        self.deferred = earlier;
        let needed = highest?.to_i64() as usize + 1;
        self.demands_met += 1;
        if needed > capacity.blocks.get() {
            self.demands_met = 0;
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
