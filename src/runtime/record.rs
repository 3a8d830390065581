//! Records a rollout, and lets parts of it opt out of differentiation or bring their own rule.

use super::{
    Runtime, Tape,
    builtin::Operation,
    derivative::Origin,
    session::{Located, Mirror, Session},
};
use crate::{
    dsl::{AnyField, Element, Field},
    error::{Error, Result},
    ir::Source,
    tape::{Action, Components, Recording},
};

/// Undoes a change to the session when a user's closure ends, also if it panics.
struct Scope<'a, F: FnMut(&mut Session)>(&'a Runtime, F);

impl<F: FnMut(&mut Session)> Drop for Scope<'_, F> {
    fn drop(&mut self) {
        (self.1)(&mut self.0.session());
    }
}

impl Runtime {
    /// Runs `rollout`, and records it so that whatever it computes can be differentiated with
    /// respect to the values that `parameters` have now.
    ///
    /// The rollout may launch kernels, write and copy fields, and overwrite anything, the
    /// parameters too. Afterwards the fields hold their final values.
    #[track_caller]
    pub fn record(
        &self,
        parameters: &[&dyn AnyField],
        rollout: impl FnOnce() -> Result<()>,
    ) -> Result<Tape> {
        let (parameters, origin) = self.session().start_recording(parameters, Source::caller())?;
        let _scope = Scope(self, |session: &mut Session| session.recording = None);
        let outcome = rollout();
        let mut session = self.session();
        // What was queued before an error still runs, as it would outside a recording.
        outcome.and(session.synchronise())?;
        let recording = session.recording.take().expect("recordings do not nest");
        Ok(Tape::new(self.clone(), parameters, origin, recording.into_rollout()))
    }

    /// Runs `launches` with all that they read held constant, as far as derivatives go: what they
    /// `set` has no derivative, and what they `add` to keeps the one it had. It also allows reading
    /// any field in the middle of a recording, to steer the rollout.
    pub fn detached<R>(&self, launches: impl FnOnce() -> Result<R>) -> Result<R> {
        let was_detached = std::mem::replace(&mut self.session().is_detached, true);
        let _scope = Scope(self, |session: &mut Session| session.is_detached = was_detached);
        launches()
    }

    /// Runs the launches of `value`, and differentiates those of `tangent` in their place: the
    /// counterpart of [`custom_rule`](crate::custom_rule) for a group of launches.
    ///
    /// `value` reads `inputs` and overwrites `outputs`. `tangent` runs after it, and must compute
    /// [`Changes::of_output`], which start as zeros, linearly from [`Changes::of_input`]. Both modes
    /// follow from that; second derivatives are refused, and so is a `value` that reads a field that
    /// depends on the parameters and is not among the inputs.
    #[track_caller]
    pub fn custom_rule(
        &self,
        inputs: &[&dyn AnyField],
        outputs: &[&dyn AnyField],
        value: impl FnOnce() -> Result<()>,
        tangent: impl FnOnce(&Changes) -> Result<()>,
    ) -> Result<()> {
        let at = Source::caller();
        let mut session = self.session();
        let (inputs, outputs) =
            (session.locate_floats(inputs, at)?, session.locate_floats(outputs, at)?);
        if session.recording.is_none() || session.is_detached {
            drop(session);
            return value();
        }
        for input in &inputs {
            let change = session.mirror(input, Mirror::InputChange);
            session.launch_builtin(Operation::CopyChange(input.field), &change, &[])?;
        }
        if let Some(recording) = &mut session.recording {
            recording.open_rule(components(&inputs), at);
        }
        drop(session);
        let outcome = self.detached(value);
        self.session().recording.iter_mut().for_each(Recording::close_rule);
        outcome?;

        let changes: Vec<_> = outputs
            .iter()
            .map(|output| self.session().mirror(output, Mirror::OutputChange))
            .collect();
        changes.iter().try_for_each(|change| {
            self.session().perform(Action::Assign(change.storage(), None))
        })?;
        tangent(&Changes { runtime: self, inputs: &inputs, outputs: &outputs })?;
        outputs.iter().zip(&changes).try_for_each(|(output, change)| {
            self.session().launch_builtin(Operation::AttachChange(change.field), output, &[])
        })
    }
}

/// The fields in which the tangent of a [`Runtime::custom_rule`] works.
pub struct Changes<'a> {
    runtime: &'a Runtime,
    inputs: &'a [Located],
    outputs: &'a [Located],
}

impl Changes<'_> {
    /// The change of an input, to be read.
    #[track_caller]
    pub fn of_input<E: Element>(&self, input: Field<E>) -> Result<Field<E>> {
        self.of(input, self.inputs, Mirror::InputChange, "it is not an input of this rule")
    }

    /// The change of an output, to be written.
    #[track_caller]
    pub fn of_output<E: Element>(&self, output: Field<E>) -> Result<Field<E>> {
        self.of(output, self.outputs, Mirror::OutputChange, "it is not an output of this rule")
    }

    #[track_caller]
    fn of<E: Element>(
        &self,
        field: Field<E>,
        among: &[Located],
        mirror: Mirror,
        complaint: &str,
    ) -> Result<Field<E>> {
        let mut session = self.runtime.session();
        let field = session.locate_among(&field, among, Source::caller(), complaint)?;
        Ok(Field::placed(session.mirror(&field, mirror).field))
    }
}

impl Session {
    fn start_recording(
        &mut self,
        parameters: &[&dyn AnyField],
        at: Source,
    ) -> Result<(Vec<Located>, Origin)> {
        self.refuse_in_recording("another recording", at)?;
        if self.is_detached {
            return Err(Error::InvalidArgument(format!(
                "{at}: a recording cannot start inside `detached`"
            )));
        }
        let parameters = self.locate_floats(parameters, at)?;
        self.recording =
            Some(Recording::new(components(&parameters), self.state.clone(), self.budget));
        Ok((
            parameters,
            Origin { storages: self.engine.registry.count(), random_state: self.random_state },
        ))
    }

    pub(super) fn refuse_in_recording(&self, what: &str, at: Source) -> Result<()> {
        self.recording.as_ref().map_or(Ok(()), |_| {
            Err(Error::InvalidArgument(format!(
                "{at}: {what} cannot be part of a recording; for second derivatives use `Tape::hvp`, \
                 or `gradient` inside a kernel"
            )))
        })
    }

    pub(super) fn locate_floats(
        &self,
        fields: &[&dyn AnyField],
        at: Source,
    ) -> Result<Vec<Located>> {
        let locate = |field: &&dyn AnyField| match self.locate(*field, at)? {
            field if field.element.0.is_float() => Ok(field),
            field => Err(self.invalid(&field, "only floats have derivatives")),
        };
        fields.iter().map(locate).collect()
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

fn components(fields: &[Located]) -> Components {
    let mut components = Components::default();
    for field in fields {
        let set = components.entry(field.storage()).or_default();
        *set = set.union(field.component_set());
    }
    components
}
