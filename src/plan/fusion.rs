//! Makes one step of several.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
};

use super::{
    action::{Action, Plan},
    step::Step,
};
use crate::{
    compile::KernelTask,
    error::{Error, Result},
    fields::{Registry, StorageId},
    ir::{Op, Task, rewrite},
    opt::{FusionSummary, count_checks},
    structure::BoundTask,
};

/// A longer task gains little, and would take long to compile once more.
const MOST_STATEMENTS: usize = 2000;
/// Beside those of its longest part. Two long parts would spill registers, above all in their adjoint.
const MOST_ADDED_STATEMENTS: usize = 400;
/// A step remembers this many of the sequences that it has begun.
const MOST_REMEMBERED: usize = 16;

/// Which of two steps gives its name to their fusion, for errors and profiles.
#[derive(Clone, Copy)]
pub enum NamedAfter {
    First,
    Second,
}

/// A step, and the number of arguments that it is launched with.
pub(super) type Launched<'a> = (&'a Rc<Step>, usize);

/// What has been worked out for sequences of launches. It keeps none of their steps alive.
pub(super) struct Memo<T>(RefCell<Vec<(Sequence, T)>>);

/// `None` stands for any action but a launch.
type Sequence = Vec<Option<(Weak<Step>, usize)>>;

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T: Clone> Memo<T> {
    pub fn get_or_insert(
        &self,
        key: &[Option<Launched>],
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let is_wanted = |known: &Sequence| {
            let wanted = key.iter().map(|each| each.map(|(step, count)| (Rc::as_ptr(step), count)));
            known
                .iter()
                .map(|each| each.as_ref().map(|(step, count)| (step.as_ptr(), *count)))
                .eq(wanted)
        };
        if let Some((_, value)) = self.0.borrow().iter().find(|(known, _)| is_wanted(known)) {
            return Ok(value.clone());
        }
        let (value, mut entries) = (make()?, self.0.borrow_mut());
        entries
            .retain(|(known, _)| known.iter().flatten().all(|(step, _)| step.strong_count() > 0));
        entries.truncate(MOST_REMEMBERED - 1);
        let key = key.iter().map(|each| each.map(|(step, count)| (Rc::downgrade(step), count)));
        entries.insert(0, (key.collect(), value.clone()));
        Ok(value)
    }
}

impl Plan {
    /// Appends the actions of `next`, and fuses the first of them with the last before it if that is sound.
    /// The plan is then good for its values alone.
    pub fn append_fused(
        &mut self,
        next: &Self,
        name: NamedAfter,
        registry: &Registry,
    ) -> Result<()> {
        let mut rest = &next.0[..];
        if let Some(Action::Launch(first, arguments)) = self.0.last_mut()
            && let [Action::Launch(second, more), later @ ..] = rest
        {
            let both = [(&*first, arguments.len()), (second, more.len())];
            let named = if matches!(name, NamedAfter::First) { &*first } else { second };
            let fused = first.fused_pairs.get_or_insert(&both.map(Some), || {
                let can_fuse = second.can_join(&[first], registry);
                if can_fuse { Step::fused(&both, &named.kernel, &[]) } else { Ok(None) }
            })?;
            if let Some(fused) = fused {
                (*first, rest) = (fused, later);
                arguments.extend_from_slice(more);
            }
        }
        self.0.extend_from_slice(rest);
        Ok(())
    }
}

impl Step {
    /// Tasks on trees are left alone, since their pools may grow between any two.
    pub(super) fn summary(&self, registry: &Registry) -> Option<&FusionSummary<StorageId>> {
        let is_in_tree = |&storage: &StorageId| {
            registry.node(storage).is_some() || registry.demanded(storage).is_some()
        };
        let summarise = || {
            FusionSummary::of(&self.task, &self.storages)
                .filter(|_| !self.storages.iter().any(is_in_tree))
        };
        self.summary.get_or_init(summarise).as_ref()
    }

    /// Whether it can be fused with steps that come just before it, and can be fused with each other.
    pub(super) fn can_join(&self, earlier: &[&Rc<Self>], registry: &Registry) -> bool {
        let Some(own) = self.summary(registry) else { return false };
        let is_short_enough = || {
            let sizes = earlier
                .iter()
                .map(|step| &step.task)
                .chain([&self.task])
                .map(|task| task.body.size());
            let (total, longest) =
                sizes.fold((0, 0), |(sum, most), size| (sum + size, size.max(most)));
            total <= MOST_STATEMENTS.min(longest + MOST_ADDED_STATEMENTS)
        };
        earlier
            .iter()
            .all(|step| step.summary(registry).is_some_and(|other| other.can_fuse_with(own)))
            && is_short_enough()
    }

    /// It takes the arguments of each of the `parts` in turn, and does not store to the storages that are `unread`.
    /// `None` if it would no longer compute something that could fail.
    pub(super) fn fused(
        parts: &[Launched],
        name: &Rc<str>,
        unread: &[StorageId],
    ) -> Result<Option<Rc<Self>>> {
        let (mut all, mut storages, mut shift) = (Task::default(), Vec::new(), 0);
        let mut tasks = Vec::from_iter(parts.iter().map(|&(step, arguments)| {
            let slots = step.storages.iter().zip(&step.task.slots).map(|(storage, own)| {
                let slot =
                    storages.iter().position(|known| known == storage).unwrap_or_else(|| {
                        storages.push(*storage);
                        all.add_slot(own.layout.clone())
                    });
                // What holds for the one task still does, since the others meet it only within an iteration.
                let joint = &mut all.slots[slot];
                joint.is_race_free |= own.is_race_free;
                joint.sole_stores = joint.sole_stores.union(own.sole_stores);
                slot
            });
            let task = renumbered(&step.task, &Vec::from_iter(slots), shift);
            shift += arguments;
            task
        }));
        tasks.iter_mut().for_each(|task| task.slots.clone_from(&all.slots));
        let unread =
            Vec::from_iter((0..storages.len()).filter(|&slot| unread.contains(&storages[slot])));
        let leases = parts.iter().flat_map(|(step, _)| step.leases.iter().cloned()).collect();
        let written = tasks.iter().flat_map(|task| task.body.written()).collect();
        let checks: usize = tasks.iter().map(|task| count_checks(task, &written)).sum();
        let first = BoundTask { task: tasks.remove(0), storages };
        let task = KernelTask::fused(first, (&tasks, &unread), leases);
        let task = task.map_err(|refusal| Error::refused(name, refusal))?;
        let keeps_checks = count_checks(&task.ready.task, &written) >= checks;
        Ok(keeps_checks.then(|| Self::new(name, parts[0].0.is_first, task).into()))
    }
}

fn renumbered(task: &Task, slots: &[usize], first_argument: usize) -> Task {
    let mut task = task.clone();
    rewrite(&mut task, |builder, mut stmt| {
        match &mut stmt.op {
            Op::Argument(number) => *number += first_argument,
            op => op.component_mut().into_iter().for_each(|used| used.slot = slots[used.slot]),
        }
        builder.push(stmt)
    });
    task
}
