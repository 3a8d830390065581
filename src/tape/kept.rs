//! What the adjoint of one action reads, from the forward sweep until the reverse one.

use std::rc::Rc;

use smallvec::SmallVec;

use super::recipe::{Recipe, Recipes};
use crate::{
    compile::Mode,
    engine::{Compensation, Engine, Invocation, Operand, Program, State, Version},
    error::Result,
    plan::{GrowingLog, Step, SweepPrograms},
};

pub enum Held {
    Version(Version),
    Recipe(Rc<Recipe>),
}

impl Held {
    /// Holds on to the present contents of `operand`.
    #[inline]
    pub fn of(
        operand: &Operand,
        engine: &mut Engine,
        state: &mut State,
        recipes: &Recipes,
    ) -> Result<Self> {
        Ok(match recipes.get(operand.key) {
            Some(recipe) => Self::Recipe(recipe.clone()),
            None => {
                Self::Version(state.current(&mut engine.queue, operand.key, operand.bytes)?.clone())
            }
        })
    }
}

pub enum Kept {
    Launch(KeptLaunch),
    Coefficients(State),
}

pub struct KeptLaunch {
    pub programs: Rc<SweepPrograms>,
    /// For each primal operand of the backward program.
    pub held: SmallVec<[Held; 4]>,
}

impl KeptLaunch {
    /// Queues the backward program, or a `batched` one in its place, unless all the adjoints that it would
    /// read are zero.
    pub fn backward(
        &self,
        batched: Option<&Program>,
        engine: &mut Engine,
        adjoints: &mut State,
        compensation: &mut Compensation,
        arguments: &[u64],
    ) -> Result<()> {
        let Some(backward) = batched.or(self.programs.backward.as_ref()) else { return Ok(()) };
        if !backward.has_seed(adjoints) {
            return Ok(());
        }
        compensation.prepare(engine, adjoints, backward)?;
        let mut versions = SmallVec::<[_; 8]>::new();
        for (number, operand) in backward.primal_operands().enumerate() {
            // A batched program may have come to need fewer versions.
            let mut kept_for = self.programs.backward.iter().flat_map(Program::primal_operands);
            let position = batched.and_then(|_| kept_for.position(|kept| kept.key == operand.key));
            let held = &self.held[position.unwrap_or(number)];
            versions.push(match held {
                Held::Version(version) => version.clone(),
                Held::Recipe(recipe) => recipe.make(engine, operand)?,
            });
        }
        engine.run(
            adjoints,
            backward,
            Invocation { kept: Some(&versions), ..Invocation::new(arguments) },
        )
    }
}

/// Queues the forward program, and if given `recipes`, holds on to what the backward one will read, and
/// brings those up to date. `None` if the launch has been undone, and must be made again with its larger log.
pub fn launch_forward(
    step: &Step,
    engine: &mut Engine,
    state: &mut State,
    mode: Mode,
    call: Invocation,
    recipes: Option<&mut Recipes>,
) -> Result<Option<KeptLaunch>> {
    let programs = step.load_sweep(engine, mode)?;
    let wanted = programs.backward.as_ref().zip(recipes.as_deref()).into_iter();
    let wanted = wanted.flat_map(|(backward, recipes)| {
        backward.primal_operands().map(move |operand| (operand, recipes))
    });
    let mut held = SmallVec::new();
    for (operand, recipes) in
        wanted.clone().filter(|(operand, _)| !programs.is_log(operand.key.storage))
    {
        held.push(Held::of(operand, engine, state, recipes)?);
    }
    let written = || programs.forward.operands.iter().filter(|operand| operand.footprint.writes);
    let may_grow = programs.growing_log.is_some() && (recipes.is_some() || !call.is_replay);
    let before = may_grow.then(|| {
        Vec::from_iter(written().map(|operand| (operand.key, state.get(operand.key).cloned())))
    });
    let recipe = recipes.as_ref().and_then(|_| Recipe::of(&programs, call.arguments, state));
    engine.run(state, &programs.forward, call)?;
    if let Some(before) = before
        && grow_log(step, engine, state, &programs)?
    {
        before.into_iter().for_each(|(key, version)| state.set(key, version));
        return Ok(None);
    }
    for (position, (operand, recipes)) in wanted.enumerate() {
        if programs.is_log(operand.key.storage) {
            held.insert(position, Held::of(operand, engine, state, recipes)?);
        }
    }
    if let Some(recipes) = recipes {
        recipes.note(&programs, recipe);
    }
    // They are no part of the state, and so of no checkpoint.
    programs.logs.iter().for_each(|&log| state.remove(log));
    Ok(Some(KeptLaunch { programs, held }))
}

/// Whether the launch found its log too small; the next programs then have a larger one.
fn grow_log(
    step: &Step,
    engine: &mut Engine,
    state: &mut State,
    programs: &SweepPrograms,
) -> Result<bool> {
    let Some(GrowingLog { layout, demand: (storage, lens) }) = &programs.growing_log else {
        return Ok(false);
    };
    let demand = state.current(&mut engine.queue, storage.primal(), lens.bytes())?.clone();
    let mut capacity = Vec::new();
    for (axis, extent) in layout.axes().iter().enumerate() {
        let needed = engine.read_scalar(&demand, lens, axis, 0)?.to_i64() as usize;
        capacity.push(if needed > extent.len { needed.next_power_of_two() } else { extent.len });
    }
    let grew = capacity.iter().zip(layout.axes()).any(|(&len, extent)| len > extent.len);
    if grew {
        step.grow_log(capacity);
    }
    Ok(grew)
}
