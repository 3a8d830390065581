//! The back ends, and the lowering that they share. Nothing here knows of derivatives.

mod backend;
mod host;
mod interpreter;

pub use backend::{Backend, Batch, BufferId, Command, Fault, Launch, ProgramId, Report, fill_in};
pub use interpreter::Interpreter;
