//! The intermediate representation: scalar SSA values in nested, structured blocks.

mod builder;
mod copier;
mod draft;
pub mod eval;
mod format;
mod function;
mod gpu;
mod intern;
mod layout;
mod op;
mod packing;
#[cfg(test)]
mod parse;
mod pass;
mod print;
mod refusal;
mod task;
mod types;
mod verify;
mod workgroup;

pub use builder::{Builder, ValueMap, append, prepend, rewrite};
pub use copier::{Copier, edited};
pub use draft::verify_draft;
pub use format::{Format, FormatKind, Steps};
pub use function::{Function, with_callees};
pub use gpu::{Address, GpuOp, Input, Route, Space, WorkgroupArray};
pub use intern::intern;
pub use layout::{Arrangement, ComponentSet, Extent, Layout, MAX_COMPONENTS, MAX_RANK};
pub use op::{
    AccessKind, Binary, Component, Failure, Op, Reduction, Scratch, StructureOp, Unary, Variable,
};
pub use packing::{Packing, Place, Rows, Spot};
pub use pass::after_pass;
pub(crate) use pass::pass;
pub use refusal::Refusal;
pub use task::{Axis, Binding, Block, Bound, SerialCause, Slot, Source, Stmt, Task, Value, Values};
pub use types::{Constant, Type};
pub use verify::verify;
pub use workgroup::{Exchange, MAX_SHARED_BYTES, MAX_THREADS, SUBGROUP_SIZE, Threads};
