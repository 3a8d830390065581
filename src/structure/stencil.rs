//! The cells that one block of code reaches in a field, around the same coordinates.
//!
//! Along an axis on which a stencil is no wider than a block, it meets at most two. So 27 cells take
//! eight look-ups, and six bounds checks.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{
    addresses::{Addresses, quotient},
    neighbours::Neighbour,
};
use crate::{
    analysis::StencilPoint,
    fields::{Node, Placement},
    ir::{Binary, Builder, Extent, Failure, Type, Value, Values},
};

pub type StencilOffsets = SmallVec<[i32; 4]>;

pub struct Stencil {
    pub placement: Placement,
    axes: Vec<Extent>,
    bases: Values,
    /// The position of the bases less that of the visited cell, if that is a constant.
    distance: Option<StencilOffsets>,
    /// Along each axis: the least and the greatest offset.
    ends: Vec<[i32; 2]>,
    /// The axes on which some index is not known to be inside.
    doubtful: FxHashSet<usize>,
    pub activated: FxHashSet<StencilOffsets>,
    blocks: FxHashMap<StencilOffsets, Value>,
    indices: FxHashMap<StencilOffsets, Values>,
}

impl Stencil {
    pub fn new(
        placement: Placement,
        axes: &[Extent],
        first: &StencilPoint,
        distance: Option<StencilOffsets>,
    ) -> Self {
        let ends = first.offsets.iter().map(|&offset| [offset; 2]).collect();
        let (doubtful, activated, blocks, indices) = Default::default();
        let (axes, bases) = (axes.to_vec(), first.bases.clone());
        Self { placement, axes, bases, distance, ends, doubtful, activated, blocks, indices }
    }

    pub fn include(&mut self, offsets: &[i32], doubtful: impl Iterator<Item = usize>) {
        for ([least, greatest], &offset) in self.ends.iter_mut().zip(offsets) {
            (*least, *greatest) = (offset.min(*least), offset.max(*greatest));
        }
        self.doubtful.extend(doubtful);
    }

    fn node(&self) -> &Node {
        &self.placement.node
    }

    fn along(&self, b: &mut Builder, axis: usize, offset: i32) -> Value {
        b.binary_with(Binary::Add, self.bases[axis], offset.wrapping_sub(self.axes[axis].start))
    }

    pub fn position(&self, b: &mut Builder, offsets: &[i32]) -> Values {
        offsets.iter().enumerate().map(|(axis, &offset)| self.along(b, axis, offset)).collect()
    }

    /// For each extreme that may be outside: its axis, its index, and whether it is inside.
    fn extremes(&self, b: &mut Builder) -> Vec<(usize, Value, Value)> {
        let mut extremes = Vec::new();
        for axis in (0..self.axes.len()).filter(|axis| self.doubtful.contains(axis)) {
            let [least, greatest] = self.ends[axis];
            for offset in [least].into_iter().chain((greatest > least).then_some(greatest)) {
                let position = self.along(b, axis, offset);
                let position = b.cast(position, Type::U32);
                let is_inside = b.binary_with(Binary::Lt, position, self.axes[axis].len as f64);
                extremes.push((
                    axis,
                    b.binary_with(Binary::Add, self.bases[axis], offset),
                    is_inside,
                ));
            }
        }
        extremes
    }

    /// Checks all its cells, unless that has been done.
    pub fn check(&mut self, b: &mut Builder, field: impl Fn() -> String) {
        for (axis, index, is_inside) in self.extremes(b) {
            let failure = Failure::Outside { field: field(), axis, extent: self.axes[axis] };
            b.assert(is_inside, failure, &[index]);
        }
        self.doubtful.clear();
    }

    pub fn is_inside(&self, b: &mut Builder) -> Value {
        let (extremes, yes) = (self.extremes(b), b.bool(true));
        extremes.into_iter().fold(yes, |all, (.., is_inside)| b.binary(Binary::And, all, is_inside))
    }

    pub fn locate(&mut self, this: &mut Addresses, offsets: &StencilOffsets) -> Values {
        if let Some(indices) = self.indices.get(offsets) {
            return indices.clone();
        }
        let indices = match self.neighbour(this, offsets) {
            Some(neighbour) => neighbour.locate(this),
            None => {
                let block =
                    self.placement.pool.clone().map(|pool| self.block(this, &pool, offsets));
                let position = self.position(&mut this.b, offsets);
                this.within(&self.placement, block, &position)
            }
        };
        self.indices.insert(offsets.clone(), indices.clone());
        indices
    }

    /// The position of the cell of `pointer` that holds a cell.
    pub fn origin(&self, this: &mut Addresses, pointer: &Node, offsets: &[i32]) -> Values {
        let origin = self.neighbour(this, offsets).and_then(|neighbour| neighbour.origin(this));
        let (node, position) = match self.placement.pool.as_ref().zip(origin) {
            Some(known) => known,
            None => (self.node(), self.position(&mut this.b, offsets)),
        };
        this.coarsen(node, &position, pointer)
    }

    pub fn neighbour(&self, this: &Addresses, offsets: &[i32]) -> Option<Neighbour> {
        let distances = self.distance.as_ref()?.iter().zip(offsets);
        let distance = distances.map(|(&base, &offset)| base.checked_add(offset));
        Neighbour::of(this.own.as_ref()?, &self.placement, &distance.collect::<Option<Vec<_>>>()?)
    }

    fn block(&mut self, this: &mut Addresses, pointer: &Node, offsets: &StencilOffsets) -> Value {
        if let Some(&block) = self.blocks.get(offsets) {
            return block;
        }
        let spans = self.node().cells_per(pointer);
        let block = match (0..offsets.len()).find(|&axis| self.is_between(offsets, axis, &spans)) {
            Some(axis) => {
                let [first, last] =
                    self.corners(offsets, axis).map(|at| self.block(this, pointer, &at));
                let leaves = self.leaves_first(&mut this.b, offsets, axis, &spans);
                this.b.select(leaves, last, first)
            }
            None => {
                let origin = self.origin(this, pointer, offsets);
                this.block(pointer, &origin)
            }
        };
        self.blocks.insert(offsets.clone(), block);
        block
    }

    /// Whether the cell must share a span of cells with one of the two ends of its line.
    fn is_between(&self, offsets: &[i32], axis: usize, spans: &[usize]) -> bool {
        let [least, greatest] = self.ends[axis];
        !self.ends[axis].contains(&offsets[axis]) && (greatest - least) as usize <= spans[axis]
    }

    /// The two ends of the line through a cell.
    fn corners(&self, offsets: &StencilOffsets, axis: usize) -> [StencilOffsets; 2] {
        self.ends[axis].map(|end| {
            let mut corner = offsets.clone();
            corner[axis] = end;
            corner
        })
    }

    /// Whether the cell lies in another span than the first of its line.
    fn leaves_first(
        &self,
        b: &mut Builder,
        offsets: &[i32],
        axis: usize,
        spans: &[usize],
    ) -> Value {
        let [first, own] = [self.ends[axis][0], offsets[axis]].map(|offset| {
            let position = self.along(b, axis, offset);
            quotient(b, position, spans[axis])
        });
        b.binary(Binary::Ne, first, own)
    }

    /// Whether the cell at `offsets` has to activate its cell of `switch`, or the others that the
    /// stencil activates see to that. `None` if they always do.
    pub fn must_activate(
        &self,
        b: &mut Builder,
        offsets: &StencilOffsets,
        switch: &Node,
    ) -> Option<Value> {
        let (spans, mut must) = (self.node().cells_per(switch), b.bool(true));
        for axis in 0..offsets.len() {
            let [first, last] = self.corners(offsets, axis).map(|at| self.activated.contains(&at));
            if first && last && self.is_between(offsets, axis, &spans) {
                return None;
            }
            if first && (1..spans[axis]).contains(&((offsets[axis] - self.ends[axis][0]) as usize))
            {
                let leaves = self.leaves_first(b, offsets, axis, &spans);
                must = b.binary(Binary::And, must, leaves);
            }
        }
        Some(must)
    }
}
