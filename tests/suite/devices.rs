//! Listing, naming and choosing devices.

use std::process::Command;

use costate::{DeviceKind, prelude::*};

#[test]
fn each_listed_device_opens_under_its_name() -> Result<()> {
    let listed = Device::list();
    assert_eq!(listed.iter().any(|info| info.device == Device::cpu()), cfg!(feature = "cpu"));
    for info in listed {
        assert!(info.memory_bytes > 0 && !info.capabilities.is_empty(), "{info}");
        assert_eq!(info.device.to_string().parse(), Ok(info.device));
        assert_eq!(Runtime::new(info.device)?.device(), info.device);
    }
    Ok(())
}

#[test]
fn an_absent_device_is_an_error() {
    let error = Runtime::new(Device::cuda(4096)).unwrap_err();
    let (Error::DeviceUnavailable { device, .. } | Error::DriverTooOld { device, .. }) = &error
    else {
        panic!("{error}");
    };
    assert_eq!(device, "cuda:4096");
}

/// Runs itself in other processes, since the environment belongs to all tests at once.
#[test]
fn the_environment_overrides_the_best_device() {
    const CHILD: &str = "COSTATE_TEST_CHILD";
    if std::env::var_os(CHILD).is_some() {
        return println!("<{:?}>", Runtime::new(Device::best()).map(|rt| rt.device().to_string()));
    }
    let opened = |name: &str| {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["the_environment_overrides_the_best_device", "--nocapture"])
            .envs([(CHILD, ""), ("COSTATE_DEVICE", name)])
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let gpu = Device::list().into_iter().find(|info| info.kind == DeviceKind::Gpu);
    let best = gpu.map_or(Device::cpu(), |info| info.device);
    assert!(opened("").contains(&format!("\"{best}\"")));
    assert!(opened(" Interpreter").contains(r#"<Ok("interpreter")>"#));
    assert!(opened("abacus").contains(r#"<Err(DeviceUnavailable { device: "abacus""#));
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs an NVIDIA GPU: make test-cuda"]
fn cuda_runs_out_of_memory_and_carries_on() -> Result<()> {
    let rt = Runtime::new(Device::cuda(0))?;
    let filled = rt.field::<f32>("huge", [1 << 20, 1 << 20]).and_then(|huge| rt.fill(huge, 1.0));
    let outcome = filled.and_then(|()| rt.synchronise());
    assert!(matches!(outcome, Err(Error::OutOfMemory { .. })), "{outcome:?}");
    let small = rt.field::<f32>("small", [])?;
    rt.fill(small, 2.0)?;
    assert_eq!(rt.get(small, ())?, 2.0);
    Ok(())
}
