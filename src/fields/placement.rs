//! Where in its buffer a storage of a nested or sparse node keeps each cell.

use std::rc::Rc;

use super::{Capacity, Node, Part};
use crate::ir::{Arrangement, Extent, Layout};

/// The marks that one tally counts, and the tallies that one of the next level does.
pub const TALLY_RADIX: usize = 16;

/// `position[axis] / step % len`, where a position counts cells from the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digit {
    pub axis: usize,
    pub step: usize,
    pub len: usize,
}

/// The buffer has an axis for the block, if it is a pool, and then one for each group.
#[derive(Clone, PartialEq)]
pub struct Placement {
    /// Positions count this node's cells.
    pub node: Node,
    /// The pointer node that has a cell for each block.
    pub pool: Option<Node>,
    /// The digits of each index, from the most significant.
    pub groups: Vec<Vec<Digit>>,
}

impl Placement {
    /// `None` for a part of rank zero.
    pub fn of(node: &Node, part: Part) -> Option<Self> {
        match part {
            Part::Counts | Part::Demand => None,
            Part::Table | Part::Marks => Some(Self::entries(node)),
            Part::Tallies => {
                let entries = Self::entries(node);
                let len = entries.cells().div_ceil(TALLY_RADIX);
                Some(Self { groups: vec![vec![Digit { axis: 0, step: 1, len }]], ..entries })
            }
            Part::Lengths => Some(Self::cells_of(&node.parent()?)),
            _ => Some(Self::cells_of(node)),
        }
    }

    pub fn cells_of(node: &Node) -> Self {
        Self::within(node, node.pointer())
    }

    /// The table of a pointer node, which lies in the blocks of the one above.
    pub fn entries(pointer: &Node) -> Self {
        Self::within(pointer, pointer.parent().and_then(|parent| parent.pointer()))
    }

    fn within(node: &Node, pool: Option<Node>) -> Self {
        let digits = |level: Node| -> Vec<Digit> {
            let steps = node.cells_per(&level);
            let digit = |&axis: &usize| Digit { axis, step: steps[axis], len: level.shape[axis] };
            level.order.iter().map(digit).filter(|digit| digit.len != 1).collect()
        };
        let levels = node.path().take_while(|level| Some(level) != pool.as_ref());
        let mut levels: Vec<_> =
            levels.filter(|level| level.parent.is_some()).map(digits).collect();
        levels.reverse();

        let mut groups = Vec::new();
        // The outer axes stay apart, so that a tape can keep one row of a time axis.
        if node.switch().is_none() && !levels.is_empty() {
            groups.extend(levels.remove(0).into_iter().map(|digit| vec![digit]));
        }
        let tile = levels.pop_if(|_| node.is_apart);
        groups.push(levels.concat());
        groups.extend(tile);
        groups.retain(|group| !group.is_empty());
        Self { node: node.clone(), pool, groups }
    }

    /// The cells of one block, or all of them if there is no pool.
    pub fn cells(&self) -> usize {
        self.groups.iter().flatten().fold(1, |cells, digit| cells.saturating_mul(digit.len))
    }

    /// Those of the buffer, at the present size of its pool.
    pub fn axes(&self) -> Vec<Extent> {
        let len = |group: &Vec<Digit>| group.iter().map(|d| d.len).fold(1, usize::saturating_mul);
        let lens = self
            .capacity()
            .map(|capacity| capacity.blocks.get())
            .into_iter()
            .chain(self.groups.iter().map(len));
        lens.map(|len| Extent { start: 0, len }).collect()
    }

    pub fn capacity(&self) -> Option<Rc<Capacity>> {
        self.pool.as_ref()?.capacity.clone()
    }

    /// The buffer for cells like those of `like`.
    pub fn layout(&self, like: &Layout) -> Layout {
        let node = &self.node;
        let has_tiles = !node.is_pointer() && node.shape.iter().any(|&len| len > 1);
        let arrangement = match node.is_apart && like.types().len() > 1 {
            true if node.parent == Some(0) && !node.is_sparse() => Arrangement::Planar,
            true if has_tiles => Arrangement::Tiled,
            _ => Arrangement::Interleaved,
        };
        like.reshaped(self.axes(), arrangement)
    }

    /// The row-major number of a cell of `block`, which is zero if there is no pool.
    pub fn number(&self, block: usize, position: &[usize]) -> usize {
        let digits = self.groups.iter().flatten();
        digits.fold(block, |number, d| number * d.len + position[d.axis] / d.step % d.len)
    }

    /// Moves `position` from the first cell of a block to the cell with this number in it.
    pub fn advance(&self, position: &mut [usize], mut number: usize) {
        for digit in self.groups.iter().flatten().rev() {
            position[digit.axis] += number % digit.len * digit.step;
            number /= digit.len;
        }
    }
}
