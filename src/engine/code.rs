//! The tasks that are loaded on the device. Equal ones share their code, whatever they are bound to.
//!
//! Code that no program uses is *idle*. Some is kept, so that a solver or an optimiser that is made
//! anew in each iteration is not compiled anew. The rest is unloaded, that which has been idle the
//! longest first.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Engine, Phase};
use crate::{
    codegen::{Names, ProgramId},
    error::Result,
    ir::Task,
};

/// This many tasks may be idle, or as many as were ever in use at once if that is more.
const IDLE: usize = 128;

#[derive(Default)]
pub(super) struct Code {
    by_task: FxHashMap<Rc<Task>, ProgramId>,
    loaded: FxHashMap<ProgramId, Loaded>,
    in_use: usize,
    most_in_use: usize,
    /// Counts loads and releases, to put them in order.
    clock: u64,
}

pub(super) struct Loaded {
    pub task: Rc<Task>,
    /// Those of its first user.
    pub kernel: Rc<str>,
    pub phase: Phase,
    users: usize,
    loaded_at: u64,
    released_at: u64,
}

impl Code {
    /// The code for `task`, with one more user. `load` makes it if it is not there.
    fn acquire(
        &mut self,
        (kernel, phase): (&Rc<str>, Phase),
        task: Task,
        load: impl FnOnce(&Task) -> Result<ProgramId>,
    ) -> Result<ProgramId> {
        let id = self.by_task.get(&task).copied().map_or_else(|| load(&task), Ok)?;
        self.clock += 1;
        let loaded = self.loaded.entry(id).or_insert_with(|| {
            let (task, kernel) = (Rc::new(task), kernel.clone());
            self.by_task.insert(task.clone(), id);
            Loaded { task, kernel, phase, users: 0, loaded_at: self.clock, released_at: 0 }
        });
        self.in_use += usize::from(loaded.users == 0);
        loaded.users += 1;
        Ok(id)
    }

    fn release(&mut self, id: ProgramId) {
        self.clock += 1;
        let loaded = self.loaded.get_mut(&id).expect("code is loaded while it has users");
        (loaded.users, loaded.released_at) = (loaded.users - 1, self.clock);
        self.in_use -= usize::from(loaded.users == 0);
    }

    /// Once too much is idle, gives up half of what may be: unloading also discards what a GPU has
    /// recorded, so it should be rare.
    fn evict(&mut self) -> Vec<ProgramId> {
        self.most_in_use = self.most_in_use.max(self.in_use);
        let (count, allowed) = (self.loaded.len() - self.in_use, IDLE.max(self.most_in_use));
        if count <= allowed {
            return Vec::new();
        }
        let idle = self.loaded.iter().filter(|(_, loaded)| loaded.users == 0);
        let mut idle: Vec<_> = idle.map(|(&id, _)| id).collect();
        idle.sort_by_key(|id| self.loaded[id].released_at);
        idle.truncate(count - allowed / 2);
        let evicted: FxHashSet<_> = idle.iter().collect();
        self.by_task.retain(|_, id| !evicted.contains(id));
        self.loaded.retain(|id, _| !evicted.contains(id));
        idle
    }

    pub fn task(&self, id: ProgramId) -> &Task {
        &self.loaded[&id].task
    }

    pub fn oldest_first(&self) -> Vec<(ProgramId, &Loaded)> {
        let mut all: Vec<_> = self.loaded.iter().map(|(&id, loaded)| (id, loaded)).collect();
        all.sort_by_key(|(_, loaded)| loaded.loaded_at);
        all
    }
}

impl Engine {
    /// The code for one more program. `slots` has the name of each of the task's slots.
    pub(super) fn acquire_code(
        &mut self,
        (kernel, phase): (&Rc<str>, Phase),
        task: Task,
        slots: Vec<String>,
    ) -> Result<ProgramId> {
        let names = Names { kernel: kernel.to_string(), slots };
        self.code.acquire((kernel, phase), task, |task| self.queue.backend.load(task, names))
    }

    /// Lets go of what the programs that have been dropped held. No launch may be queued or running.
    pub(super) fn retire_dropped(&mut self) {
        for tag in self.tags.take_expired() {
            self.code.release(self.labels.remove(tag).id);
        }
        let mut evicted = self.code.evict();
        if !evicted.is_empty() {
            // Patch kernels count no users. Those that are still needed are loaded again.
            evicted.extend(self.queue.slab_programs.drain().map(|(_, id)| id));
            self.queue.backend.unload(&evicted);
        }
    }
}
