//! Compares a rollout whose launches are fused and repeated with the same one, run launch by launch.

use costate::{Real, Runtime};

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
        // A store that nothing reads is dropped, along with the checks of what it would have stored.
        (Ok(_), Err(_)) => return Ok(false),
        (this, that) => return Err(format!("fused: {:?}; unfused: {:?}", this.err(), that.err())),
    };
    let is_same = |(a, b): (&f64, &f64)| a == b || a.is_nan() && b.is_nan();
    if !fused.values.iter().flatten().zip(unfused.0.iter().flatten()).all(is_same) {
        return Err(format!("fused values: {:?}; unfused: {:?}", fused.values, unfused.0));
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
