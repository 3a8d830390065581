//! The device memory that holds the two logs, after their counters.

use super::{
    driver::{Context, DeviceMemory, PinnedMemory},
    schedule::PreparedCommand,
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
    /// A task has been launched since they were last copied there.
    pub is_stale: bool,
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
        let logs = Self { memory, cursors, is_stale: false };
        logs.clear(stream).map(|()| logs)
    }

    pub fn address(&self) -> u64 {
        self.memory.span(0, 0)
    }

    fn clear(&self, stream: &mut Stream) -> Result<()> {
        stream.upload(&self.memory, vec![0u32; counter::WORDS].into())
    }

    /// The command that brings the host's cursors up to date, if they are stale. A kernel does that in less time
    /// than the driver's copy, since it can be part of the graph ahead of it.
    pub fn fetch_cursors(&self) -> Option<PreparedCommand> {
        let (to, bytes) = (self.cursors.address(), self.cursors.bytes());
        self.is_stale.then(|| PreparedCommand::to_host(self.address(), to, bytes))
    }

    /// Waits for the stream, whose last task `fetch_cursors` has followed, and empties the logs.
    pub fn take<'a>(
        &mut self,
        stream: &mut Stream,
        sites: impl Fn(ProgramId) -> &'a [ReportSite],
    ) -> Result<BatchReport> {
        stream.wait()?;
        let (mut cursors, mut report) = ([[0; 4]; 2], BatchReport::default());
        cursors.as_flattened_mut().copy_from_slice(self.cursors.contents());
        if cursors == [[0; 4]; 2] {
            return Ok(report);
        }
        self.cursors.contents().fill(0);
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
