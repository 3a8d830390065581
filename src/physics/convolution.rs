//! Convolutions in one to three dimensions, with channels and a batch.

use std::{array, ops::Range};

use super::products::require_same;
use crate::prelude::*;

/// What a [`Convolution`] finds past the ends of an axis.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Padding {
    /// Nothing: the filter stays within the input, and starts at its first cell.
    None,
    /// Zeros.
    Zero,
    /// The input again: its first cell follows its last.
    Periodic,
}

/// A convolutional layer in `D` dimensions, over fields of your own. As in other libraries for
/// networks, the filter is not flipped.
///
/// ```
/// # use costate::{physics::{Convolution, Padding}, prelude::*};
/// # fn main() -> Result<()> {
/// let rt = Runtime::new(Device::best())?;
/// let images = rt.field::<f32>("images", [10, 32, 32, 3])?;
/// let features = rt.field("features", [10, 16, 16, 8])?;
/// let weights = rt.field("weights", [3, 3, 3, 8])?;
/// let layer = Convolution { weights, bias: None, stride: [2, 2], padding: [Padding::Periodic; 2] };
/// let look = rt.kernel("look", || layer.apply(images, features, |x| x.max(0.0)))?;
///
/// rt.fill(images, 1.0)?;
/// rt.fill(weights, 0.5)?;
/// look.launch(())?;
/// assert_eq!(rt.get(features, [0, 0, 0, 0])?, 13.5);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Convolution<T, const D: usize> {
    /// The filter's `D` axes × input channels × output channels.
    pub weights: Field<T>,
    /// One for each output channel, if any.
    pub bias: Option<Field<T>>,
    /// How many cells of the input lie between two outputs, along each axis.
    pub stride: [usize; D],
    /// Along a padded axis, the filter's tap `(taps - 1) / 2` lies on cell `stride * output`.
    pub padding: [Padding; D],
}

impl<T: Real, const D: usize> Convolution<T, D> {
    /// Records a parallel loop that sets `output` from `input`. Both are batch × `D` axes × channels.
    ///
    /// Along an axis of `n` cells there are `⌈n / stride⌉` outputs, or `⌈(n - taps + 1) / stride⌉`
    /// with no padding.
    #[track_caller]
    pub fn apply(self, input: Field<T>, output: Field<T>, activation: impl Fn(Expr<T>) -> Expr<T>) {
        const { assert!(1 <= D && D <= 3, "a convolution has one to three dimensions") };
        let axes: [_; D] = array::from_fn(|k| Axis {
            input: input.range(1 + k),
            output: output.range(1 + k),
            taps: self.weights.range(k),
            stride: self.stride[k],
            padding: self.padding[k],
        });
        self.check_shapes(&axes, input, output);
        let set = |at: &[Expr<i32>]| {
            let (batch, channel, sum) = (at[0], at[D + 1], var::<T>(0.0));
            repeat_nested(&axes.clone().map(|axis| axis.taps), &[], &|taps| {
                let cells: [_; D] = array::from_fn(|k| axes[k].cell(at[1 + k], taps[k]));
                let is_inside = cells.iter().fold(Expr::from(true), |all, cell| all & cell.1);
                repeat(self.weights.range(D), |source| {
                    let in_input = [&[batch][..], &cells.map(|cell| cell.0), &[source]].concat();
                    let value = select::<T>(is_inside, input.at(&in_input[..]), 0.0);
                    sum.add(value * self.weights.at(&[taps, &[source, channel]].concat()[..]));
                });
            });
            let biased = self.bias.map_or(sum.get(), |bias| sum.get() + bias.at(channel));
            output.set(at, activation(biased));
        };
        let range = |axis| output.range(axis);
        match D {
            1 => parallel([0, 1, 2].map(range), |at| set(&at)),
            2 => parallel([0, 1, 2, 3].map(range), |at| set(&at)),
            _ => parallel([0, 1, 2, 3, 4].map(range), |at| set(&at)),
        }
    }

    #[track_caller]
    fn check_shapes(self, axes: &[Axis], input: Field<T>, output: Field<T>) {
        let (sources, channels) = (self.weights.range(D), self.weights.range(D + 1));
        let batches = "the batches of a convolution's input and output";
        require_same(batches, &input.range(0), &output.range(0));
        let of_input = "the channels of a convolution's input and weights";
        require_same(of_input, &input.range(D + 1), &sources);
        let of_output = "the channels of a convolution's output and weights";
        require_same(of_output, &output.range(D + 1), &channels);
        if let Some(bias) = self.bias {
            let of_bias = "the channels of a convolution's bias and weights";
            require_same(of_bias, &bias.range(0), &channels);
        }
        for (number, axis) in axes.iter().enumerate() {
            assert((axis.stride > 0).into(), "a convolution's stride must be at least 1", ());
            let (needed, found) = (axis.outputs(), length(&axis.output));
            let message = format!(
                "a convolution gives {{}} cells along axis {} of its output, which has {{}}",
                number + 1
            );
            assert(needed.eq(found), &message, (needed, found));
        }
    }
}

/// One of the axes that a filter moves along.
#[derive(Clone)]
struct Axis {
    input: Range<Expr<i32>>,
    output: Range<Expr<i32>>,
    taps: Range<Expr<i32>>,
    stride: usize,
    padding: Padding,
}

impl Axis {
    fn outputs(&self) -> Expr<i32> {
        let last_start = match self.padding {
            Padding::None => length(&self.input) - length(&self.taps),
            Padding::Zero | Padding::Periodic => length(&self.input) - 1,
        };
        (last_start.div_euclid(self.stride.max(1)) + 1).max(0)
    }

    /// The cell of the input that a tap reads for an output, and whether that counts.
    fn cell(&self, output: Expr<i32>, tap: Expr<i32>) -> (Expr<i32>, Expr<bool>) {
        let cells = length(&self.input);
        let from_start = (output - self.output.start) * self.stride + (tap - self.taps.start);
        let centred = from_start - (length(&self.taps) - 1) / 2;
        let (cell, counts) = match self.padding {
            Padding::None => (from_start, true.into()),
            Padding::Zero => (centred.clamp(0, cells - 1), centred.ge(0) & centred.lt(cells)),
            Padding::Periodic => (centred.rem_euclid(cells), true.into()),
        };
        (self.input.start + cell, counts)
    }
}

fn length(range: &Range<Expr<i32>>) -> Expr<i32> {
    range.end - range.start
}

/// A serial loop for each range, one within another. `body` gets `outer`, then their indices.
fn repeat_nested(ranges: &[Range<Expr<i32>>], outer: &[Expr<i32>], body: &dyn Fn(&[Expr<i32>])) {
    let Some((first, rest)) = ranges.split_first() else { return body(outer) };
    repeat(first.clone(), |index| repeat_nested(rest, &[outer, &[index]].concat(), body));
}
