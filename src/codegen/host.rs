//! The memory of this machine.

use sysinfo::{ProcessesToUpdate, System};

/// Asking the system takes longer than a small allocation, which cannot be the one to exhaust it.
const WORTH_ASKING: usize = 64 << 20;

/// The bytes that this process can still use, within the limit of its container.
pub fn free_memory() -> usize {
    let mut system = System::new();
    system.refresh_memory();
    let in_container = sysinfo::get_current_pid().ok().and_then(|pid| {
        system.refresh_processes(ProcessesToUpdate::Some(&[pid]), false);
        system.process(pid)?.cgroup_limits()
    });
    // What the container's page cache holds can be reclaimed, so only resident memory counts.
    let allowed =
        in_container.map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    system.available_memory().min(allowed) as usize
}

/// Whether `bytes` can be had without the process being killed when it touches them.
pub fn has_room_for(bytes: usize) -> bool {
    bytes < WORTH_ASKING || bytes <= free_memory()
}
