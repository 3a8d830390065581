//! Joins two plans, with one launch in the place of the two that meet.

use std::rc::Rc;

use super::{
    action::{Action, Plan},
    step::Step,
};
use crate::{
    compile::KernelTask,
    error::{Error, Result},
    fields::Registry,
    ir::{Op, Values, rewrite},
    structure::BoundTask,
};

/// Which of two steps gives its name to their fusion, for errors and profiles.
#[derive(Clone, Copy)]
pub enum NamedAfter {
    First,
    Second,
}

impl Plan {
    /// Appends the actions of `next`, and fuses the first of them with the last before it if that is sound.
    /// The plan is then good for its values alone.
    pub fn append_fused(
        &mut self,
        next: &Self,
        name: NamedAfter,
        registry: &mut Registry,
    ) -> Result<()> {
        let mut rest = &next.0[..];
        if let Some(Action::Launch(first, arguments)) = self.0.last_mut()
            && let [Action::Launch(second, more), later @ ..] = rest
            && let Some(both) = first.fused_with(second, arguments.len(), || {
                fuse(first, second, (arguments.len(), name), registry)
            })?
        {
            (*first, rest) = (both, later);
            arguments.extend_from_slice(more);
        }
        self.0.extend_from_slice(rest);
        Ok(())
    }
}

/// The arguments of `second` come after the `shift` that `first` has.
fn fuse(
    first: &Step,
    second: &Step,
    (shift, name): (usize, NamedAfter),
    registry: &mut Registry,
) -> Result<Option<Rc<Step>>> {
    let (Some(mut both), Some(next)) = (first.written.clone(), &second.written) else {
        return Ok(None);
    };
    // A loop over a tree is turned into one over its buffer, in which the other's cells lie elsewhere.
    if both.storages.iter().chain(&next.storages).any(|&storage| registry.node(storage).is_some()) {
        return Ok(None);
    }
    let BoundTask { task, storages } = &mut both;
    let slots =
        Vec::from_iter(next.storages.iter().zip(&next.task.slots).map(|(storage, slot)| {
            storages.iter().position(|known| known == storage).unwrap_or_else(|| {
                storages.push(*storage);
                task.add_slot(slot.layout.clone())
            })
        }));
    let mut next = next.task.clone();
    next.slots.clone_from(&task.slots);
    rewrite(&mut next, |builder, mut stmt| -> Values {
        match &mut stmt.op {
            Op::Argument(number) => *number += shift,
            op => op.component_mut().into_iter().for_each(|used| used.slot = slots[used.slot]),
        }
        builder.push(stmt)
    });
    let named = if matches!(name, NamedAfter::First) { first } else { second };
    let leases = [&first.leases[..], &second.leases].concat();
    let task = KernelTask::fused(both, &next, leases, registry);
    let task = task.map_err(|refusal| Error::refused(&named.kernel, refusal))?;
    Ok(task.map(|task| Step::new(&named.kernel, named.is_first, task).into()))
}
