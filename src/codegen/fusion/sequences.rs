//! Compiles [sequences](crate::lower::gpu::join_in_sequence), and writes the records of a run for one.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::{
    GpuBackend, Rewritten,
    runs::{Run, TRANSFER_BYTES},
    summary::LoadedTasks,
};
use crate::{
    codegen::{BufferId, Command, ProgramId},
    compile::{SequencePart, compile_sequence},
    lower::gpu::{Capabilities, Partition, RecordHead, SequenceShape, Spread},
};

/// A sequence is compiled for a run that is this long, of programs that come this often on average.
const WORTH_COMPILING: [usize; 2] = [128, 8];
const MOST_PROGRAMS: usize = 64;
/// The instructions that finding a command's code takes, and those of one pass of a transfer.
const DISPATCH_COST: u64 = 200;
const TRANSFER_COST: u64 = 16;

struct Sequence {
    shape: SequenceShape,
    /// Those that it can run, beside transfers.
    programs: Vec<ProgramId>,
    /// With a part for each of those. `None` if the device cannot run it.
    compiled: Option<(ProgramId, Vec<SequencePart>)>,
}

#[derive(Default)]
pub struct Sequences(Vec<Sequence>);

impl Sequences {
    /// Gives the programs of those that are removed.
    pub fn remove_those_with(&mut self, programs: &[ProgramId]) -> Vec<ProgramId> {
        let has_any =
            |known: &mut Sequence| known.programs.iter().any(|own| programs.contains(own));
        self.0.extract_if(.., has_any).filter_map(|removed| Some(removed.compiled?.0)).collect()
    }

    /// Replaces a run by launches of a sequence, if there is one or it is worth compiling.
    pub fn add(
        &mut self,
        run: &Run,
        rewritten: &mut Rewritten,
        tasks: &mut LoadedTasks,
        device: &Capabilities,
        backend: &mut impl GpuBackend,
    ) {
        let commands = &rewritten.original.commands[run.commands.clone()];
        let mut seen = FxHashSet::default();
        let programs = commands.iter().filter_map(Command::program).filter(|&id| seen.insert(id));
        let programs = Vec::from_iter(programs);
        let suits = |known: &Sequence| {
            known.shape.spread == run.spread
                && programs.iter().all(|id| known.programs.contains(id))
        };
        let is_worth_compiling = programs.len() <= MOST_PROGRAMS
            && commands.len() >= WORTH_COMPILING[0].max(WORTH_COMPILING[1] * programs.len());
        if is_worth_compiling && !self.0.iter().any(suits) {
            self.0.extend(Sequence::compile(&programs, run.spread, tasks, device, backend));
        }
        if let Some(sequence) = self.0.iter().find(|known| suits(known)) {
            sequence.launch(run, rewritten, device.most_cost_of_sequence(), backend);
        }
    }
}

impl Sequence {
    /// `None` if one of the programs can be in no sequence. That is then excluded from later runs.
    fn compile(
        programs: &[ProgramId],
        spread: Spread,
        tasks: &mut LoadedTasks,
        device: &Capabilities,
        backend: &mut impl GpuBackend,
    ) -> Option<Self> {
        let mut programs = programs.to_vec();
        // The disk cache then finds the same code, wherever in its period the run starts.
        programs.sort_by_key(|program| program.0);
        let mut shape = device.shape_of_sequence(spread);
        for &program in &programs {
            shape.make_room_for(&tasks.summary(program, device)?.members);
        }
        let own = Vec::from_iter(programs.iter().map(|&program| &tasks.get(program).task));
        let compiled = match compile_sequence(&own, shape, device) {
            Ok(compiled) => compiled,
            Err(number) => {
                tasks.exclude(programs[number]);
                return None;
            }
        };
        let names = programs.first().map(|&first| tasks.names_of_fused(first)).unwrap_or_default();
        let compiled = compiled.map(|(kernel, parts)| (backend.load_lowered(kernel, names), parts));
        Some(Self { shape, programs, compiled })
    }

    /// Makes as many launches as the room for records and the limit on the cost of one call for.
    fn launch(
        &self,
        run: &Run,
        rewritten: &mut Rewritten,
        most_cost: u64,
        backend: &impl GpuBackend,
    ) {
        let Some((program, parts)) = &self.compiled else { return };
        let (batch, mut partitions) = (rewritten.original, run.partitions.iter());
        let mut table = Table::new();
        rewritten.replace(run.commands.clone());
        for command in &batch.commands[run.commands.clone()] {
            let mut transfer = |from, to, bytes| {
                let whole = Partition { member_bytes: bytes, plane_bytes: bytes };
                self.transfer(from, to, (bytes, *partitions.next().unwrap_or(&whole)), backend)
            };
            let record = match *command {
                Command::Launch(ref launch) => {
                    let number = self.programs.iter().position(|&own| own == launch.program);
                    let number = number.expect("the sequence was chosen for its programs");
                    let (part, buffers) = (&parts[number], &batch.buffers[launch.buffers.clone()]);
                    let addresses = buffers
                        .iter()
                        .zip(&part.bytes)
                        .map(|(&id, &bytes)| backend.address(id, 0, bytes));
                    let arguments = batch.arguments[launch.arguments.clone()].iter().copied();
                    Record {
                        task: number,
                        operands: addresses.chain(arguments).collect(),
                        cost: part.cost,
                        prints: !launch.is_replay,
                        tag: launch.tag,
                    }
                }
                Command::Copy { from, to, bytes } => transfer(Some(from), to, bytes),
                Command::Clear { buffer, bytes } => transfer(None, (buffer, 0), bytes),
                _ => unreachable!("a run has only launches and transfers"),
            };
            if !table.has_room_for(&record, self.shape.table_words, most_cost) {
                rewritten.launch(*program, &std::mem::replace(&mut table, Table::new()).words);
            }
            table.push(record);
        }
        rewritten.launch(*program, &table.words);
    }

    fn transfer(
        &self,
        from: Option<(BufferId, usize)>,
        to: (BufferId, usize),
        (bytes, Partition { member_bytes, plane_bytes }): (usize, Partition),
        backend: &impl GpuBackend,
    ) -> Record {
        let address = |(buffer, offset)| backend.address(buffer, offset, bytes);
        let sizes = [bytes, plane_bytes, member_bytes].map(|size| size as u64);
        let threads = (self.shape.groups * self.shape.group_size) as usize;
        let passes = bytes / TRANSFER_BYTES / threads + bytes / plane_bytes.max(1);
        Record {
            task: self.programs.len(),
            operands: [from.map_or(0, address), address(to)].into_iter().chain(sizes).collect(),
            cost: passes as u64 * TRANSFER_COST,
            prints: false,
            tag: 0,
        }
    }
}

struct Record {
    task: usize,
    operands: SmallVec<[u64; 16]>,
    cost: u64,
    prints: bool,
    tag: usize,
}

/// The arguments of one launch of a sequence.
struct Table {
    words: Vec<u64>,
    cost: u64,
}

impl Table {
    fn new() -> Self {
        Self { words: vec![0], cost: 0 }
    }

    /// An empty table has room for any record that a run admits.
    fn has_room_for(&self, record: &Record, most_words: usize, most_cost: u64) -> bool {
        let has_room = self.words.len() + record.operands.len() <= most_words;
        self.words.len() == 1 || has_room && self.cost + record.cost <= most_cost
    }

    fn push(&mut self, Record { task, operands, cost, prints, tag }: Record) {
        let head = RecordHead {
            task: task as u8,
            operands: operands.len() as u16,
            prints,
            tag: tag as u32,
        };
        self.words.push(head.word());
        self.words.extend(operands);
        self.words[0] = self.words.len() as u64 - 1;
        self.cost += DISPATCH_COST + cost;
    }
}
