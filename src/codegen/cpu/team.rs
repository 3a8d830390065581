//! Shares out the parts of one launch after another. A launch lasts less than it takes to wake a
//! thread, so helpers stay awake between launches, and leave when work stops coming.
//!
//! A launch waits for its parts, never for a thread: whoever is free takes a part that is open. So
//! a helper that has no core to run on holds nothing up unless it is in the middle of one.

use std::{
    cell::UnsafeCell,
    sync::atomic::{AtomicBool, AtomicU8, Ordering::*},
    time::{Duration, Instant},
};

use rayon::{Scope, ThreadPool};

/// How long a helper waits for the next launch.
const PATIENCE: Duration = Duration::from_micros(200);
/// The polls before a waiting thread starts to offer its core to others.
const SPINS: usize = 1024;

type Job<'a> = &'a (dyn Fn(usize) + Sync);

const DONE: u8 = 0;
const OPEN: u8 = 1;
const TAKEN: u8 = 2;

/// One part, and the helper that takes it if it can: its data is then in that one's cache. Moving
/// a cache line between cores can take 300 ns, so all that they exchange shares one.
#[repr(align(128))]
struct Mailbox {
    state: AtomicU8,
    job: UnsafeCell<Job<'static>>,
    has_helper: AtomicBool,
}

// SAFETY: `job` is written only while the state is `DONE`, and read only by the thread that has
// made it `TAKEN`; each change of state acquires what the last released.
unsafe impl Sync for Mailbox {}

#[repr(align(128))]
struct Board {
    /// For the parts from 1 on; the caller runs part 0.
    mailboxes: Vec<Mailbox>,
    is_over: AtomicBool,
}

impl Board {
    /// Runs the part of a mailbox if it is still open, and says whether it was.
    fn take(&self, number: usize) -> bool {
        let Mailbox { state, job, .. } = &self.mailboxes[number];
        let is_ours = state.load(Relaxed) == OPEN
            && state.compare_exchange(OPEN, TAKEN, Acquire, Relaxed).is_ok();
        if is_ours {
            // SAFETY: the job stays, and what it borrows lives, until this part is done.
            (unsafe { *job.get() })(number + 1);
            state.store(DONE, Release);
        }
        is_ours
    }

    fn help(&self, own: usize) {
        let (mut polls, mut idle_since) = (0, None);
        while !self.is_over.load(Relaxed) {
            if self.take(own) {
                (polls, idle_since) = (0, None);
            } else if pause(&mut polls) {
                (0..self.mailboxes.len()).for_each(|number| _ = self.take(number));
                if idle_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                    break;
                }
            }
        }
        self.mailboxes[own].has_helper.store(false, Relaxed);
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

/// Runs `work` on this thread, with all but one of the threads of `pool` as its helpers.
pub fn with_team<R>(pool: &ThreadPool, work: impl FnOnce(&Team) -> R) -> R {
    /// Sends the helpers home, also on a panic.
    struct Dismissal<'a>(&'a Board);
    impl Drop for Dismissal<'_> {
        fn drop(&mut self) {
            self.0.is_over.store(true, Relaxed);
        }
    }

    let mailbox =
        |_| Mailbox { state: DONE.into(), job: UnsafeCell::new(&|_| ()), has_helper: false.into() };
    let board = Board {
        mailboxes: (1..pool.current_num_threads()).map(mailbox).collect(),
        is_over: false.into(),
    };
    pool.in_place_scope(|scope| {
        let _dismissal = Dismissal(&board);
        work(&Team { board: &board, scope })
    })
}

impl Team<'_, '_> {
    pub fn threads(&self) -> usize {
        self.board.mailboxes.len() + 1
    }

    /// Runs `job`, which must not panic, for each part, and returns when all have ended. There are
    /// no more parts than threads.
    #[inline]
    pub fn run(&self, parts: usize, job: impl Fn(usize) + Sync) {
        if parts > 1 { self.share(parts, &job) } else { job(0) }
    }

    fn share(&self, parts: usize, job: Job) {
        let (board, mailboxes) = (self.board, &self.board.mailboxes[..parts - 1]);
        for mailbox in mailboxes {
            // SAFETY: the state is `DONE`, and this call outlasts every use of the job.
            unsafe { *mailbox.job.get() = std::mem::transmute::<Job, Job<'static>>(job) };
            mailbox.state.store(OPEN, Release);
        }
        for (number, mailbox) in mailboxes.iter().enumerate() {
            if !mailbox.has_helper.load(Relaxed) {
                mailbox.has_helper.store(true, Relaxed);
                self.scope.spawn(move |_| board.help(number));
            }
        }
        job(0);
        (0..mailboxes.len()).for_each(|number| _ = board.take(number));
        let mut polls = 0;
        while mailboxes.iter().any(|mailbox| mailbox.state.load(Acquire) != DONE) {
            pause(&mut polls);
        }
    }
}

/// Lets a job carry pointers to other threads. Each use says why that is sound.
#[derive(Clone, Copy)]
pub struct Shared<T>(pub T);

// SAFETY: left to the code that dereferences what this holds.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// A method, so that a closure captures the wrapper and not its field.
    pub fn get(&self) -> &T {
        &self.0
    }
}
