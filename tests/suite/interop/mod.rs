//! Other people's memory as fields, and their vectors and matrices.

#[cfg(feature = "cuda")]
mod cuda;
mod host;
mod mint;
mod owners;
#[cfg(feature = "vulkan")]
mod vulkan;
