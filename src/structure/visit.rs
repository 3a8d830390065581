//! Loops over the cells of a buffer, in the order in which they lie.

use super::addresses::{Addresses, OwnCell, quotient, remainder};
use crate::{
    fields::{HIGH, Node, Part, Placement},
    ir::{Axis, Binary, Bound, Extent, Type, Values},
};

impl Addresses<'_> {
    /// Makes the task a loop over a buffer with these axes, and gives its parameters and the
    /// indices. In a pool, it leaves out block zero and those that were never used.
    pub fn sweep(&mut self, axes: &[Extent], pool: Option<&Node>) -> (Values, Values) {
        let whole = |axis: &Extent| {
            let ends = axis.coordinates();
            Axis { start: Bound::Const(ends.start), end: Bound::Const(ends.end) }
        };
        let mut domain: Vec<_> = axes.iter().map(whole).collect();
        if let Some(pointer) = pool {
            let end = Bound::Cell(self.component(pointer.part(Part::Counts), HIGH));
            domain[0] = Axis { start: Bound::Const(0), end };
        }
        let params: Values = domain.iter().map(|_| self.b.fresh(Type::I32)).collect();
        self.bound.task.domain = domain;
        let mut indices = params.clone();
        if pool.is_some() {
            indices[0] = self.b.binary_with(Binary::Add, params[0], 1);
        }
        (params, indices)
    }

    /// Makes the task a loop over the cells of `placement`, active or not, and gives its parameters.
    pub fn visit(&mut self, placement: Placement) -> (Values, OwnCell) {
        let (params, indices) = self.sweep(&placement.axes(), placement.pool.as_ref());
        let mut origin = Values::new();
        let mut position: Values = placement.node.shape.iter().map(|_| self.b.int(0)).collect();
        if let Some(pointer) = &placement.pool {
            let spans = placement.node.cells_per(pointer);
            for axis in 0..pointer.shape.len() {
                origin.push(self.load(pointer.part(Part::Origins), axis, &indices[..1]));
                position[axis] = self.b.binary_with(Binary::Mul, origin[axis], spans[axis] as f64);
            }
        }
        let b = &mut self.b;
        for (digits, &index) in placement.groups.iter().rev().zip(indices.iter().rev()) {
            let mut weight = 1;
            for digit in digits.iter().rev() {
                let value = quotient(b, index, weight);
                let value = remainder(b, value, digit.len);
                let steps = b.binary_with(Binary::Mul, value, digit.step as f64);
                position[digit.axis] = b.binary(Binary::Add, position[digit.axis], steps);
                weight *= digit.len;
            }
        }
        let own = OwnCell { placement, indices, position, origin };
        (params, self.own.insert(own).clone())
    }
}
