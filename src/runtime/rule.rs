//! Custom rules for groups of launches.

use super::{
    Runtime,
    frames::{Frame, RulePart},
    located::Located,
    record::components,
    session::Mirror,
    tangent::Tangent,
};
use crate::{
    dsl::{AnyElement, AnyField, Field},
    error::Result,
    ir::Source,
    plan::{Action, Operation},
    tape::RuleInputs,
};

impl Runtime {
    /// Runs the launches of `value`, and differentiates those of `tangent` in their place: the
    /// counterpart of [`custom_rule`](crate::custom_rule) for a group of launches.
    ///
    /// `value` reads `inputs` and writes to `outputs`. `tangent` runs after it, and must compute
    /// [`Changes::of_output`], which start as zeros, linearly from [`Changes::of_input`]. Both modes
    /// follow from that. A tangent that is not linear is refused, as is one that reads its changes
    /// on the host. So are second derivatives, and leaving out an input that depends on the
    /// parameters, or an output that is read later.
    #[track_caller]
    pub fn custom_rule(
        &self,
        inputs: &[&dyn AnyField],
        outputs: &[&dyn AnyField],
        value: impl FnOnce() -> Result<()>,
        tangent: impl FnOnce(&Changes) -> Result<()>,
    ) -> Result<()> {
        let (at, _hold) = (Source::caller(), self.hold()?);
        let mut session = self.session()?;
        session.frames.refuse_in_graph("a custom rule for launches")?;
        let (inputs, outputs) =
            (session.locate_floats(inputs, at)?, session.locate_floats(outputs, at)?);
        session.frames.refuse_in_operator("a custom rule for launches", at)?;
        // Within a tangent, only what is linear is differentiated, and that is its own rule.
        if !session.frames.is_recording()
            || session.frames.is_detached()
            || session.frames.rule().is_some()
        {
            drop(session);
            return self.exclusively(value);
        }
        let given: Vec<_> = inputs.iter().map(|x| session.mirror(x, Mirror::InputChange)).collect();
        let changes: Vec<_> =
            outputs.iter().map(|y| session.mirror(y, Mirror::OutputChange)).collect();
        for (input, change) in inputs.iter().zip(&given) {
            // The copy visits the active cells, and others may have been active before.
            session.perform(Action::Assign(change.storage(), None))?;
            session.launch_builtin(Operation::CopyChange(input.field), change, &[])?;
        }
        session.frames.recording().into_iter().for_each(|recording| recording.note_rule(at));
        drop(session);
        let known = components(&inputs);
        let part = RulePart::Value(RuleInputs { at, allowed: known.clone() });
        self.within(Frame::Rule(at, part), || self.detached(value))?.0?;

        // The rollout must draw the same numbers as it does outside a recording.
        let random_state = self.session()?.random_state;
        let part = RulePart::Tangent(Tangent::new(at, &given));
        let (outcome, frame) = self.within(Frame::Rule(at, part), || {
            changes
                .iter()
                .try_for_each(|dy| self.session()?.perform(Action::Assign(dy.storage(), None)))?;
            self.exclusively(|| {
                tangent(&Changes { runtime: self, inputs: &inputs, outputs: &outputs })
            })
        })?;
        self.session()?.random_state = random_state;
        outcome?;
        if let Frame::Rule(_, RulePart::Tangent(tangent)) = frame {
            changes
                .iter()
                .try_for_each(|dy| tangent.require_linear(dy, self.session()?.name(dy)))?;
        }

        let join = |(output, change): (&Located, &Located)| {
            // The tangent knows the old change of an input; any other output keeps what is left of it.
            let is_input = known
                .get(&output.storage())
                .is_some_and(|set| set.intersects(output.component_set()));
            let operation = if is_input { Operation::AttachChange } else { Operation::AddChange };
            self.session()?.launch_builtin(operation(change.field), output, &[])
        };
        self.within(Frame::Rule(at, RulePart::Joining), || {
            outputs.iter().zip(&changes).try_for_each(join)
        })?
        .0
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
    pub fn of_input<E: AnyElement>(&self, input: Field<E>) -> Result<Field<E>> {
        self.of(input, self.inputs, Mirror::InputChange, "it is not an input of this rule")
    }

    /// The change of an output, to be written.
    #[track_caller]
    pub fn of_output<E: AnyElement>(&self, output: Field<E>) -> Result<Field<E>> {
        self.of(output, self.outputs, Mirror::OutputChange, "it is not an output of this rule")
    }

    #[track_caller]
    fn of<E: AnyElement>(
        &self,
        field: Field<E>,
        among: &[Located],
        mirror: Mirror,
        complaint: &str,
    ) -> Result<Field<E>> {
        let mut session = self.runtime.session()?;
        let located = session.locate_among(&field, among, Source::caller(), complaint)?;
        Ok(field.counterpart(session.mirror(&located, mirror).field))
    }
}
