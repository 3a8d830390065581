//! What is particular to the Vulkan back end: its limits, its logs and its debug information.

use costate::prelude::*;

use crate::support::{contents, field_of, is_lavapipe};

fn runtime() -> Result<Runtime> {
    Runtime::new(Device::vulkan(0))
}

#[test]
fn a_long_loop_is_right_or_refused() -> Result<()> {
    let rt = runtime()?;
    let sums = rt.field::<i32>("sums", [3])?;
    let count = rt.kernel("count", |outer: Expr<i32>, inner: Expr<i32>| {
        parallel(3, |i| {
            let sum = var(i);
            repeat(outer, |_| repeat(inner, |k| sum.set(sum.get() + (k & 1))));
            sums.set(i, sum.get());
        });
    })?;
    for (outer, inner) in [(1, 60_000), (1, 70_000), (400, 400), (100, 100)] {
        count.launch((outer, inner))?;
        match contents(&rt, sums) {
            Err(Error::DeviceFailed(reason)) if is_lavapipe(&rt) && outer * inner > 65_535 => {
                assert!(reason.contains("kernel `count` were cut short"), "{reason}");
            }
            found => assert_eq!(found?, [0, 1, 2].map(|i| i + outer * inner / 2)),
        }
    }
    Ok(())
}

#[test]
fn a_domain_may_have_more_tiles_than_a_dispatch_has_groups() -> Result<()> {
    let (rt, n) = (runtime()?, 65_536 * 128 + 77);
    let (x, sum) = (rt.field::<i32>("x", [n])?, rt.field::<f32>("sum", [])?);
    let number = rt.kernel("number", || parallel(n, |i| x.set(i, i)))?;
    let add =
        rt.kernel("add", || parallel(n, |i| sum.add((), 0.1 * (x.at(i) % 2).cast::<f32>())))?;
    number.launch(())?;
    add.launch(())?;
    assert!(contents(&rt, x)?.into_iter().eq(0..n as i32));
    approx::assert_relative_eq!(rt.get(sum, ())?, 0.1 * (n / 2) as f32, max_relative = 3e-5);
    Ok(())
}

#[test]
fn a_field_may_be_larger_than_a_staging_buffer() -> Result<()> {
    let (rt, values) = (runtime()?, Vec::from_iter(0..(5 << 20) + 3));
    assert!(contents(&rt, field_of::<i32>(&rt, "x", &values)?)? == values);
    Ok(())
}

#[test]
fn the_first_launch_and_iteration_to_fail_are_reported() -> Result<()> {
    let rt = runtime()?;
    let (x, y) = (rt.field::<f32>("x", [1000])?, rt.field::<f32>("y", [10])?);
    let fill = rt.kernel("fill", |field: Field<f32>| parallel(50_000, |i| field.set(i, 1.0)))?;
    for _ in 0..2 {
        fill.launch(x)?;
        (0..600).try_for_each(|_| fill.launch(y))?;
        let error = rt.synchronise().unwrap_err();
        assert!(matches!(error, Error::OutOfBounds { index: 1000, .. }), "{error}");
    }
    rt.synchronise()
}

#[test]
fn modules_name_their_kernel_fields_and_lines() -> Result<()> {
    let rt = runtime()?;
    let heights = rt.field::<f32>("heights", [8])?;
    let (raise, line) = (rt.kernel("raise", || parallel(8, |i| heights.add(i, 1.0)))?, line!());
    raise.launch(())?;
    let code = rt.listings()?.into_iter().find(|task| task.kernel == "raise").unwrap().code;
    for wanted in
        ["\"raise\"", "\"heights\"", "vulkan.rs\"", &format!(" {line} 0"), "NoContraction"]
    {
        assert!(code.contains(wanted), "no {wanted} in\n{code}");
    }
    Ok(())
}

#[test]
fn an_absent_device_is_an_error() {
    let error = Runtime::new("vulkan:99".parse().unwrap()).unwrap_err();
    assert!(matches!(error, Error::DeviceUnavailable { .. }), "{error}");
}

#[test]
fn a_software_driver_is_never_the_best_device() {
    if is_lavapipe(&runtime().unwrap()) && std::env::var_os("COSTATE_DEVICE").is_none() {
        assert_ne!(Device::best(), Device::vulkan(0));
    }
}
