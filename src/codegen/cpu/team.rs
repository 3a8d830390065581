//! Runs a sequence of stages, each in parts, on a team of threads.
//!
//! A stage can last less than it takes to wake a thread, or even to hand it a job: moving a cache
//! line between cores can take 800 ns. So every thread walks the sequence itself, and all that they
//! exchange is how far each has come.
//!
//! A part waits for other parts, never for a thread: a part that its own thread does not claim is
//! taken by another. So a helper that has no core holds nothing up, unless it is in mid-part.

use std::{
    hint::spin_loop,
    ops::Range,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::*},
    time::{Duration, Instant},
};

use rayon::{Scope, ThreadPool};

use super::cores::{current_core, move_to_other_core};

/// A helper that has waited this long for a serial stage leaves, and is called again when there is work.
const PATIENCE: Duration = Duration::from_micros(200);
/// The same for a shared stage, whose parts end at about the same time unless one has lost its core.
const PATIENCE_WHEN_SHARED: Duration = Duration::from_millis(5);
/// The polls after which a waiting thread looks for unclaimed parts, and offers its core to others.
const SPINS: usize = 256;

/// A radius that takes in all parts.
pub const BARRIER: usize = usize::MAX;

#[derive(Clone, Copy)]
pub struct TeamStage {
    pub parts: usize,
    /// A part starts once those at most this far from it have ended the stage before. It is
    /// [`BARRIER`] if that stage has another number of parts.
    pub radius: usize,
    /// The last stage, up to this one, that begins with a barrier.
    pub last_barrier: usize,
}

/// On cache lines of its own.
#[repr(align(128))]
#[derive(Default)]
struct Apart<T>(T);

/// For one part, and the thread that has its data in its cache. Stages are counted from one.
#[derive(Default)]
struct PartProgress {
    claimed: Apart<AtomicUsize>,
    done: Apart<AtomicUsize>,
    has_helper: Apart<AtomicBool>,
    /// Where its thread was last seen, counted from one.
    core: Apart<AtomicUsize>,
    /// Its last stage was run by a thread other than its own.
    is_deserted: Apart<AtomicBool>,
}

struct Team<'a, Job> {
    stages: &'a [TeamStage],
    job: Job,
    progress: Vec<PartProgress>,
}

/// Calls `job(stage, part)`, which must not panic, for the parts of each stage. Part 0 is this
/// thread's, and the others are those of the threads of `pool`.
pub fn run_stages(pool: &ThreadPool, stages: &[TeamStage], job: impl Fn(usize, usize) + Sync) {
    let threads = stages.iter().map(|stage| stage.parts).fold(1, usize::max);
    if threads == 1 {
        return (0..stages.len()).for_each(|stage| job(stage, 0));
    }
    let team =
        Team { stages, job, progress: (0..threads).map(|_| PartProgress::default()).collect() };
    pool.in_place_scope(|scope| team.lead(scope));
}

impl<Job: Fn(usize, usize) + Sync> Team<'_, Job> {
    fn lead<'scope>(&'scope self, scope: &Scope<'scope>) {
        self.note_core(0);
        for (stage, &TeamStage { parts, .. }) in self.stages.iter().enumerate() {
            self.wait(stage, 0, Duration::MAX);
            for (part, progress) in self.progress[..parts].iter().enumerate().skip(1) {
                if !progress.has_helper.0.load(Relaxed) {
                    progress.has_helper.0.store(true, Relaxed);
                    scope.spawn(move |_| self.help(part));
                }
            }
            self.take(stage, 0, false);
        }
        self.wait(self.stages.len(), 0, Duration::MAX);
    }

    fn help(&self, part: usize) {
        let PartProgress { done, has_helper, .. } = &self.progress[part];
        self.note_core(part);
        let left = done.0.load(Relaxed)..self.stages.len();
        for stage in left.filter(|&stage| part < self.stages[stage].parts) {
            let follows_serial = stage > 0 && self.stages[stage - 1].parts == 1;
            if !self.wait(stage, part, if follows_serial { PATIENCE } else { PATIENCE_WHEN_SHARED })
            {
                return has_helper.0.store(false, Relaxed);
            }
            self.take(stage, part, false);
        }
    }

    /// Runs a part of a stage that is ready, unless it is claimed.
    fn take(&self, stage: usize, part: usize, stands_in: bool) {
        let PartProgress { claimed, done, is_deserted, .. } = &self.progress[part];
        // The part's own thread shows that it is back even if it comes too late.
        if is_deserted.0.load(Relaxed) != stands_in {
            is_deserted.0.store(stands_in, Relaxed);
        }
        if !self.is_claimed(stage, part) && claimed.0.fetch_max(stage + 1, Relaxed) <= stage {
            (self.job)(stage, part);
            done.0.store(stage + 1, Release);
        }
    }

    fn is_claimed(&self, stage: usize, part: usize) -> bool {
        self.progress[part].claimed.0.load(Relaxed) > stage
    }

    /// The parts of the stage before that a part still has to wait for. Past the last stage, that
    /// is any that has not ended.
    fn late(&self, stage: usize, part: usize) -> impl Iterator<Item = usize> {
        let radius = self.stages.get(stage).map_or(BARRIER, |stage| stage.radius);
        let parts = stage.checked_sub(1).map_or(0, |before| self.stages[before].parts);
        let awaited: Range<usize> =
            part.saturating_sub(radius)..parts.min(part.saturating_add(radius).saturating_add(1));
        awaited.filter(move |&other| self.progress[other].done.0.load(Acquire) < stage)
    }

    /// Waits until a part is ready, or else for as long as `patience`. Says whether it is ready.
    fn wait(&self, stage: usize, part: usize, patience: Duration) -> bool {
        let mut since = None;
        for polls in 0usize.. {
            let mut is_ready = true;
            for other in self.late(stage, part) {
                is_ready = false;
                if polls >= SPINS || self.progress[other].is_deserted.0.load(Relaxed) {
                    self.stand_in(stage - 1, other);
                }
            }
            if is_ready {
                break;
            } else if polls < SPINS {
                spin_loop();
            } else if polls == SPINS {
                self.leave_shared_core(part);
            } else if since.get_or_insert_with(Instant::now).elapsed() < patience {
                std::thread::yield_now();
            } else {
                return false;
            }
        }
        true
    }

    fn note_core(&self, part: usize) -> usize {
        let (noted, core) =
            (&self.progress[part].core.0, current_core().map_or(0, |core| core + 1));
        if noted.load(Relaxed) != core {
            noted.store(core, Relaxed);
        }
        core
    }

    /// Moves the helper of a part, if another thread of the team is on its core.
    fn leave_shared_core(&self, part: usize) {
        let (own, cores) =
            (self.note_core(part), self.progress.iter().map(|p| p.core.0.load(Relaxed)));
        if part > 0 && own > 0 && cores.clone().filter(|&core| core == own).count() > 1 {
            move_to_other_core(cores.filter_map(|core| core.checked_sub(1)));
            self.note_core(part);
        }
    }

    /// Runs what keeps a part from ending a stage, if that is ready and its own thread leaves it.
    fn stand_in(&self, mut awaited: usize, mut part: usize) {
        let stage = loop {
            let done = self.progress[part].done.0.load(Relaxed);
            let next = done.max(self.stages[awaited].last_barrier);
            if next > awaited || self.is_claimed(next, part) {
                return;
            }
            match self.late(next, part).next() {
                Some(other) => (awaited, part) = (next - 1, other),
                None => break next,
            }
        };
        // A part that has only just become ready is better left to the thread that has its data.
        let is_claimed_soon = |_| {
            spin_loop();
            self.is_claimed(stage, part)
        };
        if self.progress[part].is_deserted.0.load(Relaxed) || !(0..SPINS).any(is_claimed_soon) {
            self.take(stage, part, true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_runs_once_and_after_those_that_it_waits_for() {
        let mut stages = Vec::<TeamStage>::new();
        for number in 0..3000 {
            let (parts, before) = ([7, 1, 7, 3][number / 23 % 4], stages.last());
            stages.push(match before.filter(|before| before.parts == parts && number % 11 > 0) {
                Some(&before) => TeamStage { radius: number % 3, ..before },
                None => TeamStage { parts, radius: BARRIER, last_barrier: number },
            });
        }
        // With fewer threads than parts, some parts never get their own.
        for threads in [2, 7] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let runs = Vec::from_iter(stages.iter().map(|_| [0; 7].map(AtomicUsize::new)));
            run_stages(&pool, &stages, |stage, part| {
                let is_ready = stage.checked_sub(1).is_none_or(|before| {
                    (0..stages[before].parts)
                        .filter(|other| other.abs_diff(part) <= stages[stage].radius)
                        .all(|other| runs[before][other].load(Relaxed) > 0)
                });
                runs[stage][part].fetch_add(if is_ready { 1 } else { 100 }, Relaxed);
            });
            for (stage, runs) in stages.iter().zip(&runs) {
                assert!(runs[..stage.parts].iter().all(|runs| runs.load(Relaxed) == 1));
            }
        }
    }
}
