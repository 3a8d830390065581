//! The fields that training changes: where they start, their bounds, and their true values.

use std::ops::RangeInclusive;

use costate::prelude::*;
use ndarray::{ArrayD, arr0};
use rand::SeedableRng;
use rand_distr::{Distribution, StandardNormal};
use rand_pcg::Pcg64;
use serde::Deserialize;

use super::numbers::Positive;

/// A field that training changes.
#[derive(Clone)]
pub struct Parameter<T> {
    /// Its name in `weights.npz`.
    pub name: String,
    /// The field.
    pub field: Field<T>,
    pub(super) start: ArrayD<f64>,
    deviation: f64,
    pub(super) bounds: RangeInclusive<f64>,
    pub(super) truth: Option<ArrayD<f64>>,
    /// The constant that this is the logarithm of.
    pub(super) logarithm_of: Option<String>,
    pub(super) is_reported: bool,
}

impl<T: Real> Parameter<T> {
    /// A parameter whose entries start normally distributed around zero.
    pub fn new<const N: usize>(
        rt: &Runtime,
        name: &str,
        shape: [usize; N],
        deviation: f64,
    ) -> Result<Self> {
        Ok(Self { deviation, ..Self::starting_at(rt, name, ArrayD::zeros(&shape[..]))? })
    }

    /// A parameter with the shape and the values of `start`.
    pub fn starting_at(rt: &Runtime, name: &str, start: ArrayD<f64>) -> Result<Self> {
        Ok(Self {
            name: name.into(),
            field: rt.field(name, start.shape())?,
            start,
            deviation: 0.0,
            bounds: f64::NEG_INFINITY..=f64::INFINITY,
            truth: None,
            logarithm_of: None,
            is_reported: true,
        })
    }

    /// The logarithm of a positive constant, named `log_NAME`. One step then suits a stiffness and a
    /// damping alike. A kernel reads the constant as `parameter.field.at(()).exp()`.
    pub fn logarithm(rt: &Runtime, name: &str, unknown: &Unknown) -> Result<Self> {
        let logarithm = |value: f64| arr0(value.ln()).into_dyn();
        let mut parameter =
            Self::starting_at(rt, &format!("log_{name}"), logarithm(unknown.guess))?;
        parameter.logarithm_of = Some(name.into());
        let [least, most] = unknown.bounds.map(f64::ln);
        Ok(parameter.within(least..=most).with_truth(unknown.truth.map(logarithm)))
    }

    /// The parameter, with every entry kept within bounds.
    pub fn within(self, bounds: RangeInclusive<f64>) -> Self {
        Self { bounds, ..self }
    }

    /// The parameter, with the values that training should find, if they are known. The report gives
    /// the error against them, and they make the observations of a scene that names no file.
    pub fn with_truth(self, truth: Option<ArrayD<f64>>) -> Self {
        Self { truth, ..self }
    }

    /// The parameter, left out of the report however few numbers it has.
    pub fn unreported(self) -> Self {
        Self { is_reported: false, ..self }
    }

    /// The starting values of some parameters, which are the same on every machine and device.
    pub fn draw(parameters: &[Self], seed: u64) -> Vec<ArrayD<T>> {
        let mut random = Pcg64::seed_from_u64(seed);
        let draw = |Self { start, deviation, bounds, .. }: &Self| {
            start.map(|start| {
                let sample: f64 = StandardNormal.sample(&mut random);
                T::of((start + deviation * sample).max(*bounds.start()).min(*bounds.end()))
            })
        };
        parameters.iter().map(draw).collect()
    }

    /// The true values of all these parameters, if all are known.
    pub(super) fn truths(parameters: &[Self]) -> Option<Vec<ArrayD<T>>> {
        parameters.iter().map(|parameter| Some(parameter.truth.as_ref()?.mapv(T::of))).collect()
    }
}

/// A positive constant to be found. A scene writes `{ guess = 30, truth = 90, bounds = [1, 1000] }`,
/// where the last two keys are optional.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(try_from = "UnknownKeys")]
pub struct Unknown {
    /// Where the search starts.
    pub guess: f64,
    /// What it should find.
    pub truth: Option<f64>,
    /// The least value and the greatest; without the key, those of any number in a scene.
    pub bounds: [f64; 2],
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { guess = 30, truth = 90 }")]
struct UnknownKeys {
    guess: Positive,
    truth: Option<Positive>,
    bounds: Option<Vec<Positive>>,
}

impl TryFrom<UnknownKeys> for Unknown {
    type Error = String;

    fn try_from(UnknownKeys { guess, truth, bounds }: UnknownKeys) -> Result<Self, String> {
        let [least, most] = match bounds.as_deref() {
            None => Positive::RANGE,
            Some([least, most]) => [least.0, most.0],
            Some(other) => return Err(format!("expected 2 bounds, found {}", other.len())),
        };
        if !(least..=most).contains(&guess.0) {
            return Err(format!(
                "the guess {} is not within its bounds, {least} to {most}",
                guess.0
            ));
        }
        Ok(Self { guess: guess.0, truth: truth.map(|truth| truth.0), bounds: [least, most] })
    }
}
