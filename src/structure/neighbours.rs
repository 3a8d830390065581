//! Finds a cell at a constant distance from the visited one without a look-up of its own.
//!
//! Along each axis, such a cell lies in one of two blocks, which are the same for all cells of the visited block. Its
//! number there is that of the visited cell plus a constant. With blocks of eight cells:
//!
//! ```text
//! x[c + 1]   =>   stays = k < 7
//!                 x[select(stays, b, table[origin + 1]), select(stays, k + 1, k - 7)]
//! ```

use std::iter::zip;

use super::{
    addresses::{Addresses, OwnCell, quotient, remainder},
    stencil::StencilOffsets,
};
use crate::{
    fields::{Kind, Node, Placement},
    ir::{Binary, Value, Values},
};

pub struct Neighbour {
    own: OwnCell,
    pointer: Node,
    axes: Vec<Step>,
}

/// The distance along one axis.
#[derive(Clone, Copy)]
struct Step {
    blocks: i32,
    /// What is left, which is less than `len` and not negative.
    cells: usize,
    /// The cells of a block along the axis, and the difference of the numbers of two adjacent ones.
    len: usize,
    weight: usize,
}

impl Neighbour {
    /// `None` unless the blocks of `placement` are plain arrays, like that of the visited cell.
    pub fn of(own: &OwnCell, placement: &Placement, distance: &[i32]) -> Option<Self> {
        let is_grid = |pointer: &&Node| {
            pointer.kind == Kind::Pointer && pointer.shape.len() == distance.len()
        };
        own.placement.pool.as_ref().filter(is_grid)?;
        let pointer = placement.pool.as_ref().filter(is_grid)?.clone();
        let [digits] = &placement.groups[..] else { return None };
        if own.placement.groups != placement.groups || digits.iter().any(|digit| digit.step > 1) {
            return None;
        }
        let step = |(axis, &distance): (usize, &i32)| {
            let mut inner = digits.iter().skip_while(|digit| digit.axis != axis).map(|d| d.len);
            let (len, weight) = (inner.next().unwrap_or(1), inner.product());
            let (blocks, cells) =
                (distance.div_euclid(len as i32), distance.rem_euclid(len as i32));
            Step { blocks, cells: cells as usize, len, weight }
        };
        Some(Self {
            own: own.clone(),
            pointer,
            axes: distance.iter().enumerate().map(step).collect(),
        })
    }

    /// The position of its cell of the pointer node, if that is the same for the whole visited block.
    pub fn origin(&self, this: &mut Addresses) -> Option<Values> {
        let blocks = StencilOffsets::from_iter(self.axes.iter().map(|step| step.blocks));
        self.axes.iter().all(|step| step.cells == 0).then(|| self.origin_at(this, &blocks))
    }

    pub fn locate(&self, this: &mut Addresses) -> Values {
        Values::from_slice(&self.among(this, &[], 0))
    }

    /// The block and the number, given the distances in `blocks` along the first axes, and what those add to the
    /// number.
    fn among(&self, this: &mut Addresses, blocks: &[i32], shift: i64) -> [Value; 2] {
        let number = self.own.indices[1];
        let Some(&Step { blocks: near, cells, len, weight }) = self.axes.get(blocks.len()) else {
            let origin = self.origin_at(this, blocks);
            let block = this.block(&self.pointer, &origin);
            return [block, this.b.binary_with(Binary::Add, number, shift as f64)];
        };
        let with = |this: &mut Addresses, further: i32| {
            let cells = cells as i64 - i64::from(further) * len as i64;
            self.among(this, &[blocks, &[near + further]].concat(), shift + cells * weight as i64)
        };
        let stays = with(this, 0);
        if cells == 0 {
            return stays;
        }
        let (leaves, rows) = (with(this, 1), quotient(&mut this.b, number, weight));
        let in_block = remainder(&mut this.b, rows, len);
        let is_inside = this.b.binary_with(Binary::Lt, in_block, (len - cells) as f64);
        [0, 1].map(|k| this.b.select(is_inside, stays[k], leaves[k]))
    }

    /// A block outside the field is looked up too, but never chosen. Any entry of the table will do for it.
    fn origin_at(&self, this: &mut Addresses, blocks: &[i32]) -> Values {
        let moved = |(&origin, &blocks): (&Value, &i32)| {
            let sum = this.b.binary_with(Binary::Add, origin, blocks);
            match blocks {
                0 => origin,
                1.. => sum,
                _ => this.b.binary_with(Binary::Max, sum, 0),
            }
        };
        zip(&self.own.origin, blocks).map(moved).collect()
    }
}
