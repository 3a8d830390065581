//! Reading models. The comparison in `robots/reference` holds the same features against MuJoCo.

mod files;
mod mjcf;
mod refusals;
mod urdf;

use std::{fs, path::Path};

use costate_robots::Model;

/// A tetrahedron with a volume of 1/6.
const TETRAHEDRON: &str =
    "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n";

/// A model with these sections, and these bodies in its world.
fn mjcf(sections: &str, world: &str) -> String {
    format!("<mujoco>{sections}<worldbody>{world}</worldbody></mujoco>")
}

#[track_caller]
fn parse(sections: &str, world: &str) -> Model {
    Model::parse(&mjcf(sections, world)).unwrap()
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64]) {
    let is_near = found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-9 * (1.0 + b.abs()));
    assert!(is_near && found.len() == expected.len(), "{found:?} is not {expected:?}");
}

#[track_caller]
fn assert_says(error: impl ToString, parts: &[&str]) {
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "`{message}` lacks one of {parts:?}");
}

fn write(folder: &Path, name: &str, contents: impl AsRef<[u8]>) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}
