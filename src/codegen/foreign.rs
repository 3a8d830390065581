//! Memory that a back end uses as a buffer, though someone else owns it.

/// GPUs load and store vectors of up to this many bytes, and take a buffer to start on one.
#[cfg(any(feature = "cuda", feature = "vulkan"))]
const GPU_ALIGNMENT: u64 = 16;

/// Where it starts.
#[derive(Clone, Copy, Debug)]
pub enum Foreign {
    /// Aligned for its scalars.
    Host(*mut u8),
    #[cfg(feature = "cuda")]
    Cuda { context: cudarc::driver::sys::CUcontext, address: u64 },
    #[cfg(feature = "vulkan")]
    Vulkan { device: ash::vk::Device, buffer: ash::vk::Buffer, offset: u64 },
}

impl Foreign {
    /// For a back end on the processor.
    pub fn in_host(self) -> Result<*mut u8, String> {
        match self {
            Self::Host(start) => Ok(start),
            #[cfg(any(feature = "cuda", feature = "vulkan"))]
            _ => Err(self.is_elsewhere()),
        }
    }

    /// Why a back end refuses memory that is not on its device.
    #[cfg(any(feature = "cuda", feature = "vulkan"))]
    pub fn is_elsewhere(self) -> String {
        let place = match self {
            Self::Host(_) => "the host's",
            #[cfg(feature = "cuda")]
            Self::Cuda { .. } => "that of a CUDA context",
            #[cfg(feature = "vulkan")]
            Self::Vulkan { .. } => "that of a Vulkan device",
        };
        format!("the memory is {place}, which this runtime does not use; copy it with `write`")
    }
}

#[cfg(any(feature = "cuda", feature = "vulkan"))]
pub fn aligned_for_gpu(address: u64) -> Result<u64, String> {
    let complaint =
        || format!("on a GPU, the memory must start at a multiple of {GPU_ALIGNMENT} bytes");
    address.is_multiple_of(GPU_ALIGNMENT).then_some(address).ok_or_else(complaint)
}
