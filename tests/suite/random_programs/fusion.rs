//! Compares a rollout whose launches are fused and repeated with the same one, run launch by launch.

use costate::{Device, Real, Runtime};

use super::{
    program::Program,
    subject::{observe, observe_unfused},
};

/// Says whether any launches were fused. The device must give the same bits on every run.
pub fn compare<T: Real>(rt: &Runtime, program: &Program) -> Result<bool, String> {
    let other = Runtime::new(rt.device()).map_err(|error| error.to_string())?;
    let (fused, unfused) = match (observe::<T>(rt, program), observe_unfused::<T>(&other, program))
    {
        (Ok(fused), Ok(unfused)) => (fused, unfused),
        (Err(this), Err(that)) if this == that => return Ok(false),
        (this, that) => return Err(format!("fused: {:?}; unfused: {:?}", this.err(), that.err())),
    };
    // A compiled task may sum the terms of a shared element in another order once it is fused. The oracle checks those.
    let compared = if rt.device() == Device::interpreter() { &fused.values[..] } else { &[] };
    for (field, (these, those)) in compared.iter().zip(&unfused.0).enumerate() {
        let differs = |(a, b): &(&f64, &f64)| a != b && !(a.is_nan() && b.is_nan());
        if let Some((this, that)) = these.iter().zip(those).find(differs) {
            return Err(format!("field {field} holds {this} if fused, and else {that}"));
        }
    }
    if let Err(refusal) = &fused.gradient
        && unfused.1.as_ref().err() != Some(refusal)
    {
        return Err(format!("fused: {refusal}; unfused: {:?}", unfused.1));
    }
    if fused.later_gradients.iter().any(|later| *later != fused.gradient) {
        return Err("the gradient depends on the budget".into());
    }
    let listings = rt.listings().map_err(|error| error.to_string())?;
    Ok(listings.iter().any(|listing| listing.kernel.contains(" + ")))
}
