//! Compiles the kernels that [block stencils in time](crate::lower::gpu::block_in_time), and launches them for
//! a periodic run.

use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{
    GpuBackend, Rewritten,
    periods::{LaunchPattern, PeriodicRun},
    summary::LoadedTasks,
};
use crate::{
    codegen::{Batch, BufferId, Command, Launch, ProgramId},
    compile::compile_blocked,
    lower::gpu::{BlockShape, BlockedSlot, Capabilities, CarriedTile, Period, PeriodLaunch},
};

/// A second buffer may take at most this fraction of the free memory, which a tape may be counting on.
const SHARE_OF_FREE_MEMORY: usize = 16;
const MOST_SKIPPED_PERIODS: usize = 2;

struct BlockedKernel {
    program: ProgramId,
    /// The most that one launch can run.
    periods: usize,
    carried: Vec<CarriedTile>,
    /// For each slot of each launch of a period.
    slots: Vec<Vec<BlockedSlot>>,
}

#[derive(Default)]
pub struct Blocking {
    /// `None` for a pattern whose launches are best run one by one.
    kernels: Vec<(Vec<LaunchPattern>, Option<BlockedKernel>)>,
    /// The second buffers, with their sizes. They hold nothing between two runs.
    pub spares: Vec<(BufferId, usize)>,
}

impl Blocking {
    pub fn knows(&self, pattern: &[LaunchPattern]) -> bool {
        self.kernels.iter().any(|(known, _)| known == pattern)
    }

    /// Gives the programs of those that are removed.
    pub fn remove_those_with(&mut self, programs: &[ProgramId]) -> Vec<ProgramId> {
        let has_any =
            |pattern: &[LaunchPattern]| pattern.iter().any(|own| programs.contains(&own.program));
        let removed = self.kernels.extract_if(.., |(pattern, _)| has_any(pattern));
        removed.filter_map(|(_, kernel)| Some(kernel?.program)).collect()
    }

    /// Replaces a run by launches of a blocked kernel, if that pays and there is memory for it.
    pub fn add(
        &mut self,
        run: &PeriodicRun,
        rewritten: &mut Rewritten,
        tasks: &LoadedTasks,
        device: &Capabilities,
        backend: &mut impl GpuBackend,
    ) -> Option<()> {
        if !self.knows(&run.pattern) {
            let kernel = BlockedKernel::compile(&run.pattern, tasks, device, backend);
            self.kernels.push((run.pattern.clone(), kernel));
        }
        let kernel = self.kernels.iter().find(|(known, _)| *known == run.pattern)?.1.as_ref()?;
        let batch = rewritten.original;
        let launches =
            Vec::from_iter(batch.commands[run.commands.clone()].iter().filter_map(|command| {
                if let Command::Launch(launch) = command { Some(launch) } else { None }
            }));
        // The first periods may hand on buffers that the later ones would not, and then run unblocked.
        let (skipped, all) = (0..=MOST_SKIPPED_PERIODS).find_map(|periods| {
            let skipped = periods * run.pattern.len();
            let writer =
                ArgumentWriter::new(kernel, batch, launches.get(skipped..)?, &mut self.spares);
            Some((skipped, writer.all_words(backend)?))
        })?;
        rewritten.replace(run.commands.start + skipped..run.commands.end);
        all.iter().for_each(|words| rewritten.launch(kernel.program, words));
        Some(())
    }
}

/// Writes the arguments of the blocked launches of one run, in order.
struct ArgumentWriter<'a> {
    kernel: &'a BlockedKernel,
    batch: &'a Batch,
    launches: &'a [&'a Launch],
    /// The number of the last launch of the run to write to a tile of each buffer. Only that write is stored
    /// there, since no later launch needs the others from memory.
    last_writes: FxHashMap<BufferId, usize>,
    spares: &'a mut Vec<(BufferId, usize)>,
    /// By carried tile: the spare buffer that the last blocked launch has left it in.
    in_spares: Vec<Option<BufferId>>,
}

impl<'a> ArgumentWriter<'a> {
    fn new(
        kernel: &'a BlockedKernel,
        batch: &'a Batch,
        launches: &'a [&'a Launch],
        spares: &'a mut Vec<(BufferId, usize)>,
    ) -> Self {
        let mut last_writes = FxHashMap::with_capacity_and_hasher(launches.len(), FxBuildHasher);
        for (number, (launch, slots)) in
            launches.iter().zip(kernel.slots.iter().cycle()).enumerate()
        {
            let buffers = batch.buffers[launch.buffers.clone()].iter().zip(slots);
            last_writes
                .extend(buffers.filter(|(_, slot)| slot.is_stored).map(|(&id, _)| (id, number)));
        }
        Self {
            kernel,
            batch,
            launches,
            last_writes,
            spares,
            in_spares: vec![None; kernel.carried.len()],
        }
    }

    /// Those of each launch. One stores where the last has loaded from, so after an even number the contents are
    /// back in their own buffers.
    fn all_words(mut self, backend: &mut impl GpuBackend) -> Option<Vec<Vec<u64>>> {
        let total =
            Some(self.launches.len() / self.kernel.slots.len()).filter(|&total| total >= 2)?;
        let count = total.div_ceil(self.kernel.periods).next_multiple_of(2);
        (0..count)
            .map(|k| self.words(k * total / count..(k + 1) * total / count, k % 2 == 0, backend))
            .collect()
    }

    /// `None` if there is no memory for a spare buffer, or the launch would store to a buffer that its other
    /// workgroups load from.
    fn words(
        &mut self,
        periods: Range<usize>,
        stores_to_spares: bool,
        backend: &mut impl GpuBackend,
    ) -> Option<Vec<u64>> {
        let (Self { kernel, batch, launches, .. }, len) = (&*self, self.kernel.slots.len());
        let (kernel, batch, launches) = (*kernel, *batch, *launches);
        let slots = periods.len() * kernel.slots.iter().map(Vec::len).sum::<usize>();
        let mut loaded = FxHashSet::with_capacity_and_hasher(slots, FxBuildHasher);
        let (mut stored, mut words) = (Vec::with_capacity(slots), Vec::with_capacity(2 * slots));
        words.push(periods.len() as u64);
        let end = periods.end * len;
        let buffer = |period: usize, [launch, slot]: [usize; 2]| {
            batch.buffers[launches[period * len + launch].buffers.start + slot]
        };
        for (k, &CarriedTile { first_use, last_use, .. }) in kernel.carried.iter().enumerate() {
            let bytes = kernel.slots[first_use[0]][first_use[1]].bytes;
            let from = self.in_spares[k].take().unwrap_or(buffer(periods.start, first_use));
            let own = buffer(periods.end - 1, last_use);
            let is_unfinished = self.last_writes.get(&own).is_some_and(|&last| last >= end);
            if is_unfinished && stores_to_spares {
                self.in_spares[k] = Some(self.unused_spare(bytes, backend)?);
            }
            let to = is_unfinished.then(|| self.in_spares[k].unwrap_or(own));
            words.extend(
                [Some(from), to].map(|id| id.map_or(0, |id| backend.address(id, 0, bytes))),
            );
            loaded.insert(from);
            stored.extend(to);
        }
        for (number, launch) in launches.iter().enumerate().take(end).skip(periods.start * len) {
            for (&id, slot) in
                batch.buffers[launch.buffers.clone()].iter().zip(&kernel.slots[number % len])
            {
                let is_skipped = slot.is_stored && self.last_writes[&id] != number;
                words.push(if is_skipped { 0 } else { backend.address(id, 0, slot.bytes) });
                loaded.extend(slot.is_loaded.then_some(id));
                stored.extend((slot.is_stored && !is_skipped).then_some(id));
            }
            words.extend(&batch.arguments[launch.arguments.clone()]);
        }
        stored.iter().all(|id| !loaded.contains(id)).then_some(words)
    }

    fn unused_spare(&mut self, bytes: usize, backend: &mut impl GpuBackend) -> Option<BufferId> {
        let suits = |&&(spare, size): &&(BufferId, usize)| {
            size >= bytes && !self.in_spares.contains(&Some(spare))
        };
        if let Some(&(spare, _)) = self.spares.iter().find(suits) {
            return Some(spare);
        }
        (bytes <= backend.free_memory() / SHARE_OF_FREE_MEMORY).then_some(())?;
        let spare = backend.allocate(bytes).ok()?;
        self.spares.push((spare, bytes));
        Some(spare)
    }
}

impl BlockedKernel {
    fn compile(
        pattern: &[LaunchPattern],
        tasks: &LoadedTasks,
        device: &Capabilities,
        backend: &mut impl GpuBackend,
    ) -> Option<Self> {
        let launches = pattern.iter().map(|LaunchPattern { program, earlier, arguments }| {
            let stencil = tasks.summary(*program, device)?.stencil.as_ref()?;
            Some(PeriodLaunch { stencil, earlier, arguments: *arguments })
        });
        let launches = launches.collect::<Option<Vec<_>>>()?;
        let period = Period::of(&launches)?;
        let shape = BlockShape::choose(&period, device)?;
        let kernel = compile_blocked(&period, shape, device)?;
        Some(Self {
            program: backend.load_lowered(kernel, tasks.names_of_fused(pattern[0].program)),
            periods: shape.periods,
            slots: period.slots(),
            carried: period.carried,
        })
    }
}
