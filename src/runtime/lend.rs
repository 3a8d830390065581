//! Lets a field live in someone else's memory for the length of a closure.

use std::rc::Rc;

use super::{
    Runtime,
    located::Located,
    lock::UserHold,
    memory::{Memory, Size},
    session::Session,
};
use crate::{
    dsl::{AnyElement, Field, Number, refuse_host_call},
    engine::{Loan, Version},
    error::{Error, Result},
    ir::Source,
};

/// A loan under way, from [`Runtime::open_loan`].
#[must_use]
pub struct OpenLoan {
    runtime: Runtime,
    field: Located,
    loan: Option<Rc<Loan>>,
    /// The contents that the field had before, until it has them again.
    before: Option<Option<Version>>,
    /// `None` once it has ended.
    hold: Option<UserHold<Session>>,
}

impl OpenLoan {
    /// Moves the field into a copy, so that a tape which starts now sees no later change that the owner makes to
    /// the memory. The end of the loan copies the field back.
    pub fn move_to_copy(&self) -> Result<()> {
        let (session, key) = (&mut *self.runtime.session()?, self.field.storage().primal());
        if let Some(version) = session.state.get(key).cloned() {
            session.state.set(key, Some(version.duplicate(&mut session.engine.queue)?));
        }
        Ok(())
    }

    /// Gives the field its earlier contents again, and does not wait: launches that are queued may use the memory
    /// until the loan ends. So one wait can serve them and later work.
    pub fn withdraw(&mut self) -> Result<()> {
        let session = &mut *self.runtime.session()?;
        let open = self.loan.as_ref().zip(self.before.take());
        open.map_or(Ok(()), |(loan, before)| session.end_loan(&self.field, loan, before))
    }

    /// Runs all that is queued, and gives the memory back, also if that fails.
    pub fn end(mut self) -> Result<()> {
        self.give_back()
    }

    fn give_back(&mut self) -> Result<()> {
        let Some(_hold) = self.hold.take() else { return Ok(()) };
        let withdrawn = self.withdraw();
        let session = &mut *self.runtime.session()?;
        let released =
            self.loan.take().map_or(Ok(()), |loan| session.engine.queue.release_loan(&loan));
        session.synchronise().and(withdrawn).and(released)
    }
}

impl Drop for OpenLoan {
    fn drop(&mut self) {
        let _ = self.give_back();
    }
}

impl Runtime {
    /// Runs `work` while `field`, from [`external_field`](Self::external_field), lives in `memory`.
    ///
    /// Nothing is copied in. When `work` returns or panics, all that is queued has run, mutable
    /// memory holds the field's last contents, and the field has those again that it had before.
    /// Memory that is not mutable stays as it is, and what kernels write goes to a copy.
    ///
    /// ```
    /// # use costate::{ndarray::array, prelude::*};
    /// # let rt = Runtime::new(Device::interpreter())?;
    /// let x = rt.external_field::<f32>("x", [3])?;
    /// let double = rt.kernel("double", || parallel(3, |i| x.add(i, x.at(i))))?;
    /// let mut values = array![1.0, 2.0, 3.0];
    /// rt.lend(x, &mut values, || double.launch(()))?;
    /// assert_eq!(values, array![2.0, 4.0, 6.0]);
    /// # Ok::<(), costate::Error>(())
    /// ```
    ///
    /// The owner cannot touch the memory meanwhile:
    ///
    /// ```compile_fail,E0502
    /// # use costate::{ndarray::array, prelude::*};
    /// # let rt = Runtime::new(Device::interpreter())?;
    /// # let x = rt.external_field::<f32>("x", [3])?;
    /// let mut values = array![1.0, 2.0, 3.0];
    /// rt.lend(x, &mut values, || Ok(values[0]))?;
    /// # Ok::<(), costate::Error>(())
    /// ```
    #[track_caller]
    pub fn lend<'a, E: AnyElement<Scalar: Number>, R>(
        &self,
        field: Field<E>,
        memory: impl Into<Memory<'a, E::Scalar>>,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        // SAFETY: the loan ends within this call, which no caller can forget to do.
        let loan = unsafe { self.open_loan(field, memory.into()) }?;
        let outcome = work();
        let ended = loan.end();
        outcome.and_then(|result| ended.map(|()| result))
    }

    /// As [`lend`](Self::lend), until the result is ended or dropped.
    ///
    /// # Safety
    ///
    /// The memory stays valid until then, also if the result is forgotten. That does not happen within a closure
    /// of [`on_print`](Self::on_print) or [`interrupt_when`](Self::interrupt_when).
    #[track_caller]
    pub unsafe fn open_loan<E: AnyElement<Scalar: Number>>(
        &self,
        field: Field<E>,
        memory: Memory<E::Scalar>,
    ) -> Result<OpenLoan> {
        let hold = Some(self.lock.hold_for_user()?);
        let session = &mut *self.session()?;
        let field = session.locate(&field, Source::caller())?;
        session.check_loan(&field, &memory.size)?;
        let (bytes, mut loan, mut before) = (field.layout.bytes(), None, None);
        // Memory without bytes has no address that a device could use.
        if bytes > 0 {
            let queue = &mut session.engine.queue;
            // SAFETY: the scalars are as many as the field's, any bits are a number, and the caller keeps them
            // valid until the loan has ended.
            let begin = |start| unsafe { queue.begin_loan(start, bytes, memory.is_writable) };
            let (begun, lent) =
                memory.start.and_then(begin).map_err(|reason| session.invalid(&field, reason))?;
            (loan, before) =
                (Some(begun), Some(session.state.get(field.storage().primal()).cloned()));
            session.state.set(field.storage().primal(), Some(lent));
        }
        Ok(OpenLoan { runtime: self.clone(), field, loan, before, hold })
    }

    /// The Vulkan objects that the runtime uses, if it is on such a device.
    #[cfg(feature = "vulkan")]
    pub fn vulkan_device(&self) -> Option<crate::codegen::vulkan::VulkanDevice> {
        self.vulkan.clone()
    }
}

impl Session {
    fn check_loan(&self, field: &Located, size: &Size) -> Result<()> {
        refuse_host_call(field.at)?;
        self.frames.refuse_in_operator("a loan", field.at)?;
        self.frames.refuse_in_graph("a loan")?;
        if self.frames.is_recording() {
            let advice = "a loan cannot begin inside a recording; put `record` inside `lend`";
            return Err(Error::InvalidArgument(format!("{}: {advice}", field.at)));
        }
        if !field.layout.is_external() || field.components().len() < field.layout.types().len() {
            return Err(self.invalid(field, "memory can only be lent to a whole `external_field`"));
        }
        let scalars = field.shape().iter().product();
        match *size {
            Size::Shape(ref shape) => self.check_shape(field, shape),
            Size::Scalars(found) if found == scalars => Ok(()),
            Size::Scalars(found) => {
                Err(self
                    .invalid(field, format!("it has {scalars} scalars, and the memory {found}")))
            }
        }
    }

    /// Gives the field the contents that it had `before` the loan.
    fn end_loan(
        &mut self,
        field: &Located,
        loan: &Rc<Loan>,
        before: Option<Version>,
    ) -> Result<()> {
        let (key, mut last) = (field.storage().primal(), None);
        let found = self.locate(field, field.at).and_then(|_| {
            let current = self.state.current(&mut self.engine.queue, key, field.layout.bytes());
            let kept = current.map(|current| last = Some(current.clone()));
            self.state.set(key, before);
            kept
        });
        found.and(self.engine.queue.end_loan(loan, last))
    }
}
