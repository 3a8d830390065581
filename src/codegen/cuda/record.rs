//! The words through which a command reaches its kernel.
//!
//! A kernel is given only the address of its record, in a table that is uploaded ahead of each list
//! of launches. A graph therefore stays valid when buffers and scalars change.

pub const TABLE_WORDS: usize = 4096;

/// The 32-bit fields that a record starts with. After them come the address of each slot, that of
/// the workspace if the task has one, and then the arguments; or for each span of a transfer the source
/// (zero to clear), the destination and the bytes.
#[derive(Clone, Copy)]
pub enum HeaderField {
    /// The number of the program, or `TRANSFER`.
    Program,
    /// The words of the record, in the low half; and the flags.
    Shape,
    Tag,
    /// Grows with each command since the last wait.
    Serial,
}

pub const HEADER_WORDS: usize = 2;
pub const TRANSFER: u32 = u32::MAX;
pub const SPAN_WORDS: usize = 3;

pub const LENGTH_MASK: u32 = 0xffff;
pub const IS_REPLAY: u32 = 1 << 16;

pub fn header(program: u32, shape: u32, tag: u32, serial: u32) -> [u64; HEADER_WORDS] {
    [[program, shape], [tag, serial]].map(|[low, high]| u64::from(low) | u64::from(high) << 32)
}
