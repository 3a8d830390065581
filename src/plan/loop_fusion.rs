//! Fuses the launches of a loop, also across the end of a pass, and drops the stores that nothing reads.
//!
//! A launch moves up, past those that it does not depend on, to one that it can be fused with. The loop is first
//! rotated, so that a pass begins where the fewest fusions are lost. The passes at its ends run as they were
//! written, so the fields end up with all their values.
//!
//! ```text
//! for n passes {                 clear; to_grid
//!   clear                   =>   for n - 2 passes {
//!   to_grid                        on_grid + clear
//!   on_grid                        to_particles + to_grid     // the particles' velocities are not stored
//!   to_particles                 }
//! }                              on_grid; to_particles; clear; to_grid; on_grid; to_particles
//! ```
//!
//! This comes before differentiation, so the adjoints are fused too, and the tape keeps nothing that only passes
//! from one launch to the next. A fused launch cannot say which of its parts has failed, so the tape then runs
//! the plan as it was written.

use std::rc::Rc;

use super::{Action, Loop, Step, fusion::Launched, rolled::Group};
use crate::{
    analysis::{Footprint, Weights, cost_of},
    engine::Engine,
    error::Result,
    fields::{Registry, StorageId},
};

/// A shorter loop does not repay the compiling of tasks both fused and as they were written.
const LEAST_PASSES: usize = 8;
/// A launch moves up past at most this many others.
const MOST_PASSED: usize = 8;
/// For the share that each part of a fused launch is taken to have in its time.
const WEIGHTS: Weights = Weights { access: 4, unknown_passes: 16 };

/// A pass that begins at the action `rotation` of the written one.
pub struct FusedPass {
    rotation: usize,
    groups: Vec<Group>,
    drops_stores: bool,
}

/// A body, in which `None` stands for any action but a launch.
type Body<'a> = [Option<Launched<'a>>];

impl Loop {
    /// The same as several loops, with launches fused; `None` if nothing can be gained.
    pub fn fused(&self, engine: &mut Engine) -> Result<Option<Vec<Self>>> {
        let body = Vec::from_iter(self.body.iter().map(|action| match action {
            Action::Launch(step, arguments) => Some((step, arguments.len())),
            _ => None,
        }));
        if self.passes < LEAST_PASSES {
            return self.with_kernels_fused(&body, engine);
        }
        let Some(&(first, _)) = body.iter().flatten().next() else { return Ok(None) };
        let found = first.fused_loops.get_or_insert(&body, || FusedPass::of(&body, engine))?;
        let Some(FusedPass { rotation, groups, drops_stores }) = found.as_deref() else {
            return Ok(None);
        };

        let passes = self.passes - usize::from(*rotation > 0) - usize::from(*drops_stores);
        let end = rotation + passes * body.len();
        Ok(Some(vec![
            self.unrolled(0..*rotation),
            self.regrouped(groups, passes),
            self.unrolled(end..self.len()),
        ]))
    }

    /// Fuses only the tasks within each kernel, which leaves less to compile.
    fn with_kernels_fused(&self, body: &Body, engine: &mut Engine) -> Result<Option<Vec<Self>>> {
        let (mut groups, mut start) = (Vec::new(), 0);
        for kernel in body
            .chunk_by(|last, next| last.is_some() && next.is_some_and(|(step, _)| !step.is_first))
        {
            match kernel {
                [Some((first, _)), _, ..] => {
                    let fuse = || {
                        fuse_groups(
                            kernel,
                            group(kernel, 0..kernel.len(), &engine.registry),
                            engine,
                        )
                    };
                    for mut group in first.fused_kernels.get_or_insert(kernel, fuse)? {
                        group.members.iter_mut().for_each(|member| *member += start);
                        groups.push(group);
                    }
                }
                _ => groups.push(Group { members: vec![start], step: None }),
            }
            start += kernel.len();
        }
        Ok((groups.len() < body.len()).then(|| vec![self.regrouped(&groups, self.passes)]))
    }
}

impl FusedPass {
    fn of(body: &Body, engine: &mut Engine) -> Result<Option<Rc<Self>>> {
        let grouped_from = |rotation: usize, passes: usize| {
            group(body, rotation..rotation + passes * body.len(), &engine.registry)
        };
        // In a steady pass, a launch that starts a group and that nothing later moves past is a place to begin.
        let steady = grouped_from(0, 3);
        let is_beginning = |&rotation: &usize| {
            let is_before = |&number: &usize| number < body.len() + rotation;
            let mut later = steady.iter().skip_while(|members| members.iter().all(is_before));
            later.all(|members| !members.iter().any(is_before))
        };
        let rotations = [0, (0..body.len()).find(is_beginning).unwrap_or(0)];
        let candidates = rotations.map(|rotation| (rotation, grouped_from(rotation, 1)));
        let (rotation, members) =
            candidates.into_iter().min_by_key(|(_, groups)| groups.len()).expect("there are two");

        let groups = fuse_groups(body, members, engine)?;
        let mut pass = Self { rotation, groups, drops_stores: false };
        pass.drop_stores(body, &engine.registry)?;
        Ok(pass.groups.iter().any(|group| group.step.is_some()).then(|| pass.into()))
    }

    fn drop_stores(&mut self, body: &Body, registry: &Registry) -> Result<()> {
        let steps = Vec::from_iter(self.groups.iter().map(|Group { members, step }| {
            step.clone().or_else(|| body[members[0] % body.len()].map(|(step, _)| step.clone()))
        }));
        for (number, step) in steps.iter().enumerate() {
            let Some(step) = step.as_ref().filter(|step| step.summary(registry).is_some()) else {
                continue;
            };
            let is_unread = |&storage: &StorageId| {
                let later =
                    (1..=steps.len()).map(|distance| &steps[(number + distance) % steps.len()]);
                let mut uses =
                    later.map(|step| step.as_ref().map(|step| step.footprint_on(storage)));
                let next_use =
                    uses.find(|found| found.is_none_or(|found| found.reads || found.writes));
                step.footprint_on(storage).replaces
                    && next_use.flatten().is_some_and(|next| next.replaces)
            };
            let unread = Vec::from_iter(step.storages.iter().copied().filter(is_unread));
            if !unread.is_empty()
                && let Some(shorter) = Step::fused(&[(step, 0)], &step.kernel, &unread)?
            {
                self.groups[number].step = Some(shorter);
                self.drops_stores = true;
            }
        }
        Ok(())
    }
}

/// Puts each of the actions into the last group before it that it can reach and join, or into a new one.
fn group(
    body: &Body,
    actions: impl Iterator<Item = usize>,
    registry: &Registry,
) -> Vec<Vec<usize>> {
    let step = |number: &usize| body[number % body.len()].map(|(step, _)| step);
    let mut groups = Vec::<Vec<usize>>::new();
    for number in actions {
        let target = step(&number).and_then(|own| {
            for (target, members) in groups.iter().enumerate().rev().take(MOST_PASSED + 1) {
                let earlier = members.iter().map(step).collect::<Option<Vec<_>>>()?;
                if own.can_join(&earlier, registry) {
                    return Some(target);
                }
                earlier.iter().all(|other| own.commutes_with(other)).then_some(())?;
            }
            None
        });
        match target {
            Some(target) => groups[target].push(number),
            None => groups.push(vec![number]),
        }
    }
    groups
}

fn fuse_groups(body: &Body, groups: Vec<Vec<usize>>, engine: &mut Engine) -> Result<Vec<Group>> {
    let mut all = Vec::new();
    for members in groups {
        let parts = Vec::from_iter(members.iter().filter_map(|number| body[number % body.len()]));
        match (parts.len() > 1).then(|| fuse(&parts, engine)).transpose()?.flatten() {
            None => {
                all.extend(members.iter().map(|&alone| Group { members: vec![alone], step: None }))
            }
            step => all.push(Group { members, step }),
        }
    }
    Ok(all)
}

fn fuse(parts: &[Launched], engine: &mut Engine) -> Result<Option<Rc<Step>>> {
    let mut names = Vec::from_iter(parts.iter().map(|(step, _)| &*step.kernel));
    names.dedup();
    let name = names.join(" + ").into();
    let shares = parts.iter().map(|(step, _)| (step.kernel.clone(), cost_of(&step.task, WEIGHTS)));
    engine.share_in_profile(&name, shares.collect());
    Step::fused(parts, &name, &[])
}

impl Step {
    fn footprint_on(&self, storage: StorageId) -> Footprint {
        let slot = self.storages.iter().position(|&own| own == storage);
        slot.map_or_else(Footprint::default, |slot| self.footprints[slot])
    }

    fn commutes_with(&self, other: &Self) -> bool {
        self.storages.iter().zip(&self.footprints).all(|(&storage, this)| {
            let that = other.footprint_on(storage);
            !(this.writes && (that.reads || that.writes) || this.reads && that.writes)
        })
    }
}
