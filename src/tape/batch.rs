//! Sweeps that carry many directions or weights at once, in derivatives with one more axis.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    ad::batched_layout,
    compile::Mode,
    engine::{Compensation, Engine, Invocation, Phase, Program, State},
    error::{Error, Result},
    fields::{Lease, StorageId},
    ir::{Axis, Builder, Component, Layout, Op, Task, Type, Values},
    plan::{Action, Batched, Contents, Executor, RolledPlan, Step},
};

/// Whether the actions can be swept for `width` derivatives at once. It loads the programs for that.
pub fn can_batch(engine: &mut Engine, plan: &RolledPlan, mode: Mode, width: usize) -> Result<bool> {
    for action in plan.bodies() {
        let is_possible = match action {
            Action::Launch(step, _) => {
                !matches!(step.load_batched(engine, mode, width)?, Batched::Impossible)
            }
            _ => !matches!(action, Action::Invert(_)),
        };
        if !is_possible {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Moves `state`, whose duals have an axis of `width`, through actions that [`can_batch`].
pub fn sweep_tangents(
    engine: &mut Engine,
    state: &mut State,
    plan: &RolledPlan,
    (mode, width): (Mode, usize),
) -> Result<()> {
    let mut compensation = Compensation::default();
    for action in plan.iter() {
        if let Some(storage) = action.handled_by_host() {
            compensation.finish_storage(engine, state, storage)?;
        }
        let mut launch = |engine: &mut Engine, state: &mut State, step: &Step, call: Invocation| {
            let Batched::Program(tangents) = step.load_batched(engine, mode, width)? else {
                let programs = step.load_sweep(engine, mode)?;
                return engine.run(state, &programs.forward, call);
            };
            compensation.prepare(engine, state, &tangents)?;
            engine.run(state, &tangents, call)?;
            let values = step.load(engine)?;
            engine.run(state, values, call)
        };
        Executor { engine, state, is_replay: true }.perform::<Error>(&action, &mut launch)?;
    }
    compensation.finish(engine, state)
}

/// Copies single derivatives into batched ones, and out of them.
pub struct Stacker {
    width: usize,
    /// By the layout of a single derivative, and whether they copy it in.
    programs: FxHashMap<(Arc<Layout>, bool), Program>,
    /// What the single and the batched one are bound to.
    slots: Vec<StorageId>,
    leases: Vec<Lease>,
}

impl Stacker {
    pub fn new(width: usize) -> Self {
        Self { width, programs: FxHashMap::default(), slots: Vec::new(), leases: Vec::new() }
    }

    /// `batched`, with `single` as its member with this number.
    pub fn insert(
        &mut self,
        engine: &mut Engine,
        layout: &Arc<Layout>,
        [single, batched]: [Contents; 2],
        number: usize,
    ) -> Result<Contents> {
        if single.is_none() {
            return Ok(batched);
        }
        self.copy(engine, (layout.clone(), true), [single, batched], number)
    }

    pub fn extract(
        &mut self,
        engine: &mut Engine,
        layout: &Arc<Layout>,
        batched: Contents,
        number: usize,
    ) -> Result<Contents> {
        if batched.is_none() {
            return Ok(None);
        }
        self.copy(engine, (layout.clone(), false), [None, batched], number)
    }

    fn copy(
        &mut self,
        engine: &mut Engine,
        kind: (Arc<Layout>, bool),
        contents: [Contents; 2],
        number: usize,
    ) -> Result<Contents> {
        engine.registry.lease_up_to(2, &mut self.slots, &mut self.leases);
        if !self.programs.contains_key(&kind) {
            let task = copy_of_member(&kind.0, self.width, kind.1);
            let program = engine.load(&"batch".into(), Phase::Forward, task, &self.slots)?;
            self.programs.insert(kind.clone(), program);
        }
        let mut state = State::default();
        self.slots.iter().zip(contents).for_each(|(slot, each)| state.set(slot.primal(), each));
        engine.run(&mut state, &self.programs[&kind], Invocation::new(&[number as u64]))?;
        Ok(state.take(self.slots[usize::from(kind.1)].primal()))
    }
}

/// Its slots are a single derivative and a batched one, and its argument the number of the member.
fn copy_of_member(layout: &Arc<Layout>, width: usize, inserts: bool) -> Task {
    let (mut task, mut b) = (Task::default(), Builder::new(Vec::new()));
    let [single, batched] =
        [layout.clone(), batched_layout(layout, width)].map(|l| task.add_slot(l));
    task.domain = layout.axes().iter().copied().map(Axis::over).collect();
    let cell: Values = task.domain.iter().map(|_| b.fresh(Type::I32)).collect();
    let member = [&cell[..], &[b.emit(Op::Argument(0), &[], Type::I32)]].concat();
    let (single, batched) = ((single, &cell[..]), (batched, &member[..]));
    let (from, to) = if inserts { (single, batched) } else { (batched, single) };
    for (index, &ty) in layout.types().iter().enumerate() {
        let value = b.load(Component { slot: from.0, index }, from.1, ty);
        b.write(Op::Store(Component { slot: to.0, index }), to.1, value);
    }
    b.finish(&mut task, cell);
    task
}
