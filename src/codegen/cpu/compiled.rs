//! A compiled task, and one launch of it.

use super::{
    division::Division,
    emit::{CallingConvention, Entry},
    strategy::CpuStrategy,
};

pub struct Compiled {
    pub strategy: CpuStrategy,
    pub interface: CallingConvention,
    pub entry: Entry,
}

/// A launch, with all that it needs looked up.
pub struct ResolvedLaunch {
    pub task: *const Compiled,
    pub arguments: *const u64,
    pub is_replay: bool,
    pub tag: usize,
    pub division: Division,
    /// In `StageList::buffers`.
    pub buffers: usize,
    /// In `StageList::bounds`.
    pub bounds: usize,
}
