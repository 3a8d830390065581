//! Lets any thread use a runtime, and one at a time.
//!
//! The session is made of `Rc`s and `RefCell`s, and so are the parts of it that kernels, tapes and other
//! handles hold. One lock covers them all. A thread waits for that lock while its holder is in our code,
//! which always ends. It gets an error if the holder is in a user's closure, which may be waiting for it.

use std::{
    cell::{RefCell, RefMut},
    marker::PhantomData,
    mem::ManuallyDrop,
    ops::{Deref, DerefMut},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};

use crate::error::{Error, Result};

/// How often a waiting thread looks whether the holder has entered a user's closure.
const PATIENCE: Duration = Duration::from_millis(1);

type Deferred<S> = Box<dyn FnOnce(&mut S) + Send>;

/// A state `S`, of which nothing may outlive the lock but inside a [`Locked`].
pub struct Lock<S> {
    mutex: ReentrantMutex<()>,
    state: RefCell<S>,
    /// The work of calls that can neither wait nor fail, such as `drop`, while another had the state.
    deferred: Mutex<Vec<Deferred<S>>>,
    has_deferred: AtomicBool,
    pub closures: UserClosures,
}

// SAFETY: `state`, and all that shares an `Rc` with it, is touched only by the thread that holds `mutex`. No
// back end is tied to a thread: CUDA's sets its context at each call.
unsafe impl<S> Send for Lock<S> {}
// SAFETY: as for `Send`.
unsafe impl<S> Sync for Lock<S> {}

/// Counts the user's closures that the holder of a lock is inside.
#[derive(Clone, Default)]
pub struct UserClosures(Arc<AtomicUsize>);

impl UserClosures {
    pub fn run<R>(&self, closure: impl FnOnce() -> R) -> R {
        self.0.fetch_add(1, SeqCst);
        scopeguard::defer!(self.0.fetch_sub(1, SeqCst););
        closure()
    }
}

impl<S> Lock<S> {
    pub fn new(state: S) -> Self {
        let (mutex, deferred, has_deferred, closures) = Default::default();
        Self { mutex, state: state.into(), deferred, has_deferred, closures }
    }

    /// Keeps other threads out. A thread may hold the lock any number of times.
    #[inline]
    pub fn hold(&self) -> Result<Hold<'_, S>> {
        let is_outermost = !self.mutex.is_owned_by_current_thread();
        let guard = self.mutex.try_lock().map_or_else(|| self.wait(), Ok)?;
        let hold = Hold { lock: self, guard: Some(guard) };
        if is_outermost && self.has_deferred.load(SeqCst) {
            self.run_deferred();
        }
        Ok(hold)
    }

    /// Holds the lock as a user's closure does, for as long as the result lives.
    pub fn hold_for_user(self: &Arc<Self>) -> Result<UserHold<S>> {
        std::mem::forget(self.hold()?);
        self.closures.0.fetch_add(1, SeqCst);
        Ok(UserHold { lock: self.clone(), on_this_thread: PhantomData })
    }

    #[cold]
    fn wait(&self) -> Result<ReentrantMutexGuard<'_, ()>> {
        while self.closures.0.load(SeqCst) == 0 {
            if let Some(guard) = self.mutex.try_lock_for(PATIENCE) {
                return Ok(guard);
            }
        }
        Err(Error::RuntimeInUse)
    }

    /// The state itself. It is in use if a printer has called back into its runtime.
    #[inline]
    pub fn borrow(&self) -> Result<Borrowed<'_, S>> {
        let _hold = self.hold()?;
        Ok(Borrowed { state: self.state.try_borrow_mut().map_err(|_| Error::RuntimeInUse)?, _hold })
    }

    /// Does `work` now if the state is free, and otherwise as soon as its holder lets go.
    pub fn defer(&self, work: impl FnOnce(&mut S) + Send + 'static) {
        // The work of other threads must wait until this one has let go.
        if self.mutex.is_owned_by_current_thread()
            && let Ok(mut state) = self.state.try_borrow_mut()
        {
            return work(&mut state);
        }
        self.deferred.lock().push(Box::new(work));
        self.has_deferred.store(true, SeqCst);
        self.run_deferred();
    }

    #[cold]
    fn run_deferred(&self) {
        while self.has_deferred.load(SeqCst)
            && let Some(_guard) = self.mutex.try_lock()
            && let Ok(mut state) = self.state.try_borrow_mut()
        {
            self.has_deferred.store(false, SeqCst);
            let all = std::mem::take(&mut *self.deferred.lock());
            all.into_iter().for_each(|work| work(&mut state));
        }
    }
}

pub struct Hold<'a, S> {
    lock: &'a Lock<S>,
    guard: Option<ReentrantMutexGuard<'a, ()>>,
}

impl<S> Drop for Hold<'_, S> {
    #[inline]
    fn drop(&mut self) {
        self.guard = None;
        if self.lock.has_deferred.load(SeqCst) && !self.lock.mutex.is_owned_by_current_thread() {
            self.lock.run_deferred();
        }
    }
}

pub struct UserHold<S> {
    lock: Arc<Lock<S>>,
    on_this_thread: PhantomData<*const ()>,
}

impl<S> Drop for UserHold<S> {
    fn drop(&mut self) {
        self.lock.closures.0.fetch_sub(1, SeqCst);
        // SAFETY: `hold_for_user` has forgotten a guard of this thread, which this value cannot leave.
        let guard = unsafe { self.lock.mutex.make_guard_unchecked() };
        drop(Hold { lock: &self.lock, guard: Some(guard) });
    }
}

pub struct Borrowed<'a, S> {
    // Fields drop in order, so the borrow ends while the lock is still held.
    state: RefMut<'a, S>,
    _hold: Hold<'a, S>,
}

impl<S> Deref for Borrowed<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.state
    }
}

impl<S> DerefMut for Borrowed<'_, S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.state
    }
}

/// A value that shares `Rc`s with the state of a lock, and so is used and dropped only under that lock.
pub struct Locked<S, T: 'static> {
    value: ManuallyDrop<Sendable<T>>,
    lock: Arc<Lock<S>>,
}

struct Sendable<T>(T);

// SAFETY: `Locked`, its only user, touches the value only while it holds the lock.
unsafe impl<T> Send for Sendable<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Sendable<T> {}

impl<S, T> Locked<S, T> {
    pub fn new(lock: &Arc<Lock<S>>, value: T) -> Self {
        assert!(lock.mutex.is_owned_by_current_thread(), "the value was made without the lock");
        Self { value: ManuallyDrop::new(Sendable(value)), lock: lock.clone() }
    }

    #[inline]
    pub fn hold(&self) -> Result<LockedRef<'_, S, T>> {
        Ok(LockedRef { _hold: self.lock.hold()?, value: &self.value.0 })
    }

    /// Uses the value and the state of its lock together, which takes the lock only once.
    #[inline]
    pub fn with_state<R>(&self, work: impl FnOnce(&T, &mut S) -> Result<R>) -> Result<R> {
        work(&self.value.0, &mut *self.lock.borrow()?)
    }
}

impl<S, T> Drop for Locked<S, T> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let value = unsafe { ManuallyDrop::take(&mut self.value) };
        match self.lock.mutex.try_lock() {
            Some(guard) => drop((value, Hold { lock: &self.lock, guard: Some(guard) })),
            None => self.lock.defer(move |_| drop(value)),
        }
    }
}

pub struct LockedRef<'a, S, T> {
    value: &'a T,
    _hold: Hold<'a, S>,
}

impl<S, T> Deref for LockedRef<'_, S, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value
    }
}
