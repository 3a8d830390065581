//! Runs tasks on a back end, over storages whose old contents anyone can hold on to.

mod code;
mod compensation;
mod faults;
mod growth;
mod interruption;
mod loan;
mod pool;
mod profile;
mod program;
mod queue;
mod recipients;
mod repeat;
mod slab;
mod state;
mod version;

use smallvec::SmallVec;

pub use compensation::Compensation;
pub use loan::Loan;
pub use profile::{Listing, Phase, Profile, ProfileRow, SerialLoop};
pub use program::{Operand, Program};
pub use queue::Queue;
pub use repeat::{LoopBody, Series, Statement};
pub use state::State;
pub use version::Version;

use crate::{
    codegen::{Arena, Backend},
    error::{Error, Result},
    fields::{Leases, Registry},
    ir::{Constant, Layout},
};

pub struct Engine {
    pub queue: Queue,
    pub registry: Registry,
    pub printer: Box<dyn FnMut(&str)>,
    /// How often a pool of a sparse field has grown.
    pub growths: usize,
    /// The demands that the pools have met since one last grew.
    demands_met: usize,
    /// Nothing waits for the demand of a pool, as in [`attempt`](Self::attempt).
    is_attempt: bool,
    /// A fault that a wait of the engine's own has found.
    deferred: Option<Error>,
    recipients: recipients::Recipients,
    code: code::Code,
    /// By the tag of a launch.
    labels: Arena<program::Label>,
    tags: Leases<usize>,
    profile: profile::Totals,
}

/// What sets one launch of a program apart from the next.
#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    pub arguments: &'a [u64],
    pub is_replay: bool,
    /// If present, these stand in for the operands that are no adjoints, in order.
    pub kept: Option<&'a [Version]>,
}

impl<'a> Invocation<'a> {
    pub fn new(arguments: &'a [u64]) -> Self {
        Self { arguments, is_replay: false, kept: None }
    }
}

impl Engine {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        Self {
            queue: Queue::new(backend),
            registry: Registry::new(),
            printer: Box::new(|line| println!("{line}")),
            growths: 0,
            demands_met: 0,
            is_attempt: false,
            deferred: None,
            recipients: Default::default(),
            code: code::Code::default(),
            labels: Arena::default(),
            tags: Leases::new(),
            profile: profile::Totals::default(),
        }
    }

    /// Queues a launch on the storages as `state` has them, and moves `state` on.
    pub fn run(&mut self, state: &mut State, program: &Program, call: Invocation) -> Result<()> {
        self.queue.check_interruption()?;
        self.recipients.note_launch();
        let (original, successor) = (program, self.successor(program)?);
        let program = successor.as_deref().unwrap_or(program);
        let mut kept = call.kept.map(<[Version]>::iter);
        let (mut buffers, mut replaced) = (SmallVec::<[_; 12]>::new(), SmallVec::<[_; 4]>::new());
        for operand in &program.operands {
            let queue = &mut self.queue;
            let given = kept.as_mut().filter(|_| !operand.key.adjoint).and_then(Iterator::next);
            buffers.push(match given {
                Some(version) => version.buffer(queue, operand.bytes)?,
                None if operand.footprint.writes => {
                    state.writable(queue, operand, call.arguments)?
                }
                None => {
                    let version = state.current(queue, operand.key, operand.bytes)?;
                    replaced.extend(operand.is_replaced.then(|| version.clone()));
                    version.buffer(queue, operand.bytes)?
                }
            });
        }
        if let Some(room) = program.launch(self, &buffers, call)? {
            self.launch_with_room(original, room, &buffers, call)?;
        }
        program.demand.as_ref().map_or(Ok(()), |(number, capacity)| {
            self.meet_demand(state, &program.operands[*number], capacity)
        })
    }

    /// The current thread is to hear of a failure of what is queued, or held back.
    pub fn note_launch(&mut self) {
        self.recipients.note_launch();
    }

    /// Leaves an error for the next wait, unless an earlier launch has failed.
    pub fn report_later(&mut self, error: Error) {
        self.deferred = self.synchronise().err().or(Some(error));
    }

    /// Runs all that is queued, and reports the first check that failed.
    pub fn synchronise(&mut self) -> Result<()> {
        let (report, timed) = self.queue.finish()?;
        self.add_to_profile(&timed, &report.durations);
        let fault = self.deferred.take().or_else(|| Some(self.explain(report.fault.as_ref()?)));
        // This comes first, so that a printer that panics loses no error.
        self.recipients.post(fault);
        report.printed.iter().for_each(|line| (self.printer)(line));
        self.retire_dropped();
        self.recipients.collect().map_or(Ok(()), Err)
    }

    /// Synchronises, and fills `into` with the bytes of `version` from `offset` on.
    pub fn download(&mut self, version: &Version, offset: usize, into: &mut [u8]) -> Result<()> {
        let buffer = version.buffer(&mut self.queue, offset + into.len())?;
        // The copy is queued behind the launches, so that one wait serves both.
        let copied =
            self.queue.submit().and_then(|()| self.queue.backend.download(buffer, offset, into));
        copied.and(self.synchronise())
    }

    /// One component of the cell with this row-major number.
    pub fn read_scalar(
        &mut self,
        version: &Version,
        layout: &Layout,
        component: usize,
        cell: usize,
    ) -> Result<Constant> {
        let ((words, spot), mut bytes) = (layout.spot(component, cell).words(), [0; 8]);
        version.buffer(&mut self.queue, layout.bytes())?;
        self.download(version, words.start, &mut bytes[..words.len()])?;
        Ok(spot.read(&bytes))
    }
}
