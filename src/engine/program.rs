//! A task that is loaded on the device, with the storage that each of its slots is bound to.

use std::{borrow::Cow, cell::OnceCell, ops::Range, rc::Rc, sync::Arc};

use smallvec::SmallVec;

use super::{Engine, Invocation, Phase, Queue, State, growth::Blueprint, slab::Slab};
use crate::{
    analysis::{Footprint, Sums, Written, footprints},
    codegen::{Batch, BufferId, Command, Launch, ProgramId},
    compile::{BufferRef, ListedTask, compile_program},
    error::{Error, Result},
    fields::{Capacity, Lease, StorageId, StorageKey},
    ir::{Binding, ComponentSet, Layout, Slot, Task},
    lower::{Reach, Room},
};

pub struct Operand {
    pub key: StorageKey,
    pub layout: Arc<Layout>,
    pub bytes: usize,
    pub footprint: Footprint,
    /// A later operand of the launch writes the next version of this storage.
    pub is_replaced: bool,
    pub sums: Sums,
    /// The program that moves its sums to their total, loaded when it is first needed.
    pub(super) mover: OnceCell<Rc<Program>>,
    changes: WrittenPart,
    /// The capacity in blocks, for a sparse pool.
    capacity: Option<Rc<Capacity>>,
}

/// The part of a storage that a launch can change; `None` if that is too much to patch.
enum WrittenPart {
    Always(Option<Slab>),
    ByArguments(Written),
}

impl WrittenPart {
    fn of(task: &Task, slot: usize, footprint: Footprint, is_pool: bool) -> Self {
        let layout = task.layout(slot);
        // Versions that are linked by patches could not be lengthened one by one.
        if !footprint.writes || footprint.replaces || is_pool || !Slab::suits(layout) {
            return Self::Always(None);
        }
        match Written::of(task, slot) {
            written if written.varies() => Self::ByArguments(written),
            written => Self::Always(Slab::around(layout, &written.evaluate(&[]))),
        }
    }
}

impl Operand {
    #[inline]
    pub(super) fn is_outgrown(&self) -> bool {
        self.capacity.as_ref().is_some_and(|pool| pool.blocks.get() > self.layout.axes()[0].len)
    }

    /// Its layout in the next launch.
    #[inline]
    pub fn present_layout(&self) -> Cow<'_, Arc<Layout>> {
        match &self.capacity {
            Some(capacity) if self.is_outgrown() => Cow::Owned(capacity.fit(&self.layout)),
            _ => Cow::Borrowed(&self.layout),
        }
    }

    pub fn can_be_patched(&self) -> bool {
        !matches!(self.changes, WrittenPart::Always(None))
    }

    /// The bytes that a launch can change, if they are few enough to keep as a patch.
    #[inline]
    pub fn changed(&self, arguments: &[u64]) -> Option<Slab> {
        match &self.changes {
            WrittenPart::Always(slab) => *slab,
            WrittenPart::ByArguments(written) => {
                Slab::around(&self.layout, &written.evaluate(arguments))
            }
        }
    }
}

pub struct Program {
    pub operands: Vec<Operand>,
    /// The bytes of each. Their buffers are numbered after those of the operands.
    temporaries: Vec<usize>,
    /// The task, with its helpers before and after it.
    tasks: Vec<LoadedTask>,
    /// What the temporaries have been sized for.
    pub(super) room: Room,
    pub(super) blueprint: Option<Box<Blueprint>>,
    /// The operand in which it leaves the demand for a pool, and the size of that.
    pub(super) demand: Option<(usize, Rc<Capacity>)>,
}

struct LoadedTask {
    id: ProgramId,
    tag: usize,
    /// Keeps its label, and through that its code.
    _label: Lease<usize>,
    /// The number of the buffer for each of its slots.
    buffers: Vec<usize>,
    reach: Option<Reach>,
    /// The number of the buffer in which it leaves the room that the later tasks need.
    demand: Option<usize>,
}

impl Program {
    /// Queues its tasks, given the buffer of each operand. If it finds that they need more room, it stops
    /// before any operand is written, and gives that room.
    #[inline]
    pub(super) fn launch(
        &self,
        engine: &mut Engine,
        operands: &[BufferId],
        call: Invocation,
    ) -> Result<Option<Room>> {
        let queue = &mut engine.queue;
        if let [only] = &self.tasks[..] {
            return queue.launch((only.id, only.tag), operands, call).map(|()| None);
        }
        let temporaries = self.temporaries.iter().map(|&bytes| queue.buffer(bytes));
        let temporaries = temporaries.collect::<Result<SmallVec<[_; 4]>>>()?;
        let all = operands.iter().copied().chain(temporaries.iter().map(|buffer| buffer.id));
        let all: SmallVec<[_; 16]> = all.collect();
        for task in &self.tasks {
            let buffers: SmallVec<[_; 12]> = task.buffers.iter().map(|&k| all[k]).collect();
            let own = task.reach.as_ref().map(|reach| reach.arguments(call.arguments));
            let arguments = own.as_deref().unwrap_or(call.arguments);
            engine.queue.launch((task.id, task.tag), &buffers, Invocation { arguments, ..call })?;
            if let Some(demand) = task.demand
                && let needed = self.room.grown_to(engine.await_counts(all[demand])?)
                && needed != self.room
            {
                return Ok(Some(needed));
            }
        }
        Ok(None)
    }

    /// Whether each launch comes to the same commands, with the launch's own arguments.
    pub(super) fn is_fixed(&self) -> bool {
        self.blueprint.is_none()
            && self.demand.is_none()
            && self.tasks.iter().all(|task| task.reach.is_none() && task.demand.is_none())
    }

    /// Adds the commands of a fixed program to the body of a loop.
    pub(super) fn append_to(
        &self,
        body: &mut Batch,
        queue: &mut Queue,
        operands: &[BufferId],
        (arguments, is_replay): (&Range<usize>, bool),
    ) -> Result<()> {
        let temporaries = self.temporaries.iter().map(|&bytes| queue.buffer(bytes));
        let temporaries = temporaries.collect::<Result<Vec<_>>>()?;
        let all =
            Vec::from_iter(operands.iter().copied().chain(temporaries.iter().map(|own| own.id)));
        for &LoadedTask { id: program, tag, ref buffers, .. } in &self.tasks {
            let first = body.buffers.len();
            body.buffers.extend(buffers.iter().map(|&number| all[number]));
            let (buffers, arguments) = (first..body.buffers.len(), arguments.clone());
            body.commands.push(Command::Launch(Launch {
                program,
                buffers,
                arguments,
                is_replay,
                tag,
            }));
        }
        Ok(())
    }

    /// Whether an adjoint that it reads may be other than zero.
    #[inline]
    pub fn has_seed(&self, adjoints: &State) -> bool {
        self.operands.iter().any(|operand| {
            operand.key.adjoint
                && operand.sums.observed != ComponentSet::EMPTY
                && adjoints.get(operand.key).is_some()
        })
    }

    /// The operands that are no adjoints: in an adjoint task, those that the tape has to keep.
    pub fn primal_operands(&self) -> impl Iterator<Item = &Operand> + Clone {
        self.operands.iter().filter(|operand| !operand.key.adjoint)
    }
}

/// What is needed to speak of a launch in the user's terms.
pub(super) struct Label {
    pub kernel: Rc<str>,
    pub phase: Phase,
    pub id: ProgramId,
    /// A temporary that stands in for no operand has no storage.
    pub slots: Vec<(Option<StorageId>, Arc<Layout>)>,
    /// A fault may be found after the fields have been freed.
    _names: Vec<Lease>,
}

impl Engine {
    /// `storages` has the storage of each slot that is the origin of a binding.
    pub fn load(
        &mut self,
        kernel: &Rc<str>,
        phase: Phase,
        task: Task,
        storages: &[StorageId],
    ) -> Result<Program> {
        self.load_with_room((kernel, phase), task, storages, Room::default())
    }

    pub(super) fn load_with_room(
        &mut self,
        (kernel, phase): (&Rc<str>, Phase),
        mut task: Task,
        storages: &[StorageId],
        room: Room,
    ) -> Result<Program> {
        let blueprint = self.fit_pools((kernel, phase), &mut task, storages);
        let refused = |refusal| Error::refused(kernel, refusal);
        let (list, sums) =
            compile_program(&task, self.queue.backend.machine(), room).map_err(refused)?;
        let mut operands: Vec<_> = (footprints(&task).into_iter().zip(&sums).enumerate())
            .map(|(slot, (footprint, &sums))| {
                self.operand(&task, slot, storages, (footprint, sums))
            })
            .collect();

        // The operands come first, in the order of their slots, and then the temporaries.
        let mut order: Vec<_> = list.iter().flat_map(|listed| &listed.buffers).copied().collect();
        order.sort_unstable();
        order.dedup();
        let count = order.partition_point(|buffer| matches!(buffer, BufferRef::Operand(_)));
        let (mut temporaries, mut tasks) = (vec![0; order.len() - count], Vec::new());
        for listed in list {
            let number_of = |buffer: &BufferRef| order.partition_point(|b| b < buffer);
            let buffers: Vec<_> = listed.buffers.iter().map(number_of).collect();
            let demand = listed.demand.as_ref().map(number_of);
            for (&number, slot) in
                buffers.iter().zip(&listed.task.slots).filter(|(k, _)| **k >= count)
            {
                let bytes = &mut temporaries[number - count];
                *bytes = slot.layout.bytes().max(*bytes);
            }
            tasks.push(self.load_task((kernel, phase), listed, (buffers, demand), &operands)?);
        }
        let mut slots = (0..).map(BufferRef::Operand);
        operands.retain(|_| slots.next().is_some_and(|slot| order.binary_search(&slot).is_ok()));
        for number in 0..operands.len() {
            let (own, later) = operands[number..].split_first_mut().expect("it is an operand");
            own.is_replaced = later.iter().any(|other| other.key == own.key);
        }
        let mut written = operands.iter().enumerate().filter(|(_, o)| o.footprint.writes);
        let demand = written.find_map(|(k, o)| Some((k, self.registry.demanded(o.key.storage)?)));
        Ok(Program { operands, temporaries, tasks, room, blueprint, demand })
    }

    fn operand(
        &self,
        task: &Task,
        slot: usize,
        storages: &[StorageId],
        (footprint, sums): (Footprint, Sums),
    ) -> Operand {
        let (Binding { origin, adjoint, dual }, layout) =
            (task.slots[slot].binding, task.layout(slot));
        let capacity = self.registry.capacity(storages[origin]);
        Operand {
            key: StorageKey { storage: storages[origin], adjoint, dual },
            layout: layout.clone(),
            bytes: layout.bytes(),
            footprint,
            is_replaced: false,
            sums,
            mover: OnceCell::new(),
            changes: WrittenPart::of(task, slot, footprint, capacity.is_some()),
            capacity,
        }
    }

    /// `by_slot` has an operand for every slot of the task that the list was made of.
    fn load_task(
        &mut self,
        (kernel, phase): (&Rc<str>, Phase),
        ListedTask { task, buffers: bound, reach, .. }: ListedTask,
        (buffers, demand): (Vec<usize>, Option<usize>),
        by_slot: &[Operand],
    ) -> Result<LoadedTask> {
        let describe = |(buffer, own): (&BufferRef, &Slot)| match by_slot.get(buffer.slot()) {
            Some(operand) => (Some(operand.key.storage), operand.layout.clone()),
            None => (None, own.layout.clone()),
        };
        let slots: Vec<_> = bound.iter().zip(&task.slots).map(describe).collect();
        let names = slots.iter().map(|&(storage, _)| self.field_name(storage, 0)).collect();
        let id = self.acquire_code((kernel, phase), task, names)?;
        let _names = self.registry.lease(slots.iter().filter_map(|&(storage, _)| storage));
        let tag = self.labels.insert(Label { kernel: kernel.clone(), phase, id, slots, _names });
        Ok(LoadedTask { id, tag, _label: self.tags.grant(tag), buffers, reach, demand })
    }
}
