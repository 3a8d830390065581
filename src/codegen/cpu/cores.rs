//! Keeps the threads of a team on different cores.
//!
//! When most cores are busy, Linux wakes a thread on a core that may have another, and can leave the two
//! there for a whole batch while a third core idles. Every stage then takes twice as long.

#[cfg(target_os = "linux")]
pub use linux::{current_core, move_to_other_core};

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::{c_int, c_ulong};

    const BITS: usize = c_ulong::BITS as usize;

    /// A bit for each core.
    type CoreMask = [c_ulong; 1024 / BITS];

    unsafe extern "C" {
        safe fn sched_getcpu() -> c_int;
        fn sched_getaffinity(thread: c_int, bytes: usize, mask: *mut CoreMask) -> c_int;
        fn sched_setaffinity(thread: c_int, bytes: usize, mask: *const CoreMask) -> c_int;
    }

    pub fn current_core() -> Option<usize> {
        usize::try_from(sched_getcpu()).ok()
    }

    /// Moves this thread to a core that it may use and that is not `taken`, if there is one. It is then
    /// as free to move as it was.
    pub fn move_to_other_core(taken: impl Iterator<Item = usize>) {
        let (mut allowed, bytes) = (CoreMask::default(), size_of::<CoreMask>());
        // SAFETY: the mask has that many bytes.
        if unsafe { sched_getaffinity(0, bytes, &mut allowed) } != 0 {
            return;
        }
        let mut free = allowed;
        for core in taken.filter(|&core| core < 8 * bytes) {
            free[core / BITS] &= !(1 << (core % BITS));
        }
        if free != CoreMask::default() {
            for mask in [free, allowed] {
                // SAFETY: the mask has that many bytes.
                unsafe { sched_setaffinity(0, bytes, &mask) };
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn current_core() -> Option<usize> {
    None
}

#[cfg(not(target_os = "linux"))]
pub fn move_to_other_core(_: impl Iterator<Item = usize>) {}
