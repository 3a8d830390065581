//! Muscles, each of which learns to mix some waves into its rhythm.

use std::f64::consts::TAU;

use costate::prelude::*;

use super::scene::{Muscles, Setup};
use crate::common::{Parameter, table};

pub struct Rhythm<T: Real, const D: usize> {
    /// How far each muscle is driven, from -1 to 1.
    pub activation: Field<T>,
    /// Sets the activations, given the time.
    pub actuate: Kernel<Expr<T>>,
    muscle_of: Field<i32>,
    muscles: Muscles<D>,
}

impl<T: Real, const D: usize> Rhythm<T, D> {
    /// Adds its weights to `parameters`.
    pub fn new(
        rt: &Runtime,
        setup: &Setup<D>,
        muscles: &Muscles<D>,
        parameters: &mut Vec<Parameter<T>>,
    ) -> Result<Self> {
        let (count, waves) = (setup.muscle_count(), muscles.waves.0);
        let muscle_of = (setup.numbered_parts())
            .flat_map(|(part, muscle)| std::iter::repeat_n(muscle as i32, part.particles.len()));
        let muscle_of = table::<i32>(rt, "muscle", muscle_of)?;
        let activation = rt.field::<T>("activation", [count + 1])?;
        let weights = Parameter::<T>::new(rt, "weights", [waves, count], 0.01)?;
        let bias = Parameter::<T>::new(rt, "bias", [count], 0.0)?;
        let layer = costate::physics::Layer { weights: weights.field, bias: Some(bias.field) };
        parameters.extend([weights, bias]);

        let actuate = rt.kernel("actuate", |time: Expr<T>| {
            let wave =
                |j: Expr<i32>| (muscles.frequency.0 * time + TAU / waves as f64 * j.cast()).sin();
            parallel(count, |m| activation.set(m, layer.sum(m, wave).tanh()));
        })?;
        Ok(Self { activation, actuate, muscle_of, muscles: muscles.clone() })
    }

    /// The Kirchhoff stress that its muscle gives a particle.
    pub fn stress(&self, particle: Expr<i32>, deformation: Matrix<T, D, D>) -> Matrix<T, D, D> {
        let along = deformation * vector::<T, D>(self.muscles.direction.as_ref().0).normalized();
        self.muscles.strength.0
            * self.activation.at(self.muscle_of.at(particle))
            * along.outer(along)
    }
}
