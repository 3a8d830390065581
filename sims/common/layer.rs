//! A layer of a controller, whose weights training changes.

use costate::{physics::Layer, prelude::*};

use super::Parameter;

/// A fully connected layer of tanh units.
pub struct TanhLayer<T> {
    weights: Parameter<T>,
    bias: Parameter<T>,
}

impl<T: Real> TanhLayer<T> {
    /// Its parameters are `NAME_weights`, which start normal with the deviation
    /// `gain` √(2 / (inputs + units)), and `NAME_bias`, which starts at zero.
    pub fn new(rt: &Runtime, name: &str, [inputs, units]: [usize; 2], gain: f64) -> Result<Self> {
        let deviation = gain * (2.0 / (inputs + units) as f64).sqrt();
        let weights = Parameter::new(rt, &format!("{name}_weights"), [inputs, units], deviation)?;
        Ok(Self { weights, bias: Parameter::new(rt, &format!("{name}_bias"), [units], 0.0)? })
    }

    /// The weights, then the bias.
    pub fn parameters(self) -> [Parameter<T>; 2] {
        [self.weights, self.bias]
    }

    /// A parallel loop that sets `output`, of copies × units, from `input`, of copies × inputs.
    pub fn apply(&self, input: Field<T>, output: Field<T>) {
        let layer = Layer { weights: self.weights.field, bias: Some(self.bias.field) };
        layer.apply(input, output, Expr::tanh);
    }
}
