//! The networks of the actor and the critic, and their fitting to targets.

use costate::optim::Adam;
use costate::physics::Layer;
use costate::prelude::*;

use crate::common::Parameter;
use crate::common::numbers::Count;

/// The last layer starts this much smaller than the others, so that outputs start near zero.
const LAST_GAIN: f64 = 0.1;
/// Adam forgets sooner than usual, since the targets change with each window.
const BETAS: [f64; 2] = [0.7, 0.99];

/// The weights of fully connected layers. The last is linear, and the others use SiLU.
pub struct Perceptron<T> {
    /// The weights and then the bias of each layer.
    pub parameters: Vec<Parameter<T>>,
    /// The inputs, then the units of each layer.
    widths: Vec<usize>,
}

/// A perceptron with the fields that it needs for a batch of one size.
pub struct Evaluation<T> {
    layers: Vec<Layer<T>>,
    /// The input, then the output of each layer.
    values: Vec<Field<T>>,
}

impl<T: Real> Perceptron<T> {
    /// Its parameters are `PREFIXweights_0`, `PREFIXbias_0`, `PREFIXweights_1` and so on.
    pub fn new(
        rt: &Runtime,
        prefix: &str,
        [inputs, outputs]: [usize; 2],
        hidden: &[Count<1, 1024>],
    ) -> Result<Self> {
        let units = hidden.iter().map(|units| units.0);
        let widths: Vec<_> = [inputs].into_iter().chain(units).chain([outputs]).collect();
        let mut parameters = Vec::new();
        for (k, &[inputs, units]) in widths.array_windows().enumerate() {
            let gain = if k == hidden.len() { LAST_GAIN } else { 1.0 };
            let deviation = gain * (2.0 / inputs as f64).sqrt();
            let [weights, bias] = ["weights", "bias"].map(|name| format!("{prefix}{name}_{k}"));
            parameters.push(Parameter::new(rt, &weights, [inputs, units], deviation)?);
            parameters.push(Parameter::new(rt, &bias, [units], 0.0)?);
        }
        Ok(Self { parameters, widths })
    }

    pub fn evaluation(&self, rt: &Runtime, batch: usize) -> Result<Evaluation<T>> {
        let layers = self
            .parameters
            .chunks(2)
            .map(|pair| Layer { weights: pair[0].field, bias: Some(pair[1].field) });
        let values = self.widths.iter().map(|&width| rt.field("units", [batch, width]));
        Ok(Evaluation { layers: layers.collect(), values: values.collect::<Result<_>>()? })
    }
}

impl<T: Real> Evaluation<T> {
    pub fn input(&self) -> Field<T> {
        self.values[0]
    }

    pub fn output(&self) -> Field<T> {
        self.values[self.layers.len()]
    }

    /// Records a parallel loop for each layer.
    pub fn apply(&self) {
        for (k, layer) in self.layers.iter().enumerate() {
            let is_last = k + 1 == self.layers.len();
            let activation = |x: Expr<T>| if is_last { x } else { x * x.sigmoid() };
            layer.apply(self.values[k], self.values[k + 1], activation);
        }
    }
}

/// Least squares by Adam, from the samples of a window to their targets.
pub struct Regression<T: Real> {
    rt: Runtime,
    pub adam: Adam<T>,
    parameters: Vec<Parameter<T>>,
    minibatches: usize,
    error: Field<T>,
    measure: Kernel<Expr<i32>>,
}

impl<T: Real> Regression<T> {
    /// Both fields are steps × worlds × entries.
    pub fn new(
        rt: &Runtime,
        network: &Perceptron<T>,
        [inputs, targets]: [Field<T>; 2],
        minibatches: usize,
    ) -> Result<Self> {
        let shape = rt.shape(&inputs)?;
        let (worlds, size) = (shape[1], shape[0] * shape[1] / minibatches);
        let (evaluation, error) = (network.evaluation(rt, size)?, rt.field::<T>("error", [])?);
        let widths = [network.widths[0], network.widths[network.widths.len() - 1]];
        let measure = rt.kernel("regress", |minibatch: Expr<i32>| {
            let place = |row: Expr<i32>, entry: Expr<i32>| {
                let sample = row * minibatches + minibatch;
                [sample / worlds, sample % worlds, entry]
            };
            parallel([size, widths[0]], |[row, k]| {
                evaluation.input().set([row, k], inputs.at(place(row, k)));
            });
            evaluation.apply();
            error.set((), 0.0);
            parallel([size, widths[1]], |[row, k]| {
                let miss = evaluation.output().at([row, k]) - targets.at(place(row, k));
                error.add((), miss.squared() / size);
            });
        })?;
        let parameters = network.parameters.clone();
        let fields: Vec<_> = parameters.iter().map(|parameter| parameter.field).collect();
        let mut adam = Adam::new(rt, &[&fields], 0.0)?;
        adam.betas = BETAS;
        Ok(Self { rt: rt.clone(), adam, parameters, minibatches, error, measure })
    }

    /// Takes a step on each minibatch.
    pub fn pass(&mut self) -> Result<()> {
        let fields: Vec<_> = self.parameters.iter().map(|parameter| parameter.field).collect();
        (0..self.minibatches).try_for_each(|minibatch| {
            let tape = self.rt.record(&[&fields], || self.measure.launch(minibatch as i32))?;
            self.adam.step(&tape.gradient(self.error)?)
        })
    }

    /// Adam's moments, by name.
    pub fn memory(&self) -> impl Iterator<Item = (String, Field<T>)> {
        let names = self.parameters.iter().flat_map(|parameter| {
            ["mean", "mean_square"].map(|moment| format!("{moment}/{}", parameter.name))
        });
        names.zip(self.adam.moments().iter().copied())
    }
}
