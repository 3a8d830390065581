//! Buffers that return to a pool when dropped: fresh pages cost more than most kernels do.

use std::{cell::RefCell, rc::Rc};

use rustc_hash::FxHashMap;

use super::{Loan, Version};
use crate::{codegen::BufferId, error::Result};

/// Idle buffers may take the pool this far, and a quarter, past the most that was ever in use.
const SLACK: usize = 16 << 20;

pub struct Buffer {
    pub id: BufferId,
    pub bytes: usize,
    owner: BufferSource,
}

enum BufferSource {
    Pool(Pool),
    Lender(Rc<Loan>),
    Slice { _of: Version },
}

impl Buffer {
    pub fn lent(id: BufferId, bytes: usize, loan: Rc<Loan>) -> Self {
        Self { id, bytes, owner: BufferSource::Lender(loan) }
    }

    pub fn slice(id: BufferId, bytes: usize, of: Version) -> Self {
        Self { id, bytes, owner: BufferSource::Slice { _of: of } }
    }

    pub fn is_read_only(&self) -> bool {
        matches!(&self.owner, BufferSource::Lender(loan) if !loan.is_writable)
    }

    /// Its `id`, if that is sure to need no [renewal](Self::renew).
    #[inline]
    pub fn current_id(&self) -> Option<BufferId> {
        (!matches!(self.owner, BufferSource::Lender(_))).then_some(self.id)
    }

    /// Must precede a use of `id`, which means nothing once a loan has ended.
    #[inline]
    pub fn renew(&mut self) -> Result<()> {
        if let BufferSource::Lender(loan) = &self.owner
            && loan.has_ended()
        {
            *self = loan.take_owned_copy()?;
        }
        Ok(())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let BufferSource::Pool(pool) = &self.owner else { return };
        let mut stock = pool.0.borrow_mut();
        stock.idle.entry(self.bytes).or_default().push(self.id);
        stock.idle_bytes += self.bytes;
    }
}

#[derive(Clone, Default)]
pub struct Pool(Rc<RefCell<Stock>>);

#[derive(Default)]
struct Stock {
    /// By size. The last to come back, which is the likeliest to be in a cache, goes out first.
    idle: FxHashMap<usize, Vec<BufferId>>,
    idle_bytes: usize,
    total_bytes: usize,
    most_in_use: usize,
}

impl Pool {
    pub fn reuse(&self, bytes: usize) -> Option<Buffer> {
        let mut stock = self.0.borrow_mut();
        let id = stock.idle.get_mut(&bytes)?.pop()?;
        stock.idle_bytes -= bytes;
        Some(Buffer { id, bytes, owner: BufferSource::Pool(self.clone()) })
    }

    pub fn adopt(&self, id: BufferId, bytes: usize) -> Buffer {
        let mut stock = self.0.borrow_mut();
        stock.total_bytes += bytes;
        stock.most_in_use = stock.most_in_use.max(stock.total_bytes - stock.idle_bytes);
        Buffer { id, bytes, owner: BufferSource::Pool(self.clone()) }
    }

    pub fn idle_bytes(&self) -> usize {
        self.0.borrow().idle_bytes
    }

    /// Whether idle buffers should go before `bytes` more are allocated.
    pub fn is_overstocked(&self, bytes: usize) -> bool {
        let stock = self.0.borrow();
        let needed = stock.most_in_use.max(stock.total_bytes - stock.idle_bytes + bytes);
        stock.total_bytes + bytes > needed + needed / 4 + SLACK
    }

    /// Gives up the idle buffers.
    pub fn drain(&self) -> Vec<BufferId> {
        let mut stock = self.0.borrow_mut();
        stock.total_bytes -= std::mem::take(&mut stock.idle_bytes);
        stock.idle.drain().flat_map(|(_, ids)| ids).collect()
    }
}
