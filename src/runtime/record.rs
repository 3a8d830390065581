//! Records a rollout, and lets parts of it opt out of differentiation.

use std::rc::{Rc, Weak};

use super::{
    Runtime, Seed, Tape,
    frames::Frame,
    later_launches::LaterLaunches,
    leftovers::Leftovers,
    located::Located,
    lock::UserHold,
    refusals::Outputs,
    session::Session,
    tape_state::{Origin, TapeState},
};
use crate::{
    dsl::AnyField,
    error::{Error, Result},
    ir::Source,
    plan::Components,
    tape::Recording,
};

/// A scope of the runtime that lasts until this value is dropped. Other threads are refused meanwhile, as they are
/// during a closure. Scopes must end in the reverse order of their beginnings.
#[must_use]
pub struct OpenFrame {
    runtime: Runtime,
    /// The number of frames, this one included.
    depth: usize,
    /// `None` once it has been closed.
    hold: Option<UserHold<Session>>,
}

impl OpenFrame {
    /// Gives the frame back, if it was still the innermost.
    fn close(&mut self) -> Option<Frame> {
        let _hold = self.hold.take()?;
        let frames = &mut self.runtime.session().ok()?.frames.0;
        let frame = if frames.len() == self.depth { frames.pop() } else { None };
        frames.truncate(self.depth - 1);
        frame
    }
}

impl Drop for OpenFrame {
    fn drop(&mut self) {
        self.close();
        self.runtime.lock.defer(Session::free_discarded);
    }
}

/// A recording under way, from [`Runtime::open_recording`].
#[must_use]
pub struct OpenRecording {
    frame: OpenFrame,
    parameters: Vec<Located>,
    origin: Origin,
}

impl OpenRecording {
    /// Runs what has been launched, and gives the tape. If that fails, or `outcome` is an error, the fields are
    /// put back.
    pub fn finish(mut self, outcome: Result<()>) -> Result<Tape> {
        let (parameters, origin) = (std::mem::take(&mut self.parameters), self.origin);
        let runtime = self.frame.runtime.clone();
        let _hold = runtime.hold()?;
        let Some(Frame::Recording(mut recording, leftovers)) = self.frame.close() else {
            let reason = "a recording has ended before a scope that began inside it";
            return Err(Error::InvalidArgument(reason.into()));
        };
        let session = &mut *runtime.session()?;
        // What was queued before an error still runs, for what it prints.
        let outcome = outcome.and(recording.flush(&mut session.engine, &mut session.state, true));
        let rollout = recording.into_rollout();
        outcome.inspect_err(|_| session.return_to(rollout.sweep.initial(), origin.storages))?;

        let (end, later_launches) =
            (session.state.clone(), Rc::new(LaterLaunches::of(&rollout).into()));
        session.later_launches = Rc::downgrade(&later_launches);
        let (runtime, number, rollout) =
            (runtime.clone(), session.rewinds.end_recording(), rollout.into());
        let tape = TapeState {
            runtime,
            parameters,
            origin,
            number,
            leftovers,
            end,
            later_launches,
            rollout,
        };
        for field in &tape.parameters {
            if tape.was_written(session, field) {
                session.rewinds.note_overwritten(field, number);
            }
        }
        Ok(Tape::new(tape))
    }
}

impl Drop for OpenRecording {
    /// One that has not been finished, as after a panic, has failed.
    fn drop(&mut self) {
        let runtime = self.frame.runtime.clone();
        if let Ok(_hold) = runtime.hold()
            && let Some(Frame::Recording(recording, _)) = self.frame.close()
            && let Ok(mut session) = runtime.session()
        {
            session.return_to(recording.into_rollout().sweep.initial(), self.origin.storages);
        }
    }
}

impl Runtime {
    /// Runs `rollout`, and records it so that whatever it computes can be differentiated with
    /// respect to the values that `parameters` have now.
    ///
    /// The rollout may launch kernels, write and copy fields, and overwrite anything, the
    /// parameters too. Afterwards the fields hold their final values; or, if it fails or panics, those that
    /// they had before.
    #[track_caller]
    pub fn record(
        &self,
        parameters: &[&dyn AnyField],
        rollout: impl FnOnce() -> Result<()>,
    ) -> Result<Tape> {
        let recording = self.open_recording(parameters)?;
        recording.finish(rollout())
    }

    /// As [`record`](Self::record), for a rollout that is no closure: it is all that this thread does with the
    /// runtime until the result is finished.
    #[track_caller]
    pub fn open_recording(&self, parameters: &[&dyn AnyField]) -> Result<OpenRecording> {
        let (at, _hold) = (Source::caller(), self.hold()?);
        let (parameters, origin, recording) = self.session()?.start_recording(parameters, at)?;
        let frame = self.open(Frame::Recording(recording.into(), Leftovers::default()))?;
        Ok(OpenRecording { frame, parameters, origin })
    }

    /// Runs `rollout`, and returns [`Error::NotFinite`] if one of the `outputs` ends with an
    /// infinity or a NaN, or depends on state that became NaN on the way. The error names the
    /// launch, the line and the element where that began.
    ///
    /// It is the search that a tape makes before it refuses a derivative, and costs a few more runs.
    #[track_caller]
    pub fn check_finite(
        &self,
        outputs: &[&dyn AnyField],
        rollout: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (at, _hold) = (Source::caller(), self.hold()?);
        let outputs = self.session()?.locate_floats(outputs, at)?;
        let tape = self.record(&[], rollout)?;
        let weights = Seed::irregular(&outputs);
        let outputs = Outputs { weights: &weights, allows_infinity: false, at };
        tape.state.hold()?.refuse_not_finite(&mut *self.session()?, &outputs, true)
    }

    /// Runs `launches` with all that they read held constant, as far as derivatives go: what they
    /// `set` has no derivative, and what they `add` to keeps the one it had. It also allows reading
    /// any field in the middle of a recording, to steer the rollout.
    pub fn detached<R>(&self, launches: impl FnOnce() -> Result<R>) -> Result<R> {
        let _frame = self.open_detached()?;
        launches()
    }

    /// As [`detached`](Self::detached), until the result is dropped.
    pub fn open_detached(&self) -> Result<OpenFrame> {
        self.open(Frame::Detached)
    }

    fn open(&self, frame: Frame) -> Result<OpenFrame> {
        let hold = Some(self.lock.hold_for_user()?);
        let frames = &mut self.session()?.frames.0;
        frames.push(frame);
        Ok(OpenFrame { runtime: self.clone(), depth: frames.len(), hold })
    }

    /// As [`detached`](Self::detached), for a closure of our own, which other threads can wait for.
    pub(crate) fn run_detached<R>(&self, launches: impl FnOnce() -> Result<R>) -> Result<R> {
        self.within(Frame::Detached, launches)?.0
    }

    /// Runs a closure inside `frame`, and gives that frame back.
    pub(crate) fn within<R>(
        &self,
        frame: Frame,
        closure: impl FnOnce() -> R,
    ) -> Result<(R, Frame)> {
        let _hold = self.hold()?;
        self.session()?.frames.0.push(frame);
        let pop = || self.session().map(|mut session| session.frames.0.pop());
        let if_it_panics = scopeguard::guard((), |()| drop(pop()));
        let result = closure();
        scopeguard::ScopeGuard::into_inner(if_it_panics);
        Ok((result, pop()?.expect("it has been pushed")))
    }
}

impl Session {
    fn start_recording(
        &mut self,
        parameters: &[&dyn AnyField],
        at: Source,
    ) -> Result<(Vec<Located>, Origin, Recording)> {
        self.frames.refuse_in_any("another recording", at)?;
        if self.frames.is_detached() {
            return Err(Error::InvalidArgument(format!(
                "{at}: a recording cannot start inside `detached`"
            )));
        }
        let parameters = self.locate_floats(parameters, at)?;
        self.later_launches = Weak::new();
        let recording = Recording::new(components(&parameters), self.state.clone(), self.budget);
        let origin =
            Origin { storages: self.engine.registry.count(), random_state: self.random_state };
        Ok((parameters, origin, recording))
    }

    pub(super) fn locate_floats(
        &self,
        fields: &[&dyn AnyField],
        at: Source,
    ) -> Result<Vec<Located>> {
        let locate = |field: &dyn AnyField| match self.locate(field, at)? {
            field if field.element.0.is_float() => Ok(field),
            field => Err(self.invalid(&field, "only floats have derivatives")),
        };
        fields.iter().flat_map(|field| field.members()).map(locate).collect()
    }

    /// Locates a field, all of whose components must belong to those `among`.
    pub(super) fn locate_among(
        &self,
        field: &dyn AnyField,
        among: &[Located],
        at: Source,
        complaint: &str,
    ) -> Result<Located> {
        let field = self.locate(field, at)?;
        self.check_among(&field, among, complaint)?;
        Ok(field)
    }

    pub(super) fn check_among(
        &self,
        field: &Located,
        among: &[Located],
        complaint: &str,
    ) -> Result<()> {
        let known = components(among).get(&field.storage()).copied().unwrap_or_default();
        match field.components().all(|component| known.contains(component)) {
            true => Ok(()),
            false => Err(self.invalid(field, complaint)),
        }
    }
}

pub(super) fn components(fields: &[Located]) -> Components {
    let mut components = Components::default();
    for field in fields {
        let set = components.entry(field.storage()).or_default();
        *set = set.union(field.component_set());
    }
    components
}
