//! Lays commands out as stages that any thread can run without asking another for anything.

use std::{
    cell::UnsafeCell,
    collections::hash_map::Entry::{Occupied, Vacant},
};

use rayon::ThreadPool;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    compiled::{Compiled, ResolvedLaunch},
    division::Division,
    memory::HostAllocation,
    merge::{is_shared, merge},
    team::run_stages,
    worker::Worker,
};
use crate::{
    codegen::{BatchReport, Launch},
    error::Result,
    ir::Bound,
};

/// The bytes that make a part of a copy worth handing to another thread.
pub const GRAIN_BYTES: usize = 64 << 10;

enum TeamStage {
    /// From a null pointer, zeros.
    Transfer {
        from: *const u8,
        to: *mut u8,
        bytes: usize,
    },
    Phase {
        call: usize,
        phase: usize,
    },
    Merge {
        call: usize,
    },
}

#[derive(Default)]
pub struct StageList {
    stages: Vec<TeamStage>,
    /// By stage.
    parts: Vec<usize>,
    calls: Vec<ResolvedLaunch>,
    buffers: Vec<*mut u8>,
    bounds: Vec<[i32; 2]>,
    /// By part.
    workers: Vec<UnsafeCell<Worker>>,
    /// By part, number of the private slot, and size. They hold zeros between launches.
    copies: FxHashMap<[usize; 3], HostAllocation>,
}

/// A schedule, while it runs.
struct Running<'a>(&'a StageList);

// SAFETY: the threads only read the schedule, but for the workers, each of which belongs to one part
// at a time. What the pointers lead to is vouched for when a stage is added.
unsafe impl Sync for Running<'_> {}

impl StageList {
    pub fn release_copies(&mut self) {
        self.copies.clear();
    }

    fn add(&mut self, stage: TeamStage, parts: usize) {
        self.stages.push(stage);
        self.parts.push(parts);
    }

    /// Copies `bytes` bytes, or zeroes them if `from` is null.
    ///
    /// # Safety
    ///
    /// Both spans stay valid until the schedule has run, and do not overlap.
    pub unsafe fn add_transfer(
        &mut self,
        from: *const u8,
        to: *mut u8,
        bytes: usize,
        threads: usize,
    ) {
        self.add(TeamStage::Transfer { from, to, bytes }, (bytes / GRAIN_BYTES).clamp(1, threads));
    }

    /// # Safety
    ///
    /// `buffers` are distinct regions, guarded unless their layouts are external,
    /// that fit the task's slots, and `arguments` has each
    /// that the task reads. They and the task stay until the schedule has run. If the task's bounds
    /// are in memory, the schedule is empty.
    pub unsafe fn add_launch(
        &mut self,
        task: &Compiled,
        launch: &Launch,
        buffers: impl Iterator<Item = *mut u8>,
        arguments: &[u64],
        threads: usize,
    ) -> Result<()> {
        let (strategy, first_buffer, first_bound) =
            (&task.strategy, self.buffers.len(), self.bounds.len());
        self.buffers.extend(buffers);
        let bound = |bound| match bound {
            Bound::Const(value) => value,
            Bound::Argument(number) => arguments[number] as i32,
            Bound::Cell(cell) => {
                let offset = strategy.task.layout(cell.slot).offset(cell.index);
                // SAFETY: the slot's one cell has an `i32` there.
                unsafe { self.buffers[first_buffer + cell.slot].add(offset).cast::<i32>().read() }
            }
        };
        self.bounds
            .extend(strategy.task.domain.iter().map(|axis| [bound(axis.start), bound(axis.end)]));
        let Some(division) = Division::of(strategy, &self.bounds[first_bound..], threads) else {
            return Ok(());
        };
        for part in 0..division.parts {
            self.equip(part, task, first_buffer)?;
        }

        let (call, &Launch { is_replay, tag, .. }) = (self.calls.len(), launch);
        let (arguments, buffers, bounds) = (arguments.as_ptr(), first_buffer, first_bound);
        self.calls.push(ResolvedLaunch {
            task,
            arguments,
            is_replay,
            tag,
            division,
            buffers,
            bounds,
        });
        (0..division.phases)
            .for_each(|phase| self.add(TeamStage::Phase { call, phase }, division.parts));
        if division.parts > 1 && !strategy.private_slots.is_empty() {
            let is_large =
                strategy.private_slots.iter().any(|&slot| is_shared(strategy.task.layout(slot)));
            self.add(TeamStage::Merge { call }, if is_large { division.parts } else { 1 });
        }
        Ok(())
    }

    /// Readies the worker of a part, and completes its buffers, which start like those at `first`.
    #[inline]
    fn equip(&mut self, part: usize, task: &Compiled, first: usize) -> Result<()> {
        if part == self.workers.len() {
            self.workers.push(Worker::new()?.into());
        }
        self.workers[part].get_mut().make_room_for(task)?;
        let (slots, privates) = (&task.strategy.task.slots, &task.strategy.private_slots);
        if part > 0 && !privates.is_empty() {
            self.buffers.extend_from_within(first..first + slots.len());
        }
        for (private, &slot) in privates.iter().enumerate() {
            // The first part needs no copy: nobody else writes to the buffer itself.
            let mut start = self.buffers[first + slot];
            if part > 0 {
                let bytes = slots[slot].layout.bytes();
                start = match self.copies.entry([part, private, bytes]) {
                    Occupied(copy) => copy.get().start(),
                    Vacant(place) => place.insert(HostAllocation::new(bytes)?).start(),
                };
            }
            self.buffers.push(start);
        }
        Ok(())
    }

    /// Runs all stages, and empties the schedule.
    pub fn run(&mut self, pool: &ThreadPool, report: &mut BatchReport) {
        let running = Running(self);
        run_stages(pool, &self.parts, |stage, part| running.run(stage, part));
        self.stages.clear();
        self.parts.clear();
        self.calls.clear();
        self.buffers.clear();
        self.bounds.clear();

        let (mut printed, mut faults) = (Vec::new(), Vec::new());
        for worker in self.workers.iter_mut().map(UnsafeCell::get_mut) {
            printed.append(&mut worker.printed);
            faults.extend(worker.fault.take());
        }
        printed.sort_by_key(|&(stage, _)| stage);
        report.printed.extend(printed.into_iter().map(|(_, line)| line));
        let first = faults.into_iter().min_by_key(|&(stage, _)| stage);
        report.fault = report.fault.take().or(first.map(|(_, fault)| fault));
    }
}

impl Running<'_> {
    #[inline]
    fn run(&self, stage: usize, part: usize) {
        let (schedule, parts) = (self.0, self.0.parts[stage]);
        match schedule.stages[stage] {
            TeamStage::Transfer { from, to, bytes } => {
                // Each thread takes the share that its part of a launch over the buffer would.
                let cut = |k| if k == parts { bytes } else { bytes * k / parts / 64 * 64 };
                let (start, len) = (cut(part), cut(part + 1) - cut(part));
                // SAFETY: the shares are within the spans, and do not overlap.
                unsafe {
                    match from.is_null() {
                        true => to.add(start).write_bytes(0, len),
                        false => to.add(start).copy_from_nonoverlapping(from.add(start), len),
                    }
                }
            }
            TeamStage::Phase { call, phase } => {
                let (call, task) = self.call(call);
                let mut bounds = SmallVec::<[_; 8]>::from_slice(
                    &schedule.bounds[call.bounds..][..task.strategy.task.domain.len()],
                );
                bounds
                    .iter_mut()
                    .take(1)
                    .for_each(|rows| *rows = call.division.rows(*rows, part, phase));
                let (worker, buffers) =
                    (schedule.workers[part].get(), self.buffers(call, task, part));
                // SAFETY: the code checks every index, and the strategy keeps the parts that run
                // together off each other's elements.
                unsafe { Worker::run(worker, (call, stage), phase, buffers, &bounds) };
            }
            TeamStage::Merge { call } => self.merge(call, part, parts),
        }
    }

    fn merge(&self, call: usize, share: usize, shares: usize) {
        let (call, task) = self.call(call);
        let slots = &task.strategy.task.slots;
        for (private, &slot) in task.strategy.private_slots.iter().enumerate() {
            let layout = &slots[slot].layout;
            let shares = if is_shared(layout) { shares } else { 1 };
            let copy = |part: usize| {
                // SAFETY: no worker is running during a merge.
                let worker = unsafe { &*self.0.workers[part].get() };
                (
                    self.buffers(call, task, part)[slots.len() + private],
                    worker.touched(task, private, call.division.phases),
                )
            };
            if share < shares {
                let copies: SmallVec<[_; 16]> = (1..call.division.parts).map(copy).collect();
                // SAFETY: each copy has its slot's layout, and this stage does nothing but merge.
                unsafe { merge(layout, self.buffers(call, task, 0)[slot], &copies, share, shares) };
            }
        }
    }

    fn call(&self, number: usize) -> (&ResolvedLaunch, &Compiled) {
        let call = &self.0.calls[number];
        // SAFETY: the task stays until the schedule has run.
        (call, unsafe { &*call.task })
    }

    fn buffers(&self, call: &ResolvedLaunch, task: &Compiled, part: usize) -> &[*mut u8] {
        let privates = task.strategy.private_slots.len();
        let count = task.strategy.task.slots.len() + privates;
        &self.0.buffers[call.buffers + if privates > 0 { part * count } else { 0 }..][..count]
    }
}
