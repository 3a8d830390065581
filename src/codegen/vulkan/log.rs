//! Reads what shaders have logged: the checks that failed, and the lines to print.

use std::sync::Arc;

use super::{
    driver::{Buffer, Gpu, Place},
    interface::{LogKind, entry},
    programs::Programs,
    routes::MAX_SHOWN,
};
use crate::{
    codegen::{Fault, ProgramId, Report, fill_in},
    error::{Error, Result},
    ir::{Constant, Op, Type},
};

pub struct Log {
    kind: LogKind,
    buffer: Buffer,
}

impl Log {
    pub fn new(gpu: &Arc<Gpu>, kind: LogKind) -> Result<Self> {
        // The last entry can start just short of the capacity.
        let words = kind.capacity() + entry::VALUES + 2 * MAX_SHOWN;
        let mut buffer = Buffer::new(gpu, 4 * words, Place::Host)?;
        buffer.contents().fill(0);
        Ok(Self { kind, buffer })
    }

    pub fn address(&self) -> u64 {
        self.buffer.address
    }

    pub fn is_empty(&mut self) -> bool {
        self.buffer.contents()[..4] == [0; 4]
    }

    /// Moves the entries to `report`, in the order that a serial run would have made them in.
    pub fn empty_into(&mut self, report: &mut Report, programs: &Programs) -> Result<()> {
        let (words, mut used) = (self.buffer.contents().as_chunks_mut().0, 0);
        let mut entries: Vec<Vec<u32>> = Vec::new();
        while used < self.kind.capacity() && words[used] != [0; 4] {
            let len = u32::from_le_bytes(words[used + entry::LENGTH]) as usize;
            entries
                .push(words[used..][..len].iter().map(|&word| u32::from_le_bytes(word)).collect());
            used += len;
        }
        words[..used].fill([0; 4]);
        // A loop that was cut short explains whatever else went wrong in its launch.
        entries.sort_by_key(|words| {
            (
                words[entry::DISPATCH],
                words[entry::SITE] != entry::CUT_SHORT,
                words[entry::ITERATION],
            )
        });
        for words in entries {
            if report.fault.is_none() || matches!(self.kind, LogKind::Prints) {
                read(&words, report, programs)?;
            }
        }
        if matches!(self.kind, LogKind::Prints) && used >= self.kind.capacity() {
            report.printed.push("(the device had no room for further lines)".into());
        }
        Ok(())
    }
}

fn read(words: &[u32], report: &mut Report, programs: &Programs) -> Result<()> {
    let program = ProgramId(words[entry::PROGRAM] as usize);
    if words[entry::SITE] == entry::CUT_SHORT {
        let (kernel, device) = (&programs.plan(program).names.kernel, &programs.abilities.name);
        return Err(Error::DeviceFailed(format!(
            "the loops of kernel `{kernel}` were cut short: {device} allows one iteration about \
             65,535 passes in all; use the processor's own back end"
        )));
    }
    let site = &programs.compiled(program).sites[words[entry::SITE] as usize];
    let mut rest = words[entry::VALUES..].iter().map(|&word| u64::from(word));
    let value = |&ty: &Type| {
        let halves = rest.by_ref().take(ty.size() / 4).zip([0, 32]);
        Constant { ty, bits: halves.map(|(half, shift)| half << shift).sum() }
    };
    let details: Vec<_> = site.types.iter().map(value).collect();
    match &site.op {
        Op::Print(text) => report.printed.push(fill_in(text, &details)),
        Op::Assert(failure) => {
            let (tag, failure) = (words[entry::TAG] as usize, failure.clone());
            report.fault = Some(Fault { tag, failure, at: site.at, details });
        }
        _ => unreachable!("a site is a print or an assert"),
    }
    Ok(())
}
