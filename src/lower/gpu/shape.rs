//! The ways in which the workgroups of a [sequence](super::sequence) share its commands.

use super::members::Members;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    /// One workgroup runs all iterations.
    OneGroup,
    /// Each workgroup takes some of the `count` [members](super::members) of a batch, and waits for no other.
    Members { count: usize, per_group: usize },
}

#[derive(Clone, Copy, Debug)]
pub struct SequenceShape {
    pub spread: Spread,
    pub groups: u32,
    pub group_size: u32,
    /// The room for records.
    pub table_words: usize,
}

impl SequenceShape {
    /// Adds workgroups, if a task with these ways of being a batch visits more members than there are.
    pub fn make_room_for(&mut self, ways: &[Members]) {
        if let Spread::Members { count, per_group } = self.spread
            && let Some(members) = ways.iter().find(|members| members.count == count)
        {
            self.groups = self.groups.max(members.end().div_ceil(per_group) as u32);
        }
    }

    pub fn members_per_group(&self) -> usize {
        if let Spread::Members { per_group, .. } = self.spread { per_group } else { 1 }
    }
}
