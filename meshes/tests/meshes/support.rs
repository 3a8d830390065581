//! What the tests share.

use costate::prelude::*;
use costate_meshes::Mesh;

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
