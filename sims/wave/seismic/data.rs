//! The `[data]` table: the recorded traces, and which of them count.

use std::sync::Arc;

use anyhow::Result;
use ndarray::{Array2, Array3, Axis, Ix2, Zip};
use rand::SeedableRng;
use rand_distr::{Distribution, StandardNormal};
use rand_pcg::Pcg64;
use serde::Deserialize;
use toml::Spanned;

use crate::common::numbers::{Count, NonNegative, Positive};
use crate::common::{Npy, Source};
use crate::wave::points::Layout;

const MAX_SAMPLES: usize = 1 << 29;

#[derive(Clone, Debug, PartialEq)]
pub struct Data {
    /// By shot, receiver and time, with zeros in dead traces. Without it, the true model makes them.
    pub recorded: Option<Arc<Array3<f32>>>,
    /// By shot and receiver.
    pub live: Array2<bool>,
    noise: f64,
    seed: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DataTable {
    pub dt: Spanned<Positive>,
    pub samples: Spanned<Count<2, 200_000>>,
    file: Option<Spanned<String>>,
    live: Option<Spanned<String>>,
    #[serde(default)]
    dead: Vec<Spanned<Vec<Count<0, 1_000_000_000>>>>,
    #[serde(default)]
    noise: NonNegative,
    seed: Option<Count<0, 1_000_000_000>>,
}

impl Data {
    pub fn read(
        source: &Source,
        table: &Spanned<DataTable>,
        receivers: &Layout,
        has_truth: bool,
    ) -> Result<Self> {
        let DataTable { samples, file, live: mask, dead, noise, seed, .. } = table.as_ref();
        let (shots, listeners) = receivers.dim();
        if receivers.len().saturating_mul(samples.as_ref().0) > MAX_SAMPLES {
            return Err(source.error(samples, format!("all traces may have {MAX_SAMPLES} samples")));
        }
        match file {
            None if !has_truth => {
                let message =
                    "name a `file` of traces, or give the model's `truth` to make them from";
                return Err(source.error(table, message));
            }
            Some(file) if noise.0 > 0.0 => {
                return Err(source.error(file, "`noise` would be added to the `file`: remove it"));
            }
            _ => {}
        }

        let mut live = receivers.map(Option::is_some);
        if let Some(mask) = mask {
            let mask = source.decode(mask, |bytes| {
                let npy = Npy::new(bytes)?;
                npy.require_axes("shot, receiver", &[shots, listeners].map(Some))?;
                Ok(npy.flags()?.into_dimensionality::<Ix2>()?)
            })?;
            live &= &mask;
        }
        for trace in dead {
            let [shot, receiver] = source.counts(trace)?;
            *live.get_mut([shot, receiver]).ok_or_else(|| {
                let last = [shots - 1, listeners - 1];
                source.error(trace, format!("[shot, receiver] goes from [0, 0] to {last:?}"))
            })? = false;
        }

        let shape = [shots, listeners, samples.as_ref().0].map(Some);
        let decode = |bytes: &[u8]| {
            let npy = Npy::new(bytes)?;
            npy.require_axes("shot, receiver, time", &shape)?;
            Ok(npy.finite_or_nan::<f32>()?.into_dimensionality()?)
        };
        let mut recorded: Option<Array3<f32>> =
            file.as_ref().map(|file| source.decode(file, decode)).transpose()?;
        if let Some(traces) = &mut recorded {
            Zip::from(&mut live).and(traces.lanes_mut(Axis(2))).for_each(|is_live, mut trace| {
                *is_live &= trace.iter().any(|&x| x != 0.0) && !trace.sum().is_nan();
                if !*is_live {
                    trace.fill(0.0);
                }
            });
        }
        if !live.iter().any(|&is_live| is_live) {
            return Err(source.error(table, "every trace is dead"));
        }
        let (recorded, seed) = (recorded.map(Arc::new), seed.map_or(0, |seed| seed.0 as u64));
        Ok(Self { recorded, live, noise: noise.0, seed })
    }

    pub fn live_traces(&self) -> usize {
        self.live.iter().filter(|&&is_live| is_live).count()
    }

    /// Adds normal noise, in proportion to the traces' root mean square.
    pub fn disturb(&self, traces: &mut Array3<f32>) {
        if self.noise == 0.0 {
            return;
        }
        let squares = traces.fold(0.0, |sum, &value| sum + f64::from(value).powi(2));
        let deviation = self.noise * (squares / traces.len() as f64).sqrt();
        let mut random = Pcg64::seed_from_u64(self.seed);
        for value in traces {
            let sample: f64 = StandardNormal.sample(&mut random);
            *value += (deviation * sample) as f32;
        }
    }
}
