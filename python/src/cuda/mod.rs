//! Arrays in the memory of a CUDA card, by way of DLPack.
//!
//! The host orders the two sides: it waits for the other side's stream before a runtime touches an array, and for
//! the runtime's own before the call returns.

mod dlpack;
mod loans;

use std::sync::Arc;

use costate::{
    Device, Error, Number,
    interop::{
        Memory,
        cudarc::driver::{CudaContext, DriverError, result, sys},
    },
};
pub use dlpack::{Tensor, export};
pub use loans::Loans;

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

    /// A copy of `region` that a GPU can use, if it cannot use the region itself.
    ///
    /// # Safety
    ///
    /// The region is valid, and all work on it has ended.
    pub unsafe fn aligned_copy(&self, region: Region) -> costate::Result<Option<Buffer>> {
        if region.address.is_multiple_of(ALIGNMENT) {
            return Ok(None);
        }
        let aligned = Buffer::new(self, region.bytes)?;
        // SAFETY: the caller vouches for the region, and the buffer has as many bytes.
        unsafe { self.copy(region.address, aligned.region.address, region.bytes) }?;
        Ok(Some(aligned))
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

    /// # Safety
    ///
    /// As many bytes are valid at `address`, and all work on both has ended.
    pub unsafe fn copy_to(&self, address: u64) -> costate::Result<()> {
        // SAFETY: the caller vouches for it.
        unsafe { self.card.copy(self.region.address, address, self.region.bytes) }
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
