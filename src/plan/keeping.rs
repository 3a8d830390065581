//! Decides what the tape keeps for the adjoints of a rollout: versions of storages, or values that the launches save.

use std::{
    cell::{OnceCell, RefCell},
    rc::{Rc, Weak},
};

use rustc_hash::FxHashMap;

use super::{
    action::{Action, Arguments},
    programs::LEAST_RECOMPUTED_BYTES,
    rolled::Loop,
    step::Step,
};
use crate::{
    ad::{Needs, RepeatedTask, minimum_cut},
    analysis::Written,
    compile::Keeping,
    error::{Error, Result},
    fields::StorageId,
};

const REMEMBERED_ROLLOUTS: usize = 4;
/// The cut takes more than linear time, so it weighs only so many steps that are launched once, and so many that
/// are repeated. The adjoints of the others hold the versions that they read.
const MOST_STEPS: [usize; 2] = [64, 256];

/// The derived steps of a rollout so far, each once.
#[derive(Clone, Default)]
pub struct LaunchCounts {
    steps: Vec<RepeatedStep>,
    positions: FxHashMap<*const Step, usize>,
}

#[derive(Clone)]
struct RepeatedStep {
    step: Rc<Step>,
    launches: usize,
    /// Those of the first.
    arguments: Arguments,
}

impl LaunchCounts {
    /// Counts the launches of the next loops, and replaces each of their derived steps by the variant with which
    /// the rollout keeps the least.
    pub fn keep_least(&mut self, loops: &mut [Loop]) -> Result<()> {
        for Loop { body, passes, .. } in &*loops {
            for action in body {
                let Action::Launch(step, arguments) = action else { continue };
                let position = *self.positions.entry(Rc::as_ptr(step)).or_insert_with(|| {
                    let (step, arguments) = (step.clone(), arguments.clone());
                    self.steps.push(RepeatedStep { step, launches: 0, arguments });
                    self.steps.len() - 1
                });
                self.steps[position].launches += passes;
            }
        }
        let Some(first) = self.steps.iter().find(|repeated| repeated.launches > 1) else {
            return Ok(());
        };
        let mut room = MOST_STEPS;
        let is_weighed = |repeated: &&RepeatedStep| {
            let room = &mut room[usize::from(repeated.launches > 1)];
            std::mem::replace(room, room.saturating_sub(1)) > 0
        };
        let steps = Vec::from_iter(self.steps.iter().filter(is_weighed).cloned());
        let variants = remembered_variants(&steps, &mut first.step.choices.recent.borrow_mut())?;
        let variants =
            FxHashMap::from_iter(steps.iter().map(|own| Rc::as_ptr(&own.step)).zip(variants));
        for action in loops.iter_mut().flat_map(|each| &mut each.body) {
            if let Action::Launch(step, _) = action
                && let Some(variant) = variants.get(&Rc::as_ptr(step))
            {
                *step = variant.clone();
            }
        }
        Ok(())
    }
}

/// What a derived step remembers of the rollouts that it was part of.
#[derive(Default)]
pub(super) struct KeepingChoices {
    needs: OnceCell<Needs>,
    variants: RefCell<Vec<Rc<Step>>>,
    /// For the last rollouts in which it was the first of those that are repeated.
    recent: RefCell<Vec<Vec<RememberedChoice>>>,
}

struct RememberedChoice {
    step: Weak<Step>,
    launches: usize,
    variant: Weak<Step>,
}

/// Each iteration of training records the same steps, and need not choose again.
fn remembered_variants(
    steps: &[RepeatedStep],
    recent: &mut Vec<Vec<RememberedChoice>>,
) -> Result<Vec<Rc<Step>>> {
    let recall = |(choice, repeated): (&RememberedChoice, &RepeatedStep)| {
        let is_same = choice.step.as_ptr() == Rc::as_ptr(&repeated.step)
            && choice.launches == repeated.weight();
        choice.variant.upgrade().filter(|_| is_same)
    };
    let mut alike = recent.iter().filter(|choices| choices.len() == steps.len());
    if let Some(variants) =
        alike.find_map(|choices| choices.iter().zip(steps).map(recall).collect())
    {
        return Ok(variants);
    }
    let variants = choose_variants(steps)?;
    let remember = |(repeated, variant): (&RepeatedStep, &Rc<Step>)| RememberedChoice {
        step: Rc::downgrade(&repeated.step),
        launches: repeated.weight(),
        variant: Rc::downgrade(variant),
    };
    recent.insert(0, steps.iter().zip(&variants).map(remember).collect());
    recent.truncate(REMEMBERED_ROLLOUTS);
    Ok(variants)
}

fn choose_variants(steps: &[RepeatedStep]) -> Result<Vec<Rc<Step>>> {
    let tasks = steps.iter().map(|repeated| {
        let (needs, storages) = (repeated.step.needs()?, &repeated.step.storages[..]);
        Ok(RepeatedTask { needs, storages, launches: repeated.weight() })
    });
    let costs = costs_of_holding(steps);
    let cut = minimum_cut(&tasks.collect::<Result<Vec<_>>>()?, |storage| costs[&storage]);
    let variant = |(RepeatedStep { step, launches, .. }, saved): (&RepeatedStep, _)| {
        let is_in_place = |&slot: &usize| {
            *launches > 1
                && step.footprints[slot].writes
                && !cut.held.contains(&step.storages[slot])
        };
        let is_large_output = |slot: usize| {
            step.footprints[slot].replaces
                && step.task.layout(slot).bytes() >= LEAST_RECOMPUTED_BYTES
        };
        let slots = 0..step.storages.len();
        let holds_output = *launches == 1 && slots.clone().any(is_large_output);
        step.variant(Keeping { saved, in_place: slots.filter(is_in_place).collect(), holds_output })
    };
    Ok(steps.iter().zip(cut.saved.clone()).map(variant).collect())
}

/// By storage: roughly, the bytes of the old versions that the adjoints would hold if they read it.
fn costs_of_holding(steps: &[RepeatedStep]) -> FxHashMap<StorageId, usize> {
    #[derive(Default)]
    struct Traffic {
        read: usize,
        written: usize,
        largest_write: usize,
    }
    let mut storages = FxHashMap::<_, Traffic>::default();
    for repeated @ RepeatedStep { step, arguments, .. } in steps {
        for (slot, (&storage, footprint)) in step.storages.iter().zip(&step.footprints).enumerate()
        {
            let (traffic, layout) = (storages.entry(storage).or_default(), step.task.layout(slot));
            let add = |sum: &mut usize, bytes: usize| {
                *sum = sum.saturating_add(bytes.saturating_mul(repeated.weight()))
            };
            add(&mut traffic.read, if footprint.reads { layout.bytes() } else { 0 });
            if footprint.writes {
                let ends = Written::of(&step.task, slot).evaluate(arguments);
                let lens = ends.iter().zip(layout.axes()).map(|([first, last], axis)| {
                    ((last + 1 - first) as f64 / axis.len.max(1) as f64).clamp(0.0, 1.0)
                });
                let changed = (lens.product::<f64>() * layout.bytes() as f64) as usize;
                add(&mut traffic.written, changed);
                traffic.largest_write = traffic.largest_write.max(changed);
            }
        }
    }
    // The last version is the field's own.
    let cost = |traffic: Traffic| traffic.read.min(traffic.written - traffic.largest_write);
    storages.into_iter().map(|(storage, traffic)| (storage, cost(traffic))).collect()
}

impl RepeatedStep {
    /// Its launches, rounded so that a recording which keeps growing seldom chooses again.
    fn weight(&self) -> usize {
        let dropped_bits = self.launches.ilog2().saturating_sub(2);
        self.launches >> dropped_bits << dropped_bits
    }
}

impl Step {
    fn needs(&self) -> Result<&Needs> {
        if let Some(needs) = self.choices.needs.get() {
            return Ok(needs);
        }
        let needs =
            self.active_task().needs().map_err(|refusal| Error::refused(&self.kernel, refusal))?;
        Ok(self.choices.needs.get_or_init(|| needs))
    }

    fn variant(self: &Rc<Self>, keeping: Keeping) -> Rc<Self> {
        let mut variants = self.choices.variants.borrow_mut();
        if let Some(known) = variants.iter().chain([self]).find(|known| known.keeping == keeping) {
            return known.clone();
        }
        variants.push(self.with_keeping(keeping).into());
        variants[variants.len() - 1].clone()
    }
}
