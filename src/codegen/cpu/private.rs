//! A thread's copy of a slot to which any iteration can add.
//!
//! Each part of a launch owns a share of the slot's cells, and adds to those in place. Its other terms
//! go to its copy. Afterwards each owner adds up what the copies hold for its cells, always in the same
//! order. Only the cache lines that got a term pass between cores, and only their own thread writes them.

use std::ops::Range;

use super::{division::Cuts, memory::HostAllocation};
use crate::{
    error::Result,
    ir::{Arrangement, Layout, Type},
};

const LINE: usize = Layout::ALIGNMENT;
/// Most of the touched range of a copy is zeros, which are passed over this many lines at a time.
const LINES_IN_PIECE: usize = 16;
/// The bytes that make a merge worth sharing.
const GRAIN_BYTES: usize = 8 << 10;
/// Merging a slot up to this size whole costs less than telling its cells apart.
const UNTRACKED_BYTES: usize = 4096;
/// The bytes of a slot that a core's own cache can be expected to hold.
const CACHED_BYTES: usize = 512 << 10;

/// What the generated code knows of a private slot.
#[repr(C, align(128))]
#[derive(Clone, Copy)]
pub struct CopyView {
    /// Where the terms for others' cells go.
    pub start: *mut u8,
    /// The first and the last cell that the part adds to in place.
    pub owned: [i64; 2],
    /// The first and the last cell that it may have added to in the copy.
    pub touched: [i64; 2],
}

impl CopyView {
    /// For a launch in one part, which adds all its terms to `buffer`.
    #[inline]
    pub fn in_place(buffer: *mut u8) -> Self {
        Self { start: buffer, owned: [0, i32::MAX.into()], touched: [0; 2] }
    }
}

/// On cache lines of its own, since other threads read it.
#[repr(align(128))]
pub struct PrivateCopy {
    memory: HostAllocation,
    touched: Range<usize>,
    /// The runs of whole lines of `memory` that are not zero, in order.
    filled: Vec<Range<usize>>,
}

impl PrivateCopy {
    pub fn new(bytes: usize) -> Result<Self> {
        let memory = HostAllocation::new(bytes.next_multiple_of(LINE))?;
        Ok(Self { memory, touched: 0..0, filled: Vec::new() })
    }

    pub fn bytes(&self) -> usize {
        self.memory.bytes
    }

    /// Clears what the last launch left.
    pub fn open(&mut self, layout: &Layout, part: usize, parts: usize) -> CopyView {
        let start = self.memory.start();
        for run in self.filled.drain(..) {
            // SAFETY: the run is within the copy.
            unsafe { start.add(run.start).write_bytes(0, run.len()) };
        }
        let owned = Cuts::of_cells(layout, parts).share(part, parts, layout.cells());
        let touched = if is_tracked(layout) { [i64::MAX, i64::MIN] } else { [0, i64::MAX] };
        CopyView { start, owned: [owned.start as i64, owned.end as i64 - 1], touched }
    }

    /// Finds the lines that the launch has added to.
    pub fn close(&mut self, layout: &Layout, &CopyView { touched: [first, last], .. }: &CopyView) {
        let within = |cell: i64| cell.clamp(0, layout.cells() as i64) as usize;
        let end = within(last.saturating_add(1));
        self.touched = within(first).min(end)..end;
        let (cells, is_planar) = (&self.touched, layout.arrangement() == Arrangement::Planar);
        // SAFETY: the copy is aligned, initialised, and not being written.
        let lines: &[[u64; LINE / 8]] =
            unsafe { std::slice::from_raw_parts(self.memory.start().cast(), self.bytes() / LINE) };
        for plane in 0..if is_planar { layout.types().len() } else { 1 } {
            let byte = |cell| layout.offset(plane) + cell * layout.stride(plane);
            let range = byte(cells.start) / LINE..byte(cells.end).div_ceil(LINE);
            let pieces =
                lines[range.clone()].chunks(LINES_IN_PIECE).zip(range.step_by(LINES_IN_PIECE));
            for (piece, first) in pieces.filter(|(piece, _)| !is_zero(piece.as_flattened())) {
                for (_, number) in piece.iter().zip(first..).filter(|(line, _)| !is_zero(*line)) {
                    match self.filled.last_mut() {
                        Some(run) if run.end == number * LINE => run.end += LINE,
                        _ => self.filled.push(number * LINE..(number + 1) * LINE),
                    }
                }
            }
        }
    }
}

fn is_zero(words: &[u64]) -> bool {
    words.iter().fold(0, |bits, word| bits | word) == 0
}

/// Whether the generated code heeds `owned` and sets `touched`. Else all terms go to the copy.
pub fn is_tracked(layout: &Layout) -> bool {
    layout.bytes() > UNTRACKED_BYTES
}

/// Whether the merge of a slot is worth more than one thread.
pub fn is_shared(layout: &Layout) -> bool {
    layout.bytes() > GRAIN_BYTES
}

/// Whether each of `shares` threads merges the cells that it owns, and has in its cache. Else they
/// share the touched ones evenly.
pub fn is_merged_by_owners(layout: &Layout, shares: usize) -> bool {
    layout.bytes() / shares <= CACHED_BYTES
}

/// Does one of `shares` shares of adding the copies to `buffer`.
///
/// # Safety
///
/// The buffer has `layout`, for which the copies have been closed, and only the other shares use it.
pub unsafe fn merge(
    layout: &Layout,
    buffer: *mut u8,
    copies: &[&PrivateCopy],
    share: usize,
    shares: usize,
) {
    let mut own = Cuts::of_cells(layout, shares).share(share, shares, layout.cells());
    if !is_merged_by_owners(layout, shares) {
        let used = copies.iter().map(|copy| &copy.touched).filter(|cells| !cells.is_empty());
        let end = used.clone().map(|cells| cells.end).fold(0, usize::max);
        let start = used.map(|cells| cells.start).fold(end, usize::min);
        let cut = |k| start + (end - start) * k / shares;
        own = cut(share)..cut(share + 1);
    }
    for copy in copies {
        let cells = own.start.max(copy.touched.start)..own.end.min(copy.touched.end);
        if !cells.is_empty() {
            // SAFETY: the cells are within the layout, and no other share has any of them.
            unsafe { add_cells(buffer, copy, layout, cells) };
        }
    }
}

/// # Safety
///
/// The buffer and the copy have `layout`, and nothing else uses these cells of the buffer.
unsafe fn add_cells(buffer: *mut u8, copy: &PrivateCopy, layout: &Layout, cells: Range<usize>) {
    let types = layout.types();
    let is_one_array =
        layout.arrangement() == Arrangement::Interleaved && types.iter().all(|&ty| ty == types[0]);
    let arrays = if is_one_array { &types[..1] } else { types };
    for (component, &ty) in arrays.iter().enumerate() {
        let byte = |cell| layout.offset(component) + cell * layout.stride(component);
        let (first, end) = (byte(cells.start), byte(cells.end));
        let stride = if is_one_array { ty.size() } else { layout.stride(component) };
        let runs = &copy.filled[copy.filled.partition_point(|run| run.end <= first)..];
        for run in runs.iter().take_while(|run| run.start < end) {
            let [from, to] =
                [run.start.max(first), run.end.min(end)].map(|at| (at - first).div_ceil(stride));
            let (start, count, step) = (first + from * stride, to - from, stride / ty.size());
            let (sums, terms) =
                (buffer.wrapping_add(start), copy.memory.start().wrapping_add(start));
            // SAFETY: these are scalars of the component in `cells`.
            unsafe {
                match ty {
                    Type::F32 => add::<f32>(sums, terms, count, step, |a, b| a + b),
                    Type::F64 => add::<f64>(sums, terms, count, step, |a, b| a + b),
                    Type::I64 => add::<i64>(sums, terms, count, step, i64::wrapping_add),
                    _ => add::<u32>(sums, terms, count, step, u32::wrapping_add),
                }
            }
        }
    }
}

/// # Safety
///
/// Both pointers lead to `count` values, `step` apart, and nothing else uses the sums.
unsafe fn add<T: Copy>(
    sums: *mut u8,
    terms: *const u8,
    count: usize,
    step: usize,
    plus: impl Fn(T, T) -> T,
) {
    // SAFETY: as the caller promises.
    let one = |k: usize| unsafe {
        let sum = sums.cast::<T>().add(k);
        sum.write(plus(sum.read(), terms.cast::<T>().add(k).read()));
    };
    // Spelled out, so that the common case is vectorised.
    if step == 1 { (0..count).for_each(one) } else { (0..count).for_each(|k| one(k * step)) }
}
