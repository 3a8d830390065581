//! The contents of a storage at one moment.
//!
//! Holding a `Version` is the one way to keep old contents, for adjoints, checkpoints and snapshots
//! alike: a write to a version that is shared leaves the old bytes with its other holders.

use std::{cell::RefCell, rc::Rc};

use super::{Queue, pool::Buffer, slab::Slab};
use crate::{codegen::BufferId, error::Result};

#[derive(Clone)]
pub struct Version(Rc<RefCell<Allocation>>);

struct Allocation {
    buffer: Buffer,
    /// If present, the buffer holds only the bytes of this slab, and the rest are those of the
    /// other version. Of all the versions so linked, one is whole.
    patches: Option<(Slab, Version)>,
    /// The bytes in the patches that lead here.
    patched_bytes: usize,
}

impl Version {
    pub fn new(buffer: Buffer) -> Self {
        Self(Rc::new(RefCell::new(Allocation { buffer, patches: None, patched_bytes: 0 })))
    }

    pub fn is_shared(&self) -> bool {
        Rc::strong_count(&self.0) > 1
    }

    /// Nobody else would see a write to its buffer.
    #[inline]
    pub(super) fn is_writable(&self) -> bool {
        !self.is_shared() && !self.is_read_only()
    }

    /// A part of a whole version that is never written again, as a version of its own.
    pub(super) fn slice(&self, offset: usize, bytes: usize) -> Self {
        let id = BufferId { offset, ..self.0.borrow().buffer.id };
        Self::new(Buffer::slice(id, bytes, self.clone()))
    }

    /// Those of its buffer, which may be a patch.
    pub fn bytes(&self) -> usize {
        self.0.borrow().buffer.bytes
    }

    /// Its buffer is memory that was lent only to be read.
    pub fn is_read_only(&self) -> bool {
        self.0.borrow().buffer.is_read_only()
    }

    /// The buffer that holds the contents, until another version linked to this one is asked. If it
    /// has fewer than `bytes`, as that of a pool which has grown since, zeros are added.
    #[inline]
    pub fn buffer(&self, queue: &mut Queue, bytes: usize) -> Result<BufferId> {
        let ready = match &*self.0.borrow() {
            Allocation { buffer, patches: None, .. } if buffer.bytes >= bytes => {
                buffer.current_id()
            }
            _ => None,
        };
        ready.map_or_else(|| self.prepare_buffer(queue, bytes), Ok)
    }

    #[cold]
    fn prepare_buffer(&self, queue: &mut Queue, bytes: usize) -> Result<BufferId> {
        if self.0.borrow().patches.is_some() {
            self.make_whole(queue)?;
        }
        let own = &mut self.0.borrow_mut().buffer;
        own.renew()?;
        if own.bytes < bytes {
            let longer = queue.zeros(bytes)?;
            Slab::whole(own.bytes).insert(queue, longer.id, own.id)?;
            *own = longer;
        }
        Ok(own.id)
    }

    /// Whether the two are clones, and so have the same contents.
    pub fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    /// As [`is`](Self::is), where `None` stands for zeros.
    pub fn are_same(a: Option<&Self>, b: Option<&Self>) -> bool {
        a.zip(b).map_or(a.is_none() && b.is_none(), |(a, b)| a.is(b))
    }

    /// The same contents, in a buffer that no other version is linked to.
    pub fn duplicate(&self, queue: &mut Queue) -> Result<Self> {
        let id = self.buffer(queue, 0)?;
        let bytes = self.0.borrow().buffer.bytes;
        Slab::whole(bytes).extract(queue, id).map(Self::new)
    }

    /// Applies the patches between the whole version and this one, and turns each around.
    fn make_whole(&self, queue: &mut Queue) -> Result<()> {
        let other = |version: &Self| version.0.borrow().patches.clone().map(|(_, other)| other);
        let chain: Vec<_> = std::iter::successors(Some(self.clone()), other).collect();
        for link in chain.windows(2).rev() {
            let (mut patch, mut whole) = (link[0].0.borrow_mut(), link[1].0.borrow_mut());
            let Some((slab, _)) = patch.patches else { continue };
            whole.buffer.renew()?;
            let undo = slab.extract(queue, whole.buffer.id)?;
            slab.insert(queue, whole.buffer.id, patch.buffer.id)?;
            patch.buffer = std::mem::replace(&mut whole.buffer, undo);
            patch.patches = None;
            whole.patches = Some((slab, link[0].clone()));
        }
        Ok(())
    }

    /// A version with the same contents, of which the bytes in `written` may be changed.
    ///
    /// The new one takes over the buffer, which is in the cache, and this one gets the copy.
    pub(super) fn writable_successor(
        &self,
        queue: &mut Queue,
        written: Option<Slab>,
    ) -> Result<Self> {
        if self.is_read_only() {
            return self.duplicate(queue);
        }
        let id = self.buffer(queue, 0)?;
        let mut old = self.0.borrow_mut();
        // A holder of the oldest version keeps all later patches alive, so chains are cut.
        let room = old.buffer.bytes.saturating_sub(old.patched_bytes);
        let patch = written.filter(|slab| slab.size() <= room);
        let copy = patch.unwrap_or(Slab::whole(old.buffer.bytes)).extract(queue, id)?;
        let new = Self::new(std::mem::replace(&mut old.buffer, copy));
        if let Some(slab) = patch {
            new.0.borrow_mut().patched_bytes = old.patched_bytes + slab.size();
            old.patches = Some((slab, new.clone()));
        }
        Ok(new)
    }
}

impl Drop for Allocation {
    /// Unlinks a chain in a loop: by recursion, a long one would overflow the stack.
    fn drop(&mut self) {
        let mut next = self.patches.take();
        while let Some(contents) = next.and_then(|(_, version)| Rc::into_inner(version.0)) {
            next = contents.borrow_mut().patches.take();
        }
    }
}
