//! How the host and the shaders pass data: push constants and parameter records.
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
    /// Grows with each dispatch since the last wait.
    pub const SERIAL: usize = 3;
    /// The address of the log of prints; zero to print nothing.
    pub const PRINTS: usize = 4;
    /// The address of the workspace, if the program has one.
    pub const WORKSPACE: usize = 5;
    /// The address of each slot, and then the arguments.
    pub const SLOTS: usize = 6;
}
