//! The loss of a batch: how far its modelled traces are from the recorded ones.

use costate::prelude::*;

use super::modeller::Modeller;
use crate::wave::roughness::add_roughness;

pub struct Misfit<T: Real> {
    /// By shot of the batch, receiver and time.
    pub observed: Field<T>,
    /// By shot of the batch and receiver: the weight of each sample, which is zero in a dead trace.
    pub weights: Field<T>,
    /// By shot of the batch: the factor of its modelled traces.
    pub amplitudes: Field<T>,
    pub loss: Field<T>,
    pub measure: Kernel,
}

impl<T: Real> Misfit<T> {
    /// Each of so many `batches` takes its share of the model's roughness.
    pub fn new(modeller: &Modeller<T>, batches: usize) -> Result<Self> {
        let Modeller { rt, survey, traces, batch, .. } = modeller;
        let shape = [*batch, survey.receivers.ncols(), survey.samples];
        let observed = rt.field::<T>("observed traces", shape)?;
        let weights = rt.field::<T>("weights of the traces", &shape[..2])?;
        let amplitudes = rt.field::<T>("amplitudes", [*batch])?;
        rt.fill(amplitudes, 1.0)?;
        let products = rt.field::<Vector<T, 2>>("products", [*batch])?;
        let loss = rt.field::<T>("loss", [])?;

        let measure = rt.kernel("misfit", || {
            if survey.fits_amplitude {
                parallel(*batch, |shot| products.set(shot, [0.0; 2]));
                parallel(shape, |sample @ [shot, receiver, _]| {
                    let weighted = weights.at((shot, receiver)) * traces.at(sample);
                    products.add(shot, weighted * vector([observed.at(sample), traces.at(sample)]));
                });
                parallel(*batch, |shot| {
                    let [overlap, energy] = products.at(shot).entries();
                    // A shot with no live trace has no energy.
                    amplitudes.set(shot, overlap / select::<T>(energy.gt(0.0), energy, 1.0));
                });
            }
            loss.set((), 0.0);
            parallel(shape, |sample @ [shot, receiver, _]| {
                let residual = amplitudes.at(shot) * traces.at(sample) - observed.at(sample);
                loss.add((), weights.at((shot, receiver)) * residual.squared());
            });
            let smoothing = survey.smoothing / batches as f64;
            add_roughness(loss, smoothing, &survey.model.start, |cell| modeller.velocity_at(cell));
        })?;
        Ok(Self { observed, weights, amplitudes, loss, measure })
    }
}
