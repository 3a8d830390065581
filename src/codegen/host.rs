//! The memory of this machine, and arrays in it.
//!
//! Rust aborts when an allocation fails, and Linux kills a process that touches more than there is.
//! So every array on the host that is as large as a field is made here, where both are errors.

use std::sync::LazyLock;

use bytemuck::Zeroable;
use parking_lot::Mutex;
use sysinfo::{ProcessesToUpdate, System};

use crate::error::{Error, Result};

/// Asking the system takes longer than a small allocation, which cannot be the one to exhaust it.
const WORTH_ASKING: usize = 64 << 20;
/// A thread copies at least this many bytes, which takes longer than starting it does.
const BYTES_PER_THREAD: usize = 2 << 20;
/// More threads than this copy no faster.
const MOST_COPYING_THREADS: usize = 8;

/// The bytes that this process can still use, within the limits of its container and of `ulimit`.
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
    // On macOS, `available_memory` includes the pages that programs are using. Elsewhere it is this.
    let unused = system.total_memory().saturating_sub(system.used_memory());
    unused.min(allowed).min(unused_address_space().unwrap_or(u64::MAX)) as usize
}

/// The bytes that can still be mapped under `ulimit -v` and `ulimit -d`, if either is set.
#[cfg(target_os = "linux")]
fn unused_address_space() -> Option<u64> {
    use rustix::process::{Resource, getrlimit};
    // Each limit, with the column of `statm` that counts the pages which it applies to.
    let unused = [(Resource::As, 0), (Resource::Data, 5)].map(|(resource, column)| {
        let limit = getrlimit(resource).current?;
        let sizes = std::fs::read_to_string("/proc/self/statm").ok()?;
        let pages: u64 = sizes.split(' ').nth(column)?.parse().ok()?;
        Some(limit.saturating_sub(pages * rustix::param::page_size() as u64))
    });
    unused.into_iter().flatten().min()
}

#[cfg(not(target_os = "linux"))]
fn unused_address_space() -> Option<u64> {
    None
}

/// Fails unless `bytes` can be had, and touched without the process being killed.
pub fn require_room(bytes: usize) -> Result<()> {
    let fits = bytes < WORTH_ASKING || bytes <= free_memory();
    if fits { Ok(()) } else { Err(Error::OutOfMemory { bytes }) }
}

/// An empty vector with room for `len` items.
pub fn with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let (bytes, mut items) = (len.saturating_mul(size_of::<T>()), Vec::new());
    require_room(bytes)?;
    items.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { bytes })?;
    Ok(items)
}

/// `vec![value; len]`.
pub fn filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    let mut items = with_capacity(len)?;
    items.resize(len, value);
    Ok(items)
}

/// `items.collect()`.
pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut all = with_capacity(items.len())?;
    all.extend(items);
    Ok(all)
}

/// `vec![0; len]`, whose pages are first touched by whoever fills it.
pub fn zeros<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    require_room(bytes)?;
    let items = bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory { bytes })?;
    #[cfg(target_os = "linux")]
    prefer_huge_pages(&items);
    Ok(items)
}

/// The faults of small pages take several times as long as the copy that causes them.
#[cfg(target_os = "linux")]
fn prefer_huge_pages<T>(items: &[T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = items.as_ptr().cast::<u8>();
    let skipped = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
    let bytes = size_of_val(items).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if bytes > 0 {
        let advice = rustix::mm::Advice::LinuxHugepage;
        // SAFETY: the pages lie within `items`, and the advice changes no contents.
        let _ = unsafe { rustix::mm::madvise(start.add(skipped).cast_mut().cast(), bytes, advice) };
    }
}

/// `items.to_vec()`.
pub fn to_vec<T: Zeroable + Copy + Send + Sync>(items: &[T]) -> Result<Vec<T>> {
    let (mut copy, share) = (zeros(items.len())?, share_of_thread(items.len(), size_of::<T>()));
    let shares = copy.chunks_mut(share).zip(items.chunks(share));
    on_threads(shares, |(to, from)| to.copy_from_slice(from));
    Ok(copy)
}

/// How many of `count` items, of so many bytes each, one thread should copy. It is never zero.
pub fn share_of_thread(count: usize, item_bytes: usize) -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    match count * item_bytes / BYTES_PER_THREAD {
        0 | 1 => count.max(1),
        threads => count.div_ceil(threads.min(*CORES).min(MOST_COPYING_THREADS)),
    }
}

/// Does each job on a thread of its own, of which this is one. A pool would not do: while it waits for
/// one, a thread of the user's pool takes on other work, which may need the runtime that it holds.
pub fn on_threads<Job: Send>(jobs: impl Iterator<Item = Job>, work: impl Fn(Job) + Sync) {
    let jobs: Vec<_> = jobs.collect();
    let (count, jobs) = (jobs.len(), Mutex::new(jobs));
    let drain = || std::iter::from_fn(|| jobs.lock().pop()).for_each(&work);
    std::thread::scope(|scope| {
        // A thread that cannot be started leaves its job to the others.
        (1..count).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, drain)));
        drain();
    });
}
