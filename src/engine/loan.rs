//! Lets someone else's memory serve as the buffer of a version, for a while.
//!
//! Like any buffer, it may pass from one version to another, and a tape may still hold it when the
//! loan ends. That holder inherits a copy, and the memory gets the contents that are current.

use std::{cell::Cell, rc::Rc};

use super::{Queue, Version, pool::Buffer, slab::Slab};
use crate::{
    codegen::{BufferId, Foreign},
    error::{Error, Result},
};

/// It is shared by the borrower and by at most one `Buffer`.
pub struct Loan {
    id: BufferId,
    bytes: usize,
    pub is_writable: bool,
    has_ended: Cell<bool>,
    /// What a version that outlives the loan gets in place of the lent memory.
    owned_copy: Cell<Option<Buffer>>,
}

impl Loan {
    pub fn has_ended(&self) -> bool {
        self.has_ended.get()
    }

    /// The copy that takes the place of the memory, if there was room for one.
    pub(super) fn take_owned_copy(&self) -> Result<Buffer> {
        self.owned_copy.take().ok_or(Error::OutOfMemory { bytes: self.bytes })
    }
}

impl Queue {
    /// A version with the contents of `memory`, or the reason why the device cannot use it.
    ///
    /// # Safety
    ///
    /// As for `Backend::adopt`, until `release_loan` has returned.
    pub unsafe fn begin_loan(
        &mut self,
        memory: Foreign,
        bytes: usize,
        is_writable: bool,
    ) -> Result<(Rc<Loan>, Version), String> {
        // SAFETY: the caller vouches for it, and `State::writable` heeds `is_writable`.
        let id = unsafe { self.backend.adopt(memory, bytes) }?;
        let (has_ended, owned_copy) = Default::default();
        let loan = Rc::new(Loan { id, bytes, is_writable, has_ended, owned_copy });
        Ok((loan.clone(), Version::new(Buffer::lent(id, bytes, loan))))
    }

    /// Queues what leaves `last` in the memory, if that is writable. Whatever fails, no later command uses it.
    pub fn end_loan(&mut self, loan: &Rc<Loan>, last: Option<Version>) -> Result<()> {
        let outcome = self.queue_return(loan, last.filter(|_| loan.is_writable));
        loan.has_ended.set(true);
        outcome
    }

    /// After `end_loan`, waits until the device has let go of the memory, whatever fails.
    pub fn release_loan(&mut self, loan: &Loan) -> Result<()> {
        let submitted = self.submit();
        self.backend.release(loan.id);
        submitted
    }

    fn queue_return(&mut self, loan: &Rc<Loan>, last: Option<Version>) -> Result<()> {
        // Making it whole may bring it the memory back.
        let source = last.as_ref().map(|last| last.buffer(self, loan.bytes)).transpose()?;
        let source = source.zip(last).filter(|&(id, _)| id != loan.id);
        let whole = Slab::whole(loan.bytes);
        let is_held = Rc::strong_count(loan) > 1;
        let owned_copy = is_held.then(|| whole.extract(self, loan.id)).transpose();
        // The owner gets the result even if there is no room for that copy.
        let returned = source.map_or(Ok(()), |(id, _last)| whole.insert(self, loan.id, id));
        owned_copy.map(|owned_copy| loan.owned_copy.set(owned_copy)).and(returned)
    }
}
