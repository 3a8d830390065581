//! Finds the loops in a stream of actions (loop rerolling).
//!
//! Actions collect in a window. When that is full, the repetition that covers its middle becomes a loop. If the
//! loop reaches the end of the window it stays open, and each further action is only compared with its body.

use std::{ops::Range, rc::Rc};

use super::{Action, Loop, RolledPlan, Step};
use crate::engine::Version;

/// A body can be a quarter as long as this.
const WINDOW: usize = 1024;
const LEAST_PASSES: usize = 4;

#[derive(Default)]
pub struct Reroller {
    done: RolledPlan,
    /// With the number of actions in its unfinished pass.
    open: Option<(Loop, usize)>,
    /// Empty while a loop is open.
    window: Vec<Action>,
}

impl Reroller {
    #[inline]
    pub fn push(&mut self, action: Action) {
        match &mut self.open {
            Some((open, next)) if is_same(&open.body[*next], &action) => {
                extend(open, next, action.arguments())
            }
            _ => self.push_to_window(action),
        }
    }

    /// As `push`, but it makes no action of a launch that the open loop expects.
    #[inline]
    pub fn push_launch(&mut self, step: &Rc<Step>, arguments: &[u64]) {
        match &mut self.open {
            Some((open, next)) if is_launch_of(&open.body[*next], step, arguments) => {
                extend(open, next, arguments)
            }
            _ => self.push_to_window(Action::Launch(step.clone(), arguments.into())),
        }
    }

    fn push_to_window(&mut self, action: Action) {
        self.close();
        self.window.push(action);
        if self.window.len() >= WINDOW {
            let window = std::mem::take(&mut self.window);
            self.roll(&window, false);
        }
    }

    /// Ends the open loop, and puts its unfinished pass into the window.
    fn close(&mut self) {
        if let Some((open, next)) = self.open.take() {
            self.window
                .extend((0..next).map(|number| open.action(open.passes, number).into_owned()));
            self.done.push(open);
        }
    }

    /// Unless they are the last, the actions may leave a loop open, or some of them in the window.
    fn roll(&mut self, actions: &[Action], is_last: bool) {
        let middle = actions.len() / 2;
        let Some((span, period)) = repetition_around(actions, middle) else {
            if !is_last {
                self.roll(&actions[..middle], true);
                self.window.extend_from_slice(&actions[middle..]);
            } else if actions.len() >= 2 * LEAST_PASSES {
                self.roll(&actions[..middle], true);
                self.roll(&actions[middle..], true);
            } else {
                self.done.push(Loop::once(actions.into()));
            }
            return;
        };
        self.roll(&actions[..span.start], true);
        let (body, later) = actions[span.clone()].split_at(period);
        let (mut found, mut next) = (Loop::repeating(body.into(), 1), 0);
        later.iter().for_each(|action| extend(&mut found, &mut next, action.arguments()));
        if span.end == actions.len() && !is_last {
            self.open = Some((found, next));
            return;
        }
        self.done.push(found);
        match is_last {
            true => self.roll(&actions[span.end - next..], true),
            false => self.window.extend_from_slice(&actions[span.end - next..]),
        }
    }

    pub fn finish(mut self) -> RolledPlan {
        self.close();
        let window = std::mem::take(&mut self.window);
        self.roll(&window, true);
        self.done
    }
}

/// Adds the action that has the number `next` in the pass after the loop's last.
#[inline]
fn extend(open: &mut Loop, next: &mut usize, arguments: &[u64]) {
    let (pass, columns) = (open.passes, open.columns_of(*next));
    for (column, &value) in open.columns[columns].iter_mut().zip(arguments) {
        column.push(pass, value);
    }
    *next += 1;
    if *next == open.body.len() {
        (*next, open.passes) = (0, pass + 1);
    }
}

/// The longest span around `middle` that repeats often enough, and its shortest period.
fn repetition_around(actions: &[Action], middle: usize) -> Option<(Range<usize>, usize)> {
    let mut best: Option<(Range<usize>, usize)> = None;
    for period in 1..=actions.len() / LEAST_PASSES {
        let recurs = |&at: &usize| is_same(&actions[at], &actions[at + period]);
        let start = (0..middle).rev().take_while(recurs).last().unwrap_or(middle);
        let end = middle + (middle..actions.len() - period).take_while(recurs).count() + period;
        let longest = best.as_ref().map_or(0, |(span, _)| span.len());
        if end - start >= LEAST_PASSES * period && end - start > longest {
            best = Some((start..end, period));
            // Another period cannot cover much more, unless it is a multiple of this one.
            if 2 * (end - start) > actions.len() {
                break;
            }
        }
    }
    best
}

/// Whether the two differ in nothing but the values of their arguments.
#[inline]
fn is_same(a: &Action, b: &Action) -> bool {
    use Action::*;
    match (a, b) {
        (_, Launch(step, arguments)) => is_launch_of(a, step, arguments),
        (Assign(a, this), Assign(b, that)) => {
            a == b && Version::are_same(this.as_ref(), that.as_ref())
        }
        (Solve(a), Solve(b)) | (Invert(a), Invert(b)) => Rc::ptr_eq(a, b),
        (SecondOrderStep(a), SecondOrderStep(b)) => a == b,
        _ => false,
    }
}

#[inline]
fn is_launch_of(action: &Action, step: &Rc<Step>, arguments: &[u64]) -> bool {
    matches!(action, Action::Launch(own, given) if Rc::ptr_eq(own, step) && given.len() == arguments.len())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn rolled(marks: &[usize]) -> RolledPlan {
        marks.iter().map(|&mark| Action::SecondOrderStep(mark)).collect()
    }

    #[test]
    fn a_long_rollout_is_one_loop() {
        let steps = [1, 2, 2, 2, 2, 2, 3].repeat(100_000);
        let plan = rolled(&[&[0], &steps[..], &[4]].concat());
        let shapes = plan.loops().map(|found| (found.body.len(), found.passes));
        assert_eq!(Vec::from_iter(shapes), [(1, 1), (7, 100_000), (1, 1)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn unrolling_gives_the_actions_back(
            runs in prop::collection::vec((prop::collection::vec(0usize..3, 1..9), 1usize..300), 0..8),
        ) {
            let marks = Vec::from_iter(runs.iter().flat_map(|(body, passes)| body.repeat(*passes)));
            let plan = rolled(&marks);
            prop_assert_eq!(plan.len(), marks.len());
            for (action, &mark) in plan.iter().zip(&marks) {
                prop_assert!(is_same(&action, &Action::SecondOrderStep(mark)));
            }
        }
    }
}
