//! Files of weights. NumPy wrote those in this folder.

use std::path::PathBuf;

use costate::{
    physics::{Layer, Network, load_weights},
    prelude::*,
};

use crate::support::{assert_refused, contents, scramble};

fn sample(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "physics/weights", name].iter().collect()
}

fn layer(rt: &Runtime, inputs: usize, units: usize) -> Result<Layer<f32>> {
    Ok(Layer { weights: rt.field("w", [inputs, units])?, bias: Some(rt.field("b", [units])?) })
}

#[test]
fn a_network_comes_back_with_any_batch() -> Result<()> {
    let (rt, folder) = (&Runtime::new(Device::interpreter())?, tempfile::tempdir()?);
    let (path, saved) =
        (folder.path().join("net.npz"), Network::<f64>::new(rt, "a", 5, &[3, 4, 2])?);
    scramble(rt, saved.parameters()[3], 1)?;
    saved.save(rt, &path)?;
    let loaded = Network::<f64>::new(rt, "b", 1, &[3, 4, 2])?;
    loaded.load(rt, &path)?;
    for (found, expected) in loaded.parameters().into_iter().zip(saved.parameters()) {
        assert_eq!(rt.read(found)?, rt.read(expected)?);
    }
    assert_refused(
        Network::<f64>::new(rt, "c", 1, &[3, 4])?.load(rt, &path),
        &["net.npz", "weights_1"],
    );
    assert_refused(Network::<f64>::new(rt, "d", 1, &[3, 4, 2, 2])?.load(rt, &path), &["weights_2"]);
    Ok(())
}

/// The file is compressed. Its weights are `float64` in Fortran's order, and its bias is big-endian.
#[test]
fn any_file_of_numpy_s_opens() -> Result<()> {
    let rt = &Runtime::new(Device::interpreter())?;
    let layer = layer(rt, 2, 3)?;
    layer.load(rt, sample("from_numpy.npz"))?;
    assert_eq!(contents(rt, layer.weights)?, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    assert_eq!(contents(rt, layer.bias.unwrap())?, [1.0, 2.0, 3.0]);
    Ok(())
}

#[test]
fn a_bad_file_changes_no_field() -> Result<()> {
    let (rt, folder) = (&Runtime::new(Device::interpreter())?, tempfile::tempdir()?);
    let (fitting, path) = (layer(rt, 2, 3)?, folder.path().join("layer.npz"));
    assert_refused(fitting.load(rt, &path), &["layer.npz"]);
    assert_refused(fitting.load(rt, sample("integers.npz")), &["`bias`", "float32"]);
    assert_refused(fitting.load(rt, sample("too_large.npz")), &["`bias` holds inf at [1]"]);
    assert_refused(layer(rt, 3, 2)?.load(rt, sample("from_numpy.npz")), &["[3, 2]", "transposed"]);
    assert_refused(
        load_weights(rt, sample("from_numpy.npz"), &[("w", fitting.weights)]),
        &["\"w\""],
    );

    let whole = layer(rt, 2, 3)?;
    rt.fill(whole.weights, 7.0)?;
    whole.save(rt, &path)?;
    let mut bytes = std::fs::read(&path)?;
    std::fs::write(&path, &bytes[..bytes.len() / 2])?;
    assert_refused(fitting.load(rt, &path), &["cut short"]);
    let seven = bytes.windows(4).position(|word| word == 7f32.to_ne_bytes()).unwrap();
    bytes[seven] ^= 1;
    std::fs::write(&path, &bytes)?;
    assert_refused(fitting.load(rt, &path), &["`weights` is damaged"]);
    assert_eq!(contents(rt, fitting.weights)?, [0.0; 6]);
    Ok(())
}

#[test]
fn weights_that_are_not_finite_replace_no_file() -> Result<()> {
    let (rt, folder) = (&Runtime::new(Device::interpreter())?, tempfile::tempdir()?);
    let (layer, path) = (layer(rt, 2, 3)?, folder.path().join("layer.npz"));
    layer.save(rt, &path)?;
    rt.set(layer.weights, [1, 2], f32::NAN)?;
    assert_refused(layer.save(rt, &path), &["`weights` holds NaN at [1, 2]"]);
    layer.load(rt, &path)?;
    assert_eq!(contents(rt, layer.weights)?, [0.0; 6]);
    Ok(())
}
