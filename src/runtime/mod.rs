//! The host's side of the public API: devices, fields, kernels and tapes.

mod arrays;
mod builtin;
mod cells;
mod derivative;
mod device;
mod direction_scale;
mod dynamic;
mod frames;
mod free;
mod implicit;
mod kernel;
mod later_launches;
mod leftovers;
mod lend;
mod located;
mod lock;
mod memory;
mod moment;
mod owner;
mod record;
mod refusals;
mod rewinds;
mod rule;
mod seed;
mod session;
mod snode;
mod sparse;
mod strides;
mod sweeps;
mod tangent;
mod tape;
mod tape_state;
mod transfer;

use std::sync::Arc;

pub use derivative::Derivative;
pub use device::{Device, DeviceInfo, DeviceKind};
pub use dynamic::DynKernel;
pub use frames::Purpose;
pub use kernel::Kernel;
pub use lend::OpenLoan;
pub use memory::Memory;
pub(crate) use moment::Moment;
pub use owner::Owner;
pub use record::{OpenFrame, OpenRecording};
pub use rule::Changes;
pub use seed::Seed;
pub use snode::SNode;
pub use tape::Tape;
pub use transfer::Snapshot;

use crate::{
    engine::{Engine, Listing, Profile},
    error::Result,
};
pub use located::Located;
use lock::{Borrowed, Hold, Lock};
pub use session::Session;

/// A part of the session that a handle holds.
pub type Guarded<T> = lock::Locked<Session, T>;

/// Owns the fields and the compiled kernels on one device. A clone is another handle to the same
/// runtime.
///
/// It can be used from any thread, as can its kernels, tapes and derivatives. Calls from several threads take
/// turns. But while one thread is inside a closure, such as that of [`record`](Self::record), the calls of the
/// others fail with [`Error::RuntimeInUse`](crate::Error).
///
/// A launch only queues work. It runs when a result is read, and that is also where an error inside
/// a kernel, such as an index out of bounds, is returned.
///
/// ```
/// # use costate::{ndarray::array, prelude::*};
/// let rt = Runtime::new(Device::best())?;
/// let x = rt.field::<f32>("x", [2])?;
/// let double = rt.kernel("double", || parallel(2, |i| x.add(i, x.at(i))))?;
/// rt.write(x, &array![1.0, 3.0])?;
/// double.launch(())?;
/// assert_eq!(rt.read(x)?, array![2.0, 6.0].into_dyn());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Runtime {
    lock: Arc<Lock<Session>>,
    device: Device,
    #[cfg(feature = "vulkan")]
    vulkan: Option<crate::codegen::vulkan::VulkanDevice>,
}

impl Runtime {
    /// Starts a runtime on `device`.
    pub fn new(device: Device) -> Result<Self> {
        let mut session = Session::new(Engine::new(device.open()?));
        session.engine.queue.sharers = device.sharers;
        Ok(Self {
            #[cfg(feature = "vulkan")]
            vulkan: (&*session.engine.queue.backend as &dyn std::any::Any)
                .downcast_ref()
                .map(crate::codegen::vulkan::Vulkan::device),
            lock: Arc::new(Lock::new(session)),
            device,
        })
    }

    /// The device that it runs on.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Whether launches that are made now may be differentiated: inside [`record`](Self::record), or while a graph or
    /// an operator is captured. Elsewhere, a building block can leave out launches that only serve derivatives.
    pub fn is_recording(&self) -> Result<bool> {
        let frames = &self.session()?.frames;
        Ok(frames.is_differentiable() && !frames.is_detached())
    }

    /// Runs all that is queued, waits for it, and returns the first error.
    pub fn synchronise(&self) -> Result<()> {
        self.session()?.synchronise()
    }

    /// Restarts the kernels' random numbers from `seed`. A new runtime starts from 0.
    pub fn seed(&self, seed: u64) {
        self.lock.defer(move |session| session.reseed(seed));
    }

    /// Limits the bytes that each later tape may store; past that, it replays from checkpoints.
    /// `None`, the default, stands for half of the memory that is free when a tape needs it.
    pub fn set_memory_budget(&self, bytes: Option<usize>) {
        self.lock.defer(move |session| session.budget = bytes);
    }

    /// Sends the lines that kernels [`print`](crate::print()) to `printer`, in place of standard
    /// output.
    pub fn on_print(&self, mut printer: impl FnMut(&str) + Send + 'static) {
        let [printing, dropping] = [(); 2].map(|()| self.lock.closures.clone());
        let printer = Box::new(move |line: &str| printing.run(|| printer(line)));
        // Dropping the old printer runs the user's code too.
        self.lock.defer(move |session| dropping.run(|| session.engine.printer = printer));
    }

    /// Asks `is_wanted` between launches, about ten times a second or more often, and ends the call that is under
    /// way with [`Error::Interrupted`](crate::Error) once it says yes. That is as if a launch had failed: a
    /// recording puts the fields back. A tape whose sweep was interrupted must not be used again.
    pub fn interrupt_when(&self, is_wanted: impl FnMut() -> bool + Send + 'static) {
        self.lock.defer(move |session| session.engine.queue.interrupt_when(Box::new(is_wanted)));
    }

    /// Runs `work`, and measures the time that each kernel takes on the device.
    pub fn profile(&self, work: impl FnOnce() -> Result<()>) -> Result<Profile> {
        let _hold = self.hold()?;
        self.synchronise()?;
        self.session()?.engine.queue.set_timed(true)?;
        let outcome = self.exclusively(work).and(self.synchronise());
        let engine = &mut self.session()?.engine;
        engine.queue.set_timed(false)?;
        let profile = engine.take_profile();
        outcome.map(|()| profile)
    }

    /// The IR and the generated code of all that has been compiled, but for kernels that were dropped
    /// long ago.
    pub fn listings(&self) -> Result<Vec<Listing>> {
        self.session()?.engine.listings()
    }

    /// The PTX of all that has [`listings`](Self::listings), as one module for an NVIDIA GPU of this compute
    /// capability (90 for `sm_90`). It works on any device, so the code can be checked without a GPU.
    #[cfg(feature = "cuda")]
    pub fn ptx(&self, capability: u32) -> Result<String> {
        crate::codegen::cuda::ptx_of(&self.session()?.engine.tasks(), capability)
    }

    #[inline]
    pub(crate) fn session(&self) -> Result<Borrowed<'_, Session>> {
        let mut session = self.lock.borrow()?;
        session.catch_up();
        Ok(session)
    }

    /// Makes a call that only performs actions, and so need not catch up with the earlier ones.
    #[inline]
    pub(crate) fn enqueue(&self, call: impl FnOnce(&mut Session) -> Result<()>) -> Result<()> {
        self.lock.borrow()?.postponing(call)
    }

    /// Keeps other threads out between the uses of the session that make up one call.
    pub(crate) fn hold(&self) -> Result<Hold<'_, Session>> {
        self.lock.hold()
    }

    /// Runs a closure that is or calls the user's code. Other threads are refused meanwhile.
    pub(crate) fn exclusively<R>(&self, closure: impl FnOnce() -> Result<R>) -> Result<R> {
        let _hold = self.hold()?;
        self.lock.closures.run(closure)
    }

    /// The lock must be held.
    pub(crate) fn guard<T>(&self, value: T) -> Guarded<T> {
        Guarded::<T>::new(&self.lock, value)
    }
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Runtime").field("device", &self.device).finish_non_exhaustive()
    }
}

macro_rules! opaque_debug {
    ($($ty:ident),*) => {$(
        impl std::fmt::Debug for $ty {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($ty)).finish_non_exhaustive()
            }
        }
    )*};
}

opaque_debug!(Derivative, Seed, Snapshot, Tape);
