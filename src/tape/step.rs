//! A task that is bound to storages, and what has been derived from it so far.

use std::{
    cell::{OnceCell, RefCell},
    rc::Rc,
};

use super::passes::Derived;
use crate::{
    ad::{Refusal, fix_order, spread_activity},
    engine::{Engine, Phase, Program},
    error::{Error, Result},
    fields::{Lease, StorageId},
    ir::{ComponentSet, Op, Task, Unary, Values, rewrite},
    opt::{clean_up, prepare, split_into_tasks},
};

pub struct Step {
    pub kernel: Rc<str>,
    /// As the user wrote it. Optimising adds loads, which `detached` must not take for theirs.
    written: Task,
    task: Task,
    /// By slot.
    pub storages: Vec<StorageId>,
    pub leases: Vec<Lease>,
    /// The components that the task loads, and those that it writes, by slot.
    pub reads: Vec<ComponentSet>,
    pub writes: Vec<ComponentSet>,
    program: OnceCell<Program>,
    detached: OnceCell<Rc<Step>>,
    /// By the components that are active before it.
    derived: RefCell<Vec<(Vec<ComponentSet>, Rc<Derived>)>>,
}

impl Step {
    /// The steps of a whole kernel, whose slots are bound to `storages`.
    pub fn split(
        engine: &mut Engine,
        kernel: &Rc<str>,
        mut whole: Task,
        storages: &[StorageId],
    ) -> Vec<Rc<Self>> {
        clean_up(&mut whole);
        let (mut storages, mut leases) = (storages.to_vec(), Vec::new());
        let bind = |task: Task| {
            // The slots in which tasks hand values to each other are the same for all of them.
            engine.registry.lease_up_to(task.slots.len(), &mut storages, &mut leases);
            Self::new(engine, kernel.clone(), task, &storages, leases.clone())
        };
        split_into_tasks(whole).into_iter().map(bind).collect()
    }

    fn new(
        engine: &mut Engine,
        kernel: Rc<str>,
        written: Task,
        storages: &[StorageId],
        mut leases: Vec<Lease>,
    ) -> Rc<Self> {
        let (mut task, mut storages) = (written.clone(), storages[..written.slots.len()].to_vec());
        prepare(&mut task);
        engine.registry.lease_up_to(task.slots.len(), &mut storages, &mut leases);
        let (mut reads, mut writes) =
            (vec![ComponentSet::EMPTY; storages.len()], vec![ComponentSet::EMPTY; storages.len()]);
        task.body.walk(&mut |stmt| {
            if let Some((component, _)) = stmt.op.access() {
                let used = if stmt.op.written().is_some() { &mut writes } else { &mut reads };
                used[component.slot].insert(component.index);
            }
        });
        let (program, detached, derived) = Default::default();
        Rc::new(Self {
            kernel,
            written,
            task,
            storages,
            leases,
            reads,
            writes,
            program,
            detached,
            derived,
        })
    }

    pub fn program(&self, engine: &mut Engine) -> Result<&Program> {
        if let Some(program) = self.program.get() {
            return Ok(program);
        }
        let program =
            engine.load(&self.kernel, Phase::Forward, self.task.clone(), &self.storages)?;
        Ok(self.program.get_or_init(|| program))
    }

    /// The same step, with all that it loads held constant.
    pub fn detached(&self, engine: &mut Engine) -> Rc<Self> {
        let detach = || {
            let mut task = self.written.clone();
            rewrite(&mut task, |builder, stmt| {
                let loads = matches!(stmt.op, Op::Load(_) | Op::FetchAdd(_));
                match builder.push(stmt)[..] {
                    [value] if loads && builder.ty(value).is_float() => {
                        Values::from_slice(&[builder.unary(Unary::StopGradient, value)])
                    }
                    ref results => results.into(),
                }
            });
            Self::new(engine, self.kernel.clone(), task, &self.storages, self.leases.clone())
        };
        self.detached.get_or_init(detach).clone()
    }

    /// The step as it is differentiated when these components of its slots are active.
    pub fn derive(&self, active: &[ComponentSet]) -> Result<Rc<Derived>> {
        if let Some((_, derived)) = self.derived.borrow().iter().find(|(key, _)| key == active) {
            return Ok(derived.clone());
        }
        let after = spread_activity(&self.task, active)
            .map_err(|refusal| refused(&self.kernel, refusal))?;
        let derived = if after == active {
            let mut task = self.task.clone();
            fix_order(&mut task, active);
            Rc::new(Derived::new(self, task, after))
        } else {
            self.derive(&after)?
        };
        self.derived.borrow_mut().push((active.to_vec(), derived.clone()));
        Ok(derived)
    }
}

pub fn refused(kernel: &str, Refusal { at, reason }: Refusal) -> Error {
    Error::NotDifferentiable { kernel: kernel.into(), at, reason: reason.into() }
}
