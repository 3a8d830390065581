//! Which iterations can meet at the element of each accumulate, and so what a back end must do.

use super::{Access, Accesses};
use crate::ir::{AccessKind, Reduction, Task};

/// An add that is not exclusive may be delayed until the end of the launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// No other iteration writes the element, or all store the same constant.
    Exclusive,
    /// All iterations accumulate into one element, which nothing else in the task touches, so their
    /// terms can be combined first.
    Fixed,
    /// Only iterations at most this far apart along the first axis of the domain meet.
    Near(usize),
    Anywhere,
}

/// The sharing of each access, in program order; `None` if the task must be serialised first.
pub fn sharing_of(task: &Task) -> Option<Vec<Sharing>> {
    let accesses = Accesses::of(task);
    if accesses.possible_races().next().is_some() {
        return None;
    }
    let mut all = Vec::new();
    for group in accesses.groups() {
        for access in group {
            all.push((access.number, classify(task, &accesses, access)?));
        }
    }
    all.sort_unstable_by_key(|&(number, _)| number);
    Some(all.into_iter().map(|(_, sharing)| sharing).collect())
}

fn classify(task: &Task, accesses: &Accesses, access: &Access) -> Option<Sharing> {
    if matches!(access.touch, AccessKind::Load | AccessKind::Store) {
        return Some(Sharing::Exclusive);
    }
    // In a slot that has no races, nobody else adds to an element that this iteration reads.
    let claims = |other: &Access| {
        other.touch == AccessKind::Load
            && other.indices == access.indices
            && access.path.starts_with(other.block())
    };
    let is_add = access.touch == AccessKind::Accumulate(Reduction::Add);
    if is_add && task.slots[access.component.slot].is_race_free && accesses.near(access).any(claims)
    {
        return Some(Sharing::Exclusive);
    }
    let is_seen =
        |other: &Access| other.touch != access.touch && accesses.can_coincide(access, other);
    let can_wait = !accesses.near(access).any(is_seen);
    let fetches = access.touch == AccessKind::FetchAdd;
    let repeats = !task.domain.is_empty() || access.path.len() > 1;
    if can_wait && !fetches && repeats && accesses.is_fixed(access) {
        return Some(Sharing::Fixed);
    }
    let rows = task.domain.first().map(|axis| axis.known_len().unwrap_or(1 << 30));
    let (mut sharing, mut furthest) = (Sharing::Exclusive, 0);
    for reach in accesses.rivals(access).filter_map(|other| accesses.reach(access, other)) {
        furthest = reach[0].max(furthest);
        if furthest > 0 && Some(furthest * 8) > rows {
            sharing = Sharing::Anywhere;
            break;
        }
        sharing = Sharing::Near(furthest);
    }
    (can_wait || !is_add || sharing == Sharing::Exclusive).then_some(sharing)
}
