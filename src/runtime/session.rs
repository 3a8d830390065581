//! The mutable state behind a runtime, and the one way by which actions reach the device.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    frames::{Destination, Frame, Frames, Purpose, RulePart},
    later_launches::LaterLaunches,
    leftovers::Standing,
    located::Located,
    rewinds::Rewinds,
};
use crate::{
    dsl::{AnyField, FieldPart, KEY_ARGUMENTS},
    engine::{Engine, State},
    error::{Error, Result},
    fields::StorageId,
    ir::{ComponentSet, MAX_COMPONENTS, Source},
    plan::{Action, Builtin, Call, Callee, Executor, Operation, Plan, Postponed, Step},
};

pub type KernelSteps = Rc<[Rc<Step>]>;

/// What a second storage with the same layout is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mirror {
    /// Holds data on its way into one of the fields of a shared cell.
    Staging,
    /// Holds an array on its way into or out of a field whose buffer has another form.
    Array,
    /// Is one scalar, for the result of a reduction.
    Scalar,
    /// Collects the parts of a seed, and holds an array on its way there.
    Seed,
    SeedArray,
    /// Shows a derivative to kernels. That of a sparse field has a structure of its own. There
    /// are as many, numbered from zero, as derivatives have been shown at once.
    Derivative(usize),
    /// The change of an input of a custom rule, and that of an output.
    InputChange,
    OutputChange,
}

pub struct Session {
    pub engine: Engine,
    /// It lacks the `postponed` actions.
    pub state: State,
    postponed: Postponed,
    /// The call that is under way does not look at the state, so its actions may be postponed.
    may_postpone: bool,
    pub frames: Frames,
    pub budget: Option<usize>,
    pub builtins: FxHashMap<Builtin, KernelSteps>,
    pub rewinds: Rewinds,
    /// Follows what is launched after a recording, for as long as its tape lives.
    pub later_launches: Weak<RefCell<LaterLaunches>>,
    /// The trees to free when the recording ends.
    pub discarded: Vec<StorageId>,
    /// The storages that users cannot name, and that a graph which reads them therefore saves.
    pub tables: FxHashSet<StorageId>,
    pub mirrors: FxHashMap<(StorageId, Mirror), StorageId>,
    /// By a storage and the number of a `Mirror::Derivative` of it: the derivative that this shows.
    pub shown: FxHashMap<StorageId, Vec<std::sync::Weak<()>>>,
    pub random_state: u64,
}

impl Session {
    pub fn new(engine: Engine) -> Self {
        Self {
            engine,
            state: State::default(),
            postponed: Postponed::default(),
            may_postpone: false,
            frames: Frames::default(),
            budget: None,
            builtins: FxHashMap::default(),
            rewinds: Rewinds::default(),
            later_launches: Weak::new(),
            tables: FxHashSet::default(),
            discarded: Vec::new(),
            mirrors: FxHashMap::default(),
            shown: FxHashMap::default(),
            random_state: 0,
        }
    }

    pub fn locate(&self, field: &dyn AnyField, at: Source) -> Result<Located> {
        let (element, field) = (field.element(), field.untyped(at)?);
        Ok(Located { field, layout: self.engine.registry.layout(field, at)?.clone(), element, at })
    }

    pub fn name(&self, field: &Located) -> String {
        self.engine.registry.name(field.storage(), field.field.first)
    }

    pub fn invalid(&self, field: &Located, reason: impl Into<String>) -> Error {
        Error::InvalidField { field: self.name(field), reason: reason.into() }
    }

    /// The same field in a second storage, which is made on first use and freed with the first.
    pub fn mirror(&mut self, of: &Located, purpose: Mirror) -> Located {
        let mut mirror = if purpose == Mirror::Staging { of.clone() } else { of.plain() };
        let registry = &mut self.engine.registry;
        let make = || {
            let storage = registry.mirror(of.storage(), mirror.layout.clone());
            match purpose {
                Mirror::Array | Mirror::Scalar => registry.flatten(storage),
                Mirror::Derivative(_) => registry.separate(storage),
                _ => {}
            }
            storage
        };
        let storage = *self.mirrors.entry((of.storage(), purpose)).or_insert_with(make);
        mirror.field = mirror.field.in_storage(storage);
        mirror
    }

    #[inline]
    pub fn perform(&mut self, action: Action) -> Result<()> {
        if self.frames.expects_call() && !matches!(action, Action::Call(_)) {
            return self.frames.refuse_in_graph("this call");
        }
        let is_detached = self.frames.is_detached();
        match self.frames.destination() {
            Destination::Plan(plan) => plan.0.push(action),
            Destination::Tape(recording, leftovers, rule) => {
                let part = match &rule {
                    None => Standing::Outside,
                    Some((_, RulePart::Joining)) => Standing::Joining,
                    Some((at, _)) => Standing::InRule(*at),
                };
                leftovers.follow(&action, part, is_detached, &self.engine.registry)?;
                let mut inputs = None;
                match rule {
                    Some((_, RulePart::Value(allowed))) => inputs = Some(allowed),
                    Some((_, RulePart::Tangent(tangent))) => tangent.follow(&action),
                    _ => {}
                }
                recording.push(action, inputs);
            }
            Destination::Device => {
                if let Some(later) = self.later_launches.upgrade().filter(|_| !is_detached) {
                    later.borrow_mut().follow(&action);
                }
                let (engine, state) = (&mut self.engine, &mut self.state);
                match self.may_postpone {
                    true => self.postponed.perform(engine, state, action)?,
                    false => Executor { engine, state, is_replay: false }.run(&[action])?,
                }
            }
        }
        Ok(())
    }

    /// Makes a call that only performs actions.
    #[inline]
    pub fn postponing(&mut self, call: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.may_postpone = true;
        let mut this = scopeguard::guard(self, |this| this.may_postpone = false);
        call(&mut this)
    }

    /// Brings the state up to date.
    #[inline]
    pub fn catch_up(&mut self) {
        if !self.postponed.is_empty() {
            self.postponed.flush(&mut self.engine, &mut self.state);
        }
    }

    /// Performs the actions of one call of the user's. Only a graph asks `describe` what the call was.
    #[inline]
    pub fn call(
        &mut self,
        at: Source,
        describe: impl FnOnce(&Self) -> Result<(Callee, Vec<FieldPart>)>,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if !self.frames.expects_call() {
            return body(self);
        }
        let description = describe(self)?;
        self.frames.0.push(Frame::capture(Purpose::Call));
        let outcome = body(self);
        let body = self.frames.0.pop().expect("it has just been pushed").into_plan();
        outcome.and_then(|()| self.add_call(at, description, body))
    }

    pub fn add_call(
        &mut self,
        at: Source,
        (callee, fields): (Callee, Vec<FieldPart>),
        body: Plan,
    ) -> Result<()> {
        let is_detached = self.frames.is_detached();
        self.perform(Action::Call(Rc::new(Call { callee, fields, at, is_detached, body })))
    }

    /// Queues a built-in operation on `state`, which is not the session's own.
    pub fn run_builtin_on(
        &mut self,
        state: &mut State,
        operation: Operation,
        target: &Located,
        arguments: &[u64],
    ) -> Result<()> {
        let launch = |step: &Rc<Step>| Action::Launch(step.clone(), arguments.into());
        let launches: Vec<_> = self.builtin_steps(operation, target)?.iter().map(launch).collect();
        Executor { engine: &mut self.engine, state, is_replay: false }.run(&launches)
    }

    #[inline]
    pub fn launch(&mut self, steps: &[Rc<Step>], arguments: &[u64]) -> Result<()> {
        if let Some(recording) = self.frames.plain_recording() {
            steps.iter().for_each(|step| recording.push_launch(step, arguments));
            return Ok(());
        }
        let is_detached = self.frames.is_detached() && self.frames.is_differentiable();
        steps.iter().try_for_each(|step| {
            let step = if is_detached { step.detached(&mut self.engine.registry)? } else { step };
            self.perform(Action::Launch(step.clone(), arguments.into()))
        })
    }

    /// One component of a storage as a field of scalars, unless that is freed or only tasks know of it.
    pub fn scalar_field(
        &self,
        storage: StorageId,
        component: usize,
        at: Source,
    ) -> Option<Located> {
        let registry = &self.engine.registry;
        let (field, ty) =
            registry.is_live(storage).then(|| registry.scalars(storage, component, 1))??;
        Some(Located { field, layout: registry.logical_layout(storage), element: (ty, &[]), at })
    }

    pub fn synchronise(&mut self) -> Result<()> {
        self.frames.refuse_in_graph("a read, or a wait,")?;
        let outcome = match self.frames.recording() {
            Some(recording) => recording.flush(&mut self.engine, &mut self.state, false),
            None => self.engine.synchronise(),
        };
        self.forget_expired();
        outcome
    }

    /// Synchronises, and refuses a field whose derivative would be lost on the host.
    pub fn release_to_host(&mut self, field: &Located) -> Result<()> {
        self.frames.refuse_in_operator("a read on the host", field.at)?;
        if let Some(RulePart::Tangent(tangent)) = self.frames.rule() {
            tangent.refuse_read(field, self.name(field))?;
        }
        self.synchronise()?;
        self.refuse_cut(field.storage(), field.component_set(), field.at)
    }

    pub fn refuse_cut(&self, storage: StorageId, read: ComponentSet, at: Source) -> Result<()> {
        let withheld = self.frames.withheld(storage);
        let is_cut = |&c: &usize| read.contains(c) && withheld.contains(c);
        (0..MAX_COMPONENTS).find(is_cut).map_or(Ok(()), |component| {
            Err(Error::ReadCutsDerivative {
                field: self.engine.registry.name(storage, component),
                at,
            })
        })
    }

    /// Gives the fields of the first `storages` storages their contents in `earlier`.
    pub fn return_to(&mut self, earlier: &State, storages: usize) {
        for key in self.engine.registry.live_before(storages).into_iter().map(StorageId::primal) {
            self.state.set(key, earlier.get(key).cloned());
        }
    }

    pub fn reseed(&mut self, seed: u64) {
        self.random_state = scramble(seed);
    }

    /// The key of the random numbers of the next launch.
    pub fn next_key(&mut self) -> [u64; KEY_ARGUMENTS] {
        self.random_state = self.random_state.wrapping_add(1);
        let key = scramble(self.random_state);
        [key >> 32, key & u64::from(u32::MAX)]
    }
}

/// A bijection that spreads neighbouring numbers apart. The cipher does the real mixing.
fn scramble(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(27)
}
