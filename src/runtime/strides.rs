//! Copies between the array of a dense field and its buffer, at the speed of memory.
//!
//! The array has the scalars of each element side by side. The buffer may have padding or other fields
//! between the elements, or a plane for each scalar. Either way one side is a strided view of the other.

use std::ops::Range;

use crate::{
    codegen::{Stripes, host},
    engine::{Engine, Version},
    error::Result,
    ir::{Arrangement, Layout},
};

/// A buffer of up to this many bytes is uploaded by a command, which leaves its batch in one piece.
const MOST_QUEUED_BYTES: usize = 256 << 10;
/// So many cells of the array stay in the cache while each plane takes its scalars from them.
const BLOCK_CELLS: usize = 512;

/// Where a field lies in a buffer whose cells are in row-major order.
#[derive(Clone, Copy)]
pub struct Strides {
    cells: usize,
    /// The bytes of the whole buffer.
    bytes: usize,
    /// One, unless each scalar of an element has its own.
    planes: usize,
    /// The start of the field's first plane, and the distance to its next.
    start: usize,
    pitch: usize,
    /// Within a plane: the bytes of a cell, and the start and the number of those that are the field's.
    stride: usize,
    offset: usize,
    width: usize,
    /// The buffer has planes of other fields too.
    has_other_planes: bool,
}

impl Strides {
    /// `None` if the buffer is empty, tiled or compact.
    pub fn of(layout: &Layout, components: Range<usize>) -> Option<Self> {
        if layout.packing().is_some() || layout.cells() == 0 || components.is_empty() {
            return None;
        }
        let (first, count) = (components.start, components.len());
        let size = layout.types()[first].size();
        let interleaved = Self {
            cells: layout.cells(),
            bytes: layout.bytes(),
            planes: 1,
            start: 0,
            pitch: layout.bytes(),
            stride: layout.stride(first),
            offset: layout.offset(first),
            width: count * size,
            has_other_planes: false,
        };
        match layout.arrangement() {
            Arrangement::Tiled => None,
            Arrangement::Interleaved => Some(interleaved),
            Arrangement::Planar => Some(Self {
                planes: count,
                start: layout.offset(first),
                pitch: (layout.cells() * size).next_multiple_of(Layout::ALIGNMENT),
                offset: 0,
                width: size,
                has_other_planes: count < layout.types().len(),
                ..interleaved
            }),
        }
    }

    /// A version in which the field has the contents of `array`, and other fields have zeros.
    pub fn upload(self, engine: &mut Engine, array: &[u8]) -> Result<Version> {
        let queue = &mut engine.queue;
        if self.bytes <= MOST_QUEUED_BYTES {
            let mut image = vec![0; self.bytes];
            self.pack(array, &mut image[self.start..], self.pitch);
            return queue.upload(image).map(Version::new);
        }
        let buffer = match self.has_other_planes {
            true => queue.zeros(self.bytes)?,
            false => queue.buffer(self.bytes)?,
        };
        // Commands on the buffer's old contents come first.
        queue.submit()?;
        for (stripes, part) in self.pieces(queue.backend.staging_bytes()) {
            let mut fill =
                |planes: &mut [u8], pitch| self.pack(&array[part.clone()], planes, pitch);
            queue.backend.write(buffer.id, stripes, &mut fill)?;
        }
        Ok(Version::new(buffer))
    }

    /// Synchronises, and fills `array` with the field's contents in `version`.
    pub fn download(self, engine: &mut Engine, version: &Version, array: &mut [u8]) -> Result<()> {
        let buffer = version.buffer(&mut engine.queue, self.bytes)?;
        engine.synchronise()?;
        let backend = &mut engine.queue.backend;
        self.pieces(backend.staging_bytes()).try_for_each(|(stripes, part)| {
            let part = &mut array[part];
            backend.read(buffer, stripes, &mut |planes, pitch| self.unpack(planes, pitch, part))
        })
    }

    fn element_bytes(self) -> usize {
        self.planes * self.width
    }

    /// Runs of cells that have at most `bytes` in the buffer: where they lie there, and in the array.
    fn pieces(self, bytes: usize) -> impl Iterator<Item = (Stripes, Range<usize>)> {
        let most = bytes / (self.planes * self.stride) / BLOCK_CELLS * BLOCK_CELLS;
        (0..self.cells).step_by(most).map(move |first| {
            let cells = most.min(self.cells - first);
            let stripes = Stripes {
                start: self.start + first * self.stride,
                bytes: cells * self.stride,
                count: self.planes,
                pitch: self.pitch,
            };
            (stripes, first * self.element_bytes()..(first + cells) * self.element_bytes())
        })
    }

    fn pack(self, array: &[u8], planes: &mut [u8], pitch: usize) {
        let Self { stride, offset, width, .. } = self;
        let element = self.element_bytes();
        let cells = host::share_of_thread(array.len() / element, element);
        let planes = planes.chunks_mut(pitch).take(self.planes);
        let shares = in_step(planes.map(|plane| plane.chunks_mut(cells * stride)));
        host::on_threads(array.chunks(cells * element).zip(shares), |(array, mut planes)| {
            if stride == element && self.planes == 1 {
                return planes[0][..array.len()].copy_from_slice(array);
            }
            for (number, block) in array.chunks(BLOCK_CELLS * element).enumerate() {
                for (k, plane) in planes.iter_mut().enumerate() {
                    let cells = &mut plane[number * BLOCK_CELLS * stride..];
                    if stride > width {
                        cells[..block.len() / element * stride].fill(0);
                    }
                    let (from, to) = (&block[k * width..], &mut cells[offset..]);
                    copy_strided((from, element), (to, stride), width, block.len() / element);
                }
            }
        });
    }

    fn unpack(self, planes: &[u8], pitch: usize, array: &mut [u8]) {
        let Self { stride, offset, width, .. } = self;
        let element = self.element_bytes();
        let cells = host::share_of_thread(array.len() / element, element);
        host::on_threads(array.chunks_mut(cells * element).enumerate(), |(share, array)| {
            let planes = &planes[share * cells * stride + offset..];
            if stride == element && self.planes == 1 {
                return array.copy_from_slice(&planes[..array.len()]);
            }
            for (number, block) in array.chunks_mut(BLOCK_CELLS * element).enumerate() {
                let cells = block.len() / element;
                for k in 0..self.planes {
                    let from = &planes[k * pitch + number * BLOCK_CELLS * stride..];
                    copy_strided((from, stride), (&mut block[k * width..], element), width, cells);
                }
            }
        });
    }
}

/// The first item of each iterator, then the second of each, and so on.
fn in_step<I: Iterator>(all: impl Iterator<Item = I>) -> impl Iterator<Item = Vec<I::Item>> {
    let mut all: Vec<_> = all.collect();
    std::iter::from_fn(move || all.iter_mut().map(Iterator::next).collect())
}

/// Copies `count` items of `width` bytes. Each side comes with the distance from one item to the next.
fn copy_strided(
    (from, from_stride): (&[u8], usize),
    (to, to_stride): (&mut [u8], usize),
    width: usize,
    count: usize,
) {
    macro_rules! copy {
        ($width:expr) => {
            for k in 0..count {
                to[k * to_stride..][..$width].copy_from_slice(&from[k * from_stride..][..$width]);
            }
        };
    }
    // A copy of a constant width is a move or two, and no call.
    match width {
        4 => copy!(4),
        8 => copy!(8),
        12 => copy!(12),
        24 => copy!(24),
        _ => copy!(width),
    }
}
