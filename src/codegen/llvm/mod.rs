//! What the back ends that go through LLVM share: an instruction builder, and the lowering of
//! arithmetic, for scalars and vectors alike.

mod arithmetic;
mod emitter;

pub use emitter::{Emitter, Local, Val, built};
