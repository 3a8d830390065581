//! How the host and the shaders pass data: push constants, parameter records and log entries.
//!
//! A recorded dispatch holds only the address of its record. Buffers and scalars are in the record,
//! so the same command buffer serves every iteration of a rollout.

/// The push constants: the addresses of the record, of the two logs' counters, and of the faults.
pub const PUSHED: usize = 3;

/// The places of a record's 64-bit words.
pub mod record {
    /// The iterations to run, numbered in row-major order.
    pub const FIRST: usize = 0;
    pub const END: usize = 1;
    /// The number of the program, and above it the tag of the launch.
    pub const IDENTITY: usize = 2;
    /// The number of the dispatch, and above it the least iteration to have failed so far.
    pub const ORDER: usize = 3;
    /// The address of the log of prints; zero to print nothing.
    pub const PRINTS: usize = 4;
    /// The address of the workspace, if the program has one.
    pub const WORKSPACE: usize = 5;
    /// The address of each slot, and then the arguments.
    pub const SLOTS: usize = 6;
}

/// The places of a log entry's 32-bit words.
pub mod entry {
    /// Of the whole entry. A zero ends the log.
    pub const LENGTH: usize = 0;
    pub const PROGRAM: usize = 1;
    pub const TAG: usize = 2;
    pub const DISPATCH: usize = 3;
    pub const ITERATION: usize = 4;
    pub const SITE: usize = 5;
    /// The values that the site shows.
    pub const VALUES: usize = 6;
    /// In place of a site: the driver cut a loop short.
    pub const CUT_SHORT: u32 = u32::MAX;
}

/// A list in the host's memory, to which shaders append.
#[derive(Clone, Copy)]
pub enum LogKind {
    Faults,
    Prints,
}

impl LogKind {
    /// No entry starts past this many words.
    pub fn capacity(self) -> usize {
        match self {
            Self::Faults => 1 << 14,
            Self::Prints => 1 << 22,
        }
    }

    /// The byte of its counter. Counters are in the device's memory, where atomics work.
    pub fn counter(self) -> usize {
        4 * self as usize
    }
}
