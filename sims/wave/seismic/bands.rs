//! Bands of frequency, and their filters.
//!
//! The wave equation is linear and does not change with time, so a causal filter of the wavelet gives
//! the traces that the same filter would make of the full ones. No filter is on the tape.

use std::f64::consts::PI;
use std::fmt::{self, Display};

use anyhow::Result;
use biquad::{Biquad, Coefficients, DirectForm2Transposed, Type};
use serde::Deserialize;
use toml::Spanned;

use crate::common::Source;
use crate::common::numbers::{Count, Positive};

/// The order of the Butterworth filter at each corner.
const ORDER: usize = 6;

/// The corner frequencies. Without them, everything passes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Band {
    low: Option<f64>,
    high: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { high = 5, iterations = 10 }")]
pub struct BandTable {
    low: Option<Positive>,
    high: Option<Positive>,
    pub iterations: Count<1, 10_000>,
}

/// A band's filter, at rest.
pub struct Filter(Vec<DirectForm2Transposed<f64>>);

impl Band {
    /// The band of a table, for samples `dt` apart.
    pub fn read(source: &Source, table: &Spanned<BandTable>, dt: f64) -> Result<Self> {
        let [low, high] = [table.as_ref().low, table.as_ref().high].map(|key| key.map(|f| f.0));
        if low.zip(high).is_some_and(|(low, high)| low >= high) {
            return Err(source.error(table, "`low` must be below `high`"));
        }
        if high.or(low).is_some_and(|corner| 2.0 * corner * dt >= 1.0) {
            let message = format!("a band must be below the Nyquist frequency, {} Hz", 0.5 / dt);
            return Err(source.error(table, message));
        }
        Ok(Self { low, high })
    }

    pub fn filter(self, dt: f64) -> Filter {
        let corners = [(Type::HighPass, self.low), (Type::LowPass, self.high)];
        let section = |kind, corner: f64, k: usize| {
            let quality = 0.5 / (PI * (k as f64 + 0.5) / ORDER as f64).cos();
            let coefficients =
                Coefficients::from_normalized_params(kind, 2.0 * corner * dt, quality);
            DirectForm2Transposed::<f64>::new(coefficients.expect("the corner has been checked"))
        };
        let sections = corners.into_iter().flat_map(|(kind, corner)| {
            corner.into_iter().flat_map(move |f| (0..ORDER / 2).map(move |k| section(kind, f, k)))
        });
        Filter(sections.collect())
    }
}

impl Filter {
    /// What passes of a signal that starts from rest.
    pub fn apply<'a, A: Copy + Into<f64> + 'a>(
        &self,
        signal: impl IntoIterator<Item = &'a A>,
    ) -> impl Iterator<Item = f64> {
        let mut sections = self.0.clone();
        let pass = move |&x: &A| sections.iter_mut().fold(x.into(), |x, section| section.run(x));
        signal.into_iter().map(pass)
    }
}

impl Display for Band {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (self.low, self.high) {
            (Some(low), Some(high)) => write!(out, "from {low} to {high} Hz"),
            (Some(low), None) => write!(out, "above {low} Hz"),
            (None, Some(high)) => write!(out, "below {high} Hz"),
            (None, None) => write!(out, "at all frequencies"),
        }
    }
}
