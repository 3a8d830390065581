//! Where the time goes, and what was compiled.

use std::{
    collections::BTreeMap,
    fmt,
    rc::{Rc, Weak},
    time::Duration,
};

use rustc_hash::FxHashMap;

use super::{Engine, code::Loaded, program::Label, queue::Timed};
use crate::{
    compile::serial_cause,
    error::Result,
    ir::{SerialCause, Source},
};

/// The part of the work that a launch belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Phase {
    /// The kernel as written, with or without tangents.
    Forward,
    /// Its adjoint, in a reverse sweep.
    Adjoint,
    /// The kernel again, from a checkpoint.
    Replay,
    /// Saving, clearing and uploading buffers.
    Copies,
}

/// One line of a [`Profile`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProfileRow {
    /// The kernel's name; empty for copies.
    pub kernel: String,
    /// What it was run for.
    pub phase: Phase,
    /// How many of its tasks were launched.
    pub launches: usize,
    /// Their time on the device. Tasks that ran fused share their time by an estimate of their costs.
    pub time: Duration,
}

/// A parallel loop that had to run on one thread, in a [`Profile`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SerialLoop {
    /// The kernel's name.
    pub kernel: String,
    /// The line of the access that forces the order.
    pub at: Source,
    /// Why it does.
    pub reason: &'static str,
    /// The loop's time on the device, in all phases.
    pub time: Duration,
}

/// The time per kernel and phase, from [`Runtime::profile`](crate::Runtime::profile). It prints as
/// a table, with a line below for each loop that ran on one thread.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The longest comes first.
    pub rows: Vec<ProfileRow>,
    /// The parallel loops that had to run on one thread. The longest comes first.
    pub serial_loops: Vec<SerialLoop>,
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: f64 = self.rows.iter().map(|row| row.time.as_secs_f64()).sum();
        let width = self.rows.iter().map(|row| row.kernel.chars().count()).fold(6, usize::max);
        writeln!(f, "{:width$}  phase     launches          ms   µs each  share", "kernel")?;
        self.rows.iter().try_for_each(|ProfileRow { kernel, phase, launches, time }| {
            let (phase, seconds) = (format!("{phase:?}").to_lowercase(), time.as_secs_f64());
            let (ms, each, share) =
                (1e3 * seconds, 1e6 * seconds / *launches as f64, 1e2 * seconds / total);
            writeln!(f, "{kernel:width$}  {phase:8} {launches:9} {ms:11.3} {each:9.2} {share:5.1}%")
        })?;
        self.serial_loops.iter().try_for_each(|SerialLoop { kernel, at, reason, time }| {
            let ms = 1e3 * time.as_secs_f64();
            writeln!(f, "a loop of `{kernel}` ran on one thread for {ms:.3} ms, at {at}: {reason}")
        })
    }
}

/// One compiled task, from [`Runtime::listings`](crate::Runtime::listings). A kernel has a task
/// for each parallel loop, and one for the serial code between two.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// The kernel's name.
    pub kernel: String,
    /// Whether this is the task or its adjoint.
    pub phase: Phase,
    /// The optimised IR.
    pub ir: String,
    /// What the back end made of it.
    pub code: String,
}

#[derive(Default)]
pub(super) struct Totals {
    times: BTreeMap<(Rc<str>, Phase), (usize, Duration)>,
    serial_loops: Vec<SerialLoop>,
    /// By the name of a fused launch.
    shares: Vec<(Weak<str>, Shares)>,
}

/// The kernels whose tasks have been fused, each with an estimate of its cost.
type Shares = Vec<(Rc<str>, u64)>;

impl Totals {
    fn add(&mut self, kernel: Rc<str>, phase: Phase, duration: Duration) {
        let alone = [(kernel, 1)];
        let shares = self
            .shares
            .iter()
            .find(|(name, _)| std::ptr::addr_eq(name.as_ptr(), Rc::as_ptr(&alone[0].0)));
        let shares = shares.map_or(&alone[..], |(_, shares)| shares);
        let total: u64 = shares.iter().map(|(_, cost)| cost).sum();
        for (kernel, cost) in shares {
            let (launches, time) = self.times.entry((kernel.clone(), phase)).or_default();
            *launches += 1;
            *time += duration.mul_f64(*cost as f64 / total.max(1) as f64);
        }
    }

    fn add_serial(
        &mut self,
        kernel: &str,
        SerialCause { at, reason }: SerialCause,
        time: Duration,
    ) {
        let is_same = |known: &&mut SerialLoop| (&*known.kernel, known.at) == (kernel, at);
        match self.serial_loops.iter_mut().find(is_same) {
            Some(known) => known.time += time,
            None => self.serial_loops.push(SerialLoop { kernel: kernel.into(), at, reason, time }),
        }
    }
}

impl Engine {
    pub(super) fn add_to_profile(&mut self, commands: &[Timed], durations: &[Duration]) {
        let mut causes = FxHashMap::default();
        for (command, &duration) in commands.iter().zip(durations) {
            let mut key = ("".into(), Phase::Copies);
            if let &Some((tag, is_replay)) = command {
                let Label { kernel, phase, id, .. } = &self.labels[tag];
                key = (kernel.clone(), if is_replay { Phase::Replay } else { *phase });
                let cause = causes.entry(tag).or_insert_with(|| serial_cause(self.code.task(*id)));
                cause.inspect(|&cause| self.profile.add_serial(kernel, cause, duration));
            }
            self.profile.add(key.0, key.1, duration);
        }
    }

    /// The time of the launches with this very `name` goes to other kernels, in proportion to their costs.
    pub fn share_in_profile(&mut self, name: &Rc<str>, shares: Shares) {
        self.profile.shares.retain(|(name, _)| name.strong_count() > 0);
        self.profile.shares.push((Rc::downgrade(name), shares));
    }

    /// The times since the last call.
    pub fn take_profile(&mut self) -> Profile {
        let row = |((kernel, phase), (launches, time)): ((Rc<str>, _), _)| ProfileRow {
            kernel: kernel.to_string(),
            phase,
            launches,
            time,
        };
        let times = std::mem::take(&mut self.profile.times);
        let mut serial_loops = std::mem::take(&mut self.profile.serial_loops);
        let mut rows: Vec<_> = times.into_iter().map(row).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.time));
        serial_loops.sort_by_key(|found| std::cmp::Reverse(found.time));
        Profile { rows, serial_loops }
    }

    /// The tasks that are loaded, oldest first.
    #[cfg(feature = "cuda")]
    pub fn tasks(&self) -> Vec<&crate::ir::Task> {
        self.code.oldest_first().into_iter().map(|(_, loaded)| &*loaded.task).collect()
    }

    pub fn listings(&mut self) -> Result<Vec<Listing>> {
        let listing = |(id, Loaded { task, kernel, phase, .. }): (_, &Loaded)| {
            let code = self.queue.backend.listing(id)?;
            Ok(Listing { kernel: kernel.to_string(), phase: *phase, ir: task.to_string(), code })
        };
        self.code.oldest_first().into_iter().map(listing).collect()
    }
}
