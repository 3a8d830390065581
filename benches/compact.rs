//! The bytes and the time of a step of particles, in each compact format: `cargo bench --bench
//! compact`. A device may be named after `--`.

use std::time::{Duration, Instant};

use costate::prelude::*;

const PARTICLES: usize = 1 << 23;
const RUNS: usize = 15;

/// The bytes of a particle, and the least time of a step.
fn measure(device: Device, format: Option<Format>) -> Result<(usize, Duration)> {
    let rt = Runtime::new(device)?;
    let [x, v]: [Field<Vec3>; 2] = rt.tree(|root| {
        ["x", "v"].map(|name| {
            let node = root.dense([PARTICLES]);
            format.map_or_else(|| node.place(name), |format| node.place_as(name, format))
        })
    })?;
    let swing = rt.kernel("swing", |dt: Expr<f32>| {
        parallel(PARTICLES, |i| {
            v.add(i, -dt * x.at(i));
            x.add(i, dt * v.at(i));
        });
    })?;
    rt.fill(x, [0.5, -0.25, 0.1])?;
    let mut least = Duration::MAX;
    for _ in 0..RUNS {
        let start = Instant::now();
        swing.launch(0.1)?;
        rt.synchronise()?;
        least = least.min(start.elapsed());
    }
    Ok(((rt.bytes(&x)? + rt.bytes(&v)?) / PARTICLES, least))
}

fn main() -> Result<()> {
    let name = std::env::args().skip(1).find(|argument| !argument.starts_with("--"));
    let device = name.map_or(Ok(Device::best()), |name| name.parse())?;
    let (bytes, plain) = measure(device, None)?;
    println!("f32 on {device}: {bytes} bytes, {plain:.1?}");
    let fixed = [21, 16, 10, 8, 5].map(|bits| Format::fixed(bits, 1.0));
    for format in [Format::F16, Format::BF16].into_iter().chain(fixed) {
        let (bytes, time) = measure(device, Some(format))?;
        println!("{format}: {bytes} bytes, {:.2} times as long", time.div_duration_f64(plain));
    }
    Ok(())
}
