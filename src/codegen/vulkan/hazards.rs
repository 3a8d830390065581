//! Decides which dispatches must wait for the ones before them. The others may overlap.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// The buffers in use since the last barrier, and whether each is written.
pub struct Hazards<Buffer>(FxHashMap<Buffer, bool>);

impl<Buffer> Default for Hazards<Buffer> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<Buffer: Copy + Eq + Hash> Hazards<Buffer> {
    /// Takes each buffer of the next command with whether it is written, and says if a barrier must come
    /// before that command.
    pub fn need_barrier(&mut self, uses: impl Iterator<Item = (Buffer, bool)> + Clone) -> bool {
        let clashes = |(buffer, writes)| self.0.get(&buffer).is_some_and(|&was| was || writes);
        let waits = uses.clone().any(clashes);
        if waits {
            self.0.clear();
        }
        uses.for_each(|(buffer, writes)| *self.0.entry(buffer).or_default() |= writes);
        waits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each dispatch is the buffers that it reads, and those that it writes.
    fn barriers(dispatches: &[(&[u64], &[u64])]) -> Vec<bool> {
        let mut hazards = Hazards::default();
        let waits = |&(reads, writes): &(&[u64], &[u64])| {
            let reads = reads.iter().map(|&buffer| (buffer, false));
            hazards.need_barrier(reads.chain(writes.iter().map(|&buffer| (buffer, true))))
        };
        dispatches.iter().map(waits).collect()
    }

    #[test]
    fn only_a_shared_buffer_that_one_side_writes_needs_a_barrier() {
        assert_eq!(barriers(&[(&[1], &[2]), (&[1], &[3])]), [false, false]);
        assert_eq!(barriers(&[(&[1], &[2]), (&[2], &[3])]), [false, true]);
        assert_eq!(barriers(&[(&[1], &[2]), (&[3], &[1])]), [false, true]);
        assert_eq!(barriers(&[(&[1], &[2]), (&[3], &[2])]), [false, true]);
    }

    #[test]
    fn a_barrier_covers_all_that_came_before_it() {
        let dispatches: [(&[u64], &[u64]); 5] =
            [(&[], &[1]), (&[], &[2]), (&[1], &[3]), (&[2], &[4]), (&[], &[1])];
        assert_eq!(barriers(&dispatches), [false, false, true, false, true]);
    }
}
