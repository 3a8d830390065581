//! The compiler's driver. `pipeline` lists every pass in order, and the other files each run some of its
//! stages and say what comes out of them.

mod batch;
mod device;
#[cfg(any(feature = "cuda", feature = "vulkan"))]
mod fusion;
mod kernel;
mod mode;
mod pipeline;
mod program;
mod variants;

#[cfg(feature = "cpu")]
pub use self::device::{CpuKernel, compile_for_cpu};
#[cfg(feature = "cuda")]
pub use self::fusion::samples_of_fusion;
pub use self::{
    batch::batched,
    device::compile_for_interpreter,
    kernel::{KernelTask, compile_kernel},
    mode::{Analysis, Mode},
    program::{BufferRef, ListedTask, Machine, compile_program, serial_cause},
    variants::{ActiveTask, Keeping, LogSlots, SweepTasks},
};
#[cfg(any(feature = "cuda", feature = "vulkan"))]
pub use self::{
    device::{GpuKernel, compile_for_gpu},
    fusion::{SequencePart, compile_blocked, compile_sequence, plain_for_fusion},
};
