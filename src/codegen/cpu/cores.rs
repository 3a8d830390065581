//! Keeps the threads of a team on different cores.
//!
//! When most cores are busy, Linux wakes a thread on a core that may have another, and can leave the two
//! there for a whole batch while a third core idles. Every stage then takes twice as long.

#[cfg(target_os = "linux")]
pub use linux::{current_core, move_to_other_core};

#[cfg(target_os = "linux")]
mod linux {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

    pub fn current_core() -> Option<usize> {
        Some(sched_getcpu())
    }

    /// Moves this thread to a core that it may use and that is not `taken`, if there is one. It is then
    /// as free to move as it was.
    pub fn move_to_other_core(taken: impl Iterator<Item = usize>) {
        let Ok(allowed) = sched_getaffinity(None) else { return };
        let mut free = allowed;
        taken.filter(|&core| core < CpuSet::MAX_CPU).for_each(|core| free.unset(core));
        // The system refuses a set with no core.
        if sched_setaffinity(None, &free).is_ok() {
            let _ = sched_setaffinity(None, &allowed);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn current_core() -> Option<usize> {
    None
}

#[cfg(not(target_os = "linux"))]
pub fn move_to_other_core(_: impl Iterator<Item = usize>) {}
