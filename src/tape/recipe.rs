//! Recomputes a large version in place of keeping it, where that is cheap.
//!
//! A short task that fills a storage, from versions that its own adjoint needs anyway, can be run
//! again in about the time that writing its output to memory and reading it back would take.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Arguments, passes::Passes};
use crate::{
    engine::{Call, Engine, Operand, Program, State, Version},
    error::Result,
    fields::StorageKey,
    ir::{Op, Task},
};

/// Keeping a smaller storage costs less than another launch.
const LEAST_BYTES: usize = 1 << 20;
const MOST_STATEMENTS: usize = 100;

pub fn is_cheap(task: &Task) -> bool {
    let mut statements = 0;
    task.body.walk(&mut |_| statements += 1);
    statements <= MOST_STATEMENTS && !task.body.any(|stmt| stmt.op == Op::Loop)
}

/// The storage that `forward` fills, if it is worth recomputing from what `backward` keeps.
pub fn recomputable_output(forward: &Program, backward: &Program) -> Option<StorageKey> {
    let (outputs, inputs): (Vec<_>, Vec<_>) =
        forward.operands.iter().partition(|operand| operand.footprint.writes);
    let is_kept = |input: &&Operand| {
        !input.is_replaced && backward.operands.iter().any(|kept| kept.key == input.key)
    };
    match outputs[..] {
        [output] if output.footprint.replaces && output.bytes >= LEAST_BYTES => {
            inputs.iter().all(is_kept).then_some(output.key)
        }
        _ => None,
    }
}

pub struct Recipe {
    passes: Rc<Passes>,
    arguments: Arguments,
    inputs: State,
}

impl Recipe {
    pub fn make(&self, engine: &mut Engine, output: &Operand) -> Result<Version> {
        let (mut state, version) =
            (self.inputs.clone(), Version::new(engine.queue.buffer(output.bytes)?));
        state.set(output.key, Some(version));
        engine.run(
            &mut state,
            &self.passes.forward,
            Call { is_replay: true, ..Call::new(&self.arguments) },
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

    /// Notes a launch that has just been made on `state`.
    pub fn note(&mut self, passes: &Rc<Passes>, arguments: &[u64], state: &State) {
        let operands = |writes| {
            passes.forward.operands.iter().filter(move |operand| operand.footprint.writes == writes)
        };
        if !self.0.is_empty() {
            operands(true).for_each(|operand| self.forget(operand.key));
        }
        if let Some(output) = passes.recomputed {
            let mut inputs = State::default();
            operands(false)
                .for_each(|operand| inputs.set(operand.key, state.get(operand.key).cloned()));
            self.0.insert(
                output,
                Rc::new(Recipe { passes: passes.clone(), arguments: arguments.into(), inputs }),
            );
        }
    }
}
