//! Kernels: recorded once, and bound to storages for each set of fields that they are given.

use std::{marker::PhantomData, rc::Rc};

use super::{Guarded, Purpose, Runtime, session::Session};
use crate::{
    dsl::{self, Argument, FieldPart, Given, KEY_ARGUMENTS, KernelBody, SlotSource, Supplied},
    error::{Error, Result},
    fields::FieldRef,
    ir::Source,
    opt::remove_variables,
    plan::{Arguments, Callee, Recorded},
};

/// A recorded kernel, made by [`Runtime::kernel`]. `P` is the type of its one parameter, or a
/// tuple for several.
pub struct Kernel<P = ()> {
    name: Box<str>,
    recorded: Guarded<Rc<Recorded>>,
    /// Invariant, since a subtype of `P` could be supplied in another way than `P` was declared.
    parameters: PhantomData<fn(P) -> P>,
}

impl Runtime {
    /// Records a kernel by running `body` once. Rust loops in it unroll, and Rust functions inline.
    /// The closure's parameters are given at each launch.
    ///
    /// ```
    /// # use costate::prelude::*;
    /// # let rt = Runtime::new(Device::interpreter())?;
    /// let ramp = rt.kernel("ramp", |target: Field<f32>, slope: Expr<f32>| {
    ///     parallel_over(target, |cell| target.set(cell, slope * cell[0].cast::<f32>()));
    /// })?;
    /// let x = rt.field::<f32>("x", [4])?;
    /// ramp.launch((x, 0.5))?;
    /// assert_eq!(rt.get(x, 3)?, 1.5);
    /// # Ok::<(), costate::Error>(())
    /// ```
    #[track_caller]
    pub fn kernel<Body: KernelBody<M>, M>(
        &self,
        name: &str,
        body: Body,
    ) -> Result<Kernel<Body::Parameters>> {
        self.record_kernel(name, || body.record())
    }

    /// `body` must declare the parameters that launches will supply.
    #[track_caller]
    pub(super) fn record_kernel<P>(&self, name: &str, body: impl FnOnce()) -> Result<Kernel<P>> {
        let mut draft = dsl::record(name, body)?;
        remove_variables(&mut draft.task);
        let mut session = self.session()?;
        let recorded = Rc::new(Recorded::new(name, draft)?);
        if recorded.draft.slots.iter().all(|(source, _)| matches!(source, SlotSource::Captured(_)))
        {
            recorded.bind(&mut session.engine.registry, &[], Source::caller())?;
        }
        let (name, recorded) = (name.into(), self.guard(recorded));
        Ok(Kernel { name, recorded, parameters: PhantomData })
    }
}

impl<P> Kernel<P> {
    /// Queues a run: `launch(())`, `launch(dt)` or `launch((source, target, dt))`.
    #[track_caller]
    pub fn launch(&self, arguments: impl Argument<P>) -> Result<()> {
        let mut supplied = Supplied::new(KEY_ARGUMENTS);
        dsl::refuse_host_call(supplied.at)?;
        arguments.supply(&mut supplied)?;
        self.enqueue(&mut supplied)
    }

    pub(super) fn enqueue(&self, supplied: &mut Supplied) -> Result<()> {
        enqueue(&self.recorded, supplied)
    }
}

fn enqueue(kernel: &Guarded<Rc<Recorded>>, supplied: &mut Supplied) -> Result<()> {
    kernel.with_state(|kernel, session| {
        session.postponing(|session| session.launch_kernel(kernel, supplied))
    })
}

impl Session {
    /// The scalars start with room for the key of the random numbers.
    #[inline]
    pub fn launch_kernel(&mut self, kernel: &Rc<Recorded>, supplied: &mut Supplied) -> Result<()> {
        let bound = kernel.bind(&mut self.engine.registry, &supplied.fields, supplied.at)?;
        // A graph draws its random numbers when it runs.
        if !self.frames.captures(Purpose::Graph) {
            let key = self.next_key();
            // An argument that differs in each launch would take room in a tape.
            if kernel.is_random {
                supplied.scalars[..KEY_ARGUMENTS].copy_from_slice(&key);
            }
        }
        if let Some(recording) = self.frames.recording().filter(|_| !bound.folded.is_empty()) {
            recording.note_folded(&bound.folded);
        }
        let describe = |session: &Self| session.describe_launch(kernel, supplied);
        self.call(supplied.at, describe, |session| session.launch(&bound.steps, &supplied.scalars))
    }

    /// The launch has been bound, so its fields are alive.
    fn describe_launch(
        &self,
        kernel: &Rc<Recorded>,
        supplied: &Supplied,
    ) -> Result<(Callee, Vec<FieldPart>)> {
        let (mut given, mut stand_ins, mut cells) = (Vec::new(), Vec::new(), Vec::new());
        for &argument in &supplied.fields {
            match argument {
                Given::Field(field) => given.push(field),
                Given::Scalar(number, field) => {
                    stand_ins.push(number);
                    cells.push((field, 1));
                }
            }
        }
        let slots = kernel.draft.slots.iter().map(|&(source, _)| match source {
            SlotSource::Captured(field) => field,
            SlotSource::Argument(number) => given[number],
        });
        let part = |(field, count): (FieldRef, usize)| {
            let ty =
                *self.engine.registry.logical_layout(field.storage).types().get(field.first)?;
            Some(FieldPart { field, ty, count })
        };
        let fields = slots.zip(kernel.scalars_used().iter().copied()).chain(cells).map(part);
        let fields = fields.collect::<Option<_>>().ok_or_else(|| {
            Error::InvalidArgument(
                "a field whose elements have no scalars cannot be part of a graph".into(),
            )
        })?;
        let arguments = Arguments::from_slice(&supplied.scalars);
        Ok((Callee::Kernel { kernel: kernel.without_captures(), arguments, stand_ins }, fields))
    }
}

impl<P> std::fmt::Debug for Kernel<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Kernel").field("name", &self.name).finish_non_exhaustive()
    }
}
