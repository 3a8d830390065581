//! Recomputes a large version in place of keeping it, where that is cheap.
//!
//! A short task that fills a storage, from versions that its own adjoint needs anyway, can be run
//! again in about the time that writing its output to memory and reading it back would take.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::{
    engine::{Engine, Invocation, Operand, State, Version},
    error::Result,
    fields::StorageKey,
    plan::{Arguments, SweepPrograms},
};

pub struct Recipe {
    programs: Rc<SweepPrograms>,
    arguments: Arguments,
    inputs: State,
}

impl Recipe {
    /// For a launch that is about to be made on `state`, if its output is to be recomputed.
    #[inline]
    pub fn of(programs: &Rc<SweepPrograms>, arguments: &[u64], state: &State) -> Option<Self> {
        programs.recomputed?;
        let mut inputs = State::default();
        for operand in programs.forward.operands.iter().filter(|operand| !operand.footprint.writes)
        {
            inputs.set(operand.key, state.get(operand.key).cloned());
        }
        Some(Self { programs: programs.clone(), arguments: arguments.into(), inputs })
    }

    pub fn make(&self, engine: &mut Engine, output: &Operand) -> Result<Version> {
        let (mut state, version) =
            (self.inputs.clone(), Version::new(engine.queue.buffer(output.bytes)?));
        state.set(output.key, Some(version));
        engine.run(
            &mut state,
            &self.programs.forward,
            Invocation { is_replay: true, ..Invocation::new(&self.arguments) },
        )?;
        state.current(&mut engine.queue, output.key, output.bytes).cloned()
    }
}

/// The recipes for the present versions of storages.
#[derive(Default)]
pub struct Recipes(FxHashMap<StorageKey, Rc<Recipe>>);

impl Recipes {
    pub fn get(&self, key: StorageKey) -> Option<&Rc<Recipe>> {
        self.0.get(&key)
    }

    pub fn forget(&mut self, key: StorageKey) {
        self.0.remove(&key);
    }

    /// Notes a launch that has just been made, with its recipe if it has one.
    pub fn note(&mut self, programs: &SweepPrograms, recipe: Option<Recipe>) {
        if !self.0.is_empty() {
            let operands = programs.forward.operands.iter();
            operands
                .filter(|operand| operand.footprint.writes)
                .for_each(|output| self.forget(output.key));
        }
        self.0.extend(programs.recomputed.zip(recipe.map(Rc::new)));
    }
}
