//! Lends regions of a card to external fields, several at once.

use costate::dynamic::{DynField, OpenLoan};
use pyo3::prelude::*;

use super::{Buffer, Region};
use crate::host::Host;

/// Dropping it ends the loans, and so waits for the device.
#[derive(Default)]
pub struct Loans {
    open: Vec<OpenLoan>,
    /// Each stands in for a region that is not aligned. One that is writable has that region's address.
    copies: Vec<(Buffer, Option<u64>)>,
}

// SAFETY: it is only ever moved into and out of `Python::detach`, which stays on its thread.
unsafe impl Send for Loans {}

impl Loans {
    /// # Safety
    ///
    /// The regions are on the runtime's card and have the bytes of their fields. All work on them has ended, and
    /// they are valid while the result lives.
    pub unsafe fn open(
        host: &Host,
        ports: &[(DynField, Region)],
        is_writable: bool,
    ) -> costate::Result<Self> {
        let mut loans = Self::default();
        for &(port, given) in ports {
            let card = host.cuda.as_ref().expect("only a runtime on CUDA accepts a region");
            // SAFETY: the caller vouches for the region.
            let copy = unsafe { card.aligned_copy(given) }?;
            let region = copy.as_ref().map_or(given, |copy| copy.region);
            loans.copies.extend(copy.map(|copy| (copy, is_writable.then_some(given.address))));
            loans.open.push(by_number!(port.element_type().scalar(), T => {
                let port = port.of::<T>().expect("these are its scalars");
                // SAFETY: as above, and a copy is dropped after the loans.
                unsafe { host.rt.open_loan(port, card.memory(region, is_writable)) }?
            }, else unreachable!("a port holds numbers")));
        }
        Ok(loans)
    }

    /// See [`OpenLoan::withdraw`].
    pub fn withdraw(&mut self) -> costate::Result<()> {
        self.open.iter_mut().rev().try_for_each(OpenLoan::withdraw)
    }

    /// Ends them without the GIL.
    pub fn wait(self, py: Python, host: &Host) -> PyResult<()> {
        if self.open.is_empty() { Ok(()) } else { host.run(py, |_| self.end()) }
    }

    pub fn end(mut self) -> costate::Result<()> {
        self.withdraw()?;
        self.open.drain(..).try_for_each(OpenLoan::end)?;
        let mut written = self.copies.iter().filter_map(|(copy, to)| Some((copy, (*to)?)));
        // SAFETY: the caller of `open` vouches for the region, and the loans have ended.
        written.try_for_each(|(copy, address)| unsafe { copy.copy_to(address) })
    }
}
