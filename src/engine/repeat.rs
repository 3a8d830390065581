//! Runs many passes of a loop of launches for the bookkeeping of one.
//!
//! Launch by launch, each write asks who shares its version, and takes a buffer from the pool if anyone does. In
//! a loop the answers are the same in every pass, so they are worked out once. A write that needs another buffer
//! gets an *array* of them, with one buffer, or with two that take turns, or with one for each pass if the tape
//! keeps what it writes. The commands of a pass then differ from those of the last only by constant strides.

use std::ops::{Range, RangeInclusive};

use rustc_hash::FxHashMap;

use super::{Engine, Operand, Program, State, Version};
use crate::{
    codegen::{Batch, BufferId, Command, Repeat, Stride},
    error::Result,
    fields::StorageKey,
    ir::Layout,
};

/// The most bytes that one run keeps, and the most launches in it.
const MOST_BYTES: usize = 64 << 20;
const MOST_LAUNCHES: usize = 1 << 14;
/// Fewer passes are quicker one launch at a time.
const LEAST_PASSES: usize = 4;
/// A CPU and a GPU can copy this many bytes in the time that the bookkeeping of one launch takes.
const BYTES_PER_CPU_LAUNCH: usize = 2 << 10;
const BYTES_PER_GPU_LAUNCH: usize = 64 << 10;

/// One statement of a pass.
pub enum Statement<'a> {
    Launch {
        program: &'a Program,
        /// Among those of the pass.
        arguments: Range<usize>,
        /// If present, the numbers of the given series that stand in for the operands that are no adjoints.
        kept: Option<Range<usize>>,
    },
    /// Holds on to the contents that the operand has at this point.
    Keep(&'a Operand),
}

/// A version of a storage for each pass.
#[derive(Clone)]
pub struct Series {
    all: Version,
    offset: usize,
    /// Zero if all passes have the same.
    stride: isize,
    bytes: usize,
}

impl Series {
    /// The passes from `last` down to the first.
    pub fn backwards_from(&self, last: usize) -> Self {
        let offset = self.offset.wrapping_add_signed(self.stride * last as isize);
        Self { all: self.all.clone(), offset, stride: -self.stride, ..*self }
    }

    pub fn first(&self) -> Version {
        if self.stride == 0 { self.all.clone() } else { self.all.slice(self.offset, self.bytes) }
    }
}

/// Where an operand lies in a pass.
#[derive(Clone, Copy)]
enum Home {
    /// In the buffer that the state has.
    State {
        key: StorageKey,
        bytes: usize,
    },
    /// In the array's buffer for this pass, or else for the one before.
    Array {
        number: usize,
        is_previous: bool,
    },
    Given(usize),
}

#[derive(Default)]
struct Array {
    bytes: usize,
    is_kept: bool,
    /// A pass starts from what the last one left in it.
    is_carried: bool,
    /// The storage that has its contents here at the end of a pass.
    result: Option<StorageKey>,
}

impl Array {
    /// Large buffers are staggered, or those of one size would compete for the same sets of a cache.
    fn stride(&self) -> usize {
        const LARGE_ALIGNMENT: usize = 4 * Layout::ALIGNMENT;
        match self.bytes {
            ..4096 => self.bytes.max(1).next_multiple_of(Layout::ALIGNMENT),
            _ => (self.bytes + 1).next_multiple_of(LARGE_ALIGNMENT),
        }
    }

    fn buffers(&self, passes: usize) -> usize {
        usize::from(self.is_carried) + if self.is_kept { passes } else { 1 }
    }

    /// The offset of the buffer for the first pass, or for the one before it, and how that moves on.
    fn motion(&self, is_previous: bool) -> (usize, Stride) {
        let (bytes, is_second) = (self.stride() as isize, self.is_carried && !is_previous);
        let stride = match (self.is_kept, self.is_carried) {
            (true, _) => Stride::Onwards(bytes),
            (false, true) => Stride::ThereAndBack(if is_second { -bytes } else { bytes }),
            (false, false) => Stride::Onwards(0),
        };
        (usize::from(is_second) * self.stride(), stride)
    }
}

enum PlacedCommand<'a> {
    Launch(&'a Program, Range<usize>, Vec<Home>),
    Copy([Home; 2], usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Touch {
    Read,
    /// A read by a launch that writes the next version, which therefore needs another buffer.
    ReadReplaced,
    Keep,
    Update,
    Replace,
}

impl Touch {
    fn of(operand: &Operand) -> Self {
        match operand.footprint {
            footprint if footprint.replaces => Self::Replace,
            footprint if footprint.writes => Self::Update,
            _ if operand.is_replaced => Self::ReadReplaced,
            _ => Self::Read,
        }
    }

    fn writes(self) -> bool {
        matches!(self, Self::Update | Self::Replace)
    }
}

/// A pass, with a home for each operand.
#[derive(Default)]
pub struct LoopBody<'a> {
    commands: Vec<PlacedCommand<'a>>,
    arrays: Vec<Array>,
    /// By `Statement::Keep`.
    kept: Vec<Home>,
    /// The storages that stay in the state's own buffers, with their bytes, and whether they are written.
    resident: Vec<(StorageKey, usize, bool)>,
}

/// The home of one touch, and where to copy its contents from before it.
type Placement = (Home, Option<Home>);

impl<'a> LoopBody<'a> {
    /// `None` if some launch has to be looked after in each pass.
    pub fn plan(statements: &[Statement<'a>]) -> Option<Self> {
        let mut touches = FxHashMap::<_, Vec<_>>::default();
        let mut note = |operand: &'a Operand, touch| {
            touches.entry(operand.key).or_default().push((operand, touch));
        };
        for statement in statements {
            match *statement {
                Statement::Launch { program, .. } if !program.is_fixed() => return None,
                Statement::Launch { program, ref kept, .. } => (program.operands.iter())
                    .filter(|operand| kept.is_none() || operand.key.adjoint)
                    .for_each(|operand| note(operand, Touch::of(operand))),
                Statement::Keep(operand) => note(operand, Touch::Keep),
            }
        }
        let mut body = Self::default();
        let mut placements = FxHashMap::default();
        for (key, touches) in touches {
            placements.insert(key, body.place(&touches)?.into_iter());
        }
        let mut next = |operand: &Operand| {
            placements.get_mut(&operand.key).and_then(Iterator::next).expect("it has been placed")
        };
        for statement in statements {
            match *statement {
                Statement::Launch { program, ref arguments, ref kept } => {
                    let mut given = kept.clone().unwrap_or_default();
                    let homes = program.operands.iter().map(|operand| {
                        let number = if operand.key.adjoint { None } else { given.next() };
                        number.map_or_else(|| next(operand).0, Home::Given)
                    });
                    body.commands.push(PlacedCommand::Launch(
                        program,
                        arguments.clone(),
                        homes.collect(),
                    ));
                }
                Statement::Keep(operand) => {
                    let (home, source) = next(operand);
                    body.commands.extend(
                        source.map(|from| PlacedCommand::Copy([from, home], operand.bytes)),
                    );
                    body.kept.push(home);
                }
            }
        }
        Some(body)
    }

    /// Finds homes for all touches of one storage. `None` if the tape would keep only patches of it.
    fn place(&mut self, touches: &[(&Operand, Touch)]) -> Option<Vec<Placement>> {
        let (key, bytes, count) = (touches[0].0.key, touches[0].0.bytes, touches.len());
        // The touches after one and before it, all the way round the loop.
        let around = |at: usize| (1..count).map(move |distance| touches[(at + distance) % count]);
        let is_fresh = |at: usize| {
            let mut since_write = around(at).rev().take_while(|(_, touch)| !touch.writes());
            touches[at].1 == Touch::Replace && since_write.any(|(_, touch)| touch != Touch::Read)
        };
        let (first, fresh) = (self.arrays.len(), (0..count).filter(|&at| is_fresh(at)).count());
        self.arrays.resize_with(first + fresh, || Array { bytes, ..Array::default() });
        let mut home = Home::State { key, bytes };
        if let Some(last) = self.arrays[first..].last_mut() {
            (last.result, last.is_carried) = (Some(key), !is_fresh(0));
            home = Home::Array { number: first + fresh - 1, is_previous: true };
        } else {
            self.resident.push((key, bytes, touches.iter().any(|(_, touch)| touch.writes())));
        }

        let (mut numbers, mut copy, mut placements) = (first.., None, Vec::new());
        for (at, &(_, touch)) in touches.iter().enumerate() {
            if is_fresh(at) {
                home = Home::Array { number: numbers.next()?, is_previous: false };
            }
            copy = copy.filter(|_| !touch.writes());
            let next_write = around(at).find(|(_, touch)| touch.writes());
            placements.push(match (touch, next_write, home) {
                (Touch::Keep, Some((writer, Touch::Update)), _) if writer.can_be_patched() => {
                    return None;
                }
                (Touch::Keep, Some((_, Touch::Update)), _) => match copy {
                    Some(copy) => (copy, None),
                    None => {
                        self.arrays.push(Array { bytes, is_kept: true, ..Array::default() });
                        let number = self.arrays.len() - 1;
                        (*copy.insert(Home::Array { number, is_previous: false }), Some(home))
                    }
                },
                (Touch::Keep, _, Home::Array { number, .. }) => {
                    self.arrays[number].is_kept = true;
                    (home, None)
                }
                _ => (home, None),
            });
        }
        Some(placements)
    }

    /// The numbers of passes, of those that are `left`, that one run is good for. The range may be empty.
    pub fn passes(&self, left: usize, engine: &Engine) -> RangeInclusive<usize> {
        let kept = self.arrays.iter().filter(|array| array.is_kept).map(Array::stride);
        let copies =
            |array: &Array| usize::from(array.is_carried) + usize::from(array.result.is_some());
        let copied: usize = self.arrays.iter().map(|array| copies(array) * array.bytes).sum();
        let launches = self.commands.len().max(1);
        let most = (MOST_BYTES / kept.sum::<usize>().max(1)).min(MOST_LAUNCHES / launches);
        let per_launch =
            if engine.queue.is_gpu { BYTES_PER_GPU_LAUNCH } else { BYTES_PER_CPU_LAUNCH };
        LEAST_PASSES.max(copied / (per_launch * launches))..=most.min(left)
    }

    /// Queues `passes` passes, and moves `state` past them. `arguments` has those of each pass in turn. Gives a
    /// series for each `Statement::Keep`.
    pub fn run(
        &self,
        engine: &mut Engine,
        state: &mut State,
        (passes, arguments): (usize, &[u64]),
        given: &[Series],
        is_replay: bool,
    ) -> Result<Vec<Series>> {
        engine.note_launch();
        let queue = &mut engine.queue;
        // Every buffer is taken from the pool before the temporaries are, since those go back at once.
        for &(key, bytes, is_written) in &self.resident {
            let version = state.current(queue, key, bytes)?;
            version.buffer(queue, bytes)?;
            if is_written && !version.is_writable() {
                *version = version.writable_successor(queue, None)?;
            }
        }
        given.iter().try_for_each(|series| series.all.buffer(queue, series.bytes).map(drop))?;
        let mut arrays = Vec::new();
        for array in &self.arrays {
            let buffer = queue.buffer(array.buffers(passes) * array.stride())?;
            if let Some(key) = array.result.filter(|_| array.is_carried) {
                let from = state.current(queue, key, array.bytes)?.buffer(queue, array.bytes)?;
                queue.push(Command::Copy {
                    from: (from, 0),
                    to: (buffer.id, 0),
                    bytes: array.bytes,
                })?;
            }
            arrays.push((buffer.id, Version::new(buffer)));
        }

        let (mut batch, mut strides) = (Batch::default(), FxHashMap::default());
        for command in &self.commands {
            let mut locate = |home| {
                let (whole, (offset, stride)) = match home {
                    Home::State { key, bytes } => {
                        return state.current(queue, key, bytes)?.buffer(queue, bytes);
                    }
                    Home::Array { number, is_previous } => {
                        (arrays[number].0, self.arrays[number].motion(is_previous))
                    }
                    Home::Given(number) => {
                        let Series { ref all, offset, stride, bytes } = given[number];
                        (all.buffer(queue, bytes)?, (offset, Stride::Onwards(stride)))
                    }
                };
                let id = BufferId { offset, ..whole };
                strides.insert(id, stride);
                Ok(id)
            };
            match *command {
                PlacedCommand::Launch(program, ref arguments, ref homes) => {
                    let buffers =
                        homes.iter().map(|&home| locate(home)).collect::<Result<Vec<_>>>()?;
                    program.append_to(&mut batch, queue, &buffers, (arguments, is_replay))?;
                }
                PlacedCommand::Copy([from, to], bytes) => {
                    let (from, to) = ((locate(from)?, 0), (locate(to)?, 0));
                    batch.commands.push(Command::Copy { from, to, bytes });
                }
            }
        }
        queue.repeat(&Repeat { body: &batch, strides: &strides, passes, arguments })?;

        for (array, (whole, _)) in self.arrays.iter().zip(&arrays) {
            let Some(key) = array.result else { continue };
            let (offset, stride) = array.motion(false);
            let from = stride.moved(BufferId { offset, ..*whole }, passes - 1);
            let to = queue.buffer(array.bytes)?;
            queue.push(Command::Copy { from: (from, 0), to: (to.id, 0), bytes: array.bytes })?;
            state.set(key, Some(Version::new(to)));
        }
        let series = |&home| match home {
            Home::State { key, bytes } => Ok(Series {
                all: state.current(queue, key, bytes)?.clone(),
                offset: 0,
                stride: 0,
                bytes,
            }),
            Home::Array { number, is_previous } => {
                let (array, all) = (&self.arrays[number], arrays[number].1.clone());
                let (offset, stride) = (array.motion(is_previous).0, array.stride() as isize);
                Ok(Series { all, offset, stride, bytes: array.bytes })
            }
            Home::Given(_) => unreachable!("only a launch reads a given series"),
        };
        self.kept.iter().map(series).collect()
    }
}
