//! Running statistics, which keep the inputs and the outputs of the networks near one in size.

use costate::prelude::*;
use ndarray::ArrayD;

use crate::common::Parameter;

/// The starting values weigh as much as this many windows.
const PRIOR_WINDOWS: f64 = 10.0;
/// No deviation falls below this, so that an observation which is constant stays harmless.
const LEAST_DEVIATION: f64 = 1e-3;

/// They are saved with the weights, which have no meaning without them.
#[derive(Clone)]
pub struct Statistics<T> {
    mean: Parameter<T>,
    deviation: Parameter<T>,
    /// The root mean square of the rewards.
    reward_size: Parameter<T>,
    windows: Parameter<T>,
}

impl<T: Real> Statistics<T> {
    pub fn new(rt: &Runtime, inputs: usize) -> Result<Self> {
        let filled = |name, shape: &[usize], value: f64| {
            Parameter::starting_at(rt, name, ArrayD::from_elem(shape, value))
        };
        Ok(Self {
            mean: filled("observation_mean", &[inputs], 0.0)?,
            deviation: filled("observation_deviation", &[inputs], 1.0)?,
            reward_size: filled("critic_reward_size", &[], 1.0)?,
            windows: filled("windows", &[], 0.0)?,
        })
    }

    pub fn parameters(self) -> [Parameter<T>; 4] {
        [self.mean, self.deviation, self.reward_size, self.windows]
    }

    /// In a kernel: an entry of an observation, as the networks take it.
    pub fn normalised(&self, entry: usize, value: Expr<T>) -> Expr<T> {
        (value - self.mean.field.at(entry)) / self.deviation.field.at(entry)
    }

    /// In a kernel: the size of a typical reward.
    pub fn reward_size(&self) -> Expr<T> {
        self.reward_size.field.at(())
    }

    /// A kernel that takes in one window: its normalised observations, of steps × worlds × entries,
    /// and its reward for each step and world.
    pub fn updater(
        &self,
        rt: &Runtime,
        observations: Field<T>,
        reward: impl Fn([Expr<i32>; 2]) -> Expr<T>,
    ) -> Result<Kernel> {
        let shape = rt.shape(&observations)?;
        let (steps, worlds, inputs) = (shape[0], shape[1], shape[2]);
        let moments = rt.field::<Vector<T, 2>>("moments of the observations", [inputs])?;
        let reward_squares = rt.field::<T>("mean squared reward", [])?;
        let [mean, deviation, reward_size, windows] = self.clone().parameters().map(|p| p.field);
        rt.kernel("update statistics", || {
            parallel(inputs, |k| moments.set(k, Vector::zero()));
            parallel([inputs, worlds], |[k, world]| {
                let sums = var(Vector::<T, 2>::zero());
                repeat(steps, |step| {
                    let value = observations.at([step, world, k]);
                    sums.add(vector([value, value.squared()]));
                });
                moments.add(k, sums.get() / (steps * worlds));
            });
            reward_squares.set((), 0.0);
            parallel([steps, worlds], |at| {
                reward_squares.add((), reward(at).squared() / (steps * worlds));
            });

            let share = 1.0 / (windows.at(()) + PRIOR_WINDOWS);
            parallel(inputs, |k| {
                let [shift, squares] = (share * moments.at(k)).entries();
                let variance = 1.0 - share + squares - shift.squared();
                mean.add(k, deviation.at(k) * shift);
                deviation.set(k, (deviation.at(k) * variance.sqrt()).max(LEAST_DEVIATION));
            });
            let squares =
                (1.0 - share) * reward_size.at(()).squared() + share * reward_squares.at(());
            reward_size.set((), squares.sqrt());
            windows.add((), 1.0);
        })
    }
}
