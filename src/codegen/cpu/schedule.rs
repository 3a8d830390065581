//! Lays commands out as jobs that any thread can run without asking another for anything. Jobs whose
//! parts need nothing from each other make up one stage of the team.

use std::cell::UnsafeCell;

use rayon::ThreadPool;
use smallvec::SmallVec;

use super::{
    bands::{Band, OpenBand, outgrows_cache},
    compiled::{Compiled, ResolvedLaunch},
    dependences::{BufferUse, Dependences},
    division::{Cuts, Division},
    private::{PrivateCopy, is_merged_by_owners, is_shared, merge},
    rows::SlotRows,
    strategy::CpuStrategy,
    team::{BARRIER, TeamStage, run_stages},
    worker::Worker,
};
use crate::{
    codegen::{BatchReport, Launch},
    error::Result,
    ir::Bound,
};

/// Stands for the private copies among the buffers that a job uses. No buffer has this address.
const COPIES: *const u8 = std::ptr::null();

type Uses = SmallVec<[BufferUse; 8]>;

enum TeamJob {
    /// From a null pointer, zeros.
    Transfer {
        from: *const u8,
        to: *mut u8,
        bytes: usize,
        cuts: Cuts,
    },
    Phase {
        call: usize,
        phase: usize,
    },
    Merge {
        call: usize,
    },
    Trapezoids {
        band: usize,
    },
    Wedges {
        band: usize,
    },
}

#[derive(Default)]
pub struct StageList {
    jobs: Vec<TeamJob>,
    stages: Vec<TeamStage>,
    /// By stage.
    first_jobs: Vec<usize>,
    dependences: Dependences,
    calls: Vec<ResolvedLaunch>,
    bands: Vec<Band>,
    /// The last calls, which have no jobs yet.
    open_band: Option<OpenBand>,
    buffers: Vec<*mut u8>,
    bounds: Vec<[i32; 2]>,
    /// By part.
    workers: Vec<UnsafeCell<Worker>>,
    /// By part, then by the number of a private slot.
    copies: Vec<Vec<UnsafeCell<PrivateCopy>>>,
}

/// A schedule, while it runs.
struct Running<'a>(&'a StageList);

// SAFETY: the threads only read the schedule, but for the workers and the copies. Those belong to one
// part at a time, or to a merge, which reads the copies. What the pointers lead to is vouched for when
// a job is added.
unsafe impl Sync for Running<'_> {}

impl StageList {
    pub fn release_copies(&mut self) {
        self.copies.iter_mut().for_each(Vec::clear);
    }

    /// `uses` is needed only for a job in several parts.
    #[inline]
    fn add(&mut self, job: TeamJob, parts: usize, uses: &[BufferUse]) {
        let before = self.stages.last().filter(|before| before.parts == parts).copied();
        let radius = match before {
            Some(_) if parts == 1 => 0,
            _ => self.dependences.add(uses, parts, before.is_none()),
        };
        if radius > 0 {
            let last_barrier = match before {
                Some(before) if radius != BARRIER => before.last_barrier,
                _ => self.stages.len(),
            };
            self.stages.push(TeamStage { parts, radius, last_barrier });
            self.first_jobs.push(self.jobs.len());
        }
        self.jobs.push(job);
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
        self.close_band();
        let (cuts, parts) = Cuts::of_bytes(bytes, threads);
        let uses = [
            BufferUse::of_bytes(to, bytes, true, cuts),
            BufferUse::of_bytes(from, bytes, false, cuts),
        ];
        let uses = if from.is_null() { &uses[..1] } else { &uses };
        self.add(TeamJob::Transfer { from, to, bytes, cuts }, parts, uses);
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
        let parts = self.open_band.as_ref().map_or(1, |open| open.band.parts).max(division.parts);
        (0..parts).try_for_each(|part| self.equip(part, task, division.parts))?;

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
        if !self.join_band(strategy, call) {
            self.close_band();
            if outgrows_cache(strategy, &division) {
                self.open_band = Some(OpenBand::new(call, division.parts));
            }
            // An empty band takes any launch.
            if !self.join_band(strategy, call) {
                self.add_call(call);
            }
        }
        Ok(())
    }

    /// Says whether the open band took the call.
    #[inline]
    fn join_band(&mut self, strategy: &CpuStrategy, call: usize) -> bool {
        let Some(open) = self.open_band.as_mut().filter(|_| strategy.is_unordered) else {
            return false;
        };
        let ResolvedLaunch { division, buffers, bounds, .. } = self.calls[call];
        let uses =
            uses_of(strategy, &self.buffers[buffers..], Cuts { start: 0, step: 1, units: 1 });
        open.admit(
            strategy.row_bytes,
            (division.cuts, self.bounds[bounds + strategy.axis][1]),
            &uses,
        )
    }

    #[inline]
    fn close_band(&mut self) {
        if self.open_band.is_none() {
            return;
        }
        let Some(OpenBand { band, .. }) = self.open_band.take() else { return };
        if band.launches() == 1 {
            return self.add_call(band.first_call);
        }
        let number = self.bands.len();
        for job in [TeamJob::Trapezoids { band: number }, TeamJob::Wedges { band: number }] {
            self.add(job, band.parts, &[BufferUse::EVERYTHING]);
        }
        self.bands.push(band);
    }

    #[inline]
    fn add_call(&mut self, call: usize) {
        match self.calls[call].division.parts {
            1 => self.add(TeamJob::Phase { call, phase: 0 }, 1, &[]),
            _ => self.share_call(call),
        }
    }

    /// Adds the jobs of a launch in several parts.
    fn share_call(&mut self, call: usize) {
        let ResolvedLaunch { task, division: Division { parts, phases, cuts }, buffers, .. } =
            self.calls[call];
        // SAFETY: the task stays until the schedule has run.
        let strategy = unsafe { &(*task).strategy };
        let slot = |slot| (self.buffers[buffers + slot], strategy.task.layout(slot));
        let (mut uses, mut merged) =
            (uses_of(strategy, &self.buffers[buffers..], cuts), Uses::new());
        let privates = strategy.private_slots.iter().map(|&number| slot(number));
        let mergers = if privates.clone().any(|(_, layout)| is_shared(layout)) { parts } else { 1 };
        for (start, layout) in privates {
            let owned = BufferUse::of_cells(start, layout, Cuts::of_cells(layout, parts));
            uses.push(owned.clone());
            merged.push(match is_merged_by_owners(layout, parts) {
                true => owned,
                false => BufferUse::anywhere(start, layout.bytes(), true),
            });
        }
        if !merged.is_empty() {
            let one_each = Cuts { start: 0, step: 1, units: parts };
            uses.push(BufferUse::of_bytes(COPIES, parts, true, one_each));
            merged.push(BufferUse::anywhere(COPIES, parts, false));
        }
        (0..phases).for_each(|phase| self.add(TeamJob::Phase { call, phase }, parts, &uses));
        if !merged.is_empty() {
            self.add(TeamJob::Merge { call }, mergers, &merged);
        }
    }

    /// Readies the worker and the private copies of one of `parts` parts.
    #[inline]
    fn equip(&mut self, part: usize, task: &Compiled, parts: usize) -> Result<()> {
        if part == self.workers.len() {
            self.workers.push(Worker::new()?.into());
            self.copies.push(Vec::new());
        }
        self.workers[part].get_mut().make_room_for(task)?;
        if parts == 1 {
            return Ok(());
        }
        let copies = &mut self.copies[part];
        for (number, &slot) in task.strategy.private_slots.iter().enumerate() {
            let bytes = task.strategy.task.layout(slot).bytes();
            match copies.get_mut(number).map(UnsafeCell::get_mut) {
                Some(copy) if copy.bytes() >= bytes => {}
                Some(copy) => *copy = PrivateCopy::new(bytes)?,
                None => copies.push(PrivateCopy::new(bytes)?.into()),
            }
        }
        Ok(())
    }

    /// Runs all stages, and empties the schedule.
    pub fn run(&mut self, pool: &ThreadPool, report: &mut BatchReport) {
        self.close_band();
        self.first_jobs.push(self.jobs.len());
        let running = Running(self);
        run_stages(pool, &self.stages, |stage, part| running.run_stage(stage, part));
        self.jobs.clear();
        self.stages.clear();
        self.first_jobs.clear();
        self.calls.clear();
        self.bands.clear();
        self.buffers.clear();
        self.bounds.clear();

        let (mut printed, mut faults) = (Vec::new(), Vec::new());
        for worker in self.workers.iter_mut().map(UnsafeCell::get_mut) {
            printed.append(&mut worker.printed);
            faults.extend(worker.fault.take());
        }
        printed.sort_by_key(|&(place, _)| place);
        report.printed.extend(printed.into_iter().map(|(_, line)| line));
        let first = faults.into_iter().min_by_key(|&(place, _)| place);
        report.fault = report.fault.take().or(first.map(|(_, fault)| fault));
    }
}

/// What the accesses that do not take the private route do to `buffers`, if the rows have these cuts.
fn uses_of(strategy: &CpuStrategy, buffers: &[*mut u8], cuts: Cuts) -> Uses {
    let of_slot = |&SlotRows { slot, writes, window }| {
        let (start, layout) = (buffers[slot], strategy.task.layout(slot));
        match window.filter(|_| strategy.edge_list.is_none()) {
            Some(window) => BufferUse::of_rows(start, layout, writes, (cuts, window)),
            None => BufferUse::anywhere(start, layout.bytes(), writes),
        }
    };
    strategy.rows.iter().map(of_slot).collect()
}

impl Running<'_> {
    fn run_stage(&self, stage: usize, part: usize) {
        let (schedule, parts) = (self.0, self.0.stages[stage].parts);
        for job in schedule.first_jobs[stage]..schedule.first_jobs[stage + 1] {
            match schedule.jobs[job] {
                TeamJob::Transfer { from, to, bytes, cuts } => {
                    let share = cuts.share(part, parts, bytes);
                    let (start, len) = (share.start, share.len());
                    // SAFETY: the shares are within the spans, and do not overlap.
                    unsafe {
                        match from.is_null() {
                            true => to.add(start).write_bytes(0, len),
                            false => to.add(start).copy_from_nonoverlapping(from.add(start), len),
                        }
                    }
                }
                TeamJob::Phase { call, phase } => self.run_phase(call, phase, part),
                TeamJob::Merge { call } => self.merge(call, part, parts),
                TeamJob::Trapezoids { band } => {
                    let band = &schedule.bands[band];
                    band.trapezoid(part, |k, rows| self.run_rows(band.first_call + k, rows, part));
                }
                TeamJob::Wedges { band } => {
                    let band = &schedule.bands[band];
                    band.wedge(part, |k, rows| self.run_rows(band.first_call + k, rows, part));
                }
            }
        }
    }

    #[inline]
    fn run_phase(&self, number: usize, phase: usize, part: usize) {
        let (call, task, buffers) = self.call(number);
        let bounds = &self.0.bounds[call.bounds..][..task.strategy.task.domain.len()];
        let (worker, copies) = (self.0.workers[part].get(), &self.0.copies[part][..]);
        // SAFETY: the code checks every index, the strategy keeps the parts of a phase off each
        // other's elements, and the dependences do the same for different jobs.
        unsafe {
            match call.division.parts {
                1 => Worker::run_whole(worker, (call, number), buffers, bounds),
                _ => Worker::run_part(
                    worker,
                    (call, number),
                    [part, phase],
                    (buffers, copies),
                    bounds,
                ),
            }
        }
    }

    fn run_rows(&self, number: usize, rows: [i32; 2], part: usize) {
        let (call, Compiled { strategy, .. }, buffers) = self.call(number);
        let all = &self.0.bounds[call.bounds..][..strategy.task.domain.len()];
        let mut bounds = SmallVec::<[_; 8]>::from_slice(all);
        bounds[strategy.axis] = rows;
        // SAFETY: the code checks every index, and the band keeps its parts off each other's elements.
        unsafe { Worker::run_whole(self.0.workers[part].get(), (call, number), buffers, &bounds) };
    }

    fn merge(&self, call: usize, share: usize, shares: usize) {
        let (call, task, buffers) = self.call(call);
        for (number, &slot) in task.strategy.private_slots.iter().enumerate() {
            // SAFETY: no part writes to its copies before the next barrier.
            let copy = |part: usize| unsafe { &*self.0.copies[part][number].get() };
            let copies: SmallVec<[_; 16]> = (0..call.division.parts).map(copy).collect();
            // SAFETY: all parts of the launch have ended.
            unsafe {
                merge(task.strategy.task.layout(slot), buffers[slot], &copies, share, shares)
            };
        }
    }

    fn call(&self, number: usize) -> (&ResolvedLaunch, &Compiled, &[*mut u8]) {
        let call = &self.0.calls[number];
        // SAFETY: the task stays until the schedule has run.
        let task = unsafe { &*call.task };
        (call, task, &self.0.buffers[call.buffers..][..task.strategy.task.slots.len()])
    }
}
