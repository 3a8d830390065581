//! Custom rules for groups of launches.

use std::rc::Rc;

use super::{
    Runtime,
    builtin::Operation,
    record::{Scope, components},
    session::{Located, Mirror, Session},
};
use crate::{
    dsl::{AnyField, Element, Field},
    error::{Error, Result},
    fields::{Registry, StorageId},
    ir::{ComponentSet, MAX_COMPONENTS, Source},
    tape::{Action, Recording},
};

impl Runtime {
    /// Runs the launches of `value`, and differentiates those of `tangent` in their place: the
    /// counterpart of [`custom_rule`](crate::custom_rule) for a group of launches.
    ///
    /// `value` reads `inputs` and writes to `outputs`. `tangent` runs after it, and must compute
    /// [`Changes::of_output`], which start as zeros, linearly from [`Changes::of_input`]. Both modes
    /// follow from that, as long as its branches and loops do not depend on the changes, whose
    /// values are zero. Second derivatives are refused, and so is leaving out an input that depends
    /// on the parameters, or an output that is read later.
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
            // The copy visits the active cells, and others may have been active before.
            session.perform(Action::Assign(change.storage(), None))?;
            session.launch_builtin(Operation::CopyChange(input.field), &change, &[])?;
        }
        if let Some(recording) = &mut session.recording {
            recording.open_rule(components(&inputs), at);
        }
        let enclosing = std::mem::replace(&mut session.leftovers.part, Part::Value(at));
        drop(session);
        let _scope = Scope(self, |session: &mut Session| {
            session.recording.iter_mut().for_each(Recording::close_rule);
            session.leftovers.part = enclosing;
        });
        self.detached(value)?;
        self.session().recording.iter_mut().for_each(Recording::close_rule);
        self.session().leftovers.part = Part::Tangent;

        let changes: Vec<_> = outputs
            .iter()
            .map(|output| self.session().mirror(output, Mirror::OutputChange))
            .collect();
        changes.iter().try_for_each(|change| {
            self.session().perform(Action::Assign(change.storage(), None))
        })?;
        tangent(&Changes { runtime: self, inputs: &inputs, outputs: &outputs })?;
        let known = components(&inputs);
        outputs.iter().zip(&changes).try_for_each(|(output, change)| {
            // The tangent knows the old change of an input; any other output keeps what is left of it.
            let is_input = known
                .get(&output.storage())
                .is_some_and(|set| set.intersects(output.component_set()));
            let operation = if is_input { Operation::AttachChange } else { Operation::AddChange };
            self.session().launch_builtin(operation(change.field), output, &[])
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

/// The floats that the values of rules have written, beside their outputs, and nothing has written
/// since. They have lost their derivatives: they may be scratch, but not feed the loss.
#[derive(Default)]
pub struct Leftovers {
    part: Part,
    list: Vec<Leftover>,
}

/// The part of a rule that is being recorded.
#[derive(Clone, Copy, Default)]
enum Part {
    #[default]
    Neither,
    /// Of the rule at this line.
    Value(Source),
    Tangent,
}

struct Leftover {
    storage: StorageId,
    components: ComponentSet,
    kernel: Rc<str>,
    rule: Source,
}

impl Leftovers {
    /// Takes note of the next action of a recording, or refuses it.
    pub fn follow(&mut self, action: &Action, is_detached: bool, fields: &Registry) -> Result<()> {
        let step = match action {
            _ if self.list.is_empty() && !matches!(self.part, Part::Value(_)) => return Ok(()),
            Action::Launch(step, _) => step,
            &Action::Assign(storage, _) => {
                self.forget(storage, ComponentSet::ALL);
                if let Part::Value(rule) = self.part {
                    self.list.push(Leftover {
                        storage,
                        components: fields.floats(storage),
                        kernel: "write".into(),
                        rule,
                    });
                }
                return Ok(());
            }
        };
        for (slot, &storage) in step.storages.iter().enumerate() {
            if matches!(self.part, Part::Neither) && !is_detached {
                self.refuse(storage, step.reads[slot], fields)?;
            }
            self.forget(storage, step.writes[slot]);
            if let Part::Value(rule) = self.part {
                let integers = ComponentSet::ALL.without(fields.floats(storage));
                let (components, kernel) =
                    (step.writes[slot].without(integers), step.kernel.clone());
                self.list.push(Leftover { storage, components, kernel, rule });
            }
        }
        Ok(())
    }

    /// Refuses to let derivatives go through components that are left over.
    pub fn refuse(&self, storage: StorageId, used: ComponentSet, fields: &Registry) -> Result<()> {
        let lost = self
            .list
            .iter()
            .filter(|left| left.storage == storage && left.components.intersects(used));
        for left in lost {
            let is_lost = |&c: &usize| left.components.contains(c) && used.contains(c);
            if let Some(component) = (0..MAX_COMPONENTS).find(is_lost) {
                let reason = format!(
                    "it writes field `{}`, which is used later, under a custom rule that does not \
                     list that field among its outputs; list it, or read it inside `detached`",
                    fields.name(storage, component)
                );
                let (kernel, at) = (left.kernel.to_string(), left.rule);
                return Err(Error::NotDifferentiable { kernel, at, reason });
            }
        }
        Ok(())
    }

    fn forget(&mut self, storage: StorageId, written: ComponentSet) {
        for left in self.list.iter_mut().filter(|left| left.storage == storage) {
            left.components = left.components.without(written);
        }
        self.list.retain(|left| left.components != ComponentSet::EMPTY);
    }
}
