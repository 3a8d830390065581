//! Plans, and the actions that they consist of.

use std::{any::Any, rc::Rc};

use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};

use super::{
    equation::Equation,
    kernel::Recorded,
    operation::Operation,
    step::{Components, Step},
};
use crate::{
    dsl::FieldPart,
    engine::Version,
    fields::StorageId,
    ir::{ComponentSet, Op, Source},
};

/// The bits of a launch's scalars.
pub type Arguments = SmallVec<[u64; 4]>;

/// Actions, to be performed in order.
#[derive(Clone, Default)]
pub struct Plan(pub Vec<Action>);

/// A change to the fields.
#[derive(Clone)]
pub enum Action {
    Launch(Rc<Step>, Arguments),
    /// New contents, which depend on no parameter; `None` stands for zeros.
    Assign(StorageId, Option<Version>),
    /// Replaces the guess in the equation's unknown by its root, as a constant.
    Solve(Rc<Equation>),
    /// Replaces the equation's residual by zeros, and its derivative by that times the inverse of
    /// the Jacobian.
    Invert(Rc<Equation>),
    /// This many actions before it change no value, and a second derivative needs them twice.
    SecondOrderStep(usize),
    /// The actions of one call of the user's, with what was called.
    Call(Rc<Call>),
}

/// A graph keeps its actions grouped by call, so that it can make the same calls on other fields, and save
/// them in a form that does not depend on the device.
pub struct Call {
    pub callee: Callee,
    pub fields: Vec<FieldPart>,
    pub at: Source,
    pub is_detached: bool,
    /// What it comes to on these fields. There is no further call in it.
    pub body: Plan,
}

/// Comments give the fields of the call.
#[derive(Clone)]
pub enum Callee {
    /// A field for each slot; and then one for each of the `stand_ins`, which are numbers of arguments.
    Kernel { kernel: Rc<Recorded>, arguments: Arguments, stand_ins: Vec<usize> },
    /// The target.
    Builtin { operation: Operation, arguments: Arguments },
    /// The source and the target.
    Copy,
    /// The target.
    Clear,
    /// The guess, the right-hand side if there is one, and the fields that the `settings` refer to. Those are a
    /// `solve::Settings`, which says what the functions are.
    Solve { settings: Rc<dyn Any>, functions: Box<[Option<Closure>; 6]> },
}

/// A plan that computes its second parameter from its first. A graph runs it on other fields in their place.
#[derive(Clone)]
pub struct Closure {
    pub parameters: [FieldPart; 2],
    pub plan: Plan,
}

/// The components of a storage that an action reads, and those that it writes.
pub struct Use {
    pub storage: StorageId,
    pub reads: ComponentSet,
    pub writes: ComponentSet,
}

impl Action {
    /// What an error calls it.
    pub fn name(&self) -> Rc<str> {
        match self {
            Self::Launch(step, _) => step.kernel.clone(),
            Self::Assign(..) | Self::Call(_) => "write".into(),
            Self::Solve(_) | Self::Invert(_) | Self::SecondOrderStep(_) => "solve".into(),
        }
    }

    #[inline]
    pub fn arguments(&self) -> &[u64] {
        if let Self::Launch(_, arguments) = self { arguments } else { &[] }
    }

    /// The components of a storage that it writes to which it sets, and does not only add to.
    pub fn stores(&self, storage: StorageId) -> ComponentSet {
        let Self::Launch(step, _) = self else { return ComponentSet::ALL };
        let mut stored = ComponentSet::EMPTY;
        if let Some(written) = &step.written {
            written.task.body.walk(&mut |stmt| match stmt.op {
                Op::Store(to) if written.storages[to.slot] == storage => stored.insert(to.index),
                _ => {}
            });
        }
        stored
    }

    pub fn uses(&self) -> SmallVec<[Use; 4]> {
        let replaced =
            |storage| Use { storage, reads: ComponentSet::EMPTY, writes: ComponentSet::ALL };
        match self {
            Self::Launch(step, _) => (step.storages.iter().zip(&step.reads).zip(&step.writes))
                .map(|((&storage, &reads), &writes)| Use { storage, reads, writes })
                .collect(),
            &Self::Assign(storage, _) => smallvec![replaced(storage)],
            Self::Solve(equation) => (equation.inputs.iter())
                .map(|(&storage, &reads)| Use { storage, reads, writes: ComponentSet::EMPTY })
                .chain([replaced(equation.unknown)])
                .collect(),
            Self::Invert(equation) => smallvec![replaced(equation.residual)],
            Self::SecondOrderStep(_) => SmallVec::new(),
            Self::Call(call) => call.body.0.iter().flat_map(Self::uses).collect(),
        }
    }

    /// The storage whose derivatives the host reads or replaces in this action.
    pub fn handled_by_host(&self) -> Option<StorageId> {
        match self {
            &Self::Assign(storage, _) => Some(storage),
            Self::Solve(equation) => Some(equation.unknown),
            Self::Invert(equation) => Some(equation.residual),
            Self::Launch(..) | Self::SecondOrderStep(_) | Self::Call(_) => None,
        }
    }
}

impl Plan {
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.0
            .iter()
            .filter_map(|action| if let Action::Call(call) = action { Some(&**call) } else { None })
    }

    /// With each call replaced by its body.
    pub fn flattened(&self) -> Self {
        let actions = self.0.iter().flat_map(|action| match action {
            Action::Call(call) => &call.body.0[..],
            other => std::slice::from_ref(other),
        });
        Self(actions.cloned().collect())
    }

    /// The storages whose earlier contents can matter, each with the components that are loaded.
    pub fn inputs(&self) -> Components {
        let (mut inputs, mut replaced) = (Components::default(), FxHashSet::default());
        for action in &self.0 {
            for (slot, used) in action.uses().into_iter().enumerate() {
                let is_replaced = match action {
                    Action::Launch(step, _) => match step.footprints[slot] {
                        footprint if footprint.reads || footprint.writes => footprint.replaces,
                        _ => continue,
                    },
                    _ => used.writes == ComponentSet::ALL,
                };
                if is_replaced {
                    replaced.insert(used.storage);
                } else if !replaced.contains(&used.storage) {
                    let reads = inputs.entry(used.storage).or_default();
                    *reads = reads.union(used.reads);
                }
            }
        }
        inputs
    }

    pub fn writes(&self, storage: StorageId) -> bool {
        let mut uses = self.0.iter().flat_map(Action::uses);
        uses.any(|used| used.storage == storage && used.writes != ComponentSet::EMPTY)
    }
}
