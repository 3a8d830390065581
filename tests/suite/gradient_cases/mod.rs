//! Small programs whose gradients are easy to get silently wrong, in `f64` and in both modes. The
//! expected values come from dual numbers, and agree with central differences.

mod control_flow;
mod indexing;
mod memory;
mod properties;
mod singular;

use costate::prelude::*;

use crate::support::{assert_close, assert_slopes};

/// Checks the loss after `rollout`, and its gradient for one parameter after the other.
#[track_caller]
pub fn assert_case<const N: usize>(
    rt: &Runtime,
    parameters: &[Field<f64>],
    loss: Field<f64>,
    (value, gradient): (f64, [f64; N]),
    rollout: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let listed: Vec<&dyn AnyField> = parameters.iter().map(|field| field as _).collect();
    let tape = rt.record(&listed, rollout)?;
    assert_close(&rt.read(loss)?, &[value], 1e-11);
    let mut rest = &gradient[..];
    for &parameter in parameters {
        let own = rest.split_off(..rt.read(parameter)?.len()).expect("a slope for each scalar");
        assert_slopes(&tape, loss, parameter, own)?;
    }
    assert_eq!(rest, [0.0; 0]);
    Ok(())
}
