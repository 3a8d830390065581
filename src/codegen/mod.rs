//! The back ends: emitters that translate a lowered task, and the drivers that run the result.

mod arena;
mod backend;
mod foreign;
pub mod host;
mod interpreter;

#[cfg(feature = "cpu")]
mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
#[cfg(feature = "llvm")]
mod llvm;
#[cfg(feature = "vulkan")]
pub mod vulkan;

#[cfg(feature = "compiler")]
mod cache;
#[cfg(any(feature = "cuda", feature = "vulkan"))]
mod fusion;

#[cfg(any(feature = "cuda", feature = "vulkan"))]
mod log_entries;

pub use arena::Arena;
pub use backend::{
    Backend, Batch, BatchReport, BufferId, Command, Fault, Launch, Names, ProgramId, Repeat,
    Stride, Stripes, fill_in,
};
#[cfg(feature = "cpu")]
pub use cpu::Cpu;
pub use foreign::Foreign;
pub use interpreter::Interpreter;
