//! Puts work on the card, in order. A list of launches that comes again is replayed as a graph.

use std::{any::Any, rc::Rc, time::Duration};

use cudarc::driver::{
    result::{self, stream::StreamKind},
    sys,
};
use rustc_hash::FxHashMap;

use super::{
    driver::{DeviceMemory, PinnedMemory, failed},
    launch::{CudaGraph, KernelLaunch},
};
use crate::{codegen::Stripes, error::Result};

/// Graphs take device memory, so all are forgotten when the lists that have been seen hold so many launches. A short
/// list counts as one of the least length.
const MOST_LAUNCHES_SEEN: usize = 1 << 16;
const LEAST_LIST_LENGTH: usize = 32;
/// An upload first waits for the earlier ones, if their sources have more bytes than this.
const MAX_SOURCE_BYTES: usize = 64 << 20;
const LEAST_STAGING_BYTES: usize = 64 << 10;

pub struct Stream {
    handle: sys::CUstream,
    /// `None` for a list that has come once.
    graphs: FxHashMap<Vec<KernelLaunch>, Option<CudaGraph>>,
    launches_seen: usize,
    /// Nothing has been started since the last wait.
    is_idle: bool,
    /// Those of the uploads since the last wait. The driver does not promise to have read the source
    /// of an asynchronous copy when it returns, even from pageable memory.
    sources: Vec<Rc<dyn Any>>,
    source_bytes: usize,
    staging: PinnedMemory,
    /// A copy from `staging` may be under way.
    is_staging_busy: bool,
}

impl Stream {
    pub fn new() -> Result<Self> {
        let staging = PinnedMemory::new(LEAST_STAGING_BYTES)?;
        let handle = result::stream::create(StreamKind::NonBlocking).map_err(failed)?;
        Ok(Self {
            handle,
            graphs: FxHashMap::default(),
            launches_seen: 0,
            is_idle: true,
            sources: Vec::new(),
            source_bytes: 0,
            staging,
            is_staging_busy: false,
        })
    }

    pub fn wait(&mut self) -> Result<()> {
        if !self.is_idle {
            // SAFETY: this value owns the stream.
            unsafe { result::stream::synchronize(self.handle) }.map_err(failed)?;
        }
        self.sources.clear();
        (self.source_bytes, self.is_staging_busy, self.is_idle) = (0, false, true);
        Ok(())
    }

    /// The handle, for work that the next wait must wait for.
    fn busy_handle(&mut self) -> sys::CUstream {
        self.is_idle = false;
        self.handle
    }

    pub fn upload<T: Copy + 'static>(&mut self, to: &DeviceMemory, data: Rc<Vec<T>>) -> Result<()> {
        if self.source_bytes > MAX_SOURCE_BYTES {
            self.wait()?;
        }
        let address = to.span(0, size_of_val(&data[..]));
        self.source_bytes += data.capacity() * size_of::<T>();
        self.sources.push(data.clone());
        // SAFETY: `span` checks the range. The data is kept, and so unchanged, until the next wait.
        unsafe { result::memcpy_htod_async(address, &data[..], self.busy_handle()) }.map_err(failed)
    }

    /// Starts to copy stripes to the card, after `fill` has written them side by side.
    pub fn write(
        &mut self,
        to: &DeviceMemory,
        stripes: Stripes,
        fill: &mut dyn FnMut(&mut [u8], usize),
    ) -> Result<()> {
        let (handle, staging) = self.stage(stripes)?;
        let staging = &mut staging.contents()[..stripes.count * stripes.bytes];
        fill(staging, stripes.bytes);
        stripes.starts().try_for_each(|(there, here)| {
            let (to, from) = (to.span(there, stripes.bytes), &staging[here..][..stripes.bytes]);
            // SAFETY: `span` checks the range, and the source is left alone until the next wait.
            unsafe { result::memcpy_htod_async(to, from, handle) }.map_err(failed)
        })
    }

    /// Waits for all work, and gives the stripes side by side.
    pub fn read(&mut self, from: &DeviceMemory, stripes: Stripes) -> Result<&[u8]> {
        let (handle, staging) = self.stage(stripes)?;
        for (there, here) in stripes.starts() {
            let (from, to) =
                (from.span(there, stripes.bytes), &mut staging.contents()[here..][..stripes.bytes]);
            // SAFETY: `span` checks the range, and the target is left alone until the next wait.
            unsafe { result::memcpy_dtoh_async(to, from, handle) }.map_err(failed)?;
        }
        self.staged(stripes)
    }

    /// The address at which a kernel may leave the stripes side by side, for [`staged`](Self::staged).
    pub fn staging_address(&mut self, stripes: Stripes) -> Result<u64> {
        Ok(self.stage(stripes)?.1.address())
    }

    /// Waits for all work, and gives the stripes that it has brought.
    pub fn staged(&mut self, stripes: Stripes) -> Result<&[u8]> {
        self.wait()?;
        Ok(&self.staging.contents()[..stripes.count * stripes.bytes])
    }

    /// Waits for all work, and for the bytes.
    pub fn download(&mut self, from: &DeviceMemory, start: usize, into: &mut [u8]) -> Result<()> {
        let bytes = into.len();
        if bytes == 0 {
            return self.wait();
        }
        into.copy_from_slice(self.read(from, Stripes { start, bytes, count: 1, pitch: bytes })?);
        Ok(())
    }

    /// Room for the stripes, which counts as busy until the next wait.
    fn stage(&mut self, stripes: Stripes) -> Result<(sys::CUstream, &mut PinnedMemory)> {
        let bytes = stripes.count * stripes.bytes;
        if self.is_staging_busy {
            self.wait()?;
        }
        if self.staging.bytes() < bytes {
            self.staging = PinnedMemory::new(bytes.next_power_of_two())?;
        }
        self.is_staging_busy = true;
        Ok((self.busy_handle(), &mut self.staging))
    }

    /// Starts the launches, one after another.
    ///
    /// # Safety
    ///
    /// Their records are valid for them. Their kernels stay loaded until the stream has been waited
    /// for, and has been dropped or has forgotten its graphs.
    pub unsafe fn run(&mut self, dispatches: &[KernelLaunch]) -> Result<()> {
        let handle = self.busy_handle();
        // Even for one launch, a graph costs the host less than half as much.
        if let Some(known) = self.graphs.get_mut(dispatches) {
            let graph = match known {
                Some(graph) => graph,
                None => known.insert(CudaGraph::new(dispatches)?),
            };
            // SAFETY: the graph holds these launches, for which the caller vouches.
            return unsafe { graph.start(handle) };
        }
        if self.launches_seen >= MOST_LAUNCHES_SEEN {
            self.forget_graphs();
        }
        self.launches_seen += dispatches.len().max(LEAST_LIST_LENGTH);
        self.graphs.insert(dispatches.into(), None);
        // SAFETY: the caller vouches for the launches.
        unsafe { self.run_once(dispatches) }
    }

    /// As [`run`](Self::run), with no graph.
    ///
    /// # Safety
    ///
    /// As there.
    pub unsafe fn run_once(&mut self, dispatches: &[KernelLaunch]) -> Result<()> {
        let handle = self.busy_handle();
        // SAFETY: the caller vouches for the launches.
        dispatches.iter().try_for_each(|dispatch| unsafe { dispatch.start(handle) })
    }

    pub fn forget_graphs(&mut self) {
        self.graphs.clear();
        self.launches_seen = 0;
    }

    /// Marks the moment at which the work so far ends.
    pub fn mark(&mut self) -> Result<Mark> {
        let mark =
            Mark(result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT).map_err(failed)?);
        // SAFETY: the event and the stream are live.
        unsafe { result::event::record(mark.0, self.busy_handle()) }.map_err(failed)?;
        Ok(mark)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.wait();
        // SAFETY: this value owns the stream.
        let _ = unsafe { result::stream::destroy(self.handle) };
    }
}

pub struct Mark(sys::CUevent);

impl Mark {
    /// After a wait.
    pub fn until(&self, later: &Self) -> Result<Duration> {
        // SAFETY: both events are live.
        let milliseconds = unsafe { result::event::elapsed(self.0, later.0) }.map_err(failed)?;
        Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        // SAFETY: this value owns the event.
        let _ = unsafe { result::event::destroy(self.0) };
    }
}
