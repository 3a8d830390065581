//! Puts work on the card, in order. A list of launches that comes again is replayed as a graph.

use std::{any::Any, ptr::null_mut, rc::Rc, time::Duration};

use cudarc::driver::{
    result::{self, stream::StreamKind},
    sys,
};
use rustc_hash::FxHashMap;

use super::driver::{DeviceMemory, PinnedMemory, failed};
use crate::{codegen::Stripes, error::Result};

/// Fewer launches than this are no quicker as a graph.
const LEAST_IN_GRAPH: usize = 8;
/// Graphs take device memory, so all are forgotten when this many lists have been seen.
const MAX_GRAPHS: usize = 256;
/// An upload first waits for the earlier ones, if their sources have more bytes than this.
const MAX_SOURCE_BYTES: usize = 64 << 20;
const LEAST_STAGING_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelLaunch {
    pub function: sys::CUfunction,
    pub blocks: usize,
    pub threads: usize,
    /// It may start while the kernel ahead still runs, and waits for that one itself.
    pub is_early: bool,
    /// The addresses of its record and of the logs.
    pub parameters: [u64; 2],
}

pub struct Stream {
    handle: sys::CUstream,
    /// `None` for a list that has come once.
    graphs: FxHashMap<Vec<KernelLaunch>, Option<CudaGraph>>,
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
            sources: Vec::new(),
            source_bytes: 0,
            staging,
            is_staging_busy: false,
        })
    }

    pub fn wait(&mut self) -> Result<()> {
        // SAFETY: this value owns the stream.
        unsafe { result::stream::synchronize(self.handle) }.map_err(failed)?;
        self.sources.clear();
        (self.source_bytes, self.is_staging_busy) = (0, false);
        Ok(())
    }

    pub fn upload<T: Copy + 'static>(&mut self, to: &DeviceMemory, data: Rc<Vec<T>>) -> Result<()> {
        if self.source_bytes > MAX_SOURCE_BYTES {
            self.wait()?;
        }
        let address = to.span(0, size_of_val(&data[..]));
        self.source_bytes += data.capacity() * size_of::<T>();
        self.sources.push(data.clone());
        // SAFETY: `span` checks the range. The data is kept, and so unchanged, until the next wait.
        unsafe { result::memcpy_htod_async(address, &data[..], self.handle) }.map_err(failed)
    }

    /// Starts to copy stripes to the card, after `fill` has written them side by side.
    pub fn write(
        &mut self,
        to: &DeviceMemory,
        stripes: Stripes,
        fill: &mut dyn FnMut(&mut [u8], usize),
    ) -> Result<()> {
        let (handle, staging) = (self.handle, self.stage(stripes)?);
        fill(staging, stripes.bytes);
        stripes.starts().try_for_each(|(there, here)| {
            let (to, from) = (to.span(there, stripes.bytes), &staging[here..][..stripes.bytes]);
            // SAFETY: `span` checks the range, and the source is left alone until the next wait.
            unsafe { result::memcpy_htod_async(to, from, handle) }.map_err(failed)
        })
    }

    /// Waits for all work, and gives the stripes side by side.
    pub fn read(&mut self, from: &DeviceMemory, stripes: Stripes) -> Result<&[u8]> {
        let (handle, staging) = (self.handle, self.stage(stripes)?);
        for (there, here) in stripes.starts() {
            let (from, to) =
                (from.span(there, stripes.bytes), &mut staging[here..][..stripes.bytes]);
            // SAFETY: `span` checks the range, and the target is left alone until the next wait.
            unsafe { result::memcpy_dtoh_async(to, from, handle) }.map_err(failed)?;
        }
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

    /// Starts to fill `into` with the first bytes of `from`.
    ///
    /// # Safety
    ///
    /// Until the next wait, `into` stays and nothing else touches it.
    pub unsafe fn start_download(
        &self,
        from: &DeviceMemory,
        into: &mut PinnedMemory,
    ) -> Result<()> {
        let (from, (to, bytes)) = (from.span(0, into.bytes()), (into.start(), into.bytes()));
        // SAFETY: `span` checks the range, and the caller vouches for the target.
        unsafe { sys::cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, self.handle) }
            .result()
            .map_err(failed)
    }

    /// Room for the stripes, which counts as busy until the next wait.
    fn stage(&mut self, stripes: Stripes) -> Result<&mut [u8]> {
        let bytes = stripes.count * stripes.bytes;
        if self.is_staging_busy {
            self.wait()?;
        }
        if self.staging.bytes() < bytes {
            self.staging = PinnedMemory::new(bytes.next_power_of_two())?;
        }
        self.is_staging_busy = true;
        Ok(&mut self.staging.contents()[..bytes])
    }

    /// Starts the launches, one after another.
    ///
    /// # Safety
    ///
    /// Their records are valid for them. Their kernels stay loaded until the stream has been waited
    /// for, and has been dropped or has forgotten its graphs.
    pub unsafe fn run(&mut self, dispatches: &[KernelLaunch]) -> Result<()> {
        if dispatches.len() >= LEAST_IN_GRAPH {
            if let Some(known) = self.graphs.get_mut(dispatches) {
                let graph = match known {
                    Some(graph) => graph,
                    None => known.insert(CudaGraph::capture(self.handle, dispatches)?),
                };
                // SAFETY: the graph holds these launches, for which the caller vouches.
                return unsafe { result::graph::launch(graph.0, self.handle) }.map_err(failed);
            }
            if self.graphs.len() >= MAX_GRAPHS {
                self.graphs.clear();
            }
            self.graphs.insert(dispatches.into(), None);
        }
        // SAFETY: the caller vouches for the launches.
        dispatches.iter().try_for_each(|dispatch| unsafe { launch(self.handle, dispatch) })
    }

    pub fn forget_graphs(&mut self) {
        self.graphs.clear();
    }

    /// Marks the moment at which the work so far ends.
    pub fn mark(&self) -> Result<Mark> {
        let mark =
            Mark(result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT).map_err(failed)?);
        // SAFETY: the event and the stream are live.
        unsafe { result::event::record(mark.0, self.handle) }.map_err(failed)?;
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

/// # Safety
///
/// As for `Stream::run`, unless the stream is being captured.
unsafe fn launch(stream: sys::CUstream, dispatch: &KernelLaunch) -> Result<()> {
    let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
    value.programmaticStreamSerializationAllowed = 1;
    let id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    let mut attribute = sys::CUlaunchAttribute { id, pad: [0; 4], value };
    let config = sys::CUlaunchConfig {
        gridDimX: dispatch.blocks as u32,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: dispatch.threads as u32,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        hStream: stream,
        attrs: &mut attribute,
        numAttrs: dispatch.is_early.into(),
    };
    let mut parameters = dispatch.parameters;
    let mut pointers = parameters.each_mut().map(|word| std::ptr::from_mut(word).cast());
    // SAFETY: every kernel takes these two parameters, and the driver copies all that it is given.
    let outcome = unsafe {
        sys::cuLaunchKernelEx(&config, dispatch.function, pointers.as_mut_ptr(), null_mut())
    };
    outcome.result().map_err(failed)
}

struct CudaGraph(sys::CUgraphExec);

impl CudaGraph {
    fn capture(stream: sys::CUstream, dispatches: &[KernelLaunch]) -> Result<Self> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        let mut executable = null_mut();
        // SAFETY: nothing runs during a capture, and the description is destroyed after its last use.
        unsafe {
            result::stream::begin_capture(stream, mode).map_err(failed)?;
            let launched = dispatches.iter().try_for_each(|dispatch| launch(stream, dispatch));
            let description = result::stream::end_capture(stream).map_err(failed)?;
            let made = launched.and_then(|()| {
                sys::cuGraphInstantiateWithFlags(&mut executable, description, 0)
                    .result()
                    .map_err(failed)
            });
            let _ = result::graph::destroy(description);
            made.map(|()| Self(executable))
        }
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        // SAFETY: this value owns the graph, and the driver lets a launch of it finish.
        let _ = unsafe { result::graph::exec_destroy(self.0) };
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
