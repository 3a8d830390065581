//! Fuses two tasks over the same domain into one, which saves a launch and a pass over memory. That is
//! sound if each iteration of the second needs nothing of the first but its own iteration.
//!
//! What the second loads stays opaque, so that later passes round and differentiate it as they would on its own.
//!
//! ```text
//! parallel i: y[i] = x[i - 1] * z[i]   =>   parallel i:
//! parallel i: sum += y[i] + 1                 y[i] = x[i - 1] * z[i]
//!                                             sum += opaque(y[i]) + 1
//! ```

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::{
    analysis::{Nests, Ranges, covers},
    ir::{
        Axis, Binary, Component, Constant, Op, Reduction, Stmt, Task, Unary, ValueMap, Values,
        append, rewrite,
    },
};

/// What decides whether a task can be fused with another. `Storage` tells the buffers of both apart.
pub struct FusionSummary<Storage> {
    domain: Vec<Axis>,
    /// By a storage and one of its components.
    uses: FxHashMap<(Storage, usize), ComponentUse>,
}

struct ComponentUse {
    writes: bool,
    /// It is accessed in a serial loop. What a fused task wrote to it would stay in memory, so its adjoint would
    /// need a log of every pass.
    is_in_loop: bool,
    /// For each axis of the domain, the index that is that axis in every access. Iterations then keep to elements
    /// of their own.
    own_indices: Option<SmallVec<[usize; 4]>>,
}

impl<Storage: Copy + Eq + Hash> FusionSummary<Storage> {
    /// `None` if the task must stay on its own. `storages` are by slot.
    pub fn of(task: &Task, storages: &[Storage]) -> Option<Self> {
        let is_ordinary = |stmt: &Stmt| match stmt.op {
            Op::Store(to) | Op::Accumulate(to, _) => {
                !task.slots[to.slot].bookkeeping && task.format(to).is_none()
            }
            Op::Load(_) | Op::If | Op::Loop | Op::Custom | Op::Call(_) | Op::Assert(_) => true,
            ref op => op.is_arithmetic(),
        };
        // A long nest gains nothing, and might no longer be tiled.
        let has_long_nest =
            Nests::of(task).is_some_and(|nests| nests.reduction_nests().next().is_some());
        // The adjoint of a fused task would have to repeat a search, where that of its own may only need the result.
        let mut truths = FxHashSet::default();
        task.body.walk(&mut |stmt| {
            let is_true = stmt.op == Op::Const(Constant::bool(true));
            truths.extend(is_true.then(|| stmt.result()));
        });
        let can_end_early =
            |stmt: &Stmt| stmt.op == Op::Loop && !truths.contains(&stmt.blocks[0].yields[0]);
        if task.known_iterations().is_none()
            || task.body.any(can_end_early)
            || task.serial_cause.is_some()
            || has_long_nest
            || task.body.any(|stmt| !is_ordinary(stmt))
        {
            return None;
        }
        let mut uses = FxHashMap::default();
        task.body.walk(&mut |stmt| {
            let Some((of, _)) = stmt.op.access() else { return };
            let place = |axis| stmt.indices().iter().position(|index| index == axis);
            // All terms of one launch share the derivative of a minimum or a maximum.
            let is_extremum = matches!(stmt.op, Op::Accumulate(_, how) if how != Reduction::Add);
            let own_indices =
                task.body.params.iter().map(place).collect::<Option<_>>().filter(|_| !is_extremum);
            let first = || ComponentUse {
                writes: false,
                is_in_loop: false,
                own_indices: own_indices.clone(),
            };
            let known = uses.entry((storages[of.slot], of.index)).or_insert_with(first);
            known.writes |= stmt.op.written().is_some();
            known.own_indices.take_if(|known| Some(&*known) != own_indices.as_ref());
        });
        task.body.walk(&mut |stmt| {
            for body in stmt.blocks.iter().filter(|_| stmt.op == Op::Loop) {
                body.walk(&mut |inner| {
                    let key = inner.op.access().map(|(of, _)| (storages[of.slot], of.index));
                    if let Some(known) = key.and_then(|key| uses.get_mut(&key)) {
                        known.is_in_loop = true;
                    }
                });
            }
        });
        Some(Self { domain: task.domain.clone(), uses })
    }

    pub fn can_fuse_with(&self, other: &Self) -> bool {
        let is_sound = |(component, this): (_, &ComponentUse)| {
            other.uses.get(component).is_none_or(|that| {
                !this.writes && !that.writes
                    || this.own_indices.is_some()
                        && this.own_indices == that.own_indices
                        && !this.is_in_loop
                        && !that.is_in_loop
            })
        };
        self.domain == other.domain && self.uses.iter().all(is_sound)
    }
}

/// Appends `next`, which has the same slots, and which `task` can be fused with.
pub fn fuse_tasks(task: &mut Task, next: &Task) {
    let components = |task: &Task| {
        let mut all = FxHashSet::default();
        task.body.walk(&mut |stmt| all.extend(stmt.op.access().map(|(component, _)| component)));
        all
    };
    let (mut next, floats) =
        (next.clone(), |component: &&Component| task.component_type(**component).is_float());
    let shared = FxHashSet::from_iter(
        components(task).intersection(&components(&next)).filter(floats).copied(),
    );
    hide_from_folding(task, &shared, false);
    hide_from_folding(&mut next, &shared, true);

    task.keeps_sum_order |= next.keeps_sum_order;
    let indices = task.body.params.clone();
    append(task, |builder| {
        let (body, mut map) = (builder.import(&next), ValueMap::default());
        map.bind(&body.params, &indices);
        builder.inline(&body, &mut map, |_| true);
    });
}

/// An add to memory rounds its term first, which the sum that it may be promoted to would not.
fn hide_from_folding(task: &mut Task, shared: &FxHashSet<Component>, hides_loads: bool) {
    rewrite(task, |builder, stmt| match stmt.op {
        Op::Load(from) if hides_loads && shared.contains(&from) => {
            let value = builder.load(from, stmt.indices(), builder.ty(stmt.result()));
            Values::from_slice(&[builder.unary(Unary::Opaque, value)])
        }
        Op::Accumulate(to, Reduction::Add) if shared.contains(&to) => {
            let term = builder.unary(Unary::Opaque, stmt.value());
            builder.write(stmt.op.clone(), stmt.indices(), term);
            Values::new()
        }
        _ => builder.push(stmt),
    });
}

/// The integer divisions and the loads that could fail, leaving out loads of the `written` components.
pub fn count_checks(task: &Task, written: &FxHashSet<Component>) -> usize {
    let (ranges, mut count) = (Ranges::of(task), 0);
    task.body.walk(&mut |stmt| {
        count += usize::from(match stmt.op {
            Op::Load(from) if !written.contains(&from) => {
                let mut indices = stmt.indices().iter().zip(task.layout(from.slot).axes());
                !indices.all(|(&index, &axis)| ranges.is_within(index, axis))
            }
            Op::Binary(Binary::Div | Binary::Rem) if !task.ty(stmt.result()).is_float() => {
                ranges.get(stmt.operands[1]).single().is_none_or(|divisor| divisor == 0)
            }
            _ => false,
        })
    });
    count
}

/// Removes the stores to slots that the task replaces, and that nothing reads.
pub fn remove_stores(task: &mut Task, slots: &[usize]) {
    // Any other store may be out of bounds, and must then fail.
    let is_dead = |stmt: &Stmt| matches!(stmt.op, Op::Store(to) if slots.contains(&to.slot) && covers(task, stmt, to.slot));
    task.body.stmts = task.body.stmts.iter().filter(|stmt| !is_dead(stmt)).cloned().collect();
}
