//! Other people's memory and types: what [`Runtime::lend`](crate::Runtime::lend) takes, and the
//! vectors and matrices of libraries such as glam and nalgebra.

#[cfg(feature = "vulkan")]
pub use ash;
#[cfg(feature = "cuda")]
pub use cudarc;
pub use mint;

#[cfg(feature = "vulkan")]
pub use crate::codegen::vulkan::VulkanDevice;
pub use crate::{dsl::Mint, runtime::Memory};
