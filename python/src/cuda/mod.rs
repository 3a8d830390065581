//! Arrays in the memory of a CUDA card, by way of DLPack.
//!
//! The host orders the two sides: it waits for the other side's stream before a runtime touches an array, and for
//! the runtime's own before the call returns.

mod dlpack;

use std::sync::Arc;

use costate::{
    Device, Error, Number,
    interop::{
        Memory,
        cudarc::driver::{CudaContext, DriverError, result, sys},
    },
};
pub use dlpack::{Tensor, export};

/// A loan must start at a multiple of so many bytes.
const ALIGNMENT: u64 = 16;

#[derive(Clone)]
pub struct Card {
    pub number: usize,
    context: Arc<CudaContext>,
}

fn failed(error: DriverError) -> Error {
    Error::DeviceFailed(error.to_string())
}

impl Card {
    /// `None` unless the device is a CUDA card.
    pub fn of(device: Device) -> costate::Result<Option<Self>> {
        let name = device.to_string();
        let number =
            name.strip_prefix("cuda").map(|rest| rest.trim_start_matches(':').parse().unwrap_or(0));
        number.map(Self::numbered).transpose()
    }

    fn numbered(number: usize) -> costate::Result<Self> {
        Ok(Self { number, context: CudaContext::new(number).map_err(failed)? })
    }

    /// Waits for a stream of this card, given by its handle. Zero is the default stream.
    pub fn wait_for(&self, stream: usize) -> costate::Result<()> {
        self.context.bind_to_thread().map_err(failed)?;
        // SAFETY: the handle comes from the framework that owns the stream.
        unsafe { result::stream::synchronize(stream as sys::CUstream) }.map_err(failed)
    }

    /// Copies between two ranges of the card, and waits for that.
    ///
    /// # Safety
    ///
    /// Both are valid for so many bytes.
    unsafe fn copy(&self, from: u64, to: u64, bytes: usize) -> costate::Result<()> {
        self.context.bind_to_thread().map_err(failed)?;
        // SAFETY: the caller vouches for the ranges.
        unsafe { result::memcpy_dtod_sync(to, from, bytes) }.map_err(failed)?;
        self.wait_for(0)
    }

    /// Runs `work` on memory with the scalars of `region`. That is the region itself, if a GPU can use it.
    ///
    /// # Safety
    ///
    /// The region is valid during the call, and all work on it has ended.
    pub unsafe fn with_memory<T: Number>(
        &self,
        Region { address, bytes }: Region,
        is_writable: bool,
        work: impl FnOnce(Memory<T>) -> costate::Result<()>,
    ) -> costate::Result<()> {
        // SAFETY: the caller vouches for the region, and a buffer is this call's own.
        let memory = |address| unsafe { self.memory(Region { address, bytes }, is_writable) };
        if address.is_multiple_of(ALIGNMENT) {
            return work(memory(address));
        }
        let aligned = Buffer::new(self, bytes)?;
        // SAFETY: as above, and the buffer has as many bytes.
        let copy = |from, to| unsafe { self.copy(from, to, bytes) };
        copy(address, aligned.region.address)?;
        work(memory(aligned.region.address))?;
        if is_writable { copy(aligned.region.address, address) } else { Ok(()) }
    }

    /// # Safety
    ///
    /// As for `Memory::cuda`.
    pub unsafe fn memory<T: Number>(
        &self,
        region: Region,
        is_writable: bool,
    ) -> Memory<'static, T> {
        // SAFETY: the caller vouches for it.
        unsafe {
            Memory::cuda(&self.context, region.address, region.bytes / size_of::<T>(), is_writable)
        }
    }
}

/// A range of a card's memory.
#[derive(Clone, Copy)]
pub struct Region {
    pub address: u64,
    pub bytes: usize,
}

/// Memory of a card that belongs to no runtime, and so is never used again while it lives.
pub struct Buffer {
    card: Card,
    pub region: Region,
}

impl Buffer {
    pub fn new(card: &Card, bytes: usize) -> costate::Result<Self> {
        card.context.bind_to_thread().map_err(failed)?;
        // SAFETY: the context is current, and nothing reads the memory before it is written.
        let address = unsafe { result::malloc_sync(bytes.max(1)) }
            .map_err(|_| Error::OutOfMemory { bytes })?;
        Ok(Self { card: card.clone(), region: Region { address, bytes } })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // Its consumer may have let go with work still queued, on any stream.
        let _ = self.card.context.synchronize();
        // SAFETY: this value owns the memory.
        let _ = unsafe { result::free_sync(self.region.address) };
    }
}
