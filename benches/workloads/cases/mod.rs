//! The benchmark cases, on the public API. `benches/peers` has the same programs for the peers.

mod cloth;
pub mod everyday;
mod inputs;
mod mpm;
mod robot;
mod wave;
pub mod workload;

use costate::prelude::*;

use self::{
    mpm::Grid::{Dense, Sparse},
    workload::Workload,
};

/// The simulation `name`. `size` is the side of its lattice, or its batch; with `None`, here and for
/// `steps`, it has its own.
pub fn simulation<T: Real>(
    rt: &Runtime,
    name: &str,
    size: Option<usize>,
    steps: Option<usize>,
) -> Result<Workload<T>> {
    if size.is_some_and(|size| size < 3) {
        return Err(Error::InvalidArgument("a simulation's size must be 3 or more".into()));
    }
    let (size, steps) = (|own| size.unwrap_or(own), |own| steps.unwrap_or(own));
    match name {
        "mpm2d" => mpm::build::<T, 2>(rt, size(80), Dense(120), steps(1024)),
        "mpm3d" => mpm::build::<T, 3>(rt, size(32), Dense(64), steps(64)),
        "mpm3d-sparse" => mpm::build::<T, 3>(rt, size(32), Sparse(64), steps(64)),
        "cloth" => cloth::build(rt, size(128), steps(256)),
        "robot" => robot::build(rt, size(1), steps(512)),
        "wave" => wave::build(rt, size(256), steps(512)),
        "mpm3d-large" => mpm::build::<T, 3>(rt, size(100), Dense(128), steps(64)),
        "mpm3d-sparse-large" => mpm::build::<T, 3>(rt, size(100), Sparse(128), steps(64)),
        "cloth-large" => cloth::build(rt, size(1024), steps(128)),
        "robot-large" => robot::build(rt, size(4096), steps(512)),
        "wave-large" => wave::build(rt, size(4096), steps(128)),
        "mpm2d-tiny" => mpm::build::<T, 2>(rt, size(8), Dense(16), steps(64)),
        "mpm3d-tiny" => mpm::build::<T, 3>(rt, size(4), Dense(16), steps(48)),
        "mpm3d-sparse-tiny" => mpm::build::<T, 3>(rt, size(4), Sparse(16), steps(48)),
        "cloth-tiny" => cloth::build(rt, size(6), steps(32)),
        "robot-tiny" => robot::build(rt, size(3), steps(48)),
        "wave-tiny" => wave::build(rt, size(13), steps(24)),
        _ => Err(Error::InvalidArgument(format!("there is no case `{name}`"))),
    }
}
