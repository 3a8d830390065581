//! Chooses where to put checkpoints, so that a reverse sweep fits in a budget.
//!
//! `cost` gives the bytes that keeping an action for its adjoint takes, and `state` those of one
//! checkpoint. There already is a checkpoint before the first action, outside the budget.

use std::ops::Range;

#[derive(Debug, PartialEq)]
pub struct CheckpointPlacement {
    /// The actions before which to take one, in ascending order.
    pub checkpoints: Vec<usize>,
    /// The actions from here on are kept; the others will be replayed, under plans of their own.
    pub keep_from: usize,
}

/// The budget with which halving, again and again, reverses `len` actions. With less, the replays
/// would soon grow as the square of the length.
pub fn budget_for_halving(len: usize, largest_cost: usize, state: usize) -> usize {
    largest_cost + state * len.next_power_of_two().ilog2() as usize
}

/// `budget` must hold either the costs of all `actions`, or `budget_for_halving`.
pub fn place_checkpoints(
    actions: Range<usize>,
    cost: &impl Fn(usize) -> usize,
    state: usize,
    budget: usize,
) -> CheckpointPlacement {
    let (first, len) = (actions.start, actions.len());
    if let Some(checkpoints) = with_one_replay(actions.clone(), cost, state, budget) {
        return CheckpointPlacement {
            keep_from: checkpoints.last().copied().unwrap_or(first),
            checkpoints,
        };
    }
    let largest = actions.clone().map(cost).max().unwrap_or(0);
    let spare = budget.saturating_sub(budget_for_halving(len, largest, state));
    let count = (1 + spare / state.max(1) / 2).min(len.saturating_sub(1));
    let mut checkpoints: Vec<_> =
        (1..=count).map(|k| first + (k * len).div_ceil(count + 1)).collect();
    let Some(&last) = checkpoints.last() else {
        return CheckpointPlacement { checkpoints, keep_from: first };
    };
    let tail =
        place_checkpoints(last..actions.end, cost, state, budget.saturating_sub(count * state));
    checkpoints.extend(tail.checkpoints);
    CheckpointPlacement { checkpoints, ..tail }
}

/// The fewest checkpoints whose segments can each be kept whole, beside the checkpoints before it.
fn with_one_replay(
    Range { start, end }: Range<usize>,
    cost: &impl Fn(usize) -> usize,
    state: usize,
    budget: usize,
) -> Option<Vec<usize>> {
    fn fitting(costs: impl Iterator<Item = usize>, mut room: usize) -> usize {
        costs.map_while(|cost| room.checked_sub(cost).map(|left| room = left)).count()
    }
    let (mut covered, mut count) = (start + fitting((start..end).map(cost), budget), 0);
    while covered < end {
        count += 1;
        let more = fitting((covered..end).map(cost), budget.checked_sub(count * state)?);
        covered += Some(more).filter(|&more| more > 0)?;
    }
    // Filled from the back, the last segment, which is never replayed, is as long as can be.
    let mut checkpoints = vec![0; count];
    for held in (1..=count).rev() {
        covered -= fitting((start..covered).rev().map(cost), budget - held * state);
        checkpoints[held - 1] = covered;
    }
    checkpoints.dedup();
    checkpoints.retain(|&position| start < position && position < end);
    Some(checkpoints)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Follows the plans as a sweep does. Gives the most bytes held, and the actions run.
    fn reverse(costs: &[usize], state: usize, budget: usize) -> (usize, usize) {
        let (mut held, mut end, mut peak, mut runs) = (vec![0], costs.len(), 0, 0);
        while end > 0 {
            held.retain(|&position| position < end);
            let start = held[held.len() - 1];
            let room = budget - (held.len() - 1) * state;
            let plan = place_checkpoints(start..end, &|position| costs[position], state, room);
            assert!(plan.checkpoints.is_sorted() && plan.keep_from < end);
            held.extend(&plan.checkpoints);
            let kept: usize = costs[plan.keep_from..end].iter().sum();
            peak = peak.max((held.len() - 1) * state + kept);
            runs += end - start;
            end = plan.keep_from;
        }
        (peak, runs)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_budget_from_the_least_up_is_kept_to(
            costs in prop::collection::vec(0usize..100, 1..400),
            state in 1usize..200,
            extra in prop_oneof![Just(0), 0usize..300, 0usize..20_000],
        ) {
            let budget = budget_for_halving(costs.len(), *costs.iter().max().unwrap(), state) + extra;
            let (peak, runs) = reverse(&costs, state, budget);
            prop_assert!(peak <= budget);
            prop_assert!(runs <= costs.len() * (2 + costs.len().ilog2() as usize));
            if costs.iter().sum::<usize>() <= budget {
                prop_assert_eq!(runs, costs.len());
            }
        }
    }

    #[test]
    fn a_budget_near_the_square_root_needs_one_replay() {
        let (_, runs) = reverse(&[1; 10_000], 2, 220);
        assert!(runs < 20_000, "{runs} actions were run");
    }
}
