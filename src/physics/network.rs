//! Fully connected networks, which run inside kernels.

use std::path::Path;

use super::{load_weights, matmul, products::require_same, save_weights};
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
        if let Some(bias) = self.bias {
            let units = "the units of a layer's bias and weights";
            require_same(units, &bias.range(0), &self.weights.range(1));
        }
        matmul(input, self.weights, output, |sum, [_, unit]| {
            activation(self.bias.map_or(sum, |bias| sum + bias.at(unit)))
        });
    }

    /// Writes the arrays `weights` and, if there is one, `bias`, as [`save_weights`] does.
    pub fn save(self, rt: &Runtime, path: impl AsRef<Path>) -> Result<()> {
        save_weights(rt, path, &self.named_fields(""))
    }

    /// Reads what [`save`](Self::save) writes, as [`load_weights`] does.
    pub fn load(self, rt: &Runtime, path: impl AsRef<Path>) -> Result<()> {
        load_weights(rt, path, &self.named_fields(""))
    }

    fn named_fields(self, suffix: &str) -> Vec<(String, Field<T>)> {
        let named = |name, field| (format!("{name}{suffix}"), field);
        let bias = self.bias.map(|bias| named("bias", bias));
        [named("weights", self.weights)].into_iter().chain(bias).collect()
    }
}

/// Fully connected layers, with the fields that they need. Unless it is given
/// [other activations](Self::with_activations), the last layer is linear and the others use tanh.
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
    hidden_activation: fn(Expr<T>) -> Expr<T>,
    last_activation: fn(Expr<T>) -> Expr<T>,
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
        Ok(Self { layers, values, hidden_activation: Expr::tanh, last_activation: |x| x })
    }

    /// The network with these activations: one for the last layer, and one for all before it.
    ///
    /// ```
    /// # use costate::{physics::Network, prelude::*};
    /// # let rt = Runtime::new(Device::interpreter())?;
    /// let classifier = Network::<f32>::new(&rt, "classifier", 100, &[4, 16, 1])?
    ///     .with_activations(|x| x.max(0.0), Expr::sigmoid);
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn with_activations(
        self,
        hidden: fn(Expr<T>) -> Expr<T>,
        last: fn(Expr<T>) -> Expr<T>,
    ) -> Self {
        Self { hidden_activation: hidden, last_activation: last, ..self }
    }

    /// Batch × inputs: what [`apply`](Self::apply) reads.
    pub fn input(&self) -> Field<T> {
        self.values[0]
    }

    /// Batch × outputs: what [`apply`](Self::apply) sets.
    pub fn output(&self) -> Field<T> {
        self.values[self.layers.len()]
    }

    /// The weights and then the bias of each layer, to record and optimise. In a list of fields,
    /// they go as one: `&[&network.parameters()]`.
    pub fn parameters(&self) -> Vec<Field<T>> {
        self.layers.iter().flat_map(|layer| [Some(layer.weights), layer.bias]).flatten().collect()
    }

    /// Records a parallel loop for each layer, at the top of a kernel.
    #[track_caller]
    pub fn apply(&self) {
        for (k, layer) in self.layers.iter().enumerate() {
            let is_last = k + 1 == self.layers.len();
            let activation = if is_last { self.last_activation } else { self.hidden_activation };
            layer.apply(self.values[k], self.values[k + 1], activation);
        }
    }

    /// Writes the arrays `weights_0`, `bias_0`, `weights_1` and so on, as [`save_weights`] does. The
    /// file holds neither the activations nor the size of the batch.
    pub fn save(&self, rt: &Runtime, path: impl AsRef<Path>) -> Result<()> {
        save_weights(rt, path, &self.named_fields())
    }

    /// Reads what [`save`](Self::save) writes, as [`load_weights`] does.
    pub fn load(&self, rt: &Runtime, path: impl AsRef<Path>) -> Result<()> {
        load_weights(rt, path, &self.named_fields())
    }

    fn named_fields(&self) -> Vec<(String, Field<T>)> {
        let layers = self.layers.iter().enumerate();
        layers.flat_map(|(k, layer)| layer.named_fields(&format!("_{k}"))).collect()
    }
}
