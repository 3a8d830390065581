//! The `[training]` table of a scene.

use costate::optim::Schedule;
use serde::Deserialize;

use super::numbers::{Count, NonNegative, Positive};

/// The `[training]` table of a scene: the optimiser, and its settings.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Keys")]
pub struct Training {
    pub(super) method: Method,
    /// How many iterations the scene asks for, if it says.
    pub iterations: Option<usize>,
    /// The learning rate at the start, and at the end.
    rates: [f64; 2],
    /// The norm that a larger gradient is scaled down to.
    pub clip: Option<f64>,
    pub(super) first_step: Option<f64>,
}

impl Training {
    /// For an [`Algorithm`](super::Algorithm) that searches for its own steps, and has no settings.
    pub fn of_length(iterations: Option<usize>) -> Self {
        Self { method: Method::LBfgs, iterations, rates: [0.0; 2], clip: None, first_step: None }
    }

    /// Whether the optimiser is Adam.
    pub fn is_adam(&self) -> bool {
        matches!(self.method, Method::Adam)
    }

    /// Whether the optimiser searches along lines, for which the loss must stay the same function.
    pub fn searches(&self) -> bool {
        matches!(self.method, Method::LBfgs | Method::NewtonCg)
    }

    /// The number of iterations that schedules are spread over.
    pub fn length(&self) -> usize {
        self.iterations.unwrap_or(100)
    }

    /// The learning rate of each iteration.
    pub fn schedule(&self) -> Schedule {
        Schedule::cosine(self.rates[0], self.rates[1], self.length())
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    #[serde(alias = "Adam")]
    Adam,
    GradientDescent,
    #[serde(alias = "lbfgs", alias = "L-BFGS")]
    LBfgs,
    #[serde(alias = "Newton-CG")]
    NewtonCg,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct Keys {
    #[serde(alias = "optimizer")]
    optimiser: Method,
    iterations: Option<Count<1, 1_000_000>>,
    rate: Option<Positive>,
    final_rate: Option<NonNegative>,
    clip: Option<Positive>,
    first_step: Option<Positive>,
}

impl TryFrom<Keys> for Training {
    type Error = &'static str;

    fn try_from(keys: Keys) -> Result<Self, Self::Error> {
        let Keys { optimiser: method, iterations, rate, final_rate, clip, first_step } = keys;
        match method {
            Method::Adam | Method::GradientDescent if rate.is_none() => Err("missing field `rate`"),
            Method::Adam | Method::GradientDescent if first_step.is_some() => {
                Err("`first_step` is for \"l-bfgs\" and \"newton-cg\"")
            }
            Method::LBfgs | Method::NewtonCg if rate.or(clip).is_some() || final_rate.is_some() => {
                Err("this optimiser finds its own steps: leave out `rate`, `final_rate` and `clip`")
            }
            _ => Ok(()),
        }?;
        let (iterations, rate) = (iterations.map(|n| n.0), rate.map_or(0.0, |rate| rate.0));
        let rates = [rate, final_rate.map_or(rate, |last| last.0)];
        let [clip, first_step] = [clip, first_step].map(|key| key.map(|value| value.0));
        Ok(Self { method, iterations, rates, clip, first_step })
    }
}
