//! What the back ends that go through LLVM share: an instruction builder, and the lowering of
//! arithmetic, for scalars and vectors alike.

mod arithmetic;
#[cfg_attr(not(feature = "cpu"), allow(dead_code, reason = "only the CPU works in vectors"))]
mod emitter;
mod outline;

pub use emitter::{Emitter, Local, Val, built};
