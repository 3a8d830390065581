//! NVIDIA's driver, which is loaded when it is first asked for: cards, and what they own.

use std::{
    ffi::{CString, c_void},
    ptr::null_mut,
};

use cudarc::driver::{
    result::{self, DriverError},
    sys::{self, CUdevice_attribute::*, CUresult::*},
};

use crate::error::{Error, Result};

/// As the driver numbers its versions: 12.0.
const OLDEST_DRIVER: i32 = 12_000;
const OLDEST_CAPABILITY: u32 = 70;
const LIBRARIES: [&str; 3] = ["libcuda.so.1", "libcuda.so", "nvcuda.dll"];

pub fn failed(error: DriverError) -> Error {
    match error.0 {
        CUDA_ERROR_DEINITIALIZED
        | CUDA_ERROR_DEVICE_UNAVAILABLE
        | CUDA_ERROR_ECC_UNCORRECTABLE
        | CUDA_ERROR_CONTEXT_IS_DESTROYED
        | CUDA_ERROR_ILLEGAL_ADDRESS
        | CUDA_ERROR_LAUNCH_TIMEOUT
        | CUDA_ERROR_LAUNCH_FAILED
        | CUDA_ERROR_UNKNOWN => Error::DeviceLost(describe(error)),
        _ => Error::DeviceFailed(describe(error)),
    }
}

fn describe(error: DriverError) -> String {
    format!("{} ({:?})", error.error_string().unwrap_or_default().to_string_lossy(), error.0)
}

/// A GPU that costate can use.
pub struct Card {
    handle: sys::CUdevice,
    pub name: String,
    pub memory_bytes: usize,
    /// 90 for `sm_90`.
    pub capability: u32,
    pub multiprocessors: usize,
    pub driver: i32,
}

impl Card {
    /// Each with its number.
    pub fn list() -> Vec<(usize, Self)> {
        let count = start("cuda").map_or(0, |(_, count)| count);
        (0..count).filter_map(|number| Some((number, Self::find(number, "cuda").ok()?))).collect()
    }

    /// Errors call it `device`.
    pub fn find(number: usize, device: &str) -> Result<Self> {
        let unavailable = |reason| Error::DeviceUnavailable { device: device.into(), reason };
        let (driver, count) = start(device)?;
        if number >= count {
            return Err(unavailable(format!("the driver has {count} GPUs, numbered from 0")));
        }
        let handle = result::device::get(number as i32).map_err(failed)?;
        // SAFETY: the handle comes from the driver, here and below.
        let attribute =
            |which| unsafe { result::device::get_attribute(handle, which) }.map_err(failed);
        // SAFETY: as above.
        let memory_bytes = unsafe { result::device::total_mem(handle) }.map_err(failed)?;
        let capability = (10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
            as u32;
        if capability < OLDEST_CAPABILITY {
            return Err(unavailable(format!(
                "it is sm_{capability}, and costate needs sm_{OLDEST_CAPABILITY} or later"
            )));
        }
        Ok(Self {
            handle,
            name: result::device::get_name(handle).map_err(failed)?,
            memory_bytes,
            capability,
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            driver,
        })
    }

    /// The context is kept for the life of the process: making it anew takes a third of a second.
    pub fn context(&self) -> Result<Context> {
        // SAFETY: the handle comes from the driver.
        Ok(Context(unsafe { result::primary_ctx::retain(self.handle) }.map_err(failed)?))
    }

    pub fn capabilities(&self) -> Vec<String> {
        let processors = format!("{} multiprocessors", self.multiprocessors);
        vec!["f64".into(), format!("sm_{}", self.capability), processors, version(self.driver)]
    }
}

fn version(driver: i32) -> String {
    format!("CUDA {}.{}", driver / 1000, driver % 1000 / 10)
}

/// Loads the driver, and gives its version and the number of its GPUs.
fn start(device: &str) -> Result<(i32, usize)> {
    let unavailable = |reason| Error::DeviceUnavailable { device: device.into(), reason };
    // cudarc panics if it cannot load the driver. Its own test for that is missing from builds in
    // which another crate has it link to the driver instead.
    // SAFETY: loading the library runs its initialisers, which have no requirements.
    if !LIBRARIES.iter().any(|&name| unsafe { libloading::Library::new(name) }.is_ok()) {
        return Err(unavailable("NVIDIA's driver (libcuda) is not installed".into()));
    }
    let mut driver = 0;
    // SAFETY: the call writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut driver) }.result().map_err(failed)?;
    if driver < OLDEST_DRIVER {
        let [found, needed] = [driver, OLDEST_DRIVER].map(version);
        return Err(Error::DriverTooOld { device: device.into(), found, needed });
    }
    let count = result::init().and_then(|()| result::device::get_count());
    Ok((driver, count.map_err(|error| unavailable(describe(error)))? as usize))
}

#[derive(Clone, Copy)]
pub struct Context(sys::CUcontext);

// SAFETY: the driver lets any number of threads use a context at once.
unsafe impl Sync for Context {}

impl Context {
    /// Directs this thread's calls to the context. Another runtime may have directed them away.
    pub fn enter(self) -> Result<()> {
        // SAFETY: the context is never released.
        unsafe { result::ctx::set_current(self.0) }.map_err(failed)
    }

    pub fn is(self, other: sys::CUcontext) -> bool {
        self.0 == other
    }

    pub fn free_memory(self) -> Result<usize> {
        self.enter()?;
        Ok(result::mem_get_info().map_err(failed)?.0)
    }

    pub fn allocate(self, bytes: usize) -> Result<DeviceMemory> {
        self.enter()?;
        // SAFETY: nothing reads the memory as a Rust value.
        match unsafe { result::malloc_sync(bytes.max(1)) } {
            Ok(address) => Ok(DeviceMemory { address, bytes, is_foreign: false }),
            Err(DriverError(CUDA_ERROR_OUT_OF_MEMORY | CUDA_ERROR_INVALID_VALUE)) => {
                Err(Error::OutOfMemory { bytes })
            }
            Err(error) => Err(failed(error)),
        }
    }

    /// Turns PTX into the card's machine code.
    pub fn assemble(self, ptx: &str) -> Result<Vec<u8>> {
        use sys::CUjit_option::*;
        self.enter()?;
        let (mut text, mut log) = ([ptx.as_bytes(), &[0]].concat(), vec![0u8; 1 << 12]);
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), log.len() as *mut c_void];
        let (mut linker, mut code, mut len) = (null_mut(), null_mut(), 0);
        // SAFETY: the options, the log and the text outlive the linker, and the code, which the
        // linker owns, is copied before that ends.
        let outcome = unsafe {
            sys::cuLinkCreate_v2(2, options.as_mut_ptr(), values.as_mut_ptr(), &mut linker)
                .result()
                .map_err(failed)?;
            let (kind, data) = (sys::CUjitInputType::CU_JIT_INPUT_PTX, text.as_mut_ptr().cast());
            let (name, size) = (c"costate".as_ptr(), text.len());
            let outcome =
                sys::cuLinkAddData_v2(linker, kind, data, size, name, 0, null_mut(), null_mut())
                    .result()
                    .and_then(|()| sys::cuLinkComplete(linker, &mut code, &mut len).result())
                    .map(|()| std::slice::from_raw_parts(code.cast::<u8>(), len).to_vec());
            sys::cuLinkDestroy(linker);
            outcome
        };
        outcome.map_err(|error| {
            let log = String::from_utf8_lossy(&log);
            Error::DeviceFailed(format!("{} {}", describe(error), log.trim_end_matches('\0')))
        })
    }

    /// Loads what `assemble` gave, for the kernel `name` with blocks of up to `threads` threads.
    pub fn load(self, code: &[u8], name: &str, threads: usize) -> Result<CudaFunction> {
        self.enter()?;
        let name = CString::new(name).expect("the name is plain text");
        // SAFETY: the code is a whole module, and the function is taken from it while it is loaded.
        unsafe {
            let module = result::module::load_data(code.as_ptr().cast()).map_err(failed)?;
            let mut kernel = CudaFunction { module, function: null_mut(), threads, resident: 0 };
            kernel.function = result::module::get_function(module, name).map_err(failed)?;
            kernel.resident = result::occupancy::max_active_block_per_multiprocessor(
                kernel.function,
                threads as i32,
                0,
            )
            .map_err(failed)? as usize;
            Ok(kernel)
        }
    }
}

/// Its owner waits for all work that uses it before dropping it.
pub struct DeviceMemory {
    address: u64,
    bytes: usize,
    is_foreign: bool,
}

impl DeviceMemory {
    pub fn foreign(address: u64, bytes: usize) -> Self {
        Self { address, bytes, is_foreign: true }
    }

    pub fn is_foreign(&self) -> bool {
        self.is_foreign
    }

    /// The address of `bytes` bytes at `offset`.
    pub fn span(&self, offset: usize, bytes: usize) -> u64 {
        assert!(offset + bytes <= self.bytes, "commands stay within their buffers");
        self.address + offset as u64
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        if !self.is_foreign {
            // SAFETY: this value owns the allocation.
            let _ = unsafe { result::free_sync(self.address) };
        }
    }
}

/// Page-locked memory of the host, which the card reaches with no copy in between. Its owner waits for all
/// work that uses it before touching or dropping it.
pub struct PinnedMemory {
    memory: *mut [u8],
    address: u64,
}

impl PinnedMemory {
    pub fn new(bytes: usize) -> Result<Self> {
        // SAFETY: the driver gives so many bytes, and they are cleared before anything reads them.
        unsafe {
            let start =
                result::malloc_host(bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP).map_err(|error| {
                    match error.0 {
                        CUDA_ERROR_OUT_OF_MEMORY => Error::OutOfMemory { bytes },
                        _ => failed(error),
                    }
                })?;
            start.cast::<u8>().write_bytes(0, bytes);
            let memory = std::ptr::slice_from_raw_parts_mut(start.cast(), bytes);
            let mut pinned = Self { memory, address: 0 };
            let found = sys::cuMemHostGetDevicePointer_v2(&mut pinned.address, start, 0);
            found.result().map_err(failed).map(|()| pinned)
        }
    }

    pub fn bytes(&self) -> usize {
        self.memory.len()
    }

    /// Where kernels find it.
    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn contents(&mut self) -> &mut [u8] {
        // SAFETY: this value owns the allocation, and the card is not using it.
        unsafe { &mut *self.memory }
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: this value owns the allocation.
        let _ = unsafe { result::free_host(self.memory.cast()) };
    }
}

/// Its owner waits for all its launches before dropping it.
pub struct CudaFunction {
    module: sys::CUmodule,
    pub function: sys::CUfunction,
    /// The most in a block.
    pub threads: usize,
    /// The blocks of that size that a multiprocessor runs at once.
    pub resident: usize,
}

impl Drop for CudaFunction {
    fn drop(&mut self) {
        // SAFETY: this value owns the module.
        let _ = unsafe { result::module::unload(self.module) };
    }
}
