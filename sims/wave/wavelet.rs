//! The time functions of sources.

use std::f64::consts::PI;

/// The samples on each side that Lanczos's interpolation takes.
const LOBES: usize = 8;

/// Ricker's wavelet of height 1, at a time from its peak that is counted in its periods.
pub fn ricker(periods: f64) -> f64 {
    let square = (PI * periods).powi(2);
    (1.0 - 2.0 * square) * (-square).exp()
}

/// A signal at `factor` times its rate, by a windowed sinc. It is zero outside its samples.
pub fn upsample(samples: &[f64], factor: usize) -> Vec<f64> {
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
    let reach = LOBES * factor;
    let weights = (0..reach).map(|k| k as f64 / factor as f64);
    let weights: Vec<_> = weights.map(|x| sinc(x) * sinc(x / LOBES as f64)).collect();
    let value = |step: usize| {
        let near = (step / factor + 1).saturating_sub(LOBES)..step / factor + LOBES + 1;
        let term = |k: usize| Some(samples.get(k)? * weights.get(step.abs_diff(k * factor))?);
        near.filter_map(term).sum()
    };
    (0..samples.len() * factor).map(value).collect()
}

/// The root mean square of the frequencies in some signals, weighted by their power, in cycles a
/// sample. For Ricker's wavelet it is 1.12 times the peak frequency.
pub fn mean_frequency(signals: impl Iterator<Item = Vec<f64>>) -> f64 {
    let (mut squares, mut changes) = (0.0, 0.0);
    for signal in signals {
        squares += signal.iter().map(|value| value * value).sum::<f64>();
        changes += signal.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum::<f64>();
    }
    (0.5 * (changes / squares).sqrt()).asin() / PI
}
