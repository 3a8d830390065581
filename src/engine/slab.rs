//! The bytes of a range of coordinates along one axis, and how they are taken out of a buffer and
//! put back.

use std::sync::Arc;

use super::{Queue, pool::Buffer};
use crate::{
    codegen::{BufferId, Command, Names},
    error::Result,
    ir::{
        Arrangement, Axis, Binary, Bound, Builder, Component, Extent, Layout, Op, Task, Type,
        Values,
    },
};

const WORD: usize = 4;
/// Up to this many bytes, copying a storage is quicker than patching it.
const COPIED_WHOLE: usize = 512;
/// A kernel indexes words with an `i32`.
const MAX_STRIDED_BYTES: usize = WORD << 30;

/// `runs` runs of `bytes` each, `pitch` apart, in a buffer of `total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slab {
    offset: usize,
    bytes: usize,
    runs: usize,
    pitch: usize,
    total: usize,
}

impl Slab {
    pub fn whole(total: usize) -> Self {
        Self { offset: 0, bytes: total, runs: 1, pitch: total, total }
    }

    /// Whether any slab of the layout can be worth taking.
    pub fn suits(layout: &Layout) -> bool {
        layout.bytes() > COPIED_WHOLE
    }

    /// The smallest that holds the cells between these `ends`, if one is at most half the layout.
    pub fn around(layout: &Layout, ends: &[[i64; 2]]) -> Option<Self> {
        if let Some(packing) = layout.packing() {
            return Self::around(&packing.units, &packing.ends_of_units(ends));
        }
        let slabs =
            ends.iter().enumerate().filter_map(|(axis, &ends)| Self::along(layout, axis, ends));
        slabs.filter(|slab| slab.size() <= slab.total / 2).min_by_key(|slab| slab.size())
    }

    fn along(layout: &Layout, axis: usize, [first, last]: [i64; 2]) -> Option<Self> {
        let (extent, total, types) = (layout.axes()[axis], layout.bytes(), layout.types());
        if layout.arrangement() == Arrangement::Tiled && axis + 1 == layout.axes().len() {
            return None;
        }
        let step = layout.cells_per_step(axis) * layout.stride(0);
        let position = |coordinate: i64| {
            (coordinate - i64::from(extent.start)).clamp(0, extent.len as i64) as usize
        };
        let (start, count) = (position(first), position(last + 1) - position(first));
        let (mut runs, mut pitch) =
            (layout.axes()[..axis].iter().map(|outer| outer.len).product(), extent.len * step);
        if layout.arrangement() == Arrangement::Planar && types.len() > 1 {
            let is_regular = runs == 1 && types.iter().all(|ty| ty.size() == types[0].size());
            (runs, pitch) = is_regular.then(|| (types.len(), layout.offset(1)))?;
        }
        // Each width of a strided slab is a kernel to compile, so only a few are used.
        let width = if runs == 1 { count } else { count.next_power_of_two().min(extent.len) };
        let offset = start.min(extent.len - width) * step;
        // Narrow units may end within a word.
        let (offset, end) = (offset / WORD * WORD, (offset + width * step).next_multiple_of(WORD));
        (runs == 1 || total < MAX_STRIDED_BYTES && pitch.is_multiple_of(WORD)).then_some(Self {
            offset,
            bytes: end - offset,
            runs,
            pitch,
            total,
        })
    }

    pub fn size(self) -> usize {
        self.runs * self.bytes
    }

    /// A new buffer with the slab's bytes of `whole`, side by side.
    pub fn extract(self, queue: &mut Queue, whole: BufferId) -> Result<Buffer> {
        let packed = queue.buffer(self.size())?;
        self.transfer(queue, [whole, packed.id], true).map(|()| packed)
    }

    pub fn insert(self, queue: &mut Queue, whole: BufferId, packed: BufferId) -> Result<()> {
        self.transfer(queue, [whole, packed], false)
    }

    fn transfer(self, queue: &mut Queue, buffers: [BufferId; 2], packs: bool) -> Result<()> {
        if self.runs == 1 {
            let (whole, packed) = ((buffers[0], self.offset), (buffers[1], 0));
            let (from, to) = if packs { (whole, packed) } else { (packed, whole) };
            return queue.push(Command::Copy { from, to, bytes: self.bytes });
        }
        let key = (Self { offset: 0, ..self }, packs);
        let program = match queue.slab_programs.get(&key) {
            Some(&program) => program,
            None => {
                let names =
                    Names { kernel: "patch".into(), slots: vec!["whole".into(), "patch".into()] };
                queue.backend.load(&self.task(packs), names)?
            }
        };
        queue.slab_programs.insert(key, program);
        queue.launch_copy(program, &buffers, &[(self.offset / WORD) as u64])
    }

    /// Copies words between the two buffers. Its argument is the first word of the slab.
    fn task(self, packs: bool) -> Task {
        let (mut task, mut b) = (Task::default(), Builder::new(Vec::new()));
        let shape = [self.runs, self.bytes / WORD];
        let [whole, packed] = [&[self.total / WORD][..], &shape].map(|shape| {
            let axes = shape.iter().map(|&len| Extent { start: 0, len }).collect();
            let slot = task.add_slot(Arc::new(Layout::new(
                axes,
                vec![Type::U32],
                Arrangement::Interleaved,
            )));
            Component { slot, index: 0 }
        });
        task.domain =
            shape.map(|len| Axis { start: Bound::Const(0), end: Bound::Const(len as i32) }).into();
        let (indices, first) = (shape.map(|_| b.fresh(Type::I32)), b.bound(Bound::Argument(0)));
        let run = b.binary_with(Binary::Mul, indices[0], (self.pitch / WORD) as f64);
        let within = b.binary(Binary::Add, first, indices[1]);
        let (whole, packed) =
            ((whole, &[b.binary(Binary::Add, run, within)][..]), (packed, &indices[..]));
        let (from, to) = if packs { (whole, packed) } else { (packed, whole) };
        let word = b.load(from.0, from.1, Type::U32);
        b.write(Op::Store(to.0), to.1, word);
        b.finish(&mut task, Values::from_slice(&indices));
        task
    }
}
