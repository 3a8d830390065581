//! The shape of the tree, and which triangles its leaves hold.
//!
//! The tree is complete, and stored as a heap: the children of node `n` are `4n + 1` to `4n + 4`, and
//! the leaves come after all inner nodes. So it needs no pointers, and each level is a range.

use std::ops::Range;

use crate::Mesh;

pub const CHILDREN: usize = 4;
pub const LEAF_SIZE: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Heap {
    pub inner: usize,
}

/// A triangle and its centre.
type Item = (usize, [f64; 3]);

impl Heap {
    /// The smallest tree that has a slot for each triangle.
    pub fn holding(triangles: usize) -> Self {
        Self { inner: (triangles.div_ceil(LEAF_SIZE) - 1).div_ceil(CHILDREN - 1).max(1) }
    }

    pub fn leaves(self) -> usize {
        (CHILDREN - 1) * self.inner + 1
    }

    /// The inner nodes of each level, from the root down.
    pub fn levels(self) -> Vec<Range<usize>> {
        let starts = std::iter::successors(Some(0), |start| Some(CHILDREN * start + 1));
        let starts = starts.take_while(|&start| start < self.inner);
        starts.map(|start| start..(CHILDREN * start + 1).min(self.inner)).collect()
    }

    fn slots_under(self, nodes: Range<usize>) -> usize {
        let inner = nodes.start.min(self.inner)..nodes.end.min(self.inner);
        let own = LEAF_SIZE * (nodes.len() - inner.len());
        match inner.is_empty() {
            true => own,
            false => own + self.slots_under(CHILDREN * inner.start + 1..CHILDREN * inner.end + 1),
        }
    }

    /// The triangle in each slot of the leaves. The spare slots repeat the first.
    pub fn arrange(self, surface: &Mesh) -> Vec<usize> {
        let (count, slots) = (surface.cells().len(), LEAF_SIZE * self.leaves());
        let triangles = (0..slots).map(|slot| if slot < count { slot } else { 0 });
        let mut items = Vec::from_iter(triangles.map(|number| (number, surface.centre(number))));
        let mut order = vec![0; slots];
        self.share(0..1, &mut items, &mut order);
        order
    }

    /// Shares items among siblings, by cutting both in two until one sibling is left.
    fn share(self, nodes: Range<usize>, items: &mut [Item], order: &mut [usize]) {
        let Range { start, end } = nodes;
        if nodes.len() > 1 {
            let middle = start.midpoint(end);
            let (axis, cut) = (longest_axis(items), self.slots_under(start..middle));
            items.select_nth_unstable_by(cut, |a, b| a.1[axis].total_cmp(&b.1[axis]));
            let (low, high) = items.split_at_mut(cut);
            self.share(start..middle, low, order);
            self.share(middle..end, high, order);
        } else if start < self.inner {
            self.share(CHILDREN * start + 1..CHILDREN * end + 1, items, order);
        } else {
            let slots = &mut order[LEAF_SIZE * (start - self.inner)..];
            slots.iter_mut().zip(items).for_each(|(slot, item)| *slot = item.0);
        }
    }
}

fn longest_axis(items: &[Item]) -> usize {
    let extents = [0, 1, 2].map(|axis| {
        let along = || items.iter().map(|item| item.1[axis]);
        along().fold(f64::MIN, f64::max) - along().fold(f64::MAX, f64::min)
    });
    nalgebra::Vector3::from(extents).imax()
}
