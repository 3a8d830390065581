//! Finds the runs of consecutive commands that are quicker as a sequence than as launches of their own.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::summary::{LoadedTasks, Summaries, Summary};
use crate::{
    codegen::{Batch, BufferId, Command},
    lower::gpu::{
        BufferUse, Capabilities, Members, Partition, SMALL_LAUNCH, SequenceShape, Spread,
    },
};

/// A shorter run is not worth a launch of its own kind.
const SHORTEST_RUN: usize = 16;
/// With more iterations for each processor, a launch of its own gains more by its threads than it costs.
const MOST_ITERATIONS_OF_MEMBERS: usize = 6144;
/// The instructions of one thread that take as long as a launch, and as the wait for memory in an iteration.
const LAUNCH_COST: u64 = 1500;
const LATENCY_COST: u64 = 200;
/// The bytes that one iteration of a transfer moves.
pub const TRANSFER_BYTES: usize = 16;

pub struct Run {
    pub commands: Range<usize>,
    pub spread: Spread,
    /// If the workgroups take members: how each transfer is divided among those.
    pub partitions: Vec<Partition>,
}

/// The runs are in ascending order, and do not overlap.
pub fn find_runs(batch: &Batch, tasks: &LoadedTasks, device: &Capabilities) -> Vec<Run> {
    if !device.runs_sequences {
        return Vec::new();
    }
    let mut summaries = tasks.recurring(batch, device);
    summaries
        .retain(|_, summary| summary.cost <= device.most_cost_of_sequence() / SHORTEST_RUN as u64);
    let finder = RunFinder { batch, summaries, device };

    let mut runs = Vec::new();
    finder.fill_gaps(&mut runs, |rest| Some(finder.small_run(rest)));
    let mut uses = Uses::default();
    finder.fill_gaps(&mut runs, |rest| finder.run_of_members(rest, &mut uses));
    runs
}

struct RunFinder<'a> {
    batch: &'a Batch,
    /// Those of the programs that a sequence may run.
    summaries: Summaries<'a>,
    device: &'a Capabilities,
}

impl RunFinder<'_> {
    /// Adds runs between those that there are. `longest` gives the longest one at the start of a range.
    fn fill_gaps(&self, runs: &mut Vec<Run>, mut longest: impl FnMut(Range<usize>) -> Option<Run>) {
        let mut start = 0;
        for next in std::mem::take(runs).into_iter().map(Some).chain([None]) {
            let end = next.as_ref().map_or(self.batch.commands.len(), |next| next.commands.start);
            while start + SHORTEST_RUN <= end {
                let run = longest(start..end);
                start = run.as_ref().map_or(0, |run| run.commands.end).max(start + 1);
                runs.extend(run.filter(|run| run.commands.len() >= SHORTEST_RUN));
            }
            start = next.as_ref().map_or(end, |next| next.commands.end);
            runs.extend(next);
        }
    }

    /// A run that one workgroup can do.
    fn small_run(&self, rest: Range<usize>) -> Run {
        let iterations = |command: &Command| match command {
            Command::Launch(launch) => Some(self.summaries.get(&launch.program)?.iterations),
            Command::Copy { bytes, .. } | Command::Clear { bytes, .. } => {
                Some(bytes / TRANSFER_BYTES)
            }
            _ => None,
        };
        let fits = |command: &&Command| iterations(command).is_some_and(|n| n <= SMALL_LAUNCH);
        let len = self.batch.commands[rest.clone()].iter().take_while(fits).count();
        Run {
            commands: rest.start..rest.start + len,
            spread: Spread::OneGroup,
            partitions: Vec::new(),
        }
    }

    /// A run in which no member of a batch waits for another. `uses` only lends its memory.
    fn run_of_members(&self, rest: Range<usize>, uses: &mut Uses) -> Option<Run> {
        let commands = &self.batch.commands[rest.clone()];
        let first = commands[..SHORTEST_RUN].iter().find_map(Command::program)?;
        let count = self.summaries.get(&first)?.members.first()?.count;
        let spread = self.device.spread_of_members(count);
        let (shape, mut partitions) = (self.device.shape_of_sequence(spread), Vec::new());
        uses.0.clear();
        let mut admit = |command: &Command| match *command {
            Command::Launch(ref launch) => {
                let summary = self.summaries.get(&launch.program)?;
                let members = summary.members.iter().find(|members| members.count == count)?;
                self.is_quicker(summary, members, shape).then_some(())?;
                let mut buffers =
                    self.batch.buffers[launch.buffers.clone()].iter().zip(&members.uses);
                buffers.try_for_each(|(&buffer, &how)| uses.add(buffer, how))
            }
            Command::Copy { from, to, bytes } => {
                uses.add_transfer(Some(from), to, bytes, shape).map(|found| partitions.push(found))
            }
            Command::Clear { buffer, bytes } => uses
                .add_transfer(None, (buffer, 0), bytes, shape)
                .map(|found| partitions.push(found)),
            _ => None,
        };
        let len = commands.iter().map_while(&mut admit).count();
        Some(Run { commands: rest.start..rest.start + len, spread, partitions })
    }

    /// Whether a launch loses less by having few threads in the sequence than it would cost alone.
    fn is_quicker(&self, summary: &Summary, members: &Members, shape: SequenceShape) -> bool {
        let iterations = members.iterations(&summary.task, shape.members_per_group());
        let further_passes = (iterations.saturating_sub(1) / shape.group_size as usize) as u64;
        iterations <= MOST_ITERATIONS_OF_MEMBERS
            && members.end() <= 2 * members.count
            && (2 * shape.groups >= self.device.processors
                || further_passes * (summary.cost + LATENCY_COST) <= 2 * LAUNCH_COST)
    }
}

/// What the members have done to each buffer since the start of a run.
#[derive(Default)]
struct Uses(FxHashMap<BufferId, BufferUse>);

impl Uses {
    /// `None` if the run must end before this use.
    fn add(&mut self, buffer: BufferId, how: BufferUse) -> Option<()> {
        let known = self.0.entry(buffer).or_insert(how);
        known.and(how).map(|both| *known = both)
    }

    /// Divides a transfer as one of its buffers is divided. Those that are new to the run are taken to have
    /// the members one after another.
    fn add_transfer(
        &mut self,
        from: Option<(BufferId, usize)>,
        to: (BufferId, usize),
        bytes: usize,
        shape: SequenceShape,
    ) -> Option<Partition> {
        let Spread::Members { count, .. } = shape.spread else { return None };
        let sides = || from.map(|from| (from, false)).into_iter().chain([(to, true)]);
        let known = sides().find_map(|((buffer, _), _)| match self.0.get(&buffer) {
            Some(&BufferUse::Divided { partition, .. }) => Some(partition),
            _ => None,
        });
        let rows = Partition { member_bytes: bytes / count, plane_bytes: bytes };
        let partition = known.or((bytes > 0 && bytes.is_multiple_of(4 * count)).then_some(rows))?;
        let is_short = bytes / TRANSFER_BYTES <= MOST_ITERATIONS_OF_MEMBERS * shape.groups as usize;
        for ((buffer, offset), is_written) in sides() {
            (is_short && offset.is_multiple_of(partition.plane_bytes)).then_some(())?;
            self.add(buffer, BufferUse::Divided { partition, is_written })?;
        }
        Some(partition)
    }
}
