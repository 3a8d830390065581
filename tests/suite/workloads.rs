//! The tiny sizes of the benchmark cases, against the reference values.

#[path = "../../benches/workloads/cases/mod.rs"]
mod cases;

use std::collections::HashMap;

use approx::assert_relative_eq;
use cases::{
    everyday::{self, Program},
    simulation,
    workload::{Summary, Workload},
};
use costate::prelude::*;

fn matches_reference<T: Real>(rt: &Runtime, case: &str, tolerance: f64) -> Result<()> {
    let references = include_str!("../../benches/reference.json");
    let references = serde_json::from_str::<HashMap<String, Summary>>(references).unwrap();
    let expected = &references[&case.replace("-sparse", "")];
    let workload = simulation::<T>(rt, case, None, None)?;
    // The second evaluation starts from the state and the buffers that the first left.
    workload.evaluate()?;
    let found = workload.summarise(workload.evaluate()?.as_ref())?;
    assert_relative_eq!(found.loss, expected.loss, max_relative = tolerance);
    assert_relative_eq!(found.grad_norm, expected.grad_norm, max_relative = tolerance);
    assert_relative_eq!(found.grad_probe, expected.grad_probe, max_relative = tolerance);
    assert_relative_eq!(
        workload.slope_along_probe()?,
        expected.grad_probe,
        max_relative = tolerance
    );
    Ok(())
}

macro_rules! tiny {
    ($($case:ident),*) => {$(
        conformance! {
            fn $case(rt: &Runtime) -> Result<()> {
                let case = &concat!(stringify!($case), "-tiny").replace('_', "-");
                matches_reference::<f32>(rt, case, 1e-3)?;
                matches_reference::<f64>(rt, case, 1e-9)
            }
        }
    )*};
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs ptxas: make test-ptx"]
fn ptx_for_the_oldest_cards() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    for case in ["mpm2d-tiny", "cloth-tiny", "robot-tiny", "wave-tiny"] {
        simulation::<f32>(&rt, case, None, None)?.evaluate()?;
    }
    crate::harness::assemble(&rt, 70);
    Ok(())
}

/// Only a rollout this long becomes a sequence, whose launches each split a warp in another place.
#[cfg(feature = "cuda")]
mod one_robot_in_one_block {
    #[test]
    #[ignore = "needs an NVIDIA GPU: make test-cuda"]
    fn cuda() -> costate::Result<()> {
        let rt = costate::Runtime::new(costate::Device::cuda(0))?;
        super::matches_reference::<f32>(&rt, "robot", 1e-3)
    }
}

tiny!(mpm2d, mpm3d, mpm3d_sparse, cloth, robot, wave);

fn matches_twin<T: Real>(case: &str, workload: Workload<T>, expected: &Summary) -> Result<()> {
    workload.evaluate()?;
    let found = workload.summarise(workload.evaluate()?.as_ref())?;
    let agrees =
        |found: f64, expected: f64, size: f64| (found - expected).abs() <= 1e-3 * size.abs();
    let probe_agrees = |found| agrees(found, expected.grad_probe, expected.grad_norm);
    assert!(
        agrees(found.loss, expected.loss, expected.loss)
            && agrees(found.grad_norm, expected.grad_norm, expected.grad_norm)
            && probe_agrees(found.grad_probe),
        "{case} gives {found:?}, and its twin {expected:?}"
    );
    assert!(!workload.is_gradient() || probe_agrees(workload.slope_along_probe()?), "{case}");
    Ok(())
}

/// `benches/twins.json` holds what `benches/peers/bench.py jax:plain CASE` prints for small cases.
#[test]
fn everyday_programs_agree_with_their_twins() -> Result<()> {
    let twins = include_str!("../../benches/twins.json");
    for (case, expected) in serde_json::from_str::<HashMap<String, Summary>>(twins).unwrap() {
        let (name, size) = case.split_once(':').unwrap();
        let (rt, size) = (Runtime::new(Device::best())?, size.parse().unwrap());
        match everyday::program(name).unwrap() {
            Program::F32(build) => matches_twin(&case, build(&rt, size)?, &expected)?,
            Program::F64(build) => matches_twin(&case, build(&rt, size)?, &expected)?,
        }
    }
    Ok(())
}
