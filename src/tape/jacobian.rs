//! A plan as a function from one storage to another, and the products with its Jacobian, for solvers.

use std::cell::RefCell;

use super::{recording::Recording, sweep::Sweep};
use crate::{
    ad::Products,
    compile::Mode,
    engine::{Engine, State},
    error::Result,
    fields::{StorageId, StorageKey},
    ir::ComponentSet,
    plan::{Contents, Plan, RolledPlan, Work},
};

/// A plan that computes one storage from another with the same layout.
pub struct Function {
    pub plan: Plan,
    pub input: StorageId,
    pub output: StorageId,
    pub components: ComponentSet,
}

impl Function {
    pub fn apply(&self, work: &mut Work, argument: Contents) -> Result<Contents> {
        work.put(self.input, argument);
        work.run(&self.plan)?;
        Ok(work.take(self.output))
    }

    /// The derivative at `point`, with all else as `work` has it now.
    pub fn jacobian(&self, work: &Work, point: Contents) -> Result<Jacobian> {
        let parameters = [(self.input, self.components)].into_iter().collect();
        let derived = Recording::derived_plan(&self.plan, parameters)?;
        let mut state = work.state.clone();
        state.set(self.input.primal(), point);
        state.set(self.output.primal(), None);
        let (ends, reverse) = ([self.input, self.output], RefCell::default());
        Ok(Jacobian { derived, state, ends, reverse })
    }
}

pub struct Jacobian {
    derived: RolledPlan,
    state: State,
    /// The input and the output.
    ends: [StorageId; 2],
    /// Made on first use, with all that the adjoints read.
    reverse: RefCell<Option<Sweep>>,
}

impl Jacobian {
    pub fn apply(&self, engine: &mut Engine, vector: Contents) -> Result<Contents> {
        let [input, output] =
            self.ends.map(|storage| StorageKey { storage, adjoint: false, dual: true });
        let mut state = self.state.clone();
        state.set(input, vector);
        self.sweep(engine, &mut state, false)?;
        Ok(state.get(output).cloned())
    }

    pub fn apply_transposed(&self, engine: &mut Engine, vector: Contents) -> Result<Contents> {
        let [input, output] =
            self.ends.map(|storage| StorageKey { storage, adjoint: true, dual: false });
        let (mut adjoints, mut reverse) = (State::default(), self.reverse.borrow_mut());
        let sweep = match &mut *reverse {
            Some(sweep) => sweep,
            none => none.insert(self.sweep(engine, &mut self.state.clone(), true)?),
        };
        adjoints.set(output, vector);
        sweep.reverse(engine, &self.derived, &mut adjoints)?;
        Ok(adjoints.get(input).cloned())
    }

    fn sweep(&self, engine: &mut Engine, state: &mut State, adjoints: bool) -> Result<Sweep> {
        // A solver cannot start again when it meets the NaN of an arm that was not taken.
        let mode =
            Mode { adjoints, tangents: !adjoints, products: Products::Guarded, ..Mode::REVERSE };
        let mut sweep = Sweep::new(mode, self.state.clone(), Some(usize::MAX));
        sweep.extend(engine, state, &self.derived, true, true).map(|()| sweep)
    }
}
