//! Shares out the parts of one launch after another. A launch lasts less than it takes to wake a
//! thread, so helpers stay awake between launches, and leave when work stops coming.
//!
//! A launch waits for its parts, never for a thread: whoever is free takes a part that is open. So
//! a helper that has no core to run on holds nothing up unless it is in the middle of one.

use std::{
    cell::UnsafeCell,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::*},
    time::{Duration, Instant},
};

use rayon::{Scope, ThreadPool};

/// How long a helper waits for the next launch.
const PATIENCE: Duration = Duration::from_micros(200);
/// The polls before a waiting thread starts to offer its core to others.
const SPINS: usize = 256;

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// On a cache line of its own, and its neighbour's, which is fetched with it.
#[repr(align(128))]
#[derive(Default)]
struct Padded<T>(T);

struct Board {
    job: UnsafeCell<Job<'static>>,
    /// By part, and so by the thread that takes it if it can: its data is then in that one's cache.
    is_open: Vec<Padded<AtomicBool>>,
    is_present: Vec<Padded<AtomicBool>>,
    unfinished: Padded<AtomicUsize>,
    is_over: Padded<AtomicBool>,
}

// SAFETY: `job` is written only while no part is open or running, and read only by a thread that
// has taken a part; taking acquires what opening released.
unsafe impl Sync for Board {}

impl Board {
    /// Runs the part if it is still open, and says whether it was.
    fn take(&self, part: usize) -> bool {
        let is_open = &self.is_open[part].0;
        let is_ours = is_open.load(Relaxed) && is_open.swap(false, Acquire);
        if is_ours {
            // SAFETY: the job stays, and what it borrows lives, until this part is finished.
            (unsafe { *self.job.get() })(part);
            self.unfinished.0.fetch_sub(1, Release);
        }
        is_ours
    }

    fn help(&self, own: usize) {
        let (mut polls, mut idle_since) = (0, None);
        while !self.is_over.0.load(Relaxed) {
            if self.take(own) {
                (polls, idle_since) = (0, None);
            } else if pause(&mut polls) {
                (1..self.is_open.len()).for_each(|part| _ = self.take(part));
                if idle_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                    break;
                }
            }
        }
        self.is_present[own].0.store(false, Release);
    }
}

/// Waits a moment, and says whether the wait has become long.
fn pause(polls: &mut usize) -> bool {
    *polls += 1;
    if *polls < SPINS {
        std::hint::spin_loop()
    } else {
        std::thread::yield_now()
    }
    *polls >= SPINS
}

pub struct Team<'a, 'scope> {
    board: &'scope Board,
    scope: &'a Scope<'scope>,
}

/// Runs `work` on this thread, with the threads of `pool` as its helpers.
pub fn with_team<R>(pool: &ThreadPool, threads: usize, work: impl FnOnce(&Team) -> R) -> R {
    /// Sends the helpers home, also on a panic.
    struct Dismissal<'a>(&'a Board);
    impl Drop for Dismissal<'_> {
        fn drop(&mut self) {
            self.0.is_over.0.store(true, Relaxed);
        }
    }

    let flags = || (0..threads).map(|_| Padded::default()).collect();
    let (unfinished, is_over) = Default::default();
    let board = Board {
        job: UnsafeCell::new(&|_| ()),
        is_open: flags(),
        is_present: flags(),
        unfinished,
        is_over,
    };
    pool.in_place_scope(|scope| {
        let _dismissal = Dismissal(&board);
        work(&Team { board: &board, scope })
    })
}

impl Team<'_, '_> {
    /// Runs `job`, which must not panic, for each part, and returns when all have ended. There are
    /// no more parts than threads.
    #[inline]
    pub fn run(&self, parts: usize, job: impl Fn(usize) + Sync) {
        if parts > 1 { self.share(parts, &job) } else { job(0) }
    }

    fn share(&self, parts: usize, job: Job) {
        let board = self.board;
        // SAFETY: no part is open or running, and this call outlasts every use of the job.
        unsafe { *board.job.get() = std::mem::transmute::<Job, Job<'static>>(job) };
        board.unfinished.0.store(parts - 1, Relaxed);
        (1..parts).for_each(|part| board.is_open[part].0.store(true, Release));
        for part in (1..parts).filter(|&part| !board.is_present[part].0.load(Acquire)) {
            board.is_present[part].0.store(true, Relaxed);
            self.scope.spawn(move |_| board.help(part));
        }
        job(0);
        let mut polls = 0;
        while board.unfinished.0.load(Acquire) > 0 {
            if polls == 0 {
                (1..parts).for_each(|part| _ = board.take(part));
            }
            pause(&mut polls);
        }
    }
}
