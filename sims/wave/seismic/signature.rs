//! The `wavelet` of a survey: what each source emits.

use anyhow::{Result, bail, ensure};
use ndarray::{Array3, ArrayView1, Axis, Ix3, s};
use serde::Deserialize;
use toml::Spanned;

use super::bands::Band;
use crate::common::numbers::{NonNegative, Number, Positive};
use crate::common::{Npy, Source};
use crate::wave::wavelet::{mean_frequency, ricker};

/// When Ricker's wavelet peaks unless the scene says, in its periods.
const DELAY: f64 = 1.5;
/// The samples that Ricker's wavelet needs in a period. With fewer, its high frequencies alias.
const MIN_SAMPLES_IN_A_PERIOD: f64 = 5.0;

/// The wavelets of all sources.
#[derive(Clone, Debug, PartialEq)]
pub struct Signatures {
    /// By shot, source and sample. An axis of length 1 serves all shots or sources.
    wavelets: Array3<f64>,
    /// Their greatest magnitude.
    pub peak: f64,
    samples: usize,
    dt: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { ricker = 10 } or { file = \"w.npy\" }")]
pub struct WaveletTable {
    ricker: Option<Positive>,
    peak_time: Option<NonNegative>,
    file: Option<Spanned<String>>,
    amplitude: Option<Number>,
}

impl Signatures {
    /// Reads those of so many shots, sources in each and samples, which are `dt` apart.
    pub fn read(
        source: &Source,
        table: &Spanned<WaveletTable>,
        shape @ [_, _, samples]: [usize; 3],
        dt: f64,
    ) -> Result<Self> {
        let WaveletTable { ricker: frequency, peak_time, file, amplitude } = table.as_ref();
        let wavelets =
            match (frequency, peak_time, file) {
                (&Some(Positive(frequency)), _, None) => {
                    let highest = 1.0 / (MIN_SAMPLES_IN_A_PERIOD * dt);
                    if frequency > highest {
                        let message = format!(
                            "with dt = {dt} s, `ricker` may be {} Hz at most",
                            (10.0 * highest).floor() / 10.0
                        );
                        return Err(source.error(table, message));
                    }
                    let peak = peak_time.map_or(DELAY / frequency, |time| time.0);
                    if peak > samples as f64 * dt {
                        return Err(source
                            .error(table, format!("it peaks at {peak} s, after the last sample")));
                    }
                    let value = |(_, _, k)| ricker((k as f64 * dt - peak) * frequency);
                    Array3::from_shape_fn([1, 1, samples], value)
                }
                (None, None, Some(file)) => source.decode(file, |bytes| decode(bytes, shape))?,
                _ => {
                    return Err(source
                        .error(table, "give either `ricker` and its `peak_time`, or a `file`"));
                }
            };
        let wavelets = wavelets * amplitude.map_or(1.0, |factor| factor.0);
        let peak = wavelets.fold(0.0, |peak, value| value.abs().max(peak));
        match (peak as f32).is_normal() {
            true => Ok(Self { wavelets, peak, samples, dt }),
            false => Err(source.error(table, "the wavelet is zero")),
        }
    }

    /// All samples of a source, within a band.
    pub fn of(&self, shot: usize, source: usize, band: Band) -> Vec<f64> {
        let (shots, sources, _) = self.wavelets.dim();
        self.filtered(self.wavelets.slice(s![shot % shots, source % sources, ..]), band)
    }

    /// Their mean frequency within a band.
    pub fn frequency(&self, band: Band) -> f64 {
        let wavelets = self.wavelets.lanes(Axis(2)).into_iter();
        mean_frequency(wavelets.map(|wavelet| self.filtered(wavelet, band))) / self.dt
    }

    fn filtered(&self, wavelet: ArrayView1<f64>, band: Band) -> Vec<f64> {
        let padded = wavelet.iter().chain(std::iter::repeat(&0.0)).take(self.samples);
        band.filter(self.dt).apply(padded).collect()
    }
}

fn decode(bytes: &[u8], [shots, sources, samples]: [usize; 3]) -> Result<Array3<f64>> {
    let npy = Npy::new(bytes)?;
    let shape = match *npy.shape() {
        [length] => [1, 1, length],
        [rows, length] => [rows, 1, length],
        [rows, columns, length] => [rows, columns, length],
        _ => [0; 3],
    };
    if ![1, shots].contains(&shape[0]) || ![1, sources].contains(&shape[1]) || shape[2] < 2 {
        bail!(
            "it has shape {:?}, but the scene needs [time], [{shots}, time] or [{shots}, {sources}, time]",
            npy.shape()
        );
    }
    ensure!(
        shape[2] <= samples,
        "it has {} samples, but a trace only {samples}: cut it, or resample it to the scene's `dt`",
        shape[2]
    );
    Ok(npy.finite()?.into_shape_with_order(Ix3(shape[0], shape[1], shape[2]))?)
}
