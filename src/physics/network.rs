//! Small fully connected networks, which run inside kernels as controllers.

use crate::prelude::*;

/// A fully connected layer over fields of your own.
#[derive(Clone, Copy, Debug)]
pub struct Layer<T> {
    /// Inputs × units.
    pub weights: Field<T>,
    /// One for each unit, if any.
    pub bias: Option<Field<T>>,
}

impl<T: Real> Layer<T> {
    /// The bias of one unit plus its weighted sum of `input(i)`, for use inside any loop.
    #[track_caller]
    pub fn sum(self, unit: Expr<i32>, input: impl Fn(Expr<i32>) -> Expr<T>) -> Expr<T> {
        let total = var::<T>(self.bias.map_or(Expr::zero(), |bias| bias.at(unit)));
        repeat(self.weights.range(0), |i| total.add(self.weights.at((i, unit)) * input(i)));
        total.get()
    }

    /// A parallel loop that sets `output`, of batch × units, from `input`, of batch × inputs.
    #[track_caller]
    pub fn apply(self, input: Field<T>, output: Field<T>, activation: impl Fn(Expr<T>) -> Expr<T>) {
        let same = |a: std::ops::Range<Expr<i32>>, b: std::ops::Range<Expr<i32>>| {
            a.start.eq(b.start) & a.end.eq(b.end)
        };
        parallel([output.range(0), output.range(1)], |[row, unit]| {
            let fits = same(input.range(0), output.range(0))
                & same(input.range(1), self.weights.range(0))
                & same(output.range(1), self.weights.range(1));
            assert(fits, "the shapes of a layer's input, weights and output do not agree", ());
            output.set([row, unit], activation(self.sum(unit, |i| input.at([row, i]))));
        });
    }
}

/// Layers of tanh units and a last linear one, with the fields that they need.
///
/// ```
/// # use costate::{physics::Network, prelude::*};
/// # fn main() -> Result<()> {
/// let rt = Runtime::new(Device::best())?;
/// let policy = Network::<f32>::new(&rt, "policy", 100, &[4, 16, 2])?;
/// let think = rt.kernel("think", || policy.apply())?;
///
/// rt.fill(policy.input(), 0.5)?;
/// think.launch(())?;
/// assert_eq!(rt.read(policy.output())?.shape(), [100, 2]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Network<T> {
    layers: Vec<Layer<T>>,
    /// The input, then the output of each layer.
    values: Vec<Field<T>>,
}

impl<T: Real> Network<T> {
    /// A network for `batch` inputs at once. `widths` counts its inputs, then each layer's units.
    ///
    /// Biases start at zero. Weights start normal, with the variance 2 / (inputs + units), and
    /// follow [`Runtime::seed`].
    pub fn new(rt: &Runtime, name: &str, batch: usize, widths: &[usize]) -> Result<Self> {
        if widths.len() < 2 {
            let message =
                format!("the network `{name}` needs the widths of an input and an output");
            return Err(Error::InvalidArgument(message));
        }
        let draw = rt.kernel("draw weights", |weights: Field<T>, deviation: Expr<T>| {
            parallel_over(weights, |cell| weights.set(cell, deviation * random_normal::<T>()));
        })?;
        let mut values = vec![rt.field(&format!("{name} input"), [batch, widths[0]])?];
        let mut layers = Vec::new();
        for (k, &[inputs, units]) in widths.array_windows().enumerate() {
            let weights = rt.field(&format!("{name} weights {k}"), [inputs, units])?;
            draw.launch((weights, (2.0 / (inputs + units) as f64).sqrt()))?;
            let bias = Some(rt.field(&format!("{name} bias {k}"), [units])?);
            layers.push(Layer { weights, bias });
            values.push(rt.field(&format!("{name} output {k}"), [batch, units])?);
        }
        Ok(Self { layers, values })
    }

    /// Batch × inputs: what [`apply`](Self::apply) reads.
    pub fn input(&self) -> Field<T> {
        self.values[0]
    }

    /// Batch × outputs: what [`apply`](Self::apply) sets.
    pub fn output(&self) -> Field<T> {
        self.values[self.layers.len()]
    }

    /// The weights and then the bias of each layer, to record, optimise, save and load. In a list
    /// of fields, they go as one: `&[&network.parameters()]`.
    pub fn parameters(&self) -> Vec<Field<T>> {
        self.layers.iter().flat_map(|layer| [Some(layer.weights), layer.bias]).flatten().collect()
    }

    /// Records a parallel loop for each layer, at the top of a kernel.
    #[track_caller]
    pub fn apply(&self) {
        for (k, layer) in self.layers.iter().enumerate() {
            let is_last = k + 1 == self.layers.len();
            layer.apply(self.values[k], self.values[k + 1], |x| if is_last { x } else { x.tanh() });
        }
    }
}
