//! The device memory that holds the two logs, after their counters.

use super::{
    driver::{Context, DeviceMemory, PinnedMemory},
    stream::Stream,
};
use crate::{
    codegen::{BatchReport, ProgramId, log_entries::LogEntries},
    error::Result,
    lower::gpu::{
        ReportSite,
        log::{LogKind, counter},
    },
};

pub struct Logs {
    memory: DeviceMemory,
    /// Where the host finds the cursors of the two.
    cursors: PinnedMemory,
    /// The number of commands after which their copy was started, since the last `take`.
    copied_after: Option<u32>,
}

/// The byte at which a log starts.
pub const fn start_of(log: LogKind) -> usize {
    4 * match log {
        LogKind::Faults => counter::WORDS,
        LogKind::Prints => counter::WORDS + LogKind::Faults.capacity(),
    }
}

impl Logs {
    pub fn new(context: Context, stream: &mut Stream) -> Result<Self> {
        let bytes = start_of(LogKind::Prints) + 4 * LogKind::Prints.capacity();
        let (memory, cursors) = (context.allocate(bytes)?, PinnedMemory::new(8)?);
        let logs = Self { memory, cursors, copied_after: None };
        logs.clear(stream).map(|()| logs)
    }

    pub fn address(&self) -> u64 {
        self.memory.span(0, 0)
    }

    fn clear(&self, stream: &mut Stream) -> Result<()> {
        stream.upload(&self.memory, vec![0u32; counter::WORDS].into())
    }

    /// Starts to copy the cursors after so many `commands`. If the stream is then waited for with no more
    /// commands, `take` needs no wait of its own.
    pub fn fetch_cursors(&mut self, stream: &mut Stream, commands: u32) -> Result<()> {
        // The count stops at the largest number, and then tells nothing.
        if self.copied_after != Some(commands) || commands == u32::MAX {
            // SAFETY: `take` waits before it looks, and the stream does before the logs are dropped.
            unsafe { stream.start_download(&self.memory, &mut self.cursors) }?;
            self.copied_after = Some(commands);
        }
        Ok(())
    }

    /// Waits for the stream, which has had so many `commands` since the last call, and empties the logs.
    pub fn take<'a>(
        &mut self,
        stream: &mut Stream,
        commands: u32,
        sites: impl Fn(ProgramId) -> &'a [ReportSite],
    ) -> Result<BatchReport> {
        self.fetch_cursors(stream, commands)?;
        self.copied_after = None;
        stream.wait()?;
        let (mut cursors, mut report) = ([[0; 4]; 2], BatchReport::default());
        cursors.as_flattened_mut().copy_from_slice(self.cursors.contents());
        if cursors == [[0; 4]; 2] {
            return Ok(report);
        }
        self.clear(stream)?;
        for log in [LogKind::Faults, LogKind::Prints] {
            let used = u32::from_le_bytes(cursors[log.cursor()]) as usize;
            let mut bytes = vec![0; 4 * used.min(log.capacity())];
            stream.download(&self.memory, start_of(log), &mut bytes)?;
            LogEntries::read(log, &bytes).0.add_to(&mut report, &sites);
        }
        Ok(report)
    }
}
