//! The memory of buffers. They are cut from large mappings, so that small ones get huge pages too.

use std::rc::Rc;

use memmap2::MmapRaw;

use crate::{
    codegen::host,
    error::{Error, Result},
    ir::Layout,
};

/// A vector load may reach this far before or past a buffer, for lanes that are off: 32 lanes of 16
/// scalars of 8 bytes. Within a mapping it reaches a neighbour, which does no harm.
const GUARD_BYTES: usize = 32 * 16 * 8;
const SLAB_BYTES: usize = 32 << 20;

/// Zeroed bytes, aligned to `Layout::ALIGNMENT`, with readable bytes on both sides.
pub struct Region {
    mapping: Rc<MmapRaw>,
    offset: usize,
    pub bytes: usize,
}

impl Region {
    /// A mapping of its own, whose pages take no memory until they are touched.
    pub fn new(bytes: usize) -> Result<Self> {
        let mapping = memmap2::MmapMut::map_anon(bytes + 2 * GUARD_BYTES)
            .map_err(|_| Error::OutOfMemory { bytes })?;
        Ok(Self { mapping: Rc::new(mapping.into()), offset: GUARD_BYTES, bytes })
    }

    pub fn start(&self) -> *mut u8 {
        self.mapping.as_mut_ptr().wrapping_add(self.offset)
    }

    /// Splits off the first `bytes`, and leaves a cache line unused after them: arrays whose size
    /// is a power of two would else all compete for the same sets of the cache.
    fn take(&mut self, bytes: usize) -> Option<Self> {
        let used = bytes.next_multiple_of(Layout::ALIGNMENT) + Layout::ALIGNMENT;
        self.bytes = self.bytes.checked_sub(used)?;
        self.offset += used;
        Some(Self { mapping: self.mapping.clone(), offset: self.offset - used, bytes })
    }
}

#[cfg(target_os = "linux")]
impl Drop for Region {
    /// Gives back the pages that no neighbour shares, since one of those may keep the mapping.
    fn drop(&mut self) {
        let page = rustix::param::page_size();
        let (start, end) =
            (self.offset.next_multiple_of(page), (self.offset + self.bytes) / page * page);
        if start < end && Rc::strong_count(&self.mapping) > 1 {
            // SAFETY: the pages lie within this region, which nothing uses any more.
            let _ = unsafe {
                self.mapping.unchecked_advise_range(
                    memmap2::UncheckedAdvice::DontNeed,
                    start,
                    end - start,
                )
            };
        }
    }
}

#[derive(Default)]
pub struct Slabs {
    rest: Option<Region>,
}

impl Slabs {
    pub fn allocate(&mut self, bytes: usize) -> Result<Region> {
        if let Some(region) = self.rest.as_mut().and_then(|rest| rest.take(bytes)) {
            return Ok(region);
        }
        if !host::has_room_for(bytes) {
            return Err(Error::OutOfMemory { bytes });
        }
        let is_large = bytes > SLAB_BYTES / 4;
        let mut slab = Region::new(if is_large { bytes } else { SLAB_BYTES - 2 * GUARD_BYTES })?;
        #[cfg(target_os = "linux")]
        let _ = slab.mapping.advise(memmap2::Advice::HugePage);
        if is_large {
            return Ok(slab);
        }
        let region = slab.take(bytes).ok_or(Error::OutOfMemory { bytes });
        self.rest = Some(slab);
        region
    }
}
