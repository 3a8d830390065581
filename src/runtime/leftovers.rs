//! Fields that have lost their derivatives: they may be scratch, but not feed the loss.

use std::rc::Rc;

use crate::{
    error::{Error, Result},
    fields::{Registry, StorageId},
    ir::{ComponentSet, MAX_COMPONENTS, Source},
    plan::Action,
};

/// The floats that rules and solvers' operators have written, beside their outputs, and nothing has
/// set since.
#[derive(Default)]
pub struct Leftovers {
    list: Vec<Leftover>,
}

/// Where an action stands with respect to rules for launches.
#[derive(Clone, Copy)]
pub enum Standing {
    Outside,
    /// The value or the tangent of the rule at this line.
    InRule(Source),
    /// The launches that give the outputs their derivatives.
    Joining,
}

struct Leftover {
    storage: StorageId,
    components: ComponentSet,
    kernel: Rc<str>,
    at: Source,
    /// Where it was written, and the way out.
    advice: &'static str,
}

const OF_RULE: &str = "under a custom rule that does not list that field among its outputs; list it, \
                       or read it inside `detached`";
const OF_OPERATOR: &str = "as part of a solver's operator; compute it again after the solve";

impl Leftovers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Takes note of the next action of a recording, or refuses it.
    pub fn follow(
        &mut self,
        action: &Action,
        standing: Standing,
        is_detached: bool,
        fields: &Registry,
    ) -> Result<()> {
        if !self.is_empty() {
            for used in action.uses() {
                if matches!(standing, Standing::Outside) && !is_detached {
                    self.refuse(used.storage, used.reads, fields)?;
                }
                let is_listed = self.list.iter().any(|left| left.storage == used.storage);
                if is_listed && used.writes != ComponentSet::EMPTY {
                    // Adding to a field does not bring back what it has lost.
                    let is_joining = matches!(standing, Standing::Joining);
                    let renewed =
                        if is_joining { used.writes } else { action.stores(used.storage) };
                    self.forget(used.storage, renewed);
                }
            }
        }
        if let Standing::InRule(rule) = standing {
            self.mark(action, &[], (rule, OF_RULE), fields);
        }
        Ok(())
    }

    /// An operator may read its own scratch, as an earlier solve left it.
    pub fn before_operator(&mut self, actions: &[Action]) {
        if !self.is_empty() {
            actions
                .iter()
                .flat_map(Action::uses)
                .for_each(|used| self.forget(used.storage, used.writes));
        }
    }

    /// The operator ran before the solution had its derivative.
    pub fn after_operator(
        &mut self,
        actions: &[Action],
        output: StorageId,
        at: Source,
        fields: &Registry,
    ) {
        actions.iter().for_each(|action| self.mark(action, &[output], (at, OF_OPERATOR), fields));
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
                let name = fields.name(storage, component);
                let reason =
                    format!("it writes field `{name}`, which is used later, {}", left.advice);
                let (kernel, at) = (left.kernel.to_string(), left.at);
                return Err(Error::NotDifferentiable { kernel, at, reason });
            }
        }
        Ok(())
    }

    fn mark(
        &mut self,
        action: &Action,
        except: &[StorageId],
        (at, advice): (Source, &'static str),
        fields: &Registry,
    ) {
        for used in action.uses().into_iter().filter(|used| !except.contains(&used.storage)) {
            let (storage, integers) =
                (used.storage, ComponentSet::ALL.without(fields.floats(used.storage)));
            let components = used.writes.without(integers);
            if components != ComponentSet::EMPTY {
                self.forget(storage, components);
                self.list.push(Leftover { storage, components, kernel: action.name(), at, advice });
            }
        }
    }

    fn forget(&mut self, storage: StorageId, written: ComponentSet) {
        for left in self.list.iter_mut().filter(|left| left.storage == storage) {
            left.components = left.components.without(written);
        }
        self.list.retain(|left| left.components != ComponentSet::EMPTY);
    }
}
