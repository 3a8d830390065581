//! What the tests share.

use costate::prelude::*;
use costate_meshes::{CellKind, Mesh};

/// The fastest device whose sums repeat exactly.
pub fn runtime() -> Runtime {
    Runtime::new(Device::cpu()).or_else(|_| Runtime::new(Device::interpreter())).unwrap()
}

#[track_caller]
pub fn assert_refused<V>(result: Result<V, impl ToString>, complaint: &str) {
    let message = result.err().expect("it should be refused").to_string();
    assert!(message.contains(complaint), "expected `{complaint}` in: {message}");
}

/// The volume that a surface encloses; negative if it faces inwards.
pub fn enclosed_volume(mesh: &Mesh) -> f64 {
    let surface = mesh.triangles();
    let cone = |cell: &[usize]| {
        let [a, b, c] = [0, 1, 2].map(|k| nalgebra::Vector3::from(mesh.vertices()[cell[k]]));
        a.dot(&b.cross(&c)) / 6.0
    };
    surface.cells().map(cone).sum()
}

/// Each back end of this machine that has `f64`.
pub fn back_ends() -> Vec<Runtime> {
    let opens = |device| Runtime::new(device).ok().filter(|rt| rt.field::<f64>("x", []).is_ok());
    let devices = [Device::interpreter(), Device::cpu(), Device::cuda(0), Device::vulkan(0)];
    devices.into_iter().filter_map(opens).collect()
}

/// Points that fill the cube from -1 to 1 evenly, in no order.
pub fn scattered(count: usize) -> Vec<[f64; 3]> {
    let steps = [0.819_172_513_4, 0.671_043_606_7, 0.549_700_477_9];
    (1..=count).map(|k| steps.map(|step| 2.0 * (step * k as f64).fract() - 1.0)).collect()
}

pub fn vectors<T: Real>(rt: &Runtime, points: &[[f64; 3]]) -> Field<Vector<T, 3>> {
    let cloud = Mesh::new(CellKind::Point, points.into(), Vec::new()).unwrap();
    cloud.positions(rt, "points").unwrap()
}
