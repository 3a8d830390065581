//! Predicts the memory that keeping each action of a rollout takes.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{costs::Costs, planner::budget_for_halving};
use crate::{
    compile::Mode,
    engine::Program,
    fields::{StorageId, StorageKey},
    ir::Layout,
    plan::{Action, Passes, Piece, RolledPlan, SweepPrograms},
};

/// What even a version of one scalar takes, with its alignment and padding.
const LEAST_VERSION_BYTES: usize = 128;

#[derive(Default)]
pub struct MemoryEstimate {
    pub costs: Costs,
    pub total: usize,
    /// The bytes of all storages that are written, and so of one checkpoint.
    pub state: usize,
    largest: usize,
    storages: FxHashMap<StorageKey, StorageState>,
}

#[derive(Default)]
struct StorageState {
    /// An adjoint reads the present version, so the next write has to save it.
    is_held: bool,
    /// Adjoints recompute the present version, and so do not hold it.
    has_recipe: bool,
    /// Present once it is written.
    layout: Option<Arc<Layout>>,
}

impl MemoryEstimate {
    /// Takes in the actions that it has not seen yet. Their programs have been loaded for `mode`.
    pub fn extend(&mut self, plan: &RolledPlan, mode: Mode) {
        for piece in plan.pieces(self.costs.len()..plan.len()) {
            match piece {
                Piece::Action(position) => {
                    let cost = self.cost_of_action(&plan.get(position), mode);
                    self.push(&[cost], 1);
                }
                Piece::Passes(passes) => self.add_passes(passes, mode),
            }
        }
    }

    /// The first pass may find versions that nothing holds yet. The others differ only in the sizes of patches.
    fn add_passes(&mut self, Passes { of, mut numbers, .. }: Passes, mode: Mode) {
        let has_patches = of.body.iter().any(|action| {
            let Action::Launch(step, _) = action else { return false };
            let programs = step.loaded_sweep(mode).expect("it has been loaded");
            programs.forward.operands.iter().any(|operand| operand.can_be_patched())
        });
        let costs_in = |this: &mut Self, pass| {
            let cost = |number| this.cost_of_action(&of.action(pass, number), mode);
            Vec::from_iter((0..of.body.len()).map(cost))
        };
        let first = costs_in(self, numbers.next().expect("there are several"));
        self.push(&first, 1);
        let mut largest = vec![0; of.body.len()];
        for pass in numbers.clone().take(if has_patches { usize::MAX } else { 2 }) {
            largest
                .iter_mut()
                .zip(costs_in(self, pass))
                .for_each(|(most, own)| *most = own.max(*most));
        }
        self.push(&largest, numbers.len());
    }

    fn push(&mut self, costs: &[usize], passes: usize) {
        self.total += passes * costs.iter().sum::<usize>();
        self.largest = costs.iter().copied().fold(self.largest, usize::max);
        self.costs.push(costs, passes);
    }

    fn cost_of_action(&mut self, action: &Action, mode: Mode) -> usize {
        let mut cost = 0;
        if let Action::Launch(step, arguments) = action {
            cost = self.cost_of(&step.loaded_sweep(mode).expect("it has been loaded"), arguments);
        } else if let Action::Invert(equation) = action {
            for storage in equation.kept() {
                self.storages.entry(storage.primal()).or_default().is_held = true;
            }
        }
        cost
    }

    fn cost_of(&mut self, programs: &SweepPrograms, arguments: &[u64]) -> usize {
        let mut cost = 0;
        for operand in programs.backward.iter().flat_map(Program::primal_operands) {
            let storage = self.storages.entry(operand.key).or_default();
            storage.is_held |= !storage.has_recipe || programs.recomputed.is_some();
        }
        for operand in programs.forward.operands.iter().filter(|operand| operand.footprint.writes) {
            if programs.is_log(operand.key.storage) {
                cost += operand.bytes.max(LEAST_VERSION_BYTES);
                continue;
            }
            let storage = self.storages.entry(operand.key).or_default();
            storage.has_recipe = programs.recomputed == Some(operand.key);
            let state = &mut self.state;
            let layout = storage.layout.get_or_insert_with(|| {
                let layout = operand.present_layout().into_owned();
                *state += layout.bytes();
                layout
            });
            let bytes = operand.bytes.max(layout.bytes());
            if storage.is_held {
                // Each chain of patches ends with a copy as large as all of it.
                let patch = operand.changed(arguments).map(|slab| 2 * slab.size());
                cost += patch.unwrap_or(bytes).max(LEAST_VERSION_BYTES);
                storage.is_held = patch.is_some();
            }
        }
        cost
    }

    /// The storages that the actions change.
    pub fn written(&self) -> impl Iterator<Item = (StorageId, &Arc<Layout>)> {
        let primal = self.storages.iter().filter(|(key, _)| !key.dual);
        primal.filter_map(|(key, storage)| Some((key.storage, storage.layout.as_ref()?)))
    }

    /// The least budget for the actions so far, beside the first checkpoint and the working state.
    pub fn least_budget(&self) -> usize {
        self.total.min(self.budget_for_halving())
    }

    pub fn budget_for_halving(&self) -> usize {
        budget_for_halving(self.costs.len(), self.largest, self.state)
    }
}
