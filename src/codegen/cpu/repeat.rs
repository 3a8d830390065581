//! Runs a loop whose commands are all too small to share among threads. A pass then costs little beyond the
//! calls of its tasks.

use super::{
    Cpu,
    bands::outgrows_cache,
    compiled,
    compiled::ResolvedLaunch,
    division::{Cuts, Division},
    span,
    worker::Worker,
};
use crate::{
    codegen::{BufferId, Command, Repeat, Stride},
    error::Result,
    ir::Bound,
};

/// Each has the place of its first buffer among those of a pass.
enum SerialCommand {
    /// With the place of its first argument.
    Launch(ResolvedLaunch, Vec<[i32; 2]>, usize),
    Copy {
        buffers: usize,
        bytes: usize,
    },
}

/// The buffers of the present pass.
#[derive(Default)]
struct Addresses {
    all: Vec<*mut u8>,
    /// The places of those that move, each with its step after an even pass and after an odd one.
    moving: Vec<(usize, [isize; 2])>,
}

impl Cpu {
    /// Says whether it could.
    pub(super) fn repeat_serially(&mut self, repeat: &Repeat) -> Result<bool> {
        let (mut addresses, mut worker) = (Addresses::default(), self.take_serial_worker()?);
        let mut commands = Vec::new();
        for command in &repeat.body.commands {
            let Some(command) = self.resolve(command, repeat, &mut addresses) else {
                self.serial_worker = Some(worker);
                return Ok(false);
            };
            if let SerialCommand::Launch(call, ..) = &command {
                // SAFETY: `resolve` has just taken the pointer from a loaded program.
                worker.make_room_for(unsafe { &*call.task })?;
            }
            commands.push(command);
        }
        let width = repeat.arguments.len() / repeat.passes;
        for pass in 0..repeat.passes {
            for (number, command) in (pass * commands.len()..).zip(&mut commands) {
                // SAFETY: `resolve` has checked the buffers of the first pass and of the last, between which the
                // others lie. Those of a command are distinct, and no other thread is running.
                unsafe {
                    command.run(
                        (&mut *worker, number),
                        &addresses.all,
                        &repeat.arguments[pass * width..],
                    )
                };
            }
            for &(place, steps) in &addresses.moving {
                addresses.all[place] = addresses.all[place].wrapping_offset(steps[pass % 2]);
            }
        }
        self.report.printed.extend(worker.printed.drain(..).map(|(_, line)| line));
        self.report.fault =
            self.report.fault.take().or(worker.fault.take().map(|(_, fault)| fault));
        self.serial_worker = Some(worker);
        Ok(true)
    }

    fn take_serial_worker(&mut self) -> Result<Box<Worker>> {
        self.serial_worker.take().map_or_else(|| Worker::new().map(Box::new), Ok)
    }

    /// `None` if the command is worth several threads or blocking in time, or if its size is not known.
    fn resolve(
        &self,
        command: &Command,
        repeat: &Repeat,
        addresses: &mut Addresses,
    ) -> Option<SerialCommand> {
        let (first, threads) = (addresses.all.len(), self.pool.current_num_threads());
        let mut add = |(buffer, offset): (BufferId, usize), bytes| {
            let stride = repeat.stride(buffer);
            for pass in repeat.passes.saturating_sub(2)..repeat.passes {
                span(&self.buffers, stride.moved(buffer, pass), offset, bytes);
            }
            let steps = match stride {
                Stride::Onwards(bytes) => [bytes, bytes],
                Stride::ThereAndBack(bytes) => [bytes, -bytes],
            };
            addresses.moving.extend((steps != [0, 0]).then_some((addresses.all.len(), steps)));
            addresses.all.push(span(&self.buffers, buffer, offset, bytes));
        };
        let is_small = |bytes| Cuts::of_bytes(bytes, threads).1 == 1;
        match *command {
            Command::Copy { from, to, bytes } if is_small(bytes) => {
                [from, to].into_iter().for_each(|end| add(end, bytes));
                Some(SerialCommand::Copy { buffers: first, bytes })
            }
            Command::Launch(ref launch) => {
                let task = compiled(&self.programs, launch.program);
                let (strategy, buffers) =
                    (&task.strategy, &repeat.body.buffers[launch.buffers.clone()]);
                let bounds = strategy.task.domain.iter().map(|axis| match (axis.start, axis.end) {
                    (Bound::Const(start), Bound::Const(end)) => Some([start, end]),
                    _ => None,
                });
                let bounds = bounds.collect::<Option<Vec<_>>>()?;
                let division = Division::of(strategy, &bounds, threads)
                    .filter(|cut| cut.parts == 1 && !outgrows_cache(strategy, cut))?;
                for (&buffer, slot) in buffers.iter().zip(&strategy.task.slots) {
                    add((buffer, 0), slot.layout.bytes());
                }
                let call = ResolvedLaunch {
                    task,
                    arguments: std::ptr::null(),
                    is_replay: launch.is_replay,
                    tag: launch.tag,
                    division,
                    buffers: first,
                    bounds: 0,
                };
                Some(SerialCommand::Launch(call, bounds, launch.arguments.start))
            }
            _ => None,
        }
    }
}

impl SerialCommand {
    /// # Safety
    ///
    /// The buffers and the arguments are those of a pass, and the worker has room for the task.
    #[inline]
    unsafe fn run(
        &mut self,
        (worker, number): (*mut Worker, usize),
        buffers: &[*mut u8],
        arguments: &[u64],
    ) {
        // SAFETY: as the caller promises.
        unsafe {
            match *self {
                Self::Launch(ref mut call, ref bounds, first) => {
                    call.arguments = arguments[first..].as_ptr();
                    Worker::run_whole(worker, (call, number), &buffers[call.buffers..], bounds);
                }
                Self::Copy { buffers: first, bytes } => {
                    buffers[first + 1].copy_from_nonoverlapping(buffers[first], bytes)
                }
            }
        }
    }
}
